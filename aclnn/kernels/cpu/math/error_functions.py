"""The complement and the inverse of erf, under the rules of `transcendental`."""

from __future__ import annotations

import math

from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.math import coefficients
from aclnn.kernels.cpu.math.approximation import at_most, fma, horner, polynomial, with_sign_of
from aclnn.kernels.cpu.math.transcendental import exp, log

_ERF_SERIES = [
    (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(5)
]


def erfc(x: Register) -> Register:
    size = at_most(x.intrinsic("fabs"), 10.1 if x.element == "float" else 27.3)  # where it is 0
    excess = polynomial(fma(size / (size + 3), 2, -1), coefficients.SCALED_ERFC)
    square, inverse = size * size, 1 / fma(size, 2, 1)
    # The relative errors of those two. The exponential would magnify the first.
    lost = fma(-size, size, square) + (fma(size * -2, inverse, 1) - inverse)
    factor = fma(inverse, fma(excess + 1, lost, excess), inverse)
    tail = exp(-square, may_be_positive=False) * factor
    result = (x < 0).choose(2 - tail, tail)
    if x.element == "double":
        return result
    # Near 0 that has three roundings of a number near 1, and this has one.
    return (size < 0.35).choose(fma(-x, horner(square, _ERF_SERIES), 1), result)


def erfinv(x: Register) -> Register:
    """Giles's form: x times a polynomial in w = -log(1 - x^2), or in its root for the tails."""
    w = -log(fma(-x, x, 1))
    middle = fma(x, polynomial(w - 2, coefficients.ERFINV), x)
    result, is_tail = Variable(middle), w > 6
    with x.function.when(is_tail.any(), rarely=True):
        root = w.intrinsic("sqrt")
        factor = root + polynomial(root - 3.25, coefficients.ERFINV_TAIL)
        if x.element == "double":
            far = root + polynomial(root - 5, coefficients.ERFINV_FAR_TAIL)
            factor = (root > 4).choose(far, factor)
        result.set(is_tail.choose(x * w.equals(math.inf).choose(w, factor), middle))
    return with_sign_of(result.get(), x)
