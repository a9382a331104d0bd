"""One float32 row beside int4 weights, multiplied as integers.

Turning each weight into a float takes x86 longer than reading it. So each run of the row becomes
30-bit integers, counted in a unit that suits its largest element, and their halves meet the weights
in exact sums. That is closer to the true sum than float32 additions are. A run that such integers
would not hold well has a unit of 0, and is multiplied as floats.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

from aclnn.kernels.cpu.contraction.formats import NIBBLES, Int4
from aclnn.kernels.cpu.llvm import Register, Variable, join
from aclnn.layout import PANEL

# The left factor's tile has a line for the row, one for each run's unit, and four for the halves.
UNITS, HALVES, LINES = 1, 2, 6
_BITS = 30
_BIAS, _MANTISSA_BITS, _NOT_FINITE = 127, 23, 255
# Every element but a zero keeps at least 16 bits.
_MAX_SPREAD = _BITS - 16
# A 16-bit lane has four weights. One instruction takes one of each from two neighbouring lanes.
_FOUR = range(4)
# Which of eight elements each lane meets. Along the columns, the lanes of two rows are interleaved.
_ORDERS = {
    Int4.DEPTH: [pair + 4 * lane for pair in _FOUR for lane in range(2)],
    Int4.COLUMNS: [2 * pair + lane for pair in _FOUR for _ in _FOUR for lane in range(2)],
}


def split_row(int4: Int4, lines: Sequence[Register], depth: Register, run: Register) -> None:
    """Fills the other lines from the first. Both counts are multiples of eight."""
    row, units, halves, function = lines[0], lines[UNITS], lines[HALVES], depth.function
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
            whole = scaled.cast("fptosi", "i32")
            # Both halves are signed, so the upper one is rounded to nearest.
            for half, values in enumerate(((whole + 0x8000) >> 16, whole)):
                shorts = values.cast("trunc", "i16").shuffle(_ORDERS[int4])
                _half(int4, halves, position, half).store(shorts)


def _half(int4: Int4, halves: Register, depth: Register, half: int) -> Register:
    """Where the upper or lower halves of eight elements lie."""
    count = len(_ORDERS[int4])
    return halves.offset(depth * (2 * count // NIBBLES) + half * count, "i16")


def _exponent(reduction: str, sizes: Register) -> Register:
    name = f"llvm.vector.reduce.{reduction}.{sizes.mangled}"
    return sizes.function.call("i32", 0, name, [sizes]).binary("lshr", _MANTISSA_BITS)


def _power_of_two(biased_exponent: Register) -> Register:
    return (biased_exponent << _MANTISSA_BITS).cast("bitcast", "float")


def terms(
    int4: Int4, halves: Register, depth: Register, words: Sequence[Register]
) -> Iterator[tuple[int, int, Register, Register]]:
    """For eight steps of a tile: which of its sums, which half, and the two factors."""
    function, lanes = depth.function, words[0].lanes
    shorts = [function.emit("i16", 2 * lanes, f"bitcast {n} to <{2 * lanes} x i16>") for n in words]
    places = [_half(int4, halves, depth, half) for half in range(2)]

    def products(
        number: int, left: Sequence[Register], word: Register, nibble: int
    ) -> Iterator[tuple[int, int, Register, Register]]:
        weights = (word << 12 - 4 * nibble) >> 12
        return ((number, half, each, weights) for half, each in enumerate(left))

    if int4 is Int4.DEPTH:
        for nibble in _FOUR:
            left = [each.offset(nibble, "i32").load("i32").splat(lanes) for each in places]
            for number, word in enumerate(shorts):
                yield from products(number, left, word, nibble)
        return
    order = [row + 4 * n + lane for row in range(0, 2 * lanes, 8) for lane in _FOUR for n in (0, 1)]
    for number, word in enumerate(each.shuffle(order) for each in shorts):
        left = [each.offset(number * lanes, "i32").load("i32", lanes) for each in places]
        for nibble in _FOUR:
            yield from products(nibble, left, word, nibble)


def as_floats(int4: Int4, sums: Sequence[Sequence[Variable]], unit: Register) -> list[Register]:
    """A run's sums, in the order of their columns."""
    halves = ([each.get().cast("sitofp", "float") for each in pair] for pair in sums)
    found = [upper.intrinsic("fmuladd", 65536.0, lower) for upper, lower in halves]
    lanes = found[0].lanes
    if int4 is Int4.COLUMNS:
        # Each sum has every fourth column, once for each pair of rows in a register.
        fours = join([functools.reduce(operator.add, each.pieces(4)) for each in found])
        found = fours.shuffle([n % 4 * 4 + n // 4 for n in range(PANEL)]).pieces(lanes)
    return [each * unit.splat(lanes) for each in found]
