"""Activations that take no numbers, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOATS,
    NUMBERS,
)
from aclnn.selftest.elementwise import unary_row, with_limits
from aclnn.selftest.oracles import backward_of, in_torch, torch
from aclnn.selftest.references import erfc, gated, sigmoid, silu, silu_slope, widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    promoted,
    sample,
    wrapping,
)
from aclnn.selftest.samples import (
    SMALL,
    gradient,
    unary,
    variants,
)

Formula = Callable[..., Any]

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def hardsigmoid(x: Array) -> Any:
    return np.clip(x / 6 + 0.5, 0, 1)


def hardswish_slope(x: Array) -> Array:
    return np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5))


def _gelu_gate(x: Array, approximate: str) -> tuple[Array, Array]:
    """The gate and its derivative. (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel."""
    if approximate == "none":
        return erfc(-x / math.sqrt(2)) / 2, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    inner = _TANH_SCALE * (x + _TANH_CUBIC * x**3)
    inner_slope = _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x**2)
    return sigmoid(2 * inner), inner_slope / (2 * np.cosh(inner) ** 2)


def gelu(input: Array, approximate: str = "none") -> Array:
    return gated(input, _gelu_gate(input, approximate)[0])


def gelu_backward(grad_out: Array, input: Array, approximate: str = "none") -> Any:
    gate, slope = _gelu_gate(input, approximate)
    return grad_out * (gate + input * slope)


def _torch_hardsigmoid(input: Any) -> Any:
    if input.is_floating_point():
        return torch.nn.functional.hardsigmoid(input)
    return torch.nn.functional.hardsigmoid(input.double()).to(input.dtype)


def _smooth_hardsigmoid(input: Any) -> Any:
    """PyTorch's own has a float32 slope even in float64."""
    return (input + 3).clamp(0, 6) / 6


def _torch_backward(name: str) -> Formula:
    def oracle(grad_out: Any, input: Any = None, output: Any = None, **options: Any) -> Any:
        tensors = torch.broadcast_tensors(grad_out, output if input is None else input)
        return getattr(torch.ops.aten, name)(*(each.contiguous() for each in tensors), **options)

    return oracle


def _in_both_forms(samples: Sequence[Sample]) -> list[Sample]:
    return [*samples, *variants(samples, "tanh", approximate="tanh")]


def _chain_rule(name: str, slope: Formula, forward: Formula, chips: Chips, **more: Any) -> Row:
    return Row(
        name,
        widened(lambda grad_out, input: grad_out * slope(input)),
        FLOATS,
        gradient("input"),
        tolerance=8,
        oracle=_torch_backward(name),
        chips=chips,
        gradients=[sample("small", grad_out=SMALL, input=SMALL)],
        smooth_oracle=backward_of(forward),
        elementwise=True,
        **more,
    )


def _from_output(name: str, slope: Formula, lowest: float, chips: Chips) -> Row:
    return Row(
        name,
        widened(lambda grad_out, output: grad_out * slope(output)),
        FLOATS,
        gradient("output", between(lowest, 1), broadcasts=True),
        {"out": promoted("grad_out")},
        oracle=_torch_backward(name),
        chips=chips,
        gradients=[sample("small", grad_out=SMALL, output=SMALL)],
        elementwise=True,
    )


_torch_gelu, _torch_silu, _torch_hardswish = (
    in_torch(f"nn.functional.{name}") for name in ("gelu", "silu", "hardswish")
)

ROWS = [
    Row(
        "gelu",
        widened(gelu),
        FLOATS,
        _in_both_forms(unary()),
        tolerance=16,
        oracle=with_limits(_torch_gelu),
        chips=Chips("H", "same", excluded="310b"),
        gradients=_in_both_forms([sample("small", input=SMALL)]),
        cancels=True,
        beyond_tosa=("special", "special_tanh", "rank0_tanh"),
    ),
    Row(
        "gelu_backward",
        widened(gelu_backward),
        FLOATS,
        _in_both_forms(gradient("input", broadcasts=True)),
        tolerance=8,
        oracle=_torch_backward("gelu_backward"),
        chips=Chips("H", "same", excluded="310b", max_rank=16),
        gradients=_in_both_forms([sample("small", grad_out=Input((6,)), input=SMALL)]),
        smooth_oracle=backward_of(_torch_gelu),
        cancels=True,
    ),
    unary_row("tanh", np.tanh, ALL, Chips("H I bool", "listed", excluded="310p 310b")),
    unary_row("sigmoid", sigmoid, ALL, Chips("all", "cast", excluded="310b")),
    unary_row(
        "relu",
        lambda x: np.maximum(x, 0),
        NUMBERS,
        Chips("H u8 i8 i32 i64", "same", excluded="310p 310b"),
        wrapping,
    ),
    unary_row(
        "silu",
        silu,
        FLOATS,
        Chips("H", "same", excluded="310b", max_rank=16),
        oracle=with_limits(_torch_silu),
        beyond_tosa=("special",),
    ),
    unary_row(
        "hardsigmoid",
        hardsigmoid,
        NUMBERS,
        Chips("H i32", "same", excluded="310p 310b"),
        oracle=_torch_hardsigmoid,
        smooth_oracle=_smooth_hardsigmoid,
    ),
    unary_row(
        "hardswish",
        lambda x: gated(x, hardsigmoid(x)),
        FLOATS,
        Chips("H", "listed", excluded="310p 310b", max_rank=16),
        oracle=with_limits(_torch_hardswish),
        beyond_tosa=("special",),
    ),
    _from_output(
        "tanh_backward", lambda y: (1 - y) * (1 + y), -1, Chips("H f64", "same", excluded="310b")
    ),
    _from_output(
        "sigmoid_backward", lambda y: y * (1 - y), 0, Chips("H f64", "listed", excluded="310b")
    ),
    _chain_rule("silu_backward", silu_slope, _torch_silu, Chips("H", "same", excluded="310p 310b")),
    _chain_rule(
        "hardsigmoid_backward",
        lambda x: ((x > -3) & (x < 3)) / 6,
        _smooth_hardsigmoid,
        Chips("H", "cast", excluded="310b"),
        oracle_in_float32=True,  # its sixth is a float32 in every dtype
    ),
    _chain_rule(
        "hardswish_backward",
        hardswish_slope,
        _torch_hardswish,
        Chips("H", "same", excluded="310p 310b", min_rank=1),
        cancels=True,  # around -1.5
    ),
]

RULES = """
gelu f16 | approximate='tanh' |
gelu f16 | approximate='erf' | approximate
gelu_backward f16 | approximate='' | approximate
gelu_backward f16 | grad_out=f32[64] out=f32[2,64] |
gelu_backward f16 | grad_out=f32[2,64] | out
tanh_backward f16 | grad_out=f16[64] |
tanh_backward f16 | output=f32[2,64] | output
sigmoid_backward f16 | grad_out=f32[2,1] |
silu_backward f16 | input=f16[64] | input
silu_backward f16 | input=f32[2,64] | input
hardsigmoid_backward f16 | input=f32[2,64] |
hardsigmoid_backward f16 | input=f16[1,64] | input
hardswish_backward f16 | input=f16[1,64] | input
"""
