"""The loop program that both back ends schedule and spell.

A `Nest` is a rectangular domain with straight-line code inside. Every address is affine in the
domain's axes, so no view survives to here. Its `Body` holds no size, stride or user's number:
those are run-time arguments, and one kernel serves every nest with that body and layout class.

Instructions
    load, constant, scalar      `payload`: an access's number, the bits, a scalar's number
    convert                     rounds to nearest even; float to integer truncates and saturates,
                                with NaN giving 0; integers wrap; to bool is `!= 0`
    select                      (condition, if_true, if_false)
    add sub mul neg abs         integers wrap; on bool, add is or, sub is xor, and mul is and
    max min                     NaN in either operand wins, and a tie gives the first
    eq ne lt le gt ge           give bool
    pow                         C's on floats. On integers it wraps, and a negative exponent gives
                                0 unless the base is 1 or -1
    div fma sqrt rsqrt exp log tanh erf normal_cdf sin cos      floats only
    round_float16 round_bfloat16        float32 to that type and back
    reduce_sum reduce_max       over all the reduced axes; NaN wins a maximum

Only the first three rows ever see a 16-bit float, and `convert` pairs one with float32, or
narrows float64 to it in one rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from aclnn.dtypes import FLOAT32, FLOAT64, DType
from aclnn.layout import Shape

REDUCTIONS = frozenset({"reduce_sum", "reduce_max"})
TRANSCENDENTAL = frozenset({"exp", "log", "tanh", "erf", "normal_cdf", "sin", "cos", "pow"})
_COSTS = {"constant": 0, "scalar": 0, "div": 6, "sqrt": 6, "rsqrt": 12, "round_bfloat16": 5}


def cost(op: str) -> int:
    """Roughly how many machine instructions `op` takes."""
    if op in TRANSCENDENTAL:
        return 16
    return _COSTS.get(op, 1)


class Instruction(NamedTuple):
    op: str
    dtype: DType
    operands: tuple[int, ...] = ()  # the numbers of earlier instructions
    payload: int = 0


class Store(NamedTuple):
    access: int
    value: int
    # Rather than overwrite, sum the value over a group of rows: see `Nest.group`.
    accumulates: bool = False


class Body(NamedTuple):
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]


class Access(NamedTuple):
    """The element `offset + sum(stride * coordinate)` of a buffer, counted in elements."""

    buffer: int
    dtype: DType
    offset: int
    strides: Shape


class Scalar(NamedTuple):
    identity: int  # keeps two numbers apart that happen to be equal in this call
    dtype: DType
    bits: int


@frozen
class Nest:
    """A loop nest. No extent is 0 or 1, so a nest of one element has no axes.

    The last `reduced` axes make up a row, and the rest count the rows, which are independent.
    A value that no reduced axis moves exists once a row, as does the result of a reduction.

    A back end must read all that an element's stores need before it writes any of them, and must
    not read that element afterwards. That is what lets an output be an input.

    With a `group`, rows are numbered in row-major order, and an accumulating store writes the sum
    over rows [k * group, (k + 1) * group) at its address plus `k * row_length`.
    """

    extents: Shape
    reduced: int
    accesses: tuple[Access, ...]
    scalars: tuple[Scalar, ...]
    body: Body
    group: int = 0

    @property
    def parallel(self) -> int:
        """How many axes count the rows."""
        return len(self.extents) - self.reduced

    @property
    def rows(self) -> int:
        return math.prod(self.extents[: self.parallel])

    @property
    def row_length(self) -> int:
        return math.prod(self.extents[self.parallel :])

    @property
    def loads(self) -> list[Access]:
        instructions = self.body.instructions
        return [self.accesses[each.payload] for each in instructions if each.op == "load"]

    @property
    def stores(self) -> list[Access]:
        return [self.accesses[store.access] for store in self.body.stores]

    def footprint(self, access: Access) -> int:
        """The bytes that an access touches."""
        moved = (extent for extent, stride in zip(self.extents, access.strides) if stride)
        return math.prod(moved) * access.dtype.itemsize

    @property
    def bytes_moved(self) -> int:
        total = sum(map(self.footprint, self.loads))
        for store in self.body.stores:
            copies = -(-self.rows // self.group) if store.accumulates else 1
            total += copies * self.footprint(self.accesses[store.access])
        return total

    def with_axes(self, axes: Sequence[Axis], reduced: int) -> Nest:
        """The same nest over other axes."""
        accesses = tuple(
            access._replace(
                strides=tuple(
                    0 if old is None else access.strides[old] * step for _, old, step in axes
                )
            )
            for access in self.accesses
        )
        extents = tuple(axis.extent for axis in axes)
        return evolve(self, extents=extents, reduced=reduced, accesses=accesses)

    def collapsed(self, order: Iterable[int] | None = None) -> Nest:
        """With its axes in `order`, and neighbours joined wherever every access allows it."""
        axes: list[Axis] = []
        reduced = 0
        for axis in range(len(self.extents)) if order is None else order:
            extent = self.extents[axis]
            if extent == 1:
                continue
            outer = axes[-1].old if axes else None
            if outer is not None and self._joins(outer, axis):
                axes[-1] = Axis(axes[-1].extent * extent, axis, 1)
            else:
                axes.append(Axis(extent, axis, 1))
                reduced += axis >= self.parallel
        return self.with_axes(axes, reduced)

    def _joins(self, outer: int, inner: int) -> bool:
        extent = self.extents[inner]
        return (outer < self.parallel) == (inner < self.parallel) and all(
            access.strides[outer] == access.strides[inner] * extent for access in self.accesses
        )

    def in_memory_order(self) -> Nest:
        """With the axes that move least through memory innermost, among rows and within one."""
        stored = {store.access for store in self.body.stores}

        def distance(axis: int) -> tuple[bool, int, int]:
            # A strided store costs more than a strided load, so it counts twice.
            contiguous = sum(
                self.footprint(access) * (2 if number in stored else 1)
                for number, access in enumerate(self.accesses)
                if access.strides[axis] == 1
            )
            travel = sum(abs(each.strides[axis]) * each.dtype.itemsize for each in self.accesses)
            return axis >= self.parallel, contiguous, -travel

        return self.collapsed(sorted(range(len(self.extents)), key=distance))

    def keeping(self, wanted: Callable[[Access], bool]) -> Nest:
        """With only the stores that are `wanted`, and what they need."""
        stores = [store for store in self.body.stores if wanted(self.accesses[store.access])]
        builder = NestBuilder()
        builder.absorb(self, stores)
        group = self.group if any(store.accumulates for store in stores) else 0
        return builder.finish(self.extents, self.reduced, group)


class Axis(NamedTuple):
    """A new axis that walks the axis `old` in steps of `step`, or nothing if `old` is None."""

    extent: int
    old: int | None
    step: int


def needed(
    instructions: Sequence[Instruction], roots: Iterable[int], known: Collection[int] = ()
) -> list[int]:
    """What must be computed, in order, to get `roots` when `known` is at hand."""
    found: set[int] = set()
    stack = list(roots)
    while stack:
        number = stack.pop()
        if number not in found and number not in known:
            found.add(number)
            stack.extend(instructions[number].operands)
    return sorted(found)


def is_exact(instructions: Sequence[Instruction], number: int, half: DType, depth: int = 4) -> bool:
    """Whether a float32 value is known to need no rounding to become that 16-bit float."""
    op, dtype, operands, payload = instructions[number]
    if op == "constant":
        return half.convert(dtype.from_bits(payload)) == dtype.from_bits(payload)
    if op in ("max", "min", "neg", "abs") and depth:
        return all(is_exact(instructions, operand, half, depth - 1) for operand in operands)
    return op == f"round_{half}" or (op == "convert" and instructions[operands[0]].dtype is half)


class NestBuilder:
    """Collects instructions, sharing equal ones."""

    def __init__(self) -> None:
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

    def load(self, access: Access) -> int:
        """The element at `access`, taken from a register if this nest has just stored it."""
        if access in self._stored:
            return self._stored[access]
        return self.emit("load", access.dtype, (), self._number(access))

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
        earlier = self._instructions[operands[0]].dtype if op == "convert" else None
        if dtype.is_half and source is FLOAT32 and earlier is dtype:
            return operands[0]  # widening is exact, so narrowing undoes it
        if source.is_half and earlier is FLOAT32:
            if is_exact(self._instructions, operands[0], source):
                return operands[0]
            return self.emit(f"round_{source}", FLOAT32, operands)
        return self.emit("convert", dtype, (value,))

    def apply(self, op: str, dtype: DType, operands: Sequence[int]) -> int:
        """An elementwise instruction, done in float32 if its operands are 16-bit floats."""
        if op == "convert":
            return self.convert(operands[0], dtype)
        if op == "select":
            return self.emit(op, dtype, tuple(operands))
        wide = tuple(
            self.convert(each, self._instructions[each].dtype.compute) for each in operands
        )
        return self.convert(self.emit(op, dtype.compute, wide), dtype)

    def absorb(self, nest: Nest, stores: Sequence[Store]) -> None:
        """Append `stores` of a nest over the same axes, with all that they need."""
        instructions = nest.body.instructions
        renumbered: dict[int, int] = {}
        for number in needed(instructions, (store.value for store in stores)):
            op, dtype, operands, payload = instructions[number]
            if op == "load":
                renumbered[number] = self.load(nest.accesses[payload])
            elif op == "scalar":
                renumbered[number] = self.scalar(nest.scalars[payload])
            elif op == "convert":
                renumbered[number] = self.convert(renumbered[operands[0]], dtype)
            else:
                operands = tuple(renumbered[operand] for operand in operands)
                renumbered[number] = self.emit(op, dtype, operands, payload)
        for store in stores:
            self.store(nest.accesses[store.access], renumbered[store.value], store.accumulates)

    def finish(self, extents: Shape, reduced: int, group: int = 0) -> Nest:
        body = Body(tuple(self._instructions), tuple(self._stores))
        return Nest(extents, reduced, tuple(self._accesses), tuple(self._scalars), body, group)

    def _number(self, access: Access) -> int:
        return self._accesses.setdefault(access, len(self._accesses))
