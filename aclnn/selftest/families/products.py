"""Matrix products."""

from __future__ import annotations

from typing import Any

from aclnn.dtypes import (
    FLOAT32,
    FLOATS,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_one_dtype, in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    promoted,
    sample,
    special,
)


def addmm(input: Array, mat1: Array, mat2: Array, beta: float = 1, alpha: float = 1) -> Any:
    return alpha * (mat1 @ mat2) + (beta * input if beta else 0)


def _factor(shape: Shape, **options: Any) -> Input:
    return Input(shape, between(-1 / 4, 1), **options)


def products() -> list[Sample]:
    shapes = {
        "odd": ((3, 5, 19), (19, 37)),
        "large": ((70, 131), (131, 67)),
        "batched": ((2, 1, 5, 19), (3, 19, 7)),
        "left_vector": ((67,), (3, 67, 19)),
        "right_vector": ((37, 67), (67,)),
        "vectors": ((1031,), (1031,)),
        "outer": ((19, 1), (1, 37)),
        "of_nothing": ((3, 0), (0, 5)),
        "empty": ((0, 5), (5, 3)),
    }
    return [
        *(sample(label, input=_factor(x), other=_factor(y)) for label, (x, y) in shapes.items()),
        sample("mixed_float32", input=_factor((5, 19)), other=_factor((19, 7), dtype=FLOAT32)),
    ]


def added_products() -> list[Sample]:
    def call(label: str, addend: Input, sizes: Shape = (5, 19, 37), **options: Any) -> Sample:
        mat1, mat2 = _factor(sizes[:2]), _factor(sizes[1:])
        return sample(label, input=addend, mat1=mat1, mat2=mat2, **options)

    return [
        call("odd", Input((37,))),
        call("large", Input((70, 67)), (70, 131, 67), beta=0.5, alpha=-2),
        call("column", Input((5, 1)), alpha=0.3),
        call("rank0", Input(()), beta=3),
        call("unread", Input((5, 37), special), beta=0),
        call("float32_addend", Input((5, 37), dtype=FLOAT32)),
        call("of_nothing", Input((5,)), (3, 0, 5), beta=2),
        call("empty", Input((3,)), (0, 5, 3)),
    ]


def batched_products() -> list[Sample]:
    shapes = {
        "odd": ((3, 5, 19), (3, 19, 37)),
        "large": ((2, 70, 131), (2, 131, 67)),
        "one_matrix": ((3, 5, 19), (1, 19, 7)),
        "of_nothing": ((2, 3, 0), (2, 0, 5)),
        "empty": ((0, 2, 5), (0, 5, 3)),
    }
    return [sample(label, input=_factor(x), mat2=_factor(y)) for label, (x, y) in shapes.items()]


def added_batches() -> list[Sample]:
    def call(label: str, addend: Input, sizes: Shape = (3, 5, 19, 37), **options: Any) -> Sample:
        batch1, batch2 = _factor(sizes[:3]), _factor((sizes[0], *sizes[2:]))
        return sample(label, input=addend, batch1=batch1, batch2=batch2, **options)

    return [
        call("odd", Input((37,))),
        call("large", Input((2, 70, 67)), (2, 70, 131, 67), beta=0.5, alpha=-2),
        call("mask", Input((3, 1, 37)), alpha=0.3),
        call("unread", Input((5, 37), special), beta=0),
        call("of_nothing", Input((5,)), (2, 3, 0, 5), beta=2),
        call("empty", Input((3,)), (0, 2, 5, 3)),
    ]


def _batches(shape: Shape, left: str, right: str) -> dict[str, Input]:
    """For a row's `call`."""
    return {left: Input((3, *shape)), right: Input((3, shape[-1], 5))}


def _multiplying(label: str, left: Shape, right: Shape) -> Sample:
    return sample(label, input=Input(left), other=Input(right))


# On the 310b, float32 is refused in the `cube_math_type` that torch_npu passes.
_CHIPS = Chips("H", "listed", excluded="310b", own={"310b": "f16"})

