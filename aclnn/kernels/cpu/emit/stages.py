"""The ways to fill a tile straight from a load."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.emit.views import View
from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.schedule import X, Y

PREFETCH_LINES = 2


def transpose(source: View, tile: View, length: Register) -> None:
    """A register's worth of rows that lie side by side, without gathering any element alone."""
    function, element = length.function, source.element
    lanes = function.machine.lanes
    with function.count(0, length, lanes) as left:
        # Columns past the end repeat the last one.
        columns = [
            source.moved(X, (left + lane).intrinsic("smin", length - 1)).address
            for lane in range(lanes)
        ]
        for column in columns:
            column.offset(PREFETCH_LINES * CACHE_LINE).prefetch(level=2)
        for row, vector in enumerate(transposed([each.load(element, lanes) for each in columns])):
            tile.moved(Y, row).address.offset(left, element).store(vector)


def transposed(vectors: Sequence[Register]) -> Sequence[Register]:
    """Interleaving the first half with the second, log2(lanes) times over, transposes."""
    lanes = len(vectors)
    order = [lane + side * lanes for lane in range(lanes) for side in (0, 1)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :])
        vectors = [a.shuffle(half, b) for a, b in pairs for half in (order[:lanes], order[lanes:])]
    return vectors


def repeat(source: View, tile: View, period: Register, size: int) -> None:
    """The first `period` elements, and then copies of all so far, until there are `size`."""
    function, itemsize = period.function, source.dtype.itemsize
    with function.count(0, period) as index:
        tile.moved(X, index).address.store(source.moved(X, index).address.load(source.element))
    filled = Variable(period * itemsize)
    with function.repeat() as loop:
        done = filled.get()
        loop.proceed_if(done < size * itemsize)
        more = done.intrinsic("smin", size * itemsize - done)
        function.call("ptr", 0, "memcpy", [tile.address.offset(done), tile.address, more])
        filled.set(done + more)
