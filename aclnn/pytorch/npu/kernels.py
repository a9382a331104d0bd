"""The device's kernels. Each judges its op, and computes it with the CPU's on the same memory.

Every op that a dispatch mode would see gets one, so the judge hears of the calls that it would in a
check. So do the composite ops that torch_npu takes whole.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from aclnn.pytorch.checker import overrides
from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.checker.describing import bind, is_composite, is_free, op_name
from aclnn.pytorch.checker.judging import Judge
from aclnn.pytorch.npu import generators, numerics, placement, simulation
from aclnn.pytorch.npu.devices import HOST, NAME
from aclnn.pytorch.npu.memory import CPU_KEYS, Aliases, host_side, is_tracing

KEY, AUTOGRAD_KEY = "PrivateUse1", "AutogradPrivateUse1"
# On any other device than the CPU, PyTorch decomposes these into kernels that the CPU lacks.
_DECOMPOSED_ON_HOST = "lstm", "gru", "lstm_cell", "scaled_dot_product_attention"
# They serve any device. A result that has been through Python can no longer become a Parameter.
_LEFT_ALONE = ("aten::detach", "aten::alias")
# For an op, which of its results stays on the host.
_HOST_RESULTS = {"_pack_padded_sequence": 1}
# Nothing is pending on a stream, and memory on a device is never pinned.
_CONSTANTS = {"aten::record_stream": None, "aten::is_pinned": False}


def register(aten: Any, others: Any) -> None:
    """`aten` is a library for that namespace, and `others` one for all namespaces."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_all_op_names():
        is_whole = not has_kernel(name, "CompositeImplicitAutograd") or has_kernel(name, "CPU")
        if name in _CONSTANTS:
            aten.impl(name, functools.partial(_constant, _CONSTANTS[name]), KEY)
        elif name.startswith("aten::") and is_whole and name not in _LEFT_ALONE:
            aten.impl(name, functools.partial(_named_kernel, name), KEY)
    others.fallback(_kernel, KEY)
    for op in overrides.WHOLE:
        # Under inference_mode a composite op skips autograd's key, and arrives at the device's.
        for key in (AUTOGRAD_KEY, KEY) if is_composite(op) else (AUTOGRAD_KEY,):
            aten.impl(op, functools.partial(_whole_kernel, op), key)
    for key in (KEY, AUTOGRAD_KEY):
        aten.impl("_has_compatible_shallow_copy_type", _may_swap_data, key)


def _constant(value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return value


def _may_swap_data(first: Any, second: Any) -> bool:
    """As in torch_npu, `module.npu()` keeps each Parameter, and so tied weights stay tied."""
    return all(
        each.layout is torch.strided
        and each.device.type in ("cpu", NAME)
        and not (each.is_quantized or each.is_nested)
        for each in (first, second)
    ) and _is_wrapper(first) == _is_wrapper(second)


def _is_wrapper(tensor: Any) -> bool:
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


@functools.cache
def overload_named(name: str) -> Any:
    namespace, _, name = name.partition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _named_kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Looking up thousands of ops in advance would take a second."""
    return _kernel(overload_named(name), *args, **kwargs)


def _kernel(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    running = simulation.current()
    judge = running.judge()
    judge.sources.note_nodes()
    if op.is_view and op.namespace == "aten":
        return op.redispatch(CPU_KEYS, *args, **kwargs)  # which only touches metadata
    device, is_on_chip = placement.locate(op, args, kwargs)
    compute = functools.partial(_compute, op, device, judge)
    if is_free(op) or judge.is_quiet() or not is_on_chip:
        return compute(*args, **kwargs)
    running.before_launch(judge)
    return judge.run(op, args, kwargs, compute)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(mapped(function, each) for each in value)
    return function(value)


@host_side
def _compute(op: Any, device: Any, judge: Judge, /, *args: Any, **kwargs: Any) -> Any:
    aliases = Aliases()

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return aliases.on_host(value) if value.device.type == NAME else value
        if isinstance(value, torch.UntypedStorage):
            return aliases.host_storage(value)
        return HOST if isinstance(value, torch.device) and value.type == NAME else value

    def to_device(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            fix = "Give `nn.TransformerEncoder` `enable_nested_tensor=False`." * value.is_nested
            raise simulation.not_simulated(str(op), "a sparse, nested or quantised tensor", fix)
        return aliases.on_device(value, device)

    call = numerics.HostCall(
        op,
        judge.chips[0],
        mapped(to_host, args),
        {name: mapped(to_host, value) for name, value in kwargs.items()},
    )
    is_accepted = not any(each.verdict in ("host", "unknown") for each in judge.latest)
    compute = functools.partial(numerics.compute, call, is_accepted=is_accepted)
    if device.type != NAME:
        result = call.run()
    elif torch.Tag.nondeterministic_seeded in op.tags:
        result = generators.drawing(device, compute, call.get("generator"))
    else:
        result = compute()
    written = [call[name] for name in placement.written_by(op)]
    for alias in leaves(written):
        aliases.follow(alias)
    stays = device.type != NAME or any(
        result is each and each is original for each, original in zip(call.args[:1], args[:1])
    )
    moved = result if stays else mapped(to_device, result)
    for event, judgement in call.remarks:
        if event is None or simulation.current().is_first(judge, event):
            judge.record(judge.chips[0], judge.latest_op or str(op), [judgement])
    if op_name(op).startswith("_foreach"):  # whose kernels count their own writes
        given = bind(op, args, kwargs)
        for name in placement.written_by(op):
            torch.autograd.graph.increment_version(given[name])
    if (place := _HOST_RESULTS.get(op_name(op))) is not None:
        return *moved[:place], result[place], *moved[place + 1 :]
    return moved


def _whole_kernel(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A check's tensors are fake, and only its watcher hears of them."""
    run = _decompose if is_tracing() else _run_whole
    watcher = overrides.innermost_watcher()
    if watcher is None or watcher.judge.is_quiet():
        return run(op, *args, **kwargs)
    return watcher.judge.run_whole(op, args, kwargs, run)


def _run_whole(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    running = simulation.current()
    judge = running.judge()
    if judge.is_quiet():
        return _decompose(op, *args, **kwargs)
    running.before_launch(judge)
    return judge.run_whole(op, args, kwargs, _decompose)


def _decompose(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    if op_name(op) not in _DECOMPOSED_ON_HOST:
        return overrides.decompose(op, *args, **kwargs)
    device = placement.common_device(op_name(op), bind(op, args, kwargs))
    return _on_host(op, device, args, kwargs)


def _on_host(op: Any, device: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Through copies, so that autograd records the CPU's own steps.

    A recurrent layer works in float32, as under autocast its input and its weights differ.
    """
    widens = op is not overrides.ATTENTION

    def to_host(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        is_half = value.dtype in (torch.float16, torch.bfloat16)
        return value.to(HOST, torch.float32 if widens and is_half else value.dtype)

    named = {name: to_host(value) for name, value in kwargs.items()}
    compute = functools.partial(overrides.decompose, op, *mapped(to_host, args), **named)
    with torch._C._DisableAutocast():
        result = generators.drawing(device, compute)
    return mapped(lambda each: each.to(device, args[0].dtype), result)
