"""Processors to generate code for, and which of them this one can run."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np
from attrs import evolve

from aclnn.api.base import BY_KEY
from aclnn.kernels.cpu.machine import GENERIC, ZEN3, ZEN4, Machine, host
from aclnn.runtime.cpu import backend
from aclnn.selftest.memory import SENTINEL_BYTES, host_view
from aclnn.selftest.rows import dtype_of

_LIBC = ctypes.CDLL(None)
X86 = "x86_64-unknown-linux-gnu"
AVX2_FEATURES = frozenset({"avx", "avx2", "fma", "f16c"})
AVX512_FEATURES = AVX2_FEATURES | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
MACHINES = {
    "sse2": Machine(X86, "x86-64", frozenset({"sse2"})),
    "avx2": Machine(X86, "x86-64-v3", AVX2_FEATURES),
    "avx512": Machine(X86, "x86-64-v4", AVX512_FEATURES),
    "avx512bf16": Machine(X86, "x86-64-v4", AVX512_FEATURES | {"avx512bf16"}),
    "neon": Machine("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
RUNNABLE = {"host": host()} | {
    name: evolve(machine, triple=host().triple)
    for name, machine in MACHINES.items()
    if machine.is_x86 and machine.features <= host().features and name != "avx512bf16"
}
# This processor's instructions under each family's tuning, with every tensor past the cache.
PAST_THE_CACHE = {
    name: evolve(host(), cache_bytes=1, tuning=tuning)
    for name, tuning in {"generic": GENERIC, "zen3": ZEN3, "zen4": ZEN4}.items()
}


def random_machine(chooser, device):
    """A name and a processor. Without a cache, small tensors get the schedules of large ones."""
    others = {**RUNNABLE, **{f"{name}, no cache": each for name, each in PAST_THE_CACHE.items()}}
    if device != "cpu" or chooser.random() < 0.6:
        return "host", host()
    return chooser.choice(list(others.items()))


def forget_plans():
    for each in list(BY_KEY.values()):
        each._plans.clear()
        each._shortcuts.clear()
        each._renumbering = None


@contextlib.contextmanager
def planning_for(machine):
    forget_plans()
    try:
        with mock.patch.object(backend, "host", lambda: machine):
            yield
    finally:
        forget_plans()


def against_a_guard_page(array, at_end):
    """A copy of `array` that touches a page which no access survives."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for page in (0, mmap.PAGESIZE + size):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + page), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Fenced:
    """As `Guarded`, with a guard page in the place of the sentinels at one end."""

    def __init__(self, values, strides, at_end):
        dtype = dtype_of(values)
        reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, values.shape)]
        size = (sum(map(abs, reaches)) + 1) * dtype.itemsize + SENTINEL_BYTES
        below = -sum(reach for reach in reaches if reach < 0) * dtype.itemsize
        self._where = values.shape, strides, dtype, below + at_end * SENTINEL_BYTES
        self._image = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        self.initial = host_view(self._image, *self._where)
        self.initial[...] = values
        self._memory = against_a_guard_page(self._image, at_end)
        self.tensor = host_view(self._memory, *self._where)

    def read(self):
        image = self._memory.copy()
        host_view(image, *self._where)[...] = self.initial
        return self.tensor.copy(), np.array_equal(image, self._image)
