"""The loop program that both back ends schedule and spell.

A `Nest` is a rectangular domain with straight-line code inside. Every address is affine in the
domain's axes, so no view survives to here. Its `Body` holds no size, stride or user's number:
those are run-time arguments, and one kernel serves every nest with that body and layout class.
`aclnn/opcodes.py` lists the instructions, and `verifier.py` checks the rules that are stated here.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from aclnn.dtypes import DType
from aclnn.kernels.ir.attention import Attention
from aclnn.layout import Shape
from aclnn.lru import cached_attribute
from aclnn.opcodes import ROUNDINGS, Opcode

# The buffer of an access that is a coordinate, and no memory. Its items count as one byte each.
POSITION = -1
# The buffer that has a bool for each of a plan's checks. The runtime owns that memory.
STATUS = -2


class Instruction(NamedTuple):
    op: Opcode
    dtype: DType
    operands: tuple[int, ...] = ()  # the numbers of earlier instructions
    payload: int = 0


class StoreKind(enum.Enum):
    WRITE = "write"
    # Of the value over each run of `Access.rows_per_sum` rows, which count in row-major order.
    PARTIAL_SUM = "partial sum"
    # The rest are ordered. Each point replaces its element, or combines its value with it.
    REPLACE = "replace"
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"

    @property
    def is_ordered(self) -> bool:
        return self not in (StoreKind.WRITE, StoreKind.PARTIAL_SUM)

    @property
    def opcode(self) -> Opcode | None:
        """What makes the new element from the old one and the value."""
        return Opcode.__members__.get(self.name)


class Store(NamedTuple):
    """As a load may, a store in a nest that sorts or reduces nothing may have `operands`.

    They are a bool guard, and after that an int64 number of elements to add to the address. Where
    the guard is false, nothing is written and the address may be invalid. Points that write one
    element must write the same value, since they run in no fixed order.

    An *ordered* store has both operands, and is its nest's only store. The points of a row take
    effect in row-major order, and only its displacement moves it within a row. No two rows meet.
    """

    access: int
    value: int
    kind: StoreKind = StoreKind.WRITE
    operands: tuple[int, ...] = ()

    @property
    def is_partial_sum(self) -> bool:
        return self.kind is StoreKind.PARTIAL_SUM

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.value, *self.operands

    def renumbered(self, numbers: Mapping[int, int]) -> Store:
        operands = tuple(numbers[each] for each in self.operands)
        return Store(self.access, numbers[self.value], self.kind, operands)


def inputs_of(stores: Iterable[Store]) -> list[int]:
    """The instructions that those stores use."""
    return [number for store in stores for number in store.inputs]


Table = tuple[int, ...]


class Body(NamedTuple):
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    tables: tuple[Table, ...] = ()  # the entries that lookups choose from

    @property
    def pads(self) -> bool:
        """Whether it tests a coordinate against a limit, as it does to read under padding."""
        instructions, within = self.instructions, Opcode.WITHIN
        tested = (instructions[each.operands[0]] for each in instructions if each.op is within)
        return any(each.op is Opcode.INDEX for each in tested)

    @property
    def gathers(self) -> bool:
        """Whether the address of a load depends on data."""
        return any(each.op.has_access and len(each.operands) > 1 for each in self.instructions)

    @property
    def has_guarded_stores(self) -> bool:
        return any(store.operands for store in self.stores)

    @property
    def is_ordered(self) -> bool:
        """Whether it is a scatter whose points may meet: see `Store`."""
        return any(store.kind.is_ordered for store in self.stores)


class Access(NamedTuple):
    """The element `offset + sum(stride * coordinate)` of a buffer, counted in elements."""

    buffer: int
    dtype: DType
    offset: int
    strides: Shape
    # Of a guarded load: the tensor's first and last element, counted from `offset`.
    # Of an ordered store: its least and its greatest displacement.
    span: tuple[int, int] | None = None
    # Of a partial sum. That of the k-th run of so many rows lies `k * Nest.row_length` further on.
    rows_per_sum: int = 0


class Scalar(NamedTuple):
    identity: int  # keeps two numbers apart that happen to be equal in this call
    dtype: DType
    bits: int


class Check(NamedTuple):
    """What it means when a guarded store sets one of the bools in `STATUS`."""

    number: int  # among the plan's checks, and the offset of its store
    step: int  # its index in the plan
    detail: str  # the error's message


class NestKind(enum.Enum):
    """What runs a nest. Except in attention, the body says what is computed."""

    LOOPS = "loops"  # generated code, which may merge with other such nests and share their launch
    # Generated code for a large product, which takes in only an epilogue.
    # See `kernels/contraction.py`.
    CONTRACTION = "contraction"
    ATTENTION = "attention"  # a tiled kernel, which merges with nothing: see `kernels/attention.py`
    # Generated code round one rowwise instruction. See `kernels/rowwise.py`.
    SCAN = "scan"
    SORT = "sort"
    LIBRARY = "library"  # a BLAS, alone in its launch: see `kernels/products.py`


@frozen(slots=False)
class Nest:
    """A loop nest. No extent is 0 or 1, so a nest of one element has no axes.

    The last `reduced` axes make up a row, and the rest count the rows, which are independent.
    A value that no reduced axis moves exists once a row, as does the result of a reduction.

    A back end must read all that an element's stores need before it writes any of them, and must
    not read that element afterwards. That is what lets an output be an input.
    """

    extents: Shape
    reduced: int
    accesses: tuple[Access, ...]
    scalars: tuple[Scalar, ...]
    body: Body
    kind: NestKind = NestKind.LOOPS
    # Whether some of its axes walk a sliding window. The strides do not say so if none overlap.
    slides: bool = False
    checks: tuple[Check, ...] = ()  # one for each element of `STATUS` that it may set
    attention: Attention | None = None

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

    @cached_attribute
    def loads(self) -> tuple[Access, ...]:
        instructions, load = self.body.instructions, Opcode.LOAD
        return tuple(self.accesses[each.payload] for each in instructions if each.op is load)

    @cached_attribute
    def stores(self) -> tuple[Access, ...]:
        return tuple(self.accesses[store.access] for store in self.body.stores)

    @cached_attribute
    def rows_per_sum(self) -> int:
        """Of its partial sums, which all agree on it, or 0 if it has none."""
        return max((access.rows_per_sum for access in self.stores), default=0)

    @cached_attribute
    def is_irregular(self) -> bool:
        """Whether it slides, pads, gathers or scatters.

        No output of such a nest is ever one of its inputs, so it may write an element twice.
        """
        body = self.body
        scatters = any(len(store.operands) > 1 for store in body.stores)
        return self.slides or scatters or body.pads or body.gathers

    def axes_moving(self, value: int) -> set[int]:
        """The axes along which an instruction changes."""
        instructions = self.body.instructions
        used = (instructions[number] for number in needed(instructions, [value]))
        strides = (self.accesses[each.payload].strides for each in used if each.op.has_access)
        return {axis for each in strides for axis, stride in enumerate(each) if stride}

    def footprint(self, access: Access) -> int:
        """The bytes that an access touches."""
        if access.buffer in (POSITION, STATUS):
            return 0
        elements = reach = 1
        for extent, stride in zip(self.extents, access.strides):
            if stride:
                elements *= extent
                reach += (extent - 1) * abs(stride)
        if reach < elements and (self.is_irregular or self.kind is NestKind.LIBRARY):
            elements = reach
        return elements * access.dtype.itemsize

    @cached_attribute
    def bytes_moved(self) -> int:
        total = sum(
            math.prod(self.extents[axis] for axis in self.axes_moving(number)) * dtype.itemsize
            if len(operands) > 1
            else self.footprint(self.accesses[payload])
            for number, (op, dtype, operands, payload) in enumerate(self.body.instructions)
            if op is Opcode.LOAD
        )
        for store, access in zip(self.body.stores, self.stores):
            if len(store.operands) > 1:
                total += math.prod(self.extents) * access.dtype.itemsize
            else:
                copies = -(-self.rows // access.rows_per_sum) if store.is_partial_sum else 1
                total += copies * self.footprint(access)
        return total

    def with_axes(self, axes: Sequence[Axis], reduced: int) -> Nest:
        """The same nest over other axes."""
        own = [(extent, axis, 1) for axis, extent in enumerate(self.extents)]
        if reduced == self.reduced and list(axes) == own:
            return self
        # Most accesses of a large nest move alike.
        moved = {
            strides: tuple(0 if old is None else strides[old] * step for _, old, step in axes)
            for strides in {access.strides for access in self.accesses}
        }
        accesses = tuple(
            Access(buffer, dtype, offset, moved[strides], span, rows_per_sum)
            for buffer, dtype, offset, strides, span, rows_per_sum in self.accesses
        )
        extents = tuple(axis.extent for axis in axes)
        return evolve(self, extents=extents, reduced=reduced, accesses=accesses)

    def reversed(self, axes: Collection[int]) -> Nest:
        """The same nest, with those axes walked from their ends."""

        def turned(access: Access) -> Access:
            reach = sum(access.strides[axis] * (self.extents[axis] - 1) for axis in axes)
            strides = tuple(-each if n in axes else each for n, each in enumerate(access.strides))
            span = access.span and (access.span[0] - reach, access.span[1] - reach)
            return access._replace(offset=access.offset + reach, strides=strides, span=span)

        return evolve(self, accesses=tuple(map(turned, self.accesses)))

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
        sizes = list(map(self.footprint, self.accesses))
        for store in (each for each in self.body.stores if len(each.operands) > 1):
            sizes[store.access] = (
                math.prod(self.extents) * self.accesses[store.access].dtype.itemsize
            )

        def distance(axis: int) -> tuple[bool, int, int]:
            # A strided store costs more than a strided load, so it counts twice.
            contiguous = sum(
                sizes[number] * (2 if number in stored else 1)
                for number, access in enumerate(self.accesses)
                if access.strides[axis] == 1
            )
            travel = sum(abs(each.strides[axis]) * each.dtype.itemsize for each in self.accesses)
            return axis >= self.parallel, contiguous, -travel

        return self.collapsed(sorted(range(len(self.extents)), key=distance))


class Axis(NamedTuple):
    """A new axis that walks the axis `old` in steps of `step`, or nothing if `old` is None."""

    extent: int
    old: int | None
    step: int


def checks_of(nests: Iterable[Nest]) -> tuple[Check, ...]:
    return tuple(dict.fromkeys(check for nest in nests for check in nest.checks))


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


# Apart from its sign, the result of each is one of its operands.
_CHOOSING = frozenset(
    {Opcode.MAX, Opcode.MIN, Opcode.NEG, Opcode.ABS, Opcode.SELECT}
    | {Opcode.REDUCE_MAX, Opcode.REDUCE_MIN}
)


def is_exact(instructions: Sequence[Instruction], number: int, half: DType, depth: int = 4) -> bool:
    """Whether a float32 value is known to need no rounding to become that 16-bit float."""
    op, dtype, operands, payload = instructions[number]
    if op is Opcode.CONSTANT:
        return half.convert(dtype.from_bits(payload)) == dtype.from_bits(payload)
    if op in _CHOOSING and depth:
        chosen = operands[1:] if op is Opcode.SELECT else operands
        return all(is_exact(instructions, operand, half, depth - 1) for operand in chosen)
    widens = op is Opcode.CONVERT and instructions[operands[0]].dtype is half
    return widens or op is ROUNDINGS[half]


def is_never_positive(instructions: Sequence[Instruction], number: int) -> bool:
    """Whether a float is -|x|, or x less the largest x of its row."""
    op, _, operands, _ = instructions[number]
    if op is Opcode.SUB:
        return instructions[operands[1]][::2] == (Opcode.REDUCE_MAX, operands[:1])
    return op is Opcode.NEG and instructions[operands[0]].op is Opcode.ABS
