"""Rotary position embedding."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT32, FLOATS
from aclnn.layout import Shape
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Arguments, Array, Chips, Input, Row, Sample, between, promoted
from aclnn.selftest.samples import variants

_MODES = ("half", "interleave", "quarter", "interleave-half")


def _places(size: int, mode: str) -> tuple[Array, Array, Array]:
    """For each element of the result: its source, its partner's source, and the partner's sign."""
    place = np.arange(size)
    distance = max(1, {"interleave": 1, "quarter": size // 4}.get(mode, size // 2))
    is_first = place // distance % 2 == 0
    source = np.r_[place[::2], place[1::2]] if mode == "interleave-half" else place
    partner = np.where(is_first, place + distance, place - distance)
    return source, source[partner], np.where(is_first, -1.0, 1.0)


def rotary_position_embedding(input: Array, cos: Array, sin: Array, mode: str = "half") -> Any:
    source, partner, sign = _places(input.shape[-1], mode)
    return input[..., source] * cos + sign * input[..., partner] * sin


def rotary_position_embedding_backward(
    grad_out: Array, cos: Array, sin: Array, input: Array | None = None, mode: str = "half"
) -> tuple[Any, Any, Any]:
    source, partner, sign = _places(grad_out.shape[-1], mode)
    grad_input = np.zeros_like(grad_out)
    grad_input[..., source] += grad_out * cos
    grad_input[..., partner] += grad_out * sin * sign
    if input is None:
        return grad_input, None, None
    extents = (1,) * (input.ndim - cos.ndim) + cos.shape
    axes = tuple(axis for axis, extent in enumerate(extents) if extent == 1)
    terms = grad_out * input[..., source], grad_out * sign * input[..., partner]
    grad_cos, grad_sin = (each.sum(axes).reshape(cos.shape) for each in terms)
    return grad_input, grad_cos, grad_sin


def apply_rotary_pos_emb(
    query: Array, key: Array, cos: Array, sin: Array, layout: str = "BSND", mode: str = "half"
) -> list[Array]:
    results, turned = [query.copy(), key.copy()], (..., slice(cos.shape[-1]))
    for each in results:
        each[turned] = rotary_position_embedding(each[turned], cos, sin, mode)
    return results


def _torch_rotary(input: Any, cos: Any, sin: Any, mode: Any = "half") -> Any:
    x, size = input, input.shape[-1]
    if mode == "interleave-half":
        x = x.unflatten(-1, (size // 2, 2)).transpose(-1, -2).flatten(-2)
    runs = {"interleave": size // 2, "quarter": 2}.get(mode, 1)
    a, b = x.unflatten(-1, (runs, 2, size // max(2 * runs, 1))).unbind(-2)
    return (x * cos + torch.stack((-b, a), -2).flatten(-3) * sin).to(input.dtype)


def _torch_rotary_backward(
    grad_out: Any, cos: Any, sin: Any, input: Any = None, mode: Any = "half"
) -> Any:
    x = grad_out if input is None else input
    _, pull_back = torch.func.vjp(functools.partial(_torch_rotary, mode=mode), x, cos, sin)
    return pull_back(grad_out)


def _torch_apply(
    query: Any, key: Any, cos: Any, sin: Any, layout: Any = "BSND", mode: Any = "half"
) -> Any:
    for each in (query, key):
        if each.shape[-1] % (4 if mode == "quarter" else 2):
            raise ValueError("the elements of a head must pair up")
        turned = each.narrow(-1, 0, cos.shape[-1])
        turned.copy_(_torch_rotary(turned, cos, sin, mode))
    return query, key


def _arguments(names: str, shape: Shape, angles: Shape, dtype: Any = None) -> dict[str, Any]:
    factor = Input(angles, between(-1, 1), dtype)
    return {name: factor if name in ("cos", "sin") else Input(shape) for name in names.split()}


def rotations(names: str) -> list[Sample]:
    shapes = {
        "odd": ((3, 5, 76), (3, 1, 76)),
        "heads_first": ((2, 3, 7, 64), (1, 1, 7, 64)),
        "batched": ((2, 7, 3, 128), (2, 7, 1, 128)),
        "lower_rank": ((3, 5, 6), (5, 6)),
        "one_head": ((12,), (12,)),
        "long": ((300, 5, 64), (300, 1, 64)),
        "empty": ((0, 3, 64), (0, 1, 64)),
    }
    samples = [Sample(label, _arguments(names, *each)) for label, each in shapes.items()]
    return [
        *samples,
        *(each for mode in _MODES[1:] for each in variants(samples[:1], mode, mode=mode)),
        Sample("float32_angles", _arguments(names, *shapes["odd"], FLOAT32)),
    ]


def _tokens(names: str, shape: Shape) -> Arguments:
    """Three heads for each of the shape's rows."""
    return _arguments(names, (*shape[:-1], 3, shape[-1]), (*shape[:-1], 1, shape[-1]))


