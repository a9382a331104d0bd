"""Building a nest's body, with equal instructions shared and needless conversions left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import evolve

from aclnn.dtypes import FLOAT32, FLOAT64, DType
from aclnn.kernels.ir.loops import Access, Body, Instruction, Nest, Scalar, Store, is_exact, needed
from aclnn.layout import Shape


class NestBuilder:
    def __init__(self) -> None:
        self.windows = False
        self._numbers: dict[Instruction, int] = {}
        self._instructions: list[Instruction] = []
        self._accesses: dict[Access, int] = {}
        self._scalars: dict[Scalar, int] = {}
        self._stores: list[Store] = []
        self._stored: dict[Access, int] = {}

    def emit(self, op: str, dtype: DType, operands: tuple[int, ...] = (), payload: int = 0) -> int:
        instruction = Instruction(op, dtype, operands, payload)
        number = self._numbers.setdefault(instruction, len(self._instructions))
        if number == len(self._instructions):
            self._instructions.append(instruction)
        return number

    def load(self, access: Access, operands: tuple[int, ...] = ()) -> int:
        """The element at `access`, taken from a register if this nest has just stored it."""
        if access in self._stored and not operands:
            return self._stored[access]
        return self.emit("load", access.dtype, operands, self._number(access))

    def index(self, access: Access, dtype: DType) -> int:
        return self.emit("index", dtype, (), self._number(access))

    def scalar(self, scalar: Scalar) -> int:
        number = self._scalars.setdefault(scalar, len(self._scalars))
        return self.emit("scalar", scalar.dtype, (), number)

    def store(self, access: Access, value: int, accumulates: bool = False) -> None:
        self._stores.append(Store(self._number(access), value, accumulates))
        if not accumulates:
            self._stored[access] = value

    def convert(self, value: int, dtype: DType) -> int:
        op, source, operands, payload = self._instructions[value]
        if source is dtype:
            return value
        if op == "constant":
            bits = dtype.to_bits(dtype.convert(source.from_bits(payload)))
            return self.emit("constant", dtype, (), bits)
        if source is not FLOAT32 and (dtype.is_half and source is not FLOAT64):
            return self.convert(self.convert(value, FLOAT32), dtype)
        if source.is_half and dtype is not FLOAT32:
            return self.convert(self.convert(value, FLOAT32), dtype)
        if op == "select" and source.is_half and self._instructions[operands[2]].op == "constant":
            # Padding. Its mask then has the width of the values that it chooses between.
            branches = (self.convert(each, dtype) for each in operands[1:])
            return self.emit(op, dtype, (operands[0], *branches))
        earlier = self._instructions[operands[0]].dtype if op == "convert" else None
        if dtype.is_half and source is FLOAT32 and earlier is dtype:
            return operands[0]  # widening is exact, so narrowing undoes it
        if source.is_half and earlier is FLOAT32:
            if is_exact(self._instructions, operands[0], source):
                return operands[0]
            return self.emit(f"round_{source}", FLOAT32, operands)
        return self.emit("convert", dtype, (value,))

    def apply(self, op: str, dtype: DType, operands: Sequence[int], payload: int = 0) -> int:
        """An elementwise instruction, done in float32 if its operands are 16-bit floats."""
        if op == "convert":
            return self.convert(operands[0], dtype)
        if op == "select":
            return self.emit(op, dtype, tuple(operands))
        wide = tuple(
            self.convert(each, self._instructions[each].dtype.compute) for each in operands
        )
        return self.convert(self.emit(op, dtype.compute, wide, payload), dtype)

    def absorb(self, nest: Nest, stores: Sequence[Store]) -> None:
        """Append `stores` of a nest over the same axes, with all that they need."""
        instructions = nest.body.instructions
        renumbered: dict[int, int] = {}
        for number in needed(instructions, (store.value for store in stores)):
            op, dtype, operands, payload = instructions[number]
            operands = tuple(renumbered[operand] for operand in operands)
            if op == "load":
                renumbered[number] = self.load(nest.accesses[payload], operands)
            elif op == "index":
                renumbered[number] = self.index(nest.accesses[payload], dtype)
            elif op == "scalar":
                renumbered[number] = self.scalar(nest.scalars[payload])
            elif op == "convert":
                renumbered[number] = self.convert(operands[0], dtype)
            else:
                renumbered[number] = self.emit(op, dtype, operands, payload)
        self.windows |= nest.windows
        for store in stores:
            self.store(nest.accesses[store.access], renumbered[store.value], store.accumulates)

    def finish(self, extents: Shape, reduced: int, group: int = 0) -> Nest:
        body = Body(tuple(self._instructions), tuple(self._stores))
        accesses, scalars = tuple(self._accesses), tuple(self._scalars)
        return Nest(extents, reduced, accesses, scalars, body, group, self.windows)

    def _number(self, access: Access) -> int:
        return self._accesses.setdefault(access, len(self._accesses))


def keeping(nest: Nest, wanted: Callable[[Access], bool]) -> Nest:
    """With only the stores that are `wanted`, and what they need."""
    stores = [store for store in nest.body.stores if wanted(nest.accesses[store.access])]
    builder = NestBuilder()
    builder.absorb(nest, stores)
    group = nest.group if any(store.accumulates for store in stores) else 0
    return builder.finish(nest.extents, nest.reduced, group)


def unrolled(nest: Nest, axis: int) -> Nest:
    """Without a parallel axis: the body is repeated for each of its points, in order."""
    builder = NestBuilder()
    for point in range(nest.extents[axis]):
        accesses = []
        for access in nest.accesses:
            moved, span = point * access.strides[axis], access.span
            accesses.append(
                access._replace(
                    offset=access.offset + moved,
                    strides=access.strides[:axis] + access.strides[axis + 1 :],
                    span=span and (span[0] - moved, span[1] - moved),
                )
            )
        builder.absorb(evolve(nest, accesses=tuple(accesses)), nest.body.stores)
    return builder.finish(nest.extents[:axis] + nest.extents[axis + 1 :], nest.reduced)
