"""The aten ops that ACLNN lacks, as PyTorch's own decompositions into ops that have a rule.

A decomposition runs inside the op's formula, on meta tensors of this call's shapes. So the graph
keeps the op itself, and PyTorch's kernel takes it whenever one of the pieces is declined.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from aclnn.api.traced import Traced
from aclnn.dtypes import DType, as_dtype
from aclnn.pytorch.compiler.eager import outside_the_trace
from aclnn.pytorch.compiler.nodes import called_by_position, overload_of
from aclnn.pytorch.compiler.rules.conversions import to
from aclnn.pytorch.compiler.rules.table import RULES, Role, Unsupported, require, rule

# Only those whose decompositions give eager mode's values on PyTorch's OpInfo samples.
DECOMPOSED = """
    pixel_unshuffle channel_shuffle rot90 frac heaviside deg2rad rad2deg nansum
    count_nonzero count_nonzero.dim_IntList huber_loss huber_loss_backward
"""


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Follows each meta tensor with the traced one that its op's rule gives."""

    def __init__(self) -> None:
        super().__init__()
        # By the identity of a meta tensor, which is kept alive beside it.
        self._traced: dict[int, tuple[Any, Traced]] = {}
        self._open: list[Any] = []

    def stand_in(self, x: Traced) -> Any:
        meta = torch.empty(x.shape, dtype=getattr(torch, x.dtype), device="meta")
        self._traced[id(meta)] = meta, x
        return meta

    def traced(self, meta: Any) -> Traced:
        require(id(meta) in self._traced, "its decomposition makes a tensor of its own")
        return self._traced[id(meta)][1]

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, known = kwargs or {}, RULES.get(op.name())
        if known is None or op.name().removeprefix("aten::") in DECOMPOSED.split():
            return self._opened(op, args, kwargs)
        require(known.role in (Role.COMPUTES, Role.FREE), f"it decomposes into {op}")
        returned = op(*args, **kwargs)
        metas = tree_leaves(returned)
        dtype = torch.result_type(*args) if known.compares else metas[0].dtype
        rest = (
            kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :]
        )
        given = tree_map_only(torch.Tensor, self.traced, [*args, *rest])
        arguments = (tuple(each) if isinstance(each, list) else each for each in given)
        for meta, result in zip(metas, tree_leaves(known.formula(as_dtype(dtype), *arguments))):
            require(result.shape == meta.shape, f"aclnn gives another shape for {op}")
            self._traced[id(meta)] = meta, to(result, as_dtype(meta.dtype))
        return returned

    def _opened(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """One of PyTorch's primitives is opened into aten ops, which may lead back to it."""
        function = decomposition_table.get(op) or getattr(op, "impl_aten", None)
        returned = NotImplemented
        if op not in self._open and not op._schema.is_mutable:
            self._open.append(op)
            with self:
                returned = op.decompose(*args, **kwargs)
                if returned is NotImplemented and function:
                    returned = function(*args, **kwargs)
            self._open.pop()
        require(returned is not NotImplemented, f"it decomposes into {op}, which has no rule")
        return returned


def _decomposed(name: str, dtype: DType, *arguments: Any) -> Any:
    op, recorder = overload_of(f"aten::{name}"), _Recorder()
    with outside_the_trace():
        metas = tree_map_only(Traced, recorder.stand_in, arguments)
        with recorder:
            try:
                results = called_by_position(op, metas)
            except (RuntimeError, TypeError, ValueError) as error:
                raise Unsupported(f"PyTorch cannot decompose it: {error}") from None
    return tree_map_only(torch.Tensor, recorder.traced, results)


for _name in DECOMPOSED.split():
    rule(_name)(functools.partial(_decomposed, _name))
