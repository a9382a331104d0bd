"""Reductions along contiguous rows. Each pass sweeps a row, which is then in the cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.evaluator import Cursor, read, stored_element, write
from aclnn.kernels.cpu.instructions import Accumulator, State, StateVariable
from aclnn.kernels.cpu.ir import Register
from aclnn.kernels.cpu.prefetching import Prefetch, ahead, prefetcher
from aclnn.kernels.cpu.structure import BATCH_BYTES, Rows, Stride
from aclnn.kernels.cpu.sweep import Sweeper, nothing
from aclnn.kernels.cpu.units import Unit, walk
from aclnn.kernels.ir.loops import needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.kernels.passes import passes_before, reduction_passes, varying
from aclnn.opcodes import Opcode

# How many terms a lane adds in the reduction's own dtype before they join the total.
ROW_BLOCK = 16
MAX_BATCH = 8


class RowWriter:
    def __init__(self, sweeper: Sweeper) -> None:
        self.sweeper = sweeper
        self.function = sweeper.function
        self.structure = structure = sweeper.structure
        self.instructions = sweeper.instructions
        self.passes = reduction_passes(structure.body)
        self.in_row = [each for each in structure.body.stores if each.access in structure.in_row]
        self.sweeps = max(1, len(self.passes) + bool(self.in_row))
        self.kept = {
            number: sweeper.stack_array(element_of(self.instructions[number].dtype))
            for number in structure.kept
        }
        # What earlier passes found, with an element for each row of a batch.
        self.results: dict[int, Register] = {}

    def write(self, first: Unit, run: Register) -> None:
        """`run` rows from `first` on."""
        if self.sweeps > 2:
            self._write_batches(first, run)
            return
        with self.function.count(0, run) as row:
            unit, known = first.later(row), dict[int, Register]()
            for sweep in range(self.sweeps):
                known = self._sweep(sweep, unit, known, self.kept, run.like(1))

    def _write_batches(self, first: Unit, run: Register) -> None:
        """Several rows take each sweep together.

        A pass ends in a long chain of dependent instructions, for which the same row's next sweep
        would wait. With only one such chain, it is better to keep loads and stores side by side.
        """
        function, sweeper = self.function, self.sweeper
        batch = self._batch_size(first, MAX_BATCH)
        with function.count(0, run, batch) as top:
            for sweep in range(self.sweeps):
                with function.count(0, batch.intrinsic("smin", run - top)) as row:
                    unit, cursor = first.later(top + row), Cursor(row, 1)
                    known, kept = self._known(cursor), self._kept_for(row, first.length)
                    known = self._sweep(sweep, unit, known, kept, batch)
                    wanted = self._results_of(sweep) if sweep < self.sweeps - 1 else []
                    known = sweeper.hoist(wanted, unit.pointers, known)
                    self._remember({number: known[number] for number in wanted}, cursor, MAX_BATCH)

    def _pitch(self, length: Register) -> Register:
        return (length + (self.sweeper.lanes - 1)) & -self.sweeper.lanes

    def _batch_size(self, unit: Unit, most: int) -> Register:
        row_bytes = self._pitch(unit.length) * self._element_bytes()
        batch = row_bytes.like(BATCH_BYTES).binary("udiv", row_bytes)
        for loop in unit.loops:
            batch = batch.binary("udiv", loop.extent)
        return batch.intrinsic("smin", most).intrinsic("smax", 1)

    def _kept_for(self, row: Register, length: Register) -> dict[int, Register]:
        """Turns to that row's part of each stack array."""
        start = row * self._pitch(length)
        kept = {
            number: array.offset(start, stored_element(self.instructions[number].dtype))
            for number, array in self.kept.items()
        }
        self.sweeper.saved = {number: kept[number] for number in self.sweeper.saved}
        return kept

    def _remember(self, values: Mapping[int, Register], rows: Cursor, capacity: int) -> None:
        for number, value in values.items():
            element = stored_element(self.instructions[number].dtype)
            self.results[number] = self.function.allocate(f"[{capacity} x {element}]")
            write(self.results[number], value, rows)

    def _known(self, rows: Cursor) -> dict[int, Register]:
        return {n: read(each, self.instructions[n].dtype, rows) for n, each in self.results.items()}

    def _element_bytes(self) -> int:
        """What one element of a row takes in the cache."""
        structure, instructions = self.structure, self.instructions
        touched = {each.payload: each.dtype for each in instructions if each.op is Opcode.LOAD}
        touched |= {each.access: instructions[each.value].dtype for each in self.in_row}
        dtypes = [
            dtype
            for access, dtype in touched.items()
            if structure.strides[access] is not Stride.STILL and access not in structure.repeated
        ]
        dtypes += [instructions[number].dtype for number in structure.kept]
        return max(1, sum(each.itemsize for each in dtypes))

    def _results_of(self, sweep: int) -> list[int]:
        """What that pass makes known of a whole row, for later ones to use."""
        body = self.structure.body
        ready = {number for number, count in enumerate(passes_before(body)) if count == sweep + 1}
        ready -= varying(body, self.structure.in_row)
        others = (each for number, each in enumerate(self.instructions) if number not in ready)
        used = {n for each in others for n in each.operands} | {each.value for each in body.stores}
        return sorted(ready & used)

    def _sweep(
        self,
        sweep: int,
        unit: Unit,
        known: dict[int, Register],
        kept: Mapping[int, Register],
        batch: Register,
    ) -> dict[int, Register]:
        """Returns `known` and what this sweep adds to it. The last one writes the results."""
        prefetch = self._prefetch(sweep, unit, batch)
        if sweep < len(self.passes):
            known = self._reduce(self.passes[sweep], unit, known, kept, prefetch)
        if sweep == self.sweeps - 1:
            self._store(unit, known, prefetch)
        return known

    def _store(self, unit: Unit, known: dict[int, Register], prefetch: Prefetch) -> None:
        sweeper = self.sweeper
        once = [each for each in self.structure.body.stores if each not in self.in_row]
        # Computed before anything is written, since an output may be one of the inputs.
        known = sweeper.hoist([store.value for store in once], unit.pointers, known)
        if self.in_row:
            with walk(unit.pointers, unit.loops) as pointers:
                sweeper.store_all(self.in_row, pointers, known, unit.length, prefetch)
        for store in once:
            write(unit.pointers[store.access], known[store.value], Cursor(unit.length.like(0), 1))

    def _prefetch(self, sweep: int, unit: Unit, batch: Register) -> Prefetch:
        """The first sweep waits for memory. The second keeps it busy with the next batch."""
        if unit.loops or sweep != min(1, self.sweeps - 1):
            return nothing
        if self.structure.rows is Rows.VAST and not self.structure.far:
            return nothing  # it would only evict this row
        if self.sweeps > 1:
            return prefetcher(self.sweeper, unit.pointers, [n * batch for n in unit.next_strides])
        return ahead(self.sweeper, unit)

    def _reduce(
        self,
        reductions: Sequence[int],
        unit: Unit,
        before: dict[int, Register],
        kept: Mapping[int, Register],
        prefetch: Prefetch,
    ) -> dict[int, Register]:
        sweeper, function, length = self.sweeper, self.function, unit.length
        terms = terms_of(self.instructions, reductions)
        keeping = self._kept_by(terms, before, kept)
        accumulators = [Accumulator(function, self.instructions, number) for number in reductions]
        totals = [StateVariable(each.empty_total(sweeper.lanes)) for each in accumulators]
        block = ROW_BLOCK * sweeper.wide

        with walk(unit.pointers, unit.loops) as pointers:
            known = sweeper.hoist(terms, pointers, before)
            with function.count(0, length, block) as start:
                span = start, (start + block).intrinsic("smin", length)
                vectors = self._reduce_block(reductions, pointers, span, known, keeping, prefetch)
                for accumulator, total, vector in zip(accumulators, totals, vectors):
                    total.set(accumulator.add_block(total.get(), vector))

        sweeper.saved.update(keeping)
        after = dict(before if unit.loops else known)
        for number, accumulator, total in zip(reductions, accumulators, totals):
            after[number] = accumulator.finish(total.get(), 1)
        return after

    def _kept_by(
        self, terms: Sequence[int], known: Mapping[int, Register], kept: Mapping[int, Register]
    ) -> dict[int, Register]:
        """The stack arrays that a pass over those terms fills."""
        computed = needed(self.instructions, terms, {*known, *self.sweeper.saved})
        return {number: array for number, array in kept.items() if number in computed}

    def _reduce_block(
        self,
        reductions: Sequence[int],
        pointers: Sequence[Register],
        span: tuple[Register, Register],
        known: Mapping[int, Register],
        keeping: Mapping[int, Register],
        prefetch: Prefetch,
    ) -> list[State]:
        """One state for each reduction, whose lanes are yet to be folded."""
        sweeper = self.sweeper
        terms = terms_of(self.instructions, reductions)
        accumulators = [Accumulator(self.function, self.instructions, n) for n in reductions]
        whole = [StateVariable(each.identity(sweeper.wide)) for each in accumulators]
        partial = [StateVariable(each.identity(sweeper.lanes)) for each in accumulators]

        def step(cursor: Cursor) -> None:
            prefetch(cursor)
            values = sweeper.evaluate([*terms, *keeping], pointers, known, cursor)
            for number, array in keeping.items():
                write(array, values[number], cursor)
            for index, accumulator in enumerate(accumulators):
                running = (whole if cursor.lanes == sweeper.wide else partial)[index]
                point = [values[term] for term in accumulator.terms]
                running.set(accumulator.combine(running.get(), point), cursor.mask)

        sweeper.sweep(*span, step)
        return [
            accumulator.combine(accumulator.fold(first.get(), sweeper.lanes), rest.get())
            for accumulator, first, rest in zip(accumulators, whole, partial)
        ]
