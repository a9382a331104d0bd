"""Vector maths functions. LLVM's own would become one libm call for each lane.

Each gives the same bits at any vector width, which is what lets fused and unfused plans agree.
A branch for rare values therefore changes only the lanes that hold them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import BITS, Register, Variable, join
from aclnn.kernels.cpu.math import avx512, coefficients
from aclnn.kernels.cpu.math.approximation import (
    FORMATS,
    any_beyond,
    any_unusual,
    at_least,
    at_most,
    horner,
    nearest_exponent,
    nearest_integer,
    per_register,
    polynomial,
    power_of_two,
    with_sign_of,
)
from aclnn.kernels.cpu.math.approximation import fma as fma

# The libm functions that kernels may call. A processor without FMA needs the last two.
LIBM = ("sin", "cos", "tan", "pow", "fma", "fmaf")


def _has_avx512(x: Register) -> bool:
    return x.element == "float" and x.function.machine.has_avx512


def _piecewise(size: Register, table: tuple[float, Sequence[Sequence[float]]]) -> Register:
    """A polynomial for each of 32 pieces. AVX-512 looks up a coefficient in one instruction."""
    step, powers = table
    size = at_most(size, 31 * step)
    shifted = fma(size, 1 / step, 1.5 * 2**23)  # its low bits are the piece
    offset = fma(shifted - 1.5 * 2**23, -step, size)

    result = avx512.look_up(powers[-1], shifted.bits())
    for row in reversed(powers[:-1]):
        result = fma(result, offset, avx512.look_up(row, shifted.bits()))
    return result


def scaled(x: Register, exponent: Register, whole: Register) -> Register:
    """x * 2^exponent, rounded once even when the result is subnormal."""
    function, form = x.function, FORMATS[x.element]
    native, kind = (16, "ps") if x.element == "float" else (8, "pd")
    if function.machine.has_avx512 and x.lanes >= native:
        name = f"llvm.x86.avx512.mask.scalef.{kind}.512"
        options = function.constant(-1, f"i{native}"), function.constant(4, "i32")
        pairs = zip(x.pieces(native), exponent.pieces(native))
        return join([function.call(x.element, native, name, [a, b, a, *options]) for a, b in pairs])
    for part in (whole >> 1, whole - (whole >> 1)):
        x = x * ((part + form.bias) << form.mantissa_bits).cast("bitcast", x.element)
    return x


def _lowered_series(x: Register, series: Sequence[float]) -> Register:
    """The polynomial over 2^headroom, so that one product scales it even to a subnormal number."""
    return horner(x, [each * 2.0 ** -FORMATS[x.element].headroom for each in series])


def exp(x: Register, *, may_be_positive: bool = True) -> Register:
    form, series = FORMATS[x.element], (1, 1, *coefficients.EXP[x.element])

    def rest(exponent: Register) -> Register:
        return fma(exponent, -form.log_2[1], fma(exponent, -form.log_2[0], x))

    x = at_least(x, form.exp_range[0])
    if may_be_positive and x.function.machine.has_avx512:
        x = at_most(x, form.exp_range[1])
    if _has_avx512(x):
        exponent, index = avx512.sixteenths(x, 1 / math.log(2))
        left, root = rest(exponent), avx512.look_up(avx512.ROOTS, index)
        slope = horner(left, (1, *coefficients.REDUCED_EXP["float"]))
        return avx512.scale(fma(root * left, slope, root), exponent)
    if x.function.machine.has_avx512:
        exponent, whole = nearest_integer(x, 1 / math.log(2))
        return scaled(horner(rest(exponent), series), exponent, whole)
    exponent, shifted = nearest_exponent(x, 1 / math.log(2), form.headroom)
    lowered = _lowered_series(rest(exponent), series)
    result = Variable(lowered * power_of_two(shifted))
    if not may_be_positive:
        return result.get()
    # The headroom leaves the largest results, from e^71 in float32, to a second product.
    top = form.shifter + 2 * form.bias
    with x.function.when(any_beyond(shifted, top), rarely=True):
        large = lowered * power_of_two(shifted - 64) * 2.0**64
        large = (shifted > top + 64).choose(math.inf, large)
        result.set((shifted > top).choose(large, result.get()))
    return result.get()


def _expm1(x: Register) -> Register:
    """exp(x) - 1 for a float32 in [-80, 0], where 2^n shrinks the error of a short log(2)."""
    exponent, shifted = nearest_exponent(x, 1 / math.log(2))
    rest = fma(exponent, -math.log(2), x)
    scale = power_of_two(shifted)
    return fma(scale, fma(rest * rest, polynomial(rest, coefficients.EXPM1), rest), scale - 1)


def exp2_float32(x: Register) -> Register:
    """A float32 result, from a float32 or a float64 in [-200, 200]."""
    exponent, whole = nearest_integer(x, 1)
    rest = (x - exponent).cast("fptrunc", "float")
    series = fma(polynomial(rest, coefficients.EXP2), rest, 1)
    return scaled(series, exponent.cast("fptrunc", "float"), whole.cast("trunc", "i32"))


def decompose(x: Register) -> tuple[Register, Register]:
    """x as 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

    The exponent is -inf for 0 and inf for infinity. For NaN or a negative x, one part is NaN.
    """
    function = x.function
    if _has_avx512(x):
        rest = function.constant(-1, "i16"), function.constant(4, "i32")

        def extract(name: str, *options: Register) -> Register:
            name = f"llvm.x86.avx512.mask.{name}.ps.512"
            return per_register(
                lambda part: function.call("float", 16, name, [part, *options, part, *rest]), x
            )

        exponent = extract("getexp")
        mantissa = extract("getmant", function.constant(0b1100, "i32"))  # in [1, 2), or NaN below 0
        large = mantissa > math.sqrt(2)
        return large.choose(exponent + 1, exponent), large.choose(mantissa * 0.5, mantissa) - 1
    if function.machine.has_avx512:
        return _decompose_any(x)
    parts = list(map(Variable, decompose_normal(x)))
    with function.when(any_unusual(x), rarely=True):
        for part, value in zip(parts, _decompose_any(x)):
            part.set(value)
    return parts[0].get(), parts[1].get()


def decompose_normal(x: Register) -> tuple[Register, Register]:
    bits, mantissa_bits = x.bits(), FORMATS[x.element].mantissa_bits
    whole = (bits - x.like(math.sqrt(0.5)).bits()) >> mantissa_bits
    f = (bits - (whole << mantissa_bits)).cast("bitcast", x.element) - 1
    return whole.cast("trunc", "i32").cast("sitofp", x.element), f


def _decompose_any(x: Register) -> tuple[Register, Register]:
    form = FORMATS[x.element]
    subnormal = x < 2.0 ** (1 - form.bias)
    exponent, f = decompose_normal(subnormal.choose(x * 2.0**form.mantissa_bits, x))
    exponent = (x < math.inf).choose(subnormal.choose(exponent - form.mantissa_bits, exponent), x)
    return (x < 0).choose(math.nan, x.equals(0).choose(-math.inf, exponent)), f


def log_correction(f: Register) -> Register:
    """log(1 + f) - f, from 2 atanh(s), so that the exact f can be added last."""
    s = f / (f + 2)
    square = s * s
    return s * fma(square, polynomial(square, coefficients.LOG), -f)


def log(x: Register) -> Register:
    high, low = FORMATS[x.element].log_2
    exponent, f = decompose(x)
    return fma(exponent, high, f + fma(exponent, low, log_correction(f)))


def rsqrt(x: Register) -> Register:
    if _has_avx512(x):
        return _rsqrt_avx512(x)
    if x.element == "float" and x.function.machine.features >= {"avx2", "fma"}:
        return _rsqrt_avx2(x)
    return 1 / x.intrinsic("sqrt")


def _rsqrt_avx2(x: Register) -> Register:
    function, name = x.function, "llvm.x86.avx.rsqrt.ps.256"
    estimate = per_register(lambda part: function.call("float", 8, name, [part]), x)
    # The estimate has 11 bits, so the correction needs its second term.
    error = fma(-(x * estimate), estimate, 1)
    result = Variable(fma(estimate * error, fma(error, 0.375, 0.5), estimate))
    with function.when(any_unusual(x), rarely=True):
        normal = x.compare("oge", 2.0**-126) & (x < math.inf)
        result.set(normal.choose(result.get(), 1 / x.intrinsic("sqrt")))
    return result.get()


def _rsqrt_avx512(x: Register) -> Register:
    function, name = x.function, "llvm.x86.avx512.rsqrt14.ps.512"
    every = function.constant(-1, "i16")
    estimate = per_register(lambda part: function.call("float", 16, name, [part, part, every]), x)
    # One Newton step. It gives NaN at 0 and at infinity, where the estimate is already exact.
    refined = fma(estimate * 0.5, fma(-(x * estimate), estimate, 1), estimate)
    return refined.compare("uno", 0).choose(estimate, refined)


def _tanh_by_addition(size: Register) -> Register:
    """From size = r + n log(2) / 2, where the second term's tanh is (2^n - 1) / (2^n + 1)."""
    size = at_most(size, 10)
    exponent, shifted = nearest_exponent(size, 2 / math.log(2))
    rest = fma(exponent, -math.log(2) / 2, size)
    square, scale = rest * rest, power_of_two(shifted)
    series = fma(rest * square, polynomial(square, coefficients.REDUCED_TANH), rest)
    numerator = fma(scale + 1, series, scale - 1)
    # The denominator shares the numerator's rounding error, which cancels as the result nears 1.
    return numerator / (numerator + fma(series, -2, 2))


