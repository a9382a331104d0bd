"""Packed sequences under a check. Their ops read `batch_sizes` from memory, which a fake lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from aclnn.pytorch.checker import overrides
from aclnn.pytorch.checker.describing import aside, bind, in_order


def decompose(values_of: Callable[[Any], Any], op: Any, *args: Any, **kwargs: Any) -> Any:
    given = bind(op, args, kwargs)
    with aside():
        real = values_of(given["batch_sizes"])
        sizes = [] if real is None else real.tolist()
    if not sizes:
        return overrides.decompose(op, *args, **kwargs)
    if op is torch.ops.aten._pad_packed_sequence.default:
        given["batch_sizes"] = sizes
        return _padded(**given)
    ordered, named = in_order(op, given | {"batch_sizes": real})
    return overrides.decompose(op, *ordered, **named)


def _padded(
    data: Any, batch_sizes: list[int], batch_first: bool, padding_value: Any, total_length: int
) -> tuple[Any, Any]:
    """PyTorch's definition writes the lengths to memory too."""
    steps, batch = max(len(batch_sizes), total_length), batch_sizes[0]
    if 0 < total_length < steps:
        raise RuntimeError(f"total_length must be at least {steps}, got {total_length}")
    rows = [step * batch + row for step, size in enumerate(batch_sizes) for row in range(size)]
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy(0, torch.tensor(rows, device=data.device), data)
    padded = padded.unflatten(0, (steps, batch))
    lengths = [sum(size > row for size in batch_sizes) for row in range(batch)]
    return padded.transpose(0, 1) if batch_first else padded, torch.tensor(lengths, device="cpu")
