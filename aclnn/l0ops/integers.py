"""Division that rounds down, and operations on bits."""

from __future__ import annotations

from aclnn.dtypes import BOOL, FLOAT32
from aclnn.l0ops.graph import Elementwise, Value, composite, elementwise, vjp_of
from aclnn.l0ops.pointwise import absolute, convert, equal, less, not_equal, select, widen
from aclnn.opcodes import Opcode

BIT_AND = Elementwise("BitwiseAnd", Opcode.BIT_AND)
BIT_OR = Elementwise("BitwiseOr", Opcode.BIT_OR)
BIT_XOR = Elementwise("BitwiseXor", Opcode.BIT_XOR)
_QUOTIENT = Elementwise("TruncateDiv", Opcode.QUOTIENT)
_FMOD = Elementwise("Mod", Opcode.FMOD)


@composite("Invert")
def invert(x: Value) -> Value:
    return equal(x, False) if x.dtype is BOOL else -x - 1


def _truncated_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """With the sign of `x`, and whether that differs from the sign of `y`."""
    rest = elementwise(_FMOD, x, y) if x.dtype.is_float else x - elementwise(_QUOTIENT, x, y) * y
    return rest, not_equal(rest, 0) * not_equal(less(rest, 0), less(y, 0))


@composite("FloorMod")
def floor_mod(x: Value, y: Value) -> Value:
    """It has the sign of `y`. An integer `y` of 0 gives `x`."""
    rest, is_opposite = _truncated_remainder(widen(x), widen(y))
    return convert(select(is_opposite, rest + widen(y), rest), x.dtype)


@composite("FloorDiv")
def floor_div(x: Value, y: Value) -> Value:
    """Of the exact quotient, as in Python. An integer `y` of 0 gives 0."""
    dtype, x, y = x.dtype, widen(x), widen(y)
    rest, is_opposite = _truncated_remainder(x, y)
    if not dtype.is_float:
        return elementwise(_QUOTIENT, x, y) - convert(is_opposite * not_equal(y, 0), dtype)
    whole = _nearest_integer((x - rest) / y - convert(is_opposite, x.dtype))
    signed = select(equal(whole, 0), x / y * 0, whole)
    return convert(select(equal(y, 0), x / y, signed), dtype)


def _nearest_integer(x: Value) -> Value:
    """From this power of two on, floats have no fraction, so adding it rounds."""
    large, size = 2.0 ** (23 if x.dtype is FLOAT32 else 52), absolute(x)
    rounded = select(less(size, large), size + large - large, size)
    return select(less(x, 0), -rounded, rounded)


vjp_of(floor_div)(lambda grad, out, x, y: (None, None))
vjp_of(floor_mod, widens=True)(lambda grad, out, x, y: (grad, -grad * floor_div(x, y)))
