"""Indices as affine functions of loop axes.

Nothing here divides. Where a reshape would need a division, the loop axis is factored instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aclnn.l0ops.graph import Coordinate
from aclnn.layout import Shape, dense_strides, reshape_groups

# A constant, then a coefficient for each loop axis.
Affine = tuple[int, ...]


class Factor(Exception):
    """Start again with loop axis `axis` split in two, the inner one of extent `inner`."""

    def __init__(self, axis: int, inner: int) -> None:
        self.axis = axis
        self.inner = inner


class NotAffine(Exception):
    """No factoring of the loop axes makes this index affine."""


def combine(terms: Iterable[tuple[Affine, int]], offset: int, axes: int) -> Affine:
    """`offset + sum(affine * weight)`."""
    total = [offset] + [0] * axes
    for affine, weight in terms:
        for position, coefficient in enumerate(affine):
            total[position] += coefficient * weight
    return tuple(total)


def bounds(affine: Affine, extents: Shape) -> tuple[int, int]:
    """The least and the greatest value over the domain."""
    reaches = [step * (extent - 1) for step, extent in zip(affine[1:], extents)]
    low = affine[0] + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches))


def divide(affine: Affine, divisor: int, extents: Shape) -> tuple[Affine, Affine]:
    """The quotient and the remainder, if no step ever carries from one into the other."""
    steps = [step // divisor if step >= 0 else -(-step // divisor) for step in affine[1:]]
    quotient = (affine[0] // divisor, *steps)
    remainder = tuple(whole - part * divisor for whole, part in zip(affine, quotient))
    low, high = bounds(remainder, extents)
    if low >= 0 and high < divisor:
        return quotient, remainder
    for axis, (step, extent) in enumerate(zip(remainder[1:], extents)):
        if step and divisor % step == 0:
            period = divisor // abs(step)
            if extent > period and extent % period == 0:
                raise Factor(axis, period)
    raise NotAffine


class Index(NamedTuple):
    """An element, by its coordinates in `shape`.

    In a value of another shape it means the element at the same row-major position, so a reshape
    costs nothing until a view or a strided load needs real coordinates.
    """

    shape: Shape
    coordinates: tuple[Affine, ...]

    def reshaped(self, shape: Shape, extents: Shape) -> Index:
        if shape == self.shape:
            return self
        coordinates = [combine((), 0, len(extents))] * len(shape)
        for axes, new_axes in reshape_groups(self.shape, shape):
            weights = dense_strides(tuple(self.shape[axis] for axis in axes))
            flat = combine(zip((self.coordinates[axis] for axis in axes), weights), 0, len(extents))
            for axis in reversed(new_axes[1:]):
                flat, coordinates[axis] = divide(flat, shape[axis], extents)
            coordinates[new_axes[0]] = flat
        return Index(shape, tuple(coordinates))

    def strays(self, extents: Shape) -> list[int]:
        """The axes along which it may lie outside its shape, as it can under padding."""
        reaches = (bounds(coordinate, extents) for coordinate in self.coordinates)
        return [
            axis for axis, (low, high) in enumerate(reaches) if low < 0 or high >= self.shape[axis]
        ]

    def viewed(self, source: Shape, mapping: Sequence[Coordinate], axes: int) -> Index:
        """The element of a view's source that this element of the view shows."""
        coordinates = tuple(
            combine(((self.coordinates[axis], step) for axis, step in steps), offset, axes)
            for offset, steps in mapping
        )
        return Index(source, coordinates)


class Region(NamedTuple):
    """A rectangular part of a value: loop axes, and the element that each point stands for."""

    extents: Shape
    reduced: tuple[bool, ...]
    element: Index

    @staticmethod
    def whole(shape: Shape, reduced_dims: Sequence[int] = ()) -> Region:
        dims = [dim for dim, extent in enumerate(shape) if extent != 1]
        dims.sort(key=lambda dim: dim in reduced_dims)
        coordinates = tuple((0, *(int(dim == each) for each in dims)) for dim in range(len(shape)))
        reduced = tuple(dim in reduced_dims for dim in dims)
        return Region(tuple(shape[dim] for dim in dims), reduced, Index(shape, coordinates))

    def factored(self, axis: int, inner: int) -> Region:
        def split(affine: Affine) -> Affine:
            return (*affine[: axis + 1], affine[axis + 1] * inner, *affine[axis + 1 :])

        return Region(
            (*self.extents[:axis], self.extents[axis] // inner, inner, *self.extents[axis + 1 :]),
            (*self.reduced[: axis + 1], *self.reduced[axis:]),
            Index(self.element.shape, tuple(map(split, self.element.coordinates))),
        )

    def narrowed(self, axis: int, start: int, stop: int) -> Region:
        def shift(affine: Affine) -> Affine:
            moved = [affine[0] + affine[axis + 1] * start, *affine[1:]]
            if stop - start == 1:
                moved[axis + 1] = 0
            return tuple(moved)

        return Region(
            (*self.extents[:axis], stop - start, *self.extents[axis + 1 :]),
            self.reduced,
            Index(self.element.shape, tuple(map(shift, self.element.coordinates))),
        )
