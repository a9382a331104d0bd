"""Division that rounds down, and operations on bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import ALL, BOOL, FLOATS, INT8, NUMBERS, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    among,
    between,
    moderate,
    promoted,
    sample,
    special,
    wrapping,
)
from aclnn.selftest.samples import ODD, POSITIVE, SMALL, elementwise

_BITS = tuple(dtype for dtype in ALL if not dtype.is_float)


def _divisors(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Never 0, and of either sign."""
    signs = random.choice([1, -1 if dtype.lowest < 0 else 1], shape)
    return np.asarray(signs * between(0.25, 9)(random, shape, dtype))


def _operands(first: Any, second: Any) -> list[Sample]:
    return [
        *elementwise(input=first, other=second),
        sample("broadcast", input=Input((3, 1, 67), first), other=Input((5, 1), second)),
        sample("int", input=Input(ODD, first), other=3),
        sample("number_first", input=100, other=Input(ODD, second)),
        sample("mixed_int8", input=Input(ODD, first), other=Input((67,), between(1, 4), INT8)),
    ]


def _divisions() -> list[Sample]:
    return [
        *_operands(wrapping, _divisors),
        sample("float", FLOATS, input=Input(ODD, moderate), other=-0.75),
        sample("far", FLOATS, input=Input(ODD, between(-6e4, 6e4)), other=Input(ODD, among(3, -7))),
        sample("special", FLOATS, input=Input(ODD, special), other=Input(ODD, special)),
    ]


def _as_bits(x: Any) -> Any:
    """The tests also ask a reference for its result's shape, and do so with floats."""
    return x.astype(np.int64) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x


def _with_a_tensor_first(name: str) -> Any:
    """Ranks play no part in the library's promotion, so a number becomes a rank-0 tensor."""
    function = in_torch(name)
    return lambda input, other: function(torch.as_tensor(input), other)


def _binary(name: str, dtypes: Any, samples: list[Sample], chips: Chips, *smooth: Sample) -> Row:
    function, taken = getattr(np, name), _as_bits if dtypes is _BITS else lambda x: x
    return Row(
        name,
        widened(lambda input, other: function(taken(input), taken(other))),
        dtypes,
        samples,
        {"out": promoted("input", "other")},
        oracle=_with_a_tensor_first(name),
        chips=chips,
        gradients=smooth,
        elementwise=True,
    )


def _bitwise(name: str) -> Row:
    return _binary(name, _BITS, _operands(wrapping, wrapping), Chips("I bool", excluded="310b"))


def _shift(side: str) -> Row:
    """NumPy's int64 shifts saturate as PyTorch's do, and a narrower result wraps to the same."""
    function, places = getattr(np, f"{side}_shift"), between(-3, 70)
    return Row(
        f"{side}_shift",
        widened(lambda input, other: function(_as_bits(input), _as_bits(other))),
        [dtype for dtype in _BITS if dtype is not BOOL],
        [
            *_operands(wrapping, between(0, 9)),
            sample("special", input=Input(ODD, wrapping), other=Input(ODD, places)),
        ],
        {"out": promoted("input", "other")},
        oracle=_with_a_tensor_first(f"bitwise_{side}_shift"),
        chips=Chips("I", excluded="old"),
        gradients=[],
        elementwise=True,
    )


ROWS = [
    _binary("floor_divide", NUMBERS, _divisions(), Chips("H f64 I", "cast", excluded="310b")),
    _binary(
        "remainder",
        NUMBERS,
        _divisions(),
        Chips("H f64 i32 i64", "cast", excluded="310b"),
        sample("small", input=SMALL, other=POSITIVE),
    ),
    _binary(
        "fmod",
        NUMBERS,
        _divisions(),
        Chips("H f64 u8 i8 i32 i64", "cast", excluded="310b"),
        sample("small", input=SMALL, other=POSITIVE),
    ),
    *map(_shift, ("left", "right")),
    *map(_bitwise, ("bitwise_and", "bitwise_or", "bitwise_xor")),
    Row(
        "bitwise_not",
        lambda input: ~_as_bits(input),
        _BITS,
        [*elementwise(input=wrapping), sample("mask", (BOOL,), input=Input(ODD))],
        tolerance=0,
        oracle=in_torch("bitwise_not"),
        chips=Chips("I bool", excluded="310b"),
        gradients=[],
    ),
]

RULES = """
left_shift right_shift i8 | other=128 | other
floor_divide remainder fmod i32 | other=0 | other
floor_divide remainder fmod i32 | other=2**31 | other
floor_divide remainder f16 | other=0 |
bitwise_and bitwise_or bitwise_xor i32 | other=1.5 out=f32[2,64] | other
"""
