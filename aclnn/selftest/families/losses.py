"""Losses between the scores of classes and a class index."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT8, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import backward_of, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Array, Chips, Input, Row, Sample, between, promoted
from aclnn.selftest.samples import LONG


def _shares(
    classes: int,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    """How much each log-probability takes from the loss."""
    weight = np.ones(classes) if weight is None else weight
    counted = (target != ignore_index)[:, None]
    is_label = counted & (target[:, None] == np.arange(classes))
    shares = ((1 - label_smoothing) * is_label + label_smoothing / classes * counted) * weight
    return shares / (is_label * weight).sum() if reduction == "mean" else shares


def cross_entropy_loss(input: Array, target: Array, **options: Any) -> tuple[Any, Any]:
    log_prob = input - np.log(np.exp(input).sum(1, keepdims=True))
    losses = -(_shares(input.shape[1], target, **options) * log_prob).sum(1)
    return losses if options.get("reduction") == "none" else losses.sum(keepdims=True), log_prob


def cross_entropy_loss_backward(
    grad_out: Array, log_prob: Array, target: Array, **options: Any
) -> Any:
    shares = _shares(log_prob.shape[1], target, **options) * grad_out.reshape(-1, 1)
    return np.exp(log_prob) * shares.sum(1, keepdims=True) - shares


def _torch_loss(input: Any, target: Any, weight: Any = None, **options: Any) -> Any:
    wide = input.to(torch.promote_types(input.dtype, torch.float32))
    weight = None if weight is None else weight.to(wide.dtype)
    loss = torch.nn.functional.cross_entropy(wide, target.long(), weight, **options)
    return loss.reshape(-1).to(input.dtype), input.log_softmax(1)


def _torch_loss_backward(grad_out: Any, log_prob: Any, target: Any, **options: Any) -> Any:
    """The loss is linear in `log_prob`, so its slope can be taken anywhere."""
    zeros = torch.zeros_like(log_prob)
    _, pull_back = torch.func.vjp(lambda x: _smooth_nll(x, target, **options), zeros)
    (slope,) = pull_back(grad_out.reshape(-1))
    return torch._log_softmax_backward_data(slope, log_prob, 1, log_prob.dtype)


def _smooth_nll(
    log_prob: Any,
    target: Any,
    weight: Any = None,
    reduction: Any = "mean",
    ignore_index: Any = -100,
    label_smoothing: Any = 0,
) -> Any:
    """PyTorch's own loss has no gradient for `weight`."""
    classes, counted = log_prob.shape[1], target != ignore_index
    weight = log_prob.new_ones(classes) if weight is None else weight.to(log_prob.dtype)
    labels, terms = target.long() * counted, -log_prob * weight
    own = terms.gather(1, labels[:, None])[:, 0]
    losses = ((1 - label_smoothing) * own + label_smoothing * terms.mean(1)) * counted
    if reduction == "none":
        return losses
    return losses.sum(0, True) / ((weight[labels] * counted).sum() if reduction == "mean" else 1)


def _smooth_loss(input: Any, target: Any, **options: Any) -> Any:
    return _smooth_nll(input.log_softmax(1), target, **options), input.log_softmax(1)


def _of_weights(dtype: DType) -> DType:
    return FLOAT64 if dtype is FLOAT64 else FLOAT32


def _arguments(
    backward: bool, shape: Shape, weighted: bool = True, indices: DType = INT64, **options: Any
) -> dict[str, Any]:
    arguments: dict[str, Any] = {"input": Input(shape)}
    if backward:
        cotangent = Input(shape[:1] if options.get("reduction") == "none" else ())
        arguments = {"grad_out": cotangent, "log_prob": Input(shape, between(-6, -1))}
    arguments["target"] = Input(shape[:-1], between(0, min(shape[-1], 100) - 1), indices)
    if weighted:
        arguments["weight"] = Input(shape[-1:], between(0.5, 2), _of_weights)
    return arguments | options


