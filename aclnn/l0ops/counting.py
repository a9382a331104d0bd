"""Gathers whose indices come from counting: through a mask, or through numbers of repeats."""

from __future__ import annotations

from aclnn.dtypes import INT64
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import Value, composite, constant, scalar
from aclnn.l0ops.indexing import Places, gather_at, index_dtype
from aclnn.l0ops.movement import narrow, reshape
from aclnn.l0ops.pointwise import convert, select
from aclnn.l0ops.scans import cumsum
from aclnn.l0ops.scatters import scattered
from aclnn.layout import with_extent


def _last(vector: Value) -> Value:
    return narrow(vector, 0, vector.size - 1, 1) if vector.size else vector


def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    flags = convert(reshape(mask, (mask.size,)), index_dtype(mask.size))
    return _fill_in(x, mask, reshape(source, (source.size,)), cumsum(flags, dim=0))


@composite("MaskedScatter")
def _fill_in(x: Value, mask: Value, source: Value, counts: Value) -> Value:
    """`counts` says how many of the mask's elements are set, up to and with each."""
    taken = gather_at(source, [counts - 1], Places.along(counts.shape, 0))
    return select(mask, reshape(taken, x.shape), x)


def _mask_bounds(x: Value, mask: Value, source: Value, counts: Value) -> list[Bound]:
    rule = f"must choose no more elements than the {source.size} of `source`"
    return [Bound(_last(counts), source.size + 1, "mask", rule)]


bounds_of(_fill_in, _mask_bounds)


def repeat_by_counts(x: Value, counts: Value, *, dim: int, size: int) -> Value:
    return _repeat(x, counts, cumsum(convert(counts, INT64), dim=0), dim=dim, size=size)


@composite("RepeatInterleaveV2")
def _repeat(x: Value, counts: Value, ends: Value, *, dim: int, size: int) -> Value:
    """A slice of the result repeats the one after as many runs as have ended before it."""
    dtype, at = index_dtype(ends.size), Places.along(ends.shape, 0)
    marks = scattered(
        constant(0, (size,), dtype), constant(1, ends.shape, dtype), [ends], at, "add"
    )
    index = reshape(cumsum(marks, dim=0), (1,) * dim + (size,))
    return gather_at(x, [index], Places.along(with_extent(x.shape, dim, size), dim))


def _count_bounds(x: Value, counts: Value, ends: Value, *, dim: int, size: int) -> list[Bound]:
    rule, total = f"must not be negative, and must sum to `output_size`, {size}", _last(ends)
    excess = total - scalar(size, total.shape, INT64)
    return [Bound(counts, size + 1, "repeats", rule), Bound(excess, 1, "repeats", rule)]


bounds_of(_repeat, _count_bounds)
