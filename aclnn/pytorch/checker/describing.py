"""From a call of a torch op to an `AtenCall`, which is plain data, and back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from aclnn.platform.ascend.facts import document
from aclnn.platform.ascend.torch_npu import registrations
from aclnn.pytorch.checker.calls import AtenCall, DTypeArgument, Spec, specs


def describe(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_host_scalar: Callable[[Any], bool]
) -> AtenCall:
    given = bind(op, args, kwargs)
    arguments = {name: plain(value, is_host_scalar) for name, value in given.items()}
    in_place = op.overloadpacket.__name__ != op_name(op) and op.namespace == "aten"
    return AtenCall(op_name(op), op._overloadname, in_place, arguments)


def plain(value: Any, is_host_scalar: Callable[[Any], bool]) -> Any:
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested:
            return Spec((), "nested" if value.is_nested else _word(value.layout))
        return Spec(tuple(value.shape), _word(value.dtype), is_host_scalar(value))
    if isinstance(value, list | tuple):
        return tuple(plain(each, is_host_scalar) for each in value)
    if isinstance(value, torch.dtype):
        return DTypeArgument(_word(value))
    return value if value is None or isinstance(value, int | float | complex) else _word(value)


def _word(value: Any) -> str:
    simple = isinstance(value, str | torch.dtype | torch.layout | torch.memory_format)
    return str(value).removeprefix("torch.") if simple else type(value).__name__


def bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument, under its name in the schema."""
    declared = op._schema.arguments
    given = {each.name: kwargs.get(each.name, each.default_value) for each in declared}
    given.update(zip((each.name for each in declared), args))
    return given


@functools.cache
def op_name(op: Any) -> str:
    name: str = op.overloadpacket.__name__
    if op.namespace != "aten":
        return f"{op.namespace}::{name}"
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def aten_op(overload: str) -> Any:
    """The op for a name such as `add_.Tensor`, or None if this release of torch lacks it."""
    name, _, variant = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name, None), variant or "default", None)


def has_kernel(op: Any, key: str) -> bool:
    name = op.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


@functools.cache
def is_composite(op: Any) -> bool:
    """Whether PyTorch turns it into other ops before autograd sees it."""
    return has_kernel(op, "CompositeImplicitAutograd") and not (
        has_kernel(op, "CPU") or has_kernel(op, "CompositeExplicitAutograd")
    )


@functools.cache
def is_free(op: Any) -> bool:
    """Whether it launches nothing, so that there is nothing to judge."""
    if op.is_view or torch.Tag.inplace_view in op.tags:
        return True
    registration = registrations().get(op.name().removeprefix("aten::"))
    listed = op_name(op) in document("routes")["no_kernel"]
    return listed or (registration is not None and registration.kind == "no_kernel")


def rebuilt(call: AtenCall, tensor: Callable[[Spec], Any], device: str) -> dict[str, Any]:
    """The call's arguments as torch takes them, with tensors from `tensor`."""

    def value(item: Any) -> Any:
        if isinstance(item, Spec):
            return tensor(item)
        if isinstance(item, tuple):
            return list(map(value, item))
        return getattr(torch, item) if isinstance(item, DTypeArgument) else item

    given = {name: value(item) for name, item in call.arguments.items()}
    for name in given.keys() & ("layout", "memory_format"):
        if isinstance(given[name], str):
            given[name] = getattr(torch, given[name])
    if "device" in given and (given["device"] or not specs(tuple(call.arguments.values()))):
        given["device"] = torch.device(device)
    return given | dict.fromkeys(given.keys() & ("generator", "pin_memory"))


def in_order(op: Any, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    declared = op._schema.arguments
    args = [given[each.name] for each in declared if not each.kwarg_only]
    return args, {each.name: given[each.name] for each in declared if each.kwarg_only}


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """For trying an op, unseen by the modes, autocast and autograd of the code that is judged."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch._C._AutoDispatchBelowAutograd(),
    ):
        yield
