"""Compiles and launches kernels through cuda-python, for the stand-in's own tests."""

import contextlib
import ctypes
import functools

import numpy as np
import pytest

from tests import standin

driver = pytest.importorskip("cuda.bindings.driver")
nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

ARCHITECTURES = (75, 80, 90, 120)
DIALECTS = (90, 120)  # the older compiler's PTX and the newer one's


class CallFailed(Exception):
    def __init__(self, status):
        super().__init__(status, *standin.faults)
        self.status = int(status)


def check(result):
    status, *values = result
    if status:
        raise CallFailed(status)
    return values[0] if values else None


@contextlib.contextmanager
def context(device: int):
    check(driver.cuCtxPushCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
    try:
        yield
    finally:
        check(driver.cuCtxPopCurrent())


@contextlib.contextmanager
def clean_device():
    """Device 0 made current, with empty records. Any fault left untaken is a failure."""
    try:
        standin.install()
    except RuntimeError as error:
        pytest.skip(str(error))
    standin.reset()
    check(driver.cuInit(0))
    with context(0):
        yield
    left = standin.take_faults()
    standin.reset()
    assert not left


@contextlib.contextmanager
def caught(kind: str, text: str = "", status: int | None = None):
    """Expects a failed call with exactly one fault behind it."""
    with pytest.raises(CallFailed) as failure:
        yield
    (fault,) = standin.take_faults()
    assert fault.kind == kind, fault
    assert text in fault.message, fault
    assert status in (None, failure.value.status)


@functools.cache
def compile_cubin(source: str, architecture: int = 90, line_info: bool = True) -> bytes:
    program = check(nvrtc.nvrtcCreateProgram(source.encode(), b"test.cu", 0, [], []))
    options = [b"-arch=sm_%d" % architecture, b"--fmad=false", *[b"-lineinfo"] * line_info]
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        log = bytes(check(nvrtc.nvrtcGetProgramLogSize(program)))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise AssertionError(log.decode())
    cubin = bytes(check(nvrtc.nvrtcGetCUBINSize(program)))
    check(nvrtc.nvrtcGetCUBIN(program, cubin))
    check(nvrtc.nvrtcDestroyProgram(program))
    return cubin


def load(parameters: str, body: str, architecture: int = 90, prelude: str = "", bounds: str = ""):
    """The body starts on line 2 when there is no prelude, and has `i`, its thread's number."""
    source = (
        f'{prelude}extern "C" __global__ void {bounds} kernel({parameters}) {{'
        f" int i = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
    )
    standin.set_architecture(architecture)
    module = check(driver.cuModuleLoadData(compile_cubin(source, architecture)))
    return check(driver.cuModuleGetFunction(module, b"kernel"))


def upload(array: np.ndarray) -> int:
    address = int(check(driver.cuMemAlloc(array.nbytes)))
    check(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
    return address


def download(address: int, array: np.ndarray) -> np.ndarray:
    check(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))
    return array


def launch(function, *arguments, grid=1, block=32, shared=0, stream=0) -> None:
    """Integers are passed as 64 bits, and anything else as its bytes."""
    raw = (item.to_bytes(8, "little") if isinstance(item, int) else item for item in arguments)
    buffers = [ctypes.create_string_buffer(bytes(memoryview(item))) for item in raw]
    pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
    shape = [size for sizes in (grid, block) for size in (*np.atleast_1d(sizes).tolist(), 1, 1)[:3]]
    check(driver.cuLaunchKernel(function, *shape, shared, stream, ctypes.addressof(pointers), 0))


def run(function, *arrays: np.ndarray, **options) -> None:
    """Launches on copies of the arrays, and copies them back."""
    addresses = [upload(array) for array in arrays]
    launch(function, *addresses, **options)
    for address, array in zip(addresses, arrays):
        download(address, array)
        check(driver.cuMemFree(address))
