"""Sorting, selecting, searching and counting."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, FLOATS, INT32, INT64, NUMBERS, DType
from aclnn.layout import Shape
from aclnn.selftest.families.reductions import index
from aclnn.selftest.oracles import torch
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
    special,
    ties,
    wrapping,
)
from aclnn.selftest.samples import ODD, SMALL


def sort(input: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    x = np.atleast_1d(input)
    # Each element's rank among the distinct values, which can be negated whatever the dtype.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if descending else ranks, dim, kind="stable")
    return np.take_along_axis(x, order, dim).reshape(input.shape), order.reshape(input.shape)


def topk(input: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return [each.take(range(k), dim) if input.ndim else each for each in sort(input, dim, largest)]


def searchsorted(
    sorted_sequence: Array, input: Any, right: bool = False, sorter: Any = None, **_: Any
) -> Any:
    """It counts what comes earlier, so the order does not matter. NaN comes after everything."""
    x = np.asarray(input)[..., None]
    rows = sorted_sequence[..., None, :] if sorted_sequence.ndim > 1 else sorted_sequence
    return (~(rows > x if right else rows >= x)).sum(-1)


def histc(input: Array, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max and input.size:
        min, max = input.min(), input.max()
    low, high = (min - 1, max + 1) if min == max else (min, max)
    inside = input[(input >= low) & (input <= high)]
    chosen = np.minimum((inside - low) * bins // (high - low), bins - 1)
    return np.bincount(chosen.astype(np.int64), minlength=bins)


def _torch_sort(input: Any, stable: Any = False, **options: Any) -> Any:
    return torch.sort(input, stable=True, **options)


def _torch_topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> Any:
    """PyTorch's own leaves the order of ties open."""
    results = _torch_sort(input, dim=dim, descending=largest)
    return [each.narrow(dim, 0, k) if input.dim() else each for each in results]


def _orders(**options: Any) -> list[Sample]:
    return [
        sample("odd", input=Input(ODD, wrapping), **options),
        sample("ties", input=Input((37, 70), ties), dim=0, **options),
        sample("short", input=Input((41, 3), ties), **options),
        sample("long", input=Input((2, 4500), wrapping), **options),
        sample("special", FLOATS, input=Input((9, 40), special), **options),
        sample("empty", input=Input((0, 6)), **options),
    ]


def _sorts() -> list[Sample]:
    return [
        *_orders(),
        sample("special_descending", FLOATS, input=Input((9, 40), special), descending=True),
        sample("descending", input=Input(ODD, wrapping), dim=1, descending=True),
        sample("single", input=Input((5, 1))),
        sample("rank0", input=Input(())),
    ]


