"""Ops that move elements and compute nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from aclnn.l0ops.graph import INPUT, Alias, Concat, Coordinate, Node, Value, View, composite
from aclnn.layout import Shape, broadcast_shapes, with_extent

CONTIGUOUS = Alias("Contiguous")
VIEW_COPY = Alias("ViewCopy")
RESHAPE = Alias("Reshape")
CONCAT = Concat("ConcatD")


def contiguous(x: Value) -> Value:
    """How an operator reads an input: a copy if it is strided and the plan is not fused."""
    return Value(Node(CONTIGUOUS, (x,), {}), x.shape, x.dtype, x)


def read_input(x: Value) -> Value:
    """Only a caller's tensor can be strided, so only that gets a Contiguous step."""
    return contiguous(x) if x.node.op is INPUT else x


def view_copy(x: Value) -> Value:
    """How an operator writes an output."""
    return Value(Node(VIEW_COPY, (x,), {}), x.shape, x.dtype, x)


def reshape(x: Value, shape: Shape) -> Value:
    assert math.prod(shape) == x.size
    return (
        x if shape == x.shape else Value(Node(RESHAPE, (x,), {"shape": shape}), shape, x.dtype, x)
    )


def _broadcast_coordinates(node: Node) -> list[Coordinate]:
    source = node.inputs[0].shape
    added = len(node.attrs["shape"]) - len(source)
    return [
        Coordinate(0, () if extent == 1 else ((axis + added, 1),))
        for axis, extent in enumerate(source)
    ]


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


def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    ranges = [range(extent) for extent in x.shape]
    ranges[dim] = range(start, start + length)
    return strided_slice(x, ranges)


@composite("SplitV")
def split(x: Value, *, sizes: Shape, dim: int) -> Sequence[Value]:
    assert sum(sizes) == x.shape[dim]
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes)]


def halves(x: Value, dim: int) -> Sequence[Value]:
    return split(x, sizes=(x.shape[dim] // 2,) * 2, dim=dim)


def concat(pieces: Sequence[Value], dim: int) -> Value:
    shape = with_extent(pieces[0].shape, dim, sum(piece.shape[dim] for piece in pieces))
    assert all(with_extent(piece.shape, dim, shape[dim]) == shape for piece in pieces)
    assert all(piece.dtype is pieces[0].dtype for piece in pieces)
    return Value(Node(CONCAT, pieces, {"dim": dim}), shape, pieces[0].dtype)
