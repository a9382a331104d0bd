"""Layer and RMS normalisation, over the trailing axes."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Flags, Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT32, FLOATS, Number, promote
from aclnn.errors import invalid
from aclnn.l0ops import normalization
from aclnn.l0ops.graph import constant
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.reduction import reduced_count, reduced_shape
from aclnn.l0ops.variables import derived
from aclnn.ops.limits import ALLOWS_EMPTY, FREE_DTYPES, check_not_empty, check_paired
from aclnn.platform.declarations import Option

_OF_INPUT = "that of `input`"

_ROUNDS_STATISTICS = Option(
    "rounds_statistics", False, "Whether `mean` and `rstd` are rounded to the parameters' dtype"
)
_FLOAT32_GAMMA = Option(
    "float32_gamma", True, "Whether `gamma` may be float32 when the input is not"
)
_MIN_LAST_AXIS = Option("min_last_axis_bytes", 0, "The fewest bytes that the last axis may span")
_ROW_MULTIPLE = Option("row_multiple", 1, "The length of a row must be a multiple of this")
_NEEDS_RSTD = Option("needs_rstd", (), "The dtypes that are refused without `rstd`")
_RSTD_NEEDS_SUM = Option("rstd_needs_sum", False, "Whether `rstd` is refused without `sum`")
_VALID_RSTD = Option("valid_rstd", True, "If false, asking for `rstd` gets a note")
_VALID_STATISTICS = Option(
    "valid_statistics", True, "If false, a note says that `mean` and `rstd` are not valid"
)
_ONE_DTYPE = Option("one_dtype", False, "Whether all the inputs must have the dtype of `input`")


def _trailing_axes(name: str, shape: Ints, input: Tensor) -> Ints:
    if not shape or input.shape[-len(shape) :] != shape:
        rule = f"must give one or more trailing extents of `input`, of shape {list(input.shape)}"
        raise invalid(name, rule, list(shape))
    return tuple(range(input.rank - len(shape), input.rank))


def _epsilon(eps: Number) -> float:
    if not eps >= 0:
        raise invalid("eps", "must not be negative", eps)
    return derived(float, eps)


def _check_parameters(shape: Ints, weight: Tensor | None, bias: Tensor | None) -> None:
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None:
            check_shape(name, parameter, shape, "which `normalized_shape` gives")


@operator("LayerNorm", dtypes=FLOATS, options=[_ROUNDS_STATISTICS])
def layer_norm(
    call: Call,
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Number = 1e-5,
    out: Output = REQUIRED,
    mean: Output | None = None,
    rstd: Output | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """(input - mean) * rstd * weight + bias, where rstd = 1 / sqrt(variance + eps)."""
    for output in call.outputs:
        call.check_listed(output.name, output.dtype)
    for name, parameter in (("weight", weight), ("bias", bias)):
        check_dtype(
            name,
            parameter.dtype if parameter else None,
            (input.dtype, FLOAT32),
            f"{_OF_INPUT} or float32",
        )
    if weight and bias:
        check_dtype("bias", bias.dtype, (weight.dtype,), "that of `weight`")
    dims = _trailing_axes("normalized_shape", normalized_shape, input)
    _check_parameters(normalized_shape, weight, bias)

    dtype = (out.dtype if call.profile.rounds_once else None) or input.dtype
    result, *statistics = normalization.layer_norm(
        input, weight, bias, dims=dims, eps=_epsilon(eps), dtype=dtype
    )
    if reduced_count(input, dims) == 0:
        statistics = [
            constant(each, statistics[0].shape, input.dtype.compute) for each in (0, math.nan)
        ]
    elif call.option("rounds_statistics"):
        rounded = (convert(each, (weight or bias or input).dtype) for each in statistics)
        statistics = [
            convert(each, (output and output.dtype) or input.dtype.compute)
            for each, output in zip(rounded, (mean, rstd))
        ]
        normalization.differentiate_with(result, statistics)
    return result, statistics[0], statistics[1]


@operator("LayerNormBackward", dtypes=FLOATS)
def layer_norm_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    output_mask: Flags = (True, True, True),
    grad_input: Output | None = None,
    grad_weight: Output | None = None,
    grad_bias: Output | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `layer_norm` that `output_mask` asks for. `bias` is only checked."""
    for output in call.outputs:
        call.check_listed(output.name, output.dtype)
    check_dtype("grad_out", grad_out.dtype, (input.dtype,), _OF_INPUT)
    check_dtype(
        "weight",
        weight.dtype if weight else None,
        (input.dtype, FLOAT32),
        f"{_OF_INPUT} or float32",
    )
    dims = _trailing_axes("normalized_shape", normalized_shape, input)
    check_shape("grad_out", grad_out, input.shape, _OF_INPUT)
    _check_parameters(normalized_shape, weight, bias)
    rows = reduced_shape(input.shape, dims)
    if mean.size != math.prod(rows):
        rule = f"must have one element for each of the {math.prod(rows)} rows"
        raise invalid("mean", rule, f"shape {list(mean.shape)}")
    check_shape("rstd", rstd, mean.shape, "that of `mean`")

    models = input, weight or input, bias or weight or input
    outputs = grad_input, grad_weight, grad_bias
    dtypes = tuple(
        (output.dtype if output else None) or model.dtype for output, model in zip(outputs, models)
    )
    statistics = reshape(mean, rows), reshape(rstd, rows)
    return tuple(
        normalization.layer_norm_grad(
            grad_out, input, *statistics, weight, dims=dims, dtypes=dtypes
        )
    )