def _small(names: str, modes: tuple[str, ...]) -> list[Sample]:
    return [Sample(mode, {**_tokens(names, (2, 8)), "mode": mode}) for mode in modes]


def _in_place(query: Shape, key: Shape, angles: Shape, **options: Any) -> Arguments:
    return {**_arguments("query cos sin", query, angles), "key": Input(key), **options}


_IN_PLACE = [
    Sample("odd", _in_place((2, 5, 3, 76), (2, 5, 1, 76), (1, 5, 1, 76))),
    Sample("grouped", _in_place((2, 7, 6, 64), (2, 7, 2, 64), (2, 7, 1, 64))),
    Sample("tokens", _in_place((9, 4, 128), (9, 4, 128), (9, 1, 128), layout="TND")),
    Sample("partial", _in_place((2, 3, 5, 40), (2, 1, 5, 40), (1, 1, 5, 16), layout="BNSD")),
    *(
        Sample(
            mode, _in_place((5, 2, 3, 24), (5, 2, 3, 24), (5, 1, 1, 24), layout="SBND", mode=mode)
        )
        for mode in _MODES[1:]
    ),
    Sample("empty", _in_place((2, 0, 3, 64), (2, 0, 1, 64), (2, 0, 1, 64))),
]
_FORWARD, _BACKWARD = "input cos sin", "grad_out cos sin input"

ROWS = [
    Row(
        "rotary_position_embedding",
        widened(rotary_position_embedding),
        FLOATS,
        rotations(_FORWARD),
        oracle=_torch_rotary,
        chips=Chips("H", "same", lacking="910 310b"),
        call=lambda shape, dtype: _tokens(_FORWARD, shape),
        least_rank=None,
        gradients=_small(_FORWARD, _MODES),
        cancels=True,
    ),
    Row(
        "rotary_position_embedding_backward",
        widened(rotary_position_embedding_backward),
        FLOATS,
        [
            *rotations(_BACKWARD),
            *variants(rotations("grad_out cos sin")[:1], "no_input", grad_cos=None, grad_sin=None),
        ],
        {
            "grad_input": promoted("grad_out"),
            "grad_cos": promoted("cos"),
            "grad_sin": promoted("sin"),
        },
        oracle=_torch_rotary_backward,
        chips=Chips("H", lacking="old"),
        call=lambda shape, dtype: _tokens(_BACKWARD, shape),
        least_rank=None,
        gradients=_small(_BACKWARD, _MODES[:1]),
        sums=True,
        cancels=True,
    ),
    Row(
        "apply_rotary_pos_emb",
        widened(apply_rotary_pos_emb),
        FLOATS,
        _IN_PLACE,
        {"query": promoted("query"), "key": promoted("key")},
        updates=True,
        oracle=_torch_apply,
        chips=Chips("H", lacking="910 310b", takes_empty=False),
        call=lambda shape, dtype: _in_place(*((*shape[:-1], 5, n, shape[-1]) for n in (4, 2, 1))),
        least_rank=None,
        gradients=[],
        cancels=True,
    ),
]


def _shaped(x: str, angles: str, mode: str = "half") -> str:
    return (
        f"rotary_position_embedding f16 | input=f16[{x}] cos=f16[{angles}] sin=f16[{angles}] "
        f"mode='{mode}' out=..."
    )


