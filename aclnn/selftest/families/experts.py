"""Routing tokens to a mixture of experts."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import BOOL, FLOATS, INT32
from aclnn.selftest.families.reductions import softmax
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Array, Chips, Input, Row, among, promoted, sample, ties


def moe_gating_top_k_softmax(
    input: Array, finished: Array | None = None, k: int = 1
) -> tuple[Array, Array, Array]:
    experts = np.argsort(-input, -1, kind="stable")[..., :k]
    weights = np.take_along_axis(softmax(input), experts, -1)
    numbers = np.arange(experts.size).reshape(k, -1).T.reshape(experts.shape)
    if finished is not None:
        experts = np.where(finished[..., None], input.shape[-1], experts)
    return weights, experts, numbers


def _torch_gating(input: Any, finished: Any = None, k: Any = 1) -> Any:
    experts = input.sort(dim=-1, descending=True, stable=True).indices.narrow(-1, 0, k)
    weights = input.softmax(-1).gather(-1, experts)
    rows = experts.numel() // k
    numbers = torch.arange(rows)[:, None] + rows * torch.arange(k)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], input.shape[-1])
    return weights, experts.int(), numbers.reshape(experts.shape).int()


_SAMPLES = [
    sample("odd", input=Input((3, 5, 67)), finished=Input((3, 5), among(0, 1), BOOL), k=4),
    sample("best", input=Input((41, 16))),
    sample("ties", input=Input((37, 32), ties), k=8),
    sample("masked", input=Input((37, 16), among(-np.inf, 1, 2, 2.5)), k=14),
    sample("every_expert", input=Input((5, 3)), k=3),
    sample("ranked", input=Input((7, 48), ties), k=40),
    sample("one_row", input=Input((19,)), k=2),
    sample("many_rows", input=Input((3001, 16)), k=2),
    sample("empty", input=Input((0, 16)), k=2),
]

ROWS = [
    Row(
        "moe_gating_top_k_softmax",
        widened(moe_gating_top_k_softmax),
        FLOATS,
        _SAMPLES,
        {"out": promoted("input"), "expert_idx": lambda _: INT32, "row_idx": lambda _: INT32},
        tolerance=8,
        needs={each.name: "numbers_rows" for each in _SAMPLES},
        oracle=_torch_gating,
        chips=Chips("H", lacking="910 310b", own={"310p": "f16"}),
        call=lambda shape, dtype: {"input": Input(shape), "k": 2},
        least_rank=None,
        gradients=[
            sample("small", input=Input((3, 16)), finished=Input((3,), among(0, 1), BOOL), k=3),
            sample("ranked", input=Input((2, 20)), k=18),
        ],
        sums=True,
    ),
]

RULES = """
moe_gating_top_k_softmax f16 | k=0 | k
moe_gating_top_k_softmax f16 | k=65 | k
moe_gating_top_k_softmax f16 | input=f16[] | input
moe_gating_top_k_softmax f16 | out=f32[2,2] | out
moe_gating_top_k_softmax f16 | expert_idx=i64[2,2] | expert_idx
moe_gating_top_k_softmax f16 | finished=u8[2] | finished
moe_gating_top_k_softmax f16 | finished=bool[2,1] | finished
moe_gating_top_k_softmax f16 | finished=bool[2] | finished on 310p
moe_gating_top_k_softmax f16[64] | | input on all
moe_gating_top_k_softmax f16[2,3,64] | | input on 310p
moe_gating_top_k_softmax f16[1,2,3,64] | | input on all
moe_gating_top_k_softmax f16[2,24] | | input on 310p
moe_gating_top_k_softmax f16[2,272] | | input on 310p
moe_gating_top_k_softmax f16[2,2064] | | input on 310p 950
moe_gating_top_k_softmax f16[2,2048] | k=1025 out=... | k on all
"""
