"""Tests of a float's class, and logic on whatever is not 0."""

from __future__ import annotations

import numpy as np

from aclnn.dtypes import ALL, FLOATS, INT8
from aclnn.selftest.oracles import in_torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Chips, Input, Row, Sample, among, boolean, sample, special
from aclnn.selftest.samples import ODD, elementwise, unary

_SPARSE = among(0, 0, 1, 2)
_PAIRS = [
    *elementwise(input=_SPARSE, other=_SPARSE),
    sample("mixed", input=Input((3, 1, 67), _SPARSE), other=Input((5, 1), _SPARSE, INT8)),
    sample("special", FLOATS, input=Input(ODD, special), other=Input(ODD, special)),
]


def _row(name: str, samples: list[Sample], excluded: str) -> Row:
    return Row(
        name,
        widened(lambda **operands: getattr(np, name)(*operands.values())),
        ALL,
        samples,
        {"out": boolean},
        oracle=in_torch(name),
        chips=Chips("all", excluded=excluded),
        gradients=[],
        elementwise=True,
    )


ROWS = [
    _row("isnan", unary(), ""),
    _row("isfinite", unary(), "310p 310b"),
    *(_row(name, unary(), "910 310b") for name in ("isinf", "isposinf", "isneginf")),
    *(_row(f"logical_{name}", _PAIRS, "310b") for name in ("and", "or", "xor")),
    _row("logical_not", unary(_SPARSE), "310b"),
]

RULES = """
isnan isinf f16 | out=f16[2,64] | out
logical_and logical_not f16 | out=f16[2,64] |
logical_or f16 | other=bool[3] | other
"""
