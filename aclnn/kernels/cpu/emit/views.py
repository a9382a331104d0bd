"""Loads and stores of one vector, from a tensor or from a tile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aclnn.dtypes import BOOL, DType
from aclnn.kernels.cpu.emit.masking import masked_load, masked_store
from aclnn.kernels.cpu.emit.streaming import stream
from aclnn.kernels.cpu.llvm import Function, Register, join
from aclnn.kernels.cpu.math.conversions import stored_element
from aclnn.kernels.cpu.math.instructions import spell
from aclnn.kernels.cpu.schedule import X
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import Opcode


class Cursor(NamedTuple):
    """`lanes` elements from `position`. With a `mask`, only the first `real` exist."""

    position: Register
    lanes: int
    mask: Register | None = None
    real: Register | None = None
    axis: str = X

    def whole(self) -> Cursor:
        return self._replace(mask=None, real=None)


def first_lanes(position: Register, lanes: int, real: Register) -> Cursor:
    mask = position.function.vector(range(lanes), "i32") < real.cast("trunc", "i32").splat(lanes)
    return Cursor(position, lanes, mask, real)


class Operand(NamedTuple):
    vector: Register
    shared: Register | None  # what each lane holds, if all hold the same


class View(NamedTuple):
    """An address, and how it moves. A cursor's position counts from there."""

    address: Register
    dtype: DType
    # In bytes, along each axis that moves it. A number lets the code rely on it.
    strides: Mapping[str, Register | int]
    is_padded: bool = False  # whether a masked vector may be read and written whole

    @staticmethod
    def tile(
        function: Function, dtype: DType, size: int, steps: Mapping[str, Register | int]
    ) -> View:
        """Of `size` new elements on the stack. `steps` count elements."""
        address = function.allocate(f"[{size} x {stored_element(dtype)}]")
        strides = {axis: step * dtype.itemsize for axis, step in steps.items()}
        return View(address, dtype, strides, is_padded=True)

    @property
    def element(self) -> str:
        return stored_element(self.dtype)

    @property
    def position(self) -> Register:
        """The address as a number."""
        return self.address.cast("ptrtoint", "i64")

    def stride(self, axis: str) -> Register:
        stride = self.strides.get(axis, 0)
        return self.address.function.constant(stride) if isinstance(stride, int) else stride

    def step(self, axis: str) -> int | None:
        """In elements, if it is known."""
        stride = self.strides.get(axis, 0)
        return stride // self.dtype.itemsize if isinstance(stride, int) else None

    def moved(self, axis: str, by: Register | int) -> View:
        stride = self.strides.get(axis, 0)
        if stride == 0 or by == 0:
            return self
        distance = by * stride if isinstance(stride, int) else stride * by
        return self._replace(address=self.address.offset(distance))

    def coordinates(self, cursor: Cursor, element: str) -> Register:
        """Each lane's position, for an access to `POSITION`."""
        step, lanes, first = self.step(cursor.axis), cursor.lanes, self.position
        if step == 0:
            return first.cast("trunc", element).splat(lanes)
        stride, ramp = self.stride(cursor.axis), first.function.vector(range(lanes), element)
        if step == 1:
            return (first + cursor.position).cast("trunc", element).splat(lanes) + ramp
        first = (first + cursor.position * stride).cast("trunc", element)
        return first.splat(lanes) + ramp * stride.cast("trunc", element).splat(lanes)

    def load(self, cursor: Cursor) -> Register:
        step, lanes, element = self.step(cursor.axis), cursor.lanes, self.element
        mask = None if self.is_padded else cursor.mask
        if step == 0:
            value = self.address.load(element).splat(lanes)
        elif step == 1:
            first = self.address.offset(cursor.position, element)
            value = (
                masked_load(first, element, mask, cursor.real)
                if mask
                else first.load(element, lanes)
            )
        elif step == -1 and mask is None:
            last = self.address.offset(1 - lanes - cursor.position, element)
            value = last.load(element, lanes).shuffle(range(lanes)[::-1])
        elif step == 2 and mask is None and lanes > 1:
            # The second half starts one element early, so that it ends with the last one wanted.
            first = self.address.offset(cursor.position * 2, element)
            low, high = (first.offset(n, element).load(element, lanes) for n in (0, lanes - 1))
            value = low.shuffle([2 * n + (2 * n >= lanes) for n in range(lanes)], high)
        else:
            value = _gather(self._addresses(cursor), element)
        return self._loaded(value)

    def load_whole(self, cursor: Cursor, phase: int) -> Register:
        """For a small step: as many whole vectors, and each step's element `phase` from them."""
        step, lanes, element = self.step(cursor.axis), cursor.lanes, self.element
        assert step is not None
        first = self.address.offset(cursor.position * step, element)
        pieces = [first.offset(n * lanes, element).load(element, lanes) for n in range(step)]
        return self._loaded(_joined(pieces).shuffle(range(phase, lanes * step, step)))

    def load_guarded(
        self, cursor: Cursor, guard: Operand, distance: Operand | None = None
    ) -> Register:
        function, step = self.address.function, self.step(cursor.axis)
        view, distances = self._displaced(distance)
        if distances is None and step in (0, 1) and guard.shared:
            first = view.address.offset(cursor.position, self.element) if step else view.address
            view = view._replace(address=guard.shared.choose(first, function.zeros()))
            return view.load(cursor._replace(position=function.constant(0)))
        mask = guard.vector if cursor.mask is None else guard.vector & cursor.mask
        if distances is None and step == 1:
            return view.load(cursor._replace(mask=mask, real=None))
        addresses = view._addresses(cursor, distances)
        zeros = function.zeros().splat(cursor.lanes)
        return self._loaded(_gather(mask.choose(addresses, zeros), self.element))

    def store(self, value: Register, cursor: Cursor, streams: Register | None = None) -> None:
        """Where `streams` holds, a whole vector bypasses the cache."""
        value = _storable(value)
        if self.step(cursor.axis) == -1 and cursor.mask is None:
            last = self.address.offset(1 - cursor.lanes - cursor.position, value.element)
            last.store(value.shuffle(range(cursor.lanes)[::-1]))
            return
        if self.step(cursor.axis) not in (0, 1):
            mask = cursor.mask or value.function.constant(1, "i1", cursor.lanes)
            _scatter(self._addresses(cursor), value, mask)
            return
        first = self.address.offset(cursor.position, value.element)
        if cursor.mask and cursor.real and not self.is_padded:
            masked_store(first, value, cursor.mask, cursor.real)
        elif streams:
            stream(first, value, streams)
        else:
            first.store(value)

    def store_interleaved(self, values: Sequence[Register], cursor: Cursor) -> None:
        """Whole vectors, which take turns in memory."""
        phases, lanes = len(values), cursor.lanes
        order = [phase * lanes + lane for lane in range(lanes) for phase in range(phases)]
        woven = _storable(_joined(values).shuffle(order))
        self.address.offset(cursor.position * phases, woven.element).store(woven)

    def store_guarded(
        self, cursor: Cursor, value: Operand, guard: Operand, distance: Operand | None = None
    ) -> None:
        function, moves = self.address.function, self.step(cursor.axis) != 0
        view, distances = self._displaced(distance)
        mask = guard.vector if cursor.mask is None else guard.vector & cursor.mask
        if distances is None and not moves and value.shared:
            with function.when(mask.any(), rarely=True):  # as in a check
                view.address.store(_storable(value.shared))
        elif distances is None and moves and guard.shared:
            with function.when(guard.shared):  # a whole row, as of a cache
                view.store(value.vector, cursor)
        else:
            _scatter(view._addresses(cursor, distances), _storable(value.vector), mask)

    def update(
        self, cursor: Cursor, op: Opcode, value: Register, guard: Operand, distance: Operand
    ) -> None:
        """Combines a vector with what is stored. Its lanes share the guard and the distance."""
        assert guard.shared is not None and distance.shared is not None
        with value.function.when(guard.shared):
            view, _ = self._displaced(distance)
            operands = view.load(cursor), value
            view.store(spell(Instruction(op, self.dtype), self.dtype, operands), cursor)

    def _displaced(self, distance: Operand | None) -> tuple[View, Register | None]:
        """Moved by a distance that all lanes share. Any other is left for each lane to add."""
        if distance is None or distance.shared is None:
            return self, None if distance is None else distance.vector
        return self._replace(address=self.address.offset(distance.shared, self.element)), None

    def _addresses(self, cursor: Cursor, distances: Register | None = None) -> Register:
        """One for each lane. Masked lanes repeat the last real one, so they can be read."""
        lanes = self.address.function.vector(range(cursor.lanes), "i64")
        if cursor.real is not None:
            lanes = lanes.intrinsic("smin", (cursor.real - 1).splat(cursor.lanes))
        stride = self.stride(cursor.axis)
        first = self.address.offset(cursor.position * stride)
        addresses = first.offset(lanes * stride.splat(cursor.lanes))
        return addresses if distances is None else addresses.offset(distances, self.element)

    def _loaded(self, value: Register) -> Register:
        return value.compare("ne", 0) if self.dtype is BOOL else value


def _storable(value: Register) -> Register:
    return value.cast("zext", "i8") if value.element == "i1" else value


def _joined(pieces: Sequence[Register]) -> Register:
    """Of two to four vectors. Three get a fourth, which nothing reads."""
    return join([*pieces, pieces[-1]] if len(pieces) == 3 else pieces)


def _gather(addresses: Register, element: str) -> Register:
    function, lanes = addresses.function, addresses.lanes
    zeros, everywhere = function.constant(0, element, lanes), function.constant(1, "i1", lanes)
    name = f"llvm.masked.gather.{zeros.mangled}.{addresses.mangled}"
    return function.call(element, lanes, name, [addresses, everywhere, zeros])


def _scatter(addresses: Register, value: Register, mask: Register) -> None:
    name = f"llvm.masked.scatter.{value.mangled}.{addresses.mangled}"
    value.function.call("void", 0, name, [value, addresses, mask])
