"""Losses that compare each element with its own target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from aclnn.dtypes import FLOATS, INT64, DType
from aclnn.selftest.oracles import backward_of, torch
from aclnn.selftest.references import sigmoid, widened
from aclnn.selftest.rows import (
    Array,
    Chips,
    Input,
    Row,
    Sample,
    Values,
    among,
    between,
    moderate,
    sample,
    ties,
)
from aclnn.selftest.samples import LONG, ODD, SMALL

Formula = Callable[..., Any]


def _count(shape: Any, reduction: str) -> Any:
    return {"mean": np.prod(shape), "batchmean": np.prod(shape[:1])}.get(reduction, 1)


def _reduced(term: Formula) -> Formula:
    def reference(input: Array, target: Array, reduction: str = "mean", **options: Any) -> Any:
        terms = np.asarray(term(input, target, **options))
        return terms if reduction == "none" else terms.copy().sum() / _count(terms.shape, reduction)

    return widened(reference)


def _pulled_back(slope: Formula) -> Formula:
    def reference(
        grad_out: Array, input: Array, target: Array, reduction: str = "mean", **options: Any
    ) -> Any:
        input, target = np.broadcast_arrays(input, target)
        return grad_out * slope(input, target, **options) / _count(input.shape, reduction)

    return widened(reference)


def _in_torch(name: str) -> Formula:
    def oracle(input: Any, target: Any, reduction: Any = "mean", **options: Any) -> Any:
        loss, pair = getattr(torch.nn.functional, name), torch.broadcast_tensors(input, target)
        if (name, reduction) == ("kl_div", "mean"):  # which comes with a warning
            return loss(*pair, reduction="none", **options).mean()
        return loss(*pair, reduction=reduction, **options)

    return oracle


def _smooth_l1(x: Array, y: Array, beta: float = 1) -> Any:
    size = np.abs(x - y)
    return np.where(size < beta, size**2 / (2 * np.float64(beta)), size - beta / 2)


def _smooth_l1_slope(x: Array, y: Array, beta: float = 1) -> Any:
    return np.clip((x - y) / beta, -1, 1) if beta else np.sign(x - y)


def _logistic(x: Array, y: Array, weight: Any = 1, pos_weight: Any = 1) -> Any:
    return weight * (pos_weight * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x))


def _logistic_slope(x: Array, y: Array, weight: Any = 1, pos_weight: Any = 1) -> Any:
    return weight * ((1 - y) * sigmoid(x) - pos_weight * y * sigmoid(-x))


def _divergence(x: Array, y: Array, log_target: bool = False) -> Any:
    return np.exp(y) * (y - x) if log_target else np.where(y == 0, 0, y * np.log(y)) - y * x


def _with_cotangent(forward: Sample) -> Sample:
    given = forward.arguments
    shape = given["input"].shape if given.get("reduction") == "none" else ()
    return Sample(forward.name, {"grad_out": Input(shape, between(1, 4)), **given}, forward.dtypes)


def _pair(
    name: str,
    term: Formula,
    slope: Formula,
    *own: tuple[str, Mapping[str, Any]],
    inputs: Values = moderate,
    targets: Values = moderate,
    dtypes: Sequence[DType] = FLOATS,
    backward_excluded: str = "310b",
) -> Iterator[Row]:
    """A loss and its backward operator. `own` are named changes to the first sample."""

    def call(label: str, shape: Any, only: Any = dtypes, **changes: Any) -> Sample:
        tensors = {"input": Input(shape, inputs), "target": Input(shape, targets)}
        return sample(label, only, **tensors | changes)

    samples = [
        call("odd", ODD, reduction="none"),
        call("mean", ODD, FLOATS),
        call("long", (LONG,), FLOATS, reduction="mean"),
        call("broadcast", (3, 19), reduction="sum", target=Input((19,), targets)),
        call("empty", (2, 0, 3), reduction="sum"),
        call("rank0", (), FLOATS),
        *(call(label, ODD, **{"reduction": "none", **changes}) for label, changes in own),
    ]
    forward = Row(
        name,
        _reduced(term),
        dtypes,
        samples,
        tolerance=8,
        oracle=_in_torch(name),
        chips=Chips("H" + " i64" * (INT64 in dtypes), "cast", excluded="310b"),
        gradients=[call("small", SMALL.shape)],
        sums=True,
        cancels=True,
        shares_schedules=True,
    )
    yield forward
    yield evolve(
        forward,
        name=f"{name}_backward",
        reference=_pulled_back(slope),
        dtypes=FLOATS,
        samples=list(map(_with_cotangent, samples)),
        oracle=backward_of(forward.oracle),
        chips=Chips("H", "cast", excluded=backward_excluded),
        gradients=list(map(_with_cotangent, forward.gradients)),
        sums=False,
    )


_KINKS = {"input": Input(ODD, ties), "target": Input(ODD, ties)}
_FACTORS = {"weight": Input((5, 1), between(0.5, 2)), "pos_weight": Input((67,), between(0.5, 2))}

ROWS = [
    *_pair(
        "mse_loss",
        lambda x, y: (x - y) ** 2,
        lambda x, y: 2 * (x - y),
        backward_excluded="910 310b",
    ),
    *_pair(
        "l1_loss",
        lambda x, y: np.abs(x - y),
        lambda x, y: np.sign(x - y),
        ("kinks", _KINKS),
        dtypes=(INT64, *FLOATS),
    ),
    *_pair(
        "smooth_l1_loss",
        _smooth_l1,
        _smooth_l1_slope,
        ("kinks", {**_KINKS, "beta": 2.5}),
        ("sharp", {**_KINKS, "beta": 0}),
    ),
    *_pair(
        "binary_cross_entropy_with_logits",
        _logistic,
        _logistic_slope,
        ("weighted", _FACTORS),
        ("large", {"input": Input(ODD, among(-200, -30, 0, 30, 200))}),
        targets=between(0, 1),
    ),
    *_pair(
        "kl_div",
        _divergence,
        lambda x, y, log_target=False: -np.exp(y) if log_target else -y,
        ("zeros", {"target": Input(ODD, among(0, 0.25, 1))}),
        ("logarithms", {"log_target": True, "reduction": "batchmean"}),
        inputs=between(-6, -2),
        targets=between(0.125, 1),
        backward_excluded="old",
    ),
]

_ALL = " ".join(row.name for row in ROWS)
_LOGISTIC = "binary_cross_entropy_with_logits binary_cross_entropy_with_logits_backward"

RULES = f"""
{_ALL} f16 | target=f16[3] | target
{_ALL} f16 | reduction='max' | reduction
mse_loss f16 | target=f32[64] reduction=2 out=f32[] |
mse_loss f16 | reduction='batchmean' out=f16[] | reduction
mse_loss_backward f16 | grad_out=f16[3,2,64] | grad_out
l1_loss i64 | reduction='mean' out=i64[] | reduction
smooth_l1_loss smooth_l1_loss_backward f16 | beta=-1.0 | beta
{_LOGISTIC} f16 | pos_weight=f16[2] | pos_weight
"""
