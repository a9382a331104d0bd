"""Division that rounds down, and operations on bits."""

from __future__ import annotations

from aclnn.dtypes import BOOL
from aclnn.l0ops.bounds import WITHIN
from aclnn.l0ops.graph import Elementwise, Value, composite, constant, elementwise, vjp_of
from aclnn.l0ops.indexing import shift_right
from aclnn.l0ops.maths import nearest
from aclnn.l0ops.pointwise import convert, equal, less, not_equal, select, widen
from aclnn.opcodes import Opcode

BIT_AND = Elementwise("BitwiseAnd", Opcode.BIT_AND)
BIT_OR = Elementwise("BitwiseOr", Opcode.BIT_OR)
BIT_XOR = Elementwise("BitwiseXor", Opcode.BIT_XOR)
_QUOTIENT = Elementwise("TruncateDiv", Opcode.QUOTIENT)
_SHIFT_LEFT = Elementwise("ShiftLeft", Opcode.SHIFT_LEFT)
_FMOD = Elementwise("Fmod", Opcode.FMOD)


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
    whole = nearest((x - rest) / y - convert(is_opposite, x.dtype))
    signed = select(equal(whole, 0), x / y * 0, whole)
    return convert(select(equal(y, 0), x / y, signed), dtype)


@composite("Mod")
def truncated_mod(x: Value, y: Value) -> Value:
    """It has the sign of `x`. An integer `y` of 0 gives `x`."""
    return convert(_truncated_remainder(widen(x), widen(y))[0], x.dtype)


def _fits(places: Value) -> Value:
    width = constant(8 * places.dtype.itemsize, places.shape, places.dtype)
    return elementwise(WITHIN, places, width, dtype=BOOL)


@composite("LeftShift")
def shifted_left(x: Value, places: Value) -> Value:
    """By a negative number, or by the width or more, every bit leaves."""
    fits = _fits(places)
    return select(fits, elementwise(_SHIFT_LEFT, x, select(fits, places, 0)), 0)


@composite("RightShift")
def shifted_right(x: Value, places: Value) -> Value:
    """Likewise, and the sign fills their places."""
    fits = _fits(places)
    shifted = shift_right(x, select(fits, places, 8 * x.dtype.itemsize - 1))
    return shifted if x.dtype.is_signed else select(fits, shifted, 0)


@vjp_of(truncated_mod, widens=True)
def _truncated_mod_vjp(grad: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return grad, -grad * nearest((x - out) / y)


vjp_of(floor_div)(lambda grad, out, x, y: (None, None))
vjp_of(floor_mod, widens=True)(lambda grad, out, x, y: (grad, -grad * floor_div(x, y)))
