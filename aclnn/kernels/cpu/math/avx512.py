"""AVX-512's instructions for small tables and for exponents, on float32."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import Register
from aclnn.kernels.cpu.math.approximation import FORMATS, fma, per_register

ROOTS = [2 ** (each / 16) for each in range(16)]


def look_up(table: Sequence[float], indices: Register) -> Register:
    """Among 16 or 32 entries, by the low bits of each index."""
    function = indices.function
    low, *high = (function.vector(table[n : n + 16], "float") for n in range(0, len(table), 16))
    name = f"llvm.x86.avx512.{'vpermi2var.ps' if high else 'permvar.sf'}.512"
    return per_register(lambda part: function.call("float", 16, name, [low, part, *high]), indices)


def scale(x: Register, exponent: Register) -> Register:
    """x * 2^floor(exponent), rounded once even when the result is subnormal."""
    function, name = x.function, "llvm.x86.avx512.mask.scalef.ps.512"
    options = function.constant(-1, "i16"), function.constant(4, "i32")
    return per_register(
        lambda a, b: function.call("float", 16, name, [a, b, a, *options]), x, exponent
    )


def sixteenths(x: Register, factor: float) -> tuple[Register, Register]:
    """x * factor rounded to a sixteenth, and an index of `ROOTS` for that number's fraction."""
    shifter = FORMATS["float"].shifter / 16
    shifted = x + shifter if factor == 1 else fma(x, factor, shifter)
    return shifted - shifter, shifted.bits()
