"""Judging one output against its reference."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from aclnn.dtypes import DType, Kind
from aclnn.selftest.references import rounded
from aclnn.selftest.rows import Array, dtype_of


class Verdict(NamedTuple):
    """`problem` is empty for a correct output."""

    problem: str = ""
    nmse: float = 0.0
    threshold: float = 0.0


def unit_roundoff(dtype: DType) -> float:
    """Half the distance from 1 to the next float."""
    return (dtype.from_bits(dtype.to_bits(1) + 1) - 1) / 2


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def poison(reference: Array, dtype: DType) -> Array:
    """Contents for an output, of which no element could pass for the right one."""
    expected = rounded(reference, dtype)
    if dtype.kind is not Kind.FLOAT:
        return np.asarray(~expected)
    return np.where(np.isnan(reference), 1.0, np.nan).astype(dtype.numpy)


def compare(actual: Array, reference: Array, allowance: float) -> Verdict:
    """Integers must be exact, and so must the places of NaN and infinity.

    Finite floats are judged by their normalised mean squared error. Its root may exceed that of
    the correctly rounded reference by `allowance`, so a 16-bit result cannot hide a second
    rounding behind the size of the first.
    """
    dtype = dtype_of(actual)
    expected = rounded(reference, dtype)
    unwritten = bits(actual) == bits(poison(reference, dtype))
    if unwritten.any():
        return Verdict(_mismatch("still hold their poison", unwritten, actual, expected))
    if not dtype.is_float:
        wrong = bits(actual) != bits(expected)
        return Verdict(_mismatch("are wrong", wrong, actual, expected) if wrong.any() else "")

    got, best = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(best)
    wrong = ~(finite | (got == best) | (np.isnan(got) & np.isnan(best)))
    if wrong.any():
        return Verdict(_mismatch("differ in NaN or infinity", wrong, got, best))
    exact = reference.astype(np.float64)[finite]
    error = _nmse(got[finite], exact)
    threshold = (math.sqrt(_nmse(best[finite], exact)) + allowance) ** 2
    # Squaring the root may lose the last bit.
    if error <= threshold * (1 + 1e-12):
        return Verdict("", error, threshold)
    return Verdict(f"NMSE {error:.3g} exceeds {threshold:.3g}", error, threshold)


def _nmse(values: Array, exact: Array) -> float:
    """Against a reference of zeros, it is the plain sum of squares."""
    with np.errstate(over="ignore"):
        return float(np.sum((values - exact) ** 2) / (np.sum(exact**2) or 1.0))


def _mismatch(what: str, mask: Array, actual: Array, expected: Array) -> str:
    first = tuple(int(index) for index in np.argwhere(mask)[0])
    return (
        f"{np.count_nonzero(mask)} of {mask.size} elements {what}; "
        f"at {list(first)} is {actual[first]}, not {expected[first]}"
    )
