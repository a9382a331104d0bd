"""Random numbers. PyTorch has no operator with this stream, so an oracle takes ours as given."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT64, FLOATS, INT64, NUMBERS, UINT8, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import to_numpy, to_torch, torch
from aclnn.selftest.references import philox, rounded, widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    dtype_of,
    moderate,
    promoted,
    sample,
    wrapping,
)
from aclnn.selftest.samples import ODD, POSITIVE, SHAPES, SMALL, elementwise, unary, variants

_COUNTER = Input((), wrapping, INT64)


def _words(count: int, seed: Any, offset: Any) -> Array:
    """[count, 4]."""
    words = philox(np.arange(count), *(np.ravel(each)[:1] for each in (offset, seed)))
    return np.stack(words, -1).astype(np.int64)


def uniform(out: Array, seed: Any, from_: float = 0, to: float = 1, offset: Any = 0) -> Any:
    dtype, (first, second, _, _) = dtype_of(out), _words(out.size, seed, offset).T
    unit = (first >> 8) / 2**24
    if dtype is FLOAT64 or not dtype.is_float:
        unit = unit + (second >> 3) / 2**53
    values = (from_ + unit * (to - from_)).reshape(out.shape)
    if not dtype.is_float:
        return np.floor(values).astype(np.int64)
    return np.where(rounded(values, dtype) < rounded(np.array(float(to)), dtype), values, from_)


def standard_normal(shape: Shape, seed: Any, offset: Any = 0) -> Array:
    first, second, _, _ = _words(math.prod(shape), seed, offset).T
    radius = np.sqrt(-2 * np.log(((first >> 1) + 1) / 2**31))
    return np.reshape(radius * np.sin(second.astype(np.int32) * (np.pi / 2**32)), shape)


def normal(mean: Any, std: Any, **stream: Any) -> Any:
    return mean + std * standard_normal(np.broadcast(mean, std).shape, **stream)


def inplace_normal(out: Array, mean: float = 0, std: float = 1, **stream: Any) -> Any:
    return mean + std * standard_normal(out.shape, **stream)


def _mask_of(shape: Shape) -> Input:
    return Input((16 * math.ceil(math.prod(shape) / 128),), wrapping, UINT8)


def dropout_backward(grad_out: Array, mask: Array, scale: float) -> Any:
    if mask.shape != _mask_of(grad_out.shape).shape:
        raise ValueError("the mask is that of another shape")
    bits = np.unpackbits(mask.astype(np.uint8), count=grad_out.size, bitorder="little")
    return grad_out * (bits.reshape(grad_out.shape) * scale)


def dropout(input: Array, seed: Any, p: float = 0.5, train: bool = True, **rest: Any) -> Any:
    p = p * train
    words = _words(2 * _mask_of(input.shape).shape[0], seed, rest.get("offset", 0))
    mask = np.packbits(words.astype(np.int32).ravel() >= (p - 0.5) * 2**32, bitorder="little")
    return dropout_backward(input, mask, 1 / (1 - p) if p < 1 else 0), mask


def _in_numpy(arguments: Arguments) -> dict[str, Any]:
    return {key: to_numpy(x) if torch.is_tensor(x) else x for key, x in arguments.items()}


def _torch_uniform(**arguments: Any) -> Any:
    return to_torch(np.asarray(uniform(**_in_numpy(arguments)))).to(arguments["out"].dtype)


def _torch_normal(mean: Any = 0, std: Any = 1, out: Any = None, **stream: Any) -> Any:
    model = mean + std if out is None else out
    noise = to_torch(np.asarray(standard_normal(tuple(model.shape), **_in_numpy(stream))))
    return mean + std * noise.to(model.dtype)


def _torch_dropout_backward(grad_out: Any, mask: Any, scale: float) -> Any:
    ones = dropout_backward(np.ones(grad_out.shape), to_numpy(mask), 1)
    return torch.ops.aten.native_dropout_backward(grad_out, to_torch(np.asarray(ones != 0)), scale)


def _torch_dropout(input: Any, p: float = 0.5, train: bool = True, **stream: Any) -> Any:
    mask = to_torch(dropout(np.ones(input.shape), p=p, train=train, **_in_numpy(stream))[1])
    return _torch_dropout_backward(input, mask, 1 / (1 - p * train) if p * train < 1 else 0), mask


def _seeded(samples: list[Sample], **numbers: Any) -> list[Sample]:
    first = samples[:1]
    return [
        *variants(samples, "seeded", seed=7, **numbers),
        *variants(first, "far", seed=-(2**61) - 5, offset=2**40 + 4, **numbers),
        *variants(first, "by_tensors", seed=_COUNTER, offset=_COUNTER, **numbers),
    ]


def _masked_call(shape: Shape, dtype: DType | None = None) -> Arguments:
    return {"grad_out": Input(shape), "mask": _mask_of(shape), "scale": 1.25}


ROWS = [
    Row(
        "inplace_uniform",
        uniform,
        NUMBERS,
        [
            *_seeded(elementwise(out=moderate), from_=2, to=66),
            sample("unit", FLOATS, out=Input(ODD), seed=1),
        ],
        {"out": promoted("out")},
        updates=True,
        oracle=_torch_uniform,
        chips=Chips("H f64 I", excluded="310b"),
        gradients=[],
        elementwise=True,
    ),
    Row(
        "inplace_normal",
        inplace_normal,
        FLOATS,
        [
            *_seeded(elementwise(out=moderate), mean=3, std=0.5),
            sample("standard", out=Input(ODD), seed=1),
        ],
        {"out": promoted("out")},
        updates=True,
        tolerance=8,
        oracle=_torch_normal,
        chips=Chips("H f64", excluded="310p 310b"),
        gradients=[],
        elementwise=True,
        cancels=True,
    ),
    Row(
        "normal",
        widened(normal),
        FLOATS,
        [
            *_seeded(elementwise(mean=moderate, std=between(0, 2))),
            sample("number_std", mean=Input(ODD), std=0.1, seed=1),
            sample("number_mean", mean=3, std=Input(ODD, between(0, 2)), seed=1),
        ],
        {"out": promoted("mean", "std")},
        tolerance=8,
        oracle=_torch_normal,
        chips=Chips("H f64", "cast", excluded="old A2"),
        gradients=[sample("small", mean=SMALL, std=POSITIVE, seed=3)],
        elementwise=True,
        cancels=True,
    ),
    Row(
        "dropout",
        widened(dropout),
        FLOATS,
        [
            *_seeded(unary(), p=0.3),
            sample("all", input=Input(ODD), p=1, seed=1),
            sample("none", input=Input(ODD), p=0, seed=1),
            sample("evaluating", input=Input(ODD), train=False, seed=1, mask=None),
            sample("aligned", input=Input((5, 128)), seed=1),
        ],
        {"out": promoted("input"), "mask": lambda arguments: UINT8},
        oracle=_torch_dropout,
        chips=Chips("H", "same", excluded="310p 310b 950"),
        gradients=[sample("small", input=SMALL, p=0.25, seed=3)],
        elementwise=True,
    ),
    Row(
        "dropout_backward",
        widened(dropout_backward),
        FLOATS,
        [Sample(name, _masked_call(shape)) for name, shape in {**SHAPES, "rows": (5, 128)}.items()],
        {"out": promoted("grad_out")},
        oracle=_torch_dropout_backward,
        chips=Chips("H", "same", excluded="310p 310b"),
        call=_masked_call,
        gradients=[Sample("small", _masked_call((3, 6)))],
    ),
]

RULES = """
inplace_uniform f16 | from_=3 to=2 | to
inplace_uniform f16 | to=1e5 | to
inplace_uniform f32 | from_=-3e38 to=3e38 | to
inplace_uniform u8 | from_=0 to=256 |
inplace_uniform u8 | from_=-1 | from_
inplace_uniform inplace_normal dropout f16 | seed=2**64-1 offset=i64[1] |
inplace_uniform inplace_normal dropout f16 | seed=2**64 | seed
inplace_uniform inplace_normal dropout f16 | seed=None | seed
inplace_uniform inplace_normal dropout f16 | seed=1.0 | seed
inplace_uniform inplace_normal dropout f16 | offset=i32[] | offset
inplace_uniform inplace_normal dropout f16 | offset=i64[2] | offset
inplace_normal normal f16 | std=-1 | std
dropout f16 | p=1.5 | p
dropout f16 | mask=bool[16] | mask
dropout_backward f16 | mask=u8[17] | mask
"""
