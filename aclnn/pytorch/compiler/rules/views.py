"""Views, fills and copies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import FLOAT32, INT64, DType, Number
from aclnn.l0ops import movement
from aclnn.layout import Shape, with_extent
from aclnn.pytorch.compiler.rules.conversions import checked, filled, rounded, to
from aclnn.pytorch.compiler.rules.table import Role, in_place, ops, require, rule, traced

FREE = Role.FREE


def reshaped(x: Traced, shape: Sequence[int]) -> Traced:
    return traced(movement.reshape(x._value, tuple(shape)))


def broadcast(x: Traced, shape: Shape) -> Traced:
    return traced(movement.broadcast_to(x._value, shape))


@rule("alias detach", FREE)
@rule("clone lift_fresh_copy")
def _same(dtype: DType, x: Traced, *_: Any) -> Traced:
    return x


@rule("view _unsafe_view", FREE)
def _view(dtype: DType, x: Traced, shape: Shape) -> Traced:
    if -1 in shape:
        shape = with_extent(shape, shape.index(-1), math.prod(x.shape) // -math.prod(shape))
    return reshaped(x, shape)


@rule("unsqueeze", FREE)
def _unsqueeze(dtype: DType, x: Traced, dim: int) -> Traced:
    dim %= x.ndim + 1
    return reshaped(x, (*x.shape[:dim], 1, *x.shape[dim:]))


@rule("squeeze squeeze.dim squeeze.dims", FREE)
def _squeeze(dtype: DType, x: Traced, dims: int | Shape | None = None) -> Traced:
    named = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    dropped = {dim % max(x.ndim, 1) for dim in named}
    return reshaped(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in dropped])


@rule("expand", FREE)
def _expand(dtype: DType, x: Traced, shape: Shape, *_: Any) -> Traced:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return broadcast(x, tuple(old if new == -1 else new for old, new in zip(own, shape)))


@rule("permute", FREE)
def _permute(dtype: DType, x: Traced, dims: Sequence[int]) -> Traced:
    order = tuple(dim % x.ndim for dim in dims)
    return x if order == tuple(range(x.ndim)) else traced(movement.transpose(x._value, order))


@rule("t transpose.int", FREE)
def _transpose(dtype: DType, x: Traced, first: int = 0, second: int = -1) -> Traced:
    dims = list(range(x.ndim))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return _permute(dtype, x, dims)


def _sliced(x: Traced, dim: int, chosen: range) -> Traced:
    ranges = [range(extent) for extent in x.shape]
    if chosen == ranges[dim]:
        return x
    ranges[dim] = chosen
    return traced(movement.strided_slice(x._value, ranges))


@rule("slice.Tensor", FREE)
def _slice(dtype: DType, x: Traced, dim: int, start: int, end: int, step: int) -> Traced:
    return _sliced(x, dim, range(x.shape[dim])[start:end:step])


@rule("select.int", FREE)
def _select(dtype: DType, x: Traced, dim: int, index: int) -> Traced:
    index = range(x.shape[dim])[index]
    return _squeeze(dtype, _sliced(x, dim, range(index, index + 1)), dim)


@rule("unbind.int", FREE)
def _unbind(dtype: DType, x: Traced, dim: int) -> list[Traced]:
    return [_select(dtype, x, dim, index) for index in range(x.shape[dim])]


@rule("split_with_sizes", FREE)
def _split_with_sizes(dtype: DType, x: Traced, sizes: Sequence[int], dim: int) -> list[Traced]:
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(x, dim, range(*span)) for span in spans]


@rule("split.Tensor", FREE)
def _split(dtype: DType, x: Traced, size: int, dim: int) -> list[Traced]:
    starts = range(0, x.shape[dim], size or 1) or [0]
    return [_slice(dtype, x, dim, start, start + size, 1) for start in starts]


@rule("cat")
def _cat(dtype: DType, tensors: Sequence[Traced], dim: int) -> Any:
    return ops.cat([to(each, dtype) for each in tensors], dim)


@rule("stack")
def _stack(dtype: DType, tensors: Sequence[Traced], dim: int) -> Any:
    return ops.stack([to(each, dtype) for each in tensors], dim)


@rule("slice_scatter")
def _slice_scatter(
    dtype: DType, x: Traced, piece: Traced, dim: int, start: int, end: int, step: int
) -> Any:
    require(step == 1, "its slice has a step")
    whole = range(x.shape[dim])
    first = whole[start:end].start
    before, after = whole[:first], whole[first + piece.shape[dim] :]
    parts = _sliced(x, dim, before), piece, _sliced(x, dim, after)
    pieces = [each for each in parts if each.shape[dim]] or [piece]
    return to(piece, dtype) if len(pieces) == 1 else _cat(dtype, pieces, dim)


@rule("select_scatter")
def _select_scatter(dtype: DType, x: Traced, piece: Traced, dim: int, index: int) -> Any:
    index = range(x.shape[dim])[index]
    return _slice_scatter(dtype, x, _unsqueeze(dtype, piece, dim), dim, index, index + 1, 1)


@rule("slice_backward")
def _slice_backward(dtype: DType, grad: Traced, shape: Shape, *where: int) -> Any:
    return _slice_scatter(dtype, filled(0, shape, dtype), grad, *where)


@rule("select_backward")
def _select_backward(dtype: DType, grad: Traced, shape: Shape, dim: int, index: int) -> Any:
    return _select_scatter(dtype, filled(0, shape, dtype), grad, dim, index)


@rule("constant_pad_nd")
def _pad(dtype: DType, x: Traced, pad: Shape, value: Number) -> Any:
    return ops.constant_pad_nd(x, pad, rounded(checked(value, dtype), dtype))


@rule("_to_copy prims::convert_element_type")
def _convert(dtype: DType, x: Traced, *_: Any) -> Any:
    return to(x, dtype)


@rule("copy")
def _copy(dtype: DType, x: Traced, source: Traced, *_: Any) -> Traced:
    require(source.ndim <= x.ndim, "its source has more axes than its target")
    return broadcast(_convert(dtype, source), x.shape)


in_place("copy_", "copy")


def _fills(name: str, value: Number) -> None:
    rule(name, FREE)(lambda dtype, shape, *_: filled(value, shape, dtype))
    rule(f"new_{name}", FREE)(lambda dtype, x, shape, *_: filled(value, shape, dtype))
    rule(f"{name}_like", FREE)(lambda dtype, x, *_: filled(value, x.shape, dtype))


_fills("zeros", 0)
_fills("ones", 1)
# Formulas for gradients make these for their shapes alone.
rule("empty_like", FREE)(lambda dtype, x, *_: filled(0, x.shape, dtype))
rule("new_empty_strided", FREE)(lambda dtype, x, shape, *_: filled(0, shape, dtype))
rule("full", FREE)(lambda dtype, shape, value, *_: filled(value, shape, dtype))
rule("new_full", FREE)(lambda dtype, x, shape, value, *_: filled(value, shape, dtype))
rule("full_like fill.Scalar", FREE)(lambda dtype, x, value, *_: filled(value, x.shape, dtype))
rule("scalar_tensor", FREE)(lambda dtype, value, *_: filled(value, (), dtype))


@rule("arange.start_step", FREE)
def _arange(dtype: DType, start: int, end: int, step: int, *_: Any) -> Any:
    require(all(type(each) is int for each in (start, end, step)), "it counts in fractions")
    require(not dtype.is_half, "PyTorch counts in 16 bits")
    require(step and (end - start) * step >= 0, "its step leads away from its end")
    # PyTorch adds the steps in floats, so they must be exact there.
    limit = 1 << (24 if dtype is FLOAT32 else 53)
    require(dtype is INT64 or max(abs(start), abs(end)) <= limit, f"it counts in {dtype}")
    return ops.arange(checked(start, dtype), checked(end, dtype), step, dtype)


rule("arange", FREE)(lambda dtype, end, *_: _arange(dtype, 0, end, 1))
rule("arange.start", FREE)(lambda dtype, start, end, *_: _arange(dtype, start, end, 1))
