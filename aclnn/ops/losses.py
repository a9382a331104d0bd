"""Losses between the scores of classes and a class index."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from aclnn.api.checks import Call, check_dtype, check_shape, same
from aclnn.api.counterparts import arguments_of
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT32, FLOATS, INT32, INT64, UINT8, Number
from aclnn.errors import brief, invalid
from aclnn.l0ops import losses
from aclnn.l0ops.movement import reshape
from aclnn.ops.limits import FREE_DTYPES, check_least_rank, check_limit, check_paired
from aclnn.platform.declarations import Option

_TARGET_DTYPES = Option("target_dtypes", (INT32, INT64), "The dtypes that `target` may have")
_MAX_ROWS = Option("max_rows", 0, "The most rows, N")
_SMOOTHS_LABELS = Option("smooths_labels", True, "Whether `label_smoothing` may be above 0")
_SHAPED_GRAD = Option(
    "shaped_grad",
    True,
    "Whether `grad_out` of a reduced loss may have the shape [1], as well as rank 0",
)


def check_reduction(reduction: str, *others: str) -> None:
    *first, last = known = *losses.REDUCTIONS, *others
    if reduction not in known:
        rule = f"must be {', '.join(map(repr, first))} or {last!r}"
        raise invalid("reduction", rule, brief(reduction))


def _check_call(
    call: Call,
    name: str,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    smoothing: Number,
) -> None:
    indices = tuple(each for each in (INT32, INT64) if each in call.option("target_dtypes"))
    check_dtype("target", target.dtype, indices, "that of a class index")
    if scores.rank != 2 or scores.shape[1] == 0:
        rule = "must be [N, C], with at least one class"
        raise invalid(name, rule, f"shape {list(scores.shape)}")
    check_limit(call, "max_rows", name, "a first extent", scores.shape[0])
    check_shape("target", target, scores.shape[:1], f"a class for each row of `{name}`")
    if weight is not None:
        check_paired(call, "weight", weight.dtype, (FLOAT32,), scores.dtype)
        check_shape("weight", weight, scores.shape[1:], "an element for each class")
    check_reduction(reduction)
    if not 0 <= smoothing <= 1:
        raise invalid("label_smoothing", "must lie in [0, 1]", smoothing)
    if smoothing and not call.option("smooths_labels", True):
        raise invalid("label_smoothing", "must be 0 on this chip", smoothing)


@operator(
    "CrossEntropyLoss",
    dtypes=FLOATS,
    relation=same,
    options=[FREE_DTYPES, _TARGET_DTYPES, _MAX_ROWS],
)
def cross_entropy_loss(
    call: Call,
    input: Tensor,
    target: Auxiliary,
    weight: Auxiliary | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: Number = 0.0,
    loss: Output = REQUIRED,
    log_prob: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The cross entropy of [N, C] logits and class indices, and the logits' `log_softmax`.

    `loss` is [1], or [N] with a `reduction` of "none".
    """
    _check_call(call, "input", input, target, weight, reduction, label_smoothing)
    results = losses.cross_entropy(
        *(input, target, weight),
        reduction=reduction,
        ignore_index=ignore_index,
        smoothing=label_smoothing,
    )
    return tuple(results)


@operator(
    "CrossEntropyLossGrad",
    dtypes=FLOATS,
    relation=same,
    options=[FREE_DTYPES, _TARGET_DTYPES, _MAX_ROWS, _SMOOTHS_LABELS, _SHAPED_GRAD],
)
def cross_entropy_loss_backward(
    call: Call,
    grad_out: Tensor,
    log_prob: Tensor,
    target: Auxiliary,
    weight: Auxiliary | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: Number = 0.0,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `cross_entropy_loss` with respect to the logits, from its `log_prob`."""
    _check_call(call, "log_prob", log_prob, target, weight, reduction, label_smoothing)
    if reduction == "none":
        check_shape("grad_out", grad_out, target.shape, "that of `target`")
    elif not (grad_out.shape == (1,) and call.option("shaped_grad")):
        check_shape("grad_out", grad_out, (), "as the loss is reduced")
    return losses.cross_entropy_grad(
        *(log_prob, target, weight, grad_out),
        reduction=reduction,
        ignore_index=ignore_index,
        smoothing=label_smoothing,
    )


@arguments_of(cross_entropy_loss_backward)
def _from_the_loss(
    forward: Mapping[str, Any], differentiated: Collection[Tensor]
) -> dict[str, Any]:
    loss = forward["loss"]
    return {"out": loss, "grad_out": loss if forward["reduction"] == "none" else reshape(loss, ())}


def _by_class(input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """`input` with its classes on axis 1."""
    check_dtype("target", target.dtype, (UINT8, INT32, INT64), "that of a class index")
    check_least_rank("input", input, 1)
    scores = input if input.rank > 1 else reshape(input, (1, input.size))
    others = input.shape[: input.rank > 1] + input.shape[2:]
    check_shape("target", target, others, "that of `input` without its classes")
    if weight is not None:
        check_shape("weight", weight, scores.shape[1:2], "an element for each class")
    check_reduction(reduction)
    return scores


@operator("NLLLoss", dtypes=FLOATS, relation=same)
def nll_loss(
    call: Call,
    input: Tensor,
    target: Auxiliary,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    out: Output = REQUIRED,
    total_weight: Output | None = None,
) -> tuple[Tensor, ...]:
    """The negative log likelihood of [C], [N, C] or [N, C, ...], and the targets' total weight.

    A mean divides by that sum.
    """
    scores = _by_class(input, target, weight, reduction)
    return tuple(losses.nll(scores, target, weight, reduction=reduction, ignore_index=ignore_index))


@operator("NLLLossBackward", dtypes=FLOATS, relation=same)
def nll_loss_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    target: Auxiliary,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    total_weight: Tensor = REQUIRED,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `nll_loss` with respect to `input`, which gives only its shape."""
    scores = _by_class(input, target, weight, reduction)
    single = {"total_weight": total_weight}
    if reduction == "none":
        check_shape("grad_out", grad_out, target.shape, "that of `target`")
    else:
        single["grad_out"] = grad_out
    for name, tensor in single.items():
        if tensor.size != 1:
            raise invalid(name, "must have one element", f"shape {list(tensor.shape)}")
    gradient = losses.nll_grad(
        *(scores, target, weight, grad_out, total_weight),
        reduction=reduction,
        ignore_index=ignore_index,
    )
    return reshape(gradient, input.shape)
