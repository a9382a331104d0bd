"""The rest of a maths library: primitives with their gradients, and short formulas of them."""

from __future__ import annotations

import math
from collections.abc import Callable

from aclnn.dtypes import Number
from aclnn.l0ops.activation import rounded_once
from aclnn.l0ops.graph import Value, composite, scalar, vjp_of, with_vjp
from aclnn.l0ops.pointwise import (
    absolute,
    binary,
    convert,
    equal,
    exp,
    fma,
    greater,
    less,
    less_equal,
    log,
    not_equal,
    rsqrt,
    select,
    unary,
)
from aclnn.opcodes import Opcode

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def _arcsine_slope(x: Value) -> Value:
    return rsqrt(fma(-x, x, 1))


def _atan2_vjp(grad: Value, out: Value, y: Value, x: Value) -> tuple[Value, Value]:
    """As in PyTorch, it is 0 at the origin."""
    square = fma(x, x, y * y)
    factor = grad * select(equal(square, 0), 0, 1 / square)
    return factor * x, -factor * y


expm1 = unary("Expm1", Opcode.EXPM1, lambda grad, out, x: grad * exp(x))
exp2 = unary("Exp2", Opcode.EXP2, lambda grad, out, x: grad * out * math.log(2))
log1p = unary("Log1p", Opcode.LOG1P, lambda grad, out, x: grad / (x + 1))
log2 = unary("Log2", Opcode.LOG2, lambda grad, out, x: grad / (x * math.log(2)))
log10 = unary("Log10", Opcode.LOG10, lambda grad, out, x: grad / (x * math.log(10)))
tan = unary("Tan", Opcode.TAN, lambda grad, out, x: grad * fma(out, out, 1))
asin = unary("Asin", Opcode.ASIN, lambda grad, out, x: grad * _arcsine_slope(x))
acos = unary("Acos", Opcode.ACOS, lambda grad, out, x: -grad * _arcsine_slope(x))
atan = unary("Atan", Opcode.ATAN, lambda grad, out, x: grad / fma(x, x, 1))
atan2 = binary("Atan2", Opcode.ATAN2, _atan2_vjp)
sinh = unary("Sinh", Opcode.SINH, lambda grad, out, x: grad * cosh(x))
cosh: Callable[[Value], Value] = unary("Cosh", Opcode.COSH, lambda grad, out, x: grad * sinh(x))
erfc = unary("Erfc", Opcode.ERFC, lambda grad, out, x: -_ERF_SLOPE * exp(-(x * x)) * grad)
erfinv = unary("Erfinv", Opcode.ERFINV, lambda grad, out, x: exp(out * out) / _ERF_SLOPE * grad)

floor = unary("Floor", Opcode.FLOOR, lambda grad, out, x: None)
ceil = unary("Ceil", Opcode.CEIL, lambda grad, out, x: None)
trunc = unary("Trunc", Opcode.TRUNC, lambda grad, out, x: None)
nearest = unary("Round", Opcode.NEAREST, lambda grad, out, x: None)


@rounded_once("RoundDecimals")
def round_decimals(x: Value, *, decimals: int) -> Value:
    factor = scalar(10.0 ** abs(decimals) if abs(decimals) < 309 else math.inf, x.shape, x.dtype)
    return nearest(x * factor) / factor if decimals > 0 else nearest(x / factor) * factor


@composite("Sign")
def sign(x: Value) -> Value:
    """NaN gives 0."""
    return select(less(x, 0), -1, convert(greater(x, 0), x.dtype))


def magnitude(x: Value) -> Value:
    """As in PyTorch, its slope at 0 is 0."""
    return with_vjp(absolute(x), [x], lambda grad, x: grad * convert(sign(x), grad.dtype))


def is_finite(x: Value) -> Value:
    return less_equal(absolute(x), x.dtype.highest)


def shared_extreme(result: Value, x: Value, y: Value, *, largest: bool) -> Value:
    """`result` is their maximum or minimum. As in PyTorch, a tie gives each half the gradient."""
    loses = less if largest else greater

    def vjp(grad: Value, x: Value, y: Value) -> tuple[Value, Value]:
        share = select(equal(x, y), grad * 0.5, grad)
        return select(loses(x, y), 0, share), select(loses(y, x), 0, share)

    return with_vjp(result, [x, y], vjp)


def _logit_bounds(x: Value, eps: Number) -> tuple[Value, Value]:
    low = scalar(eps, x.shape, x.dtype)
    return low, 1 - low


@rounded_once("Logit")
def logit(x: Value, *, eps: Number | None) -> Value:
    if eps is not None:
        low, high = _logit_bounds(x, eps)
        x = select(less(x, low), low, select(greater(x, high), high, x))
    rest = 1 - x
    odds = x / rest
    # Near 1/2 the logarithm is small beside what those two have lost to rounding.
    lost = fma(odds, x - (1 - rest), fma(-odds, rest, x)) / x
    return log(odds) + select(less(absolute(x - 0.5), 0.4), lost, 0)


@rounded_once("LogitGrad")
def logit_grad(grad: Value, x: Value, *, eps: Number | None) -> Value:
    low, high = _logit_bounds(x, 0 if eps is None else eps)
    inside = less_equal(low, x) * less_equal(x, high)
    return select(inside, grad / (x * (1 - x)), math.nan if eps is None else 0)


@rounded_once("Xlogy")
def xlogy(x: Value, y: Value) -> Value:
    return select(equal(x, 0) * equal(y, y), 0, x * log(y))


@vjp_of(xlogy, widens=True)
def _xlogy_vjp(grad: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return select(equal(x, 0) * less_equal(y, 0), 0, xlogy(grad, y)), grad * x / y


@rounded_once("Lerp")
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that a weight of 0 or 1 gives that end exactly."""
    is_near = less(absolute(weight), 0.5)
    return fma(select(is_near, weight, weight - 1), end - start, select(is_near, start, end))


@rounded_once("Addcmul")
def addcmul(x: Value, first: Value, second: Value, *, value: Number) -> Value:
    scaled = first if value == 1 else first * scalar(value, x.shape, x.dtype)
    return fma(scaled, second, x) if x.dtype.is_float else x + scaled * second


@rounded_once("Addcdiv")
def addcdiv(x: Value, first: Value, second: Value, *, value: Number) -> Value:
    return x + (first if value == 1 else first * scalar(value, x.shape, x.dtype)) / second


@composite("NanToNum")
def nan_to_num(x: Value, *, nan: Number, posinf: Number, neginf: Number) -> Value:
    for_nan, above, below = (scalar(each, x.shape, x.dtype) for each in (nan, posinf, neginf))
    finite = select(equal(x, math.inf), above, select(equal(x, -math.inf), below, x))
    return select(not_equal(x, x), for_nan, finite)


vjp_of(round_decimals)(lambda grad, out, x, decimals: None)
vjp_of(sign)(lambda grad, out, x: None)
vjp_of(logit)(lambda grad, out, x, eps: logit_grad(grad, x, eps=eps))
vjp_of(lerp, widens=True)(
    lambda grad, out, start, end, weight: (grad * (1 - weight), grad * weight, grad * (end - start))
)
