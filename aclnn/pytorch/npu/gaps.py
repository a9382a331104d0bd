"""What PyTorch does not yet let a Python back end supply, and is therefore patched in."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from aclnn.pytorch.npu import devices, generators, guard, pinning, queries, simulation, streams
from aclnn.pytorch.npu.devices import HOST, NAME
from aclnn.pytorch.npu.memory import block_of


def fill() -> None:
    torch.Generator = generators.Generator
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.npu)
    _allocate_storages()
    _keep_backward_on_its_thread()
    _print_from_the_host()
    _serve_torch_accelerator()
    _run_compiled_code_as_written()


def _run_compiled_code_as_written() -> None:
    """No compiler knows the device, and Dynamo would trace into its kernels."""
    compile = torch.compile

    @functools.wraps(compile)
    def as_written(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")
        simulation.current().report._note("What `torch.compile` was given ran as written.")
        return compile(*args, **kwargs)

    torch.compile = as_written
    # Importing Dynamo takes seconds, and until then nothing can have been compiled.
    if "torch._dynamo" in sys.modules:
        torch.compiler.set_stance("force_eager")


def _allocate_storages() -> None:
    """The device has no allocator in C++, and torch would call a null pointer."""
    base = torch._C.StorageBase

    def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != NAME:
            return base.__new__(cls, *args, **kwargs)
        host = base.__new__(cls, *args, **{**kwargs, "device": HOST})
        data = torch.empty(0, dtype=torch.uint8, device=HOST).set_(host)
        return data.to(devices.resolved(device)).untyped_storage()

    def new(storage: Any) -> Any:
        on_device = storage.device.type == NAME
        return torch.UntypedStorage(device=storage.device) if on_device else base.new(storage)

    def resize(storage: Any, size: int) -> Any:
        if storage.device.type != NAME:
            return base.resize_(storage, size)
        base.resize_((block := block_of(storage)).host, size)
        return block.renewed(storage)

    torch.UntypedStorage.__new__ = staticmethod(construct)
    torch.UntypedStorage.new = new
    if hasattr(base, "_swap_data_ptr_"):
        torch.UntypedStorage.resize_ = resize


def _keep_backward_on_its_thread() -> None:
    """The engine has a thread for one device only, and that would not know the ambient profile."""
    run = torch.autograd._engine_run_backward

    @functools.wraps(run)
    def run_here(*args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False), pinning.allocations_served():
            try:
                return run(*args, **kwargs)
            except SystemError:  # for a failure without an exception
                if not guard.has_set_aside():
                    raise
        guard.raise_what_was_set_aside()

    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = run_here


def _print_from_the_host() -> None:
    """Choosing a format takes a dozen ops, some in float64, which are no part of the program."""
    spell = torch._tensor_str._tensor_str

    @functools.wraps(spell)
    def from_host(tensor: Any, indent: int) -> Any:
        return spell(tensor.detach().to(HOST) if tensor.device.type == NAME else tensor, indent)

    torch._tensor_str._tensor_str = from_host


def _serve_torch_accelerator() -> None:
    replacements = {
        "current_device_index": devices.current_device,
        "set_device_index": devices.set_device,
        "device_index": devices.device,
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "synchronize": streams.synchronize,
        "empty_cache": lambda: None,
        "get_memory_info": queries.mem_get_info,
        "memory_stats": queries.memory_stats,
        "reset_peak_memory_stats": queries.reset_peak_memory_stats,
        **dict.fromkeys(("memory_allocated", "memory_reserved"), queries.memory_allocated),
        **dict.fromkeys(
            ("max_memory_allocated", "max_memory_reserved"), queries.max_memory_allocated
        ),
    }
    vars(torch.accelerator).update(replacements)
    vars(torch.accelerator.memory).update(
        {
            name: each
            for name, each in replacements.items()
            if name in vars(torch.accelerator.memory)
        }
    )
