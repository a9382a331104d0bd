"""Rotary position embedding: each pair of elements of a head is turned by its own angle."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import FLOAT32, promote
from aclnn.l0ops.graph import Value, composite, vjp_of
from aclnn.l0ops.movement import broadcast_to, concat, halves, reshape
from aclnn.l0ops.pointwise import convert, fma
from aclnn.l0ops.reduction import sum_to
from aclnn.layout import Shape

# For each mode, the pairs of the input and those of the result. A number says into how many runs
# the last axis is cut, each of which pairs its two halves. With None, neighbours are paired.
MODES: dict[str, tuple[int | None, int | None]] = {
    "half": (1, 1),
    "interleave": (None, None),
    "quarter": (2, 2),
    "interleave-half": (None, 1),
}


def _paired_shape(shape: Shape, runs: int | None) -> Shape:
    """With an axis of extent 2 before the last, along which the two members of a pair lie."""
    *leading, size = shape
    return (*leading, size // 2, 2, 1) if runs is None else (*leading, runs, 2, size // 2 // runs)


def _members(x: Value, runs: int | None) -> list[Value]:
    """The first and the second member of every pair."""
    pieces = halves(reshape(x, _paired_shape(x.shape, runs)), x.rank)
    return [reshape(each, (*x.shape[:-1], x.shape[-1] // 2)) for each in pieces]


def _joined(members: Sequence[Value], runs: int | None) -> Value:
    shape = (*members[0].shape[:-1], 2 * members[0].shape[-1])
    *outer, _, inner = _paired_shape(shape, runs)
    return reshape(
        concat([reshape(each, (*outer, 1, inner)) for each in members], len(outer)), shape
    )


def _factors(factor: Value, like: Value, runs: int | None) -> list[Value]:
    return [broadcast_to(each, like.shape) for each in _members(convert(factor, like.dtype), runs)]


@composite("RotaryPositionEmbedding")
def rotate(x: Value, cos: Value, sin: Value, *, mode: str) -> Value:
    """Both members of a pair come from one read of it, so the result may overwrite `x`."""
    source, target = MODES[mode]
    a, b = _members(convert(x, promote(FLOAT32, x.dtype, cos.dtype, sin.dtype)), source)
    (cos_a, cos_b), (sin_a, sin_b) = _factors(cos, a, target), _factors(sin, a, target)
    turned = fma(a, cos_a, -(b * sin_a)), fma(b, cos_b, a * sin_b)
    return _joined([convert(each, x.dtype) for each in turned], target)


@composite("RotaryPositionEmbeddingGrad")
def rotate_grad(
    grad: Value, cos: Value, sin: Value, x: Value | None, *, mode: str
) -> Sequence[Value]:
    """The gradient of the input and, with `x`, those of `cos` and `sin`."""
    source, target = MODES[mode]
    working = promote(FLOAT32, grad.dtype, cos.dtype, sin.dtype)
    first, second = _members(convert(grad, working), target)
    (cos_a, cos_b), (sin_a, sin_b) = _factors(cos, first, target), _factors(sin, first, target)
    turned = fma(first, cos_a, second * sin_b), fma(second, cos_b, -(first * sin_a))
    grad_x = _joined([convert(each, grad.dtype) for each in turned], source)
    if x is None:
        return [grad_x]

    def summed(terms: Sequence[Value], factor: Value) -> Value:
        shape = (*factor.shape[:-1], first.shape[-1])
        return _joined([convert(sum_to(each, shape), factor.dtype) for each in terms], target)

    a, b = _members(convert(x, working), source)
    return grad_x, summed([first * a, second * b], cos), summed([-(first * b), second * a], sin)


vjp_of(rotate)(lambda grad, out, x, cos, sin, mode: rotate_grad(grad, cos, sin, x, mode=mode))
