"""Counting, reordering, repeating and padding with a tensor's own elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, FLOAT32, INT32, INT64, NUMBERS, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    among,
    promoted,
    requested,
    sample,
    wrapping,
)
from aclnn.selftest.samples import ODD, SMALL

_ODD, _EMPTY = Input(ODD, wrapping), Input((2, 0, 3))


def arange(start: float, end: float | None = None, step: float = 1, dtype: Any = None) -> Array:
    start, end = (0, start) if end is None else (start, end)
    return start + step * np.arange(np.ceil((end - start) / step), dtype=type(step))


def _torch_arange(start: float, end: Any = None, step: float = 1, dtype: Any = None) -> Any:
    bounds = (start,) if end is None else (start, end, step)
    return torch.arange(*bounds, dtype=getattr(torch, str(dtype)))


def roll(input: Array, shifts: Any, dims: Any = None) -> Array:
    return np.roll(input, shifts, dims)


def repeat_interleave(input: Array, repeats: Any, dim: Any = None, output_size: Any = None) -> Any:
    return np.repeat(input, repeats, dim)


def _counts(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """As many of 0, 1, 2 and 5, in any order."""
    return random.permutation([0, 1, 2, 5] * (shape[0] // 4))


def pixel_shuffle(input: Array, upscale_factor: int) -> Array:
    *outer, channels, height, width = input.shape
    r = upscale_factor
    out = np.empty((*outer, channels // r**2, height * r, width * r), input.dtype)
    for row, column in itertools.product(range(r), repeat=2):
        out[..., row::r, column::r] = input[..., row * r + column :: r * r, :, :]
    return out


def _triangle(name: str, excluded: str) -> Row:
    return Row(
        name,
        widened(lambda input, diagonal=0: getattr(np, name)(input, max(diagonal, -99))),
        ALL,
        [
            sample("odd", input=_ODD, diagonal=30),
            sample("tall", input=Input((40, 9))),
            sample("far", input=SMALL, diagonal=-(2**62)),
            sample("empty", input=_EMPTY),
        ],
        tolerance=0,
        oracle=in_torch(name),
        chips=Chips("all", "same", excluded=excluded),
        call=lambda shape, dtype: {"input": Input(shape)},
        least_rank=2,
        gradients=[sample("small", input=SMALL, diagonal=1)],
        shares_schedules=True,
    )


def _border_pad(kind: str, rank: int, chips: Chips) -> Row:
    def reference(input: Array, padding: Shape) -> Array:
        for axis, before, after in zip(range(-1, -4, -1), padding[::2], padding[1::2]):
            last = input.shape[axis] - 1
            cells = np.arange(-before, last + 1 + after)
            cells = last - abs(last - abs(cells)) if kind == "reflection" else cells.clip(0, last)
            input = input.take(cells, axis)
        return input

    def call(shape: Shape, dtype: DType) -> Arguments:
        return {"input": Input((*shape[:-1], *[2] * rank, shape[-1])), "padding": (1, 0) * rank}

    small, name = Input((2, *[4] * rank)), f"{kind}_pad{rank}d"
    odd = Input((2, *(3, 4, 5, 37)[-rank - 1 :]))
    cropping = sample("crop", input=small, padding=(-1, 3, 2, -2, 0, 1)[: 2 * rank])
    return Row(
        name,
        widened(reference),
        ALL,
        [sample("odd", input=odd, padding=(19, 2, 1, 0, 0, 3)[: 2 * rank]), cropping],
        tolerance=0,
        oracle=lambda input, padding: getattr(torch.ops.aten, name)(input, padding),
        chips=chips,
        call=call,
        shares_schedules=True,
        least_rank=None,
        gradients=[cropping]
        if rank < 3
        else [sample("small", input=small, padding=(0, 0, 0, 0, 1, 2))],
    )


_REPLICATION = Chips("H f64 I", "same", excluded="310b", own={"950": "all"})

ROWS = [
    Row(
        "arange",
        arange,
        NUMBERS,
        [
            *(
                sample(f"{each}", [each], start=3, end=100, step=3, dtype=str(each))
                for each in NUMBERS
            ),
            sample("fractions", [FLOAT32], start=2.5, end=-40.1, step=-0.3, dtype="float32"),
            sample("up_to", [INT64], start=70_001, dtype="int64"),
            sample("empty", [INT32], start=5, end=5, dtype="int32"),
        ],
        {"out": requested},
        oracle=_torch_arange,
        chips=Chips("H f64 i32 i64", excluded="310b"),
        call=lambda shape, dtype: {"start": shape[0] * 3, "dtype": str(dtype)},
        least_rank=None,
        gradients=[],
        shares_schedules=True,
    ),
    Row(
        "stack",
        widened(lambda tensors, dim=0: np.stack(tensors, dim)),
        ALL,
        [
            sample("odd", tensors=[_ODD] * 3, dim=1),
            sample("last", tensors=[SMALL, Input((3, 6), dtype=INT32)], dim=-1),
            sample("empty", tensors=[_EMPTY] * 2),
        ],
        {"out": promoted("tensors")},
        tolerance=0,
        oracle=in_torch("stack"),
        chips=Chips("all", "cast", excluded="310b"),
        least_rank=None,
        gradients=[sample("small", tensors=[SMALL] * 2, dim=1)],
        shares_schedules=True,
    ),
    Row(
        "flip",
        widened(lambda input, dims: np.flip(input, dims)),
        ALL,
        [
            sample("odd", input=_ODD, dims=(-1,)),
            sample("outer", input=_ODD, dims=(1, 0)),
            sample("empty", input=_EMPTY, dims=(1,)),
        ],
        tolerance=0,
        oracle=in_torch("flip"),
        chips=Chips("all", "same", excluded="old", min_rank=1),
        gradients=[sample("small", input=SMALL, dims=(0, 1))],
    ),
    Row(
        "roll",
        widened(roll),
        ALL,
        [
            sample("odd", input=_ODD, shifts=(100,)),
            sample("axes", input=_ODD, shifts=(-20, 7, 1), dims=(-1, 1, 2)),
            sample("empty", input=_EMPTY, shifts=(1,), dims=(1,)),
        ],
        tolerance=0,
        oracle=in_torch("roll"),
        chips=Chips(
            "H I bool", "same", excluded="310b", own={"310p": "f16 f32 i8 u8 i32 i64 bool"}
        ),
        gradients=[sample("small", input=SMALL, shifts=(1, -2), dims=(0, 1))],
        shares_schedules=True,
    ),
    Row(
        "repeat",
        widened(lambda input, repeats: np.tile(input, repeats)),
        ALL,
        [
            sample("odd", input=_ODD, repeats=(2, 1, 3, 2)),
            sample("empty", input=SMALL, repeats=(0, 2)),
        ],
        tolerance=0,
        oracle=lambda input, repeats: input.repeat(repeats),
        chips=Chips("all", "same", excluded="310b"),
        call=lambda shape, dtype: {"input": Input(shape), "repeats": (2,) * len(shape)},
        gradients=[sample("small", input=SMALL, repeats=(2, 1, 3))],
        shares_schedules=True,
    ),
    Row(
        "repeat_interleave",
        widened(repeat_interleave),
        ALL,
        [
            sample("odd", input=_ODD, repeats=2, dim=-1),
            sample("heads", input=_ODD, repeats=4, dim=1),
            sample("flat", input=SMALL, repeats=3),
            sample(
                "counts",
                input=Input((8, 19)),
                repeats=Input((8,), _counts, INT64),
                dim=0,
                output_size=16,
            ),
            sample("one_count", input=SMALL, repeats=Input((), among(2), INT32), output_size=36),
            sample("empty", input=SMALL, repeats=0, dim=1),
        ],
        tolerance=0,
        oracle=in_torch("repeat_interleave"),
        chips=Chips("H I bool", "same", excluded="old"),
        gradients=[
            sample("small", input=SMALL, repeats=3, dim=1),
            sample(
                "counts",
                input=Input((3, 4)),
                repeats=Input((4,), _counts, INT64),
                dim=1,
                output_size=8,
            ),
        ],
        shares_schedules=True,
    ),
    _triangle("tril", "310p 310b"),
    _triangle("triu", "310b"),
    _border_pad("reflection", 1, Chips("all", "same", excluded="310b")),
    _border_pad("reflection", 2, Chips("all", "same", excluded="310b")),
    _border_pad("reflection", 3, Chips("all", "same", excluded="310p 310b")),
    *(_border_pad("replication", rank, _REPLICATION) for rank in (1, 2, 3)),
    Row(
        "pixel_shuffle",
        widened(pixel_shuffle),
        ALL,
        [
            sample("odd", input=Input((2, 12, 5, 37), wrapping), upscale_factor=2),
            sample("threefold", input=Input((9, 2, 19)), upscale_factor=3),
            sample("empty", input=Input((0, 4, 2, 2)), upscale_factor=2),
        ],
        tolerance=0,
        oracle=in_torch("pixel_shuffle"),
        chips=Chips("all", "same"),
        call=lambda shape, dtype: {"input": Input((*shape, 2, 3)), "upscale_factor": 2},
        least_rank=None,
        gradients=[sample("small", input=Input((8, 2, 3)), upscale_factor=2)],
    ),
]

RULES = """
arange f32 | step=0 | step
arange f32 | step=-1 | step
arange f32 | start=float('inf') | end
arange f32 | start=1e30 | end
arange i32 | step=0.5 | step
arange f32 | out=f16[6] | out
stack f16 | tensors=[] | tensors
stack f16 | tensors=[f16[2],f16[3]] | tensors[1]
stack f16 | dim=3 | dim
stack f16 | tensors=[f16[1,1,1,1,1,1,1]] out=... |
stack f16 | tensors=[f16[1,1,1,1,1,1,1,1]] out=... | out on all
flip f16 | dims=[1,-1] | dims
roll f16 | shifts=[1,2] | shifts
roll f16 | dims=[2] | dims
repeat f16 | repeats=[2] | repeats
repeat f16 | repeats=[-1,2] | repeats
repeat f16 | repeats=[2**40,2**40] | repeats
repeat_interleave f16 | repeats=-1 | repeats
repeat_interleave f16 | repeats=2.0 | repeats
repeat_interleave f16 | output_size=64 | output_size
repeat_interleave f16 | repeats=i64[64] | output_size
repeat_interleave f16 | repeats=i64[3] output_size=128 | repeats
reflection_pad1d f16 | padding=[64,0] | padding
replication_pad1d f16 | padding=[64,0] out=... |
reflection_pad1d replication_pad1d f16 | padding=[-32,-32] | padding
reflection_pad2d replication_pad3d f16 | padding=[1,1] | padding
reflection_pad2d replication_pad2d f16 | input=f16[4,4] | input
pixel_shuffle f16 | upscale_factor=3 | upscale_factor
pixel_shuffle f16 | upscale_factor=0 | upscale_factor
"""
