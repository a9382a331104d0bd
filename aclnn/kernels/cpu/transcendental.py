"""Vector maths functions. LLVM's own would become one libm call for each lane.

Each gives the same bits at any vector width, which is what lets fused and unfused plans agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu import coefficients
from aclnn.kernels.cpu.ir import Operand, Register, Variable, join

# The libm functions that kernels may call. A processor without FMA needs the last two.
LIBM = ("sin", "cos", "pow", "fma", "fmaf")


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_range: tuple[float, float]  # beyond it, exp is 0 or infinite
    log_2: tuple[float, float]  # multiples of the first part are exact, and both are positive
    half_pi: tuple[float, float, float]
    sine_limit: float  # up to here, three parts of pi / 2 reduce an argument accurately


_FORMATS = {
    "float": _Format(
        23,
        127,
        (-104.5, 89.0),
        (0.693145751953125, 1.4286068203094173e-06),
        (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
        2.0**16,
    ),
    "double": _Format(
        52,
        1023,
        (-746.0, 710.0),
        (0.6931471803691238, 1.9082149292705877e-10),
        (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
        2.0**30,
    ),
}


def fma(x: Register, y: Operand, addend: Operand) -> Register:
    return x.intrinsic("fma", y, addend)


def _at_least(x: Register, bound: float) -> Register:
    """NaN passes through, and x86 does it in one instruction."""
    return (x < bound).choose(bound, x)


def _at_most(x: Register, bound: float) -> Register:
    return (x > bound).choose(bound, x)


def _polynomial(x: Register, table: Mapping[str, Sequence[float]]) -> Register:
    *lower, highest = table[x.element]
    result = x.like(highest)
    for coefficient in reversed(lower):
        result = fma(result, x, coefficient)
    return result


def _nearest_integer(x: Register, scale: float) -> tuple[Register, Register]:
    """x * scale rounded, as a float and as an integer, by adding until no fraction bit is left."""
    shifter = x.like(1.5 * 2.0 ** _FORMATS[x.element].mantissa_bits)
    shifted = x + shifter if scale == 1 else fma(x, scale, shifter)
    return shifted - shifter, shifted.bits() - shifter.bits()


def _has_avx512(x: Register) -> bool:
    return x.element == "float" and x.function.machine.has_avx512


def _per_register(compute: Callable[..., Register], *operands: Register) -> Register:
    """For an instruction that takes exactly 16 lanes. Operands have 1 lane, or a multiple of 16."""
    if operands[0].lanes == 1:
        return compute(*(each.splat(16) for each in operands)).shuffle([0])
    return join([compute(*parts) for parts in zip(*(each.pieces(16) for each in operands))])


def _piecewise(size: Register, table: tuple[float, Sequence[Sequence[float]]]) -> Register:
    """A polynomial for each of 32 pieces. AVX-512 looks up a coefficient in one instruction."""
    function, (step, powers) = size.function, table
    size = _at_most(size, 31 * step)
    shifted = fma(size, 1 / step, 1.5 * 2**23)  # its low bits are the piece
    offset = fma(shifted - 1.5 * 2**23, -step, size)

    def look_up(row: Sequence[float]) -> Register:
        low, high = function.vector(row[:16], "float"), function.vector(row[16:], "float")
        name = "llvm.x86.avx512.vpermi2var.ps.512"
        return _per_register(
            lambda piece: function.call("float", 16, name, [low, piece, high]), shifted.bits()
        )

    result = look_up(powers[-1])
    for row in reversed(powers[:-1]):
        result = fma(result, offset, look_up(row))
    return result


def _scale(x: Register, exponent: Register, whole: Register) -> Register:
    """x * 2^exponent, rounded once even when the result is subnormal."""
    function, form = x.function, _FORMATS[x.element]
    native, kind = (16, "ps") if x.element == "float" else (8, "pd")
    if function.machine.has_avx512 and x.lanes >= native:
        name = f"llvm.x86.avx512.mask.scalef.{kind}.512"
        options = function.constant(-1, f"i{native}"), function.constant(4, "i32")
        pairs = zip(x.pieces(native), exponent.pieces(native))
        return join([function.call(x.element, native, name, [a, b, a, *options]) for a, b in pairs])
    for part in (whole >> 1, whole - (whole >> 1)):
        x = x * ((part + form.bias) << form.mantissa_bits).cast("bitcast", x.element)
    return x


def exp(x: Register) -> Register:
    form = _FORMATS[x.element]
    x = _at_most(_at_least(x, form.exp_range[0]), form.exp_range[1])
    exponent, whole = _nearest_integer(x, 1 / math.log(2))
    rest = fma(exponent, -form.log_2[1], fma(exponent, -form.log_2[0], x))
    series = fma(fma(_polynomial(rest, coefficients.EXP), rest, 1), rest, 1)
    return _scale(series, exponent, whole)


def _exp2(x: Register) -> Register:
    """A float32 result, from a float32 or a float64 in [-200, 200]."""
    exponent, whole = _nearest_integer(x, 1)
    rest = (x - exponent).cast("fptrunc", "float")
    series = fma(_polynomial(rest, coefficients.EXP2), rest, 1)
    return _scale(series, exponent.cast("fptrunc", "float"), whole.cast("trunc", "i32"))


def _decompose(x: Register) -> tuple[Register, Register]:
    """x as 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

    The exponent is -inf for 0 and inf for infinity. For NaN or a negative x, one part is NaN.
    """
    function, form = x.function, _FORMATS[x.element]
    if _has_avx512(x):
        rest = function.constant(-1, "i16"), function.constant(4, "i32")

        def extract(name: str, *options: Register) -> Register:
            name = f"llvm.x86.avx512.mask.{name}.ps.512"
            return _per_register(
                lambda part: function.call("float", 16, name, [part, *options, part, *rest]), x
            )

        exponent = extract("getexp")
        mantissa = extract("getmant", function.constant(0b1100, "i32"))  # in [1, 2), or NaN below 0
        large = mantissa > math.sqrt(2)
        return large.choose(exponent + 1, exponent), large.choose(mantissa * 0.5, mantissa) - 1
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.choose(x * 2.0**form.mantissa_bits, x).bits()
    whole = (bits - x.like(math.sqrt(0.5)).bits()) >> form.mantissa_bits
    f = (bits - (whole << form.mantissa_bits)).cast("bitcast", x.element) - 1
    exponent = whole.cast("trunc", "i32").cast("sitofp", x.element)
    exponent = (x < math.inf).choose(subnormal.choose(exponent - form.mantissa_bits, exponent), x)
    return (x < 0).choose(math.nan, x.equals(0).choose(-math.inf, exponent)), f


def log(x: Register) -> Register:
    high, low = _FORMATS[x.element].log_2
    exponent, f = _decompose(x)
    # log(1 + f) = 2 atanh(s), rearranged so that the exact f is added last.
    s = f / (f + 2)
    square = s * s
    correction = s * fma(square, _polynomial(square, coefficients.LOG), -f)
    return fma(exponent, high, f + fma(exponent, low, correction))


def rsqrt(x: Register) -> Register:
    if not _has_avx512(x):
        return 1 / x.intrinsic("sqrt")
    function, name = x.function, "llvm.x86.avx512.rsqrt14.ps.512"
    every = function.constant(-1, "i16")
    estimate = _per_register(lambda part: function.call("float", 16, name, [part, part, every]), x)
    # One Newton step. It gives NaN at 0 and at infinity, where the estimate is already exact.
    refined = fma(estimate * 0.5, fma(-(x * estimate), estimate, 1), estimate)
    return refined.compare("uno", 0).choose(estimate, refined)


def tanh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    if _has_avx512(x):
        return _piecewise(size, coefficients.TANH_PIECES).intrinsic("copysign", x)
    square = x * x
    small = fma(size * square, _polynomial(square, coefficients.TANH), size)
    large = 1 - 2 / (exp(size + size) + 1)
    return (size < 1).choose(small, large).intrinsic("copysign", x)


def erf(x: Register) -> Register:
    size = x.intrinsic("fabs")
    if _has_avx512(x):
        return _piecewise(size, coefficients.ERF_PIECES).intrinsic("copysign", x)
    small = fma(size, _polynomial(x * x, coefficients.ERF), size)
    if x.element == "float":
        large = 1 - _exp2(_polynomial(_at_most(size, 4) - 1, coefficients.ERFC_EXPONENT))
    else:
        large = fma(_normal_tail(size * math.sqrt(2)), -2, 1)
    return (size < 1).choose(small, large).intrinsic("copysign", x)


def _normal_tail(size: Register) -> Register:
    """The probability that a standard normal variable exceeds `size`, which is not negative."""
    if size.element == "float":
        size = _at_most(size, 15)
        return _exp2(fma(size, _polynomial(size, coefficients.TAIL_EXPONENT), -1))
    size = _at_most(size, 40)
    inverse = 1 / (size + 4)
    scaled = _polynomial((size - 4) * inverse, coefficients.SCALED_TAIL) * inverse
    # The rounding of the square would be magnified by the exponential.
    square = size * size
    scaled = fma(fma(size, size, -square) * -0.5, scaled, scaled)
    return exp(square * -0.5) * scaled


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


def _from_libm(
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


def _sine(x: Register, name: str, quarter_turns: int) -> Register:
    form = _FORMATS[x.element]
    turns, quadrant = _nearest_integer(x, 2 / math.pi)
    rest = x
    for part in form.half_pi:
        rest = fma(turns, -part, rest)
    square = rest * rest
    sine = fma(rest * square, _polynomial(square, coefficients.SIN), rest)
    cosine = fma(fma(_polynomial(square, coefficients.COS), square, -0.5), square, 1)
    quadrant = quadrant + quarter_turns
    result = (quadrant & 1).equals(0).choose(sine, cosine)
    result = (quadrant & 2).equals(0).choose(result, -result)
    if not quarter_turns:
        result = x.equals(0).choose(x, result)  # keeps the sign of -0
    return _from_libm(name, [x], x.intrinsic("fabs") > form.sine_limit, result)


def sin(x: Register) -> Register:
    return _sine(x, "sin", 0)


def cos(x: Register) -> Register:
    return _sine(x, "cos", 1)


def power(base: Register, exponent: Register) -> Register:
    function = base.function
    if base.element == "double":
        return _from_libm("pow", [base, exponent], function.constant(1, "i1", base.lanes), base)
    size = base.intrinsic("fabs")
    # The exponent magnifies the logarithm's error, so that part is done in float64.
    twos, f = (part.cast("fpext", "double") for part in _decompose(size))
    s = f / (f + 2)
    logarithm = fma(s, _polynomial(s * s, coefficients.LOG2), twos)
    result = _exp2(_at_most(_at_least(logarithm * exponent.cast("fpext", "double"), -200), 200))
    result = (size.equals(1) & exponent.intrinsic("fabs").equals(math.inf)).choose(1, result)

    magnitude = exponent.intrinsic("fabs")
    truncated = (magnitude < 2.0**24).choose(magnitude, 0).cast("fptosi", "i32")
    whole = truncated.cast("sitofp", "float").equals(magnitude) | ~(magnitude < 2.0**24)
    odd = whole & (truncated & 1).equals(1)
    result = odd.choose(result.intrinsic("copysign", base), result)
    result = ((base < 0) & (base > -math.inf) & ~whole).choose(math.nan, result)
    return (exponent.equals(0) | base.equals(1)).choose(1, result)
