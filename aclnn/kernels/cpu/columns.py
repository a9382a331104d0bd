"""Reductions across rows that lie side by side."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.evaluator import Cursor, read, write
from aclnn.kernels.cpu.instructions import Accumulator, StateVariable
from aclnn.kernels.cpu.ir import Register
from aclnn.kernels.cpu.prefetching import prefetcher
from aclnn.kernels.cpu.sweep import Sweeper
from aclnn.kernels.cpu.units import Unit, advance, walk
from aclnn.kernels.ir.loops import needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.kernels.passes import reduction_passes, varying

# How many terms a lane adds in the reduction's own dtype before they join the total.
COLUMN_BLOCK = 8


class ColumnWriter:
    """Each pass walks down a block of columns, whose totals wait in stack arrays."""

    def __init__(self, sweeper: Sweeper, unit: Unit) -> None:
        self.sweeper = sweeper
        self.unit = unit
        self.function = sweeper.function
        self.structure = sweeper.structure
        self.instructions = sweeper.instructions
        self.zero = unit.length.like(0)

    def write(self) -> None:
        sweeper, unit, body = self.sweeper, self.unit, self.structure.body
        in_row = [store for store in body.stores if store.access in self.structure.in_row]
        once = [store for store in body.stores if store.access not in self.structure.in_row]
        for reductions in reduction_passes(body):
            self._reduce(reductions)
        if in_row:
            self._save_per_column([store.value for store in in_row])
            with walk(unit.pointers, unit.loops) as pointers:
                sweeper.store_all(in_row, pointers, {}, unit.length)
        if once:
            sweeper.store_all(once, unit.pointers, {}, unit.length)

    def _save_per_column(self, roots: Sequence[int]) -> None:
        """Compute once what a walk would otherwise compute again for every row."""
        sweeper = self.sweeper
        down = varying(self.structure.body, self.structure.in_row)
        wanted = {
            operand
            for number in needed(self.instructions, roots, sweeper.saved)
            if number in down
            for operand in self.instructions[number].operands
        }
        costly = [
            number
            for number in sorted(wanted & sweeper.varying - down)
            if sum(
                self.instructions[each].op.cost
                for each in needed(self.instructions, [number], sweeper.saved)
            )
            > 2
        ]
        arrays = {n: sweeper.stack_array(element_of(self.instructions[n].dtype)) for n in costly}

        def step(cursor: Cursor) -> None:
            for number, value in sweeper.evaluate(costly, self.unit.pointers, {}, cursor).items():
                write(arrays[number], value, cursor)

        if costly:
            sweeper.sweep(self.zero, self.unit.length, step)
            sweeper.saved.update(arrays)

    def _reduce(self, reductions: Sequence[int]) -> None:
        sweeper, function, length = self.sweeper, self.function, self.unit.length
        terms = terms_of(self.instructions, reductions)
        self._save_per_column(terms)
        accumulators = [Accumulator(function, self.instructions, number) for number in reductions]
        totals = [
            [sweeper.stack_array(part.element) for part in each.empty_total(1)]
            for each in accumulators
        ]
        results = {
            n: sweeper.stack_array(element_of(self.instructions[n].dtype)) for n in reductions
        }
        *outer, (rows, strides) = self.unit.loops

        def get(index: int, cursor: Cursor) -> list[Register]:
            fields = zip(totals[index], accumulators[index].total_dtypes)
            return [read(array, dtype, cursor) for array, dtype in fields]

        def put(index: int, total: Sequence[Register], cursor: Cursor) -> None:
            for array, part in zip(totals[index], total):
                write(array, part, cursor)

        def clear(cursor: Cursor) -> None:
            for index, accumulator in enumerate(accumulators):
                put(index, accumulator.empty_total(cursor.lanes), cursor)

        def add_rows(cursor: Cursor) -> None:
            blocks = [StateVariable(each.identity(cursor.lanes)) for each in accumulators]
            with function.count(first, (first + COLUMN_BLOCK).intrinsic("smin", rows)) as row:
                here = advance(pointers, strides, row)
                if self.structure.far:
                    prefetcher(sweeper, here, [each * COLUMN_BLOCK for each in strides])(cursor)
                values = sweeper.evaluate(terms, here, {}, cursor)
                for accumulator, block in zip(accumulators, blocks):
                    point = [values[term] for term in accumulator.terms]
                    block.set(accumulator.combine(block.get(), point))
            for index, accumulator in enumerate(accumulators):
                put(index, accumulator.add_block(get(index, cursor), blocks[index].get()), cursor)

        def finish(cursor: Cursor) -> None:
            for index, array in enumerate(results.values()):
                write(array, accumulators[index].finish(get(index, cursor), cursor.lanes), cursor)

        sweeper.sweep(self.zero, length, clear)
        with (
            walk(self.unit.pointers, outer) as pointers,
            function.count(0, rows, COLUMN_BLOCK) as first,
        ):
            sweeper.sweep(self.zero, length, add_rows)
        sweeper.sweep(self.zero, length, finish)
        sweeper.saved.update(results)
