"""`pack`: a weight, copied once into the layout that the kernels read fastest."""

from __future__ import annotations

import math
import sys
from typing import Any, cast

import numpy as np
from attrs import field, frozen

from aclnn.api.base import tracer
from aclnn.api.formula import Formula
from aclnn.api.parameters import PackedLayout, Packing, Wrapper
from aclnn.dtypes import INT8, INT32, DTypeName, as_dtype
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.panels import Panels
from aclnn.layout import PANEL, Layout, Shape, checked_layout
from aclnn.runtime.cuda.memory import DeviceArray, DeviceBuffer
from aclnn.runtime.intake import read_tensor, torch_tensors
from aclnn.runtime.intake.arrays import address_of, array_maker
from aclnn.runtime.prepared import Wrapped
from aclnn.runtime.shortcuts import look_inside
from aclnn.runtime.tensor import Origin, Tensor, TensorSpec

_SHAPES = {
    "matmul": ((2, 3), "[K, N] or [E, K, N]"),
    "convolution": ((3, 4, 5), "[Cout, C / groups] and 1 to 3 axes of a kernel"),
}
_LINE_BYTES = 64


@frozen(init=False, eq=False, repr=False)
class Packed(Wrapper):
    """An immutable copy of a weight, which `aclnn.pack` makes. It goes wherever the weight goes."""

    dtype: Any
    shape: Shape
    kind: str
    _panels: Panels | None = field(alias="_panels")
    _storage: Any = field(alias="_storage")
    _plain: Layout = field(alias="_plain")  # of what `unpack` gives
    _origin: Origin = field(alias="_origin")
    _address: int = field(alias="_address")  # of the storage, or 0 if that has no memory

    def __init__(self, *_: object, **__: object) -> None:
        raise invalid("Packed", "is made by `aclnn.pack(tensor)`", "a call of the class")

    @property
    def nbytes(self) -> int:
        """What the copy takes, which is the weight's own size and a little padding."""
        return math.prod(self._storage.shape) * self._plain.dtype.itemsize

    def __repr__(self) -> str:
        return f"<Packed {self.kind} weight, {self._plain}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The layout is this release's own affair, so a pickle holds the plain values."""
        plain = self.unpack()
        if not isinstance(plain, DeviceArray):
            return pack, (plain, self.kind)
        assert plain.base is not None
        shape, strides, dtype, device, *_ = plain.layout
        return _pack_bytes, (plain.base.download(), shape, strides, str(dtype), device, self.kind)

    def __deepcopy__(self, memo: object) -> Packed:
        return self

    def unpack(self) -> Any:
        """A new tensor with the weight's values: torch's if the weight was, or else an array."""
        out = _allocated(self._plain, self._origin)
        if self._origin is not Origin.SPEC:
            _UNPACK(self._storage, self._panels and tuple(self._panels), self.shape, out=out)
        return out

    def _token(self, name: str, tensors: list[Tensor]) -> PackedLayout:
        tensors.append(Wrapped(read_tensor(self._storage, name), self))
        return PackedLayout(tensors[-1].layout, Packing(self.kind, self.shape, self._panels))


# These decide its panels.
look_inside(Packed, ("_storage", "shape", "kind"))


def pack(tensor: Any, kind: str = "matmul") -> Packed:
    """A copy of a weight for `matmul` and the other products, or for `"convolution"`.

    It serves any number of rows and any executor, on the tensor's own device, and gets no gradient.
    """
    if not isinstance(kind, str) or kind not in _SHAPES:
        raise invalid("kind", "must be 'matmul' or 'convolution'", brief(kind))
    if tracer.get() is not None:
        rule = "must be packed outside a composed function, and passed to it as an argument"
        raise invalid("tensor", rule, "a call inside one")
    source = read_tensor(tensor, "tensor")
    layout, origin = source.layout, source.origin
    _check_weight(source, kind)
    panels = _panels(layout, kind)
    shape = panels.stored_shape(layout.shape) if panels else layout.shape
    stored = checked_layout(
        "tensor", shape, _stored_strides(layout, kind), layout.dtype, layout.device
    )
    on_host = layout.device == "cpu" and origin is not Origin.SPEC
    storage = _aligned(stored) if on_host else _allocated(stored, origin)
    if origin is not Origin.SPEC:
        _PACK(tensor, panels and tuple(panels), out=storage)
    if on_host:
        storage.flags.writeable = False
    # The order of its axes says how int4 lie in an int32, so that must survive a pickle.
    strides = _by_columns(layout.shape) if _has_int4_along_depth(layout) else None
    plain = checked_layout("tensor", layout.shape, strides, layout.dtype, layout.device)
    dtype = tensor.dtype if origin in (Origin.TORCH, Origin.NUMPY) else DTypeName(layout.dtype)
    address = read_tensor(storage, "tensor").address
    packed: Any = object.__new__(Packed)
    packed.__attrs_init__(dtype, layout.shape, kind, panels, storage, plain, origin, address)
    return cast(Packed, packed)


