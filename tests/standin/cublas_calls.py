"""The cuBLAS calls: their conventions are checked, and NumPy computes the product."""

import ctypes
import threading
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import state, streams
from .dispatch import entry, put
from .errors import DriverError, unsupported
from .kernel_calls import enqueue_launch
from .memory_calls import locate

INVALID_VALUE, NOT_SUPPORTED = 7, 15
GEMM = "cublasGemmStridedBatchedEx"
_MATRIX = "word int int long"
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# The types of A, B and C with the compute type: the manual's rows that keep full precision.
_EXACT_TYPES = {(0, 0, 0, 68), (2, 2, 0, 68), (14, 14, 0, 68), (1, 1, 1, 70)}
_EXACT_TYPES |= {(2, 2, 2, 68), (14, 14, 14, 68)}  # summed in float32, and rounded once
_NO_REDUCED_PRECISION, _DEFAULT_ALGORITHM = 16, -1
_WORKSPACE_ALIGNMENT, _MIN_WORKSPACE = 256, 16 << 10


@dataclass
class Handle:
    device: int
    stream: int = 0
    workspace: tuple[int, int] | None = None
    math_mode: int = 0
    user: int = 0  # the thread that last set the stream


def _require(condition, kind: str, message: str) -> None:
    if not condition:
        raise DriverError(INVALID_VALUE, kind, message)


class Matrices(NamedTuple):
    """A batch of column-major matrices, as they are stored."""

    address: int
    dtype: np.dtype
    shape: tuple[int, int, int]
    leading: int
    stride: int

    def check(self, name: str) -> None:
        rows = self.shape[1]
        _require(self.leading >= rows, "launch", f"ld{name} is {self.leading}, for {rows} rows")
        _require(self.stride >= 0, "launch", f"the stride of {name} is negative")
        _require(self.address % self.dtype.itemsize == 0, "alignment", f"{name} is misaligned")

    def array(self, device: int) -> np.ndarray:
        size = self.dtype.itemsize
        strides = self.stride * size, size, self.leading * size
        span = size + sum((extent - 1) * step for extent, step in zip(self.shape, strides))
        memory = (ctypes.c_char * span).from_address(locate(self.address, span, device))
        return np.ndarray(self.shape, self.dtype, memory, 0, strides)


@entry("cublasCreate_v2", "word")
def create(out):
    streams.refuse_if_capturing("making a cuBLAS handle")
    put(out, state.register(Handle(state.current_device().ordinal)))
    state.counters.allocations += 1


@entry("cublasDestroy_v2", "word")
def destroy(handle):
    state.unregister(handle, Handle)
    state.counters.frees += 1


@entry("cublasSetMathMode", "word int")
def set_math_mode(handle, mode):
    state.find(handle, Handle).math_mode = mode


@entry("cublasSetStream_v2", "word word")
def set_stream(pointer, stream):
    handle = state.find(pointer, Handle)
    handle.stream, handle.workspace, handle.user = stream, None, threading.get_ident()


@entry("cublasSetWorkspace_v2", "word word word")
def set_workspace(handle, address, size):
    _require(address % _WORKSPACE_ALIGNMENT == 0, "alignment", "the workspace is misaligned")
    _require(size >= _MIN_WORKSPACE, "launch", f"a workspace of {size} bytes is too small")
    state.find(handle, Handle).workspace = address, size


@entry(GEMM, f"word int int int int int word {_MATRIX} {_MATRIX} word {_MATRIX} int int int")
def gemm(pointer, op_a, op_b, m, n, k, alpha, *rest):
    handle, device = state.find(pointer, Handle), state.current_device().ordinal
    of_a, of_b, beta, of_c = rest[:4], rest[4:8], rest[8], rest[9:13]
    batch, compute, algorithm = rest[13:]
    state.require_same_device("a cuBLAS handle", handle.device, device)
    _require(handle.user == threading.get_ident(), "race", "another thread set the stream")
    _require(handle.workspace, "launch", "no workspace was set after the stream")
    _require({op_a, op_b} <= {0, 1}, "launch", f"the operations are {op_a} and {op_b}")
    _require(min(m, n, k, batch) > 0, "launch", f"the sizes are {m, n, k, batch}")
    types = of_a[1], of_b[1], of_c[1], compute
    method = handle.math_mode, algorithm
    if types not in _EXACT_TYPES or method != (_NO_REDUCED_PRECISION, _DEFAULT_ALGORITHM):
        raise unsupported(f"the types {types} with the mode and algorithm {method}", NOT_SUPPORTED)

    matrices = []
    shapes = (k, m) if op_a else (m, k), (n, k) if op_b else (k, n), (m, n)
    for name, shape, (address, code, *steps) in zip("abc", shapes, (of_a, of_b, of_c)):
        matrices.append(Matrices(address, np.dtype(_DTYPES[code]), (batch, *shape), *steps))
        matrices[-1].check(name)
    sums = np.dtype(np.float64 if compute == 70 else np.float32)
    scale = np.ctypeslib.as_ctypes_type(sums)
    alpha, beta = scale.from_address(alpha).value, scale.from_address(beta).value
    scratch, scratch_size = handle.workspace

    def compute_product():
        # The real library may leave anything there.
        ctypes.memset(locate(scratch, scratch_size, device), 0xFF, scratch_size)
        a, b, c = (each.array(device) for each in matrices)
        _require(not np.shares_memory(c, a) and not np.shares_memory(c, b), "race", "c overlaps")
        left, right = ((x.mT if op else x).astype(sums) for x, op in ((a, op_a), (b, op_b)))
        with np.errstate(all="ignore"):
            c[...] = alpha * (left @ right) + (beta * c if beta else 0)

    enqueue_launch(GEMM, (0, 0, 0), (0, 0, 0), handle.stream, compute_product)
