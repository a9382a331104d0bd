"""Convolutions of maps with two or three axes, as products over windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.dtypes import DType, promote
from aclnn.l0ops.graph import Value, composite, constant, vjp_of, with_vjp
from aclnn.l0ops.movement import broadcast_to, reshape, transpose
from aclnn.l0ops.phases import transposed_sums
from aclnn.l0ops.pointwise import convert, widen
from aclnn.l0ops.pooling import over_taps
from aclnn.l0ops.products import dot, in_one_dtype, matmul
from aclnn.l0ops.reduction import row_sum, spread, sum_to
from aclnn.l0ops.windows import Window, fold, im2col, unfold
from aclnn.layout import Shape

Step = Callable[..., Value]
Gradients = Sequence[Value | None]


def _step(name: str, rule: Callable[..., Gradients]) -> Callable[[Step], Step]:
    """A composite with its gradient rule, whose name says how many axes its windows have."""

    def decorate(body: Step) -> Step:
        steps = {rank: composite(name.format(rank))(body) for rank in (2, 3)}
        for step in steps.values():
            vjp_of(step, any_dtype=True)(rule)

        @functools.wraps(body)
        def call(*inputs: Value | None, **attrs: Any) -> Value:
            return steps[len(attrs["windows"])](*inputs, **attrs)

        return call

    return decorate


def output_shape(x: Value, weight: Value, windows: Sequence[Window]) -> Shape:
    counts = (each.count(extent) for each, extent in zip(windows, x.shape[2:]))
    return x.shape[0], weight.shape[0], *counts


def _is_depthwise(weight: Shape, groups: int) -> bool:
    """Such a convolution is too shallow for tiles of sums, and is unrolled like a pool."""
    return weight[1] == 1 and groups > 1 and len(weight) == 4


def _per_channel(x: Value) -> Shape:
    return x.shape[1], *(1,) * (x.rank - 2)


def with_bias(total: Value, bias: Value | None) -> Value:
    if bias is None:
        return total
    shaped = reshape(convert(bias, total.dtype), _per_channel(total))
    return total + broadcast_to(shaped, total.shape)


def bias_grad(grad: Value, dtype: DType) -> Value:
    terms = convert(grad, promote(grad.dtype, dtype))
    return reshape(sum_to(terms, _per_channel(grad)), grad.shape[1:2])


def _convolved(x: Value, weight: Value, **how: Any) -> Value:
    x, weight = in_one_dtype(x, weight)
    return convolve(x, weight, None, dtype=x.dtype, **how)


def _gradients(grad: Value, x: Value, weight: Value, **how: Any) -> Gradients:
    if x.size == 0 or weight.size == 0:
        return None, None
    return (
        input_grad(*in_one_dtype(grad, weight), shape=x.shape, **how),
        filter_grad(*in_one_dtype(grad, x), shape=weight.shape, **how),
    )


def _convolve_vjp(
    grad: Value, out: Value, x: Value, weight: Value, bias: Value | None, dtype: DType, **how: Any
) -> Gradients:
    return *_gradients(grad, x, weight, **how), bias and bias_grad(grad, bias.dtype)


@_step("Conv{}D", _convolve_vjp)
def convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    windows: Sequence[Window],
    groups: int,
    dtype: DType,
) -> Value:
    """The bias is added to the unrounded sums, and the result is rounded once, to `dtype`."""
    shape = output_shape(x, weight, windows)
    if 0 in shape or weight.size == 0:
        total = constant(0, shape, x.dtype.compute)
    elif _is_depthwise(weight.shape, groups):
        total = depthwise(x, weight, windows, x.dtype.compute)
    else:
        depth = math.prod(weight.shape[1:])
        filters = reshape(weight, (1, groups, shape[1] // groups, depth))
        cells = reshape(unfold(x, windows), (shape[0], groups, depth, math.prod(shape[2:])))
        total = reshape(dot(filters, cells, over_map=True), shape)
    return convert(with_bias(total, bias), dtype)


def depthwise(x: Value, weight: Value, windows: Sequence[Window], dtype: DType) -> Value:
    """An Im2col step and a MatMul step. Fused, they are one kernel that stores no columns."""
    shape = output_shape(x, weight, windows)
    if 0 in shape:
        return constant(0, shape, dtype)
    images, channels = x.shape[:2]
    taps = math.prod(weight.shape[2:])
    columns = reshape(im2col(x, windows=windows), (images, channels, taps, math.prod(shape[2:])))
    filters = reshape(weight, (1, channels, shape[1] // channels, taps))
    result = reshape(matmul(filters, columns, dtype=dtype, direct=True), shape)
    formula = functools.partial(_gradients, windows=windows, groups=channels)
    return with_vjp(result, [x, weight], formula)


def _by_channel(grad: Value, channels: int) -> Value:
    """[N, C * m, oH, oW] as [N, C, m, oH, oW]."""
    images, filters, *counts = grad.shape
    return reshape(widen(grad), (images, channels, filters // channels, *counts))


def _transposed(
    x: Value, weight: Value, windows: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The sums, in the compute type."""
    if 0 in (*shape, *x.shape):
        return constant(0, shape, x.dtype.compute)
    if not _is_depthwise(weight.shape, groups):
        return transposed_sums(x, weight, windows, groups, shape[2:])
    shares = over_taps(_by_channel(x, shape[1]), windows)
    taps = reshape(widen(weight), (*shares.shape[1:5], 1, 1))
    return reshape(row_sum(fold(shares * spread(taps, shares), windows, shape[2:]), (2,)), shape)


