"""Turning floats into integer codes, and packing codes of four bits."""

from __future__ import annotations

import math

from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, promote
from aclnn.l0ops.bounds import WITHIN, Bound, bounds_of
from aclnn.l0ops.graph import Value, composite, elementwise, vjp_of
from aclnn.l0ops.indexing import lookup, position
from aclnn.l0ops.movement import broadcast_to, reshape
from aclnn.l0ops.pointwise import absolute, clip, convert, equal, greater, less, select
from aclnn.l0ops.reduction import row_max, row_sum, spread

NIBBLES = 8  # in an int32
INT4_RANGE = -8, 7
ROUND_MODES = ("round", "floor", "ceil", "trunc")
# Beside this, a float's last place is worth 1, so adding it rounds to the nearest even integer.
_ROUNDERS = {FLOAT32: 1.5 * 2**23, FLOAT64: 1.5 * 2**52}


def _whole(x: Value, low: float, high: float, mode: str) -> Value:
    """Integers in [low, high], still as floats. With "trunc", the conversion does the rounding."""
    x = clip(x, low, high)
    if mode == "trunc":
        return x
    nearest = x + _ROUNDERS[x.dtype] - _ROUNDERS[x.dtype]
    if mode == "floor":
        return select(greater(nearest, x), nearest - 1, nearest)
    return select(less(nearest, x), nearest + 1, nearest) if mode == "ceil" else nearest


def to_codes(x: Value, dtype: DType, mode: str = "round") -> Value:
    """It saturates, and NaN becomes 0. In the mode "round", ties go to even."""
    assert x.dtype is FLOAT64 or dtype is not INT32
    return convert(_whole(x, dtype.lowest, dtype.highest, mode), dtype)


def _int8_or_int4(x: Value, dtype: DType, mode: str = "round") -> Value:
    """An int32 stands for eight int4 along the last axis."""
    if dtype is not INT32:
        return to_codes(x, dtype, mode)
    return _packed(convert(_whole(x, *INT4_RANGE, mode), INT32))


def _packed(values: Value) -> Value:
    """For int32 in the range of int4."""
    shape = (*values.shape[:-1], values.shape[-1] // NIBBLES, NIBBLES)
    nibbles = reshape(select(less(values, 0), values + 16, values), shape)
    places = lookup(position(shape, len(shape) - 1, INT32), [16**j for j in range(NIBBLES)], INT32)
    return reshape(row_sum(nibbles * places, (len(shape) - 1,)), shape[:-1])


@composite("ConvertWeightToINT4Pack")
def pack_int4(weight: Value) -> Value:
    """Along the last axis. A value that int4 cannot hold gives 0, and an error when it runs."""
    values = convert(weight, INT32)
    fits = elementwise(WITHIN, values + 8, 16, dtype=BOOL)
    return _packed(select(fits, values, 0))


bounds_of(
    pack_int4,
    lambda weight: [Bound(convert(weight, INT32) + 8, 16, "weight", "must lie in [-8, 7]")],
)


@composite("DynamicQuant")
def dynamic_quant(
    x: Value, smooth: Value | None, *, dtype: DType, scale_dtype: DType, by_reciprocal: bool
) -> tuple[Value, Value]:
    """The codes, and the scale of each row. A row of zeros gives zeros, and a scale of 0."""
    working = promote(scale_dtype, x.dtype, (smooth or x).dtype)
    x = convert(x, working)
    if smooth is not None:
        x *= broadcast_to(convert(smooth, working), x.shape)
    top = INT4_RANGE[1] if dtype is INT32 else dtype.highest
    largest = row_max(absolute(x), (x.rank - 1,))
    scale = convert(largest / top, scale_dtype)
    if by_reciprocal:
        steps = x * spread(top / largest, x)
    else:
        # By the scale that the caller gets. One that is 0, if only by underflow, gives codes of 0.
        divisor = convert(scale, working)
        steps = x / spread(select(equal(divisor, 0), math.inf, divisor), x)
    return _int8_or_int4(steps, dtype), reshape(scale, x.shape[:-1])


@composite("AscendQuant")
def ascend_quant(x: Value, scale: Value, offset: Value | None, *, dtype: DType, mode: str) -> Value:
    working = promote(FLOAT32, x.dtype, scale.dtype, (offset or x).dtype)
    steps = convert(x, working) * _spread_as(scale, x, working)
    return _int8_or_int4(steps + _spread_as(offset, x, working) if offset else steps, dtype, mode)


@composite("QuantizeLinear")
def quantize_linear(x: Value, scales: Value, zero_points: Value | None, *, dtype: DType) -> Value:
    """float32 cannot hold every int32, so codes of that width are computed in float64."""
    least = FLOAT64 if dtype is INT32 else FLOAT32
    working = promote(least, x.dtype, scales.dtype, (zero_points or x).dtype)
    steps = convert(x, working) / _spread_as(scales, x, working)
    return to_codes(steps + _spread_as(zero_points, x, working) if zero_points else steps, dtype)


def _spread_as(parameter: Value, x: Value, dtype: DType) -> Value:
    return spread(convert(parameter, dtype), x)


@composite("TransQuantParam")
def encoded_scale(scale: Value) -> Value:
    """A float32 cut towards 0 to 10 bits of mantissa, as a chip's 64-bit word holds it."""

    def nearest(x: Value) -> Value:
        """Veltkamp's splitting keeps the leading 11 of float64's 53 bits."""
        stretched = x * (2.0**42 + 1)
        return stretched - (stretched - x)

    x = convert(scale, FLOAT64)
    rounded = nearest(x)
    cut = select(greater(absolute(rounded), absolute(x)), nearest(rounded * (1 - 2**-11)), rounded)
    return select(equal(absolute(scale), math.inf), scale, convert(cut, FLOAT32))


vjp_of(encoded_scale)(lambda grad, out, scale: grad)


@composite("TransQuantOffset")
def encoded_offset(offset: Value) -> Value:
    """The same word holds it as an integer of 9 bits."""
    return _whole(offset, -256, 255, "round")
