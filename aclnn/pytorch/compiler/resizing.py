"""Keeping `interpolate` whole in a graph.

Before any back end sees it, PyTorch turns it into gathers for each element, and its gradient into
scatters. Those are several times slower than its own kernels, let alone ours.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from aclnn.pytorch.compiler.nodes import SYMBOLS, tensors_in

_KINDS = "nearest1d", "nearest2d", "linear1d", "bilinear2d"
_DECOMPOSING = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def resizes_kept_whole(module: Any) -> Iterator[None]:
    """It sets their decompositions aside, as `torch.export` does. Dynamic sizes need those."""
    packets = [getattr(torch.ops.aten, f"upsample_{kind}") for kind in _KINDS]
    ops = [] if _is_dynamic(module) else [op for each in packets for op in (each.default, each.vec)]
    saved = [
        (op, key, op.py_kernels[key]) for op in ops for key in _DECOMPOSING if key in op.py_kernels
    ]
    for op, key, _ in saved:
        del op.py_kernels[key]
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, key, kernel in saved:
            op.py_kernels[key] = kernel
            op._dispatch_cache.clear()


def _is_dynamic(module: Any) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    sizes = [size for each in tensors_in(values) for size in each.shape]
    return any(isinstance(each, SYMBOLS) for each in (*values, *sizes))
