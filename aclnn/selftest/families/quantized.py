"""Operators that turn floats into integer codes.

Codes must be exact, so the data are fractions on which float32 computes without rounding. Many of
them lie on a tie.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT32, FLOATS, INT8, INT32, UINT8, DType, as_dtype
from aclnn.layout import Shape
from aclnn.selftest import int4
from aclnn.selftest.oracles import saturating_cast, torch
from aclnn.selftest.references import rounded, widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    Values,
    among,
    between,
    sample,
    special,
    statistic,
)
from aclnn.selftest.samples import LONG, ODD, SMALL, variants

_ROUNDINGS = {"round": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}


def _codes(steps: Array, dtype: str, round_mode: str = "round") -> Array:
    whole = _ROUNDINGS[round_mode](steps)
    if dtype == "int32":
        return int4.packed(rounded(np.clip(whole, -8, 7), INT8))
    return rounded(whole, INT8)


def _along(parameter: Any, rank: int, axis: int) -> Any:
    return parameter.reshape(len(parameter), *[1] * (rank - 1 - axis % rank))


def dynamic_quant(input: Array, smooth_scales: Array | float = 1, dtype: str = "int8") -> Any:
    x = input * smooth_scales
    scale = np.abs(x).max(-1, initial=0) / (127 if dtype == "int8" else 7)
    return _codes(x / scale[..., None], dtype), scale


def ascend_quant(
    input: Array,
    scale: Array,
    offset: Array | None = None,
    round_mode: str = "round",
    dtype: str = "int8",
    axis: int = -1,
) -> Array:
    shift = 0 if offset is None else _along(offset, input.ndim, axis)
    return _codes(input * _along(scale, input.ndim, axis) + shift, dtype, round_mode)


def quantize_linear(
    input: Array,
    scales: Array,
    zero_points: Array | None = None,
    dtype: str = "int8",
    axis: int = -1,
) -> Array:
    shift = 0 if zero_points is None else _along(zero_points, input.ndim, axis)
    return rounded(np.rint(input / _along(scales, input.ndim, axis) + shift), as_dtype(dtype))


def _torch_codes(steps: Any, dtype: str, round_mode: str = "round") -> Any:
    codes = saturating_cast(getattr(torch, round_mode)(steps), "int8")
    return int4.torch_packed(codes.clamp(-8, 7)) if dtype == "int32" else codes


def _torch_steps(input: Any, scale: Any, shift: Any, axis: int, *, divides: bool = False) -> Any:
    x = input.double().movedim(axis, -1)
    scale = scale.double().expand(x.shape[-1])
    steps = x / scale if divides else x * scale
    return (steps if shift is None else steps + shift.expand(x.shape[-1])).movedim(-1, axis)


def _torch_dynamic_quant(input: Any, smooth_scales: Any = None, dtype: str = "int8") -> Any:
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    x = x if smooth_scales is None else x * smooth_scales
    scale = torch.nn.functional.pad(x.abs(), (0, 1)).amax(-1) / (127 if dtype == "int8" else 7)
    return _torch_codes(x.detach() / scale.detach()[..., None], dtype), scale


def _torch_ascend_quant(
    input: Any,
    scale: Any,
    offset: Any = None,
    round_mode: str = "round",
    dtype: str = "int8",
    axis: int = -1,
) -> Any:
    return _torch_codes(_torch_steps(input, scale, offset, axis), dtype, round_mode)


def _torch_quantize_linear(
    input: Any, scales: Any, zero_points: Any = None, dtype: str = "int8", axis: int = -1
) -> Any:
    return saturating_cast(
        _torch_steps(input, scales, zero_points, axis, divides=True).round(), dtype
    )


def _reaching(top: int) -> Values:
    """Each row starts with its largest magnitude: `top` times a power of two of its own."""

    def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
        values = random.integers(-4 * top, 4 * top, shape, endpoint=True) / 4
        values[..., :1] = random.choice([-top, top], (*shape[:-1], 1))
        return np.asarray(values * 2.0 ** random.integers(-5, 3, (*shape[:-1], 1)))

    return draw


def _smoothing(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """The first element of each row stays its largest."""
    factors = np.asarray(random.choice([0.25, -0.5, 1, 2], shape))
    factors[:1] = 2
    return factors


def _dynamic() -> list[Sample]:
    shapes = {"odd": ODD, "aligned": (5, 128), "one_row": (67,), "long": (2, LONG // 2)}
    shapes |= {"empty": (0, 64), "no_columns": (3, 0)}
    return [
        *(sample(label, input=Input(shape, _reaching(127))) for label, shape in shapes.items()),
        sample(
            "smoothed", input=Input((5, 96), _reaching(127)), smooth_scales=Input((96,), _smoothing)
        ),
        sample("int4", input=Input((3, 5, 72), _reaching(7)), dtype="int32"),
        sample("zeros", input=Input((3, 64), among(0))),
        sample("special", input=Input((67, 2), special)),
    ]


_EIGHTHS = among(*np.arange(-640, 641) / 8)
_FACTORS = among(0.25, 0.5, -1, 2, 3)
_HALVES = among(*np.arange(-9, 10) / 2)


def _scaling(label: str, name: str, shape: Shape, count: int, **more: Any) -> Sample:
    return sample(label, input=Input(shape, _EIGHTHS), **{name: Input((count,), _FACTORS)}, **more)


def _static(name: str) -> list[Sample]:
    return [
        _scaling("odd", name, ODD, 67),
        _scaling("one_scale", name, (LONG,), 1),
        _scaling("rows", name, ODD, 5, axis=-2),
        _scaling("first_axis", name, ODD, 3, axis=0),
        _scaling("empty", name, (0, 8), 8),
        sample("special", input=Input(ODD, special), **{name: Input((1,), _FACTORS)}),
        sample(
            "float32_scales", input=Input(ODD, _EIGHTHS), **{name: Input((67,), _FACTORS, FLOAT32)}
        ),
    ]


def _ascend() -> list[Sample]:
    shifted = variants(_static("scale")[:1], "offset", offset=Input((67,), _HALVES))
    small = sample(
        "int4", input=Input((5, 72), _HALVES), scale=Input((72,), _FACTORS), dtype="int32"
    )
    return [
        *_static("scale"),
        *(each for mode in _ROUNDINGS for each in variants(shifted, mode, round_mode=mode)),
        small,
        *variants([small], "floor", round_mode="floor"),
    ]


def _linear() -> list[Sample]:
    first = _static("scales")[:1]
    return [
        *_static("scales"),
        *variants(first, "int8", zero_points=Input((67,), between(-99, 99), INT8)),
        *variants(first, "uint8", zero_points=Input((1,), between(0, 255), UINT8), dtype="uint8"),
        *variants(
            first, "int32", zero_points=Input((67,), between(-(2**31), 2**31), INT32), dtype="int32"
        ),
        *variants(first, "float", zero_points=Input((67,), _HALVES)),
    ]


def _asked_for(arguments: Arguments) -> DType:
    return as_dtype(arguments.get("dtype", "int8"))


_INT4 = between(-8, 7)

ROWS = [
    Row(
        "dynamic_quant",
        widened(dynamic_quant),
        FLOATS,
        _dynamic(),
        {"out": _asked_for, "scale": statistic},
        needs={"smoothed": "smooths"},
        oracle=_torch_dynamic_quant,
        chips=Chips("f16 bf16", lacking="310b", min_rank=2),
        call=lambda shape, dtype: {"input": Input(shape), "smooth_scales": Input(shape[-1:])},
        least_rank=1,
        gradients=[sample("small", input=SMALL, smooth_scales=Input((6,)))],
    ),
    Row(
        "ascend_quant",
        widened(ascend_quant),
        FLOATS,
        _ascend(),
        {"out": _asked_for},
        oracle=_torch_ascend_quant,
        chips=Chips("H", lacking="910 310b"),
        call=lambda shape, dtype: {
            "input": Input(shape),
            "scale": Input((1,)),
            "offset": Input((1,)),
        },
        least_rank=1,
        gradients=[],
    ),
    Row(
        "quantize_linear",
        widened(quantize_linear),
        FLOATS,
        _linear(),
        {"out": _asked_for},
        oracle=_torch_quantize_linear,
        chips=Chips("H", lacking="910 310b", own={"310p": "f16"}),
        call=lambda shape, dtype: {
            "input": Input(shape),
            "scales": Input((1,)),
            "zero_points": Input((1,), dtype=INT8),
        },
        least_rank=1,
        gradients=[],
    ),
    Row(
        "convert_weight_to_int4_pack",
        lambda weight: int4.packed(weight),
        (INT8, INT32),
        [
            sample(label, weight=Input(shape, _INT4))
            for label, shape in {
                "odd": (37, 136),
                "experts": (3, 5, 8),
                "row": (8 * 1031,),
                "empty": (0, 16),
            }.items()
        ],
        {"out": lambda arguments: INT32},
        tolerance=0,
        oracle=lambda weight: int4.torch_packed(weight),
        chips=Chips("i32", lacking="old", min_rank=2, max_rank=3),
        least_rank=1,
        gradients=[],
    ),
]

RULES = """
dynamic_quant f16 | dtype='i32' out=i32[2,8] |
dynamic_quant f16 | dtype='i32' out=i32[2,8] | dtype on 910 310p
dynamic_quant f16[2,60] | dtype='i32' out=... | input
dynamic_quant f16[2,48] | | input on 910 310p
dynamic_quant f16 | dtype='u8' | dtype
dynamic_quant f16 | out=i32[2,8] | out
dynamic_quant f16 | scale=f16[2] | scale
dynamic_quant f16 | scale=f32[2,1] | scale
dynamic_quant f16 | smooth_scales=f16[1] | smooth_scales
dynamic_quant f16 | smooth_scales=f32[64] | smooth_scales on all
ascend_quant f16 | round_mode='nearest' | round_mode
ascend_quant f16 | dtype='u8' | dtype
ascend_quant f16 | dtype='i32' out=i32[2,8] | dtype on 310p
ascend_quant f16[2,60] | dtype='i32' out=... | input
ascend_quant f16 | axis=2 | axis
ascend_quant f16 | axis=0 scale=f16[2] offset=None | axis on 310p
ascend_quant f16[2,3,64] | axis=0 | axis on all
ascend_quant f16 | scale=f16[2] | scale
ascend_quant f16 | scale=f16[] | scale
ascend_quant f16 | scale=f16[64] | offset
ascend_quant f16 | scale=f32[1] | scale on all
ascend_quant f16 | offset=f32[1] | offset on all
ascend_quant f16 | offset=i8[1] | offset
quantize_linear f16 | dtype='u8' out=u8[2,64] | on none
quantize_linear f16 | dtype='i32' out=i32[2,64] zero_points=i32[64] | on none
quantize_linear f16 | dtype='i16' | dtype
quantize_linear f16 | out=u8[2,64] | out
quantize_linear f16 | axis=0 scales=f16[2] | on none
quantize_linear f16 | axis=-3 | axis
quantize_linear f16 | scales=f16[2] | scales
quantize_linear f16 | scales=f32[64] | scales on 310p
quantize_linear f16 | zero_points=i8[1,64] | zero_points
quantize_linear f16 | zero_points=bool[1] | zero_points
quantize_linear f16 | zero_points=f16[1] | zero_points on all
quantize_linear bf16 | zero_points=bf16[1] |
convert_weight_to_int4_pack i32[2,60] | out=... | weight
convert_weight_to_int4_pack i32 | out=i8[2,8] | out
"""
