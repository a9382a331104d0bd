"""Spelling each elementwise instruction on vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from aclnn.dtypes import BOOL, DType
from aclnn.kernels.cpu.llvm import Function, Register, Variable
from aclnn.kernels.cpu.math import (
    angles,
    conversions,
    division,
    error_functions,
    exponentials,
    transcendental,
)
from aclnn.kernels.cpu.math.approximation import per_register
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.cpu.math.philox import philox
from aclnn.kernels.cpu.math.power import power
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import MissingOpcode, Opcode

_ANY_DTYPE: dict[Opcode, Callable[..., Register]] = {
    Opcode.SELECT: Register.choose,
    Opcode.BITS: Register.bits,
    Opcode.NEG: Register.__neg__,
    Opcode.NOT: Register.__invert__,
    Opcode.WITHIN: lambda x, limit: x.compare("ult", limit),
    Opcode.ADD: Register.__add__,
    Opcode.SUB: Register.__sub__,
    Opcode.MUL: Register.__mul__,
    Opcode.PRODUCT: Register.__mul__,
    Opcode.BIT_AND: Register.__and__,
    Opcode.BIT_OR: Register.__or__,
    Opcode.BIT_XOR: Register.__xor__,
    Opcode.SHIFT_LEFT: Register.__lshift__,
    Opcode.DIV: Register.__truediv__,
    Opcode.FMA: transcendental.fma,
    Opcode.SQRT: lambda x: x.intrinsic("sqrt"),
    Opcode.RSQRT: transcendental.rsqrt,
    Opcode.EXP: transcendental.exp,
    Opcode.LOG: transcendental.log,
    Opcode.TANH: transcendental.tanh,
    Opcode.ERF: transcendental.erf,
    Opcode.NORMAL_CDF: transcendental.normal_cdf,
    Opcode.SIN: transcendental.sin,
    Opcode.COS: transcendental.cos,
    Opcode.EXPM1: exponentials.expm1,
    Opcode.EXP2: exponentials.exp2,
    Opcode.LOG1P: exponentials.log1p,
    Opcode.LOG2: exponentials.log2,
    Opcode.LOG10: exponentials.log10,
    Opcode.SINH: exponentials.sinh,
    Opcode.COSH: exponentials.cosh,
    Opcode.TAN: angles.tan,
    Opcode.ASIN: angles.asin,
    Opcode.ACOS: angles.acos,
    Opcode.ATAN: angles.atan,
    Opcode.ATAN2: angles.atan2,
    Opcode.ERFC: error_functions.erfc,
    Opcode.ERFINV: error_functions.erfinv,
    Opcode.FLOOR: functools.partial(division.whole, "floor"),
    Opcode.CEIL: functools.partial(division.whole, "ceil"),
    Opcode.TRUNC: functools.partial(division.whole, "trunc"),
    Opcode.NEAREST: functools.partial(division.whole, "roundeven"),
    Opcode.FMOD: division.fmod,
    Opcode.ROUND_FLOAT16: conversions.round_float16,
    Opcode.ROUND_BFLOAT16: conversions.round_bfloat16,
}
_COMPARISONS = (Opcode.EQ, Opcode.NE, Opcode.LT, Opcode.LE, Opcode.GT, Opcode.GE)
_EXTREMES = {Opcode.MAX: "max", Opcode.LARGER: "max", Opcode.MIN: "min", Opcode.SMALLER: "min"}


def constant(function: Function, dtype: DType, bits: int, lanes: int) -> Register:
    value = bits if dtype.is_half else dtype.from_bits(bits)
    return function.constant(value, element_of(dtype), lanes)


def spell(instruction: Instruction, source: DType, operands: Sequence[Register]) -> Register:
    """An elementwise instruction whose last operand has the dtype `source`."""
    if instruction.op.is_transcendental or instruction.op is Opcode.RSQRT:
        return in_whole_registers(lambda *whole: _spell(instruction, source, whole), *operands)
    return _spell(instruction, source, operands)


def in_whole_registers(function: Callable[..., Register], *operands: Register) -> Register:
    """For a function that is spelt for one lane or whole registers. A short row has neither."""
    lanes, whole = operands[0].lanes, operands[0].function.machine.lanes
    if not 1 < lanes < whole:
        return function(*operands)
    repeated = (each.shuffle([*range(lanes)] * (whole // lanes)) for each in operands)
    return function(*repeated).shuffle(range(lanes))


def _spell(instruction: Instruction, source: DType, operands: Sequence[Register]) -> Register:
    op, x = instruction.op, operands[0]
    if op is Opcode.CONVERT:
        return conversions.convert(x, source, instruction.dtype)
    if op in _COMPARISONS:
        return _compare(op.text, source, x, operands[1])
    if op in _EXTREMES:
        return _extreme(_EXTREMES[op], source, x, operands[1])
    if op is Opcode.ABS:
        return (
            x.intrinsic("fabs") if source.is_float else _compare("lt", source, x, 0).choose(-x, x)
        )
    if op is Opcode.POW:
        return power(*operands) if source.is_float else _integer_power(source, *operands)
    if op is Opcode.SHIFT_RIGHT:
        return x.binary("ashr" if source.is_signed else "lshr", operands[1])
    if op is Opcode.QUOTIENT:
        return division.quotient(source, *operands)
    if op is Opcode.PHILOX_LOW or op is Opcode.PHILOX_HIGH:
        half = functools.partial(philox, high=op is Opcode.PHILOX_HIGH)
        return in_whole_registers(functools.partial(per_register, half), *operands)
    if op is Opcode.NIBBLE:
        return (x << 28 - operands[1] * 4) >> 28
    if op is Opcode.ADD and source is BOOL:
        return x | operands[1]
    if op not in _ANY_DTYPE:
        raise MissingOpcode("CPU", op, source)
    return _ANY_DTYPE[op](*operands)


def _compare(test: str, dtype: DType, x: Register, y: Register | int) -> Register:
    """`test` is LLVM's predicate, without the letter for order or sign."""
    if dtype.is_float:
        return x.compare("une" if test == "ne" else f"o{test}", y)
    sign = "" if test in ("eq", "ne") else "s" if dtype.is_signed else "u"
    return x.compare(sign + test, y)


