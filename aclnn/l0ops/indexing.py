"""Ops that know where an element is, or go to where their data says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aclnn.dtypes import INT32, INT64, DType
from aclnn.l0ops.graph import Elementwise, Leaf, Node, Op, Value, elementwise
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

POSITION = Leaf("Position")
GATHER = Op("Gather")
LOOKUP = Elementwise("Lookup", Opcode.LOOKUP)
SHIFT_RIGHT = Elementwise("ArithmeticRightShift", Opcode.SHIFT_RIGHT)


class Places(NamedTuple):
    """How index tensors choose elements of a tensor.

    An index has the first axes of `shape`, and may have extent 1 along any of them.
    """

    shape: Shape  # of the chosen elements
    dims: tuple[int | None, ...]  # for each of those axes, the tensor's axis that it walks, if any
    indexed: Shape  # the tensor's other axes, one for each index

    @staticmethod
    def along(shape: Shape, dim: int) -> Places:
        """One index takes the place of an axis."""
        return Places(shape, tuple(None if n == dim else n for n in range(len(shape))), (dim,))


def position(shape: Shape, axis: int, dtype: DType) -> Value:
    """Each element's own coordinate along `axis`. It belongs inside a composite."""
    assert dtype in (INT32, INT64) and shape[axis] <= dtype.highest
    return Value(Node(POSITION, (), {"axis": axis}), shape, dtype)


def index_dtype(limit: int) -> DType:
    """The type for coordinates up to `limit`. The narrow one takes half the registers."""
    return INT32 if limit <= INT32.highest else INT64


def gather(table: Value, indices: Value, *, in_range: bool = False) -> Value:
    """Entries along the first axis of `table`, and zeros for an index outside it.

    `in_range` promises that none is outside.
    """
    return gather_at(table, [indices], rows_at(table.shape, indices), in_range=in_range)


def rows_at(table: Shape, indices: Value) -> Places:
    dims = *[None] * indices.rank, *range(1, len(table))
    return Places((*indices.shape, *table[1:]), dims, (0,))


def gather_at(
    x: Value,
    indices: Sequence[Value],
    places: Places,
    *,
    in_range: bool = False,
    resamples: bool = False,
) -> Value:
    """The primitive. If it `resamples` a map, the result's axes lie in memory as the map's do."""
    assert all(each.dtype in (INT32, INT64) for each in indices)
    attrs = {"dims": places.dims, "indexed": places.indexed}
    flags = {"in_range": in_range, "resamples": resamples}
    return Value(Node(GATHER, (x, *indices), attrs | flags), places.shape, x.dtype)


def lookup(index: Value, entries: Sequence[int], dtype: DType) -> Value:
    """`entries[index]`, for an index known to lie in range."""
    assert not index.dtype.is_float and not dtype.is_float
    return Value(Node(LOOKUP, (index,), {"entries": tuple(entries)}), index.shape, dtype)


def shift_right(x: Value, amount: Value | int) -> Value:
    """The floor of `x / 2**amount`, for an amount below the type's width in bits."""
    assert not x.dtype.is_float
    return elementwise(SHIFT_RIGHT, x, amount)
