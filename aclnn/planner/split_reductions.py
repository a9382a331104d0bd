"""Computing a long reduction or scan in parts, and then a small one over the parts' results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.kernels.target import Target
from aclnn.l0ops import scans
from aclnn.l0ops.graph import SUB, Elementwise, Node, Reduce, Value, elementwise
from aclnn.l0ops.movement import BROADCAST, concat, narrow, reshape
from aclnn.l0ops.pointwise import exp, maximum
from aclnn.l0ops.reduction import MAX, SUM, reduce, reduced_count, row_group_sum, row_sum, spread
from aclnn.layout import Shape
from aclnn.opcodes import Opcode
from aclnn.planner.graph import Graph, rewrite


def split_reductions(graph: Graph, target: Target) -> Graph:
    """The number of parts depends on layouts and the card, never on threads, so results repeat."""
    # Only a running sum is split: part of a product may overflow where the product so far does not.
    parts = {
        value: _count_parts(graph, value, target)
        for value in graph.values
        if isinstance(value.node.op, Reduce) or value.node.op is scans.CUMSUM
    }
    row_kernels = {
        (value.node.inputs[0].shape, dims[0])
        for value, count in parts.items()
        if count <= 1
        and value.node.attrs.get("divisible") is False
        and (dims := value.node.attrs["dims"]) == tuple(range(dims[0], value.rank))
    }
    step_results = set(graph.step_results.values())
    # For each reduction that is now in parts: those, their results, and its own.
    divided: dict[Value, tuple[_Parts, list[Value], Value]] = {}

    def split(old: Value, value: Value) -> Value:
        if old not in parts:
            return value
        x, attrs = value.node.inputs[0], value.node.attrs
        if value.node.op is scans.CUMSUM:
            return _scan_in_parts(value, parts[old])
        dims = attrs["dims"]
        down_the_rows = dims == tuple(range(len(dims))) and (x.shape, len(dims)) in row_kernels
        sums_floats = value.node.op is SUM and x.dtype.is_float and attrs["divisible"]
        if sums_floats and down_the_rows and value.size > 1:
            # Another kernel reads these rows anyway, and can sum them as it goes.
            partials = row_group_sum(x, len(dims), target.row_group(reduced_count(x, dims)))
            return reshape(reduce(SUM, partials, (0,), divisible=False), value.shape)
        if parts[old] <= 1:
            return value
        if (peak := _peak_under(old)) and peak in divided:
            return _sum_of_powers(value, *divided[peak])
        is_inner = isinstance(x.node.op, Elementwise) and old.node.inputs[0] not in step_results
        if is_inner and not attrs["divisible"]:
            # Its own copy, as computing a softmax's exponentials again beats storing a long row.
            x = Value(Node(x.node.op, x.node.inputs, x.node.attrs), x.shape, x.dtype)
        pieces, op = _divided(x, dims, parts[old]), value.node.op
        if pieces is None:
            return value
        assert isinstance(op, Reduce)
        results = [reduce(op, piece, axes, divisible=False) for piece, axes in pieces.pieces]
        whole = reduce(op, pieces.joined(results), dims, divisible=False)
        divided[old] = pieces, results, whole
        return whole

    return rewrite(graph, split) if parts else graph


def _count_parts(graph: Graph, value: Value, target: Target) -> int:
    (x, *other_fields), attrs = value.node.inputs, value.node.attrs
    if other_fields:
        return 1
    dims = attrs.get("dims") or (attrs["dim"],)
    strides, length = graph.stride_orders.strides(x), reduced_count(x, dims)
    nearest = min(strides[dim] for dim in dims if x.shape[dim] > 1)
    inner = math.prod(x.shape[n] for n in range(x.rank) if n not in dims and strides[n] < nearest)
    choose = target.reduction_parts if attrs.get("divisible") else target.row_parts
    return choose(x.size // length // inner, length, inner)


def _span(extent: int, parts: int) -> int:
    span = extent // max(1, parts)
    return span - span % 64 if span > 64 else span  # so that no part starts inside a vector


def _in_spans(x: Value, dim: int, span: int) -> tuple[Value, Value]:
    """Equal spans along a new axis after `dim`, and what is left, which may be empty."""
    count, remainder = divmod(x.shape[dim], span)
    shape = (*x.shape[:dim], count, span, *x.shape[dim + 1 :])
    return reshape(narrow(x, dim, 0, count * span), shape), narrow(x, dim, count * span, remainder)


def _without(x: Value, dim: int) -> Value:
    return reshape(x, (*x.shape[:dim], *x.shape[dim + 1 :]))


class _Parts(NamedTuple):
    """A reduction's operand as equal spans of one axis and what is left, each with its axes."""

    pieces: list[tuple[Value, Shape]]
    dim: int

    def joined(self, partials: Sequence[Value]) -> Value:
        """One result of each piece, side by side along the axis that was cut."""
        spans, *rest = partials
        spans = _without(spans, self.dim + 1)
        return concat([spans, *rest], self.dim) if rest else spans