_BOTH = "rotary_position_embedding rotary_position_embedding_backward"
_MANY_HEADS = "grad_out=f16[40,2,40,64] cos=f16[1,2,1,64] sin=f16[1,2,1,64] out=..."

RULES = f"""
{_BOTH} f16 | mode='third' | mode
{_BOTH} f16 | sin=f16[1,1,64] | sin
{_BOTH} f16 | cos=f16[2,1,32] | cos
{_BOTH} f16 | cos=f16[2,1,1] | cos
{_BOTH} f16 | cos=f16[3,1,64] | cos
{_BOTH} f16 | cos=i32[2,1,64] out=... | cos
{_BOTH} f16 | cos=f32[2,1,64] out=... | cos on all
{_BOTH} f16 | mode='interleave' | mode on 310p
{_BOTH} f16 | mode='quarter' | mode on A2 310p
{_BOTH} f16 | mode='interleave-half' | mode on A2 310p
rotary_position_embedding f16[2,7] | out=... | input
rotary_position_embedding f16[2,48] | | input on 310p
rotary_position_embedding f16[2,894] | | input on 310p
rotary_position_embedding f16[2,896] | | input on A2 310p
rotary_position_embedding f16[2,1026] | | input on all
{_shaped("2,64", "2,64")} | input on all
{_shaped("1,1,2,3,64", "1,1,2,1,64")} | input on all
{_shaped("1,2,3,64", "2,1,64")} | cos on all
{_shaped("2,3,5,64", "1,3,5,64")} | cos on A2 310p
{_shaped("2,3,5,64", "2,1,5,64")} | on none
{_shaped("2,3,5,64", "2,1,1,64")} | on none
{_shaped("1,2000,1,64", "1,2000,1,64")} | on none
{_shaped("2,1000,64", "2,1,64")} | input on A2 310p
{_shaped("1,8,1,64", "1,1,1,64")} | on none
{_shaped("1,9,1,64", "1,1,1,64")} | input on A2 310p
{_shaped("1,1,9,64", "1,1,1,64")} | on none
{_shaped("1,9,1,48", "1,1,1,48")} | input on 310p
rotary_position_embedding_backward f16 | grad_cos=f32[2,1,64] | grad_cos
rotary_position_embedding_backward f16 | input=f16[2,1,64] | input
rotary_position_embedding_backward f16 | input=f32[2,3,64] | input
rotary_position_embedding_backward f16 | {_MANY_HEADS} input=None | on none
rotary_position_embedding_backward f16 | {_MANY_HEADS} input=f16[40,2,40,64] | grad_out on A2
apply_rotary_pos_emb f16 | layout='BSH' | layout
apply_rotary_pos_emb f16 | layout='TND' | query
apply_rotary_pos_emb f16 | layout='SBND' | layout on A2 310p
apply_rotary_pos_emb f16 | mode='quarter' | mode on A2 310p
apply_rotary_pos_emb f16 | mode='interleave-half' | mode on all
apply_rotary_pos_emb f16 | key=f16[2,4,2,64] | key
apply_rotary_pos_emb f16 | key=f32[2,5,2,64] | key
apply_rotary_pos_emb f16 | cos=f16[2,5,4,64] | cos
apply_rotary_pos_emb f16 | cos=f16[2,5,1,128] | cos
apply_rotary_pos_emb f16 | cos=f16[2,5,1,7] sin=f16[2,5,1,7] | cos
apply_rotary_pos_emb f16 | cos=f16[1,5,1,64] sin=f16[1,5,1,64] | cos on A2 310p
apply_rotary_pos_emb f16 | cos=f16[2,5,1,32] sin=f16[2,5,1,32] | cos on A2 310p
apply_rotary_pos_emb f16 | sin=f32[2,5,1,64] | sin on all
apply_rotary_pos_emb f16[2,96] | | query on A2 310p
apply_rotary_pos_emb f16[2,1026] | | query on all
apply_rotary_pos_emb f16[0,64] | | query on A2 310p
"""
