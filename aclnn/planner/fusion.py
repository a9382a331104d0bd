"""Merging nests that share data."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Set

from attrs import define, evolve

from aclnn.kernels.ir.builder import keeping
from aclnn.kernels.merging import Refusal, merge
from aclnn.planner.effects import Effects, Event
from aclnn.planner.program import Group, LoopProgram

# How many neighbours a nest tries to merge with. It keeps planning linear.
MAX_CANDIDATES = 4


def fuse(program: LoopProgram, effects: Effects) -> LoopProgram:
    """Merge each group with its neighbours, and drop the stores that nothing reads any more."""
    fuser = _Fuser(effects)
    stage = 0
    for position, group in enumerate(program.groups):
        stage += group.is_product
        fuser.add(fuser.cluster(group, (group,), position, stage))
    wanted = set(range(program.slots)).union(*(check.reads for check in program.checks))
    wanted.update(*(each[:2] for each in program.overwrites))
    wanted.update(each.number for each in program.kept)
    groups = _without_dead_stores(fuser.clusters(), wanted)
    return evolve(program, groups=groups, refusals=fuser.refusals)


@define(eq=False)
class _Cluster:
    """Groups that are merged into one, and its place in the program."""

    group: Group
    parts: tuple[Group, ...]  # in an order in which they could run
    position: int
    # How many large products come before it. Sharing a load is not worth holding data across one.
    stage: int
    signals: Set[Event]
    awaits: Set[Event]


class _Fuser:
    """Takes clusters in order, and merges each with earlier ones for as long as it can."""

    def __init__(self, effects: Effects) -> None:
        self.refusals: dict[int, str] = {}
        self._effects = effects
        self._live: dict[int, _Cluster] = {}  # by position
        self._latest_readers: defaultdict[int, dict[_Cluster, None]] = defaultdict(dict)
        # For each event, positions in order. A concatenation may have thousands of both.
        self._awaiting: defaultdict[Event, list[int]] = defaultdict(list)
        self._signalling: defaultdict[Event, list[int]] = defaultdict(list)

    def cluster(
        self, group: Group, parts: tuple[Group, ...], position: int, stage: int
    ) -> _Cluster:
        effects = self._effects
        return _Cluster(
            group, parts, position, stage, effects.signals(group), effects.awaits(group)
        )

    def clusters(self) -> list[_Cluster]:
        return sorted(self._live.values(), key=_position)

    def add(self, cluster: _Cluster | None) -> None:
        while cluster:
            self._enter(cluster)
            cluster = self._merge_with_a_neighbour(cluster)

    def _enter(self, cluster: _Cluster) -> None:
        self._live[cluster.position] = cluster
        for buffer in cluster.group.reads:
            self._latest_readers[buffer][cluster] = None
        for positions in self._lists_of(cluster):
            bisect.insort(positions, cluster.position)

    def _leave(self, cluster: _Cluster) -> None:
        del self._live[cluster.position]
        for buffer in cluster.group.reads:
            del self._latest_readers[buffer][cluster]
        for positions in self._lists_of(cluster):
            del positions[bisect.bisect_left(positions, cluster.position)]

    def _lists_of(self, cluster: _Cluster) -> list[list[int]]:
        awaiting = (self._awaiting[event] for event in cluster.awaits)
        return [*awaiting, *(self._signalling[event] for event in cluster.signals)]

    def _candidates(self, cluster: _Cluster) -> list[_Cluster]:
        """The last to write what it reads, and then the last to read that too."""
        reads = cluster.group.reads
        writers = {each for buffer in reads for each in self._signalling[buffer][-MAX_CANDIDATES:]}
        producers = [self._live[each] for each in heapq.nlargest(MAX_CANDIDATES, writers)]
        siblings = {
            reader
            for buffer in reads
            for reader, _ in zip(reversed(self._latest_readers[buffer]), range(MAX_CANDIDATES))
            if reader.stage == cluster.stage
        }
        siblings -= {cluster, *producers}
        return producers + heapq.nlargest(MAX_CANDIDATES, siblings, key=_position)

    def _merge_with_a_neighbour(self, cluster: _Cluster) -> _Cluster | None:
        for other in self._candidates(cluster):
            if other.group.family == cluster.group.family:
                early, late = sorted((cluster, other), key=_position)
                merged = self._merged(early, late)
                if isinstance(merged, _Cluster):
                    self._leave(early)
                    self._leave(late)
                    return merged
                passed = early.group.writes & late.group.reads
                self.refusals.update(dict.fromkeys(passed, merged.reason))
        return None

    def _merged(self, early: _Cluster, late: _Cluster) -> _Cluster | Refusal:
        span = early.position, late.position
        if not _any_between((self._signalling[event] for event in late.awaits), *span):
            place = early
        elif not _any_between((self._awaiting[event] for event in early.signals), *span):
            place = late
        else:
            return Refusal("another launch must run between its writer and its reader")
        nest = merge(early.group.nest, late.group.nest)
        if isinstance(nest, Refusal):
            return nest
        lead = max(early.group.lead, late.group.lead)
        group = Group(nest, early.group.steps | late.group.steps, early.group.family, lead)
        merged = self.cluster(group, early.parts + late.parts, place.position, place.stage)
        if not merged.signals.isdisjoint(merged.awaits):
            return Refusal("one kernel would overwrite elements that it has yet to read")
        return merged


def _position(cluster: _Cluster) -> int:
    return cluster.position


def _any_between(lists: Iterable[Sequence[int]], low: int, high: int) -> bool:
    """Whether any of these sorted lists has a number strictly between the two."""
    return high - low > 1 and any(
        bisect.bisect_right(each, low) < bisect.bisect_left(each, high) for each in lists
    )


def _without_dead_stores(clusters: Sequence[_Cluster], outputs: Collection[int]) -> list[Group]:
    wanted = set(outputs)
    kept: list[Group] = []
    for cluster in reversed(clusters):
        # A group is left with no store when its part of a buffer was never read.
        if not wanted.isdisjoint(cluster.group.writes):
            nest = cluster.group.nest
            if not (cluster.group.is_library or nest.attention):
                nest = keeping(nest, lambda store: store.buffer in wanted).collapsed()
            steps = _steps_needed(cluster.parts, wanted)
            kept.append(Group(nest, steps, cluster.group.family, cluster.group.lead))
            wanted.update(kept[-1].reads)
    return kept[::-1]


def _steps_needed(parts: Sequence[Group], wanted: Collection[int]) -> frozenset[int]:
    """Without those whose only use was a store that is dropped."""
    steps: set[int] = set()
    # A store reaches a load in registers only where both start at the same element.
    loaded: set[tuple[int, int]] = set()
    for part in reversed(parts):
        stores = part.nest.stores
        if any(each.buffer in wanted or (each.buffer, each.offset) in loaded for each in stores):
            steps |= part.steps
            loaded.update((each.buffer, each.offset) for each in part.nest.loads)
    return frozenset(steps)
