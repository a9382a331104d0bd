"""Merging nests that share data, and packing independent ones into launches."""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from attrs import Factory, define

from aclnn.kernels.ir.builder import keeping
from aclnn.kernels.ir.loops import Nest, NestKind
from aclnn.kernels.merging import Refusal, merge
from aclnn.kernels.target import Target

# How many neighbours a nest tries to merge with. It keeps planning linear.
MAX_CANDIDATES = 4


@define(eq=False)
class Group:
    """A nest and the steps that it carries out."""

    nest: Nest
    steps: set[int]
    # Only groups with equal families merge or share a launch.
    family: int
    position: int = 0
    # How many library calls come before it. Sharing a load is not worth holding data across one.
    stage: int = 0
    # Of a merged group, those that were lowered, in an order in which they could run.
    parts: tuple[Group, ...] = ()
    reads: set[int] = Factory(lambda self: {each.buffer for each in self.nest.loads}, True)
    writes: set[int] = Factory(lambda self: {each.buffer for each in self.nest.stores}, True)


class Fuser:
    """Takes groups in an order in which they could run, and merges each with its neighbours."""

    def __init__(self, groups: Iterable[Group]) -> None:
        # Why a buffer's reader could not join its writer.
        self.refusals: dict[int, str] = {}
        self._live: dict[int, Group] = {}  # by position
        self._latest_readers: defaultdict[int, dict[Group, None]] = defaultdict(dict)
        # For each buffer, positions in order. A concatenation may have thousands of both.
        self._readers: defaultdict[int, list[int]] = defaultdict(list)
        self._writers: defaultdict[int, list[int]] = defaultdict(list)
        stage = 0
        for position, group in enumerate(_with_products_consumed_early(groups)):
            stage += group.nest.kind is NestKind.LIBRARY
            group.position, group.stage = position, stage
            merged: Group | None = group
            while merged:
                self._enter(merged)
                merged = self._merge_with_a_neighbour(merged)

    def groups(self, outputs: Collection[int]) -> list[Group]:
        """The merged groups in order, without the stores that nothing reads any more."""
        wanted = set(outputs)
        kept: list[Group] = []
        for group in sorted(self._live.values(), key=_position)[::-1]:
            # A group is left with no store when its part of a buffer was never read.
            if not wanted.isdisjoint(group.writes):
                nest = group.nest
                if nest.kind is not NestKind.LIBRARY:
                    nest = keeping(nest, lambda store: store.buffer in wanted).collapsed()
                kept.append(Group(nest, _steps_needed(group, wanted), group.family))
                wanted.update(kept[-1].reads)
        return kept[::-1]

    def _enter(self, group: Group) -> None:
        self._live[group.position] = group
        for buffer in group.reads:
            self._latest_readers[buffer][group] = None
        for positions in self._lists_of(group):
            bisect.insort(positions, group.position)

    def _leave(self, group: Group) -> None:
        del self._live[group.position]
        for buffer in group.reads:
            del self._latest_readers[buffer][group]
        for positions in self._lists_of(group):
            del positions[bisect.bisect_left(positions, group.position)]

    def _lists_of(self, group: Group) -> list[list[int]]:
        readers = (self._readers[buffer] for buffer in group.reads)
        return [*readers, *(self._writers[buffer] for buffer in group.writes)]

    def _last_producers(self, group: Group, count: int) -> list[Group]:
        positions = {each for buffer in group.reads for each in self._writers[buffer][-count:]}
        return [self._live[each] for each in heapq.nlargest(count, positions)]

    def _first_consumer(self, group: Group) -> float:
        positions = (each for buffer in group.writes for each in self._readers[buffer][:1])
        return min(positions, default=math.inf)

    def _merge_with_a_neighbour(self, group: Group) -> Group | None:
        siblings = {
            reader
            for buffer in group.reads
            for reader, _ in zip(reversed(self._latest_readers[buffer]), range(MAX_CANDIDATES))
            if reader.stage == group.stage
        }
        candidates = self._last_producers(group, MAX_CANDIDATES)
        candidates += heapq.nlargest(MAX_CANDIDATES, siblings - {group, *candidates}, key=_position)
        for other in candidates:
            if other.family == group.family:
                early, late = sorted((group, other), key=_position)
                merged = self._merged(early, late)
                if isinstance(merged, Group):
                    self._leave(early)
                    self._leave(late)
                    return merged
                self.refusals.update(dict.fromkeys(early.writes & late.reads, merged.reason))
        return None

    def _merged(self, early: Group, late: Group) -> Group | Refusal:
        if all(each.position <= early.position for each in self._last_producers(late, 1)):
            position = early.position
        elif self._first_consumer(early) >= late.position:
            position = late.position
        else:
            return Refusal("another launch must run between its writer and its reader")
        nest = merge(early.nest, late.nest)
        if isinstance(nest, Refusal):
            return nest
        stage = early.stage if position == early.position else late.stage
        parts = *(early.parts or [early]), *(late.parts or [late])
        return Group(nest, early.steps | late.steps, early.family, position, stage, parts)


def _steps_needed(group: Group, wanted: Collection[int]) -> set[int]:
    """Without those whose only use was a store that is dropped."""
    steps: set[int] = set()
    # A store reaches a load in registers only where both start at the same element.
    loaded: set[tuple[int, int]] = set()
    for part in reversed(group.parts or [group]):
        stores = part.nest.stores
        if any(each.buffer in wanted or (each.buffer, each.offset) in loaded for each in stores):
            steps |= part.steps
            loaded.update((each.buffer, each.offset) for each in part.nest.loads)
    return steps


def _with_products_consumed_early(groups: Iterable[Group]) -> list[Group]:
    """Move each reader of a library's result up to its last producer, to free that result soon."""
    ranks: dict[Group, tuple[int, ...]] = {}
    last_writers: dict[int, Group] = {}
    for position, group in enumerate(groups):
        producers = [last_writers[buffer] for buffer in group.reads if buffer in last_writers]
        ranks[group] = (position,)
        if group.nest.kind is not NestKind.LIBRARY and any(
            each.nest.kind is NestKind.LIBRARY for each in producers
        ):
            ranks[group] = (*max(ranks[each] for each in producers), position)
        for buffer in group.writes:
            last_writers[buffer] = max(
                last_writers.get(buffer, group), group, key=ranks.__getitem__
            )
    return sorted(ranks, key=ranks.__getitem__)


def _position(group: Group) -> int:
    return group.position


def can_join(launch: Sequence[Group], group: Group, target: Target) -> bool:
    """Whether a launch has room for a group that does not depend on it."""
    return (
        launch[0].family == group.family
        and not (group.nest.kind is NestKind.LIBRARY or launch[0].nest.kind is NestKind.LIBRARY)
        and target.fits(each.nest for each in itertools.chain(launch, [group]))
    )


def pack(groups: Sequence[Group], target: Target) -> list[list[Group]]:
    """Let each group share the launch before it, unless it needs that launch's results."""
    launches: list[list[Group]] = []
    written: set[int] = set()
    for group in groups:
        if launches and written.isdisjoint(group.reads) and can_join(launches[-1], group, target):
            launches[-1].append(group)
            written |= group.writes
        else:
            launches.append([group])
            written = set(group.writes)
    return launches
