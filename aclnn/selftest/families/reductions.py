"""Sums, means, products, extremes and softmax."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOATS,
    INT64,
    NUMBERS,
    DType,
    as_dtype,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_torch, saturating_cast, torch
from aclnn.selftest.references import rounded, wide, widened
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
    boolean,
    moderate,
    promoted,
    requested,
    sample,
    special,
    summed,
    ties,
    wrapping,
)
from aclnn.selftest.samples import (
    ALONG_AXES,
    LONG,
    MOSTLY_POSITIVE,
    ODD,
    SMALL,
)

Axes = tuple[int, ...]


def _axes(x: Array, dims: Shape) -> Axes | None:
    return dims if dims and x.ndim else None


def _converted(x: Array, dtype: str | None) -> Any:
    return x if dtype is None else wide(rounded(x, as_dtype(dtype)))


def reduce_sum(
    input: Array, dims: Shape = (), keep_dims: bool = False, dtype: str | None = None
) -> Any:
    """NumPy sums pairwise only along contiguous memory, and is otherwise too poor a judge."""
    x = np.asarray(_converted(input, dtype))
    axes = sorted(axis % x.ndim for axis in _axes(x, dims) or range(x.ndim))
    last = tuple(range(-len(axes), 0))
    total = np.moveaxis(x, axes, last).copy().sum(last)
    return np.expand_dims(total, axes) if keep_dims else total


def mean(input: Array, dims: Shape = (), keep_dims: bool = False, dtype: str | None = None) -> Any:
    count = reduce_sum(np.ones_like(input), dims, keep_dims)
    return reduce_sum(input, dims, keep_dims, dtype) / count


def amax(input: Array, dims: Shape = (), keep_dims: bool = False) -> Any:
    return np.max(input, _axes(input, dims), keepdims=keep_dims)


def _shifted(x: Array, dim: int) -> Any:
    return x - np.max(x, _axes(x, (dim,)), keepdims=True, initial=-np.inf)


def softmax(input: Array, dim: int = -1) -> Any:
    weights = np.exp(_shifted(input, dim))
    return weights / reduce_sum(weights, (dim,), True)


def log_softmax(input: Array, dim: int = -1) -> Any:
    shifted = _shifted(input, dim)
    return shifted - np.log(reduce_sum(np.exp(shifted), (dim,), True))


def softmax_backward(grad_out: Array, output: Array, dim: int = -1) -> Any:
    return grad_out * output - output * reduce_sum(grad_out * output, (dim,), True)


def log_softmax_backward(grad_out: Array, output: Array, dim: int = -1) -> Any:
    return grad_out - np.exp(output) * reduce_sum(grad_out, (dim,), True)


def _in_numpy(function: Any) -> Any:
    def reference(input: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(_converted(input, dtype), dim if input.ndim else None, keepdims=keepdim)

    return widened(reference)


def _with_index(value: Any, index: Any) -> Any:
    return lambda **arguments: tuple(_in_numpy(each)(**arguments) for each in (value, index))


def _torch_prod(input: Any, dim: Any = None, keepdim: Any = False, dtype: Any = None) -> Any:
    x = saturating_cast(input, dtype).to(torch.float64) if dtype else input
    if dim is None:
        return x.prod().reshape((1,) * input.dim() * keepdim)
    return x.prod(dim, keepdim)


def _torch_reduction(function: Any) -> Any:
    def call(input: Any, dims: Any = (), keep_dims: Any = False, dtype: Any = None) -> Any:
        if dtype is None:
            return function(input, dims or tuple(range(input.dim())), keep_dims)
        converted = saturating_cast(input, dtype)
        wide = converted.double() if converted.is_floating_point() else converted
        return call(wide, dims, keep_dims)

    return call


def _torch_mean(input: Any, dims: Any, keep_dims: Any) -> Any:
    if input.is_floating_point():
        return input.mean(dims, keep_dims)
    return input.double().mean(dims, keep_dims).to(input.dtype)


def reductions(values: Values = MOSTLY_POSITIVE) -> list[Sample]:
    return [
        *(
            sample(label, input=Input(shape, values), dims=(dim,))
            for label, (shape, dim) in ALONG_AXES.items()
        ),
        sample("all", input=Input(ODD, values)),
        sample("outer_axes", input=Input(ODD, values), dims=(2, 0), keep_dims=True),
        sample("tall", input=Input((LONG // 3, 3), values), dims=(0,)),
        sample("single", input=Input((67, 1), values), dims=(1,)),
        sample("rank0", input=Input((), values)),
    ]


def over_axes(values: Values = MOSTLY_POSITIVE) -> list[Sample]:
    """For an operator whose `dim` is a list."""
    return [
        *(
            sample(label, input=Input(ALONG_AXES[label][0], values), dim=(ALONG_AXES[label][1],))
            for label in ("odd", "columns", "long", "empty")
        ),
        sample("all", input=Input(ODD, values)),
        sample("outer_axes", input=Input(ODD, values), dim=(2, 0), keepdim=True),
        sample("rank0", input=Input((), values)),
    ]


def along_an_axis(values: Values, **options: Any) -> list[Sample]:
    shapes = {**ALONG_AXES, "single": ((67, 1), 1), "rank0": ((), 0)}
    return [
        sample(label, input=Input(shape, values), dim=dim, **options)
        for label, (shape, dim) in shapes.items()
        if label != "aligned"
    ]


def _extremes(*, flattens: bool) -> list[Sample]:
    return [
        *along_an_axis(ties),
        sample("special", FLOATS, input=Input((67, 5), special), dim=-1, keepdim=True),
        sample("wide", input=Input(ODD, wrapping), **({} if flattens else {"dim": 0})),
    ]


def _truths(*numbers: float) -> list[Sample]:
    """A row of 67 of these has about an even chance to hold the last."""
    return [
        *over_axes(among(*numbers[:1] * 99, numbers[1])),
        sample("special", FLOATS, input=Input((67, 2), special), dim=(-1,)),
        sample("of_nothing", input=Input((3, 0)), dim=(1,)),
    ]


def near_one(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Factors whose long products stay in range, or are odd and so never wrap to 0."""
    if dtype.is_float:
        return np.asarray(
            random.choice([-1, 1], shape) * np.exp(random.uniform(-0.02, 0.02, shape))
        )
    return np.asarray(random.choice([1, 3, 5], shape))


