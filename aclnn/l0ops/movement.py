"""Ops that move elements and compute nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from aclnn.l0ops.graph import (
    INPUT,
    Alias,
    Concat,
    Coordinate,
    Node,
    Value,
    View,
    composite,
    constant,
    vjp_of,
)
from aclnn.layout import Shape, broadcast_shapes, with_extent

CONTIGUOUS = Alias("Contiguous")
VIEW_COPY = Alias("ViewCopy")
RESHAPE = Alias("Reshape")
# A small value that the planner stores, as it would be computed again for each row of a large one.
PRECOMPUTED = Alias("Precomputed")
CONCAT = Concat("ConcatD")

vjp_of(CONTIGUOUS, any_dtype=True)(lambda grad, out, x: grad)
vjp_of(RESHAPE, any_dtype=True)(lambda grad, out, x, shape: reshape(grad, x.shape))


def contiguous(x: Value) -> Value:
    """How an operator reads an input: a copy if it is strided and the plan is not fused."""
    return Value(Node(CONTIGUOUS, (x,), {}), x.shape, x.dtype)


def read_input(x: Value) -> Value:
    """Only a caller's tensor can be strided, so only that gets a Contiguous step."""
    return contiguous(x) if x.node.op is INPUT else x


def precomputed(x: Value) -> Value:
    return Value(Node(PRECOMPUTED, (x,), {}), x.shape, x.dtype)


def view_copy(x: Value) -> Value:
    """How an operator writes an output."""
    return Value(Node(VIEW_COPY, (x,), {}), x.shape, x.dtype)


def reshape(x: Value, shape: Shape) -> Value:
    assert math.prod(shape) == x.size
    return x if shape == x.shape else Value(Node(RESHAPE, (x,), {"shape": shape}), shape, x.dtype)


def _broadcast_coordinates(node: Node) -> list[Coordinate]:
    source = node.inputs[0].shape
    added = len(node.attrs["shape"]) - len(source)
    return [
        Coordinate(0, () if extent == 1 else ((axis + added, 1),))
        for axis, extent in enumerate(source)
    ]


# Its rule is with the sums.
BROADCAST = View("BroadcastTo", _broadcast_coordinates)


def broadcast_to(x: Value, shape: Shape) -> Value:
    assert broadcast_shapes(x.shape, shape) == shape
    return x if x.shape == shape else Value(Node(BROADCAST, (x,), {"shape": shape}), shape, x.dtype)


def _transpose_coordinates(node: Node) -> list[Coordinate]:
    dims = node.attrs["dims"]
    return [Coordinate(0, ((dims.index(axis), 1),)) for axis in range(len(dims))]


TRANSPOSE = View("Transpose", _transpose_coordinates)


def transpose(x: Value, dims: Shape) -> Value:
    assert sorted(dims) == list(range(x.rank))
    shape = tuple(x.shape[axis] for axis in dims)
    return Value(Node(TRANSPOSE, (x,), {"dims": dims}), shape, x.dtype)


@vjp_of(TRANSPOSE, any_dtype=True)
def _transpose_vjp(grad: Value, out: Value, x: Value, *, dims: Shape) -> Value:
    return transpose(grad, tuple(dims.index(axis) for axis in range(x.rank)))


def _slice_coordinates(node: Node) -> list[Coordinate]:
    pairs = enumerate(zip(node.attrs["starts"], node.attrs["steps"]))
    return [Coordinate(start, ((axis, step),)) for axis, (start, step) in pairs]


SLICE = View("Slice", _slice_coordinates)


def strided_slice(x: Value, ranges: Sequence[range]) -> Value:
    """The elements whose coordinates lie in `ranges`, one for each axis."""
    attrs = {
        "starts": tuple(chosen.start for chosen in ranges),
        "steps": tuple(chosen.step if len(chosen) > 1 else 1 for chosen in ranges),
    }
    return Value(Node(SLICE, (x,), attrs), tuple(map(len, ranges)), x.dtype)


