"""Writing a stencil: the interior without any test, and the borders with selects.

Both load whole vectors and ignore the guards, since a cell in the padding is usually some other
cell of the same tensor. The few rows that would reach outside it take the general, guarded code.
A row's last vector overlaps the one before, so only a row shorter than one is masked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from aclnn.kernels.cpu.instructions import Accumulator
from aclnn.kernels.cpu.ir import Register, Variable, join
from aclnn.kernels.cpu.structure import Stencil
from aclnn.kernels.cpu.sweep import Cursor, Sweeper, first_lanes, write
from aclnn.kernels.cpu.taps import RUN, VECTOR, Scope, Taps, is_contracted
from aclnn.kernels.cpu.units import Unit, walk
from aclnn.kernels.loops import REDUCTIONS, needed


class StencilWriter:
    def __init__(
        self, sweeper: Sweeper, starts: Sequence[Register], words: Callable[[int], list[Register]]
    ) -> None:
        stencil = sweeper.structure.stencil
        assert stencil is not None
        self.stencil: Stencil = stencil
        self.sweeper = sweeper
        self.function = function = sweeper.function
        self.instructions = sweeper.instructions
        self.stores = sweeper.structure.body.stores
        self.starts = starts
        self.spans = {access: words(2) for access in stencil.risky}
        self.rooms = {number: words(2) for number in stencil.tests}
        self.taps = Taps(sweeper, stencil)
        staging = (self.instructions[each] for each in needed(self.instructions, self.taps.arrays))
        self.staged_accesses = [each.payload for each in staging if each.op in ("load", "index")]
        # The length and the addresses that the stack arrays were last filled for.
        self.staged_for = [Variable(function.constant(0)) for _ in (0, *self.staged_accesses)]

    def write(self, first: Unit, rows: Register) -> None:
        function, tests = self.function, self.stencil.tests
        if self.taps.arrays:
            self._stage(first)
        run = Scope(self.taps, first)
        run.hoist({VECTOR, RUN})
        across = [number for number in tests if VECTOR in self.taps.axes[number]]
        down = [number for number in tests if number not in across]
        pointers = list(map(Variable, first.pointers))
        with function.count(0, rows):
            unit = first._replace(pointers=[pointer.get() for pointer in pointers])
            for access in sorted(self.stencil.running):
                pointers[access].set(unit.pointers[access].offset(first.next_strides[access]))
            for safe in self._branches(self._is_safe(unit), usually=True):
                if not safe:
                    self._guarded_row(unit)
                    continue
                for inside in self._branches(self._all_hold(down, unit, None)):
                    row = run.within(unit, holding=down if inside else ())
                    row.hoist({VECTOR})
                    self._row(row, unit, across if inside else ())

    def _branches(self, condition: Register | None, *, usually: bool = False) -> Iterator[bool]:
        """Write the code for where it holds, then for where it does not. None always holds."""
        if condition is None:
            yield True
        else:
            yield from self.function.either(condition, usually=usually)

    def _is_safe(self, unit: Unit) -> Register | None:
        return _all(
            [
                (_number(unit.pointers[access]) - _number(self.starts[access]) + low).compare(
                    "ult", room
                )
                for access, (low, room) in self.spans.items()
            ]
        )

    def _all_hold(
        self, tests: Sequence[int], unit: Unit, position: Register | None
    ) -> Register | None:
        results = []
        for number in tests:
            access = self.instructions[self.instructions[number].operands[0]].payload
            low, room = self.rooms[number]
            place = _number(unit.pointers[access]) + low
            if position is not None:
                place += position * (self.stencil.steps[access] or self.sweeper.steps[access])
            results.append(place.compare("ult", room))
        return _all(results)

    def _cursors(self, unit: Unit) -> Iterator[Cursor]:
        lanes = self.stencil.lanes
        if self.stencil.partial:
            yield first_lanes(unit.length.like(0), lanes, unit.length)
            return
        last = unit.length - lanes
        with self.function.count(0, unit.length, lanes) as position:
            yield Cursor(position.intrinsic("smin", last), lanes)

    def _row(self, row: Scope, unit: Unit, tests: Sequence[int]) -> None:
        for cursor in self._cursors(unit):
            for inside in self._branches(self._all_hold(tests, unit, cursor.position)):
                scope = row.within(
                    unit, Cursor(cursor.position, cursor.lanes), holding=tests if inside else ()
                )
                self._store([scope.vector(store.value) for store in self.stores], unit, cursor)

    def _store(self, values: Sequence[Register], unit: Unit, cursor: Cursor) -> None:
        phases = self.stencil.phases
        count = len(self.stores) // phases
        for number, store in enumerate(self.stores[:count]):
            pointer = unit.pointers[store.access]
            if phases == 1:
                self.sweeper.store(store.access, values[number], pointer, cursor)
                continue
            pieces, lanes = list(values[number::count]), cursor.lanes
            order = [phase * lanes + lane for lane in range(lanes) for phase in range(phases)]
            woven = join(pieces + pieces[-1:] * (phases == 3)).shuffle(order)
            write(pointer, woven, Cursor(cursor.position * phases, woven.lanes))

    def _guarded_row(self, unit: Unit) -> None:
        """The same operations in the same order, with the taps in loops."""
        sweeper, instructions = self.sweeper, self.instructions
        reductions = [n for n, each in enumerate(instructions) if each.op in REDUCTIONS]
        accumulators = {n: Accumulator(self.function, instructions[n]) for n in reductions}
        for cursor in self._cursors(unit):
            totals = {n: Variable(each.identity(cursor.lanes)) for n, each in accumulators.items()}
            with walk(unit.pointers, unit.loops) as pointers:
                for number, total in totals.items():
                    (term,) = instructions[number].operands
                    contracted = is_contracted(instructions, number)
                    roots = instructions[term].operands if contracted else (term,)
                    values = sweeper.evaluate(roots, pointers, {}, cursor)
                    parts = [values[root] for root in roots]
                    total.set(self.taps.accumulate(accumulators[number], total.get(), parts))
            known = {number: total.get() for number, total in totals.items()}
            values = sweeper.evaluate(
                [each.value for each in self.stores], unit.pointers, known, cursor
            )
            self._store([values[store.value] for store in self.stores], unit, cursor)

    def _stage(self, unit: Unit) -> None:
        wanted = [unit.length, *(_number(unit.pointers[each]) for each in self.staged_accesses)]
        same = _all([old.get().equals(new) for old, new in zip(self.staged_for, wanted)])
        assert same is not None
        with self.function.when(~same):
            for old, new in zip(self.staged_for, wanted):
                old.set(new)
            for number, array in self.taps.arrays.items():
                loops = [
                    loop for axis, loop in enumerate(unit.loops) if axis in self.taps.axes[number]
                ]
                for cursor in self._cursors(unit):
                    place = Variable(cursor.position)
                    with walk(unit.pointers, loops) as pointers:
                        value = self.sweeper.evaluate([number], pointers, {}, cursor)[number]
                        if number in self.stencil.masks:
                            value = value.cast("sext", self.taps.mask_element)
                        array.offset(place.get(), value.element).store(value)
                        place.set(place.get() + self.stencil.stage_length)


def _number(pointer: Register) -> Register:
    return pointer.cast("ptrtoint", "i64")


def _all(conditions: Sequence[Register]) -> Register | None:
    return functools.reduce(Register.__and__, conditions) if conditions else None
