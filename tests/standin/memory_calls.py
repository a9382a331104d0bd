"""Driver calls that allocate, describe, copy and fill memory."""

import ctypes
import functools
from ctypes import c_int, c_uint8
from dataclasses import dataclass
from typing import NamedTuple

from . import state, streams
from .device_calls import MEMORY_SIZE
from .dispatch import entry, put
from .errors import DriverError, Status, native_error, unsupported
from .program import ALLOCATION_SHIFT, NativeFault, native
from .state import Device

_LAZY_FROM = 1 << 30  # filling more than this would exhaust the host
_HOST_ADDRESS_END = 1 << 48
_DEVICE_MAP = 2
_RELEASE_THRESHOLD = 4


class Allocation(NamedTuple):
    address: int
    size: int
    device: Device


@dataclass
class Pool:
    device: Device
    release_threshold: int = 0


_live: dict[int, Allocation] = {}
_mapped: dict[int, int] = {}  # device addresses, by the host's


def allocate(size: int, device: Device, lazy: bool = False) -> int:
    if not size:
        raise DriverError(Status.INVALID_VALUE)
    address = native().standin_allocate(size, device.ordinal, lazy or size >= _LAZY_FROM)
    if not address:
        raise DriverError(Status.OUT_OF_MEMORY)
    _live[address] = Allocation(address, size, device)
    state.counters.allocations += 1
    return address


def locate(address: int, size: int, device: int = -1) -> int:
    """The host address behind a device range."""
    fault = NativeFault()
    host = native().standin_locate(address, size, device, fault)
    if not host:
        raise native_error(fault.kind, fault.message.decode())
    return host


def _containing(address: int, status: Status) -> Allocation:
    allocation = _live.get(address >> ALLOCATION_SHIFT << ALLOCATION_SHIFT)
    if not allocation or address >= allocation.address + allocation.size:
        raise DriverError(status)
    return allocation


def _release(address: int) -> None:
    if _live.pop(address, None):
        native().standin_free(address)


def _check_free(address: int) -> Allocation:
    if address not in _live:
        raise DriverError(Status.INVALID_VALUE, "bounds", f"{address:#x} is not a live allocation")
    state.counters.frees += 1
    return _live[address]


def _allocate_within_capacity(out: int, size: int, device: Device) -> None:
    if size > MEMORY_SIZE:
        raise DriverError(Status.OUT_OF_MEMORY)
    put(out, allocate(size, device))


@entry("cuMemAlloc", "word word")
def allocate_now(out, size):
    streams.refuse_if_capturing("allocation")
    _allocate_within_capacity(out, size, state.current_device())


def _require_pools(device: Device) -> None:
    if not device.has_pools:
        raise DriverError(Status.NOT_SUPPORTED, "unsupported", "the device has no memory pools")


@entry("cuMemPoolCreate", "word word")
def create_pool(out, properties):
    kind, shared_as, location, ordinal = (c_int * 4).from_address(properties)
    if (kind, shared_as, location) != (1, 0, 1):
        raise unsupported("pools other than those of one device's pinned memory")
    _require_pools(device := state.device_at(ordinal))
    streams.refuse_if_capturing("making a pool")
    put(out, state.register(Pool(device)))


@entry("cuMemPoolSetAttribute", "word int word")
def set_pool_attribute(handle, attribute, value):
    if attribute != _RELEASE_THRESHOLD:
        raise unsupported(f"the pool attribute {attribute}")
    state.find(handle, Pool).release_threshold = ctypes.c_uint64.from_address(value).value


@entry("cuMemAllocAsync", "word word word")
def allocate_in_stream(out, size, handle, device=None):
    stream = streams.find_stream(handle)
    _require_pools(device or stream.device)
    streams.invalidate(filter(None, [stream.capture]), "allocation")
    streams.refuse_if_capturing("allocation")
    if size:
        _allocate_within_capacity(out, size, device or stream.device)
    else:
        put(out, 0)


@entry("cuMemAllocFromPoolAsync", "word word word word")
def allocate_from_pool(out, size, pool, handle):
    allocate_in_stream(out, size, handle, state.find(pool, Pool).device)


@entry("cuMemHostAlloc", "word word unsigned")
def allocate_mapped(out, size, flags):
    """The host and the device know it by different addresses, so a mix-up is a fault."""
    if flags != _DEVICE_MAP:
        raise unsupported("pinned memory other than that mapped into one device")
    streams.refuse_if_capturing("allocation")
    address = allocate(size, state.current_device())
    host = locate(address, size)
    _mapped[host] = address
    put(out, host)


