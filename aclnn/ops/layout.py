"""Operators that convert, move or fill."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, axes, axis, castable, check_dtype, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, INT8, INT32, DType, Number
from aclnn.errors import invalid
from aclnn.l0ops import movement, pointwise
from aclnn.l0ops.graph import scalar
from aclnn.l0ops.pointwise import convert
from aclnn.layout import broadcast_shapes, check_size, with_extent
from aclnn.platform.declarations import Option

_EXACT_NARROWING = Option(
    "exact_int8_narrowing", True, "If false, a cast from int32 to int8 gets a note"
)


@operator("Cast", dtypes=ALL, options=[_EXACT_NARROWING])
def cast(call: Call, input: Tensor, dtype: DType, out: Output = REQUIRED) -> Tensor:
    """`input` in another dtype. A float saturates into an integer, and NaN becomes 0."""
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    if (input.dtype, dtype) == (INT32, INT8) and not call.option("exact_int8_narrowing"):
        call.note(
            NoteKind.CAVEAT, "this chip casts int32 to int8 exactly only inside (-2048, 1920)"
        )
    return pointwise.cast(input, dtype)


@operator("Cat", dtypes=ALL, relation=castable)
def cat(call: Call, tensors: list[Tensor], dim: int = 0, out: Output = REQUIRED) -> Tensor:
    """The tensors, one after another along `dim`. Those of shape [0] are skipped."""
    if not tensors:
        raise invalid("tensors", "must hold at least one tensor", "an empty list")
    pieces = {index: each for index, each in enumerate(tensors) if each.shape != (0,)}
    if not pieces:
        return tensors[0]
    first, model = next(iter(pieces.items()))
    if model.rank == 0:
        raise invalid(f"tensors[{first}]", "must have rank at least 1", "rank 0")
    dim = axis("dim", dim, model.rank)
    for index, piece in pieces.items():
        if (
            piece.rank != model.rank
            or with_extent(piece.shape, dim, model.shape[dim]) != model.shape
        ):
            rule = f"must match `tensors[{first}]`, {list(model.shape)}, except along dim {dim}"
            raise invalid(f"tensors[{index}]", rule, f"shape {list(piece.shape)}")
    dtype = call.working_dtype()
    return movement.concat([convert(piece, dtype) for piece in pieces.values()], dim)


@operator("SplitWithSize", dtypes=ALL, relation=castable)
def split_with_size(
    call: Call, input: Tensor, sizes: Ints, dim: int = 0, out: list[Output] = REQUIRED
) -> list[Tensor]:
    """Copies of the consecutive pieces of `input` that have `sizes` along `dim`."""
    if input.rank == 0:
        raise invalid("input", "must have rank at least 1", "rank 0")
    dim = axis("dim", dim, input.rank)
    if not sizes or min(sizes) < 0 or sum(sizes) != input.shape[dim]:
        rule = f"must be one or more sizes, none negative, that sum to {input.shape[dim]}"
        raise invalid("sizes", rule, list(sizes))
    return list(movement.split(input, sizes=sizes, dim=dim))


@operator("Permute", dtypes=ALL, relation=same)
def permute(call: Call, input: Tensor, dims: Ints, out: Output = REQUIRED) -> Tensor:
    """A copy of `input` with its axes in the order `dims`."""
    if len(dims) != input.rank:
        raise invalid("dims", f"must name each of the {input.rank} axes once", list(dims))
    return movement.transpose(input, axes("dims", dims, input.rank))


@operator(dtypes=ALL, relation=same)
def reshape(call: Call, input: Tensor, shape: Ints, out: Output = REQUIRED) -> Tensor:
    """A copy of `input` in another shape, in which one size may be -1."""
    check_size("shape", tuple(1 if extent == -1 else extent for extent in shape), input.dtype)
    known = math.prod(extent for extent in shape if extent != -1)
    resolved = shape
    if shape.count(-1) == 1 and known:
        resolved = with_extent(shape, shape.index(-1), input.size // known)
    if -1 in resolved or math.prod(resolved) != input.size:
        rule = f"must determine a shape with the {input.size} elements of {list(input.shape)}"
        raise invalid("shape", rule, list(shape))
    return movement.reshape(input, resolved)


@operator("InplaceCopy", dtypes=ALL)
def inplace_copy(call: Call, out: Output, src: Tensor) -> Tensor:
    """Write `src` to `out`, broadcast and converted."""
    assert out.shape is not None and out.dtype is not None
    call.check_listed("out", out.dtype)
    if broadcast_shapes(src.shape, out.shape) != out.shape:
        rule = f"must broadcast to the shape of `out`, {list(out.shape)}"
        raise invalid("src", rule, f"shape {list(src.shape)}")
    return movement.broadcast_to(convert(src, out.dtype), out.shape)


@operator("InplaceFillScalar", dtypes=ALL)
def inplace_fill_scalar(call: Call, out: Output, value: Number) -> Tensor:
    """Write `value`, converted, to every element of `out`."""
    assert out.shape is not None and out.dtype is not None
    call.check_listed("out", out.dtype)
    return scalar(value, out.shape, out.dtype)
