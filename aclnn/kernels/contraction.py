"""Recognising a nest as a contraction: sums of products, and an epilogue that uses them.

Each factor is any elementwise formula, so dequantised weights and a convolution's windows need no
kernel of their own. Nor do a bias, an activation and a residual, which are the epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.kernels.ir.loops import Axis, Nest, needed
from aclnn.opcodes import INDICES, Opcode

Axes = tuple[int, ...]


class Product(NamedTuple):
    """Three instructions."""

    total: int
    left: int
    right: int


class Contraction(NamedTuple):
    """No row moves a right factor, and no column a left one. The reduced axes are the depth."""

    nest: Nest
    products: tuple[Product, ...]
    batch: Axes
    rows: Axes
    columns: Axes

    @property
    def depth(self) -> Axes:
        return tuple(range(self.nest.parallel, len(self.nest.extents)))

    def size(self, axes: Axes) -> int:
        return math.prod(self.nest.extents[axis] for axis in axes)

    def reordered(self, order: Sequence[int]) -> Contraction:
        """With the nest's axes in another order, in which the depth still comes last."""
        nest = self.nest
        nest = nest.with_axes([Axis(nest.extents[axis], axis, 1) for axis in order], nest.reduced)
        groups = self.batch, self.rows, self.columns
        moved = (tuple(sorted(map(order.index, axes))) for axes in groups)
        return Contraction(nest, self.products, *moved)

    def transposed(self) -> Contraction:
        products = tuple(Product(total, right, left) for total, left, right in self.products)
        return Contraction(self.nest, products, self.batch, self.columns, self.rows)


def as_contraction(nest: Nest) -> Contraction | None:
    """If each reduction sums products of values that need none, and only results are stored."""
    instructions = nest.body.instructions
    totals = [number for number, each in enumerate(instructions) if each.op.is_reduction]
    if not totals or nest.rows_per_sum or nest.body.has_guarded_stores:
        return None
    if any(any(store.strides[nest.parallel :]) for store in nest.stores):
        return None
    products: list[Product] = []
    moves_left, moves_right = set[int](), set[int]()
    for total in totals:
        term = instructions[total].operands[0]
        if instructions[total].op is not Opcode.REDUCE_SUM:
            return None
        if instructions[term].op is not Opcode.PRODUCT:
            return None
        if not set(totals).isdisjoint(needed(instructions, [term])):
            return None
        left, right = instructions[term].operands
        first, second = nest.axes_moving(left), nest.axes_moving(right)
        if len(first & moves_right) + len(second & moves_left) > (
            len(first & moves_left) + len(second & moves_right)
        ):
            left, right, first, second = right, left, second, first
        products.append(Product(total, left, right))
        moves_left |= first
        moves_right |= second
    outer = range(nest.parallel)
    return Contraction(
        nest,
        tuple(products),
        batch=tuple(axis for axis in outer if axis in moves_left and axis in moves_right),
        rows=tuple(axis for axis in outer if axis not in moves_right),
        columns=tuple(axis for axis in outer if axis in moves_right and axis not in moves_left),
    )


def group_selector(contraction: Contraction) -> int | None:
    """The load of each row's group, if nothing else tells two rows' right factors apart.

    Such rows count as the batch. Neighbours in one group can still share a tile.
    """
    nest, instructions = contraction.nest, contraction.nest.body.instructions
    if contraction.rows or len(contraction.batch) != 1:
        return None
    used = needed(instructions, (each.right for each in contraction.products))
    moving = [
        number
        for number in used
        if instructions[number].op.has_access
        and nest.accesses[instructions[number].payload].strides[contraction.batch[0]]
    ]
    if len(moving) != 1 or nest.axes_moving(moving[0]) != set(contraction.batch):
        return None
    op, dtype, operands, _ = instructions[moving[0]]
    return moving[0] if op is Opcode.LOAD and dtype in INDICES and not operands else None
