"""One float32 row beside int4 weights, multiplied as integers.

Turning each weight into a float takes x86 longer than reading it. So each run of the row becomes
30-bit integers, counted in a unit that suits its largest element, and their halves meet the weights
in exact sums. That is closer to the true sum than float32 additions are. A run that such integers
would not hold well has a unit of 0, and is multiplied as floats.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from aclnn.kernels.cpu.contraction.formats import NIBBLES
from aclnn.kernels.cpu.llvm import Register, Variable

# The lines of the left factor's tile: the row itself, its halves, and each run's unit.
LINES = 3
_BITS = 30
_BIAS, _MANTISSA_BITS, _NOT_FINITE = 127, 23, 255
# Every element but a zero keeps at least 16 bits.
_MAX_SPREAD = _BITS - 16
# The 16-bit lanes of a word hold the weights j and j + 4, which one instruction multiplies.
_PAIRS = NIBBLES // 2
_ORDER = [pair + _PAIRS * lane for pair in range(_PAIRS) for lane in range(2)]


def split_row(lines: Sequence[Register], depth: Register, run: Register) -> None:
    """Fills the other two lines from the first. Both counts are multiples of eight."""
    (row, halves, units), function = lines, depth.function
    with function.count(0, depth, run) as start:
        stop = (start + run).intrinsic("smin", depth)
        top, least = (Variable(function.constant(each, "i32", NIBBLES)) for each in (0, -1))
        with function.count(start, stop, NIBBLES) as position:
            size = row.offset(position, "float").load("i32", NIBBLES) & 0x7FFFFFFF
            top.set(top.get().intrinsic("umax", size))
            least.set(least.get().intrinsic("umin", size - 1))  # a zero becomes the largest
        high, low = _exponent("umax", top.get()), _exponent("umin", least.get())
        fits = (high > _BITS - 1) & (high < _NOT_FINITE) & (high - low < _MAX_SPREAD + 1)
        unit = fits.choose(_power_of_two(high - (_BITS - 1)), 0.0)
        units.offset(start.binary("udiv", run), "float").store(unit)
        with function.when(fits), function.count(start, stop, NIBBLES) as position:
            factor = _power_of_two(2 * _BIAS + _BITS - 1 - high).splat(NIBBLES)
            scaled = row.offset(position, "float").load("float", NIBBLES) * factor
            whole = scaled.cast("fptosi", "i32").shuffle(_ORDER)
            # Both halves are signed, so the upper one is rounded to nearest.
            for half, values in enumerate(((whole + 0x8000) >> 16, whole)):
                target = halves.offset(position * 2 + half * NIBBLES, "i16")
                target.store(values.cast("trunc", "i16"))


def _exponent(reduction: str, sizes: Register) -> Register:
    name = f"llvm.vector.reduce.{reduction}.{sizes.mangled}"
    return sizes.function.call("i32", 0, name, [sizes]).binary("lshr", _MANTISSA_BITS)


def _power_of_two(biased_exponent: Register) -> Register:
    return (biased_exponent << _MANTISSA_BITS).cast("bitcast", "float")


def terms(
    halves: Register, depth: Register, words: Sequence[Register]
) -> Iterator[tuple[int, int, Register, Register]]:
    """For eight steps: which register of `words` and which half, and the two int16 factors."""
    function, lanes = depth.function, words[0].lanes
    shorts = [function.emit("i16", 2 * lanes, f"bitcast {n} to <{2 * lanes} x i16>") for n in words]
    for pair in range(_PAIRS):
        places = (halves.offset(depth + half * _PAIRS + pair, "i32") for half in range(2))
        left = [each.load("i32").splat(lanes) for each in places]
        for number, word in enumerate(shorts):
            weights = (word << 12 - 4 * pair) >> 12
            for half in range(2):
                yield number, half, left[half], weights


def joined(upper: Register, lower: Register, unit: Register) -> Register:
    """The sums of a run, as floats."""
    upper, lower = (each.cast("sitofp", "float") for each in (upper, lower))
    return upper.intrinsic("fmuladd", 65536.0, lower) * unit.splat(upper.lanes)
