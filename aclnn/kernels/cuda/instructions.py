"""Spelling types, constants and each elementwise instruction as CUDA C."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn import dtypes
from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, DType
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import MissingOpcode, Opcode

_TYPES = {
    BOOL: "bool",
    dtypes.UINT8: "unsigned char",
    dtypes.INT8: "signed char",
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "long long",
    dtypes.FLOAT16: "float16",
    dtypes.BFLOAT16: "bfloat16",
    FLOAT32: "float",
    FLOAT64: "double",
}
_ANY_DTYPE = {
    Opcode.SELECT: "{} ? {} : {}",
    Opcode.EQ: "{} == {}",
    Opcode.NE: "{} != {}",
    Opcode.LT: "{} < {}",
    Opcode.LE: "{} <= {}",
    Opcode.GT: "{} > {}",
    Opcode.GE: "{} >= {}",
    Opcode.BIT_AND: "{} & {}",
    Opcode.BIT_OR: "{} | {}",
    Opcode.BIT_XOR: "{} ^ {}",
    Opcode.MAX: "maximum({}, {})",
    Opcode.MIN: "minimum({}, {})",
    Opcode.LARGER: "larger({}, {})",
    Opcode.SMALLER: "smaller({}, {})",
}
_BOOLS = {
    Opcode.ADD: "{} || {}",
    Opcode.SUB: "{} != {}",
    Opcode.MUL: "{} && {}",
    Opcode.NEG: "{}",
    Opcode.ABS: "{}",
    Opcode.POW: "{} || !{}",
    Opcode.NOT: "!{}",
}
_INTEGERS = {
    Opcode.ADD: "wrapping_add({}, {})",
    Opcode.SUB: "wrapping_subtract({}, {})",
    Opcode.MUL: "wrapping_multiply({}, {})",
    Opcode.NEG: "wrapping_negate({})",
    Opcode.ABS: "wrapping_abs({})",
    Opcode.POW: "wrapping_power({}, {})",
    Opcode.PRODUCT: "wrapping_multiply({}, {})",
    Opcode.QUOTIENT: "wrapping_divide({}, {})",
    Opcode.SHIFT_RIGHT: "{} >> {}",
    Opcode.SHIFT_LEFT: "wrapping_shift({}, {})",
    Opcode.PHILOX_LOW: "philox({}, {}, {}).low",
    Opcode.PHILOX_HIGH: "philox({}, {}, {}).high",
    Opcode.NIBBLE: "int(unsigned({}) << (28 - 4 * {})) >> 28",
    Opcode.WITHIN: "is_within({}, {})",
}
# `{f}` is the suffix of the C library's float32 functions.
_FLOATS = {
    Opcode.ADD: "{} + {}",
    Opcode.SUB: "{} - {}",
    Opcode.MUL: "{} * {}",
    Opcode.PRODUCT: "{} * {}",
    Opcode.DIV: "{} / {}",
    Opcode.NEG: "-{}",
    Opcode.ABS: "fabs{f}({})",
    Opcode.FMOD: "fmod{f}({}, {})",
    Opcode.FMA: "fma{f}({}, {}, {})",
    Opcode.POW: "pow{f}({}, {})",
    Opcode.SQRT: "sqrt{f}({})",
    Opcode.EXP: "exp{f}({})",
    Opcode.LOG: "log{f}({})",
    Opcode.TANH: "tanh{f}({})",
    Opcode.ERF: "erf{f}({})",
    Opcode.EXPM1: "expm1{f}({})",
    Opcode.EXP2: "exp2{f}({})",
    Opcode.LOG1P: "log1p{f}({})",
    Opcode.LOG2: "log2{f}({})",
    Opcode.LOG10: "decimal_log({})",
    Opcode.SINH: "sinh{f}({})",
    Opcode.COSH: "cosh{f}({})",
    Opcode.ASIN: "asin{f}({})",
    Opcode.ACOS: "acos{f}({})",
    Opcode.ATAN: "atan{f}({})",
    Opcode.ATAN2: "atan2{f}({}, {})",
    Opcode.ERFC: "erfc{f}({})",
    Opcode.ERFINV: "erfinv{f}({})",
    Opcode.FLOOR: "floor{f}({})",
    Opcode.CEIL: "ceil{f}({})",
    Opcode.TRUNC: "trunc{f}({})",
    Opcode.NEAREST: "rint{f}({})",
    Opcode.RSQRT: "inverse_root({})",
    Opcode.NORMAL_CDF: "normal_cdf({})",
    Opcode.SIN: "sine({})",
    Opcode.COS: "cosine({})",
    Opcode.TAN: "tangent({})",
    Opcode.ROUND_FLOAT16: "from_float16(to_float16({}))",
    Opcode.ROUND_BFLOAT16: "round_bfloat16({})",
}


def value_type(dtype: DType) -> str:
    return _TYPES[dtype]


def memory_type(dtype: DType) -> str:
    """Any byte may lie in a bool tensor, and C++ allows a bool only two."""
    return "unsigned char" if dtype is BOOL else _TYPES[dtype]


def constant(dtype: DType, bits: int) -> str:
    number = dtype.from_bits(bits)
    if dtype is BOOL:
        return str(number).lower()
    if dtype is dtypes.INT64 and number == dtype.lowest:
        return f"({number + 1} - 1)"  # C has no literal for it
    if dtype.is_half or not math.isfinite(number):
        return f"from_bits<{value_type(dtype)}>({bits:#x}ull) /* {number} */"
    return f"{dtype.numpy.type(number)!s}f" if dtype is FLOAT32 else repr(number)


def spell(instruction: Instruction, source: DType, operands: Sequence[str]) -> str:
    """An elementwise instruction whose last operand has the dtype `source`."""
    if instruction.op is Opcode.CONVERT:
        return _convert(operands[0], source, instruction.dtype)
    if instruction.op is Opcode.BITS:
        return f"from_bits<{value_type(instruction.dtype)}>({operands[0]})"
    if instruction.payload:
        return f"estimate_{instruction.op}({', '.join(operands)})"
    by_kind = _FLOATS if source.is_float else _BOOLS if source is BOOL else _INTEGERS
    template = _ANY_DTYPE.get(instruction.op) or by_kind.get(instruction.op)
    if template is None:
        raise MissingOpcode("CUDA", instruction.op, source)
    return template.format(*operands, f="f" if source is FLOAT32 else "")


def _convert(x: str, source: DType, target: DType) -> str:
    if source.is_half:
        return f"from_{source}({x})"
    if target.is_half:
        return f"to_{target}(round_to_odd({x}))" if source is FLOAT64 else f"to_{target}({x})"
    if target is BOOL:
        return f"{x} != 0"
    if source.is_float and not target.is_float:
        return f"saturate<{value_type(target)}>({x})"
    return f"({value_type(target)}){x}"
