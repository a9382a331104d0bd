"""Computing a long reduction as partial results and a second, small reduction."""

from __future__ import annotations

import math

from aclnn.kernels.target import Target
from aclnn.l0ops.graph import Reduce, Value
from aclnn.l0ops.movement import concat, narrow, reshape
from aclnn.l0ops.reduction import SUM, reduce, reduced_count, row_group_sum
from aclnn.planner.graph import Graph, rewrite


def split_reductions(graph: Graph, target: Target) -> Graph:
    """The number of parts depends on layouts alone, never on threads, so results repeat."""
    reductions = [value for value in graph.values if isinstance(value.node.op, Reduce)]
    divisible = {value for value in reductions if value.node.attrs["divisible"]}
    row_kernels = {
        (value.node.inputs[0].shape, dims[0])
        for value in reductions
        if value not in divisible
        and (dims := value.node.attrs["dims"]) == tuple(range(dims[0], value.rank))
    }

    def split(old: Value, value: Value) -> Value:
        if old not in divisible:
            return value
        (x,), dims = value.node.inputs, value.node.attrs["dims"]
        down_the_rows = dims == tuple(range(len(dims))) and (x.shape, len(dims)) in row_kernels
        if value.node.op is SUM and x.dtype.is_float and down_the_rows and value.size > 1:
            # Another kernel reads these rows anyway, and can sum them as it goes.
            partials = row_group_sum(x, len(dims), target.row_group(reduced_count(x, dims)))
            return reshape(reduce(SUM, partials, (0,), divisible=False), value.shape)
        strides = graph.stride_orders.strides(old.node.inputs[0])
        nearest = min(strides[dim] for dim in dims if x.shape[dim] > 1)
        inner = math.prod(n for n, stride in zip(value.shape, strides) if stride < nearest)
        parts = target.reduction_parts(value.size // inner, reduced_count(x, dims), inner)
        return _in_parts(value, parts) if parts > 1 else value

    return rewrite(graph, split) if divisible else graph


def _in_parts(value: Value, parts: int) -> Value:
    """Keep the outer reduced axes, and cut the next into equal spans and a remainder."""
    op, (x,), dims = value.node.op, value.node.inputs, value.node.attrs["dims"]
    assert isinstance(op, Reduce)
    for dim in dims:
        if x.shape[dim] >= parts:
            break
        parts = -(-parts // x.shape[dim])
    later = tuple(each for each in dims if each > dim)
    span = x.shape[dim] // parts
    if span * reduced_count(x, later) < 2:
        return value
    if span > 64:
        span -= span % 64  # so that no part starts in the middle of a vector
    count, remainder = divmod(x.shape[dim], span)
    spans = reshape(
        narrow(x, dim, 0, count * span), (*x.shape[:dim], count, span, *x.shape[dim + 1 :])
    )
    whole = reduce(op, spans, tuple(each + 1 for each in (dim, *later)), divisible=False)
    partials = reshape(whole, (*whole.shape[: dim + 1], *whole.shape[dim + 2 :]))
    if remainder:
        rest = reduce(op, narrow(x, dim, count * span, remainder), (dim, *later), divisible=False)
        partials = concat([partials, rest], dim)
    return reduce(op, partials, dims, divisible=False)
