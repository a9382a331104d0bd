"""Routing tokens to a mixture of experts."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Auxiliary, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import BOOL, FLOATS, INT32, INT64
from aclnn.errors import invalid
from aclnn.l0ops.experts import gate_experts
from aclnn.layout import check_size
from aclnn.ops.limits import MIN_INPUT_RANK, check_input_rank, check_limit
from aclnn.platform.declarations import Option

_MAX_K = Option("max_k", 0, "The largest `k`")
_MAX_EXPERTS = Option("max_experts", 0, "The most experts, which is the last extent of `input`")
_EXPERTS_MULTIPLE = Option(
    "experts_multiple", 1, "The number of experts must be a multiple of this"
)
_TAKES_FINISHED = Option("takes_finished", True, "Whether `finished` may be given")
_NUMBERS_ROWS = Option("numbers_rows", True, "If false, `row_idx` is filled with 0, with a note")


@operator(
    "MoeGatingTopKSoftmax",
    dtypes=FLOATS,
    options=[
        *(MIN_INPUT_RANK, _MAX_K, _MAX_EXPERTS),
        *(_EXPERTS_MULTIPLE, _TAKES_FINISHED, _NUMBERS_ROWS),
    ],
)
def moe_gating_top_k_softmax(
    call: Call,
    input: Tensor,
    finished: Auxiliary | None = None,
    k: int = 1,
    out: Output = REQUIRED,
    expert_idx: Output = REQUIRED,
    row_idx: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The `k` largest of softmax(input) along the last axis, in order and not renormalised.

    `expert_idx` holds their places, or the number of experts where `finished` is set. For choice j
    of row r, `row_idx` is j * rows + r.
    """
    check_dtype("out", out.dtype, (input.dtype,), "that of `input`")
    for output in (expert_idx, row_idx):
        check_dtype(output.name, output.dtype, (INT32,), "that of an index")
    check_input_rank(call, input)
    rows, experts = math.prod(input.shape[:-1]), input.shape[-1]
    shape = f"shape {list(input.shape)}"
    if not 1 <= k <= experts:
        raise invalid("k", f"must lie between 1 and the number of experts, {experts}", k)
    if max(experts, rows * k) > INT32.highest:
        raise invalid("input", "must have few enough experts and choices for int32", shape)
    check_size("input", (*input.shape, experts), INT64)  # experts may be compared in pairs
    check_limit(call, "max_k", "k", "a value", k)
    check_limit(call, "max_experts", "input", "a last extent", experts)
    if experts % (multiple := call.option("experts_multiple") or 1):
        raise invalid("input", f"must have a multiple of {multiple} experts on this chip", shape)
    if finished is not None:
        if not call.option("takes_finished"):
            raise invalid("finished", "must be None on this chip", "a tensor")
        check_dtype("finished", finished.dtype, (BOOL,), "that of a mask")
        check_shape("finished", finished, input.shape[:-1], "an element for each row of `input`")
    if not call.option("numbers_rows"):
        call.note(NoteKind.CAVEAT, "on this chip, aclnnMoeGatingTopKSoftmax fills `row_idx` with 0")
    return tuple(gate_experts(input, finished, k=k, numbered=call.option("numbers_rows")))
