"""What the rows of elementwise operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aclnn.dtypes import ALL, DType
from aclnn.selftest.oracles import in_torch, torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import Chips, Input, Row, Values, floating, moderate, promoted, sample
from aclnn.selftest.samples import SMALL, unary

Formula = Callable[..., Any]


def unary_row(
    name: str,
    function: Formula,
    dtypes: Sequence[DType],
    chips: Chips,
    values: Values = moderate,
    gradient_at: Input = SMALL,
    **more: Any,
) -> Row:
    """One that takes every dtype gives floats."""
    return Row(
        name,
        widened(lambda input: function(input)),
        dtypes,
        unary(values),
        {"out": floating("input") if dtypes is ALL else promoted("input")},
        oracle=more.pop("oracle", in_torch(name)),
        chips=chips,
        gradients=[sample("small", input=gradient_at)],
        elementwise=True,
        **more,
    )


def with_limits(function: Any) -> Any:
    """PyTorch multiplies infinity by zero where the library takes the limit."""
    return lambda input, **options: torch.where(
        input.isinf(), input.relu(), function(input, **options)
    )


def on_tensors(name: str) -> Formula:
    """Ranks play no part in the library's promotion, so a number becomes a rank-0 tensor."""
    function = in_torch(name)
    return lambda input, other: function(torch.as_tensor(input), torch.as_tensor(other))
