"""Losses that compare each element with its own target. `input` and `target` broadcast."""

from __future__ import annotations

from aclnn.api.checks import Call, castable, common_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS, INT64, Number
from aclnn.errors import invalid
from aclnn.l0ops import elementwise_losses as losses
from aclnn.l0ops.graph import constant
from aclnn.layout import broadcast_shapes
from aclnn.ops.losses import check_reduction


def _operands(
    call: Call,
    reduction: str,
    input: Tensor,
    target: Tensor,
    grad_out: Tensor | None = None,
    **factors: Tensor | None,
) -> list[Tensor]:
    """In one shape, with any `grad_out` first. An absent factor is 1."""
    check_reduction(reduction, *["batchmean"] * call.operator.startswith("kl_div"))
    shape, dtype = common_shape(input=input, target=target), call.working_dtype()
    tensors = {"grad_out": grad_out} if grad_out else {}
    tensors |= {"input": input, "target": target}
    tensors |= {name: each or constant(1, shape, dtype) for name, each in factors.items()}
    for name, tensor in tensors.items():
        if broadcast_shapes(shape, tensor.shape) != shape:
            rule = f"must broadcast to {list(shape)}, the shape of `input` and `target`"
            raise invalid(name, rule, f"shape {list(tensor.shape)}")
    return call.broadcast(dtype, shape, **tensors)


def _check_beta(beta: Number) -> None:
    if not beta >= 0:
        raise invalid("beta", "must not be negative", beta)


@operator("MseLoss", dtypes=FLOATS, relation=castable)
def mse_loss(
    call: Call, input: Tensor, target: Tensor, reduction: str = "mean", out: Output = REQUIRED
) -> Tensor:
    """(input - target)^2, or its mean or sum."""
    return losses.mse.step(*_operands(call, reduction, input, target), reduction=reduction)


@operator("MseLossBackward", dtypes=FLOATS, relation=castable)
def mse_loss_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `mse_loss` with respect to `input`."""
    return losses.mse.gradient(
        *_operands(call, reduction, input, target, grad_out), reduction=reduction
    )


@operator("L1Loss", dtypes=(INT64, *FLOATS), relation=castable)
def l1_loss(
    call: Call, input: Tensor, target: Tensor, reduction: str = "mean", out: Output = REQUIRED
) -> Tensor:
    """abs(input - target), or its mean or sum."""
    if reduction == "mean" and not call.dtype.is_float:
        raise invalid("reduction", "must be 'none' or 'sum' for integers", "'mean'")
    return losses.l1.step(*_operands(call, reduction, input, target), reduction=reduction)


@operator("L1LossBackward", dtypes=FLOATS, relation=castable)
def l1_loss_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `l1_loss` with respect to `input`."""
    return losses.l1.gradient(
        *_operands(call, reduction, input, target, grad_out), reduction=reduction
    )


@operator("SmoothL1Loss", dtypes=FLOATS, relation=castable)
def smooth_l1_loss(
    call: Call,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    beta: Number = 1.0,
    out: Output = REQUIRED,
) -> Tensor:
    """abs(input - target) - beta / 2, but quadratic within `beta` of the target."""
    _check_beta(beta)
    return losses.smooth_l1.step(
        *_operands(call, reduction, input, target), reduction=reduction, beta=beta
    )


@operator("SmoothL1LossBackward", dtypes=FLOATS, relation=castable)
def smooth_l1_loss_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    beta: Number = 1.0,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `smooth_l1_loss` with respect to `input`."""
    _check_beta(beta)
    return losses.smooth_l1.gradient(
        *_operands(call, reduction, input, target, grad_out), reduction=reduction, beta=beta
    )


@operator("BinaryCrossEntropyWithLogits", dtypes=FLOATS, relation=castable)
def binary_cross_entropy_with_logits(
    call: Call,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
    out: Output = REQUIRED,
) -> Tensor:
    """The cross entropy of sigmoid(input) and `target`, or its mean or sum.

    `weight` scales each loss, and `pos_weight` its term for the positive class.
    """
    operands = _operands(call, reduction, input, target, weight=weight, pos_weight=pos_weight)
    return losses.logistic.step(*operands, reduction=reduction)


@operator("BinaryCrossEntropyWithLogitsBackward", dtypes=FLOATS, relation=castable)
def binary_cross_entropy_with_logits_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `binary_cross_entropy_with_logits` with respect to `input`."""
    factors = {"weight": weight, "pos_weight": pos_weight}
    operands = _operands(call, reduction, input, target, grad_out, **factors)
    return losses.logistic.gradient(*operands, reduction=reduction)


@operator("KlDiv", dtypes=FLOATS, relation=castable)
def kl_div(
    call: Call,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """target * (log(target) - input), or its "mean", "sum" or "batchmean".

    `input` holds logarithms, and with `log_target` so does `target`.
    """
    operands = _operands(call, reduction, input, target)
    return losses.divergence.step(*operands, reduction=reduction, log_target=log_target)


@operator("KlDivBackward", dtypes=FLOATS, relation=castable)
def kl_div_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `kl_div` with respect to `input`."""
    operands = _operands(call, reduction, input, target, grad_out)
    return losses.divergence.gradient(*operands, reduction=reduction, log_target=log_target)
