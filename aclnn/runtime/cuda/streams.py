"""Streams: reading the user's, ordering it against producers, and knowing when it is done.

All that call the driver need the device's context to be current.
"""

from __future__ import annotations

import contextlib
import numbers
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aclnn.errors import brief, invalid
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.driver import Device
from aclnn.runtime.intake.cuda_arrays import producer_stream, second_opinion
from aclnn.runtime.intake.dlpack import order_before
from aclnn.runtime.tensor import Origin, Tensor

# The driver takes 0 and 1 for the legacy stream, and 2 for the calling thread's.
LEGACY, PER_THREAD = 1, 2
# Past this many unfinished calls, the next waits for the oldest.
MAX_IN_FLIGHT = 4096
_STREAM_KINDS = "must be None, a CUDA stream of torch or CuPy, a handle, or have __cuda_stream__"


def handle_of(stream: Any) -> int:
    """Of a `stream` argument other than None."""
    try:  # the usual kinds first, without further calls
        handle = stream if type(stream) is int else stream.cuda_stream
        if type(handle) is int and driver.FIRST_PAGE_END <= handle < 1 << 64:
            return handle
    except Exception:
        pass
    handle = stream if type(stream) is int else _ask_for_handle(stream)
    if not driver.is_stream_handle(handle):
        raise invalid("stream", _STREAM_KINDS, brief(handle))
    return handle


def _ask_for_handle(stream: Any) -> int:
    try:
        # torch's streams have both, and the attribute is the faster.
        handle = getattr(stream, "cuda_stream", None)
        if handle is None and hasattr(stream, "__cuda_stream__"):
            protocol = stream.__cuda_stream__  # a property in the protocol's first draft
            version, handle = protocol() if callable(protocol) else protocol
            if version != 0:
                raise ValueError(f"version {brief(version)} of __cuda_stream__ is unknown")
        if handle is None:
            handle = _handle_without_protocol(stream)
    except Exception as error:
        raise invalid("stream", _STREAM_KINDS, f"{type(error).__name__}: {error}") from error
    handle = stream if handle is None else handle
    if type(handle) is int:
        return handle
    # cuda-python's own handles have no __cuda_stream__ in its first releases for CUDA 13.
    if type(handle).__name__ in ("CUstream", "cudaStream_t") or (
        isinstance(handle, numbers.Integral) and not isinstance(handle, bool | np.timedelta64)
    ):
        return int(handle)
    raise invalid("stream", _STREAM_KINDS, brief(stream))


def _handle_without_protocol(stream: Any) -> Any:
    """Other devices' streams have these attributes too, and the driver would follow any pointer."""
    if getattr(getattr(stream, "device", None), "type", None) == "cuda":  # a `torch.Stream`
        return getattr(stream, "native_handle", None)
    if any(str(kind.__module__).startswith("cupy.") for kind in type(stream).__mro__):
        return stream.ptr if hasattr(stream, "wait_event") else None  # before CuPy 14
    return None


def is_capturing(stream: int) -> bool:
    return stream > LEGACY and bool(driver.call("cuStreamIsCapturing", stream))


def new_event() -> Any:
    return driver.call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)


def _event_after(stream: int) -> Any:
    event = new_event()
    try:
        driver.call("cuEventRecord", event, stream)
    except BaseException:
        driver.api().cuEventDestroy(event)
        raise
    return event


def wait(stream: int, other: int) -> None:
    """Later work on `stream` waits for what is on `other` now. The host does not."""
    event = _event_after(other)
    try:
        driver.call("cuStreamWaitEvent", stream, event, 0)
    finally:
        driver.api().cuEventDestroy(event)


def unambiguous(stream: int) -> int:
    """cuda-python can be set to take 0 for the thread's own stream, where launches do not go."""
    return stream or LEGACY


def is_same(first: int, second: int) -> bool:
    return unambiguous(first) == unambiguous(second)


def with_producers(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those whose protocol has rules about streams."""
    return [
        tensor
        for tensor in tensors
        if tensor.origin is Origin.DLPACK or (tensor.origin is Origin.CUDA_ARRAY and tensor.state)
    ]


def unless_ordering(
    choose: Callable[[object], int], producers: Sequence[Tensor]
) -> Callable[[object], int | None]:
    """As `choose`, but it gives None unless `ordered` is sure to have nothing to do."""
    # One that is read through DLPack and names no stream has to be told of ours.
    arrays = [(each.owner, each.origin is Origin.DLPACK) for each in producers]

    def checked(stream: object) -> int | None:
        handle = choose(stream)
        try:
            for array, must_name in arrays:
                named = array.__cuda_array_interface__.get("stream")
                if must_name if named is None else named != (handle or LEGACY):
                    return None
        except Exception:  # which the long way reports, or does without
            return None
        return handle

    return checked if producers else choose


@contextlib.contextmanager
def ordered(stream: int, tensors: Sequence[Tensor]) -> Iterator[None]:
    """What is enqueued inside follows the work of the tensors' producers.

    A capture cannot wait for work outside it, so whoever launches the graph orders that.
    """
    others = set()
    for tensor in () if not tensors or is_capturing(stream) else tensors:
        if tensor.origin is not Origin.DLPACK:
            other = producer_stream(tensor)
        # DLPack never makes the producer wait for us, so the interface is the better guide.
        elif (other := second_opinion(tensor.owner)[0]) is None:
            other = order_before(tensor, stream)
        if other is not None and not is_same(other, stream):
            others.add(other)
    for other in others:
        wait(stream, other)
    yield
    # The interface lets a producer go on using its stream, which must then not overtake this one.
    for other in others:
        wait(other, stream)


class _InFlight(NamedTuple):
    device: Device
    event: Any
    held: object


_in_flight: deque[_InFlight] = deque()


def hold_until_done(held: object, stream: int, device: Device) -> None:
    """Keep an object alive until a later call finds that the stream's work so far is done."""
    _in_flight.append(_InFlight(device, _event_after(stream), held))
    release_finished()


def release_finished() -> None:
    not_ready = driver.api().CUresult.CUDA_ERROR_NOT_READY
    # Taking an entry out before looking at it keeps threads apart without a lock.
    with driver.beside_captures(), contextlib.suppress(IndexError):
        while True:
            oldest = _in_flight.popleft()
            with oldest.device:
                if len(_in_flight) >= MAX_IN_FLIGHT:
                    driver.api().cuEventSynchronize(oldest.event)
                if driver.api().cuEventQuery(oldest.event)[0] == not_ready:
                    _in_flight.appendleft(oldest)
                    return
                driver.api().cuEventDestroy(oldest.event)
