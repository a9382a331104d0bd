"""Random numbers that depend only on a seed, an offset and an element's place in row-major order.

They come from Philox4x32-10. Its key is the seed, the counter's high half is the offset, and its
low half counts elements. Only correctly rounded arithmetic follows, so every back end gives the
same bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from aclnn.dtypes import FLOAT64, INT32, INT64, UINT8, DType, Number
from aclnn.l0ops.graph import Elementwise, Value, composite, constant, elementwise, scalar, vjp_of
from aclnn.l0ops.indexing import gather, index_dtype, position, shift_right
from aclnn.l0ops.integers import BIT_AND
from aclnn.l0ops.maths import floor
from aclnn.l0ops.movement import broadcast_to, narrow, reshape
from aclnn.l0ops.pointwise import convert, fma, greater, less, not_equal, select, sqrt, widen
from aclnn.l0ops.variables import derived
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

_HALVES = Elementwise("PhiloxLow", Opcode.PHILOX_LOW), Elementwise("PhiloxHigh", Opcode.PHILOX_HIGH)


def _words(index: Value, seed: Value, offset: Value) -> list[Value]:
    """The four of each counter, as int32. Those that are not used cost nothing."""
    keys = [broadcast_to(each, index.shape) for each in (offset, seed)]
    halves = (elementwise(op, index, *keys) for op in _HALVES)
    return [convert(word, INT32) for half in halves for word in (half, shift_right(half, 32))]


def _words_for(shape: Shape, seed: Value, offset: Value) -> list[Value]:
    return _words(reshape(position((math.prod(shape),), 0, INT64), shape), seed, offset)


def _top_bits(word: Value, count: int, dtype: DType) -> Value:
    return convert(elementwise(BIT_AND, shift_right(word, 32 - count), (1 << count) - 1), dtype)


@composite("StatelessRandomUniform")
def uniform(
    seed: Value, offset: Value, *, shape: Shape, dtype: DType, low: Number, high: Number
) -> Value:
    """From 24 bits, or for float64 and integers from 53, of which the first 24 are the same."""
    first, second, *_ = _words_for(shape, seed, offset)
    wide = dtype.compute if dtype.is_float else FLOAT64
    unit = _top_bits(first, 24, wide) * 2.0**-24
    if wide is FLOAT64:
        unit = fma(_top_bits(second, 29, wide), 2.0**-53, unit)
    start, stop = (scalar(each, shape, wide) for each in (low, high))
    exact = fma(unit, stop - start, start)
    if not dtype.is_float:
        return convert(floor(select(less(exact, stop), exact, start)), dtype)
    # What rounds up to the end of the range goes to its start.
    result = convert(exact, dtype)
    return select(less(result, convert(stop, dtype)), result, convert(start, dtype))


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    *lower, highest = coefficients
    first = constant(highest, x.shape, x.dtype)
    return functools.reduce(lambda total, each: fma(total, x, each), reversed(lower), first)


def _standard_normal(first: Value, second: Value, dtype: DType) -> Value:
    """Box and Muller's sqrt(-2 log u) sin(angle). Back ends' own log and sin differ in a bit."""
    terms = 11 if dtype is FLOAT64 else 5
    mantissa = (_top_bits(first, 31, dtype) + 1) * 2.0**-31
    halvings = constant(0, mantissa.shape, dtype)
    for step in (16, 8, 4, 2, 1):
        is_small = less(mantissa, math.sqrt(2) / 2**step)
        mantissa = select(is_small, mantissa * 2**step, mantissa)
        halvings = select(is_small, halvings + step, halvings)
    ratio = (mantissa - 1) / (mantissa + 1)  # whose atanh is half the logarithm
    atanh = _series(ratio * ratio, [-4 / (2 * n + 1) for n in range(terms)])
    radius = sqrt(fma(ratio, atanh, halvings * (2 * math.log(2))))

    angle = convert(second, dtype) * (math.pi / 2**32)
    sine = [(-1) ** n / math.factorial(2 * n + 1) for n in range(max(terms, 7))]
    return radius * (angle * _series(angle * angle, sine))


@composite("StatelessRandomNormal")
def normal(mean: Value, std: Value, seed: Value, offset: Value) -> Value:
    """`mean` and `std` are float32 or float64."""
    first, second, *_ = _words_for(mean.shape, seed, offset)
    return fma(_standard_normal(first, second, mean.dtype), std, mean)


def mask_bytes(elements: int) -> int:
    """A bit for each, in whole blocks of 128 as ACLNN has them."""
    return -(-elements // 128) * 16


def _last_dropped(probability: Number) -> int:
    """The largest word, as an int32, that drops its element."""
    return math.ceil(probability * 2**32) - 2**31 - 1 if 0 < probability <= 1 else 0


@composite("DropOutGenMask")
def dropout_mask(seed: Value, offset: Value, *, elements: int, p: Number) -> Value:
    """Bit i, from the lowest of the first byte, takes word i % 4 of counter i // 4."""
    shape = (mask_bytes(elements),)
    index, limit = position(shape, 0, INT64), scalar(derived(_last_dropped, p), shape, INT32)
    words = [*_words(index + index, seed, offset), *_words(index + index + 1, seed, offset)]
    bits = (
        select(greater(word, limit), constant(1 << place, shape, INT32), 0)
        for place, word in enumerate(words)
    )
    return convert(functools.reduce(Value.__add__, bits), UINT8)


def _unpacked(mask: Value, shape: Shape) -> Value:
    """An int32 for each element, whose lowest bit is that element's."""
    size, octets = math.prod(shape), reshape(convert(mask, INT32), (mask.size // 4, 4))
    words = functools.reduce(Value.__add__, (narrow(octets, 1, n, 1) * 256**n for n in range(4)))
    if shape and shape[-1] % 32 == 0:
        # A word then serves a whole run of a row, whatever this is fused with.
        runs = size // 32, 32
        spread = broadcast_to(narrow(words, 0, 0, runs[0]), runs)
        return reshape(shift_right(spread, position(runs, 1, INT32)), shape)
    place = position((size,), 0, index_dtype(size))
    word = reshape(gather(words, shift_right(place, 5), in_range=True), (size,))
    return reshape(shift_right(word, elementwise(BIT_AND, convert(place, INT32), 31)), shape)


@composite("DropOutDoMask")
def masked(x: Value, mask: Value, *, scale: Number) -> Value:
    """As in PyTorch it multiplies, so a NaN or an infinity that is dropped gives NaN."""
    is_kept = not_equal(elementwise(BIT_AND, _unpacked(mask, x.shape), 1), 0)
    return convert(widen(x) * select(is_kept, scalar(scale, x.shape, x.dtype.compute), 0), x.dtype)


vjp_of(masked)(lambda grad, out, x, mask, scale: masked(grad, mask, scale=scale))