@entry("cuMemHostGetDevicePointer", "word word unsigned")
def mapped_address(out, host, flags):
    if flags or host not in _mapped:
        raise DriverError(Status.INVALID_VALUE)
    owner = _live[_mapped[host]].device.ordinal
    state.require_same_device("mapped memory", owner, state.current_device().ordinal)
    put(out, _mapped[host])


@entry("cuMemFree", "word")
def free_now(address):
    streams.refuse_if_capturing("freeing")
    if address:
        streams.complete_device(_check_free(address).device)  # as on a GPU
        _release(address)


@entry("cuMemFreeAsync", "word word")
def free_in_stream(address, handle):
    stream = streams.find_stream(handle)
    streams.invalidate(filter(None, [stream.capture]), "freeing")
    if address:
        _check_free(address)
        streams.enqueue(stream, lambda: _release(address))


@entry("cuMemGetInfo", "word word")
def memory_information(free_out, total_out):
    device = state.current_device()
    used = sum(item.size for item in list(_live.values()) if item.device is device)
    put(free_out, max(MEMORY_SIZE - used, 0))
    put(total_out, MEMORY_SIZE)


@entry("cuMemGetAddressRange", "word word word")
def address_range(base_out, size_out, address):
    state.current_device()
    allocation = _containing(address, Status.NOT_FOUND)
    for out, value in ((base_out, allocation.address), (size_out, allocation.size)):
        if out:
            put(out, value)


@entry("cuPointerGetAttribute", "word int word")
def pointer_attribute(out, attribute, address):
    allocation = _containing(address, Status.INVALID_VALUE)
    values = {
        1: (allocation.device.context,),
        2: (2, c_int),  # memory type: device
        3: (address,),
        8: (0, c_uint8),  # managed
        9: (allocation.device.ordinal, c_int),
        11: (allocation.address,),
        12: (allocation.size,),
    }
    if attribute not in values:
        raise unsupported(f"the pointer attribute {attribute}")
    put(out, *values[attribute])


def _check_range(address: int, size: int, device: int = -1) -> None:
    try:
        locate(address, size, device)
    except DriverError as error:
        raise DriverError(Status.INVALID_VALUE, *error.fault) from None


def _submit(handle: int | None, action: streams.Action, wait: bool) -> None:
    """A handle of None is a synchronous call, which uses the legacy stream."""
    stream = streams.find_stream(handle or 0)
    work = streams.enqueue(stream, action)
    if wait and not stream.capture:
        state.counters.synchronisations += 1
        streams.refuse_if_capturing("a blocking copy")
        streams.complete(work)
        streams.report_pending(stream.device)


def _copy(sides: tuple[bool, bool] | None, target, source, size, handle=None):
    """`sides` says whether the target and the source are device memory."""
    to_device, from_device = sides or (target >= _HOST_ADDRESS_END, source >= _HOST_ADDRESS_END)
    stream = streams.find_stream(handle or 0)
    if not size:
        return
    # Only a copy between devices may involve memory that is not the stream's.
    owner = -1 if to_device and from_device else stream.device.ordinal
    for address, on_device in ((target, to_device), (source, from_device)):
        if on_device:
            _check_range(address, size, owner)
        elif not 0 < address < _HOST_ADDRESS_END:
            raise DriverError(Status.INVALID_VALUE, "bounds", f"{address:#x} is not host memory")
    if not from_device and not stream.capture:
        source = ctypes.string_at(source, size)  # pageable memory is staged before the return

    def move():
        destination = locate(target, size) if to_device else target
        ctypes.memmove(destination, locate(source, size) if from_device else source, size)

    state.counters.copies += 1
    # A copy into pageable memory blocks the host even when it is called asynchronous.
    wait = not to_device or (handle is None and not from_device)
    _submit(handle, move, wait)


def _fill(width: int, address, value, count, handle=None):
    size = count * width
    if not size:
        return
    _check_range(address, size, streams.find_stream(handle or 0).device.ordinal)
    if address % width:
        raise DriverError(Status.INVALID_VALUE, "alignment", f"{width} bytes at {address:#x}")
    pattern = value.to_bytes(4, "little")[:width]
    _submit(handle, lambda: ctypes.memmove(locate(address, size), pattern * count, size), False)


for _suffix, _stream in (("", ""), ("Async", " word")):
    for _direction, _sides in (
        ("", None),
        ("HtoD", (True, False)),
        ("DtoH", (False, True)),
        ("DtoD", (True, True)),
    ):
        _register = entry(f"cuMemcpy{_direction}{_suffix}", "word word word" + _stream)
        _register(functools.partial(_copy, _sides))
    for _width in (1, 2, 4):
        _register = entry(f"cuMemsetD{8 * _width}{_suffix}", "word unsigned word" + _stream)
        _register(functools.partial(_fill, _width))
