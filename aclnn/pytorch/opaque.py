"""The one-call form inside torch.compile, where it ends the graph and runs as usual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from aclnn.api.operator import Operator


def _call(operator: Operator, *call: Any) -> Any:
    return operator._call(*call)


call_in_graph: Callable[..., Any] = torch.compiler.disable(
    _call,
    reason="aclnn traces only calls on torch tensors, without out= or stream=, "
    "and only on the releases of torch that `aclnn info` calls tested",
)
