"""Objects that speak DLPack. NumPy's own importer knows neither bfloat16 nor CUDA."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

from aclnn import dtypes
from aclnn.errors import AclnnError, brief, invalid
from aclnn.layout import MAX_RANK, Layout, checked_layout
from aclnn.lru import Memo
from aclnn.runtime.cuda import driver
from aclnn.runtime.intake.arrays import check_address
from aclnn.runtime.intake.cuda_arrays import second_opinion
from aclnn.runtime.tensor import Origin, Tensor

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPY = 1, 2
_NO_ORDERING, _LEGACY = -1, 1
_KIND_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_LAYOUTS: Memo[Layout] = Memo()


class _Description(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", _Description),
    )


# Prototypes of our own, because those on `ctypes.pythonapi` are shared with other libraries.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read_dlpack(producer: Any, name: str) -> Tensor:
    """Its `state` is the capsule. That is left unconsumed, so it frees the export when it dies."""
    named_stream, says_writable = second_opinion(producer)
    # Phase 1 needs no ordering, but JAX hands -1 to the driver as a stream, and TensorFlow refuses
    # it. One that names its stream knows the protocols, and ordering could spoil its capture.
    capsule = _export(producer, name, None if named_stream is None else _NO_ORDERING)
    if _is_capsule(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise invalid(name, "must speak DLPack 0 or 1", f"version {versioned.major}")
        if versioned.flags & _IS_COPY:
            raise invalid(name, "must export itself through DLPack", "a copy")
        description, writable = versioned.description, not versioned.flags & _READ_ONLY
    elif _is_capsule(capsule, b"dltensor"):
        description = _Description.from_address(_capsule_pointer(capsule, b"dltensor"))
        # Such a capsule cannot say, and JAX's and TensorFlow's immutable arrays come in one.
        writable = says_writable
    else:
        raise invalid(name, "must return an unused DLPack capsule from __dlpack__", brief(capsule))

    address = description.data and description.data + description.byte_offset
    if description.device_type == _CUDA:
        device = f"cuda:{description.device_id}"
    elif description.device_type == _MANAGED:
        device = f"cuda:{_ordinal_of_managed(address, name)}"
    elif description.device_type in (_CPU, _PINNED):
        device = "cpu"
    else:
        raise invalid(
            name, "must be on the CPU or on CUDA", f"DLPack device type {description.device_type}"
        )
    kind = _KIND_NAMES.get(description.code, f"DLPack type {description.code} of width ")
    dtype_name = (
        "bool" if (description.code, description.bits) == (6, 8) else f"{kind}{description.bits}"
    )
    if dtype_name not in dtypes.BY_NAME or description.lanes != 1:
        raise invalid(name, dtypes.ONE_OF_ALL, dtype_name + " vectors" * (description.lanes != 1))
    rank = description.rank
    if not 0 <= rank <= MAX_RANK or (rank and not description.shape):
        raise invalid(name, f"must have rank at most {MAX_RANK}", f"rank {rank}")

    shape = tuple(description.shape[:rank]) if rank else ()
    dtype, strides = dtypes.BY_NAME[dtype_name], None
    if description.strides:
        # CuPy divides a negative stride by the item size as if it had no sign.
        wrap = (1 << 64) // dtype.itemsize
        strides = tuple(n - wrap * (wrap // 2 < n < wrap) for n in description.strides[:rank])
    key = shape, strides, dtype, device
    layout = _LAYOUTS.get(key) or _LAYOUTS.put(key, checked_layout(name, *key))
    check_address(name, address, layout)
    return Tensor(layout, address, Origin.DLPACK, producer, capsule, writable)


def _ordinal_of_managed(address: int, name: str) -> int:
    """The standard has its `device_id` be 0, whichever device it was allocated for."""
    if not address:  # it is empty
        return driver.current_ordinal()
    ordinal = driver.ordinal_at(address) if address < 1 << 64 else None
    if ordinal is None:
        raise invalid(name, "must lie in managed memory, as its capsule says", hex(address))
    return ordinal


def order_before(tensor: Tensor, stream: int) -> int:
    """Have the producer make a stream wait for its work, and return which stream that is.

    It is `stream`, unless the producer takes none, which to DLPack means the legacy stream.
    """
    name = f"the tensor {tensor.layout}"
    if stream > _LEGACY:
        with contextlib.suppress(AclnnError):
            _export(tensor.owner, name, stream)
            return stream
    _export(tensor.owner, name, None)
    return _LEGACY


def _export(producer: Any, name: str, stream: int | None) -> Any:
    options = {} if stream is None else {"stream": stream}
    try:
        # An executor reads the memory on every run, so a copy would go stale.
        with contextlib.suppress(TypeError):
            return producer.__dlpack__(max_version=(1, 0), copy=False, **options)
        with contextlib.suppress(TypeError):
            return producer.__dlpack__(max_version=(1, 0), **options)
        return producer.__dlpack__(**options)  # a producer from before DLPack 1.0
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise invalid(name, "must export itself through DLPack", reason) from error
