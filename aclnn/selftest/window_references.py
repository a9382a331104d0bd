"""References for pools, convolutions, products and indexing, with the conventions of `references`.

Each visits the windows one at a time, where the library takes a view of all of them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aclnn.layout import Shape
from aclnn.selftest.rows import Array


class _Window(NamedTuple):
    """One window along one axis."""

    place: int
    taps: list[int]  # those that land on the map
    cells: list[int]  # where they land
    padded: int  # how many land on the map or its padding


def _pair(value: Any) -> list[Any]:
    entries: list[Any] = np.broadcast_to(value, 2).tolist()
    return entries


def _along(
    extent: int, kernel: int, stride: int, sides: Shape, dilation: int, ceil_mode: bool
) -> list[_Window]:
    before, after = sides
    steps = (extent + before + after - dilation * (kernel - 1) - 1) / stride
    count = (math.ceil if ceil_mode else math.floor)(steps) + 1
    if ceil_mode and (count - 1) * stride >= extent + before:
        count -= 1
    windows = []
    for place in range(count):
        cells = [place * stride - before + tap * dilation for tap in range(kernel)]
        taps = [tap for tap in range(kernel) if 0 <= cells[tap] < extent]
        padded = sum(cell < extent + after for cell in cells)
        windows.append(_Window(place, taps, [cells[tap] for tap in taps], padded))
    return windows


class _Sweep:
    """Every window of a map. A padding is 1 or 2 numbers, maybe fractional, or 4 whole ones."""

    def __init__(
        self,
        extents: Shape,
        kernel: Any,
        stride: Any,
        padding: Any,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> None:
        if np.size(padding) == 4:
            sides = [padding[:2], padding[2:]]
        else:
            sides = [(int(each), int(2 * each) - int(each)) for each in _pair(padding)]
        self.kernel = _pair(kernel)
        strides = _pair(stride if np.size(stride) else kernel)
        axes = zip(extents, self.kernel, strides, sides, _pair(dilation))
        self._axes = [_along(*axis, ceil_mode) for axis in axes]
        self.counts = tuple(map(len, self._axes))

    def __iter__(self) -> Iterator[tuple[Any, Any, Any, int]]:
        """The indices of a window's result, cells and taps, and its area with its padding."""
        for row, column in itertools.product(*self._axes):
            yield (
                (..., row.place, column.place),
                (..., *np.ix_(row.cells, column.cells)),
                (..., *np.ix_(row.taps, column.taps), row.place, column.place),
                row.padded * column.padded,
            )


def avg_pool2d(
    input: Array,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Array:
    sweep = _Sweep(input.shape[-2:], kernel_size, stride, padding, 1, ceil_mode)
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
    sweep = _Sweep(input.shape[-2:], kernel_size, stride, padding, 1, ceil_mode)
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
    sweep = _Sweep(input.shape[-2:], kernel_size, stride, padding, dilation, ceil_mode)
    out = np.zeros(input.shape[:-2] + sweep.counts, input.dtype)
    least = -np.inf if input.dtype == np.float64 else np.iinfo(input.dtype).min
    for place, cells, _, _ in sweep:
        out[place] = input[cells].max((-2, -1), initial=least)
    return out


def adaptive_avg_pool2d(input: Array, output_size: Any) -> Array:
    size = _pair(output_size)
    out = np.zeros((*input.shape[:-2], *size))
    for place in np.ndindex(*size):
        rows, columns = (
            slice(math.floor(index * extent / count), math.ceil((index + 1) * extent / count))
            for index, extent, count in zip(place, input.shape[-2:], size)
        )
        out[..., *place] = input[..., rows, columns].mean((-2, -1))
    return out


def _patches(input: Array, sweep: _Sweep) -> Array:
    """[..., kH, kW, oH, oW]."""
    patches = np.zeros((*input.shape[:-2], *sweep.kernel, *sweep.counts), input.dtype)
    for _, cells, taps, _ in sweep:
        patches[taps] = input[cells]
    return patches


def im2col(
    input: Array, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Array:
    sweep = _Sweep(input.shape[-2:], kernel_size, stride, padding, dilation)
    depth = input.shape[-3] * math.prod(sweep.kernel)
    return _patches(input, sweep).reshape(*input.shape[:-3], depth, math.prod(sweep.counts))


def im2col_backward(
    grad_out: Array,
    input_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Array:
    sweep = _Sweep(tuple(_pair(input_size)), kernel_size, stride, padding, dilation)
    outer = (*grad_out.shape[:-2], grad_out.shape[-2] // math.prod(sweep.kernel))
    patches = grad_out.reshape(*outer, *sweep.kernel, *sweep.counts)
    out = np.zeros((*outer, *_pair(input_size)))
    for _, cells, taps, _ in sweep:
        out[cells] += patches[taps]
    return out


def convolution(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    patches = _patches(input, _Sweep(input.shape[-2:], weight.shape[2:], stride, padding, dilation))
    pairs = zip(np.split(patches, groups, 1), np.split(weight, groups))
    out = np.concatenate([np.einsum("ncijhw,fcij->nfhw", *pair) for pair in pairs], 1)
    return out if bias is None else out + bias[:, None, None]


def conv_depthwise2d(input: Array, weight: Array, kernel_size: Any, **options: Any) -> Any:
    return convolution(input, weight, groups=input.shape[1], **options)


def addmm(input: Array, mat1: Array, mat2: Array, beta: float = 1, alpha: float = 1) -> Any:
    return alpha * (mat1 @ mat2) + (beta * input if beta else 0)


def constant_pad_nd(input: Array, pad: Shape, value: float = 0) -> Array:
    for axis, before, after in zip(reversed(range(input.ndim)), pad[::2], pad[1::2]):
        widths = [(0, 0)] * input.ndim
        widths[axis] = max(before, 0), max(after, 0)
        input = np.pad(input, widths, constant_values=value)
        input = input.take(np.arange(max(-before, 0), input.shape[axis] + min(after, 0)), axis)
    return input
