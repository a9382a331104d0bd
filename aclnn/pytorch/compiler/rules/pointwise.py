"""Elementwise ops and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aclnn.dtypes import BOOL, DType, Number
from aclnn.l0ops import pointwise
from aclnn.l0ops.graph import Value
from aclnn.ops.checks import common_shape
from aclnn.ops.traced import Traced
from aclnn.pytorch.compiler.rules.table import dtype_of, filled, ops, require, rule, to, traced
from aclnn.pytorch.compiler.rules.views import broadcast

Operand = Traced | Number


def _as_operand(x: Operand, dtype: DType) -> Any:
    """PyTorch promotes before it computes, but a tensor of rank 0 keeps float32 beside 16 bits."""
    keeps = isinstance(x, Traced) and x.ndim == 0 and dtype_of(x).itemsize > 2
    return to(x, dtype.compute if keeps else dtype)


def _arithmetic(names: str, operator: str) -> None:
    @rule(names)
    def formula(dtype: DType, x: Operand, y: Operand, *alpha: Number) -> Any:
        if not isinstance(x, Traced) and not isinstance(y, Traced):
            x = filled(x, (), dtype)
        operands = _as_operand(x, dtype), _as_operand(y, dtype)
        return to(getattr(ops, operator)(*operands, *alpha), dtype)


_arithmetic("add.Tensor add.Scalar", "add")
_arithmetic("sub.Tensor sub.Scalar", "sub")
_arithmetic("mul.Tensor mul.Scalar", "mul")
_arithmetic("div.Tensor div.Scalar", "div")
_arithmetic("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "pow")


@rule("rsub.Tensor rsub.Scalar")
def _rsub(dtype: DType, x: Traced, y: Operand, alpha: Number) -> Any:
    return to(ops.sub(_as_operand(y, dtype), _as_operand(x, dtype), alpha), dtype)


def _direct(name: str) -> None:
    rule(name)(lambda dtype, x, *rest: getattr(ops, name)(to(x, dtype), *rest))


for _name in "neg exp log sqrt rsqrt erf sin cos tanh sigmoid".split():  # noqa: SIM905
    _direct(_name)
for _name in ("relu", "silu", "hardsigmoid", "hardswish", "gelu", "glu"):
    _direct(_name)


def _gradient(name: str) -> None:
    @rule(name)
    def formula(dtype: DType, grad: Traced, x: Traced, *rest: Any) -> Any:
        return getattr(ops, name)(to(grad, dtype), to(x, dtype), *rest)


for _name in ("tanh", "sigmoid", "silu", "hardsigmoid", "hardswish", "gelu", "glu"):
    _gradient(f"{_name}_backward")


def _comparable(x: Traced, y: Operand) -> tuple[Traced, Operand]:
    """Beside a tensor of its kind or a higher one, a tensor of rank 0 takes that one's dtype."""
    if not isinstance(y, Traced):
        dtype = dtype_of(x)
        fits = dtype.is_float or dtype.lowest <= y <= dtype.highest
        require(
            fits or isinstance(y, float) or dtype is BOOL, f"its number does not fit in {dtype}"
        )
    elif x.ndim and not y.ndim and dtype_of(y).kind <= dtype_of(x).kind:
        y = to(y, dtype_of(x))
    elif y.ndim and not x.ndim and dtype_of(x).kind <= dtype_of(y).kind:
        x = to(x, dtype_of(y))
    return x, y


def _comparison(name: str) -> None:
    rule(f"{name}.Tensor {name}.Scalar")(lambda dtype, x, y: getattr(ops, name)(*_comparable(x, y)))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name)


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


rule("masked_fill.Scalar masked_fill.Tensor")(lambda dtype, x, mask, y: _where(dtype, mask, y, x))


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


@rule("clamp clamp_min hardtanh")
def _clamp(dtype: DType, x: Traced, low: Number | None, high: Number | None = None) -> Any:
    return ops.clamp(to(x, dtype), low, high)


rule("clamp_max")(lambda dtype, x, high: _clamp(dtype, x, None, high))


@rule("threshold_backward")
def _threshold_backward(dtype: DType, grad: Traced, x: Traced, threshold: Number) -> Any:
    return _where(dtype, to(x, dtype.compute) <= threshold, 0, grad)


@rule("hardtanh_backward")
def _hardtanh_backward(dtype: DType, grad: Traced, x: Traced, low: Number, high: Number) -> Any:
    wide = to(x, dtype.compute)
    return _where(dtype, (wide <= low) + (wide >= high), 0, grad)


@rule("leaky_relu")
def _leaky_relu(dtype: DType, x: Traced, slope: Number) -> Any:
    return ops.where(x > 0, x, x * slope)


@rule("leaky_relu_backward")
def _leaky_relu_backward(dtype: DType, grad: Traced, x: Traced, slope: Number, _: bool) -> Any:
    return ops.where(x > 0, grad, grad * slope)


@rule("native_dropout_backward")
def _dropout_backward(dtype: DType, grad: Traced, mask: Traced, scale: float) -> Any:
    return grad * to(mask, dtype) * scale


def _with_product(name: str, operator: str) -> None:
    @rule(name)
    def formula(dtype: DType, x: Traced, y: Traced, z: Traced, value: Number) -> Any:
        x, y, z = (to(each, dtype.compute) for each in (x, y, z))
        return to(x + getattr(ops, operator)(y * value, z), dtype)


_with_product("addcmul", "mul")
_with_product("addcdiv", "div")
