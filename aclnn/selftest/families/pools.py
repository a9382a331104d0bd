"""Average and maximum pools."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from aclnn.dtypes import (
    FLOATS,
    INT32,
    INT64,
    NUMBERS,
    DType,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import backward_of, in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    Values,
    between,
    promoted,
    sample,
    special,
    ties,
    wrapping,
)
from aclnn.selftest.samples import (
    MOSTLY_POSITIVE,
    variants,
)
from aclnn.selftest.windows import MAP, SMALL_MAP, Sweep, maps_like, pair


def avg_pool2d(
    input: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Array:
    sweep = Sweep(input.shape[-2:], kernel_size, stride, padding, 1, ceil_mode)
    out = np.zeros(input.shape[:-2] + sweep.counts)
    for place, cells, _, area in sweep:
        real = math.prod(input[cells].shape[-2:])
        divisor = divisor_override or (area if count_include_pad else real) or 1
        out[place] = input[cells].sum((-2, -1)) / divisor
    return out


def avg_pool2d_backward(
    grad_out: Array,
    input: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Array:
    sweep = Sweep(input.shape[-2:], kernel_size, stride, padding, 1, ceil_mode)
    out = np.zeros(input.shape)
    for place, cells, _, area in sweep:
        real = math.prod(out[cells].shape[-2:])
        divisor = divisor_override or (area if count_include_pad else real) or 1
        out[cells] += grad_out[place][..., None, None] / divisor
    return out


def max_pool2d(
    input: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    sweep = Sweep(input.shape[-2:], kernel_size, stride, padding, dilation, ceil_mode)
    out = np.zeros(input.shape[:-2] + sweep.counts, input.dtype)
    least = -np.inf if input.dtype == np.float64 else np.iinfo(input.dtype).min
    for place, cells, _, _ in sweep:
        out[place] = input[cells].max((-2, -1), initial=least)
    return out


def adaptive_avg_pool2d(input: Array, output_size: Any) -> Array:
    size = pair(output_size)
    out = np.zeros((*input.shape[:-2], *size))
    for place in np.ndindex(*size):
        rows, columns = (
            slice(math.floor(index * extent / count), math.ceil((index + 1) * extent / count))
            for index, extent, count in zip(place, input.shape[-2:], size)
        )
        out[..., *place] = input[..., rows, columns].mean((-2, -1))
    return out


def _padded_for_torch(input: Any, padding: Any, kernel_size: Any, fill: Any) -> Any:
    """PyTorch's pools take neither fractional padding nor more than half the kernel."""
    pairs = zip(pair(padding), pair(kernel_size))
    if all(each == int(each) and 2 * each <= taps for each, taps in pairs):
        return input, [int(each) for each in pair(padding)]
    widths = [n for each in pair(padding)[::-1] for n in (int(each), int(2 * each) - int(each))]
    return torch.nn.functional.pad(input, widths, value=fill), 0


def _torch_avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = 0,
) -> Any:
    def pool(x: Any, divisor: Any) -> Any:
        x, rest = _padded_for_torch(x, padding, kernel_size, 0)
        return torch.nn.functional.avg_pool2d(
            x, kernel_size, stride, rest, ceil_mode, count_include_pad, divisor
        )

    if (
        divisor_override
        or count_include_pad
        or _padded_for_torch(input, padding, kernel_size, 0)[1]
    ):
        return pool(input, divisor_override or None)
    return pool(input, 1) / pool(torch.ones_like(input), 1).clamp(min=1)


def _torch_max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
) -> Any:
    least = -torch.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    input, padding = _padded_for_torch(input, padding, kernel_size, least)
    return torch.nn.functional.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode)


