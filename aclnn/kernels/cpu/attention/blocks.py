"""What every style of kernel does with a block: list its columns, and copy rows into tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from aclnn.dtypes import UINT8, DType
from aclnn.kernels.cpu.attention.schedule import AttentionSchedule
from aclnn.kernels.cpu.attention.sequences import (
    Sequence,
    Sequences,
    divided,
    least,
    rounded_up,
)
from aclnn.kernels.cpu.contraction.microkernel import register_lanes
from aclnn.kernels.cpu.llvm import SAME_WIDTH_INTEGER, Register
from aclnn.kernels.cpu.math import transcendental
from aclnn.kernels.cpu.math.conversions import convert, element_of
from aclnn.kernels.cpu.math.instructions import in_whole_registers
from aclnn.kernels.ir.attention import ROW_MULTIPLE

# Below this, exp gives a subnormal number, which many processors take a hundred cycles over.
_UNDERFLOW = {"float": -87.0, "double": -708.0}


class Columns(NamedTuple):
    """Consecutive columns of one sequence, all within its length."""

    sequence: Sequence
    first: Register
    width: Register
    part: Register


def weight(x: Register, *, may_be_positive: bool = False) -> Register:
    """exp(x), or 0 where that is subnormal."""

    def whole(x: Register) -> Register:
        is_tiny = x < _UNDERFLOW[x.element]
        power = transcendental.exp(is_tiny.choose(0, x), may_be_positive=may_be_positive)
        return is_tiny.choose(0, power)

    return in_whole_registers(whole, x)


def larger(peak: Register, score: Register) -> Register:
    """It passes over a NaN, which reaches the total all the same."""
    return (score > peak).choose(score, peak)


def or_zero(peak: Register) -> Register:
    return peak.equals(-math.inf).choose(0, peak)


class Blocks:
    def __init__(self, schedule: AttentionSchedule, sequences: Sequences) -> None:
        self.schedule = schedule
        self.sequences = sequences
        self.function, self.sizes, self.tiles = sequences.function, sequences.sizes, sequences.tiles
        self.dtype = schedule.dtype.compute
        self.element = element_of(self.dtype)
        self.lanes = register_lanes(self.dtype, self.function.machine)
        bits = self.sizes.scale.cast("trunc", SAME_WIDTH_INTEGER[self.element])
        self.scale = bits.cast("bitcast", self.element)

    def filled(self, number: float, lanes: int) -> Register:
        return self.function.constant(number, self.element, lanes)

    def at(self, address: Register, index: Register | int) -> Register:
        return address.offset(index, self.element)

    def read(self, address: Register, dtype: DType, lanes: int) -> Register:
        """In the dtype of the arithmetic."""
        vector = address.load(element_of(dtype), lanes)
        if dtype.is_half:
            vector, dtype = convert(vector, dtype, dtype.compute), dtype.compute
        return vector if dtype is self.dtype else convert(vector, dtype, self.dtype)

    def result_row(self, sequence: Sequence, column: Register, part: Register) -> Register:
        sizes, result = self.sizes, self.sequences.tensors["result"]
        token, member = divided(column, sizes.group)
        if self.schedule.grad:
            return result.at(sequence.batch, sequence.head, member * sizes.query_tokens + token)
        return result.at(sequence.batch, sequence.head * sizes.group + member, token, part)

    def list_columns(self, columns: Columns) -> Iterator[tuple[Register, tuple[Register, ...]]]:
        """Iterate to do more for each, given its index and its coordinates in the query.

        The last column is repeated to fill a vector.
        """
        sizes, tiles, tensors = self.sizes, self.tiles, self.sequences.tensors
        sequence, first_token = columns.sequence, columns.first.binary("udiv", sizes.group)
        with self.function.count(0, rounded_up(columns.width, ROW_MULTIPLE)) as index:
            column = columns.first + least(index, columns.width - 1)
            token, member = divided(column, sizes.group)
            head = sequence.head * sizes.group + member
            tiles.query_table.set_word(index, tensors["query"].at(sequence.batch, head, token))
            tiles.result_table.set_word(index, self.result_row(sequence, column, columns.part))
            self.at(tiles.places, index).store((token - first_token).cast("sitofp", self.element))
            own = sequence.number, head, token - sequence.queries.start
            if self.schedule.bias:
                tiles.bias_table.set_word(index, tensors["bias"].at(*own))
            if self.schedule.has_mask:
                tiles.mask_table.set_word(index, tensors["mask"].at(*own))
            yield index, (sequence.batch, head, token)

    def stage(self, role: str, count: Register) -> None:
        """The first so many heads that the role's table lists. Queries take the scale."""
        sizes, tiles, dtype = self.sizes, self.tiles, self.schedule.dtype
        table, tile, length = {
            "query": (tiles.query_table, tiles.queries, sizes.size),
            "key": (tiles.key_table, tiles.keys, sizes.size),
            "value": (tiles.value_table, tiles.values, sizes.value_size),
            "grad": (tiles.grad_table, tiles.grads, sizes.value_size),
        }[role]
        dtype = self.schedule.grad or dtype if role == "grad" else dtype
        step = self.sequences.tensors[role].strides[3]
        with self.function.count(0, count) as row:
            source = table.word(row, "ptr")
            own_step = source.equals(tiles.zeros).choose(0, step)
            target = tile.offset(row * sizes.head_pitch)
            self._copy(
                source, dtype, own_step, length, target, self.scale if role == "query" else None
            )

    def stage_lines(
        self, role: str, first: Register | int, count: Register, key: Register, keys: Register
    ) -> None:
        """The bias or the mask of so many columns, for so many keys from `key` on."""
        sizes, tiles = self.sizes, self.tiles
        table, tile, dtype, factor = tiles.mask_table, tiles.mask_lines, UINT8, None
        if role == "bias":
            assert self.schedule.bias is not None
            table, tile, dtype = tiles.bias_table, tiles.bias_lines, self.schedule.bias
            factor = (sizes.scales_bias > 0).choose(self.scale, 1)
        step = self.sequences.tensors[role].strides[3]
        with self.function.count(0, count) as row:
            source = table.word(row + first, "ptr").offset(key * step)
            self._copy(source, dtype, step, keys, tile.offset(row * sizes.line_pitch), factor)

    def _copy(
        self,
        source: Register,
        dtype: DType,
        step: Register,
        length: Register,
        target: Register,
        factor: Register | None,
    ) -> None:
        """One row, padded with zeros to `ROW_MULTIPLE`."""
        function = self.function

        def move(address: Register, index: Register, lanes: int) -> None:
            vector = self.read(address, dtype, lanes)
            self.at(target, index).store(vector * factor.splat(lanes) if factor else vector)

        whole = step.equals(dtype.itemsize).choose(length & -ROW_MULTIPLE, 0)
        with function.count(0, whole, ROW_MULTIPLE) as index:
            move(source.offset(index * dtype.itemsize), index, ROW_MULTIPLE)
        with function.when(whole < length):
            self.at(target, (length - 1) & -ROW_MULTIPLE).store(self.filled(0, ROW_MULTIPLE))
            with function.count(whole, length) as index:
                move(source.offset(index * step), index, 1)

    def write_row(self, target: Register, source: Register, length: Register) -> None:
        self.function.call("ptr", 0, "memcpy", [target, source, length * self.dtype.itemsize])

    def write_statistics(self, row: Register, total: Register, peak: Register) -> None:
        self.at(row, self.sizes.value_size).store(total)
        self.at(row, self.sizes.value_size + 1).store(peak)

    def write_nothing(self, sequence: Sequence, column: Register, part: Register) -> None:
        """For a column that sees no key."""
        row, sizes = self.result_row(sequence, column, part), self.sizes
        length = sizes.size if self.schedule.grad else sizes.value_size
        self.sequences.clear(row, length * self.dtype.itemsize)
        if not self.schedule.grad:
            self.write_statistics(row, self.filled(0, 0), self.filled(-math.inf, 0))
