"""Convolutions, as windows and a product."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from aclnn.dtypes import DType, promote
from aclnn.l0ops.graph import Value, composite, constant, vjp_of, with_vjp
from aclnn.l0ops.movement import broadcast_to, concat, narrow, reshape, transpose
from aclnn.l0ops.pointwise import convert, widen
from aclnn.l0ops.pooling import over_taps
from aclnn.l0ops.products import dot, in_one_dtype, matmul, swap_last_axes
from aclnn.l0ops.reduction import row_sum, spread, sum_to
from aclnn.l0ops.windows import Window, fold, im2col, unfold
from aclnn.layout import Shape

# A batch is taken in parts of about this many elements of columns and sums.
PART_ELEMENTS = 1 << 21
# Each part takes about 2 ms to plan, so past this many they grow instead.
MAX_PARTS = 4096


def output_shape(x: Value, weight: Value, windows: Sequence[Window]) -> Shape:
    counts = (each.count(extent) for each, extent in zip(windows, x.shape[2:]))
    return x.shape[0], weight.shape[0], *counts


def _image_elements(x: Value, weight: Value, windows: Sequence[Window]) -> int:
    _, filters, *counts = output_shape(x, weight, windows)
    return (x.shape[1] * math.prod(weight.shape[2:]) + filters) * math.prod(counts)


def batch_parts(x: Value, weight: Value, windows: Sequence[Window]) -> Iterator[tuple[int, int]]:
    """The first image and the number of images of each part."""
    images = x.shape[0]
    most = max(1, PART_ELEMENTS // _image_elements(x, weight, windows), -(-images // MAX_PARTS))
    return ((first, min(most, images - first)) for first in range(0, images, most))


def grouped_columns(x: Value, windows: Sequence[Window], groups: int) -> Value:
    """[N, C, H, W] as [groups, C / groups * kH * kW, N * oH * oW]."""
    return _as_columns(unfold(x, windows), groups)


def _as_columns(cells: Value, groups: int) -> Value:
    cells = transpose(cells, (1, 2, 3, 0, 4, 5))
    depth, length = math.prod(cells.shape[:3]) // groups, math.prod(cells.shape[3:])
    return reshape(cells, (groups, depth, length))


def _grouped_filters(weight: Value, groups: int) -> Value:
    return reshape(weight, (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))


def _is_depthwise(weight: Shape, groups: int) -> bool:
    return weight[1] == 1 and groups > 1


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
    if _is_depthwise(weight.shape, groups):
        return convert(with_bias(depthwise(x, weight, windows, x.dtype.compute), bias), dtype)
    filters = _grouped_filters(weight, groups)

    def part(cells: Value) -> Value:
        total = dot(filters, _as_columns(cells, groups))
        total = reshape(total, (shape[1], cells.shape[0], *cells.shape[4:]))
        return convert(with_bias(transpose(total, (1, 0, 2, 3)), bias), dtype)

    images, _, height, width = shape
    bands = min(_image_elements(x, weight, windows) // PART_ELEMENTS, height, MAX_PARTS // images)
    if bands <= 1:
        spans = batch_parts(x, weight, windows)
        parts = [part(unfold(narrow(x, 0, *span), windows)) for span in spans]
        return concat(parts, 0) if len(parts) > 1 else parts[0]
    # A large image goes in bands of rows. One concatenation takes the rows of all the images.
    edges = [band * height // bands for band in range(bands + 1)]
    parts = [
        transpose(part(narrow(cells, 4, top, bottom - top)), (0, 2, 1, 3))
        for cells in (unfold(narrow(x, 0, image, 1), windows) for image in range(images))
        for top, bottom in itertools.pairwise(edges)
    ]
    return transpose(reshape(concat(parts, 1), (images, height, shape[1], width)), (0, 2, 1, 3))


def depthwise(x: Value, weight: Value, windows: Sequence[Window], dtype: DType) -> Value:
    """An Im2col step and a MatMul step. Fused, they are one kernel that stores no columns."""
    shape = output_shape(x, weight, windows)
    if 0 in shape:
        return constant(0, shape, dtype)
    images, channels = x.shape[:2]
    taps = math.prod(weight.shape[2:])
    columns = reshape(im2col(x, windows=windows), (images, channels, taps, math.prod(shape[2:])))
    filters = reshape(weight, (1, channels, shape[1] // channels, taps))
    result = reshape(matmul(filters, columns, dtype=dtype, direct=True), shape)
    return with_vjp(result, [x, weight], functools.partial(_gradients, windows, channels))


def _gradients(
    windows: Sequence[Window], groups: int, grad: Value, x: Value, weight: Value
) -> tuple[Value | None, Value | None]:
    if x.size == 0 or weight.size == 0:
        return None, None
    return (
        input_grad(*in_one_dtype(grad, weight), windows=windows, groups=groups, shape=x.shape),
        filter_grad(*in_one_dtype(grad, x), windows=windows, groups=groups, shape=weight.shape),
    )


@vjp_of(convolve, any_dtype=True)
def _convolve_vjp(
    grad: Value,
    out: Value,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    windows: Sequence[Window],
    groups: int,
    dtype: DType,
) -> Sequence[Value | None]:
    grad_bias = None
    if bias is not None:
        terms = convert(grad, promote(grad.dtype, bias.dtype))
        grad_bias = reshape(sum_to(terms, (bias.size, 1, 1)), bias.shape)
    return *_gradients(windows, groups, grad, x, weight), grad_bias


def _grouped_rows(grad: Value, groups: int) -> Value:
    """[N, F, oH, oW] as [groups, F / groups, N * oH * oW]."""
    filters = grad.shape[1]
    return reshape(transpose(grad, (1, 0, 2, 3)), (groups, filters // groups, grad.size // filters))


def _by_channel(grad: Value, channels: int) -> Value:
    """[N, C * m, oH, oW] as [N, C, m, oH, oW]."""
    images, filters, *counts = grad.shape
    return reshape(widen(grad), (images, channels, filters // channels, *counts))


@composite("Conv2DBackpropInput")
def input_grad(
    grad: Value, weight: Value, *, windows: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The gradient of a convolution's input, which has `shape`."""
    channels, extents, kernel = shape[1], shape[2:], weight.shape[2:]
    if _is_depthwise(weight.shape, groups):
        shares = over_taps(_by_channel(grad, channels), windows)
        taps = reshape(widen(weight), (*shares.shape[1:5], 1, 1))
        total = row_sum(fold(shares * spread(taps, shares), windows, extents), (2,))
        return convert(reshape(total, shape), grad.dtype)
    filters = swap_last_axes(_grouped_filters(weight, groups))
    parts = []
    for first, images in batch_parts(constant(0, shape, grad.dtype), weight, windows):
        columns = dot(filters, _grouped_rows(narrow(grad, 0, first, images), groups))
        cells = reshape(columns, (channels, *kernel, images, *grad.shape[2:]))
        total = fold(transpose(cells, (3, 0, 1, 2, 4, 5)), windows, extents)
        parts.append(convert(total, grad.dtype))
    return concat(parts, 0) if len(parts) > 1 else parts[0]


@composite("Conv2DBackpropFilter")
def filter_grad(
    grad: Value, x: Value, *, windows: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The gradient of a convolution's weight, which has `shape`."""
    if _is_depthwise(shape, groups):
        shares = over_taps(_by_channel(grad, x.shape[1]), windows)
        cells = unfold(reshape(widen(x), (*x.shape[:2], 1, *x.shape[2:])), windows)
        total = row_sum(row_sum(shares * spread(cells, shares), (5, 6)), (0,))
        return convert(reshape(total, shape), grad.dtype)
    parts = []
    for first, images in batch_parts(x, constant(0, shape, x.dtype), windows):
        columns = grouped_columns(narrow(x, 0, first, images), windows, groups)
        rows = _grouped_rows(narrow(grad, 0, first, images), groups)
        parts.append(dot(rows, swap_last_axes(columns)))
    return convert(reshape(functools.reduce(operator.add, parts), shape), grad.dtype)