def _transposed_gradients(grad: Value, x: Value, weight: Value, **how: Any) -> Gradients:
    if x.size == 0 or weight.size == 0:
        return None, None
    grad_weight = filter_grad(*in_one_dtype(x, grad), shape=weight.shape, **how)
    return _convolved(grad, weight, **how), grad_weight


def _transpose_vjp(
    grad: Value,
    out: Value,
    x: Value,
    weight: Value,
    bias: Value | None,
    shape: Shape,
    dtype: DType,
    **how: Any,
) -> Gradients:
    return *_transposed_gradients(grad, x, weight, **how), bias and bias_grad(grad, bias.dtype)


@_step("Conv{}DTranspose", _transpose_vjp)
def convolve_transposed(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    windows: Sequence[Window],
    groups: int,
    shape: Shape,
    dtype: DType,
) -> Value:
    """A map of `shape`, over which `windows` give a map like `x`. It rounds as `convolve` does."""
    return convert(with_bias(_transposed(x, weight, windows, groups, shape), bias), dtype)


@_step(
    "Conv{}DBackpropInput",
    lambda grad, out, x, weight, shape, **how: _transposed_gradients(grad, x, weight, **how),
)
def input_grad(
    grad: Value, weight: Value, *, windows: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The gradient of a convolution's input, which has `shape`."""
    return convert(_transposed(grad, weight, windows, groups, shape), grad.dtype)


def _filter_grad_vjp(
    weight: Value, out: Value, grad: Value, x: Value, shape: Shape, **how: Any
) -> Gradients:
    """Its own gradient has the shape of a weight, and stands in for one."""
    spread_back = input_grad(*in_one_dtype(grad, weight), shape=x.shape, **how)
    return _convolved(x, weight, **how), spread_back


@_step("Conv{}DBackpropFilter", _filter_grad_vjp)
def filter_grad(
    grad: Value, x: Value, *, windows: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The gradient of a convolution's weight, which has `shape`."""
    if 0 in (*shape, *grad.shape, *x.shape):
        return constant(0, shape, grad.dtype)
    if _is_depthwise(shape, groups):
        shares = over_taps(_by_channel(grad, x.shape[1]), windows)
        cells = unfold(reshape(widen(x), (*x.shape[:2], 1, *x.shape[2:])), windows)
        total = row_sum(row_sum(shares * spread(cells, shares), (5, 6)), (0,))
        return convert(reshape(total, shape), grad.dtype)
    images, filters, places = grad.shape[0], shape[0] // groups, math.prod(grad.shape[2:])
    rows = transpose(reshape(grad, (images, groups, filters, places)), (1, 2, 0, 3))
    taps = math.prod(shape[1:])
    cells = transpose(reshape(unfold(x, windows), (images, groups, taps, places)), (1, 0, 3, 2))
    depth = images * places
    total = dot(reshape(rows, (groups, filters, depth)), reshape(cells, (groups, depth, taps)))
    return convert(reshape(total, shape), grad.dtype)
