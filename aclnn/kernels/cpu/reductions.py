"""The two ways to write a unit that reduces: along one row, or across rows side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.instructions import Accumulator
from aclnn.kernels.cpu.ir import Register, Variable
from aclnn.kernels.cpu.sweep import Cursor, Sweeper, nothing, read, write
from aclnn.kernels.loops import cost, needed
from aclnn.kernels.passes import reduction_passes, varying

# How many terms a lane adds in the reduction's own dtype before they join the total.
ROW_BLOCK = 16
COLUMN_BLOCK = 8


class LoopAxis(NamedTuple):
    extent: Register
    strides: Sequence[Register]  # of each access


class Unit(NamedTuple):
    pointers: Sequence[Register]
    length: Register  # along the vector axis
    loops: Sequence[LoopAxis]
    next_strides: Sequence[Register]  # from this unit to the one that usually follows


def advance(
    pointers: Sequence[Register], strides: Sequence[Register], by: Register
) -> list[Register]:
    return [pointer.offset(stride * by) for pointer, stride in zip(pointers, strides)]


@contextlib.contextmanager
def walk(pointers: Sequence[Register], loops: Sequence[LoopAxis]) -> Iterator[Sequence[Register]]:
    with contextlib.ExitStack() as stack:
        for extent, strides in loops:
            position = stack.enter_context(extent.function.count(0, extent))
            pointers = advance(pointers, strides, position)
        yield pointers


class RowWriter:
    """Each pass sweeps the row. After the first, the row is in the cache."""

    def __init__(self, sweeper: Sweeper, unit: Unit) -> None:
        self.sweeper = sweeper
        self.unit = unit
        self.function = sweeper.function
        self.structure = sweeper.structure
        self.instructions = sweeper.instructions
        self.known: dict[int, Register] = {}

    def write(self) -> None:
        sweeper, unit, body = self.sweeper, self.unit, self.structure.body
        in_row = [store for store in body.stores if store.access in self.structure.in_row]
        once = [store for store in body.stores if store.access not in self.structure.in_row]
        passes = reduction_passes(body)
        # The first pass waits for memory. The second keeps it busy with the next row.
        prefetches: list[Callable[[Cursor], None]] = [nothing] * (len(passes) + 2)
        if not unit.loops and len(passes) + bool(in_row) > 1:
            prefetches[1] = sweeper.prefetcher(unit.pointers, unit.next_strides)
        elif not unit.loops:
            prefetches[0] = sweeper.ahead(
                unit.pointers, unit.length, unit.next_strides, long_rows=not self._only_adds(passes)
            )
        for reductions, prefetch in zip(passes, prefetches):
            self._reduce(reductions, prefetch)
        # Computed before anything is written, since an output may be one of the inputs.
        self.known = sweeper.hoist([store.value for store in once], unit.pointers, self.known)
        if in_row:
            with walk(unit.pointers, unit.loops) as pointers:
                sweeper.store_all(
                    in_row, pointers, self.known, unit.length, prefetches[len(passes)]
                )
        for store in once:
            write(
                unit.pointers[store.access], self.known[store.value], Cursor(unit.length.like(0), 1)
            )

    def _only_adds(self, passes: Sequence[Sequence[int]]) -> bool:
        """Such a loop's own loads run far ahead in a long row, and prefetches get in their way."""
        reductions = [self.instructions[number] for each in passes for number in each]
        return bool(reductions) and all(
            each.op == "reduce_sum" and self.instructions[each.operands[0]].op == "load"
            for each in reductions
        )

    def _reduce(self, reductions: Sequence[int], prefetch: Callable[[Cursor], None]) -> None:
        sweeper, function, length = self.sweeper, self.function, self.unit.length
        terms = [self.instructions[number].operands[0] for number in reductions]
        computed = needed(self.instructions, terms, {*self.known, *sweeper.saved})
        keeping = {
            number: self._array(number) for number in self.structure.kept if number in computed
        }
        accumulators = [Accumulator(function, self.instructions[number]) for number in reductions]
        totals = [list(map(Variable, each.empty_total(sweeper.lanes))) for each in accumulators]
        block = ROW_BLOCK * sweeper.wide

        with walk(self.unit.pointers, self.unit.loops) as pointers:
            known = sweeper.hoist(terms, pointers, self.known)
            with function.count(0, length, block) as start:
                whole = [Variable(each.identity(sweeper.wide)) for each in accumulators]
                partial = [Variable(each.identity(sweeper.lanes)) for each in accumulators]

                def step(cursor: Cursor) -> None:
                    prefetch(cursor)
                    values = sweeper.evaluate([*terms, *keeping], pointers, known, cursor)
                    for number, array in keeping.items():
                        write(array, values[number], cursor)
                    for index, accumulator in enumerate(accumulators):
                        running = (whole if cursor.lanes == sweeper.wide else partial)[index]
                        result = accumulator.combine(running.get(), values[terms[index]])
                        running.set(
                            cursor.mask.choose(result, running.get()) if cursor.mask else result
                        )

                sweeper.sweep(start, (start + block).intrinsic("smin", length), step)
                for accumulator, total, first, rest in zip(accumulators, totals, whole, partial):
                    folded = accumulator.combine(
                        accumulator.fold(first.get(), sweeper.lanes), rest.get()
                    )
                    updated = accumulator.add_block([each.get() for each in total], folded)
                    for variable, value in zip(total, updated):
                        variable.set(value)

        if not self.unit.loops:
            self.known = known
        sweeper.saved.update(keeping)
        for number, accumulator, total in zip(reductions, accumulators, totals):
            self.known[number] = accumulator.finish([each.get() for each in total], 1)

    def _array(self, number: int) -> Register:
        return self.sweeper.stack_array(element_of(self.instructions[number].dtype))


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
                cost(self.instructions[each].op)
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
        terms = [self.instructions[number].operands[0] for number in reductions]
        self._save_per_column(terms)
        accumulators = [Accumulator(function, self.instructions[number]) for number in reductions]
        totals = [
            [sweeper.stack_array(part.element) for part in each.empty_total(1)]
            for each in accumulators
        ]
        results = {
            n: sweeper.stack_array(element_of(self.instructions[n].dtype)) for n in reductions
        }
        *outer, (rows, strides) = self.unit.loops

        def get(index: int, cursor: Cursor) -> list[Register]:
            dtype = accumulators[index].total_dtype
            return [read(array, dtype, cursor) for array in totals[index]]

        def put(index: int, total: Sequence[Register], cursor: Cursor) -> None:
            for array, part in zip(totals[index], total):
                write(array, part, cursor)

        def clear(cursor: Cursor) -> None:
            for index, accumulator in enumerate(accumulators):
                put(index, accumulator.empty_total(cursor.lanes), cursor)

        def add_rows(cursor: Cursor) -> None:
            blocks = [Variable(each.identity(cursor.lanes)) for each in accumulators]
            with function.count(first, (first + COLUMN_BLOCK).intrinsic("smin", rows)) as row:
                here = advance(pointers, strides, row)
                if self.structure.far:
                    sweeper.prefetcher(here, [each * COLUMN_BLOCK for each in strides])(cursor)
                values = sweeper.evaluate(terms, here, {}, cursor)
                for accumulator, block, term in zip(accumulators, blocks, terms):
                    block.set(accumulator.combine(block.get(), values[term]))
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
