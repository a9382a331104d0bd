"""cuBLAS through ctypes, which cuda-python does not bind. Finding it needs no driver."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from aclnn.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from aclnn.errors import AclnnError
from aclnn.kernels.cuda.cublas import SCRATCH_BYTES, CublasCall
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.driver import Device

# The first release that has `cublasGetStatusName` from its start.
MIN_VERSION = 12
_INSTALL = "To get it: pip install 'nvidia-cublas>=13,<14', or nvidia-cublas-cu12 for CUDA 12"

# From library_types.h and cublas_api.h. The compute types are those that never round an operand.
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_TYPES = {FLOAT32: 68, FLOAT64: 70}
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1

_MATRIX = c_void_p, c_int, c_int, c_longlong  # address, type, leading dimension, batch stride
_PROTOTYPES = {
    "cublasGetProperty": (c_int, c_void_p),
    "cublasGetStatusName": (c_int,),
    "cublasCreate_v2": (c_void_p,),
    "cublasDestroy_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),
    ),
}
_ONE_AND_ZERO = {FLOAT32: (c_float(1), c_float(0)), FLOAT64: (c_double(1), c_double(0))}


def _locate() -> str:
    """A copy that is loaded already, such as torch's, or else the wheel's, or the system's."""
    pathfinder = importlib.import_module("cuda.pathfinder")
    return str(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)


@functools.cache  # a failure too, so that the plans of one process agree
def _load() -> ctypes.CDLL | str:
    try:
        library = ctypes.CDLL(_locate())
        for name, parameters in _PROTOTYPES.items():
            getattr(library, name).argtypes = parameters
    except (ImportError, RuntimeError, OSError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        return f"cannot be loaded ({reason})"
    library.cublasGetStatusName.restype = ctypes.c_char_p
    if (major := _version(library)[0]) < MIN_VERSION:
        return f"release {major} is too old"
    if _is_newer_than_the_driver(major):
        return f"release {major} needs a newer driver"
    return library


def _is_newer_than_the_driver(major: int) -> bool:
    """As when both toolkits are installed. Without a driver, any release will do."""
    try:
        return major > driver.toolkit_major() and major > driver.call("cuDriverGetVersion") // 1000
    except AclnnError:
        return False


def _version(library: ctypes.CDLL) -> list[int]:
    parts = [c_int(), c_int(), c_int()]
    for index, part in enumerate(parts):
        library.cublasGetProperty(index, ctypes.byref(part))
    return [part.value for part in parts]


def is_available() -> bool:
    return not isinstance(_load(), str)


def describe() -> str:
    """Its version, or why there is none and what to do."""
    library = _load()
    if isinstance(library, str):
        return f"{library}, so generated kernels do the matrix products. {_INSTALL}"
    return ".".join(map(str, _version(library)))


def _library() -> ctypes.CDLL:
    library = _load()
    assert not isinstance(library, str), "a plan calls cuBLAS only if it was found"
    return library


def address_of(function: str) -> int:
    return ctypes.cast(getattr(_library(), function), c_void_p).value or 0


def error_from(function: str, status: int) -> AclnnError:
    name = _library().cublasGetStatusName(status).decode(errors="replace")
    advice = "`aclnn info` describes the installation"
    return driver.failure(f"{function} returned {name} ({status}). {advice}")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise error_from(function, status)


class _Handle:
    """One for each device, since making one allocates. It holds a stream, so callers take turns."""

    def __init__(self, device: Device) -> None:
        pointer, self.lock = c_void_p(), threading.Lock()
        with driver.beside_captures(), device:
            _call("cublasCreate_v2", ctypes.byref(pointer))
            try:
                _call("cublasSetMathMode", pointer, _DISALLOW_REDUCED_PRECISION_REDUCTION)
            except BaseException:
                _library().cublasDestroy_v2(pointer)
                raise
        self.pointer = pointer.value


_handles: dict[int, _Handle] = {}


def _handle_for(device: Device) -> _Handle:
    """Threads that make one at once all keep the first: a plan's products must share a lock."""
    return _handles.get(device.ordinal) or _handles.setdefault(device.ordinal, _Handle(device))


class Product:
    """A call that is ready to be enqueued. It never changes, so threads can share it."""

    def __init__(self, call: CublasCall, device: Device) -> None:
        self._call, self._handle = call, _handle_for(device)
        a, b, c = call.matrices
        self._shape = int(a.transposed), int(b.transposed), call.m, call.n, call.k
        self._layouts = [
            (_DATA_TYPES[each.dtype], each.leading, each.batch_stride) for each in call.matrices
        ]
        self._scales = [ctypes.addressof(each) for each in _ONE_AND_ZERO[c.dtype.compute]]
        self._method = _COMPUTE_TYPES[c.dtype.compute], _DEFAULT_ALGORITHM
        self.count = call.calls
        self.lock = self._handle.lock  # to hold while making the calls

    def calls(self, addresses: Sequence[Any], stream: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """Each function with its arguments. An address may be anything that a number adds to."""
        a, b, c, scratch = addresses
        handle, (one, zero), (of_a, of_b, of_c) = self._handle.pointer, self._scales, self._layouts
        # In this order, because setting the stream resets the workspace.
        yield "cublasSetStream_v2", (handle, stream)
        yield "cublasSetWorkspace_v2", (handle, scratch, SCRATCH_BYTES)
        for batch, skip_a, skip_b, skip_c in self._call.parts():
            matrices = one, a + skip_a, *of_a, b + skip_b, *of_b, zero, c + skip_c, *of_c
            yield (
                "cublasGemmStridedBatchedEx",
                (handle, *self._shape, *matrices, batch, *self._method),
            )

    def enqueue(self, addresses: Sequence[int], stream: int) -> None:
        """With the device's context current."""
        with self.lock:
            for function, arguments in self.calls(addresses, stream):
                _call(function, *arguments)
