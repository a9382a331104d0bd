"""Rotary position embedding. B is the batch, N the heads, S the positions and D a head's size."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from aclnn.api.checks import Call, check_dtype, check_shape, same
from aclnn.api.counterparts import arguments_of
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Tensor, Updated
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS
from aclnn.errors import brief, invalid, missing
from aclnn.l0ops import rotary
from aclnn.l0ops.movement import concat, split
from aclnn.layout import broadcast_shapes, with_extent
from aclnn.ops.limits import (
    ALLOWS_EMPTY,
    FREE_DTYPES,
    check_least_rank,
    check_limit,
    check_not_empty,
    check_paired,
)
from aclnn.platform.declarations import Option

_MODES = Option("modes", " ".join(rotary.MODES), "The accepted values of `mode`, as words")
_MAX_HEAD_SIZE = Option("max_head_size", 0, "The largest size of a head, D")
_HEAD_SIZES = Option("head_sizes", "", "The accepted values of D, as words. If empty, any is")
_FREE_RANKS = Option("free_ranks", True, "Whether `cos` may have a lower rank than the input")
_FREE_BROADCAST = Option(
    "free_broadcast",
    True,
    "If false, the input must be in one of the vendor's layouts, within its limits on B and N",
)
_OF_HEADS = FREE_DTYPES, _MODES, _MAX_HEAD_SIZE, _HEAD_SIZES
_OPTIONS = *_OF_HEADS, _FREE_RANKS, _FREE_BROADCAST

_ALL_LAYOUTS = "BSND", "SBND", "BNSD", "TND"
_LAYOUTS = Option("layouts", " ".join(_ALL_LAYOUTS), "The accepted layouts, as words")
_SMALLER_ANGLES = Option("smaller_angles", True, "Whether `cos` may have B = 1, or a smaller D")

# The limits of a chip without `free_broadcast`.
_MAX_SHARING = 999  # of B and of N, and in the interleaved mode of their product
_MAX_SUMMED = 1024  # of B * N, where `cos` and `sin` get gradients
_HEADS_PER_POSITION = 8  # in BNSD, of B * N / S
_BLOCK_BYTES = 32


def _shape_of(tensor: Tensor) -> str:
    return f"shape {list(tensor.shape)}"


def _check_head(call: Call, name: str, size: int, mode: str) -> None:
    if mode not in rotary.MODES:
        raise invalid("mode", f"must be one of {', '.join(rotary.MODES)}", brief(mode))
    if mode not in (modes := call.option("modes").split()):
        raise invalid("mode", f"must be {' or '.join(modes)} on this chip", brief(mode))
    if size % (multiple := 4 if mode == "quarter" else 2):
        raise invalid(name, f"must have a last extent that is a multiple of {multiple}", size)
    check_limit(call, "max_head_size", name, "a last extent", size)
    if (sizes := call.option("head_sizes").split()) and str(size) not in sizes:
        raise invalid(name, f"must have a last extent of {' or '.join(sizes)} on this chip", size)


def _check_angles(call: Call, x: Tensor, cos: Tensor, sin: Tensor) -> None:
    for name, factor in (("cos", cos), ("sin", sin)):
        check_paired(call, name, factor.dtype, (x.dtype,), x.dtype)
    check_shape("sin", sin, cos.shape, "that of `cos`")


def _check_rotation(
    call: Call, name: str, x: Tensor, cos: Tensor, sin: Tensor, mode: str, *, sums: bool = False
) -> None:
    check_least_rank(name, x, 1)
    _check_head(call, name, x.shape[-1], mode)
    if cos.shape[-1:] != x.shape[-1:] or broadcast_shapes(cos.shape, x.shape) != x.shape:
        rule = f"must broadcast to `{name}`, of {_shape_of(x)}, and have its last extent"
        raise invalid("cos", rule, _shape_of(cos))
    if cos.rank != x.rank and not call.option("free_ranks"):
        raise invalid("cos", f"must have the rank of `{name}` on this chip", _shape_of(cos))
    _check_angles(call, x, cos, sin)
    if not call.option("free_broadcast"):
        _check_layout(name, x, cos, mode, sums)


def _layouts(x: Tensor, cos: Tensor, mode: str) -> list[str]:
    """Those that the shapes can be read in. A `cos` that is shared settles on the first."""
    layouts = ["BNSD", "BSND", "SBND"] if x.rank == 4 else ["SND"] * (x.rank == 3)
    if mode == "half" and cos.shape == x.shape:
        return layouts
    for layout in layouts:
        for varying in ("SD", "BSD") if mode == "half" else ("SD",):
            if cos.shape == tuple(n if axis in varying else 1 for axis, n in zip(layout, x.shape)):
                return [layout]
    return []


def _broken_limit(layout: str, x: Tensor, cos: Tensor, mode: str, sums: bool) -> str | None:
    batch, heads, length, size = (dict(zip(layout, x.shape)).get(axis, 1) for axis in "BNSD")
    if max(batch, heads) > _MAX_SHARING:
        return f"B and N of at most {_MAX_SHARING}"
    if mode != "half" and batch * heads > _MAX_SHARING:
        return f"B * N of at most {_MAX_SHARING}"
    if sums and batch * heads > _MAX_SUMMED:
        return f"B * N of at most {_MAX_SUMMED}, for the gradients of `cos` and `sin`,"
    is_aligned = size // 2 * x.dtype.itemsize % _BLOCK_BYTES == 0
    is_bound = mode == "half" and layout == "BNSD" and is_aligned and cos.shape != x.shape
    if is_bound and batch * heads > _HEADS_PER_POSITION * length:
        return f"B * N of at most {_HEADS_PER_POSITION} * S"
    return None


def _check_layout(name: str, x: Tensor, cos: Tensor, mode: str, sums: bool) -> None:
    layouts = _layouts(x, cos, mode)
    if not layouts:
        axes = "S alone, B and S, or every axis" if mode == "half" else "S alone"
        rule = f"must vary along {axes} on this chip, with `{name}` in BNSD, BSND, SBND or TND"
        raise invalid("cos", rule, f"{_shape_of(cos)} beside {_shape_of(x)}")
    limits = [_broken_limit(each, x, cos, mode, sums) for each in layouts]
    if all(limits):
        layout = layouts[0] if x.rank == 4 else "TND"
        raise invalid(name, f"must have {limits[0]} in {layout} on this chip", _shape_of(x))


@operator("RotaryPositionEmbedding", dtypes=FLOATS, relation=same, options=_OPTIONS)
def rotary_position_embedding(
    call: Call,
    input: Tensor,
    cos: Auxiliary,
    sin: Auxiliary,
    mode: str = "half",
    out: Output = REQUIRED,
) -> Tensor:
    """input * cos + r(input) * sin, where r turns each pair (a, b) of the last axis to (-b, a)."""
    _check_rotation(call, "input", input, cos, sin, mode)
    return rotary.rotate(input, cos, sin, mode=mode)


@operator("RotaryPositionEmbeddingGrad", dtypes=FLOATS, options=_OPTIONS)
def rotary_position_embedding_backward(
    call: Call,
    grad_out: Tensor,
    cos: Auxiliary,
    sin: Auxiliary,
    input: Tensor | None = None,
    mode: str = "half",
    grad_input: Output = REQUIRED,
    grad_cos: Output | None = None,
    grad_sin: Output | None = None,
) -> tuple[Tensor | None, ...]:
    """The gradients of `rotary_position_embedding`. Those of `cos` and `sin` need `input`."""
    outputs = grad_input, grad_cos, grad_sin
    for output, model, name in zip(outputs, (grad_out, cos, sin), ("grad_out", "cos", "sin")):
        if output is not None:
            check_dtype(output.name, output.dtype, (model.dtype,), f"that of `{name}`")
            if input is None and output is not grad_input and output.shape is not None:
                raise missing("input", f"is required along with `{output.name}`")
    _check_rotation(call, "grad_out", grad_out, cos, sin, mode, sums=input is not None)
    if input is None:
        return *rotary.rotate_grad(grad_out, cos, sin, None, mode=mode), None, None
    check_dtype("input", input.dtype, (grad_out.dtype,), "that of `grad_out`")
    check_shape("input", input, grad_out.shape, "that of `grad_out`")
    return tuple(rotary.rotate_grad(grad_out, cos, sin, input, mode=mode))


@arguments_of(rotary_position_embedding_backward)
def _input_if_needed(
    forward: Mapping[str, Any], differentiated: Collection[Tensor]
) -> dict[str, Any]:
    is_needed = forward["cos"] in differentiated or forward["sin"] in differentiated
    return {"input": forward["input"] if is_needed else None}


def _check_heads(call: Call, query: Tensor, key: Tensor, cos: Tensor, layout: str) -> None:
    if layout not in _ALL_LAYOUTS:
        raise invalid("layout", f"must be one of {', '.join(_ALL_LAYOUTS)}", brief(layout))
    if layout not in (layouts := call.option("layouts").split()):
        raise invalid("layout", f"must be {' or '.join(layouts)} on this chip", brief(layout))
    for name, tensor in (("query", query), ("key", key), ("cos", cos)):
        if tensor.rank != len(layout):
            raise invalid(name, f"must have rank {len(layout)} in {layout}", _shape_of(tensor))
    heads = layout.index("N")
    expected = with_extent(query.shape, heads, key.shape[heads])
    check_shape("key", key, expected, "that of `query` but for N")
    expected = with_extent(query.shape, heads, 1)
    if call.option("smaller_angles"):
        expected = (*expected[:-1], min(cos.shape[-1], expected[-1]))
        if "B" in layout and cos.shape[layout.index("B")] == 1:
            expected = with_extent(expected, layout.index("B"), 1)
    check_shape("cos", cos, expected, "that of `query` with N = 1")


@operator(
    "ApplyRotaryPosEmb",
    dtypes=FLOATS,
    relation=same,
    options=[*_OF_HEADS, ALLOWS_EMPTY, _LAYOUTS, _SMALLER_ANGLES],
)
def apply_rotary_pos_emb(
    call: Call,
    query: Updated,
    key: Updated,
    cos: Auxiliary,
    sin: Auxiliary,
    layout: str = "BSND",
    mode: str = "half",
) -> tuple[Tensor, Tensor]:
    """`rotary_position_embedding` of `query` and of `key`, in place.

    Where `cos` has a smaller last extent, only that many leading elements of a head are turned.
    """
    _check_heads(call, query, key, cos, layout)
    size, turned = query.shape[-1], cos.shape[-1]
    _check_head(call, "query", size, mode)
    _check_head(call, "cos", turned, mode)
    _check_angles(call, query, cos, sin)
    check_not_empty(call, query=query, key=key)

    def rotated(x: Tensor) -> Tensor:
        if turned == size:
            return rotary.rotate(x, cos, sin, mode=mode)
        leading, rest = split(x, sizes=(turned, size - turned), dim=x.rank - 1)
        return concat([rotary.rotate(leading, cos, sin, mode=mode), rest], x.rank - 1)

    return rotated(query), rotated(key)
