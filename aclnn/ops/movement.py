"""Operators that count, reorder, repeat or pad."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api.checks import Call, axes, axis, castable, check_dtype, check_shape, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.indices import check_index
from aclnn.api.parameters import Ints, Setting, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOAT32, FLOAT64, INT64, NUMBERS, DType, Number
from aclnn.errors import brief, invalid
from aclnn.l0ops import counting, rearranging
from aclnn.l0ops.graph import scalar
from aclnn.l0ops.movement import broadcast_to, concat, flipped, reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.variables import plain
from aclnn.layout import check_size, with_extent
from aclnn.ops.geometry import check_least
from aclnn.ops.limits import check_least_rank


@operator("Arange", dtypes=NUMBERS, no_gradient="which takes no tensor")
def arange(
    call: Call,
    start: Number,
    end: Number | None = None,
    step: Number = 1,
    out: Output = REQUIRED,
    dtype: DType | None = None,
) -> Tensor:
    """start, start + step and so on, stopping before `end`. With no `end`, from 0 to `start`."""
    start, end, step = map(plain, (0, start, step) if end is None else (start, end, step))
    is_whole = all(isinstance(each, int) for each in (start, end, step))
    dtype = dtype or out.dtype or (INT64 if is_whole else FLOAT32)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    call.check_listed("out", dtype)
    for name, number in (("start", start), ("end", end), ("step", step)):
        if not math.isfinite(number) or (number % 1 and not dtype.is_float):
            rule = "must be finite" if dtype.is_float else f"must be whole to count in {dtype}"
            raise invalid(name, rule, number)
    if not step or (end > start and step < 0) or (end < start and step > 0):
        raise invalid("step", f"must lead from {start} to {end}", step)
    count = -((start - end) // step) if is_whole else min((end - start) / step, 2.0**63)
    shape = (math.ceil(count),)
    check_size("end", shape, dtype)
    numbers = (scalar(each, shape, FLOAT64 if dtype.is_float else INT64) for each in (start, step))
    return rearranging.counted(*numbers, dtype=dtype)


@operator("Stack", dtypes=ALL, relation=castable)
def stack(call: Call, tensors: list[Tensor], dim: int = 0, out: Output = REQUIRED) -> Tensor:
    """Tensors of one shape, along a new axis `dim`."""
    if not tensors:
        raise invalid("tensors", "must hold at least one tensor", "an empty list")
    shape, dtype = tensors[0].shape, call.working_dtype()
    for index, each in enumerate(tensors):
        check_shape(f"tensors[{index}]", each, shape, "that of `tensors[0]`")
    dim = axis("dim", dim, len(shape) + 1)
    slab = (*shape[:dim], 1, *shape[dim:])
    return concat([reshape(convert(each, dtype), slab) for each in tensors], dim)


@operator("Flip", dtypes=ALL, relation=same, aten="flip")
def flip(call: Call, input: Tensor, dims: Ints, out: Output = REQUIRED) -> Tensor:
    """`input` reversed along `dims`."""
    return flipped(input, *axes("dims", dims, input.rank))


@operator("Roll", dtypes=ALL, relation=same, aten="roll")
def roll(
    call: Call, input: Tensor, shifts: Ints, dims: Ints = (), out: Output = REQUIRED
) -> Tensor:
    """`input` shifted circularly along `dims`, or as one flat vector if `dims` is empty."""
    if len(shifts) != max(len(dims), 1):
        raise invalid(
            "shifts", "must have an entry for each of `dims`, or one", brief(list(shifts))
        )
    x = input if dims and input.rank else reshape(input, (input.size,))
    totals = [0] * x.rank
    for shift, dim in zip(shifts, dims or (0,)):
        totals[axis("dims", dim, x.rank)] += shift
    return reshape(rearranging.rolled(x, shifts=tuple(totals)), input.shape)


@operator("Repeat", dtypes=ALL, relation=same, aten="repeat")
def repeat(call: Call, input: Tensor, repeats: Ints, out: Output = REQUIRED) -> Tensor:
    """`input` tiled `repeats` times along each axis. Extra entries add leading axes."""
    if len(repeats) < input.rank:
        raise invalid("repeats", f"must have at least {input.rank} entries", brief(list(repeats)))
    check_least("repeats", repeats, 0)
    shape = (1,) * (len(repeats) - input.rank) + input.shape
    check_size("repeats", tuple(a * b for a, b in zip(shape, repeats)), input.dtype)
    return rearranging.tiled(reshape(input, shape), repeats=repeats)


@operator("RepeatInterleaveIntWithDim", "RepeatInterleaveWithDim", dtypes=ALL, relation=same)
def repeat_interleave(
    call: Call,
    input: Tensor,
    repeats: Setting,
    dim: int | None = None,
    output_size: int | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """Repeats each slice along `dim`, or without `dim` each element, `repeats` times."""
    x = reshape(input, (input.size,)) if dim is None or input.rank == 0 else input
    dim = axis("dim", dim or 0, x.rank)
    if isinstance(repeats, Tensor):
        return _repeat_by_counts(x, repeats, dim, output_size)
    if not isinstance(repeats, int) or isinstance(repeats, bool) or repeats < 0:
        raise invalid("repeats", "must be a tensor, or an integer that is not negative", repeats)
    extent = x.shape[dim] * int(repeats)
    if output_size not in (None, extent):
        raise invalid("output_size", f"must be the result's extent, {extent}", output_size)
    check_size("repeats", with_extent(x.shape, dim, extent), x.dtype)
    return rearranging.stretched(x, repeats=with_extent((1,) * x.rank, dim, int(repeats)))


def _repeat_by_counts(x: Tensor, repeats: Tensor, dim: int, size: int | None) -> Tensor:
    check_index("repeats", repeats)
    if repeats.rank > 1 or repeats.size not in (1, x.shape[dim]):
        rule = f"must have one count, or one for each of the {x.shape[dim]} slices"
        raise invalid("repeats", rule, f"shape {list(repeats.shape)}")
    if size is None:
        rule = "must be the sum of a tensor of `repeats`, as no size may depend on data"
        raise invalid("output_size", rule, size)
    if size and not x.shape[dim]:
        raise invalid("output_size", "must be 0 when there is nothing to repeat", size)
    check_size("output_size", with_extent(x.shape, dim, size), INT64)
    counts = broadcast_to(reshape(repeats, (repeats.size,)), (x.shape[dim],))
    return counting.repeat_by_counts(x, counts, dim=dim, size=size)


@operator("Tril", dtypes=ALL, relation=same, aten="tril")
def tril(call: Call, input: Tensor, diagonal: int = 0, out: Output = REQUIRED) -> Tensor:
    """Each matrix, with zeros above `diagonal`."""
    check_least_rank("input", input, 2)
    return rearranging.triangle(input, diagonal=diagonal, upper=False)


@operator("Triu", dtypes=ALL, relation=same, aten="triu")
def triu(call: Call, input: Tensor, diagonal: int = 0, out: Output = REQUIRED) -> Tensor:
    """Each matrix, with zeros below `diagonal`."""
    check_least_rank("input", input, 2)
    return rearranging.triangle(input, diagonal=diagonal, upper=True)


def _border_pad(kind: str, rank: int, filling: str) -> Any:
    name = f"{kind}_pad{rank}d"
    doc = f"Pads the last {('axis', 'two axes', 'three axes')[rank - 1]} with {filling}."

    @operator(f"{kind.title()}Pad{rank}d", dtypes=ALL, relation=same, aten=name, name=name, doc=doc)
    def definition(call: Call, input: Tensor, padding: Ints, out: Output = REQUIRED) -> Tensor:
        if input.rank - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
            rule = f"must have rank {rank + 1}, or {rank + 2} with a batch that alone may be empty"
            raise invalid("input", rule, f"shape {list(input.shape)}")
        if len(padding) != 2 * rank:
            rule = f"must have {2 * rank} entries: before and after, from the last axis back"
            raise invalid("padding", rule, brief(list(padding)))
        widths, extents = tuple(zip(padding[::2], padding[1::2]))[::-1], input.shape[-rank:]
        if kind == "reflection" and any(max(pair) >= n for pair, n in zip(widths, extents)):
            raise invalid(
                "padding", f"must be less than the extents, {list(extents)}", list(padding)
            )
        if any(extent + sum(pair) < 1 for pair, extent in zip(widths, extents)):
            raise invalid(
                "padding", f"must leave no extent of {list(extents)} empty", list(padding)
            )
        grown = (n + max(before, 0) + max(after, 0) for n, (before, after) in zip(extents, widths))
        check_size("padding", (*input.shape[:-rank], *grown), input.dtype)
        return rearranging.bordered(input, widths=widths, reflects=kind == "reflection")

    return definition


for _rank in (1, 2, 3):
    _border_pad("reflection", _rank, "a reflection about the edge")
    _border_pad("replication", _rank, "copies of the edge")


@operator(dtypes=ALL, relation=same, aten="pixel_shuffle")
def pixel_shuffle(call: Call, input: Tensor, upscale_factor: int, out: Output = REQUIRED) -> Tensor:
    """[..., C * r * r, H, W] as [..., C, H * r, W * r]."""
    check_least_rank("input", input, 3)
    *outer, channels, height, width = input.shape
    if upscale_factor < 1 or channels % upscale_factor**2:
        rule = f"must be positive, with a square that divides the {channels} channels"
        raise invalid("upscale_factor", rule, upscale_factor)
    shape = *outer, channels // upscale_factor**2, height * upscale_factor, width * upscale_factor
    check_size("upscale_factor", shape, input.dtype)
    return rearranging.depth_to_space(input, factor=upscale_factor)
