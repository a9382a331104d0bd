"""NumPy arrays."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn import dtypes
from aclnn.errors import invalid
from aclnn.layout import Layout, Shape, checked_layout
from aclnn.lru import Memo
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.runtime.versions import untested_numpy, untested_python

# The data pointer is the first field of an array object, which NumPy's stable ABI fixes. Reading
# it is five times as fast as asking for it.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address
_LAYOUTS: Memo[Layout] = Memo()


def _read_address(array: np.ndarray[Any, Any]) -> int:
    return _word_at(id(array) + _DATA_FIELD).value


def _ask_for_address(array: np.ndarray[Any, Any]) -> int:
    return np.asarray(array).ctypes.data  # a subclass could answer anything


address_of = _ask_for_address if untested_python() or untested_numpy() else _read_address


def read_array(array: np.ndarray[Any, Any], name: str) -> Tensor:
    if type(array) is not np.ndarray:
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(array, masked.MaskedArray):
            raise invalid(
                name, "must not be masked, as the mask would be ignored", "a masked array"
            )
    key = array.shape, array.strides, array.dtype
    layout = _LAYOUTS.get(key) or _LAYOUTS.put(key, byte_layout(name, *key, "cpu"))
    address = address_of(array)
    check_address(name, address, layout)
    holder = array if array.base is None else _check_extent(name, array, address, layout)
    # NumPy refuses to resize an array in place while a weak reference to it exists.
    return Tensor(layout, address, Origin.NUMPY, array, weakref.ref(holder), array.flags.writeable)


def byte_layout(
    name: str, shape: Shape, strides: Shape | None, dtype: np.dtype[Any], device: str
) -> Layout:
    """A layout from NumPy's terms, in which strides count bytes."""
    if not dtype.isnative:
        raise invalid(name, "must have this machine's byte order", f"dtype {dtype.str}")
    element = dtypes.from_numpy(dtype)
    if element is None:
        raise invalid(name, dtypes.ONE_OF_ALL, dtype)
    if strides is not None:
        if any(stride % dtype.itemsize for stride, extent in zip(strides, shape) if extent > 1):
            rule = f"must have strides that are multiples of its item size, {dtype.itemsize}"
            raise invalid(name, rule, f"strides of {list(strides)} bytes")
        strides = tuple(stride // dtype.itemsize for stride in strides)
    return checked_layout(name, shape, strides, element, device)


def check_address(name: str, address: int, layout: Layout) -> None:
    size = layout.dtype.itemsize
    if layout.high and (address % size or not address):
        rule = f"must lie at an address that is a multiple of its item size, {size}, and not null"
        raise invalid(name, rule, hex(address))


def _check_extent(name: str, array: Any, address: int, layout: Layout) -> Any:
    """`as_strided` can reach past the memory. Returns the array that is nearest to owning it."""
    holder = owner = array
    while (
        base := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    ) is not None:
        if base is owner:
            break
        owner = base
        holder = base if isinstance(base, np.ndarray) else holder
    memory = _memory_of(owner) if layout.high else None
    if memory is not None:
        start, size = memory
        if address + layout.low < start or address + layout.high > start + size:
            received = f"{layout}, over {size} bytes"
            raise invalid(name, "must have real storage under its whole extent", received)
    return holder


def _memory_of(owner: Any) -> tuple[int, int] | None:
    """The address and size of what an array's last base holds, if it is of a kind that tells."""
    if isinstance(owner, np.ndarray):
        return (address_of(owner), owner.nbytes) if owner.flags.owndata else None
    if isinstance(owner, bytes | bytearray | mmap.mmap):
        return address_of(whole := np.frombuffer(owner, np.uint8)), whole.nbytes
    if hasattr(owner, "untyped_storage"):
        return owner.untyped_storage().data_ptr(), owner.untyped_storage().nbytes()
    return None


def array_maker(layout: Layout) -> Callable[[], np.ndarray[Any, Any]]:
    """Makes new arrays with a layout that has no gaps."""
    if layout.is_dense:
        return functools.partial(np.empty, layout.shape, layout.dtype.numpy)
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    return lambda: np.ndarray(layout.shape, layout.dtype.numpy, strides=strides)
