"""Filling a table from the exact function, never from a decomposition of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from aclnn.dtypes import INT16, DType
from aclnn.l0ops.activation import GELU_CUBIC, GELU_LINEAR
from aclnn.l0ops.quantized import FRACTION_BITS
from aclnn.tosa.quantization import Array, Quantization, covering

Function: TypeAlias = Callable[[Array], Array]


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.array([function(each) for each in x.tolist()])


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return x * _sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    return x / 2 * _each(math.erfc, -x / math.sqrt(2))


def _power(x: Array, exponent: float | None = None, base: float | None = None) -> Array:
    return np.power(x if base is None else base, x if exponent is None else exponent)


def _elu(x: Array, alpha: float, scale: float, input_scale: float) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(input_scale * x))


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


# By step. Each takes float64 numbers, and the step's attributes.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Gelu": _gelu,
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "Silu": lambda x: x * _sigmoid(x),
    "HardSigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Elu": _elu,
    "LeakyRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "Softplus": _softplus,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "LogSigmoid": lambda x: -np.logaddexp(0, -x),
    "Exp": np.exp,
    "Exp2": np.exp2,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Atan": np.arctan,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": lambda x: 1 / x,
    "Erf": lambda x: _each(math.erf, x),
    "Sin": np.sin,
    "Cos": np.cos,
    "Pows": _power,
}


def _evaluate(function: Function, source: Quantization, codes: Array) -> Array:
    with np.errstate(all="ignore"):
        return function(source.decode(codes).astype(np.float64)).astype(np.float32)


def result_range(function: Function, source: Quantization, dtype: DType) -> Quantization:
    """Parameters that hold the function's finite values at every code."""
    values = _evaluate(function, source, np.arange(source.dtype.lowest, source.dtype.highest + 1))
    finite = values[np.isfinite(values)]
    return covering(float(finite.min(initial=0)), float(finite.max(initial=0)), dtype)


def int8_entries(function: Function, source: Quantization, target: Quantization) -> tuple[int, ...]:
    return tuple(target.encode(_evaluate(function, source, np.arange(-128, 128))).tolist())


class Knots(NamedTuple):
    """An int16 table, and the scale of its int32 results."""

    entries: tuple[int, ...]
    scale: float


def int16_knots(function: Function, source: Quantization, scale: float) -> Knots:
    codes = np.arange(INT16.lowest, INT16.highest + 2, 1 << FRACTION_BITS)
    entries = Quantization(scale, 0, INT16).encode(_evaluate(function, source, codes))
    slopes = np.diff(entries)
    if slopes.min() < INT16.lowest or slopes.max() > INT16.highest:
        # TOSA leaves such a slope undefined. One bit fewer makes every slope fit.
        entries, scale = np.minimum((entries + 1) >> 1, int(INT16.highest) >> 1), 2 * scale
    return Knots(tuple(entries.tolist()), scale / (1 << FRACTION_BITS))


def rough_span(
    function: Function, source: Quantization, target: Quantization
) -> tuple[float, float] | None:
    """The inputs around which interpolating misses by more than 1/256 of the results' range."""
    if source.dtype is not INT16:
        return None
    codes = np.arange(INT16.lowest, INT16.highest + 2, 1 << FRACTION_BITS - 1)
    values = _evaluate(function, source, codes)
    results = target.encode(values)
    misses = abs((results[:-2:2] + results[2::2]) / 2 - results[1::2])
    rough = (misses > 1 << 8 * target.dtype.itemsize - 8) & ~np.isnan(values[1::2])
    if not rough.any():
        return None
    return codes[:-2:2][rough][0] * source.scale, codes[2::2][rough][-1] * source.scale
