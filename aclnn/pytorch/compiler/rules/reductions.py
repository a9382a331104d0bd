"""Sums, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import FLOAT16, FLOAT64, DType
from aclnn.layout import Shape
from aclnn.pytorch.compiler.rules.conversions import filled, to
from aclnn.pytorch.compiler.rules.table import dtype_of, ops, reference, require, rule
from aclnn.pytorch.compiler.rules.views import reshaped


@rule("sum.dim_IntList")
def _sum(dtype: DType, x: Traced, dims: Shape | None, keep: bool, *_: Any) -> Any:
    return ops.reduce_sum(to(x, dtype) if dtype_of(x).is_float else x, dims or (), keep, dtype)


@rule("mean.dim")
def _mean(dtype: DType, x: Traced, dims: Shape | None, keep: bool, *_: Any) -> Any:
    # Asked for 16 bits, PyTorch still sums the unrounded elements.
    return to(
        ops.mean(x if dtype_of(x) is dtype else to(x, dtype.compute), dims or (), keep), dtype
    )


rule("sum")(lambda dtype, x, _: _sum(dtype, x, (), False))
rule("mean")(lambda dtype, x, _: _mean(dtype, x, (), False))
rule("amax max")(lambda dtype, x, *rest: ops.amax(x, *rest))


@rule("amin min")
def _amin(dtype: DType, x: Traced, *rest: Any) -> Any:
    require(dtype.is_float, "aclnn takes the least of floats only")
    return -ops.amax(-x, *rest)


def _accumulator(dtype: DType) -> DType:
    """On the CPU, PyTorch sums squares in float64. Those of float16 cannot overflow float32."""
    return FLOAT64 if dtype is not FLOAT16 and reference() == "cpu" else dtype.compute


@rule("var_mean.correction")
def _var_mean(
    dtype: DType, x: Traced, dims: Shape | None, correction: float | None, keep: bool
) -> tuple[Any, Any]:
    wide = to(x, _accumulator(dtype))
    mean = ops.mean(wide, dims or (), True)
    centered = wide - mean
    squares = ops.reduce_sum(centered * centered, dims or (), keep)
    count = math.prod(x.shape) // max(math.prod(mean.shape), 1)
    freedom = max(0, count - (1 if correction is None else correction))
    return to(squares / freedom, dtype), to(reshaped(mean, squares.shape), dtype)


rule("var.correction")(lambda *arguments: _var_mean(*arguments)[0])


@rule("_softmax")
def _softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    return ops.softmax(to(x, dtype), dim)


@rule("_safe_softmax")
def _safe_softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    """A row that is masked throughout gives zeros."""
    x = to(x, dtype)
    if 0 in x.shape:
        return x
    return ops.where(ops.amax(x, (dim,), True) == -math.inf, 0.0, ops.softmax(x, dim))


@rule("_log_softmax")
def _log_softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    return ops.log_softmax(to(x, dtype), dim)


@rule("_softmax_backward_data")
def _softmax_backward(dtype: DType, grad: Traced, output: Traced, dim: int, *_: Any) -> Any:
    return to(ops.softmax_backward(grad, output, dim), dtype)


@rule("_log_softmax_backward_data")
def _log_softmax_backward(dtype: DType, grad: Traced, output: Traced, dim: int, *_: Any) -> Any:
    grad, output = (to(each, dtype.compute) for each in (grad, output))
    return to(grad - ops.exp(output) * ops.reduce_sum(grad, (dim,), True), dtype)


@rule("native_layer_norm")
def _layer_norm(dtype: DType, x: Traced, *rest: Any) -> Any:
    return ops.layer_norm(x, *rest)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    dtype: DType, grad: Traced, x: Traced, shape: Shape, mean: Traced, rstd: Traced, *rest: Any
) -> Any:
    statistics = (to(each, dtype_of(x).compute) for each in (mean, rstd))
    return ops.layer_norm_backward(grad, x, shape, *statistics, *rest)


def _channels(parameter: Traced, like: Traced) -> Any:
    """One value for each channel, in the dtype of `like` and ready to broadcast with it."""
    return reshaped(to(parameter, dtype_of(like)), (like.shape[1], *[1] * (like.ndim - 2)))


def _channel_sum(x: Traced) -> Any:
    return _channels(ops.reduce_sum(x, (0, *range(2, x.ndim))), x)


def _flat(x: Traced, dtype: DType) -> Any:
    return to(reshaped(x, x.shape[:1]), dtype)


def _scaled(centered: Traced, rstd: Traced, weight: Traced | None, bias: Traced | None) -> Any:
    result = centered * (rstd if weight is None else rstd * _channels(weight, centered))
    return result if bias is None else result + _channels(bias, centered)


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    dtype: DType,
    x: Traced,
    weight: Traced | None,
    bias: Traced | None,
    mean: Traced,
    variance: Traced,
    momentum: float,
    eps: float,
) -> Sequence[Any]:
    x = to(x, dtype.compute)
    rstd = ops.rsqrt(_channels(variance, x) + eps)
    result = _scaled(x - _channels(mean, x), rstd, weight, bias)
    # The CPU saves no statistics here, and CUDA saves those that it used.
    return to(result, dtype), *[filled(0, (0,), dtype)] * 2


@rule("_native_batch_norm_legit_functional")
def _batch_norm(
    dtype: DType,
    x: Traced,
    weight: Traced | None,
    bias: Traced | None,
    running_mean: Traced | None,
    running_variance: Traced | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Sequence[Any]:
    require(training, "it uses its running statistics")
    x = to(x, dtype.compute)
    count = math.prod(x.shape) // max(x.shape[1], 1)
    require(count > 1, "it has too few values in each channel")
    accumulator = _accumulator(dtype)
    mean = to(_channel_sum(to(x, accumulator)) / count, dtype.compute)
    centered = x - mean
    deviation = to(centered, accumulator)
    squares = _channel_sum(deviation * deviation)
    rstd = to(ops.rsqrt(squares / count + eps), dtype.compute)
    updated = [
        _flat(_channels(old, x) * (1 - momentum) + new * momentum, dtype_of(old))
        for old, new in ((running_mean, mean), (running_variance, squares / (count - 1)))
        if old is not None
    ]
    saved = (_flat(each, dtype.compute) for each in (mean, rstd))
    return to(_scaled(centered, rstd, weight, bias), dtype), *saved, *updated


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    dtype: DType, x: Traced, weight: Traced | None, bias: Traced | None, *rest: Any
) -> Sequence[Any]:
    return _batch_norm(dtype, x, weight, bias, None, None, *rest)


@rule("native_batch_norm_backward")
def _batch_norm_backward(
    dtype: DType,
    grad: Traced,
    x: Traced,
    weight: Traced | None,
    running_mean: Traced,
    running_variance: Traced,
    saved_mean: Traced,
    saved_rstd: Traced,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> Sequence[Any]:
    dtype = dtype_of(x)
    grad, x = (to(each, dtype.compute) for each in (grad, x))
    if training:
        mean, rstd = _channels(saved_mean, x), _channels(saved_rstd, x)
    else:
        mean, rstd = _channels(running_mean, x), ops.rsqrt(_channels(running_variance, x) + eps)
    centered = x - mean
    total, projection = _channel_sum(grad), _channel_sum(grad * centered)
    if training:
        count = math.prod(x.shape) // max(x.shape[1], 1)
        grad = grad - total / count - centered * (projection * rstd * rstd / count)
    parameters = dtype if weight is None else dtype_of(weight)
    grad_input = to(_scaled(grad, rstd, weight, None), dtype)
    return grad_input, _flat(projection * rstd, parameters), _flat(total, parameters)
