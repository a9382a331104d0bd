"""The kinds of parameter, and how each argument becomes a hashable token.

A call's tokens hold all that planning may look at, so they are the plan's cache key. A tensor's
token is its layout; the tensor itself is set aside, in order.
"""

from __future__ import annotations

import enum
import numbers
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aclnn.dtypes import DTypeName, Number, as_dtype, from_numpy, is_dtype_object
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.panels import Panels
from aclnn.layout import Layout, Shape, checked_layout
from aclnn.runtime.intake import READERS, read_tensor, reader_for
from aclnn.runtime.tensor import Tensor as BoundTensor
from aclnn.tosa.quantization import Quantization
from aclnn.trees import BRANCHES, items_of, keys_of, like

# An operator's definition is annotated with these, and the annotations choose the kinds below.
Tensor: TypeAlias = Value
Matrix: TypeAlias = Value  # a tensor, or a weight that is packed for matmul
Filters: TypeAlias = Value  # a tensor, or a weight that is packed for convolution
# The operator's dtype list does not bind these two, and they take no part in promotion.
Auxiliary: TypeAlias = Value  # such as a mask, indices or scales
Weight: TypeAlias = Value  # a `Matrix` that may hold integer codes
Updated: TypeAlias = Value  # a tensor that is read, and then written in place
Operand: TypeAlias = Value | Number
Setting: TypeAlias = Value | Number  # an `Auxiliary`, or a number
Indices: TypeAlias = list[Value | None]  # of `Auxiliary` tensors
Counter: TypeAlias = Value | int  # a tensor is read when the plan runs
Ints: TypeAlias = tuple[int, ...]
Lengths: TypeAlias = Value | Ints  # a tensor of them is read when the plan runs
Numbers: TypeAlias = tuple[Number, ...]
Flags: TypeAlias = tuple[bool, ...]

MAX_NESTING = 8

Reader = Callable[[Any, str, list[BoundTensor]], Hashable]


class Marker(enum.Enum):
    LIST = "list"  # opens the token of a list
    DICT = "dict"  # opens that of a dict, and is followed by its keys
    INFER = "infer"  # an output for the one-call form to make


class Literal(NamedTuple):
    """A number by type and bits, since `1 == 1.0 == True` and `0.0 == -0.0`."""

    kind: type
    text: int | str


class Varying(NamedTuple):
    """A `Literal` that kernels take at run time, so that one plan may serve other values."""

    kind: type
    text: int | str | None  # None stands for any value

    @property
    def value(self) -> Number:
        return float.fromhex(self.text) if self.kind is float else self.text  # type: ignore[arg-type, return-value]


ANY_FLOAT, ANY_INTEGER = Varying(float, None), Varying(int, None)


class QuantizedLayout(NamedTuple):
    layout: Layout
    quantization: Quantization


class Packing(NamedTuple):
    kind: str
    shape: Shape  # of the weight
    panels: Panels | None


class PackedLayout(NamedTuple):
    layout: Layout  # of its storage
    packing: Packing

    @property
    def as_weight(self) -> Layout:
        """With the weight's shape, and the strides of its first panel."""
        _, shape, panels = self.packing
        strides = panels.strides(shape) if panels else self.layout.strides
        return self.layout._replace(shape=shape, strides=strides)

    def storage_of(self, value: object, name: str) -> Any:
        """Of another weight, which must be packed alike."""
        tensors: list[BoundTensor] = []
        token = value._token(name, tensors) if isinstance(value, Wrapper) else None
        if not isinstance(token, PackedLayout) or token.packing != self.packing:
            kind, shape, _ = self.packing
            rule = f"must be packed for {kind} with shape {list(shape)}, as it was planned"
            raise invalid(name, rule, brief(value))
        return tensors[0].owner


class Wrapper:
    """An argument that holds a tensor and says what that means, as a `Quantized` does."""

    __slots__ = ()

    def _token(self, name: str, tensors: list[BoundTensor]) -> Hashable:
        """Reads it as `tensor` would a plain one."""
        raise NotImplementedError


