"""A stand-in `libcuda.so.1` that runs and checks real kernels without a GPU.

The unmodified cuda-python loads it. It takes the `-lineinfo` cubins that NVRTC emits and
interprets the PTX inside them, so a new kernel costs a parse and no compilation. The driver is
Python; the interpreter is C, built once into `.cache/standin`. There are two devices.

Setting up
    install()                     Load it. Call this before cuda-python's first driver call.
    library_directory()           For `LD_LIBRARY_PATH` in a Python subprocess.
    cublas_path()                 The stand-in cuBLAS. Its folder too can go on that path.
    reset()                       Finish all work, clear the records and restore the defaults.
    set_architecture(120, device) The compute capability; 90 by default.
    with deferred(): ...          Run work only when something that orders it needs it, so that
                                  a missing event wait gives a wrong result.
    inject("cuMemAlloc", 2)       Fail the next call of that name with a status.
    reserve(size, device)         A huge zeroed allocation whose pages exist only once touched.
    view(address, size)           Device memory as a writable buffer, ignoring stream order.

Records
    launches                      A list of `Launch(name, grid, block, stream, device, captured)`.
                                  A graph's kernel nodes join it each time that they run.
    graph_launches                A list of `GraphLaunch(stream, nodes, updates)`.
    counters                      allocations, frees, synchronisations (blocking copies too),
                                  module_loads, copies, stack_frames (modules that have one),
                                  graphs (executable ones, less those destroyed).
    faults, take_faults()         `Fault(kind, message)`; a kernel's names its CUDA line and thread.

The kinds of fault are bounds, alignment, barrier, shuffle, race, trap, timeout, launch,
architecture, image, context, handle, capture, graph, unsupported and internal. The call that meets
one returns an error status; for deferred work the next synchronisation does. Unlike a GPU's, the
context stays usable afterwards. New memory holds 0xFF bytes (zeros from 1 GiB up).

Stricter than a GPU: threads may not exit while others wait at a barrier, a shuffle may not read an
absent lane, and no allocation or module load is allowed in a capture.

Not checked: races in global memory, reads of uninitialised memory, overruns between the local
arrays of one function, register limits, the machine code, the error of `.approx` instructions,
NaN payloads, and speed. Atomics, tensor cores, 16-bit float arithmetic and recursion are refused.

The stand-in cuBLAS has the calls around `cublasGemmStridedBatchedEx`, which counts as a launch.
It checks types, leading dimensions, bounds, devices and threads, and overwrites its workspace. It
refuses a call without the caller's workspace, and any setting that could lose precision.
"""

import contextlib
import ctypes
from collections.abc import Iterator

from . import (
    cublas_calls,
    device_calls,
    dispatch,
    graph_calls,
    kernel_calls,
    memory_calls,
    state,
    stream_calls,
    streams,
)
from .build import cublas_path, library_directory
from .errors import Fault, Status
from .program import native
from .state import Launch, counters, faults, graph_launches, launches

__all__ = [
    "Fault",
    "Launch",
    "Status",
    "counters",
    "cublas_path",
    "deferred",
    "faults",
    "graph_launches",
    "inject",
    "install",
    "launches",
    "library_directory",
    "reserve",
    "reset",
    "set_architecture",
    "take_faults",
    "view",
]

# Importing these registers their driver calls.
_CALL_MODULES = (cublas_calls, device_calls, graph_calls, kernel_calls, memory_calls, stream_calls)


def install() -> None:
    """Builds the library if need be, and loads it under the name that cuda-python asks for."""
    dispatch.connect()
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "standin_lookup"):
        raise RuntimeError("another libcuda.so.1 was loaded before the stand-in")


def take_faults() -> list[Fault]:
    """Returns the faults seen so far, and forgets them."""
    with state.lock:
        taken = faults[:]
        faults.clear()
    return taken


def reset() -> None:
    """Memory, modules, streams and contexts stay valid, because libraries cache them."""
    with state.lock:
        for capture in streams.captures[:]:
            streams.close_capture(capture)
        for device in state.devices:
            streams.complete_device(device)
            device.pending_status, device.architecture = 0, state.DEFAULT_ARCHITECTURE
            device.has_pools = True
            device.multiprocessors = state.DEFAULT_MULTIPROCESSORS
        state.settings.driver_version = state.DEFAULT_DRIVER_VERSION
        for record in (launches, graph_launches, faults, state.injected):
            record.clear()
        vars(counters).update(vars(state.Counters()))


def set_architecture(architecture: int, device: int = 0) -> None:
    """Sets the compute capability, such as 75 or 120. Loaded modules keep working."""
    state.device_at(device).architecture = architecture


@contextlib.contextmanager
def approximating(reciprocal: float, power: float) -> Iterator[None]:
    """Gives `rcp.approx` and `ex2.approx` these relative errors. 2^0 stays 1, as on a GPU."""
    native().standin_set_errors(reciprocal, power)
    try:
        yield
    finally:
        native().standin_set_errors(0, 0)


def set_multiprocessors(count: int, device: int = 0) -> None:
    state.device_at(device).multiprocessors = count


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Defers work on every stream. What is left at the end runs then, the newest first."""
    before, state.settings.deferred = state.settings.deferred, True
    try:
        yield
    finally:
        with state.lock:
            state.settings.deferred = before
            for device in state.devices:
                streams.complete_device(device)


def inject(call: str, status: int, *, after: int = 0, times: int = 1) -> None:
    """Lets `after` calls through, then fails `times` calls. A driver call has no `_v2`."""
    if not dispatch.is_known(call):
        raise ValueError(f"the stand-in has no call named {call}")
    state.injected[call] = [0] * after + [int(status)] * times


def reserve(size: int, device: int = 0) -> int:
    """Returns the device address of `size` lazily backed bytes; `cuMemFree` releases them."""
    with state.lock:
        return memory_calls.allocate(size, state.device_at(device), lazy=True)


def view(address: int, size: int) -> memoryview:
    """The bytes at a device address. Do not keep the view past the allocation's life."""
    host = memory_calls.locate(int(address), size)
    return memoryview((ctypes.c_ubyte * size).from_address(host)).cast("B")
