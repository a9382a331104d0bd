"""Choosing, for each token, the experts with the highest scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.dtypes import INT32
from aclnn.l0ops.graph import Value, composite, constant, scalar, vjp_of, with_vjp
from aclnn.l0ops.indexing import position
from aclnn.l0ops.movement import broadcast_to, concat, reshape
from aclnn.l0ops.normalization import softmax
from aclnn.l0ops.pointwise import convert, equal, exp, greater, less, not_equal, select, widen
from aclnn.l0ops.reduction import ARGMAX, reduce_to_index, row_max, row_sum, spread
from aclnn.layout import Shape

# Up to this k, each place takes one pass over the row. Past it, every pair of a row is compared,
# which keeps the number of launches fixed.
MAX_SELECTION_PASSES = 16


def _by_selection(keys: Value, k: int) -> Sequence[Value]:
    """Each pass finds the best of the elements that rank behind the last one found."""
    place = position(keys.shape, 1, INT32)
    rest, places = keys, place
    values, indices = [], []
    for _ in range(k):
        values.append(row_max(rest, (1,)))
        indices.append(reduce_to_index(ARGMAX, rest, places, (1,)))
        value, index = spread(values[-1], keys), spread(indices[-1], keys)
        behind = less(keys, value) + equal(keys, value) * greater(place, index)
        # An element that is taken also loses a tie with a key of minus infinity.
        rest, places = select(behind, keys, -math.inf), select(behind, place, INT32.highest)
    return concat(values, 1), concat(indices, 1)


def _along(x: Value, axis: int, shape: Shape) -> Value:
    """The rows of a matrix laid along axis 1 or 2 of `shape`, and repeated along the other."""
    rows, columns = x.shape
    return broadcast_to(reshape(x, (rows, columns, 1) if axis == 1 else (rows, 1, columns)), shape)


def _by_ranking(keys: Value, k: int) -> Sequence[Value]:
    """An element's rank is the number of those that come before it."""
    rows, count = keys.shape
    pairs, slots = (rows, count, count), (rows, k, count)
    own, other = _along(keys, 1, pairs), _along(keys, 2, pairs)
    earlier = less(position(pairs, 2, INT32), position(pairs, 1, INT32))
    before = convert(greater(other, own) + equal(other, own) * earlier, INT32)
    ranks = reshape(row_sum(before, (2,)), keys.shape)
    chosen = equal(_along(ranks, 2, slots), position(slots, 1, INT32))
    candidates = (
        select(chosen, _along(keys, 2, slots), -math.inf),
        select(chosen, position(slots, 2, INT32), 0),
    )
    return [reshape(row_max(each, (2,)), (rows, k)) for each in candidates]


@composite("TopK")
def top_k(keys: Value, *, k: int) -> Sequence[Value]:
    """The k largest of each row of a matrix without NaN, and their places. Ties go to the first."""
    return (_by_selection if k <= MAX_SELECTION_PASSES else _by_ranking)(keys, k)


@vjp_of(top_k, several=True)
def _top_k_vjp(grads: Sequence[Value], outs: Sequence[Value], keys: Value, *, k: int) -> Value:
    shape = (*keys.shape, k)
    chosen = equal(_along(outs[1], 2, shape), position(shape, 1, INT32))
    return reshape(row_sum(select(chosen, _along(grads[0], 2, shape), 0), (2,)), keys.shape)


def _probabilities(logits: Value, chosen: Value) -> Value:
    """The softmax of each row, at only the `chosen` logits."""
    shift = row_max(logits, (1,))
    total = row_sum(exp(logits - spread(shift, logits)), (1,))
    result = exp(chosen - spread(shift, chosen)) / spread(total, chosen)

    def gradients(grad: Value, logits: Value, chosen: Value) -> Sequence[Value]:
        direct = grad * result
        return softmax(logits, dims=(1,)) * spread(-row_sum(direct, (1,)), logits), direct

    return with_vjp(result, [logits, chosen], gradients)


@composite("MoeGatingTopKSoftmax")
def gate_experts(x: Value, finished: Value | None, *, k: int, numbered: bool) -> Sequence[Value]:
    """The probabilities of the k best experts, those experts, and a number for each choice."""
    shape, experts = (*x.shape[:-1], k), x.shape[-1]
    logits = reshape(widen(x), (math.prod(x.shape[:-1]), experts))
    # The logits are ranked, as they keep apart what rounding makes equal in the probabilities.
    best, chosen = top_k(select(not_equal(logits, logits), math.inf, logits), k=k)
    slots = chosen.shape
    if finished is not None:
        done = broadcast_to(reshape(finished, (slots[0], 1)), slots)
        chosen = select(done, scalar(experts, slots, INT32), chosen)
    numbers = constant(0, slots, INT32)
    if numbered:
        earlier = position(slots, 1, INT32) * scalar(slots[0], slots, INT32)
        numbers = earlier + position(slots, 0, INT32)
    weights = convert(_probabilities(logits, best), x.dtype)
    return [reshape(each, shape) for each in (weights, chosen, numbers)]
