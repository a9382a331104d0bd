"""Pinned memory. Any host memory will do for this device, so it is ordinary memory with a mark."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from aclnn.pytorch.npu.devices import HOST

# PyTorch leaves this key unused. It reaches one thread's allocations, and no other op.
_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)


def register(aten: Any, others: Any) -> None:
    aten.impl("_pin_memory", _pinned_copy, "CPU")
    aten.impl("is_pinned", _is_pinned, "CPU")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for op in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        aten.impl(op, functools.partial(_allocate, op), _KEY_NAME)


def allocations_served() -> Any:
    """For a backward pass, in which DistributedDataParallel asks C++ for pinned memory."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return contextlib.nullcontext()
    return torch._C._IncludeDispatchKeyGuard(_KEY)


def _marked(tensor: Any) -> Any:
    tensor.untyped_storage()._aclnn_pinned = True
    return tensor


def _is_pinned(tensor: Any, device: Any = None) -> bool:
    return hasattr(tensor.untyped_storage(), "_aclnn_pinned")


def _pinned_copy(tensor: Any, device: Any = None) -> Any:
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=HOST)
    return _marked(copy).copy_(tensor)


def _allocate(op: Any, /, *args: Any, pin_memory: bool | None = None, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        tensor = op(*args, **kwargs)
    return _marked(tensor) if pin_memory else tensor
