"""Windows laid out as columns, and the convolutions that multiply them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from aclnn.api.checks import Call, castable, check_shape, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Filters, Flags, Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOATS, DType, promote
from aclnn.errors import brief, invalid
from aclnn.l0ops import windows as sliding
from aclnn.l0ops.convolution import (
    bias_grad,
    convolve,
    convolve_transposed,
    depthwise,
    filter_grad,
    input_grad,
    output_shape,
    with_bias,
)
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.windows import Window
from aclnn.layout import Shape, check_size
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
    per_axis,
    sliding_windows,
    window_counts,
)
from aclnn.platform.declarations import Option

_MAX_EXTENT = Option("max_extent", 0, "The largest extent of `input` and `weight`")
_MAX_PADDING = Option("max_padding", 0, "The most padding on any side")
_MAX_STRIDE = Option("max_stride", 0, "The largest stride")
_MAX_CHANNELS = Option("max_channels", 0, "The most channels of `input`")
_MAX_GROUPS = Option("max_groups", 0, "The largest `groups`")
_MAX_KERNEL = Option("max_kernel", 0, "The largest height and width of `weight`")
_MAX_MAP = Option("max_map", 0, "The largest height and width of `input`")
_CONVOLUTION = (
    *(_MAX_EXTENT, _MAX_PADDING, _MAX_GROUPS, _MAX_KERNEL, _MAX_MAP, *CUBE),
    Option("only_2d", False, "Whether 1-D, 3-D and transposed convolutions are refused"),
    Option("max_transposed", 0, "The largest dilation, kH and kW of a transposed convolution"),
    Option("volume_dtypes", FLOATS, "The dtypes that are accepted in 3-D"),
    Option("max_volume_kernel", 0, "The largest kH and kW in 3-D"),
    Option("max_volume_stride", 0, "The largest stride along H and W in 3-D"),
    Option("max_volume_dilation", 0, "The largest dilation along H and W in 3-D"),
)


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


_RANK_NAMES = {
    3: ("[N, C, L]", "kL"),
    4: ("[N, C, H, W]", "kH, kW"),
    5: ("[N, C, D, H, W]", "kD, kH, kW"),
}


def _check_weight_rank(input: Tensor, weight: Tensor, channels: str = "Cout, C / groups") -> None:
    if weight.rank != input.rank:
        rule = f"must be [{channels}, {_RANK_NAMES[input.rank][1]}]"
        raise invalid("weight", rule, f"shape {list(weight.shape)}")
    if 0 in weight.shape[2:]:
        taps = _RANK_NAMES[input.rank][1].replace(", ", " and ")
        raise invalid("weight", f"must have {taps} of at least 1", f"shape {list(weight.shape)}")


def _check_geometry(
    call: Call,
    input: Tensor,
    weight: Tensor,
    shape: Shape,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
) -> None:
    """What all convolutions share. `shape` is the result's."""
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
    check_limit(call, "max_map", "input", input.shape[2:][-2:], "H and W")
    check_limit(call, "max_kernel", "weight", weight.shape[2:][-2:], "kH and kW")


def _check_bias(bias: Tensor | None, filters: int) -> None:
    if bias is not None:
        check_shape("bias", bias, (filters,), "an element for each filter of `weight`")


