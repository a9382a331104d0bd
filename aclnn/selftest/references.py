"""What the references share. A reference is an operator's textbook definition, in NumPy.

Floats are computed in float64 and integers in int64, which the caller wraps to the result's
dtype. No reference shares a formula with the library, so one mistake cannot be in both.
"""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import (
    DType,
    Kind,
)
from aclnn.selftest.rows import (
    Array,
    dtype_of,
)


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


erf = np.vectorize(math.erf, otypes=[np.float64])
erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _erfinv(y: float) -> float:
    """The normal distribution's quantile. Near 0 that loses digits, which Newton's rule mends."""
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    x = -statistics.NormalDist().inv_cdf((1 - abs(y)) / 2) / math.sqrt(2)
    if abs(y) < 0.5:
        x -= (math.erf(x) - abs(y)) * math.exp(x * x) * math.sqrt(math.pi) / 2
    return math.copysign(x, y)


erfinv = np.vectorize(_erfinv, otypes=[np.float64])


def philox(index: Any, offset: Any, seed: Any) -> list[Array]:
    """The four words of Philox4x32-10. Each argument is int64, and gives its low word first."""
    low, width = np.uint64(0xFFFFFFFF), np.uint64(32)
    wholes = (np.asarray(each, np.int64).astype(np.uint64) for each in (index, offset, seed))
    *words, left_key, right_key = (half for x in wholes for half in (x & low, x >> width))
    for _ in range(10):
        left, right = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        mixed = right >> width ^ words[1] ^ left_key, left >> width ^ words[3] ^ right_key
        words = [mixed[0], right & low, mixed[1], left & low]
        left_key = (left_key + np.uint64(0x9E3779B9)) & low
        right_key = (right_key + np.uint64(0xBB67AE85)) & low
    return words


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gated(x: Array, gate: Array) -> Array:
    """x times its gate, with the limit of 0 at minus infinity."""
    return np.where(x == -np.inf, 0.0, x * gate)


def silu(x: Array) -> Array:
    return gated(x, sigmoid(x))


def silu_slope(x: Array) -> Any:
    return sigmoid(x) * (1 + x * sigmoid(-x))
