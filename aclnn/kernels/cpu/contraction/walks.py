"""Walking a block of one of a contraction's parts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.contraction.parts import Formula
from aclnn.kernels.cpu.emit.evaluator import Evaluator
from aclnn.kernels.cpu.emit.loops import unravel, vectors
from aclnn.kernels.cpu.emit.parameters import Parameters
from aclnn.kernels.cpu.emit.views import View
from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.cpu.schedule import Loop, LoopKind, X
from aclnn.kernels.ir.loops import inputs_of
from aclnn.kernels.ir.row_passes import varying
from aclnn.opcodes import Opcode

Pointers = Sequence[Register]
# A block's rows are too short for the processor to see a stream, so each asks for a later one.
_ROWS_AHEAD = 8


class Stretch(NamedTuple):
    start: Register
    size: Register


class _Axes(NamedTuple):
    extents: Sequence[Register]
    strides: Sequence[Pointers]  # for each axis, of each access, in bytes


def _at(pointers: Pointers, axes: _Axes, coordinates: Sequence[Register]) -> Pointers:
    """Moved along the last axes, as many as there are coordinates."""
    for strides, coordinate in zip(axes.strides[-len(coordinates) :], coordinates):
        pointers = [each.offset(stride * coordinate) for each, stride in zip(pointers, strides)]
    return pointers


@contextlib.contextmanager
def _runs(pointers: Pointers, axes: _Axes, block: Stretch) -> Iterator[tuple[Pointers, Stretch]]:
    """Each stretch of a block along the last axis: where it starts, and its place in the block."""
    function, zero = block.start.function, block.start.like(0)
    if len(axes.extents) == 1:
        yield _at(pointers, axes, [block.start]), Stretch(zero, block.size)
        return
    # Runs may be as short as a window's row, so they count on and do not divide.
    counters, done = list(map(Variable, unravel(block.start, axes.extents))), Variable(zero)
    with function.repeat() as loop:
        position = done.get()
        loop.proceed_if(position < block.size)
        coordinates = [each.get() for each in counters]
        size = (axes.extents[-1] - coordinates[-1]).intrinsic("smin", block.size - position)
        yield _at(pointers, axes, coordinates), Stretch(position, size)
        done.set(position + size)
        counters[-1].set(zero)
        carry = zero.like(1)
        for axis in reversed(range(len(counters) - 1)):
            wraps = (coordinates[axis] + carry).equals(axes.extents[axis])
            counters[axis].set(wraps.choose(zero, coordinates[axis] + carry))
            carry = wraps.cast("zext", "i64")


class Walk:
    """One part, with its parameters read."""

    def __init__(self, formula: Formula, parameters: Parameters) -> None:
        instructions = formula.body.instructions
        extents = list(map(parameters.words, formula.ranks))
        self._starts, moves = [], []
        for access in range(len(formula.movements)):
            self._starts.append(parameters.address(instructions, access))
            moves.append(list(map(parameters.words, formula.ranks)))
        self._batch, self._outer, self._inner = (
            _Axes(each, [[move[at][axis] for move in moves] for axis in range(len(each))])
            for at, each in enumerate(extents)
        )
        self._scalars = parameters.scalars(instructions)
        self._function = extents[0][0].function
        self._formula, self._value = formula, len(instructions) - 1
        self._per_vector = _same_within_a_vector(formula)

    def matrix(self, batch: Register) -> Pointers:
        return _at(self._starts, self._batch, unravel(batch, self._batch.extents))

    def element(self, batch: Register) -> Register:
        """Of a part that is one load, and one element for each of the batch."""
        dtype = self._formula.body.instructions[self._value].dtype
        return self._address(self.matrix(batch)).load(element_of(dtype))

    def list_rows(self, table: Register, matrix: Pointers, rows: Stretch) -> None:
        with (
            _runs(matrix, self._outer, rows) as (first, run),
            self._function.count(0, run.size) as row,
        ):
            table.set_word(run.start + row, self._address(_at(first, self._outer, [row])))

    def list_offsets(self, table: Register, block: Stretch, together: int) -> None:
        """From a row's address to each of its elements, or to every few that lie `together`."""
        access = self._formula.body.instructions[self._value].payload
        axes = _Axes(self._inner.extents, [[each[access]] for each in self._inner.strides])
        with (
            _runs([block.start.like(0).cast("inttoptr", "ptr")], axes, block) as (first, run),
            self._function.count(0, run.size, together) as step,
        ):
            table.set_word((run.start + step).binary("udiv", together), *_at(first, axes, [step]))

    def list_slivers(
        self, table: Register, matrix: Pointers, row: Register, columns: Stretch, sliver: int
    ) -> None:
        top = _at(matrix, self._outer, unravel(row, self._outer.extents))
        with self._function.count(0, columns.size, sliver) as column:
            address = self._address(_at(top, self._inner, [columns.start + column]))
            table.set_word(column.binary("udiv", sliver), address)

    def copy(
        self,
        matrix: Pointers,
        outer: Stretch,
        inner: Stretch,
        put: Callable[[Register, Register, Register], None],
        *,
        beside: bool = False,
    ) -> None:
        """Calls `put(row, column, vector)`, counting from the block's corner.

        The last vector of a run has spare lanes, which the next run overwrites. With `beside`, it
        also prefetches the next block of columns.
        """
        with self._rows(matrix, outer, inner) as (pointers, row, run):
            evaluator, further = self._evaluator(pointers), inner.size if beside else None
            for place in self._vectors(evaluator, [self._value], run.size, further):
                value = place.evaluate([self._value])[self._value]
                put(row, run.start + place.cursor.position, value)

    def finish(
        self, matrix: Pointers, outer: Stretch, inner: Stretch, tiles: Pointers, pitch: Register
    ) -> None:
        """An epilogue, whose sums lie in `tiles`."""
        stores, dtype = self._formula.body.stores, self._formula.body.instructions[0].dtype
        with self._rows(matrix, outer, inner) as (pointers, row, run):
            starts = (tile.offset(row * pitch + run.start * dtype.itemsize) for tile in tiles)
            sums = [View(each, dtype, {X: dtype.itemsize}, is_padded=True) for each in starts]
            roots = inputs_of(stores)
            for place in self._vectors(self._evaluator(pointers, sums), roots, run.size):
                values = place.evaluate(roots)
                for store in stores:
                    place.views[store.access].store(values[store.value], place.cursor)

    def _evaluator(self, pointers: Pointers, tiles: Sequence[View] = ()) -> Evaluator:
        moves = zip(pointers, self._formula.movements, self._inner.strides[-1])
        views = [
            View(
                address,
                dtype,
                {X: stride if step is None else step * dtype.itemsize} if step != 0 else {},
            )
            for address, (dtype, (step,)), stride in moves
        ]
        return Evaluator(self._function, self._formula.body, [*views, *tiles], self._scalars)

    def _address(self, pointers: Pointers) -> Register:
        """Of the load that is this part's value."""
        _, dtype, operands, access = self._formula.body.instructions[self._value]
        if not operands:
            return pointers[access]
        distance = self._evaluator(pointers).evaluate(operands[1:])[operands[1]]
        return pointers[access].offset(distance.lane(self._function.constant(0)), element_of(dtype))

    @contextlib.contextmanager
    def _rows(
        self, matrix: Pointers, outer: Stretch, inner: Stretch
    ) -> Iterator[tuple[Pointers, Register, Stretch]]:
        with (
            _runs(matrix, self._inner, inner) as (left, run),
            _runs(left, self._outer, outer) as (corner, rows),
            self._function.count(0, rows.size) as row,
        ):
            yield _at(corner, self._outer, [row]), rows.start + row, run

    def _vectors(
        self,
        evaluator: Evaluator,
        roots: Sequence[int],
        length: Register,
        further: Register | None = None,
    ) -> Iterator[Evaluator]:
        """Iterate to write the loop over whole vectors, and then that over masked ones."""
        formula, lanes = self._formula, self._function.machine.lanes
        is_plain = all(each.steps[0] in (0, 1) for each in formula.movements)
        width = lanes * 2 if is_plain and not self._per_vector else lanes
        evaluator.hoist(roots, {X}, width)
        indirect = {
            payload
            for op, _, operands, payload in formula.body.instructions
            if op is Opcode.INDEX or (op is Opcode.LOAD and operands[1:])
        }
        for cursor in vectors(Loop(X, LoopKind.VECTOR, width), length):
            for access, stride in enumerate(self._outer.strides[-1]):
                view = evaluator.views[access]
                if view.step(X) == 1 and access not in indirect:
                    here, size = view.moved(X, cursor.position).address, view.dtype.itemsize
                    for ahead in filter(None, (stride * _ROWS_AHEAD, further and further * size)):
                        for line in range(0, cursor.lanes * size, CACHE_LINE):
                            here.offset(ahead + line).prefetch(level=2)
            place = evaluator.at(cursor)
            place.share(self._per_vector)
            yield place


def _same_within_a_vector(formula: Formula) -> list[int]:
    accesses = [number for number, each in enumerate(formula.movements) if each.steps != (0,)]
    moving, found = varying(formula.body, accesses), set(formula.uniform)
    for number, (op, _, operands, _) in enumerate(formula.body.instructions):
        if number in moving and not op.has_access and found >= moving.intersection(operands):
            found.add(number)
    return sorted(found)