def tanh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    if _has_avx512(x):
        return _piecewise(size, coefficients.TANH_PIECES).intrinsic("copysign", x)
    if x.element == "float":
        return with_sign_of(_tanh_by_addition(size), x)
    square = x * x
    small = fma(size * square, polynomial(square, coefficients.TANH), size)
    large = 1 - 2 / (exp(size + size) + 1)
    return (size < 1).choose(small, large).intrinsic("copysign", x)


def erf(x: Register) -> Register:
    size = x.intrinsic("fabs")
    if _has_avx512(x):
        return _piecewise(size, coefficients.ERF_PIECES).intrinsic("copysign", x)
    if x.element == "float":
        size = at_most(size, 4)
        exponent = fma(size, polynomial(size, coefficients.ERFC_EXPONENT), size)
        return _expm1(-exponent).intrinsic("copysign", x)
    small = fma(size, polynomial(x * x, coefficients.ERF), size)
    large = fma(_normal_tail(size * math.sqrt(2)), -2, 1)
    return (size < 1).choose(small, large).intrinsic("copysign", x)


def _normal_tail(size: Register) -> Register:
    """The probability that a standard normal variable exceeds `size`, which is not negative."""
    if _has_avx512(size):
        size = at_most(size, 15)
        return exp2_float32(fma(size, polynomial(size, coefficients.TAIL_EXPONENT), -1))
    if size.element == "float":
        size = at_most(size, 14.22)  # where the exponent is -151, and the scale exactly 0
        logarithm = fma(size, polynomial(size, coefficients.TAIL_EXPONENT), -1)
        exponent, shifted = nearest_exponent(logarithm, 1, FORMATS["float"].headroom)
        lowered = _lowered_series(logarithm - exponent, (1, *coefficients.EXP2["float"]))
        return lowered * power_of_two(shifted)
    size = at_most(size, 40)
    inverse = 1 / (size + 4)
    factor = polynomial((size - 4) * inverse, coefficients.SCALED_TAIL) * inverse
    # The rounding of the square would be magnified by the exponential.
    square = size * size
    factor = fma(fma(size, size, -square) * -0.5, factor, factor)
    return exp(square * -0.5) * factor


