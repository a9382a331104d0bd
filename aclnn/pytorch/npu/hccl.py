"""The `hccl` process group: gloo's collectives, on the host memory of the device's tensors."""

from __future__ import annotations

import functools
import warnings
import weakref
from typing import Any

import torch
import torch.distributed as distributed

from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.checker.describing import bind
from aclnn.pytorch.npu import simulation
from aclnn.pytorch.npu.devices import HOST, NAME
from aclnn.pytorch.npu.kernels import KEY, mapped, overload_named
from aclnn.pytorch.npu.memory import Aliases, host_side

# Both sides may post these before either waits, so they must not block.
_POINT_TO_POINT = ("c10d::send", "c10d::recv_", "c10d::recv_any_source_")
# These go by the number of elements, where gloo would cut along the first axis.
_FLAT = ("c10d::_allgather_base_", "c10d::_reduce_scatter_base_")
_NOTE = "Collectives ran over gloo. Which dtypes and reductions HCCL takes was not checked."

# An hccl group takes no host tensors. Each has a twin that does, with the same gloo inside.
_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def register(c10d: Any) -> None:
    if not (distributed.is_available() and distributed.is_gloo_available()):
        return
    distributed.Backend.register_backend("hccl", _backend, devices=[NAME])
    distributed.is_hccl_available = lambda: True
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        for name in torch._C._dispatch_get_all_op_names():
            has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
            if name.startswith("c10d::") and has_kernel(name, KEY):
                c10d.impl(name, functools.partial(_collective, name), KEY, allow_override=True)


def _backend(store: Any, rank: int, size: int, timeout: Any) -> Any:
    return distributed.ProcessGroupGloo(store, rank, size, timeout)


def _twin(group: Any) -> Any:
    if group not in _twins:
        gloo, kind = group._get_backend(torch.device(NAME)), group.BackendType.GLOO
        twin = distributed.ProcessGroup(distributed.HashStore(), group.rank(), group.size())
        twin._register_backend(HOST, kind, gloo)
        twin._set_default_backend(kind)
        _twins[group] = twin
    return _twins[group]


@host_side
def _collective(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op, aliases = overload_named(name), Aliases()
    given = bind(op, args, kwargs)
    tensors = [each for each in leaves(args) if isinstance(each, torch.Tensor)]
    for stray in (each for each in tensors if each.device.type != NAME):
        raise RuntimeError(f"hccl takes only tensors on the npu; got one on {stray.device}")
    group = given["process_group"]
    twin = _twin(distributed.ProcessGroup.unbox(group)).boxed()
    simulation.current().report._note(_NOTE)

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return aliases.on_host(value).view(-1) if name in _FLAT else aliases.on_host(value)
        return twin if value is group else value

    def to_device(value: Any) -> Any:
        is_tensor = isinstance(value, torch.Tensor)
        return aliases.on_device(value, tensors[0].device) if is_tensor else value

    result = op(*mapped(to_host, args), **kwargs)
    if name in _POINT_TO_POINT:
        return result
    *outputs, work = result if isinstance(result, tuple) else (result,)
    distributed.Work.unbox(work).wait()
    outputs = [args[0]] if name in _FLAT else mapped(to_device, outputs)
    # DistributedDataParallel takes its gradients from the future, and they must be on the device.
    future = torch.futures.Future()
    future.set_result(list(leaves(outputs or args[0])))
    finished = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return (*outputs, finished) if outputs else finished
