"""Elementwise primitives. One on a 16-bit float works in float32 and rounds its own result."""

from __future__ import annotations

import math
from collections.abc import Callable

from aclnn.dtypes import BOOL, DType, Number
from aclnn.l0ops.graph import Alias, Elementwise, Node, Value, alike, elementwise, vjp_of
from aclnn.opcodes import Opcode


def unary(
    name: str, opcode: Opcode, vjp: Callable[[Value, Value, Value], Value | None]
) -> Callable[[Value], Value]:
    op = Elementwise(name, opcode)
    vjp_of(op, widens=True)(vjp)
    return lambda x: elementwise(op, x)


def binary(
    name: str, opcode: Opcode, vjp: Callable[[Value, Value, Value, Value], tuple[Value, Value]]
) -> Callable[[Value, Value | Number], Value]:
    op = Elementwise(name, opcode)
    vjp_of(op, widens=True)(vjp)
    return lambda x, y: elementwise(op, x, y)


def _comparison(name: str, opcode: Opcode) -> Callable[[Value, Value | Number], Value]:
    op = Elementwise(name, opcode)
    return lambda x, y: elementwise(op, x, y, dtype=BOOL)


def _routed(condition: Value, grad: Value) -> tuple[Value, Value]:
    return select(condition, grad, 0), select(condition, 0, grad)


def power_vjp(grad: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """With PyTorch's guards at a base of 0, where the plain formulas give NaN."""
    flat = equal(x, 0) * greater_equal(y, 0)
    grad_x = select(equal(y, 0), 0, grad * (y * power(x, y - 1)))
    return grad_x, grad * select(flat, 0, out * log(x))


equal = _comparison("Equal", Opcode.EQ)
not_equal = _comparison("NotEqual", Opcode.NE)
less = _comparison("Less", Opcode.LT)
less_equal = _comparison("LessEqual", Opcode.LE)
greater = _comparison("Greater", Opcode.GT)
greater_equal = _comparison("GreaterEqual", Opcode.GE)

# The slope at 0 is 1. Formulas that also branch on x < 0 then have the right derivatives there.
absolute = unary("Abs", Opcode.ABS, lambda grad, out, x: select(less(x, 0), -grad, grad))
sqrt = unary("Sqrt", Opcode.SQRT, lambda grad, out, x: grad / (2 * out))
rsqrt = unary("Rsqrt", Opcode.RSQRT, lambda grad, out, x: -0.5 * grad * (out * out * out))
exp = unary("Exp", Opcode.EXP, lambda grad, out, x: grad * out)
log = unary("Log", Opcode.LOG, lambda grad, out, x: grad / x)
erf = unary("Erf", Opcode.ERF, lambda grad, out, x: 2 / math.sqrt(math.pi) * exp(-(x * x)) * grad)
sin = unary("Sin", Opcode.SIN, lambda grad, out, x: grad * cos(x))
cos: Callable[[Value], Value] = unary("Cos", Opcode.COS, lambda grad, out, x: grad * -sin(x))
# (1 + erf(x / sqrt(2))) / 2, without the cancellation that loses the lower tail.
normal_cdf = unary(
    "NormalCdf",
    Opcode.NORMAL_CDF,
    lambda grad, out, x: 1 / math.sqrt(2 * math.pi) * exp(x * x * -0.5) * grad,
)

# NaN in either operand wins. A tie gives the first, and the first gets the gradient.
maximum = binary("Maximum", Opcode.MAX, lambda grad, out, x, y: _routed(greater_equal(x, y), grad))
minimum = binary("Minimum", Opcode.MIN, lambda grad, out, x, y: _routed(less_equal(x, y), grad))
power = binary("Pow", Opcode.POW, power_vjp)

TANH = Elementwise("Tanh", Opcode.TANH)  # its rule is the composite TanhGrad
FMA = Elementwise("Fma", Opcode.FMA)
SELECT = Elementwise("Select", Opcode.SELECT)
CAST = Elementwise("Cast", Opcode.CONVERT)
IDENTITY_CAST = Alias("Cast")

vjp_of(FMA, widens=True)(lambda grad, out, x, y, addend: (grad * y, grad * x, grad))
vjp_of(SELECT, any_dtype=True)(lambda grad, out, mask, x, y: (None, *_routed(mask, grad)))
vjp_of(CAST, any_dtype=True)(lambda grad, out, x, dtype: grad)
vjp_of(IDENTITY_CAST, any_dtype=True)(lambda grad, out, x, dtype: grad)


def tanh(x: Value) -> Value:
    return elementwise(TANH, x)


def fma(x: Value, y: Value | Number, addend: Value | Number) -> Value:
    """`x * y + addend` with one rounding. Kernels never contract the two by themselves."""
    return elementwise(FMA, x, y, addend)


def select(condition: Value, if_true: Value | Number, if_false: Value | Number) -> Value:
    branches = alike(if_true, if_false)
    assert condition.dtype is BOOL and condition.shape == branches[0].shape
    return Value(Node(SELECT, (condition, *branches), {}), condition.shape, branches[0].dtype)


def clip(x: Value, low: Value | Number, high: Value | Number) -> Value:
    return minimum(maximum(x, low), high)


def cast(x: Value, dtype: DType) -> Value:
    """A Cast step, recorded even between equal dtypes, where it does no work."""
    op = IDENTITY_CAST if x.dtype is dtype else CAST
    return Value(Node(op, (x,), {"dtype": dtype}), x.shape, dtype)


def convert(x: Value, dtype: DType) -> Value:
    """A Cast step only where the dtype changes."""
    return x if x.dtype is dtype else cast(x, dtype)


def widen(x: Value) -> Value:
    return convert(x, x.dtype.compute)
