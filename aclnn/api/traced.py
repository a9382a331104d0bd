"""The tensors without data that stand in a function of operators while it is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from aclnn.api import parameters
from aclnn.api.definition import REGISTRY
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.parameters import layout_of
from aclnn.api.preparation import Output
from aclnn.api.writes import Writes
from aclnn.dtypes import DTypeName
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input, strided_slice
from aclnn.layout import Layout, Shape, describe
from aclnn.platform.profile import Profile
from aclnn.runtime.intake import READERS
from aclnn.runtime.tensor import Origin, Tensor

_OPERATORS: Mapping[str, Any] = REGISTRY
Ranges = tuple[range, ...]


def _forward(name: str) -> Callable[[Placeholder, Any], Any]:
    return lambda self, other: _OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Placeholder, Any], Any]:
    return lambda self, other: _OPERATORS[name](other, self)


class Placeholder:
    """A shape and a dtype without data. Python's operators on it are calls of ours."""

    __slots__ = ("_trace", "_value")
    _trace: Any
    _value: Value | Layout
    # NumPy then leaves `array * placeholder` to us.
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def dtype(self) -> DTypeName:
        return DTypeName(self._value.dtype)

    def __repr__(self) -> str:
        return f"<traced tensor {describe(self._value.dtype, self.shape)}>"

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
        used = describe(self._value.dtype, self.shape)
        raise invalid("function", rule, f"a use of the data of {used}")

    __float__ = __int__ = __bool__

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """NumPy's basic indexing."""
        return self._view(*_parse(index, self.shape))

    def _view(self, ranges: Ranges, shape: Shape) -> Any:
        return _SLICE._call((self, ranges, shape), None, None, None, None)


class Traced(Placeholder):
    """A value of a level-0 graph, to which each call on it adds steps."""

    __slots__ = ()
    _value: Value

    def __init__(self, value: Value, trace: Any) -> None:
        self._value = value
        self._trace = trace


def _augmented(name: str, sign: str) -> Callable[[Symbol, Any], Any]:
    """NumPy and PyTorch would update the tensor, while here only the name can move.

    It is refused wherever a reader could tell the two apart.
    """

    def method(self: Symbol, other: Any) -> Any:
        if self._family is ARGUMENT:
            rule = (
                f"must not use `p {sign}= x` on an argument, as it could mean either. Write "
                f"`p = p {sign} x` to keep the tensor, or `p[...] = p {sign} x` to update it"
            )
            raise invalid("function", rule, f"`{sign}=` on {self!r}")
        result = _OPERATORS[name](self, other)
        self._supersede(sign)
        return result

    return method


class Superseded(str):
    """In the place of a symbol's recorder: the sign of the assignment after which it is unclear."""


# The symbols that show the same elements, each with those that it shows.
Family = list[tuple["Symbol", Ranges]]
ARGUMENT: Family = []


class Symbol(Placeholder):
    """What a composed function sees: the number of an argument or a result in its recording."""

    __slots__ = ("_family", "_ranges", "_source")
    _value: Layout
    _ranges: Ranges  # within its family's first member, if it has a family

    def __init__(
        self, layout: Layout, recorder: Any, source: int, family: Family | None = None
    ) -> None:
        self._value = layout
        self._trace = recorder
        self._source = source
        self._family = family

    __iadd__, __isub__ = _augmented("add", "+"), _augmented("sub", "-")
    __imul__, __itruediv__ = _augmented("mul", "*"), _augmented("div", "/")
    __ipow__, __imatmul__ = _augmented("pow", "**"), _augmented("matmul", "@")

    def __setitem__(self, index: Any, value: Any) -> None:
        name = "inplace_fill_scalar" if parameters.is_number(value) else "inplace_copy"
        WRITERS[name]._call((self[index], value), None, None, None, None)

    def _view(self, ranges: Ranges, shape: Shape) -> Any:
        view: Symbol = super()._view(ranges, shape)
        if self._family is None:
            self._ranges = tuple(map(range, self.shape))
            self._family = [(self, self._ranges)]
        view._family = self._family
        if self._family is not ARGUMENT:
            # A view of a view counts as all of it.
            view._ranges = ranges if self._family[0][0] is self else self._ranges
            self._family.append((view, view._ranges))
        return view

    def _supersede(self, sign: str) -> None:
        self._trace = Superseded(sign)
        for other, ranges in self._family or ():
            if all(map(_may_meet, ranges, self._ranges)):
                other._trace = self._trace


