"""Kernels loaded on a device."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from aclnn.kernels.cuda.attention import AttentionSignature
from aclnn.kernels.cuda.writer import Signature, entry_name, write_kernel
from aclnn.lru import LruCache
from aclnn.runtime.cuda import driver, nvrtc
from aclnn.runtime.cuda.driver import Device

# A finaliser may run at any moment, even inside a driver call. So the next load does the unloading.
_unused: list[tuple[Device, Any]] = []


class Module:
    """One kernel, which stays loaded while this object lives."""

    def __init__(
        self, signature: Signature | AttentionSignature, device: Device, architecture: int
    ) -> None:
        cubin = nvrtc.cubin_for(write_kernel(signature), architecture)
        with driver.beside_captures():
            _unload_unused()
            with device:
                module = driver.call("cuModuleLoadData", cubin)
                weakref.finalize(self, _unused.append, (device, module))
                name = entry_name(signature).encode()
                self.function = driver.call("cuModuleGetFunction", module, name)


_MODULES: LruCache[Module] = LruCache(1024)


def module_for(signature: Signature | AttentionSignature, device: Device) -> Module:
    architecture = driver.architecture(device.ordinal)
    key = signature, device.ordinal, architecture
    return _MODULES.get(key) or _MODULES.put(key, Module(signature, device, architecture))


def _unload_unused() -> None:
    with contextlib.suppress(IndexError):  # other threads empty the list too
        while True:
            device, module = _unused.pop()
            with device:
                driver.call("cuModuleUnload", module)
