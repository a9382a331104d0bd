"""Elementwise ops and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from aclnn.api.checks import common_shape
from aclnn.api.traced import Traced
from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, Number, promote
from aclnn.l0ops import pointwise
from aclnn.l0ops.graph import Value, composite
from aclnn.pytorch.compiler.rules.conversions import checked, filled, rounded, to
from aclnn.pytorch.compiler.rules.table import dtype_of, ops, reference, require, rule, traced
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
        return _where(dtype, _abs(dtype, x) < 3, grad * FLOAT32.convert(1 / 6), 0)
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


for _name in ("silu", "gelu", "hardswish", "silu_backward", "gelu_backward"):
    _gated(_name)


def _logical(name: str, operator: str) -> None:
    @rule(f"logical_{name} bitwise_{name}.Tensor")
    def formula(dtype: DType, x: Traced, y: Traced) -> Any:
        require(dtype is BOOL, "aclnn has no operator on an integer's bits")
        return getattr(ops, operator)(to(x, BOOL), to(y, BOOL))


_logical("and", "mul")
_logical("or", "add")
_logical("xor", "ne")


@rule("logical_not bitwise_not")
def _not(dtype: DType, x: Traced) -> Any:
    require(dtype is BOOL, "aclnn has no operator on an integer's bits")
    return ops.eq(to(x, BOOL), False)


rule("isnan")(lambda dtype, x: ops.ne(x, x))
rule("reciprocal")(lambda dtype, x: ops.div(1, to(x, dtype)))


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
    return _where(dtype, mask, y, x)


@rule("abs")
def _abs(dtype: DType, x: Traced) -> Any:
    require(dtype.is_float, "aclnn takes the magnitude of floats only")
    return traced(pointwise.absolute(x._value))


@rule("sgn sign")
def _sign(dtype: DType, x: Traced) -> Any:
    require(dtype.is_float, "aclnn takes the sign of floats only")
    return to(x > 0, dtype) - to(x < 0, dtype)


def _extremum(names: str, choose: Callable[[Value, Value], Value]) -> None:
    @rule(names)
    def formula(dtype: DType, x: Traced, y: Traced) -> Traced:
        require(dtype is not BOOL, "aclnn orders numbers only")
        shape = common_shape(input=x._value, other=y._value)
        return traced(choose(*(broadcast(to(each, dtype), shape)._value for each in (x, y))))


_extremum("maximum clamp_min.Tensor", pointwise.maximum)
_extremum("minimum clamp_max.Tensor", pointwise.minimum)


@rule("clamp clamp_min")
def _clamp(dtype: DType, x: Traced, low: Number | None, high: Number | None = None) -> Any:
    return ops.clamp(to(x, dtype), *(rounded(checked(each, dtype), dtype) for each in (low, high)))


rule("clamp_max")(lambda dtype, x, high: _clamp(dtype, x, None, high))


@rule("hardtanh")
def _hardtanh(dtype: DType, x: Traced, low: Number, high: Number) -> Any:
    """Unlike `clamp`, it truncates its bounds for integers."""
    bounds = (dtype.compute.convert(checked(each, dtype)) for each in (low, high))
    return _clamp(dtype, x, *bounds)


@rule("threshold_backward")
def _threshold_backward(dtype: DType, grad: Traced, x: Traced, threshold: Number) -> Any:
    threshold = dtype.compute.convert(checked(threshold, dtype))
    return _where(dtype, to(x, dtype.compute) <= threshold, 0, grad)


@rule("hardtanh_backward")
def _hardtanh_backward(dtype: DType, grad: Traced, x: Traced, low: Number, high: Number) -> Any:
    wide, low, high = to(x, dtype.compute), checked(low, dtype), checked(high, dtype)
    if reference() == "cpu":  # whose vector loop stops the gradient at a NaN
        return _where(dtype, (wide > low) * (wide < high), grad, 0)
    return _where(dtype, (wide <= low) + (wide >= high), 0, grad)


@rule("leaky_relu")
def _leaky_relu(dtype: DType, x: Traced, slope: Number) -> Any:
    return ops.where(x > 0, x, x * checked(slope, dtype))


@rule("leaky_relu_backward")
def _leaky_relu_backward(
    dtype: DType, grad: Traced, x: Traced, slope: Number, is_result: bool
) -> Any:
    require(slope >= 0 or not is_result, "a result does not tell which side of 0 it came from")
    grad = to(grad, dtype)
    return ops.where(x > 0, grad, grad * checked(slope, dtype))


@rule("native_dropout_backward")
def _dropout_backward(dtype: DType, grad: Traced, mask: Traced, scale: float) -> Any:
    return grad * to(mask, dtype_of(grad)) * scale


def _terms(dtype: DType, x: Traced, y: Traced, z: Traced, value: Number) -> list[Any]:
    x, y, z = (to(to(each, dtype), dtype.compute) for each in (x, y, z))
    return [x, y * dtype.compute.convert(checked(value, dtype)), z]


@rule("addcmul")
def _addcmul(dtype: DType, *arguments: Any) -> Any:
    x, y, z = _terms(dtype, *arguments)
    if reference() == "profile" or not dtype.is_float:
        return to(x + y * z, dtype)
    shape = common_shape(input=x._value, tensor1=y._value, tensor2=z._value)
    return to(traced(pointwise.fma(*(broadcast(each, shape)._value for each in (y, z, x)))), dtype)


@rule("addcdiv")
def _addcdiv(dtype: DType, *arguments: Any) -> Any:
    x, y, z = _terms(dtype, *arguments)
    return to(x + y / z, dtype)
