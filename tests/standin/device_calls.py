"""Driver calls on versions, errors, devices and contexts."""

import ctypes
import functools
from ctypes import c_int

from . import state, streams
from .dispatch import entry, put
from .errors import DriverError, Status, unsupported
from .kernels import BLOCK_LIMITS, GRID_LIMITS, SHARED_LIMIT
from .state import Device

MEMORY_SIZE = 80 << 30

# By CUdevice_attribute. The figures that vary between cards are an H100's.
_ATTRIBUTES = {
    1: 1024,  # threads per block
    **dict(zip(range(2, 8), BLOCK_LIMITS + GRID_LIMITS, strict=True)),
    8: SHARED_LIMIT,
    9: 65536,  # constant memory
    10: 32,  # warp size
    12: 65536,  # registers per block
    13: 1_980_000,  # clock, kHz
    18: 0,  # integrated
    20: 0,  # compute mode
    36: 2_619_000,  # memory clock, kHz
    37: 5120,  # memory bus width
    38: 50 << 20,  # L2 size
    39: 2048,  # threads per multiprocessor
    41: 1,  # unified addressing
    81: 228 << 10,  # shared memory per multiprocessor
    82: 65536,  # registers per multiprocessor
    106: 32,  # blocks per multiprocessor
}


def shared_opt_in_limit(architecture: int) -> int:
    return {75: 64, 80: 163, 90: 227, 100: 227}.get(architecture, 99) << 10


@entry("cuInit", "unsigned")
def initialise(flags):
    if flags:
        raise DriverError(Status.INVALID_VALUE)
    state.settings.initialised = True


@entry("cuDriverGetVersion", "word")
def driver_version(out):
    put(out, state.settings.driver_version, c_int)


@entry("cuGetProcAddress", "text word int word")
def find_for_the_runtime(name, out, version, flags):
    """Only the CUDA runtime asks so. It finds nothing, so a CUDA build of torch has no GPU."""
    put(out, 0)
    raise DriverError(Status.NOT_FOUND)


@functools.cache  # the caller keeps the pointer
def _error_text(status: int, readable: bool):
    from cuda.bindings.driver import CUresult  # names any status that a test injects

    try:
        name = CUresult(status).name
    except ValueError:
        raise DriverError(Status.INVALID_VALUE) from None
    if readable:
        name = name.removeprefix("CUDA_ERROR_").replace("_", " ").lower() if status else "no error"
    return ctypes.create_string_buffer(name.encode())


@entry("cuGetErrorName", "int word")
def error_name(status, out):
    put(out, ctypes.addressof(_error_text(status, False)))


@entry("cuGetErrorString", "int word")
def error_string(status, out):
    put(out, ctypes.addressof(_error_text(status, True)))


@entry("cuDeviceGetCount", "word")
def device_count(out):
    put(out, state.DEVICE_COUNT, c_int)


@entry("cuDeviceGet", "word int")
def device_get(out, ordinal):
    put(out, state.device_at(ordinal).ordinal, c_int)


@entry("cuDeviceGetName", "word int int")
def device_name(out, length, ordinal):
    if length < 1:
        raise DriverError(Status.INVALID_VALUE)
    name = f"Stand-in GPU {ordinal} (sm_{state.device_at(ordinal).architecture})"
    put(out, name.encode()[: length - 1], ctypes.c_char * length)


@entry("cuDeviceTotalMem", "word int")
def device_memory(out, ordinal):
    state.device_at(ordinal)
    put(out, MEMORY_SIZE)


@entry("cuDeviceGetAttribute", "word int int")
def device_attribute(out, attribute, ordinal):
    architecture = state.device_at(ordinal).architecture
    major, minor = divmod(architecture, 10)
    values = {**_ATTRIBUTES, 75: major, 76: minor, 97: shared_opt_in_limit(architecture)}
    values[115] = state.device_at(ordinal).has_pools
    values[16] = state.device_at(ordinal).multiprocessors
    if attribute not in values:
        raise unsupported(f"the device attribute {attribute}")
    put(out, values[attribute], c_int)


@entry("cuDevicePrimaryCtxRetain", "word int")
def retain(out, ordinal):
    device = state.device_at(ordinal)
    put(out, device.context)
    device.retained += 1


@entry("cuDevicePrimaryCtxRelease", "int")
def release(ordinal):
    device = state.device_at(ordinal)
    if not device.retained:
        raise DriverError(Status.INVALID_CONTEXT, "context", "the context is not retained")
    device.retained -= 1


@entry("cuCtxPushCurrent", "word")
def push(context):
    state.thread.contexts.append(state.find(context, Device))


@entry("cuCtxPopCurrent", "word")
def pop(out):
    if not state.thread.contexts:
        raise DriverError(Status.INVALID_CONTEXT, "context", "there is no context to pop")
    device = state.thread.contexts.pop()
    if out:
        put(out, device.context)


@entry("cuCtxSetCurrent", "word")
def set_current(context):
    state.thread.contexts[-1:] = [state.find(context, Device)] if context else []


@entry("cuCtxGetCurrent", "word")
def get_current(out):
    put(out, state.thread.contexts[-1].context if state.thread.contexts else 0)


@entry("cuCtxGetDevice", "word")
@entry("cuCtxGetDevice", "word word", since=13000)
def context_device(out, context=0):
    if not context and not state.thread.contexts:
        raise DriverError(Status.INVALID_CONTEXT)  # a fair question, so not a fault
    put(out, (state.find(context, Device) if context else state.current_device()).ordinal, c_int)


@entry("cuCtxSynchronize")
@entry("cuCtxSynchronize", "word", since=13000)
def synchronise(context=0):
    device = state.find(context, Device) if context else state.current_device()
    state.counters.synchronisations += 1
    capturing = (capture for capture in streams.captures if capture.origin.device is device)
    streams.invalidate(capturing, "synchronisation")
    streams.complete_device(device)
    streams.report_pending(device)
