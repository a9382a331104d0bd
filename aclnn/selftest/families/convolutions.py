"""Windows laid out as columns, and convolutions."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from aclnn.dtypes import (
    ALL,
    FLOAT32,
    FLOATS,
)
from aclnn.layout import Shape
from aclnn.selftest.oracles import in_one_dtype, torch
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
    MOSTLY_POSITIVE,
    variants,
)
from aclnn.selftest.windows import MAP, SMALL_MAP, Sweep, maps_like, pair


def _patches(input: Array, sweep: Sweep) -> Array:
    """[..., kH, kW, oH, oW]."""
    patches = np.zeros((*input.shape[:-2], *sweep.kernel, *sweep.counts), input.dtype)
    for _, cells, taps, _ in sweep:
        patches[taps] = input[cells]
    return patches


def im2col(
    input: Array, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Array:
    sweep = Sweep(input.shape[-2:], kernel_size, stride, padding, dilation)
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
    sweep = Sweep(tuple(pair(input_size)), kernel_size, stride, padding, dilation)
    outer = (*grad_out.shape[:-2], grad_out.shape[-2] // math.prod(sweep.kernel))
    patches = grad_out.reshape(*outer, *sweep.kernel, *sweep.counts)
    out = np.zeros((*outer, *pair(input_size)))
    for _, cells, taps, _ in sweep:
        out[cells] += patches[taps]
    return out


class _Geometry:
    """Which cells of the padded map each tap of the kernel meets, for any number of axes."""

    def __init__(
        self,
        kernel: Shape,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        output_padding: Any = 0,
    ) -> None:
        rank = len(kernel)
        self.kernel = kernel
        self.stride, self.dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
        self.spans = self.dilation * (np.array(kernel) - 1) + 1
        self.added = output_padding
        each_side = padding if np.size(padding) == 2 * rank else np.repeat(padding, 2)
        self.sides = np.broadcast_to(np.reshape(each_side, (-1, 2)), (rank, 2))

    def padded(self, map: Array) -> Array:
        return np.pad(map, [(0, 0), (0, 0), *self.sides])

    def taps(self, counts: Shape) -> Iterator[tuple[Any, Any]]:
        for tap in np.ndindex(self.kernel):
            starts = zip(self.dilation * tap, counts, self.stride)
            yield (..., *tap), (..., *(slice(at, at + n * step, step) for at, n, step in starts))

    def gathered(self, map: Array, weight: Array, groups: int) -> Array:
        map = self.padded(map)
        counts = tuple((map.shape[2:] - self.spans) // self.stride + 1)
        out = np.zeros((len(map), len(weight), *counts))
        for tap, cells in self.taps(counts):
            pairs = zip(np.split(map[cells], groups, 1), np.split(weight[tap], groups))
            out += np.concatenate([np.einsum("nc...,fc->nf...", *pair) for pair in pairs], 1)
        return out

    def scattered(self, x: Array, weight: Array, groups: int, extents: Any = None) -> Array:
        if extents is None:
            reach = (np.array(x.shape[2:]) - 1) * self.stride + self.spans
            extents = reach + self.added - self.sides.sum(1)
        out = self.padded(np.zeros((len(x), weight.shape[1] * groups, *extents)))
        for tap, cells in self.taps(x.shape[2:]):
            pairs = zip(np.split(x, groups, 1), np.split(weight[tap], groups))
            out[cells] += np.concatenate([np.einsum("nf...,fc->nc...", *pair) for pair in pairs], 1)
        inside: Any = (..., *(slice(at, at + n) for at, n in zip(self.sides[:, 0], extents)))
        return np.asarray(out[inside])

    def correlated(self, x: Array, map: Array, groups: int) -> Array:
        out, map = np.zeros((x.shape[1], map.shape[1] // groups, *self.kernel)), self.padded(map)
        summed = [0, *range(2, x.ndim)]
        for tap, cells in self.taps(x.shape[2:]):
            pairs = zip(np.split(x, groups, 1), np.split(map[cells], groups, 1))
            out[tap] = np.concatenate([np.tensordot(*pair, (summed, summed)) for pair in pairs])
        return out


def convolution(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    transposed: bool = False,
    groups: int = 1,
    **options: Any,
) -> Any:
    geometry = _Geometry(weight.shape[2:], **options)
    out = (geometry.scattered if transposed else geometry.gathered)(input, weight, groups)
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))


def convolution_backward(
    grad_out: Array,
    input: Array,
    weight: Array,
    transposed: bool = False,
    groups: int = 1,
    output_mask: Any = None,
    **options: Any,
) -> Any:
    geometry = _Geometry(weight.shape[2:], **options)
    grad_bias = grad_out.sum((0, *range(2, grad_out.ndim)))
    if transposed:
        # An `output_padding` of a whole stride makes room for a window that was never there.
        grad_input = geometry.gathered(grad_out, weight, groups)[*map(slice, input.shape)]
        return grad_input, geometry.correlated(input, grad_out, groups), grad_bias
    grad_input = geometry.scattered(grad_out, weight, groups, input.shape[2:])
    return grad_input, geometry.correlated(grad_out, input, groups), grad_bias


def conv_depthwise2d(input: Array, weight: Array, kernel_size: Any, **options: Any) -> Any:
    return convolution(input, weight, groups=input.shape[1], **options)


def _torch_im2col(input: Any, **options: Any) -> Any:
    """PyTorch unfolds no integers, so it unfolds their positions, with 0 for padding."""
    places = torch.arange(1.0, input.numel() + 1, dtype=torch.float64).view(input.shape)
    return torch.nn.functional.pad(input.flatten(), (1, 0))[
        torch.nn.functional.unfold(places, **options).long()
    ]


def _torch_im2col_backward(grad_out: Any, input_size: Any, kernel_size: Any, **options: Any) -> Any:
    if grad_out.shape[-1] == 0:  # which PyTorch refuses
        channels = grad_out.unflatten(-2, (-1, int(np.prod(pair(kernel_size))))).shape[-3]
        return grad_out.new_zeros(*grad_out.shape[:-2], channels, *pair(input_size))
    return torch.nn.functional.fold(grad_out, input_size, kernel_size, **options)


def _torch_convolution(
    input: Any,
    weight: Any,
    bias: Any = None,
    padding: Any = 0,
    transposed: bool = False,
    **options: Any,
) -> Any:
    input, weight = in_one_dtype(input, weight)
    rank = input.ndim - 2
    if np.size(padding) == 2 * rank:
        widths = np.reshape(padding, (rank, 2))[::-1].ravel().tolist()
        input, padding = torch.nn.functional.pad(input, widths), 0
    bias = None if bias is None else bias.to(input.dtype)
    function = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
    return function(input, weight, bias, padding=padding, **options)


def _torch_convolution_backward(
    grad_out: Any, input: Any, weight: Any, output_mask: Any = None, **options: Any
) -> Any:
    bias = grad_out.new_zeros(grad_out.shape[1])
    _, pull_back = torch.func.vjp(
        functools.partial(_torch_convolution, **options), input, weight, bias
    )
    return pull_back(grad_out)


def _torch_depthwise(input: Any, weight: Any, kernel_size: Any, **options: Any) -> Any:
    return _torch_convolution(input, weight, groups=input.shape[1], **options)


def unfoldings() -> list[Sample]:
    def call(label: str, shape: Shape, kernel_size: Any, **options: Any) -> Sample:
        return sample(label, input=Input(shape, wrapping), kernel_size=kernel_size, **options)

    return [
        call("odd", MAP, 3, padding=1),
        call("strided", (2, 3, 7, 70), (3, 2), stride=(2, 3), padding=(1, 0)),
        call("dilated", (2, 3, 11, 37), (2, 3), dilation=(3, 2), stride=2, padding=(0, 4)),
        call("patches", (3, 8, 12), 4, stride=4),
        call("pointwise", SMALL_MAP, 1),
        call("empty", (0, 3, 4, 4), 2),
    ]


def foldings() -> list[Sample]:
    samples = []
    for each in unfoldings():
        options = dict(each.arguments)
        shape = options.pop("input").shape
        columns = Input(im2col(np.zeros(shape), **options).shape, MOSTLY_POSITIVE)
        samples.append(sample(each.name, grad_out=columns, input_size=shape[-2:], **options))
    return [*samples, sample("no_windows", grad_out=Input((1, 18, 0)), input_size=2, kernel_size=3)]


def _filtering(label: str, shape: Shape, weight: Shape, biased: bool, **options: Any) -> Sample:
    # Sums of moderate size, which float16 holds.
    filters = Input(weight, between(-1 / 4, 1))
    count = weight[1] * options.get("groups", 1) if options.get("transposed") else weight[0]
    bias = {"bias": Input((count,))} if biased else {}
    return sample(label, input=Input(shape, MOSTLY_POSITIVE), weight=filters, **bias, **options)


def depthwise_convolutions() -> list[Sample]:
    def call(label: str, shape: Shape, weight: Shape, biased: bool, **options: Any) -> Sample:
        return _filtering(label, shape, weight, biased, kernel_size=weight[2:], **options)

    return [
        call("odd", MAP, (19, 1, 3, 3), True, padding=1),
        call("strided", (2, 3, 9, 70), (3, 1, 3, 3), False, stride=2, padding=1),
        call("multiplier", SMALL_MAP, (6, 1, 2, 3), True, dilation=(3, 2), padding=(0, 4)),
        call("large_kernel", (1, 2, 9, 21), (2, 1, 7, 7), False, padding=3),
        call("one_channel", (2, 1, 5, 5), (4, 1, 1, 1), True),
        call("empty", (0, 3, 4, 4), (3, 1, 3, 3), True),
    ]


_DOUBLING: Any = {"stride": 2, "padding": 1, "transposed": True, "output_padding": 1}


def convolutions() -> list[Sample]:
    call = _filtering
    plain = call("plain", SMALL_MAP, (4, 3, 3, 3), False)
    return [
        call("odd", (2, 5, 7, 19), (6, 5, 3, 3), True, padding=1),
        plain,
        call("strided", (2, 3, 9, 37), (4, 3, 3, 2), True, stride=(2, 3), padding=(1, 0)),
        call("dilated", SMALL_MAP, (4, 3, 2, 3), False, dilation=(3, 2), padding=(0, 1, 4, 2)),
        call("grouped", (2, 6, 5, 9), (4, 3, 3, 3), True, padding=1, groups=2),
        call("depthwise", SMALL_MAP, (6, 1, 3, 3), True, padding=1, groups=3),
        call("pointwise", (2, 67, 5, 7), (33, 67, 1, 1), True),
        call("large", (2, 16, 12, 12), (32, 16, 3, 3), True, padding=1),
        call("line", (2, 9, 50), (20, 9, 5), True, stride=2, padding=(3, 1)),
        call("volume", (1, 4, 4, 5, 9), (6, 4, 2, 3, 3), True, stride=(1, 2, 1), padding=1),
        call("transposed", (2, 18, 5, 7), (18, 5, 3, 3), True, **_DOUBLING),
        call("empty", (0, 3, 4, 4), (2, 3, 3, 3), True),
        *variants([plain], "float32_bias", bias=Input((4,), dtype=FLOAT32)),
    ]


def _backward(forward: Sample) -> Sample:
    arguments = {name: each for name, each in forward.arguments.items() if name != "bias"}
    zeros: Any = {name: np.zeros(arguments[name].shape) for name in ("input", "weight")}
    grad_out = Input(convolution(**arguments | zeros).shape, MOSTLY_POSITIVE)
    return sample(forward.name, grad_out=grad_out, **arguments)


def _filtered(shape: Shape, weight: Shape, **options: Any) -> Arguments:
    return {
        "input": maps_like(shape),
        "weight": Input(weight),
        "bias": Input((2,)),
        "padding": 1,
        **options,
    }


_MAPS = (2, 3, 7, 9)
_FORWARD_ONLY = ("plain", "large", "float32_bias")
_TILES = {"kernel_size": 2, "stride": 2}

ROWS = [
    Row(
        "im2col",
        widened(im2col),
        ALL,
        unfoldings(),
        tolerance=0,
        oracle=_torch_im2col,
        chips=Chips("H", "cast", excluded="old", own={"950": "all"}),
        call=lambda shape, dtype: {"input": maps_like(shape), **_TILES},
        least_rank=None,
        gradients=[
            sample(
                "small",
                input=Input(_MAPS),
                kernel_size=(2, 3),
                dilation=(2, 1),
                padding=1,
                stride=(1, 2),
            )
        ],
    ),
    Row(
        "im2col_backward",
        widened(im2col_backward),
        FLOATS,
        foldings(),
        {"out": promoted("grad_out")},
        tolerance=8,
        oracle=_torch_im2col_backward,
        chips=Chips("H", "listed", excluded="old"),
        call=lambda shape, dtype: {
            "grad_out": Input((*shape[:-1], 8, shape[-1])),
            "input_size": (4, shape[-1]),
            **_TILES,
        },
        least_rank=None,
        gradients=[
            sample("small", grad_out=Input((2, 12, 20)), input_size=(7, 9), padding=1, **_TILES)
        ],
        sums=True,
    ),
    Row(
        "conv_depthwise2d",
        widened(conv_depthwise2d),
        FLOATS,
        depthwise_convolutions(),
        tolerance=8,
        oracle=_torch_depthwise,
        chips=Chips("H", "same", excluded="old", own={"310b": "H"}),
        call=lambda shape, dtype: _filtered(shape, (2, 1, 3, 3), kernel_size=3),
        least_rank=None,
        gradients=[
            _filtering(
                "multiplier", _MAPS, (6, 1, 3, 2), True, kernel_size=(3, 2), stride=2, padding=1
            ),
            _filtering("plain", _MAPS, (3, 1, 3, 3), False, kernel_size=3),
        ],
        sums=True,
    ),
    Row(
        "convolution",
        widened(convolution),
        FLOATS,
        convolutions(),
        {"out": promoted("input", "weight")},
        tolerance=8,
        oracle=_torch_convolution,
        chips=Chips("H", "listed", excluded="910", own={"310b": "H"}),
        call=lambda shape, dtype: _filtered(shape, (2, 2, 3, 3)),
        least_rank=None,
        gradients=[
            _filtering("small", _MAPS, (4, 3, 3, 3), True, padding=1),
            _filtering(
                "grouped",
                (2, 4, 7, 9),
                (6, 2, 2, 3),
                False,
                stride=2,
                padding=1,
                dilation=2,
                groups=2,
            ),
            _filtering("pointwise", (2, 32, 6, 6), (48, 32, 1, 1), False, stride=2),
            _filtering("depthwise", _MAPS, (3, 1, 3, 3), True, padding=1, groups=3),
            _filtering("transposed", (2, 4, 3, 4), (4, 3, 3, 3), True, **_DOUBLING),
            _filtering("volume", (1, 2, 3, 4, 5), (3, 2, 2, 2, 3), True, stride=(1, 2, 1)),
        ],
        sums=True,
    ),
    Row(
        "convolution_backward",
        widened(convolution_backward),
        FLOATS,
        [_backward(each) for each in convolutions() if each.name not in _FORWARD_ONLY],
        dict.fromkeys(("grad_input", "grad_weight", "grad_bias"), promoted("input")),
        tolerance=8,
        oracle=_torch_convolution_backward,
        chips=Chips("H", excluded="310b", own={"310b": "H"}),
        call=lambda shape, dtype: {
            "grad_out": maps_like(shape),
            "input": maps_like(shape),
            "weight": Input((2, 2, 3, 3)),
            "padding": 1,
        },
        least_rank=None,
        gradients=[_backward(_filtering("small", _MAPS, (4, 3, 3, 2), False, stride=2, padding=1))],
        gradient_roundings=3,  # each output gives `grad_out` a term
        sums=True,
    ),
]

RULES = """
im2col f16 | padding=3 out=f16[2,8,175] |
im2col f16 | input=f16[2,4,64] out=f16[8,64] |
im2col f16 | dilation=[3,1] out=f16[2,8,32] |
im2col f16 | dilation=4 | kernel_size
im2col f16 | kernel_size=1 dilation=2**63-1 out=f16[2,2,64] |
im2col f16 | stride=[] | stride
im2col f16 | padding=0.5 | padding
im2col f16 | padding=2**62 | padding
im2col_backward f16 | grad_out=f16[8,64] out=f16[2,4,64] |
im2col_backward f16 | grad_out=f16[8,64] | out
im2col_backward f16 | grad_out=f16[2,7,64] | grad_out
im2col_backward f16 | grad_out=f16[2,0,64] | grad_out
im2col_backward f16 | grad_out=f16[2,8,63] | grad_out
im2col_backward f16 | grad_out=f16[1,2,8,64] | grad_out
im2col_backward f16 | grad_out=f16[2,8,0] dilation=[4,1] |
im2col_backward f16 | grad_out=f16[2,8,0] dilation=[6,1] | kernel_size
im2col_backward f16 | input_size=[4,64,1] | input_size
im2col_backward f16 | input_size=[0,64] | input_size
im2col_backward f16 | input_size=2**40 | input_size
conv_depthwise2d f16 | weight=f16[6,1,3,3] bias=None out=f16[2,6,4,64] |
conv_depthwise2d f16 | weight=f16[3,1,3,3] | weight
conv_depthwise2d f16 | weight=f16[2,2,3,3] | weight
conv_depthwise2d f16 | weight=f32[2,1,3,3] | weight
conv_depthwise2d f16 | kernel_size=[3,2] | kernel_size
conv_depthwise2d f16 | bias=f32[2] | bias
conv_depthwise2d f16 | bias=f16[1,2] | bias
conv_depthwise2d f16 | input=f16[2,4,64] | input
conv_depthwise2d f16 | padding=[1,1,1,1] | padding
conv_depthwise2d f16 | input=f16[2,0,4,64] weight=f16[0,1,3,3] bias=None out=f16[2,0,4,64] |
convolution f16 | weight=f32[2,2,3,3] bias=bf16[2] |
convolution f16 | bias=i32[2] | bias
convolution f16 | bias=f16[3] | bias
convolution f16 | weight=f16[2,1,3,3] groups=2 |
convolution f16 | weight=f16[2,1,3,3] | weight
convolution f16 | weight=f16[2,2,3] | weight
convolution f16 | weight=f16[2,2,0,3] | weight
convolution f16 | weight=f16[2,2,7,3] | weight
convolution f16 | weight=f16[3,1,3,3] groups=2 | groups
convolution f16 | groups=0 | groups
convolution f16 | groups=3 | groups
convolution f16 | padding=[0,2,2,0] |
convolution f16 | padding=[1,1,1] | padding
convolution f16 | padding=[-1,3,1,1] | padding
convolution f16 | output_padding=[5,5] |
convolution f16 | transposed=True |
convolution f16 | transposed=True stride=2 output_padding=1 out=f16[2,2,8,128] |
convolution f16 | transposed=True output_padding=1 | output_padding
convolution f16 | transposed=True padding=3 | padding
convolution f16 | transposed=True weight=f16[3,2,3,3] | weight
convolution f16 | transposed=True weight=f16[2,3,3,3] | bias
convolution f16 | input=f16[2,2,64] weight=f16[2,2,3] out=f16[2,2,64] |
convolution f16 | input=f16[2,2,64] weight=f16[2,2,3] stride=[1,1] | stride
convolution f16 | input=f16[2,2,4,4,4] weight=f16[2,2,3,3,3] out=f16[2,2,4,4,4] |
convolution f16 | input=f16[2,2,4,4,4] weight=f16[2,2,3,3,3] padding=[1,1] | padding
convolution f16 | input=f16[2,64] weight=f16[2,2] | input
convolution f16 | input=f16[2,2,0,64] padding=2 out=f16[2,2,2,66] | input
convolution f16 | input=f16[0,2,0,64] padding=2 out=f16[0,2,2,66] |
convolution f16 | input=f16[2,0,4,64] weight=f16[2,0,3,3] | input
convolution f16 | weight=f16[0,2,3,3] bias=f16[0] out=f16[2,0,4,64] |
convolution_backward f16 | bias_sizes=[2] |
convolution_backward f16 | bias_sizes=[3] | bias_sizes
convolution_backward f16 | grad_out=f16[2,2,4,63] | grad_out
convolution_backward f16 | weight=f32[2,2,3,3] | weight
"""
