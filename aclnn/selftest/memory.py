"""Tensors on any device, in a chosen layout, with sentinels in every byte around them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aclnn.dtypes import DType
from aclnn.layout import Shape, dense_strides
from aclnn.selftest.rows import Array

SENTINEL_BYTES = 1024
_ALIGNMENT = 256


class Placement(NamedTuple):
    """Both count elements. The tensor's lowest byte lies `shift` past an aligned address."""

    strides: Shape
    shift: int = 0


def _transposed(shape: Shape, position: int) -> Placement:
    # Every second tensor stays dense, or a kernel could reorder its loops and see only dense ones.
    return Placement(dense_strides(shape) if position % 2 else dense_strides(shape[::-1])[::-1])


def _channels_last(shape: Shape, position: int) -> Placement:
    """The third axis from the end, or else the first, varies fastest."""
    axis = max(len(shape) - 3, 0)
    strides = dense_strides((*shape[:axis], *shape[axis + 1 :], *shape[axis : axis + 1]))
    return Placement((*strides[:axis], *strides[-1:], *strides[axis:-1]))


def _sliced(shape: Shape, position: int) -> Placement:
    return Placement(dense_strides(tuple(extent + (extent > 1) for extent in shape)), 3 + position)


def _stepped(shape: Shape, position: int) -> Placement:
    return Placement(tuple((2 + position % 2) * stride for stride in dense_strides(shape)))


def _negative(shape: Shape, position: int) -> Placement:
    """Every axis backwards; for every second tensor, only the first."""
    pairs = enumerate(dense_strides(shape))
    return Placement(tuple(step if axis and position % 2 else -step for axis, step in pairs))


def _expanded(shape: Shape, position: int) -> Placement:
    """A zero stride on the first axis; for every second tensor, on the last."""
    repeated = len(shape) - 1 if position % 2 else 0
    pairs = enumerate(dense_strides(shape))
    return Placement(tuple(0 if axis == repeated else step for axis, step in pairs))


# Each takes a tensor's shape and its position among those of the call.
LAYOUTS: Mapping[str, Callable[[Shape, int], Placement]] = {
    "dense": lambda shape, position: Placement(dense_strides(shape)),
    "transposed": _transposed,
    "channels_last": _channels_last,
    "sliced": _sliced,
    "stepped": _stepped,
    "negative": _negative,
    "expanded": _expanded,
    "misaligned": lambda shape, position: Placement(dense_strides(shape), 1 + 2 * position),
}


def host_view(image: Array, shape: Shape, strides: Shape, dtype: DType, offset: int) -> Array:
    """Strides count elements, and the offset bytes."""
    in_bytes = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype.numpy, image.data, offset, in_bytes)


class HostBuffer:
    """CPU memory with the interface of the CUDA runtime's `DeviceBuffer`."""

    def __init__(self, size: int) -> None:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        self._bytes = memory[start : start + size]

    def upload(self, image: Array) -> None:
        self._bytes[:] = image

    def download(self) -> Array:
        return self._bytes.copy()

    def view(self, shape: Shape, strides: Shape, dtype: DType, byte_offset: int) -> Array:
        return host_view(self._bytes, shape, strides, dtype, byte_offset)


def allocate(size: int, device: str) -> Any:
    if device == "cpu":
        return HostBuffer(size)
    from aclnn.runtime.cuda.memory import DeviceBuffer  # a check of the CPU loads no CUDA code

    return DeviceBuffer(size, device)


class Guarded:
    """One tensor in an allocation of its own. The gaps between its elements are sentinels too."""

    def __init__(self, values: Array, dtype: DType, placement: Placement, device: str) -> None:
        strides, shift = placement
        reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, values.shape)]
        below = -sum(reach for reach in reaches if reach < 0)
        size = (shift + sum(map(abs, reaches)) + 1) * dtype.itemsize + 2 * SENTINEL_BYTES
        offset = SENTINEL_BYTES + (shift + below) * dtype.itemsize
        self._where = values.shape, strides, dtype, offset
        # Random, so that neither a stray write nor the use of a stray read goes unnoticed.
        self._image = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        # With a zero stride, this differs from `values`.
        self.initial = host_view(self._image, *self._where)
        self.initial[...] = values
        self._buffer = allocate(size, device)
        self._buffer.upload(self._image)
        self.tensor = self._buffer.view(*self._where)

    def read(self) -> tuple[Array, bool]:
        """The tensor's values now, and whether every byte outside them is as it was."""
        image = self._buffer.download()
        view = host_view(image, *self._where)
        values = view.copy()
        view[...] = self.initial
        return values, bool(np.array_equal(image, self._image))