def sums() -> list[Sample]:
    tensor = Input(ODD, MOSTLY_POSITIVE)
    return [
        *reductions(),
        sample("of_nothing", FLOATS, input=Input((3, 0)), dims=(1,)),
        sample("as_float32", input=tensor, dims=(-1,), dtype="float32"),
        sample("as_float16", input=tensor, dims=(1,), dtype="float16"),
    ]


def softmaxes(**values: Values) -> list[Sample]:
    return [
        sample(label, **{name: Input(shape, draw) for name, draw in values.items()}, dim=dim)
        for label, (shape, dim) in {
            **ALONG_AXES,
            "rank0": ((), 0),
            "no_columns": ((3, 0), 1),
        }.items()
    ]


def _along_rows(shape: Shape, dtype: DType) -> Arguments:
    return {"input": Input(shape), "dims": (-1,), "keep_dims": True}


def along_last(shape: Shape, dtype: DType) -> Arguments:
    return {"input": Input(shape), "dim": (-1,), "keepdim": True} if shape else {"input": Input(())}


def _along_dim(shape: Shape, dtype: DType) -> Arguments:
    return {"input": Input(shape), "dim": -1, "keepdim": True}


def index(arguments: Arguments) -> DType:
    return INT64


def _in_own_dtype(shape: Shape, dtype: DType) -> Arguments:
    return {**_along_rows(shape, dtype), "dtype": dtype}