def _may_meet(first: range, second: range) -> bool:
    if not (first and second) or (first[0] - second[0]) % math.gcd(first.step, second.step):
        return False
    ours, theirs = (sorted((each[0], each[-1])) for each in (first, second))
    return ours[0] <= theirs[1] and theirs[0] <= ours[1]


def _parse(index: Any, extents: Shape) -> tuple[Ranges, Shape]:
    """The coordinates that an index takes along each axis, and the shape that it gives."""
    entries = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    free = len(extents) - sum([entry is not None and entry is not ... for entry in entries])
    if free < 0 or len(ellipses) > 1:
        rule = f"must name at most {len(extents)} axes and hold at most one ellipsis"
        raise invalid("index", rule, brief(index))
    position = ellipses[0] if ellipses else len(entries)
    entries[position : position + 1] = [slice(None)] * free

    ranges: list[range] = []
    shape = []
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        chosen = _select(entry, extents[len(ranges)])
        ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        shape += [len(chosen)] if isinstance(chosen, range) else []
    return tuple(ranges), tuple(shape)


def _select(entry: Any, extent: int) -> range | int:
    if isinstance(entry, slice | int | np.integer) and not isinstance(entry, bool):
        try:
            chosen: range | int = range(extent)[entry]
            return chosen
        except (IndexError, TypeError, ValueError):
            pass
    rule = f"must hold slices, None, ..., or integers within the extent, here {extent}"
    raise invalid("index", rule, brief(entry))


class _Slice(Operator):
    """It ends in `reshape`, so that the profile's dtypes and ranks bind a slice too."""

    _is_view = True

    def __init__(self) -> None:
        def as_is(value: Any, name: str, tensors: list[Tensor]) -> Any:
            return value

        inputs: list[tuple[str, parameters.Reader]] = [("input", parameters.tensor)]
        inputs += [("ranges", as_is), ("shape", as_is)]
        super().__init__("slice", (), inputs, [("out", parameters.tensor)])

    def _label(self, arguments: Sequence[Any]) -> str:
        return REGISTRY["reshape"]._label(())

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        ranges, x = arguments.pop("ranges"), read_input(arguments["input"])
        arguments["input"] = x if ranges == tuple(map(range, x.shape)) else strided_slice(x, ranges)
        return REGISTRY["reshape"]._build(profile, arguments, notes)


class _Writer(Operator):
    """An operator whose `out` is written and never read, as a composed function calls it."""

    _writes = True
    _updated = ("out",)

    def __init__(self, name: str, source: str, read: parameters.Reader) -> None:
        super().__init__(name, (), [("out", parameters.tensor), (source, read)], [])

    def _label(self, arguments: Sequence[Any]) -> str:
        return REGISTRY[self.name]._label(())

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        out = arguments["out"]
        arguments["out"] = Output("out", out.shape, out.dtype)
        (new,) = REGISTRY[self.name]._build(profile, arguments, notes)
        return Writes().finish([("out", out, new)])


_SLICE = _Slice()
WRITERS = {
    "inplace_copy": _Writer("inplace_copy", "src", parameters.tensor),
    "inplace_fill_scalar": _Writer("inplace_fill_scalar", "value", parameters.coefficient),
}


def _read(tensor: Placeholder, name: str) -> Tensor:
    value = tensor._value
    layout = value if isinstance(value, Layout) else layout_of(name, value)
    return Tensor(layout, 0, Origin.SPEC, tensor, None, True)


READERS[Traced] = READERS[Symbol] = _read
