"""Losses."""

from __future__ import annotations

from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.pytorch.compiler.rules.conversions import filled, to
from aclnn.pytorch.compiler.rules.indexing import require_cpu_for_lookup
from aclnn.pytorch.compiler.rules.table import Role, ops, rule

_NONE = 0  # among aten's reductions, which are numbered as ACLNN's are


def _elementwise(name: str) -> None:
    rule(name)(lambda dtype, *given: to(getattr(ops, name)(*given), dtype))


for _name in (
    *("mse_loss", "mse_loss_backward", "smooth_l1_loss", "smooth_l1_loss_backward"),
    "binary_cross_entropy_with_logits",
):
    _elementwise(_name)


@rule("nll_loss_forward nll_loss2d_forward", Role.LOOKUP)
def _nll_loss(
    dtype: DType, x: Traced, target: Traced, weight: Any, reduction: int, ignored: int
) -> Any:
    """PyTorch sums no weights for a batch that it does not reduce."""
    require_cpu_for_lookup()
    loss, total = ops.nll_loss(x, target, weight, reduction, ignored)
    return loss, filled(0, (), dtype) if reduction == _NONE and x.ndim > 1 else total


@rule("nll_loss_backward nll_loss2d_backward", Role.LOOKUP)
def _nll_loss_backward(dtype: DType, *given: Any) -> Any:
    require_cpu_for_lookup()
    return ops.nll_loss_backward(*given)
