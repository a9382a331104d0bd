"""The attention operators: one for training, with its backward, and three for inference."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Lengths, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS, Number
from aclnn.errors import invalid
from aclnn.l0ops.attention import steps
from aclnn.l0ops.movement import broadcast_to, narrow
from aclnn.l0ops.pointwise import convert, equal, log, select
from aclnn.layout import Shape, with_extent
from aclnn.ops.attention import limits
from aclnn.ops.attention.arguments import Arguments, Problem, read
from aclnn.ops.attention.layouts import (
    by_heads,
    check_layout,
    in_layout,
    shape_of,
    statistics_layout,
)

# The vendor's kernels write each of a row's statistics this many times.
STATISTIC_COPIES = 8
_OF_QUERY = "that of `query`"


def _problem(call: Call, given: Arguments) -> Problem:
    given = limits.as_the_chip_reads(call, given)
    problem = read(call, given)
    limits.check_limits(call, given, problem)
    return problem


def _attend(
    step: Callable[..., Sequence[Tensor]], problem: Problem, layout: str, out: Output
) -> tuple[Tensor, Tensor, Tensor]:
    """The result in its layout, and the two statistics by heads."""
    check_dtype("out", out.dtype, (problem.query.dtype,), _OF_QUERY)
    result, peak, total = step(*problem.tensors, **problem.attrs)
    return in_layout(convert(result, problem.query.dtype), layout), peak, total


def _check_statistic(name: str, statistic: Tensor | Output | None, query: Tensor) -> None:
    if statistic is not None:
        check_dtype(name, statistic.dtype, (query.dtype.compute,), f"as `query` is {query.dtype}")


def _statistic_shape(problem: Problem) -> Shape:
    batch, heads, queries, _ = problem.query.shape
    rows = (queries, heads) if problem.mode.packed else (batch, heads, queries)
    return *rows, STATISTIC_COPIES


@operator(
    "FlashAttentionScore", "FlashAttentionVarLenScore", dtypes=FLOATS, options=limits.OF_TRAINING
)
def flash_attention_score(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Auxiliary | None = None,
    atten_mask: Auxiliary | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    scale: Number | None = None,
    pre_tokens: int | None = None,
    next_tokens: int | None = None,
    head_num: int = 0,
    layout: str = "BNSD",
    sparse_mode: int = 0,
    softmax_max: Output = REQUIRED,
    softmax_sum: Output = REQUIRED,
    out: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """softmax(scale * (query @ key.T + pse)) @ value, and statistics for the backward pass.

    True in `atten_mask` hides a key. `scale` defaults to 1 / sqrt(D).
    """
    given = Arguments(
        *(query, key, value, pse, atten_mask, actual_seq_qlen, actual_seq_kvlen),
        *(scale, layout, head_num, pre_tokens, next_tokens, sparse_mode),
        trains=True,
    )
    _check_statistic("softmax_max", softmax_max, query)
    _check_statistic("softmax_sum", softmax_sum, query)
    result, *statistics = _attend(steps.flash_attention_score, _problem(call, given), layout, out)
    repeated = (broadcast_to(n, with_extent(n.shape, 3, STATISTIC_COPIES)) for n in statistics)
    return *(in_layout(each, statistics_layout(layout)) for each in repeated), result


@operator(
    "FlashAttentionScoreGrad",
    "FlashAttentionUnpaddingScoreGrad",
    dtypes=FLOATS,
    options=limits.OF_TRAINING,
)
def flash_attention_score_backward(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_out: Tensor,
    pse: Auxiliary | None = None,
    atten_mask: Auxiliary | None = None,
    softmax_max: Auxiliary = REQUIRED,
    softmax_sum: Auxiliary = REQUIRED,
    output: Tensor = REQUIRED,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    scale: Number | None = None,
    pre_tokens: int | None = None,
    next_tokens: int | None = None,
    head_num: int = 0,
    layout: str = "BNSD",
    sparse_mode: int = 0,
    grad_query: Output = REQUIRED,
    grad_key: Output = REQUIRED,
    grad_value: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The gradients of `flash_attention_score`, from its three results."""
    given = Arguments(
        *(query, key, value, pse, atten_mask, actual_seq_qlen, actual_seq_kvlen),
        *(scale, layout, head_num, pre_tokens, next_tokens, sparse_mode),
        trains=True,
    )
    problem = _problem(call, given)
    for each in (grad_query, grad_key, grad_value):
        check_dtype(each.name, each.dtype, (query.dtype,), _OF_QUERY)
    heads, size = problem.query.shape[1], problem.value.shape[3]
    shape = (*query.shape[:-1], heads * size if layout.endswith("H") else size)
    saved = []
    for name, tensor in (("grad_out", grad_out), ("output", output)):
        check_dtype(name, tensor.dtype, (query.dtype,), _OF_QUERY)
        check_shape(name, tensor, shape, "that of the forward result")
        saved.append(by_heads(name, tensor, layout, heads))
    for name, tensor in (("softmax_max", softmax_max), ("softmax_sum", softmax_sum)):
        _check_statistic(name, tensor, query)
        check_shape(name, tensor, _statistic_shape(problem), "as the forward gives it")
        first = narrow(tensor, tensor.rank - 1, 0, 1)
        saved.append(by_heads(name, first, statistics_layout(layout)))
    gradients = steps.attention_grad(*saved, *problem.tensors, **problem.attrs)
    return tuple(in_layout(convert(each, query.dtype), layout) for each in gradients)


