"""A float to a float's power. The logarithm needs more bits, as its error is magnified."""

from __future__ import annotations

import functools
import math

import numpy as np

from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.math import avx512, coefficients
from aclnn.kernels.cpu.math.approximation import (
    any_beyond,
    any_unusual,
    at_least,
    at_most,
    fma,
    horner,
    nearest_exponent,
    polynomial,
    power_of_two,
)
from aclnn.kernels.cpu.math.transcendental import (
    decompose,
    decompose_normal,
    exp2_float32,
    from_libm,
)

# Beyond 2 to this power or its inverse, a float32 is infinite or 0.
_LIMIT = 200
_NORMAL_LIMIT = 125  # and within this one, it is a normal number
# The bits of the float32 from which an octave is cut into 32 pieces. 1 is in the middle of one.
_PIECE = 1 << 18
_FIRST = 0x3F800000 - 16 * _PIECE - _PIECE // 2


def power(base: Register, exponent: Register) -> Register:
    function = base.function
    if base.element == "double":
        return from_libm("pow", [base, exponent], function.constant(1, "i1", base.lanes), base)
    size = base.intrinsic("fabs")
    # The logarithm's error grows with the exponent, and is larger without the tables.
    if function.machine.has_avx512:
        usual, logarithm = _through_tables(size, exponent)
        strain, limit = exponent, _LIMIT
    else:
        usual, logarithm = _through_series(size, exponent)
        strain, limit = exponent + exponent, _NORMAL_LIMIT
    # The larger size, where NaN is the largest.
    sizes = [each.intrinsic("fabs").bits() for each in (logarithm, strain)]
    result, reach = Variable(usual), sizes[0].intrinsic("umax", sizes[1]).cast("bitcast", "float")
    with function.when(any_unusual(base) | any_beyond(reach, limit)):
        fits = size.compare("oge", 2.0**-126) & (size < math.inf) & reach.compare("ole", limit)
        vanishes = size.equals(0) & (exponent > 0)  # which is common after a relu
        result.set(vanishes.choose(0, usual))
        left = ~(fits | vanishes)
        with function.when(left.any()):
            result.set(left.choose(_through_float64(size, exponent), result.get()))
        result.set(_special_powers(base, exponent, result.get()))
    return result.get()


def _through_series(size: Register, exponent: Register) -> tuple[Register, Register]:
    """As `_through_tables`, from log(1 + f) = 2 atanh(f / (f + 2))."""
    twos, f = decompose_normal(size)
    s = f / (f + 2)
    remainder = fma(-s, f, fma(s, -2, f))  # of that division
    slope, square = float(np.float32(2 / math.log(2))), s * s
    high = fma(s, slope, twos)
    curve = horner(square, (2 / math.log(2) - slope, *coefficients.LOG2_REST["float"]))
    low = fma(s, curve, fma(s, slope, twos - high))
    low = fma(remainder, fma(s, -slope / 2, slope / 2), low)

    logarithm = exponent * (high + low)
    rounded, shifted = nearest_exponent(logarithm, 1)
    left = fma(exponent, low, fma(exponent, high, -rounded))
    return horner(left, (1, *coefficients.EXP2["float"])) * power_of_two(shifted), logarithm


def _through_float64(size: Register, exponent: Register) -> Register:
    twos, f = (part.cast("fpext", "double") for part in decompose(size))
    s = f / (f + 2)
    logarithm = fma(s, polynomial(s * s, coefficients.LOG2), twos)
    wide = logarithm * exponent.cast("fpext", "double")
    return exp2_float32(at_most(at_least(wide, -_LIMIT), _LIMIT))


@functools.cache
def _pieces() -> tuple[list[float], list[float], list[float]]:
    """For each: about its inverse, and minus the log2 of that in two parts.

    An inverse has so few bits that its product with the piece's numbers, less 1, is exact. A first
    part has so few that adding an exponent is exact.
    """
    middles = (_FIRST + _PIECE // 2 + _PIECE * np.arange(32, dtype=np.int32)).view(np.float32)
    inverses = [
        round((32 if each < 1 else 64) / each) / (32 if each < 1 else 64)
        for each in middles.tolist()
    ]
    firsts = [round(-math.log2(each) * 2**16) / 2**16 for each in inverses]
    return inverses, firsts, [-math.log2(each) - first for each, first in zip(inverses, firsts)]


def _through_tables(size: Register, exponent: Register) -> tuple[Register, Register]:
    """The power of a normal number, and about its log2. Sums of two float32 carry the bits."""
    offset = size.bits() - _FIRST
    inverse, first, second = (avx512.look_up(each, offset >> 18) for each in _pieces())
    mantissa = ((offset & 0x7FFFFF) + _FIRST).cast("bitcast", "float")
    r = fma(mantissa, inverse, -1)

    slope = float(np.float32(1 / math.log(2)))
    whole, linear = (offset >> 23).cast("sitofp", "float") + first, r * slope
    curve = horner(r, (1 / math.log(2) - slope, *coefficients.LOG2_NEAR_1["float"]))
    rough, error = _exact_sum(whole, linear)
    high, low = _exact_sum(rough, fma(r, curve, second) + (fma(r, slope, -linear) + error))

    logarithm = exponent * high
    rounded, index = avx512.sixteenths(logarithm, 1)
    left = fma(exponent, low, fma(exponent, high, -rounded))
    series = polynomial(left, coefficients.REDUCED_EXP2)
    root = avx512.look_up(avx512.ROOTS, index)
    lost = avx512.look_up([each - float(np.float32(each)) for each in avx512.ROOTS], index)
    return avx512.scale(root + fma(root * left, series, lost), rounded), logarithm


def _exact_sum(larger: Register, smaller: Register) -> tuple[Register, Register]:
    """The sum, and what rounding took from it."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _special_powers(base: Register, exponent: Register, result: Register) -> Register:
    """C's rules for signs, zeros, infinities and NaN, applied to the power of the base's size."""
    magnitude = exponent.intrinsic("fabs")
    result = (base.intrinsic("fabs").equals(1) & magnitude.equals(math.inf)).choose(1, result)
    truncated = (magnitude < 2.0**24).choose(magnitude, 0).cast("fptosi", "i32")
    whole = truncated.cast("sitofp", "float").equals(magnitude) | ~(magnitude < 2.0**24)
    odd = whole & (truncated & 1).equals(1)
    result = odd.choose(result.intrinsic("copysign", base), result)
    result = ((base < 0) & (base > -math.inf) & ~whole).choose(math.nan, result)
    return (exponent.equals(0) | base.equals(1)).choose(1, result)
