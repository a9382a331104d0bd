"""Streams and events. Every op has finished when it returns, so they only keep their books."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from aclnn.pytorch.npu import devices

_numbers = itertools.count(1)
_DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds of the simulation, which say nothing of the chip's speed."""
        if not (self._is_timed and end_event._is_timed):
            raise RuntimeError("Both events must be created with `enable_timing=True`")
        if self._time is None or end_event._time is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time")
        return (end_event._time - self._time) * 1000


class Stream(torch.Stream):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, *, stream_id: int | None = None) -> Any:
        return super().__new__(
            cls,
            stream_id=next(_numbers) if stream_id is None else stream_id,
            device_index=devices.index_of(device),
            device_type=_DEVICE_TYPE,
        )

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        _current.blocks.append(stream(self))
        _current.blocks[-1].__enter__()
        return self

    def __exit__(self, *failure: object) -> None:
        _current.blocks.pop().__exit__(None, None, None)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Any] = {}
        self.blocks: list[contextlib.AbstractContextManager[None]] = []


_current = _Current()


def default_stream(device: Any = None) -> Stream:
    default: Stream = Stream(device, stream_id=0)
    return default


def current_stream(device: Any = None) -> Any:
    return _current.streams.get(devices.index_of(device)) or default_stream(device)


def set_stream(stream: Any) -> None:
    if stream is not None:
        _current.streams[stream.device_index] = stream


@contextlib.contextmanager
def stream(stream: Any) -> Iterator[None]:
    if stream is None:
        yield
        return
    previous = current_stream(stream.device_index)
    with devices.device(stream.device_index):
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(previous)


def synchronize(device: Any = None) -> None:
    devices.index_of(device)
