"""The CUDA driver: finding it, its errors, and each device's primary context."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
from collections.abc import Iterator
from typing import Any

from aclnn.errors import AclnnError, Status

# The first whose kernels may take more than 4 KiB of parameters.
MIN_DRIVER_VERSION = 12010
FIRST_PAGE_END = 4096
_LEGACY_STREAM_ABI = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM
INSTALL_THE_EXTRA = (
    "Install the CUDA extra, in a clone of aclnn: pip install '.[cuda]' for CUDA 13, "
    "or '.[cuda12]' for CUDA 12"
)
_INSTALL_A_DRIVER = (
    "Install NVIDIA's driver, release 580 or newer for CUDA 13 and 530 or newer for CUDA 12, "
    "and check it with nvidia-smi"
)
_SEE_INFO = "`aclnn info` describes the installation"
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "Check nvidia-smi and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_INVALID_DEVICE": "Check nvidia-smi and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_STUB_LIBRARY": _INSTALL_A_DRIVER,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Reboot, so that the kernel module matches the driver",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive fork: start processes with 'spawn'",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free some device memory, or use smaller tensors",
    "CUDA_ERROR_INVALID_HANDLE": "Check that the stream is alive and on the tensors' device",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "The context is lost, perhaps to an earlier kernel: restart",
}


def failure(detail: str) -> AclnnError:
    return AclnnError(Status.RUNTIME_ERROR, detail)


def binding(name: str) -> Any:
    """A module of `cuda.bindings`."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise failure(f"cuda-python cannot be imported ({error}). {INSTALL_THE_EXTRA}") from None


def is_stream_handle(handle: int) -> bool:
    """0, 1 and 2 name default streams. The driver follows any other as a pointer."""
    return 0 <= handle <= 2 or FIRST_PAGE_END <= handle < 1 << 64


@functools.cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised. A failure is not remembered."""
    driver = binding("driver")
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise failure(f"no CUDA driver can be loaded ({reason}). {_INSTALL_A_DRIVER}") from None
    if status:
        raise driver_error("cuInit", status)
    version = driver.cuDriverGetVersion()[1]
    # A driver runs what any toolkit of its own major release makes, or of an earlier one.
    needed = max(MIN_DRIVER_VERSION, 1000 * toolkit_major())
    if version < needed:
        advice = _INSTALL_A_DRIVER
        if version >= MIN_DRIVER_VERSION:
            advice = "Upgrade the driver, or in a clone of aclnn: pip install '.[cuda12]'"
        found, wanted = version_text(version), version_text(needed)
        raise failure(f"the driver supports CUDA {found}, and {wanted} is needed. {advice}")
    return driver


def toolkit_major() -> int:
    """The release of CUDA that cuda-python was built for, whose NVRTC it loads."""
    return int(binding("driver").CUDA_VERSION) // 1000


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def driver_error(function: str, status: Any) -> AclnnError:
    advice = _ADVICE.get(status.name, _SEE_INFO)
    return failure(f"{function} returned {status.name} ({int(status)}). {advice}")


def error_from(function: str, status: int) -> AclnnError:
    """For a status that did not come through cuda-python, which may be too old to know it."""
    try:
        return driver_error(function, api().CUresult(status))
    except ValueError:
        return failure(f"{function} returned {status}. {_SEE_INFO}")


@functools.cache
def address_of(function: str) -> int:
    """For native code: as CUDA 12.0 declares it, and with 0 for the legacy stream."""
    api()
    look_up = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuGetProcAddress_v2
    address, found = ctypes.c_void_p(), ctypes.c_int()
    flags = ctypes.c_uint64(_LEGACY_STREAM_ABI)
    status = look_up(function.encode(), ctypes.byref(address), 12000, flags, ctypes.byref(found))
    if status or not address.value:
        raise failure(f"the driver has no {function}. {_INSTALL_A_DRIVER}")
    return address.value


def call(function: str, *arguments: object) -> Any:
    """A driver call's result, if it has one."""
    status, *results = getattr(api(), function)(*arguments)
    if status:
        raise driver_error(function, status)
    return results[0] if results else None


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """For housekeeping that no graph depends on, which would otherwise spoil any capture."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", before)


class Device:
    """Inside `with device:` its primary context, which torch and CuPy use too, is current."""

    def __init__(self, ordinal: int) -> None:
        count = call("cuDeviceGetCount")
        if ordinal >= count:
            advice = _ADVICE["CUDA_ERROR_INVALID_DEVICE"]
            raise failure(f"there is no cuda:{ordinal}, as the driver sees {count}. {advice}")
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self.context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))

    def is_current(self) -> bool:
        return int(call("cuCtxGetCurrent")) == int(self.context)

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.context)

    def __exit__(self, *exception: object) -> None:
        api().cuCtxPopCurrent()


@functools.cache  # only a device that exists makes an entry
def device_named(name: str) -> Device:
    return Device(int(name.partition(":")[2] or 0))


def architecture(ordinal: int) -> int:
    """The compute capability: 90 for 9.0. Asking makes no context."""
    names, device = api().CUdevice_attribute, call("cuDeviceGet", ordinal)
    major = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return int(10 * major + minor)


def ordinal_at(address: int) -> int | None:
    """The device that holds an address, or None if the driver does not know the address."""
    driver = api()
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = driver.cuPointerGetAttribute(attribute, address)
    if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:
        return None
    if status:
        raise driver_error("cuPointerGetAttribute", status)
    return int(ordinal)


def current_ordinal() -> int:
    """This thread's device, which is the first until it chooses one."""
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)
