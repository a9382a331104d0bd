"""Operators that convert, move or fill."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOAT32,
    FLOATS,
    INT8,
    DType,
    as_dtype,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, saturating_cast
from aclnn.selftest.references import rounded, widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    moderate,
    promoted,
    requested,
    sample,
    special,
    wrapping,
)
from aclnn.selftest.samples import (
    ODD,
    SMALL,
    elementwise,
    variants,
)


def cast(input: Array, dtype: str) -> Array:
    target = as_dtype(dtype)
    return input if target.is_float else rounded(input, target)


def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    return np.concatenate([each for each in tensors if each.shape != (0,)] or tensors, dim)


def split_with_size(input: Array, sizes: Shape, dim: int = 0) -> list[Array]:
    return np.split(input, np.cumsum(sizes)[:-1], dim)


def casts() -> list[Sample]:
    return [
        *variants(elementwise(input=wrapping), "to_float32", dtype="float32"),
        *(sample(f"to_{each}", input=Input(ODD, between(-300, 300)), dtype=each) for each in ALL),
        *(
            sample(f"special_to_{each}", FLOATS, input=Input(ODD, special), dtype=each)
            for each in ("bool", "int32", "int64", "float16", "bfloat16")
        ),
    ]


def joins() -> list[Sample]:
    def call(label: str, dim: int, *shapes: Shape) -> Sample:
        return sample(label, tensors=[Input(shape, wrapping) for shape in shapes], dim=dim)

    return [
        call("odd", -1, ODD, (3, 5, 1), (3, 5, 18)),
        call("rows", 0, (3, 67), (4, 67)),
        call("equal", 1, ODD, ODD),
        call("single", 0, ODD),
        call("many", 1, *((2, 1 + index % 3) for index in range(20))),
        call("skipped", 1, (0,), (3, 4), (3, 0), (3, 5)),
        call("empty", 1, (0, 2), (0, 3)),
        sample("mixed_int8", tensors=[Input((3, 67)), Input((2, 67), dtype=INT8)]),
    ]


def splits() -> list[Sample]:
    return [
        sample("odd", input=Input(ODD, wrapping), sizes=(17, 1, 49), dim=-1),
        sample("rows", input=Input((7, 67), wrapping), sizes=(3, 0, 4)),
        sample("equal", input=Input((3, 6, 19), wrapping), sizes=(2, 2, 2), dim=1),
        sample("whole", input=Input((67,), wrapping), sizes=(67,)),
        sample("empty", input=Input((0, 5)), sizes=(2, 3), dim=1),
    ]


def permutations() -> list[Sample]:
    orders = {
        "odd": (ODD, (2, 0, 1)),
        "matrix": ((131, 70), (-1, 0)),
        "rows": (ODD, (1, 0, 2)),
        "rank8": ((2, 3, 1, 2, 3, 2, 1, 3), (7, 2, 4, 0, 6, 1, 5, 3)),
        "empty": ((2, 0, 3), (1, 2, 0)),
        "rank0": ((), ()),
    }
    return [
        sample(label, input=Input(shape, wrapping), dims=dims)
        for label, (shape, dims) in orders.items()
    ]


def reshapes() -> list[Sample]:
    shapes = {
        "odd": (ODD, (67, 15)),
        "inferred": ((6, 35), (5, -1, 2)),
        "empty": ((2, 0, 3), (0, 7)),
        "rank0": ((1, 1), ()),
    }
    return [
        sample(label, input=Input(old, wrapping), shape=new) for label, (old, new) in shapes.items()
    ]


def copies() -> list[Sample]:
    return [
        *elementwise(out=moderate, src=wrapping),
        sample("broadcast", out=Input(ODD), src=Input((5, 1), wrapping)),
        sample("from_float32", out=Input(ODD), src=Input(ODD, between(-300, 300), FLOAT32)),
    ]


def fills() -> list[Sample]:
    return [
        *variants(elementwise(out=moderate), "int", value=7),
        sample("float", out=Input(ODD), value=8.88),
        sample("bool", out=Input(ODD), value=True),
    ]


def _torch_copy(out: Any, src: Any) -> Any:
    return saturating_cast(src, str(out.dtype).removeprefix("torch.")).expand_as(out)


def _halving(shape: Shape, dtype: DType) -> Arguments:
    whole = Input((*shape[:-1], 2 * shape[-1]) if shape else ())
    return {"input": whole, "sizes": shape[-1:] * 2, "dim": -1}


ROWS = [
    Row(
        "cast",
        widened(cast),
        ALL,
        casts(),
        {"out": requested},
        tolerance=1,
        oracle=saturating_cast,
        chips=Chips("all", excluded="310b"),
        call=lambda shape, dtype: {"input": Input(shape), "dtype": dtype},
        gradients=[sample("small", input=SMALL, dtype="float64")],
    ),
    Row(
        "cat",
        widened(cat),
        ALL,
        joins(),
        {"out": promoted("tensors")},
        tolerance=0,
        oracle=in_torch("cat"),
        chips=Chips("all", "cast", excluded="310b"),
        call=lambda shape, dtype: {"tensors": [Input(shape)] * 2, "dim": -1},
        least_rank=1,
        gradients=[sample("small", tensors=[Input((3, n)) for n in (2, 0, 5)], dim=1)],
    ),
    Row(
        "split_with_size",
        widened(split_with_size),
        ALL,
        splits(),
        tolerance=0,
        oracle=lambda input, sizes, dim=0: input.split_with_sizes(sizes, dim),
        chips=Chips("all", excluded="310p 310b"),
        call=_halving,
        least_rank=1,
        gradients=[sample("small", input=SMALL, sizes=(1, 0, 5), dim=1)],
    ),
    Row(
        "permute",
        widened(lambda input, dims: input.transpose(dims)),
        ALL,
        permutations(),
        tolerance=0,
        oracle=in_torch("permute"),
        chips=Chips("all", "same", excluded="310p 310b"),
        call=lambda shape, dtype: {"input": Input(shape), "dims": tuple(range(len(shape)))},
        gradients=[sample("small", input=Input((2, 3, 4)), dims=(2, 0, -2))],
    ),
    Row(
        "reshape",
        widened(lambda input, shape: input.reshape(shape)),
        ALL,
        reshapes(),
        tolerance=0,
        oracle=in_torch("reshape"),
        chips=Chips("all", "same"),
        call=lambda shape, dtype: {"input": Input(shape), "shape": shape},
        gradients=[sample("small", input=SMALL, shape=(2, -1))],
    ),
    Row(
        "inplace_copy",
        widened(lambda out, src: np.broadcast_to(src, out.shape)),
        ALL,
        copies(),
        {"out": promoted("out")},
        tolerance=0,
        oracle=_torch_copy,
        chips=Chips("all", own={"old": "all"}),
        gradients=[],
    ),
    Row(
        "inplace_fill_scalar",
        widened(lambda out, value: np.full(out.shape, value)),
        ALL,
        fills(),
        {"out": promoted("out")},
        tolerance=0,
        oracle=lambda out, value: out.fill_(value),
        chips=Chips("all", excluded="310b"),
        gradients=[],
    ),
]

RULES = """
cast f16 | dtype='f32' | out
cat f16 | tensors=[] | tensors
cat f16 | tensors=[f16[0],i64[2,28],f16[2,100]] |
cat f16 | tensors=[f16[2,64],f16[1,64]] | tensors[1]
cat f16 | tensors=[f16[2,64],f16[64]] | tensors[1]
cat i32 | tensors=[i32[2,64],f16[2,64]] | out
split_with_size f16 | sizes=[64,63] | sizes
split_with_size f16 | sizes=[129,-1] | sizes
split_with_size f16 | sizes=[64,64,0] | out
split_with_size f16 | dim=2 | dim
split_with_size f16 | out=[f32[2,64],f16[2,64]] |
split_with_size f16 | out=[f16[2,64],i32[2,64]] | out[1]
permute f16 | dims=[0] | dims
permute f16 | dims=[1,-1] | dims
permute f16 | dims=[-1,0] out=f16[64,2] |
reshape f16 | shape=[-1,64] |
reshape f16 | shape=[-1,-1] | shape
reshape f16 | shape=[-2,-64] | shape
reshape f16 | shape=[3,-1] | shape
inplace_copy f16 | src=i64[64] |
inplace_copy f16 | src=f16[1,2,64] | src
inplace_fill_scalar i8 | value=8.88 |
"""
