"""The stand-in cuBLAS computes what the manual says, and catches each misuse."""

import ctypes
import threading

import numpy as np
import pytest

from aclnn.runtime.cuda import cublas
from tests import standin

from .harness import clean_device, download, upload

A = np.arange(6, dtype=np.float32)  # column-major 2 by 3
B = np.arange(12, dtype=np.float32)  # column-major 3 by 4
SCRATCH = 16 << 10


@pytest.fixture(autouse=True)
def device():
    with clean_device():
        yield


def multiply(*, stream_last=False, scratch_size=SCRATCH, mode=16, other_thread=False, **changes):
    library, handle = cublas._load(), ctypes.c_void_p()
    library.cublasCreate_v2(ctypes.byref(handle))
    library.cublasSetMathMode(handle, mode)
    if not other_thread:
        library.cublasSetStream_v2(handle, 0)
    else:
        thread = threading.Thread(target=library.cublasSetStream_v2, args=(handle, 0))
        thread.start()
        thread.join()
    library.cublasSetWorkspace_v2(handle, int(upload(np.zeros(SCRATCH, np.uint8))), scratch_size)
    if stream_last:
        library.cublasSetStream_v2(handle, 0)
    c = int(upload(np.ones(8, np.float32)))
    alpha, beta = ctypes.c_float(2), ctypes.c_float(1)
    arguments = {
        **{"op_a": 0, "op_b": 0, "m": 2, "n": 4, "k": 3, "alpha": ctypes.addressof(alpha)},
        **{"a": int(upload(A)), "type_a": 0, "lda": 2, "stride_a": 0},
        **{"b": int(upload(B)), "type_b": 0, "ldb": 3, "stride_b": 0},
        **{"beta": ctypes.addressof(beta), "c": c, "type_c": 0, "ldc": 2, "stride_c": 8},
        **{"batch": 1, "compute": 68, "algorithm": -1},
    }
    return library.cublasGemmStridedBatchedEx(handle, *(arguments | changes).values()), c


def test_matrices_are_column_major():
    right = B.reshape(4, 3).T
    for changes, left in (({}, A.reshape(3, 2).T), ({"op_a": 1, "lda": 3}, A.reshape(2, 3))):
        status, c = multiply(**changes)
        result = download(c, np.zeros(8, np.float32)).reshape(4, 2).T
        assert status == 0 and (result == 2 * left @ right + 1).all()


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"stream_last": True}, "launch"),
        ({"other_thread": True}, "race"),
        ({"scratch_size": SCRATCH + 1}, "bounds"),
        ({"lda": 1}, "launch"),
        ({"op_b": 1}, "launch"),
        ({"ldb": 4}, "bounds"),
        ({"batch": 2}, "bounds"),
        ({"type_a": 2}, "unsupported"),
        ({"compute": 77}, "unsupported"),  # TF32
        ({"mode": 0}, "unsupported"),
    ],
    ids=str,
)
def test_a_misuse_is_caught(changes, kind):
    status, _ = multiply(**changes)
    assert status and [fault.kind for fault in standin.take_faults()] == [kind]
