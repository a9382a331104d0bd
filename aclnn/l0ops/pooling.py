"""Pools over the last two axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.dtypes import BOOL, FLOAT64, INT64, DType
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import Value, composite, constant, scalar, vjp_of
from aclnn.l0ops.indexing import Places, gather, gather_at, index_dtype, position
from aclnn.l0ops.movement import broadcast_to, concat, narrow, precomputed, reshape, transpose
from aclnn.l0ops.pointwise import (
    absolute,
    convert,
    equal,
    less,
    maximum,
    minimum,
    not_equal,
    select,
    widen,
)
from aclnn.l0ops.reduction import (
    ARGMAX,
    SUM,
    reduce,
    reduce_to_index,
    row_max,
    row_mean,
    row_sum,
    spread,
)
from aclnn.l0ops.scatters import put_add
from aclnn.l0ops.windows import Window, fold, unfold
from aclnn.layout import Shape, with_extent

# Each cell of an adaptive pool that is spelt out costs a loop nest to plan and compile.
MAX_SPELT_CELLS = 32
# With more maxima along an axis the cells are narrow slices, and gathering them is faster.
MAX_SPELT_MAXIMA = 8


def tap_axes(cells: Value) -> Shape:
    """The kernel's axes in what `unfold` gives."""
    return cells.rank - 4, cells.rank - 3


def _without_taps(x: Value) -> Value:
    return reshape(x, (*x.shape[:-4], *x.shape[-2:]))


def over_taps(x: Value, windows: Sequence[Window]) -> Value:
    """A value for each window, shown at each of its taps."""
    outer, counts = x.shape[:-2], x.shape[-2:]
    kernel = (each.kernel for each in windows)
    return broadcast_to(reshape(x, (*outer, 1, 1, *counts)), (*outer, *kernel, *counts))


@composite("MaxPool")
def max_pool(x: Value, *, windows: Sequence[Window]) -> Value:
    cells = unfold(widen(x), windows, -math.inf if x.dtype.is_float else x.dtype.lowest)
    return convert(_without_taps(row_max(cells, tap_axes(cells))), x.dtype)


@composite("MaxPoolGrad")
def max_pool_grad(grad: Value, x: Value, *, windows: Sequence[Window]) -> Value:
    """As in PyTorch, a window's gradient goes to its last NaN, or else to its first maximum."""
    cells = unfold(widen(x), windows, -math.inf)
    axes, taps = tap_axes(cells), math.prod(each.kernel for each in windows)
    flat = (*x.shape[:-2], taps, *cells.shape[-2:])
    tap = reshape(position(flat, axes[0], index_dtype(taps)), cells.shape)
    # Padding ties with -inf, and must not win.
    inside = unfold(constant(True, x.shape, BOOL), windows, False)
    is_maximum = equal(cells, spread(row_max(cells, axes), cells)) * inside
    rank = select(not_equal(cells, cells), tap, select(is_maximum, -tap, -tap.dtype.highest))
    winner = absolute(row_max(rank, axes))
    shares = select(equal(spread(winner, tap), tap), over_taps(widen(grad), windows), 0)
    return convert(fold(shares, windows, x.shape[-2:]), grad.dtype)


vjp_of(max_pool)(lambda grad, out, x, windows: max_pool_grad(grad, x, windows=windows))


def _place_of_maximum(cells: Value, places: Value, dims: Shape) -> Value:
    """As in PyTorch, of a window's last NaN, or else of its first maximum."""
    ranks = select(not_equal(cells, cells), -places, places)
    return absolute(reduce_to_index(ARGMAX, cells, ranks, dims))


def _places_in_maps(shape: Shape, dtype: DType) -> Value:
    rows, columns = (position(shape, len(shape) + axis, dtype) for axis in (-2, -1))
    return rows * scalar(shape[-1], shape, dtype) + columns


@composite("MaxPoolIndices")
def max_pool_indices(x: Value, *, windows: Sequence[Window]) -> Value:
    """Where each window's maximum lies, counted through its map."""
    cells = unfold(widen(x), windows, -math.inf)
    height, width = x.shape[-2:]
    dtype = index_dtype(height * width + 1)
    # Padding ties with -inf, and gets a place past the end so that it never wins.
    places = unfold(_places_in_maps(x.shape, dtype), windows, dtype.highest)
    best = _without_taps(_place_of_maximum(cells, places, tap_axes(cells)))
    # A dilated window may miss the map altogether, and the gradient still goes by its index.
    return convert(minimum(best, scalar(height * width - 1, best.shape, dtype)), INT64)


def _in_maps(x: Shape, indices: Value) -> tuple[Shape, Value, Places]:
    """With each map as one axis: its shape, the indices into it, and what those choose."""
    flat = reshape(indices, (*x[:-2], math.prod(indices.shape[-2:])))
    return (*x[:-2], math.prod(x[-2:])), flat, Places.along(flat.shape, flat.rank - 1)


