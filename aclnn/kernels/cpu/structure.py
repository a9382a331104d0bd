"""What a schedule decides, and the writers read."""

from __future__ import annotations

import array
import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.tabulation import Formula
from aclnn.kernels.ir.loops import Body, Nest
from aclnn.kernels.passes import reduction_passes
from aclnn.layout import Shape

# Work is counted in bytes moved, and an arithmetic instruction on one element as a fraction of one.
INSTRUCTIONS_PER_BYTE = 3
# About two microseconds: long beside claiming a task, short enough to balance threads.
TASK_WORK = 64 << 10
# What one kernel may keep on its thread's stack.
STACK_BYTES = 64 << 10
# A batch of rows stays in the first level of the cache, beside the next one. So its kept values
# also fit in their stack arrays.
BATCH_BYTES = STACK_BYTES // 4
MAX_COLUMNS = 1024
# Walking down a block of this many columns uses up each cache line that a transposed access loads.
TRANSPOSED_BLOCK = 128
# A kernel that reduces needs whole rows in its panel.
MAX_PANEL_ROW = 4096
CACHE_LINE = 64
# With two registers each, more rows would spill their sums.
STRIP_ROWS = 4


class Style(enum.Enum):
    MAP = "map"
    ROWS = "rows"  # vectors run along the reduced row
    COLUMNS = "columns"  # vectors run across rows that lie side by side
    STENCIL = "stencil"  # as COLUMNS, with short rows unrolled


class Rows(enum.Enum):
    """The length of a reduced row, as far as the code depends on it."""

    VAST = "vast"  # two do not fit in the first level of the cache
    LONG = "long"
    SHORT = "short"  # the reductions of several rows are folded together
    NARROW = "narrow"  # likewise, and too short for a loop that takes several registers a step

    @property
    def fold_together(self) -> bool:
        return self in (Rows.SHORT, Rows.NARROW)


class Stride(enum.Enum):
    """How an access moves along the vector axis."""

    STILL = "still"
    UNIT = "unit"
    OTHER = "other"

    @staticmethod
    def of(step: int) -> Stride:
        return Stride.STILL if step == 0 else Stride.UNIT if step == 1 else Stride.OTHER


class Strip(NamedTuple):
    """`STRIP_ROWS` rows are computed together, since their windows overlap."""

    shift: Shape  # from a tap of one row to the tap that the row before has in the same place
    sliding: frozenset[int]  # the accesses for which that is so
    prefetches: bool


class Stencil(NamedTuple):
    """What an unrolled kernel fixes. A step is in elements, or None if it is left to run time."""

    taps: Shape  # the extents of the reduced axes
    lanes: int
    partial: bool  # whether a row is shorter than that
    steps: tuple[int | None, ...]  # of each access along the vector axis
    tap_steps: tuple[tuple[int | None, ...], ...]  # of each access along each reduced axis
    running: frozenset[int]  # the accesses that move along the last unit axis
    risky: tuple[int, ...]  # the accesses whose whole vectors may reach outside their tensor
    tests: tuple[int, ...]  # the instructions that hold everywhere but at the borders
    certain: frozenset[tuple[int, Shape]]  # each test with the taps at which it holds there too
    staged: tuple[int, ...]  # the instructions that are gathered once, and kept on the stack
    masks: tuple[int, ...]  # the tests whose results are the same in each row, and kept likewise
    stage_length: int
    phases: int  # how many runs of stores take turns in memory
    strip: Strip | None


