"""Reductions along short rows, where folding each row's register would be most of the work.

A pass leaves one register for each row of a batch. They fold together into a register with a lane
for each row, and what follows from the reductions is computed for all of those rows at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.evaluator import Cursor
from aclnn.kernels.cpu.instructions import Accumulator
from aclnn.kernels.cpu.ir import Register
from aclnn.kernels.cpu.rows import RowWriter
from aclnn.kernels.cpu.sweep import Sweeper, nothing
from aclnn.kernels.cpu.units import Unit
from aclnn.kernels.ir.loops import needed
from aclnn.kernels.ir.reductions import terms_of


class ShortRowWriter(RowWriter):
    def __init__(self, sweeper: Sweeper) -> None:
        super().__init__(sweeper)
        self.lanes = lanes = sweeper.lanes
        self.unfolded = {
            number: self.function.allocate(f"[{lanes} x <{lanes} x float>]")
            for reductions in self.passes
            for number in reductions
        }

    def write(self, first: Unit, run: Register) -> None:
        function, lanes = self.function, self.lanes
        # A batch may have fewer rows than lanes, and the others must not take a slow branch.
        with function.count(0, lanes) as row:
            for array in self.unfolded.values():
                array.offset(row * lanes, "float").store(function.constant(1, "float", lanes))
        batch = self._batch_size(first, lanes)
        with function.count(0, run, batch) as top:
            count = batch.intrinsic("smin", run - top)
            for sweep in range(len(self.passes)):
                with function.count(0, count) as row:
                    self._pass(sweep, first.later(top + row), row, batch)
                self._fold(sweep, first)
            with function.count(0, count) as row:
                unit = first.later(top + row)
                self._kept_for(row, unit.length)
                prefetch = self._prefetch(len(self.passes), unit, batch) if self.in_row else nothing
                self._store(unit, self._known(Cursor(row, 1)), prefetch)

    def _pass(self, sweep: int, unit: Unit, row: Register, batch: Register) -> None:
        reductions, known = self.passes[sweep], self._known(Cursor(row, 1))
        terms = terms_of(self.instructions, reductions)
        keeping = self._kept_by(terms, known, self._kept_for(row, unit.length))
        known = self.sweeper.hoist(terms, unit.pointers, known)
        span, prefetch = (row.like(0), unit.length), self._prefetch(sweep, unit, batch)
        vectors = self._reduce_block(reductions, unit.pointers, span, known, keeping, prefetch)
        self.sweeper.saved.update(keeping)
        for number, (vector,) in zip(reductions, vectors):
            self.unfolded[number].offset(row * self.lanes, "float").store(vector)

    def _fold(self, sweep: int, unit: Unit) -> None:
        lanes, rows = self.lanes, Cursor(unit.length.like(0), self.lanes)
        known = self._known(rows)
        for number in self.passes[sweep]:
            places = (self.unfolded[number].offset(row * lanes, "float") for row in range(lanes))
            accumulator = Accumulator(self.function, self.instructions, number)
            known[number] = _fold_each(accumulator, [each.load("float", lanes) for each in places])
        # What needs a row's own address is left to the sweep that wants it.
        wanted = [
            number
            for number in sorted({*self.passes[sweep], *self._results_of(sweep)})
            if not any(
                self.instructions[each].op.has_access
                for each in needed(self.instructions, [number], known)
            )
        ]
        self._remember(self.sweeper.evaluate(wanted, unit.pointers, known, rows), rows, lanes)


def _fold_each(accumulator: Accumulator, vectors: Sequence[Register]) -> Register:
    """Lane n of the result is the fold of vector n, in an order that is the same for every n."""
    lanes = len(vectors)
    while half := len(vectors) // 2:
        lower = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
        upper = [lane + half for lane in lower]
        vectors = [
            accumulator.combine([a.shuffle(lower, b)], [a.shuffle(upper, b)])[0]
            for a, b in zip(vectors[:half], vectors[half:])
        ]
    return accumulator.result(vectors)
