"""The tensor that a composed function sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from aclnn.dtypes import DTypeName
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input, strided_slice
from aclnn.layout import Shape, checked_layout
from aclnn.ops.definition import REGISTRY
from aclnn.runtime.intake import READERS
from aclnn.runtime.tensor import Origin, Tensor

_OPERATORS: Mapping[str, Any] = REGISTRY


def _forward(name: str) -> Callable[[Traced, Any], Any]:
    return lambda self, other: _OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Traced, Any], Any]:
    return lambda self, other: _forward(name)(other, self)


class Traced:
    """A shape and a dtype without data. Using it records steps."""

    __slots__ = ("_trace", "_value")
    # NumPy then leaves `array * traced` to us.
    __array_ufunc__ = None

    def __init__(self, value: Value, trace: Any) -> None:
        self._value = value
        self._trace = trace

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def dtype(self) -> DTypeName:
        return DTypeName(self._value.dtype)

    def __repr__(self) -> str:
        return f"<traced tensor {self._value}>"

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_forward, ("eq", "ne"))
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _OPERATORS["neg"](self)

    def __bool__(self) -> NoReturn:
        rule = "must not depend on a tensor's data, which it never sees; `where` selects by element"
        raise invalid("function", rule, f"a use of the data of {self._value}")

    __float__ = __int__ = __bool__

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        """NumPy's basic indexing."""
        entries = list(index) if isinstance(index, tuple) else [index]
        ellipses = [position for position, entry in enumerate(entries) if entry is ...]
        free = self.ndim - sum(entry is not None and entry is not ... for entry in entries)
        if free < 0 or len(ellipses) > 1:
            rule = f"must name at most {self.ndim} axes and hold at most one ellipsis"
            raise invalid("index", rule, brief(index))
        position = ellipses[0] if ellipses else len(entries)
        entries[position : position + 1] = [slice(None)] * free

        ranges: list[range] = []
        shape = []
        for entry in entries:
            if entry is None:
                shape.append(1)
                continue
            chosen = _select(entry, self.shape[len(ranges)])
            ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
            shape += [len(chosen)] if isinstance(chosen, range) else []
        result = read_input(self._value)
        if ranges != [range(extent) for extent in self.shape]:
            result = strided_slice(result, ranges)
        # As an operator, so that the profile's dtypes and ranks bind a slice too.
        traced: Traced = _OPERATORS["reshape"](self._trace.record(result), shape)
        return traced


def _select(entry: Any, extent: int) -> range | int:
    if isinstance(entry, slice | int | np.integer) and not isinstance(entry, bool):
        try:
            chosen: range | int = range(extent)[entry]
            return chosen
        except (IndexError, TypeError, ValueError):
            pass
    rule = f"must hold slices, None, ..., or integers within the extent, here {extent}"
    raise invalid("index", rule, brief(entry))


def _read_traced(traced: Traced, name: str) -> Tensor:
    layout = checked_layout(name, traced.shape, None, traced._value.dtype, "meta")
    return Tensor(layout, 0, Origin.SPEC, traced, None, True)


READERS[Traced] = _read_traced
