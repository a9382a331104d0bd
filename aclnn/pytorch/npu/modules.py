"""The stand-in `torch_npu` and its `torch.npu`, made at run time so that no file has that name."""

from __future__ import annotations

import functools
import importlib.machinery
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from aclnn.pytorch.npu import autocast, devices, generators, operators, queries, simulation, streams
from aclnn.pytorch.npu.devices import NAME
from aclnn.pytorch.npu.transfer import transfer_to_npu

_TRANSFER = "torch_npu.contrib.transfer_to_npu"
_TENSOR_TYPES = "Float Double Half BFloat16 Long Int Short Char Byte Bool"


def _taken(owner: object, names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names.split()}


def _lacking(module: str, name: str) -> Any:
    raise AttributeError(f"{module}.{name} is not in aclnn's stand-in for torch_npu")


def _module(
    name: str, contents: Mapping[str, Any], others: Callable[[str, str], Any] = _lacking
) -> types.ModuleType:
    """transformers and accelerate look for a `__spec__`."""
    module = types.ModuleType(name, "A part of aclnn's stand-in for torch_npu.")
    vars(module).update(
        contents,
        __all__=[each for each in contents if not each.startswith("_")],
        __getattr__=functools.partial(others, name),
        __spec__=importlib.machinery.ModuleSpec(name, None, is_package=True),
        __path__=[],
    )
    sys.modules[name] = module
    return module


def _raises_when_called(module: str, name: str) -> Any:
    """Libraries import these at the top of a file, whether or not they will call them."""
    if not name.lower().startswith(("npu", "_npu_")) or name == "npu":
        return _lacking(module, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        raise simulation.not_simulated(f"{module}.{name}")

    function.__name__ = function.__qualname__ = name
    return function


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _TensorType(type):
    """Such as `torch.npu.HalfTensor`. `Tensor.type` goes by the name of the class."""

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return getattr(torch, cls.__name__.rpartition(".")[2])(*args).to(devices.resolved(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.__name__


def _set_option(option: Mapping[str, Any]) -> None:
    report = simulation.current().report
    for key in option:
        report._note(f"The option {key} of `torch.npu.set_option` had no effect.")


def _in_npu(module: str, name: str) -> Any:
    return generators.defaults() if name == "default_generators" else _lacking(module, name)


def npu_module() -> types.ModuleType:
    random = _taken(
        generators,
        "manual_seed manual_seed_all seed seed_all initial_seed get_rng_state set_rng_state "
        "get_rng_state_all set_rng_state_all",
    )
    memory = {
        **_taken(queries, "memory_allocated max_memory_allocated reset_peak_memory_stats"),
        **_taken(queries, "mem_get_info memory_stats memory_summary"),
        **dict.fromkeys(("memory_reserved", "memory_cached"), queries.memory_allocated),
        **dict.fromkeys(("max_memory_reserved", "max_memory_cached"), queries.max_memory_allocated),
        "reset_max_memory_allocated": queries.reset_peak_memory_stats,
        "reset_max_memory_cached": queries.reset_peak_memory_stats,
        **dict.fromkeys(("empty_cache", "reset_accumulated_memory_stats"), _nothing),
        "set_per_process_memory_fraction": _nothing,
    }
    amp = _taken(autocast, "autocast GradScaler custom_fwd custom_bwd")
    contents = {
        **random,
        **memory,
        **_taken(devices, "device_count current_device set_device device device_of"),
        **_taken(streams, "Stream Event stream current_stream default_stream set_stream"),
        **_taken(queries, "is_available get_device_name get_device_properties is_bf16_supported"),
        **_taken(queries, "get_amp_supported_dtype set_compile_mode is_jit_compile_false"),
        **{
            f"{kind}Tensor": _TensorType(f"torch.npu.{kind}Tensor", (), {})
            for kind in _TENSOR_TYPES.split()
        },
        "synchronize": streams.synchronize,
        "init": _nothing,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "_is_in_bad_fork": lambda: False,
        "is_autocast_enabled": functools.partial(torch.is_autocast_enabled, NAME),
        "get_autocast_dtype": functools.partial(torch.get_autocast_dtype, NAME),
        "set_option": _set_option,
        "matmul": queries.Hf32Flag("matmul", default=False),
        "conv": queries.Hf32Flag("conv", default=True),
        "config": types.SimpleNamespace(allow_internal_format=False),
    }
    for name, part in (("random", random), ("memory", memory), ("amp", amp)):
        contents[name] = sys.modules[f"torch.npu.{name}"] = _module(f"torch_npu.npu.{name}", part)
    return _module("torch_npu.npu", contents, _in_npu)


def add_torch_npu(npu: types.ModuleType) -> None:
    ops = {name: getattr(operators, name) for name in operators.__all__}
    contents = {
        **ops,
        "npu": npu,
        "contrib": _module("torch_npu.contrib", {}),
        "optim": _module("torch_npu.optim", {}, _raises_when_called),
        "__version__": f"{torch.__version__.partition('+')[0]}+aclnn.simulated",
    }
    _module("torch_npu", contents, _raises_when_called)
    vars(torch.ops.npu).update(ops)
    sys.meta_path.insert(0, _TransferImporter(npu))


class _TransferImporter:
    """That module acts when it is imported, so it cannot wait in `sys.modules` as the others do."""

    def __init__(self, npu: types.ModuleType) -> None:
        self._npu = npu

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name == _TRANSFER else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        transfer_to_npu(self._npu)
