"""Building a nest's body, with equal instructions shared and needless conversions left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, DType
from aclnn.kernels.ir.loops import (
    STATUS,
    Access,
    Body,
    Check,
    Instruction,
    Nest,
    NestKind,
    Scalar,
    Store,
    StoreKind,
    Table,
    inputs_of,
    is_exact,
    needed,
)
from aclnn.layout import Shape
from aclnn.opcodes import ROUNDINGS, Opcode


class NestBuilder:
    def __init__(self) -> None:
        self.slides = False
        self._numbers: dict[Instruction, int] = {}
        self._instructions: list[Instruction] = []
        self._accesses: dict[Access, int] = {}
        self._scalars: dict[Scalar, int] = {}
        self._tables: dict[Table, int] = {}
        self._checks: dict[Check, None] = {}
        self._stores: list[Store] = []
        self._stored: dict[Access, int] = {}

    def emit(
        self, op: Opcode, dtype: DType, operands: tuple[int, ...] = (), payload: int = 0
    ) -> int:
        instruction = Instruction(op, dtype, operands, payload)
        number = self._numbers.setdefault(instruction, len(self._instructions))
        if number == len(self._instructions):
            self._instructions.append(instruction)
        return number

    def load(self, access: Access, operands: tuple[int, ...] = ()) -> int:
        """The element at `access`, taken from a register if this nest has just stored it."""
        if access in self._stored and not operands:
            return self._stored[access]
        return self.emit(Opcode.LOAD, access.dtype, operands, self._number(access))

    def index(self, access: Access, dtype: DType) -> int:
        return self.emit(Opcode.INDEX, dtype, (), self._number(access))

    def scalar(self, scalar: Scalar) -> int:
        number = self._scalars.setdefault(scalar, len(self._scalars))
        return self.emit(Opcode.SCALAR, scalar.dtype, (), number)

    def lookup(self, table: Table, dtype: DType, index: int) -> int:
        number = self._tables.setdefault(table, len(self._tables))
        return self.emit(Opcode.LOOKUP, dtype, (index,), number)

    def store(
        self,
        access: Access,
        value: int,
        operands: tuple[int, ...] = (),
        kind: StoreKind = StoreKind.WRITE,
    ) -> None:
        kind = StoreKind.PARTIAL_SUM if access.rows_per_sum else kind
        self._stores.append(Store(self._number(access), value, kind, operands))
        if not (operands or access.rows_per_sum):
            self._stored[access] = value

    def check(self, check: Check, holds: int, axes: int) -> None:
        """Set the check's bool wherever `holds` is false, in a nest with so many axes."""
        fails = self.emit(Opcode.NOT, BOOL, (holds,))
        status = Access(STATUS, BOOL, check.number, (0,) * axes)
        self.store(status, self.emit(Opcode.CONSTANT, BOOL, (), 1), (fails,))
        self._checks[check] = None

    def convert(self, value: int, dtype: DType) -> int:
        op, source, operands, payload = self._instructions[value]
        if source is dtype:
            return value
        if op is Opcode.CONSTANT:
            bits = dtype.to_bits(dtype.convert(source.from_bits(payload)))
            return self.emit(Opcode.CONSTANT, dtype, (), bits)
        if source is not FLOAT32 and (dtype.is_half and source is not FLOAT64):
            return self.convert(self.convert(value, FLOAT32), dtype)
        if source.is_half and dtype is not FLOAT32:
            return self.convert(self.convert(value, FLOAT32), dtype)
        if (
            op is Opcode.SELECT
            and source.is_half
            and self._instructions[operands[2]].op is Opcode.CONSTANT
        ):
            # Padding. Its mask then has the width of the values that it chooses between.
            branches = (self.convert(each, dtype) for each in operands[1:])
            return self.emit(op, dtype, (operands[0], *branches))
        earlier = self._instructions[operands[0]].dtype if op is Opcode.CONVERT else None
        if dtype.is_half and source is FLOAT32 and earlier is dtype:
            return operands[0]  # widening is exact, so narrowing undoes it
        if source.is_half and earlier is FLOAT32:
            if is_exact(self._instructions, operands[0], source):
                return operands[0]
            return self.emit(ROUNDINGS[source], FLOAT32, operands)
        return self.emit(Opcode.CONVERT, dtype, (value,))

    def apply(self, op: Opcode, dtype: DType, operands: Sequence[int], payload: int = 0) -> int:
        """An elementwise instruction, done in float32 if its operands are 16-bit floats."""
        if op is Opcode.CONVERT:
            return self.convert(operands[0], dtype)
        if op is Opcode.SELECT:
            return self.emit(op, dtype, tuple(operands))
        wide = tuple(
            self.convert(each, self._instructions[each].dtype.compute) for each in operands
        )
        return self.convert(self.emit(op, dtype.compute, wide, payload), dtype)

    def copy(self, nest: Nest, number: int, operands: tuple[int, ...]) -> int:
        """An instruction of a nest over the same axes, on operands of this one."""
        op, dtype, _, payload = nest.body.instructions[number]
        if op.is_pure:
            if op is Opcode.CONVERT:
                return self.convert(operands[0], dtype)
        elif op is Opcode.LOAD:
            return self.load(nest.accesses[payload], operands)
        elif op is Opcode.INDEX:
            return self.index(nest.accesses[payload], dtype)
        elif op is Opcode.SCALAR:
            return self.scalar(nest.scalars[payload])
        elif op is Opcode.LOOKUP:
            return self.lookup(nest.body.tables[payload], dtype, *operands)
        return self.emit(op, dtype, operands, payload)

    def take(self, nest: Nest, roots: Iterable[int]) -> dict[int, int]:
        """Copy `roots` of a nest over the same axes, and all that they need. Gives new numbers."""
        instructions = nest.body.instructions
        renumbered: dict[int, int] = {}
        for number in needed(instructions, roots):
            operands = tuple([renumbered[operand] for operand in instructions[number].operands])
            renumbered[number] = self.copy(nest, number, operands)
        self.slides |= nest.slides
        return renumbered

    def absorb(self, nest: Nest, stores: Sequence[Store]) -> None:
        """Append `stores` of a nest over the same axes, with all that they need."""
        renumbered = self.take(nest, inputs_of(stores))
        for store in stores:
            access, copy = nest.accesses[store.access], store.renumbered(renumbered)
            self.store(access, copy.value, copy.operands, copy.kind)
            if access.buffer == STATUS:
                (check,) = (each for each in nest.checks if each.number == access.offset)
                self._checks[check] = None

    def finish(self, extents: Shape, reduced: int, kind: NestKind = NestKind.LOOPS) -> Nest:
        body = Body(tuple(self._instructions), tuple(self._stores), tuple(self._tables))
        accesses, scalars = tuple(self._accesses), tuple(self._scalars)
        return Nest(
            extents, reduced, accesses, scalars, body, kind, self.slides, tuple(self._checks)
        )

    def _number(self, access: Access) -> int:
        return self._accesses.setdefault(access, len(self._accesses))


def keeping(nest: Nest, wanted: Callable[[Access], bool]) -> Nest:
    """With only the stores that are `wanted`, and what they need."""
    stores = [store for store in nest.body.stores if wanted(nest.accesses[store.access])]
    builder = NestBuilder()
    builder.absorb(nest, stores)
    return builder.finish(nest.extents, nest.reduced, nest.kind)