def _rms_axes(call: Call, input: Tensor, gamma: Tensor, *, allows_empty_rows: bool = False) -> Ints:
    wider = (FLOAT32,) if call.option("float32_gamma") else ()
    check_dtype(
        "gamma", gamma.dtype, (input.dtype, *wider), _OF_INPUT + " or float32" * bool(wider)
    )
    return _row_axes(call, input, gamma, allows_empty_rows=allows_empty_rows)


def _row_axes(call: Call, input: Tensor, gamma: Tensor, *, allows_empty_rows: bool = False) -> Ints:
    dims = _trailing_axes("gamma", gamma.shape, input)
    shape = f"{input.dtype} of shape {list(input.shape)}"
    if gamma.size == 0 and 0 not in input.shape[: dims[0]] and not allows_empty_rows:
        raise invalid("input", "must not have empty rows", shape)
    if input.shape[-1] * input.dtype.itemsize < (least := call.option("min_last_axis_bytes", 0)):
        raise invalid("input", f"must span at least {least} bytes along its last axis", shape)
    if gamma.size % (multiple := call.option("row_multiple") or 1):
        raise invalid("input", f"must have rows of a multiple of {multiple} elements", shape)
    return dims


def _check_statistic(name: str, statistic: Tensor | Output | None, input: Tensor) -> None:
    if statistic is not None:
        check_dtype(name, statistic.dtype, (input.dtype.compute,), f"as `input` is {input.dtype}")


