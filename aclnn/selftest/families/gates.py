"""Gated linear units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import (
    FLOATS,
)
from aclnn.layout import Shape, with_extent
from aclnn.selftest.families.activations import gelu
from aclnn.selftest.oracles import backward_of, in_torch, torch
from aclnn.selftest.references import sigmoid, silu, silu_slope, widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    promoted,
    sample,
)
from aclnn.selftest.samples import (
    ALONG_AXES,
    variants,
)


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


def geglu(
    input: Array, dim: int = -1, approximate: str = "tanh", activate_left: bool = False
) -> tuple[Array, Array]:
    plain, activated = np.split(input, 2, dim)[:: -1 if activate_left else 1]
    return plain * gelu(activated, approximate), gelu(activated, approximate)


def _torch_geglu(
    input: Any, dim: Any = -1, approximate: Any = "tanh", activate_left: Any = False
) -> Any:
    a, b = input.split([input.shape[dim] // 2] * 2, dim)
    activated = torch.nn.functional.gelu(a if activate_left else b, approximate=approximate)
    return activated * (b if activate_left else a), activated


def _torch_swiglu(input: Any, dim: Any = -1) -> Any:
    a, b = input.split([input.shape[dim] // 2] * 2, dim)
    return torch.nn.functional.silu(a) * b


def gates(*, backward: bool = False) -> list[Sample]:
    samples = []
    for label, (shape, dim) in ALONG_AXES.items():
        tensors = {"grad_out": Input(shape)} if backward else {}
        tensors["input"] = Input(with_extent(shape, dim % len(shape), 2 * shape[dim]))
        samples.append(sample(label, **tensors, dim=dim))
    return samples


def _doubled(shape: Shape) -> Input:
    return Input((*shape[:-1], 2 * shape[-1]) if shape else ())


def _forward(
    name: str, formula: Callable[..., Any], oracle: Callable[..., Any], chips: Chips
) -> Row:
    return Row(
        name,
        widened(formula),
        FLOATS,
        gates(),
        oracle=oracle,
        chips=chips,
        call=lambda shape, dtype: {"input": _doubled(shape)},
        least_rank=1,
        gradients=[
            sample("rows", input=Input((3, 32))),
            sample("outer", input=Input((4, 16)), dim=0),
        ],
    )


def _backward(
    name: str,
    formula: Callable[..., Any],
    forward: Callable[..., Any],
    chips: Chips,
    oracle: Callable[..., Any] | None = None,
) -> Row:
    return Row(
        name,
        widened(formula),
        FLOATS,
        gates(backward=True),
        oracle=oracle or backward_of(forward),
        chips=chips,
        call=lambda shape, dtype: {"grad_out": Input(shape), "input": _doubled(shape)},
        least_rank=1,
        gradients=[sample("rows", grad_out=Input((3, 16)), input=Input((3, 32)))],
        smooth_oracle=backward_of(forward),
    )


_torch_glu = in_torch("nn.functional.glu")
_SWIGLU_CHIPS = Chips("H", "same", lacking="910 310b")

ROWS = [
    _forward("glu", glu, _torch_glu, Chips("H f64", "listed", excluded="310b")),
    _backward(
        "glu_backward",
        glu_backward,
        _torch_glu,
        Chips("H f64", "same", excluded="310b"),
        lambda grad_out, input, dim=-1: torch.ops.aten.glu_backward(grad_out, input, dim),
    ),
    _forward("swiglu", swiglu, _torch_swiglu, _SWIGLU_CHIPS),
    _backward("swiglu_backward", swiglu_backward, _torch_swiglu, _SWIGLU_CHIPS),
    Row(
        "geglu",
        widened(geglu),
        FLOATS,
        [*gates(), *variants(gates()[:2], "left_exact", approximate="none", activate_left=True)],
        dict.fromkeys(("out", "gelu"), promoted("input")),
        oracle=_torch_geglu,
        chips=_SWIGLU_CHIPS,
        call=lambda shape, dtype: {"input": _doubled(shape)},
        least_rank=1,
        gradients=[
            sample("rows", input=Input((3, 32))),
            sample("left", input=Input((4, 16)), dim=0, approximate="none", activate_left=True),
        ],
        cancels=True,
    ),
]

RULES = """
glu f16 | input=f16[2,129] | input
swiglu f16 | input=f16[4,64] dim=0 |
geglu f16 | input=f16[2,129] | input
geglu f16 | approximate='erf' | approximate
geglu f16 | gelu=f32[2,64] | gelu
geglu f16[2,3] | | on none
glu_backward f16 | grad_out=f16[1,64] | grad_out
swiglu_backward f16 | grad_out=f16[2,128] | grad_out
swiglu swiglu_backward f16[0,64] | | input on 310p
swiglu swiglu_backward f16[2,16] | | input on 310p
swiglu swiglu_backward f32[2,16] | | on none
swiglu f16[2,16] | input=f16[4,16] dim=0 | on none
"""
