"""The shapes of an operator's results, when those of its arguments hold torch's symbols.

Operators plan with plain integers. So each symbol is given a few other values, and an extent stays
symbolic if it keeps a fixed ratio to a product of the arguments' sizes. Otherwise the symbols that
move it are fixed by guards.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import guard_int

from aclnn.api.bridge.calls import Call, mapped
from aclnn.errors import AclnnError
from aclnn.runtime.prepared import Prepared
from aclnn.runtime.tensor import TensorSpec

# A composed function may slice at any length, so a fit is trusted only as far as it was tried.
FARTHEST = 4096
MAX_FACTORS = 3


class _Trial(NamedTuple):
    values: Mapping[Any, int]  # of the symbols that differ from this call's
    prepared: Prepared

    def extent(self, output: int, axis: int) -> int:
        return self.prepared.layouts[self.prepared.input_count + output].shape[axis]


def predict(call: Call, arguments: Sequence[Any]) -> tuple[Prepared, list[list[Any]]]:
    """The plan for this call's own sizes, and each result's shape. Tensors may be real or fake."""
    own = _Trial({}, _prepare(call, arguments, {}))
    sizes = symbolic_sizes(arguments)
    groups = _symbols_by_value(sizes)
    trials = [each for group in groups.items() for each in _vary(call, arguments, own, *group)]
    symbols = {symbol: size for group in groups.values() for symbol, size in group.items()}

    def extent(output: int, axis: int) -> Any:
        found = _fit([(each.values, each.extent(output, axis)) for each in (own, *trials)], sizes)
        if found is not None:
            return found
        for trial in trials:
            for symbol in (
                trial.values if trial.extent(output, axis) != own.extent(output, axis) else ()
            ):
                guard_int(symbols[symbol])
        return own.extent(output, axis)

    ranks = enumerate(rank for rank, _ in _form(own.prepared)[1])
    return own.prepared, [[extent(output, axis) for axis in range(rank)] for output, rank in ranks]


def _vary(
    call: Call, arguments: Sequence[Any], own: _Trial, value: int, symbols: Mapping[Any, Any]
) -> list[_Trial]:
    """Trials with other values for these symbols, or none after fixing them."""
    limit = max(FARTHEST, 4 * value) if call.operator._composed_function() else 0
    trials = {}
    for other in {2, value + 1, 2 * value, 3 * value, limit or 2} - {value}:
        values = dict.fromkeys(symbols, other)
        try:
            trials[other] = _Trial(values, _prepare(call, arguments, values))
        except AclnnError:
            continue  # as a call of that size would be refused
    alike = all(_form(each.prepared) == _form(own.prepared) for each in trials.values())
    if not alike or value < 2 or len(trials) < 2 or (limit and limit not in trials):
        for each in symbols.values():
            guard_int(each)
        return []
    first, *others = symbols.values()
    for condition in (*(each == first for each in others), not limit or first <= limit):
        bool(condition)  # which makes it a guard
    return list(trials.values())


def _fit(seen: Sequence[tuple[Mapping[Any, int], int]], sizes: Sequence[Any]) -> Any:
    """An expression in `sizes` that gives each extent at its values, or None."""
    if len({extent for _, extent in seen}) == 1:
        return seen[0][1]
    columns = [[_value(size, values) for values, _ in seen] for size in sizes]
    for count in range(1, MAX_FACTORS + 1):
        fits = []
        for chosen in itertools.combinations_with_replacement(range(len(sizes)), count):
            products = [math.prod(row) for row in zip(*(columns[each] for each in chosen))]
            pairs = [(extent, size) for (_, extent), size in zip(seen, products)]
            ratio = next((Fraction(extent, size) for extent, size in pairs if size), None)
            if ratio and all(extent == ratio * size for extent, size in pairs):
                fits.append((ratio != 1, ratio, chosen))
        if fits:
            _, ratio, (first, *others) = min(fits)
            product = math.prod((sizes[each] for each in others), start=sizes[first])
            product = product if ratio.numerator == 1 else product * ratio.numerator
            return product if ratio.denominator == 1 else product // ratio.denominator
    return None


def _form(prepared: Prepared) -> tuple[Any, list[tuple[int, Any]]]:
    outputs = prepared.layouts[prepared.input_count :]
    return prepared.results, [(len(each.shape), each.dtype) for each in outputs]


def symbolic_sizes(arguments: Sequence[Any]) -> list[Any]:
    found: dict[Any, Any] = {}

    def collect(leaf: Any) -> None:
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else (leaf,):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                found.setdefault(size.node.expr, size)

    mapped(collect, arguments)
    return list(found.values())


def _symbols_by_value(sizes: Sequence[Any]) -> dict[int, dict[Any, Any]]:
    """Symbols that are equal in this call move together, as the operator may need them equal."""
    groups: dict[int, dict[Any, Any]] = {}
    for size in sizes:
        for symbol in sorted(size.node.expr.free_symbols, key=str):
            integer = size.node.shape_env.create_symintnode(symbol, hint=None)
            groups.setdefault(_value(integer, {}), {})[symbol] = integer
    return groups


def _value(size: Any, values: Mapping[Any, int]) -> Any:
    if not isinstance(size, torch.SymInt):
        return size
    if size.node.hint is None:
        return guard_int(size)  # torch raises the error which says that it depends on data
    known = {**size.node.shape_env.backed_var_to_val, **values}
    return int(size.node.expr.xreplace(known))


def _prepare(call: Call, arguments: Sequence[Any], values: Mapping[Any, int]) -> Prepared:
    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return _value(leaf, values)
        shape, strides = ([_value(n, values) for n in each] for each in (leaf.shape, leaf.stride()))
        return TensorSpec(shape, leaf.dtype, strides, leaf.device)

    operator, specs = call.operator, mapped(concrete, tuple(arguments))
    return operator._prepare_alone(specs, operator._inferred, call.profile, call.fuse)
