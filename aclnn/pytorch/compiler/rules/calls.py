"""The model's own calls of aclnn's operators, which fuse with the aten ops around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.api.bridge.calls import mapped
from aclnn.api.bridge.library import ENTRIES
from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.pytorch.compiler.rules.table import current_trace, require, rule


@rule("aclnn::call")
def _call(
    dtype: DType,
    name: str,
    tensors: Sequence[Traced],
    integers: Sequence[int],
    sizes: Sequence[int],
) -> list[Traced]:
    entry, trace = ENTRIES[name], current_trace()
    operator, _, profile, fuse = entry.call
    reason = f"it is aclnn's {operator.name}, with a plan of its own for its `platform` or `fuse`"
    require(profile is trace.profile and fuse is None, reason)
    require(not entry.may_change, f"it is the composed function {operator.name}, at dynamic sizes")
    leaves: list[Any] = []
    returned = trace.apply(operator, entry.arguments(tensors, integers), {})
    mapped(leaves.append, returned)
    results = [each for each in leaves if each is not None]
    entry.check(results, sizes)
    return results
