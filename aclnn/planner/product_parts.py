"""Computing one matrix product as several: to bound what is stored, or to occupy more threads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from aclnn.dtypes import DType
from aclnn.l0ops.graph import Alias, Value, View
from aclnn.l0ops.movement import concat, narrow, reshape, transpose
from aclnn.l0ops.products import dot
from aclnn.l0ops.reduction import SUM, reduce
from aclnn.l0ops.windows import UNWINDOW, WINDOWS
from aclnn.layout import with_extent

# What one part of a convolution stores for a library. It is enough work to hide its launches.
MAX_PART_BYTES = 256 << 20
# Beyond about this many, parts grow instead, so that planning stays quick.
MAX_PARTS = 512
# A part of the depth is whole vectors, and whole groups of a quantised weight's usual sizes.
DEPTH_GRAIN = 256

Multiply = Callable[[Value, Value, DType], Value]


def windows_under(factor: Value) -> Value | None:
    """The windows that a factor only shows."""
    while isinstance(factor.node.op, Alias | View):
        if factor.node.op in (WINDOWS, UNWINDOW):
            return factor
        factor = factor.operands[0]
    return None


def in_bounded_parts(product: Value, dtype: DType, multiply: Multiply) -> Value:
    """A library's product, whose stored windows do not grow with the batch or the image.

    The result has `dtype`, unless it is a sum of parts, which must not be rounded one by one.
    """
    x, y = product.operands
    windows, over_map = windows_under(y), product.node.attrs["over_map"]
    beside = product if over_map else x  # the sums, or the gradient, which is stored transposed
    stored = sum(each.size * each.dtype.itemsize for each in (y, beside))
    if windows is None or stored <= MAX_PART_BYTES:
        return multiply(x, y, dtype)
    # Windows are [N, C, *taps, *places], and a line is one step along the first of the places.
    images, places = windows.shape[0], windows.shape[1 + windows.rank // 2 :]
    lines = next((extent for extent in places if extent > 1), 1)
    most = max(1, images * lines * max(MAX_PART_BYTES, stored // MAX_PARTS) // stored)
    batches, bands = spans_of(images, max(1, most // lines)), spans_of(lines, most)
    if over_map:
        line = y.shape[-1] // lines
        parts = (
            [narrow(narrow(y, 0, *batch), 3, at * line, count * line) for at, count in bands]
            for batch in batches
        )
        return joined([joined([multiply(x, each, dtype) for each in row], 3) for row in parts], 0)
    line, rest = divmod(x.shape[-1], images * lines)
    if rest:
        return multiply(x, y, dtype)  # no gradient of a weight, but a user's own use of `im2col`
    spans = (
        ((image * lines + at) * line, several * count * line)
        for image, several in batches
        for at, count in bands
    )
    sums = (multiply(*_narrowed(x, y, *span), product.dtype) for span in spans)
    return functools.reduce(operator.add, sums)


def with_depth_split(product: Value, parts: int) -> Value:
    """As a batch of at most about `parts` shorter products, and a sum over that batch."""
    x, y = product.operands
    depth, grain = x.shape[-1], DEPTH_GRAIN
    if windows := windows_under(y):
        # Only whole images can be told apart without storing the windows.
        grain = depth if product.node.attrs["over_map"] else -(-depth // windows.shape[0])
    span = -(-depth // (parts * grain)) * grain
    count, rest = divmod(depth, span)
    if count < 2:
        return product
    left, right = _narrowed(x, y, 0, count * span)
    axis = x.rank - 2
    left = transpose(
        reshape(left, (*x.shape[:-1], count, span)), (*range(axis), axis + 1, axis, axis + 2)
    )
    partials = dot(left, reshape(right, (*y.shape[:-2], count, span, y.shape[-1])))
    if rest:
        last = dot(*_narrowed(x, y, count * span, rest))
        partials = concat([partials, reshape(last, with_extent(partials.shape, axis, 1))], axis)
    return reshape(reduce(SUM, partials, (axis,), divisible=False), product.shape)


def spans_of(extent: int, most: int) -> list[tuple[int, int]]:
    """The start and the length of each of a few nearly equal parts."""
    count = -(-extent // most)
    length = -(-extent // count)
    return [(start, min(length, extent - start)) for start in range(0, extent, length)]


def _narrowed(x: Value, y: Value, start: int, length: int) -> tuple[Value, Value]:
    return narrow(x, x.rank - 1, start, length), narrow(y, y.rank - 2, start, length)


def joined(pieces: list[Value], dim: int) -> Value:
    return concat(pieces, dim) if pieces[1:] else pieces[0]
