"""Float steps as chains of smaller ones, in the order that ExecuTorch's Arm back end uses.

A rule gets a step and gives its results, or None where it does not apply. A composite that has
no rule here is opened into its own body.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from aclnn.l0ops import pointwise
from aclnn.l0ops.activation import sigmoid, silu
from aclnn.l0ops.graph import Node, Value, constant, scalar
from aclnn.l0ops.movement import halves, strided_slice
from aclnn.l0ops.pointwise import clip, convert, erf, exp, log, rsqrt, tanh, widen
from aclnn.l0ops.pooling import average_pool
from aclnn.l0ops.reduction import reduce_max, reduce_sum, reduced_count, spread
from aclnn.l0ops.tosa import reciprocal
from aclnn.l0ops.windows import Window, pad
from aclnn.layout import Shape
from aclnn.tosa.rewriting import number_of

Rule: TypeAlias = Callable[[Node], Sequence[Value] | None]

# TOSA's Pow is undefined for a negative base, so whole exponents up to this become products.
MAX_WHOLE_EXPONENT = 1 << 16


def by_formula(formula: Callable[..., Value | Sequence[Value] | None]) -> Rule:
    """A rule from a function of the step's inputs and attributes."""

    def rule(step: Node) -> Sequence[Value] | None:
        result = formula(*step.inputs, **step.attrs)
        return [result] if isinstance(result, Value) else result

    return rule


def _times(x: Value, number: float) -> Value:
    return x * scalar(number, x.shape, x.dtype)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "none":
        return x * ((erf(x * math.sqrt(0.5)) + 1) * 0.5)
    inner = tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    return x * (inner + 1) * 0.5


def _divide(x: Value, y: Value) -> Value:
    number = number_of(y)
    if number is None:
        # Before it is broadcast, a divisor has fewer elements.
        compact = y.node.inputs[0] if y.node.op.name == "BroadcastTo" else y
        inverse = spread(reciprocal(compact), y)
        return inverse if number_of(x) == 1 else x * inverse
    inverse_number = 1 / number if number else math.copysign(math.inf, number)
    return _times(x, inverse_number)


def _mean(x: Value, dims: Shape) -> Value | None:
    """A 16-bit float is summed in float32, where a row's sum cannot overflow."""
    return convert(_row_mean(widen(x), dims), x.dtype) if x.dtype.is_float else None


def _row_mean(x: Value, dims: Shape) -> Value:
    count = reduced_count(x, dims)
    return _times(reduce_sum(x, dims=dims), 1 / count if count else math.nan)


def _softmax(x: Value, dims: Shape) -> Value:
    weights = exp(x - spread(reduce_max(x, dims=dims), x))
    return weights * spread(reciprocal(reduce_sum(weights, dims=dims)), x)


def _log_softmax(x: Value, dims: Shape) -> Value:
    shifted = x - spread(reduce_max(x, dims=dims), x)
    return shifted - spread(log(reduce_sum(exp(shifted), dims=dims)), x)


def _inverse_root_of_mean_square(x: Value, dims: Shape, eps: float) -> Value:
    mean = _row_mean(x * x, dims)
    return rsqrt(mean + scalar(eps, mean.shape, mean.dtype))


def _layer_norm(step: Node) -> Sequence[Value]:
    _, weight, bias = step.arguments
    x, dims = widen(step.inputs[0]), step.attrs["dims"]
    mean = _row_mean(x, dims)
    centered = x - spread(mean, x)
    rstd = _inverse_root_of_mean_square(centered, dims, step.attrs["eps"])
    result = centered * spread(rstd, x)
    if weight is not None:
        result = result * spread(convert(weight, x.dtype), x)
    if bias is not None:
        result = result + spread(convert(bias, x.dtype), x)
    return convert(result, step.attrs["dtype"]), mean, rstd


def _rms_norm(x: Value, gamma: Value, dims: Shape, eps: float) -> Sequence[Value]:
    wide = widen(x)
    rstd = _inverse_root_of_mean_square(wide, dims, eps)
    return convert(wide * spread(rstd, x) * spread(convert(gamma, wide.dtype), x), x.dtype), rstd


def _glu(x: Value, dim: int) -> Value:
    a, b = halves(x, dim)
    return a * sigmoid(b)


def _swiglu(x: Value, dim: int) -> Value:
    a, b = halves(x, dim)
    return silu(a) * b


def _power(x: Value, exponent: float | None = None, base: float | None = None) -> Value | None:
    if exponent is None or not 0 < abs(exponent) <= MAX_WHOLE_EXPONENT or exponent % 1:
        return None
    squares = [x]
    while 1 << len(squares) <= abs(exponent):
        squares.append(squares[-1] * squares[-1])
    factors = [square for bit, square in enumerate(squares) if int(abs(exponent)) >> bit & 1]
    product = functools.reduce(Value.__mul__, factors)
    return product if exponent > 0 else reciprocal(product)


def _average_pool(
    x: Value, windows: Sequence[Window], count_padding: bool = True, divisor: int = 0
) -> Value | None:
    """Where windows differ in how many cells count, pooling a map of ones tells how many."""
    extents = x.shape[-2:]
    cells = pad(
        constant(1, extents, x.dtype.compute), [(w.before, w.after) for w in windows], count_padding
    )
    alike = (count_padding or cells.shape == extents) and all(
        window.reach(extent) <= padded
        for window, extent, padded in zip(windows, extents, cells.shape)
    )
    if divisor or alike:
        return None
    widths = [
        (0, max(w.reach(n) - padded, 0)) for w, n, padded in zip(windows, extents, cells.shape)
    ]
    inner = [Window(each.kernel, each.stride) for each in windows]
    counts = average_pool(pad(cells, widths), windows=inner, divisor=1)
    total = average_pool(widen(x), windows=windows, divisor=1)
    counts = strided_slice(counts, [range(extent) for extent in total.shape[-2:]])
    return convert(total / spread(pointwise.maximum(counts, 1), total), x.dtype)


DECOMPOSITIONS: dict[str, Rule] = {
    "Gelu": by_formula(_gelu),
    "Silu": by_formula(lambda x: x * sigmoid(x)),
    "HardSwish": by_formula(lambda x: x * clip(x + 3, 0, 6) / 6),
    "HardSigmoid": by_formula(lambda x: clip(x + 3, 0, 6) / 6),
    "Glu": by_formula(_glu),
    "SwiGlu": by_formula(_swiglu),
    "Div": by_formula(_divide),
    "Pows": by_formula(_power),
    "Sqrt": by_formula(lambda x: reciprocal(rsqrt(x))),
    "NormalCdf": by_formula(lambda x: (erf(x * math.sqrt(0.5)) + 1) * 0.5),
    "Interleave": by_formula(lambda x: x),
    "Fma": by_formula(lambda x, y, addend: x * y + addend),
    "Less": by_formula(lambda x, y: pointwise.greater(y, x)),
    "LessEqual": by_formula(lambda x, y: pointwise.greater_equal(y, x)),
    "ReduceMean": by_formula(_mean),
    "AvgPool": by_formula(_average_pool),
    "Softmax": by_formula(_softmax),
    "LogSoftmax": by_formula(_log_softmax),
    "LayerNorm": _layer_norm,
    "RmsNorm": by_formula(_rms_norm),
}
