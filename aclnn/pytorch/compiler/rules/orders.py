"""Scans, sorts, searches and histograms."""

from __future__ import annotations

from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.pytorch.compiler.rules.conversions import to
from aclnn.pytorch.compiler.rules.table import Role, ops, reference, require, rule

_RADIX_SORTED = 1 << 15
_TIES = "PyTorch breaks ties in an order of its own"

rule("cumsum")(lambda dtype, x, dim, _: ops.cumsum(to(x, dtype), dim, dtype))
rule("cumprod")(lambda dtype, x, dim, _: ops.cumprod(to(x, dtype), dim, dtype))


@rule("sort", reason=_TIES)
def _sort(dtype: DType, x: Traced, dim: int, descending: bool) -> Any:
    is_long = x.ndim == 1 and x.shape[0] >= _RADIX_SORTED
    by_radix = is_long and not (dtype.is_float or descending) and reference() == "cpu"
    require(not by_radix, "PyTorch's radix sort is faster for one long row of integers")
    return ops.sort(x, True, dim, descending)


rule("sort.stable", reason=_TIES)(lambda dtype, x, stable, *rest: _sort(dtype, x, *rest))
rule("topk", reason=_TIES)(lambda dtype, *given: ops.topk(*given))


@rule("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    dtype: DType, sequence: Traced, x: Any, narrow: bool, right: bool, side: Any, sorter: Any
) -> Any:
    require(sorter is None, "PyTorch raises its own error for a sorter out of range")
    if isinstance(x, Traced) and x.dtype != sequence.dtype:
        require(x.ndim, "PyTorch promotes a tensor of rank 0 as it does a number")
    return ops.searchsorted(sequence, x, narrow, right or side == "right")


@rule("bucketize.Tensor bucketize.Scalar")
def _bucketize(dtype: DType, x: Any, edges: Traced, narrow: bool, right: bool) -> Any:
    return _searchsorted(dtype, edges, x, narrow, right, None, None)


@rule("histc", Role.LOOKUP, "PyTorch's is faster")
def _histc(dtype: DType, *given: Any) -> Any:
    require(not dtype.is_half, "PyTorch counts in 16 bits")
    return ops.histc(*given)
