"""Which of a composed function's calls each step belongs to.

A call is known by its place in the recording, and never by a line of source. So plans that two
functions share hold nothing of either's.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple


class CallNumber(NamedTuple):
    place: int
    is_gradient: bool = False  # whether the step differentiates that call


current_call: ContextVar[CallNumber | None] = ContextVar("aclnn_call", default=None)


class working_for:
    """The steps that are made inside the block belong to this call."""

    __slots__ = ("_call", "_token")

    def __init__(self, call: CallNumber | None) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._token = current_call.set(self._call)

    def __exit__(self, *exception: object) -> None:
        current_call.reset(self._token)
