"""Reading the elements that indices name, and padding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOAT32,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    DType,
)
from aclnn.layout import Shape
from aclnn.selftest.indices import (
    brackets,
    brackets_call,
    elements,
    elements_call,
    slices,
    slices_call,
    with_whole_axes,
)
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


def embedding_dense_backward(
    grad_out: Array,
    indices: Array,
    num_weights: int,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
) -> Array:
    sums = np.zeros((num_weights, grad_out.shape[-1]))
    for row in set(indices.flat) - {padding_idx}:
        terms = grad_out[indices == row]
        sums[row] = terms.mean(0) if scale_grad_by_freq else terms.sum(0)
    return sums


def _torch_embedding_backward(
    grad_out: Any,
    indices: Any,
    num_weights: int,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
) -> Any:
    options = num_weights, padding_idx, scale_grad_by_freq
    return torch.ops.aten.embedding_dense_backward(grad_out, indices, *options)


def _summed_rows(rows: int, grad: Shape, dtype: DType = INT64, **options: Any) -> Arguments:
    indices = Input(grad[:-1], between(0, rows - 1), dtype)
    return {"grad_out": Input(grad), "indices": indices, "num_weights": rows, **options}


def gather(input: Array, dim: int, index: Array) -> Array:
    where: list[Any] = [*np.indices(index.shape or (1,))]
    where[dim] = np.atleast_1d(index)
    return np.asarray(np.atleast_1d(input)[tuple(where)]).reshape(index.shape)


def one_hot(
    input: Array, num_classes: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1
) -> Any:
    table = np.where(np.eye(num_classes, dtype=bool), on_value, off_value)
    return np.moveaxis(table[input.astype(np.int64)], -1, axis)


def _torch_one_hot(
    input: Any, num_classes: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1
) -> Any:
    is_on = torch.nn.functional.one_hot(input.long(), num_classes).movedim(-1, axis) == 1
    return torch.where(is_on, on_value, off_value)


def _classes(shape: Shape, count: int, **options: Any) -> Arguments:
    return {"input": Input(shape, between(0, count - 1)), "num_classes": count, **options}


_VALUE = Input((), dtype=FLOAT32)

ROWS = [
    Row(
        "embedding_dense_backward",
        widened(embedding_dense_backward),
        FLOATS,
        [
            Sample("odd", _summed_rows(11, (3, 9, 67))),
            Sample("tall", _summed_rows(300, (41, 40), INT32, padding_idx=7)),
            Sample("frequency", _summed_rows(4, (70, 3), padding_idx=0, scale_grad_by_freq=True)),
            Sample("empty", _summed_rows(5, (0, 3))),
        ],
        {"out": promoted("grad_out")},
        tolerance=8,
        oracle=_torch_embedding_backward,
        smooth_oracle=lambda grad_out, indices, num_weights: torch.zeros(
            num_weights, grad_out.shape[-1], dtype=grad_out.dtype
        ).index_add(0, indices, grad_out),
        chips=Chips("H", "same", excluded="310p 310b"),
        call=lambda shape, dtype: _summed_rows(5, shape),
        least_rank=None,
        gradients=[Sample("small", _summed_rows(5, (9, 3)))],
        shares_schedules=True,
    ),
    Row(
        "gather",
        widened(gather),
        ALL,
        [Sample(name, each) for name, each in elements().items()],
        tolerance=0,
        oracle=in_torch("gather"),
        chips=Chips("all", "same", excluded="old 950"),
        call=lambda shape, dtype: elements_call(shape),
        gradients=[Sample("small", elements()["middle"])],
    ),
    Row(
        "index_select",
        widened(lambda input, dim, index: input.take(np.atleast_1d(index), dim)),
        ALL,
        [Sample(name, each) for name, each in slices().items()],
        tolerance=0,
        oracle=in_torch("index_select"),
        chips=Chips("all", "same", excluded="310b"),
        call=lambda shape, dtype: slices_call(shape),
        least_rank=1,
        gradients=[Sample("small", slices()["middle"])],
        shares_schedules=True,
    ),
    Row(
        "index",
        widened(lambda input, indices: input[with_whole_axes(indices)]),
        ALL,
        [Sample(name, each) for name, (each, _) in brackets().items()],
        tolerance=0,
        oracle=lambda input, indices: input[with_whole_axes(indices)],
        chips=Chips("all", "same"),
        call=brackets_call,
        least_rank=1,
        gradients=[Sample("small", brackets()["apart"][0])],
        shares_schedules=True,
    ),
    Row(
        "one_hot",
        widened(one_hot),
        (UINT8, INT8, INT16, INT32, INT64),
        [
            Sample("odd", _classes((3, 5), 67)),
            Sample("first", _classes((37,), 5, on_value=_VALUE, off_value=_VALUE, axis=0)),
            Sample("numbers", _classes((), 3, on_value=0.75, off_value=0.125)),
            Sample("empty", _classes((0,), 3)),
        ],
        {"out": lambda arguments: FLOAT32 if "on_value" in arguments else INT64},
        tolerance=0,
        oracle=_torch_one_hot,
        chips=Chips("u8 i32 i64", excluded="310b", own={"A2": "i32 i64"}),
        call=lambda shape, dtype: _classes(shape, 3),
        least_rank=None,
        gradients=[],
        shares_schedules=True,
    ),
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
embedding_dense_backward f16 | indices=i64[3] | indices
embedding_dense_backward f16 | num_weights=-1 | num_weights
gather index_select f16 | dim=2 | dim
gather index_select f16 | index=f32[2] | index
gather f16 | index=i32[3,1] out=... | index
gather f16 | index=i32[2] out=... | index
gather f16 | index=i32[1,100] out=f16[1,100] |
index_select f16 | index=i32[1,1] out=... | index
index f16 | indices=[None,i32[5,1]] out=f16[2,5,1] |
index f16 | indices=[None,None] | indices
index f16 | indices=[i32[1]]*3 | indices
index f16 | indices=[bool[2]] | indices
index f16 | indices=[i32[2],i32[3]] | indices[1]
one_hot i32 | num_classes=-1 | num_classes
one_hot i32 | axis=3 | axis
one_hot i32 | on_value=f32[2] | on_value
one_hot i32 | out=f16[2,64,3] |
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
