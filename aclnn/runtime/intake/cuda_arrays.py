"""Objects with `__cuda_array_interface__`, and the library's own device arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from aclnn.errors import AclnnError, brief, invalid
from aclnn.layout import MAX_RANK, Layout, Shape
from aclnn.lru import Memo
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceArray
from aclnn.runtime.intake.arrays import byte_layout, check_address
from aclnn.runtime.tensor import Origin, Tensor

INTERFACE = "__cuda_array_interface__"
_ADDRESS_END = 1 << 64
_LAYOUTS: Memo[Layout] = Memo()


def has_interface(value: object) -> bool:
    try:
        return hasattr(value, INTERFACE)
    except Exception:  # it has one that fails, and reading it reports why
        return True


def read_device_array(array: DeviceArray, name: str) -> Tensor:
    check_address(name, array.address, array.layout)
    return Tensor(array.layout, array.address, Origin.CUDA_ARRAY, array, None, True)


def read_cuda_array(array: Any, name: str) -> Tensor:
    """Its `state` is its name if its interface can name a stream, and otherwise None."""
    try:
        interface = getattr(array, INTERFACE)
        shape = _integers(interface["shape"])
        strides = None if interface.get("strides") is None else _integers(interface["strides"])
        pointer, read_only = interface["data"]
        address, writable = operator.index(pointer or 0), not read_only
        dtype = np.dtype(str(interface["typestr"]))
        masked = interface.get("mask") is not None
        ordered = interface.get("version", 0) >= 3 or "stream" in interface
        _stream_of(interface, name)
    except AclnnError:
        raise
    except Exception as error:
        raise _malformed(name, error) from error
    if masked:
        raise invalid(name, "must not be masked, as the mask would be ignored", "a masked array")
    if dtype.str[1:] == "V2":
        rule = "must come through DLPack or torch if it holds bfloat16"
        raise invalid(name, rule, f"the type {dtype.str}, which names no number format")
    if strides is not None and len(strides) != len(shape):
        raise invalid(name, f"must have a stride for each of {len(shape)} axes", brief(strides))

    key = shape, strides, dtype
    layout = _LAYOUTS.get(key) or _LAYOUTS.put(key, byte_layout(name, *key, "cuda"))
    check_address(name, address, layout)
    if layout.high:
        ends = address + layout.low, address + layout.high - 1
        first, last = (driver.ordinal_at(end) if 0 < end < _ADDRESS_END else None for end in ends)
        ordinal = first if first == last else None
        if ordinal is None:
            rule = "must have device memory under its whole extent"
            raise invalid(name, rule, f"{layout} at {address:#x}")
    else:
        # An empty array need have no address, and then nothing tells its device.
        known = driver.ordinal_at(address) if 0 < address < _ADDRESS_END else None
        address, ordinal = 0, driver.current_ordinal() if known is None else known
    layout = layout._replace(device=f"cuda:{ordinal}")
    return Tensor(layout, address, Origin.CUDA_ARRAY, array, name if ordered else None, writable)


def producer_stream(tensor: Tensor) -> int | None:
    """Where the producer may have work on the data now, which can change from run to run."""
    try:
        return _stream_of(getattr(tensor.owner, INTERFACE), tensor.state)
    except AclnnError:
        raise
    except Exception as error:
        raise _malformed(tensor.state, error) from error


def second_opinion(array: Any) -> tuple[int | None, bool]:
    """For an array that is read through DLPack: the stream that it names, and if it is writable.

    It need not have the interface, which also fails for some that DLPack can describe.
    """
    try:
        interface = getattr(array, INTERFACE)
        return _stream_of(interface, "array"), not interface["data"][1]
    except Exception:
        return None, False


def _stream_of(interface: Any, name: str) -> int | None:
    stream = interface.get("stream")
    if stream is None:
        return None
    handle = operator.index(stream)
    if not (handle and driver.is_stream_handle(handle)):
        raise invalid(name, "must name its stream as None, 1, 2 or a handle", brief(handle))
    return handle


def _integers(values: Any) -> Shape:
    integers = tuple(operator.index(value) for value, _ in zip(values, range(MAX_RANK + 1)))
    if any(abs(integer) >= 1 << 63 for integer in integers):
        raise OverflowError("its shape and strides must hold 64-bit integers")
    return integers


def _malformed(name: str, error: Exception) -> AclnnError:
    return invalid(name, f"must have a valid {INTERFACE}", f"{type(error).__name__}: {error}")
