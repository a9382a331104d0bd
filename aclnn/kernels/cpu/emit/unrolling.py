"""The points that straight-line code does together, and which of them share a value."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.schedule import Window, Y
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import Opcode

# A row of a strip, and a tap along each reduced axis. Outside a strip, the only point is empty.
Point = tuple[int, ...]


class Unrolling(NamedTuple):
    """A strip of `rows` windows. `axes`, below, are those along which some value changes."""

    window: Window
    rows: int
    holding: frozenset[int] = frozenset()  # the tests that are known to be true

    @property
    def axes(self) -> list[str]:
        """Those that a point's coordinates follow."""
        return [Y, *(axis for axis, _ in self.window.taps)]

    def first(self, row: int) -> Point:
        return row, *(0 for _ in self.window.taps)

    def rows_of(self, axes: Collection[str]) -> range:
        """Those that each have their own such value."""
        return range(self.rows if Y in axes else 1)

    def taps(self, row: int) -> list[Point]:
        taps = itertools.product(*(range(extent) for _, extent in self.window.taps))
        return [(row, *tap) for tap in taps]

    def points(self, axes: Collection[str]) -> list[Point]:
        """Those at which such a value differs."""
        taps = (range(extent if axis in axes else 1) for axis, extent in self.window.taps)
        return list(itertools.product(self.rows_of(axes), *taps))

    def slid(self, point: Point) -> Point:
        """The tap that the first row has in the same place, perhaps outside its own window."""
        row, *tap = point
        return 0, *(step + row * shift for step, shift in zip(tap, self.window.shift))

    def shared(self, number: int, axes: Collection[str], point: Point) -> Point:
        """The one point that stands for all at which an instruction has this same value."""
        if point[0] and Y in axes and number in self.window.sliding:
            point = self.slid(point)
        return tuple(step if axis in axes else 0 for axis, step in zip(self.axes, point))

    def holds(self, instructions: Sequence[Instruction], number: int, point: Point) -> bool:
        """Whether a value is a condition that is known to be true there."""
        if number not in self.window.conditions:
            return False
        if number in self.holding or (number, point[1:]) in self.window.certain:
            return True
        op, _, operands, _ = instructions[number]
        return op is Opcode.MUL and all(self.holds(instructions, n, point) for n in operands)
