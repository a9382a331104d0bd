"""`cube_math_type`: how much precision a chip's matrix unit may give up."""

from __future__ import annotations

from aclnn.api.checks import Call
from aclnn.api.notes import NoteKind
from aclnn.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, promote
from aclnn.errors import Refusal, brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import convert
from aclnn.platform.declarations import Option

MODES = ("KEEP_DTYPE", "ALLOW_FP32_DOWN_PRECISION", "USE_FP16", "USE_HF32", "USE_FP32_ADD")
_USE_FP16, _USE_FP32_ADD = 2, 4
# The profile's options that hold a word for each mode, and the words that each may hold.
_TABLES = {
    "cube_float32": ("f32", "hf32", "f16", "refused"),
    "cube_bfloat16": ("bf16", "f16", "refused"),
    "cube_product": ("exact", "rounded"),
}

# The options of every operator that has a `cube_math_type`.
CUBE = (
    Option("cube_default", 0, "The `cube_math_type` that `None` stands for"),
    Option(
        "cube_float32",
        "f32 f32 f32 f32 f32",
        "What float32 is rounded to, as a word for each mode: `f32`, `hf32`, `f16` or `refused`",
    ),
    Option(
        "cube_bfloat16",
        "bf16 bf16 bf16 bf16 bf16",
        "What bfloat16 is rounded to, as a word for each mode: `bf16`, `f16` or `refused`",
    ),
)
CUBE_PRODUCT = Option(
    "cube_product",
    "exact exact exact exact exact",
    "Whether a 16-bit product is `exact` or `rounded` before anything but a plain bias is "
    "added to it, as a word for each mode",
)


def _resolved_mode(call: Call, cube_math_type: int | None) -> int:
    mode: int = call.option("cube_default") if cube_math_type is None else cube_math_type
    if not 0 <= mode < len(MODES):
        choices = ", ".join(f"{number} ({name})" for number, name in enumerate(MODES))
        name = "cube_default" if cube_math_type is None else "cube_math_type"
        raise invalid(name, f"must be one of {choices}", mode)
    return mode


def _table(call: Call, key: str) -> list[str]:
    words: list[str] = call.option(key).lower().split()
    if len(words) != len(MODES) or not set(words) <= set(_TABLES[key]):
        rule = f"must give `{key}` as {len(MODES)} words among {', '.join(_TABLES[key])}"
        raise invalid("platform", rule, brief(call.option(key)))
    return words


def _treatments(call: Call, dtype: DType) -> list[str]:
    """What becomes of operands of `dtype` in each mode."""
    single = _table(call, "cube_float32")
    if dtype is FLOAT32:
        return single
    words = _table(call, "cube_bfloat16") if dtype is BFLOAT16 else [dtype.short] * len(MODES)
    if single[_USE_FP32_ADD] == "refused":
        words[_USE_FP32_ADD] = "refused"
    return words


def rounds_product(call: Call, cube_math_type: int | None) -> bool:
    """Whether a 16-bit product is rounded before something is added to it."""
    return _table(call, "cube_product")[_resolved_mode(call, cube_math_type)] == "rounded"


def cube_operands(
    call: Call, cube_math_type: int | None, *operands: Value, narrows: bool = True
) -> list[Value]:
    """The operands in one dtype, rounded as the matrix unit would take them."""
    dtype = promote(*(each.dtype for each in operands))
    mode = _resolved_mode(call, cube_math_type)
    treatments = _treatments(call, dtype)
    chosen = f"{mode} ({MODES[mode]})" + ", the default here" * (cube_math_type is None)
    if treatments[mode] == "refused":
        allowed = [str(number) for number, word in enumerate(treatments) if word != "refused"]
        rule = f"must be {' or '.join(allowed) or 'another'} for {dtype} operands on this chip"
        raise invalid("cube_math_type", rule, chosen, Refusal.CUBE_MATH_TYPE)
    opening = f"with cube_math_type {chosen},"
    if narrows and treatments[mode] == "hf32":
        call.note(
            NoteKind.HF32_OPERANDS,
            f"{opening} this chip rounds float32 operands to HF32, which keeps about 10 mantissa "
            "bits",
            "That is not simulated",
        )
    elif narrows and treatments[mode] == "f16" and dtype is not FLOAT16:
        call.note(
            NoteKind.FLOAT16_OPERANDS,
            f"{opening} {dtype} operands are rounded to float16, which overflows past 65504",
        )
        dtype = FLOAT16
    elif mode == _USE_FP16 and dtype is not FLOAT16:
        call.note(NoteKind.REMARK, f"{opening} the operands still keep the precision of {dtype}")
    return [convert(each, dtype) for each in operands]
