"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import BOOL, DType, Number
from aclnn.layout import with_extent
from aclnn.pytorch.compiler.rules.conversions import checked, rounded, to
from aclnn.pytorch.compiler.rules.table import (
    Formula,
    Role,
    device_type,
    dtype_of,
    in_place,
    ops,
    require,
    rule,
)
from aclnn.pytorch.compiler.rules.views import broadcast, reshaped


def require_cpu_for_lookup() -> None:
    require(device_type() == "cpu", "PyTorch reports a bad index on CUDA in its own way")


def _lookup(names: str) -> Callable[[Formula], Formula]:
    """For an op that takes indices from the user, after a tensor."""

    def register(formula: Formula) -> Formula:
        @rule(names, Role.LOOKUP)
        def guarded(dtype: DType, x: Traced, *rest: Any) -> Any:
            require(0 not in x.shape, "its tensor is empty")
            require_cpu_for_lookup()
            return formula(dtype, x, *rest)

        return formula

    return register


def _value(value: Any, dtype: DType) -> Any:
    return rounded(checked(value, dtype), dtype)


_lookup("embedding")(lambda dtype, weight, indices, *_: ops.embedding(weight, indices))
_lookup("gather")(lambda dtype, x, dim, index, _: ops.gather(x, dim, index))
_lookup("index_select")(lambda dtype, *given: ops.index_select(*given))
_lookup("index.Tensor")(lambda dtype, *given: ops.index(*given))
_lookup("take")(lambda dtype, x, index: ops.index(x.reshape(-1), [index]))
_lookup("scatter_add")(lambda dtype, *given: ops.scatter_add(*given))
_lookup("scatter_reduce.two")(lambda dtype, *given: ops.scatter_reduce(*given))
_lookup("index_copy")(lambda dtype, *given: ops.index_copy(*given))
_lookup("masked_scatter")(lambda dtype, *given: ops.masked_scatter(*given))


@_lookup("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(dtype: DType, x: Traced, dim: int, index: Traced, src: Any, *reduce: str) -> Any:
    return ops.scatter(x, dim, index, _value(src, dtype), *reduce)


@_lookup("index_add")
def _index_add(dtype: DType, x: Traced, dim: int, index: Traced, source: Any, alpha: Number) -> Any:
    return ops.index_add(x, dim, index, source, _value(alpha, dtype))


@_lookup("index_fill.int_Scalar")
def _index_fill(dtype: DType, x: Traced, dim: int, index: Traced, value: Number) -> Any:
    return ops.index_fill(x, dim, index, _value(value, dtype))


@_lookup("index_fill.int_Tensor")
def _index_fill_with(dtype: DType, x: Traced, dim: int, index: Traced, value: Traced) -> Any:
    require(dtype_of(value) is dtype, "PyTorch checks that its value fits")
    line = reshaped(x, x.shape or (1,))
    return reshaped(ops.index_put(line, [*[None] * (dim % line.ndim), index], value), x.shape)


@_lookup("index_reduce")
def _index_reduce(dtype: DType, x: Traced, dim: int, index: Traced, source: Any, *how: Any) -> Any:
    line, source = (reshaped(each, each.shape or (1,)) for each in (x, source))
    index = reshaped(index, with_extent((1,) * line.ndim, dim % line.ndim, source.shape[dim]))
    result = ops.scatter_reduce(line, dim, broadcast(index, source.shape), source, *how)
    return reshaped(result, x.shape)


@_lookup("index_put")
def _index_put(
    dtype: DType, x: Traced, indices: Sequence[Any], values: Traced, accumulate: bool
) -> Any:
    *whole, mask = indices
    if all(each is None for each in whole) and mask is not None and dtype_of(mask) is BOOL:
        require(values.shape in ((), (1,)), "its mask decides how many values it takes")
        mask = reshaped(mask, (*mask.shape, *[1] * (x.ndim - len(whole) - mask.ndim)))
        return ops.where(mask, x + values if accumulate else values, x)
    return ops.index_put(x, indices, values, accumulate)


@_lookup("put")
def _put(dtype: DType, x: Traced, index: Traced, source: Traced, accumulate: bool) -> Any:
    flat = ops.index_put(x.reshape(-1), [index], reshaped(source, index.shape), accumulate)
    return reshaped(flat, x.shape)


for _name in ("index_put", "index_copy", "index_add", "scatter_add"):
    in_place(f"{_name}_", _name)
in_place("scatter_.src", "scatter.src")


def require_cpu_for_scatter() -> None:
    require(device_type() == "cpu", "PyTorch's scatter uses atomics on CUDA, which are faster")


# Decompositions make these two, with indices that are in range.
rule("_unsafe_index.Tensor")(lambda dtype, *given: ops.index(*given))


@rule("_unsafe_index_put")
def _unsafe_index_put(dtype: DType, *given: Any) -> Any:
    require_cpu_for_scatter()
    return ops.index_put(*given)


@rule("embedding_dense_backward")
def _embedding_backward(dtype: DType, grad: Traced, indices: Traced, *rest: Any) -> Any:
    require_cpu_for_scatter()
    return ops.embedding_dense_backward(to(grad, dtype), indices, *rest)