@composite("MaxPoolGradWithArgmax")
def to_maxima(grad: Value, indices: Value, *, shape: Shape) -> Value:
    """Maps of zeros, to which each element of `grad` is added where its index says."""
    maps, flat, places = _in_maps(shape, indices)
    zeros, terms = constant(0, maps, grad.dtype), reshape(grad, flat.shape)
    return reshape(put_add(zeros, terms, flat, places=places), shape)


def _map_bounds(grad: Value, indices: Value, *, shape: Shape) -> list[Bound]:
    area = math.prod(shape[-2:])
    return [Bound(indices, area, "indices", f"must each name one of a map's {area} cells")]


bounds_of(to_maxima, _map_bounds)


@composite("AdaptiveMaxPool2d")
def adaptive_max_pool(x: Value, *, size: Shape) -> tuple[Value, Value]:
    """The maxima, and where they lie."""
    lead, extents = x.shape[:-2], x.shape[-2:]
    if 0 in (*lead, *size):
        return constant(0, (*lead, *size), x.dtype), constant(0, (*lead, *size), INT64)
    if not any(extent % count for extent, count in zip(extents, size)):
        windows = [Window(extent // count, extent // count) for extent, count in zip(extents, size)]
        return max_pool(x, windows=windows), max_pool_indices(x, windows=windows)
    dtype = index_dtype(math.prod(extents))
    # A map that grows is gathered, since the first pass could be far larger than the result.
    is_spelt = all(count <= min(extent, MAX_SPELT_MAXIMA) for extent, count in zip(extents, size))
    indices = (_spelt_places if is_spelt else _gathered_places)(x, size, dtype)
    maps, flat, places = _in_maps(x.shape, indices)
    maxima = gather_at(reshape(x, maps), [flat], places, in_range=True)
    return reshape(maxima, indices.shape), convert(indices, INT64)


def _spelt_places(x: Value, size: Shape, dtype: DType) -> Value:
    """Down the columns first, which reads whole rows and leaves little for the second pass."""
    peaks, places = widen(x), _places_in_maps(x.shape, dtype)
    for axis, count in enumerate(size, x.rank - 2):
        if peaks.shape[axis] == count:
            continue
        shape, dims = with_extent(peaks.shape, axis, count), (axis + 1,)
        cells = _spelt_cells(peaks, axis, count)
        maxima = [row_max(each, dims) for each in cells]
        pairs = zip(cells, _spelt_cells(places, axis, count))
        found = [_place_of_maximum(*pair, dims) for pair in pairs]
        peaks, places = (reshape(concat(each, axis + 1), shape) for each in (maxima, found))
    return places


def _gathered_places(x: Value, size: Shape, dtype: DType) -> Value:
    lead, extents = x.shape[:-2], x.shape[-2:]
    rows, columns = (_adaptive_cells(*pair, dtype) for pair in zip(extents, size))
    shape, ones = (*lead, rows.shape[0], columns.shape[0], *size), (1,) * len(lead)
    rows = reshape(rows, (*ones, shape[-4], 1, size[0], 1))
    columns = reshape(columns, (*ones, 1, shape[-3], 1, size[1]))
    chosen = Places(shape, (*range(len(lead)), *[None] * 4), (x.rank - 2, x.rank - 1))
    cells = widen(gather_at(x, [rows, columns], chosen, in_range=True))
    rows, columns = broadcast_to(rows, shape), broadcast_to(columns, shape)
    places = rows * scalar(extents[1], shape, dtype) + columns
    return _without_taps(_place_of_maximum(cells, places, tap_axes(cells)))


def _adaptive_cells(extent: int, size: int, dtype: DType) -> Value:
    """[taps, size]. A window that is shorter than the longest repeats its last cell."""
    shape = -(-(extent + size - math.gcd(extent, size)) // size), size
    cell = position(shape, 1, INT64)
    start, stop = _share(cell, extent, size, 0), _share(cell + 1, extent, size, size - 1)
    return precomputed(convert(minimum(start + position(shape, 0, INT64), stop - 1), dtype))


@composite("AvgPool")
def average_pool(
    x: Value, *, windows: Sequence[Window], count_padding: bool = True, divisor: int = 0
) -> Value:
    """A `divisor` of 0 means the number of cells in each window."""
    cells = unfold(widen(x), windows)
    total = _without_taps(row_sum(cells, tap_axes(cells)))
    return convert(total / _divisors(total, windows, x.shape[-2:], count_padding, divisor), x.dtype)


@composite("AvgPoolGrad")
def average_pool_grad(
    grad: Value,
    *,
    windows: Sequence[Window],
    extents: Shape,
    count_padding: bool = True,
    divisor: int = 0,
) -> Value:
    """`extents` is the height and the width of the pool's input."""
    wide = widen(grad)
    shares = wide / _divisors(wide, windows, extents, count_padding, divisor)
    return convert(fold(over_taps(shares, windows), windows, extents), grad.dtype)


vjp_of(average_pool)(
    lambda grad, out, x, **how: average_pool_grad(grad, extents=x.shape[-2:], **how)
)
vjp_of(average_pool_grad)(lambda grad, out, x, extents, **how: average_pool(grad, **how))


def _divisors(
    like: Value, windows: Sequence[Window], extents: Shape, count_padding: bool, divisor: int
) -> Value:
    if divisor:
        return scalar(divisor, like.shape, like.dtype)
    area, lengths = 1, []
    for axis, window, extent in zip((like.rank - 2, like.rank - 1), windows, extents):
        # The cells that count, in the padded axis. What `ceil_mode` adds never does.
        low = 0 if count_padding else window.before
        high = window.before + extent + (window.after if count_padding else 0)
        if low == 0 and window.reach(extent) <= high:
            area *= window.kernel
        else:
            dtype = index_dtype(max(high, window.reach(extent), window.stride))
            lengths.append(_overlaps(like.shape, axis, window, low, high, dtype))
    result = scalar(area, like.shape, like.dtype)
    return math.prod((convert(length, like.dtype) for length in lengths), start=result)


def _overlaps(shape: Shape, axis: int, window: Window, low: int, high: int, dtype: DType) -> Value:
    """How many of each window's cells lie in [low, high). At least 1, so that 0 / 0 is 0."""
    stride, kernel, lowest, highest = (
        scalar(number, shape, dtype) for number in (window.stride, window.kernel, low, high)
    )
    start = position(shape, axis, dtype) * stride
    return maximum(minimum(start + kernel, highest) - maximum(start, lowest), 1)


@composite("AdaptiveAvgPool2d")
def adaptive_average_pool(x: Value, *, size: Shape) -> Value:
    shape = (*x.shape[:-2], *size)
    if 0 in shape:
        return constant(0, shape, x.dtype)
    height, width = x.shape[-2:]
    if height % size[0] or width % size[1]:
        rows = _adaptive_mean(widen(x), x.rank - 2, size[0])
        return convert(_adaptive_mean(rows, x.rank - 1, size[1]), x.dtype)
    kernel = height // size[0], width // size[1]
    blocks = reshape(widen(x), (*x.shape[:-2], size[0], kernel[0], size[1], kernel[1]))
    total = reshape(reduce(SUM, blocks, (x.rank - 1, x.rank + 1)), shape)
    return convert(total / scalar(math.prod(kernel), shape, total.dtype), x.dtype)


def _spelt_cells(x: Value, axis: int, size: int) -> list[Value]:
    """The cells' bounds repeat with the common divisor, so only one period is spelt out.

    In each cell, `axis` counts the periods and the next axis runs through the cell.
    """
    periods = math.gcd(x.shape[axis], size)
    length, cells = x.shape[axis] // periods, size // periods
    split = reshape(x, (*x.shape[:axis], periods, length, *x.shape[axis + 1 :]))
    bounds = ((cell * length // cells, -(-(cell + 1) * length // cells)) for cell in range(cells))
    return [narrow(split, axis + 1, start, stop - start) for start, stop in bounds]


def _adaptive_mean(x: Value, axis: int, size: int) -> Value:
    if size > MAX_SPELT_CELLS * math.gcd(x.shape[axis], size):
        return _gathered_mean(x, axis, size)
    means = [row_mean(each, (axis + 1,)) for each in _spelt_cells(x, axis, size)]
    return reshape(concat(means, axis + 1), with_extent(x.shape, axis, size))


def _gathered_mean(x: Value, axis: int, size: int) -> Value:
    """Each cell gathers as many slices as the longest has. Those that it lacks are zeros."""
    extent, rest = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    shape = size, -(-extent // size) + 1
    cell = position(shape, 0, INT64)
    start, stop = _share(cell, extent, size, 0), _share(cell + 1, extent, size, size - 1)
    index = start + position(shape, 1, INT64)
    order = (axis, *range(axis), *range(axis + 1, x.rank))
    table = reshape(transpose(x, order), (extent, math.prod(rest)))
    total = row_sum(gather(table, select(less(index, stop), index, -1)), (1,))
    count = reshape(narrow(convert(stop - start, x.dtype), 1, 0, 1), (size, 1, 1))
    means = reshape(total / broadcast_to(count, total.shape), (size, *rest))
    return transpose(means, tuple(map(order.index, range(x.rank))))


def _share(cell: Value, extent: int, size: int, offset: int) -> Value:
    """`(cell * extent + offset) // size`. float64 estimates it, and the remainder mends it."""

    def dividend_and_divisor(dtype: DType) -> tuple[Value, Value]:
        factor, addend, divisor = (scalar(n, cell.shape, dtype) for n in (extent, offset, size))
        return convert(cell, dtype) * factor + addend, divisor

    dividend, divisor = dividend_and_divisor(FLOAT64)
    estimate = convert(dividend / divisor, INT64)
    dividend, divisor = dividend_and_divisor(INT64)
    remainder = dividend - estimate * divisor
    return estimate + select(less(remainder, 0), -1, convert(less(divisor - 1, remainder), INT64))
