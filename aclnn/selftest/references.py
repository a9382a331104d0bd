"""What each operator means, in NumPy, written from its textbook definition.

Floats are computed in float64 and integers in int64, which the caller wraps to the result's
dtype. Nothing here shares a formula with the library, so one mistake cannot be in both.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import DType, Kind, as_dtype
from aclnn.layout import Shape
from aclnn.selftest.rows import Array, dtype_of

Axes = tuple[int, ...]


def wide(value: Any) -> Any:
    if isinstance(value, list):
        return [wide(each) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    return value.astype(np.float64 if dtype_of(value).is_float else np.int64)


def widened(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A reference that need not know its arguments' dtypes."""

    @functools.wraps(formula)
    def reference(**arguments: Any) -> Any:
        return formula(**{name: wide(value) for name, value in arguments.items()})

    return reference


def rounded(values: Array, dtype: DType) -> Array:
    """`values` as `dtype` holds them. Integers wrap; a float saturates, and NaN becomes 0."""
    values = wide(np.asarray(values))
    if dtype.kind is Kind.INTEGER and values.dtype == np.float64:
        inside = (values > dtype.lowest) & (values < dtype.highest)
        whole = np.where(inside, values, 0).astype(np.int64)
        whole = np.where(values >= dtype.highest, dtype.highest, whole)
        values = np.where(values <= dtype.lowest, dtype.lowest, whole)
    with np.errstate(all="ignore"):
        return values.astype(dtype.numpy)


# Activations

erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def hardsigmoid(x: Array) -> Any:
    return np.clip(x / 6 + 0.5, 0, 1)


def gated(x: Array, gate: Array) -> Array:
    """x times its gate, with the limit of 0 at minus infinity."""
    return np.where(x == -np.inf, 0.0, x * gate)


def silu(x: Array) -> Array:
    return gated(x, sigmoid(x))


def silu_slope(x: Array) -> Any:
    return sigmoid(x) * (1 + x * sigmoid(-x))


def hardswish_slope(x: Array) -> Array:
    return np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5))


def _gelu_gate(x: Array, approximate: str) -> tuple[Array, Array]:
    """The gate and its derivative. (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel."""
    if approximate == "none":
        return _erfc(-x / math.sqrt(2)) / 2, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    inner = _TANH_SCALE * (x + _TANH_CUBIC * x**3)
    inner_slope = _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x**2)
    return sigmoid(2 * inner), inner_slope / (2 * np.cosh(inner) ** 2)


def gelu(input: Array, approximate: str = "none") -> Array:
    return gated(input, _gelu_gate(input, approximate)[0])


def gelu_backward(grad_out: Array, input: Array, approximate: str = "none") -> Any:
    gate, slope = _gelu_gate(input, approximate)
    return grad_out * (gate + input * slope)


def glu(input: Array, dim: int = -1) -> Any:
    a, b = np.split(input, 2, dim)
    return a * sigmoid(b)


def glu_backward(grad_out: Array, input: Array, dim: int = -1) -> Array:
    a, b = np.split(input, 2, dim)
    return np.concatenate([grad_out * sigmoid(b), grad_out * a * sigmoid(b) * sigmoid(-b)], dim)


def swiglu(input: Array, dim: int = -1) -> Any:
    a, b = np.split(input, 2, dim)
    return silu(a) * b


def swiglu_backward(grad_out: Array, input: Array, dim: int = -1) -> Array:
    a, b = np.split(input, 2, dim)
    return np.concatenate([grad_out * b * silu_slope(a), grad_out * silu(a)], dim)


# Arithmetic and layout


def clamp(input: Array, min: float | None = None, max: float | None = None) -> Array:
    floored = input if min is None else np.maximum(input, min)
    return floored if max is None else np.minimum(floored, max)


def cast(input: Array, dtype: str) -> Array:
    target = as_dtype(dtype)
    return input if target.is_float else rounded(input, target)


def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    return np.concatenate([each for each in tensors if each.shape != (0,)] or tensors, dim)


def split_with_size(input: Array, sizes: Shape, dim: int = 0) -> list[Array]:
    return np.split(input, np.cumsum(sizes)[:-1], dim)


# Reductions


