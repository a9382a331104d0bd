"""Convolutions, as windows and a product."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from aclnn.dtypes import DType
from aclnn.l0ops.graph import Value, composite, constant
from aclnn.l0ops.movement import broadcast_to, concat, narrow, reshape, transpose
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.products import dot, matmul
from aclnn.l0ops.windows import Window, im2col, unfold
from aclnn.layout import Shape

# A batch is taken in parts of about this many elements of columns and sums, or of one image.
PART_ELEMENTS = 1 << 21


def output_shape(x: Value, weight: Value, windows: Sequence[Window]) -> Shape:
    counts = (each.count(extent) for each, extent in zip(windows, x.shape[2:]))
    return x.shape[0], weight.shape[0], *counts


def batch_parts(x: Value, weight: Value, windows: Sequence[Window]) -> Iterator[tuple[int, int]]:
    """The first image and the number of images of each part."""
    images, filters, *counts = output_shape(x, weight, windows)
    each = (x.shape[1] * math.prod(weight.shape[2:]) + filters) * math.prod(counts)
    most = max(1, PART_ELEMENTS // each)
    return ((first, min(most, images - first)) for first in range(0, images, most))


def grouped_columns(x: Value, windows: Sequence[Window], groups: int) -> Value:
    """[N, C, H, W] as [groups, C / groups * kH * kW, N * oH * oW]."""
    cells = transpose(unfold(x, windows), (1, 2, 3, 0, 4, 5))
    depth, length = math.prod(cells.shape[:3]) // groups, math.prod(cells.shape[3:])
    return reshape(cells, (groups, depth, length))


def with_bias(total: Value, bias: Value | None) -> Value:
    if bias is None:
        return total
    return total + broadcast_to(reshape(convert(bias, total.dtype), (bias.size, 1, 1)), total.shape)


@composite("Conv2D")
def convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    windows: Sequence[Window],
    groups: int,
    dtype: DType,
) -> Value:
    """The bias is added to the unrounded sums, and the result is rounded once, to `dtype`."""
    shape = output_shape(x, weight, windows)
    if 0 in shape or weight.size == 0:
        return convert(with_bias(constant(0, shape, x.dtype.compute), bias), dtype)
    if weight.shape[1] == 1 and groups > 1:
        return convert(with_bias(depthwise(x, weight, windows, x.dtype.compute), bias), dtype)
    filters = reshape(weight, (groups, shape[1] // groups, weight.size // shape[1]))
    parts = []
    for first, images in batch_parts(x, weight, windows):
        total = dot(filters, grouped_columns(narrow(x, 0, first, images), windows, groups))
        total = transpose(reshape(total, (shape[1], images, *shape[2:])), (1, 0, 2, 3))
        parts.append(convert(with_bias(total, bias), dtype))
    return concat(parts, 0) if len(parts) > 1 else parts[0]


def depthwise(x: Value, weight: Value, windows: Sequence[Window], dtype: DType) -> Value:
    """An Im2col step and a MatMul step. Fused, they are one kernel that stores no columns."""
    shape = output_shape(x, weight, windows)
    if 0 in shape:
        return constant(0, shape, dtype)
    images, channels = x.shape[:2]
    taps = math.prod(weight.shape[2:])
    columns = reshape(im2col(x, windows=windows), (images, channels, taps, math.prod(shape[2:])))
    filters = reshape(weight, (1, channels, shape[1] // channels, taps))
    return reshape(matmul(filters, columns, dtype=dtype, direct=True), shape)
