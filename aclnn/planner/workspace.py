"""Placing temporaries in one workspace, so that those never alive together share bytes."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Mapping

# How many gaps of about the right size a buffer tries. It keeps planning linear.
MAX_CANDIDATES = 16


def place(
    sizes: Mapping[int, int], lifetimes: Mapping[int, tuple[int, int]], alignment: int
) -> dict[int, int]:
    """The offset of each buffer: in order of birth, the lowest gap that holds it."""
    offsets: dict[int, int] = {}
    memory = _Memory()
    alive: list[tuple[int, int, int]] = []  # a heap of last launch, start and end
    for buffer in sorted(lifetimes, key=lambda buffer: (lifetimes[buffer][0], -sizes[buffer])):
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
