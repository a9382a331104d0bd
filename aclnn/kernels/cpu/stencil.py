"""Writing a stencil: the interior without any test, and the borders with selects.

Both load whole vectors and ignore the guards, since a cell in the padding is usually some other
cell of the same tensor. The few rows that would reach outside it take the general, guarded code.
A row's last vector overlaps the one before, so only a row shorter than one is masked.
Where windows overlap, a strip of rows goes together, and loads what they have in common once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from aclnn.kernels.cpu.evaluator import Cursor, first_lanes, read, write
from aclnn.kernels.cpu.instructions import Accumulator, StateVariable
from aclnn.kernels.cpu.ir import Register, Variable, join
from aclnn.kernels.cpu.prefetching import AHEAD_BYTES, prefetch_line
from aclnn.kernels.cpu.structure import CACHE_LINE, STRIP_ROWS, Stencil
from aclnn.kernels.cpu.sweep import Sweeper
from aclnn.kernels.cpu.taps import RUN, VECTOR, Scope, Taps, as_strip
from aclnn.kernels.cpu.units import LoopAxis, Unit, walk
from aclnn.kernels.ir.loops import needed
from aclnn.kernels.ir.reductions import contracted_factors
from aclnn.opcodes import Opcode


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
        self.across = [number for number in stencil.tests if VECTOR in self.taps.axes[number]]
        self.down = [number for number in stencil.tests if number not in self.across]
        staging = (self.instructions[each] for each in needed(self.instructions, self.taps.arrays))
        self.staged_accesses = [each.payload for each in staging if each.op.has_access]
        # The length and the addresses that the stack arrays were last filled for.
        self.staged_for = [Variable(function.constant(0)) for _ in (0, *self.staged_accesses)]

    def write(self, first: Unit, rows: Register) -> None:
        function = self.function
        if self.taps.arrays:
            self._stage(first)
        run = Scope(self.taps, first)
        run.hoist({VECTOR, RUN})
        pointers, left = list(map(Variable, first.pointers)), Variable(rows)
        with function.repeat() as loop:
            loop.proceed_if(left.get() > 0)
            unit = first._replace(pointers=[pointer.get() for pointer in pointers])
            for count in self._write_next(run, unit, left.get()):
                left.set(left.get() - count)
                for access in sorted(self.stencil.running):
                    pointers[access].set(self._later(unit, count).pointers[access])

    def _write_next(self, run: Scope, unit: Unit, left: Register) -> Iterator[int]:
        """A strip or one row. Each way to do it yields how many rows it took."""
        strips = self.stencil.strip is not None
        units = [self._later(unit, row) for row in range(STRIP_ROWS if strips else 1)]
        ends = [units[0], units[-1]] if strips else units
        fits = _all([left > STRIP_ROWS - 1 if strips else None, *map(self._is_safe, ends)])
        for whole in self._branches(fits, usually=True):
            if whole:
                holds = _all([self._all_hold(self.down, each, None) for each in ends])
                for inside in self._branches(holds):
                    self._rows(run, units, inside=inside)
                yield len(units)
                continue
            # The rows that strips leave over are too few to deserve an interior of their own.
            for safe in self._branches(self._is_safe(unit), usually=True) if strips else [False]:
                if safe:
                    self._rows(run, [unit], inside=False)
                else:
                    self._guarded_row(unit)
            yield 1

    def _later(self, unit: Unit, rows: int) -> Unit:
        pointers = list(unit.pointers)
        for access in sorted(self.stencil.running) if rows else ():
            pointers[access] = pointers[access].offset(unit.next_strides[access] * rows)
        return unit._replace(pointers=pointers)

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

    def _rows(self, run: Scope, units: Sequence[Unit], *, inside: bool) -> None:
        """`inside` says that no tap falls above or below the tensor."""
        down, across = (self.down, self.across) if inside else ((), ())
        rows = as_strip([run.within(unit, holding=down) for unit in units])
        for row in rows:
            row.hoist({VECTOR})
        for cursor in self._cursors(units[0]):
            whole = Cursor(cursor.position, cursor.lanes)
            if self.stencil.strip and self.stencil.strip.prefetches:
                self._prefetch(rows, cursor)
            for between in self._branches(self._all_hold(across, units[0], cursor.position)):
                holding = across if between else ()
                scopes = as_strip([row.within(row.unit, whole, holding=holding) for row in rows])
                results = [[each.vector(store.value) for store in self.stores] for each in scopes]
                for values, unit in zip(results, units):
                    self._store(values, unit, cursor)

    def _prefetch(self, rows: Sequence[Scope], cursor: Cursor) -> None:
        """What later strips will be the first to touch. The processor sees no stream in strips."""
        sizes = {
            each.payload: each.dtype.itemsize
            for each in self.instructions
            if each.op is Opcode.LOAD
        }
        sizes |= {each.access: self.instructions[each.value].dtype.itemsize for each in self.stores}
        last_tap = self.taps.of()[-1]
        for row, (access, size) in itertools.product(rows, sizes.items()):
            if access in self.stencil.running and self.stencil.steps[access] == 1:
                ahead = row.unit.next_strides[access] * (2 * STRIP_ROWS)
                ahead = ahead.intrinsic("smax", AHEAD_BYTES // 2) + cursor.position * size
                first = row.moved(access, last_tap, size).offset(ahead)
                for line in range(0, cursor.lanes * size, CACHE_LINE):
                    prefetch_line(first.offset(line), level=2)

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
        reductions = [n for n, each in enumerate(instructions) if each.op.is_reduction]
        accumulators = {n: Accumulator(self.function, instructions, n) for n in reductions}
        # The staged arrays are walked as further accesses.
        arrays, loops = {number: self.taps.arrays[number] for number in self.stencil.staged}, []
        for axis, (extent, strides) in enumerate(unit.loops):
            more = (extent.like(self.taps.array_stride(number, axis)) for number in arrays)
            loops.append(LoopAxis(extent, [*strides, *more]))
        for cursor in self._cursors(unit):
            totals = {
                n: StateVariable(each.identity(cursor.lanes)) for n, each in accumulators.items()
            }
            with walk([*unit.pointers, *arrays.values()], loops) as pointers:
                staged = {
                    number: read(array, instructions[number].dtype, cursor)
                    for number, array in zip(arrays, pointers[len(unit.pointers) :])
                }
                for number, total in totals.items():
                    roots = (
                        contracted_factors(instructions, number) or instructions[number].operands
                    )
                    values = sweeper.evaluate(roots, pointers, staged, cursor)
                    parts = [values[root] for root in roots]
                    total.set(self.taps.accumulate(accumulators[number], total.get(), parts))
            known = {n: accumulators[n].result(total.get()) for n, total in totals.items()}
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


def _all(conditions: Sequence[Register | None]) -> Register | None:
    """None stands for a condition that always holds."""
    real = [each for each in conditions if each is not None]
    return functools.reduce(Register.__and__, real) if real else None
