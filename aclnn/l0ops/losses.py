"""Losses between class indices and the scores of the classes, which lie along axis 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import BOOL, INT64, Number
from aclnn.l0ops.bounds import WITHIN, Bound, bounds_of
from aclnn.l0ops.graph import Value, composite, constant, elementwise, scalar
from aclnn.l0ops.indexing import Places, gather, gather_at, index_dtype, position
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.normalization import log_softmax
from aclnn.l0ops.pointwise import convert, equal, exp, not_equal, select, widen
from aclnn.l0ops.reduction import SUM, reduce, row_sum, spread
from aclnn.layout import with_extent

REDUCTIONS = ("none", "mean", "sum")


class _Targets:
    """What a loss and its gradient need of the class indices, with extent 1 for the classes."""

    def __init__(
        self, target: Value, weight: Value | None, scores: Value, ignore_index: int
    ) -> None:
        classes, dtype = scores.shape[1], scores.dtype.compute
        target = reshape(convert(target, INT64), with_extent(scores.shape, 1, 1))
        exists = elementwise(WITHIN, target, scalar(classes, target.shape, INT64), dtype=BOOL)
        self.counted = exists * not_equal(target, scalar(ignore_index, target.shape, INT64))
        self.label = label = convert(select(self.counted, target, -1), index_dtype(classes))
        self.is_label = equal(position(scores.shape, 1, label.dtype), spread(label, scores))
        if weight is None:
            self.class_weights = constant(1, (1, classes), dtype)
            self.own_weights = convert(self.counted, dtype)
        else:
            self.class_weights = reshape(convert(weight, dtype), (1, classes))
            self.own_weights = convert(gather(weight, label), dtype)

    def total_weight(self) -> Value:
        return _total(self.own_weights)


def _total(x: Value) -> Value:
    return reduce(SUM, x, tuple(range(x.rank)))


def _times(x: Value, number: Number) -> Value:
    return x * scalar(number, x.shape, x.dtype)


@composite("CrossEntropyLoss")
def cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: Number,
) -> Sequence[Value]:
    """The loss, and the logarithms of the probabilities."""
    log_prob = log_softmax(widen(x), dims=(1,))
    targets = _Targets(target, weight, log_prob, ignore_index)
    losses = row_sum(select(targets.is_label, -log_prob, 0), (1,)) * targets.own_weights
    if smoothing:
        uniform = row_sum(-log_prob * spread(targets.class_weights, x), (1,))
        losses = _times(losses, 1 - smoothing) + _times(uniform, smoothing * (1 / x.shape[1]))
    loss = select(targets.counted, losses, 0)
    if reduction != "none":
        loss = reduce(SUM, loss, (0,))
    if reduction == "mean":
        loss /= targets.total_weight()
    return convert(reshape(loss, loss.shape[:1]), x.dtype), convert(log_prob, x.dtype)


@composite("CrossEntropyLossGrad")
def cross_entropy_grad(
    log_prob: Value,
    target: Value,
    weight: Value | None,
    grad: Value,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: Number,
) -> Value:
    """For each row, its probabilities times the mass of the weighted target, less that target."""
    probabilities = exp(widen(log_prob))
    targets = _Targets(target, weight, probabilities, ignore_index)
    factor = reshape(widen(grad), (grad.size, 1))
    if reduction == "mean":
        factor /= targets.total_weight()
    mass = _times(targets.own_weights, 1 - smoothing) if smoothing else targets.own_weights
    wanted = select(targets.is_label, spread(mass, log_prob), 0)
    if smoothing:
        uniform = _times(targets.class_weights, smoothing * (1 / log_prob.shape[1]))
        wanted += spread(uniform, log_prob)
        mass += spread(reduce(SUM, uniform, (1,)), mass)
    slope = (probabilities * spread(mass, log_prob) - wanted) * spread(factor, log_prob)
    return convert(select(spread(targets.counted, log_prob), slope, 0), log_prob.dtype)


@composite("NLLLoss")
def nll(
    x: Value, target: Value, weight: Value | None, *, reduction: str, ignore_index: int
) -> Sequence[Value]:
    """The loss, and the sum of the weights."""
    targets = _Targets(target, weight, x, ignore_index)
    scores = widen(gather_at(x, [targets.label], Places.along(targets.label.shape, 1)))
    loss, total = select(targets.counted, -scores * targets.own_weights, 0), targets.total_weight()
    if reduction != "none":
        loss = _total(loss) / total if reduction == "mean" else _total(loss)
    shape = target.shape if reduction == "none" else ()
    return convert(reshape(loss, shape), x.dtype), convert(reshape(total, ()), x.dtype)


@composite("NLLLossGrad")
def nll_grad(
    x: Value,
    target: Value,
    weight: Value | None,
    grad: Value,
    total: Value,
    *,
    reduction: str,
    ignore_index: int,
) -> Value:
    targets = _Targets(target, weight, x, ignore_index)
    factor = reshape(widen(grad), targets.label.shape if reduction == "none" else ())
    if reduction == "mean":
        factor /= reshape(widen(total), ())
    slope = convert(-spread(factor, targets.label) * targets.own_weights, x.dtype)
    return select(targets.is_label, spread(slope, x), 0)


def _target_bounds(
    scores: Value, target: Value, *_: Value, ignore_index: int, **__: Any
) -> list[Bound]:
    target, classes = convert(target, INT64), scores.shape[1]
    labels = select(equal(target, scalar(ignore_index, target.shape, INT64)), 0, target)
    rule = f"must each be `ignore_index` or name one of the {classes} classes"
    return [Bound(labels, classes, "target", rule)]


for _step in (cross_entropy, cross_entropy_grad, nll, nll_grad):
    bounds_of(_step, _target_bounds)
