"""Driver calls that load modules and launch work."""

from ctypes import c_int

from . import state, streams
from .device_calls import shared_opt_in_limit
from .dispatch import entry, put
from .errors import DriverError, Status, unsupported
from .kernels import Kernel, Module
from .state import Launch

_MAXIMUM_DYNAMIC_SHARED = 8


@entry("cuModuleLoadData", "word word")
def load_module(out, image):
    device = state.current_device()
    streams.refuse_if_capturing("a module load")
    if not image:
        raise DriverError(Status.INVALID_VALUE)
    module = Module(image, device.ordinal, device.architecture)
    put(out, state.register(module))
    state.counters.stack_frames += module.cubin.stack_frame > 0
    state.counters.module_loads += 1


@entry("cuModuleUnload", "word")
def unload_module(handle):
    streams.invalidate(streams.captures, "a module unload")  # in any mode, and from any thread
    for kernel in state.unregister(handle, Module).kernels.values():
        if kernel.handle:
            state.unregister(kernel.handle, Kernel)


@entry("cuModuleGetFunction", "word word text")
def get_function(out, handle, name):
    kernel = state.find(handle, Module).kernels.get(name.decode())
    if not kernel:
        raise DriverError(Status.NOT_FOUND)
    kernel.handle = kernel.handle or state.register(kernel)
    put(out, kernel.handle)


@entry("cuFuncGetAttribute", "word int word")
def function_attribute(out, attribute, handle):
    kernel = state.find(handle, Kernel)
    values = {
        0: kernel.maximum_threads,
        1: kernel.static_shared,
        3: kernel.local_size,
        4: 32,  # registers: nominal, as the machine code is not read
        6: kernel.module.architecture,
        _MAXIMUM_DYNAMIC_SHARED: kernel.dynamic_shared_limit,
    }
    if attribute not in values:
        raise unsupported(f"the function attribute {attribute}")
    put(out, values[attribute], c_int)


@entry("cuFuncSetAttribute", "word int int")
def set_function_attribute(handle, attribute, value):
    kernel = state.find(handle, Kernel)
    if attribute != _MAXIMUM_DYNAMIC_SHARED:
        raise unsupported(f"how to set the function attribute {attribute}")
    if not 0 <= value <= shared_opt_in_limit(kernel.module.architecture) - kernel.static_shared:
        raise DriverError(Status.INVALID_VALUE, "launch", f"{value} shared bytes are too many")
    kernel.dynamic_shared_limit = value


def enqueue_launch(name: str, grid, block, handle: int, action: streams.Action | None) -> None:
    stream, device = streams.find_stream(handle), state.current_device().ordinal
    state.require_same_device("a stream", stream.device.ordinal, device)
    state.launches.append(Launch(name, grid, block, handle, device, bool(stream.capture)))
    streams.enqueue(stream, action)


@entry("cuLaunchKernel", "word" + " unsigned" * 7 + " word word word")
def launch_kernel(handle, *arguments):
    grid, block = arguments[:3], arguments[3:6]
    dynamic_shared, stream, pointers, extra = arguments[6:]
    kernel = state.find(handle, Kernel)
    if extra:
        raise unsupported("the `extra` form of arguments")
    state.require_same_device("a function", kernel.module.device, state.current_device().ordinal)
    launch = kernel.prepare(grid, block, dynamic_shared, pointers)
    enqueue_launch(kernel.name, grid, block, stream, lambda: kernel.run(launch))