def tensor(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    reader = READERS.get(type(value))
    if reader is None and isinstance(value, Wrapper):
        return value._token(name, tensors)
    bound = (reader or read_tensor)(value, name)
    tensors.append(bound)
    return bound.layout


def layout_of(name: str, value: Value | Layout) -> Layout:
    """Its shape and dtype alone, which are all that a function of operators may ask."""
    return checked_layout(name, value.shape, None, value.dtype, "meta")


def tensor_list(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    if not isinstance(value, list | tuple):
        if value is None:
            tensor(value, name, tensors)
        raise invalid(name, "must be a list of tensors", brief(value))
    return Marker.LIST, *(
        tensor(item, f"{name}[{index}]", tensors) for index, item in enumerate(value)
    )


def index_list(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    """None stands for a whole axis."""
    if not isinstance(value, list | tuple):
        return tensor_list(value, name, tensors)
    return Marker.LIST, *(
        None if item is None else tensor(item, f"{name}[{index}]", tensors)
        for index, item in enumerate(value)
    )


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" or from_numpy(value.dtype) is not None
    return isinstance(value, numbers.Real)


def number(value: Any, name: str, tensors: list[BoundTensor]) -> Literal:
    if type(value) is not float and not is_number(value):
        raise invalid(name, "must be a real number", brief(value))
    if isinstance(value, bool | np.bool_):
        return Literal(bool, int(value))
    if isinstance(value, int | np.integer):
        return Literal(int, integer(value, name, tensors))
    try:
        return Literal(float, float(value).hex())
    except OverflowError:
        raise invalid(name, "must fit in float64", brief(value)) from None


def varying(value: Any, name: str, tensors: list[BoundTensor]) -> Literal | Varying:
    if type(value) is float:
        return Varying(float, value.hex())
    if type(value) is int:
        return Varying(int, integer(value, name, tensors))
    literal = number(value, name, tensors)
    return literal if literal.kind is bool else Varying(*literal)


def coefficient(value: Any, name: str, tensors: list[BoundTensor]) -> Literal | Varying:
    """The 1 that most of these are left at is not worth carrying to run time."""
    return _ONE if type(value) is int and value == 1 else varying(value, name, tensors)


_ONE = Literal(int, 1)


def operand(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    read = tensor if type(value) in READERS or not is_number(value) else varying
    return read(value, name, tensors)


def integer(value: Any, name: str, tensors: list[BoundTensor]) -> int:
    if type(value) is not int:
        if isinstance(value, bool | np.timedelta64) or not isinstance(value, int | np.integer):
            raise invalid(name, "must be an integer", brief(value))
        value = operator.index(value)
    if not -(1 << 63) <= value < 1 << 63:
        raise invalid(name, "must fit in 64 bits", brief(value))
    result: int = value
    return result


def counter(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    """A seed or an offset, which has 64 bits, signed or not. Another value plans nothing."""
    if value is not None and reader_for(value) is not None and not is_number(value):
        return tensor(value, name, tensors)
    if type(value) in (int, np.uint64) and 1 << 63 <= value < 1 << 64:  # type: ignore[operator]
        value = int(value) - (1 << 64)  # type: ignore[call-overload]
    return Varying(int, integer(value, name, tensors))


def integers(value: object, name: str, tensors: list[BoundTensor]) -> Ints:
    if isinstance(value, np.ndarray):
        value = value.tolist() if value.ndim <= 1 else value
    if isinstance(value, range) and not value[1 << 20 :]:
        value = list(value)
    if not isinstance(value, list | tuple | int | np.integer):
        raise invalid(name, "must be an integer or a list of integers", brief(value))
    items = value if isinstance(value, list | tuple) else (value,)
    return tuple([integer(item, name, tensors) for item in items])


def lengths(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    """Those in a list are run-time numbers, so that others may borrow the plan."""
    if isinstance(value, list | tuple | range) or is_number(value):
        return tuple([Varying(int, each) for each in integers(value, name, tensors)])
    return tensor(value, name, tensors)


def real_numbers(value: object, name: str, tensors: list[BoundTensor]) -> tuple[Literal, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist() if value.ndim <= 1 else value
    items = value if isinstance(value, list | tuple) else (value,)
    if any(isinstance(item, bool | np.bool_) or not is_number(item) for item in items):
        raise invalid(name, "must be a number or a list of numbers", brief(value))
    return tuple([number(item, name, tensors) for item in items])


def flag(value: object, name: str, tensors: list[BoundTensor]) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise invalid(name, "must be True or False", brief(value))
    return bool(value)


def flags(value: object, name: str, tensors: list[BoundTensor]) -> Flags:
    if not isinstance(value, list | tuple):
        raise invalid(name, "must be a list of flags", brief(value))
    return tuple(flag(item, name, tensors) for item in value)


def text(value: object, name: str, tensors: list[BoundTensor]) -> str:
    if not isinstance(value, str):
        raise invalid(name, "must be a string", brief(value))
    return value


def dtype(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    return as_dtype(value, name)


def anything(
    value: object, name: str, tensors: list[BoundTensor], depth: int = 0, numbers: Reader = number
) -> Hashable:
    """An argument of a composed function."""
    if type(value) is float or type(value) is int:
        return numbers(value, name, tensors)
    if type(value) in READERS or isinstance(value, Wrapper):
        return tensor(value, name, tensors)
    if value is None or (isinstance(value, str) and not isinstance(value, DTypeName)):
        return value
    if isinstance(value, BRANCHES) and depth < MAX_NESTING:
        items = [
            anything(item, f"{name}[{key!r}]", tensors, depth + 1, numbers)
            for key, item in zip(keys_of(value), items_of(value))
        ]
        return branch_token(value, name, items)
    if is_number(value):
        return numbers(value, name, tensors)
    if is_dtype_object(value) or isinstance(value, DTypeName):
        return Literal(DTypeName, str(as_dtype(value, name)))
    if reader_for(value) is None:
        rule = (
            "must be a tensor, a number, a string, a dtype, None, or a list, tuple or dict of those"
        )
        raise invalid(name, rule, brief(value))
    return tensor(value, name, tensors)


def branch_token(branch: Any, name: str, items: list[Hashable]) -> Hashable:
    if not isinstance(branch, dict):
        return (Marker.LIST, *items) if isinstance(branch, list) else tuple(items)
    for key in branch:
        if type(key) not in (str, int):
            raise invalid(name, "must have only strings and integers as its keys", brief(key))
    return Marker.DICT, tuple(branch), *items


def branch_of(token: tuple[Any, ...]) -> Any:
    """The list, tuple or dict that a token stands for, with the tokens of its items."""
    marker = token[0] if token else None
    if marker is Marker.DICT:
        return dict(zip(token[1], token[2:]))
    return list(token[1:]) if marker is Marker.LIST else token


def anything_varying(value: object, name: str, tensors: list[BoundTensor]) -> Hashable:
    return anything(value, name, tensors, 0, varying)


def optional(read: Reader) -> Reader:
    return lambda value, name, tensors: None if value is None else read(value, name, tensors)


_optional_tensor, _optional_coefficient = optional(tensor), optional(coefficient)
_optional_lengths, _optional_operand = optional(lengths), optional(operand)
# The readers that give a tensor its layout, and those that give a float a `Varying`.
TAKE_TENSORS = frozenset(
    {tensor, _optional_tensor, _optional_lengths, operand, _optional_operand, counter}
)
TAKE_NUMBERS = frozenset({coefficient, _optional_coefficient, operand, _optional_operand})


def decode(
    token: Any,
    name: str,
    on_tensor: Callable[[str, Any], Any],
    on_number: Callable[[Varying], Any] = operator.attrgetter("value"),
) -> Any:
    """The argument that a token stands for, with what the two functions give for its leaves."""
    kind = type(token)
    if kind is Layout or kind is QuantizedLayout or kind is PackedLayout:
        return on_tensor(name, token)
    if kind is Varying:
        return on_number(token)
    if kind is Literal:
        return float.fromhex(token.text) if token.kind is float else token.kind(token.text)
    if kind is not tuple:
        return token
    branch = branch_of(token)
    pairs = zip(keys_of(branch), items_of(branch))
    return like(branch, [decode(item, f"{name}[{n!r}]", on_tensor, on_number) for n, item in pairs])


def blanked(token: Any, numbers: list[Number]) -> Any:
    """A token for any values of its run-time numbers, which are added to `numbers`."""
    kind = type(token)
    if kind is Varying:
        numbers.append(token.value)
        return ANY_FLOAT if token.kind is float else ANY_INTEGER
    return tuple([blanked(each, numbers) for each in token]) if kind is tuple else token


class Kind(NamedTuple):
    read: Reader
    public_type: str  # as editors show it
    is_output: bool = False
    is_listed: bool = True  # whether the operator's dtype list binds a tensor of this kind
    packed: str = ""  # the kind of packed weight that it also takes
    is_updated: bool = False


KINDS = {
    "Tensor": Kind(tensor, "Tensor"),
    "Tensor | None": Kind(_optional_tensor, "Tensor | None"),
    "list[Tensor]": Kind(tensor_list, "Sequence[Tensor]"),
    "Matrix": Kind(tensor, "Tensor | Packed", packed="matmul"),
    "Filters": Kind(tensor, "Tensor | Packed", packed="convolution"),
    "Auxiliary": Kind(tensor, "Tensor", is_listed=False),
    "Auxiliary | None": Kind(_optional_tensor, "Tensor | None", is_listed=False),
    "Weight": Kind(tensor, "Tensor | Packed", is_listed=False, packed="matmul"),
    "Updated": Kind(tensor, "Tensor", is_updated=True),
    "Updated | None": Kind(_optional_tensor, "Tensor | None", is_updated=True),
    "Operand": Kind(operand, "Tensor | float"),
    "Setting": Kind(operand, "Tensor | float", is_listed=False),
    "Indices": Kind(index_list, "Sequence[Tensor | None]", is_listed=False),
    "Operand | None": Kind(_optional_operand, "Tensor | float | None"),
    "Counter": Kind(counter, "Tensor | int", is_listed=False),
    "Number": Kind(coefficient, "float"),
    "Number | None": Kind(_optional_coefficient, "float | None"),
    "int": Kind(integer, "int"),
    "int | None": Kind(optional(integer), "int | None"),
    "Numbers": Kind(real_numbers, "float | Sequence[float]"),
    "Ints": Kind(integers, "int | Sequence[int]"),
    "Ints | None": Kind(optional(integers), "int | Sequence[int] | None"),
    "Lengths | None": Kind(_optional_lengths, "Tensor | Sequence[int] | None", is_listed=False),
    "bool": Kind(flag, "bool"),
    "Flags": Kind(flags, "Sequence[bool]"),
    "str": Kind(text, "str"),
    "DType": Kind(dtype, "DTypeLike"),
    "DType | None": Kind(optional(dtype), "DTypeLike | None"),
    "Output": Kind(tensor, "Tensor", is_output=True),
    "Output | None": Kind(optional(tensor), "Tensor | None", is_output=True),
    "list[Output]": Kind(tensor_list, "Sequence[Tensor]", is_output=True),
}
