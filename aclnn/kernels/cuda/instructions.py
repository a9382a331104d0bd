"""Spelling types, constants and each elementwise instruction as CUDA C."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn import dtypes
from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, DType
from aclnn.kernels.ir.loops import Instruction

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
    "select": "{} ? {} : {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "larger": "Maximum::combine({}, {})",  # a step of an unrolled reduce_max, where ties are free
}
_BOOLS = {
    "add": "{} || {}",
    "sub": "{} != {}",
    "mul": "{} && {}",
    "neg": "{}",
    "abs": "{}",
    "pow": "{} || !{}",
    "fails": "!{}",
}
_INTEGERS = {
    "add": "wrapping_add({}, {})",
    "sub": "wrapping_subtract({}, {})",
    "mul": "wrapping_multiply({}, {})",
    "neg": "wrapping_negate({})",
    "abs": "wrapping_abs({})",
    "pow": "wrapping_power({}, {})",
    "product": "wrapping_multiply({}, {})",
    "shift_right": "{} >> {}",
    "within": "is_within({}, {})",
}
# `{f}` is the suffix of the C library's float32 functions.
_FLOATS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "product": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "fabs{f}({})",
    "fma": "fma{f}({}, {}, {})",
    "pow": "pow{f}({}, {})",
    "sqrt": "sqrt{f}({})",
    "exp": "exp{f}({})",
    "log": "log{f}({})",
    "tanh": "tanh{f}({})",
    "erf": "erf{f}({})",
    "rsqrt": "inverse_root({})",
    "normal_cdf": "normal_cdf({})",
    "sin": "sine({})",
    "cos": "cosine({})",
    "round_float16": "from_float16(to_float16({}))",
    "round_bfloat16": "from_bfloat16(to_bfloat16({}))",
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


def identity_bits(reduction: Instruction) -> int:
    dtype = reduction.dtype
    lowest = -math.inf if dtype.is_float else dtype.lowest
    return dtype.to_bits(0 if reduction.op == "reduce_sum" else lowest)


def identity(reduction: Instruction) -> str:
    return constant(reduction.dtype, identity_bits(reduction))


def combiner(reduction: Instruction) -> str:
    """The functor in `teams.cuh`."""
    return "Sum" if reduction.op == "reduce_sum" else "Maximum"


def contracts(instructions: Sequence[Instruction], reduction: int) -> bool:
    """Whether it sums products, which each take one fma."""
    op, dtype, (term,), _ = instructions[reduction]
    return op == "reduce_sum" and dtype.is_float and instructions[term].op == "product"


def spell(instruction: Instruction, source: DType, operands: Sequence[str]) -> str:
    """An elementwise instruction whose last operand has the dtype `source`."""
    if instruction.op == "convert":
        return _convert(operands[0], source, instruction.dtype)
    by_kind = _FLOATS if source.is_float else _BOOLS if source is BOOL else _INTEGERS
    template = _ANY_DTYPE.get(instruction.op) or by_kind[instruction.op]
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
