"""Arithmetic steps that hold a number in more precision than the tensor has."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.dtypes import FLOAT64, DType, Number
from aclnn.l0ops.graph import (
    ADD,
    DIV,
    MUL,
    SUB,
    Elementwise,
    Value,
    composite,
    constant,
    elementwise,
    scalar,
    vjp_of,
)
from aclnn.l0ops.pointwise import (
    absolute,
    clip,
    convert,
    fma,
    greater,
    less_equal,
    maximum,
    not_equal,
    power,
    power_vjp,
    rsqrt,
    select,
    sqrt,
    widen,
)


def _with_wide_number(op: Elementwise) -> Callable[[Value, Value], Value]:
    @composite(f"{op.name}s")
    def step(x: Value, y: Value) -> Value:
        return convert(elementwise(op, widen(x), widen(y)), _narrower(x, y))

    return step


def _narrower(x: Value, y: Value) -> DType:
    return x.dtype if x.dtype.itemsize <= y.dtype.itemsize else y.dtype


_WITH_WIDE_NUMBER = {op: _with_wide_number(op) for op in (ADD, SUB, MUL, DIV)}


def arithmetic(op: Elementwise, x: Value, y: Value) -> Value:
    """`x op y`, where one of the two may be a float32 number beside a 16-bit tensor."""
    return elementwise(op, x, y) if x.dtype is y.dtype else _WITH_WIDE_NUMBER[op](x, y)


@composite("Axpy")
def axpy(x: Value, y: Value, *, alpha: Number) -> Value:
    """`x + alpha * y`, rounded once."""
    factor = scalar(alpha, x.shape, x.dtype.compute)
    return convert(fma(widen(y), factor, widen(x)), _narrower(x, y))


# The exponents that PyTorch also computes by these formulas, which differ from pow at -0 and -inf.
_FLOAT_POWERS: dict[Number, Callable[[Value], Value]] = {
    0: lambda x: constant(1, x.shape, x.dtype),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: sqrt,
    -0.5: rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@composite("Pows")
def power_of(x: Value, *, exponent: Number) -> Value:
    wide = widen(x)
    formula = _FLOAT_POWERS.get(exponent)
    result = formula(wide) if formula else power(wide, scalar(exponent, x.shape, wide.dtype))
    return convert(result, x.dtype)


@vjp_of(power_of, widens=True)
def _power_of_vjp(grad: Value, out: Value, x: Value, *, exponent: Number) -> Value | None:
    if exponent == 0:
        return None
    factor = scalar(exponent, x.shape, x.dtype.compute)
    return grad * arithmetic(MUL, power_of(x, exponent=exponent - 1), factor)


@composite("Pows")
def power_from(exponent: Value, *, base: Number) -> Value:
    wide = widen(exponent)
    return convert(power(scalar(base, wide.shape, wide.dtype), wide), exponent.dtype)


@composite("SaturatingPow")
def saturating_power(x: Value, exponent: Value) -> Value:
    """A result that overflows becomes the nearest finite one."""
    dtype = x.dtype
    result = power(x, exponent)
    if dtype.is_float:
        finite = less_equal(maximum(absolute(x), absolute(exponent)), dtype.highest)
        return select(finite * not_equal(x, 0), clip(result, dtype.lowest, dtype.highest), result)
    estimate = power(convert(x, FLOAT64), convert(exponent, FLOAT64))
    overflows = greater(absolute(estimate), dtype.highest) * not_equal(x, 0)
    return select(overflows, convert(estimate, dtype), result)


vjp_of(saturating_power, widens=True)(power_vjp)
