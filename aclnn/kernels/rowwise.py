"""Nests whose results depend on the order of a row: scans and sorts.

Each has one reduced axis and one rowwise instruction, whose operands are any elementwise formulas.
A scan also takes in elementwise work on its results. A sort has one store, whose guard keeps the
first places of the row.
"""

from __future__ import annotations

from aclnn.kernels.ir.loops import Nest, NestKind

ROWWISE_KINDS = NestKind.SCAN, NestKind.SORT


def rowwise_instruction(nest: Nest) -> int:
    (number,) = (n for n, each in enumerate(nest.body.instructions) if each.op.is_rowwise)
    return number


def places_kept(sort: Nest) -> int:
    instructions, (store,), _ = sort.body
    _, limit = instructions[store.operands[0]].operands
    return sort.scalars[instructions[limit].payload].bits
