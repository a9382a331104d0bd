"""Timing work on a device."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Protocol

from aclnn.runtime.tensor import Tensor


class Clock(Protocol):
    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

    def wait(self) -> None:
        """Finish the work so far, and raise any error that it found."""

    def mark(self) -> None:
        """Note the time at which the work so far is done."""

    def intervals(self) -> list[float]:
        """The seconds from each mark to the next. The marks are then forgotten."""


class _HostClock(contextlib.nullcontext[None]):
    def __init__(self) -> None:
        super().__init__()
        self._marks: list[int] = []

    def wait(self) -> None:
        """On the CPU, a launch has done both."""

    def mark(self) -> None:
        self._marks.append(time.perf_counter_ns())

    def intervals(self) -> list[float]:
        marks, self._marks = self._marks, []
        return [(end - start) / 1e9 for start, end in itertools.pairwise(marks)]


def clock_for(device: str, tensors: Sequence[Tensor], stream: object) -> Clock:
    if device == "cpu":
        return _HostClock()
    from aclnn.runtime.cuda.clock import StreamClock

    return StreamClock(device, tensors, stream)
