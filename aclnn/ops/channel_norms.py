"""Batch and group normalisation, of [N, C, ...] with a weight and a bias for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Flags, Tensor, Updated
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS, Number
from aclnn.errors import invalid, missing
from aclnn.l0ops import channel_norms
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.layout import Shape
from aclnn.ops.limits import FREE_DTYPES, check_least_rank, check_limit, check_paired
from aclnn.ops.reducing import moments_dtype
from aclnn.platform.declarations import Option

_OF_INPUT = "that of `input`"
_SAVES_INVSTD = Option(
    "saves_invstd", True, "If false, a note says that the chip saves the variance"
)
_ZERO_EPS = Option("zero_eps", True, "Whether `eps` may be 0")
_MAX_CHANNELS = Option("max_channels", 0, "The most channels")
_MAX_GROUP_CHANNELS = Option("max_group_channels", 0, "The most channels in a group")


def _check_tensors(call: Call, input: Tensor, **of_channels: Tensor | None) -> None:
    for output in call.outputs:
        call.check_listed(output.name, output.dtype)
    check_least_rank("input", input, 2)
    for name, tensor in of_channels.items():
        if tensor is not None:
            check_shape(name, tensor, input.shape[1:2], "an element for each channel")


def _check_eps(call: Call, eps: Number) -> None:
    if not eps >= 0:
        raise invalid("eps", "must not be negative", eps)
    if not call.option("zero_eps", True) and eps == 0:
        raise invalid("eps", "must be above 0 on this chip", eps)


def _laid(tensor: Tensor | None, shape: Shape) -> Tensor | None:
    return tensor and reshape(tensor, shape)


def _channel_shape(input: Tensor) -> Shape:
    return 1, input.shape[1], *[1] * (input.rank - 2)


def _needed(reason: str, shape: Shape, **tensors: Tensor | None) -> list[Tensor]:
    for name, tensor in tensors.items():
        if tensor is None:
            raise missing(name, f"is required {reason}")
    return [reshape(each, shape) for each in tensors.values() if each]


def _frozen(input: Tensor, eps: Number, **running: Tensor | None) -> Sequence[Tensor]:
    mean, variance = _needed("unless `training` is set", _channel_shape(input), **running)
    return channel_norms.running_statistics(mean, variance, eps=eps, dtype=input.dtype.compute)


def _delivered(
    gradients: Sequence[Tensor], input: Tensor, weight: Tensor | None, *outputs: Output | None
) -> tuple[Tensor, ...]:
    """Those of the parameters have the weight's dtype, unless their outputs have another."""
    dtypes = ((output and output.dtype) or (weight or input).dtype for output in outputs)
    of_parameters = (reshape(each, input.shape[1:2]) for each in gradients[1:])
    return reshape(gradients[0], input.shape), *map(convert, of_parameters, dtypes)


