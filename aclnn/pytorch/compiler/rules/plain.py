"""The aten ops that an operator's definition names, because the two mean the same."""

from __future__ import annotations

from typing import Any

from aclnn.api.checks import boolean
from aclnn.api.definition import REGISTRY, BuiltIn
from aclnn.dtypes import DType
from aclnn.pytorch.compiler.rules.conversions import checked, rounded, to
from aclnn.pytorch.compiler.rules.table import rule


def _derive(operator: BuiltIn) -> None:
    """PyTorch converts an op's tensors to one dtype first, and checks that its numbers fit."""
    kinds = [operator._kinds[name] for name, _ in operator._inputs]
    compares = operator._relation is boolean

    def converted(kind: str, argument: Any, dtype: DType) -> Any:
        if kind in ("Tensor", "Tensor | None", "Operand"):
            return to(rounded(checked(argument, dtype), dtype), dtype)
        return checked(argument, dtype) if kind in ("Number", "Number | None") else argument

    @rule(" ".join(operator._aten), compares=compares)
    def formula(dtype: DType, *arguments: Any) -> Any:
        given = [converted(*each, dtype) for each in zip(kinds, arguments, strict=True)]
        return operator._call(given, None, None, None, None)


for _operator in REGISTRY.values():
    _derive(_operator)
