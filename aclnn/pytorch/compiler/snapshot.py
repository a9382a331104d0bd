"""Putting back what one call of a model changes."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

# How many plain objects deep the search goes. A key-value cache and its layers are two.
_DEPTH = 2
_FOREIGN = {*sys.stdlib_module_names, "aclnn", "numpy", "torch", "pytest", "_pytest"}


class Snapshot(contextlib.ExitStack):
    """On leaving the block, the random generators and all that was given to `keep` are restored."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}
        self._storages: set[Any] = set()
        self.callback(self._seen.clear)  # Dynamo never frees the backend, which refers to this
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state(legacy=False))
        self.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            self.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())

    def keep(self, roots: Iterable[Any]) -> None:
        """These, and the tensors, modules and containers that they hold or refer to."""
        pending = deque((each, _DEPTH) for each in roots)
        with torch._C.DisableTorchFunction():
            while pending:
                value, depth = pending.popleft()
                if isinstance(value, int | float | str | None) or id(value) in self._seen:
                    continue
                self._seen[id(value)] = value
                if isinstance(value, torch.nn.Module | torch.optim.Optimizer):
                    pending += ((each, _DEPTH) for each in self._object(value))
                elif (held := self._known(value)) is not None:
                    pending += ((each, depth) for each in held)
                elif depth and _is_plain_object(value):
                    pending += ((each, depth - 1) for each in self._object(value))

    def _known(self, value: Any) -> list[Any] | None:
        """What a value of a known kind leads to."""
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, dict):
            self.callback(_restore_mapping, value, list(value.items()))
            return list(value.values())
        if isinstance(value, list | deque | set):
            self.callback(_restore_collection, value, items := list(value))
            return items
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
            return _referents(value)
        if isinstance(value, torch.Generator):
            self.callback(value.set_state, value.get_state())
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self.callback(value.setstate, value.getstate())
        elif isinstance(value, np.random.RandomState):
            self.callback(value.set_state, value.get_state(legacy=False))
        elif isinstance(value, np.random.Generator):
            self.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            self.callback(np.copyto, value, value.copy())
        else:
            return None
        return []

    def _object(self, value: Any) -> list[Any]:
        # A lazy module changes its class in its first call.
        self.callback(_restore_class, value, type(value))
        return [vars(value), getattr(type(value), "forward", None)]

    def _tensor(self, tensor: Any) -> list[Any]:
        grad = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
        if is_traceable_wrapper_subclass(tensor):
            return [grad, *(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])]
        if tensor.layout is not torch.strided or not torch._C._has_storage(tensor):
            return [grad]
        storage = tensor.untyped_storage()
        if storage.device.type != "meta" and storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            # On the host, where there is more room.
            self.callback(_restore_memory, storage, _bytes(storage).to("cpu", copy=True))
        version = None if tensor.is_inference() else tensor._version
        state = type(tensor), tensor.data, tensor.is_leaf, tensor.requires_grad, grad, version
        self.callback(_restore_tensor, tensor, *state)
        return [grad]


def _is_plain_object(value: Any) -> bool:
    if isinstance(value, type | types.ModuleType) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, types.SimpleNamespace) or not _is_foreign(type(value))


def _is_foreign(definition: Any) -> bool:
    """A library's own state, such as a logger's or a lock's, is not the model's."""
    return (definition.__module__ or "").partition(".")[0] in _FOREIGN


def _referents(function: Callable[..., Any]) -> list[Any]:
    if isinstance(function, functools.partial):
        return [function.func, function.args, function.keywords]
    if isinstance(function, types.MethodType):
        return [function.__self__, function.__func__]
    found = [getattr(function, "__wrapped__", None)]
    if not _is_foreign(function):
        found += function.__defaults__, *map(function.__globals__.get, function.__code__.co_names)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                found.append(cell.cell_contents)
    return found


def _is_same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _restore_mapping(mapping: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    if not _is_same(mapping.values(), (value for _, value in items)):
        mapping.clear()
        for key, value in items:
            mapping[key] = value


def _restore_collection(collection: Any, items: list[Any]) -> None:
    if not _is_same(collection, items):
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(items)


def _restore_class(value: Any, kind: type) -> None:
    if type(value) is not kind:
        value.__class__ = kind


def _bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _restore_memory(storage: Any, saved: Any) -> None:
    """Some kernels write without counting a version, and some memory is read-only, so compare."""
    now = _bytes(storage)[: len(saved)]
    if len(now) == len(saved) and not torch.equal(now.cpu(), saved):
        now.copy_(saved)


def _restore_tensor(
    tensor: Any, kind: type, data: Any, is_leaf: bool, needs_grad: bool, grad: Any, version: Any
) -> None:
    with torch._C.DisableTorchFunction():
        if is_leaf and not tensor.is_leaf and not tensor._is_view():
            tensor.detach_().requires_grad_(needs_grad)
        if tensor.dtype != data.dtype or not _is_placed_alike(tensor, data):
            tensor.data = data
        _restore_class(tensor, kind)
        if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not grad:
            tensor.grad = grad
        # So that a backward pass which saved this tensor earlier can still run.
        if version is not None and tensor._version != version:
            torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _is_placed_alike(first: Any, second: Any) -> bool:
    places = (
        (each.untyped_storage()._cdata, each.storage_offset(), each.shape, each.stride())
        for each in (first, second)
    )
    return next(places) == next(places)
