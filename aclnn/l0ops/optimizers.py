"""One step of an optimiser, as a map over a parameter and its state."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import FLOAT32, FLOAT64, Number, promote
from aclnn.l0ops.graph import Value, composite, scalar
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert, fma, maximum, power, rsqrt, sqrt
from aclnn.l0ops.reduction import spread


@composite("ApplyAdamWV2")
def adam_w(
    param: Value,
    m: Value,
    v: Value,
    max_v: Value | None,
    grad: Value,
    step: Value,
    *,
    lr: Number,
    beta1: Number,
    beta2: Number,
    weight_decay: Number,
    eps: Number,
    maximize: bool,
) -> Sequence[Value]:
    """The new `param`, `m` and `v`, and `max_v` if there is one. Each is rounded once."""
    old = [each for each in (param, m, v, max_v) if each is not None]
    working = promote(FLOAT32, grad.dtype, *(each.dtype for each in old))

    def coefficient(number: Value) -> Value:
        return spread(convert(number, working), param)

    # In float32, 1 - beta**steps would keep only four digits of a beta of 0.999.
    rate, first, second, decay, floor = (
        scalar(each, (), FLOAT64) for each in (lr, beta1, beta2, weight_decay, eps)
    )
    steps = convert(reshape(step, ()), FLOAT64) + 1
    step_size, unbiased = rate / (1 - power(first, steps)), rsqrt(1 - power(second, steps))

    x, mean, square, *peak = (convert(each, working) for each in old)
    grad = -convert(grad, working) if maximize else convert(grad, working)
    mean = fma(coefficient(1 - first), grad - mean, mean)
    square = fma(coefficient(1 - second) * grad, grad, coefficient(second) * square)
    peak = [maximum(each, square) for each in peak]
    divisor = fma(sqrt(peak[0] if peak else square), coefficient(unbiased), coefficient(floor))
    x = fma(x, coefficient(1 - rate * decay), coefficient(-step_size) * mean / divisor)
    return [convert(new, each.dtype) for new, each in zip((x, mean, square, *peak), old)]
