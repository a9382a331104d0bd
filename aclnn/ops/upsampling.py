"""Resizing lines and maps, up or down."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from aclnn.api.checks import Call, check_shape, same
from aclnn.api.counterparts import arguments_of
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT64, FLOATS, UINT8, Number
from aclnn.errors import brief, invalid
from aclnn.l0ops import resampling
from aclnn.l0ops.resampling import Scaling
from aclnn.layout import Shape, check_size
from aclnn.ops.geometry import per_axis

_WITH_BYTES = (UINT8, *FLOATS)


def _scalings(
    name: str,
    shape: Shape,
    output_size: Ints,
    scales: Mapping[str, Number | None],
    align_corners: bool = False,
) -> tuple[Scaling, ...]:
    """A scale that is None, 0 or negative is the ratio of the sizes."""
    rank = len(scales)
    if len(shape) != rank + 2 or shape[0] < 0 or min(shape[1:]) < 1:
        rule = f"must be {'[N, C, L]' if rank == 1 else '[N, C, H, W]'}, of which only N may be 0"
        raise invalid(name, rule, f"shape {brief(list(shape))}")
    sizes, scalings = per_axis("output_size", output_size, rank), []
    check_size(name, shape, FLOAT64)
    check_size("output_size", (*shape[:2], *map(max, sizes, shape[2:]), 2), FLOAT64)
    for (key, scale), extent, size in zip(scales.items(), shape[2:], sizes):
        if scale is not None and not math.isfinite(scale):
            raise invalid(key, "must be finite", scale)
        step = min(1 / float(scale), extent * 2.0) if scale and scale > 0 else extent / size
        if align_corners:
            step = (extent - 1) / max(size - 1, 1)
        scalings.append(Scaling(extent, size, step, align_corners))
    return tuple(scalings)


def _checked(grad_out: Tensor, input_size: Shape, scalings: Sequence[Scaling]) -> Tensor:
    resized = (*input_size[:2], *(each.size for each in scalings))
    check_shape("grad_out", grad_out, resized, "that of the resized tensor")
    return grad_out


@operator("UpsampleNearest1dV2", dtypes=_WITH_BYTES, relation=same)
def upsample_nearest1d(
    call: Call,
    input: Tensor,
    output_size: Ints,
    scales: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """[N, C, L] resized by nearest-neighbour interpolation."""
    scalings = _scalings("input", input.shape, output_size, {"scales": scales})
    return resampling.nearest(input, scalings=scalings)


@operator("UpsampleNearest1dBackward", dtypes=FLOATS, relation=same)
def upsample_nearest1d_backward(
    call: Call,
    grad_out: Tensor,
    output_size: Ints,
    input_size: Ints,
    scales: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `upsample_nearest1d`. `input_size` is the whole shape."""
    scalings = _scalings("input_size", input_size, output_size, {"scales": scales})
    return resampling.nearest_grad(_checked(grad_out, input_size, scalings), scalings=scalings)


@operator("UpsampleNearest2dV2", dtypes=_WITH_BYTES, relation=same)
def upsample_nearest2d(
    call: Call,
    input: Tensor,
    output_size: Ints,
    scales_h: Number | None = None,
    scales_w: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """[N, C, H, W] resized by nearest-neighbour interpolation."""
    scalings = _scalings(
        "input", input.shape, output_size, {"scales_h": scales_h, "scales_w": scales_w}
    )
    return resampling.nearest(input, scalings=scalings)


@operator("UpsampleNearest2dBackward", dtypes=FLOATS, relation=same)
def upsample_nearest2d_backward(
    call: Call,
    grad_out: Tensor,
    output_size: Ints,
    input_size: Ints,
    scales_h: Number | None = None,
    scales_w: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `upsample_nearest2d`. `input_size` is the whole shape."""
    scalings = _scalings(
        "input_size", input_size, output_size, {"scales_h": scales_h, "scales_w": scales_w}
    )
    return resampling.nearest_grad(_checked(grad_out, input_size, scalings), scalings=scalings)


@operator("UpsampleLinear1d", dtypes=FLOATS, relation=same)
def upsample_linear1d(
    call: Call,
    input: Tensor,
    output_size: Ints,
    align_corners: bool = False,
    scales: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """[N, C, L] resized, by linear interpolation."""
    scalings = _scalings("input", input.shape, output_size, {"scales": scales}, align_corners)
    return resampling.linear(input, scalings=scalings)


@operator("UpsampleLinear1dBackward", dtypes=FLOATS, relation=same)
def upsample_linear1d_backward(
    call: Call,
    grad_out: Tensor,
    output_size: Ints,
    input_size: Ints,
    align_corners: bool = False,
    scales: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `upsample_linear1d`. `input_size` is the whole shape."""
    scalings = _scalings("input_size", input_size, output_size, {"scales": scales}, align_corners)
    return resampling.linear_grad(_checked(grad_out, input_size, scalings), scalings=scalings)


@operator("UpsampleBilinear2d", dtypes=FLOATS, relation=same)
def upsample_bilinear2d(
    call: Call,
    input: Tensor,
    output_size: Ints,
    align_corners: bool = False,
    scales_h: Number | None = None,
    scales_w: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """[N, C, H, W] resized, by linear interpolation along both axes."""
    scalings = _scalings(
        "input",
        input.shape,
        output_size,
        {"scales_h": scales_h, "scales_w": scales_w},
        align_corners,
    )
    return resampling.linear(input, scalings=scalings)


@operator("UpsampleBilinear2dBackwardV2", dtypes=FLOATS, relation=same)
def upsample_bilinear2d_backward(
    call: Call,
    grad_out: Tensor,
    output_size: Ints,
    input_size: Ints,
    align_corners: bool = False,
    scales_h: Number | None = None,
    scales_w: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `upsample_bilinear2d`. `input_size` is the whole shape."""
    scalings = _scalings(
        "input_size",
        input_size,
        output_size,
        {"scales_h": scales_h, "scales_w": scales_w},
        align_corners,
    )
    return resampling.linear_grad(_checked(grad_out, input_size, scalings), scalings=scalings)


for _backward in (
    upsample_nearest1d_backward,
    upsample_nearest2d_backward,
    upsample_linear1d_backward,
    upsample_bilinear2d_backward,
):
    arguments_of(_backward)(lambda values, _: {"input_size": values["input"].shape})
