"""`torch_npu.contrib.transfer_to_npu`, whose import sends a program for CUDA to the npu."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.utils._device

from aclnn.pytorch.npu import generators
from aclnn.pytorch.npu.devices import NAME

_FUNCTIONS = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye full
    full_like hamming_window hann_window kaiser_window linspace load logspace normal ones ones_like
    rand rand_like randint randint_like randn randn_like randperm scalar_tensor set_default_device
    tensor tril_indices triu_indices zeros zeros_like
"""
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros to"
_CUDA = re.compile(r"cuda(:\d+)?")


def _device(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device(NAME, value.index)
    is_name = isinstance(value, str) and _CUDA.fullmatch(value)
    return value.replace("cuda", NAME) if is_name else value


def _backend(value: Any) -> Any:
    if isinstance(value, str) and "nccl" in value and "://" not in value:
        return value.replace("nccl", "hccl").replace("cuda", NAME)
    return _device(value)


def _renaming(function: Any, rename: Callable[[Any], Any] = _device) -> Any:
    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        return function(*map(rename, args), **{key: rename(x) for key, x in kwargs.items()})

    return renamed


def _rename_in(owner: Any, names: str, rename: Callable[[Any], Any] = _device) -> None:
    for name in names.split():
        setattr(owner, name, _renaming(getattr(owner, name), rename))


def transfer_to_npu(npu: ModuleType) -> None:
    # `with torch.device(...)` knows these functions by identity, and remembers them from here on.
    torch.utils._device._device_constructors()
    _rename_in(torch, _FUNCTIONS)
    _rename_in(torch.Tensor, _METHODS)
    _rename_in(torch.nn.Module, "to to_empty")
    for kind in (torch.amp.autocast, torch.amp.GradScaler, torch.utils._device.DeviceContext):
        _rename_in(kind, "__init__")
    _rename_in(generators.Generator, "__new__")
    _rename_in(npu.device, "__init__")
    if torch.distributed.is_available():
        _rename_in(torch.distributed, "init_process_group new_group", _backend)
        torch.distributed.is_nccl_available = torch.distributed.is_hccl_available

    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = _renaming(owner.npu)
    torch.Tensor.is_cuda = torch.Tensor.is_npu
    for name, value in vars(npu).items():
        if not name.startswith("_") and hasattr(torch.cuda, name):
            if isinstance(value, ModuleType):
                vars(getattr(torch.cuda, name)).update({x: vars(value)[x] for x in value.__all__})
            else:
                setattr(torch.cuda, name, value if isinstance(value, type) else _renaming(value))