ROWS = [
    Row(
        "matmul",
        widened(lambda input, other: input @ other),
        FLOATS,
        products(),
        {"out": promoted("input", "other")},
        tolerance=8,
        oracle=lambda input, other: torch.matmul(*in_one_dtype(input, other)),
        chips=_CHIPS,
        call=lambda shape, dtype: {"input": Input(shape), "other": Input((shape[-1], 3))},
        least_rank=None,
        gradients=[
            _multiplying("small", (2, 3, 4), (4, 5)),
            _multiplying("large", (70, 50), (50, 90)),
            _multiplying("batches", (2, 1, 3, 3, 4), (5, 3, 4, 2)),
            _multiplying("vector", (4,), (2, 4, 5)),
            _multiplying("vectors", (4,), (4,)),
        ],
        sums=True,
    ),
    Row(
        "addmm",
        widened(addmm),
        FLOATS,
        added_products(),
        {"out": promoted("input", "mat1", "mat2")},
        tolerance=8,
        oracle=lambda input, mat1, mat2, **options: torch.addmm(
            *in_one_dtype(input, mat1, mat2), **options
        ),
        chips=_CHIPS,
        call=lambda shape, dtype: {
            "input": Input((3,)),
            "mat1": Input(shape),
            "mat2": Input((shape[-1], 3)),
        },
        least_rank=None,
        gradients=[
            sample(
                "small",
                input=Input((5,)),
                mat1=Input((3, 4)),
                mat2=Input((4, 5)),
                beta=0.5,
                alpha=-1.3,
            )
        ],
        sums=True,
    ),
    Row(
        "batch_matmul",
        widened(lambda input, mat2: input @ mat2),
        FLOATS,
        batched_products(),
        {"out": promoted("input", "mat2")},
        tolerance=8,
        oracle=lambda input, mat2: torch.bmm(input, mat2.expand(len(input), -1, -1)),
        chips=_CHIPS,
        call=lambda shape, dtype: _batches(shape, "input", "mat2"),
        least_rank=None,
        gradients=[sample("small", input=Input((2, 3, 4)), mat2=Input((2, 4, 5)))],
        sums=True,
    ),
    Row(
        "baddbmm",
        widened(lambda input, batch1, batch2, **options: addmm(input, batch1, batch2, **options)),
        FLOATS,
        added_batches(),
        {"out": promoted("input", "batch1", "batch2")},
        tolerance=8,
        oracle=in_torch("baddbmm"),
        chips=_CHIPS,
        call=lambda shape, dtype: {"input": Input((5,)), **_batches(shape, "batch1", "batch2")},
        least_rank=None,
        gradients=[
            sample(
                "small",
                input=Input((3, 1)),
                batch1=Input((2, 3, 4)),
                batch2=Input((2, 4, 5)),
                beta=0.5,
                alpha=-1.3,
            )
        ],
        sums=True,
    ),
]

RULES = """
matmul f16 | input=f16[64] other=f16[64] out=f16[] |
matmul f16 | input=f16[64] other=f16[5,64,3] out=f16[5,3] |
matmul f16 | input=f16[5,1,2,64] other=f16[4,64,3] out=f16[5,4,2,3] |
matmul f16 | input=f16[5,2,64] other=f16[4,64,3] | other
matmul f16 | input=f16[2,0] other=f16[0,3] |
matmul f16 | input=f16[] | input
matmul f16 | other=f16[] | other
matmul f16 | other=f16[63] | other
matmul f16 | other=f32[64,3] |
matmul f16 | input=f16[2147483648,1] other=f16[1,2147483648] | other
addmm f16 | input=f32[2,1] beta=0.5 alpha=2 |
addmm f16 | input=f16[2] | input
addmm f16 | input=f16[1,2,3] | input
addmm f16 | input=f16[2] beta=0 | input
addmm f16 | mat1=f16[64] | mat1
addmm f16 | mat2=f16[1,64,3] | mat2
addmm f16 | mat2=f16[63,3] | mat2
batch_matmul f16 | input=f16[2,64] | input
batch_matmul f16 | mat2=f16[1,3,64,5] | mat2
batch_matmul f16 | mat2=f16[2,64,5] | mat2
batch_matmul f16 | mat2=f16[3,63,5] | mat2
batch_matmul f16 | mat2=f16[1,64,5] |
baddbmm f16 | batch1=f16[2,64] | batch1
baddbmm f16 | batch2=f16[3,63,5] | batch2
baddbmm f16 | input=f16[2,2,5] | input
baddbmm f16 | input=f16[3,2,1] |
baddbmm f16 | input=f16[] | input on all
"""
