"""Walking the vector axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from aclnn.kernels.cpu.evaluator import Cursor, Evaluator, first_lanes
from aclnn.kernels.cpu.ir import Function, Register, Variable
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.streaming import MIN_STREAMING_ROW_BYTES, streams_freely
from aclnn.kernels.cpu.structure import CACHE_LINE, Rows, Stride, Structure, Style, stack_length
from aclnn.kernels.ir.loops import Store, inputs_of, needed
from aclnn.kernels.passes import varying
from aclnn.opcodes import Opcode


def nothing(cursor: Cursor) -> None:
    pass


def _registers(structure: Structure, machine: Machine) -> int:
    """Several at a time hide latency, and fill a whole one with 16-bit floats."""
    sizes = {each.dtype.itemsize for each in structure.body.instructions}
    if structure.gathers or structure.rows is Rows.NARROW:
        return 1
    if structure.column_registers:
        return structure.column_registers
    if structure.style is Style.STENCIL:
        return 4 if machine.has_avx512 else 2
    if structure.style is Style.MAP:
        return 8 if sizes == {1} and not machine.has_avx512 else 4
    return 4


class Sweeper(Evaluator):
    """Writes the vector loops of one kernel."""

    def __init__(
        self,
        function: Function,
        structure: Structure,
        steps: Sequence[Register],
        scalars: Mapping[int, Register],
    ) -> None:
        moving = [n for n, stride in enumerate(structure.strides) if stride is not Stride.STILL]
        across_rows = structure.style in (Style.COLUMNS, Style.STENCIL)
        super().__init__(
            function,
            structure.body,
            structure.strides,
            steps,
            scalars,
            varying(structure.body, moving, reductions=across_rows),
            function.machine.lanes * _registers(structure, function.machine),
            structure.every_other,
        )
        self.structure = structure
        contiguous = {n for n, stride in enumerate(structure.strides) if stride is Stride.UNIT}
        displaced = {
            each.payload
            for each in self.instructions
            if each.op is Opcode.LOAD and each.operands[1:]
        }
        fresh = contiguous - structure.panels - structure.repeated - structure.periodic - displaced
        # The contiguous loads that bring in new data, with their item sizes.
        self.from_memory = {
            each.payload: each.dtype.itemsize
            for each in self.instructions
            if each.op is Opcode.LOAD and each.payload in fresh
        }

    def is_costly(self, numbers: Iterable[int]) -> bool:
        return any(self.instructions[number].op.is_transcendental for number in numbers)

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

    def store_all(
        self,
        stores: Sequence[Store],
        pointers: Sequence[Register],
        known: Mapping[int, Register],
        length: Register,
        also: Callable[[Cursor], None] = nothing,
    ) -> None:
        """One sweep that computes the stores' values, and only then writes them."""
        roots = inputs_of(stores)
        known = self.hoist(roots, pointers, known)
        streamed = [
            store
            for store in stores
            if self.structure.streams
            and self.structure.strides[store.access] is Stride.UNIT
            and not (store.is_partial_sum or store.operands)
        ]

        def step(cursor: Cursor) -> None:
            also(cursor)
            values = self.evaluate(roots, pointers, known, cursor)
            # Loads first: one that follows a store to the same place in another page must wait.
            results = [values[store.value] for store in stores]
            for index, store in enumerate(stores):
                if store.is_partial_sum:
                    access, dtype = store.access, self.instructions[store.value].dtype
                    results[index] += self.load(access, dtype, pointers[access], cursor)
            for store, value in zip(stores, results):
                if store.operands:
                    self.store_guarded(store, values, pointers[store.access], cursor)
                else:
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
