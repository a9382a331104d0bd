"""Rewrites that compute a reduction as partial results and a second, small reduction."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from aclnn.kernels.target import Target
from aclnn.l0ops.graph import Reduce, Value
from aclnn.l0ops.movement import concat, narrow, reshape
from aclnn.l0ops.reduction import SUM, reduce, reduced_count, row_group_sum
from aclnn.layout import dense_strides
from aclnn.planner.orders import Grain, strides_along


def divide_reductions(
    values: Sequence[Value], grains: Mapping[Value, Grain], target: Target
) -> bool:
    """Give a `source` to each reduction that is better done in parts. Returns whether any is."""
    reductions = [value for value in values if isinstance(value.node.op, Reduce)]
    row_kernels = {
        (value.operands[0].shape, dims[0])
        for value in reductions
        if not value.node.attrs["divisible"]
        and (dims := value.node.attrs["dims"]) == tuple(range(dims[0], value.rank))
    }
    for value in reductions:
        (x,), dims = value.node.inputs, value.node.attrs["dims"]
        if not value.node.attrs["divisible"]:
            continue
        down_the_rows = dims == tuple(range(len(dims))) and (x.shape, len(dims)) in row_kernels
        if value.node.op is SUM and x.dtype.is_float and down_the_rows and value.size > 1:
            # Another kernel reads these rows anyway, and can sum them as it goes.
            partials = row_group_sum(x, len(dims), target.row_group(reduced_count(x, dims)))
            value.source = reshape(reduce(SUM, partials, (0,), divisible=False), value.shape)
        else:
            strides = strides_along(grains[x], x.shape) if x in grains else dense_strides(x.shape)
            nearest = min(strides[dim] for dim in dims if x.shape[dim] > 1)
            inner = math.prod(n for n, stride in zip(value.shape, strides) if stride < nearest)
            parts = target.reduction_parts(value.size // inner, reduced_count(x, dims), inner)
            value.source = _in_parts(value, parts) if parts > 1 else None
    return any(value.source is not None for value in reductions)


def _in_parts(value: Value, parts: int) -> Value | None:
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
        return None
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
