"""The ways in which Python reads a tensor that no dispatch mode sees, or can answer."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from aclnn.pytorch.checker.fakes import Fakes
from aclnn.pytorch.checker.guards import NeedsValues, UnknownNumber
from aclnn.pytorch.checker.patches import patched
from aclnn.pytorch.checker.stand_ins import CHOSEN, called_by

_NUMBERS = ("item", "__bool__", "__int__", "__index__", "__float__", "__complex__")


@contextlib.contextmanager
def reads_answered(fakes: Fakes) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in (*_NUMBERS, "tolist", "numpy"):
            stack.enter_context(patched(FakeTensor, name, functools.partial(_read, fakes, name)))
        stack.enter_context(patched(FakeTensor, "__format__", _formatted))
        yield


def _formatted(original: Callable[..., str], tensor: Any, spec: str) -> str:
    """A plain tensor without axes is written as its number, which may name a layer."""
    with contextlib.suppress(NeedsValues):
        if not tensor.dim():
            return format(tensor.item(), spec)
    return original(tensor, "")


def _read(
    fakes: Fakes, name: str, original: Callable[..., Any], tensor: Any, **options: Any
) -> Any:
    if fakes.in_op or not fakes.owns(tensor):
        return original(tensor, **options)
    # `torch.tensor([x, y])` reads its items with every mode turned off.
    building = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
    if tensor in fakes.values and (building or name not in _NUMBERS):
        fakes.values.note_reading([tensor])
        with _disable_current_modes():
            return getattr(fakes.values.of(tensor).clone(), name)(**options)
    if building:
        fakes.next_constant_is_known = False
        return getattr(torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu"), name)()
    if name == "numpy":
        return _costs(fakes, tensor)
    outer, fakes.takes_sizes = fakes.takes_sizes, False
    try:
        return original(tensor)
    except NeedsValues:
        if name == "item" and tensor.is_floating_point():
            return UnknownNumber(fakes.values.notes)
        raise
    finally:
        fakes.takes_sizes = outer


def _costs(fakes: Fakes, tensor: Any) -> Any:
    """A detector's loss pairs boxes with targets in SciPy, and any pairing runs the same ops."""
    if not called_by("transformers.", "Matcher.forward"):
        raise NeedsValues("`.numpy()`")
    fakes.values.notes[CHOSEN] = None
    with _disable_current_modes():
        return torch.zeros(tensor.shape, device="cpu").numpy()
