"""Device memory for a caller that has no array library to get it from."""

from __future__ import annotations

import contextlib
import struct
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import UINT8, DType
from aclnn.errors import invalid
from aclnn.layout import Layout, checked_layout
from aclnn.lru import cached_attribute
from aclnn.runtime.cuda import driver
from aclnn.runtime.tensor import device_name

# A finaliser may run during a graph capture, which freeing would spoil. So the next allocation,
# which is as illegal there, does the freeing.
_unused: list[tuple[driver.Device, int]] = []


class DeviceArray:
    """A strided tensor in a `DeviceBuffer`. aclnn reads its layout, so it may hold bfloat16."""

    def __init__(self, layout: Layout, address: int, base: DeviceBuffer | None) -> None:
        self.layout = layout
        self.address = address
        self.base = base

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @cached_attribute
    def _record(self) -> bytes:
        """For native code, in words: its address, and then all that tells layouts apart."""
        shape, strides, dtype, device, *_ = self.layout
        facts = id(dtype), int(device.partition(":")[2] or 0), len(shape), *shape, *strides
        return struct.pack(f"Q{len(facts)}q", self.address, *facts)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """It waits for the device: naming no stream promises that no work is in flight.

        The streams that used it are the caller's, and may be gone. aclnn itself never asks.
        """
        dtype = self.layout.dtype
        if self.layout.high:
            with driver.device_named(self.layout.device):
                driver.call("cuCtxSynchronize")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * dtype.itemsize for stride in self.layout.strides),
            "typestr": dtype.numpy.str,
            "data": (self.address if self.layout.high else 0, False),
            "stream": None,
        }

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.layout}>"


class DeviceBuffer(DeviceArray):
    """`size` bytes of device memory, which is also a uint8 tensor."""

    def __init__(self, size: int, device: str) -> None:
        layout = checked_layout("size", (size,), None, UINT8, device_name(device))
        if layout.device == "cpu":
            raise invalid("device", "must be a CUDA device", layout.device)
        self._device = driver.device_named(layout.device)
        super().__init__(layout, 0, None)
        self.nbytes = size
        if size:
            _free_unused()
            with self._device:
                self.address = int(driver.call("cuMemAlloc", size))
            weakref.finalize(self, _unused.append, (self._device, self.address))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a device buffer owns its memory, so it cannot be copied")

    def upload(self, data: np.ndarray[Any, Any]) -> None:
        """Fill it, after all earlier work on the device and before any later."""
        if data.nbytes != self.nbytes:
            raise invalid("data", f"must hold {self.nbytes} bytes", f"{data.nbytes} bytes")
        data = np.ascontiguousarray(data)
        if self.nbytes:
            with self._device:
                driver.call("cuCtxSynchronize")
                driver.call("cuMemcpyHtoD", self.address, data.ctypes.data, self.nbytes)
                driver.call("cuCtxSynchronize")

    def download(self) -> np.ndarray[Any, Any]:
        """Its bytes, once the device has finished all its work."""
        data = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            with self._device:
                driver.call("cuCtxSynchronize")
                driver.call("cuMemcpyDtoH", data.ctypes.data, self.address, self.nbytes)
        return data

    def view(
        self,
        shape: Sequence[int],
        strides: Sequence[int] | None,
        dtype: DType,
        byte_offset: int = 0,
    ) -> DeviceArray:
        """A tensor whose first element is at `byte_offset`. Strides count elements."""
        if strides is not None and len(strides) != len(shape):
            raise invalid("strides", f"must have one entry for each of {len(shape)} axes", strides)
        steps = None if strides is None else tuple(strides)
        layout = checked_layout("shape", tuple(shape), steps, dtype, self.layout.device)
        if layout.high and not -layout.low <= byte_offset <= self.nbytes - layout.high:
            rule = f"must lie within the buffer's {self.nbytes} bytes"
            raise invalid("view", rule, f"{layout} at byte {byte_offset}")
        return DeviceArray(layout, self.address + byte_offset, self)


def _free_unused() -> None:
    with contextlib.suppress(IndexError):  # other threads empty the list too
        while True:
            device, address = _unused.pop()
            with device:
                driver.call("cuMemFree", address)