def _ascending(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    return np.sort(between(0, 9)(random, shape, dtype).round(), -1) if shape else np.zeros(())


def _descending(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    return _ascending(random, shape, dtype)[..., ::-1]


def _from_the_end(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    return np.broadcast_to(np.arange(shape[-1])[::-1], shape)


def _searches() -> list[Sample]:
    def call(label: str, row: Shape, shape: Shape, **options: Any) -> Sample:
        tensors = {"sorted_sequence": Input(row, _ascending), "input": Input(shape, _on_a_grid)}
        return Sample(label, tensors | options)

    turned = {
        "sorted_sequence": Input((4, 11), _descending),
        "sorter": Input((4, 11), _from_the_end, INT64),
    }
    return [
        call("odd", (3, 5, 19), ODD),
        call("one_row", (64,), ODD, right=True),
        call("full", (7,), (41,), out_int32=True),
        call("number", (9,), (), input=2.5),
        call("sorter", (4, 11), (4, 30), **turned),
        call("of_nothing", (0,), (5,)),
        call("empty", (5,), (0, 3)),
        sample(
            "special", FLOATS, sorted_sequence=Input((6,), _ascending), input=Input(ODD, special)
        ),
    ]


def _on_a_grid(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Halves, of which arithmetic in any dtype puts none on the wrong side of an edge."""
    return np.asarray(np.round(2 * between(-1, 10)(random, shape, dtype)) / 2)


def _search_call(shape: Shape, dtype: DType) -> Arguments:
    return {"sorted_sequence": Input((5,)), "input": Input(shape)}


_ordering = functools.partial(Row, tolerance=0, shares_schedules=True)
_WITH_INDICES = {"values": promoted("input"), "indices": index}
_IN_FLOAT32 = {each.name: "sorts_float32" for each in _sorts()}

ROWS = [
    _ordering(
        "sort",
        widened(sort),
        ALL,
        _sorts(),
        _WITH_INDICES,
        needs=_IN_FLOAT32,
        oracle=_torch_sort,
        chips=Chips("H I bool", excluded="310b"),
        gradients=[sample("small", input=SMALL, descending=True)],
    ),
    _ordering(
        "argsort",
        widened(lambda **arguments: sort(**arguments)[1]),
        ALL,
        _sorts(),
        {"out": index},
        needs=_IN_FLOAT32,
        oracle=lambda **arguments: _torch_sort(**arguments)[1],
        chips=Chips("H I", excluded="310b"),
        gradients=[],
    ),
    _ordering(
        "topk",
        widened(topk),
        NUMBERS,
        [
            *_orders(k=3),
            sample("smallest", input=Input((3, 300), ties), k=40, largest=False),
            sample("none", input=Input(ODD), k=0),
            sample("rank0", input=Input(()), k=1),
        ],
        _WITH_INDICES,
        oracle=_torch_topk,
        chips=Chips("H f64 I", excluded="310b"),
        call=lambda shape, dtype: {"input": Input(shape), "k": 1},
        gradients=[sample("small", input=SMALL, k=2, dim=0)],
    ),
    _ordering(
        "searchsorted",
        widened(searchsorted),
        NUMBERS,
        _searches(),
        {"out": lambda arguments: INT32 if arguments.get("out_int32") else INT64},
        oracle=lambda sorted_sequence, input, **rest: torch.searchsorted(
            sorted_sequence, input, **rest
        ),
        chips=Chips("f16 f32 f64 I", excluded="310p 310b"),
        call=_search_call,
        gradients=[],
    ),
    _ordering(
        "histc",
        widened(histc),
        NUMBERS,
        [
            sample("odd", input=Input(ODD, _on_a_grid), bins=32, min=0, max=8),
            sample("own_range", input=Input((9, 11), _on_a_grid), bins=7),
            sample("long", FLOATS, input=Input((40_001,), _on_a_grid), bins=16, min=1, max=9),
            sample("special", FLOATS, input=Input(ODD, special), bins=4, min=-1, max=1),
            sample("rank0", input=Input((), _on_a_grid), bins=3),
            sample("of_nothing", input=Input((0, 3)), bins=2),
        ],
        oracle=lambda input, **rest: input.double().histc(**rest).long().to(input.dtype),
        chips=Chips("f16 f32 I", excluded="310b"),
        gradients=[],
    ),
]

RULES = """
sort argsort topk f16 | dim=2 | dim
sort topk f16 | indices=i32[2,64] | indices
sort topk f16 | values=f32[2,64] | values
argsort f16 | out=i32[2,64] | out
argsort i8 | input=i8[2147483648] out=i64[2147483648] | input
topk f16 | k=65 | k
topk f16 | k=-1 | k
searchsorted f16 | out=i32[2,64] | out
searchsorted f16 | sorted_sequence=f16[] | sorted_sequence
searchsorted f16 | sorted_sequence=f16[3,5] | input
searchsorted f16 | sorted_sequence=i32[2,5] |
searchsorted f16 | sorter=i32[5] | sorter
searchsorted f16 | sorter=i64[4] | sorter
histc f16 | bins=0 | bins
histc f16 | min=9 | max
histc f16 | max=1e39 | max
histc f16 | out=i64[32] |
"""
