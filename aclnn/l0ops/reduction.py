"""Reductions. Each keeps the reduced axes, with extent 1."""

from __future__ import annotations

import math

from aclnn.dtypes import FLOAT64, INT64, promote
from aclnn.l0ops.graph import Node, Op, Reduce, Value, composite, constant, scalar, vjp_of
from aclnn.l0ops.movement import BROADCAST, broadcast_to, reshape
from aclnn.l0ops.pointwise import convert, equal, greater, less, widen
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

SUM = Reduce("Sum", Opcode.REDUCE_SUM)
MAX = Reduce("Max", Opcode.REDUCE_MAX)
MIN = Reduce("Min", Opcode.REDUCE_MIN)
PROD = Reduce("Prod", Opcode.REDUCE_PRODUCT, of_nothing=1)
ARGMAX = Reduce("ArgMax", Opcode.REDUCE_ARGMAX)
ARGMIN = Reduce("ArgMin", Opcode.REDUCE_ARGMIN)
ROW_GROUP_SUM = Op("RowGroupSum")


def reduced_shape(shape: Shape, dims: Shape) -> Shape:
    return tuple(1 if axis in dims else extent for axis, extent in enumerate(shape))


def reduced_count(x: Value, dims: Shape) -> int:
    return math.prod(x.shape[axis] for axis in dims)


def reduce(op: Reduce, x: Value, dims: Shape, *, divisible: bool = True) -> Value:
    """The primitive. The planner may compute it in parts, in two launches.

    It does that far less readily for one that is not `divisible`, whose kernel goes on to use it.
    """
    assert op.opcode.admits(x.dtype, [x.dtype]) and list(dims) == sorted(set(dims))
    shape = reduced_shape(x.shape, dims)
    if x.size == 0:
        return constant(op.of_nothing, shape, x.dtype)
    if shape == x.shape:
        return x
    return Value(Node(op, (x,), {"dims": dims, "divisible": divisible}), shape, x.dtype)


def reduce_to_index(op: Reduce, x: Value, indices: Value, dims: Shape) -> Value:
    """The element of `indices` where `x` is most extreme, or the lowest of several such."""
    assert op.opcode.admits(indices.dtype, [x.dtype, indices.dtype]) and x.shape == indices.shape
    shape = reduced_shape(x.shape, dims)
    if x.size == 0:
        return constant(op.of_nothing, shape, indices.dtype)
    if shape == x.shape:
        return indices
    # Its parts would each have to store a whole state, and a value holds one field.
    return Value(Node(op, (x, indices), {"dims": dims, "divisible": False}), shape, indices.dtype)


vjp_of(SUM)(lambda grad, out, x, **attrs: spread(grad, x))


@vjp_of(MAX)
@vjp_of(MIN)
def _extreme_vjp(grad: Value, out: Value, x: Value, *, dims: Shape, divisible: bool) -> Value:
    """Equal extremes share the gradient."""
    chosen = convert(equal(x, spread(out, x)), x.dtype)
    return spread(grad / reduce(SUM, chosen, dims, divisible=divisible), x) * chosen


def row_sum(x: Value, dims: Shape) -> Value:
    """A sum that the same kernel goes on to use, so only a very long one is computed in parts."""
    return reduce(SUM, x, dims, divisible=False)


def row_max(x: Value, dims: Shape) -> Value:
    return reduce(MAX, x, dims, divisible=False)


def row_mean(x: Value, dims: Shape) -> Value:
    total = row_sum(x, dims)
    return total / scalar(reduced_count(x, dims), total.shape, total.dtype)


def spread(statistic: Value, like: Value) -> Value:
    return broadcast_to(statistic, like.shape)


def row_group_sum(x: Value, leading: int, group: int) -> Value:
    """Partial sums over the `leading` axes: one for each `group` rows, grouped in any way."""
    parts = -(-math.prod(x.shape[:leading]) // group)
    node = Node(ROW_GROUP_SUM, (x,), {"leading": leading, "group": group})
    return Value(node, (parts, *x.shape[leading:]), x.dtype)


@composite("ReduceSum")
def reduce_sum(x: Value, *, dims: Shape) -> Value:
    return convert(reduce(SUM, widen(x), dims), x.dtype)


vjp_of(reduce_sum, any_dtype=True)(lambda grad, out, x, dims: spread(grad, x))


def sum_to(x: Value, shape: Shape) -> Value:
    """The transpose of a broadcast from `shape`."""
    padded = (1,) * (x.rank - len(shape)) + shape
    dims = tuple(axis for axis, extent in enumerate(padded) if extent != x.shape[axis])
    return reshape(reduce_sum(x, dims=dims) if dims else x, shape)


@vjp_of(BROADCAST, any_dtype=True)
def _broadcast_vjp(grad: Value, out: Value, x: Value, *, shape: Shape) -> Value:
    return sum_to(convert(grad, promote(grad.dtype, x.dtype)), x.shape)


@composite("ReduceMax")
def reduce_max(x: Value, *, dims: Shape) -> Value:
    return convert(reduce(MAX, widen(x), dims), x.dtype)


@composite("ReduceMin")
def reduce_min(x: Value, *, dims: Shape) -> Value:
    return convert(reduce(MIN, widen(x), dims), x.dtype)


@composite("ReduceMean")
def reduce_mean(x: Value, *, dims: Shape) -> Value:
    if not x.dtype.is_float:
        return convert(_integer_mean(convert(x, INT64), dims), x.dtype)
    total = reduce(SUM, widen(x), dims)
    return convert(total / scalar(reduced_count(x, dims), total.shape, total.dtype), x.dtype)


def _integer_mean(x: Value, dims: Shape) -> Value:
    """Exact and truncated, even where the sum wraps: float64 estimates it, and integers mend it."""
    wrapped = reduce(SUM, x, dims)
    count = scalar(reduced_count(x, dims), wrapped.shape, INT64)

    def quotient(dividend: Value) -> Value:
        return convert(convert(dividend, FLOAT64) / convert(count, FLOAT64), INT64)

    estimate = quotient(reduce(SUM, convert(x, FLOAT64), dims))
    mean = estimate + quotient(wrapped - estimate * count)
    remainder = wrapped - mean * count
    too_high = less(remainder, 0) * greater(mean, 0)
    too_low = greater(remainder, 0) * less(mean, 0)
    return mean - convert(too_high, INT64) + convert(too_low, INT64)