def _axes(x: Array, dims: Shape) -> Axes | None:
    return dims if dims and x.ndim else None


def _converted(x: Array, dtype: str | None) -> Any:
    return x if dtype is None else wide(rounded(x, as_dtype(dtype)))


def reduce_sum(
    input: Array, dims: Shape = (), keep_dims: bool = False, dtype: str | None = None
) -> Any:
    """NumPy sums pairwise only along contiguous memory, and is otherwise too poor a judge."""
    x = np.asarray(_converted(input, dtype))
    axes = sorted(axis % x.ndim for axis in _axes(x, dims) or range(x.ndim))
    last = tuple(range(-len(axes), 0))
    total = np.moveaxis(x, axes, last).copy().sum(last)
    return np.expand_dims(total, axes) if keep_dims else total


def mean(input: Array, dims: Shape = (), keep_dims: bool = False, dtype: str | None = None) -> Any:
    count = reduce_sum(np.ones_like(input), dims, keep_dims)
    return reduce_sum(input, dims, keep_dims, dtype) / count


def amax(input: Array, dims: Shape = (), keep_dims: bool = False) -> Any:
    return np.max(input, _axes(input, dims), keepdims=keep_dims)


def _shifted(x: Array, dim: int) -> Any:
    return x - np.max(x, _axes(x, (dim,)), keepdims=True, initial=-np.inf)


def softmax(input: Array, dim: int = -1) -> Any:
    weights = np.exp(_shifted(input, dim))
    return weights / reduce_sum(weights, (dim,), True)


def log_softmax(input: Array, dim: int = -1) -> Any:
    shifted = _shifted(input, dim)
    return shifted - np.log(reduce_sum(np.exp(shifted), (dim,), True))


def softmax_backward(grad_out: Array, output: Array, dim: int = -1) -> Any:
    return grad_out * output - output * reduce_sum(grad_out * output, (dim,), True)


# Norms


def _row_mean(x: Array, rank: int) -> Any:
    return mean(x, tuple(range(-rank, 0)), True)


def _column_sum(x: Array, rank: int) -> Any:
    return reduce_sum(x[None], tuple(range(1 + x.ndim - rank)))


def layer_norm(
    input: Array,
    normalized_shape: Shape,
    weight: Array | float = 1,
    bias: Array | float = 0,
    eps: float = 1e-5,
) -> tuple[Array, Array, Array]:
    center = _row_mean(input, len(normalized_shape))
    rstd = 1 / np.sqrt(_row_mean((input - center) ** 2, len(normalized_shape)) + eps)
    return (input - center) * rstd * weight + bias, center, rstd


def layer_norm_backward(
    grad_out: Array,
    input: Array,
    normalized_shape: Shape,
    mean: Array,
    rstd: Array,
    weight: Array | float = 1,
    bias: Array | None = None,
    output_mask: Sequence[bool] = (),
) -> tuple[Array, Array, Array]:
    """The chain rule through the centred input, the variance and the mean."""
    rank = len(normalized_shape)
    centered, grad = input - mean, grad_out * weight
    through_variance = centered * rstd**3 * _row_mean(grad * centered, rank)
    grad_input = grad * rstd - through_variance - rstd * _row_mean(grad, rank)
    return grad_input, _column_sum(grad_out * centered * rstd, rank), _column_sum(grad_out, rank)


def rms_norm(input: Array, gamma: Array, eps: float = 1e-6) -> tuple[Array, Array]:
    root = np.sqrt(_row_mean(input**2, gamma.ndim) + eps)
    return input / root * gamma, 1 / root


def rms_norm_backward(
    grad_out: Array, input: Array, rstd: Array, gamma: Array
) -> tuple[Array, Array]:
    grad = grad_out * gamma
    grad_input = grad * rstd - input * rstd**3 * _row_mean(grad * input, gamma.ndim)
    return grad_input, _column_sum(grad_out * input * rstd, gamma.ndim)


def add_rms_norm(
    input: Array, other: Array, gamma: Array, eps: float = 1e-6
) -> tuple[Array, Array, Array]:
    """It takes its arguments unwidened, because it normalises the sum as their dtype holds it."""
    total = wide(rounded(wide(input) + wide(other), dtype_of(input)))
    return *rms_norm(total, wide(gamma), eps), total