def losses(backward: bool) -> list[Sample]:
    def call(label: str, shape: Shape, weighted: bool = True, **options: Any) -> Sample:
        return Sample(label, _arguments(backward, shape, weighted, **options))

    return [
        call("odd", (15, 67)),
        call("plain", (15, 67), False, reduction="none"),
        call("ignored", (41, 3), False, ignore_index=1),
        call("smoothed", (41, 5), ignore_index=2, label_smoothing=0.25, reduction="none"),
        call("smoothed_mean", (15, 67), False, label_smoothing=0.125, indices=INT32),
        call("many_rows", (LONG // 7, 9), reduction="mean"),
        call("long", (2, LONG // 2), reduction="sum"),
        call("one_class", (5, 1), reduction="sum"),
        call("empty", (0, 6), reduction="sum"),
    ]


def _small(backward: bool) -> list[Sample]:
    """A chip cannot differentiate a smoothed loss, so only the backward operator has one."""
    return [
        Sample("rows", _arguments(backward, (7, 3), ignore_index=1, reduction="none")),
        Sample("mean", _arguments(backward, (7, 3), ignore_index=1, label_smoothing=backward / 4)),
    ]


def _nll_shares(input: Array, target: Array, weight: Any = None, ignore_index: int = -100) -> Any:
    """Each score's weight in the loss, with the classes last."""
    classes = np.arange(input.shape[input.ndim > 1])
    is_label = (target[..., None] == classes) & (target[..., None] != ignore_index)
    return is_label * (1.0 if weight is None else weight)


def nll_loss(input: Array, target: Array, reduction: str = "mean", **options: Any) -> Any:
    shares = _nll_shares(input, target, **options)
    losses = -(shares * np.moveaxis(input, int(input.ndim > 1), -1)).sum(-1)
    reduced = losses.sum() / (shares.sum() if reduction == "mean" else 1)
    return losses if reduction == "none" else reduced, shares.sum()


def nll_loss_backward(
    grad_out: Array, input: Array, total_weight: Array, reduction: str = "mean", **options: Any
) -> Any:
    slopes = -_nll_shares(input, **options) * grad_out[..., None]
    return np.moveaxis(slopes, -1, int(input.ndim > 1)) / (
        total_weight if reduction == "mean" else 1
    )


def _smooth_nll_loss(
    input: Any, target: Any, weight: Any = None, reduction: Any = "mean", ignore_index: Any = -100
) -> Any:
    rows = input.movedim(int(input.dim() > 1), -1).reshape(
        target.numel(), input.shape[input.dim() > 1]
    )
    flat = target.long().reshape(-1)
    loss = _smooth_nll(rows, flat, weight, reduction, ignore_index)
    total = _smooth_nll(-torch.ones_like(rows), flat, weight, "sum", ignore_index)
    return loss.reshape(target.shape if reduction == "none" else ()), total[0]


def _torch_nll_loss(input: Any, target: Any, reduction: Any = "mean", **options: Any) -> Any:
    """PyTorch keeps the total weight to itself, so it is the loss of scores of -1."""
    loss = functools.partial(torch.nn.functional.nll_loss, target=target.long(), **options)
    return loss(input, reduction=reduction), loss(-torch.ones_like(input), reduction="sum")


def _torch_nll_loss_backward(
    grad_out: Any, total_weight: Any, reduction: Any = "mean", **arguments: Any
) -> Any:
    def loss(input: Any, **given: Any) -> Any:
        return _smooth_nll_loss(input, **given, reduction="none")[0]

    grad = grad_out / total_weight if reduction == "mean" else grad_out
    return backward_of(loss)(grad, **arguments)


def _nll_call(
    backward: bool, shape: Shape, indices: DType = INT64, **options: Any
) -> dict[str, Any]:
    """The classes that it names are few, so that they exist in any shape that has two."""
    targets = shape[: len(shape) > 1] + shape[2:]
    arguments = {
        "input": Input(shape, between(-6, -1)),
        "target": Input(targets, between(0, 1), indices),
    }
    if backward:
        arguments["grad_out"] = Input(targets if options.get("reduction") == "none" else ())
        arguments["total_weight"] = Input((), between(1, 9))
    return arguments | options


def _nll_samples(backward: bool) -> list[Sample]:
    def call(label: str, shape: Shape, **options: Any) -> Sample:
        return Sample(label, _nll_call(backward, shape, **options))

    weight = Input((5,), between(0.5, 2))
    return [
        call(
            "odd",
            (67, 5),
            weight=weight,
            target=Input((67,), between(0, 4), INT64),
            reduction="none",
        ),
        call("ignored", (41, 5), weight=weight, ignore_index=1, indices=INT32),
        call("maps", (3, 4, 5, 7), reduction="none", ignore_index=0),
        call("one_row", (19,), indices=UINT8, reduction="sum"),
        call("long", (LONG // 7, 3)),
        call("empty", (0, 6), reduction="sum"),
        *[call("bare", (9, 3), total_weight=None)] * (not backward),
    ]


_SMALL_NLL: dict[str, Any] = {
    "weight": Input((3,), between(0.5, 2)),
    "ignore_index": 2,
    "target": Input((7,), between(0, 2), INT64),
}

ROWS = [
    Row(
        "cross_entropy_loss",
        widened(cross_entropy_loss),
        FLOATS,
        losses(False),
        dict.fromkeys(("loss", "log_prob"), promoted("input")),
        tolerance=8,
        oracle=_torch_loss,
        chips=Chips("H", lacking="old"),
        call=lambda shape, dtype: _arguments(False, shape),
        least_rank=None,
        gradients=_small(False),
        smooth_oracle=_smooth_loss,
        sums=True,
        cancels=True,
    ),
    Row(
        "cross_entropy_loss_backward",
        widened(cross_entropy_loss_backward),
        FLOATS,
        losses(True),
        {"out": promoted("log_prob")},
        tolerance=8,
        oracle=_torch_loss_backward,
        chips=Chips("H", "same", lacking="old"),
        call=lambda shape, dtype: _arguments(True, shape),
        least_rank=None,
        gradients=_small(True),
        sums=True,
        cancels=True,
    ),
    Row(
        "nll_loss",
        widened(nll_loss),
        FLOATS,
        _nll_samples(False),
        dict.fromkeys(("out", "total_weight"), promoted("input")),
        tolerance=8,
        oracle=_torch_nll_loss,
        chips=Chips("H", "same", excluded="310b"),
        call=lambda shape, dtype: _nll_call(False, shape),
        least_rank=1,
        gradients=[Sample("small", _nll_call(False, (7, 3), **_SMALL_NLL))],
        smooth_oracle=_smooth_nll_loss,
        sums=True,
        shares_schedules=True,
    ),
    Row(
        "nll_loss_backward",
        widened(nll_loss_backward),
        FLOATS,
        _nll_samples(True),
        oracle=_torch_nll_loss_backward,
        chips=Chips("H", "same", excluded="310p 310b"),
        call=lambda shape, dtype: _nll_call(True, shape),
        least_rank=1,
        gradients=[Sample("small", _nll_call(True, (7, 3), **_SMALL_NLL))],
        shares_schedules=True,
    ),
]

_BOTH = "cross_entropy_loss cross_entropy_loss_backward"

RULES = f"""
{_BOTH} f16 | target=i16[2] | target
{_BOTH} f16 | target=i64[2,1] | target
{_BOTH} f16 | weight=f32[2] | weight
{_BOTH} f16 | weight=f16[64] | weight on all
{_BOTH} f16 | reduction='max' | reduction
{_BOTH} f16 | label_smoothing=1.5 | label_smoothing
{_BOTH} f16 | label_smoothing=-0.1 | label_smoothing
{_BOTH} f16 | ignore_index=2**63-1 |
cross_entropy_loss f16 | input=f16[64] | input
cross_entropy_loss f16 | input=f16[2,0] | input
cross_entropy_loss f16 | loss=f16[] | loss
cross_entropy_loss f16 | loss=f32[1] | loss
cross_entropy_loss f16 | reduction='none' loss=f16[2] |
cross_entropy_loss f16 | target=i32[2] label_smoothing=0.1 | on none
cross_entropy_loss f16[200000,1] | | on none
cross_entropy_loss f16[200001,1] | | input on all
cross_entropy_loss_backward f16 | grad_out=f16[2] | grad_out
cross_entropy_loss_backward f16 | reduction='none' | grad_out
cross_entropy_loss_backward f16 | grad_out=f16[1] | grad_out on all
cross_entropy_loss_backward f16 | target=i32[2] | target on all
cross_entropy_loss_backward f16 | label_smoothing=0.1 | label_smoothing on all
nll_loss nll_loss_backward f16 | target=i16[2] | target
nll_loss nll_loss_backward f16 | target=i64[2,1] | target
nll_loss nll_loss_backward f16 | weight=f16[2] | weight
nll_loss nll_loss_backward f16 | weight=f32[64] | weight
nll_loss nll_loss_backward f16 | reduction=3 | reduction
nll_loss_backward f16 | grad_out=f16[2] | grad_out
nll_loss_backward f16 | total_weight=f16[2] | total_weight
"""
