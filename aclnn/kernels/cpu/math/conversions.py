"""Conversions between dtypes. A 16-bit float is held as its bits, and a bool as one bit.

LLVM narrows to bfloat16, and to float16 without hardware for it, by calling a library that a JIT
does not have. So those are integer code here.
"""

from __future__ import annotations

from aclnn.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from aclnn.kernels.cpu.llvm import BITS, Register
from aclnn.kernels.cpu.math import bfloat16


def element_of(dtype: DType) -> str:
    """The LLVM type of a value in a register."""
    return {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"i{8 * dtype.itemsize}")


def stored_element(dtype: DType) -> str:
    """The LLVM type of a value in memory."""
    return "i8" if dtype is BOOL else element_of(dtype)


def convert(x: Register, source: DType, target: DType) -> Register:
    element = element_of(target)
    if source.is_half:
        return _from_float16(x) if source is FLOAT16 else bfloat16.widen(x)
    if target.is_half:
        x = _round_to_odd(x) if source is FLOAT64 else x
        return _to_float16(x) if target is FLOAT16 else bfloat16.narrow(x)
    if target is BOOL:
        return x.compare("une" if source.is_float else "ne", 0)
    if source.is_float and target.is_float:
        return x.cast("fpext" if target is FLOAT64 else "fptrunc", element)
    if source.is_float:
        return _saturate(x, target)
    if target.is_float:
        return x.cast("sitofp" if source.is_signed else "uitofp", element)
    if BITS[element] < BITS[x.element]:
        return x.cast("trunc", element)
    return x.cast("sext" if source.is_signed else "zext", element)


def round_float16(x: Register) -> Register:
    return _from_float16(_to_float16(x))


def round_bfloat16(x: Register) -> Register:
    return (bfloat16.rounded_bits(x) & 0xFFFF0000).cast("bitcast", "float")


def _saturate(x: Register, target: DType) -> Register:
    """By hand, because LLVM's saturating conversion works lane by lane on x86."""
    below, above = x < float(target.lowest), x.compare("oge", float(target.highest + 1))
    inside = (x.compare("uno", 0) | below | above).choose(0, x)
    whole = inside.cast("fptosi", "i64" if target.itemsize == 8 else "i32")
    whole = above.choose(target.highest, below.choose(target.lowest, whole))
    return whole.cast("trunc", element_of(target))


def _round_to_odd(x: Register) -> Register:
    """float64 to float32, such that rounding again to fewer bits equals rounding once."""
    nearest = x.cast("fptrunc", "float")
    back = nearest.cast("fpext", "double")
    bits = nearest.bits()
    truncated = (back.intrinsic("fabs") > x.intrinsic("fabs")).choose(bits - 1, bits)
    return back.compare("one", x).choose(truncated | 1, bits).cast("bitcast", "float")


def _from_float16(x: Register) -> Register:
    if x.function.machine.converts_float16:
        return x.cast("bitcast", "half").cast("fpext", "float")
    bits = x.cast("zext", "i32")
    shifted = (bits & 0x7FFF) << 13
    # Scaling moves the exponent's bias, and normalises a subnormal number on the way.
    finite = (shifted.cast("bitcast", "float") * 2.0**112).bits()
    size = (shifted < 0x7C00 << 13).choose(finite, shifted | 0x7F800000)
    return (size | ((bits & 0x8000) << 16)).cast("bitcast", "float")


def _to_float16(x: Register) -> Register:
    # LLVM folds a scalar copysign through this, and may end up narrowing a float64 by a call.
    if x.function.machine.converts_float16 and x.lanes > 1:
        return x.cast("fptrunc", "half").cast("bitcast", "i16")
    size = x.intrinsic("fabs")
    bits = size.bits()
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Beside 0.5, a float32's last place is worth 2^-24, as a subnormal float16's is.
    subnormal = (size + 0.5).bits() - size.like(0.5).bits()
    result = (size < 65520).choose((size < 2.0**-14).choose(subnormal, normal), 0x7C00)
    result = x.compare("uno", 0).choose(0x7E00, result)
    return (result | ((x.bits() >> 16) & 0x8000)).cast("trunc", "i16")
