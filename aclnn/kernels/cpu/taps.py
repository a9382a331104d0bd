"""A stencil's values, tap by tap, each computed in the outermost loop that it can be."""

from __future__ import annotations

import functools
import itertools
import math
from collections import ChainMap
from collections.abc import Collection, Sequence

from aclnn.dtypes import BFLOAT16, BOOL
from aclnn.kernels.cpu.evaluator import Cursor, stored_element
from aclnn.kernels.cpu.instructions import Accumulator, State
from aclnn.kernels.cpu.ir import Register, join
from aclnn.kernels.cpu.structure import Stencil
from aclnn.kernels.cpu.sweep import Sweeper
from aclnn.kernels.cpu.transcendental import fma
from aclnn.kernels.cpu.units import Unit
from aclnn.kernels.ir.reductions import contracted_factors
from aclnn.kernels.passes import varying
from aclnn.opcodes import Opcode

# What a value may change along, besides the reduced axes, which go by their numbers.
VECTOR = -1
RUN = -2

Tap = tuple[int, ...]


class Taps:
    """What holds for a whole kernel: how each value varies, and where the staged ones are."""

    def __init__(self, sweeper: Sweeper, stencil: Stencil) -> None:
        self.sweeper = sweeper
        self.stencil = stencil
        self.axes: list[frozenset[int]] = []
        for op, _, operands, payload in sweeper.instructions:
            if op.has_access:
                axes = {axis for axis, step in enumerate(stencil.tap_steps[payload]) if step != 0}
                axes |= {VECTOR} if stencil.steps[payload] != 0 else set()
                # A risky load must wait until its row is known to be safe.
                axes |= {RUN} if payload in (*stencil.running, *stencil.risky) else set()
            else:
                axes = {axis for operand in operands for axis in self.axes[operand]}
            self.axes.append(frozenset(axes & {VECTOR, RUN} if op.is_reduction else axes))
        instructions = sweeper.instructions
        # The values that a strip's first row has too, at another tap.
        sliding = stencil.strip.sliding if stencil.strip else frozenset()
        fixed = set(range(len(stencil.steps))) - sliding
        self.sliding = set(range(len(instructions)))
        self.sliding -= varying(sweeper.structure.body, fixed, reductions=True)
        # LLVM narrows and widens vectors of bools at every turn, so these are integer masks.
        self.conditions = set(stencil.tests)
        for number, (op, dtype, operands, _) in enumerate(instructions):
            if op is Opcode.MUL and dtype is BOOL and self.conditions.issuperset(operands):
                self.conditions.add(number)
        padded = (each for each in instructions if each.op is Opcode.SELECT)
        widths = [each.dtype.itemsize for each in padded if each.operands[0] in self.conditions]
        self.mask_element = f"i{8 * max(widths, default=4)}"
        elements = {number: stored_element(instructions[number].dtype) for number in stencil.staged}
        elements.update(dict.fromkeys(stencil.masks, self.mask_element))
        self.arrays = {
            number: sweeper.function.allocate(
                f"[{len(self.of(number)) * stencil.stage_length} x {element}]"
            )
            for number, element in elements.items()
        }
        # AVX2 takes every other float in one instruction if it may leave pairs of lanes swapped.
        loads = (
            each
            for each in instructions
            if each.op is Opcode.LOAD and stencil.steps[each.payload] != 0
        )
        kinds = {(stencil.steps[each.payload], each.dtype.itemsize) for each in loads}
        self.swaps = kinds == {(2, 4)} and sweeper.lanes == 8 <= stencil.lanes

    def swapped(self, vector: Register) -> Register:
        """Into the order that lanes have between loads and stores, or back out of it."""
        if not self.swaps or vector.lanes == 1:
            return vector
        return vector.shuffle(
            [lane ^ 6 if lane & 6 in (2, 4) else lane for lane in range(vector.lanes)]
        )

    def of(self, number: int | None = None) -> list[Tap]:
        """All the taps, or those at which a value differs."""
        extents = (
            extent if number is None or axis in self.axes[number] else 1
            for axis, extent in enumerate(self.stencil.taps)
        )
        return list(itertools.product(*map(range, extents)))

    def array_stride(self, number: int, axis: int) -> int:
        """Of a staged value along a reduced axis, in bytes."""
        axes, stencil = self.axes[number], self.stencil
        inner = math.prod(stencil.taps[each] for each in axes if each > axis)
        itemsize = self.sweeper.instructions[number].dtype.itemsize
        return inner * stencil.stage_length * itemsize if axis in axes else 0

    def slid(self, tap: Tap, row: int) -> Tap:
        """The tap that a strip's first row has where that row has this one."""
        if not row:
            return tap
        assert self.stencil.strip is not None
        return tuple(step + row * shift for step, shift in zip(tap, self.stencil.strip.shift))

    @staticmethod
    def accumulate(accumulator: Accumulator, total: State, parts: Sequence[Register]) -> State:
        """`parts` is a point's state, or the two factors of a term."""
        if len(parts) > len(total):
            return [fma(parts[0], parts[1], total[0])]
        return accumulator.combine(total, parts)


