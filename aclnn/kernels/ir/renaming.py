"""Nests without their own buffers and scalars, so that a model's repeated layers compare equal."""

from __future__ import annotations

from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.relocation import Relocation

# No scalar that a pass adds to a nest has an identity as high.
FIRST_IDENTITY = 1 << 62


def renamed(nest: Nest) -> tuple[Nest, Relocation]:
    """With new names for its buffers, in the same order, and its scalars; and the way back."""
    buffers = dict(enumerate(sorted({each.buffer for each in nest.accesses if each.buffer >= 0})))
    own = dict.fromkeys([each.identity for each in nest.scalars])
    identities = dict(enumerate(own, FIRST_IDENTITY))
    there = Relocation(
        {old: (new, 0) for new, old in buffers.items()},
        {old: new for new, old in identities.items()},
    )
    back = Relocation({new: (old, 0) for new, old in buffers.items()}, identities)
    return there.of_nest(nest), back
