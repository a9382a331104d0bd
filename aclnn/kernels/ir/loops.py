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
    product                     a mul that the sum over it may contract into an fma
    shift_right                 arithmetic, by less than the type's width
    lookup                      the entry of `lookup_entries` that its operand names
    tabulated                   only the CPU's schedule makes it: see `cpu/tabulation.py`
    index                       the value, int32 or int64, of the access `payload` to `POSITION`
    within                      (integer, limit): whether 0 <= integer < limit
    fails                       the negation of its bool operand. Only a `Nest.check` has it

A load may have operands: a bool guard, and after that an int64 number of elements to add to its
address. Where the guard is false the address may be invalid, and the value is unspecified.

Only the first three rows ever see a 16-bit float, and `convert` pairs one with float32, or
narrows float64 to it in one rounding.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from aclnn.dtypes import DType
from aclnn.layout import Shape

REDUCTIONS = frozenset({"reduce_sum", "reduce_max"})
TRANSCENDENTAL = frozenset({"exp", "log", "tanh", "erf", "normal_cdf", "sin", "cos", "pow"})
# The buffer of an access that is a coordinate, and no memory. Its items count as one byte each.
POSITION = -1
# The buffer of the store by which a check reports. The runtime owns that memory.
STATUS = -2
# The largest window that a back end is expected to unroll.
MAX_TAPS = 64
_COSTS = {
    "constant": 0,
    "scalar": 0,
    "div": 6,
    "sqrt": 6,
    "rsqrt": 12,
    "round_bfloat16": 5,
    "lookup": 4,
    "tabulated": 12,
}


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


def lookup_payload(entries: Sequence[int], dtype: DType) -> int:
    """The entries' bytes, and a last one of 1 that keeps their number."""
    data = b"".join(dtype.to_bits(each).to_bytes(dtype.itemsize, "little") for each in entries)
    return int.from_bytes(data + b"\x01", "little")


def lookup_entries(instruction: Instruction) -> tuple[int, ...]:
    _, dtype, _, payload = instruction
    bits = 8 * dtype.itemsize
    shifts = range(0, payload.bit_length() - 1, bits)
    return tuple(int(dtype.from_bits(payload >> shift & (1 << bits) - 1)) for shift in shifts)


class Store(NamedTuple):
    access: int
    value: int
    # Rather than overwrite, sum the value over a group of rows: see `Nest.group`.
    accumulates: bool = False


class Body(NamedTuple):
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @property
    def reports(self) -> bool:
        """Whether it is the body of a check."""
        return self.instructions[self.stores[0].value].op == "fails"


class Access(NamedTuple):
    """The element `offset + sum(stride * coordinate)` of a buffer, counted in elements."""

    buffer: int
    dtype: DType
    offset: int
    strides: Shape
    # Of a guarded load: the tensor's first and last element, counted from `offset`.
    span: tuple[int, int] | None = None


class Scalar(NamedTuple):
    identity: int  # keeps two numbers apart that happen to be equal in this call
    dtype: DType
    bits: int


class Check(NamedTuple):
    """What it means when a nest reports."""

    number: int  # among the plan's checks, and the offset of its store
    step: int  # its index in the plan
    detail: str  # the error's message


@frozen
class Nest:
    """A loop nest. No extent is 0 or 1, so a nest of one element has no axes.

    The last `reduced` axes make up a row, and the rest count the rows, which are independent.
    A value that no reduced axis moves exists once a row, as does the result of a reduction.

    A back end must read all that an element's stores need before it writes any of them, and must
    not read that element afterwards. That is what lets an output be an input.

    With a `group`, rows are numbered in row-major order, and an accumulating store writes the sum
    over rows [k * group, (k + 1) * group) at its address plus `k * row_length`.

    A nest with `windows` pads, slides or gathers. No output of its is ever one of its inputs, so it
    may write an element twice. A `library` nest is a matrix product: see `products.py`.

    A nest with a `check` is a map with one store, to `STATUS`. It writes only where the value is
    true, and what it writes is the back end's choice.
    """

    extents: Shape
    reduced: int
    accesses: tuple[Access, ...]
    scalars: tuple[Scalar, ...]
    body: Body
    group: int = 0
    windows: bool = False
    library: bool = False
    check: Check | None = None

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
        if access.buffer in (POSITION, STATUS):
            return 0
        moves = [(extent, stride) for extent, stride in zip(self.extents, access.strides) if stride]
        elements = math.prod(extent for extent, _ in moves)
        if self.windows:
            elements = min(elements, 1 + sum((extent - 1) * abs(step) for extent, step in moves))
        return elements * access.dtype.itemsize

    @property
    def bytes_moved(self) -> int:
        total = sum(
            math.prod(self.extents) * dtype.itemsize
            if len(operands) > 1
            else self.footprint(self.accesses[payload])
            for op, dtype, operands, payload in self.body.instructions
            if op == "load"
        )
        for store in self.body.stores:
            copies = -(-self.rows // self.group) if store.accumulates else 1
            total += copies * self.footprint(self.accesses[store.access])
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
            Access(buffer, dtype, offset, moved[strides], span)
            for buffer, dtype, offset, strides, span in self.accesses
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


class Axis(NamedTuple):
    """A new axis that walks the axis `old` in steps of `step`, or nothing if `old` is None."""

    extent: int
    old: int | None
    step: int


def checks_of(nests: Iterable[Nest]) -> tuple[Check, ...]:
    return tuple(dict.fromkeys(nest.check for nest in nests if nest.check))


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
    if op in ("max", "min", "neg", "abs", "select", "reduce_max") and depth:
        chosen = operands[1:] if op == "select" else operands
        return all(is_exact(instructions, operand, half, depth - 1) for operand in chosen)
    return op == f"round_{half}" or (op == "convert" and instructions[operands[0]].dtype is half)


def is_never_positive(instructions: Sequence[Instruction], number: int) -> bool:
    """Whether a float is -|x|, or x less the largest x of its row."""
    op, _, operands, _ = instructions[number]
    if op == "sub":
        return instructions[operands[1]][::2] == ("reduce_max", operands[:1])
    return op == "neg" and instructions[operands[0]].op == "abs"
