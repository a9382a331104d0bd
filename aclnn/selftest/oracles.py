"""What the oracles share. An oracle is an operator in PyTorch, with our parameters' names.

Only the test suite calls them, so `aclnn selftest` needs no PyTorch.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import (
    BFLOAT16,
)
from aclnn.selftest.rows import (
    Arguments,
    Row,
)


class _OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("torch"), name)


# Use it only inside a function.
torch: Any = _OnFirstUse()


def in_torch(path: str) -> Callable[..., Any]:
    """The function at that path under `torch`."""
    return lambda *arguments, **named: operator.attrgetter(path)(torch)(*arguments, **named)


def to_torch(value: Any) -> Any:
    if isinstance(value, list):
        return [to_torch(each) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == BFLOAT16.numpy:
        return torch.from_numpy(value.copy().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value.copy())


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16.numpy)
    return tensor.detach().numpy()


def torch_result(row: Row, arguments: Arguments) -> list[Any]:
    """A flat list with a tensor for each output, whether the call asked for it or not."""
    given = {key: to_torch(value) for key, value in arguments.items() if value is not None}
    result = row.oracle(**given)
    return list(result) if isinstance(result, tuple | list) else [result]


def backward_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The oracle of a backward operator, from the forward one's."""

    def backward(grad_out: Any, input: Any, **options: Any) -> Any:
        result, pull_back = torch.func.vjp(
            lambda x: function(x, **options), input.to(grad_out.dtype)
        )
        return pull_back(grad_out.expand_as(result))[0]

    return backward


def in_one_dtype(*tensors: Any) -> Any:
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
    return [each.to(dtype) for each in tensors]


def saturating_cast(input: Any, dtype: Any) -> Any:
    """PyTorch leaves a float that does not fit an integer undefined; the library saturates."""
    target = getattr(torch, str(dtype))
    if input.is_floating_point() and not target.is_floating_point and target is not torch.bool:
        limits, wide = torch.iinfo(target), input.double().nan_to_num(0)
        converted = torch.where(wide >= limits.max, limits.max, wide.to(target))
        return torch.where(wide <= limits.min, limits.min, converted)
    return input.to(target)
