"""Which entries of platform/ascend/limits.toml apply to a call, and the measures that they name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from aclnn.platform.ascend.limits import Bound, Condition, Limit
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker.calls import AtenCall, Spec, leaves, specs
from aclnn.pytorch.checker.definitions import result_of


def applying(chip: Chip, call: AtenCall) -> Iterator[Limit]:
    for name in (f"{call.name}.{call.overload}", call.name):
        for limit in chip.limits.get(name, ()):
            if _holds(limit.when, call) and not (limit.unless and _holds(limit.unless, call)):
                yield limit


def _holds(condition: Condition, call: AtenCall) -> bool:
    given = call.arguments
    if condition.dtypes:
        tensors = specs(tuple(given.values()))
        if not tensors or tensors[0].dtype not in condition.dtypes:
            return False
    return all(given.get(name) in values for name, values in condition.values.items()) and all(
        _measured(bound, call) > bound.value for bound in condition.above
    )


def _measured(bound: Bound, call: AtenCall) -> float:
    """An argument that the overload lacks, or that is None, is left out."""
    values = (
        result_of(call) if name == "result" else call.arguments.get(name)
        for name in bound.arguments
    )
    present = tuple(each for each in values if each is not None)
    return MEASURES[bound.measure](present) if present else 0


def _over_tensors(measure: Callable[[tuple[int, ...]], int]) -> Callable[[Any], float]:
    return lambda values: max((measure(each.shape) for each in specs(values)), default=0)


def _numbers(values: Any) -> list[Any]:
    return [each for each in leaves(values) if isinstance(each, int | float)]


def _extents(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, Spec) else tuple(value)


def _scale(values: Any) -> float:
    """The most by which an axis grows or shrinks."""
    before, after = map(_extents, values)
    pairs = zip(reversed(before), reversed(after))
    return max((max(pair) / min(pair) for pair in pairs if min(pair) > 0), default=0)


def _overhang(values: Any) -> float:
    """How far a 3-D kernel exceeds the input."""
    extents, kernel = map(_extents, values)
    return max(taps - extent for extent, taps in zip(extents[-3:], kernel * 3))


MEASURES: Mapping[str, Callable[[Any], float]] = {
    "rank": _over_tensors(len),
    "elements": _over_tensors(math.prod),
    "last": _over_tensors(lambda shape: shape[-1] if shape else 1),
    "spatial": _over_tensors(lambda shape: math.prod(shape[2:])),
    "volume": _over_tensors(lambda shape: math.prod(shape[-3:])),
    "coordinates": _over_tensors(lambda shape: math.prod(shape) * len(shape)),
    "largest": lambda values: max((n for each in values for n in _extents(each)), default=0),
    "scale": _scale,
    "overhang": _overhang,
    "dtypes": lambda values: len({each.dtype for each in specs(values)}),
    # An LSTM's hidden state is narrower than its cell's only with a projection.
    "projection": lambda values: len({each.shape for each in specs(values)}) - 1,
    "present": lambda values: sum(each is not False for each in values),
    "magnitude": lambda values: max(map(abs, _numbers(values)), default=0),
    "fraction": lambda values: max((each % 1 for each in _numbers(values)), default=0),
    "zeros": lambda values: _numbers(values).count(0),
}
