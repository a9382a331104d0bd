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
    DType,
)
from aclnn.layout import Shape
from aclnn.selftest.elementwise import on_tensors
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
    elementwise,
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
        sample("tensors", input=tensor, min=Input((67,)), max=Input((5, 1), between(0, 4))),
        sample("wider_max", input=Input((67,)), max=tensor),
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


def _extreme(name: str, own: dict[str, str]) -> Row:
    return Row(
        name,
        widened(lambda input, other: getattr(np, name)(input, other)),
        ALL,
        binary(ties, ties),
        {"out": promoted("input", "other")},
        tolerance=0,
        oracle=on_tensors(name),
        chips=Chips("all", "cast", excluded="310b", own=own),
        gradients=[sample("small", input=SMALL, other=Input((6,)))],
        elementwise=True,
    )


def _accumulating(name: str, combine: Formula, dtypes: Sequence[DType], chips: str) -> Row:
    def reference(input: Array, tensor1: Array, tensor2: Array, value: float = 1) -> Any:
        return input + value * combine(tensor1, tensor2)

    values = {"input": wrapping, "tensor1": wrapping, "tensor2": between(1, 9)}
    spread = {"input": Input((5, 1)), "tensor1": Input(ODD), "tensor2": Input((67,), between(1, 4))}
    rule = promoted if name == "addcmul" else floating
    return Row(
        name,
        widened(reference),
        dtypes,
        [
            *elementwise(**values),
            sample("broadcast", **spread, value=3),
            sample("fraction", FLOATS, **spread, value=-0.3),
        ],
        {"out": rule(*values)},
        oracle=in_torch(name),
        chips=Chips(chips, "cast", excluded="310p 310b"),
        gradients=[sample("small", input=Input((6,)), tensor1=SMALL, tensor2=POSITIVE, value=0.3)],
        elementwise=True,
        cancels=True,
    )


def masked_fills() -> list[Sample]:
    tensor, mask = Input(ODD, wrapping), Input((5, 1), dtype=BOOL)
    return [
        *(
            sample(label, input=Input(shape, wrapping), mask=Input(shape, dtype=BOOL), value=1)
            for label, shape in SHAPES.items()
        ),
        sample("special", FLOATS, input=tensor, mask=mask, value=-np.inf),
        sample("tensor", input=tensor, mask=mask, value=Input(())),
        sample("wider_mask", input=Input((67,)), mask=mask, value=0),
    ]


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
        gradients=[
            sample("small", input=SMALL, min=-0.75, max=1.5),
            sample("tensors", input=SMALL, min=Input((6,)), max=POSITIVE),
        ],
    ),
    _extreme("maximum", {}),
    _extreme("minimum", {"910 310p": "f16 f32 f64 I"}),
    Row(
        "lerp",
        widened(lambda input, end, weight: (1 - weight) * input + weight * end),
        FLOATS,
        [
            *elementwise(input=moderate, end=moderate, weight=between(-0.5, 1.5)),
            sample("number", input=Input(ODD), end=Input((67,)), weight=0.1),
            sample("far_number", input=Input((5, 1)), end=Input(ODD), weight=0.999),
        ],
        oracle=in_torch("lerp"),
        chips=Chips("H", "cast", excluded="310b"),
        gradients=[
            sample("small", input=SMALL, end=Input((6,)), weight=Input((3, 6), between(0, 1))),
            sample("number", input=SMALL, end=SMALL, weight=0.3),
        ],
        elementwise=True,
        cancels=True,
    ),
    _accumulating("addcmul", np.multiply, NUMBERS, "H f64 u8 i8 i32 i64"),
    _accumulating("addcdiv", np.true_divide, FLOATS, "H f64 i64"),
    Row(
        "masked_fill",
        widened(lambda input, mask, value: np.where(mask, value, input)),
        ALL,
        masked_fills(),
        tolerance=0,
        oracle=in_torch("masked_fill"),
        chips=Chips("H i8 i32 i64 bool", "same", excluded="310b"),
        gradients=[sample("small", input=SMALL, mask=Input((6,), dtype=BOOL), value=Input(()))],
        elementwise=True,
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
clamp f16 | min=f16[3] | min
clamp f16 | min=f16[64] max=2 |
maximum minimum i8 | other=128 | other
lerp f16 | weight=f16[3] | weight
masked_fill f16 | mask=u8[2,64] | mask
masked_fill f16 | value=f16[64] | value
masked_fill f16 | value=f32[] |
masked_fill i8 | value=128 | value
where f16 | condition=u8[64] |
where f16 | condition=i32[2,64] | condition
where f16 | condition=bool[2,1] input=f16[64] other=f16[] |
where bool | condition=u8[2,64] |
"""
