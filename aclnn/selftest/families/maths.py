"""The functions of a maths library."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import ALL, BOOL, FLOATS, NUMBERS
from aclnn.selftest.elementwise import on_tensors, unary_row
from aclnn.selftest.oracles import in_torch
from aclnn.selftest.references import erf, erfc, erfinv, wide, widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    among,
    between,
    dtype_of,
    floating,
    moderate,
    sample,
    special,
    ties,
    wrapping,
)
from aclnn.selftest.samples import ODD, POSITIVE, SMALL, binary, unary, variants

_ABOVE_ZERO, _MANY_TURNS = between(0.1, 100), between(-100, 100)
_WITHIN_ONE, _PROBABLE = between(-1, 1), between(0, 1)
_INSIDE, _UNSURE = Input((3, 6), between(-0.9, 0.9)), Input((3, 6), between(0.05, 0.95))
# Their products with powers of ten are exact, so that every dtype sees the same ties.
_SIXTEENTHS = Input(ODD, among(*np.arange(-800, 800) / 16))


def _whole(function: Any) -> Any:
    """NumPy would make floats of integers."""
    return lambda x, *rest: function(x, *rest) if x.dtype.kind == "f" else x


def logit(input: Array, eps: float | None = None) -> Any:
    p = input if eps is None else np.clip(input, eps, 1 - eps)
    return np.where(np.abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p) - np.log1p(-p))


def xlogy(input: Array, other: Array) -> Array:
    return np.where((input == 0) & ~np.isnan(other), 0, input * np.log(other))


def nan_to_num(input: Array, nan: float = 0, **limits: float) -> Any:
    dtype = dtype_of(input)
    ends = {"posinf": dtype.highest, "neginf": dtype.lowest, **limits}
    return np.nan_to_num(wide(input), True, nan, ends["posinf"], ends["neginf"])


def _rounding(name: str, chips: Chips) -> Row:
    return unary_row(name, _whole(getattr(np, name)), NUMBERS, chips, tolerance=0)


def _floating(name: str, function: Any, dtypes: str, excluded: str, *at: Any, **own: str) -> Row:
    chips = Chips(dtypes, "cast", excluded=excluded, own={key[3:]: own[key] for key in own})
    return unary_row(name, function, ALL, chips, *at)


ROWS = [
    unary_row("abs", np.abs, NUMBERS, Chips("all", "same", excluded="310b"), wrapping, tolerance=0),
    unary_row(
        "neg", np.negative, NUMBERS, Chips("H f64 i8 i32 i64", "cast", excluded="310p"), wrapping
    ),
    unary_row(
        "sign",
        lambda x: np.sign(np.nan_to_num(x)),
        (BOOL, *NUMBERS),
        Chips("H f64 i32 i64 bool", "same", excluded="old"),
        ties,
        Input((3, 6)),
        tolerance=0,
    ),
    _rounding("floor", Chips("H f64 I", "same", excluded="310p 310b")),
    _rounding("ceil", Chips("H f64", "same", excluded="310b")),
    _rounding("trunc", Chips("H", "same", excluded="310b", own={"950": "H u8 i8 i32"})),
    Row(
        "round",
        widened(lambda input, decimals=0: _whole(np.round)(input, decimals)),
        NUMBERS,
        [
            *unary(),
            sample("ties", input=Input(ODD, ties)),
            sample("hundredths", FLOATS, input=_SIXTEENTHS, decimals=2),
            sample("tens", FLOATS, input=_SIXTEENTHS, decimals=-1),
        ],
        oracle=in_torch("round"),
        chips=Chips("H f64 i32 i64", "same", excluded="310p 310b"),
        gradients=[sample("small", input=SMALL), sample("tenths", input=SMALL, decimals=1)],
        elementwise=True,
    ),
    _floating("reciprocal", lambda x: 1 / x, "all", "310b", moderate, POSITIVE),
    _floating("sqrt", np.sqrt, "all", "310p 310b", _ABOVE_ZERO, POSITIVE),
    _floating("rsqrt", lambda x: 1 / np.sqrt(x), "all", "", _ABOVE_ZERO, POSITIVE),
    _floating("exp", np.exp, "H f64 i64 bool", "old"),
    _floating("exp2", np.exp2, "all", "310p"),
    _floating("expm1", np.expm1, "H i64 bool", "310b"),
    _floating("log", np.log, "all", "old", _ABOVE_ZERO, POSITIVE),
    _floating("log2", np.log2, "all", "old", _ABOVE_ZERO, POSITIVE),
    _floating("log10", np.log10, "all", "old", _ABOVE_ZERO, POSITIVE),
    _floating("log1p", np.log1p, "all", "310b", between(-0.9, 9), POSITIVE),
    _floating("sin", np.sin, "all", "", _MANY_TURNS),
    _floating("cos", np.cos, "all", "950", _MANY_TURNS),
    _floating("tan", np.tan, "all", "310b 950", _MANY_TURNS, _INSIDE),
    _floating("asin", np.arcsin, "all", "310b", _WITHIN_ONE, _INSIDE),
    _floating("acos", np.arccos, "all", "310b 950", _WITHIN_ONE, _INSIDE),
    _floating("atan", np.arctan, "all", "310b", on_950="H I bool"),
    _floating("sinh", np.sinh, "all", "310b 950"),
    _floating("cosh", np.cosh, "all", "310b 950"),
    _floating("erf", erf, "H f64 i64 bool", "310p 310b"),
    _floating("erfc", erfc, "H f64 i64 bool", "310b"),
    _floating("erfinv", erfinv, "H I bool", "310p 310b", _WITHIN_ONE, _INSIDE, on_910="f16 f32"),
    Row(
        "logit",
        widened(logit),
        ALL,
        [*unary(_PROBABLE), *variants(unary(between(-0.2, 1.2))[::5], "bounded", eps=0.125)],
        {"out": floating("input")},
        oracle=in_torch("logit"),
        chips=Chips("H", "cast", excluded="old"),
        gradients=[sample("small", input=_UNSURE), sample("bounded", input=_UNSURE, eps=0.25)],
        elementwise=True,
    ),
    Row(
        "atan2",
        widened(lambda input, other: np.arctan2(input, other)),
        ALL,
        binary(moderate, moderate),
        {"out": floating("input", "other")},
        oracle=on_tensors("atan2"),
        chips=Chips("all", "cast", excluded="310b"),
        gradients=[sample("small", input=SMALL, other=Input((6,)))],
        elementwise=True,
    ),
    Row(
        "xlogy",
        widened(xlogy),
        ALL,
        binary(ties, between(0.25, 9)),
        {"out": floating("input", "other")},
        oracle=on_tensors("xlogy"),
        chips=Chips("H I bool", "cast", excluded="310b 950"),
        gradients=[sample("small", input=Input((6,)), other=POSITIVE)],
        elementwise=True,
    ),
    Row(
        "nan_to_num",
        nan_to_num,
        ALL,
        [
            *unary(),
            sample("given", FLOATS, input=Input(ODD, special), nan=2.5, posinf=7, neginf=-9),
        ],
        tolerance=0,
        oracle=in_torch("nan_to_num"),
        chips=Chips("H I bool", "same", excluded="old"),
        gradients=[sample("small", input=SMALL)],
        elementwise=True,
    ),
]

RULES = """
exp i64 | out=i64[2,64] | out
round i32 | decimals=2 |
round i32 | decimals=-1 | decimals
round f16 | decimals=-400 |
logit f16 | eps=-1 |
"""
