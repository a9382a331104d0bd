"""Scatters. Their references visit one element at a time, in row-major order."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, BOOL, FLOATS, INT64
from aclnn.layout import Shape, with_extent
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
from aclnn.selftest.rows import Arguments, Array, Chips, Input, Row, Sample, among

_FOLDS: dict[str, Callable[[list[Any]], Any]] = {
    "none": lambda terms: terms[-1],
    "add": sum,
    "sum": sum,
    "multiply": np.prod,
    "prod": np.prod,
    "amax": np.max,
    "amin": np.min,
    "mean": lambda terms: (
        np.mean(terms) if terms[0].dtype.kind == "f" else sum(terms) // len(terms)
    ),
}


def _folded(input: Array, places: Array, values: Any, reduce: str, own: bool = True) -> Array:
    """`places` count through `input`. Each gets the fold of its `own` value and the new ones."""
    result, terms = input.flatten(), defaultdict(list)
    for place, value in zip(places.flat, np.broadcast_to(values, places.shape).flat):
        terms[place].append(value)
    for place, new in terms.items():
        result[place] = _FOLDS[reduce]([result[place]] * own + new)
    return result.reshape(input.shape)


def _numbered(input: Array) -> Array:
    return np.arange(input.size).reshape(input.shape or 1)


def scatter(
    input: Array, dim: int, index: Array, src: Any, reduce: str = "none", include_self: bool = True
) -> Array:
    where = list(np.indices(index.shape or (1,)))
    values = np.atleast_1d(src)[tuple(where)] if isinstance(src, np.ndarray) else src
    where[dim] = np.atleast_1d(index)
    return _folded(input, _numbered(input)[tuple(where)], values, reduce, include_self)


def _by_slices(input: Array, dim: int, index: Array, values: Any, reduce: str) -> Array:
    return _folded(input, _numbered(input).take(index, dim), values, reduce)


def index_put(input: Array, indices: list[Any], values: Array, accumulate: bool = False) -> Array:
    places = _numbered(input)[with_whole_axes(indices)]
    return _folded(input, places, values, "add" if accumulate else "none")


def _torch_scatter(input: Any, dim: int, index: Any, src: Any, reduce: str = "none") -> Any:
    if reduce == "none":
        return input.scatter(dim, index, src)
    src = torch.as_tensor(src, dtype=input.dtype).expand(getattr(src, "shape", index.shape))
    return input.scatter_reduce(dim, index, src, "sum" if reduce == "add" else "prod")


def _torch_index_put(input: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    return torch.ops.aten.index_put(input, indices, values, accumulate)


def _with_src(call: Arguments, **options: Any) -> Arguments:
    return {**call, "src": Input(call["index"].shape), **options}


def _with_source(call: Arguments, **options: Any) -> Arguments:
    shape, (count,) = call["input"].shape, call["index"].shape or (1,)
    source = with_extent(shape, call["dim"] % len(shape), count) if shape else ()
    return {**call, "source": Input(source), **options}


def _distinct(call: Arguments) -> Arguments:
    """For gradients: PyTorch gives one to an element that a later one overwrites, too."""
    index = call["index"]
    order = Input(index.shape, lambda random, shape, dtype: random.random(shape).argsort(), INT64)
    return {**call, "index": order}


def masked_scatter(input: Array, mask: Array, source: Array) -> Array:
    result, flags = np.broadcast_arrays(input, mask != 0)
    result = result.copy()
    result[flags] = source.ravel()[: flags.sum()]
    return result


def _masked(shape: Shape, mask: Shape, source: Shape) -> Arguments:
    return {"input": Input(shape), "mask": Input(mask, among(0, 1), BOOL), "source": Input(source)}


_ELEMENTS, _SLICES, _BRACKETS = elements(), slices(), brackets()
_SMALL = _ELEMENTS["middle"]
_PERMUTED = _distinct({"input": Input((3, 6)), "dim": 1, "index": Input((2, 4))})
_WITH_SRC = [Sample(name, _with_src(call)) for name, call in _ELEMENTS.items()]
_WITH_SOURCE = [Sample(name, _with_source(call)) for name, call in _SLICES.items()]
_NUMBERS = [each for each in ALL if each is not BOOL]
_ON_NEW_CHIPS = Chips("all", "same", excluded="old")

ROWS = [
    Row(
        "scatter",
        widened(scatter),
        ALL,
        [
            *_WITH_SRC,
            Sample("larger_src", {**_SMALL, "src": Input((3, 7, 4)), "reduce": "multiply"}),
            Sample("number", {**_ELEMENTS["odd"], "src": 1}),
            Sample("count", {**_SMALL, "src": 1, "reduce": "add"}),
        ],
        oracle=_torch_scatter,
        chips=_ON_NEW_CHIPS,
        call=lambda shape, dtype: _with_src(elements_call(shape)),
        gradients=[Sample("small", _with_src(_PERMUTED))],
        shares_schedules=True,
    ),
    Row(
        "scatter_add",
        widened(functools.partial(scatter, reduce="add")),
        ALL,
        _WITH_SRC,
        oracle=in_torch("scatter_add"),
        chips=_ON_NEW_CHIPS,
        call=lambda shape, dtype: _with_src(elements_call(shape)),
        gradients=[Sample("small", _with_src(_SMALL))],
    ),
    Row(
        "scatter_reduce",
        widened(scatter),
        ALL,
        [
            Sample("odd", _with_src(_ELEMENTS["odd"], reduce="amax")),
            Sample("least", _with_src(_ELEMENTS["columns"], reduce="amin", include_self=False)),
            Sample("product", _with_src(_SMALL, reduce="prod", include_self=False)),
            Sample("mean", _with_src(_ELEMENTS["columns"], reduce="mean"), FLOATS),
            Sample("of_new", _with_src(_SMALL, reduce="mean", include_self=False), _NUMBERS),
        ],
        oracle=in_torch("scatter_reduce"),
        chips=Chips("all", "same", excluded="old 950"),
        call=lambda shape, dtype: _with_src(elements_call(shape), reduce="sum"),
        gradients=[
            Sample("amax", _with_src(_SMALL, reduce="amax")),
            Sample("prod", _with_src(_SMALL, reduce="prod")),
            Sample("mean", _with_src(_SMALL, reduce="mean", include_self=False)),
        ],
        shares_schedules=True,
    ),
    Row(
        "index_add",
        widened(
            lambda input, dim, index, source, alpha=1: _by_slices(
                input, dim, index, source * alpha, "add"
            )
        ),
        ALL,
        [*_WITH_SOURCE, Sample("alpha", _with_source(_SLICES["middle"], alpha=3))],
        oracle=in_torch("index_add"),
        chips=_ON_NEW_CHIPS,
        call=lambda shape, dtype: _with_source(slices_call(shape)),
        gradients=[Sample("small", _with_source(_SLICES["middle"], alpha=0.5))],
    ),
    Row(
        "index_copy",
        widened(lambda input, dim, index, source: _by_slices(input, dim, index, source, "none")),
        ALL,
        _WITH_SOURCE,
        tolerance=0,
        oracle=lambda input, dim, index, source: input.index_copy(dim, index.long(), source),
        chips=_ON_NEW_CHIPS,
        call=lambda shape, dtype: _with_source(slices_call(shape)),
        gradients=[Sample("small", _with_source(_distinct(_SLICES["middle"])))],
        shares_schedules=True,
    ),
    Row(
        "index_fill",
        widened(lambda input, dim, index, value: _by_slices(input, dim, index, value, "none")),
        ALL,
        [
            *(Sample(name, {**call, "value": 1}) for name, call in _SLICES.items()),
            Sample(
                "negative",
                {**_SLICES["middle"], "index": Input((3,), among(-1, -13), INT64), "value": 0},
            ),
        ],
        tolerance=0,
        oracle=lambda input, dim, index, value: input.index_fill(dim, index.long(), value),
        chips=Chips("all", "same", excluded="old", own={"A2": "H i32 i64 bool"}),
        call=lambda shape, dtype: {**slices_call(shape), "value": 1},
        gradients=[Sample("small", {**_SLICES["middle"], "value": 2.5})],
        shares_schedules=True,
    ),
    Row(
        "index_put",
        widened(index_put),
        ALL,
        [
            *(
                Sample(name, {**call, "values": Input(shape)})
                for name, (call, shape) in _BRACKETS.items()
            ),
            Sample("added", {**_BRACKETS["odd"][0], "values": Input((6, 1)), "accumulate": True}),
        ],
        oracle=_torch_index_put,
        chips=Chips("all", "same", excluded="310p 310b"),
        call=lambda shape, dtype: {**brackets_call(shape, dtype), "values": Input(shape)},
        least_rank=1,
        gradients=[
            Sample("small", {**_BRACKETS["apart"][0], "values": Input((4,)), "accumulate": True})
        ],
        shares_schedules=True,
    ),
    Row(
        "masked_scatter",
        widened(masked_scatter),
        ALL,
        [
            Sample("odd", _masked((3, 5, 67), (3, 5, 67), (11, 67))),
            Sample("broadcast", _masked((4, 1, 9), (6, 1), (216,))),
            Sample("empty", _masked((0, 3), (3,), (0,))),
        ],
        tolerance=0,
        oracle=lambda input, mask, source: input.masked_scatter(mask, source),
        chips=_ON_NEW_CHIPS,
        call=lambda shape, dtype: _masked(shape, shape, shape),
        gradients=[Sample("small", _masked((3, 6), (6,), (4, 5)))],
    ),
]

RULES = """
masked_scatter f16 | mask=i32[64] | mask
masked_scatter f16 | mask=u8[3] | mask
scatter scatter_add scatter_reduce index_add index_copy index_fill f16 | dim=-3 | dim
scatter scatter_add scatter_reduce index_add index_copy index_fill f16 | index=i16[2] | index
scatter scatter_add scatter_reduce f16 | src=f16[2,63] | src
scatter scatter_add scatter_reduce f16 | src=f16[3,65] |
scatter scatter_add scatter_reduce f16 | src=f32[2,64] | src
scatter scatter_reduce f16 | reduce='max' | reduce
scatter_reduce bool | reduce='mean' | reduce
index_add index_copy f16 | source=f16[3,64] | source
index_put f16 | values=f16[3,64] | values
index_put f16 | values=f16[] |
"""
