"""Batch and group normalisation. The statistics and the parameters all have the input's rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import DType, Number
from aclnn.l0ops.graph import Value, composite, scalar, vjp_of
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.pointwise import convert, fma, rsqrt, widen
from aclnn.l0ops.reduction import reduced_count, spread, sum_to
from aclnn.l0ops.statistics import moments
from aclnn.layout import Shape, broadcast_shapes


def _number(number: Number, like: Value) -> Value:
    return scalar(number, like.shape, like.dtype)


def _joint_shape(first: Shape, second: Shape) -> Shape:
    shape = broadcast_shapes(first, second)
    assert shape is not None
    return shape


def _weighted(factor: Value, weight: Value | None) -> Value:
    if weight is None:
        return factor
    shape = _joint_shape(factor.shape, weight.shape)
    return broadcast_to(factor, shape) * broadcast_to(convert(weight, factor.dtype), shape)


def _normalized(
    x: Value, mean: Value, rstd: Value, weight: Value | None, bias: Value | None
) -> Value:
    centered, scale = widen(x) - spread(mean, x), spread(_weighted(rstd, weight), x)
    if bias is None:
        return convert(centered * scale, x.dtype)
    return convert(fma(centered, scale, spread(convert(bias, scale.dtype), x)), x.dtype)


def _by_own_statistics(
    x: Value, weight: Value | None, bias: Value | None, *, dims: Shape, eps: Number, dtype: DType
) -> Sequence[Value]:
    """The result, and the mean, rstd and biased variance, which are summed in `dtype`."""
    mean, squares = moments(x, dims, dtype)
    variance = squares / _number(reduced_count(x, dims), squares)
    found = mean, rsqrt(variance + _number(eps, variance)), variance
    mean, rstd, variance = (convert(each, x.dtype.compute) for each in found)
    return _normalized(x, mean, rstd, weight, bias), mean, rstd, variance


batch_norm = composite("BatchNorm")(_by_own_statistics)
group_norm = composite("GroupNorm")(_by_own_statistics)


@composite("BNInferStatistics")
def running_statistics(
    mean: Value, variance: Value, *, eps: Number, dtype: DType
) -> Sequence[Value]:
    """The mean and rstd in `dtype`."""
    variance = convert(variance, dtype)
    return convert(mean, dtype), rsqrt(variance + _number(eps, variance))


@composite("BNInfer")
def frozen_batch_norm(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, rstd: Value
) -> Value:
    return _normalized(x, mean, rstd, weight, bias)


@composite("BNTrainingUpdate")
def moved_towards(running: Value, batch: Value, *, momentum: Number, factor: Number = 1) -> Value:
    kept = convert(running, batch.dtype) * _number(1 - momentum, batch)
    return convert(fma(batch, _number(momentum * factor, batch), kept), running.dtype)


def _gradients(
    grad: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    *,
    parameters: Shape,
    frozen: bool = False,
) -> Sequence[Value]:
    """Of the input, and unrounded of the weight and the bias, which have the shape `parameters`.

    The statistics are the input's own, unless they are `frozen`.
    """
    grad, mean, rstd = (convert(each, x.dtype.compute) for each in (grad, mean, rstd))
    centered, joint = widen(x) - spread(mean, x), _joint_shape(mean.shape, parameters)
    total = sum_to(grad, joint)
    projection = sum_to(grad * centered, joint) * broadcast_to(rstd, joint)
    slope = grad * spread(_weighted(rstd, weight), x)
    if not frozen:
        share = -rstd / _number(x.size // max(1, mean.size), rstd)
        shift, tilt = (
            sum_to(_weighted(n, weight), mean.shape) * share for n in (total, projection)
        )
        slope += fma(centered, spread(tilt * rstd, x), spread(shift, x))
    return convert(slope, x.dtype), sum_to(projection, parameters), sum_to(total, parameters)


batch_norm_grad = composite("BatchNormGrad")(_gradients)
group_norm_grad = composite("GroupNormGrad")(_gradients)


def _differentiate(step: Any, gradients: Any) -> None:
    """A second derivative also needs those of the statistics, and goes through the body."""

    @vjp_of(step, several=True, covers=lambda grads, *_: not any(grads[1:]))
    def _vjp(grads: Any, outs: Any, x: Value, weight: Any, bias: Any, **_: Any) -> Any:
        parameters = (weight or bias or outs[1]).shape
        return gradients(grads[0], x, outs[1], outs[2], weight, parameters=parameters)


_differentiate(batch_norm, batch_norm_grad)
_differentiate(group_norm, group_norm_grad)