@operator("RmsNorm", dtypes=FLOATS, options=[_FLOAT32_GAMMA, _MIN_LAST_AXIS])
def rms_norm(
    call: Call,
    input: Tensor,
    gamma: Tensor,
    eps: Number = 1e-6,
    out: Output = REQUIRED,
    rstd: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """input * rstd * gamma, where rstd = 1 / sqrt(mean(input^2) + eps)."""
    check_dtype("out", out.dtype, (input.dtype,), _OF_INPUT)
    _check_statistic("rstd", rstd, input)
    dims = _rms_axes(call, input, gamma)
    return tuple(normalization.rms_norm(input, gamma, dims=dims, eps=_epsilon(eps)))


@operator("RmsNormGrad", dtypes=FLOATS, options=[_FLOAT32_GAMMA, _MIN_LAST_AXIS, _ROW_MULTIPLE])
def rms_norm_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    rstd: Tensor,
    gamma: Tensor,
    grad_input: Output = REQUIRED,
    grad_gamma: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The gradients of `rms_norm`."""
    check_dtype("grad_out", grad_out.dtype, (input.dtype,), _OF_INPUT)
    check_dtype("grad_input", grad_input.dtype, (input.dtype,), _OF_INPUT)
    _check_statistic("rstd", rstd, input)
    _check_statistic("grad_gamma", grad_gamma, input)
    dims = _rms_axes(call, input, gamma, allows_empty_rows=True)
    check_shape("grad_out", grad_out, input.shape, _OF_INPUT)
    rows = reduced_shape(input.shape, dims)
    if rstd.shape + (1,) * (input.rank - rstd.rank) != rows:
        rule = f"must have shape {list(rows)}, with or without its trailing 1s"
        raise invalid("rstd", rule, f"shape {list(rstd.shape)}")
    return tuple(
        normalization.rms_norm_grad(grad_out, input, reshape(rstd, rows), gamma, dims=dims)
    )


@operator("AddRmsNorm", dtypes=FLOATS, options=[_NEEDS_RSTD, _RSTD_NEEDS_SUM, _VALID_RSTD])
def add_rms_norm(
    call: Call,
    input: Tensor,
    other: Tensor,
    gamma: Tensor,
    eps: Number = 1e-6,
    out: Output = REQUIRED,
    rstd: Output | None = None,
    sum: Output | None = None,
) -> tuple[Tensor, ...]:
    """`rms_norm` of `sum` = input + other, as rounded to their dtype."""
    for name, each in (("other", other), ("out", out), ("sum", sum)):
        check_dtype(name, each.dtype if each else None, (input.dtype,), _OF_INPUT)
    _check_statistic("rstd", rstd, input)
    dims = _rms_axes(call, input, gamma)
    check_shape("other", other, input.shape, _OF_INPUT)
    if rstd is None and input.dtype in call.option("needs_rstd"):
        raise invalid("rstd", f"must be given for {input.dtype} on this chip", None)
    if rstd is not None and sum is None and call.option("rstd_needs_sum"):
        raise invalid("sum", "must be given along with `rstd` on this chip", None)
    if rstd is not None and not call.option("valid_rstd"):
        call.note(
            NoteKind.CAVEAT,
            "on this chip, the vendor's manual calls the `rstd` of aclnnAddRmsNorm not valid",
        )
    return tuple(normalization.add_rms_norm(input, other, gamma, dims=dims, eps=_epsilon(eps)))


@operator(
    "AddLayerNorm",
    dtypes=FLOATS,
    options=[FREE_DTYPES, ALLOWS_EMPTY, _ONE_DTYPE, _MIN_LAST_AXIS, _VALID_STATISTICS],
)
def add_layer_norm(
    call: Call,
    input: Tensor,
    other: Tensor,
    gamma: Tensor,
    beta: Tensor,
    bias: Tensor | None = None,
    eps: Number = 1e-5,
    out: Output = REQUIRED,
    mean: Output = REQUIRED,
    rstd: Output = REQUIRED,
    sum: Output | None = None,
) -> tuple[Tensor, ...]:
    """`layer_norm` of `sum` = input + other + bias, as rounded to the dtype of `out`."""
    dtype = promote(input.dtype, other.dtype)
    for name, each in (("other", other), ("gamma", gamma), ("beta", beta), ("bias", bias)):
        if each is not None and call.option("one_dtype"):
            check_dtype(name, each.dtype, (input.dtype,), f"{_OF_INPUT}, on this chip")
    for name, each in (("gamma", gamma), ("beta", beta), ("bias", bias)):
        paired = (dtype,) if name == "bias" else (dtype, FLOAT32)
        check_paired(call, name, each.dtype if each else None, paired, f"a sum of {dtype}")
    for output in filter(None, (out, sum)):
        check_dtype(output.name, output.dtype, (dtype,), "the promotion of `input` and `other`")
    for output in (mean, rstd):
        check_dtype(output.name, output.dtype, (dtype.compute,), f"as the sum is {dtype}")
    check_not_empty(call, input=input)
    dims = _row_axes(call, input, gamma)
    check_shape("other", other, input.shape, _OF_INPUT)
    check_shape("beta", beta, gamma.shape, "that of `gamma`")
    if bias is not None and bias.shape != input.shape:
        check_shape("bias", bias, gamma.shape, "that of `gamma`, or else that of `input`")
    if not call.option("valid_statistics"):
        note = "the vendor's manual calls the `mean` and `rstd` of aclnnAddLayerNorm not valid"
        call.note(NoteKind.CAVEAT, f"on this chip, {note}")
    tensors = input, other, gamma, beta, bias
    return tuple(normalization.add_layer_norm(*tensors, dims=dims, eps=_epsilon(eps)))
