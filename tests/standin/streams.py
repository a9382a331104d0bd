"""The order of work: streams, events and capture, as a graph of dependencies."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from . import state
from .errors import DriverError, Status
from .state import Device

PER_THREAD = 2
CAPTURE_GLOBAL, CAPTURE_RELAXED = 0, 2
Action = Callable[[], None]


@dataclass(eq=False)
class Work:
    device: Device
    action: Action | None
    after: list["Work"]
    capture: "Capture | None" = None
    finished_at: float | None = None
    polled: bool = False


@dataclass(eq=False)
class Stream:
    device: Device
    blocking: bool = True  # ordered with the legacy stream
    last: Work | None = None
    capture: "Capture | None" = None


@dataclass(eq=False)
class Event:
    device: Device
    timed: bool
    work: Work | None = None


@dataclass(eq=False)
class Capture:
    origin: Stream
    mode: int
    owner: int = field(default_factory=threading.get_ident)
    streams: dict[Stream, Work | None] = field(default_factory=dict)  # with their earlier work
    work: list[Work] = field(default_factory=list)
    invalidated: bool = False

    def join(self, stream: Stream) -> None:
        self.streams[stream] = stream.last
        stream.capture, stream.last = self, None


legacy = {device: Stream(device) for device in state.devices}
captures: list[Capture] = []
_unfinished: dict[Work, Stream] = {}


def find_stream(handle: int) -> Stream:
    if handle > PER_THREAD:
        return state.find(handle, Stream)
    device = state.current_device()
    if handle == PER_THREAD:
        return state.thread.streams.setdefault(device, Stream(device))
    return legacy[device]


def invalidate(broken: Iterable[Capture], what: str, status=Status.STREAM_CAPTURE_UNSUPPORTED):
    """Fails the call if any capture forbids it."""
    broken = list(broken)
    for capture in broken:
        capture.invalidated = True
    if broken:
        raise DriverError(status, "capture", f"{what} during stream capture")


def refuse_if_capturing(what: str) -> None:
    """For the calls that CUDA deems unsafe; a global capture forbids them in every thread."""
    own, mode = threading.get_ident(), state.thread.capture_mode
    if mode != CAPTURE_RELAXED:
        forbidding = (
            capture
            for capture in captures
            if capture.mode != CAPTURE_RELAXED
            and (capture.owner == own or capture.mode == mode == CAPTURE_GLOBAL)
        )
        invalidate(forbidding, what)


def _in_order(last: Iterable[Work]) -> list[Work]:
    """The unfinished work that `last` needs, dependencies first, and nothing else."""
    order, seen, stack = [], set(), [(work, False) for work in last]
    while stack:
        work, expanded = stack.pop()
        if expanded:
            order.append(work)
        elif work not in seen and work.finished_at is None:
            seen.add(work)
            stack.append((work, True))
            stack.extend((earlier, False) for earlier in work.after)
    return order


def complete(*last: Work | None) -> None:
    for work in _in_order(filter(None, last)):
        if work.finished_at is not None:  # by a finalizer's call in the meantime
            continue
        action, work.action, work.after = work.action, None, []
        work.finished_at = time.perf_counter()
        _unfinished.pop(work, None)
        try:
            if action:
                action()
        except DriverError as error:
            if error.fault:
                state.faults.append(error.fault)
            work.device.pending_status = work.device.pending_status or error.status


def complete_device(device: Device) -> None:
    # The newest work goes first, which is the order that shows a missing wait.
    complete(*(work for work in list(_unfinished) if work.device is device))


def report_pending(device: Device) -> None:
    status, device.pending_status = device.pending_status, 0
    if status:
        raise DriverError(status)


def _implicit_dependencies(stream: Stream) -> list[Work | None]:
    device = stream.device
    if stream is not legacy[device]:
        return [legacy[device].last] if stream.blocking else []
    blocked = (c for c in captures if any(s.blocking and s.device is device for s in c.streams))
    invalidate(blocked, "use of the legacy stream", Status.STREAM_CAPTURE_IMPLICIT)
    pending = list(_unfinished.items())
    return [work for work, other in pending if other.blocking and other.device is device]


def enqueue(stream: Stream, action: Action | None = None, after: Work | None = None) -> Work:
    capture = stream.capture
    if capture and capture.invalidated:
        raise DriverError(Status.STREAM_CAPTURE_INVALIDATED)
    earlier = [stream.last, after, *([] if capture else _implicit_dependencies(stream))]
    work = stream.last = Work(stream.device, action, list(filter(None, earlier)), capture)
    if capture:
        capture.work.append(work)
    elif state.settings.deferred:
        _unfinished[work] = stream
    else:
        complete(work)
        report_pending(stream.device)
    return work


def wait(stream: Stream, work: Work | None) -> None:
    source = work.capture if work else None
    if source and source not in captures:
        raise DriverError(Status.INVALID_VALUE, "capture", "the event is of a finished capture")
    if source and stream is legacy[stream.device]:
        invalidate([source], "use of the legacy stream", Status.STREAM_CAPTURE_IMPLICIT)
    if source and not stream.capture:
        source.join(stream)
    elif source and source is not stream.capture:
        invalidate([source, stream.capture], "a merge", Status.STREAM_CAPTURE_MERGE)
    elif work and not source and stream.capture:
        invalidate([stream.capture], "a wait for outside work", Status.STREAM_CAPTURE_ISOLATION)
    enqueue(stream, after=work)


def close_capture(capture: Capture) -> None:
    captures.remove(capture)
    for stream, earlier in capture.streams.items():
        stream.capture, stream.last = None, earlier


def end_capture(stream: Stream) -> list[Action]:
    capture = stream.capture
    if not capture:
        raise DriverError(Status.ILLEGAL_STATE, "capture", "the stream is not capturing")
    if capture.origin is not stream:
        invalidate([capture], "an end on a forked stream", Status.STREAM_CAPTURE_UNMATCHED)
    if capture.mode != CAPTURE_RELAXED and capture.owner != threading.get_ident():
        invalidate([capture], "an end from another thread", Status.STREAM_CAPTURE_WRONG_THREAD)
    order = _in_order(filter(None, [stream.last]))
    close_capture(capture)
    if capture.invalidated:
        raise DriverError(Status.STREAM_CAPTURE_INVALIDATED)
    if any(work.action for work in set(capture.work) - set(order)):
        raise DriverError(Status.STREAM_CAPTURE_UNJOINED, "capture", "a fork was not joined")
    return [work.action for work in order if work.action]
