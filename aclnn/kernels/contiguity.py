"""Which way a reducing nest's data lies: along its rows, or across rows that are side by side.

Each back end weighs the accesses in its own way, and chooses its vector axis from the answer.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from aclnn.kernels.ir.loops import Access, Nest


class Contiguity(NamedTuple):
    """The bytes that a vector would move whole."""

    along: int  # if it ran along the last reduced axis
    across: int  # if it ran along the last axis that counts rows


def contiguity(nest: Nest, traffic: Mapping[Access, int], steps: Collection[int]) -> Contiguity:
    """`traffic` has the bytes of the accesses that count, and `steps` the dense strides."""

    def dense(axis: int) -> int:
        return sum(size for access, size in traffic.items() if access.strides[axis] in steps)

    return Contiguity(dense(-1), dense(nest.parallel - 1) if nest.parallel else 0)


def displaced(nest: Nest) -> set[Access]:
    """The gathers and scatters, whose strides do not say where they go."""
    instructions, stores, _ = nest.body
    numbers = [each.payload for each in instructions if each.op.has_access and each.operands[1:]]
    numbers += [store.access for store in stores if store.operands[1:]]
    return {nest.accesses[number] for number in numbers}


def moving_in_row(nest: Nest) -> set[Access]:
    """The accesses that move within a row. A gather is taken to, by its indices."""
    return displaced(nest).union(
        each for each in nest.accesses if any(each.strides[nest.parallel :])
    )
