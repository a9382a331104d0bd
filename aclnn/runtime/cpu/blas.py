"""Matrix products through NumPy's BLAS, on arrays that borrow a launch's memory."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.kernels.cpu.llvm import Function, write_module
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.products import Gemm
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.launcher import _default_float_mode
from aclnn.runtime.forks import no_fork

# The whole address space as one buffer, so that an array costs a microsecond to make. It cannot
# start at 0, which NumPy takes to mean that there is no buffer.
_FIRST = 64
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - _FIRST)).from_address(_FIRST))
_ADDRESS = struct.Struct("Q")


_ENTRY = "call_in_default_float_mode"


def _write_caller(function: Function) -> str:
    callee, argument = function.arguments(callee="ptr", argument="ptr")
    with _default_float_mode(function):
        result = function.call("ptr", 0, "PyObject_CallOneArg", [callee, argument])
    function.return_now(result)
    return f"ptr @{_ENTRY}({callee}, {argument})"


@functools.cache
def _caller() -> tuple[Callable[[Any, Any], None], jit.Code]:
    """Calls a function as kernels run, whatever `torch.set_flush_denormal` says, and its code."""
    imports = {name: jit.symbol_address(ctypes.pythonapi, name) for name in ["PyObject_CallOneArg"]}
    code = jit.Code(write_module(host(), _write_caller), [_ENTRY], host(), imports, is_kernel=False)
    return ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(code.addresses[_ENTRY]), code


def blas_stage(gemm: Gemm) -> Callable[[Any], None]:
    """A function of a launch's packed addresses."""
    batch, rows, columns, depth = gemm[:4]
    accesses = gemm.left, gemm.right, gemm.result
    dtype, size = gemm.result.dtype.numpy, gemm.result.dtype.itemsize
    matrices = [
        (
            (*batch, *shape),
            access.buffer * _ADDRESS.size,
            access.offset * size - _FIRST,
            tuple(stride * size for stride in access.strides),
        )
        for access, shape in zip(accesses, ((rows, depth), (depth, columns), (rows, columns)))
    ]

    def stage(bases: Any) -> None:
        left, right, result = (
            np.ndarray(
                shape, dtype, _MEMORY, _ADDRESS.unpack_from(bases, slot)[0] + offset, strides
            )
            for shape, slot, offset, strides in matrices
        )
        # A fork stops OpenBLAS's workers in mid-product, and leaves its locks held in the child.
        with no_fork.lock, np.errstate(all="ignore"):
            np.matmul(left, right, out=result)

    with jit.lock:
        return functools.partial(_caller()[0], stage)
