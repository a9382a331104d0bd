"""The tensors without data that stand in a function of operators while it is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from aclnn.api import checks, parameters, syntax
from aclnn.api.definition import REGISTRY
from aclnn.api.parameters import layout_of
from aclnn.api.subscripts import Ranges, Subscript, parse
from aclnn.dtypes import DTypeName, as_dtype
from aclnn.errors import AclnnError, invalid
from aclnn.l0ops.graph import Value
from aclnn.layout import Layout, Shape, describe
from aclnn.runtime.intake import READERS
from aclnn.runtime.tensor import Origin, Tensor

_OPERATORS: Mapping[str, Any] = REGISTRY


def _forward(name: str) -> Callable[[Placeholder, Any], Any]:
    return lambda self, other: _OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Placeholder, Any], Any]:
    return lambda self, other: _OPERATORS[name](other, self)


def _reduction(name: str) -> Callable[..., Any]:
    """It takes PyTorch's keywords and NumPy's."""

    def method(
        self: Placeholder,
        dim: Any = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        if dim is not None and axis is not None:
            raise invalid("axis", "must be left out when `dim` is given", axis)
        dims = next((each for each in (dim, axis) if each is not None), ())
        return _OPERATORS[name](self, dims, keepdim or keepdims, dtype)

    return method


def _one_or_all(arguments: tuple[Any, ...]) -> Any:
    """Integers may come one by one, or as one sequence."""
    return arguments[0] if len(arguments) == 1 else arguments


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
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_forward, ("eq", "ne"))
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _OPERATORS["neg"](self)

    def __pos__(self) -> Any:
        return _OPERATORS["reshape"](self, self.shape)

    def __abs__(self) -> Any:
        return _OPERATORS["abs"](self)

    def __invert__(self) -> Any:
        return _OPERATORS["bitwise_not"](self)

    sum, mean = _reduction("reduce_sum"), _reduction("mean")

    def to(self, dtype: Any) -> Any:
        """As in PyTorch, a tensor that has the dtype already is not copied."""
        is_same = as_dtype(dtype, "dtype") is self._value.dtype
        return self if is_same else _OPERATORS["cast"](self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return self._shown_by(syntax.RESHAPE(self, _one_or_all(shape)))

    def permute(self, *dims: Any) -> Any:
        return self._shown_by(syntax.PERMUTE(self, _one_or_all(dims)))

    def transpose(self, *dims: Any) -> Any:
        """Two axes change places, as in PyTorch. Any other number are an order, as in NumPy."""
        if len(dims) != 2:
            return self.permute(*dims) if dims else self.T
        first, second = (
            checks.axis("dim", parameters.integer(each, "dim", []), self.ndim) for each in dims
        )
        swapped = {first: second, second: first}
        return self.permute([swapped.get(axis, axis) for axis in range(self.ndim)])

    @property
    def T(self) -> Any:
        return self.permute(list(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        if self.ndim < 2:
            raise invalid("input", "must have rank at least 2 for `.mT`", f"rank {self.ndim}")
        return self.transpose(-2, -1)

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
        subscript = parse(index, self.shape, Placeholder)
        view = self._sliced(subscript)
        return syntax.INDEX(view, *subscript[2:]) if subscript.tensors else view

    def _sliced(self, subscript: Subscript) -> Any:
        view = syntax.SLICE(self, subscript.ranges, subscript.shape)
        return self._shown_by(view, subscript.ranges)

    def _shown_by(self, view: Any, ranges: Ranges | None = None) -> Any:
        """Notes a view of the elements in `ranges`, or of all of them, and returns it."""
        return view


class Traced(Placeholder):
    """A value of a level-0 graph, to which each call on it adds steps."""

    __slots__ = ()
    _value: Value

    def __init__(self, value: Value, trace: Any) -> None:
        self._value = value
        self._trace = trace


def _augmented(name: str, sign: str) -> Callable[[Symbol, Any], Any]:
    """NumPy and PyTorch would update the tensor, while here only the name can move.

    It is refused wherever a reader could tell the two apart. In `p[i] += x`, Python next assigns
    the result to the slice, which leaves nothing to tell apart.
    """

    def method(self: Symbol, other: Any) -> Any:
        refusal, recorder = None, self._trace
        if self._family is ARGUMENT:
            rule = (
                f"must not use `p {sign}= x` on an argument, as it could mean either. Write "
                f"`p = p {sign} x` to keep the tensor, or `p[...] = p {sign} x` to update it"
            )
            refusal = invalid("function", rule, f"`{sign}=` on {self!r}")
            if self._slice_of is None:
                raise refusal
        result = _OPERATORS[name](self, other)
        superseded = [] if refusal else self._supersede(sign)
        if self._slice_of is not None:
            end = len(recorder.tape)
            recorder.augmented.append(Augmented(result, self._slice_of, end, superseded, refusal))
        return result

    return method


class Augmented(NamedTuple):
    """An augmented assignment to a slice, which no item assignment has completed."""

    result: Symbol
    slice_of: tuple[Symbol, Ranges]
    tape_length: int
    superseded: list[Symbol]
    refusal: AclnnError | None  # if none does


class Superseded(str):
    """In the place of a symbol's recorder: the sign of the assignment after which it is unclear."""


