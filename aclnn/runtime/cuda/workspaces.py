"""The one-call form's workspace, where there is no torch to allocate it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from aclnn.errors import invalid
from aclnn.runtime.cuda import driver, streams
from aclnn.runtime.cuda.driver import Device
from aclnn.runtime.cuda.memory import DeviceBuffer

# By default a pool gives all its memory back at each synchronisation, and the next call has to map
# it again. This much is more than nearly any plan needs, and a pool holds only what was once used.
KEPT_BYTES = 1 << 30


@functools.cache
def pool_of(device: Device) -> Any:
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
    threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    with driver.beside_captures(), device:
        pool = driver.call("cuMemPoolCreate", properties)
        driver.call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(KEPT_BYTES))
    return pool


def refuse_capture() -> NoReturn:
    rule = "must not be capturing when a workspace has to be allocated: use the two phases"
    raise invalid("stream", rule, "one that is")


@contextlib.contextmanager
def lend(size: int, device: Device, stream: int) -> Iterator[int]:
    """The address of memory for what is enqueued inside, on that stream. The context is current."""
    if streams.is_capturing(stream):
        refuse_capture()
    with driver.beside_captures():
        if (pool := pool_of(device)) is None:
            buffer = DeviceBuffer(size, device.name)
            try:
                yield buffer.address
            finally:
                streams.hold_until_done(buffer, stream, device)
        else:
            memory = driver.call("cuMemAllocFromPoolAsync", size, pool, stream)
            try:
                yield int(memory)
            finally:
                driver.api().cuMemFreeAsync(memory, stream)
