"""Pointing a nest, or a kernel that was scheduled from it, at other buffers and numbers."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from attrs import evolve

from aclnn.kernels.ir.loops import Access, Check, Nest, Scalar


class Relocation(NamedTuple):
    """Whatever it does not list stays as it is."""

    # For each buffer, the new one and the byte of that at which it starts.
    buffers: Mapping[int, tuple[int, int]]
    identities: Mapping[int, int]  # of scalars
    bits: Mapping[int, int] = MappingProxyType({})  # by a scalar's old identity
    checks: Mapping[Check, Check] = MappingProxyType({})  # `STATUS` must move to match

    def of_nest(self, nest: Nest) -> Nest:
        accesses = []
        for buffer, dtype, offset, strides, span, rows_per_sum in nest.accesses:
            buffer, start = self.buffers.get(buffer, (buffer, 0))
            offset += start // dtype.itemsize
            accesses.append(Access(buffer, dtype, offset, strides, span, rows_per_sum))
        scalars = [
            Scalar(self.identities.get(identity, identity), dtype, self.bits.get(identity, bits))
            for identity, dtype, bits in nest.scalars
        ]
        checks = self.of_checks(nest.checks)
        return evolve(nest, accesses=tuple(accesses), scalars=tuple(scalars), checks=checks)

    def of_checks(self, checks: tuple[Check, ...]) -> tuple[Check, ...]:
        return tuple([self.checks.get(each, each) for each in checks])

    def of_scalar_words(self, scalars: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        """Each is a word among a kernel's parameters, and the identity of the scalar in it."""
        return tuple([(word, self.identities.get(each, each)) for word, each in scalars])
