"""Which threads run a plan: PyTorch's OpenMP team where that is safe, otherwise our own.

OpenMP workers spin after each of PyTorch's ops. A second pool would fight them for the cores.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path

from aclnn.errors import brief, invalid
from aclnn.kernels.cpu.machine import host
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.launcher import (
    ENTRY,
    LINE_WORDS,
    MAX_THREADS,
    SCRATCH_BLOCK_BYTES,
    Pool,
    write_launcher,
)

_PYTHON_API = (
    "PyThread_start_new_thread",
    "PyThread_allocate_lock",
    "PyThread_acquire_lock",
    "PyThread_release_lock",
    "PyMem_RawCalloc",
    "PyMem_RawFree",
)
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of /proc/self/stat


class ThreadPool:
    def __init__(self) -> None:
        self._requested = requested_threads()
        words = Pool.WORKERS + MAX_THREADS * LINE_WORDS
        self._memory = (ctypes.c_uint64 * (words + LINE_WORDS))()
        self.address = -(-ctypes.addressof(self._memory) // 64) * 64
        self._record = (ctypes.c_uint64 * words).from_address(self.address)
        self._record[Pool.THREADS] = expected_threads()
        self._looked_for_openmp = False
        # The system gives it memory only where it is used. A child of `fork` gets its own copy.
        blocks = min(MAX_THREADS, max(8, os.cpu_count() or 1, self._requested or 0))
        self._scratch = mmap.mmap(-1, blocks * SCRATCH_BLOCK_BYTES, access=mmap.ACCESS_COPY)
        self._record[Pool.SCRATCH] = ctypes.addressof(ctypes.c_char.from_buffer(self._scratch))
        self._record[Pool.SCRATCH_BLOCKS] = blocks

        imports = {name: jit.symbol_address(ctypes.pythonapi, name) for name in _PYTHON_API}
        library, name = ("kernel32", "SwitchToThread") if os.name == "nt" else (None, "sched_yield")
        imports["yield_processor"] = jit.symbol_address(ctypes.CDLL(library), name)
        self._code = jit.Code(write_launcher(host()), [ENTRY], host(), imports, is_kernel=False)
        self.function = self._code.addresses[ENTRY]
        # ctypes passes bytes as pointers faster than it converts integers.
        self.run: Callable[[bytes, bytes], int] = ctypes.CFUNCTYPE(ctypes.c_int64)(self.function)
        # Workers outlive the interpreter's clean-up, and so must their code and their records.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    @property
    def shares_openmp(self) -> bool:
        return bool(self._record[Pool.OPENMP_PARALLEL])

    def _forget_threads(self) -> None:
        """No thread survives a fork. Ours restart on demand, but OpenMP would wait for its own."""
        for field in (Pool.OPENMP_PARALLEL, Pool.BUSY, Pool.STARTED):
            self._record[field] = 0
        for start in range(0, len(self._scratch), SCRATCH_BLOCK_BYTES):
            if self._scratch[start]:
                self._scratch[start] = 0

    def join_torch(self) -> None:
        """Once torch is loaded, follow its thread count, and use its team."""
        library = None if self._looked_for_openmp else sys.modules.get("torch._C")
        if library is None or sys.platform != "linux":
            return
        self._looked_for_openmp = True
        # Looking through torch's own library finds the runtime that it was linked against.
        with contextlib.suppress(OSError, AttributeError):
            handle = ctypes.CDLL(library.__file__, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
            names = "omp_get_max_threads", "omp_get_thread_num", "GOMP_parallel"
            threads, number, parallel = (jit.symbol_address(handle, name) for name in names)
            self._record[Pool.OPENMP_THREADS], self._record[Pool.OPENMP_NUMBER] = threads, number
            self._record[Pool.THREADS] = self._requested or 0
            self._record[Pool.OPENMP_PARALLEL] = 0 if _was_forked() else parallel


def _was_forked() -> bool:
    """The kernel knows, even if the fork came before this module was imported."""
    flags = Path("/proc/self/stat").read_text(errors="replace").rpartition(")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def requested_threads() -> int | None:
    text = os.environ.get("ACLNN_NUM_THREADS", "").strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise invalid("ACLNN_NUM_THREADS", "must be a positive integer", brief(text))
    return min(int(text), MAX_THREADS)


def available_processors() -> int:
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):  # a container's quota, unless it is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return min(count, MAX_THREADS)


@functools.cache
def expected_threads() -> int:
    """Before any pool exists. torch may choose fewer later."""
    return requested_threads() or available_processors()


_make_pool = functools.cache(ThreadPool)


def thread_pool() -> ThreadPool:
    with jit.lock:
        pool = _make_pool()
        pool.join_torch()
    return pool
