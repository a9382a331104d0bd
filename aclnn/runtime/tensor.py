"""The library's own record of a user's tensor, and the tensor that has no memory."""

from __future__ import annotations

import enum
import operator
import re
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from aclnn.dtypes import DType, as_dtype
from aclnn.errors import brief, invalid
from aclnn.layout import MAX_RANK, Layout, Shape, checked_layout


class Origin(enum.Enum):
    TORCH = "torch"
    NUMPY = "numpy"
    DLPACK = "dlpack"
    CUDA_ARRAY = "__cuda_array_interface__"
    SPEC = "spec"  # a TensorSpec or a meta tensor


class Tensor:
    """`owner` is the user's object. `state` is whatever else its kind of intake must remember."""

    __slots__ = ("address", "layout", "origin", "owner", "state", "writable")

    def __init__(
        self, layout: Layout, address: int, origin: Origin, owner: Any, state: Any, writable: bool
    ) -> None:
        self.layout = layout
        self.address = address
        self.origin = origin
        self.owner = owner
        self.state = state
        self.writable = writable


@frozen(init=False)
class TensorSpec:
    """A tensor without memory, to plan with. Strides are in elements, and dense by default."""

    shape: Shape
    dtype: DType
    strides: Shape
    device: str

    def __init__(
        self,
        shape: Iterable[int] | int,
        dtype: object,
        strides: Iterable[int] | None = None,
        device: object = "cpu",
    ) -> None:
        extents = _integers("shape", shape)
        steps = None if strides is None else _integers("strides", strides)
        if steps is not None and len(steps) != len(extents):
            raise invalid("strides", f"must have one entry for each of {len(extents)} axes", steps)
        layout = checked_layout("shape", extents, steps, as_dtype(dtype), device_name(device))
        self.__attrs_init__(extents, layout.dtype, steps or layout.strides, layout.device)


def _integers(argument: str, values: Any) -> Shape:
    try:
        items = [values] if isinstance(values, int) else values
        integers = tuple(operator.index(item) for item, _ in zip(items, range(MAX_RANK + 1)))
    except TypeError:
        raise invalid(argument, "must be a sequence of integers", brief(values)) from None
    if any(abs(integer) >= 1 << 63 for integer in integers):
        raise invalid(argument, "must hold 64-bit integers", brief(values))
    return integers


def device_name(device: object, argument: str = "device") -> str:
    """ "cpu" or "cuda:N", from a string or a torch device."""
    named = isinstance(device, str) or type(device).__name__ == "device"
    match = (
        re.fullmatch(r"cpu(?::0)?|cuda(?::([0-9]{1,4}))?", str(device).lower()) if named else None
    )
    if match is None:
        received = brief(str(device) if named else device)
        raise invalid(
            argument, "must be on the CPU ('cpu') or on CUDA ('cuda', 'cuda:N')", received
        )
    return "cpu" if match[0].startswith("cpu") else f"cuda:{int(match[1] or 0)}"
