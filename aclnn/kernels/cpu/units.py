"""A unit of work: where each access stands, and how it moves on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.ir import Register


class LoopAxis(NamedTuple):
    extent: Register
    strides: Sequence[Register]  # of each access


class Unit(NamedTuple):
    pointers: Sequence[Register]
    length: Register  # along the vector axis
    loops: Sequence[LoopAxis]
    next_strides: Sequence[Register]  # from this unit to the one that usually follows

    def later(self, count: Register) -> Unit:
        return self._replace(pointers=advance(self.pointers, self.next_strides, count))


def advance(
    pointers: Sequence[Register], strides: Sequence[Register], by: Register
) -> list[Register]:
    return [pointer.offset(stride * by) for pointer, stride in zip(pointers, strides)]


@contextlib.contextmanager
def walk(pointers: Sequence[Register], loops: Sequence[LoopAxis]) -> Iterator[Sequence[Register]]:
    with contextlib.ExitStack() as stack:
        for extent, strides in loops:
            position = stack.enter_context(extent.function.count(0, extent))
            pointers = advance(pointers, strides, position)
        yield pointers
