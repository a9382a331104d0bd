"""The gradient of attention. It computes each tile of weights again, from the saved statistics."""

from __future__ import annotations

from aclnn.kernels.cpu.attention.blocks import Columns, weight
from aclnn.kernels.cpu.attention.panels import Matrix, Panel, Panels
from aclnn.kernels.cpu.attention.sequences import Sequence
from aclnn.kernels.cpu.llvm import Register


class Gradient(Panels):
    def key_gradients(self, sequence: Sequence, part: Register, key: Register) -> list[Matrix]:
        """A part's own sums for the keys and for the values, from `key` on."""
        sizes, result = self.sizes, self.sequences.tensors["result"]
        first = sizes.group * sizes.query_tokens + sequence.keys.start + key
        rows = (first + (part * 2 + n) * sizes.key_tokens for n in range(2))
        starts = (result.at(sequence.batch, sequence.head, each) for each in rows)
        return [Matrix(each, result.strides[2], self.dtype.itemsize) for each in starts]

    def attend(self, columns: Columns, first: Register, stop: Register) -> None:
        sizes, tiles, tensors = self.sizes, self.tiles, self.sequences.tensors
        for index, place in self.list_columns(columns):
            tiles.grad_table.set_word(index, tensors["grad"].at(*place))
            peak, total, projection = (
                tensors[role].at(*place).load(self.element)
                for role in ("peak", "total", "projection")
            )
            is_empty = total.compare("ole", 0)
            self.at(tiles.peaks, index).store(is_empty.choose(0, peak))
            self.at(tiles.totals, index).store(is_empty.choose(0, 1 / total))
            self.at(tiles.factors, index).store(projection)
        self.stage_panels("query", columns.width)
        self.stage_panels("grad", columns.width)
        self.clear_sums(columns.width, sizes.size)

        weights, slopes = self.by_panel(tiles.scores), self.by_panel(tiles.slopes)
        with self.scored(columns, first, stop) as (key, panel):
            column, width, row, height = panel
            grads = self.by_panel(tiles.grad_panels, column, sizes.value_size)
            extents = height, sizes.value_size, width
            self.multiply(self.by_head(tiles.values, row), grads, slopes, extents, adds=False)
            self._through_softmax(panel, weights, slopes)
            # The staged queries hold the scale already.
            of_keys, of_values = self.key_gradients(columns.sequence, columns.part, key)
            queries, grads = self.by_head(tiles.queries, column), self.by_head(tiles.grads, column)
            self.multiply(weights, grads, of_values, (height, width, sizes.value_size), adds=True)
            self.multiply(slopes, queries, of_keys, (height, width, sizes.size), adds=True)
            keys, sums = (
                self.by_head(tiles.keys, row),
                self.by_panel(tiles.sums, column, sizes.size),
            )
            self.multiply(keys.turned, slopes, sums, (sizes.size, height, width), adds=True)
        self.write_sums(columns.width, sizes.size, self.scale)

    def _through_softmax(self, panel: Panel, weights: Matrix, slopes: Matrix) -> None:
        """From the scores and the weights' gradient, to the weights and the scores' gradient."""
        function, tiles, lanes = self.function, self.tiles, self.sliver
        with function.count(0, panel.width, lanes) as column:
            peak, inverse, projection = (
                self.at(each, panel.column + column).load(self.element, lanes)
                for each in (tiles.peaks, tiles.totals, tiles.factors)
            )
            with function.count(0, panel.height) as row:
                score, slope = self.cell(weights, row, column), self.cell(slopes, row, column)
                share = (
                    weight(score.load(self.element, lanes) - peak, may_be_positive=True) * inverse
                )
                score.store(share)
                slope.store(share * (slope.load(self.element, lanes) - projection))
