"""Placing temporaries in one workspace, so that those never alive together share bytes."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from attrs import evolve

from aclnn.dtypes import UINT8
from aclnn.errors import invalid
from aclnn.kernels.ir.loops import Access, Nest
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.target import Library, Target
from aclnn.layout import MAX_BYTES
from aclnn.planner.packing import Launches
from aclnn.planner.program import LoopProgram

# How many gaps of about the right size a buffer tries. It keeps planning linear.
MAX_CANDIDATES = 16


class Allocation(NamedTuple):
    """In bytes. `lifetime` is the first and the last launch that use it."""

    offset: int
    size: int
    lifetime: tuple[int, int]


class Needs(NamedTuple):
    """What a program's launches ask of the workspace."""

    slot: int
    sizes: Mapping[int, int]  # by buffer
    lifetimes: Mapping[int, tuple[int, int]]  # of those, and of the call's tensors
    scratch: Mapping[int, int]  # the buffer of each launch that wants memory of its own
    homes: Mapping[int, int]  # for each version, the buffer whose memory it has


def find_needs(program: LoopProgram, launches: Launches, target: Target) -> Needs:
    temporaries = program.temporaries
    homes = {n: each.home for n, each in temporaries.items() if each.home is not None}
    lifetimes: dict[int, tuple[int, int]] = {}
    for index, launch in enumerate(launches):
        for buffer in (each for group in launch for each in group.reads | group.writes):
            buffer = homes.get(buffer, buffer)
            lifetimes[buffer] = lifetimes.get(buffer, (index,))[0], index
    sizes = {buffer: temporaries[buffer].size for buffer in lifetimes if buffer in temporaries}

    scratch = {}
    for index, (group, *_) in enumerate(launches):
        library = target.library(group.nest.loads[0].dtype) if group.is_library else None
        if isinstance(library, Library) and library.scratch_bytes:
            scratch[index] = buffer = program.slots + 1 + len(temporaries) + index
            sizes[buffer], lifetimes[buffer] = library.scratch_bytes, (index, index)
    return Needs(program.slots, sizes, lifetimes, scratch, homes)


def allocate(
    sizes: Mapping[int, int], lifetimes: Mapping[int, tuple[int, int]], alignment: int
) -> tuple[int, dict[int, Allocation]]:
    """The workspace's size, with the slack to align inside it, and where each buffer lies."""
    allocations = {
        buffer: Allocation(offset, sizes[buffer], lifetimes[buffer])
        for buffer, offset in place(sizes, lifetimes, alignment).items()
    }
    used = max((each.offset + each.size for each in allocations.values()), default=0)
    if used > MAX_BYTES:
        raise invalid("workspace", "must hold at most 2^60 bytes", f"a plan that needs {used}")
    return used + alignment - 1 if used else 0, allocations


def addressed(
    launches: Launches, needs: Needs, allocations: Mapping[int, Allocation]
) -> list[list[Nest]]:
    """The nests of each launch, with those temporaries turned into offsets in the workspace."""
    places = {buffer: (needs.slot, each.offset) for buffer, each in allocations.items()}
    places.update((buffer, places.get(home, (home, 0))) for buffer, home in needs.homes.items())
    relocation = Relocation(places, {})

    def in_workspace(nest: Nest, scratch: int | None) -> Nest:
        if scratch is not None:
            extra = Access(scratch, UINT8, 0, (0,) * len(nest.extents))
            nest = evolve(nest, accesses=(*nest.accesses, extra))
        return relocation.of_nest(nest) if places else nest

    return [
        [in_workspace(group.nest, needs.scratch.get(index)) for group in launch]
        for index, launch in enumerate(launches)
    ]


def place(
    sizes: Mapping[int, int], lifetimes: Mapping[int, tuple[int, int]], alignment: int
) -> dict[int, int]:
    """The offset of each buffer: in order of birth, the lowest gap that holds it."""
    offsets: dict[int, int] = {}
    memory = _Memory()
    alive: list[tuple[int, int, int]] = []  # a heap of last launch, start and end
    for buffer in sorted(sizes, key=lambda buffer: (lifetimes[buffer][0], -sizes[buffer])):
        first, last = lifetimes[buffer]
        size = -(-sizes[buffer] // alignment) * alignment
        while alive and alive[0][0] < first:
            memory.release(*heapq.heappop(alive)[1:])
        offsets[buffer] = offset = memory.take(size)
        heapq.heappush(alive, (last, offset, offset + size))
    return offsets


class _Memory:
    """Free bytes: all from `top` on, and gaps below it, of which no two touch."""

    def __init__(self) -> None:
        self._top = 0
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end
        # The starts in order, by the number of bits in the gap's size.
        self._classes: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        fitting = (
            start
            for bits, starts in self._classes.items()
            for start in starts[: MAX_CANDIDATES if bits == size.bit_length() else 1]
            if start + size <= self._ends[start]
        )
        start = min(fitting, default=self._top)
        if start == self._top:
            self._top += size
        elif (end := self._remove(start)) > start + size:
            self._add(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        if end == self._top:
            self._top = start
        else:
            self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._classes[(end - start).bit_length()], start)

    def _remove(self, start: int) -> int:
        """Returns the gap's end."""
        end = self._ends.pop(start)
        del self._starts[end]
        starts = self._classes[(end - start).bit_length()]
        del starts[bisect.bisect_left(starts, start)]
        return end
