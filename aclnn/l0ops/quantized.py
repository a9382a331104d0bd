"""TOSA's integer steps, bit for bit, and the steps between codes and real numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from aclnn.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from aclnn.l0ops.graph import Value, composite, postorder, scalar
from aclnn.l0ops.indexing import lookup, shift_right
from aclnn.l0ops.pointwise import clip, convert

# An int16 table has a knot every 2^7 codes, and its results carry that many fraction bits.
FRACTION_BITS = 7
# Beside this, a float32's last place is worth 1, so adding it rounds to the nearest even integer.
_ROUNDER = 1.5 * 2**23


def _number(number: float, like: Value) -> Value:
    return scalar(number, like.shape, like.dtype)


@composite("Table")
def table(x: Value, *, entries: tuple[int, ...]) -> Value:
    """int8 to int8 through 256 entries, or int16 to int32 by interpolating between 513."""
    if x.dtype is INT8:
        return lookup(convert(x, UINT8), entries[128:] + entries[:128], INT8)
    wide = convert(x, INT32)
    knot = shift_right(wide, FRACTION_BITS)
    # One word holds a knot's value and the slope after it, so one load fetches both.
    words = [(end - start) << 16 | start & 0xFFFF for start, end in itertools.pairwise(entries)]
    word = lookup(knot + len(words) // 2, words, INT32)
    start, slope = convert(convert(word, INT16), INT32), shift_right(word, 16)
    return start * (1 << FRACTION_BITS) + slope * (wide - knot * (1 << FRACTION_BITS))


@composite("Rescale")
def rescale(
    x: Value, *, multiplier: int, shift: int, zero_points: tuple[int, int], dtype: DType
) -> Value:
    """`(x - zero_points[0]) * multiplier / 2^shift + zero_points[1]`. Halves round upwards."""
    result = convert(x, INT32)
    if x.dtype is INT8:
        result = result - _number(zero_points[0], result)
    # Powers of two need no 64-bit product, which is slow on most vector units.
    if multiplier == 1 << 30 and shift <= 30:
        result = result if shift == 30 else result * _number(1 << 30 - shift, result)
    elif multiplier == 1 << 30 and 32 <= shift <= 62:
        result = shift_right(shift_right(result, _number(shift - 31, result)) + 1, 1)
    else:
        wide = convert(result, INT64)
        product = wide * _number(multiplier, wide) + _number(1 << shift - 1, wide)
        # TOSA requires the quotient to fit, and those who record this step see to that.
        result = convert(shift_right(product, _number(shift, wide)), INT32)
    if dtype is INT8:
        result = result + _number(zero_points[1], result)
    return result if dtype is INT32 else convert(clip(result, dtype.lowest, dtype.highest), dtype)


@composite("Dequantize")
def dequantize(codes: Value, *, scale: float, zero_point: int) -> Value:
    x = convert(codes, FLOAT32)
    return (x - _number(zero_point, x)) * _number(scale, x)


@composite("Quantize")
def quantize(x: Value, *, scale: float, zero_point: int, dtype: DType) -> Value:
    """Halves round to even, infinities saturate, and NaN becomes the zero point."""
    low, high = (_number(end - zero_point, x) for end in code_range(dtype))
    steps = convert(clip(x * _number(1 / scale, x), low, high) + _ROUNDER - _ROUNDER, INT32)
    return convert(steps + _number(zero_point, steps), dtype)


@composite("Requantize")
def requantize(x: Value, *, scale: float, zero_point: int, dtype: DType) -> Value:
    """Asks for `x` to be held as these codes. It never reaches a plan."""
    return x


def asks_for_codes(results: Iterable[Value]) -> bool:
    values = postorder(results, lambda value: value.node.inputs)
    return any(value.node.op.name == "Requantize" for value in values)


def code_range(dtype: DType) -> tuple[int, int]:
    """The codes that quantising gives. Those of int16 are symmetric."""
    return int(dtype.lowest) + (dtype is INT16), int(dtype.highest)