BLOCK = Input((2, 3, 4))
_choosing = functools.partial(Row, tolerance=0, call=_along_dim, shares_schedules=True)
_WITH_INDEX = {"values": promoted("input"), "indices": index}

ROWS = [
    Row(
        "reduce_sum",
        widened(reduce_sum),
        ALL,
        [
            *sums(),
            sample("as_int8", input=Input(ODD, wrapping), dims=(-1,), dtype="int8"),
            sample("as_bool", input=Input((67, 2), ties), dims=(-1,), dtype="bool"),
        ],
        {"out": summed},
        tolerance=8,
        oracle=_torch_reduction(in_torch("sum")),
        chips=Chips("all", excluded="310b"),
        call=_in_own_dtype,
        gradients=[sample("small", input=BLOCK, dims=(0, -1)), sample("all", input=SMALL)],
        sums=True,
    ),
    Row(
        "mean",
        widened(mean),
        NUMBERS,
        sums(),
        {"out": requested},
        tolerance=8,
        oracle=_torch_reduction(_torch_mean),
        chips=Chips("H f64 I", "cast", excluded="310b"),
        call=_in_own_dtype,
        gradients=[sample("small", input=BLOCK, dims=(1,), keep_dims=True)],
        sums=True,
    ),
    Row(
        "amax",
        widened(amax),
        ALL,
        [
            *reductions(wrapping),
            sample("negative", FLOATS, input=Input(ODD, between(-9, -1)), dims=(-1,)),
            sample("special", FLOATS, input=Input((67, 5), special), dims=(-1,)),
        ],
        tolerance=0,
        oracle=_torch_reduction(in_torch("amax")),
        chips=Chips("all", "same", excluded="310b"),
        call=_along_rows,
        gradients=[sample("small", input=BLOCK, dims=(0, 2))],
    ),
    _choosing(
        "amin",
        _in_numpy(np.min),
        ALL,
        [*over_axes(wrapping), sample("special", FLOATS, input=Input((67, 5), special), dim=(1,))],
        oracle=lambda input, dim=(), keepdim=False: input.amin(dim, keepdim),
        chips=Chips("all", "same", excluded="310b"),
        gradients=[sample("small", input=BLOCK, dim=(0, 2))],
    ),
    Row(
        "prod",
        _in_numpy(np.prod),
        ALL,
        [
            *(each for each in along_an_axis(near_one) if each.name != "long"),
            sample("all", input=Input((3, 19), near_one), keepdim=True),
            sample("special", FLOATS, input=Input((67, 3), special), dim=1),
            sample("of_nothing", input=Input((3, 0)), dim=1),
        ],
        {"out": summed},
        tolerance=16,
        oracle=_torch_prod,
        chips=Chips("all", excluded="310b"),
        call=lambda shape, dtype: {**_along_dim(shape, dtype), "dtype": dtype},
        gradients=[sample("zeros", input=Input((6, 3), among(0, 0.5, -1.5, 2)), dim=1)],
        smooth_oracle=lambda input, dim: math.prod(input.unbind(dim)),
        sums=True,
        shares_schedules=True,
    ),
    *(
        _choosing(
            name,
            _in_numpy(getattr(np, name)),
            ALL,
            _truths(*numbers),
            {"out": boolean},
            oracle=lambda name=name, **arguments: getattr(torch, name)(**arguments).bool(),
            chips=Chips("all"),
            gradients=[],
        )
        for name, numbers in (("any", (0, 2)), ("all", (2, 0)))
    ),
    *(
        _choosing(
            name,
            _in_numpy(getattr(np, name)),
            NUMBERS,
            _extremes(flattens=True),
            {"out": index},
            oracle=in_torch(name),
            chips=Chips("H f64 I", excluded="310b"),
            gradients=[],
        )
        for name in ("argmax", "argmin")
    ),
    *(
        _choosing(
            f"{name}_dim",
            _with_index(getattr(np, name), getattr(np, f"arg{name}")),
            ALL,
            _extremes(flattens=False),
            _WITH_INDEX,
            oracle=in_torch(name),
            chips=Chips("H i64 bool", excluded="310b", own={"950": "H i32 i64 bool"}),
            gradients=[sample("small", input=BLOCK, dim=1)],
        )
        for name in ("max", "min")
    ),
    Row(
        "softmax",
        widened(softmax),
        FLOATS,
        softmaxes(input=moderate),
        tolerance=8,
        oracle=lambda input, dim=-1: input.softmax(dim),
        chips=Chips("H f64", "listed"),
        gradients=[sample("small", input=SMALL), sample("outer", input=SMALL, dim=0)],
        gradient_roundings=3,
        sums=True,
    ),
    Row(
        "log_softmax",
        widened(log_softmax),
        FLOATS,
        softmaxes(input=moderate),
        oracle=lambda input, dim=-1: input.log_softmax(dim),
        chips=Chips("H f64", "listed", excluded="310b"),
        gradients=[sample("small", input=SMALL)],
        sums=True,
    ),
    Row(
        "softmax_backward",
        widened(softmax_backward),
        FLOATS,
        softmaxes(grad_out=between(-1, 4), output=between(0, 0.1)),
        {"out": promoted("grad_out")},
        tolerance=8,
        oracle=lambda grad_out, output, dim=-1: torch.ops.aten._softmax_backward_data(
            grad_out, output, dim, output.dtype
        ),
        chips=Chips("H", "cast", excluded="310b"),
        gradients=[sample("small", grad_out=SMALL, output=SMALL)],
        sums=True,
    ),
    Row(
        "log_softmax_backward",
        widened(log_softmax_backward),
        FLOATS,
        softmaxes(grad_out=between(-1, 4), output=between(-9, -3)),
        {"out": promoted("grad_out")},
        tolerance=8,
        oracle=lambda grad_out, output, dim=-1: torch.ops.aten._log_softmax_backward_data(
            grad_out, output, dim, output.dtype
        ),
        chips=Chips("H", "cast", excluded="310b"),
        gradients=[sample("small", grad_out=SMALL, output=SMALL)],
        sums=True,
        cancels=True,
        shares_schedules=True,
    ),
]

