"""Arithmetic steps that hold a number in more precision than the tensor has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from aclnn.dtypes import FLOAT32, FLOAT64, DType, Number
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
from aclnn.l0ops.variables import decided, derived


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


def _parity(exponent: Number) -> str:
    """All that decides a power's sign, and its value at 0."""
    if exponent == 0 or not math.isfinite(exponent):
        return "zero" if exponent == 0 else "none"
    return "fraction" if exponent % 1 else "odd" if exponent % 2 else "even"


def held_exponent(dtype: DType, exponent: Number) -> Number:
    """As `dtype` holds it, unless rounding would change its parity."""
    return exponent if _lost_parity(dtype, exponent) else dtype.convert(exponent)


def held_base(dtype: DType, base: Number) -> Number:
    """As `dtype` holds it, unless it is out of range, which its powers need not be."""
    return base if _is_out_of_range(dtype, base) else dtype.convert(base)


def _lost_parity(dtype: DType, exponent: Number) -> str | None:
    parity = _parity(exponent)
    return None if not dtype.is_float or parity == _parity(dtype.convert(exponent)) else parity


def _power(x: Value, exponent: Number) -> Value:
    lost = decided(functools.partial(_lost_parity, x.dtype), exponent)
    if lost == "odd":  # so large that the type holds only even numbers there
        if exponent > 0:
            return _power(x, derived(lambda odd: int(odd) - 1, exponent)) * x
        return _power(x, derived(lambda odd: int(odd) + 1, exponent)) / x
    if lost:
        return convert(_power(convert(x, FLOAT64), exponent), x.dtype)
    special = decided(lambda number: number if number in _FLOAT_POWERS else None, exponent)
    if special is not None:
        return _FLOAT_POWERS[special](x)
    return power(x, scalar(exponent, x.shape, x.dtype))


@composite("Pows")
def power_of(x: Value, *, exponent: Number) -> Value:
    return convert(_power(widen(x), exponent), x.dtype)


@vjp_of(power_of, widens=True)
def _power_of_vjp(grad: Value, out: Value, x: Value, *, exponent: Number) -> Value | None:
    if exponent == 0:
        return None
    factor = scalar(exponent, x.shape, x.dtype.compute)
    return grad * arithmetic(MUL, power_of(x, exponent=derived(_less_one, exponent)), factor)


def _less_one(exponent: Number) -> Number:
    """Exactly, also where floats are more than 1 apart."""
    return int(exponent) - 1 if 2**53 <= abs(exponent) < 2**63 else exponent - 1


@composite("Pows")
def power_from(exponent: Value, *, base: Number) -> Value:
    wide = widen(exponent)
    if decided(functools.partial(_is_out_of_range, wide.dtype), base):
        wide = convert(wide, FLOAT64)
    return convert(power(scalar(base, wide.shape, wide.dtype), wide), exponent.dtype)


def _is_out_of_range(dtype: DType, number: Number) -> bool:
    """Whether float32 would hold it as infinity, as 0, or with fewer digits than others."""
    return dtype is FLOAT32 and 0 < abs(number) < math.inf and not 2**-126 <= abs(number) < 2**127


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
