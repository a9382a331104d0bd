"""The schedule of a contraction: how its factors reach the microkernel, and its blocks.

A task takes a block of rows and columns. It walks the depth a block at a time, and within that the
rows a strip at a time. After the last block of the depth, each strip's epilogue runs at once.
"""

from __future__ import annotations

import enum
from typing import Generic, NamedTuple, TypeVar

from attrs import frozen

from aclnn.dtypes import DType
from aclnn.kernels.cpu.contraction.formats import Format
from aclnn.kernels.cpu.contraction.microkernel import Microkernel
from aclnn.kernels.cpu.contraction.parts import Formula
from aclnn.kernels.cpu.schedule import Loop, LoopKind, Statement

# What each thread has for its tiles, outside the workspace, whose size must not depend on threads.
SCRATCH_BYTES = 2 << 20
# Sums are transposed so many columns at a time, which stay in the first level of the cache.
TRANSPOSED_COLUMNS = 16

# A number where the schedule is chosen, and a register where the kernel is written.
Word = TypeVar("Word")


class Reading(enum.Enum):
    """How a factor reaches the microkernel. Its lines are the rows, or else the columns."""

    IN_PLACE = "in place"
    ACROSS_LINES = "staged, with vectors across its lines"
    # For rows that come in runs of no whole number of vectors, as a map's pixels may.
    ACROSS_RUNS = "staged, with vectors across each run of its rows"
    ALONG_DEPTH = "staged, with vectors along the depth"
    # Only the right factor needs the rest, since its slivers must lie side by side.
    WIDENED = "staged as the multipliers take it"
    TRANSPOSED = "staged by transposing"
    COMPUTED_AND_TRANSPOSED = "computed along the depth, and staged by transposing"


class ProductSchedule(NamedTuple):
    left: Formula
    right: Formula
    # The load that the right factor is made from, if the microkernel prefetches that.
    upcoming: Formula | None
    shift: Formula | None
    scale: Formula | None
    left_reading: Reading
    right_reading: Reading
    format: Format  # of the right factor's load, where it is read in place or widened
    microkernel: Microkernel


class ContractionSchedule(NamedTuple):
    """All that a kernel's code depends on."""

    products: tuple[ProductSchedule, ...]
    epilogue: Formula
    transposes_sums: bool  # so that the epilogue's vectors run down the rows
    selector: Formula | None  # each row's group, where that chooses its right factor

    @property
    def sums(self) -> DType:
        return self.products[0].microkernel.sums


class Blocks(NamedTuple, Generic[Word]):
    """A kernel's first parameters."""

    height: Word
    width: Word
    depth: Word
    block_height: Word
    block_width: Word
    block_depth: Word
    strip: Word
    rows_first: Word  # whether neighbouring tasks share their columns, and so their right factor


class Scratch(NamedTuple, Generic[Word]):
    """The next parameters: the pitches of tiles, and then where each starts, in bytes."""

    sums_pitch: Word
    strip_pitch: Word  # of the sums between strips. 0 where the epilogue has used them by then
    product_pitch: Word  # from one product's sums to the next's
    transposed_pitch: Word
    line_pitch: Word
    rows: Word
    offsets: Word
    slivers: Word
    upcoming: Word
    left: Word
    right: Word
    lines: Word  # a sliver's columns, before they are transposed
    shifts: Word
    scales: Word
    sums: Word
    transposed: Word


class ProductWords(NamedTuple, Generic[Word]):
    """Each product's first parameters. Those of its formulas follow, and then the kernel's own."""

    microkernel: Word  # an address, which the runtime fills in
    run: Word  # in elements of the depth
    step: Word  # between the rows of the right factor's load, in bytes
    # A step of the upcoming slivers is so many units of so many bytes.
    units: Word
    unit: Word
    left_pitch: Word
    stages_right: Word  # 0 if few rows read in place what the kernel would widen


@frozen
class _Work(Statement):
    text: str

    def heading(self) -> str:
        return self.text


class ContractionSection(NamedTuple):
    """One contraction, ready to run. Each of its `units` is a block of rows and columns."""

    schedule: ContractionSchedule
    blocks: Blocks[int]
    parameters: bytes
    units: int
    work: int
    pointers: tuple[int, ...]  # the word of each slot, which its offset follows
    scalars: tuple[tuple[int, int], ...]  # the word of each among `parameters`, and its identity
    microkernels: tuple[tuple[int, Microkernel], ...]  # each with the word that takes its address
    right_readings: tuple[Reading, ...]  # for these rows
    variants: tuple[Microkernel, ...]  # what the same kernel calls for other numbers of rows

    @property
    def calls(self) -> int:
        return self.units

    def __str__(self) -> str:
        blocks = self.blocks
        axes = [("rows", blocks.block_height), ("columns", blocks.block_width)]
        body: tuple[Statement, ...]
        body = tuple(map(self._loops, range(len(self.schedule.products))))
        if self.schedule.selector:
            body = (_Work("for each run of rows in one group", body=body),)
        for axis, block in (*(axes if blocks.rows_first else axes[::-1]), ("batch", 1)):
            body = (Loop(axis, LoopKind.TASKS, block, body=body),)
        return (
            f"rows = {blocks.height}, columns = {blocks.width}, depth = {blocks.depth}\n{body[0]}"
        )

    def _loops(self, number: int) -> Loop:
        product, (_, kernel) = self.schedule.products[number], self.microkernels[number]
        how = " in fixed point" * kernel.fixed_point
        multiply = _Work(f"multiply {kernel.format}{how}, prefetching {kernel.prefetch.value}")
        columns = Loop("columns", LoopKind.VECTOR, kernel.sliver, body=(multiply,))
        strip: list[Statement] = [
            _Work(f"read the left factor {product.left_reading.value}"),
            Loop("rows", LoopKind.UNROLLED, kernel.height, body=(columns,)),
        ]
        if number == len(self.microkernels) - 1:
            turned = ", transposing the sums" * self.schedule.transposes_sums
            strip.append(_Work(f"after the last block, write the epilogue{turned}"))
        body = (
            _Work(f"read the right factor {self.right_readings[number].value}"),
            Loop("rows", LoopKind.SERIAL, self.blocks.strip, body=tuple(strip)),
        )
        return Loop("depth", LoopKind.SERIAL, self.blocks.block_depth, body=body)
