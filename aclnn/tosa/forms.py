"""Bringing a step into the form that TOSA's operator has: one axis, equal ranks, wide integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.dtypes import BOOL, INT8, INT16, INT32, DType
from aclnn.l0ops.graph import Elementwise, Node, Value, constant, elementwise, scalar
from aclnn.l0ops.movement import broadcast_to, concat, narrow, reshape, strided_slice
from aclnn.l0ops.pointwise import convert, equal, select
from aclnn.l0ops.reduction import reduce_max, reduce_sum
from aclnn.l0ops.tosa import (
    LOGICAL_AND,
    LOGICAL_OR,
    LOGICAL_XOR,
    batch_matmul,
    clamp,
    logical_not,
    reverse,
)
from aclnn.l0ops.windows import Widths, pad
from aclnn.layout import Shape, broadcast_shapes, with_extent
from aclnn.tosa.decompositions import Rule, by_formula
from aclnn.tosa.rewriting import Unsupported, number_of

# The longest list of tensors in TOSA's level 8K.
MAX_PIECES = 64

_LOGICAL = {"Add": LOGICAL_OR, "Mul": LOGICAL_AND, "Sub": LOGICAL_XOR}
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterEqual"})
_ONLY_IN_INT32 = _COMPARISONS | {"Add", "Sub", "Mul", "Neg", "Abs", "Maximum", "Minimum"}
_FOLDABLE = frozenset({"Cast", "Reshape", "BroadcastTo", "Transpose", "Slice"})


def reformed(step: Node) -> Sequence[Value] | None:
    """The results of other steps that mean the same, or None if this one has TOSA's form."""
    name, x, result = step.op.name, step.inputs[0], step.outputs[0]
    if name in _FOLDABLE and number_of(x) is not None:
        return [scalar(number_of(x), result.shape, result.dtype)]
    if name in _FORMS:
        return _FORMS[name](step)
    if name not in _ONLY_IN_INT32 or x.dtype not in (BOOL, INT8, INT16):
        return None
    assert isinstance(step.op, Elementwise)
    if x.dtype is BOOL and name in _LOGICAL:
        return [elementwise(_LOGICAL[name], *step.inputs)]
    if x.dtype is not BOOL and name in ("Maximum", "Minimum"):
        bound = number_of(step.inputs[1])
        if bound is not None:
            low, high = (bound, x.dtype.highest) if name == "Maximum" else (x.dtype.lowest, bound)
            return [clamp(x, low=low, high=high)]
    operands = [convert(each, INT32) for each in step.inputs]
    wide = elementwise(step.op, *operands, dtype=BOOL if name in _COMPARISONS else None)
    return [convert(wide, result.dtype)]


def _cast(x: Value, dtype: DType) -> Value | None:
    if x.dtype is dtype:
        return x
    if x.dtype is BOOL and dtype.is_float:
        return select(x, constant(1, x.shape, dtype), 0)
    return logical_not(equal(x, 0)) if x.dtype.is_float and dtype is BOOL else None


def _broadcast(x: Value, shape: Shape) -> Value | None:
    added = len(shape) - x.rank
    return broadcast_to(reshape(x, (1,) * added + x.shape), shape) if added else None


def _sum(x: Value, dims: Shape, **_: Any) -> Value:
    if x.dtype in (BOOL, INT8, INT16):
        return convert(_sum(convert(x, INT32), dims), x.dtype)
    return _axis_by_axis(reduce_sum, x, dims)


def _maximum(x: Value, dims: Shape, **_: Any) -> Value:
    if x.dtype is BOOL:
        return convert(_maximum(convert(x, INT8), dims), BOOL)
    return _axis_by_axis(reduce_max, x, dims)


def _minimum(x: Value, dims: Shape, **_: Any) -> Value:
    """Inverting an integer's bits reverses the order, and unlike negation it cannot overflow."""
    return -_maximum(-x, dims) if x.dtype.is_float else -1 - _maximum(-1 - x, dims)


def _axis_by_axis(reduce: Callable[..., Value], x: Value, dims: Shape) -> Value:
    for dim in dims:
        x = reduce(x, dims=(dim,))
    return x


def _reduction(formula: Callable[..., Value], unfit: tuple[DType, ...]) -> Rule:
    return by_formula(
        lambda x, dims: formula(x, dims) if len(dims) != 1 or x.dtype in unfit else None
    )


