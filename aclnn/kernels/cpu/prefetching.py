"""Asking for cache lines before the loads that need them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aclnn.kernels.cpu.evaluator import Cursor
from aclnn.kernels.cpu.ir import Register
from aclnn.kernels.cpu.structure import CACHE_LINE
from aclnn.kernels.cpu.sweep import Sweeper, nothing
from aclnn.kernels.cpu.units import Unit

# How far ahead to prefetch past the cache. The processor's own prefetcher stops at each page's end.
AHEAD_BYTES = 4096
MAX_SHORT_ROW_BYTES = 2 * AHEAD_BYTES

Prefetch = Callable[[Cursor], None]


def prefetch_line(address: Register, level: int) -> None:
    """Into that level of the cache. It never faults."""
    options = [address.function.constant(each, "i32") for each in (0, 4 - level, 1)]
    address.function.call("void", 0, "llvm.prefetch.p0", [address, *options])


def prefetcher(
    sweeper: Sweeper, pointers: Sequence[Register], distances: Sequence[Register]
) -> Prefetch:
    """Asks for the lines that each contiguous load would touch, that many bytes further on."""
    # Lines from memory would otherwise hold the first level's few buffers while they travel.
    level = 2 if sweeper.structure.far else 1

    def prefetch(cursor: Cursor) -> None:
        for access, itemsize in sweeper.from_memory.items() if cursor.mask is None else ():
            here = pointers[access].offset(cursor.position * itemsize)
            for line in range(0, cursor.lanes * itemsize, CACHE_LINE):
                prefetch_line(here.offset(distances[access] + line), level)

    return prefetch


def ahead(sweeper: Sweeper, unit: Unit) -> Prefetch:
    """For a kernel that passes once: further along a long row, or some short rows on."""
    length = unit.length
    if not (sweeper.structure.far and sweeper.from_memory):
        return nothing
    row_bytes = length * max(sweeper.from_memory.values())
    rows = (row_bytes + (AHEAD_BYTES - 1)).binary("udiv", row_bytes)
    short = row_bytes < MAX_SHORT_ROW_BYTES + 1
    distances = [short.choose(each * rows, AHEAD_BYTES) for each in unit.next_strides]
    return prefetcher(sweeper, unit.pointers, distances)
