"""Writing in place.

Values never change, so a write makes a new *version* of a tensor, which takes over the memory of
the one before. No step that is made after the write may take the old version itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from aclnn.dtypes import INT64
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import (
    CONSTANT,
    INPUT,
    SCALAR,
    Alias,
    Node,
    Op,
    Value,
    View,
    composite,
    constant,
    scalar,
)
from aclnn.l0ops.integers import floor_div, floor_mod
from aclnn.l0ops.movement import SLICE, TRANSPOSE, broadcast_to, reshape
from aclnn.l0ops.pointwise import convert, maximum
from aclnn.layout import Shape, dense_strides, view_strides


class Update(Op):
    """Its first input, with its second written over the `part` of it.

    Each axis of the second walks the part's axis in `dims`, or none. Any further inputs have the
    second's shape, and say where the walk starts along the part's axes in `indexed`. An element is
    not written if its walk would leave the part.

    With `combine`, elements may meet. They then take effect in row-major order, and each replaces
    what is there or is combined with it.
    """


Combine = Literal["replace", "add", "mul", "max", "min"]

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


def unset(like: Value) -> Value:
    """A first version that nothing fills. No element may be read before it is written."""
    zeros = constant(0, like.shape, like.dtype)
    return Value(Node(PRIVATE, (zeros,), {"unset": True}), like.shape, like.dtype)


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
    target: Target,
    source: Value,
    dims: tuple[int | None, ...],
    starts: Mapping[int, Value],
    combine: Combine | None = None,
) -> Value:
    """`starts` is by the target's axis, and counts along the first axes of `source`.

    Without `combine`, elements that meet must be equal. With it, no axis in `starts` is walked.
    """
    base, part = target
    assert source.dtype is base.dtype and source.size and base.size
    indices = [
        broadcast_to(reshape(each, each.shape + (1,) * (source.rank - each.rank)), source.shape)
        for each in starts.values()
    ]
    attrs: dict[str, object] = {"part": part, "dims": dims, "indexed": tuple(starts)}
    meets = any(extent > 1 for extent, dim in zip(source.shape, dims) if dim is None)
    is_uniform = source.node.op in (CONSTANT, SCALAR)
    if combine and (combine != "replace" or (meets and not is_uniform)):
        assert starts.keys().isdisjoint(dims)
        attrs["combine"] = combine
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


@composite("ScatterPaKvCache")
def scatter_slots(base: Value, slots: Value, rows: Value, *, part: Part) -> Value:
    """Each of `rows` goes to its slot, which counts through the part's first two axes.

    Of rows with the same slot the last stays, and a negative slot is skipped.
    """
    slots = convert(slots, INT64)
    extent = scalar(part.shape[1], slots.shape, INT64)
    starts = {0: floor_div(slots, extent), 1: floor_mod(slots, extent)}
    return scatter(Target(base, part), rows, (None, 2, 3), starts, "replace")


def _slot_bounds(base: Value, slots: Value, rows: Value, *, part: Part) -> list[Bound]:
    count = part.shape[0] * part.shape[1]
    rule = f"must each name one of the cache's {count} slots, or be negative"
    return [Bound(maximum(slots, 0), count, "slot_mapping", rule)]


bounds_of(scatter_slots, _slot_bounds)
