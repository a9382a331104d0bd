"""Nests without their own buffers and scalars, so that a model's repeated layers compare equal."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from aclnn.kernels.ir.loops import Access, Nest, Scalar

# The new names count from here. No size, offset or stride reaches it, whatever its sign.
FIRST_NAME = 1 << 62


class Renaming:
    """`nests` have new names for their buffers, in the same order, and for their scalars."""

    def __init__(self, *nests: Nest) -> None:
        buffers = sorted(
            {each.buffer for nest in nests for each in nest.accesses if each.buffer >= 0}
        )
        identities = dict.fromkeys([each.identity for nest in nests for each in nest.scalars])
        # From each new name to the old one.
        self.buffers = dict(enumerate(buffers, FIRST_NAME))
        self.identities = dict(enumerate(identities, FIRST_NAME))
        inverses = [
            {old: new for new, old in each.items()} for each in (self.buffers, self.identities)
        ]
        self.nests = tuple([_renamed(nest, *inverses) for nest in nests])

    def undone(self, nest: Nest) -> Nest:
        """For one that was made from `nests`."""
        return _renamed(nest, self.buffers, self.identities)


def _renamed(nest: Nest, buffers: Mapping[int, int], identities: Mapping[int, int]) -> Nest:
    accesses = [Access(buffers.get(each.buffer, each.buffer), *each[1:]) for each in nest.accesses]
    scalars = [
        Scalar(identities.get(name, name), dtype, bits) for name, dtype, bits in nest.scalars
    ]
    return evolve(nest, accesses=tuple(accesses), scalars=tuple(scalars))
