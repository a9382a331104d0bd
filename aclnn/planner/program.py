"""The loop program that the planner's later passes take and return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import Factory, field, frozen

from aclnn.kernels.ir.loops import Nest, NestKind
from aclnn.kernels.lowering import StridedBuffer
from aclnn.kernels.rowwise import ROWWISE_KINDS
from aclnn.l0ops.graph import Value
from aclnn.planner.request import Overlap

# The family of the nests that copy an input out of an output's way.
COPIES = -1


class Lead(NamedTuple):
    """How much a nest asks of the machine, and for which step. The greater is the costlier."""

    has_own_kernel: bool
    reduces: bool
    points: int
    operations: int
    step: int


@frozen(eq=False)
class Group:
    """A nest and the steps that it carries out."""

    nest: Nest
    steps: frozenset[int]
    # Only groups of one family merge or share a launch. Without fusion, each step is a family.
    family: int
    lead: Lead  # of the costliest nest that has merged into it
    reads: frozenset[int] = field(
        init=False,
        default=Factory(lambda self: frozenset([each.buffer for each in self.nest.loads]), True),
    )
    writes: frozenset[int] = field(
        init=False,
        default=Factory(lambda self: frozenset([each.buffer for each in self.nest.stores]), True),
    )

    @property
    def is_library(self) -> bool:
        """Whether it is one call of a library, which merges with nothing and is launched alone."""
        return self.nest.kind is NestKind.LIBRARY

    @property
    def is_product(self) -> bool:
        """Whether it is a large matrix product, whoever does it."""
        return self.nest.kind not in (NestKind.LOOPS, *ROWWISE_KINDS)


def main_step(launch: Sequence[Group]) -> int:
    """The step to which a launch's time is put down. A check of indices counts last."""
    return max(launch, key=lambda group: (not group.nest.checks, group.lead)).lead.step


class Temporary(NamedTuple):
    """A buffer in the workspace, or a later version of another buffer."""

    size: int  # in bytes
    reason: str  # why its value is stored
    step: int
    origin: Value | None  # the input or the step's result that it holds, if any
    home: int | None = None  # of a version: the buffer of the first one, whose memory it has


@frozen
class LoopProgram:
    """Its buffers are numbered: the call's tensors by slot, then the workspace, then temporaries.

    Each element of a buffer is written by at most one nest. To write over a buffer is to write
    another that overlaps it: see `effects.py`.
    """

    groups: Sequence[Group]  # each after those that write what it reads
    checks: Sequence[Group]  # they write no buffer, and join launches when those are packed
    slots: int  # how many tensors the call has, which is also the number of the workspace
    temporaries: Mapping[int, Temporary]
    # For a temporary that fusion could not remove, why its reader could not join its writer.
    refusals: Mapping[int, str] = field(factory=dict)
    overwrites: Sequence[Overlap] = ()  # each version's buffer, after that of the one before
    kept: Sequence[StridedBuffer] = ()  # the temporary of each value that the graph keeps
