"""Counting elements into bins of equal width."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.dtypes import FLOAT64, INT32, DType, Number
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import SCALAR, Value, composite, constant, scalar
from aclnn.l0ops.indexing import Places, index_dtype
from aclnn.l0ops.maths import is_finite
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert, equal, less_equal, minimum, select
from aclnn.l0ops.reduction import MAX, MIN, SUM, reduce, spread
from aclnn.l0ops.scatters import put_add
from aclnn.l0ops.windows import pad

# Each part is counted by itself, so that threads share the work.
MAX_PARTS = 32
MIN_PART_ELEMENTS = 1 << 14


def edge_dtype(x: Value) -> DType:
    return x.dtype.compute if x.dtype.is_float else FLOAT64


def _widened(x: Value) -> Value:
    return reshape(convert(x, edge_dtype(x)), (x.size,))


def given_range(x: Value, low: Number, high: Number) -> Sequence[Value]:
    return [scalar(each, (1,), edge_dtype(x)) for each in (low, high)]


@composite("ReduceMinMax")
def own_range(x: Value) -> Sequence[Value]:
    x = _widened(x)
    return reduce(MIN, x, (0,)), reduce(MAX, x, (0,))


@composite("HistogramV2")
def histogram(x: Value, low: Value, high: Value, *, bins: int) -> Value:
    """A range of one point is widened by 1 each way. The last bin holds its upper edge too."""
    flat, slack = _widened(x), convert(equal(low, high), low.dtype)
    low, high = spread(low - slack, flat), spread(high + slack, flat)
    scaled = (flat - low) * scalar(bins, flat.shape, flat.dtype) / (high - low)
    index = convert(scaled, index_dtype(bins))
    index = minimum(index, scalar(bins - 1, index.shape, index.dtype))
    index = select(less_equal(low, flat) * less_equal(flat, high), index, -1)

    parts = max(1, min(MAX_PARTS, x.size // max(MIN_PART_ELEMENTS, 8 * bins)))
    shape, dtype = (parts, -(-x.size // parts)), index_dtype(x.size)
    index = reshape(pad(index, [(0, math.prod(shape) - x.size)], -1), shape)
    ones, zeros = constant(1, shape, dtype), constant(0, (parts, bins), dtype)
    counts = put_add(zeros, ones, index, places=Places.along(shape, 1))
    return reshape(reduce(SUM, counts, (0,)), (bins,))


def _range_bounds(x: Value, low: Value, high: Value, *, bins: int) -> list[Bound]:
    are_finite = convert(is_finite(low) * is_finite(high), INT32)
    rule = "must be finite where `min` and `max` are equal, as it then gives the range"
    return [Bound(are_finite - 1, 1, "input", rule)] * (low.node.op is not SCALAR)


bounds_of(histogram, _range_bounds)
