"""Packing independent nests into launches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from aclnn.kernels.target import Target
from aclnn.planner.effects import Effects, Event
from aclnn.planner.program import Group, LoopProgram

# How many launches a check tries to join. It keeps planning linear.
MAX_CANDIDATES = 4

# The launches in order, each with groups that may run in any order.
Launches: TypeAlias = Sequence[Sequence[Group]]


def pack(program: LoopProgram, effects: Effects, target: Target) -> Launches:
    """Let each group share the launch before it, unless it must wait for that launch."""
    launches: list[list[Group]] = []
    signalled: set[Event] = set()
    for group in program.groups:
        is_free = launches and signalled.isdisjoint(effects.awaits(group))
        if not (is_free and _can_join(launches[-1], group, target)):
            launches.append([])
            signalled = set()
        launches[-1].append(group)
        signalled |= effects.signals(group)
    return _with_checks(launches, program.checks, effects, target) if program.checks else launches


def _with_checks(
    launches: list[list[Group]], checks: Sequence[Group], effects: Effects, target: Target
) -> Launches:
    """Each joins a launch of its own step if it can, and otherwise runs as late as it may."""
    first_of_step: dict[int, int] = {}
    ready: dict[Event, int] = {}  # the first launch that may await an event
    due: dict[Event, int] = {}  # the first that does
    for index, launch in enumerate(launches):
        for group in launch:
            ready.update(dict.fromkeys(group.writes, index + 1))
            for event in effects.awaits(group):
                due.setdefault(event, index)
            for step in group.steps:
                first_of_step.setdefault(step, index)
    # The launches that hold only checks, by the launch that they precede.
    added: defaultdict[int, list[list[Group]]] = defaultdict(list)
    for check in checks:
        earliest = max((ready.get(buffer, 0) for buffer in check.reads), default=0)
        deadlines = (due[event] for event in effects.signals(check) if event in due)
        end = max(earliest, min(deadlines, default=len(launches)))
        start = max(earliest, first_of_step.get(check.nest.checks[0].step, 0))
        candidates = launches[start : min(start + MAX_CANDIDATES, end)]
        candidates += added[end][-1:] or launches[max(start, end - 1) : end]
        launch = next((each for each in candidates if _can_join(each, check, target)), [])
        if not launch:
            added[end].append(launch)
        launch.append(check)
    merged = [each for index, launch in enumerate(launches) for each in (*added[index], launch)]
    return merged + added[len(launches)]


def _can_join(launch: Sequence[Group], group: Group, target: Target) -> bool:
    """Whether a launch has room for a group that does not depend on it."""
    return (
        launch[0].family == group.family
        and not (group.is_library or launch[0].is_library)
        and target.fits(each.nest for each in itertools.chain(launch, [group]))
    )
