"""PyTorch's mode for fake tensors, made quicker for the plain calls that nearly all calls are.

Its own cache allows for symbolic sizes and much else, and takes most of the time of a check. It
also works out each new view in Python.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

from aclnn.lru import Memo

_ATEN = torch.ops.aten
_VIEWS = frozenset(
    getattr(packet, overload)
    for packet in (
        *(_ATEN.view, _ATEN._unsafe_view, _ATEN.t, _ATEN.transpose, _ATEN.permute, _ATEN.expand),
        *(_ATEN.slice, _ATEN.select, _ATEN.unsqueeze, _ATEN.squeeze, _ATEN.detach),
    )
    for overload in packet.overloads()
    if overload in ("default", "int", "Tensor", "dim")
)
_PLAIN_TYPES = frozenset(
    (
        bool,
        int,
        float,
        str,
        type(None),
        torch.dtype,
        torch.device,
        torch.layout,
        torch.memory_format,
    )
)
_FIRST_ARGUMENT = "the first argument"
# For a call, the kind of sequence that it returns, if any, and each result's description.
_results: Memo[tuple[Any, list[Any]]] = Memo(1 << 15)


class _NotPlain(Exception):
    pass


class RememberingMode(FakeTensorMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.cache_enabled = False

    def dispatch(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if op in _VIEWS and self._is_plain(args[0]):
            with in_kernel_invocation_manager(self):
                view = op(*args, **(kwargs or {}))
            return self._wrapped(view, args[0].fake_device)
        try:
            if not _can_remember(op):
                raise _NotPlain
            given = self._key(args), self._key([*(kwargs or {}).items()])
        except _NotPlain:
            given = None
        if given is None:
            return super().dispatch(op, types, args, kwargs)
        key = op, given, torch.get_default_dtype()
        if (known := _results.get(key)) is not None:
            kind, descriptions = known
            results = [
                args[0] if each is _FIRST_ARGUMENT else self._new(each) for each in descriptions
            ]
            return kind(results) if kind else results[0]
        result = super().dispatch(op, types, args, kwargs)
        kind = type(result) if type(result) in (list, tuple) else None
        try:
            if self._key(args) == given[0]:  # it resized nothing
                found = [self._described(each, args) for each in (result if kind else [result])]
                _results.put(key, (kind, found))
        except _NotPlain:
            pass
        return result

    def _is_plain(self, tensor: Any) -> bool:
        return (
            type(tensor) is FakeTensor
            and tensor.fake_mode is self
            and tensor.constant is None
            and tensor.layout is torch.strided
            and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)
        )

    def _key(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            return kind, value  # 1, 1.0 and True are equal, and promote differently
        if kind in (list, tuple, torch.Size):
            return tuple(map(self._key, value))
        if not self._is_plain(value):
            raise _NotPlain
        return value.shape, value.stride(), value.dtype, value.fake_device

    def _described(self, result: Any, args: Sequence[Any]) -> Any:
        if result is None:
            return None
        if args and result is args[0]:
            return _FIRST_ARGUMENT
        if not self._is_plain(result) or result.storage_offset():
            raise _NotPlain
        return self._key(result)

    def _new(self, description: Any) -> Any:
        if description is None:
            return None
        shape, strides, dtype, device = description
        with torch._C._DisableTorchDispatch():
            empty = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return self._wrapped(empty, device)

    def _wrapped(self, meta: Any, device: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            return FakeTensor(self, meta, device)


@functools.cache
def _can_remember(op: Any) -> bool:
    """Whether its results are new tensors, or its first argument, and depend on no values."""
    if getattr(op, "namespace", None) != "aten" or op.is_view:
        return False
    tags = torch.Tag.inplace_view, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output
    aliases = op.name().startswith(("aten::_unsafe_view", "aten::unsafe_", "aten::set_"))
    return not (
        aliases or any(each.is_out for each in op._schema.arguments) or {*tags} & {*op.tags}
    )
