"""The relatives of exp and log, under the rules of `transcendental`."""

from __future__ import annotations

import math

from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.math import coefficients
from aclnn.kernels.cpu.math.approximation import (
    FORMATS,
    any_beyond,
    at_least,
    at_most,
    fma,
    horner,
    in_two_parts,
    nearest_exponent,
    nearest_integer,
    polynomial,
    power_of_two,
    with_sign_of,
)
from aclnn.kernels.cpu.math.transcendental import decompose, exp, log_correction, scaled

_LOG2_E = 1.4426950408889634, 2.0355273740931033e-17
_LOG10_E = 0.4342944819032518, 1.098319650216765e-17
_LOG10_2 = 0.3010299956639812, -2.8037281277851704e-18


def _left_after(x: Register, exponent: Register) -> Register:
    """x - exponent * log(2)."""
    high, low = FORMATS[x.element].log_2
    return fma(exponent, -low, fma(exponent, -high, x))


def expm1(x: Register) -> Register:
    form, held = FORMATS[x.element], at_least(x, -40)
    exponent, shifted = nearest_exponent(held, 1 / math.log(2))
    rest, scale = _left_after(held, exponent), power_of_two(shifted)
    usual = fma(scale, fma(rest * rest, polynomial(rest, coefficients.EXPM1), rest), scale - 1)
    # The largest results are finite, although their nearest power of 2 is not.
    result, top = Variable(usual), form.shifter + 2 * form.bias
    with x.function.when(any_beyond(shifted, top), rarely=True):
        result.set((shifted > top).choose(exp(x), usual))
    return with_sign_of(result.get(), x)


def exp2(x: Register) -> Register:
    form = FORMATS[x.element]
    x = at_most(at_least(x, -form.bias - form.headroom - 1), form.bias + 1)
    exponent, whole = nearest_integer(x, 1)
    return scaled(horner(x - exponent, (1, *coefficients.EXP2[x.element])), exponent, whole)


def _half_exp(size: Register) -> Register:
    """exp(size) / 2, which is finite for a little longer than exp(size)."""
    size = at_most(size, FORMATS[size.element].exp_range[1] + 1)
    exponent, whole = nearest_integer(size, 1 / math.log(2))
    series = horner(_left_after(size, exponent), (1, 1, *coefficients.EXP[size.element]))
    return scaled(series, exponent - 1, whole - 1)


def cosh(x: Register) -> Register:
    half = _half_exp(x.intrinsic("fabs"))
    return half + 0.25 / half


def sinh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    half = _half_exp(size)
    small = fma(size * (x * x), polynomial(x * x, coefficients.SINH), size)
    return with_sign_of((size < 1.5).choose(small, half - 0.25 / half), x)


def log1p(x: Register) -> Register:
    high, low = FORMATS[x.element].log_2
    total = x + 1
    exponent, f = decompose(total)
    # What the sum's rounding took from the logarithm. It is NaN where that is infinite.
    lost = (x - (total - 1)) / total
    small = fma(exponent, low, log_correction(f)) + (lost > -1).choose(lost, 0)
    return with_sign_of(fma(exponent, high, f + small), x)


def _in_base(f: Register, log_e: tuple[float, float], addend: Register | None = None) -> Register:
    """log(1 + f) * log_e + addend, for a small addend."""
    high, low = in_two_parts(log_e, f.element)
    small = f * low if addend is None else fma(f, low, addend)
    return fma(f, high, fma(log_correction(f), log_e[0], small))


def log2(x: Register) -> Register:
    exponent, f = decompose(x)
    return exponent + _in_base(f, _LOG2_E)


def log10(x: Register) -> Register:
    high, low = in_two_parts(_LOG10_2, x.element)
    exponent, f = decompose(x)
    return fma(exponent, high, _in_base(f, _LOG10_E, exponent * low))
