"""Optimisers."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT32, FLOATS, INT64, DType
from aclnn.layout import Shape
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Array, Chips, Input, Row, Sample, among, between, promoted
from aclnn.selftest.samples import ODD, SHAPES

_DEFAULTS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}


def apply_adam_w(
    param: Array, m: Array, v: Array, grad: Array, step: Array, max_v: Any = None, **options: Any
) -> tuple[Any, ...]:
    lr, beta1, beta2, decay, eps = (options.get(*each) for each in _DEFAULTS.items())
    grad, steps = -grad if options.get("maximize") else grad, step.item() + 1
    m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
    max_v = v if max_v is None else np.maximum(max_v, v)
    direction = m / (1 - beta1**steps) / (np.sqrt(max_v / (1 - beta2**steps)) + eps)
    return param - lr * (direction + decay * param), m, v, max_v


def _torch_adam_w(
    param: Any, m: Any, v: Any, grad: Any, step: Any, max_v: Any = None, **options: Any
) -> Any:
    tensors = param, grad, m, v, v if max_v is None else max_v
    lists = [[each.to(param.dtype).flatten().clone()] for each in tensors]
    options = {**_DEFAULTS, "maximize": False, **options, "amsgrad": max_v is not None}
    peaks = [] if max_v is None else lists[4]
    torch._fused_adamw_(*lists[:4], peaks, [step.float().reshape(()) + 1], **options)
    return [lists[index][0].reshape(param.shape) for index in (0, 2, 3, 4)]


def _arguments(shape: Shape, *peak: str, state: DType | None = None, **more: Any) -> dict[str, Any]:
    return {
        "param": Input(shape),
        "m": Input(shape, dtype=state),
        **dict.fromkeys(("v", *peak), Input(shape, between(0.5, 4), state)),
        "grad": Input(shape),
        "step": Input((1,), between(1, 20), INT64),
        **more,
    }


_LARGE_STEP: dict[str, Any] = {
    "lr": 0.5,
    "beta1": 0.5,
    "beta2": 0.75,
    "weight_decay": 0.25,
    "eps": 0.125,
}

ROWS = [
    Row(
        "apply_adam_w",
        widened(apply_adam_w),
        FLOATS,
        [
            *(Sample(label, _arguments(shape, "max_v", lr=0.5)) for label, shape in SHAPES.items()),
            Sample("defaults", _arguments(ODD)),
            Sample("ascent", _arguments(ODD, maximize=True, **_LARGE_STEP)),
            Sample("first_step", _arguments(ODD, step=Input((), among(0), FLOAT32), lr=0.5)),
            Sample("no_memory", _arguments(ODD, beta1=0.0, beta2=0.0, weight_decay=0.0, lr=1.0)),
            Sample("float32_state", _arguments(ODD, state=FLOAT32, **_LARGE_STEP)),
        ],
        {name: promoted(name) for name in ("param", "m", "v", "max_v")},
        updates=True,
        oracle=_torch_adam_w,
        chips=Chips("H", lacking="old"),
        call=lambda shape, dtype: _arguments(shape, "max_v"),
        gradients=[],
        cancels=True,
    ),
]

RULES = """
apply_adam_w f16 | m=f16[64] | m
apply_adam_w f16 | max_v=f16[2,1] | max_v
apply_adam_w f16 | grad=f16[1,64] | grad
apply_adam_w f16 | v=f32[2,64] | v on all
apply_adam_w f16 | step=f32[] | on none
apply_adam_w f16 | step=i32[1] | step on all
apply_adam_w f16 | step=f16[1] | step
apply_adam_w f16 | step=i64[2] | step
apply_adam_w f16 | lr=-1e-3 | lr
apply_adam_w f16 | eps=float('nan') | eps
apply_adam_w f16 | beta2=1.0 | beta2
"""