def _divided(x: Value, dims: Shape, parts: int) -> _Parts | None:
    """Keep the outer reduced axes, and cut the next."""
    for dim in dims:
        if x.shape[dim] >= parts:
            break
        parts = -(-parts // x.shape[dim])
    later = tuple(each for each in dims if each > dim)
    span = _span(x.shape[dim], parts)
    if span * reduced_count(x, later) < 2:
        return None
    spans, rest = _in_spans(x, dim, span)
    pieces = [(spans, tuple(each + 1 for each in (dim, *later))), (rest, (dim, *later))]
    return _Parts([each for each in pieces if each[0].size], dim)


def _peak_under(value: Value) -> Value | None:
    """For the sum of exp(x - max(x)) that a softmax has, that maximum."""
    power = value.node.inputs[0].node
    if value.node.op is not SUM or not isinstance(power.op, Elementwise):
        return None
    if power.op.opcode is not Opcode.EXP or power.inputs[0].node.op is not SUB:
        return None
    x, shift = power.inputs[0].node.inputs
    peak = shift.node.inputs[0] if shift.node.op is BROADCAST else shift
    is_own = peak.node.op is MAX and peak.node.inputs == (x,) and peak.shape == value.shape
    return peak if is_own else None


def _sum_of_powers(value: Value, parts: _Parts, peaks: Sequence[Value], peak: Value) -> Value:
    """Each part is summed relative to its own maximum, so one launch finds both."""
    power = value.node.inputs[0].node.op
    assert isinstance(power, Elementwise)
    totals = []
    for (piece, dims), own in zip(parts.pieces, peaks):
        # A part of only -inf adds nothing.
        shift = spread(maximum(own, own.dtype.lowest), piece)
        totals.append(row_sum(elementwise(power, piece - shift), dims))
    joined = parts.joined(totals)
    return row_sum(
        joined * exp(peak.node.inputs[0] - spread(peak, joined)), value.node.attrs["dims"]
    )


def _scan_in_parts(value: Value, parts: int) -> Value:
    """Each part is scanned by itself, and then takes in the sum of those before it."""
    (x,), dim = value.node.inputs, value.node.attrs["dim"]
    span = _span(x.shape[dim], parts)
    if parts < 2 or span < 2:
        return value
    spans, rest = _in_spans(x, dim, span)
    ends, count = scans.scan(scans.CUMSUM, dim, row_sum(spans, (dim + 1,))), spans.shape[dim]
    whole = spread(scans.delayed(ends, dim, 0), spans) + scans.scan(scans.CUMSUM, dim + 1, spans)
    whole = reshape(whole, (*x.shape[:dim], count * span, *x.shape[dim + 1 :]))
    if not rest.size:
        return whole
    last = _without(narrow(ends, dim, count - 1, 1), dim + 1)
    return concat([whole, spread(last, rest) + scans.scan(scans.CUMSUM, dim, rest)], dim)
