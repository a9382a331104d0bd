"""Arithmetic on quantised values, in TOSA's integer steps.

While a graph is rewritten, a quantised value is the float32 result of a Dequantize step. A float
step can use it as it is. An integer step reads the codes behind it, and the Dequantize drops out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aclnn.dtypes import INT8, INT16, INT32, DType
from aclnn.l0ops.graph import Value, scalar
from aclnn.l0ops.movement import BROADCAST, broadcast_to
from aclnn.l0ops.pointwise import clip
from aclnn.l0ops.quantized import FRACTION_BITS, dequantize, quantize, rescale, table
from aclnn.tosa import tables
from aclnn.tosa.quantization import Quantization
from aclnn.tosa.rewriting import Unsupported, number_of

MAX_SHIFT = 62
# A sum's operands are brought to this many bits below twice the larger of their scales.
_SUM_BITS = {INT8: 20, INT16: 12}


class Codes(NamedTuple):
    """Integers and their meaning. None lies further than `reach` from the zero point."""

    value: Value
    quantization: Quantization
    reach: int

    @property
    def real(self) -> Value:
        scale, zero_point, _ = self.quantization
        return dequantize(self.value, scale=scale, zero_point=zero_point)


def is_quantized(value: Value) -> bool:
    return value.node.op.name == "Dequantize"


def codes_of(real: Value) -> Codes:
    (value,) = real.node.inputs
    return held_as(value, Quantization(**real.node.attrs, dtype=value.dtype))


def held_as(value: Value, quantization: Quantization) -> Codes:
    return Codes(value, quantization, quantization.reach)


def in_int32(value: Value, scale: float, reach: int) -> Codes:
    if reach > INT32.highest:
        raise Unsupported("its sums could overflow int32")
    return Codes(value, Quantization(scale, 0, INT32), reach)


def encoded(real: Value, target: Quantization) -> Codes:
    """Any float32 value as the codes of `target`."""
    if is_quantized(real):
        codes = codes_of(real)
        return codes if codes.quantization == target else rescaled(codes, target)
    if number_of(real) is not None:
        code = int(target.encode(number_of(real)))
        return held_as(scalar(code, real.shape, target.dtype), target)
    return held_as(quantize(real, **target._asdict()), target)


def rescaled(codes: Codes, target: Quantization) -> Codes:
    """One Rescale step, unless the scales are too far apart for one."""
    value, source, reach = codes
    if value.node.op is BROADCAST:
        compact = rescaled(codes._replace(value=value.node.inputs[0]), target)
        return compact._replace(value=broadcast_to(compact.value, value.shape))
    factor = source.scale / target.scale
    if target.dtype is not INT32:
        # Past this, every code but the zero point saturates anyway.
        factor = min(factor, 2.0 ** (8 * target.dtype.itemsize))
    multiplier, shift = fixed_point(factor)
    if reach >= 1 << shift - 1:
        # TOSA leaves so large a product undefined. What would saturate anyway is cut off first.
        assert target.dtype is not INT32
        wide, limit = centered(codes), math.ceil((target.reach + 1) / factor)
        low, high = (scalar(end, value.shape, INT32) for end in (-limit, limit))
        return rescaled(wide._replace(value=clip(wide.value, low, high), reach=limit), target)
    zero_points = source.zero_point, target.zero_point
    result = rescale(
        value, multiplier=multiplier, shift=shift, zero_points=zero_points, dtype=target.dtype
    )
    return Codes(result, target, min(target.reach, math.ceil(reach * factor)))


def fixed_point(factor: float) -> tuple[int, int]:
    """The multiplier and the shift that stand for a factor."""
    mantissa, exponent = math.frexp(factor)
    multiplier, shift = round(mantissa * 2**31), 31 - exponent
    if multiplier == 1 << 31:
        multiplier, shift = multiplier >> 1, shift - 1
    return multiplier >> max(0, shift - MAX_SHIFT), min(shift, MAX_SHIFT)


def centered(codes: Codes) -> Codes:
    """In int32, without the zero point."""
    if codes.value.dtype is INT32:
        return codes
    return rescaled(codes, Quantization(codes.quantization.scale, 0, INT32))


def at_common_scale(x: Codes | float, y: Codes | float, like: Value, dtype: DType) -> list[Codes]:
    """Two operands in int32 and at one scale. One may be a number."""
    scales = [
        each.quantization.scale if isinstance(each, Codes) else abs(each) / dtype.highest
        for each in (x, y)
    ]
    common = Quantization(2 * max(scales) / 2 ** _SUM_BITS[dtype], 0, INT32)
    operands = []
    for each in (x, y):
        if isinstance(each, Codes):
            operands.append(rescaled(each, common))
        else:
            code = round(each / common.scale)
            operands.append(Codes(scalar(code, like.shape, INT32), common, abs(code)))
    return operands


def tabulated(function: tables.Function, codes: Codes, target: Quantization) -> Codes:
    """One Table step, and a Rescale wherever int16 is involved."""
    source = codes.quantization
    if source.dtype is target.dtype is INT8:
        entries = tables.int8_entries(function, source, target)
        return held_as(table(codes.value, entries=entries), target)
    stretch = 1 << FRACTION_BITS
    if source.dtype is INT8:
        codes = rescaled(codes, Quantization(source.scale / stretch, 0, INT16))  # onto the knots
    scale = target.scale / (stretch if target.dtype is INT8 else 1)
    knots = tables.int16_knots(function, codes.quantization, scale)
    result = table(codes.value, entries=knots.entries)
    return rescaled(in_int32(result, knots.scale, stretch << 15), target)