def normal_cdf(x: Register) -> Register:
    size = x.intrinsic("fabs")
    if _has_avx512(x):
        chosen = Variable(_piecewise(size, coefficients.TAIL_PIECES))
        beyond = x < -31 * coefficients.TAIL_PIECES[0]
        with x.function.when(beyond.any(), rarely=True):
            chosen.set(beyond.choose(_normal_tail(size), chosen.get()))
        tail = chosen.get()
    else:
        tail = _normal_tail(size)
    return (x < 0).choose(tail, 1 - tail)


def from_libm(
    name: str, arguments: Sequence[Register], wanted: Register, rest: Register
) -> Register:
    """`rest`, with the `wanted` lanes replaced by a float64 libm function of the arguments."""
    function = rest.function
    result = Variable(rest)
    with (
        function.when(wanted.any(), rarely=True),
        function.count(0, rest.lanes) as lane,
        function.when(wanted.lane(lane)),
    ):
        scalars = [argument.lane(lane).cast("fpext", "double") for argument in arguments]
        value = function.call("double", 0, name, scalars).cast("fptrunc", rest.element)
        text = f"insertelement {result.get()}, {value}, {lane}"
        result.set(function.emit(rest.element, rest.lanes, text))
    return result.get()


def _sine_and_cosine(x: Register, turns: Register) -> tuple[Register, Register]:
    """Of what is left of x after a whole number of quarter turns."""
    for part in FORMATS[x.element].half_pi:
        x = fma(turns, -part, x)
    square = x * x
    sine = fma(x * square, polynomial(square, coefficients.SIN), x)
    return sine, horner(square, (1, -0.5, *coefficients.COS[x.element]))


def _sine(x: Register, name: str, quarter_turns: int) -> Register:
    form, size, top = FORMATS[x.element], x.intrinsic("fabs"), BITS[x.element] - 1
    shifter = form.shifter + quarter_turns
    shifted = fma(size, 2 / math.pi, shifter)
    sine, cosine = _sine_and_cosine(size, shifted - shifter)
    # A bit is cheapest to act on as a sign.
    odd, signs = shifted.bits() << top, shifted.bits() << top - 1
    signs = (signs if quarter_turns else signs ^ x.bits()) & 1 << top
    result = Variable(((odd < 0).choose(cosine, sine).bits() ^ signs).cast("bitcast", x.element))
    with x.function.when(any_beyond(size, form.sine_limit), rarely=True):
        result.set(from_libm(name, [x], size > form.sine_limit, result.get()))
    return result.get()


def sin(x: Register) -> Register:
    return _sine(x, "sin", 0)


def cos(x: Register) -> Register:
    return _sine(x, "cos", 1)
