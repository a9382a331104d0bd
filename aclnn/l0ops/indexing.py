"""Ops that know where an element is, or go to where their data says."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from aclnn.dtypes import BOOL, INT32, INT64, DType
from aclnn.l0ops.bounds import WITHIN, Bound, bounds_of
from aclnn.l0ops.graph import (
    Elementwise,
    Leaf,
    Node,
    Op,
    Value,
    composite,
    constant,
    elementwise,
    scalar,
    vjp_of,
)
from aclnn.l0ops.movement import broadcast_to, narrow, reshape
from aclnn.l0ops.pointwise import clip, convert, equal, less, select, widen
from aclnn.l0ops.reduction import SUM, reduce, row_max
from aclnn.l0ops.windows import pad
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

POSITION = Leaf("Position")
GATHER = Op("Gather")
LOOKUP = Elementwise("Lookup", Opcode.LOOKUP)
SHIFT_RIGHT = Elementwise("ArithmeticRightShift", Opcode.SHIFT_RIGHT)

# How many rows each pass of `gather_grad` adds up. Longer passes mean fewer launches.
CHAIN_STEPS = 8


def position(shape: Shape, axis: int, dtype: DType) -> Value:
    """Each element's own coordinate along `axis`. It belongs inside a composite."""
    assert dtype in (INT32, INT64) and shape[axis] <= dtype.highest
    return Value(Node(POSITION, (), {"axis": axis}), shape, dtype)


def index_dtype(limit: int) -> DType:
    """The type for coordinates up to `limit`. The narrow one takes half the registers."""
    return INT32 if limit <= INT32.highest else INT64


def gather(table: Value, indices: Value, *, in_range: bool = False) -> Value:
    """Entries along the first axis of `table`, and zeros for an index outside it.

    `in_range` promises that none is outside. Only a plain one from a matrix has a gradient.
    """
    assert table.rank >= 2 and indices.dtype in (INT32, INT64)
    node = Node(GATHER, (table, indices), {"in_range": True} if in_range else {})
    return Value(node, (*indices.shape, *table.shape[1:]), table.dtype)


@composite("GatherV2")
def gather_rows(table: Value, indices: Value, *, checked: bool = True) -> Value:
    """An index outside the table gives zeros, and an error if the step is `checked`."""
    return gather(table, indices)


@composite("GatherV2Grad")
def gather_grad(grad: Value, indices: Value, *, rows: int, checked: bool = True) -> Value:
    """For each of the table's `rows`, the sum of the rows of `grad` that were read from it.

    It only gathers, so the sums repeat exactly, and an infinity stays in its own row. Within a
    block of indices, each links to the last equal one before it. Every pass adds along the links
    and then lengthens them, until the last of each chain holds the whole chain's sum.
    """
    count, width = indices.size, grad.shape[-1]
    length, passes = _blocks(count, rows, width)
    blocks = -(-count // length)
    dtype = index_dtype(max(rows, count + length))
    keys = reshape(indices, (count,))
    if keys.dtype.itemsize > dtype.itemsize:
        keys = clip(keys, -1, scalar(rows, keys.shape, keys.dtype))
    keys = reshape(
        pad(convert(keys, dtype), [(0, blocks * length - count)], -1), (blocks, 1, length)
    )

    def last_match(wanted: Value, *, earlier: bool) -> Value:
        """Its place among all the indices, from 1. No match gives 0, as a gather from -1 does."""
        shape = wanted.shape
        place = position(shape, 2, dtype)
        matches = equal(broadcast_to(keys, shape), wanted)
        if earlier:
            matches *= less(place, position(shape, 1, dtype))
        last = reshape(row_max(select(matches, place, -1), (2,)), shape[:2])
        first = position(last.shape, 0, dtype) * scalar(length, last.shape, dtype)
        return select(less(last, 0), 0, first + last + 1)

    def at(table: Value, places: Value) -> Value:
        return gather(table, places - 1)

    own = broadcast_to(reshape(keys, (blocks, length, 1)), (blocks, length, length))
    link = narrow(reshape(last_match(own, earlier=True), (keys.size,)), 0, 0, count)
    sums = reshape(widen(grad), (count, width))
    for _ in range(passes):
        links, table = reshape(link, (count, 1)), sums
        for _ in range(min(CHAIN_STEPS, length) - 1):
            sums, link = sums + at(table, link), reshape(at(links, link), (count,))
    ends = last_match(position((blocks, rows, length), 1, dtype), earlier=False)
    return convert(reshape(reduce(SUM, at(sums, ends), (0,)), (rows, width)), grad.dtype)


def _blocks(count: int, rows: int, width: int) -> tuple[int, int]:
    """The length of block that takes the least work, and how many passes that needs."""

    def work(choice: tuple[int, int]) -> int:
        length, passes = choice
        return count * (length + passes * CHAIN_STEPS * width) + -(-count // length) * rows * width

    choices = [(1, 0)]
    while choices[-1][0] < count:
        choices.append((min(choices[-1][0] * CHAIN_STEPS, count), len(choices)))
    return min(choices, key=work)


def _index_bounds(indices: Value, rows: int, checked: bool = True) -> list[Bound]:
    rule = f"must each name one of the table's {rows} rows"
    return [Bound(indices, rows, "indices", rule)] if checked else []


bounds_of(
    gather_rows, lambda table, indices, **mode: _index_bounds(indices, table.shape[0], **mode)
)
bounds_of(gather_grad, lambda grad, indices, **attrs: _index_bounds(indices, **attrs))


@vjp_of(gather_rows)
def _gather_vjp(grad: Value, out: Value, table: Value, indices: Value, **mode: bool) -> Value:
    return gather_grad(grad, indices, rows=table.shape[0], **mode)


vjp_of(GATHER)(functools.partial(_gather_vjp, checked=False))
vjp_of(gather_grad)(lambda grad, out, x, indices, rows, **mode: gather_rows(grad, indices, **mode))


@composite("FlatIndex")
def flat_index(*indices: Value, extents: Shape) -> Value:
    """The row-major position, or -1 outside. A negative index counts from the end of its axis."""
    shape = indices[0].shape
    flat, inside = constant(0, shape, INT64), constant(True, shape, BOOL)
    for index, extent in zip(indices, extents):
        index, size = convert(index, INT64), scalar(extent, shape, INT64)
        index = select(less(index, 0), index + size, index)
        flat, inside = flat * size + index, inside * elementwise(WITHIN, index, size, dtype=BOOL)
    return select(inside, flat, -1)


def lookup(index: Value, entries: Sequence[int], dtype: DType) -> Value:
    """`entries[index]`, for an index known to lie in range. The entries go into the kernel."""
    assert not index.dtype.is_float and not dtype.is_float
    return Value(Node(LOOKUP, (index,), {"entries": tuple(entries)}), index.shape, dtype)


def shift_right(x: Value, amount: Value | int) -> Value:
    """The floor of `x / 2**amount`, for an amount below the type's width in bits."""
    assert not x.dtype.is_float
    return elementwise(SHIFT_RIGHT, x, amount)
