"""Timing work on a stream, with events."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from aclnn.errors import invalid
from aclnn.runtime.cuda import driver, streams
from aclnn.runtime.cuda.status import status_of
from aclnn.runtime.intake.torch_tensors import stream_getter
from aclnn.runtime.tensor import Origin, Tensor


class StreamClock:
    """Inside `with clock:` the device's context is current. Leaving waits for the stream."""

    def __init__(self, device: str, tensors: Sequence[Tensor], stream: object) -> None:
        self._device = driver.device_named(device)
        self._events: list[Any] = []
        self._marks = 0
        if stream is not None:
            self._stream = streams.handle_of(stream)
        elif any(tensor.origin is Origin.TORCH for tensor in tensors):
            self._stream = stream_getter(self._device.ordinal)()
        else:
            self._stream = 0
        self._stream = streams.unambiguous(self._stream)
        with self._device:
            if streams.is_capturing(self._stream):
                raise invalid(
                    "stream", "must not be capturing, as nothing would run", "one that is"
                )

    def __enter__(self) -> None:
        self._device.__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            # Even after an error, memory that the caller is about to drop may still be in use.
            driver.api().cuStreamSynchronize(self._stream)
            for event in self._events:
                driver.api().cuEventDestroy(event)
        finally:
            self._device.__exit__()

    def wait(self) -> None:
        driver.call("cuStreamSynchronize", self._stream)
        status_of(self._device).raise_pending()

    def mark(self) -> None:
        if self._marks == len(self._events):
            self._events.append(driver.call("cuEventCreate", 0))
        driver.call("cuEventRecord", self._events[self._marks], self._stream)
        self._marks += 1

    def intervals(self) -> list[float]:
        events, self._marks = self._events[: self._marks], 0
        driver.call("cuEventSynchronize", events[-1])
        return [driver.call("cuEventElapsedTime", *pair) / 1000 for pair in pairwise(events)]
