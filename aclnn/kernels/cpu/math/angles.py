"""The tangent and the inverse trigonometric functions, under the rules of `transcendental`."""

from __future__ import annotations

import math

from aclnn.kernels.cpu.llvm import BITS, Register, Variable
from aclnn.kernels.cpu.math import coefficients
from aclnn.kernels.cpu.math.approximation import (
    FORMATS,
    any_beyond,
    at_most,
    fma,
    polynomial,
    with_sign_of,
)
from aclnn.kernels.cpu.math.transcendental import from_libm


def tan(x: Register) -> Register:
    form, size, top = FORMATS[x.element], x.intrinsic("fabs"), BITS[x.element] - 1
    shifted = fma(size, 2 / math.pi, form.shifter)
    turns, (first, second, third) = shifted - form.shifter, form.half_pi
    exact, product = fma(turns, -first, size), turns * second
    rest = exact - product
    lost = fma(turns, -third, fma(turns, -second, product) + (exact - rest - product))
    square = rest * rest
    series = fma(rest, polynomial(square, coefficients.TAN), lost)
    tangent = rest + fma(square, series, lost)
    unsigned = (shifted.bits() << top < 0).choose(-1 / tangent, tangent)
    result = Variable((unsigned.bits() ^ x.bits() & 1 << top).cast("bitcast", x.element))
    with x.function.when(any_beyond(size, form.sine_limit), rarely=True):
        result.set(from_libm("tan", [x], size > form.sine_limit, result.get()))
    return result.get()


def _from_quarter_turns(turns: int, angle: Register) -> Register:
    """turns * pi / 2 - angle."""
    high, low, _ = FORMATS[angle.element].half_pi
    return turns * high - (angle - turns * low)


def _reduced_arcsine(size: Register) -> tuple[Register, Register]:
    """Whether `size` is above 1/2, and then its arccosine. Otherwise it is the arcsine."""
    is_large = size > 0.5
    square = is_large.choose(fma(size, -0.5, 0.5), size * size)
    # Doubled inside the root, which is exact.
    sine = is_large.choose(fma(size, -2, 2).intrinsic("sqrt"), size)
    return is_large, fma(sine * square, polynomial(square, coefficients.ASIN), sine)


def asin(x: Register) -> Register:
    is_large, angle = _reduced_arcsine(x.intrinsic("fabs"))
    return with_sign_of(is_large.choose(_from_quarter_turns(1, angle), angle), x)


def acos(x: Register) -> Register:
    is_large, angle = _reduced_arcsine(x.intrinsic("fabs"))
    outer = (x < 0).choose(_from_quarter_turns(2, angle), angle)
    return is_large.choose(outer, _from_quarter_turns(1, with_sign_of(angle, x)))


def _arctangent(ratio: Register, is_inverted: Register) -> Register:
    """Of a ratio in [0, 1], or of its inverse."""
    square = ratio * ratio
    angle = fma(ratio * square, polynomial(square, coefficients.ATAN), ratio)
    return is_inverted.choose(_from_quarter_turns(1, angle), angle)


def atan(x: Register) -> Register:
    size = x.intrinsic("fabs")
    is_steep = size > 1
    return with_sign_of(_arctangent(at_most(size, 1) / is_steep.choose(size, 1), is_steep), x)


def atan2(y: Register, x: Register) -> Register:
    height, width = y.intrinsic("fabs"), x.intrinsic("fabs")
    is_steep = height > width
    ratio = is_steep.choose(width, height) / is_steep.choose(height, width)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    ratio = height.equals(width).choose((height > 0).choose(x.like(1), 0), ratio)
    angle = _arctangent(ratio, is_steep)
    return with_sign_of((x.bits() < 0).choose(_from_quarter_turns(2, angle), angle), y)
