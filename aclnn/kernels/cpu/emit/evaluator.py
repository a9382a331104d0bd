"""A body's values, one vector at a time. Each is computed once, in the outermost loop that can."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from aclnn.dtypes import BFLOAT16, BOOL, FLOAT32
from aclnn.kernels.cpu.emit import tables
from aclnn.kernels.cpu.emit.pairing import paired_conversions
from aclnn.kernels.cpu.emit.unrolling import Point, Unrolling
from aclnn.kernels.cpu.emit.views import Cursor, Operand, View
from aclnn.kernels.cpu.llvm import Function, Register, join
from aclnn.kernels.cpu.math import bfloat16, instructions, lookup, transcendental
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.cpu.math.reductions import Accumulator, float_maximum
from aclnn.kernels.cpu.schedule import X
from aclnn.kernels.ir.loops import Body, is_exact, is_never_positive, needed
from aclnn.kernels.ir.reductions import contracted_factors
from aclnn.opcodes import Opcode


class Evaluator:
    """The values of a body at one place in its loops.

    `moved`, `placed`, `at` and `inner` give an evaluator for code within this place. That one
    reuses whatever is computed here and is still right there, and what it computes stays its own.
    """

    def __init__(
        self,
        function: Function,
        body: Body,
        views: Sequence[View],
        scalars: Mapping[int, Register],
        reduced: Collection[str] = (),
    ) -> None:
        self.function = function
        self.instructions = body.instructions
        self.views = views  # of each access
        self.tiles: dict[int | str, View] = {}  # by staged instruction, or by name
        self.filled: set[int] = set()  # the tiles that can be read, in any place from now on
        self.cursor = Cursor(function.constant(0), 1)
        self.unrolling: Unrolling | None = None
        self._tables = body.tables
        self._scalars = scalars
        self._values: dict[tuple[int, Point, int], Register] = {}  # by instruction, point and lanes
        self._paired: Collection[int] = ()
        self._axes: list[frozenset[str]] = []  # along which each instruction changes
        for op, _, operands, payload in body.instructions:
            axes = frozenset(views[payload].strides if op.has_access else ())
            axes = axes.union(*(self._axes[each] for each in operands))
            axes = axes.union([X], reduced) if op.is_rowwise else axes
            self._axes.append(axes.difference(reduced) if op.is_reduction else axes)

    def inner(self, *changing: str) -> Evaluator:
        """For a branch, or for a loop along those axes."""
        inner, axes = copy.copy(self), self._axes
        inner._values = {k: v for k, v in self._values.items() if axes[k[0]].isdisjoint(changing)}
        inner.tiles = dict(self.tiles)
        return inner

    def placed(self, views: Sequence[View], *changing: str) -> Evaluator:
        """With its accesses somewhere else along those axes."""
        inner = self.inner(*changing)
        inner.views = views
        return inner

    def moved(self, axis: str, by: Register) -> Evaluator:
        inner = self.placed([view.moved(axis, by) for view in self.views], axis)
        inner.tiles = {number: tile.moved(axis, by) for number, tile in self.tiles.items()}
        return inner

    def at(self, cursor: Cursor) -> Evaluator:
        inner = self.inner(cursor.axis)
        inner.cursor = cursor
        return inner

    def unrolled(self, unrolling: Unrolling) -> Evaluator:
        """For a strip, whose loads ignore masks and guards, and whose reductions need no loop."""
        inner = self.inner()
        inner.unrolling = unrolling
        return inner

    def define(self, number: int, value: Register) -> None:
        """A value that loops have computed, such as the result of a reduction."""
        if value.lanes > 1 and self.cursor.axis not in self._axes[number]:
            value = value.shuffle([0])
        self._values[number, (), value.lanes] = value

    def hoist(self, roots: Collection[int], axes: Collection[str], lanes: int) -> None:
        """Computes all that `roots` need and loops along `axes` do not change."""
        wanted = needed(self.instructions, roots, at_hand := self._at_hand())
        still, moving, used = [], set[int](), set(roots)
        for number in self._with_leaves(roots, wanted):
            op, _, operands, _ = self.instructions[number]
            operands = () if number in at_hand else operands
            needs_loop = op.is_reduction and number not in at_hand and not self.unrolling
            changes = not self._axes[number].isdisjoint(axes)
            if needs_loop or changes or not moving.isdisjoint(operands):
                moving.add(number)
                used.update(operands)
            else:
                still.append(number)
        self.share(still)
        # LLVM would repeat a broadcast in every iteration.
        for number in (each for each in still if each in used):
            for point in self._points(number):
                self._get(number, point, lanes)

    def share(self, numbers: Iterable[int]) -> None:
        """Computes values in one lane, which the others then repeat."""
        for number in numbers:
            for point in self._points(number):
                self._get(number, point, 1)

    def evaluate(self, roots: Sequence[int], row: int = 0) -> dict[int, Register]:
        """The values of `roots` at the cursor, in that row of a strip."""
        lanes, machine = self.cursor.lanes, self.function.machine
        if self.unrolling:
            point = self.unrolling.first(row)
            return {n: self._swapped(self._value(n, point, lanes)) for n in roots}
        evaluator, wanted = self, needed(self.instructions, roots, self._at_hand())
        used = self._with_leaves(roots, wanted)
        self.share(number for number in used if self.cursor.axis not in self._axes[number])
        wanted = [number for number in wanted if (number, (), 1) not in self._values]
        if lanes > machine.lanes and not machine.has_avx512:
            # Paired lanes are out of order, so no later call may find them.
            evaluator, uniform = self.inner(), [n for n, _, width in self._values if width == 1]
            evaluator._paired = paired_conversions(self.instructions, wanted, roots, uniform)
        for number in wanted:
            evaluator._get(number, (), lanes)
        return {number: evaluator._value(number, (), lanes) for number in roots}

    def keep(self, values: Mapping[int, Register]) -> None:
        """Writes those that have tiles."""
        for number, value in values.items():
            if tile := self.tiles.get(number):
                is_mask = value.element == "i1" and tile.dtype is not BOOL
                tile.store(value.cast("sext", tile.element) if is_mask else value, self.cursor)

    def operand(self, number: int, vector: Register) -> Operand:
        """An evaluated value, for a guarded load or store."""
        if (number, (), 1) not in self._values and self.cursor.axis in self._axes[number]:
            return Operand(vector, None)
        return Operand(vector, self._value(number, (), 1).lane(self.function.constant(0)))

    def view_at(self, view: View, point: Point) -> View:
        for axis, step in zip(self.unrolling.axes if self.unrolling else (), point):
            view = view.moved(axis, step)
        return view

    def _at_hand(self) -> set[int]:
        unrolled = self.unrolling is not None
        return self.filled | {n for n, point, _ in self._values if bool(point) == unrolled}

    def _with_leaves(self, roots: Iterable[int], wanted: Sequence[int]) -> list[int]:
        """In order, with the values at hand that they use."""
        return sorted({*roots, *wanted}.union(*(self.instructions[n].operands for n in wanted)))

    def _points(self, number: int) -> list[Point]:
        return self.unrolling.points(self._axes[number]) if self.unrolling else [()]

    def _value(self, number: int, point: Point, lanes: int) -> Register:
        """As `_get`, but a mask becomes the bool that it stands for."""
        found = self._get(number, point, lanes)
        is_mask = self.instructions[number].dtype is BOOL and found.element != "i1"
        return found < 0 if is_mask else found

    def _get(self, number: int, point: Point, lanes: int) -> Register:
        op, dtype, _, payload = self.instructions[number]
        if op is Opcode.CONSTANT:
            # Never kept: LLVM folds a constant into what uses it only within one block.
            return instructions.constant(self.function, dtype, payload, lanes)
        if unrolling := self.unrolling:
            own, point = point, unrolling.shared(number, self._axes[number], point)
            if any(unrolling.holds(self.instructions, number, each) for each in (own, point)):
                return self.function.constant(-1, element_of(unrolling.window.mask), lanes)
        if (number, point, lanes) not in self._values:
            shared = self._values.get((number, point, 1))
            value = _repeated(shared, lanes) if shared else self._compute(number, point, lanes)
            self._values[number, point, lanes] = value
        return self._values[number, point, lanes]

    def _compute(self, number: int, point: Point, lanes: int) -> Register:
        op, dtype, operands, payload = self.instructions[number]
        if op is Opcode.SCALAR:
            return self._scalars[payload].splat(lanes)
        if number in self.filled or op.has_access:
            return self._swapped(self._read(number, point, lanes))
        unrolling = self.unrolling
        if unrolling is None:
            return self._spell(number, [self._value(each, point, lanes) for each in operands])
        window = unrolling.window
        if op.is_reduction:
            return self._reduce(unrolling, number, point, lanes)
        if op is Opcode.SELECT and operands[0] in window.conditions:
            return self._pad(unrolling, number, point, lanes)
        if op is Opcode.MUL and number in window.conditions:
            return self._get(operands[0], point, lanes) & self._get(operands[1], point, lanes)
        if (
            op is Opcode.CONVERT
            and dtype is BFLOAT16
            and lanes > 1
            and number not in window.sliding
        ):
            return self._round(unrolling, number, point, lanes)
        result = self._spell(number, [self._value(each, point, lanes) for each in operands])
        return (
            result.cast("sext", element_of(window.mask)) if number in window.conditions else result
        )

    def _read(self, number: int, point: Point, lanes: int) -> Register:
        op, dtype, operands, access = self.instructions[number]
        cursor = self.cursor
        if self.unrolling or lanes != cursor.lanes:
            cursor = cursor.whole()._replace(lanes=lanes)
        if number in self.filled:
            return self.view_at(self.tiles[number], point).load(cursor)
        view = self.views[access]
        if op is Opcode.INDEX:
            return self.view_at(view, point).coordinates(cursor, element_of(dtype))
        if self.unrolling and (step := view.step(X) or 0) > 1:
            # Neighbouring taps share their loads, and each takes its own phase from them.
            neighbours = len(point) > 1 and view.step(self.unrolling.axes[-1]) == 1
            phase = point[-1] % step if neighbours else 0
            return self.view_at(view, (*point[:-1], point[-1] - phase)).load_whole(cursor, phase)
        if self.unrolling or not operands:
            return self.view_at(view, point).load(cursor)
        guards = (self.operand(each, self._value(each, point, lanes)) for each in operands)
        return view.load_guarded(cursor, *guards)

    def _spell(self, number: int, operands: Sequence[Register]) -> Register:
        instruction = op, dtype, numbers, payload = self.instructions[number]
        source = self.instructions[numbers[-1]].dtype
        if op is Opcode.TABULATED:
            return tables.look_up(payload, operands[0])
        if op is Opcode.LOOKUP:
            entry = functools.partial(lookup.lookup, table=self._tables[payload], dtype=dtype)
            return instructions.in_whole_registers(entry, *operands)
        if op is Opcode.EXP and is_never_positive(self.instructions, numbers[0]):
            decay = functools.partial(transcendental.exp, may_be_positive=False)
            return instructions.in_whole_registers(decay, *operands)
        if op is Opcode.CONVERT and dtype is BFLOAT16 and source is FLOAT32:
            exact = is_exact(self.instructions, numbers[0], dtype)
            if number in self._paired:
                return bfloat16.narrow_paired(operands[0], exact=exact)
            if exact:
                return bfloat16.upper_half(operands[0])
        if number in self._paired:
            return bfloat16.widen_paired(operands[0])
        return instructions.spell(instruction, source, operands)

    def _swapped(self, vector: Register) -> Register:
        """Into the order that a strip's lanes have between loads and stores, or back out of it."""
        if not (self.unrolling and self.unrolling.window.swaps_lanes) or vector.lanes == 1:
            return vector
        return vector.shuffle([n ^ 6 if n & 6 in (2, 4) else n for n in range(vector.lanes)])

    def _pad(self, unrolling: Unrolling, number: int, point: Point, lanes: int) -> Register:
        condition, inside, outside = self.instructions[number].operands
        value = self._value(inside, point, lanes)
        if unrolling.holds(self.instructions, condition, point):
            return value
        mask, filler = self._get(condition, point, lanes), self.instructions[outside]
        bits = value.bits() if value.is_float else value
        if (filler.op, filler.payload, bits.element) == (Opcode.CONSTANT, 0, mask.element):
            return (bits & mask).cast("bitcast", value.element)
        return (mask < 0).choose(value, self._value(outside, point, lanes))

    def _round(self, unrolling: Unrolling, number: int, point: Point, lanes: int) -> Register:
        """For all the rows at once: it branches, and LLVM would move later rows past the branch."""
        (operand,) = self.instructions[number].operands
        points = [(row, *point[1:]) for row in unrolling.rows_of(self._axes[number])]
        result = self._spell(number, [join([self._value(operand, each, lanes) for each in points])])
        for each, piece in zip(points, result.pieces(lanes)):
            self._values[number, each, lanes] = piece
        return self._values[number, point, lanes]

    def _reduce(self, unrolling: Unrolling, number: int, point: Point, lanes: int) -> Register:
        op, dtype, operands, _ = self.instructions[number]
        if op is Opcode.REDUCE_MAX and dtype.is_float:
            return float_maximum(
                [self._get(operands[0], n, lanes) for n in unrolling.taps(point[0])]
            )
        accumulator = Accumulator(self.function, self.instructions, number)
        terms = contracted_factors(self.instructions, number) or operands
        totals = {row: accumulator.identity(lanes) for row in unrolling.rows_of(self._axes[number])}
        # All the uses of a value come together, so that few registers are needed.
        for tap in sorted((n for row in totals for n in unrolling.taps(row)), key=unrolling.slid):
            values = [self._value(term, tap, lanes) for term in terms]
            totals[tap[0]] = accumulator.take(totals[tap[0]], values)
        for row, total in totals.items():
            self._values[number, unrolling.first(row), lanes] = accumulator.result(total)
        return self._values[number, point, lanes]


def _repeated(value: Register, lanes: int) -> Register:
    """With AVX-512, LLVM would build a vector of bools by shifting a mask register bit by bit."""
    if value.element == "i1":
        return value.cast("sext", "i32").splat(lanes) < 0
    return value.splat(lanes)
