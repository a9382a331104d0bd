"""Seeing the composite ops that torch_npu takes whole, before PyTorch decomposes them for the CPU.

A dispatch mode sits below autograd, and sees `mm` where the chip gets `matmul`. A function mode
misses calls from C++, such as `linear`'s, and turns off the fast paths of torch.nn. So, like
torch_npu itself, this registers kernels for the autograd key, for as long as any thread needs them.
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

_ATEN = torch.ops.aten
_KEY = "AutogradCPU"
# The CPU decomposes these in ways of its own, which say nothing about the chip.
RECURRENT = tuple(
    overload
    for packet in (_ATEN.lstm, _ATEN.gru, _ATEN.rnn_tanh, _ATEN.rnn_relu)
    for overload in (packet.input, packet.data)
)
DROPOUT = _ATEN.dropout.default, _ATEN.dropout_.default
ATTENTION = _ATEN.scaled_dot_product_attention.default
WHOLE = frozenset((_ATEN.matmul.default, ATTENTION, *DROPOUT, *RECURRENT))

_lock = threading.Lock()
_users = 0
_library: Any = None
# Another thread may still be inside a kernel when it is removed.
_retired: deque[Any] = deque(maxlen=64 * len(WHOLE))


def decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own definition of a composite op."""
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    for mode in reversed(_get_current_dispatch_mode_stack()):
        if hasattr(mode, "run_whole"):
            return mode.run_whole(op, args, kwargs)
    return decompose(op, *args, **kwargs)


@contextlib.contextmanager
def whole_ops_overridden() -> Iterator[None]:
    global _users, _library
    with _lock:
        if not _users:
            _library = torch.library.Library("aten", "IMPL")
            for op in WHOLE:
                _library.impl(op, functools.partial(_kernel, op), _KEY)
                _retired.append(torch.library.get_kernel(op, _KEY))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _library._destroy()
