"""Losses."""

from __future__ import annotations

from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.pytorch.compiler.rules.conversions import filled, to
from aclnn.pytorch.compiler.rules.table import Role, ops, rule

_NONE = 0  # among aten's reductions, which are numbered as ACLNN's are
_CHECKS_TARGETS = "PyTorch raises its own error for a target out of range"


def _elementwise(name: str) -> None:
    rule(name)(lambda dtype, *given: to(getattr(ops, name)(*given), dtype))


for _name in (
    *("mse_loss", "mse_loss_backward", "smooth_l1_loss", "smooth_l1_loss_backward"),
    "binary_cross_entropy_with_logits",
):
    _elementwise(_name)


@rule("nll_loss_forward nll_loss2d_forward", Role.LOOKUP, _CHECKS_TARGETS)
def _nll_loss(
    dtype: DType, x: Traced, target: Traced, weight: Any, reduction: int, ignored: int
) -> Any:
    """PyTorch sums no weights for a batch that it does not reduce."""
    loss, total = ops.nll_loss(x, target, weight, reduction, ignored)
    return loss, filled(0, (), dtype) if reduction == _NONE and x.ndim > 1 else total


rule("nll_loss_backward nll_loss2d_backward", Role.LOOKUP, _CHECKS_TARGETS)(
    lambda dtype, *given: ops.nll_loss_backward(*given)
)
