"""Losses that compare each element with its own target. A loss's operands have one shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from aclnn.dtypes import Number
from aclnn.l0ops.activation import rounded_once, sigmoid
from aclnn.l0ops.graph import Value, scalar, with_vjp
from aclnn.l0ops.maths import log1p, sign
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import absolute, equal, exp, less, log, maximum, select
from aclnn.l0ops.reduction import SUM, reduce


class Loss(NamedTuple):
    step: Callable[..., Value]
    gradient: Callable[..., Value]  # with respect to the input. It takes the cotangent first


def _averaged(x: Value, terms: Value, reduction: str) -> Value:
    if reduction not in ("mean", "batchmean"):
        return x
    count = terms.shape[0] if reduction == "batchmean" and terms.rank else terms.size
    return x / scalar(count, x.shape, x.dtype)


def _loss(name: str, term: Callable[..., Value], slope: Callable[..., Value]) -> Loss:
    def step(*operands: Value, reduction: str, **attrs: Any) -> Value:
        terms = term(*operands, **attrs)
        if reduction == "none":
            return terms
        total = reshape(reduce(SUM, terms, tuple(range(terms.rank))), ())
        return _averaged(total, terms, reduction)

    def gradient(grad: Value, *operands: Value, reduction: str, **attrs: Any) -> Value:
        return _averaged(grad, grad, reduction) * slope(*operands, **attrs)

    return Loss(rounded_once(name)(step), rounded_once(f"{name}Grad")(gradient))


def _of_distance(name: str, term: Callable[..., Value], slope: Callable[..., Value]) -> Loss:
    """Both functions take the input less the target. The slope settles what happens at a kink."""

    def between(x: Value, target: Value, **attrs: Any) -> Value:
        distance = x - target
        result = term(distance, **attrs)
        return with_vjp(result, [distance], lambda grad, at: grad * slope(at, **attrs))

    return _loss(name, between, lambda x, target, **attrs: slope(x - target, **attrs))


def _smooth(distance: Value, beta: Number) -> Value:
    size, bend = absolute(distance), scalar(beta, distance.shape, distance.dtype)
    return select(less(size, bend), 0.5 * size * size / bend, size - 0.5 * bend)


def _smooth_slope(distance: Value, beta: Number) -> Value:
    if beta == 0:
        return sign(distance)
    bend = scalar(beta, distance.shape, distance.dtype)
    is_outside = less(bend, absolute(distance))
    return select(is_outside, sign(distance), distance / bend)


def _logistic(x: Value, target: Value, weight: Value, pos_weight: Value) -> Value:
    minus_log = maximum(-x, 0) + log1p(exp(-absolute(x)))
    minus_log = with_vjp(minus_log, [x], lambda grad, x: -grad * sigmoid(-x))
    return ((1 - target) * x + ((pos_weight - 1) * target + 1) * minus_log) * weight


def _logistic_slope(x: Value, target: Value, weight: Value, pos_weight: Value) -> Value:
    positive = pos_weight * target
    return ((positive + (1 - target)) * sigmoid(x) - positive) * weight


def _divergence(x: Value, target: Value, log_target: bool) -> Value:
    if log_target:
        return exp(target) * (target - x)
    return target * (log(select(equal(target, 0), 1, target)) - x)


mse = _of_distance("MseLoss", lambda distance: distance * distance, lambda distance: 2 * distance)
l1 = _of_distance("LpLoss", absolute, sign)
smooth_l1 = _of_distance("SmoothL1LossV2", _smooth, _smooth_slope)
logistic = _loss("SigmoidCrossEntropyWithLogitsV2", _logistic, _logistic_slope)
divergence = _loss("KLDiv", _divergence, lambda x, y, log_target: -(exp(y) if log_target else y))
