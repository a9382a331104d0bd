"""Device tensors are plain tensors whose storage points into a host storage, and keeps it alive."""

from __future__ import annotations

import ctypes
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from aclnn.pytorch.npu.devices import HOST

_ATEN = torch.ops.aten
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# torch_npu's allocator hands out multiples of this many bytes.
_GRAIN = 512
_EXTENSION_DEVICE = 12  # DLPack's kDLExtDev, which torch imports as its one extra device
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DlpackHead(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("index", ctypes.c_int32))


class Usage:
    """The bytes that one device's tensors hold."""

    def __init__(self) -> None:
        self.current = self.peak = 0


USAGE: defaultdict[int, Usage] = defaultdict(Usage)


class Block:
    """One allocation on a device."""

    _size = 0  # the bytes that are counted, also if Ctrl-C stops `__init__`

    def __init__(self, host: Any, device: Any, *, counted: bool = True) -> None:
        self.host = host
        self.device = device
        self._usage = USAGE[device.index] if counted else Usage()

    def storage(self) -> Any:
        """A device storage over the host's as it is now."""
        size = self.host.nbytes()
        rounded = -(-size // _GRAIN) * _GRAIN
        self._usage.current += rounded - self._size
        self._usage.peak = max(self._usage.peak, self._usage.current)
        self._size = rounded
        address = self.host.data_ptr()
        storage = torch._C._construct_storage_from_data_pointer(address, self.device, size)
        storage._aclnn_block = self
        return storage

    def renewed(self, storage: Any) -> Any:
        """After the host's was resized, and so moved. Older releases of torch need a new one."""
        fresh = self.storage()
        if not hasattr(storage, "_swap_data_ptr_"):
            return fresh
        # Of two storages that swap, one must be empty.
        storage._swap_data_ptr_(torch._C._construct_storage_from_data_pointer(0, self.device, 0))
        storage._swap_data_ptr_(fresh)
        return storage

    def __del__(self) -> None:
        if self._size:
            self._usage.current -= self._size


def block_of(storage: Any) -> Block:
    block: Block | None = getattr(storage, "_aclnn_block", None)
    if block is None:
        # A slice of a storage, or one that came back through DLPack.
        address, size = storage.data_ptr(), storage.nbytes()
        host = torch._C._construct_storage_from_data_pointer(address, HOST, size)
        host._aclnn_owner = storage
        block = Block(host, storage.device, counted=False)
    return block


def host_side(function: Callable[..., Any]) -> Callable[..., Any]:
    """What the function runs is the device's own work, which no mode and no autocast may see.

    A context manager in Python that Ctrl-C stopped would restore the thread's state too late.
    """

    @functools.wraps(function)
    def unseen(*args: Any, **kwargs: Any) -> Any:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
        ):
            return function(*args, **kwargs)

    return unseen


def is_tracing() -> bool:
    """Whether ops give fake tensors, as they do in a check."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _copy_flags(tensor: Any, model: Any) -> Any:
    if model.is_conj():
        torch._C._set_conj(tensor, True)
    if model.is_neg():
        torch._C._set_neg(tensor, True)
    return tensor


def _blank(dtype: Any, device: Any) -> Any:
    """Only DLPack lets Python make a tensor on a device of its own choice."""
    capsule = torch._C._to_dlpack(torch.empty(0, dtype=torch.uint8, device=HOST))
    head = _DlpackHead.from_address(_capsule_address(capsule, b"dltensor"))
    head.kind, head.index = _EXTENSION_DEVICE, device.index
    return _ATEN.view.dtype.redispatch(CPU_KEYS, torch._C._from_dlpack(capsule), dtype)


def _point(tensor: Any, storage: Any, model: Any) -> None:
    """The CPU's kernel only touches metadata, as the storage is large enough."""
    layout = model.storage_offset(), model.shape, model.stride()
    _ATEN.set_.source_Storage_storage_offset.redispatch(CPU_KEYS, tensor, storage, *layout)


class Aliases:
    """The host's view of one call's tensors, and the way back. Use it under `host_side`."""

    def __init__(self) -> None:
        self._storages: dict[int, tuple[Any, Block]] = {}  # by the identity of the host's
        self._originals: dict[int, tuple[Any, Any]] = {}  # by that of the alias, which it holds

    def host_storage(self, storage: Any) -> Any:
        block = block_of(storage)
        self._storages[block.host._cdata] = storage, block
        return block.host

    def on_host(self, tensor: Any) -> Any:
        storage = self.host_storage(tensor.untyped_storage())
        alias = torch.empty(0, dtype=tensor.dtype, device=HOST)
        alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        self._originals[id(alias)] = alias, tensor
        return _copy_flags(alias, tensor)

    def on_device(self, result: Any, device: Any) -> Any:
        """It takes over the result's memory, which is new or is that of an alias."""
        if id(result) in self._originals:
            return self._originals[id(result)][1]
        if result._is_zerotensor():
            result = torch.zeros(result.shape, dtype=result.dtype, device=HOST)
        storage = self._device_storage(result, device)
        tensor = _blank(result.dtype, storage.device)
        _point(tensor, storage, result)
        return _copy_flags(tensor, result)

    def follow(self, alias: Any) -> None:
        """A kernel may have resized an alias that it wrote, or given it other memory."""
        if id(alias) in self._originals:
            tensor = self._originals[id(alias)][1]
            _point(tensor, self._device_storage(alias, tensor.device), alias)

    def _device_storage(self, tensor: Any, device: Any) -> Any:
        host = tensor.untyped_storage()
        storage, block = self._storages.get(host._cdata) or (None, Block(host, device))
        if storage is None or storage.nbytes() != host.nbytes():
            storage = block.storage() if storage is None else block.renewed(storage)
            self._storages[host._cdata] = storage, block
        return storage