def _pack_bytes(
    data: Any, shape: Shape, strides: Shape, dtype: str, device: str, kind: str
) -> Packed:
    """From the pickle of a weight that was on a GPU, and was not torch's."""
    memory = DeviceBuffer(data.nbytes, device)
    memory.upload(data)
    return pack(memory.view(shape, strides, as_dtype(dtype)), kind)


def _check_weight(tensor: Tensor, kind: str) -> None:
    (ranks, shapes), (shape, _, dtype, *_) = _SHAPES[kind], tensor.layout
    if len(shape) not in ranks:
        raise invalid("tensor", f"must be {shapes} for {kind}", f"shape {list(shape)}")
    if not (dtype.is_float or (kind == "matmul" and dtype in (INT8, INT32))):
        more = ", int8, or int32 that hold int4" * (kind == "matmul")
        raise invalid("tensor", f"must hold floats{more}", dtype)
    if tensor.origin is Origin.TORCH and torch_tensors.needs_gradient(tensor.owner):
        rule = "must not need a gradient, as a packed weight gets none: detach it, or use no_grad"
        raise invalid("tensor", rule, "one that does")


def _has_int4_along_depth(layout: Layout) -> bool:
    return layout.dtype is INT32 and layout.strides[-2] == 1 != layout.strides[-1]


def _by_columns(shape: Shape) -> Shape:
    """The strides of dense matrices whose columns are contiguous."""
    *batch, rows, columns = shape
    return *(rows * columns,) * len(batch), 1, rows


def _stored_strides(layout: Layout, kind: str) -> Shape | None:
    """On a GPU each sum's weights lie together, so that a warp reads whole cache lines of them."""
    holds_int4_along_columns = layout.dtype is INT32 and not _has_int4_along_depth(layout)
    by_columns = kind == "matmul" and layout.device.startswith("cuda") and 0 not in layout.shape
    return _by_columns(layout.shape) if by_columns and not holds_int4_along_columns else None


def _panels(layout: Layout, kind: str) -> Panels | None:
    """None for a plain dense copy, which suits cuBLAS, and the unrolled depthwise kernels."""
    rank = len(layout.shape)
    if layout.device.startswith("cuda") or 0 in layout.shape:
        return None
    if kind == "convolution":
        # With the channels last, each tap is one run of a channels-last map.
        return Panels(0, PANEL, (), (*range(2, rank), 1)) if layout.shape[1] > 1 else None
    holds_int4_along_columns = layout.dtype is INT32 and not _has_int4_along_depth(layout)
    width = PANEL // 8 if holds_int4_along_columns else PANEL
    return Panels(rank - 1, width, tuple(range(rank - 2)), (rank - 2,))


def _aligned(layout: Layout) -> Any:
    """An array on the host that starts a cache line, so that each row of a panel fills one."""
    memory = np.empty(layout.high + _LINE_BYTES, np.uint8)
    start = -address_of(memory) % _LINE_BYTES
    return memory[start : start + layout.high].view(layout.dtype.numpy).reshape(layout.shape)


def _allocated(layout: Layout, origin: Origin) -> Any:
    if origin is Origin.SPEC:
        device = "cpu" if layout.device == "meta" else layout.device
        return TensorSpec(layout.shape, layout.dtype, layout.strides, device)
    if origin is Origin.TORCH:
        # An inference tensor could not be used outside that mode, as a weight must be.
        with sys.modules["torch"].inference_mode(False):
            return torch_tensors.allocator(layout)().owner
    if layout.device == "cpu":
        return array_maker(layout)()
    memory = DeviceBuffer(layout.high, layout.device)
    return DeviceArray(layout, memory.address, memory)


def _packed(x: Value, panels: tuple[Any, ...] | None) -> Value:
    return Panels(*panels).packed(x) if panels else x


def _unpacked(x: Value, panels: tuple[Any, ...] | None, shape: Shape) -> Value:
    return Panels(*panels).unpacked(x, shape) if panels else x


_PACK = Formula("pack", _packed)
_UNPACK = Formula("unpack", _unpacked)
