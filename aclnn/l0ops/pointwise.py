"""Elementwise primitives. One on a 16-bit float works in float32 and rounds its own result."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.dtypes import BOOL, DType, Number
from aclnn.l0ops.graph import Elementwise, Node, Value, alike, elementwise


def _unary(name: str, instruction: str) -> Callable[[Value], Value]:
    op = Elementwise(name, instruction)
    return lambda x: elementwise(op, x)


def _binary(
    name: str, instruction: str, dtype: DType | None = None
) -> Callable[[Value, Value | Number], Value]:
    op = Elementwise(name, instruction)
    return lambda x, y: elementwise(op, x, y, dtype=dtype)


absolute = _unary("Abs", "abs")
sqrt = _unary("Sqrt", "sqrt")
rsqrt = _unary("Rsqrt", "rsqrt")
exp = _unary("Exp", "exp")
log = _unary("Log", "log")
tanh = _unary("Tanh", "tanh")
erf = _unary("Erf", "erf")
sin = _unary("Sin", "sin")
cos = _unary("Cos", "cos")
# (1 + erf(x / sqrt(2))) / 2, without the cancellation that loses the lower tail.
normal_cdf = _unary("NormalCdf", "normal_cdf")

# NaN in either operand wins. A tie gives the first.
maximum = _binary("Maximum", "max")
minimum = _binary("Minimum", "min")
power = _binary("Pow", "pow")
equal = _binary("Equal", "eq", BOOL)
not_equal = _binary("NotEqual", "ne", BOOL)
less = _binary("Less", "lt", BOOL)
less_equal = _binary("LessEqual", "le", BOOL)
greater = _binary("Greater", "gt", BOOL)
greater_equal = _binary("GreaterEqual", "ge", BOOL)

FMA = Elementwise("Fma", "fma")
SELECT = Elementwise("Select", "select")
CAST = Elementwise("Cast", "convert")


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
    node = Node(CAST, (x,), {"dtype": dtype})
    return Value(node, x.shape, dtype, x if x.dtype is dtype else None)


def convert(x: Value, dtype: DType) -> Value:
    """A Cast step only where the dtype changes."""
    return x if x.dtype is dtype else cast(x, dtype)


def widen(x: Value) -> Value:
    return convert(x, x.dtype.compute)
