"""Tracing with the strides and dtypes that eager mode really gives.

A graph is specialised on its strides: `contiguous` and `reshape` copy or do not, and a region
writes its results in the traced order, which `as_strided` and the caller then see. A norm's
statistics are rounded to the traced dtype. So each fake result is corrected as it is made, before
anything can depend on it.
"""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from aclnn.layout import dense_strides
from aclnn.pytorch.compiler.eager import Prober
from aclnn.pytorch.compiler.nodes import SYMBOLS, hint, hints, memory_order, tensors_in

aten = torch.ops.aten

# Their results are always contiguous, and their weights would be costly to make up.
_CERTAIN = aten.mm.default, aten.addmm.default, aten.bmm.default, aten.embedding.default
_UNREPEATABLE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.dynamic_output_shape,
    torch.Tag.data_dependent_output,
}


@contextlib.contextmanager
def correcting(mode: Any, prober: Prober) -> Iterator[list[Any]]:
    """Within the block, the fake mode's results are like real ones. Yields the ops restrided."""
    traced, corrected, is_nested = mode.dispatch, [], False

    def dispatch(op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        nonlocal is_nested
        kwargs = kwargs or {}
        if is_nested:
            return traced(op, types, args, kwargs)
        is_nested = True
        try:
            returned = traced(op, types, args, kwargs)
            fakes = tensors_in(returned)
            if not fakes or not _may_differ(op, args, kwargs, fakes):
                return returned
            reals = prober.probe(op, args, kwargs).results
            if len(reals) != len(fakes):
                return returned
            with mode:
                mended = {id(fake): _like(fake, real) for fake, real in zip(fakes, reals)}
        finally:
            is_nested = False
        if all(mended[id(each)] is each for each in fakes):
            return returned
        if not all(_addresses_alike(each, mended[id(each)]) for each in fakes):
            corrected.append(op)
        if isinstance(returned, torch.Tensor):
            return mended[id(returned)]
        results = [mended.get(id(each), each) for each in returned]
        return results if isinstance(returned, list) else tuple(results)

    # The mode belongs to this one compilation, so no other trace sees the change.
    outer = vars(mode).get("dispatch")
    mode.dispatch = dispatch
    try:
        yield corrected
    finally:
        del mode.dispatch
        if outer is not None:
            mode.dispatch = outer


def _may_differ(op: Any, args: Any, kwargs: Mapping[str, Any], results: Sequence[Any]) -> bool:
    """Whether the op is in doubt, and may safely run on zeros."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op in _CERTAIN:
        return False
    if op.is_view or op._schema.is_mutable or _UNREPEATABLE.intersection(op.tags):
        return False
    # LAPACK counts pivots from 1, and does not check them.
    if any("pivots" in each.name for each in op._schema.arguments):
        return False
    leaves = tree_leaves((args, kwargs))
    tensors = [*tensors_in(leaves), *results]
    if any(isinstance(each, SYMBOLS) and hint(each) is None for each in leaves):
        return False
    if not all(map(_is_plain, tensors)):
        return False
    has_statistics = len(results) > 1 and any(each.element_size() == 2 for each in tensors)
    is_mixed = len({each.dtype for each in tensors}) > 1
    return (
        has_statistics
        or is_mixed
        or any(hints(each.stride()) != dense_strides(hints(each.shape)) for each in tensors)
    )


def _is_plain(tensor: Any) -> bool:
    return (
        tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.device.type in ("cpu", "cuda")
        and None not in hints((*tensor.shape, *tensor.stride(), tensor.storage_offset()))
    )


def _like(fake: Any, real: Any) -> Any:
    """`fake` itself, or a new fake tensor with the dtype and the order of strides of `real`."""
    order = memory_order(real)
    if order is None or hints(fake.shape) != real.shape or not real.numel():
        return fake
    if fake.dtype == real.dtype and hints(fake.stride()) == real.stride():
        return fake
    made = torch.empty_permuted(fake.shape, order, dtype=real.dtype, device=fake.device)
    is_closer = hints(made.stride()) == real.stride() or not _addresses_alike(fake, real)
    return made if is_closer or fake.dtype != real.dtype else fake


def _addresses_alike(first: Any, second: Any) -> bool:
    steps = zip(hints(first.shape), hints(first.stride()), hints(second.stride()))
    return all(extent == 1 or one == other for extent, one, other in steps)


def may_hold_traced_strides(module: Any) -> bool:
    """Whether Dynamo may have put `x.stride()` into a call of `as_strided`, as plain numbers.

    It does that before any back end can correct them.
    """
    if not any("as_strided" in str(node.target) for node in module.graph.nodes):
        return False
    return any(
        each.argval == "stride" and each.opname in ("LOAD_ATTR", "LOAD_METHOD")
        for code in torch._guards.TracingContext.get_traced_code() or ()
        for each in dis.get_instructions(code)
    )