def _pools(values: Values) -> list[Sample]:
    calls: dict[str, tuple[Shape, dict[str, Any]]] = {
        "odd": (MAP, {"kernel_size": 3, "stride": 1, "padding": 1}),
        "strided": (MAP, {"kernel_size": (3, 2), "stride": (2, 3), "padding": (1, 0)}),
        "tiles": ((2, 3, 8, 70), {"kernel_size": 2}),
        "ceil": ((1, 3, 10, 40), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
        "no_batch": ((3, 9, 21), {"kernel_size": (1, 5), "stride": 1, "padding": (0, 2)}),
        "whole_map": ((2, 5, 24, 24), {"kernel_size": 24}),
        "fraction": (SMALL_MAP, {"kernel_size": 2, "stride": 1, "padding": 0.5}),
        "empty": ((0, 3, 4, 4), {"kernel_size": 2}),
    }
    samples = [
        sample(label, input=Input(shape, values), **options)
        for label, (shape, options) in calls.items()
    ]
    beyond = {"kernel_size": (1, 3), "stride": (2, 1), "padding": (1, 2)}
    return [*samples, sample("padding_only", FLOATS, input=Input(SMALL_MAP, values), **beyond)]


def average_pools() -> list[Sample]:
    samples = _pools(MOSTLY_POSITIVE)
    bordered = [each for each in samples if each.name in ("strided", "ceil", "padding_only")]
    return [
        *samples,
        *variants(bordered, "real_cells", count_include_pad=False),
        *variants(samples[1:2], "override", count_include_pad=False, divisor_override=-5),
    ]


def average_pool_gradients() -> list[Sample]:
    samples = []
    for each in average_pools():
        arguments = {**each.arguments, "input": np.zeros(each.arguments["input"].shape)}
        grad_out = Input(avg_pool2d(**arguments).shape, MOSTLY_POSITIVE)
        samples.append(sample(each.name, grad_out=grad_out, **each.arguments))
    return samples


def max_pools() -> list[Sample]:
    samples = _pools(wrapping)
    window = {"kernel_size": (2, 3), "stride": 1, "padding": 1}
    return [
        *samples,
        *variants(samples[1:2], "dilated", dilation=(2, 3)),
        sample("negative", FLOATS, input=Input(SMALL_MAP, between(-9, -1)), **window),
        sample("special", FLOATS, input=Input(MAP, special), **window),
    ]


def adaptive_pools() -> list[Sample]:
    sizes = {
        "odd": (MAP, (3, 5)),
        "tiles": ((2, 3, 8, 70), (4, 35)),
        "whole_map": ((2, 5, 24, 24), 1),
        "enlarged": ((3, 2, 5), (5, 7)),
        "unchanged": (SMALL_MAP, 10),
        "empty": ((2, 0, 4, 4), 2),
        "no_cells": (SMALL_MAP, (0, 3)),
    }
    return [
        sample(label, input=Input(shape, MOSTLY_POSITIVE), output_size=size)
        for label, (shape, size) in sizes.items()
    ]


def _tiling(shape: Shape, dtype: DType) -> Arguments:
    return {"input": maps_like(shape), "kernel_size": 2, "stride": 2}


def _maxima(input: Array, counts: Shape, windows: Iterable[tuple[Any, Any]]) -> tuple[Array, Array]:
    """`windows` has the index of each result, and that of its cells."""
    numbers = np.arange(math.prod(input.shape[-2:])).reshape(input.shape[-2:])
    out = np.zeros(input.shape[:-2] + counts)
    indices = np.zeros(out.shape, np.int64)
    for place, cells in windows:
        own = numbers[cells].ravel()
        values = input[cells].reshape(*input.shape[:-2], own.size)
        last_nan = np.where(np.isnan(values), own, -1).max(-1)
        out[place] = values.max(-1)
        indices[place] = np.where(last_nan < 0, own[values.argmax(-1)], last_nan)
    return out, indices


def max_pool2d_with_indices(
    input: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    sweep = Sweep(input.shape[-2:], kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(input, sweep.counts, (each[:2] for each in sweep))


def adaptive_max_pool2d(input: Array, output_size: Any) -> tuple[Array, Array]:
    size = tuple(pair(output_size))
    rows, columns = (
        [slice(n * extent // count, math.ceil((n + 1) * extent / count)) for n in range(count)]
        for extent, count in zip(input.shape[-2:], size)
    )
    windows = (((..., i, j), (..., rows[i], columns[j])) for i, j in np.ndindex(size))
    return _maxima(input, size, windows)


def to_maxima(grad_out: Array, input: Array, indices: Array, **window: Any) -> Array:
    out = np.zeros(input.shape)
    for each in np.ndindex(input.shape[:-2]):
        np.add.at(out[each].reshape(-1), indices[each], grad_out[each])
    return out


def _torch_to_maxima(grad_out: Any, input: Any, indices: Any, **window: Any) -> Any:
    if window and torch.nn.functional.max_pool2d(input, **window).shape != grad_out.shape:
        raise ValueError("the gradient does not have the pool's shape")
    zeros = torch.zeros_like(input).flatten(-2)
    return zeros.scatter_add(-1, indices.flatten(-2), grad_out.flatten(-2)).view_as(input)


def _from_maxima(shape: Shape, pooled: Shape, dtype: DType = INT64, /, **window: Any) -> Arguments:
    grad, cells = (*shape[:-2], *pooled), between(0, math.prod(shape[-2:]) - 1)
    indices = Input(grad, cells, dtype)
    return {"grad_out": Input(grad), "input": Input(shape), "indices": indices, **window}


def _on_lines(reference: Callable[..., Any]) -> Callable[..., Any]:
    """A line is a map one cell high."""
    neutral = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1, "output_size": 1}

    def on_lines(input: Array, **options: Any) -> Any:
        lifted = {key: (neutral[key], options[key]) for key in neutral.keys() & options.keys()}
        results = reference(input[..., None, :], **options | lifted)
        return [x[..., 0, :] for x in results] if type(results) is tuple else results[..., 0, :]

    return widened(on_lines)


def _line_pool(
    kind: str, reference: Callable[..., Any], chips: Chips, *calls: Arguments, **fields: Any
) -> Row:
    first, *others = calls
    return Row(
        f"{kind}_pool1d",
        _on_lines(reference),
        NUMBERS if kind == "max" else FLOATS,
        [
            sample("odd", input=Input((2, 5, 137), MOSTLY_POSITIVE), **first),
            *(
                sample(name, input=Input((3, 20), MOSTLY_POSITIVE), **each)
                for name, each in zip(("unbatched", "dilated"), others)
            ),
        ],
        tolerance=0 if "max" in kind else 8,
        chips=chips,
        call=lambda shape, dtype: {"input": Input((*shape[:-1], 2, shape[-1])), **first},
        least_rank=None,
        gradients=[sample("small", input=Input((3, 11)), **first)],
        sums="avg" in kind,
        shares_schedules=True,
        **{"oracle": in_torch(f"nn.functional.{kind}_pool1d"), **fields},
    )


_WITH_INDICES = {"out": promoted("input"), "indices": lambda arguments: INT64}
_MAXIMUM_CHIPS = Chips("f16 f32", "same", excluded="310p 310b", own={"old": "f16", "950": "H I"})
_ADAPTIVE_CHIPS = Chips("H f64", "same", excluded="310p 310b")
_MAPS = Input((2, 3, 7, 9))
_RAGGED = {"padding": 1, "ceil_mode": True}
_OVERLAPPING = {"kernel_size": 3, "stride": 2, "padding": 1}
_AVERAGE_CHIPS = Chips("H", "same", excluded="310b")

ROWS = [
    Row(
        "avg_pool2d",
        widened(avg_pool2d),
        FLOATS,
        average_pools(),
        tolerance=8,
        oracle=_torch_avg_pool2d,
        chips=_AVERAGE_CHIPS,
        call=_tiling,
        least_rank=None,
        gradients=[
            sample("tiles", input=_MAPS, kernel_size=2),
            sample(
                "ragged",
                input=_MAPS,
                kernel_size=(3, 4),
                stride=(2, 3),
                count_include_pad=False,
                **_RAGGED,
            ),
        ],
        sums=True,
    ),
    Row(
        "avg_pool2d_backward",
        widened(avg_pool2d_backward),
        FLOATS,
        average_pool_gradients(),
        {"out": promoted("grad_out")},
        tolerance=8,
        oracle=backward_of(_torch_avg_pool2d),
        chips=_AVERAGE_CHIPS,
        call=lambda shape, dtype: {"grad_out": maps_like(shape, 2, 2, 2), **_tiling(shape, dtype)},
        least_rank=None,
        gradients=[
            sample("overlapping", grad_out=Input((2, 3, 4, 5)), input=_MAPS, **_OVERLAPPING)
        ],
        sums=True,
    ),
    Row(
        "max_pool2d",
        widened(max_pool2d),
        NUMBERS,
        max_pools(),
        tolerance=0,
        oracle=_torch_max_pool2d,
        chips=_MAXIMUM_CHIPS,
        call=_tiling,
        least_rank=None,
        gradients=[
            sample("tiles", input=Input((3, 7, 9)), kernel_size=2),
            sample("overlapping", input=_MAPS, **_OVERLAPPING),
            sample(
                "dilated",
                input=_MAPS,
                kernel_size=(2, 3),
                stride=(2, 1),
                dilation=(3, 2),
                **_RAGGED,
            ),
        ],
    ),
    Row(
        "adaptive_avg_pool2d",
        widened(adaptive_avg_pool2d),
        FLOATS,
        adaptive_pools(),
        tolerance=8,
        oracle=in_torch("nn.functional.adaptive_avg_pool2d"),
        chips=_AVERAGE_CHIPS,
        call=lambda shape, dtype: {"input": maps_like(shape), "output_size": (2, shape[-1] // 2)},
        least_rank=None,
        gradients=[
            sample("tiles", input=_MAPS, output_size=(1, 3)),
            sample("ragged", input=_MAPS, output_size=(3, 11)),
            sample("gathered", input=Input((2, 3, 41)), output_size=(1, 37)),
        ],
        sums=True,
    ),
    Row(
        "max_pool2d_with_indices",
        widened(max_pool2d_with_indices),
        FLOATS,
        [
            sample("odd", input=Input(MAP, ties), **_OVERLAPPING),
            sample("special", input=Input(SMALL_MAP, special), kernel_size=2, **_RAGGED),
            sample("dilated", input=Input((3, 9, 12)), kernel_size=(2, 3), dilation=2),
        ],
        _WITH_INDICES,
        tolerance=0,
        oracle=in_torch("nn.functional.max_pool2d_with_indices"),
        chips=Chips("H", "same", excluded="old"),
        call=_tiling,
        least_rank=None,
        gradients=[sample("overlapping", input=_MAPS, **_OVERLAPPING)],
    ),
    Row(
        "max_pool2d_with_indices_backward",
        widened(to_maxima),
        FLOATS,
        [
            Sample("odd", _from_maxima(MAP, (4, 19), **_OVERLAPPING)),
            Sample("unbatched", _from_maxima((3, 4, 6), (2, 3), kernel_size=2)),
        ],
        oracle=_torch_to_maxima,
        chips=Chips("H", excluded="old", own={"A2": "f32"}),
        call=lambda shape, dtype: _from_maxima(
            maps_like(shape).shape, (2, shape[-1] // 2), INT32, kernel_size=2
        ),
        least_rank=None,
        gradients=[Sample("small", _from_maxima((3, 4, 6), (2, 3), kernel_size=2))],
        shares_schedules=True,
    ),
    Row(
        "adaptive_max_pool2d",
        widened(adaptive_max_pool2d),
        FLOATS,
        [
            sample("odd", input=Input(MAP, ties), output_size=(3, 11)),
            sample("special", input=Input(SMALL_MAP, special), output_size=(13, 4)),
            sample("tiles", input=Input((3, 10, 12)), output_size=(1, 3)),
        ],
        _WITH_INDICES,
        tolerance=0,
        oracle=in_torch("nn.functional.adaptive_max_pool2d_with_indices"),
        chips=_ADAPTIVE_CHIPS,
        call=lambda shape, dtype: {"input": maps_like(shape), "output_size": (3, 5)},
        least_rank=None,
        gradients=[sample("ragged", input=_MAPS, output_size=(3, 11))],
    ),
    Row(
        "adaptive_max_pool2d_backward",
        widened(to_maxima),
        FLOATS,
        [Sample("odd", _from_maxima(MAP, (3, 11)))],
        oracle=_torch_to_maxima,
        chips=Chips("H", "same", excluded="old"),
        call=lambda shape, dtype: _from_maxima(maps_like(shape).shape, (3, 5)),
        least_rank=None,
        gradients=[Sample("small", _from_maxima((3, 4, 6), (2, 3)))],
        shares_schedules=True,
    ),
    _line_pool(
        "max",
        max_pool2d,
        _MAXIMUM_CHIPS,
        _OVERLAPPING,
        {"kernel_size": 4, **_RAGGED},
        {"kernel_size": 3, "dilation": 2},
        # PyTorch pools no integers along a line.
        oracle=lambda input, **window: torch.nn.functional.max_pool1d(input.double(), **window).to(
            input.dtype
        ),
    ),
    _line_pool(
        "avg",
        avg_pool2d,
        _AVERAGE_CHIPS,
        _OVERLAPPING,
        {"kernel_size": 4, "count_include_pad": False, **_RAGGED},
    ),
    _line_pool(
        "adaptive_avg", adaptive_avg_pool2d, _AVERAGE_CHIPS, {"output_size": 4}, {"output_size": 5}
    ),
    _line_pool(
        "adaptive_max",
        adaptive_max_pool2d,
        _ADAPTIVE_CHIPS,
        {"output_size": 4},
        {"output_size": 5},
        outputs=_WITH_INDICES,
        oracle=in_torch("nn.functional.adaptive_max_pool1d_with_indices"),
    ),
]

RULES = """
max_pool2d_with_indices f16 | indices=i32[2,2,2,32] |
max_pool2d_with_indices f16 | indices=i16[2,2,2,32] | indices
max_pool2d_with_indices_backward f32 | kernel_size=3 | grad_out
max_pool2d_with_indices_backward adaptive_max_pool2d_backward f32 | indices=i64[2,2,1,1] | indices
adaptive_max_pool2d_backward f16 | input=f16[2,3,4,64] | grad_out
adaptive_max_pool2d f16 | output_size=2**40 | output_size
max_pool1d avg_pool1d f16 | kernel_size=[2,2] | kernel_size
max_pool1d avg_pool1d adaptive_avg_pool1d adaptive_max_pool1d f16 | input=f16[64] | input
avg_pool2d f16 | kernel_size=[2] stride=[] padding=[0] |
avg_pool2d f16 | kernel_size=[] | kernel_size
avg_pool2d f16 | kernel_size=[2,2,2] | kernel_size
avg_pool2d f16 | kernel_size=[-2,2] | kernel_size
avg_pool2d f16 | kernel_size=2.0 | kernel_size
avg_pool2d f16 | kernel_size=5 | kernel_size
avg_pool2d f16 | kernel_size=[5,2] ceil_mode=True out=f16[2,2,1,32] |
avg_pool2d f16 | kernel_size=[6,2] ceil_mode=True | kernel_size
avg_pool2d f16 | stride=0 | stride
avg_pool2d f16 | stride=[2,2,2] | stride
avg_pool2d f16 | stride=2**63-1 out=f16[2,2,1,1] |
avg_pool2d f16 | padding=-1 | padding
avg_pool2d f16 | padding=[] | padding
avg_pool2d f16 | padding=float('nan') | padding
avg_pool2d f16 | padding=float('inf') | padding
avg_pool2d f16 | padding=1e300 | padding
avg_pool2d f16 | padding=1.0 out=f16[2,2,3,33] |
avg_pool2d f16 | stride=3 ceil_mode=True out=f16[2,2,2,22] |
avg_pool2d f16 | stride=5 padding=1 ceil_mode=True out=f16[2,2,1,13] |
avg_pool2d f16 | divisor_override=-1000 |
avg_pool2d f16 | input=f16[2,4,64] out=f16[2,2,32] |
avg_pool2d f16 | input=f16[4,64] out=f16[2,32] | input
avg_pool2d f16 | input=f16[1,2,2,4,64] | input
avg_pool2d f16 | input=f16[2,0,4,64] out=f16[2,0,2,32] | input
avg_pool2d f16 | input=f16[0,4,64] out=f16[0,2,32] | input
avg_pool2d_backward f16 | input=f32[2,2,4,64] |
avg_pool2d_backward f16 | input=f16[2,2,5,65] out=f16[2,2,5,65] |
avg_pool2d_backward f16 | grad_out=f16[2,2,2,31] | grad_out
avg_pool2d_backward f16 | grad_out=f16[2,2,32] | grad_out
avg_pool2d_backward f16 | kernel_size=[] | kernel_size
max_pool2d f16 | dilation=[1] |
max_pool2d f16 | dilation=0 | dilation
max_pool2d f16 | dilation=[] | dilation
max_pool2d f16 | input=f16[2,2,0,64] padding=1 | input
adaptive_avg_pool2d f16 | output_size=100 out=f16[2,2,100,100] |
adaptive_avg_pool2d f16 | output_size=[-1,2] | output_size
adaptive_avg_pool2d f16 | output_size=[1,1,1] | output_size
adaptive_avg_pool2d f16 | output_size=2**40 | output_size
adaptive_avg_pool2d f16 | input=f16[2,0,4,64] out=f16[2,0,2,32] |
adaptive_avg_pool2d f16 | input=f16[2,2,0,64] | input
"""
