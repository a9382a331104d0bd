"""Loads, stores and instructions for one vector at a time."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from aclnn.dtypes import BFLOAT16, BOOL, FLOAT32, DType
from aclnn.kernels.cpu import bfloat16, instructions, tables, transcendental
from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.formula_tables import look_up
from aclnn.kernels.cpu.ir import Function, Register
from aclnn.kernels.cpu.masking import masked_load, masked_store
from aclnn.kernels.cpu.pairing import paired_conversions
from aclnn.kernels.cpu.streaming import stream
from aclnn.kernels.cpu.structure import Stride
from aclnn.kernels.ir.loops import (
    Body,
    Store,
    is_exact,
    is_never_positive,
    needed,
)
from aclnn.opcodes import Opcode


class Cursor(NamedTuple):
    """`lanes` elements from `position`. With a `mask`, only the first `real` exist."""

    position: Register
    lanes: int
    mask: Register | None = None
    real: Register | None = None


def first_lanes(position: Register, lanes: int, real: Register) -> Cursor:
    mask = position.function.vector(range(lanes), "i32") < real.cast("trunc", "i32").splat(lanes)
    return Cursor(position, lanes, mask, real)


class Evaluator:
    """Writes a body's instructions for vectors along one axis."""

    def __init__(
        self,
        function: Function,
        body: Body,
        strides: Sequence[Stride],
        steps: Sequence[Register],
        scalars: Mapping[int, Register],
        varying: set[int],
        wide: int,
        every_other: Collection[int] = (),
    ) -> None:
        self.function = function
        self.instructions = body.instructions
        self.tables = body.tables
        self.strides = strides
        self.steps = steps  # of each access along the vector axis, in bytes
        self.scalars = scalars
        self.varying = varying  # the instructions that change along it
        self.lanes = function.machine.lanes
        self.wide = wide  # the lanes of a usual vector, which may fill several registers
        self.every_other = every_other
        self.saved: dict[int, Register] = {}  # instructions that wait in a stack array
        self._splats: dict[str, Register] = {}  # of what was last hoisted

    def hoist(
        self, roots: Iterable[int], pointers: Sequence[Register], known: Mapping[int, Register]
    ) -> dict[int, Register]:
        """`known`, and whatever else `roots` need that is the same all along the vector axis."""
        wanted = needed(self.instructions, roots, {*known, *self.saved})
        # LLVM folds a constant into what uses it only within one block.
        still = [
            n
            for n in wanted
            if n not in self.varying and self.instructions[n].op is not Opcode.CONSTANT
        ]
        cursor = Cursor(self.function.constant(0), 1)
        known = {**known, **self.evaluate(still, pointers, known, cursor)}
        # LLVM would repeat the broadcast in every iteration.
        self._splats = {value.name: value.splat(self.wide) for value in known.values()}
        return known

    def evaluate(
        self,
        roots: Sequence[int],
        pointers: Sequence[Register],
        known: Mapping[int, Register],
        cursor: Cursor,
    ) -> dict[int, Register]:
        """The values of `roots` at a cursor. Those in `known` have one lane, or all."""
        values: dict[int, Register] = {}

        def get(number: int) -> Register:
            if number not in values and number in known:
                ready = self._splats.get(known[number].name) if cursor.lanes == self.wide else None
                values[number] = ready or known[number].splat(cursor.lanes)
            elif number not in values:
                values[number] = read(self.saved[number], self.instructions[number].dtype, cursor)
            return values[number]

        wanted, paired = needed(self.instructions, roots, {*known, *self.saved}), set()
        if cursor.lanes > self.lanes and not self.function.machine.has_avx512:
            uniform = [number for number, value in known.items() if value.lanes <= 1]
            paired = paired_conversions(self.instructions, wanted, roots, uniform)
        for number in wanted:
            operands = list(map(get, self.instructions[number].operands))
            if number not in paired:
                values[number] = self.compute(number, operands, pointers, cursor)
            elif self.instructions[number].dtype is FLOAT32:
                values[number] = bfloat16.widen_paired(operands[0])
            else:
                exact = self._narrows_exactly(number)
                values[number] = bfloat16.narrow_paired(operands[0], exact=exact)
        return {number: get(number) for number in roots}

    def compute(
        self,
        number: int,
        operands: Sequence[Register],
        pointers: Sequence[Register],
        cursor: Cursor,
    ) -> Register:
        instruction = op, dtype, numbers, payload = self.instructions[number]
        if op is Opcode.LOAD and operands:
            return self._guarded_load(number, pointers[payload], cursor, *operands)
        if op is Opcode.LOAD:
            return self.load(payload, dtype, pointers[payload], cursor)
        if op is Opcode.INDEX:
            return self._index(payload, element_of(dtype), pointers[payload], cursor)
        if op is Opcode.CONSTANT:
            return instructions.constant(self.function, dtype, payload, cursor.lanes)
        if op is Opcode.SCALAR:
            return self.scalars[payload].splat(cursor.lanes)
        if op is Opcode.TABULATED:
            return look_up(payload, operands[0])
        if op is Opcode.LOOKUP:
            table = self.tables[payload]
            return instructions.in_whole_registers(
                lambda x: tables.lookup(x, table, dtype), *operands
            )
        if dtype is BFLOAT16 and self._narrows_exactly(number):
            return bfloat16.upper_half(operands[0])
        if op is Opcode.EXP and is_never_positive(self.instructions, numbers[0]):
            decay = functools.partial(transcendental.exp, may_be_positive=False)
            return instructions.in_whole_registers(decay, *operands)
        return instructions.spell(instruction, self.instructions[numbers[-1]].dtype, operands)

    def _index(self, access: int, element: str, pointer: Register, cursor: Cursor) -> Register:
        stride, lanes = self.strides[access], cursor.lanes
        first = pointer.cast("ptrtoint", "i64")
        if stride is Stride.STILL:
            return first.cast("trunc", element).splat(lanes)
        step, ramp = self.steps[access], self.function.vector(range(lanes), element)
        if stride is Stride.UNIT:
            return (first + cursor.position).cast("trunc", element).splat(lanes) + ramp
        first = (first + cursor.position * step).cast("trunc", element)
        return first.splat(lanes) + ramp * step.cast("trunc", element).splat(lanes)

    def _guarded_load(
        self,
        number: int,
        pointer: Register,
        cursor: Cursor,
        guard: Register,
        distance: Register | None = None,
    ) -> Register:
        _, dtype, operands, access = self.instructions[number]
        function, lanes, element = self.function, cursor.lanes, stored_element(dtype)
        stride, zero = self.strides[access], function.constant(0)
        guard_varies, *distance_varies = (lanes > 1 and each in self.varying for each in operands)
        if distance is not None and not any(distance_varies):
            pointer, distance = pointer.offset(distance.lane(zero), element), None
        if distance is None and stride is not Stride.OTHER and not guard_varies:
            if stride is Stride.UNIT:
                pointer = pointer.offset(cursor.position, element)
            pointer = guard.lane(zero).choose(pointer, function.zeros())
            return self.load(access, dtype, pointer, cursor._replace(position=zero))
        guard = guard if cursor.mask is None else guard & cursor.mask
        if distance is None and stride is Stride.UNIT:
            return self.load(access, dtype, pointer, cursor._replace(mask=guard, real=None))
        addresses = self._addresses(access, pointer, cursor)
        if distance is not None:
            addresses = addresses.offset(distance, element)
        return _gather(guard.choose(addresses, function.zeros().splat(lanes)), dtype)

    def _narrows_exactly(self, number: int) -> bool:
        op, dtype, operands, _ = self.instructions[number]
        from_float32 = op is Opcode.CONVERT and self.instructions[operands[0]].dtype is FLOAT32
        return from_float32 and is_exact(self.instructions, operands[0], dtype)

    def load(self, access: int, dtype: DType, pointer: Register, cursor: Cursor) -> Register:
        lanes, element = cursor.lanes, stored_element(dtype)
        stride = self.strides[access]
        if stride is Stride.STILL:
            value = pointer.load(element).splat(lanes)
        elif stride is Stride.UNIT and cursor.mask is None:
            value = pointer.offset(cursor.position, element).load(element, lanes)
        elif stride is Stride.UNIT:
            assert cursor.mask is not None
            value = masked_load(
                pointer.offset(cursor.position, element), element, cursor.mask, cursor.real
            )
        elif access in self.every_other and cursor.mask is None and lanes > 1:
            # The second half starts one element early, so that it ends with the last one wanted.
            first = pointer.offset(cursor.position * 2, element)
            halves = (first.offset(start, element).load(element, lanes) for start in (0, lanes - 1))
            value = next(halves).shuffle(
                [2 * n + (2 * n >= lanes) for n in range(lanes)], next(halves)
            )
        else:
            return _gather(self._addresses(access, pointer, cursor), dtype)
        return value.compare("ne", 0) if dtype is BOOL else value

    def store(
        self,
        access: int,
        value: Register,
        pointer: Register,
        cursor: Cursor,
        streams: Register | None = None,
    ) -> None:
        function, value = self.function, _storable(value)
        if self.strides[access] is Stride.OTHER:
            address, name = self._addresses(access, pointer, cursor), "scatter"
        else:
            address, name = pointer.offset(cursor.position, value.element), "store"
        if cursor.mask and cursor.real and name == "store":
            masked_store(address, value, cursor.mask, cursor.real)
        elif name == "scatter":
            _scatter(address, value, cursor.mask or function.constant(1, "i1", cursor.lanes))
        elif streams:
            stream(address, value, streams)
        else:
            address.store(value)

    def store_guarded(
        self, store: Store, values: Mapping[int, Register], pointer: Register, cursor: Cursor
    ) -> None:
        """A store that has operands, given the `values` of its inputs."""
        function, (access, number, _, operands) = self.function, store
        value, guard, *distance = (values[each] for each in store.inputs)
        stride, zero = self.strides[access], function.constant(0)
        element = stored_element(self.instructions[number].dtype)
        if cursor.mask is not None:
            guard &= cursor.mask
        if distance and operands[1] not in self.varying:
            pointer = pointer.offset(distance.pop().lane(zero), element)
        if not distance and stride is Stride.STILL and number not in self.varying:
            with function.when(guard.any(), rarely=True):  # as in a check
                pointer.store(_storable(value).lane(zero))
        elif not distance and stride is not Stride.STILL and operands[0] not in self.varying:
            with function.when(guard.lane(zero)):  # a whole row, as of a cache
                self.store(access, value, pointer, cursor)
        else:
            addresses = self._addresses(access, pointer, cursor)
            if distance:
                addresses = addresses.offset(distance[0], element)
            _scatter(addresses, _storable(value), guard)

    def _addresses(self, access: int, pointer: Register, cursor: Cursor) -> Register:
        """One for each lane. Masked lanes repeat the last real one, so they can be read."""
        lanes = self.function.vector(range(cursor.lanes), "i64")
        if cursor.real is not None:
            lanes = lanes.intrinsic("smin", (cursor.real - 1).splat(cursor.lanes))
        step = self.steps[access]
        return pointer.offset(cursor.position * step).offset(lanes * step.splat(cursor.lanes))


