"""The relatives of relu and their gradients, each one step: float32 inside, one rounding."""

from __future__ import annotations

from collections.abc import Iterator

from aclnn.dtypes import Number
from aclnn.l0ops.activation import rounded_once, sigmoid
from aclnn.l0ops.graph import Value, composite, scalar, vjp_of, with_vjp
from aclnn.l0ops.maths import expm1, log1p
from aclnn.l0ops.pointwise import (
    absolute,
    clip,
    exp,
    fma,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    select,
    widen,
)

SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805, "input_scale": 1}
# Past this, mish is its argument in float64 too, and no inner term overflows.
_MISH_SATURATION = 21.0


def _like(x: Value, *numbers: Number) -> Iterator[Value]:
    return (scalar(each, x.shape, x.dtype) for each in numbers)


@rounded_once("Elu")
def elu(x: Value, *, alpha: Number, scale: Number, input_scale: Number) -> Value:
    depth, slope, rate = _like(x, alpha, scale, input_scale)
    is_negative = less(x, 0)
    return select(is_negative, expm1(select(is_negative, x, 0) * rate) * (depth * slope), x * slope)


@rounded_once("EluGrad")
def elu_grad(
    grad: Value, x: Value, *, alpha: Number, scale: Number, input_scale: Number, is_result: bool
) -> Value:
    depth, slope, rate = _like(x, alpha, scale, input_scale)
    is_positive, reach = greater(x, 0), depth * slope
    if is_result:
        return select(is_positive, grad * slope, grad * rate * (x + reach))
    decay = exp(select(is_positive, 0, x) * rate)
    return select(is_positive, grad * slope, grad * rate * reach * decay)


@rounded_once("LeakyRelu")
def leaky_relu(x: Value, *, slope: Number) -> Value:
    return select(greater(x, 0), x, x * scalar(slope, x.shape, x.dtype))


@rounded_once("LeakyReluGrad")
def leaky_relu_grad(grad: Value, x: Value, *, slope: Number) -> Value:
    return select(greater(x, 0), grad, grad * scalar(slope, x.shape, x.dtype))


@rounded_once("PRelu")
def prelu(x: Value, weight: Value) -> Value:
    return select(greater(x, 0), x, x * weight)


@composite("PReluGrad")
def prelu_grad(grad: Value, x: Value, weight: Value) -> tuple[Value, Value]:
    """Unrounded, and with the terms of the weight's gradient yet to be summed."""
    grad, x, weight = map(widen, (grad, x, weight))
    is_positive = greater(x, 0)
    return select(is_positive, grad, grad * weight), select(is_positive, 0, grad * x)


def _softplus_excess(x: Value) -> Value:
    """softplus(x) - relu(x)."""
    return log1p(exp(-absolute(x)))


@rounded_once("Softplus")
def softplus(x: Value, *, beta: Number, threshold: Number) -> Value:
    rate, limit = _like(x, beta, threshold)
    scaled = x if beta == 1 else x * rate
    smooth = maximum(scaled, 0) + _softplus_excess(scaled)
    return select(greater(scaled, limit), x, smooth if beta == 1 else smooth / rate)


@rounded_once("SoftplusGrad")
def softplus_grad(grad: Value, x: Value, *, beta: Number, threshold: Number) -> Value:
    rate, limit = _like(x, beta, threshold)
    return select(greater(x * rate, limit), grad, grad * sigmoid(x * rate))


@rounded_once("LogSigmoid")
def log_sigmoid(x: Value) -> Value:
    return minimum(x, 0) - _softplus_excess(x)


@rounded_once("LogSigmoidGrad")
def log_sigmoid_grad(grad: Value, x: Value) -> Value:
    return grad * sigmoid(-x)


@rounded_once("Mish")
def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2)."""
    e = exp(minimum(x, _MISH_SATURATION))
    n = fma(e, e, e + e)
    return maximum(x, x.dtype.lowest) * (n / (n + 2))


@rounded_once("MishGrad")
def mish_grad(grad: Value, x: Value) -> Value:
    x = clip(x, x.dtype.lowest, _MISH_SATURATION)
    e = exp(x)
    n = fma(e, e, e + e)
    return grad * (fma(x, 4 * fma(e, e, e) / (n + 2), n) / (n + 2))


def hardtanh(x: Value, *, low: Number, high: Number) -> Value:
    """Its steps are those of `clamp`, but a value on a bound gets no gradient."""
    result = clip(x, *_like(x, low, high))
    return with_vjp(result, [x], lambda grad, x: hardtanh_grad(grad, x, low=low, high=high))


@composite("HardtanhGrad")
def hardtanh_grad(grad: Value, x: Value, *, low: Number, high: Number) -> Value:
    x = widen(x)
    lowest, highest = _like(x, low, high)
    return select(less_equal(x, lowest) + greater_equal(x, highest), 0, grad)


@composite("ThresholdV2")
def replaced_up_to(x: Value, *, threshold: Number, value: Number) -> Value:
    return select(_is_up_to(x, threshold), scalar(value, x.shape, x.dtype), x)


@composite("ThresholdGradV2")
def threshold_grad(grad: Value, x: Value, *, threshold: Number) -> Value:
    return select(_is_up_to(x, threshold), 0, grad)


def _is_up_to(x: Value, threshold: Number) -> Value:
    return less_equal(widen(x), scalar(threshold, x.shape, x.dtype.compute))


vjp_of(elu)(lambda grad, out, x, **attrs: elu_grad(grad, x, **attrs, is_result=False))
vjp_of(leaky_relu)(lambda grad, out, x, slope: leaky_relu_grad(grad, x, slope=slope))
vjp_of(prelu)(lambda grad, out, x, weight: prelu_grad(grad, x, weight))
vjp_of(softplus)(lambda grad, out, x, **attrs: softplus_grad(grad, x, **attrs))
vjp_of(log_sigmoid)(lambda grad, out, x: log_sigmoid_grad(grad, x))
vjp_of(mish)(lambda grad, out, x: mish_grad(grad, x))
vjp_of(replaced_up_to)(
    lambda grad, out, x, threshold, value: threshold_grad(grad, x, threshold=threshold)
)
