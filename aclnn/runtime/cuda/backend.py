"""The CUDA back end as the executor and `aclnn info` see it."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Callable

from aclnn.errors import AclnnError
from aclnn.kernels.cuda.target import DEFAULT_CARD, CudaTarget
from aclnn.kernels.target import Card
from aclnn.planner.plan import Outline
from aclnn.runtime.cuda import cublas, driver, nvrtc
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.runtime.cuda.program import CudaProgram


def target(device: str) -> CudaTarget:
    return CudaTarget(_card(int(device.partition(":")[2] or 0)), cublas.is_available)


def _card(ordinal: int) -> Card:
    """Asking makes no context. If it fails, so does loading the plan, which then says why."""
    try:
        count = driver.api().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        multiprocessors = driver.call(
            "cuDeviceGetAttribute", count, driver.call("cuDeviceGet", ordinal)
        )
        return Card(driver.architecture(ordinal), multiprocessors)
    except AclnnError:
        return DEFAULT_CARD


def load(plan: Outline) -> CudaProgram:
    return CudaProgram.load(plan)


def empty_workspace(size: int, device: str) -> DeviceBuffer:
    return DeviceBuffer(size, device)


def diagnose() -> list[tuple[str, str]]:
    """A row for each part of the installation: its version, or what is wrong and what to do."""
    rows: list[tuple[str, str]] = []

    def report(part: str, describe: Callable[[], str]) -> bool:
        try:
            rows.append((part, describe()))
        except AclnnError as error:
            rows.append((part, error.detail))
            return False
        return True

    if report("cuda-python", _describe_bindings):
        compiles = report("NVRTC", _describe_nvrtc)
        if report("CUDA driver", _describe_driver):
            for ordinal in range(driver.call("cuDeviceGetCount")):
                report(f"cuda:{ordinal}", functools.partial(_describe_device, ordinal, compiles))
        report("cuBLAS", cublas.describe)
    return rows


def _describe_bindings() -> str:
    driver.binding("driver")
    try:
        return importlib.metadata.version("cuda-bindings")
    except importlib.metadata.PackageNotFoundError:
        return "of an unknown version"


def _describe_nvrtc() -> str:
    known = nvrtc.architectures()
    return f"{nvrtc.version()}, for sm_{min(known)} to sm_{max(known)}"


def _describe_driver() -> str:
    version = driver.version_text(driver.call("cuDriverGetVersion"))
    return f"supports CUDA {version}; devices: {driver.call('cuDeviceGetCount')}"


def _describe_device(ordinal: int, compiles: bool) -> str:
    if compiles:
        nvrtc.check_driver_can_load()
    device, architecture = driver.call("cuDeviceGet", ordinal), driver.architecture(ordinal)
    name = driver.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
    memory = driver.call("cuDeviceTotalMem", device) / 2**30
    unknown = compiles and nvrtc.target_for(architecture) not in nvrtc.architectures()
    return f"{name}, sm_{architecture}, {memory:.0f} GiB" + ", which NVRTC cannot target" * unknown
