"""The one-call form inside torch.compile, where it ends the graph and runs as usual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


call: Callable[..., Any] = torch.compiler.disable(
    _call,
    reason="aclnn traces only calls on torch tensors, without out= or stream=, "
    "and only on the releases of torch that `aclnn info` calls tested",
)
