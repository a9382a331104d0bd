"""Ops that know where an element is, or go to where their data says."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import INT32, INT64, DType
from aclnn.l0ops.graph import Elementwise, Leaf, Node, Op, Value, composite, elementwise
from aclnn.layout import Shape

POSITION = Leaf("Position")
GATHER = Op("Gather")
LOOKUP = Elementwise("Lookup", "lookup")
SHIFT_RIGHT = Elementwise("ArithmeticRightShift", "shift_right")


def position(shape: Shape, axis: int, dtype: DType) -> Value:
    """Each element's own coordinate along `axis`. It belongs inside a composite."""
    assert dtype in (INT32, INT64) and shape[axis] <= dtype.highest
    return Value(Node(POSITION, (), {"axis": axis}), shape, dtype)


def index_dtype(limit: int) -> DType:
    """The type for coordinates up to `limit`. The narrow one takes half the registers."""
    return INT32 if limit <= INT32.highest else INT64


def gather(table: Value, indices: Value, *, checked: bool) -> Value:
    """Rows of `table`, and zeros for an index outside it, which a `checked` gather reports."""
    assert table.rank == 2 and indices.dtype in (INT32, INT64)
    node = Node(GATHER, (table, indices), {"checked": checked})
    return Value(node, (*indices.shape, table.shape[1]), table.dtype)


@composite("GatherV2")
def gather_rows(table: Value, indices: Value, *, checked: bool = True) -> Value:
    return gather(table, indices, checked=checked)


def lookup(index: Value, entries: Sequence[int], dtype: DType) -> Value:
    """`entries[index]`, for an index known to lie in range. The entries go into the kernel."""
    assert not index.dtype.is_float and not dtype.is_float
    return Value(Node(LOOKUP, (index,), {"entries": tuple(entries)}), index.shape, dtype)


def shift_right(x: Value, amount: Value | int) -> Value:
    """The floor of `x / 2**amount`, for an amount below the type's width in bits."""
    assert not x.dtype.is_float
    return elementwise(SHIFT_RIGHT, x, amount)
