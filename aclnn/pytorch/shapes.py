"""The shapes of an operator's results, when those of its arguments hold torch's symbols.

Operators plan with plain integers. So each symbol is given a few other values, and stays a symbol
if every extent either ignores it or is proportional to it. Otherwise it is fixed by a guard.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import guard_int

from aclnn.errors import AclnnError
from aclnn.layout import Shape
from aclnn.ops.composition import Composed
from aclnn.ops.operator import Operator
from aclnn.pytorch.calls import Call, mapped
from aclnn.runtime.prepared import Prepared
from aclnn.runtime.tensor import TensorSpec

# A composed function may slice at any length, so a fit is trusted only as far as it was tried.
FARTHEST = 4096


class Prediction(NamedTuple):
    prepared: Prepared  # for this call's own sizes
    shapes: list[list[Any]]


def predict(call: Call, arguments: Sequence[Any]) -> Prediction:
    """`arguments` hold real or fake tensors, and may hold symbolic integers."""
    prepared = _prepare(call, arguments, {})
    known = _shapes(prepared)
    powers = [[Fraction(extent) for extent in shape] for shape in known]
    factors: list[list[list[Any]]] = [[[] for _ in shape] for shape in known]
    for own, symbols in _symbols_by_value(arguments).items():
        first, *others = symbols.values()
        limit = max(FARTHEST, 4 * own) if _may_slice(call.operator) else None
        trials = {}
        for other in {2, own + 1, 2 * own, 3 * own, limit or 2} - {own}:
            try:
                trials[other] = _prepare(call, arguments, dict.fromkeys(symbols, other))
            except AclnnError:
                continue  # and so will a call of that size
        moving = _proportional(prepared, own, trials) if own > 1 and len(trials) > 1 else None
        if moving is None or (limit and limit not in trials):
            for each in symbols.values():
                guard_int(each)
            continue
        for condition in (*(each == first for each in others), *([first <= limit] if limit else [])):
            bool(condition)  # which makes it a guard
        for output, axis in moving:
            powers[output][axis] /= own
            factors[output][axis].append(first)
    shapes = [
        [math.prod(symbols, start=part.numerator) // part.denominator for part, symbols in zip(*each)]
        for each in zip(powers, factors)
    ]
    return Prediction(prepared, shapes)


def _may_slice(operator: Operator) -> bool:
    inner = getattr(operator, "_forward", None)
    return isinstance(operator, Composed) or (inner is not None and _may_slice(inner))


def _shapes(prepared: Prepared) -> list[Shape]:
    return [layout.shape for layout in prepared.layouts[prepared.input_count :]]


def _proportional(
    prepared: Prepared, own: int, trials: Mapping[int, Prepared]
) -> list[tuple[int, int]] | None:
    """The outputs and axes that follow a symbol, or None if any does so in another way."""
    if any(_form(each) != _form(prepared) for each in trials.values()):
        return None
    moving = []
    for output, shape in enumerate(_shapes(prepared)):
        for axis, extent in enumerate(shape):
            seen = {value: _shapes(each)[output][axis] for value, each in trials.items()}
            if set(seen.values()) != {extent}:
                if any(other * own != extent * value for value, other in seen.items()):
                    return None
                moving.append((output, axis))
    return moving


def _form(prepared: Prepared) -> Any:
    outputs = prepared.layouts[prepared.input_count :]
    return prepared.results, [(len(each.shape), each.dtype) for each in outputs]


def _symbols_by_value(arguments: Sequence[Any]) -> dict[int, dict[Any, Any]]:
    """Symbols that are equal in this call move together, as the operator may need them equal."""
    groups: dict[int, dict[Any, Any]] = {}

    def collect(leaf: Any) -> None:
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else (leaf,):
            if isinstance(size, torch.SymInt):
                environment = size.node.shape_env
                for symbol in sorted(size.node.expr.free_symbols, key=str):
                    value = environment.backed_var_to_val.get(symbol)
                    # For a size that depends on data, torch raises the error that says so.
                    value = guard_int(size) if value is None else int(value)
                    integer = environment.create_symintnode(symbol, hint=value)
                    groups.setdefault(value, {})[symbol] = integer

    mapped(collect, arguments)
    return groups


def _prepare(call: Call, arguments: Sequence[Any], values: Mapping[Any, int]) -> Prepared:
    def number(size: Any) -> Any:
        if not isinstance(size, torch.SymInt):
            return size
        expression = size.node.expr.xreplace(values)
        return int(expression if isinstance(expression, int) else expression.xreplace(size.node.shape_env.backed_var_to_val))

    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return number(leaf)
        shape, strides = ([*map(number, each)] for each in (leaf.shape, leaf.stride()))
        return TensorSpec(shape, leaf.dtype, strides, "cpu" if leaf.is_meta else leaf.device)

    operator, specs = call.operator, mapped(concrete, tuple(arguments))
    try:
        return operator._prepared(*operator._read(specs, operator._inferred, call.profile, call.fuse))
    except AclnnError as error:
        raise operator._located(error, specs, operator._inferred, call.profile) from None
