"""Kernels loaded on a device, each once and for good.

No moment is known to be safe for unloading one. The user's graphs may replay it at any time, and
`cuModuleUnload` can fail any capture in the process, of which the driver gives no list.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from aclnn.kernels.cuda.attention import AttentionSignature
from aclnn.kernels.cuda.writer import Signature, entry_name, write_kernel
from aclnn.runtime.cuda import driver, nvrtc
from aclnn.runtime.cuda.driver import Device

_MODULES: dict[Hashable, Any] = {}  # the one function of each


def function_for(signature: Signature | AttentionSignature, device: Device) -> Any:
    architecture = driver.architecture(device.ordinal)
    key = signature, device.ordinal, architecture
    if (function := _MODULES.get(key)) is None:
        nvrtc.check_driver_can_load()
        cubin = nvrtc.cubin_for(write_kernel(signature), architecture)
        with driver.beside_captures(), device:
            module = driver.call("cuModuleLoadData", cubin)
            function = driver.call("cuModuleGetFunction", module, entry_name(signature).encode())
        _MODULES[key] = function
    return function
