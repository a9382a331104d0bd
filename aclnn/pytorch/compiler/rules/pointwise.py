"""Elementwise ops and their gradients."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api.checks import common_shape
from aclnn.api.traced import Traced
from aclnn.dtypes import FLOAT32, FLOAT64, INT64, DType, Number, promote
from aclnn.l0ops import maths, pointwise, rectifiers
from aclnn.l0ops.graph import Value, composite
from aclnn.pytorch.compiler.rules.conversions import checked, filled, rounded, to
from aclnn.pytorch.compiler.rules.table import (
    device_type,
    dtype_of,
    ops,
    reference,
    require,
    rule,
    traced,
)
from aclnn.pytorch.compiler.rules.views import broadcast

Operand = Traced | Number


def _operand(x: Operand, dtype: DType, *, wide_on_cpu: bool = False) -> Any:
    """Beside a 16-bit tensor, a number or a lone element keeps float32 only in some kernels."""
    if reference() == "cpu":
        stays_wide = wide_on_cpu and (not isinstance(x, Traced) or math.prod(x.shape) == 1)
    elif isinstance(x, Traced):
        stays_wide = reference() == "profile" and x.ndim == 0
    else:
        stays_wide = True
    if isinstance(x, Traced):
        return to(x, dtype.compute if stays_wide and dtype_of(x) is not dtype else dtype)
    return x if stays_wide else rounded(x, dtype)


def _operands(dtype: DType, x: Operand, y: Operand, *, scales: bool = False) -> tuple[Any, Any]:
    if not isinstance(x, Traced) and not isinstance(y, Traced):
        x = filled(x, (), dtype)
    return _operand(x, dtype), _operand(y, dtype, wide_on_cpu=scales)


@rule("add.Tensor add.Scalar")
def _add(dtype: DType, x: Operand, y: Operand, alpha: Number) -> Any:
    return to(ops.add(*_operands(dtype, x, y), _factor(alpha, dtype)), dtype)


@rule("sub.Tensor sub.Scalar")
def _sub(dtype: DType, x: Operand, y: Operand, alpha: Number) -> Any:
    # PyTorch adds with -alpha, which it negates in 64 bits.
    require(alpha != INT64.lowest, "its factor cannot be negated")
    checked(-alpha, dtype if dtype.is_signed else INT64)
    return to(ops.sub(*_operands(dtype, x, y), _factor(alpha, dtype)), dtype)


def _factor(alpha: Number, dtype: DType) -> Any:
    return alpha if alpha == 1 else _operand(checked(alpha, dtype), dtype)


rule("rsub.Tensor rsub.Scalar")(lambda dtype, x, y, alpha: _sub(dtype, y, x, alpha))


@rule("mul.Tensor mul.Scalar")
def _mul(dtype: DType, x: Operand, y: Operand) -> Any:
    return to(ops.mul(*_operands(dtype, x, y, scales=True)), dtype)


@rule("prims::fma")
def _multiply_and_add(dtype: DType, x: Operand, y: Operand, z: Operand) -> Any:
    """Dynamo spells `addcmul_` with it. Outside Inductor it rounds twice."""
    tensors = [each for each in (x, y, z) if isinstance(each, Traced)]
    require(all(dtype_of(each) is dtype for each in tensors), "its operands' dtypes differ")
    return _add(dtype, _mul(dtype, x, y), z, 1)


@rule("div.Tensor div.Scalar")
def _div(dtype: DType, x: Operand, y: Operand) -> Any:
    return to(ops.div(*_operands(dtype, x, y, scales=True)), dtype)


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(dtype: DType, x: Operand, y: Operand) -> Any:
    return to(ops.pow(*_operands(dtype, checked(x, dtype), checked(y, dtype))), dtype)


@rule("hardsigmoid_backward")
def _hardsigmoid_backward(dtype: DType, grad: Traced, x: Traced) -> Any:
    grad, x = to(grad, dtype), to(x, dtype)
    if dtype is FLOAT64 and reference() != "profile":  # PyTorch's sixth is a float32 even here
        return _where(dtype, ops.abs(x) < 3, grad * FLOAT32.convert(1 / 6), 0)
    return ops.hardsigmoid_backward(grad, x)


@composite("NanAtInfinity")
def _nan_at_infinity(result: Value, x: Value, *, either_sign: bool) -> Value:
    magnitude = pointwise.absolute(x) if either_sign else -x
    return pointwise.select(pointwise.equal(magnitude, math.inf), math.nan, result)


def _gated(name: str) -> None:
    """PyTorch multiplies an infinity by a gate of 0, where our operators give the limit.

    Training loops look for that NaN, to learn that something has overflowed.
    """

    @rule(name)
    def formula(dtype: DType, *arguments: Any) -> Any:
        arguments = tuple(to(each, dtype) for each in arguments)
        result, is_gradient = getattr(ops, name)(*arguments), name.endswith("backward")
        if reference() == "profile":
            return result
        x = broadcast(arguments[is_gradient], result.shape)
        return traced(_nan_at_infinity(result._value, x._value, either_sign=is_gradient))


for _name in (
    "silu",
    "gelu",
    "hardswish",
    "mish",
    "silu_backward",
    "gelu_backward",
    "mish_backward",
):
    _gated(_name)


def _unconverted(name: str) -> None:
    """It gives a bool, whatever its operands are."""
    rule(name)(lambda dtype, *tensors: getattr(ops, name)(*tensors))


for _name in ("isnan", "isinf", "isposinf", "isneginf"):
    _unconverted(_name)
for _name in ("and", "or", "xor", "not"):
    _unconverted(f"logical_{_name}")

rule("sgn")(lambda dtype, x: ops.sign(x))
rule("round")(lambda dtype, x: ops.round(x) if dtype.is_float else x)


def _division_operands(dtype: DType, x: Operand, y: Operand) -> list[Any]:
    safe = dtype.is_float or not isinstance(y, Traced)
    require(safe, "PyTorch raises an error for an integer divisor of 0")
    return [to(rounded(checked(each, dtype), dtype), dtype) for each in (x, y)]


rule("fmod.Tensor fmod.Scalar")(lambda dtype, x, y: ops.fmod(*_division_operands(dtype, x, y)))
rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(
    lambda dtype, x, y: ops.remainder(*_division_operands(dtype, x, y))
)


@rule("floor_divide floor_divide.Scalar div.Tensor_mode div.Scalar_mode")
def _whole_quotient(dtype: DType, x: Operand, y: Operand, mode: str | None = "floor") -> Any:
    if mode is None:
        return _div(dtype, x, y)
    if reference() != "profile":
        require(
            not dtype.is_half, "PyTorch rounds a 16-bit quotient before it takes its whole part"
        )
        inverts = reference() == "cuda" and dtype.is_float and not isinstance(y, Traced)
        require(not inverts, "PyTorch multiplies by the divisor's inverse")
    x, y = _division_operands(dtype, x, y)
    if mode == "floor":
        return ops.floor_divide(x, y)
    return ops.trunc(x / y) if dtype.is_float else (x - ops.fmod(x, y)) // y


@rule("lerp.Tensor lerp.Scalar")
def _lerp(dtype: DType, start: Traced, end: Traced, weight: Operand) -> Any:
    return ops.lerp(to(start, dtype), to(end, dtype), to(checked(weight, dtype), dtype))


def _logit_eps(dtype: DType, eps: float | None) -> float | None:
    eps = None if eps is None or eps < 0 else eps
    require(eps is None or not dtype.is_half, "PyTorch rounds its bounds to 16 bits")
    return eps


rule("logit")(lambda dtype, x, eps: ops.logit(to(x, dtype), _logit_eps(dtype, eps)))


@rule("logit_backward")
def _logit_backward(dtype: DType, grad: Traced, x: Traced, eps: float | None) -> Traced:
    shape = common_shape(grad_out=grad._value, input=x._value)
    tensors = (broadcast(to(each, dtype), shape)._value for each in (grad, x))
    return traced(maths.logit_grad(*tensors, eps=_logit_eps(dtype, eps)))


@rule("where.self")
def _where(dtype: DType, condition: Traced, x: Operand, y: Operand) -> Any:
    x, y = (
        to(each, dtype) if isinstance(each, Traced) else filled(each, (), dtype) for each in (x, y)
    )
    return ops.where(condition, x, y)


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(dtype: DType, x: Traced, mask: Traced, y: Operand) -> Any:
    fits = not isinstance(y, Traced) or promote(dtype_of(y), dtype) is dtype
    require(fits, f"PyTorch checks that its value fits in {dtype}")
    return ops.masked_fill(x, mask, rounded(checked(y, dtype), dtype))


@rule("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(dtype: DType, x: Traced, low: Operand | None, high: Operand | None = None) -> Any:
    return ops.clamp(*(to(rounded(checked(each, dtype), dtype), dtype) for each in (x, low, high)))


rule("clamp_max clamp_max.Tensor")(lambda dtype, x, high: _clamp(dtype, x, None, high))


@rule("hardtanh")
def _hardtanh(dtype: DType, x: Traced, *bounds: Number) -> Any:
    return ops.hardtanh(x, *(rounded(checked(each, dtype), dtype) for each in bounds))


@rule("threshold")
def _threshold(dtype: DType, x: Traced, threshold: Number, value: Number) -> Any:
    return ops.threshold(x, checked(threshold, dtype), rounded(checked(value, dtype), dtype))


@rule("hardtanh_backward")
def _hardtanh_backward(dtype: DType, grad: Traced, x: Traced, low: Number, high: Number) -> Any:
    wide, low, high = to(x, dtype.compute), checked(low, dtype), checked(high, dtype)
    if reference() == "cpu":  # whose vector loop stops the gradient at a NaN
        return _where(dtype, (wide > low) * (wide < high), grad, 0)
    return ops.hardtanh_backward(to(grad, dtype), to(x, dtype), low, high)


@rule("celu")
def _celu(dtype: DType, x: Traced, alpha: Number) -> Any:
    require(alpha != 0, "PyTorch raises an error for an `alpha` of 0")
    return ops.elu(x, checked(alpha, dtype), 1, checked(1 / alpha, dtype))


def _softplus_numbers(dtype: DType, beta: Number, threshold: Number) -> tuple[Number, Number]:
    require(threshold <= 80, "PyTorch's exponential may overflow below such a threshold")
    return checked(beta, dtype), checked(threshold, dtype)


@rule("softplus")
def _softplus(dtype: DType, x: Traced, *numbers: Number) -> Any:
    return ops.softplus(x, *_softplus_numbers(dtype, *numbers))


@rule("softplus_backward")
def _softplus_backward(dtype: DType, grad: Traced, x: Traced, *numbers: Number) -> Any:
    return ops.softplus_backward(to(grad, dtype), to(x, dtype), *_softplus_numbers(dtype, *numbers))


@rule("log_sigmoid_forward")
def _log_sigmoid(dtype: DType, x: Traced) -> tuple[Any, Any]:
    """Only the CPU's kernel keeps anything for the gradient."""
    buffer = ops.exp(-ops.abs(x)) if device_type() == "cpu" else filled(0, (0,), dtype)
    return ops.log_sigmoid(x), buffer


