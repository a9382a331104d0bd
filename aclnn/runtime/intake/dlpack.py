"""Objects that speak DLPack. NumPy's own importer knows neither bfloat16 nor CUDA."""

from __future__ import annotations

import ctypes
from typing import Any

from aclnn import dtypes
from aclnn.errors import brief, invalid
from aclnn.layout import MAX_RANK, checked_layout
from aclnn.runtime.intake.arrays import check_address
from aclnn.runtime.tensor import Origin, Tensor

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPY = 1, 2
# Phase 1 reads no data and knows no stream, so this is what it asks for.
_NO_ORDERING = -1
_KIND_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}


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
    capsule = _export(producer, name)
    flags = 0
    if _is_capsule(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise invalid(name, "must speak DLPack 0 or 1", f"version {versioned.major}")
        description, flags = versioned.description, versioned.flags
    elif _is_capsule(capsule, b"dltensor"):
        description = _Description.from_address(_capsule_pointer(capsule, b"dltensor"))
    else:
        raise invalid(name, "must return an unused DLPack capsule from __dlpack__", brief(capsule))

    if description.device_type in (_CUDA, _MANAGED):
        device = f"cuda:{description.device_id}"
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
    strides = tuple(description.strides[:rank]) if description.strides else None
    layout = checked_layout(name, shape, strides, dtypes.BY_NAME[dtype_name], device)
    address = description.data and description.data + description.byte_offset
    check_address(name, address, layout)
    writable = not flags & (_READ_ONLY | _IS_COPY)
    return Tensor(layout, address, Origin.DLPACK, producer, capsule, writable)


def order_before(tensor: Tensor, stream: int) -> None:
    """Have the producer make `stream` wait for its work. DLPack calls the legacy stream 1."""
    _export(tensor.owner, f"the tensor {tensor.layout}", stream or 1)


def _export(producer: Any, name: str, stream: int = _NO_ORDERING) -> Any:
    try:
        on_cuda = hasattr(producer, "__dlpack_device__") and (
            producer.__dlpack_device__()[0] in (_CUDA, _MANAGED)
        )
        options = {"stream": stream} if on_cuda else {}
        try:
            return producer.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # a producer from before DLPack 1.0
            return producer.__dlpack__(**options)
    except Exception as error:
        raise invalid(
            name, "must export itself through DLPack", f"{type(error).__name__}: {error}"
        ) from error
