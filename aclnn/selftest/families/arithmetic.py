"""Arithmetic, comparisons and selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    BOOL,
    FLOATS,
    INT8,
    NUMBERS,
    UINT8,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    DTypeRule,
    Input,
    Row,
    Sample,
    between,
    boolean,
    floating,
    moderate,
    promoted,
    sample,
    ties,
    wrapping,
)
from aclnn.selftest.samples import (
    ODD,
    POSITIVE,
    SHAPES,
    SMALL,
    binary,
    unary,
    variants,
)

Formula = Callable[..., Any]


def clamp(input: Array, min: float | None = None, max: float | None = None) -> Array:
    floored = input if min is None else np.maximum(input, min)
    return floored if max is None else np.minimum(floored, max)


def _torch_binary(function: Any) -> Any:
    def call(input: Any, other: Any = None, exponent: Any = None, **options: Any) -> Any:
        operands = input, exponent if other is None else other
        # Ranks play no part in the library's promotion, so a number becomes a rank-0 tensor.
        first = input if torch.is_tensor(input) else torch.tensor(input)
        return function(first, operands[1], **options)

    return call


def additive() -> list[Sample]:
    tensor = Input(ODD, wrapping)
    return [
        *binary(wrapping, wrapping),
        sample("alpha_int", NUMBERS, input=tensor, other=tensor, alpha=-3),
        sample("alpha_float", FLOATS, input=tensor, other=tensor, alpha=0.3),
        sample("alpha_number", FLOATS, input=tensor, other=0.7, alpha=2),
    ]


def powers() -> list[Sample]:
    """Integer results stay small, because some chips saturate where others wrap."""
    base = Input(ODD, between(0.25, 3))
    return [
        *binary(between(0.25, 3), between(0, 4), "exponent"),
        sample("negative_base", input=Input(ODD, between(-3, 3)), exponent=2),
        *(
            sample(f"to_{power}", FLOATS, input=base, exponent=power)
            for power in (0, 1, 0.5, -0.5, -1, -2)
        ),
    ]


def clamps() -> list[Sample]:
    tensor = Input(ODD)
    return [
        *variants(unary(), "both", min=1, max=3),
        sample("min", input=tensor, min=1),
        sample("max", input=tensor, max=2),
        sample("float", input=tensor, min=-0.5, max=2.5),
        sample("crossed", input=tensor, min=3, max=1),
    ]


def selections() -> list[Sample]:
    def call(label: str, mask: Shape, first: object, second: object) -> Sample:
        return sample(label, condition=Input(mask, dtype=BOOL), input=first, other=second)

    tensor = Input(ODD, wrapping)
    return [
        *(
            call(label, shape, Input(shape, wrapping), Input(shape, wrapping))
            for label, shape in SHAPES.items()
        ),
        call("broadcast", (5, 1), Input((67,), wrapping), Input((3, 1, 1), wrapping)),
        call("int", ODD, tensor, 3),
        call("float_first", ODD, 0.5, Input(ODD)),
        call("mixed_int8", ODD, Input(ODD), Input(ODD, dtype=INT8)),
        sample("byte_mask", condition=Input(ODD, dtype=UINT8), input=tensor, other=tensor),
    ]


def _binary(
    name: str,
    formula: Formula,
    samples: Sequence[Sample],
    chips: Chips,
    *gradients: Sample,
    out: DTypeRule | None = None,
) -> Row:
    broadcast = sample("broadcast", input=Input((5, 1, 6)), other=Input((40, 1), POSITIVE.values))
    return Row(
        name,
        widened(formula),
        ALL,
        samples,
        {"out": out or promoted("input", "other")},
        oracle=_torch_binary(in_torch(name)),
        chips=chips,
        gradients=[sample("small", input=SMALL, other=POSITIVE), broadcast, *gradients],
        elementwise=True,
    )


def _comparison(name: str, relation: Formula, excluded: str) -> Row:
    return Row(
        name,
        widened(lambda input, other: relation(input, other)),
        ALL,
        binary(ties, ties),
        {"out": boolean},
        oracle=_torch_binary(in_torch(name)),
        chips=Chips("all", excluded=excluded),
        gradients=[],
        elementwise=True,
    )


ROWS = [
    _binary(
        "add",
        lambda input, other, alpha=1: input + alpha * other,
        additive(),
        Chips("all", "cast", excluded="310p 310b"),
        sample("alpha", input=Input((40, 6)), other=Input((6,)), alpha=-1.7),
    ),
    _binary(
        "sub",
        lambda input, other, alpha=1: input - alpha * other,
        additive(),
        Chips("all", "cast", excluded="310p"),
    ),
    _binary(
        "mul",
        lambda input, other: input * other,
        binary(wrapping, wrapping),
        Chips("all", "cast", excluded="310b"),
        sample("number", input=SMALL, other=0.3),
    ),
    _binary(
        "div",
        lambda input, other: np.true_divide(input, other),
        binary(moderate, between(0.25, 9)),
        Chips("all", "cast", excluded="310p"),
        sample("number", input=0.75, other=POSITIVE),
        out=floating("input", "other"),
    ),
    Row(
        "pow",
        widened(lambda input, exponent: np.power(input, exponent)),
        NUMBERS,
        powers(),
        {"out": promoted("input", "exponent")},
        oracle=_torch_binary(in_torch("pow")),
        chips=Chips("all", "cast"),
        call=lambda shape, dtype: {"input": Input(shape), "exponent": 2},
        gradients=[
            sample("small", input=POSITIVE, exponent=Input((6,))),
            *(sample(f"to_{n}", input=POSITIVE, exponent=n) for n in (0, 1, 2, 3, -2, 0.5, 2.25)),
            sample("base", input=1.5, exponent=SMALL),
        ],
    ),
    _comparison("eq", np.equal, "310p 310b"),
    _comparison("ne", np.not_equal, "310p 310b"),
    _comparison("lt", np.less, "310p"),
    _comparison("le", np.less_equal, "310b"),
    _comparison("gt", np.greater, "310b"),
    _comparison("ge", np.greater_equal, "310b"),
    Row(
        "clamp",
        widened(clamp),
        NUMBERS,
        clamps(),
        {"out": promoted("input", "min", "max")},
        oracle=in_torch("clamp"),
        chips=Chips("H f64 I", "listed", excluded="310b"),
        call=lambda shape, dtype: {"input": Input(shape), "min": 0},
        gradients=[sample("small", input=SMALL, min=-0.75, max=1.5)],
    ),
    Row(
        "where",
        widened(lambda condition, input, other: np.where(condition, input, other)),
        ALL,
        selections(),
        {"out": promoted("input", "other")},
        oracle=lambda condition, input, other: torch.where(condition.bool(), input, other),
        chips=Chips("all", "cast", excluded="310b"),
        gradients=[
            sample("small", condition=Input((9, 1, 1), dtype=BOOL), input=SMALL, other=Input((6,)))
        ],
    ),
]

RULES = """
add i32 | alpha=1.0 | alpha
add bool | alpha=2 |
add bool | alpha=0.5 | alpha
add i32 | other=f16[64] alpha=0.5 out=f16[2,64] |
add i32 | other=0.5 | out
add f16 | other=f16[3,64] | other
add f16 | input=f16[2,1] other=f16[64] |
add f16 | input=1 other=2 | input
sub bool | |
sub i8 | alpha=2.0 | alpha
div i32 | out=i32[2,64] | out
div i32 | out=f16[2,64] |
pow bool | exponent=bool[2,64] out=bool[2,64] | exponent
pow i32 | exponent=-1 | exponent
pow i8 | exponent=128 | exponent
pow i8 | exponent=127 |
pow i32 | exponent=-1.0 out=f32[2,64] |
pow i32 | exponent=i32[64] |
lt f16 | out=f16[2,64] | out
eq i32 | other=f32[64] |
clamp f16 | min=None | min
clamp i32 | min=0.5 | out
clamp i32 | max=0.5 out=f32[2,64] |
where f16 | condition=u8[64] |
where f16 | condition=i32[2,64] | condition
where f16 | condition=bool[2,1] input=f16[64] other=f16[] |
where bool | condition=u8[2,64] |
"""
