"""Seeing the composite ops that torch_npu takes whole, before PyTorch decomposes them for the CPU.

A dispatch mode sits below autograd, and sees `mm` where the chip gets `matmul`. A function mode
misses calls from C++, such as `linear`'s, and turns off the fast paths of torch.nn. So, like
torch_npu itself, this registers kernels for the autograd key, for as long as any thread needs them.

Moves between host and chip do nothing on the CPU, and are caught in the same way. Only Python can
tell `.cpu()` from `.to(x.device)`, so that method is wrapped.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from aclnn.platform.ascend.facts import document
from aclnn.platform.ascend.torch_npu import registrations
from aclnn.pytorch.checker.describing import aten_op, is_composite

_ATEN = torch.ops.aten
_KEY = "AutogradCPU"
DROPOUT = _ATEN.dropout.default, _ATEN.dropout_.default
ATTENTION = _ATEN.scaled_dot_product_attention.default


def _whole_ops() -> Iterator[Any]:
    listed = document("routes")
    yield from map(aten_op, listed["also_whole"])
    for name, registration in registrations().items():
        if registration.kind in ("aclnn", "legacy", "host") and name not in listed["not_whole"]:
            op = aten_op(name)
            if op is not None and is_composite(op):
                yield op


WHOLE = frozenset(_whole_ops())
PACKED = frozenset(
    (
        *(each.data for each in (_ATEN.lstm, _ATEN.gru, _ATEN.rnn_tanh, _ATEN.rnn_relu)),
        _ATEN._pad_packed_sequence.default,
        _ATEN._pack_padded_sequence_backward.default,
    )
)
TO_DEVICE = frozenset((_ATEN.to.device, _ATEN.to.dtype_layout, _ATEN.to.other))

_lock = threading.Lock()
_users = 0
_library: Any = None
# Another thread may still be inside a kernel when it is removed.
_retired: deque[Any] = deque(maxlen=1024)


def decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
    """What PyTorch itself does with one of these ops, at the autograd key."""
    keys = torch._C.DispatchKey
    key = keys.CompositeImplicitAutograd if is_composite(op) else keys.Autograd
    return op._op_dk(key, *args, **kwargs)


def innermost_watcher() -> Any:
    modes = reversed(_get_current_dispatch_mode_stack())
    return next((mode for mode in modes if hasattr(mode, "run_composite")), None)


def _kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    watcher = innermost_watcher()
    return watcher.run_composite(op, args, kwargs) if watcher else decompose(op, *args, **kwargs)


def _cpu(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    result = torch._C.TensorBase.cpu(tensor, *args, **kwargs)
    watcher = innermost_watcher()
    return watcher.moved_to_host(result) if watcher else result


@contextlib.contextmanager
def whole_ops_overridden() -> Iterator[None]:
    global _users, _library
    with _lock:
        if not _users:
            _library = torch.library.Library("aten", "IMPL")
            for op in WHOLE | PACKED | TO_DEVICE:
                _library.impl(op, functools.partial(_kernel, op), _KEY)
                _retired.append(torch.library.get_kernel(op, _KEY))
            # Someone else's wrapper stays, and then `.cpu()` goes unseen.
            if "cpu" not in vars(torch.Tensor):
                torch.Tensor.cpu = _cpu
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _library._destroy()
                if vars(torch.Tensor).get("cpu") is _cpu:
                    del torch.Tensor.cpu
