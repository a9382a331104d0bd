"""The shapes of results that PyTorch's fake kernels do not give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from aclnn.pytorch.checker.values import Values

_ATEN = torch.ops.aten
_MAX_PROBED_BYTES = 256 << 20


def _grouped_mm(
    left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """The fake kernel takes bfloat16 alone, and experts' weights are too large to probe."""
    ranks = left.dim(), right.dim()
    if left.dtype != right.dtype or not left.is_floating_point():
        raise RuntimeError(f"expected one floating dtype, got {left.dtype} and {right.dtype}")
    if not set(ranks) <= {2, 3} or (offs is None) != (ranks == (3, 3)):
        raise RuntimeError("expected matrices with offsets, or two stacks of them without")
    groups = {each.shape[0] for each in (left, right, offs) if each is not None and each.dim() != 2}
    if len(groups) > 1 or (ranks != (2, 2) and left.shape[-1] != right.shape[-2]):
        raise RuntimeError(f"cannot multiply groups of {list(left.shape)} and {list(right.shape)}")
    shape = (*groups,) * (ranks[0] == ranks[1]) + (left.shape[-2], right.shape[-1])
    return left.new_empty(shape, dtype=out_dtype or left.dtype)


def _like_input(input: Any, *args: Any, **kwargs: Any) -> Any:
    return input.new_empty(input.shape)


KERNELS: Mapping[Any, Callable[..., Any]] = {
    _ATEN._grouped_mm.default: _grouped_mm,
    # A real kernel that draws would move the generator on.
    _ATEN._sample_dirichlet.default: _like_input,
    _ATEN._standard_gamma.default: _like_input,
    _ATEN._transformer_encoder_layer_fwd.default: _like_input,  # torch 2.11 has none
    # These have none either, and only write to their arguments.
    **{
        getattr(packet, overload): lambda *args, **kwargs: None
        for packet in (_ATEN._fused_sgd_, _ATEN._fused_adagrad_)
        for overload in packet.overloads()
    },
}


def can_probe(op: Any, args: Any, kwargs: Any) -> bool:
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    return (
        op.namespace == "aten"
        and not op._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
        and all(each.layout is torch.strided for each in tensors)
        and 0 < sum(each.numel() * each.element_size() for each in tensors) <= _MAX_PROBED_BYTES
    )


def probe(op: Any, args: Any, kwargs: Any, values: Values) -> Any:
    """What the real kernel gives. Unknown floats all differ, masks are full and indices are 0."""

    def sample(fake: Any) -> Any:
        if fake in values:
            return values.of(fake)
        if fake.is_floating_point():
            steps = torch.arange(1, fake.numel() + 1, device="cpu")
            return steps.to(fake.dtype).view(fake.shape)
        return torch.full(fake.shape, fake.dtype is torch.bool, dtype=fake.dtype, device="cpu")

    with _disable_current_modes():
        args, kwargs = tree_map_only(torch.Tensor, sample, (args, kwargs))
        return op(*args, **kwargs)
