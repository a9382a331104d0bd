"""What the maths functions are made of: polynomials, and work on a float's exponent field."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.llvm import BITS, Operand, Register, join


class Format(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_range: tuple[float, float]  # beyond it, exp is 0 or infinite
    log_2: tuple[float, float]  # multiples of the first part are exact, and both are positive
    half_pi: tuple[float, float, float]
    sine_limit: float  # up to here, three parts of pi / 2 reduce an argument accurately

    @property
    def shifter(self) -> float:
        """Adding it leaves no fraction bit, and the nearest integer in the sum's low bits."""
        return 1.5 * 2.0**self.mantissa_bits

    @property
    def headroom(self) -> int:
        """Times 2 to this power, whatever does not round to 0 is a normal number."""
        return self.mantissa_bits + 1


FORMATS = {
    "float": Format(
        23,
        127,
        (-104.5, 89.0),
        (0.693145751953125, 1.4286068203094173e-06),
        (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
        2.0**16,
    ),
    "double": Format(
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


def at_least(x: Register, bound: float) -> Register:
    """NaN passes through, and x86 does it in one instruction."""
    return (x < bound).choose(bound, x)


def at_most(x: Register, bound: float) -> Register:
    return (x > bound).choose(bound, x)


def with_sign_of(size: Register, x: Register) -> Register:
    """One instruction fewer than copysign, for a `size` that is not of the opposite sign."""
    return (size.bits() | x.bits() & 1 << BITS[x.element] - 1).cast("bitcast", x.element)


def in_two_parts(number: tuple[float, float], element: str) -> tuple[float, float]:
    """A positive constant, which is the sum of two float64, as the sum of two positive floats."""
    high, low = number
    unit = 2.0 ** (math.frexp(high)[1] - 1 - FORMATS[element].mantissa_bits)
    rest = high % unit or unit
    return high - rest, rest + low


def polynomial(x: Register, table: Mapping[str, Sequence[float]]) -> Register:
    return horner(x, table[x.element])


def horner(x: Register, coefficients: Sequence[float]) -> Register:
    *lower, highest = coefficients
    result = x.like(highest)
    for step, coefficient in enumerate(reversed(lower)):
        result = fma(result, x, coefficient)
        if step % 2:
            result = _abreast(result)
    return result


def _abreast(x: Register) -> Register:
    """Makes a wide vector's registers reach this point together, with no instruction.

    With only 16 registers, LLVM would finish one's polynomial before it starts the next, and the
    processor cannot look far enough ahead to overlap them.
    """
    function, machine = x.function, x.function.machine
    lanes = 32 * machine.lanes // BITS[x.element]
    if not machine.is_x86 or machine.has_avx512 or not 1 < x.lanes // lanes <= 4:
        return x
    pieces = x.pieces(lanes)
    together = "{" + ", ".join(piece.type for piece in pieces) + "}"
    tied = ",".join(["=x"] * len(pieces) + [str(number) for number in range(len(pieces))])
    name, arguments = function.fresh("%v"), ", ".join(map(str, pieces))
    function.write(f'{name} = call {together} asm "", "{tied}"({arguments}) nounwind memory(none)')
    texts = (f"extractvalue {together} {name}, {number}" for number in range(len(pieces)))
    return join([function.emit(x.element, lanes, text) for text in texts])


def per_register(compute: Callable[..., Register], *operands: Register) -> Register:
    """For an instruction that takes one whole register. Operands have 1 lane, or fill registers."""
    lanes = operands[0].function.machine.lanes
    if operands[0].lanes == 1:
        return compute(*(each.splat(lanes) for each in operands)).shuffle([0])
    return join([compute(*parts) for parts in zip(*(each.pieces(lanes) for each in operands))])


def nearest_integer(x: Register, scale: float) -> tuple[Register, Register]:
    """x * scale rounded, as a float and as an integer."""
    shifter = x.like(FORMATS[x.element].shifter)
    shifted = x + shifter if scale == 1 else fma(x, scale, shifter)
    return shifted - shifter, shifted.bits() - shifter.bits()


def nearest_exponent(x: Register, scale: float, extra: int = 0) -> tuple[Register, Register]:
    """n = x * scale rounded, and what `power_of_two` turns into 2^(n + extra)."""
    form = FORMATS[x.element]
    shifter = form.shifter + form.bias + extra
    shifted = x + shifter if scale == 1 else fma(x, scale, shifter)
    return shifted - shifter, shifted


def power_of_two(shifted: Register) -> Register:
    """The float whose exponent field is the low bits of `shifted`."""
    field = shifted.bits() << FORMATS[shifted.element].mantissa_bits
    return field.cast("bitcast", shifted.element)


def any_beyond(x: Register, bound: float) -> Register:
    """Whether any lane is above a positive bound, NaN or negative."""
    largest = _largest(x.bits())
    limit = x.function.constant(bound, x.element, largest.lanes)
    return largest.compare("ugt", limit.bits()).any()


def any_unusual(x: Register) -> Register:
    """Whether any lane is not a positive normal number."""
    form = FORMATS[x.element]
    smallest = 1 << form.mantissa_bits
    return _largest(x.bits() - smallest).compare("uge", 2 * form.bias * smallest).any()


def _largest(bits: Register) -> Register:
    """Folded to one register by unsigned maximum, for which 64-bit lanes have no instruction."""
    if bits.element == "i64":
        return bits
    pieces = bits.pieces(min(bits.lanes, bits.function.machine.lanes))
    return functools.reduce(lambda a, b: a.intrinsic("umax", b), pieces)
