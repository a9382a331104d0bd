"""How a kernel runs on the CPU, as a value: a tree of loops, with stages among them.

    Loop("column", LoopKind.TASKS, 64, body=(
        Stage((Tile.dense("right", depth=256, column=64),), Fill.COMPUTED),
        Loop("row", LoopKind.UNROLLED, 6, body=(Loop("column", LoopKind.VECTOR, 64),)),
    ))

A loop over an axis that an outer loop has divided walks one block of it. `str` prints a tree.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

from attrs import field, frozen


@frozen
class Argument:
    """A number that the kernel reads when it runs, so that one kernel serves many shapes."""

    name: str
    index: int  # among the kernel's arguments

    def __str__(self) -> str:
        return self.name


@frozen
class Statement:
    body: tuple[Statement, ...] = field(default=(), kw_only=True)

    def heading(self) -> str:
        raise NotImplementedError

    def lines(self) -> Iterator[str]:
        yield self.heading() + ":" * bool(self.body)
        yield from (f"  {line}" for each in self.body for line in each.lines())

    def __str__(self) -> str:
        return "\n".join(self.lines())


class LoopKind(enum.Enum):
    TASKS = "tasks"  # threads share the blocks. Such loops in a row count as one
    SERIAL = "serial"
    UNROLLED = "unrolled"  # a block is straight-line code, whose iterations share their values
    VECTOR = "vector"  # a block is the lanes of one vector, which may fill several registers


@frozen
class Loop(Statement):
    axis: str
    kind: LoopKind
    block: int | Argument = 1

    def heading(self) -> str:
        return f"{self.kind.value} {self.axis}" + f" by {self.block}" * (self.block != 1)


@frozen
class Tile:
    """Scratch memory for a value, which is an instruction's number or a name."""

    value: int | str
    strides: tuple[tuple[str, int | Argument], ...]  # along each axis, in elements
    size: int

    @staticmethod
    def dense(value: int | str, **extents: int) -> Tile:
        """With those axes, outermost first."""
        sizes = list(extents.values())
        strides = (math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        return Tile(value, tuple(zip(extents, strides)), math.prod(sizes))

    def __str__(self) -> str:
        name = self.value if isinstance(self.value, str) else f"%{self.value}"
        return f"{name}[{', '.join(axis for axis, _ in self.strides)}] in {self.size} elements"


class Fill(enum.Enum):
    COMPUTED = "computed"  # here, by the stage's body
    CACHED = "computed when its sources move"  # likewise, unless the tile already holds that
    KEPT = "kept"  # by the later statement that first computes the value
    TRANSPOSED = "transposed"  # from a load, a square block of registers at a time
    REPEATED = "repeated"  # from a load of one short row, over and over


@frozen
class Stage(Statement):
    """Once a value's tile is filled, the statements after this one read the value there."""

    tiles: tuple[Tile, ...]
    fill: Fill

    def heading(self) -> str:
        return f"stage {', '.join(map(str, self.tiles))}, {self.fill.value}"
