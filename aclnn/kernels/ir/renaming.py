"""Nests without their own buffers and scalars, so that a model's repeated layers compare equal."""

from __future__ import annotations

from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.relocation import Relocation

# No scalar that a pass adds to a nest has an identity as high.
FIRST_IDENTITY = 1 << 62


def renamed(*nests: Nest) -> tuple[tuple[Nest, ...], Relocation]:
    """With new names for their buffers, in the same order, and their scalars; and the way back."""
    buffers = sorted({each.buffer for nest in nests for each in nest.accesses if each.buffer >= 0})
    identities = dict.fromkeys([each.identity for nest in nests for each in nest.scalars])
    there = Relocation(
        {old: (new, 0) for new, old in enumerate(buffers)},
        {old: new for new, old in enumerate(identities, FIRST_IDENTITY)},
    )
    back = Relocation(
        {new: (old, 0) for new, old in enumerate(buffers)},
        dict(enumerate(identities, FIRST_IDENTITY)),
    )
    return tuple(map(there.of_nest, nests)), back
