"""Windows laid out as columns, and the convolutions that multiply them."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, castable, check_shape, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOATS, DType, promote
from aclnn.errors import brief, invalid
from aclnn.l0ops import windows as sliding
from aclnn.l0ops.convolution import convolve, depthwise, output_shape, with_bias
from aclnn.l0ops.windows import Window
from aclnn.layout import check_size
from aclnn.ops.cube import CUBE, cube_operands
from aclnn.ops.geometry import (
    MAX_DILATION,
    ONE,
    ZERO,
    Padding,
    both_sides,
    check_least,
    check_limit,
    check_map,
    pair,
    sliding_windows,
    window_counts,
)
from aclnn.platform.declarations import Option

_MAX_EXTENT = Option("max_extent", 0, "of any axis of `input` and `weight`")
_MAX_PADDING = Option("max_padding", 0, "on any side")
_MAX_STRIDE = Option("max_stride", 0, "on either axis")
_MAX_CHANNELS = Option("max_channels", 0, "of `input`")
_MAX_GROUPS = Option("max_groups", 0, "of `groups`")
_MAX_KERNEL = Option("max_kernel", 0, "of the height and width of `weight`")
_MAX_MAP = Option("max_map", 0, "of the height and width of `input`")


@operator("Im2col", dtypes=ALL, relation=castable)
def im2col(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    dilation: Ints = ONE,
    padding: Ints = ZERO,
    stride: Ints = ONE,
    out: Output = REQUIRED,
) -> Tensor:
    """[N, C, H, W] as [N, C * kH * kW, oH * oW], a column for each window, in `out`'s dtype."""
    check_map("input", input)
    windows = sliding_windows(input.shape, kernel_size, stride, both_sides(padding), dilation)
    return sliding.im2col(input, windows=windows)


