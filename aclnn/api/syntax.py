"""The operators behind a traced tensor's views, subscripts and assignments.

Each passes through a public operator's checks, so that a profile's dtypes and ranks bind it too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.api.definition import REGISTRY
from aclnn.api.indices import chosen_by
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.parameters import Marker, Reader, coefficient, integers, tensor, tensor_list
from aclnn.api.preparation import Output
from aclnn.api.writes import Writes
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input, reshape, strided_slice
from aclnn.l0ops.scatters import put_in_place
from aclnn.layout import Shape
from aclnn.platform.profile import Profile
from aclnn.runtime.tensor import Tensor

# Makes the graph of the public operator's one result, from its arguments.
Through = Callable[..., Value]


class _Syntax(Operator):
    """`function` takes a `Through` and then the arguments. A first one named `out` is written."""

    def __init__(
        self, public: str, function: Callable[..., Value], *, view: bool = False, **inputs: Reader
    ) -> None:
        self._writes = "out" in inputs
        outputs = [] if self._writes else [("out", tensor)]
        super().__init__(public, (), list(inputs.items()), outputs)
        self._updated = ("out",) * self._writes
        self._is_view = view
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._call(arguments, None, None, None, None)

    def _label(self, arguments: Sequence[Any]) -> str:
        return REGISTRY[self.name]._label(())

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        def through(**given: Any) -> Value:
            (result,) = REGISTRY[self.name]._build(profile, {"out": Marker.INFER, **given}, notes)
            assert isinstance(result, Value)
            return result

        return [self._function(through, *(arguments[name] for name, _ in self._inputs))]


def _as_is(value: Any, name: str, tensors: list[Tensor]) -> Any:
    return value


def _slice(through: Through, input: Value, ranges: tuple[range, ...], shape: Shape) -> Value:
    x = read_input(input)
    whole = ranges == tuple(map(range, x.shape))
    return through(input=x if whole else strided_slice(x, ranges), shape=shape)


def _written(out: Value, new: Value) -> Value:
    (version,) = Writes().finish([("out", out, new)])
    assert version is not None
    return version


def _copy(through: Through, out: Value, src: Value) -> Value:
    # As in NumPy and PyTorch, leading axes of one element are dropped.
    if src.rank > out.rank and math.prod(src.shape[: src.rank - out.rank]) == 1:
        src = reshape(read_input(src), src.shape[src.rank - out.rank :])
    return _written(out, through(out=Output("out", out.shape, out.dtype), src=src))


def _fill(through: Through, out: Value, value: Any) -> Value:
    return _written(out, through(out=Output("out", out.shape, out.dtype), value=value))


def _index(through: Through, input: Value, indices: list[Value], axes: Shape) -> Value:
    by_axis = dict(zip(axes, indices))
    return through(input=input, indices=[by_axis.get(axis) for axis in range(axes[-1] + 1)])


def _put(through: Through, out: Value, indices: list[Value], axes: Shape, src: Any) -> Value:
    places, chosen = chosen_by("index", out, dict(zip(axes, map(read_input, indices))))
    given = {"src" if isinstance(src, Value) else "value": src}
    new = through(out=Output("out", places.shape, out.dtype), **given)
    base, part = Writes().target("out", out)
    if not new.size:
        return base
    return put_in_place(
        base, new, *chosen, part=part, places=places, combine="replace", argument="index"
    )


_CHOICE: dict[str, Any] = {"indices": tensor_list, "axes": _as_is}

SLICE = _Syntax("reshape", _slice, view=True, input=tensor, ranges=_as_is, shape=_as_is)
RESHAPE = _Syntax(
    "reshape",
    lambda through, input, shape: through(input=input, shape=shape),
    view=True,
    input=tensor,
    shape=integers,
)
PERMUTE = _Syntax(
    "permute",
    lambda through, input, dims: through(input=input, dims=dims),
    view=True,
    input=tensor,
    dims=integers,
)
INDEX = _Syntax("index", _index, input=tensor, **_CHOICE)
COPY = _Syntax("inplace_copy", _copy, out=tensor, src=tensor)
FILL = _Syntax("inplace_fill_scalar", _fill, out=tensor, value=coefficient)
PUT_TENSOR = _Syntax("inplace_copy", _put, out=tensor, **_CHOICE, src=tensor)
PUT_NUMBER = _Syntax("inplace_fill_scalar", _put, out=tensor, **_CHOICE, value=coefficient)
# What a composed function calls for an operator whose `out` is written and never read.
WRITERS = {each.name: each for each in (COPY, FILL)}