def _slice(step: Node) -> Sequence[Value] | None:
    """TOSA's Slice has no steps. Rows of `step` elements are formed, and each gives its first."""
    (x,), shape = step.inputs, step.outputs[0].shape
    if 0 in shape:
        return [constant(0, shape, x.dtype)]
    if set(step.attrs["steps"]) <= {1}:
        return None
    for dim, (start, stride) in enumerate(zip(step.attrs["starts"], step.attrs["steps"])):
        if stride < 0:
            x, start, stride = reverse(x, dim=dim), x.shape[dim] - 1 - start, -stride
        span = min(shape[dim] * stride, x.shape[dim] - start)
        x = x if span == x.shape[dim] else narrow(x, dim, start, span)
        if stride > 1:
            x = pad(x, [(0, shape[dim] * stride - span), *[(0, 0)] * (x.rank - dim - 1)])
            rows = reshape(x, (math.prod(shape[: dim + 1]), x.size // math.prod(shape[: dim + 1])))
            first = narrow(rows, 1, 0, rows.shape[1] // stride)
            x = reshape(first, with_extent(x.shape, dim, shape[dim]))
    return [x]


def _pad(x: Value, filler: Value, widths: Widths) -> Value | None:
    if min(map(min, widths)) >= 0:
        return None
    kept = [range(max(-low, 0), n + min(high, 0)) for n, (low, high) in zip(x.shape, widths)]
    added = [(max(low, 0), max(high, 0)) for low, high in widths]
    return pad(strided_slice(x, kept), added, number_of(filler), from_user=True)


def _concat(*pieces: Value, dim: int) -> Value | None:
    filled = [piece for piece in pieces if piece.size] or list(pieces)
    if len(filled) > MAX_PIECES:
        starts = range(0, len(filled), MAX_PIECES)
        return concat([concat(filled[start : start + MAX_PIECES], dim) for start in starts], dim)
    return concat(filled, dim) if len(filled) < len(pieces) else None


def _windows(step: Node) -> Sequence[Value]:
    """A strided slice for each row of the kernel, and then for each column."""
    (x,), shape, windows = step.inputs, step.outputs[0].shape, step.attrs["windows"]
    if 0 in shape:
        return [constant(0, shape, x.dtype)]
    if len(windows) != 2:
        raise Unsupported("only a window of two axes becomes slices")
    if max(window.kernel for window in windows) > MAX_PIECES:
        raise Unsupported(f"a window becomes slices only up to {MAX_PIECES} cells along an axis")
    for dim, window, count in zip((2, 3), windows, shape[-2:]):
        x = reshape(x, (x.size // math.prod(x.shape[-2:]), 1, *x.shape[-2:]))
        ranges, taps = [range(extent) for extent in x.shape], []
        for start in range(0, window.span, window.dilation):
            ranges[dim] = range(start, start + count * window.stride, window.stride)
            taps.append(strided_slice(x, ranges))
        x = concat(taps, 1)
    return [reshape(x, shape)]


def in_batches(x: Value, y: Value, shape: Shape, zero_points: tuple[int, int] = (0, 0)) -> Value:
    """A product by NumPy's rules for ranks, as one of two tensors of rank 3."""
    x = reshape(x, (1, *x.shape)) if x.rank == 1 else x
    y = reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    if math.prod(y.shape[:-2]) == 1:
        x, y = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), reshape(y, y.shape[-2:])
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    assert batch is not None
    left, right = (
        reshape(broadcast_to(each, batch + each.shape[-2:]), (math.prod(batch), *each.shape[-2:]))
        for each in (x, y)
    )
    return reshape(batch_matmul(left, right, zero_points=zero_points), shape)


def _product(step: Node) -> Sequence[Value] | None:
    (x, y), (result,) = step.inputs, step.outputs
    if not (x.size and y.size):
        return [constant(0, result.shape, result.dtype)]
    return [convert(in_batches(x, y, result.shape), result.dtype)]


_FORMS: dict[str, Rule] = {
    "Cast": by_formula(_cast),
    "BroadcastTo": by_formula(_broadcast),
    "NotEqual": by_formula(lambda x, y: logical_not(equal(x, y))),
    "Sum": by_formula(_sum),
    "Max": by_formula(_maximum),
    "Min": by_formula(_minimum),
    "Prod": by_formula(lambda x, dims, **_: _minimum(x, dims) if x.dtype is BOOL else None),
    "ReduceSum": _reduction(_sum, (BOOL, INT8, INT16)),
    "ReduceMax": _reduction(_maximum, (BOOL,)),
    "Slice": _slice,
    "Pad": by_formula(_pad),
    "ConcatD": by_formula(_concat),
    "Windows": _windows,
    "MatMul": _product,
    "Dot": _product,
}
