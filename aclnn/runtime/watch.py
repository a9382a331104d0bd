"""Noticing that a torch tensor changed between `get_workspace_size` and `run`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from aclnn.errors import invalid
from aclnn.runtime.intake.torch_tensors import capacity_of, read_torch_subclass
from aclnn.runtime.tensor import Origin, Tensor


class TorchWatch:
    """The torch tensors of one executor."""

    __slots__ = ("_bound", "_memory", "_unchanged", "bump", "outputs", "tensors")

    def __init__(self, tensors: Sequence[Tensor], names: Sequence[str], input_count: int) -> None:
        torch = sys.modules["torch"]
        self._bound = [
            (tensor, names[slot], slot >= input_count)
            for slot, tensor in enumerate(tensors)
            if tensor.origin is Origin.TORCH
        ]
        self.tensors = tuple(tensor.owner for tensor, _, _ in self._bound)
        self._memory = [(each.owner, each.address, capacity_of(each)) for each, _, _ in self._bound]
        self.outputs = tuple(tensor.owner for tensor, _, written in self._bound if written)
        self.bump = torch._C._increment_version
        # torch.compile's guard compares all the metadata in one native call. It is stricter than
        # our rules, so only its yes is final.
        self._unchanged = None
        # `rebind` may have carried over a tensor that has changed already.
        current = all(
            each.state[:3] == (each.owner.shape, each.owner.stride(), each.owner.dtype)
            for each, _, _ in self._bound
        )
        if current and not any(output.requires_grad for output in self.outputs):
            self._unchanged = torch._C._dynamo.guards.TensorGuards(
                *self.tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
            ).check

    def check(self) -> None:
        if self._unchanged is not None and self._unchanged(*self.tensors):
            for tensor, address, capacity in self._memory:
                if tensor.data_ptr() != address or tensor.untyped_storage().nbytes() != capacity:
                    break
            else:
                return
        for bound, name, written in self._bound:
            _check(bound, name, written)


def _check(bound: Tensor, name: str, written: bool) -> None:
    tensor = bound.owner
    now = read_torch_subclass(tensor, name)
    if (now.address, now.state) != (bound.address, bound.state):
        rule = "must keep the pointer, shape, strides and storage size that it was bound with"
        raise invalid(name, rule, f"{_describe(now)}, which was {_describe(bound)}")
    if written and tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        rule = "must not require grad while grad mode is on, as run records nothing"
        raise invalid(name, rule, "a tensor that does")


def _describe(tensor: Tensor) -> str:
    return f"{tensor.layout} at {tensor.address:#x} in {capacity_of(tensor)} bytes"
