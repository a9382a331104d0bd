"""The one-call form's workspace, where there is no torch to allocate it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from aclnn.errors import invalid
from aclnn.runtime.cuda import driver, streams
from aclnn.runtime.cuda.driver import Device
from aclnn.runtime.cuda.memory import DeviceBuffer

# By default a pool gives all its memory back at each synchronisation, and the next call has to map
# it again. This much is more than nearly any plan needs, and a pool holds only what was once used.
KEPT_BYTES = 1 << 30


@functools.cache
def _pool_of(device: Device) -> Any:
    """None if the device has no pools. The default one is not ours to configure."""
    api = driver.api()
    supported = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    if not driver.call(
        "cuDeviceGetAttribute", supported, driver.call("cuDeviceGet", device.ordinal)
    ):
        return None
    properties = api.CUmemPoolProps()
    properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device.ordinal
    pool = driver.call("cuMemPoolCreate", properties)
    threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    driver.call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(KEPT_BYTES))
    return pool


def lend(size: int, device: Device, stream: int, enqueue: Callable[[int], None]) -> None:
    """Give `enqueue` the address of memory for its work on the stream. The context is current."""
    if streams.is_capturing(stream):
        rule = "must not be capturing when a workspace has to be allocated: use the two phases"
        raise invalid("stream", rule, "one that is")
    with driver.beside_captures():
        if (pool := _pool_of(device)) is None:
            buffer = DeviceBuffer(size, device.name)
            try:
                enqueue(buffer.address)
            finally:
                streams.hold_until_done(buffer, stream, device)
            return
        memory = driver.call("cuMemAllocFromPoolAsync", size, pool, stream)
        try:
            enqueue(int(memory))
        finally:
            driver.api().cuMemFreeAsync(memory, stream)
