"""Walking the vector axis: loads, stores and instructions for one vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from aclnn.dtypes import BFLOAT16, BOOL, FLOAT32, DType
from aclnn.kernels.cpu import bfloat16, instructions
from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.formula_tables import look_up
from aclnn.kernels.cpu.ir import Function, Register, Variable
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.masking import masked_load, masked_store
from aclnn.kernels.cpu.pairing import paired_conversions
from aclnn.kernels.cpu.streaming import MIN_STREAMING_ROW_BYTES, stream, streams_freely
from aclnn.kernels.cpu.structure import CACHE_LINE, Rows, Stride, Structure, Style, stack_length
from aclnn.kernels.ir.loops import TRANSCENDENTAL, Store, is_exact, is_never_positive, needed
from aclnn.kernels.passes import varying

# These are spelt for one lane or for whole registers, and a short row has neither.
_WHOLE_REGISTERS = TRANSCENDENTAL | {"rsqrt", "lookup"}


class Cursor(NamedTuple):
    """`lanes` elements from `position`. With a `mask`, only the first `real` exist."""

    position: Register
    lanes: int
    mask: Register | None = None
    real: Register | None = None


def first_lanes(position: Register, lanes: int, real: Register) -> Cursor:
    mask = position.function.vector(range(lanes), "i32") < real.cast("trunc", "i32").splat(lanes)
    return Cursor(position, lanes, mask, real)


def nothing(cursor: Cursor) -> None:
    pass


def _registers(structure: Structure, machine: Machine) -> int:
    """Several at a time hide latency, and fill a whole one with 16-bit floats."""
    instructions, stores = structure.body
    sizes = {each.dtype.itemsize for each in instructions}
    if structure.gathers or structure.rows is Rows.NARROW:
        return 1
    if structure.column_registers:
        return structure.column_registers
    if structure.style is Style.STENCIL:
        return 4 if machine.has_avx512 else 2
    if structure.style is Style.MAP:
        return 8 if sizes == {1} and not machine.has_avx512 else 4
    # The processor's prefetcher follows a load better the shorter its steps are.
    only_reads = min(sizes) >= 4 and not any(each.access in structure.in_row for each in stores)
    return 2 if only_reads and structure.far and machine.streams_unaided else 4


class Sweeper:
    """Writes the vector loops of one kernel."""

    def __init__(
        self,
        function: Function,
        structure: Structure,
        steps: Sequence[Register],
        scalars: Mapping[int, Register],
    ) -> None:
        self.function = function
        self.structure = structure
        self.instructions = structure.body.instructions
        self.steps = steps  # of each access along the vector axis, in bytes
        self.scalars = scalars
        self.lanes = function.machine.lanes
        self.wide = self.lanes * _registers(structure, function.machine)
        moving = [n for n, stride in enumerate(structure.strides) if stride is not Stride.STILL]
        across_rows = structure.style in (Style.COLUMNS, Style.STENCIL)
        self.varying = varying(structure.body, moving, reductions=across_rows)
        contiguous = {n for n, stride in enumerate(structure.strides) if stride is Stride.UNIT}
        displaced = {
            each.payload for each in self.instructions if each.op == "load" and each.operands[1:]
        }
        fresh = contiguous - structure.panels - structure.repeated - structure.periodic - displaced
        # The contiguous loads that bring in new data, with their item sizes.
        self.from_memory = {
            each.payload: each.dtype.itemsize
            for each in self.instructions
            if each.op == "load" and each.payload in fresh
        }
        self.saved: dict[int, Register] = {}  # instructions that wait in a stack array
        self._splats: dict[str, Register] = {}  # of what was last hoisted

    def is_costly(self, numbers: Iterable[int]) -> bool:
        return any(self.instructions[number].op in TRANSCENDENTAL for number in numbers)

    def stack_array(self, element: str) -> Register:
        """Padded, so that a masked vector can use it whole."""
        length = stack_length(self.structure) + self.wide
        return self.function.allocate(f"[{length} x {'i8' if element == 'i1' else element}]")

    def sweep(
        self,
        start: Register,
        stop: Register,
        step: Callable[[Cursor], None],
        head: Register | None = None,
    ) -> None:
        """Whole vectors, then masked ones. The first `head` elements are masked too."""
        function = self.function
        position = Variable(start)

        def whole(lanes: int = self.wide) -> None:
            with function.repeat() as loop:
                here = position.get()
                loop.proceed_if(here < stop - (lanes - 1))
                step(Cursor(here, lanes))
                position.set(here + lanes)

        def masked(end: Register) -> None:
            with function.repeat() as loop:
                here = position.get()
                loop.proceed_if(here < end)
                count = (end - here).intrinsic("smin", self.lanes)
                step(first_lanes(here, self.lanes, count))
                position.set(here + count)

        if head is None or not self.structure.streams:
            if head is not None:
                masked(start + head)
            whole()
            # A short row is all tail, in every pass, and only AVX-512 masks for nothing.
            short_rows = self.structure.style is Style.ROWS and not function.machine.has_avx512
            if short_rows and self.wide > self.lanes:
                whole(self.lanes)
            if self.structure.rows is Rows.NARROW and head is None:
                left = (stop - start) & (self.lanes - 1)
                with function.when(left > 0):
                    step(first_lanes(stop - left, self.lanes, left))
            else:
                masked(stop)
            return
        # One copy of the masked code serves both ends.
        with function.count(0, 2) as phase:
            with function.when(phase.equals(1)):
                whole()
            masked(phase.equals(0).choose((start + head).intrinsic("smin", stop), stop))

    def hoist(
        self, roots: Iterable[int], pointers: Sequence[Register], known: Mapping[int, Register]
    ) -> dict[int, Register]:
        """`known`, and whatever else `roots` need that is the same all along the vector axis."""
        wanted = needed(self.instructions, roots, {*known, *self.saved})
        # LLVM folds a constant into what uses it only within one block.
        still = [
            n for n in wanted if n not in self.varying and self.instructions[n].op != "constant"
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
        if op == "load" and operands:
            return self._guarded_load(number, pointers[payload], cursor, *operands)
        if op == "load":
            return self.load(payload, dtype, pointers[payload], cursor)
        if op == "index":
            return self._index(payload, element_of(dtype), pointers[payload], cursor)
        if op == "constant":
            return instructions.constant(self.function, dtype, payload, cursor.lanes)
        if op == "scalar":
            return self.scalars[payload].splat(cursor.lanes)
        if op == "tabulated":
            return look_up(payload, operands[0])
        if op == "within":
            return operands[0].compare("ult", operands[1])
        if op == "fails":
            return ~operands[0]
        if dtype is BFLOAT16 and self._narrows_exactly(number):
            return bfloat16.upper_half(operands[0])
        if op == "exp" and is_never_positive(self.instructions, numbers[0]):
            instruction = instruction._replace(op="decay")
        source, lanes = self.instructions[numbers[-1]].dtype, operands[0].lanes
        if 1 < lanes < self.lanes and op in _WHOLE_REGISTERS:
            operands = [each.shuffle([*range(lanes)] * (self.lanes // lanes)) for each in operands]
            return instructions.spell(instruction, source, operands).shuffle(range(lanes))
        return instructions.spell(instruction, source, operands)

    def _index(self, access: int, element: str, pointer: Register, cursor: Cursor) -> Register:
        stride, lanes = self.structure.strides[access], cursor.lanes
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
        stride, zero = self.structure.strides[access], function.constant(0)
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
        from_float32 = op == "convert" and self.instructions[operands[0]].dtype is FLOAT32
        return from_float32 and is_exact(self.instructions, operands[0], dtype)

    def load(self, access: int, dtype: DType, pointer: Register, cursor: Cursor) -> Register:
        lanes, element = cursor.lanes, stored_element(dtype)
        stride = self.structure.strides[access]
        if stride is Stride.STILL:
            value = pointer.load(element).splat(lanes)
        elif stride is Stride.UNIT and cursor.mask is None:
            value = pointer.offset(cursor.position, element).load(element, lanes)
        elif stride is Stride.UNIT:
            assert cursor.mask is not None
            value = masked_load(
                pointer.offset(cursor.position, element), element, cursor.mask, cursor.real
            )
        elif access in self.structure.every_other and cursor.mask is None and lanes > 1:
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
        if self.structure.strides[access] is Stride.OTHER:
            address, name = self._addresses(access, pointer, cursor), "scatter"
        else:
            address, name = pointer.offset(cursor.position, value.element), "store"
        if cursor.mask and cursor.real and name == "store":
            masked_store(address, value, cursor.mask, cursor.real)
        elif name == "scatter":
            mask = cursor.mask or function.constant(1, "i1", cursor.lanes)
            name = f"llvm.masked.{name}.{value.mangled}.{address.mangled}"
            function.call("void", 0, name, [value, address, mask])
        elif streams:
            stream(address, value, streams)
        else:
            address.store(value)

    def _addresses(self, access: int, pointer: Register, cursor: Cursor) -> Register:
        """One for each lane. Masked lanes repeat the last real one, so they can be read."""
        lanes = self.function.vector(range(cursor.lanes), "i64")
        if cursor.real is not None:
            lanes = lanes.intrinsic("smin", (cursor.real - 1).splat(cursor.lanes))
        step = self.steps[access]
        return pointer.offset(cursor.position * step).offset(lanes * step.splat(cursor.lanes))

    def store_all(
        self,
        stores: Sequence[Store],
        pointers: Sequence[Register],
        known: Mapping[int, Register],
        length: Register,
        also: Callable[[Cursor], None] = nothing,
    ) -> None:
        """One sweep that computes the stores' values, and only then writes them."""
        roots = [store.value for store in stores]
        known = self.hoist(roots, pointers, known)
        streamed = [
            store
            for store in stores
            if self.structure.streams
            and self.structure.strides[store.access] is Stride.UNIT
            and not store.accumulates
        ]

        def step(cursor: Cursor) -> None:
            also(cursor)
            values = self.evaluate(roots, pointers, known, cursor)
            # Loads first: one that follows a store to the same place in another page must wait.
            results = [values[store.value] for store in stores]
            for index, (access, number, accumulates) in enumerate(stores):
                if accumulates:
                    dtype = self.instructions[number].dtype
                    results[index] += self.load(access, dtype, pointers[access], cursor)
            for store, value in zip(stores, results):
                streams = free if store in streamed else None
                self.store(store.access, value, pointers[store.access], cursor, streams)

        head = free = None
        if streamed:
            sources = [pointers[access] for access in self.from_memory]
            free = streams_freely([pointers[store.access] for store in streamed], sources)
            head, long = self._to_boundary(streamed[0], pointers, length)
            free &= head.equals(0) | long
            head = free.choose(head, 0)
        elif self._gains_by_alignment(stores[0], known):
            head, long = self._to_boundary(stores[0], pointers, length)
            head = long.choose(head, 0)
        self.sweep(self.function.constant(0), length, step, head)

    def report(self, pointers: Sequence[Register], length: Register) -> None:
        """The sweep of a check, which sets its byte if any element fails."""
        ((access, fails, _),) = self.structure.body.stores
        known = self.hoist([fails], pointers, {})

        def step(cursor: Cursor) -> None:
            failed = self.evaluate([fails], pointers, known, cursor)[fails]
            failed = failed if cursor.mask is None else failed & cursor.mask
            with self.function.when(failed.any(), rarely=True):
                pointers[access].store(self.function.constant(1, "i8"))

        self.sweep(self.function.constant(0), length, step)

    def _to_boundary(
        self, store: Store, pointers: Sequence[Register], length: Register
    ) -> tuple[Register, Register]:
        """How many elements precede a cache line, and whether the row is worth aligning."""
        itemsize = self.instructions[store.value].dtype.itemsize
        distance = -pointers[store.access].cast("ptrtoint", "i64") & (CACHE_LINE - 1)
        return distance.binary("udiv", itemsize), length * itemsize > MIN_STREAMING_ROW_BYTES - 1

    def _gains_by_alignment(self, store: Store, known: Mapping[int, Register]) -> bool:
        """Each of AVX-512's misaligned stores touches two lines, which a cheap loop notices."""
        structure = self.structure
        left = needed(self.instructions, [store.value], {*known, *self.saved})
        return (
            self.function.machine.has_avx512
            and structure.style in (Style.MAP, Style.ROWS)
            and not structure.rows.fold_together
            and structure.strides[store.access] is Stride.UNIT
            and self.instructions[store.value].dtype.itemsize >= 4
            and not (self.is_costly(left) or structure.gathers or structure.panels)
        )


def _gather(addresses: Register, dtype: DType) -> Register:
    function, lanes, element = addresses.function, addresses.lanes, stored_element(dtype)
    zeros, everywhere = function.constant(0, element, lanes), function.constant(1, "i1", lanes)
    name = f"llvm.masked.gather.{zeros.mangled}.{addresses.mangled}"
    value = function.call(element, lanes, name, [addresses, everywhere, zeros])
    return value.compare("ne", 0) if dtype is BOOL else value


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
