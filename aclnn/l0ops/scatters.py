"""Gathers and scatters as steps, which are each other's gradients.

Each takes `Places`, and the name of the `argument` to blame for an index out of range, or "" if
none is checked. Such an index reads zeros, or writes nothing. Elements that meet in a scatter take
effect in row-major order, so its result repeats exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import INT64
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import CONSTANT, Value, composite, constant, scalar, vjp_of
from aclnn.l0ops.indexing import GATHER, Places, gather, gather_at, index_dtype, position, rows_at
from aclnn.l0ops.movement import broadcast_to, contiguous, reshape
from aclnn.l0ops.pointwise import convert, equal, greater, maximum, select, widen
from aclnn.l0ops.updates import Combine, Part, Target, private, scatter, target_of, unset
from aclnn.layout import Shape, with_extent


def scattered(
    x: Value, source: Value, indices: Sequence[Value], places: Places, combine: Combine
) -> Value:
    """A copy of `x`, with `source` written to those places."""
    assert source.shape == places.shape
    if not (x.size and source.size):
        return x
    target, starts = Target(private(x), Part.whole(x.shape)), dict(zip(places.indexed, indices))
    # The alias keeps it from being taken for a version that a later step may write.
    return contiguous(scatter(target, source, places.dims, starts, combine))


def _filled(number: int, like: Value) -> Value:
    return constant(number, like.shape, like.dtype)


@composite("GatherElements")
def take(x: Value, *indices: Value, places: Places, argument: str = "") -> Value:
    return gather_at(x, indices, places)


@composite("ScatterElements")
def put(x: Value, source: Value, *indices: Value, places: Places, argument: str = "") -> Value:
    """Of elements that meet, the last stays."""
    return scattered(x, source, indices, places, "replace")


@composite("ScatterAdd")
def put_add(x: Value, source: Value, *indices: Value, places: Places, argument: str = "") -> Value:
    """16-bit floats are summed in float32."""
    if x.dtype.is_half and 0 < 2 * source.size <= x.size and _moves_slices(x, indices, places):
        return _add_few(x, source, indices[0], places)
    return convert(scattered(widen(x), widen(source), indices, places, "add"), x.dtype)


@composite("ScatterReduce")
def put_reduce(
    x: Value, source: Value, *indices: Value, places: Places, combine: Combine, argument: str = ""
) -> Value:
    return convert(scattered(widen(x), widen(source), indices, places, combine), x.dtype)


@composite("IndexPut")
def put_in_place(
    base: Value,
    source: Value,
    *indices: Value,
    part: Part,
    places: Places,
    combine: Combine,
    argument: str,
) -> Value:
    """The next version of `base`."""
    if not (source.size and math.prod(part.shape)):
        return base
    starts = dict(zip(places.indexed, indices))
    return scatter(Target(base, part), source, places.dims, starts, combine)


_COMBINES = {
    vars(step)["op"]: combine
    for step, combine in ((put, "replace"), (put_add, "add"), (put_reduce, None))
}


def redone_in_place(target: Target, new: Value) -> Value | None:
    """If `new` is a scatter into a copy of the target, the version that does it without one."""
    node = new.node
    if node.op not in _COMBINES or not new.size or target_of(node.inputs[0]) != target:
        return None
    attrs: dict[str, Any] = {"combine": _COMBINES[node.op], "argument": "", **node.attrs}
    if not node.inputs[1].size or (new.dtype.is_half and attrs["combine"] != "replace"):
        return None
    return put_in_place(target.base, *node.inputs[1:], part=target.part, **attrs)


def _moves_slices(x: Value, indices: Sequence[Value], places: Places) -> bool:
    """Whether one vector of indices chooses whole slices along an axis."""
    dim, shape = places.indexed[0], places.shape
    if places != Places.along(shape, dim) or len(shape) != x.rank:
        return False
    others = (each for axis, each in enumerate(zip(shape, x.shape)) if axis != dim)
    return all(ours == theirs for ours, theirs in others) and _varying(indices, places) == (
        tuple(extent if axis == dim else 1 for axis, extent in enumerate(shape))
    )


def _add_few(x: Value, source: Value, index: Value, places: Places) -> Value:
    """Without a float32 copy of `x`. Only a slice that gets several terms has a float32 sum.

    That lies in the place of its last term. The other places are neither written nor read.
    """
    own, last = _last_writers(x.shape, [index], places)
    each = places._replace(shape=own.shape)
    counts = scattered(_filled(0, last), _filled(1, own), [index], each, "add")
    home, count = (gather_at(table, [index], each) for table in (last, counts))
    is_last, is_shared, dim = equal(home, own), greater(count, 1), places.indexed[0]
    wide, whole = widen(source), Part.whole(source.shape)
    total_at = select(is_last * is_shared, own - 1, -1)
    sums = scatter(Target(unset(wide), whole), _filled(0, wide), places.dims, {dim: total_at})
    homes = {dim: select(is_shared, home - 1, -1)}
    sums = scatter(Target(sums, whole), wide, places.dims, homes, "add")
    terms = select(broadcast_to(is_shared, wide.shape), gather_at(sums, [total_at], places), wide)
    if x.node.op is CONSTANT:
        terms += x.node.attrs["value"]
    else:
        terms += widen(gather_at(x, [index], places))
    starts = {dim: select(is_last, reshape(index, own.shape), -1)}
    target = Target(private(x), Part.whole(x.shape))
    return contiguous(scatter(target, convert(terms, x.dtype), places.dims, starts))


def _varying(indices: Sequence[Value], places: Places) -> Shape:
    """The shape of the places, with extent 1 along each walked axis that no index changes on."""
    moving = {axis for each in indices for axis, extent in enumerate(each.shape) if extent != 1}
    pairs = enumerate(zip(places.shape, places.dims))
    return tuple(extent if dim is None or axis in moving else 1 for axis, (extent, dim) in pairs)


def _last_writers(shape: Shape, indices: Sequence[Value], places: Places) -> tuple[Value, Value]:
    """A number from 1 for each place, and for each element of the tensor its last writer's, or 0.

    Both have extent 1 along the axes that make no difference.
    """
    varying = _varying(indices, places)
    count, walked = math.prod(varying), dict(zip(places.dims, varying))
    own = reshape(position((count,), 0, index_dtype(count + 1)) + 1, varying)
    nobody = constant(0, tuple(walked.get(*each) for each in enumerate(shape)), own.dtype)
    return own, scattered(nobody, own, indices, places._replace(shape=varying), "replace")


def _bounds(shape: Shape, indices: Sequence[Value], places: Places, argument: str) -> list[Bound]:
    return [
        Bound(index, shape[dim], argument, f"must lie within axis {dim}, of extent {shape[dim]}")
        for dim, index in zip(places.indexed, indices)
        if argument
    ]


def _put_bounds(x: Value, source: Value, *indices: Value, **attrs: Any) -> list[Bound]:
    shape = attrs["part"].shape if "part" in attrs else x.shape
    return _bounds(shape, indices, attrs["places"], attrs.get("argument", ""))


bounds_of(take, lambda x, *indices, **attrs: _put_bounds(x, x, *indices, **attrs))
for _step in (put, put_add, put_reduce, put_in_place):
    bounds_of(_step, _put_bounds)


@vjp_of(take)
def _take_vjp(grad: Value, out: Value, x: Value, *indices: Value, **at: Any) -> Value:
    return put_add(_filled(0, x), grad, *indices, **at)


@vjp_of(GATHER)
def _gather_vjp(grad: Value, out: Value, x: Value, *indices: Value, **attrs: Any) -> Value:
    places = Places(out.shape, attrs["dims"], attrs["indexed"])
    return put_add(_filled(0, x), grad, *indices, places=places)


vjp_of(put_add)(lambda grad, out, x, source, *indices, **at: (grad, take(grad, *indices, **at)))


@vjp_of(put)
def _put_vjp(
    grad: Value, out: Value, x: Value, source: Value, *indices: Value, **at: Any
) -> tuple[Value, Value]:
    """An element that a later one overwrites gets no gradient."""
    own, last = _last_writers(x.shape, indices, at["places"])
    stays = equal(take(last, *indices, places=at["places"]._replace(shape=own.shape)), own)
    grad_source = select(broadcast_to(stays, source.shape), take(grad, *indices, **at), 0)
    return put(grad, _filled(0, source), *indices, **at), grad_source


@vjp_of(put_reduce, widens=True)
def _put_reduce_vjp(
    grad: Value, out: Value, x: Value, source: Value, *indices: Value, combine: Combine, **at: Any
) -> tuple[Value, Value]:
    def taken(value: Value) -> Value:
        return take(value, *indices, **at)

    if combine == "mul":
        # A factor's gradient is the product of the others, which no division gives for a zero.
        is_zero = equal(source, 0)
        zeros = taken(put_add(_filled(0, x), convert(is_zero, x.dtype), *indices, **at))
        is_alone = is_zero * equal(zeros, 1)
        others = put_reduce(x, select(is_alone, 1, source), *indices, combine="mul", **at)
        quotient = taken(grad * out) / select(is_zero, 1, source)
        factors = put_reduce(_filled(1, x), source, *indices, combine="mul", **at)
        return grad * factors, select(is_alone, taken(grad * others), quotient)
    # Equal extremes share the gradient.
    kept, chosen = (convert(each, x.dtype) for each in (equal(x, out), equal(source, taken(out))))
    share = grad / put_add(kept, chosen, *indices, **at)
    return kept * share, chosen * taken(share)


@composite("GatherV2")
def gather_rows(table: Value, indices: Value) -> Value:
    return gather(table, indices)


@composite("GatherV2Grad")
def gather_grad(
    grad: Value, indices: Value, *, rows: int, skipped: int = -1, by_frequency: bool = False
) -> Value:
    """For each of the table's `rows`, the sum of the rows of `grad` that were read from it.

    The row `skipped` gets nothing. `by_frequency` makes each sum a mean.
    """
    flat = convert(reshape(indices, (indices.size,)), INT64)
    if skipped >= 0:
        flat = select(equal(flat, scalar(skipped, flat.shape, INT64)), -1, flat)
    shape = rows, grad.shape[-1]
    places = rows_at(shape, flat)
    terms = reshape(grad, places.shape)
    if by_frequency:
        ones, at = constant(1, (flat.size, 1), INT64), rows_at((rows, 1), flat)
        counts = gather(scattered(constant(0, (rows, 1), INT64), ones, [flat], at, "add"), flat)
        divisors = convert(maximum(counts, 1), grad.dtype.compute)
        terms = widen(terms) / broadcast_to(divisors, terms.shape)
    return convert(put_add(constant(0, shape, terms.dtype), terms, flat, places=places), grad.dtype)


def _row_bounds(indices: Value, rows: int) -> list[Bound]:
    return [Bound(indices, rows, "indices", f"must each name one of the table's {rows} rows")]


bounds_of(gather_rows, lambda table, indices: _row_bounds(indices, table.shape[0]))
bounds_of(gather_grad, lambda grad, indices, rows, **_: _row_bounds(indices, rows))
vjp_of(gather_rows)(lambda grad, out, table, at: gather_grad(grad, at, rows=table.shape[0]))


@composite("OneHot")
def one_hot(indices: Value, on: Value, off: Value, *, axis: int) -> Value:
    """`on` and `off` have the result's shape, and the indices lack only its `axis`."""
    dtype = INT64 if indices.dtype is INT64 else index_dtype(on.shape[axis])
    wanted = reshape(convert(indices, dtype), with_extent(on.shape, axis, 1))
    return select(equal(broadcast_to(wanted, on.shape), position(on.shape, axis, dtype)), on, off)


bounds_of(
    one_hot,
    lambda indices, on, off, axis: [
        Bound(indices, on.shape[axis], "input", f"must each name one of {on.shape[axis]} classes")
    ],
)
