"""Asking PyTorch's real kernels what fake tensors only guess.

The functions that trace an op's result are written apart from its kernel. They accept some
arguments that the kernel refuses, and sometimes give other strides or dtypes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes

from aclnn.layout import Shape
from aclnn.pytorch.compiler.nodes import hint, hints, tensors_in


class Outcome(NamedTuple):
    results: tuple[Any, ...] = ()  # on the meta device, with the real strides and dtypes
    error: str = ""


class _StandIn(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int
    dtype: Any
    device: Any

    def made(self, is_read: bool) -> Any:
        reach = sum((extent - 1) * step for extent, step in zip(self.shape, self.strides))
        size = self.offset + (0 if 0 in self.shape else reach + 1)
        allocate = torch.zeros if is_read else torch.empty
        memory = allocate(size, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides, self.offset)


class Prober:
    """Runs each distinct call once, on zeros that are laid out as its fake tensors are."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, Outcome] = {}

    def probe(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Outcome:
        described = _described(args), {name: _described(each) for name, each in kwargs.items()}
        # As text, because 1, 1.0 and True are equal.
        key = op, repr(described)
        if key not in self._outcomes:
            with outside_the_trace():
                self._outcomes[key] = _run(op, *described)
        return self._outcomes[key]


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        layout = hints(value.shape), hints(value.stride()), hint(value.storage_offset())
        return _StandIn(*layout, value.dtype, value.device)
    return list(map(_described, value)) if isinstance(value, list | tuple) else hint(value)


def _run(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Outcome:
    def real(value: Any) -> Any:
        if isinstance(value, _StandIn):
            return value.made(not op.is_view)
        return list(map(real, value)) if isinstance(value, list) else value

    try:
        results = op(*real(args), **{name: real(each) for name, each in kwargs.items()})
    except Exception as error:
        return Outcome(error=str(error).strip().partition("\n")[0] or type(error).__name__)
    return Outcome(
        tuple(
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
            for each in tensors_in(results)
            if each.layout is torch.strided
        )
    )


def with_memory(tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of the tensors that PyTorch's ops take and operators refuse.

    Autograd hands over zeros without memory and lazily negated views. Weights that are mapped from
    a safetensors file may start at any byte.
    """
    return tuple(
        each.clone()
        if isinstance(each, torch.Tensor)
        and (each._is_zerotensor() or each.is_neg() or each.data_ptr() % each.element_size())
        else each
        for each in tensors
    )


@contextlib.contextmanager
def outside_the_trace() -> Iterator[None]:
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield
