"""What the references share. A reference is an operator's textbook definition, in NumPy.

Floats are computed in float64 and integers in int64, which the caller wraps to the result's
dtype. No reference shares a formula with the library, so one mistake cannot be in both.
"""

from __future__ import annotations

import functools
import math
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


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gated(x: Array, gate: Array) -> Array:
    """x times its gate, with the limit of 0 at minus infinity."""
    return np.where(x == -np.inf, 0.0, x * gate)


def silu(x: Array) -> Array:
    return gated(x, sigmoid(x))


def silu_slope(x: Array) -> Any:
    return sigmoid(x) * (1 + x * sigmoid(-x))
