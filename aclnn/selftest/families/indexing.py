"""Looking rows up, and padding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOATS,
    INT32,
    INT64,
    DType,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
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
    ODD,
    SMALL,
)


def constant_pad_nd(input: Array, pad: Shape, value: float = 0) -> Array:
    for axis, before, after in zip(reversed(range(input.ndim)), pad[::2], pad[1::2]):
        widths = [(0, 0)] * input.ndim
        widths[axis] = max(before, 0), max(after, 0)
        input = np.pad(input, widths, constant_values=value)
        input = input.take(np.arange(max(-before, 0), input.shape[axis] + min(after, 0)), axis)
    return input


def lookups() -> list[Sample]:
    def call(label: str, table: Shape, indices: Shape, dtype: Any = INT64) -> Sample:
        rows = Input(indices, between(0, table[0] - 1), dtype)
        return sample(label, weight=Input(table, wrapping), indices=rows)

    return [
        call("odd", (11, 67), (3, 5)),
        call("int32", (300, 128), (41,), INT32),
        call("one_column", (50, 1), ODD),
        call("rank0", (11, 5), ()),
        call("empty", (11, 5), (2, 0)),
        call("no_columns", (11, 0), (4,)),
    ]


def paddings() -> list[Sample]:
    tensor = Input(ODD, wrapping)
    return [
        sample("odd", input=tensor, pad=(2, 19, 1, 0), value=3),
        sample("every_axis", input=tensor, pad=(0, 1, 0, 0, 2, 1)),
        sample("crop", input=tensor, pad=(-3, -1, 0, -2)),
        sample("shift", input=tensor, pad=(5, -5, -1, 2), value=1),
        sample("nothing", input=tensor, pad=()),
        sample("infinite", FLOATS, input=tensor, pad=(1, 1), value=-math.inf),
        sample("of_empty", input=Input((2, 0)), pad=(1, 2), value=1),
        sample("empty", input=Input((0, 3)), pad=(1, 1)),
    ]


def _rows_of(table: Shape, indices: Shape, dtype: DType = INT64) -> Arguments:
    return {"weight": Input(table), "indices": Input(indices, between(0, 4), dtype)}


ROWS = [
    Row(
        "constant_pad_nd",
        widened(constant_pad_nd),
        ALL,
        paddings(),
        tolerance=0,
        oracle=in_torch("constant_pad_nd"),
        chips=Chips("all", "same", excluded="310b"),
        call=lambda shape, dtype: {"input": Input(shape), "pad": (1, -1) if shape else ()},
        gradients=[
            sample("small", input=SMALL, pad=(2, -1, 0, 3), value=1.5),
            sample("crop", input=SMALL, pad=(-2, -1)),
            sample("all", input=SMALL, pad=(-6, 2)),
        ],
    ),
    Row(
        "embedding",
        widened(lambda weight, indices: weight[indices]),
        ALL,
        lookups(),
        {"out": promoted("weight")},
        tolerance=0,
        oracle=lambda weight, indices: torch.nn.functional.embedding(indices, weight),
        chips=Chips("all", "same"),
        call=lambda shape, dtype: _rows_of((shape[-1], 3), shape[:-1]),
        least_rank=None,
        gradients=[
            Sample("small", _rows_of((5, 3), (7, 11))),
            Sample("tall", _rows_of((300, 24), (7, 11), INT32)),
        ],
    ),
]

RULES = """
embedding f16 | indices=i32[] out=f16[3] |
embedding f16 | indices=i16[2] | indices
embedding f16 | indices=f16[2] | indices
embedding f16 | weight=f16[64] | weight
embedding f16 | weight=f16[64,3,1] | weight
constant_pad_nd f16 | pad=[-64,0] out=f16[2,0] |
constant_pad_nd f16 | pad=[-65,1] out=f16[2,0] |
constant_pad_nd f16 | pad=[-64,-1] | pad
constant_pad_nd f16 | pad=[1] | pad
constant_pad_nd f16 | pad=[0]*6 | pad
constant_pad_nd f16 | pad=[2**62,2**62] | pad
constant_pad_nd f16 | pad=[2**63-1,1-2**63] |
"""
