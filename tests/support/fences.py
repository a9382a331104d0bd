"""Tensors beside guard pages, so that even a stray read ends the process."""

import ctypes
import mmap
import zlib
from unittest import mock

import numpy as np

import aclnn
import aclnn.api.packed
from aclnn.selftest.memory import LAYOUTS, SENTINEL_BYTES, Guarded, host_view
from aclnn.selftest.rows import dtype_of
from tests.support.calling import read

_LIBC = ctypes.CDLL(None)
# A zero stride would change an input's values, and is no layout for an output.
LAYOUT_CHOICES = ["dense"] * 6 + [name for name in LAYOUTS if name != "expanded"]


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


def place(values, device, layout="dense"):
    """The stand-in driver checks every address itself. The values choose the guard page's end."""
    placement = LAYOUTS[layout](values.shape, 0)
    if device != "cpu":
        return Guarded(values, dtype_of(values), placement, device)
    return Fenced(values, placement.strides, at_end=zlib.crc32(values.tobytes()) % 2)


def packed(tensor, kind="matmul"):
    """`aclnn.pack`, into memory that ends at a guard page if its alignment allows."""

    def fenced(layout):
        empty = np.empty(layout.shape, layout.dtype.numpy)
        return against_a_guard_page(empty, at_end=empty.nbytes % 64 == 0)

    with mock.patch.object(aclnn.api.packed, "_aligned", fenced):
        return aclnn.pack(tensor, kind)


def run_with_fenced_workspace(operator, executor, device):
    """All ones is NaN in every float type."""
    workspace = place(np.full(executor.workspace_size, 0xFF, np.uint8), device, "misaligned")
    operator.run(workspace.tensor if executor.workspace_size else None, executor)
    read(workspace)
