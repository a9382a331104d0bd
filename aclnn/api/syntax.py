"""The operators behind a traced tensor's views, subscripts and assignments.

Each passes through a public operator's checks, so that a profile's dtypes and ranks bind it too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.api.checks import check_dtype, common_shape
from aclnn.api.definition import REGISTRY
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.parameters import Marker, Reader, coefficient, integers, tensor, tensor_list
from aclnn.api.preparation import Output
from aclnn.api.writes import Writes
from aclnn.dtypes import INT32, INT64
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.indexing import flat_index
from aclnn.l0ops.movement import broadcast_to, read_input, reshape, strided_slice, transpose
from aclnn.l0ops.updates import index_put
from aclnn.layout import Shape, check_size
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


def _moved(x: Value, dims: Shape) -> Value:
    """With `dims` first."""
    order = *dims, *(each for each in range(x.rank) if each not in dims)
    return x if order == tuple(range(x.rank)) else transpose(x, order)


def _indices(x: Value, indices: Sequence[Value], axes: Shape) -> tuple[Value, Value, Shape]:
    """`x` with the indexed axes first, the flat index along those, and the other axes' shape."""
    for each in indices:
        meaning = "as a mask would make the shape depend on data. `where` selects by element"
        check_dtype("index", each.dtype, (INT32, INT64), meaning)
    shape = common_shape(**{f"index[{n}]": each for n, each in enumerate(indices)})
    x = _moved(x, axes)
    extents, rest = x.shape[: len(axes)], x.shape[len(axes) :]
    check_size("index", (*shape, *rest), x.dtype)
    if 0 in extents and all(shape):
        raise invalid("index", "must not choose along an axis that is empty", list(extents))
    spread = (broadcast_to(read_input(each), shape) for each in indices)
    return x, flat_index(*spread, extents=extents), rest


def _index(through: Through, input: Value, indices: list[Value], axes: Shape, place: int) -> Value:
    x, flat, rest = _indices(read_input(input), indices, axes)
    table = reshape(x, (math.prod(x.shape[: len(axes)]), math.prod(rest)))
    rows = reshape(through(weight=table, indices=flat), (*flat.shape, *rest))
    return _moved(rows, tuple(range(flat.rank, flat.rank + place)))


def _put(
    through: Through, out: Value, indices: list[Value], axes: Shape, place: int, src: Any
) -> Value:
    x, flat, rest = _indices(out, indices, axes)
    chosen = Output("out", (*rest[:place], *flat.shape, *rest[place:]), out.dtype)
    new = through(out=chosen, **{"src" if isinstance(src, Value) else "value": src})
    rows = _moved(new, tuple(range(place, place + flat.rank)))
    base, part = Writes().target("out", x)
    if not rows.size:
        return base
    return index_put(
        base, reshape(flat, (flat.size,)), reshape(rows, (flat.size, *rest)), part=part
    )


_CHOICE: dict[str, Any] = {"indices": tensor_list, "axes": _as_is, "place": _as_is}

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
INDEX = _Syntax("embedding", _index, input=tensor, **_CHOICE)
COPY = _Syntax("inplace_copy", _copy, out=tensor, src=tensor)
FILL = _Syntax("inplace_fill_scalar", _fill, out=tensor, value=coefficient)
PUT_TENSOR = _Syntax("inplace_copy", _put, out=tensor, **_CHOICE, src=tensor)
PUT_NUMBER = _Syntax("inplace_fill_scalar", _put, out=tensor, **_CHOICE, value=coefficient)
# What a composed function calls for an operator whose `out` is written and never read.
WRITERS = {each.name: each for each in (COPY, FILL)}
