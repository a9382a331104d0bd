"""Writing in place.

Values never change, so a write makes a new *version* of a tensor, which takes over the memory of
the one before. No step that is made after the write may take the old version itself.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from aclnn.dtypes import INT64
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import INPUT, Alias, Node, Op, Value, View, composite, scalar
from aclnn.l0ops.indexing import index_dtype, position
from aclnn.l0ops.integers import floor_div, floor_mod
from aclnn.l0ops.movement import SLICE, TRANSPOSE, broadcast_to, reshape
from aclnn.l0ops.pointwise import clip, convert, equal, less, maximum, select
from aclnn.l0ops.reduction import row_max
from aclnn.layout import Shape, dense_strides, view_strides


class Update(Op):
    """Its first input, with its second written over the `part` of it.

    Each axis of the second walks the part's axis in `dims`, or none. Any further inputs have the
    second's shape, and say where the walk starts along the part's axes in `indexed`. An element is
    not written if its walk would leave the part.
    """


ASSIGN = Update("Assign")
SCATTER = Update("Scatter")
# A first version that is no input. It gets memory of its own if part of it is written.
PRIVATE = Alias("TensorMove")


class Part(NamedTuple):
    """Some elements of a tensor, which are numbered in row-major order."""

    offset: int
    shape: Shape
    strides: Shape

    @staticmethod
    def whole(shape: Shape) -> Part:
        return Part(0, shape, dense_strides(shape))


class Target(NamedTuple):
    base: Value  # a version
    part: Part


def private(x: Value) -> Value:
    return Value(Node(PRIVATE, (x,), {}), x.shape, x.dtype)


def is_version(x: Value) -> bool:
    while x.body is not None:
        x = x.body
    return x.node.op in (INPUT, PRIVATE) or isinstance(x.node.op, Update)


def first_version(x: Value) -> Value:
    while x.node.op not in (INPUT, PRIVATE):
        x = x.node.inputs[0]
    return x


def target_of(x: Value) -> Target | None:
    """The elements of a version that `x` shows. None if it is computed, or if it must be a copy."""
    if is_version(x):
        return Target(x, Part.whole(x.shape))
    op = x.node.op
    under = (
        target_of(x.node.inputs[0]) if isinstance(op, Alias) or op in (SLICE, TRANSPOSE) else None
    )
    if under is None:
        return None
    offset, shape, strides = under.part
    if not isinstance(op, View):
        viewed = view_strides(shape, strides, x.shape) if x.size else (0,) * x.rank
        return None if viewed is None else Target(under.base, Part(offset, x.shape, viewed))
    moved = [0] * x.rank
    for stride, (start, steps) in zip(strides, op.coordinates(x.node)):
        offset += start * stride
        for axis, step in steps:
            moved[axis] += step * stride
    return Target(under.base, Part(offset, x.shape, tuple(moved)))


def assign(target: Target, source: Value) -> Value:
    """The next version, which has `source` in the target's place."""
    base, part = target
    assert (source.shape, source.dtype) == (part.shape, base.dtype)
    if not source.size or target_of(source) == target:
        return base
    is_whole = source.size == base.size and part == Part.whole(part.shape)
    if is_whole and first_version(base).node.op is PRIVATE:
        return private(reshape(source, base.shape))
    attrs = {"part": part, "dims": tuple(range(source.rank)), "indexed": ()}
    return Value(Node(ASSIGN, (base, source), attrs), base.shape, base.dtype)


def scatter(
    target: Target, source: Value, dims: tuple[int | None, ...], starts: Mapping[int, Value]
) -> Value:
    """`starts` is by the target's axis, and counts along the first axes of `source`.

    No two elements that are written may meet.
    """
    base, part = target
    assert source.dtype is base.dtype and source.size and base.size
    indices = [
        broadcast_to(reshape(each, each.shape + (1,) * (source.rank - each.rank)), source.shape)
        for each in starts.values()
    ]
    attrs = {"part": part, "dims": dims, "indexed": tuple(starts)}
    return Value(Node(SCATTER, (base, source, *indices), attrs), base.shape, base.dtype)


@composite("ScatterUpdate")
def scatter_runs(base: Value, indices: Value, updates: Value, *, part: Part, axis: int) -> Value:
    """Each `updates[b]` overwrites the run of `part[b]` that starts at `indices[b]`."""
    return scatter(Target(base, part), updates, tuple(range(updates.rank)), {axis: indices})


def _run_bounds(
    base: Value, indices: Value, updates: Value, *, part: Part, axis: int
) -> list[Bound]:
    extent, length = part.shape[axis], updates.shape[axis]
    rule = f"must each start a run of {length} that lies within the extent, {extent}"
    return [Bound(indices, extent - length + 1, "indices", rule)]


bounds_of(scatter_runs, _run_bounds)


@composite("LastOfEach")
def last_of_each(slots: Value, *, limit: int) -> Value:
    """The vector, with -1 for each entry that a later one repeats."""
    (count,) = slots.shape
    dtype = index_dtype(max(limit, count))
    keys = convert(slots, INT64)
    keys = convert(clip(keys, -1, scalar(limit, keys.shape, INT64)), dtype)
    pairs = count, count
    matches = equal(broadcast_to(keys, pairs), broadcast_to(reshape(keys, (count, 1)), pairs))
    last = reshape(row_max(select(matches, position(pairs, 1, dtype), 0), (1,)), (count,))
    return select(less(position((count,), 0, dtype), last), -1, keys)


@composite("ScatterPaKvCache")
def scatter_slots(base: Value, slots: Value, rows: Value, *, part: Part) -> Value:
    """Each of `rows` goes to its slot, which counts through the part's first two axes.

    The slots are distinct, apart from negative ones, which are skipped.
    """
    return _scatter_rows(Target(base, part), slots, rows)


def _scatter_rows(target: Target, places: Value, rows: Value) -> Value:
    """Each place counts through the axes of the target that a row lacks."""
    rank = len(target.part.shape)
    leading = rank - rows.rank + 1
    starts, places = {}, convert(places, INT64)
    for axis in range(leading - 1, 0, -1):
        extent = scalar(target.part.shape[axis], places.shape, INT64)
        starts[axis], places = floor_mod(places, extent), floor_div(places, extent)
    return scatter(target, rows, (None, *range(leading, rank)), {0: places, **starts})


def _slot_bounds(base: Value, slots: Value, rows: Value, *, part: Part) -> list[Bound]:
    count = part.shape[0] * part.shape[1]
    rule = f"must each name one of the cache's {count} slots, or be negative"
    return [Bound(maximum(slots, 0), count, "slot_mapping", rule)]


bounds_of(scatter_slots, _slot_bounds)


@composite("IndexPut")
def index_put(base: Value, places: Value, rows: Value, *, part: Part) -> Value:
    """Each of `rows` goes to its place, and of those with the same place the last stays."""
    if places.size > 1:
        places = last_of_each(places, limit=_row_count(part, rows))
    return _scatter_rows(Target(base, part), places, rows)


def _row_count(part: Part, rows: Value) -> int:
    return math.prod(part.shape[: len(part.shape) - rows.rank + 1])


def _put_bounds(base: Value, places: Value, rows: Value, *, part: Part) -> list[Bound]:
    return [Bound(places, _row_count(part, rows), "index", "must lie within the tensor's shape")]


bounds_of(index_put, _put_bounds)