@operator("BatchNorm", dtypes=FLOATS, options=[_SAVES_INVSTD])
def batch_norm(
    call: Call,
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Updated | None = None,
    running_var: Updated | None = None,
    training: bool = False,
    momentum: Number = 0.1,
    eps: Number = 1e-5,
    out: Output = REQUIRED,
    save_mean: Output | None = None,
    save_invstd: Output | None = None,
) -> tuple[Tensor | None, ...]:
    """Each channel normalised by its running statistics, or in `training` by the batch's.

    Training moves the running ones towards those, in place. The two last outputs are the mean and
    the 1 / sqrt(variance + eps) that were used.
    """
    running = {"running_mean": running_mean, "running_var": running_var}
    _check_tensors(call, input, weight=weight, bias=bias, **running)
    check_dtype("out", out.dtype, (input.dtype,), _OF_INPUT)
    _check_eps(call, eps)
    shape, channels = _channel_shape(input), input.shape[1:2]
    parameters = _laid(weight, shape), _laid(bias, shape)
    if not training:
        mean, rstd = _frozen(input, eps, **running)
        result = channel_norms.frozen_batch_norm(input, *parameters, mean, rstd)
        return result, reshape(mean, channels), reshape(rstd, channels), running_mean, running_var
    if save_invstd and not call.option("saves_invstd"):
        text = "on this chip, `save_invstd` of aclnnBatchNorm holds the variance"
        call.note(NoteKind.REMARK, text, "Here it holds 1 / sqrt(variance + eps) on every profile")
    dims, dtype = (0, *range(2, input.rank)), moments_dtype(call, input)
    result, *found = channel_norms.batch_norm(input, *parameters, dims=dims, eps=eps, dtype=dtype)
    mean, rstd, variance = (reshape(each, channels) for each in found)
    if (running_mean or running_var) and input.size:
        old_mean, old_var = _needed("beside the other running statistic", channels, **running)
        if (count := input.size // mean.size) == 1:
            rule = "must have more than one value in each channel, to update `running_var`"
            raise invalid("input", rule, f"shape {list(input.shape)}")
        running_mean = channel_norms.moved_towards(old_mean, mean, momentum=momentum)
        running_var = channel_norms.moved_towards(
            old_var, variance, momentum=momentum, factor=count / (count - 1)
        )
    return result, mean, rstd, running_mean, running_var


@operator("BatchNormBackward", dtypes=FLOATS)
def batch_norm_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    save_mean: Tensor | None = None,
    save_invstd: Tensor | None = None,
    training: bool = False,
    eps: Number = 1e-5,
    output_mask: Flags = (True, True, True),
    grad_input: Output | None = None,
    grad_weight: Output | None = None,
    grad_bias: Output | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `batch_norm` that `output_mask` asks for.

    It reads the saved statistics, unless the running ones are given outside `training`.
    """
    saved = {"save_mean": save_mean, "save_invstd": save_invstd}
    running = {"running_mean": running_mean, "running_var": running_var}
    reads_saved = training or not (running_mean and running_var)
    _check_tensors(call, input, weight=weight, **(saved if reads_saved else running))
    check_dtype("grad_out", grad_out.dtype, (input.dtype,), _OF_INPUT)
    check_shape("grad_out", grad_out, input.shape, _OF_INPUT)
    _check_eps(call, eps)
    shape = _channel_shape(input)
    if reads_saved:
        mean, rstd = _needed("in `training`, or without the running statistics", shape, **saved)
    else:
        mean, rstd = _frozen(input, eps, **running)
    gradients = channel_norms.batch_norm_grad(
        grad_out, input, mean, rstd, _laid(weight, shape), parameters=shape, frozen=not training
    )
    return _delivered(gradients, input, weight, grad_weight, grad_bias)


def _in_groups(
    call: Call, input: Tensor, group: int, **extents: int | None
) -> tuple[Tensor, Shape]:
    """As [N, group, C / group, ...], and the shape of a parameter beside that."""
    for name, tensor in (*call.operands.items(), *((each.name, each) for each in call.outputs)):
        if isinstance(tensor, Tensor | Output):
            check_paired(call, name, tensor.dtype, (input.dtype,), f"an input of {input.dtype}")
    images, channels, *rest = input.shape
    for (name, given), extent in zip(extents.items(), (images, channels, math.prod(rest))):
        if given not in (None, extent):
            raise invalid(name, f"must be {extent} for an input of {list(input.shape)}", given)
    if group < 1 or channels % group or group > max(channels, 1):
        raise invalid("group", f"must be a positive divisor of the {channels} channels", group)
    shape = group, channels // group
    return reshape(input, (images, *shape, *rest)), (1, *shape, *[1] * len(rest))


@operator("GroupNorm", dtypes=FLOATS, options=[FREE_DTYPES, _ZERO_EPS])
def group_norm(
    call: Call,
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    N: int | None = None,
    C: int | None = None,
    HxW: int | None = None,
    group: int = 1,
    eps: Number = 1e-5,
    out: Output = REQUIRED,
    mean: Output | None = None,
    rstd: Output | None = None,
) -> tuple[Tensor, ...]:
    """Each sample's channels normalised in `group` groups, and the [N, group] statistics.

    `N`, `C` and `HxW` follow from `input`, and are only checked.
    """
    _check_tensors(call, input, weight=weight, bias=bias)
    check_dtype("out", out.dtype, (input.dtype,), _OF_INPUT)
    _check_eps(call, eps)
    x, shape = _in_groups(call, input, group, N=N, C=C, HxW=HxW)
    dims, parameters = tuple(range(2, x.rank)), (_laid(weight, shape), _laid(bias, shape))
    result, *found = channel_norms.group_norm(
        x, *parameters, dims=dims, eps=eps, dtype=moments_dtype(call, x)
    )
    dtypes = ((each and each.dtype) or (weight or bias or input).dtype for each in (mean, rstd))
    statistics = (reshape(each, x.shape[:2]) for each in found[:2])
    return reshape(result, input.shape), *map(convert, statistics, dtypes)


@operator(
    "GroupNormBackward", dtypes=FLOATS, options=[FREE_DTYPES, _MAX_CHANNELS, _MAX_GROUP_CHANNELS]
)
def group_norm_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None = None,
    N: int | None = None,
    C: int | None = None,
    HxW: int | None = None,
    group: int = 1,
    output_mask: Flags = (True, True, True),
    grad_input: Output | None = None,
    grad_weight: Output | None = None,
    grad_bias: Output | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `group_norm` that `output_mask` asks for."""
    _check_tensors(call, input, weight=weight)
    check_dtype("grad_out", grad_out.dtype, (input.dtype,), _OF_INPUT)
    check_shape("grad_out", grad_out, input.shape, _OF_INPUT)
    x, shape = _in_groups(call, input, group, N=N, C=C, HxW=HxW)
    check_limit(call, "max_channels", "input", "a number of channels", input.shape[1])
    check_limit(call, "max_group_channels", "input", "a number of channels in a group", x.shape[2])
    for name, statistic in (("mean", mean), ("rstd", rstd)):
        check_shape(name, statistic, x.shape[:2], "an element for each group of each sample")
    mean, rstd = (reshape(each, (*x.shape[:2], *[1] * (x.rank - 2))) for each in (mean, rstd))
    gradients = channel_norms.group_norm_grad(
        reshape(grad_out, x.shape), x, mean, rstd, _laid(weight, shape), parameters=shape
    )
    return _delivered(gradients, input, weight, grad_weight, grad_bias)
