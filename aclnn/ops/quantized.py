"""Operators that turn floats into integer codes."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api import checks, ranges
from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Auxiliary, Tensor
from aclnn.api.preparation import Output
from aclnn.api.quantized import Quantized, checked_dtype, checked_quantization
from aclnn.dtypes import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    NUMBERS,
    UINT8,
    DType,
    as_dtype,
)
from aclnn.errors import Refusal, brief, invalid
from aclnn.l0ops import quantizers
from aclnn.l0ops.movement import reshape
from aclnn.ops.limits import (
    FREE_DTYPES,
    MIN_INPUT_RANK,
    check_input_rank,
    check_least_rank,
    check_paired,
    result_dtypes,
)
from aclnn.platform.declarations import Option
from aclnn.tosa.quantization import covering

_CODES = result_dtypes(INT8, INT32)
_ROW_MULTIPLE = Option("row_multiple", 1, "The length of a row must be a multiple of this")
_SMOOTHS = Option("smooths", True, "If false, `smooth_scales` is ignored, with a note")
_BY_RECIPROCAL = Option(
    "by_reciprocal",
    False,
    "Whether a row is multiplied by 127 / max, instead of divided by its scale",
)
_LAST_AXES = Option(
    "last_axes", 0, "`axis` must be among this many last axes. With 0 it may be any"
)
_GIVES_CODES = "whose result is integer codes"
# The default as users write it. A definition receives a `DType`.
_INT8: Any = "int8"


def _check_code_dtype(call: Call, dtype: DType, out: Output) -> None:
    every = INT8, INT32
    taken = tuple(each for each in every if each in call.option("result_dtypes"))
    if dtype not in taken:
        rule = f"must be {' or '.join(taken) or 'another'}" + " on this chip" * (dtype in every)
        raise invalid("dtype", rule, dtype, Refusal.DTYPE)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")


def _check_whole_words(name: str, tensor: Tensor) -> None:
    if tensor.shape[-1] % quantizers.NIBBLES:
        rule = "must have a last extent that is a multiple of 8, as an int32 holds eight int4"
        raise invalid(name, rule, f"shape {list(tensor.shape)}")


def _along(name: str, parameter: Tensor, input: Tensor, dim: int) -> Tensor:
    """One number for all of `input`, or one for each place along `dim`, ready to broadcast."""
    if parameter.shape not in ((1,), (input.shape[dim],)):
        rule = f"must have shape [1] or [{input.shape[dim]}], the extent of `input` along `axis`"
        raise invalid(name, rule, f"shape {list(parameter.shape)}")
    return reshape(parameter, (parameter.size, *(1,) * (input.rank - 1 - dim)))


@operator(
    "DynamicQuantV2",
    "DynamicQuant",
    dtypes=FLOATS,
    options=[FREE_DTYPES, MIN_INPUT_RANK, _CODES, _ROW_MULTIPLE, _SMOOTHS, _BY_RECIPROCAL],
)
def dynamic_quant(
    call: Call,
    input: Tensor,
    smooth_scales: Tensor | None = None,
    dtype: DType = _INT8,
    out: Output = REQUIRED,
    scale: Output = REQUIRED,
) -> tuple[Tensor, Tensor]:
    """round(x / scale) for x = input * smooth_scales, where each row's scale is max(abs(x)) / 127.

    With a `dtype` of int32 the codes are int4, eight to an element, and 7 takes the place of 127.
    """
    _check_code_dtype(call, dtype, out)
    check_paired(call, "scale", scale.dtype, (FLOAT32,), "any input", (FLOAT32, FLOAT64))
    check_input_rank(call, input)
    if dtype is INT32:
        _check_whole_words("input", input)
    if input.shape[-1] % (multiple := call.option("row_multiple") or 1):
        rule = f"must have rows of a multiple of {multiple} elements on this chip"
        raise invalid("input", rule, f"shape {list(input.shape)}")
    if smooth_scales is not None:
        check_paired(call, "smooth_scales", smooth_scales.dtype, (input.dtype,), input.dtype)
        check_shape("smooth_scales", smooth_scales, input.shape[-1:], "that of a row of `input`")
        if not call.option("smooths"):
            call.note(NoteKind.CAVEAT, "this chip ignores `smooth_scales`")
            smooth_scales = None
    return quantizers.dynamic_quant(
        input,
        smooth_scales,
        dtype=dtype,
        scale_dtype=scale.dtype or input.dtype.compute,
        by_reciprocal=call.option("by_reciprocal"),
    )


@operator(
    "AscendQuantV3",
    "AscendQuant",
    dtypes=FLOATS,
    options=[FREE_DTYPES, _CODES, _LAST_AXES],
    no_gradient=_GIVES_CODES,
)
def ascend_quant(
    call: Call,
    input: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    round_mode: str = "round",
    dtype: DType = _INT8,
    axis: int = -1,
    out: Output = REQUIRED,
) -> Tensor:
    """round(input * scale + offset), saturated, per tensor or per channel along `axis`.

    With a `dtype` of int32 the codes are int4, eight to an element of the last axis.
    """
    _check_code_dtype(call, dtype, out)
    if round_mode not in quantizers.ROUND_MODES:
        rule = f"must be one of {', '.join(map(repr, quantizers.ROUND_MODES))}"
        raise invalid("round_mode", rule, brief(round_mode))
    check_least_rank("input", input, 1)
    dim = checks.axis("axis", axis, input.rank)
    if (last := call.option("last_axes")) and dim < input.rank - last:
        raise invalid("axis", f"must be among the last {last} of {input.rank} on this chip", axis)
    if dtype is INT32:
        _check_whole_words("input", input)
    check_paired(call, "scale", scale.dtype, (input.dtype,), input.dtype)
    factors = _along("scale", scale, input, dim)
    if offset is not None:
        check_paired(call, "offset", offset.dtype, (input.dtype,), input.dtype)
        check_shape("offset", offset, scale.shape, "that of `scale`")
        offset = reshape(offset, factors.shape)
    return quantizers.ascend_quant(input, factors, offset, dtype=dtype, mode=round_mode)


@operator("Quantize", dtypes=FLOATS, options=[FREE_DTYPES], no_gradient=_GIVES_CODES)
def quantize_linear(
    call: Call,
    input: Tensor,
    scales: Tensor,
    zero_points: Auxiliary | None = None,
    dtype: DType = _INT8,
    axis: int = -1,
    out: Output = REQUIRED,
) -> Tensor:
    """round(input / scales + zero_points), saturated, per tensor or per channel along `axis`."""
    if dtype not in (INT8, UINT8, INT32):
        raise invalid("dtype", "must be int8 or uint8 or int32", dtype, Refusal.DTYPE)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    check_least_rank("input", input, 1)
    dim = checks.axis("axis", axis, input.rank)
    divisors = _along("scales", scales, input, dim)
    if zero_points is not None:
        paired = (INT8, UINT8, INT32, *[BFLOAT16] * (input.dtype is scales.dtype is BFLOAT16))
        beside = f"{input.dtype} and {scales.dtype}"
        check_paired(call, "zero_points", zero_points.dtype, paired, beside, NUMBERS)
        zero_points = _along("zero_points", zero_points, input, dim)
    return quantizers.quantize_linear(input, divisors, zero_points, dtype=dtype)


@operator(
    "ConvertWeightToINT4Pack", dtypes=(INT8, INT32), no_gradient="whose tensors hold integers"
)
def convert_weight_to_int4_pack(call: Call, weight: Tensor, out: Output = REQUIRED) -> Tensor:
    """Packs integers in [-8, 7] along the last axis, eight to each int32."""
    check_dtype("out", out.dtype, (INT32,), "which holds eight int4")
    check_least_rank("weight", weight, 1)
    _check_whole_words("weight", weight)
    return quantizers.pack_int4(weight)


def quantize(
    x: Any, dtype: Any = "int8", *, scale: float | None = None, zero_point: int | None = None
) -> Quantized:
    """A float tensor as codes. Without a `scale`, the parameters cover its range and 0."""
    dtype = checked_dtype("dtype", as_dtype(dtype))
    if scale is not None:
        return ranges.encode(
            x, checked_quantization(scale, 0 if zero_point is None else zero_point, dtype)
        )
    if zero_point is not None:
        raise invalid("scale", "must be given along with `zero_point`", None)
    low, high = ranges.measure(x)
    if not math.isfinite(high - low):
        raise invalid("x", "must be finite, unless `scale` is given", f"the range [{low}, {high}]")
    return ranges.encode(x, covering(low, high, dtype))
