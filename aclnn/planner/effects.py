"""What must run before what: read after write, write after read, and write after write.

A buffer is written once, so a program overwrites one only by writing another that overlaps it.
All three dependences then take one form. Each group signals some events and awaits others, and
must run after every other group that signals an event that it awaits.

    a buffer's number    signalled by its writers, and awaited by its readers
    a `Release`          signalled by the readers and the writers of an old buffer, and awaited by
                         the writers of the new one that overlaps it
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from typing import NamedTuple, TypeAlias

from aclnn.kernels.ir.loops import Access, Nest
from aclnn.planner.program import Group
from aclnn.planner.request import Overlap


class Footprint(NamedTuple):
    """The elements that an access touches, whatever the order in which it walks them."""

    first: int
    axes: tuple[tuple[int, int], ...]  # each stride and extent, the smallest stride first


class Release(NamedTuple):
    """What lay under a buffer is no longer needed, so the buffer may be written."""

    buffer: int
    part: Footprint | None  # that of one of its stores, or None for all of it


Event: TypeAlias = int | Release


class Effects:
    """For `groups`, and for any that are merged from them."""

    def __init__(self, overlaps: Iterable[Overlap], groups: Sequence[Group]) -> None:
        # For each old buffer, the new ones, and whether each numbers its elements as the old does.
        self._over: defaultdict[int, dict[int, bool]] = defaultdict(dict)
        for old, new, same_start in overlaps:
            self._over[old][new] = same_start
        self._new = {new for each in self._over.values() for new in each}
        self._parts = {release for group in groups for release in self._releases_awaited(group)}
        # No order saves a buffer that one nest overwrites while it reads it, so none is sought.
        self._lost = {
            old
            for group in (groups if self._new else ())
            for old, release in self._releases(group, group.writes)
            if release in self._releases_awaited(group)
        }

    @property
    def has_overlaps(self) -> bool:
        return bool(self._new)

    def signals(self, group: Group) -> Set[Event]:
        if not self._new:
            return group.writes
        return {*group.writes, *(each for _, each in self._releases(group, skipped=self._lost))}

    def awaits(self, group: Group) -> Set[Event]:
        return {*group.reads, *self._releases_awaited(group)} if self._new else group.reads

    def _clobbered(self, launches: Iterable[Sequence[Group]]) -> set[int]:
        clobbered = set(self._lost)
        overwritten: set[Release] = set()
        for launch in launches:
            # The nests of one launch run in no order.
            overwritten.update(*map(self._releases_awaited, launch))
            for group in launch:
                releases = self._releases(group, skipped=clobbered)
                clobbered.update([old for old, release in releases if release in overwritten])
        return clobbered

    def overwritten(self, earlier: Iterable[Group], group: Group) -> set[int]:
        """The buffers that `group` writes over, and that `earlier` groups use."""
        awaited = self._releases_awaited(group)
        releases = (pair for each in (earlier if awaited else ()) for pair in self._releases(each))
        return {old for old, release in releases if release in awaited}

    def _releases_awaited(self, group: Group) -> set[Release]:
        if self._new.isdisjoint(group.writes):
            return set()
        return {
            Release(store.buffer, part)
            for store in group.nest.stores
            if store.buffer in self._new
            for part in (None, _footprint(group.nest, store))
        }

    def _releases(
        self, group: Group, among: Set[int] | None = None, skipped: Collection[int] = ()
    ) -> Iterator[tuple[int, Release]]:
        """Those that a group signals, each with the old buffer. `among` limits the new buffers."""
        nest = group.nest
        for old in group.reads | group.writes:
            if old not in self._over or old in skipped:
                continue
            over = self._over[old]
            loads = [load for load in nest.loads if load.buffer == old]
            for new in over if among is None else over.keys() & among:
                if old in group.writes or nest.is_irregular or not over[new]:
                    yield old, Release(new, None)
                    continue
                # A nest reads an element before it writes that element.
                own = {(each.offset, each.strides) for each in nest.stores if each.buffer == new}
                for load in loads:
                    if (load.offset, load.strides) not in own:
                        # If one store covers exactly these elements, no other touches them.
                        release = Release(new, _footprint(nest, load))
                        yield old, release if release in self._parts else Release(new, None)


def find_clobbered(overlaps: Collection[Overlap], launches: Sequence[Sequence[Group]]) -> set[int]:
    """The buffers of which these launches might overwrite an element that is still needed.

    It looks only at the finished nests, so no mistake of the passes before can hide one.
    """
    if not overlaps:
        return set()
    return Effects(overlaps, [group for launch in launches for group in launch])._clobbered(
        launches
    )


def _footprint(nest: Nest, access: Access) -> Footprint:
    moves = [(stride, extent) for stride, extent in zip(access.strides, nest.extents) if stride]
    first = access.offset + sum(stride * (extent - 1) for stride, extent in moves if stride < 0)
    axes: list[tuple[int, int]] = []
    for stride, extent in sorted((abs(stride), extent) for stride, extent in moves):
        if axes and axes[-1][0] * axes[-1][1] == stride:
            axes[-1] = axes[-1][0], axes[-1][1] * extent
        else:
            axes.append((stride, extent))
    return Footprint(first, tuple(axes))
