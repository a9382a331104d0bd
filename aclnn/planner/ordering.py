"""The order in which a program's groups run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from attrs import evolve

from aclnn.planner.effects import Effects, Event, Release
from aclnn.planner.program import Group, LoopProgram


def order_by_effects(program: LoopProgram, effects: Effects) -> LoopProgram:
    """Move each group that uses a buffer ahead of those that write over it, with all it needs.

    Where groups wait for each other in a circle, one `Release` is given up. Fusion may yet make
    one nest of them. If it does not, the buffer is clobbered, and must be copied first.
    """
    if not effects.has_overlaps:
        return program
    # What each group or event still waits for, with the earliest last.
    waits: defaultdict[Group | Event, list[Group | Event]] = defaultdict(list)
    for group in reversed(program.groups):
        waits[group] += sorted(effects.awaits(group), key=_rank, reverse=True)
        for event in effects.signals(group):
            waits[event].append(group)

    done: dict[Group | Event, None] = {}
    for group in program.groups:
        path: dict[Group | Event, None] = {group: None}  # a stack that can be searched
        while path:
            awaited = waits[next(reversed(path))]
            if not awaited:
                done[path.popitem()[0]] = None
            elif awaited[-1] in done:
                awaited.pop()
            elif awaited[-1] not in path:
                path[awaited[-1]] = None
            else:
                # Steps in their order make no circle, so this one has the release of an output.
                last = path.popitem()[0]
                while not (isinstance(last, Release) and last.buffer < program.slots):
                    last = path.popitem()[0]
                done[last] = None
    return evolve(program, groups=[each for each in done if isinstance(each, Group)])


def _rank(event: Event) -> tuple[object, ...]:
    """Any fixed order, so that a plan does not depend on how a set happens to be hashed."""
    return (event.buffer, event.part or ()) if isinstance(event, Release) else (event,)


def consume_products_early(program: LoopProgram, effects: Effects) -> LoopProgram:
    """Move each reader of a large product up as far as it can go, to free that result soon."""
    if not any(group.is_product for group in program.groups):
        return program
    ranks: dict[Group, tuple[int, ...]] = {}
    last: dict[Event, Group] = {}  # to signal each event

    def latest(events: Iterable[Event]) -> list[Group]:
        return [last[event] for event in events if event in last]

    for position, group in enumerate(program.groups):
        ranks[group] = (position,)
        if not group.is_product and any(each.is_product for each in latest(group.reads)):
            ranks[group] = (*max(ranks[each] for each in latest(effects.awaits(group))), position)
        for event in effects.signals(group):
            last[event] = max(last.get(event, group), group, key=ranks.__getitem__)
    return evolve(program, groups=sorted(ranks, key=ranks.__getitem__))