@rule("log_sigmoid_backward")
def _log_sigmoid_backward(dtype: DType, grad: Traced, x: Traced, buffer: Traced) -> Any:
    return ops.log_sigmoid_backward(to(grad, dtype), to(x, dtype))


@rule("_prelu_kernel")
def _prelu(dtype: DType, x: Traced, weight: Traced) -> Any:
    slopes = math.prod(weight.shape)
    by_channel = slopes == 1 or (weight.ndim == x.ndim and weight.shape[1:2] == (slopes,))
    require(by_channel, "its slopes are not those of channels")
    return ops.prelu(x, ops.reshape(weight, (slopes,)))


@rule("_prelu_kernel_backward")
def _prelu_backward(dtype: DType, grad: Traced, x: Traced, weight: Traced) -> tuple[Any, ...]:
    """Autograd sums the second."""
    shape = common_shape(grad_out=grad._value, input=x._value, weight=weight._value)
    tensors = (broadcast(to(each, dtype), shape)._value for each in (grad, x, weight))
    return tuple(to(traced(each), dtype) for each in rectifiers.prelu_grad(*tensors))


@rule("native_dropout_backward")
def _dropout_backward(dtype: DType, grad: Traced, mask: Traced, scale: float) -> Any:
    return grad * to(mask, dtype_of(grad)) * scale
