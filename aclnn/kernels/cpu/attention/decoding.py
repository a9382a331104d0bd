"""Attention for one query in each head of a group, which is bound by reading the cache.

Keys and values are read where they lie, once for the whole group. While a block's keys are read its
values are prefetched, and while those are read, the next block's keys.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from aclnn.kernels.cpu.attention.blocks import Blocks, Columns, larger, or_zero, weight
from aclnn.kernels.cpu.attention.sequences import fill_table, least
from aclnn.kernels.cpu.llvm import BITS, Register, Variable
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.ir.attention import ROW_MULTIPLE

# A tile of sums is up to three columns by this many keys, or by this many registers of a value.
_TILE = 4


def _folded(vector: Register, combine: Callable[[Register, Register], Register]) -> Register:
    """All of its lanes combined, in every lane."""
    for bit in range(vector.lanes.bit_length() - 1):
        vector = combine(vector, vector.shuffle([n ^ 1 << bit for n in range(vector.lanes)]))
    return vector


def _sums_of(vectors: Sequence[Register]) -> Register:
    """A lane for each, where they are as many as fit 128 bits. Few shuffles cross those."""
    count, lanes = len(vectors), vectors[0].lanes
    even = [
        side + start + lane
        for start in range(0, lanes, count)
        for side in (0, lanes)
        for lane in range(0, count, 2)
    ]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [a.shuffle(even, b) + a.shuffle([n + 1 for n in even], b) for a, b in pairs]
    return functools.reduce(Register.__add__, vectors[0].pieces(count))


class Decoding(Blocks):
    """Each column has a vector of `peaks`, `totals` and `factors`, and a row of `sums`."""

    def attend(self, columns: Columns, first: Register, stop: Register) -> None:
        function, sizes, tiles, lanes = self.function, self.sizes, self.tiles, self.lanes
        height = self.schedule.height
        padded = (columns.width + (height - 1)).binary("udiv", height) * height
        for index, _ in self.list_columns(columns):
            self.at(tiles.peaks, index * lanes).store(self.filled(-math.inf, lanes))
            self.at(tiles.totals, index * lanes).store(self.filled(0, lanes))
        self.stage("query", padded)
        self.sequences.clear(tiles.sums, padded * sizes.head_pitch)

        with function.count(first, stop, sizes.block_keys) as block:
            count = least(stop - block, sizes.block_keys)
            self.sequences.list_keys(columns.sequence, block, count)
            if not self.schedule.in_place:
                self._stage_block(count)
            with (
                function.count(0, count, _TILE) as key,
                function.count(0, padded, height) as column,
            ):
                self._score(key, column)
            for role, given in (("bias", self.schedule.bias), ("mask", self.schedule.has_mask)):
                if given:
                    self.stage_lines(role, 0, padded, block, count)
            with function.count(0, padded) as column:
                self._softmax(column, count)
            # The next page may lie anywhere.
            follows = (block + count < stop) & sizes.table_bytes.equals(0)
            ahead = follows.choose(count * self.sequences.tensors["key"].strides[2], 0)
            self._add_values(padded, count, ahead)

        with function.count(0, columns.width) as index:
            row = tiles.result_table.word(index, "ptr")
            self.write_row(row, tiles.sums.offset(index * sizes.head_pitch), sizes.value_size)
            totals = self.at(tiles.totals, index * lanes).load(self.element, lanes)
            peak = self.at(tiles.peaks, index * lanes).load(self.element)
            self.write_statistics(row, _folded(totals, Register.__add__).shuffle([0]), peak)

    def _stage_block(self, count: Register) -> None:
        tiles, pitch = self.tiles, self.sizes.head_pitch
        for role, table, tile in (
            ("key", tiles.key_table, tiles.keys),
            ("value", tiles.value_table, tiles.values),
        ):
            self.stage(role, (count + (_TILE - 1)) & -_TILE)
            fill_table(table, tile, pitch, count)

    def _row(self, address: Register, index: Register) -> Register:
        """A vector of a key or a value."""
        dtype = self.schedule.dtype if self.schedule.in_place else self.dtype
        return self.read(address.offset(index * dtype.itemsize), dtype, self.lanes)

    def _prefetch(self, address: Register, index: Register, elements: int) -> None:
        size = self.schedule.dtype.itemsize
        for line in range(0, elements * size, CACHE_LINE) if self.schedule.in_place else ():
            address.offset(index * size + line).prefetch(level=2)

    def _score(self, key: Register, column: Register) -> None:
        sizes, tiles, lanes = self.sizes, self.tiles, self.lanes
        own = [column + each for each in range(self.schedule.height)]
        queries = [tiles.queries.offset(each * sizes.head_pitch) for each in own]
        keys = [tiles.key_table.word(key + each, "ptr") for each in range(_TILE)]
        totals = [[Variable(self.filled(0, lanes)) for _ in keys] for _ in own]
        with self.function.count(0, sizes.size, lanes) as index:
            held = [self.at(each, index).load(self.element, lanes) for each in queries]
            for number, address in enumerate(keys):
                vector = self._row(address, index)
                for query, row in zip(held, totals):
                    row[number].set(query.intrinsic("fmuladd", vector, row[number].get()))
        if self.schedule.in_place:
            values = [tiles.value_table.word(key + each, "ptr") for each in range(_TILE)]
            step = CACHE_LINE // self.schedule.dtype.itemsize
            with self.function.count(
                0, column.equals(0).choose(sizes.value_size, 0), step
            ) as index:
                for address in values:
                    self._prefetch(address, index, step)
        together = 128 // BITS[self.element]
        for each, row in zip(own, totals):
            line = self.at(tiles.scores.offset(each * sizes.line_pitch), key)
            for start in range(0, _TILE, together):
                sums = _sums_of([total.get() for total in row[start : start + together]])
                self.at(line, start).store(sums)

    def _softmax(self, column: Register, count: Register) -> None:
        function, tiles, lanes, element = self.function, self.tiles, self.lanes, self.element
        scores, biases, masks = (
            each.offset(column * self.sizes.line_pitch)
            for each in (tiles.scores, tiles.bias_lines, tiles.mask_lines)
        )
        peaks, totals, factors = (
            self.at(each, column * lanes) for each in (tiles.peaks, tiles.totals, tiles.factors)
        )
        earlier = peaks.load(element, lanes)
        highest = Variable(earlier)
        with function.count(0, count, lanes) as key:
            score = self.at(scores, key).load(element, lanes)
            left = (count - key).cast("sitofp", element).splat(lanes)
            is_visible = function.vector(range(lanes), element) < left
            if self.schedule.bias:
                score += self.at(biases, key).load(element, lanes)
            if self.schedule.has_mask:
                is_visible &= self.at(masks, key).load(element, lanes).equals(0)
            score = is_visible.choose(score, -math.inf)
            self.at(scores, key).store(score)
            highest.set(larger(highest.get(), score))
        peak = _folded(highest.get(), larger)
        shift = or_zero(peak)
        factor = weight(earlier - shift)
        total = Variable(self.filled(0, lanes))
        with function.count(0, count, lanes) as key:
            weights = weight(self.at(scores, key).load(element, lanes) - shift)
            self.at(scores, key).store(weights)
            total.set(total.get() + weights)
        peaks.store(peak)
        factors.store(factor)
        totals.store(totals.load(element, lanes).intrinsic("fmuladd", factor, total.get()))

    def _add_values(self, columns: Register, count: Register, ahead: Register) -> None:
        function, size = self.function, self.sizes.value_size
        with function.count(0, columns, self.schedule.height) as column:
            done = function.constant(0)
            for registers in dict.fromkeys((_TILE, min(_TILE, ROW_MULTIPLE // self.lanes))):
                # A staged row is padded to a multiple that the narrower tile divides.
                step = registers * self.lanes
                stop = size & -step if step > ROW_MULTIPLE else size
                with function.count(done, stop, step) as index:
                    self._add_tile(column, index, registers, count, ahead)
                done = stop

    def _add_tile(
        self, column: Register, index: Register, registers: int, count: Register, ahead: Register
    ) -> None:
        sizes, tiles, lanes = self.sizes, self.tiles, self.lanes
        own = [column + each for each in range(self.schedule.height)]
        lines = [tiles.scores.offset(each * sizes.line_pitch) for each in own]
        totals = [[Variable(self.filled(0, lanes)) for _ in range(registers)] for _ in own]
        with self.function.count(0, count) as key:
            self._prefetch(tiles.key_table.word(key, "ptr").offset(ahead), index, registers * lanes)
            value = tiles.value_table.word(key, "ptr")
            weights = [self.at(line, key).load(self.element).splat(lanes) for line in lines]
            for number in range(registers):
                vector = self._row(value, index + number * lanes)
                for share, row in zip(weights, totals):
                    row[number].set(share.intrinsic("fmuladd", vector, row[number].get()))
        for each, row in zip(own, totals):
            factor = self.at(tiles.factors, each * lanes).load(self.element, lanes)
            for number, total in enumerate(row):
                cell = self.at(tiles.sums.offset(each * sizes.head_pitch), index + number * lanes)
                cell.store(cell.load(self.element, lanes).intrinsic("fmuladd", factor, total.get()))