def _extreme(which: str, dtype: DType, x: Register, y: Register) -> Register:
    function = x.function
    if x.element == "float" and function.machine.has_avx512 and x.lanes >= 16:
        name, rounding = f"llvm.x86.avx512.{which}.ps.512", function.constant(4, "i32")
        result = per_register(lambda a, b: function.call("float", 16, name, [b, a, rounding]), x, y)
        return y.compare("uno", y).choose(y, result)  # which becomes that instruction's mask
    result = _compare("lt" if which == "max" else "gt", dtype, x, y).choose(y, x)
    if not dtype.is_float:
        return result
    # All ones is a NaN. With a second select, LLVM would no longer see the processor's maximum.
    ones = y.compare("uno", 0).cast("sext", result.bits().element)
    return (result.bits() | ones).cast("bitcast", result.element)


def _integer_power(dtype: DType, base: Register, exponent: Register) -> Register:
    """By squaring. A negative exponent counts only by its parity, for a base of 1 or -1."""
    negative = _compare("lt", dtype, exponent, 0)
    result, square = Variable(base.like(1)), Variable(base)
    remaining = Variable(negative.choose(exponent & 1, exponent))
    with base.function.repeat() as loop:
        bits = remaining.get()
        loop.proceed_if(bits.compare("ne", 0).any())
        result.set((bits & 1).equals(0).choose(result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        remaining.set(bits.binary("lshr", 1))
    return (negative & ~(base.equals(1) | base.equals(-1))).choose(0, result.get())
