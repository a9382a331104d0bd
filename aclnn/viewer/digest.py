"""A checker's report as a reader sees it: grouped, counted, and put into words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Chip(NamedTuple):
    name: str
    requested: str
    description: str
    calls: Mapping[str, int]  # by verdict, the gravest first
    verdict: str
    conclusion: str  # in a word or two


class Place(NamedTuple):
    """Some calls from one line."""

    source: str  # file:line
    short_source: str
    calls: int
    details: str
    call: str  # the first of them, with its dtypes and shapes


class Group(NamedTuple):
    """The calls that have one cause."""

    verdict: str
    reason: str
    chips: Sequence[str]
    fix: str
    rule: str  # where the rule comes from, if that is known
    operators: Mapping[str, Sequence[Place]]  # by "aten op -> ACLNN operator"


class Accepted(NamedTuple):
    aclnn_op: str
    aten_op: str
    chip: str
    place: Place


class Digest(NamedTuple):
    model: str
    passes: str  # "forward", or "forward and backward"
    verdicts: Sequence[str]  # the gravest first
    chips: Sequence[Chip]
    progress: str  # how far the trace got
    notes: Sequence[str]
    assumptions: Sequence[str]
    caveat: str  # the assumptions in brief
    groups: Sequence[Group]
    # For each operator and chip, the gravest verdict and how many calls got it.
    operators: Mapping[str, Mapping[str, tuple[str, int]]]
    accepted: Sequence[Accepted]
