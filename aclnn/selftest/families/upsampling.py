"""Resizing. Each reference multiplies by a matrix for each axis, or by its transpose."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aclnn.dtypes import FLOATS, UINT8, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import wide
from aclnn.selftest.rows import Arguments, Array, Chips, Input, Row, Sample, promoted
from aclnn.selftest.samples import MOSTLY_POSITIVE


def _matrix(kind: str, extent: int, size: int, scale: float | None, aligned: bool) -> Array:
    """How much each cell of the result takes of each cell of the input."""
    step, matrix = 1 / scale if scale else extent / size, np.zeros((size, extent))
    for cell in range(size):
        if kind == "nearest":
            matrix[cell, min(int(np.float32(cell) * np.float32(step)), extent - 1)] = 1
            continue
        place = cell * (extent - 1) / max(size - 1, 1) if aligned else (cell + 0.5) * step - 0.5
        distances = abs(np.arange(extent) - np.clip(place, 0, extent - 1))
        matrix[cell] = np.maximum(1 - distances, 0)
    return matrix


def _resized(kind: str, x: Array, extents: Shape, transposes: bool, options: Arguments) -> Array:
    rank, aligned = len(extents), options.get("align_corners", False)
    scales = [options.get(key) for key in _scale_names(rank)]
    for axis, extent, size, scale in zip(range(-rank, 0), extents, options["output_size"], scales):
        matrix = _matrix(kind, extent, size, scale, aligned)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ (matrix if transposes else matrix.T), -1, axis)
    return x


def _scale_names(rank: int) -> tuple[str, ...]:
    return ("scales",) if rank == 1 else ("scales_h", "scales_w")


def _rows(kind: str, rank: int, forward: Chips, backward: Chips) -> list[Row]:
    name, is_linear = f"upsample_{kind}{rank}d", kind != "nearest"

    def resize(extents: Shape, sizes: Shape, batch: int = 2, /, **options: Any) -> Arguments:
        x = Input((batch, 3, *extents[-rank:]), MOSTLY_POSITIVE)
        return {"input": x, "output_size": sizes[-rank:], **options}

    def undone(call: Arguments) -> Arguments:
        (_, x), *rest = call.items()
        grad = Input((*x.shape[:2], *call["output_size"]), MOSTLY_POSITIVE)
        return {"grad_out": grad, "input_size": x.shape, **dict(rest)}

    def call(shape: Shape, dtype: DType) -> Arguments:
        return resize((2, shape[-1]), (3, 100), math.prod(shape[:-1]))

    def oracle(op: str, *leading: Any, align_corners: bool = False, **scales: float) -> Any:
        return getattr(torch.ops.aten, op)(*leading, *[align_corners] * is_linear, **scales)

    calls = {
        "odd": resize((5, 37), (10, 74)),
        "ragged": resize((7, 19), (4, 45), **{"align_corners": True} if is_linear else {}),
        "scaled": resize((3, 21), (8, 9), **dict(zip(_scale_names(rank)[::-1], (0.45, 2.75)))),
        "empty": resize((2, 2), (3, 6), 0),
    }
    small = {"whole": resize((2, 3), (2, 9), 1), "ragged": resize((3, 5), (7, 4), 1)}
    return [
        Row(
            name,
            lambda input, **rest: _resized(kind, wide(input), input.shape[2:], False, rest),
            FLOATS if is_linear else (UINT8, *FLOATS),
            [Sample(*each) for each in calls.items()],
            tolerance=16 * is_linear,
            oracle=lambda input, output_size, **rest: oracle(name, input, output_size, **rest),
            chips=forward,
            call=call,
            least_rank=None,
            gradients=[Sample(*each) for each in small.items()],
            shares_schedules=rank == 1,
        ),
        Row(
            f"{name}_backward",
            lambda grad_out, input_size, **rest: _resized(
                kind, wide(grad_out), input_size[2:], True, rest
            ),
            FLOATS,
            [Sample(label, undone(each)) for label, each in calls.items()],
            {"out": promoted("grad_out")},
            tolerance=16,
            oracle=lambda grad_out, output_size, input_size, **rest: oracle(
                f"{name}_backward", grad_out, output_size, input_size, **rest
            ),
            chips=backward,
            call=lambda shape, dtype: undone(call(shape, dtype)),
            least_rank=None,
            gradients=[Sample("ragged", undone(small["ragged"]))],
            sums=True,
            shares_schedules=rank == 1,
        ),
    ]


_LINEAR = Chips("H", "same", excluded="310p 310b")

ROWS = [
    *_rows(
        "nearest",
        1,
        Chips("H f64 u8", "same", excluded="310b"),
        Chips("H f64", "same", excluded="310b", own={"910 310p": "f16"}),
    ),
    *_rows(
        "nearest",
        2,
        Chips("H f64 u8", "same", excluded="310b", own={"910 310p": "f16 f64 u8"}),
        Chips("H", "same", excluded="310b", own={"910 310p": "f16"}),
    ),
    *_rows("linear", 1, _LINEAR, _LINEAR),
    *_rows(
        "bilinear", 2, Chips("H f64", "same", excluded="310b"), Chips("H", "same", excluded="310b")
    ),
]

RULES = """
upsample_nearest1d upsample_linear1d f16 | input=f16[2,64] | input
upsample_nearest2d upsample_bilinear2d f16 | input=f16[2,3,0,64] | input
upsample_nearest2d upsample_bilinear2d f16 | output_size=[0,4] | output_size
upsample_nearest2d upsample_bilinear2d f16 | output_size=2**40 | output_size
upsample_nearest1d upsample_linear1d f16 | scales=float('nan') | scales
upsample_nearest1d upsample_linear1d f16 | scales=-1 |
upsample_nearest2d_backward upsample_bilinear2d_backward f16 | input_size=[2,64] | input_size
upsample_nearest1d_backward upsample_linear1d_backward f16 | output_size=99 | grad_out
"""
