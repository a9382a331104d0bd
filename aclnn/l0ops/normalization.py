"""Softmax and the norms: reductions over a row, then a map over the same row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import BFLOAT16, FLOAT16, DType, promote
from aclnn.l0ops.activation import rounded_once
from aclnn.l0ops.estimates import allows_estimates
from aclnn.l0ops.graph import Rule, Value, composite, scalar, vjp_of
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert, exp, fma, log, maximum, rsqrt, widen
from aclnn.l0ops.reduction import (
    SUM,
    reduce,
    reduced_count,
    row_max,
    row_mean,
    row_sum,
    spread,
    sum_to,
)
from aclnn.layout import Shape


@allows_estimates(FLOAT16, BFLOAT16)
@rounded_once("Softmax")
def softmax(x: Value, *, dims: Shape) -> Value:
    weights = exp(x - spread(row_max(x, dims), x))
    return weights * spread(1 / row_sum(weights, dims), x)


@allows_estimates(FLOAT16, BFLOAT16)
@rounded_once("LogSoftmax")
def log_softmax(x: Value, *, dims: Shape) -> Value:
    shifted = x - spread(row_max(x, dims), x)
    return shifted - spread(log(row_sum(exp(shifted), dims)), x)


@rounded_once("SoftmaxGrad")
def softmax_grad(grad: Value, output: Value, *, dims: Shape) -> Value:
    return output * (grad - spread(row_sum(grad * output, dims), grad))


@rounded_once("LogSoftmaxGrad")
def log_softmax_grad(grad: Value, x: Value, *, dims: Shape) -> Value:
    """From the input, since exp would magnify the rounding of a 16-bit output."""
    return grad - softmax(x, dims=dims) * spread(row_sum(grad, dims), grad)


@rounded_once("LogSoftmaxGrad")
def log_softmax_output_grad(grad: Value, output: Value, *, dims: Shape) -> Value:
    return grad - exp(output) * spread(row_sum(grad, dims), grad)


vjp_of(softmax)(lambda grad, out, x, dims: softmax_grad(grad, out, dims=dims))
vjp_of(log_softmax)(lambda grad, out, x, dims: log_softmax_grad(grad, x, dims=dims))


def _inverse_root(variance: Value, eps: float) -> Value:
    return rsqrt(variance + scalar(eps, variance.shape, variance.dtype))


def _parameter(parameter: Value, like: Value) -> Value:
    return spread(convert(parameter, like.dtype), like)


def _sum_over_rows(x: Value, dims: Shape) -> Value:
    return reshape(reduce(SUM, x, tuple(range(dims[0]))), x.shape[dims[0] :])


@composite("LayerNorm")
def layer_norm(
    x: Value, weight: Value | None, bias: Value | None, *, dims: Shape, eps: float, dtype: DType
) -> Sequence[Value]:
    """The result in `dtype`; the mean and rstd unrounded."""
    x = widen(x)
    estimate = row_mean(x, dims)
    offset = x - spread(estimate, x)
    # What rounding left in the mean would be magnified by rstd, so it is measured and removed.
    residue = row_mean(offset, dims)
    rstd = _inverse_root(maximum(row_mean(offset * offset, dims) - residue * residue, 0), eps)
    result = (offset - spread(residue, x)) * spread(rstd, x)
    if weight is not None and bias is not None:
        result = fma(result, _parameter(weight, x), _parameter(bias, x))
    elif weight is not None:
        result = result * _parameter(weight, x)
    elif bias is not None:
        result = result + _parameter(bias, x)
    return convert(result, dtype), estimate, rstd


@composite("LayerNormGrad")
def layer_norm_grad(
    grad: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    *,
    dims: Shape,
    dtypes: tuple[DType, ...],
) -> Sequence[Value]:
    """The gradients of the input, the weight and the bias, in `dtypes`."""
    grad, x = widen(grad), widen(x)
    scale = _parameter(rstd, x)
    normalized = (x - _parameter(mean, x)) * scale
    weighted = grad if weight is None else grad * _parameter(weight, x)
    centered = weighted - spread(row_mean(weighted, dims), x)
    projection = spread(-row_mean(weighted * normalized, dims), x)
    gradients = (
        fma(normalized, projection, centered) * scale,
        _sum_over_rows(grad * normalized, dims),
        _sum_over_rows(grad, dims),
    )
    return [convert(gradient, dtype) for gradient, dtype in zip(gradients, dtypes)]


def _per_element(grad: Value, x: Value, dims: Shape) -> Value:
    """The gradient of a mean over `dims`."""
    return spread(grad / scalar(reduced_count(x, dims), grad.shape, grad.dtype), x)


def _through_rstd(grad: Value, rstd: Value, centered: Value, dims: Shape) -> Value:
    return _per_element(-grad * rstd * rstd, centered, dims) * (centered * spread(rstd, centered))


def _plus(total: Value | None, term: Value) -> Value:
    return term if total is None else total + term


@vjp_of(layer_norm, several=True)
def _layer_norm_vjp(
    grads: Sequence[Value | None],
    outs: Sequence[Value],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    dims: Shape,
    eps: float,
    dtype: DType,
) -> Sequence[Value | None]:
    """The statistics have gradients too, which a second derivative needs."""
    (grad, grad_mean, grad_rstd), (_, mean, rstd) = grads, outs
    x = widen(x) if grad_mean or grad_rstd else x
    grad_x = grad_weight = grad_bias = None
    if grad:
        dtypes = tuple((each or x).dtype for each in (x, weight, bias))
        grad_x, grad_weight, grad_bias = layer_norm_grad(
            grad, x, mean, rstd, weight, dims=dims, dtypes=dtypes
        )
    if grad_mean:
        grad_x = _plus(grad_x, _per_element(grad_mean, x, dims))
    if grad_rstd:
        grad_x = _plus(grad_x, _through_rstd(grad_rstd, rstd, x - spread(mean, x), dims))
    return grad_x, grad_weight, grad_bias


def differentiate_with(result: Value, statistics: Sequence[Value]) -> None:
    """Have the backward pass of a `layer_norm` read this mean and rstd, rather than its own."""

    def formula(grads: Sequence[Value | None], _: object, *inputs: Any, **attrs: Any) -> Any:
        return _layer_norm_vjp(grads, (result, *statistics), *inputs, **attrs)

    result.node.rule = Rule(formula, several=True)


@composite("RmsNorm")
def rms_norm(x: Value, gamma: Value, *, dims: Shape, eps: float) -> Sequence[Value]:
    wide = widen(x)
    rstd = _inverse_root(row_mean(wide * wide, dims), eps)
    return convert(wide * spread(rstd, x) * _parameter(gamma, wide), x.dtype), rstd


@composite("RmsNormGrad")
def rms_norm_grad(
    grad: Value, x: Value, rstd: Value, gamma: Value, *, dims: Shape
) -> Sequence[Value]:
    grad, wide = widen(grad), widen(x)
    scale = _parameter(rstd, wide)
    normalized = wide * scale
    weighted = grad * _parameter(gamma, wide)
    projection = spread(-row_mean(weighted * normalized, dims), x)
    grad_input = fma(normalized, projection, weighted) * scale
    return convert(grad_input, x.dtype), _sum_over_rows(grad * normalized, dims)


@vjp_of(rms_norm, several=True)
def _rms_norm_vjp(
    grads: Sequence[Value | None],
    outs: Sequence[Value],
    x: Value,
    gamma: Value,
    *,
    dims: Shape,
    eps: float,
) -> Sequence[Value | None]:
    (grad, grad_rstd), (_, rstd) = grads, outs
    x = widen(x) if grad_rstd else x
    grad_x, grad_gamma = rms_norm_grad(grad, x, rstd, gamma, dims=dims) if grad else (None, None)
    if grad_rstd:
        grad_x = _plus(grad_x, _through_rstd(grad_rstd, rstd, x, dims))
    return grad_x, grad_gamma


@composite("AddRmsNorm")
def add_rms_norm(
    x: Value, other: Value, gamma: Value, *, dims: Shape, eps: float
) -> Sequence[Value]:
    total = x + other
    return *rms_norm(total, gamma, dims=dims, eps=eps), total


@vjp_of(add_rms_norm, several=True)
def _add_rms_norm_vjp(
    grads: Sequence[Value | None], outs: Sequence[Value], *inputs: Value, dims: Shape, eps: float
) -> Sequence[Value | None]:
    total, grad_total = widen(outs[2]) if grads[2] else outs[2], grads[2]
    grad, grad_gamma = _rms_norm_vjp(grads[:2], outs[:2], total, inputs[2], dims=dims, eps=eps)
    if grad_total:
        grad = _plus(grad, widen(grad_total))
    return grad, grad, grad_gamma


@composite("AddLayerNorm")
def add_layer_norm(
    x: Value,
    other: Value,
    gamma: Value,
    beta: Value,
    bias: Value | None,
    *,
    dims: Shape,
    eps: float,
) -> Sequence[Value]:
    dtype = promote(x.dtype, other.dtype)
    total = convert(x, dtype.compute) + convert(other, dtype.compute)
    total = convert(total if bias is None else total + _parameter(bias, total), dtype)
    return *layer_norm(total, gamma, beta, dims=dims, eps=eps, dtype=dtype), total


@vjp_of(add_layer_norm, several=True)
def _add_layer_norm_vjp(
    grads: Sequence[Value | None], outs: Sequence[Value], *inputs: Any, dims: Shape, eps: float
) -> Sequence[Value | None]:
    (_, _, gamma, beta, bias), total, grad_total = inputs, widen(outs[3]), grads[3]
    grad, grad_gamma, grad_beta = _layer_norm_vjp(
        grads[:3], outs[:3], total, gamma, beta, dims=dims, eps=eps, dtype=outs[0].dtype
    )
    if grad_total:
        grad = _plus(grad, widen(grad_total))
    return grad, grad, grad_gamma, grad_beta, grad and bias and sum_to(grad, bias.shape)