@operator("Im2colBackward", dtypes=FLOATS, relation=listed)
def im2col_backward(
    call: Call,
    grad_out: Tensor,
    input_size: Ints,
    kernel_size: Ints,
    dilation: Ints = ONE,
    padding: Ints = ZERO,
    stride: Ints = ONE,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `im2col`: the columns, summed back into a map of `input_size`."""
    received = f"shape {list(grad_out.shape)}"
    if grad_out.rank not in (2, 3):
        raise invalid("grad_out", "must be [N, C * kH * kW, oH * oW], or that without N", received)
    extents, taps = pair("input_size", input_size), math.prod(pair("kernel_size", kernel_size))
    *batch, depth, _ = grad_out.shape
    if depth == 0 or depth % taps:
        rule = f"must have {taps} rows, the cells of `kernel_size`, for each of 1 or more channels"
        raise invalid("grad_out", rule, received)
    shape = (*batch, depth // taps, *extents)
    check_size("input_size", shape, grad_out.dtype.compute)
    windows = sliding_windows(shape, kernel_size, stride, both_sides(padding), dilation, fewest=0)
    columns = (*batch, depth, math.prod(window_counts(windows, extents)))
    check_shape("grad_out", grad_out, columns, "with a column for each window")
    return sliding.col2im(*call.working(grad_out=grad_out), windows=windows, extents=extents)


def _check_ranks(input: Tensor, weight: Tensor) -> None:
    for name, tensor, axes in (
        ("input", input, "[N, C, H, W]"),
        ("weight", weight, "[Cout, C / groups, kH, kW]"),
    ):
        if tensor.rank != 4:
            raise invalid(name, f"must be {axes}", f"shape {list(tensor.shape)}")


def _convolution_windows(
    call: Call,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
) -> tuple[Window, ...]:
    """With the checks that both convolutions share."""
    if bias is not None:
        check_shape("bias", bias, weight.shape[:1], "an element for each filter of `weight`")
    if 0 in weight.shape[2:]:
        raise invalid("weight", "must have kH and kW of at least 1", f"shape {list(weight.shape)}")
    windows = sliding_windows(
        input.shape, weight.shape[2:], stride, padding, dilation, kernel_name="weight"
    )
    shape = output_shape(input, weight, windows)
    check_size("out", shape, input.dtype.compute)
    for name, tensor in (("input", input), ("weight", weight)):
        if tensor.size == 0 and 0 not in shape:
            rule = f"may be empty only if the result, of shape {list(shape)}, is"
            raise invalid(name, rule, f"shape {list(tensor.shape)}")
        check_limit(call, "max_extent", name, tensor.shape, "extents")
    check_limit(call, "max_padding", "padding", [cells for sides in padding for cells in sides])
    check_limit(call, "max_stride", "stride", stride)
    check_limit(call, "max_dilation", "dilation", dilation)
    check_limit(call, "max_channels", "input", input.shape[1:2], "a channel count")
    check_limit(call, "max_map", "input", input.shape[2:], "H and W")
    check_limit(call, "max_kernel", "weight", weight.shape[2:], "kH and kW")
    return windows


@operator(
    "ConvDepthwise2d",
    dtypes=FLOATS,
    relation=same,
    options=[_MAX_EXTENT, _MAX_PADDING, _MAX_STRIDE, MAX_DILATION, _MAX_CHANNELS, *CUBE],
)
def conv_depthwise2d(
    call: Call,
    input: Tensor,
    weight: Tensor,
    kernel_size: Ints,
    bias: Tensor | None = None,
    stride: Ints = ONE,
    padding: Ints = ZERO,
    dilation: Ints = ONE,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """Each channel convolved with its own m filters. `weight` is [C * m, 1, kH, kW]."""
    _check_ranks(input, weight)
    channels, filters = input.shape[1], weight.shape[0]
    if weight.shape[1] != 1 or (filters % channels if channels else filters):
        rule = f"must be [C * m, 1, kH, kW], for the {channels} channels of `input`"
        raise invalid("weight", rule, f"shape {list(weight.shape)}")
    if pair("kernel_size", kernel_size) != weight.shape[2:]:
        rule = f"must repeat the last extents of `weight`, {list(weight.shape[2:])}"
        raise invalid("kernel_size", rule, list(kernel_size))
    windows = _convolution_windows(call, input, weight, bias, stride, both_sides(padding), dilation)
    x, w = cube_operands(call, cube_math_type, input, weight)
    if bias is None:
        return depthwise(x, w, windows, call.dtype)
    return with_bias(depthwise(x, w, windows, x.dtype.compute), bias)


def _without_bias(call: Call) -> DType:
    """Listed, but `bias` takes no part in promotion."""
    factors = [call.operands[name] for name in ("input", "weight")]
    dtype = promote(*(each.dtype for each in factors if isinstance(each, Tensor)))
    return listed(call, lambda call: castable(call, dtype))


def _convolution_padding(padding: Ints) -> Padding:
    if len(padding) in (1, 2):
        return both_sides(padding)
    if len(padding) != 4:
        rule = "must have 1 entry, 2 for height and width, or 4 for top, bottom, left and right"
        raise invalid("padding", rule, brief(list(padding)))
    check_least("padding", padding, 0)
    return (padding[0], padding[1]), (padding[2], padding[3])


@operator(
    "Convolution",
    dtypes=FLOATS,
    relation=_without_bias,
    options=[_MAX_EXTENT, _MAX_PADDING, _MAX_GROUPS, _MAX_KERNEL, _MAX_MAP, *CUBE],
)
def convolution(
    call: Call,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = ONE,
    padding: Ints = ZERO,
    dilation: Ints = ONE,
    transposed: bool = False,
    output_padding: Ints = ZERO,
    groups: int = 1,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """In 2-D, with `weight` [Cout, C / groups, kH, kW]. `output_padding` is ignored."""
    if transposed:
        raise invalid("transposed", "must be False, as that convolution is not offered", True)
    _check_ranks(input, weight)
    channels, filters = input.shape[1], weight.shape[0]
    if groups < 1 or channels % groups or filters % groups:
        rule = f"must be at least 1, and divide the {channels} channels and the {filters} filters"
        raise invalid("groups", rule, groups)
    check_limit(call, "max_groups", "groups", [groups])
    if weight.shape[1] != channels // groups:
        rule = (
            f"must be [Cout, {channels // groups}, kH, kW], "
            f"for `input` of shape {list(input.shape)} and groups={groups}"
        )
        raise invalid("weight", rule, f"shape {list(weight.shape)}")
    widths = _convolution_padding(padding)
    windows = _convolution_windows(call, input, weight, bias, stride, widths, dilation)
    x, w = cube_operands(call, cube_math_type, input, weight)
    dtype = (out.dtype if call.profile.rounds_once else None) or call.dtype
    return convolve(x, w, bias, windows=windows, groups=groups, dtype=dtype)