@operator(
    "FusedInferAttentionScoreV3",
    "FusedInferAttentionScore",
    dtypes=FLOATS,
    options=[*limits.OF_INFERENCE, *limits.OF_PAGING],
)
def fused_infer_attention_score(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Auxiliary | None = None,
    atten_mask: Auxiliary | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    block_table: Auxiliary | None = None,
    num_heads: int = 0,
    scale: Number | None = None,
    pre_tokens: int | None = None,
    next_tokens: int | None = None,
    layout: str = "BNSD",
    num_kv_heads: int = 0,
    sparse_mode: int = 0,
    block_size: int = 0,
    out: Output = REQUIRED,
    lse: Output | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(scale * query @ key.T + pse) @ value, and the logarithm of each softmax's sum.

    True in `atten_mask` hides a key. `scale` defaults to 1 / sqrt(D). Lengths that are tensors are
    read when the plan runs, and nothing past them affects the result.
    """
    given = Arguments(
        *(query, key, value, pse, atten_mask, actual_seq_qlen, actual_seq_kvlen),
        *(scale, layout, num_heads, pre_tokens, next_tokens, sparse_mode),
        *(num_kv_heads, block_table, block_size),
    )
    _check_statistic("lse", lse, query)
    problem = _problem(call, given)
    result, peak, total = _attend(steps.fused_infer_attention_score, problem, layout, out)
    is_empty = equal(total, 0)
    logarithm = select(is_empty, math.inf, peak + log(select(is_empty, 1, total)))
    return result, in_layout(logarithm, statistics_layout(layout))


@operator(
    "PromptFlashAttentionV3", "PromptFlashAttention", dtypes=FLOATS, options=limits.OF_INFERENCE
)
def prompt_flash_attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Auxiliary | None = None,
    atten_mask: Auxiliary | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    num_heads: int = 0,
    scale: Number | None = None,
    pre_tokens: int | None = None,
    next_tokens: int | None = None,
    layout: str = "BNSD",
    num_kv_heads: int = 0,
    sparse_mode: int = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """As `fused_infer_attention_score`, without a paged cache or `lse`."""
    given = Arguments(
        *(query, key, value, pse, atten_mask, actual_seq_qlen, actual_seq_kvlen),
        *(scale, layout, num_heads, pre_tokens, next_tokens, sparse_mode, num_kv_heads),
    )
    return _attend(steps.prompt_flash_attention, _problem(call, given), layout, out)[0]


@operator(
    "IncreFlashAttentionV4",
    "IncreFlashAttention",
    dtypes=FLOATS,
    options=[*limits.OF_INFERENCE, *limits.OF_PAGING],
)
def incre_flash_attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Auxiliary | None = None,
    atten_mask: Auxiliary | None = None,
    actual_seq_kvlen: Lengths | None = None,
    block_table: Auxiliary | None = None,
    num_heads: int = 0,
    scale: Number | None = None,
    layout: str = "BNSD",
    num_kv_heads: int = 0,
    block_size: int = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """As `fused_infer_attention_score`, for one query in each sequence."""
    check_layout(layout, "BNSD BSND BSH SBH")
    if query.rank == len(layout) and query.shape[layout.index("S")] != 1:
        raise invalid("query", f"must have an S of 1, in the layout {layout}", shape_of(query))
    given = Arguments(
        *(query, key, value, pse, atten_mask, None, actual_seq_kvlen, scale, layout, num_heads),
        num_kv_heads=num_kv_heads,
        block_table=block_table,
        block_size=block_size,
    )
    return _attend(steps.incre_flash_attention, _problem(call, given), layout, out)[0]