@operator(
    "ConvDepthwise2d",
    dtypes=FLOATS,
    relation=same,
    options=[_MAX_EXTENT, _MAX_PADDING, _MAX_STRIDE, MAX_DILATION, _MAX_CHANNELS, *CUBE],
)
def conv_depthwise2d(
    call: Call,
    input: Tensor,
    weight: Filters,
    kernel_size: Ints,
    bias: Tensor | None = None,
    stride: Ints = ONE,
    padding: Ints = ZERO,
    dilation: Ints = ONE,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """Each channel convolved with its own m filters. `weight` is [C * m, 1, kH, kW]."""
    if input.rank != 4:
        raise invalid("input", "must be [N, C, H, W]", f"shape {list(input.shape)}")
    _check_weight_rank(input, weight)
    channels, filters = input.shape[1], weight.shape[0]
    if weight.shape[1] != 1 or (filters % channels if channels else filters):
        rule = f"must be [C * m, 1, kH, kW], for the {channels} channels of `input`"
        raise invalid("weight", rule, f"shape {list(weight.shape)}")
    if pair("kernel_size", kernel_size) != weight.shape[2:]:
        rule = f"must repeat the last extents of `weight`, {list(weight.shape[2:])}"
        raise invalid("kernel_size", rule, list(kernel_size))
    _check_bias(bias, filters)
    widths = both_sides(padding)
    windows = sliding_windows(
        input.shape, weight.shape[2:], stride, widths, dilation, kernel_name="weight"
    )
    shape = output_shape(input, weight, windows)
    _check_geometry(call, input, weight, shape, stride, widths, dilation)
    x, w = cube_operands(call, cube_math_type, input, weight)
    if bias is None:
        return depthwise(x, w, windows, call.dtype)
    return with_bias(depthwise(x, w, windows, x.dtype.compute), bias)


def _without_bias(call: Call) -> DType:
    """Listed, but `bias` takes no part in promotion."""
    factors = [call.operands[name] for name in ("input", "weight")]
    dtype = promote(*(each.dtype for each in factors if isinstance(each, Tensor)))
    return listed(call, lambda call: castable(call, dtype))


def _convolution_padding(padding: Ints, rank: int) -> Padding:
    if len(padding) not in (1, rank, 2 * rank):
        more = (
            "or 2 for left and right",
            "2 for height and width, or 4 for top, bottom, left and right",
            "3 for depth, height and width, or 6 for both ends of each",
        )[rank - 1]
        raise invalid("padding", f"must have 1 entry, {more}", brief(list(padding)))
    if len(padding) < 2 * rank:
        return [(cells, cells) for cells in per_axis("padding", padding, rank, 0)]
    check_least("padding", padding, 0)
    return list(zip(padding[::2], padding[1::2]))


def _check_groups(call: Call, input: Tensor, weight: Tensor, groups: int, transposed: bool) -> None:
    channels, filters = input.shape[1], weight.shape[0]
    if groups < 1 or channels % groups or (filters % groups and not transposed):
        divided = f"the {channels} channels" + f" and the {filters} filters" * (not transposed)
        raise invalid("groups", f"must be at least 1, and divide {divided}", groups)
    check_limit(call, "max_groups", "groups", [groups])
    if filters != channels if transposed else weight.shape[1] != channels // groups:
        leading = f"{channels}, Cout / groups" if transposed else f"Cout, {channels // groups}"
        rule = (
            f"must be [{leading}, {_RANK_NAMES[input.rank][1]}], "
            f"for `input` of shape {list(input.shape)} and groups={groups}"
        )
        raise invalid("weight", rule, f"shape {list(weight.shape)}")


def _transposed_extents(
    input: Tensor, weight: Tensor, stride: Ints, padding: Padding, dilation: Ints, added: Ints
) -> Shape:
    if 0 in input.shape[2:]:
        raise invalid("input", "may have extent 0 only for N and C", f"shape {list(input.shape)}")
    if any(cells >= max(pair) for cells, pair in zip(added, zip(stride, dilation))):
        raise invalid("output_padding", "must be below the stride or the dilation", list(added))
    extents = tuple(
        (count - 1) * step + Window(taps, dilation=gap).span + cells - sum(sides)
        for count, taps, step, sides, gap, cells in zip(
            input.shape[2:], weight.shape[2:], stride, padding, dilation, added
        )
    )
    if min(extents) < 1:
        raise invalid("padding", "must leave some of the result", f"extents {list(extents)}")
    return extents


def _check_chip_offers(
    call: Call, input: Tensor, weight: Tensor, stride: Ints, dilation: Ints, transposed: bool
) -> None:
    """Chips have rules of their own for lines, volumes and transposed convolutions."""
    if call.option("only_2d") and (transposed or input.rank != 4):
        name, received = ("transposed", True) if transposed else ("input", f"rank {input.rank}")
        raise invalid(name, "must give a 2-D convolution, not transposed, on this chip", received)
    if transposed:
        check_limit(call, "max_transposed", "weight", weight.shape[2:][-2:], "kH and kW")
        check_limit(call, "max_transposed", "dilation", dilation)
    if input.rank == 5:
        if input.dtype not in (dtypes := call.option("volume_dtypes")):
            raise invalid(
                "input", f"must be {' or '.join(dtypes)} in 3-D on this chip", input.dtype
            )
        check_limit(call, "max_volume_kernel", "weight", weight.shape[-2:], "kH and kW")
        check_limit(call, "max_volume_stride", "stride", stride[-2:])
        check_limit(call, "max_volume_dilation", "dilation", dilation[-2:])


def _windows_and_result(
    call: Call,
    input: Tensor,
    weight: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> tuple[tuple[Window, ...], Shape]:
    """If `transposed`, the windows slide over the result, and else over `input`."""
    if input.rank not in _RANK_NAMES:
        shapes = ", ".join(axes for axes, _ in _RANK_NAMES.values())
        raise invalid("input", f"must be one of {shapes}", f"shape {list(input.shape)}")
    _check_weight_rank(input, weight, "C, Cout / groups" if transposed else "Cout, C / groups")
    _check_groups(call, input, weight, groups, transposed)
    rank, slid = input.rank - 2, input.shape
    widths = covered = _convolution_padding(padding, rank)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    if transposed:
        added = per_axis("output_padding", output_padding, rank, 0)
        extents = _transposed_extents(input, weight, stride, widths, dilation, added)
        slid = (input.shape[0], weight.shape[1] * groups, *extents)
        covered = [(before, after - cells) for (before, after), cells in zip(widths, added)]
    windows = sliding_windows(
        slid, weight.shape[2:], stride, covered, dilation, kernel_name="weight"
    )
    shape = slid if transposed else output_shape(input, weight, windows)
    _check_geometry(call, input, weight, shape, stride, widths, dilation)
    _check_chip_offers(call, input, weight, stride, dilation, transposed)
    return (Window(1),) * (rank == 1) + windows, shape


def _map_shape(shape: Shape) -> Shape:
    """A line is a map one cell high."""
    return (*shape[:2], 1, shape[2]) if len(shape) == 3 else shape


def _as_maps(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [reshape(each, _map_shape(each.shape)) for each in tensors]


@operator("Convolution", dtypes=FLOATS, relation=_without_bias, options=_CONVOLUTION)
def convolution(
    call: Call,
    input: Tensor,
    weight: Filters,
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
    """In 1-D, 2-D or 3-D, with `weight` [Cout, C/groups, ...] unless it is transposed."""
    windows, shape = _windows_and_result(
        call, input, weight, stride, padding, dilation, transposed, output_padding, groups
    )
    _check_bias(bias, shape[1])
    x, w = _as_maps(cube_operands(call, cube_math_type, input, weight))
    dtype = (out.dtype if call.profile.rounds_once else None) or call.dtype
    step = (
        functools.partial(convolve_transposed, shape=_map_shape(shape)) if transposed else convolve
    )
    return reshape(step(x, w, bias, windows=windows, groups=groups, dtype=dtype), shape)


@operator(
    "ConvolutionBackward",
    dtypes=FLOATS,
    relation=same,
    options=_CONVOLUTION,
)
def convolution_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    weight: Filters,
    bias_sizes: Ints | None = None,
    stride: Ints = ONE,
    padding: Ints = ZERO,
    dilation: Ints = ONE,
    transposed: bool = False,
    output_padding: Ints = ZERO,
    groups: int = 1,
    output_mask: Flags = (True, True, True),
    cube_math_type: int | None = None,
    grad_input: Output | None = None,
    grad_weight: Output | None = None,
    grad_bias: Output | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `convolution` that `output_mask` asks for."""
    windows, shape = _windows_and_result(
        call, input, weight, stride, padding, dilation, transposed, output_padding, groups
    )
    check_shape("grad_out", grad_out, shape, "that of the convolution's result")
    if bias_sizes not in (None, (), (0,), shape[1:2]):
        raise invalid("bias_sizes", f"must be [{shape[1]}], or None", brief(bias_sizes))
    grad, x, w = _as_maps(cube_operands(call, cube_math_type, grad_out, input, weight))
    if grad.dtype is not call.dtype:
        # The chip rounds the factors, and not their sums.
        grad, x, w = (convert(each, call.dtype) for each in (grad, x, w))
    how: dict[str, Any] = {"windows": windows, "groups": groups}
    if transposed:
        gradients = (
            convolve(grad, w, None, dtype=x.dtype, **how),
            filter_grad(x, grad, shape=w.shape, **how),
        )
    else:
        gradients = (
            input_grad(grad, w, shape=x.shape, **how),
            filter_grad(grad, x, shape=w.shape, **how),
        )
    reshaped = map(reshape, gradients, (input.shape, weight.shape))
    return *reshaped, bias_grad(grad_out, call.dtype)