def _gather(addresses: Register, dtype: DType) -> Register:
    function, lanes, element = addresses.function, addresses.lanes, stored_element(dtype)
    zeros, everywhere = function.constant(0, element, lanes), function.constant(1, "i1", lanes)
    name = f"llvm.masked.gather.{zeros.mangled}.{addresses.mangled}"
    value = function.call(element, lanes, name, [addresses, everywhere, zeros])
    return value.compare("ne", 0) if dtype is BOOL else value


def _scatter(addresses: Register, value: Register, mask: Register) -> None:
    name = f"llvm.masked.scatter.{value.mangled}.{addresses.mangled}"
    value.function.call("void", 0, name, [value, addresses, mask])


def read(array: Register, dtype: DType, cursor: Cursor) -> Register:
    """From a stack array."""
    element = stored_element(dtype)
    value = array.offset(cursor.position, element).load(element, cursor.lanes)
    return value.compare("ne", 0) if dtype is BOOL else value


def write(array: Register, value: Register, cursor: Cursor) -> None:
    value = _storable(value)
    array.offset(cursor.position, value.element).store(value)


def stored_element(dtype: DType) -> str:
    return "i8" if dtype is BOOL else element_of(dtype)


def _storable(value: Register) -> Register:
    return value.cast("zext", "i8") if value.element == "i1" else value