class Scope:
    """The values that one loop body has. Those that the vector axis does not move have one lane."""

    def __init__(self, taps: Taps, unit: Unit) -> None:
        self.taps = taps
        self.unit = unit
        self.function = taps.sweeper.function
        self.instructions = taps.sweeper.instructions
        self.cursor = Cursor(self.function.constant(0), 1)
        self.holding: frozenset[int] = frozenset()  # the conditions that are known to be true
        self.values: ChainMap[tuple[int, Tap, int], Register] = ChainMap()
        self.strip: Sequence[Scope] = [self]
        self.row = 0  # its place in that

    def within(
        self, unit: Unit, cursor: Cursor | None = None, *, holding: Collection[int]
    ) -> Scope:
        inner = Scope(self.taps, unit)
        inner.cursor, inner.values = cursor or self.cursor, self.values.new_child()
        known = {*self.holding, *holding}
        for number in sorted(self.taps.conditions):
            if known.issuperset(self.instructions[number].operands):
                known.add(number)
        inner.holding = frozenset(known)
        return inner

    def hoist(self, inner_axes: set[int]) -> None:
        """Compute what the loops over `inner_axes` use and do not change."""
        axes = self.taps.axes
        for user, (op, _, operands, _) in enumerate(self.instructions):
            done = user in self.holding or user in self.taps.arrays
            if axes[user] & inner_axes and op is not Opcode.LOAD and not done:
                lanes = self.taps.stencil.lanes if VECTOR in axes[user] else 1
                for number in (each for each in operands if not axes[each] & inner_axes):
                    for tap in self.taps.of(number):
                        self._get(number, tap, lanes)

    def vector(self, number: int) -> Register:
        first = (0,) * len(self.taps.stencil.taps)
        return self.taps.swapped(self._value(number, first, self.cursor.lanes))

    def _value(self, number: int, tap: Tap, lanes: int) -> Register:
        found = self._get(number, tap, lanes)
        return found < 0 if number in self.taps.conditions else found

    def _holds(self, number: int, tap: Tap) -> bool:
        if number in self.holding or (number, tap) in self.taps.stencil.certain:
            return True
        op, _, operands, _ = self.instructions[number]
        is_conjunction = op is Opcode.MUL and number in self.taps.conditions
        return is_conjunction and all(self._holds(each, tap) for each in operands)

    def _get(self, number: int, tap: Tap, lanes: int) -> Register:
        if self._holds(number, tap):
            return self.function.constant(-1, self.taps.mask_element, lanes)
        axes = self.taps.axes[number]
        if self.row and RUN not in axes:
            return self.strip[0]._get(number, tap, lanes)
        if self.row and number in self.taps.sliding:
            return self.strip[0]._get(number, self.taps.slid(tap, self.row), lanes)
        tap = tuple(step if axis in axes else 0 for axis, step in enumerate(tap))
        key = number, tap, lanes
        if key not in self.values:
            repeated = lanes > 1 and VECTOR not in axes
            value = self._get(number, tap, 1).splat(lanes) if repeated else self._compute(*key)
            in_order = number in self.taps.arrays or self.instructions[number].op.has_access
            self.values[key] = self.taps.swapped(value) if in_order and not repeated else value
        return self.values[key]

    def _compute(self, number: int, tap: Tap, lanes: int) -> Register:
        op, dtype, operands, payload = self.instructions[number]
        cursor = self.cursor._replace(lanes=lanes)
        if number in self.taps.arrays:
            row = self.taps.of(number).index(tap) * self.taps.stencil.stage_length
            element = self.taps.mask_element if dtype is BOOL else stored_element(dtype)
            return (
                self.taps.arrays[number].offset(cursor.position + row, element).load(element, lanes)
            )
        if op.is_reduction:
            return self._reduce(number, lanes)
        if op is Opcode.SELECT and operands[0] in self.taps.conditions:
            return self._pad(number, tap, lanes)
        if op is Opcode.LOAD:
            return self._load(number, tap, cursor)
        if op is Opcode.MUL and number in self.taps.conditions:
            return self._get(operands[0], tap, lanes) & self._get(operands[1], tap, lanes)
        if (
            op is Opcode.CONVERT
            and dtype is BFLOAT16
            and lanes > 1
            and number not in self.taps.sliding
        ):
            return self._round(number, tap, lanes)
        pointers = list(self.unit.pointers)
        if op is Opcode.INDEX:
            pointers[payload] = self.moved(payload, tap, 1)
        values = [self._value(operand, tap, lanes) for operand in operands]
        result = self.taps.sweeper.compute(number, values, pointers, cursor)
        return (
            result.cast("sext", self.taps.mask_element)
            if number in self.taps.conditions
            else result
        )

    def _round(self, number: int, tap: Tap, lanes: int) -> Register:
        """For all the rows at once: it branches, and LLVM would move later rows past the branch."""
        (operand,), rows = self.instructions[number].operands, self._sharing(number)
        joined = join([row._value(operand, tap, lanes) for row in rows])
        result = self.taps.sweeper.compute(number, [joined], (), self.cursor)
        for row, piece in zip(rows, result.pieces(lanes)):
            row.values[number, tap, lanes] = piece
        return self.values[number, tap, lanes]

    def _sharing(self, number: int) -> Sequence[Scope]:
        """The rows that each have their own such value."""
        return self.strip if RUN in self.taps.axes[number] else [self]

    def _pad(self, number: int, tap: Tap, lanes: int) -> Register:
        condition, inside, outside = self.instructions[number].operands
        value = self._value(inside, tap, lanes)
        if self._holds(condition, tap):
            return value
        mask, filler = self._get(condition, tap, lanes), self.instructions[outside]
        bits = value.bits() if value.is_float else value
        if (filler.op, filler.payload, bits.element) == (Opcode.CONSTANT, 0, mask.element):
            return (bits & mask).cast("bitcast", value.element)
        return (mask < 0).choose(value, self._value(outside, tap, lanes))

    def moved(self, access: int, tap: Tap, itemsize: int) -> Register:
        pointer = self.unit.pointers[access]
        for times, step, loop in zip(tap, self.taps.stencil.tap_steps[access], self.unit.loops):
            if times:
                pointer = pointer.offset(
                    loop.strides[access] * times if step is None else step * times * itemsize
                )
        return pointer

    def _load(self, number: int, tap: Tap, cursor: Cursor) -> Register:
        _, dtype, _, access = self.instructions[number]
        step, tap_steps = self.taps.stencil.steps[access], self.taps.stencil.tap_steps[access]
        if step is None or step <= 1:
            pointer = self.moved(access, tap, dtype.itemsize)
            return self.taps.sweeper.load(access, dtype, pointer, cursor)
        # Neighbouring taps share their loads, and each takes its own phase from them.
        phase = tap[-1] % step if tap_steps[-1:] == (1,) else 0
        tap = (*tap[:-1], tap[-1] - phase) if phase else tap
        element, lanes = stored_element(dtype), cursor.lanes
        first = self.moved(access, tap, dtype.itemsize).offset(cursor.position * step, element)
        pieces = [
            first.offset(piece * lanes, element).load(element, lanes) for piece in range(step)
        ]
        value = join(pieces + pieces[-1:] * (step == 3)).shuffle(range(phase, lanes * step, step))
        return value.compare("ne", 0) if dtype is BOOL else value

    def _reduce(self, number: int, lanes: int) -> Register:
        op, dtype, operands, _ = self.instructions[number]
        roots = contracted_factors(self.instructions, number) or operands
        if op is Opcode.REDUCE_MAX and dtype.is_float:
            return _maximum([self._get(operands[0], tap, lanes) for tap in self.taps.of()])
        accumulator, taps = Accumulator(self.function, self.instructions, number), self.taps
        rows = self._sharing(number)
        totals = {each: accumulator.identity(lanes) for each in rows}
        # All the uses of a value come together, so that few registers are needed.
        terms = itertools.product(rows, taps.of())
        for row, tap in sorted(terms, key=lambda pair: taps.slid(pair[1], pair[0].row)):
            parts = [row._value(each, tap, lanes) for each in roots]
            totals[row] = taps.accumulate(accumulator, totals[row], parts)
        first = (0,) * len(taps.stencil.taps)
        for row, total in totals.items():
            row.values[number, first, lanes] = accumulator.result(total)
        return self.values[number, first, lanes]


def as_strip(rows: Sequence[Scope]) -> Sequence[Scope]:
    """Let the scopes of neighbouring rows share their values."""
    for row, scope in enumerate(rows):
        scope.strip, scope.row = rows, row
    return rows


def _maximum(terms: Sequence[Register]) -> Register:
    """One comparison finds a NaN in either of two terms, and all ones is a NaN."""
    result = functools.reduce(lambda best, term: (best < term).choose(term, best), terms)
    pairs = zip(terms[::2], [*terms[1::2], terms[-1]])
    masks = (
        first.compare("uno", second).cast("sext", result.bits().element) for first, second in pairs
    )
    return functools.reduce(Register.__or__, masks, result.bits()).cast("bitcast", result.element)
