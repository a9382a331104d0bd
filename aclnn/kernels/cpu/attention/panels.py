"""Attention for many queries: two products by the shared microkernel, round an online softmax.

Scores are held transposed, with a row for each key and a lane for each query. So the softmax needs
no reduction across lanes, and only the queries are ever transposed, once for all the keys.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from aclnn.kernels.cpu.attention.blocks import Blocks, Columns, larger, or_zero, weight
from aclnn.kernels.cpu.attention.schedule import AttentionSchedule
from aclnn.kernels.cpu.attention.sequences import Sequences, fill_table, least, most, rounded_up
from aclnn.kernels.cpu.contraction.microkernel import Job
from aclnn.kernels.cpu.emit.stages import transposed
from aclnn.kernels.cpu.llvm import Operand, Register, Variable
from aclnn.kernels.ir.attention import ROW_MULTIPLE

# Weights are summed in runs of this many, which bounds the error of their total.
_RUN = 12


class Matrix(NamedTuple):
    """In scratch. The steps are in bytes."""

    address: Register
    down: Operand
    across: Operand

    @property
    def turned(self) -> Matrix:
        return Matrix(self.address, self.across, self.down)


class Panel(NamedTuple):
    """Some columns of a task, and the keys of a block that any of them sees."""

    column: Register  # counted from the task's first
    width: Register
    row: Register  # counted from the block's first key
    height: Register


class Panels(Blocks):
    def __init__(self, schedule: AttentionSchedule, sequences: Sequences) -> None:
        super().__init__(schedule, sequences)
        self.panel = schedule.panel(self.function.machine)
        self.sliver = schedule.microkernel(self.function.machine).sliver
        self.pitch = self.panel * self.dtype.itemsize

    def by_head(self, tile: Register, row: Register | int = 0) -> Matrix:
        pitch = self.sizes.head_pitch
        return Matrix(tile.offset(pitch * row), pitch, self.dtype.itemsize)

    def by_panel(
        self, tile: Register, column: Register | None = None, rows: Register | None = None
    ) -> Matrix:
        """The panel that starts at `column`, where each has so many `rows`."""
        address = (
            self.at(tile, column * rounded_up(rows, ROW_MULTIPLE)) if column and rows else tile
        )
        return Matrix(address, self.pitch, self.dtype.itemsize)

    def cell(self, matrix: Matrix, row: Register, column: Register) -> Register:
        return self.at(matrix.address.offset(row * matrix.down), column)

    def multiply(
        self,
        left: Matrix,
        right: Matrix,
        sums: Matrix,
        extents: tuple[Register, ...],
        *,
        adds: bool,
    ) -> None:
        """`extents` are the height, the depth and the width."""
        (height, depth, width), tiles, zero = extents, self.tiles, self.function.constant(0)
        slivers = (width + (self.sliver - 1)).binary("udiv", self.sliver)
        fill_table(tiles.rows, left.address, left.down, height)
        fill_table(tiles.offsets, zero, left.across, depth)
        fill_table(tiles.slivers, right.address, self.sliver * self.dtype.itemsize, slivers)
        unused = self.function.zeros()
        job = Job(
            *(tiles.rows, height, tiles.offsets, depth, depth),
            *(tiles.slivers, slivers, zero.like(right.down)),
            *(sums.address, zero.like(sums.down), zero.like(adds)),
            *(unused, unused, unused, zero, zero, zero),
        )
        self.function.invoke("void", self.sizes.microkernel.cast("inttoptr", "ptr"), job)

    def transposing(
        self, source: Matrix, rows: Register, columns: Register
    ) -> Iterator[tuple[Register, Register, Register]]:
        """Iterate to use each vector of the transpose, with its row and its column there."""
        function, lanes = self.function, self.lanes
        with function.count(0, rows, lanes) as top, function.count(0, columns, lanes) as left:
            square = [
                self.cell(source, top + n, left).load(self.element, lanes) for n in range(lanes)
            ]
            for row, vector in enumerate(transposed(square)):
                yield left + row, top, vector

    def stage_panels(self, role: str, count: Register) -> None:
        """The queries or the cotangents of a task, both as rows and transposed."""
        sizes, tiles, padded = self.sizes, self.tiles, rounded_up(count, ROW_MULTIPLE)
        rows, panels, size = tiles.queries, tiles.query_panels, sizes.size
        if role == "grad":
            rows, panels, size = tiles.grads, tiles.grad_panels, sizes.value_size
        self.stage(role, padded)
        with self.function.count(0, count, self.panel) as first:
            target, width = self.by_panel(panels, first, size), least(padded - first, self.panel)
            for row, column, vector in self.transposing(self.by_head(rows, first), width, size):
                self.cell(target, row, column).store(vector)

    def clear_sums(self, count: Register, size: Register) -> None:
        elements = rounded_up(count, self.panel) * rounded_up(size, ROW_MULTIPLE)
        self.sequences.clear(self.tiles.sums, elements * self.dtype.itemsize)

    def write_sums(self, count: Register, size: Register, factor: Register | None = None) -> None:
        """Transposed back, through the tile of the queries."""
        tiles, lines = self.tiles, self.by_head(self.tiles.queries)
        with self.function.count(0, count, self.panel) as first:
            sums, width = self.by_panel(tiles.sums, first, size), least(count - first, self.panel)
            for row, column, vector in self.transposing(sums, size, width):
                scaled = vector * factor.splat(self.lanes) if factor else vector
                self.cell(lines, row, column).store(scaled)
            with self.function.count(0, width) as row:
                source = self.by_head(tiles.queries, row).address
                self.write_row(tiles.result_table.word(first + row, "ptr"), source, size)

    @contextlib.contextmanager
    def scored(
        self, columns: Columns, first: Register, stop: Register
    ) -> Iterator[tuple[Register, Panel]]:
        """Loops over the keys from `first` to `stop`, and over the panels that see any of a block.

        Inside, the block's keys and values and the panel's scores are in their tiles.
        """
        function, sequences, sizes, tiles = self.function, self.sequences, self.sizes, self.tiles
        sequence = columns.sequence
        with function.count(first, stop, sizes.block_keys) as block:
            count = least(stop - block, sizes.block_keys)
            sequences.list_keys(sequence, block, count)
            self.stage("key", count)
            self.stage("value", count)
            with function.count(0, columns.width, self.panel) as column:
                width = least(columns.width - column, self.panel)
                low, high = (
                    sequences.place(sequence, columns.first + each)
                    for each in (column, column + width - 1)
                )
                seen = sequences.visible(sequence, low, high)
                key, end = most(seen[0], block), least(seen[1], block + count)
                panel = Panel(column, width, key - block, end - key)
                with function.when(key < end), self._unless_masked(panel, key):
                    keys = self.by_head(tiles.keys, panel.row)
                    queries = self.by_panel(tiles.query_panels, column, sizes.size)
                    extents = panel.height, sizes.size, width
                    self.multiply(keys, queries, self.by_panel(tiles.scores), extents, adds=False)
                    self._apply_lines(panel, key)
                    shared = sequences.visible(sequence, high, low)
                    with function.when((key < shared[0]) | (shared[1] < end)):
                        self._apply_window(panel, key - sequences.place(sequence, columns.first))
                    yield key, panel

    @contextlib.contextmanager
    def _unless_masked(self, panel: Panel, key: Register) -> Iterator[None]:
        if not self.schedule.has_mask:
            yield
            return
        function, lanes = self.function, self.lanes
        self.stage_lines(
            "mask", panel.column, rounded_up(panel.width, ROW_MULTIPLE), key, panel.height
        )
        lines = Matrix(self.tiles.mask_lines, self.sizes.line_pitch, self.dtype.itemsize)
        sees, row = Variable(function.constant(0, "i1")), Variable(function.constant(0))
        with function.repeat() as loop:
            loop.proceed_if((row.get() < panel.width) & ~sees.get())
            with function.count(0, panel.height, lanes) as index:
                hidden = self.cell(lines, row.get(), index).load(self.element, lanes)
                sees.set(sees.get() | hidden.equals(0).any())
            row.set(row.get() + 1)
        with function.when(sees.get()):
            yield

    def _apply_lines(self, panel: Panel, key: Register) -> None:
        scores, tiles, width = self.by_panel(self.tiles.scores), self.tiles, panel.width
        tables = []
        if self.schedule.bias:
            self.stage_lines(
                "bias", panel.column, rounded_up(width, ROW_MULTIPLE), key, panel.height
            )
            tables.append(tiles.bias_lines)
        for tile in tables + [tiles.mask_lines] * self.schedule.has_mask:
            lines = Matrix(tile, self.sizes.line_pitch, self.dtype.itemsize)
            for row, column, vector in self.transposing(lines, width, panel.height):
                cell = self.cell(scores, row, column)
                score = cell.load(self.element, self.lanes)
                is_bias = tile is tiles.bias_lines
                cell.store(score + vector if is_bias else (vector > 0).choose(-math.inf, score))

    def _apply_window(self, panel: Panel, ahead: Register) -> None:
        """The panel's first key lies `ahead` of the place of the task's first column.

        Places are small, so they compare exactly as floats, with limits of any size.
        """
        function, sizes, lanes = self.function, self.sizes, self.sliver
        with function.count(0, panel.height) as row:
            low, high = (
                each.cast("sitofp", self.element).splat(lanes)
                for each in (ahead + row - sizes.after, ahead + row + sizes.before)
            )
            with function.count(0, panel.width, lanes) as column:
                place = self.at(self.tiles.places, panel.column + column).load(self.element, lanes)
                cell = self.cell(self.by_panel(self.tiles.scores), row, column)
                is_hidden = (place < low) | (place > high)
                cell.store(is_hidden.choose(-math.inf, cell.load(self.element, lanes)))

    def attend(self, columns: Columns, first: Register, stop: Register) -> None:
        sizes, tiles = self.sizes, self.tiles
        for index, _ in self.list_columns(columns):
            self.at(tiles.peaks, index).store(self.filled(-math.inf, 0))
            self.at(tiles.totals, index).store(self.filled(0, 0))
        self.stage_panels("query", columns.width)
        self.clear_sums(columns.width, sizes.value_size)
        with self.scored(columns, first, stop) as (_, panel):
            sums = self.by_panel(tiles.sums, panel.column, sizes.value_size)
            with self.function.count(0, panel.width, self.sliver) as column:
                self._softmax(panel, column, sums)
            values = self.by_head(tiles.values, panel.row).turned
            extents = sizes.value_size, panel.height, panel.width
            self.multiply(values, self.by_panel(tiles.scores), sums, extents, adds=True)
        self.write_sums(columns.width, sizes.value_size)
        with self.function.count(0, columns.width) as index:
            total, peak = (
                self.at(n, index).load(self.element) for n in (tiles.totals, tiles.peaks)
            )
            self.write_statistics(tiles.result_table.word(index, "ptr"), total, peak)

    def _softmax(self, panel: Panel, column: Register, sums: Matrix) -> None:
        """Turns a sliver's scores into weights, and brings its earlier sums to the new peak."""
        function, tiles, lanes, element = self.function, self.tiles, self.sliver, self.element
        scores = self.by_panel(tiles.scores)
        peaks, totals = (
            self.at(each, panel.column + column) for each in (tiles.peaks, tiles.totals)
        )
        earlier = peaks.load(element, lanes)
        # Two rows at a time, which halves the chain of dependences.
        peak, last = Variable(earlier), panel.height - 1
        with function.count(0, panel.height, 2) as row:
            pair = (
                self.cell(scores, n, column).load(element, lanes)
                for n in (row, least(row + 1, last))
            )
            peak.set(larger(peak.get(), larger(*pair)))
        peaks.store(peak.get())
        shift, total = or_zero(peak.get()), Variable(self.filled(0, lanes))
        with function.count(0, panel.height, _RUN) as start:
            run = Variable(self.filled(0, lanes))
            with function.count(start, least(start + _RUN, panel.height)) as row:
                cell = self.cell(scores, row, column)
                weights = weight(cell.load(element, lanes) - shift)
                cell.store(weights)
                run.set(run.get() + weights)
            total.set(total.get() + run.get())
        factor = weight(earlier - shift)
        totals.store(totals.load(element, lanes).intrinsic("fmuladd", factor, total.get()))
        has_risen = (peak.get() > earlier) & (earlier > -math.inf)
        with function.when(has_risen.any()), function.count(0, self.sizes.value_size) as row:
            cell = self.cell(sums, row, column)
            cell.store(cell.load(element, lanes) * factor)
