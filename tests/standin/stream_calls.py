"""Driver calls on streams, events and capture."""

from ctypes import c_float, c_int, c_uint32

from . import state, streams
from .dispatch import entry, put
from .errors import DriverError, Status, unsupported
from .streams import Capture, Event, Stream, Work, find_stream

_NON_BLOCKING, _DISABLE_TIMING = 1, 2


def _poll(work: Work | None) -> None:
    """Deferred work is not ready when first asked about, and then is, so that polling ends."""
    if work and work.finished_at is None and not work.polled:
        work.polled = True
        raise DriverError(Status.NOT_READY)
    _finish(work)


def _finish(work: Work | None) -> None:
    if work:
        streams.complete(work)
        streams.report_pending(work.device)


@entry("cuStreamCreate", "word unsigned")
@entry("cuStreamCreateWithPriority", "word unsigned int")
def create_stream(out, flags, priority=0):
    put(out, state.register(Stream(state.current_device(), blocking=not flags & _NON_BLOCKING)))


@entry("cuStreamDestroy", "word")
def destroy_stream(handle):
    state.unregister(handle, Stream)


@entry("cuStreamGetCtx", "word word")
@entry("cuStreamGetCtx", "word word word", since=12050)
def stream_context(handle, out, green_out=0):
    put(out, find_stream(handle).device.context)
    if green_out:
        put(green_out, 0)


@entry("cuStreamGetDevice", "word word")
def stream_device(handle, out):
    put(out, find_stream(handle).device.ordinal, c_int)


@entry("cuStreamGetFlags", "word word")
def stream_flags(handle, out):
    put(out, 0 if find_stream(handle).blocking else _NON_BLOCKING, c_uint32)


@entry("cuStreamQuery", "word")
def query_stream(handle):
    stream = find_stream(handle)
    streams.invalidate(filter(None, [stream.capture]), "a query")
    _poll(stream.last)


@entry("cuStreamSynchronize", "word")
def synchronise_stream(handle):
    stream = find_stream(handle)
    state.counters.synchronisations += 1
    streams.invalidate(filter(None, [stream.capture]), "synchronisation")
    streams.refuse_if_capturing("synchronisation")
    _finish(streams.enqueue(stream))


@entry("cuStreamWaitEvent", "word word unsigned")
def wait_for_event(handle, event, flags):
    if flags:
        raise unsupported("external event waits")
    streams.wait(find_stream(handle), state.find(event, Event).work)


@entry("cuEventCreate", "word unsigned")
def create_event(out, flags):
    put(out, state.register(Event(state.current_device(), timed=not flags & _DISABLE_TIMING)))


@entry("cuEventDestroy", "word")
def destroy_event(handle):
    state.unregister(handle, Event)


@entry("cuEventRecord", "word word")
def record_event(handle, stream_handle):
    event, stream = state.find(handle, Event), find_stream(stream_handle)
    state.require_same_device("an event", event.device.ordinal, stream.device.ordinal)
    event.work = streams.enqueue(stream)


def _recorded_work(handle: int) -> Work | None:
    work = state.find(handle, Event).work
    if work and work.capture:
        streams.invalidate([work.capture], "use of an event recorded", Status.CAPTURED_EVENT)
    return work


@entry("cuEventQuery", "word")
def query_event(handle):
    _poll(_recorded_work(handle))


@entry("cuEventSynchronize", "word")
def synchronise_event(handle):
    state.counters.synchronisations += 1
    work = _recorded_work(handle)
    streams.refuse_if_capturing("synchronisation")
    _finish(work)


@entry("cuEventElapsedTime", "word word word")
def elapsed_time(out, *handles):
    start, end = (_recorded_work(handle) for handle in handles)
    if not (start and end and all(state.find(handle, Event).timed for handle in handles)):
        raise DriverError(Status.INVALID_HANDLE)
    if start.finished_at is None or end.finished_at is None:
        raise DriverError(Status.NOT_READY)
    put(out, (end.finished_at - start.finished_at) * 1000, c_float)


@entry("cuStreamBeginCapture", "word int")
def begin_capture(handle, mode):
    stream = find_stream(handle)
    if stream is streams.legacy[stream.device]:
        message = "the legacy stream cannot be captured"
        raise DriverError(Status.STREAM_CAPTURE_UNSUPPORTED, "capture", message)
    if stream.capture:
        raise DriverError(Status.ILLEGAL_STATE, "capture", "the stream is already capturing")
    capture = Capture(stream, mode)
    capture.join(stream)
    streams.captures.append(capture)


@entry("cuStreamIsCapturing", "word word")
def is_capturing(handle, out):
    capture = find_stream(handle).capture
    put(out, 1 + capture.invalidated if capture else 0, c_int)


@entry("cuThreadExchangeStreamCaptureMode", "word")
def exchange_capture_mode(address):
    mode = c_int.from_address(address)
    mode.value, state.thread.capture_mode = state.thread.capture_mode, mode.value
