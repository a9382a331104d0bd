"""Reading where a user's tensor lies, without copying it or touching its data."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import BY_NAME
from aclnn.errors import brief, invalid, missing
from aclnn.layout import checked_layout
from aclnn.runtime.cuda.memory import DeviceArray, DeviceBuffer
from aclnn.runtime.intake.arrays import read_array
from aclnn.runtime.intake.cuda_arrays import has_interface, read_cuda_array, read_device_array
from aclnn.runtime.intake.dlpack import read_dlpack
from aclnn.runtime.intake.torch_tensors import read_torch, read_torch_subclass
from aclnn.runtime.tensor import Origin, Tensor, TensorSpec

Reader = Callable[[Any, str], Tensor]


def _read_spec(spec: TensorSpec, name: str) -> Tensor:
    layout = checked_layout(name, spec.shape, spec.strides, spec.dtype, spec.device)
    return Tensor(layout, 0, Origin.SPEC, spec, None, True)


# By exact type, for speed. torch's types join once it has been seen.
READERS: dict[type, Reader] = {
    np.ndarray: read_array,
    TensorSpec: _read_spec,
    DeviceArray: read_device_array,
    DeviceBuffer: read_device_array,
}


def reader_for(value: object) -> Reader | None:
    """None for what is no tensor of any kind."""
    kind = type(value)
    if kind in READERS:
        return READERS[kind]
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        READERS.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), read_torch))
        return READERS.get(kind, read_torch_subclass)
    if isinstance(value, np.ndarray):
        return read_array
    if isinstance(value, type):
        return None
    # DLPack first, as it can name bfloat16 and its device.
    if hasattr(value, "__dlpack__"):
        return read_dlpack
    return read_cuda_array if has_interface(value) else None


def read_tensor(value: object, name: str) -> Tensor:
    reader = READERS.get(type(value)) or reader_for(value)
    if reader is not None:
        return reader(value, name)
    if value is None:
        raise missing(name)
    kinds = (
        "a torch tensor, a NumPy array, a TensorSpec, or have DLPack or __cuda_array_interface__"
    )
    raise invalid(name, f"must be {kinds}", brief(value))


def read_buffer(value: Any, name: str) -> Tensor:
    """A tensor, or anything else with Python's buffer protocol."""
    if type(value) not in READERS and reader_for(value) is None:
        try:
            value = np.asarray(memoryview(value))
        except (TypeError, ValueError, BufferError):
            raise invalid(name, "must be a tensor or a writable buffer", brief(value)) from None
    plain = type(value) is np.ndarray and value.flags.forc and not value.dtype.hasobject
    if plain and (value.ndim != 1 or value.dtype.char != "B"):
        value = value.reshape(-1, order="A").view(np.uint8)  # its dtype does not matter
    elif READERS.get(type(value)) is read_torch and _is_foreign(value):
        value = value.detach().view(-1).view(sys.modules["torch"].uint8)
    return read_tensor(value, name)


def _is_foreign(tensor: Any) -> bool:
    """Whether a torch tensor is plain memory in a dtype that no operator takes."""
    if (
        tensor.dtype is sys.modules["torch"].uint8
        or str(tensor.dtype).removeprefix("torch.") in BY_NAME
    ):
        return False
    return bool(tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_quantized))