RULES = """
amin argmax argmin max_dim min_dim f16 | input=f16[2,0] | input
amin prod any all argmax argmin max_dim min_dim f16 | dim=2 | dim
any all f16 | out=u8[2,1] |
any all f16 | out=f16[2,1] | out
argmax argmin f16 | out=i32[2,1] |
argmax argmin f16 | out=i16[2,1] | out
argmax f16 | input=f16[2,2147483648] out=i32[2,1] | out
max_dim min_dim f16 | indices=i32[2,1] |
max_dim min_dim f16 | values=f32[2,1] | values
prod f16 | out=f32[2,1] | out
softmax f16 | input=f16[] out=f16[] dim=-1 |
softmax f16 | input=f16[] out=f16[] dim=1 | dim
softmax_backward f16 | output=f32[2,64] | output
softmax_backward f16 | output=f16[1,64] | output
reduce_sum f32 | dtype='i64' out=i64[2,1] |
reduce_sum f16 | out=f32[2,1] | out
reduce_sum f16 | dims=[1,-1] | dims
reduce_sum f16 | dims=[2] | dims
reduce_sum f16 | dims=[] out=f16[1,1] |
reduce_sum f16 | dims=[] keep_dims=False out=f16[] |
mean f32 | dtype='i64' out=i64[2,1] | dtype
mean i32 | dtype='f32' out=f16[2,1] |
mean i32 | dtype='f32' | out
mean i32 | dtype='bool' | dtype
amax f16 | input=f16[2,0] | input
reduce_sum f16 | dtype='bf16' out=bf16[2,1] | dtype on old
"""
