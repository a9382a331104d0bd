"""Sorting, and searching what is sorted.

The primitive sorts 64-bit words along the last axis. Each word has a key above an element's place,
so no two are equal and ties go to the lowest index, whichever way a back end sorts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import INT32, INT64
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import (
    Elementwise,
    Node,
    Rowwise,
    Value,
    composite,
    constant,
    elementwise,
    scalar,
    vjp_of,
)
from aclnn.l0ops.indexing import Places, gather_at, index_dtype, position, shift_right
from aclnn.l0ops.integers import BIT_AND
from aclnn.l0ops.movement import narrow, transpose
from aclnn.l0ops.pointwise import (
    convert,
    greater,
    greater_equal,
    less,
    minimum,
    not_equal,
    select,
    widen,
)
from aclnn.l0ops.reduction import spread
from aclnn.l0ops.scatters import put_add
from aclnn.layout import with_extent
from aclnn.opcodes import Opcode

SORT = Rowwise("SortWords", Opcode.SORT)
MERGE = Rowwise("MergeWords", Opcode.MERGE)
BITS = Elementwise("Bitcast", Opcode.BITS)

# A place has 31 bits of its word.
MAX_SORTED_EXTENT = 2**31 - 1


def sort_words(words: Value, keep: int, op: Rowwise = SORT) -> Value:
    """The `keep` smallest of each row, in order."""
    last = words.rank - 1
    if not (words.size and keep) or words.shape[last] == 1:
        return narrow(words, last, 0, keep)
    return Value(Node(op, (words,), {"dim": last}), with_extent(words.shape, last, keep), INT64)


def _low_bits(x: Value, count: int) -> Value:
    return elementwise(BIT_AND, x, 2**count - 1)


def _along(x: Value, places: Value, dim: int) -> Value:
    return gather_at(x, [places], Places.along(places.shape, dim), in_range=True)


def _keys(x: Value) -> Value:
    """Integers in the order of `x`. The zeros are equal, and so are NaNs, which come last."""
    dtype = INT64 if x.dtype.itemsize == 8 else INT32
    if not x.dtype.is_float:
        return convert(x, dtype)
    x = widen(x)
    bits = elementwise(BITS, x, dtype=dtype)
    return select(not_equal(x, x), dtype.highest, select(less(bits, 0), dtype.lowest - bits, bits))


def _order_by_half(keys: Value, keep: int) -> Value:
    """The places of the `keep` lowest of keys that fit in 32 bits."""
    words = convert(keys, INT64) * 2**32 + position(keys.shape, keys.rank - 1, INT64)
    return _low_bits(sort_words(words, keep), 31)


def _order(keys: Value, keep: int) -> Value:
    """A key of 64 bits leaves no room for a place, so it is sorted by one half at a time."""
    if keys.dtype is INT32:
        return _order_by_half(keys, keep)
    last, high, low = keys.rank - 1, shift_right(keys, 32), _low_bits(keys, 32)
    if keep == keys.shape[last]:
        by_low = _order_by_half(low - 2**31, keep)
        return _along(by_low, _order_by_half(_along(high, by_low, last), keep), last)
    # The high half alone decides who is kept, except among those that share the last one's.
    bar = _along(keys, narrow(_order_by_half(high, keep), last, keep - 1, 1), last)
    bar, place = spread(shift_right(bar, 32), keys), position(keys.shape, last, INT64)
    rank = select(less(high, bar), -1, low) * 2**31 + place
    kept = _low_bits(sort_words(select(greater(high, bar), INT64.highest, rank), keep), 31)
    return _along(kept, _order(_along(keys, kept, last), keep), last)


def _first_in_order(x: Value, *, dim: int, keep: int, descending: bool) -> Sequence[Value]:
    """The first `keep` elements along `dim`, and where they were."""
    if not (x.size and keep):
        return [constant(0, with_extent(x.shape, dim, keep), each) for each in (x.dtype, INT64)]
    swapped = list(range(x.rank))
    swapped[dim], swapped[-1] = swapped[-1], dim
    keys = _keys(transpose(x, tuple(swapped)))
    places = transpose(_order(-1 - keys if descending else keys, keep), tuple(swapped))
    return _along(x, places, dim), places


sort = composite("Sort")(_first_in_order)
top_k = composite("TopKV2")(_first_in_order)


@vjp_of(sort, several=True)
@vjp_of(top_k, several=True)
def _order_vjp(grads: Sequence[Value], outs: Sequence[Value], x: Value, **attrs: Any) -> Value:
    places = Places.along(outs[1].shape, attrs["dim"])
    return put_add(constant(0, x.shape, x.dtype), grads[0], outs[1], places=places)


@composite("SearchSorted")
def search(sequence: Value, x: Value, sorter: Value | None, *, right: bool) -> Value:
    """PyTorch's bisection step for step, so that the two agree on NaN too.

    `sequence` is one row, or has a row for each of `x`.
    """
    last, length = sequence.rank - 1, sequence.shape[-1]
    if sorter is not None:
        sequence = gather_at(sequence, [sorter], Places.along(sequence.shape, last))
    places = Places.along(x.shape, last) if last else Places(x.shape, (None,) * x.rank, (0,))
    dtype = index_dtype(2 * length)
    start, end = constant(0, x.shape, dtype), scalar(length, x.shape, dtype)
    for steps_left in reversed(range(length.bit_length())):
        # Only the last step may find nothing between the two.
        middle = shift_right(start + end, 1)
        found = gather_at(sequence, [middle], places, in_range=steps_left > 0)
        is_past = (greater if right else greater_equal)(convert(found, x.dtype), x)
        after = middle + 1 if steps_left else minimum(middle + 1, end)
        start, end = select(is_past, start, after), select(is_past, middle, end)
    return convert(start, INT64)


def _sorter_bounds(sequence: Value, x: Value, *sorter: Value, right: bool) -> list[Bound]:
    length = sequence.shape[-1]
    return [Bound(each, length, "sorter", f"must lie within a row of {length}") for each in sorter]


bounds_of(search, _sorter_bounds)
