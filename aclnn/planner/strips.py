"""A large convolution for a library, without storing each cell once for every row of the kernel.

Only the windows along the width are stored, as a matrix whose rows count (line of the map, column
of the kernel, channel) and whose columns count (image, place in the line). A line of the result
needs one run of those rows, so a batch of products reads overlapping parts of the one matrix.
"""

from __future__ import annotations

from aclnn.dtypes import DType
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import RESHAPE, narrow, reshape, transpose
from aclnn.l0ops.windows import WINDOWS, Window, stored_strips, unfold
from aclnn.planner import product_parts
from aclnn.planner.product_parts import Multiply, joined, spans_of

# Smaller windows stay in a GPU's cache, and then the copy that turns the result is a loss.
MIN_WINDOW_BYTES = 32 << 20
# With fewer columns, each product of the batch would waste much of the library's tiles.
MIN_COLUMNS = 512


def map_windows(product: Value) -> Value | None:
    """Those of a convolution over two axes, without groups, as [N, C, kH, kW, oH, oW]."""
    cells = product.operands[1]
    while cells.node.op is RESHAPE:
        cells = cells.operands[0]
    is_plain = cells.node.op is WINDOWS and cells.rank == 6 and product.node.attrs["over_map"]
    if not is_plain or len(cells.node.attrs.get("windows", ())) != 2:
        return None
    images, filters, places = cells.shape[0], product.shape[-2], cells.shape[4] * cells.shape[5]
    has_one_filter_matrix = product.operands[0].shape[:-2] == (1, 1)
    return (
        cells if has_one_filter_matrix and product.shape == (images, 1, filters, places) else None
    )


def in_strips(product: Value, dtype: DType, multiply: Multiply) -> Value | None:
    """A product that has `map_windows`, in `dtype`, or None if it would gain nothing."""
    cells = map_windows(product)
    assert cells is not None
    (padded,), (down, across) = cells.operands, cells.node.attrs["windows"]
    images, channels, height, width, lines, places = cells.shape
    size, filters = cells.dtype.itemsize, product.shape[-2]
    if cells.size * size < MIN_WINDOW_BYTES or down.dilation > 1 or height <= 2 * down.stride:
        return None
    rows = width * channels
    per_image = (padded.shape[2] * rows * size + lines * filters * dtype.itemsize) * places
    most = min(images, product_parts.MAX_PART_BYTES // per_image)
    if most * places < MIN_COLUMNS or images > most * product_parts.MAX_PARTS:
        return None

    weight = reshape(product.operands[0], (filters, channels, height, width))
    weight = reshape(transpose(weight, (0, 2, 3, 1)), (1, filters, height * rows))
    parts = []
    for first, count in spans_of(images, most):
        strips = unfold(narrow(padded, 0, first, count), [across._replace(before=0, after=0)])
        matrix = reshape(
            transpose(strips, (2, 3, 1, 0, 4)), (padded.shape[2] * rows, count * places)
        )
        runs = unfold(
            transpose(stored_strips(matrix), (1, 0)), [Window(height * rows, down.stride * rows)]
        )
        sums = multiply(weight, transpose(runs, (2, 1, 0)), dtype)
        parts.append(transpose(reshape(sums, (lines, filters, count, places)), (2, 1, 0, 3)))
    return reshape(joined(parts, 0), product.shape)
