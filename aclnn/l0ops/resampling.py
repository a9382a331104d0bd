"""Nearest and linear resampling of the last axes, one axis after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aclnn.dtypes import FLOAT32, FLOAT64, INT64
from aclnn.l0ops.graph import Value, composite, constant, scalar, vjp_of
from aclnn.l0ops.indexing import Places, gather_at, index_dtype, position
from aclnn.l0ops.movement import broadcast_to, precomputed, reshape
from aclnn.l0ops.pointwise import clip, convert, equal, fma, maximum, minimum, select, widen
from aclnn.l0ops.pooling import average_pool
from aclnn.l0ops.rearranging import stretched
from aclnn.l0ops.scatters import scattered
from aclnn.l0ops.windows import Window
from aclnn.layout import Shape, with_extent

# The longest axis for which float32's rounding is tried out, to see if it only repeats cells.
MAX_TRIED = 1 << 16


class Scaling(NamedTuple):
    """Of one axis."""

    extent: int
    size: int  # of the result
    step: float  # through the input, from one cell of the result to the next
    aligns_corners: bool = False

    @property
    def repeats(self) -> int:
        """How often the nearest cells repeat each one of the input, or 0 if not all alike."""
        factor, remainder = divmod(self.size, self.extent)
        if remainder or factor <= 2:
            return 0 if remainder else factor  # PyTorch then ignores the step
        return factor * (self.size <= MAX_TRIED and self.has_nearest(np.float32))

    def has_nearest(self, dtype: type[np.floating]) -> bool:
        """Whether rounding down in that type gives each cell of the input as often."""
        cells = np.arange(self.size)
        with np.errstate(all="ignore"):
            nearest = (cells.astype(dtype) * dtype(self.step)).astype(np.float32)
        evenly = cells * self.extent // self.size
        return np.array_equal(np.minimum(np.floor(nearest), self.extent - 1), evenly)


def _in_order(rank: int, scalings: Sequence[Scaling]) -> list[tuple[int, Scaling]]:
    """The last axis is gathered cell by cell, so its turn comes when there are fewest rows."""
    pairs = list(enumerate(scalings, rank - len(scalings)))
    return pairs if scalings[0].size < scalings[0].extent else pairs[::-1]


def _along(vector: Value, dim: int, rank: int) -> Value:
    return reshape(precomputed(vector), with_extent((1,) * rank, dim, vector.size))


def _slices(x: Value, cells: Value, dim: int) -> Value:
    places = Places.along(with_extent(x.shape, dim, cells.size), dim)
    return gather_at(x, [cells], places, in_range=True, resamples=True)


def _cell(place: Value, scaling: Scaling) -> Value:
    """The one that holds a place, or the nearest."""
    cell = convert(place, index_dtype(scaling.extent + 1))
    return clip(cell, 0, scalar(scaling.extent - 1, cell.shape, cell.dtype))


def _nearest_cells(scaling: Scaling, dim: int, rank: int) -> Value:
    """In float32, which decides the cell where a place is all but whole, as in PyTorch."""
    own = position((scaling.size,), 0, INT64)
    place = convert(own, FLOAT32) * scalar(scaling.step, own.shape, FLOAT32)
    return _along(_cell(place, scaling), dim, rank)


def _repeats(rank: int, scalings: Sequence[Scaling]) -> Shape:
    return (1,) * (rank - len(scalings)) + tuple(each.repeats or 1 for each in scalings)


@composite("ResizeNearest")
def nearest(x: Value, *, scalings: Sequence[Scaling]) -> Value:
    for dim, scaling in _in_order(x.rank, scalings):
        if not scaling.repeats:
            x = _slices(x, _nearest_cells(scaling, dim, x.rank), dim)
    return stretched(x, repeats=_repeats(x.rank, scalings))


def _added_to(terms: Value, cells: Value, dim: int, extent: int) -> Value:
    zeros = constant(0, with_extent(terms.shape, dim, extent), terms.dtype)
    return scattered(zeros, terms, [cells], Places.along(terms.shape, dim), "add")


@composite("ResizeNearestGrad")
def nearest_grad(grad: Value, *, scalings: Sequence[Scaling]) -> Value:
    windows = [Window(count, count) for count in _repeats(grad.rank, scalings)[-2:]]
    total = average_pool(widen(grad), windows=windows, divisor=1) if grad.size else widen(grad)
    for dim, scaling in reversed(_in_order(grad.rank, scalings)):
        if not (scaling.repeats and grad.size):
            total = _added_to(total, _nearest_cells(scaling, dim, grad.rank), dim, scaling.extent)
    return convert(total, grad.dtype)


def _neighbours(scaling: Scaling, shape: Shape) -> tuple[Value, Value, Value]:
    """For each cell along the first axis, the two that it lies between, and the second's weight."""
    own = convert(position(shape, 0, INT64), FLOAT64)
    step = scalar(scaling.step, shape, FLOAT64)
    place = own * step if scaling.aligns_corners else maximum((own + 0.5) * step - 0.5, 0)
    first = _cell(place, scaling)
    return first, _cell(first + 1, scaling), minimum(place - convert(first, FLOAT64), 1)


@composite("ResizeLinear")
def linear(x: Value, *, scalings: Sequence[Scaling]) -> Value:
    dtype = x.dtype
    for dim, scaling in _in_order(x.rank, scalings):
        if scaling.size != scaling.extent:
            *cells, weight = _neighbours(scaling, (scaling.size,))
            first, second = (widen(_slices(x, _along(each, dim, x.rank), dim)) for each in cells)
            weight = broadcast_to(_along(convert(weight, first.dtype), dim, x.rank), first.shape)
            x = fma(second, weight, first * (1 - weight))
    return convert(x, dtype)


@composite("ResizeLinearGrad")
def linear_grad(grad: Value, *, scalings: Sequence[Scaling]) -> Value:
    total = widen(grad)
    for dim, scaling in reversed(_in_order(grad.rank, scalings)):
        if scaling.size != scaling.extent:
            total = _spread_linearly(total, scaling, dim)
    return convert(total, grad.dtype)


def _spread_linearly(grad: Value, scaling: Scaling, dim: int) -> Value:
    """One scatter, with a further axis for the two cells that each one lies between."""
    before, after, pairs = grad.shape[: dim + 1], grad.shape[dim + 1 :], (scaling.size, 2)
    first, second, weight = _neighbours(scaling, pairs)
    is_first = equal(position(pairs, 1, INT64), 0)
    cells, weights = (
        reshape(precomputed(select(is_first, *both)), (*[1] * dim, *pairs, *[1] * len(after)))
        for both in ((first, second), [convert(each, grad.dtype) for each in (1 - weight, weight)])
    )
    shape = *before, 2, *after
    terms = broadcast_to(reshape(grad, (*before, 1, *after)), shape) * broadcast_to(weights, shape)
    places = Places(shape, (*range(dim), None, None, *range(dim + 1, grad.rank)), (dim,))
    zeros = constant(0, with_extent(grad.shape, dim, scaling.extent), grad.dtype)
    return scattered(zeros, terms, [cells], places, "add")


vjp_of(nearest)(lambda grad, out, x, **how: nearest_grad(grad, **how))
vjp_of(nearest_grad)(lambda grad, out, x, **how: nearest(grad, **how))
vjp_of(linear)(lambda grad, out, x, **how: linear_grad(grad, **how))
vjp_of(linear_grad)(lambda grad, out, x, **how: linear(grad, **how))