# The symbols that show the same elements, each with those that it shows.
Family = list[tuple["Symbol", Ranges]]
ARGUMENT: Family = []


class Symbol(Placeholder):
    """What a composed function sees: the number of an argument or a result in its recording."""

    __slots__ = ("_family", "_ranges", "_slice_of", "_source")
    _value: Layout
    _ranges: Ranges  # within its family's first member, if it has a family

    def __init__(
        self, layout: Layout, recorder: Any, source: int, family: Family | None = None
    ) -> None:
        self._value = layout
        self._trace = recorder
        self._source = source
        self._family = family
        self._slice_of: tuple[Symbol, Ranges] | None = None

    __iadd__, __isub__ = _augmented("add", "+"), _augmented("sub", "-")
    __imul__, __itruediv__ = _augmented("mul", "*"), _augmented("div", "/")
    __ipow__, __imatmul__ = _augmented("pow", "**"), _augmented("matmul", "@")
    __ifloordiv__, __imod__ = _augmented("floor_divide", "//"), _augmented("remainder", "%")
    __iand__, __ior__ = _augmented("bitwise_and", "&"), _augmented("bitwise_or", "|")
    __ixor__ = _augmented("bitwise_xor", "^")
    __ilshift__, __irshift__ = _augmented("left_shift", "<<"), _augmented("right_shift", ">>")

    def __setitem__(self, index: Any, value: Any) -> None:
        subscript, is_number = parse(index, self.shape, Placeholder), parameters.is_number(value)
        if subscript.tensors:
            put = syntax.PUT_NUMBER if is_number else syntax.PUT_TENSOR
            put(self._sliced(subscript), *subscript[2:], value)
            return
        if type(value) is Symbol:
            self._complete(subscript.ranges, value)
        (syntax.FILL if is_number else syntax.COPY)(self._sliced(subscript), value)

    def _complete(self, ranges: Ranges, value: Symbol) -> None:
        """If `value` has just been made by an augmented assignment to that very slice."""
        recorder = value._trace
        if type(recorder) is Superseded or not recorder.augmented:
            return
        result, (parent, own), tape_length, superseded, _ = recorder.augmented[-1]
        if (
            result is value
            and parent is self
            and (own, tape_length) == (ranges, len(recorder.tape))
        ):
            recorder.augmented.pop()
            for each in superseded:
                each._trace = recorder

    def _shown_by(self, view: Any, ranges: Ranges | None = None) -> Any:
        if self._family is None:
            self._ranges = tuple(map(range, self.shape))
            self._family = [(self, self._ranges)]
        view._family = self._family
        view._slice_of = None if ranges is None else (self, ranges)
        if self._family is not ARGUMENT:
            # A view of a view counts as all of it.
            is_first = self._family[0][0] is self
            view._ranges = ranges if is_first and ranges is not None else self._ranges
            self._family.append((view, view._ranges))
        return view

    def _supersede(self, sign: str) -> list[Symbol]:
        """Returns those that could be read until now."""
        superseded = [self] + [
            other
            for other, ranges in self._family or ()
            if other._trace is self._trace and all(map(_may_meet, ranges, self._ranges))
        ]
        for each in superseded:
            each._trace = Superseded(sign)
        return superseded


def _may_meet(first: range, second: range) -> bool:
    if not (first and second) or (first[0] - second[0]) % math.gcd(first.step, second.step):
        return False
    ours, theirs = (sorted((each[0], each[-1])) for each in (first, second))
    return ours[0] <= theirs[1] and theirs[0] <= ours[1]


def _read(tensor: Placeholder, name: str) -> Tensor:
    value = tensor._value
    layout = value if isinstance(value, Layout) else layout_of(name, value)
    return Tensor(layout, 0, Origin.SPEC, tensor, None, True)


READERS[Traced] = READERS[Symbol] = _read
