"""Running sums and products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, FLOATS, INT32, DType, as_dtype
from aclnn.layout import Shape
from aclnn.selftest.families.reductions import along_an_axis, near_one
from aclnn.selftest.oracles import saturating_cast, torch
from aclnn.selftest.references import rounded, wide, widened
from aclnn.selftest.rows import Arguments, Array, Chips, Input, Row, among, sample, special, summed
from aclnn.selftest.samples import MOSTLY_POSITIVE, ODD, SMALL


def _running(function: Any, input: Array, dim: int, dtype: str | None = None) -> Any:
    x = np.atleast_1d(wide(rounded(input, as_dtype(dtype))) if dtype else input)
    # NumPy's error grows with the row, so it needs more digits to be the judge.
    totals = function(x.astype(np.longdouble) if x.dtype == np.float64 else x, dim)
    return totals.astype(x.dtype).reshape(input.shape)


def cumsum(
    input: Array, dim: int, exclusive: bool = False, reverse: bool = False, **rest: Any
) -> Any:
    x = np.flip(input, dim) if reverse else input
    if exclusive:
        x = np.delete(np.insert(x, 0, 0, dim), -1, dim)
    totals = _running(np.cumsum, x, dim, **rest)
    return np.flip(totals, dim) if reverse else totals


def _torch_cumsum(
    input: Any, dim: Any, dtype: Any = None, exclusive: Any = False, reverse: Any = False
) -> Any:
    x = saturating_cast(input, dtype) if dtype else input
    x = x.flip(dim) if reverse else x
    x = x.roll(1, dim).index_fill(dim, torch.tensor(0), 0) if exclusive else x
    totals = x.cumsum(dim)
    return totals.flip(dim) if reverse else totals


def _in_own_dtype(shape: Shape, dtype: DType) -> Arguments:
    return {"input": Input(shape), "dim": -1, "dtype": dtype}


_scanning = functools.partial(Row, call=_in_own_dtype, sums=True, shares_schedules=True)

ROWS = [
    _scanning(
        "cumsum",
        widened(cumsum),
        ALL,
        [
            *along_an_axis(MOSTLY_POSITIVE),
            sample("exclusive", input=Input(ODD, MOSTLY_POSITIVE), dim=-1, exclusive=True),
            sample("reverse", input=Input(ODD, MOSTLY_POSITIVE), dim=1, reverse=True),
            sample("special", FLOATS, input=Input((19, 11), special), dim=1),
            sample("as_int8", [INT32], input=Input(ODD, among(0, 1, 99)), dim=-1, dtype="int8"),
        ],
        {"out": summed},
        tolerance=32,
        oracle=_torch_cumsum,
        chips=Chips("all"),
        gradients=[
            sample("small", input=SMALL, dim=1),
            sample("both", input=SMALL, dim=0, exclusive=True, reverse=True),
        ],
        cancels=True,
    ),
    _scanning(
        "cumprod",
        widened(functools.partial(_running, np.cumprod)),
        ALL,
        [
            *(each for each in along_an_axis(near_one) if each.name != "long"),
            sample("special", FLOATS, input=Input((19, 11), special), dim=1),
        ],
        {"out": summed},
        tolerance=16,
        oracle=lambda input, dim: input.cumprod(dim),
        chips=Chips("H f64 I", excluded="old 950"),
        gradients=[sample("zeros", input=Input((3, 11), among(0, 0.5, -1.5, 1, 2)), dim=1)],
    ),
]

RULES = """
cumsum cumprod f16 | dim=2 | dim
cumsum cumprod f16 | out=f32[2,64] | out
cumsum cumprod i32 | dtype=None out=f32[2,64] |
"""
