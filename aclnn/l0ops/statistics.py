"""Reductions that are formulas: truth, the places of extremes, variances and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.dtypes import FLOAT64, INT64, DType, Number
from aclnn.l0ops.activation import rounded_once
from aclnn.l0ops.arithmetic import power_of
from aclnn.l0ops.graph import Reduce, Value, composite, scalar, vjp_of, with_vjp
from aclnn.l0ops.indexing import index_dtype, position
from aclnn.l0ops.maths import is_finite, sign
from aclnn.l0ops.movement import broadcast_to, reshape, strided_slice
from aclnn.l0ops.pointwise import (
    absolute,
    convert,
    equal,
    exp,
    log,
    maximum,
    not_equal,
    select,
    sqrt,
    widen,
)
from aclnn.l0ops.reduction import (
    MAX,
    MIN,
    PROD,
    SUM,
    reduce,
    reduced_count,
    row_max,
    row_sum,
    spread,
)
from aclnn.l0ops.variables import derived
from aclnn.layout import Shape


@composite("ReduceAny")
def reduce_any(x: Value, *, dims: Shape) -> Value:
    return reduce(SUM, not_equal(x, 0), dims)


@composite("ReduceAll")
def reduce_all(x: Value, *, dims: Shape) -> Value:
    return reduce(PROD, not_equal(x, 0), dims)


def _places(x: Value, dims: Shape) -> Value:
    """Each element's place among those that are reduced with it, in row-major order."""
    count = reduced_count(x, dims)
    shape = tuple(extent if axis in dims else 1 for axis, extent in enumerate(x.shape))
    return broadcast_to(reshape(position((count,), 0, index_dtype(count)), shape), x.shape)


def _extreme(op: Reduce, x: Value, dims: Shape) -> Sequence[Value]:
    """Two plain passes take half the time of one that carries an index along."""
    wide, places = widen(x), _places(x, dims)
    value = reduce(op, wide, dims, divisible=False)
    is_extreme = equal(wide, spread(value, x)) + not_equal(wide, wide)
    place = reduce(MIN, select(is_extreme, places, places.dtype.highest), dims, divisible=False)
    return convert(value, x.dtype), convert(place, INT64)


@composite("ArgMaxWithValue")
def largest(x: Value, *, dims: Shape) -> Sequence[Value]:
    return _extreme(MAX, x, dims)


@composite("ArgMinWithValue")
def smallest(x: Value, *, dims: Shape) -> Sequence[Value]:
    return _extreme(MIN, x, dims)


@composite("ExtremeGrad")
def _at_place(grad: Value, place: Value, x: Value, *, dims: Shape) -> Value:
    places = _places(x, dims)
    return select(equal(places, spread(convert(place, places.dtype), x)), spread(grad, x), 0)


for _step in (largest, smallest):
    vjp_of(_step, several=True)(
        lambda grads, outs, x, dims: _at_place(grads[0], outs[1], x, dims=dims)
    )


def _divided(x: Value, by: Number) -> Value:
    return x / scalar(by, x.shape, x.dtype)


def moments(x: Value, dims: Shape, dtype: DType) -> tuple[Value, Value]:
    """The mean, and the sum of the squared distances from it, computed in `dtype`.

    They are summed around a point near the data. With twice the digits any element will do, so
    one pass is enough.
    """
    terms, count = convert(x, dtype), reduced_count(x, dims)
    if dtype is FLOAT64 and x.dtype is not FLOAT64 and count:
        firsts = [range(1 if axis in dims else n) for axis, n in enumerate(x.shape)]
        near = strided_slice(terms, firsts)
    else:
        near = _divided(reduce(SUM, terms, dims), count)
    # The results do not depend on the point, so it gets no gradient.
    near = with_vjp(select(is_finite(near), near, 0), [terms], lambda *_: None)
    offsets = terms - spread(near, x)
    total, squares = reduce(SUM, offsets, dims), reduce(SUM, offsets * offsets, dims)
    residue = _divided(total, count)
    return near + residue, maximum(squares - total * residue, 0)


def _zero_at_zero(result: Value, x: Value) -> Value:
    return select(equal(x, 0), 0, result)


def _variance(x: Value, dims: Shape, correction: Number, dtype: DType) -> tuple[Value, Value]:
    (mean, squares), count = moments(x, dims, dtype), reduced_count(x, dims)
    return _divided(squares, derived(lambda lost: max(0, count - lost), correction)), mean


@composite("ReduceVar")
def var_mean(x: Value, *, dims: Shape, correction: Number, dtype: DType) -> Sequence[Value]:
    return [convert(each, x.dtype) for each in _variance(x, dims, correction, dtype)]


@composite("ReduceStd")
def std(x: Value, *, dims: Shape, correction: Number, dtype: DType) -> Value:
    """Its gradient is 0 where all the elements are equal."""
    variance, _ = _variance(x, dims, correction, dtype)
    root = with_vjp(sqrt(variance), [variance], lambda g, v: _zero_at_zero(g / (2 * sqrt(v)), v))
    return convert(root, x.dtype)


@rounded_once("ReduceLogSumExp")
def log_sum_exp(x: Value, *, dims: Shape) -> Value:
    most = row_max(x, dims)
    result = log(row_sum(exp(x - spread(most, x)), dims)) + most
    return select(equal(absolute(most), math.inf), most, result)


vjp_of(log_sum_exp, widens=True)(
    lambda grad, out, x, dims: spread(grad, x) * exp(x - spread(out, x))
)


@rounded_once("LpNormV2")
def vector_norm(x: Value, *, dims: Shape, order: Number) -> Value:
    if order == 2:
        return sqrt(reduce(SUM, x * x, dims))
    if order == 0:
        return reduce(SUM, convert(not_equal(x, 0), x.dtype), dims)
    if order in (math.inf, -math.inf):
        return reduce(MAX if order > 0 else MIN, absolute(x), dims)
    total = reduce(SUM, power_of(absolute(x), exponent=order), dims)
    return power_of(total, exponent=derived(lambda each: 1 / (each or 1), order))


@vjp_of(vector_norm, widens=True)
def _norm_vjp(grad: Value, out: Value, x: Value, *, dims: Shape, order: Number) -> Value | None:
    """As in PyTorch, it is 0 at an element or a norm of 0, and equal extremes share it."""
    if order == 0:
        return None
    if order == 1:
        return spread(grad, x) * sign(x)
    if order == 2:
        return x * spread(_zero_at_zero(grad / out, out), x)
    if order in (math.inf, -math.inf):
        chosen = convert(equal(absolute(x), spread(out, x)) + not_equal(x, x), x.dtype)
        return spread(grad / reduce(SUM, chosen, dims), x) * chosen * sign(x)
    slope = power_of(absolute(x) / spread(out, x), exponent=order - 1) * sign(x)
    return _zero_at_zero(_zero_at_zero(spread(grad, x) * slope, x), spread(out, x))
