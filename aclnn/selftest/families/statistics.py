"""Variances, norms, and the logarithm of a sum of exponentials."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, FLOAT32, FLOATS
from aclnn.layout import Shape
from aclnn.selftest.families.reductions import BLOCK, along_last, over_axes, reduce_sum
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    among,
    between,
    floating,
    promoted,
    requested,
    sample,
    special,
    ties,
)
from aclnn.selftest.samples import ODD, SMALL


def var_mean(input: Array, dim: Shape = (), correction: float = 1, keepdim: bool = False) -> Any:
    count = reduce_sum(np.ones_like(input), dim, keepdim)
    mean = reduce_sum(input, dim, True) / reduce_sum(np.ones_like(input), dim, True)
    squares = reduce_sum((input - mean) ** 2, dim, keepdim)
    return squares / np.maximum(count - correction, 0), reduce_sum(input, dim, keepdim) / count


def logsumexp(input: Array, dim: Shape = (), keepdim: bool = False) -> Any:
    fold: Any = np.logaddexp.reduce
    wider = input.astype(np.longdouble)
    return fold(wider, dim or None, keepdims=keepdim, initial=-np.inf).astype(np.float64)


def linalg_vector_norm(
    input: Array, ord: float = 2, dim: Shape = (), keepdim: bool = False, dtype: Any = None
) -> Any:
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(np.abs(input), dim or None, keepdims=keepdim)
    if ord == 0:
        return reduce_sum(1.0 * (input != 0), dim, keepdim)
    return reduce_sum(np.abs(input) ** ord, dim, keepdim) ** (1 / ord)


def _torch_var_mean(input: Any, dim: Any = None, **options: Any) -> Any:
    """Spelt out where PyTorch would warn that there are too few elements."""
    count = input.numel() // max(1, input.sum(dim).numel())
    if count > options.get("correction", 1):
        return torch.var_mean(input, dim, **options)
    mean = input.mean(dim, options.get("keepdim", False))
    return mean * math.nan, mean


def _torch_norm(input: Any, dtype: Any = None, **options: Any) -> Any:
    wide = torch.promote_types(input.dtype, getattr(torch, dtype)) if dtype else None
    return torch.linalg.vector_norm(input, dtype=wide, **options)


def _variances() -> list[Sample]:
    return [
        *over_axes(),
        sample("biased", input=Input(ODD), dim=(1,), correction=0),
        sample("fraction", input=Input(ODD), dim=(1,), correction=0.5),
        sample("far", [FLOAT32], input=Input(ODD, between(999, 1001)), dim=(-1,)),
        sample("of_nothing", input=Input((3, 0)), dim=(1,)),
    ]


def _norms() -> list[Sample]:
    def call(ord: float, values: Any = ties) -> Sample:
        return sample(f"order_{ord}", input=Input((7, 19), values), ord=ord, dim=(-1,))

    return [
        *over_axes(),
        *map(call, (0, 1, 3, 0.5, math.inf, -math.inf)),
        call(-1.5, between(1, 4)),
        sample("special", input=Input((67, 3), special), dim=(-1,)),
        sample("as_float64", input=Input(ODD), dtype="float64"),
    ]


_reducing = functools.partial(
    Row, tolerance=8, call=along_last, sums=True, shares_schedules=True, cancels=True
)
_SMALL = [sample("small", input=BLOCK, dim=(0, 2)), sample("all", input=SMALL, correction=0)]

ROWS = [
    _reducing(
        "var",
        widened(lambda **arguments: var_mean(**arguments)[0]),
        FLOATS,
        _variances(),
        oracle=lambda **arguments: _torch_var_mean(**arguments)[0],
        chips=Chips("H", "cast", excluded="310b"),
        gradients=_SMALL[:1],
    ),
    _reducing(
        "var_mean",
        widened(var_mean),
        FLOATS,
        _variances(),
        dict.fromkeys(("var", "mean"), promoted("input")),
        oracle=_torch_var_mean,
        chips=Chips("H", excluded="310p 310b"),
        gradients=_SMALL[1:],
    ),
    _reducing(
        "std",
        widened(lambda **arguments: np.sqrt(var_mean(**arguments)[0])),
        FLOATS,
        _variances(),
        oracle=lambda input, **rest: _torch_var_mean(input.double(), **rest)[0].sqrt().to(input),
        chips=Chips("H", "cast", excluded="310b"),
        gradients=_SMALL[:1],
    ),
    _reducing(
        "logsumexp",
        widened(logsumexp),
        ALL,
        [
            *over_axes(),
            sample("large", FLOATS, input=Input(ODD, among(-900, 900, 901)), dim=(-1,)),
            sample("special", FLOATS, input=Input((67, 2), special), dim=(-1,)),
            sample("of_nothing", input=Input((3, 0)), dim=(1,)),
        ],
        {"out": floating("input")},
        oracle=lambda input, dim=None, keepdim=False: input.logsumexp(
            dim or tuple(range(max(1, input.dim()))), keepdim
        ),
        chips=Chips("H I bool", "cast", excluded="310b"),
        gradients=[sample("small", input=BLOCK, dim=(0, 2))],
    ),
    _reducing(
        "linalg_vector_norm",
        widened(linalg_vector_norm),
        FLOATS,
        _norms(),
        {"out": requested},
        oracle=_torch_norm,
        chips=Chips("H", excluded="310p"),
        gradients=[sample(f"order_{n}", input=SMALL, ord=n, dim=(1,)) for n in (2, 2.5, math.inf)],
    ),
]

RULES = """
var std var_mean logsumexp linalg_vector_norm f16 | dim=[1,-1] | dim
var std var_mean f16 | correction=0.5 | correction on all
var std var_mean f16 | correction=float('nan') | correction
linalg_vector_norm f32 | dtype='f16' out=f16[2,1] | dtype
linalg_vector_norm f32 | out=f16[2,1] | out
linalg_vector_norm f16 | out=f32[2,1] |
linalg_vector_norm f16 | ord=float('nan') | ord
linalg_vector_norm f16 | input=f16[2,0] ord=float('inf') | input
linalg_vector_norm f16 | input=f16[2,0] |
"""
