"""Activations, gates and their gradients, each one step: float32 inside, one rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from aclnn.dtypes import BFLOAT16, FLOAT16
from aclnn.l0ops.estimates import allows_estimates
from aclnn.l0ops.graph import Value, composite, vjp_of
from aclnn.l0ops.movement import concat, halves
from aclnn.l0ops.pointwise import (
    TANH,
    absolute,
    clip,
    convert,
    exp,
    fma,
    greater_equal,
    less,
    less_equal,
    maximum,
    normal_cdf,
    select,
    widen,
)

Parameters = ParamSpec("Parameters")

# The tanh form of GELU is x * sigmoid(x * (LINEAR + CUBIC * x^2)).
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = GELU_LINEAR * 0.044715
# Past this, the slope of either GELU is exactly 0 or 1 in float64, and no inner term overflows.
GELU_SATURATION = 40.0


def rounded_once(name: str) -> Callable[[Callable[Parameters, Value]], Callable[Parameters, Value]]:
    """A composite that widens its inputs and rounds to the dtype of the first."""

    def decorate(formula: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
        untyped: Callable[..., Value] = formula

        @functools.wraps(formula)
        def body(*inputs: Any, **attrs: Any) -> Value:
            return convert(untyped(*map(widen, inputs), **attrs), inputs[0].dtype)

        return composite(name)(body)

    return decorate


def _logistic(x: Value) -> tuple[Value, Value]:
    """s = sigmoid(x) and its slope s(1 - s), from one exponential that cannot overflow."""
    decay = exp(-absolute(x))
    larger = 1 / (1 + decay)
    smaller = decay * larger
    return select(less(x, 0), smaller, larger), smaller * larger


def _times_sigmoid(factor: Value, x: Value) -> Value:
    decay = exp(-absolute(x))
    return select(less(x, 0), factor * decay, factor) / (1 + decay)


def _finite_below(x: Value) -> Value:
    """Keeps -inf times a factor of 0 from becoming NaN."""
    return maximum(x, x.dtype.lowest)


def _silu_slope(x: Value) -> Value:
    gate, slope = _logistic(x)
    return fma(clip(x, x.dtype.lowest, x.dtype.highest), slope, gate)


@rounded_once("Sigmoid")
def sigmoid(x: Value) -> Value:
    decay = exp(-absolute(x))
    return select(less(x, 0), decay, 1) / (1 + decay)


@rounded_once("SigmoidGrad")
def sigmoid_grad(grad: Value, output: Value) -> Value:
    return grad * (1 - output) * output


@rounded_once("TanhGrad")
def tanh_grad(grad: Value, output: Value) -> Value:
    return grad * fma(-output, output, 1)


@composite("Relu")
def relu(x: Value) -> Value:
    return maximum(x, 0)


@composite("ReluGrad")
def relu_grad(grad: Value, x: Value) -> Value:
    return select(less_equal(x, 0), 0, grad)


@allows_estimates(FLOAT16, BFLOAT16)
@rounded_once("Silu")
def silu(x: Value) -> Value:
    return _times_sigmoid(_finite_below(x), x)


# Where a slope crosses zero its terms cancel, and float16 comes too close to that place.
@allows_estimates(BFLOAT16)
@rounded_once("SiluGrad")
def silu_grad(grad: Value, x: Value) -> Value:
    return grad * _silu_slope(x)


@allows_estimates(FLOAT16, BFLOAT16)
@rounded_once("Gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    if approximate == "tanh":
        return _times_sigmoid(_finite_below(x), x * fma(x * x, GELU_CUBIC, GELU_LINEAR))
    return _finite_below(x) * normal_cdf(x)


@allows_estimates(BFLOAT16)
@rounded_once("GeluGrad")
def gelu_grad(grad: Value, x: Value, *, approximate: str) -> Value:
    x = clip(x, -GELU_SATURATION, GELU_SATURATION)
    square = x * x
    if approximate == "tanh":
        gate, slope = _logistic(x * fma(square, GELU_CUBIC, GELU_LINEAR))
        return grad * fma(x * fma(square, 3 * GELU_CUBIC, GELU_LINEAR), slope, gate)
    return grad * fma(x * (1 / math.sqrt(2 * math.pi)), exp(square * -0.5), normal_cdf(x))


@rounded_once("HardSigmoid")
def hardsigmoid(x: Value) -> Value:
    return clip(x + 3, 0, 6) / 6


@rounded_once("HardSigmoidGrad")
def hardsigmoid_grad(grad: Value, x: Value) -> Value:
    return select(less(absolute(x), 3), grad * (1 / 6), 0)


@rounded_once("HardSwish")
def hardswish(x: Value) -> Value:
    return _finite_below(x) * hardsigmoid(x)


@rounded_once("HardSwishGrad")
def hardswish_grad(grad: Value, x: Value) -> Value:
    inner = select(greater_equal(x, 3), grad, grad * ((x + 1.5) / 3))
    return select(less_equal(x, -3), 0, inner)


@rounded_once("Glu")
def glu(x: Value, *, dim: int) -> Value:
    a, b = halves(x, dim)
    return a * sigmoid(b)


@rounded_once("GluGrad")
def glu_grad(grad: Value, x: Value, *, dim: int) -> Value:
    a, b = halves(x, dim)
    gate, slope = _logistic(b)
    return concat([grad * gate, slope * a * grad], dim)


@rounded_once("SwiGlu")
def swiglu(x: Value, *, dim: int) -> Value:
    a, b = halves(x, dim)
    return silu(a) * b


@rounded_once("SwiGluGrad")
def swiglu_grad(grad: Value, x: Value, *, dim: int) -> Value:
    a, b = halves(x, dim)
    gate, _ = _logistic(a)
    return concat([grad * b * _silu_slope(a), grad * (_finite_below(a) * gate)], dim)


@composite("GeGlu")
def geglu(x: Value, *, dim: int, approximate: str, activate_left: bool) -> tuple[Value, Value]:
    """The product, and the half that is activated."""
    a, b = halves(widen(x), dim)
    activated = gelu(a if activate_left else b, approximate=approximate)
    return convert(activated * (b if activate_left else a), x.dtype), convert(activated, x.dtype)


vjp_of(sigmoid, widens=True)(lambda grad, out, x: sigmoid_grad(grad, out))
vjp_of(TANH, widens=True)(lambda grad, out, x: tanh_grad(grad, out))
vjp_of(relu)(lambda grad, out, x: relu_grad(grad, x))
vjp_of(silu)(lambda grad, out, x: silu_grad(grad, x))
vjp_of(gelu)(lambda grad, out, x, **attrs: gelu_grad(grad, x, **attrs))
vjp_of(hardsigmoid)(lambda grad, out, x: hardsigmoid_grad(grad, x))
vjp_of(hardswish)(lambda grad, out, x: hardswish_grad(grad, x))
vjp_of(glu)(lambda grad, out, x, dim: glu_grad(grad, x, dim=dim))
vjp_of(swiglu)(lambda grad, out, x, dim: swiglu_grad(grad, x, dim=dim))