class Structure(NamedTuple):
    """All that a kernel's code depends on.

    A kernel does a range of units. Unit axes count them: one steps through blocks of the vector
    axis, and the last is walked without a division. Within a unit, loop axes are the reduced axes
    other than the vector axis.
    """

    body: Body
    style: Style
    unit_axes: int
    loop_axes: int
    strides: tuple[Stride, ...]
    in_row: frozenset[int]  # the accesses that move along a reduced axis
    kept: tuple[int, ...]  # the instructions that one pass leaves on the stack for a later one
    far: bool  # whether the data is too large for the cache
    streams: bool  # whether to store around the cache
    panels: frozenset[int] = frozenset()  # transposed loads, which read as UNIT from a panel
    every_other: frozenset[int] = frozenset()  # the OTHER loads that step by two elements
    stencil: Stencil | None = None
    repeated: frozenset[int] = frozenset()  # the loads that are the same for the next unit
    periodic: frozenset[int] = frozenset()  # short rows, which read as UNIT from a repetition
    formulas: tuple[Formula, ...] = ()
    rows: Rows = Rows.LONG
    column_registers: int | None = None  # a step, where the columns would not fill the usual number

    @property
    def gathers(self) -> int:
        """How many accesses go lane by lane."""
        return self.strides.count(Stride.OTHER) - len(self.every_other)

    @property
    def block_axis(self) -> int:
        """Outermost where moving to another block means staging its values."""
        return 0 if self.stencil and self.stencil.staged else self.unit_axes - 2


class Section(NamedTuple):
    """One nest, ready to run.

    `parameters` are 64-bit words: the vector axis's extent and block, the rows in a group and the
    length of one; the extents of the unit axes and loop axes; for each access its slot, its offset
    and its strides along the unit axes, loop axes and vector axis, in bytes; and the scalars.
    A stencil then has two for each risky access and each test: see `stencil_schedule.py`.
    Periodic loads add their period.
    """

    structure: Structure
    parameters: bytes
    units: int
    units_per_call: int
    work: int
    scalars: tuple[tuple[int, int], ...]  # the word of each among `parameters`, and its identity

    @property
    def calls(self) -> int:
        return -(-self.units // self.units_per_call)


def stack_length(structure: Structure) -> int:
    """How many elements each of a kernel's stack arrays holds."""
    if structure.style is Style.COLUMNS:
        # Each reduction needs its total and its result, and about one value that follows from it.
        column_bytes = 32 * max(1, sum(map(len, reduction_passes(structure.body))))
        return min(MAX_COLUMNS, max(64, STACK_BYTES // column_bytes // 64 * 64))
    instructions = structure.body.instructions
    element_bytes = sum(instructions[number].dtype.itemsize for number in structure.kept)
    return STACK_BYTES // max(1, element_bytes) // 64 * 64


def work_of(nest: Nest, gathers: int = 0) -> int:
    arithmetic = sum(instruction.op.cost for instruction in nest.body.instructions)
    arithmetic += 8 * gathers
    return nest.bytes_moved + math.prod(nest.extents) * arithmetic // INSTRUCTIONS_PER_BYTE


def pack_parameters(
    nest: Nest,
    vector: int | None,
    block: int,
    units: Sequence[int | None],
    block_axis: int,
    loops: Sequence[int],
    more: Sequence[int] = (),
) -> tuple[bytes, int, tuple[tuple[int, int], ...]]:
    """A section's `parameters`, `units` and `scalars`. The blocks go among the `units` axes."""

    def along(values: Shape, axes: Sequence[int | None], absent: int) -> list[int]:
        return [absent if axis is None else values[axis] for axis in axes]

    (length,), extents = along(nest.extents, [vector], 1), along(nest.extents, units, 1)
    extents.insert(block_axis, -(-length // block))
    words = [
        length,
        block,
        nest.rows_per_sum,
        nest.row_length,
        *extents,
        *along(nest.extents, loops, 1),
    ]
    for access in nest.accesses:
        (step,), moves = (
            along(access.strides, [vector], 1),
            along(access.strides, [*units, *loops], 0),
        )
        moves.insert(block_axis, step * block * (block < length))
        size = access.dtype.itemsize
        words += [access.buffer, *(each * size for each in (access.offset, *moves, step))]
    scalars = tuple(enumerate((scalar.identity for scalar in nest.scalars), len(words)))
    words += [*(scalar.bits for scalar in nest.scalars), *more]
    packed = array.array("Q", [word % (1 << 64) for word in words]).tobytes()
    return packed, math.prod(extents), scalars