@composite("SliceGrad")
def slice_grad(grad: Value, *, shape: Shape, starts: Shape, steps: Shape) -> Value:
    """Zeros of `shape`, with `grad` where the slice was taken."""
    for dim, (start, step) in enumerate(zip(starts, steps)):
        count = grad.shape[dim]
        if step < 0:
            ranges = [range(extent) for extent in grad.shape]
            ranges[dim] = ranges[dim][::-1]
            grad, start, step = strided_slice(grad, ranges), start + (count - 1) * step, -step
        if step > 1:
            cells = reshape(grad, (*grad.shape[: dim + 1], 1, *grad.shape[dim + 1 :]))
            spaced = among_zeros({0: cells}, dim + 1, step)
            grad = reshape(spaced, with_extent(grad.shape, dim, count * step))
            if start + count * step > shape[dim]:
                grad = narrow(grad, dim, 0, shape[dim] - start)
        grad = among_zeros({start: grad}, dim, shape[dim])
    return grad


vjp_of(SLICE, any_dtype=True)(lambda grad, out, x, **at: slice_grad(grad, shape=x.shape, **at))


@vjp_of(slice_grad, any_dtype=True)
def _slice_grad_vjp(
    grad: Value, out: Value, piece: Value, *, shape: Shape, starts: Shape, steps: Shape
) -> Value:
    spans = zip(starts, steps, piece.shape)
    return strided_slice(grad, [range(at, at + count * step, step) for at, step, count in spans])


def flipped(x: Value, *dims: int) -> Value:
    ranges = [range(extent)[:: -1 if dim in dims else 1] for dim, extent in enumerate(x.shape)]
    return strided_slice(x, ranges) if dims and x.size else x


def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    ranges = [range(extent) for extent in x.shape]
    ranges[dim] = range(start, start + length)
    return strided_slice(x, ranges)


@composite("SplitV")
def split(x: Value, *, sizes: Shape, dim: int) -> Sequence[Value]:
    assert sum(sizes) == x.shape[dim]
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes)]


@vjp_of(split, several=True)
def _split_vjp(
    grads: Sequence[Value | None], outs: Sequence[Value], x: Value, *, sizes: Shape, dim: int
) -> Value:
    starts = itertools.accumulate(sizes, initial=0)
    return among_zeros({at: grad for at, grad in zip(starts, grads) if grad}, dim, x.shape[dim])


def halves(x: Value, dim: int) -> Sequence[Value]:
    return split(x, sizes=(x.shape[dim] // 2,) * 2, dim=dim)


def concat(pieces: Sequence[Value], dim: int) -> Value:
    shape = with_extent(pieces[0].shape, dim, sum(piece.shape[dim] for piece in pieces))
    assert all(with_extent(piece.shape, dim, shape[dim]) == shape for piece in pieces)
    assert all(piece.dtype is pieces[0].dtype for piece in pieces)
    return Value(Node(CONCAT, pieces, {"dim": dim}), shape, pieces[0].dtype)


@vjp_of(CONCAT, any_dtype=True)
def _concat_vjp(grad: Value, out: Value, *pieces: Value, dim: int) -> Sequence[Value]:
    return split(grad, sizes=tuple(piece.shape[dim] for piece in pieces), dim=dim)


def among_zeros(pieces: Mapping[int, Value], dim: int, extent: int) -> Value:
    """Disjoint pieces, in order and keyed by where they start along `dim`. Zeros fill the gaps."""
    model = next(iter(pieces.values()))

    def zeros(length: int) -> Value:
        return constant(0, with_extent(model.shape, dim, length), model.dtype)

    parts: list[Value] = []
    end = 0
    for start, piece in pieces.items():
        parts += zeros(start - end), piece
        end = start + piece.shape[dim]
    parts = [part for part in (*parts, zeros(extent - end)) if part.shape[dim]]
    return concat(parts, dim) if len(parts) > 1 else parts[0]
