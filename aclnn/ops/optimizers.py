"""Optimisers, which update a parameter and its state in place."""

from __future__ import annotations

from aclnn.api.checks import Call, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Tensor, Updated
from aclnn.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, Number
from aclnn.errors import invalid
from aclnn.l0ops.optimizers import adam_w
from aclnn.ops.limits import FREE_DTYPES, check_paired


@operator("ApplyAdamWV2", "ApplyAdamW", dtypes=FLOATS, options=[FREE_DTYPES])
def apply_adam_w(
    call: Call,
    param: Updated,
    m: Updated,
    v: Updated,
    max_v: Updated | None = None,
    grad: Tensor = REQUIRED,
    step: Auxiliary = REQUIRED,
    lr: Number = 1e-3,
    beta1: Number = 0.9,
    beta2: Number = 0.999,
    weight_decay: Number = 0.01,
    eps: Number = 1e-8,
    maximize: bool = False,
) -> tuple[Tensor | None, ...]:
    """One step of AdamW, or with `max_v` of AMSGrad. `step` counts the steps already taken.

    It is read when the plan runs, and is left as it is.
    """
    for name, tensor in (("m", m), ("v", v), ("max_v", max_v), ("grad", grad)):
        if tensor is not None:
            check_paired(call, name, tensor.dtype, (param.dtype,), param.dtype)
            check_shape(name, tensor, param.shape, "that of `param`")
    counts = INT32, INT64, FLOAT32, FLOAT64
    check_paired(call, "step", step.dtype, (INT64, FLOAT32), "any parameter", counts)
    if step.size != 1:
        raise invalid("step", "must have one element", f"shape {list(step.shape)}")
    for name, number in (("lr", lr), ("weight_decay", weight_decay), ("eps", eps)):
        if not number >= 0:
            raise invalid(name, "must not be negative", number)
    for name, number in (("beta1", beta1), ("beta2", beta2)):
        if not 0 <= number < 1:
            raise invalid(name, "must lie in [0, 1)", number)
    updated = adam_w(
        *(param, m, v, max_v, grad, step),
        lr=lr,
        beta1=beta1,
        beta2=beta2,
        weight_decay=weight_decay,
        eps=eps,
        maximize=maximize,
    )
    return *updated[:3], max_v and updated[3]
