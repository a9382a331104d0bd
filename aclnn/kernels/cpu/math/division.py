"""Rounding to whole numbers, and division with a remainder."""

from __future__ import annotations

import math

from aclnn.dtypes import DType
from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.math.approximation import FORMATS, fma, with_sign_of


def whole(direction: str, x: Register) -> Register:
    """`direction` is floor, ceil, trunc or roundeven."""
    machine = x.function.machine
    if machine.is_arm or "avx2" in machine.features:
        return x.intrinsic(direction)
    # LLVM would call the C library. From this power of two on there is no fraction.
    large, size = 2.0 ** FORMATS[x.element].mantissa_bits, x.intrinsic("fabs")
    nearest = with_sign_of((size < large).choose(size + large - large, size), x)
    below = (nearest > x).choose(nearest - 1, nearest)
    above = with_sign_of((nearest < x).choose(nearest + 1, nearest), x)
    towards_zero = (x < 0).choose(above, below)
    return {"floor": below, "ceil": above, "trunc": towards_zero, "roundeven": nearest}[direction]


def quotient(dtype: DType, x: Register, y: Register) -> Register:
    """The processor traps on a divisor of 0, and on the least integer divided by -1."""
    by_zero = y.equals(0)
    negates = y.equals(-1) if dtype.is_signed else by_zero
    divisor = (by_zero | negates).choose(1, y)
    if dtype.itemsize == 8:
        result = x.binary("sdiv", divisor)
    else:
        # Only floats divide in vectors. One this wide never rounds a quotient up to an integer.
        element = "double" if dtype.itemsize == 4 else "float"
        extend = "sext" if dtype.is_signed else "zext"
        top, bottom = (each.cast(extend, "i32").cast("sitofp", element) for each in (x, divisor))
        result = (top / bottom).cast("fptosi", "i32").cast("trunc", x.element)
    return by_zero.choose(0, negates.choose(-x, result))


def fmod(x: Register, y: Register) -> Register:
    """A small quotient is right or one too large, and what it leaves is exact either way."""
    size, divisor = x.intrinsic("fabs"), y.intrinsic("fabs")
    ratio = size / divisor
    rest = fma(-whole("trunc", ratio), divisor, size)
    usual = with_sign_of((rest < 0).choose(rest + divisor, rest), x)
    is_usual = (ratio < 2.0 ** FORMATS[x.element].mantissa_bits) & (divisor < math.inf)
    result = Variable(usual)
    with x.function.when((~is_usual).any(), rarely=True):
        result.set(_by_long_division(x, y))
    return result.get()


def _by_long_division(x: Register, y: Register) -> Register:
    """No subtraction rounds."""
    size, divisor = x.intrinsic("fabs"), y.intrinsic("fabs")
    is_defined = size.compare("olt", math.inf) & divisor.compare("ogt", 0)
    divides = is_defined & size.compare("oge", divisor)
    rest, least = Variable(divides.choose(size, 0)), divides.choose(divisor, 1)
    multiple = Variable(least)
    with x.function.repeat() as loop:
        doubled = multiple.get() * 2
        fits = doubled.compare("ole", rest.get())
        loop.proceed_if(fits.any())
        multiple.set(fits.choose(doubled, multiple.get()))
    with x.function.repeat() as loop:
        left, step = rest.get(), multiple.get()
        loop.proceed_if(left.compare("oge", least).any())
        rest.set(left.compare("oge", step).choose(left - step, left))
        multiple.set(step.compare("ogt", least).choose(step * 0.5, step))
    return is_defined.choose(divides.choose(rest.get().intrinsic("copysign", x), x), math.nan)
