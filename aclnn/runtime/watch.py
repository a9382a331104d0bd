"""Noticing that a torch tensor changed between the phases, and telling torch when we change one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.errors import AclnnError, invalid
from aclnn.runtime.intake.torch_tensors import capacity_of, needs_gradient, read_torch_subclass
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.runtime.versions import torch_is_tested


class TorchWatch:
    """The torch tensors of one executor."""

    __slots__ = ("_bound", "_forward", "_memory", "_trained", "_unchanged", "outputs", "tensors")

    def __init__(self, tensors: Sequence[Tensor], names: Sequence[str], input_count: int) -> None:
        torch = sys.modules["torch"]
        slots = [slot for slot, each in enumerate(tensors) if each.origin is Origin.TORCH]
        self._bound = [(tensors[slot], names[slot]) for slot in slots]
        self.tensors = tuple(tensors[slot].owner for slot in slots)
        self.outputs = tuple(tensors[slot].owner for slot in slots if slot >= input_count)
        self._memory = [(each.owner, each.address, capacity_of(each)) for each, _ in self._bound]
        self._trained = any(each.requires_grad for each in self.tensors)
        self._forward = torch.autograd.forward_ad
        # torch.compile's guard compares all the metadata in one native call. It is stricter than
        # our rules, so only its yes is final.
        self._unchanged: Callable[..., Any] | None = None
        # `rebind` may have carried over a tensor that has changed already.
        current = all(
            each.state[:3] == (each.owner.shape, each.owner.stride(), each.owner.dtype)
            for each, _ in self._bound
        )
        if current and torch_is_tested():
            self._unchanged = torch._C._dynamo.guards.TensorGuards(
                *self.tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
            ).check

    def check(self) -> None:
        if (
            self._unchanged is not None
            and self._unchanged(*self.tensors)
            and self._forward._current_level < 0
            and not (self._trained and sys.modules["torch"].is_grad_enabled())
        ):
            for tensor, address, capacity in self._memory:
                if tensor.data_ptr() != address or tensor.untyped_storage().nbytes() != capacity:
                    break
            else:
                return
        for bound, name in self._bound:
            _check(bound, name)


def versioned(outputs: Sequence[Any], launch: Callable[[Any, Any], None], *arguments: Any) -> None:
    """Launch, and tell autograd of the torch tensors that were written, even if it then fails."""
    try:
        launch(*arguments)
    except AclnnError as error:
        outputs = outputs if error.outputs_written else ()
        raise
    finally:
        torch = sys.modules["torch"]
        tested = torch_is_tested()
        (torch._C._increment_version if tested else torch.autograd.graph.increment_version)(outputs)


def _check(bound: Tensor, name: str) -> None:
    now = read_torch_subclass(bound.owner, name)
    if (now.address, now.state) != (bound.address, bound.state):
        rule = "must keep the pointer, shape, strides and storage size that it was bound with"
        raise invalid(name, rule, f"{_describe(now)}, which was {_describe(bound)}")
    if needs_gradient(bound.owner):
        rule = (
            "must not require grad while grad mode is on, nor have a tangent, as run records "
            "nothing: use torch.no_grad(), detach it, or use the one-call form"
        )
        raise invalid(name, rule, "a tensor that does")


def _describe(tensor: Tensor) -> str:
    return f"{tensor.layout} at {tensor.address:#x} in {capacity_of(tensor)} bytes"
