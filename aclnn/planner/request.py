"""What the planner is asked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from attrs import frozen

from aclnn.l0ops.graph import Value
from aclnn.layout import Layout


class Overlap(NamedTuple):
    """An input and an output, by slot, that may share bytes."""

    input: int
    output: int
    same_start: bool  # equal addresses and item sizes


@frozen
class Request:
    """One call to plan. Tensors are numbered by slot: the inputs, then the outputs."""

    operator: str
    platform: str
    device: str
    fuse: bool
    notes: tuple[str, ...]
    inputs: Sequence[Value]
    results: Sequence[Value]  # a ViewCopy for each output
    layouts: Sequence[Layout]
    overlaps: Collection[Overlap]
    misaligned: Collection[int]
    updates: Sequence[Value] = ()  # the last version of each input that is written in place
    kept: Sequence[Value] = ()  # results of steps, which stay in the workspace for later segments
