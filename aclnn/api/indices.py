"""The ways in which index tensors choose elements, each checked and turned into `Places`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aclnn.api.checks import axis, check_dtype, common_shape
from aclnn.dtypes import INT32, INT64
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value, composite, scalar
from aclnn.l0ops.indexing import Places
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert, less, select
from aclnn.layout import check_size, with_extent


@composite("WrapIndex")
def from_the_start(index: Value, *, extent: int) -> Value:
    """A negative index counts from the end of its axis."""
    index = convert(index, INT64)
    return select(less(index, 0), index + scalar(extent, index.shape, INT64), index)


def check_index(name: str, index: Value) -> None:
    check_dtype(name, index.dtype, (INT32, INT64), "that of an index")


def by_axis(x: Value, indices: Sequence[Value | None]) -> dict[int, Value]:
    """From the parameter `indices`, in which None stands for a whole axis."""
    if len(indices) > x.rank:
        raise invalid("indices", f"must have at most {x.rank} entries, one an axis", len(indices))
    if not any(indices):
        raise invalid("indices", "must hold a tensor", "none")
    return {dim: each for dim, each in enumerate(indices) if each is not None}


def along_axis(x: Value, dim: int, index: Value) -> tuple[Value, Places, Value]:
    """For a vector of indices that choose whole slices: `x` with an axis, and what they choose."""
    check_index("index", index)
    if index.rank > 1:
        raise invalid("index", "must be a vector", f"shape {list(index.shape)}")
    dim, x = axis("dim", dim, x.rank), reshape(x, x.shape or (1,))
    places = Places.along(with_extent(x.shape, dim, index.size), dim)
    check_size("index", places.shape, x.dtype)
    return x, places, reshape(index, (1,) * dim + (index.size,))


def by_element(x: Value, dim: int, index: Value) -> tuple[Value, Places, Value]:
    """Likewise for an index for each element, as `gather` has."""
    check_index("index", index)
    dim, shape = axis("dim", dim, x.rank), x.shape or (1,)
    own = (index.shape or (1,)) if index.size else (0,) * len(shape)
    if len(own) != len(shape) or any(own[n] > shape[n] for n in range(len(own)) if n != dim):
        rule = f"must have the rank of `input`, and fit in {list(x.shape)} except along dim {dim}"
        raise invalid("index", rule, f"shape {list(index.shape)}")
    return reshape(x, shape), Places.along(own, dim), reshape(index, own)


def chosen_by(name: str, x: Value, indices: Mapping[int, Value]) -> tuple[Places, list[Value]]:
    """As between square brackets. The indices are by axis, in order, and broadcast.

    Those that stand together keep their place, and otherwise their axes come first.
    """
    place = min(indices) if max(indices) - min(indices) < len(indices) else 0
    for each in indices.values():
        meaning = "as a mask would make the shape depend on data. `where` selects by element"
        check_dtype(name, each.dtype, (INT32, INT64), meaning)
    shape = common_shape(**{f"{name}[{n}]": each for n, each in enumerate(indices.values())})
    if all(shape) and not all(x.shape[dim] for dim in indices):
        raise invalid(name, "must not choose along an axis that is empty", f"shape {list(x.shape)}")
    others = [dim for dim in range(x.rank) if dim not in indices]
    extents = [x.shape[dim] for dim in others]
    places = Places(
        (*extents[:place], *shape, *extents[place:]),
        (*others[:place], *[None] * len(shape), *others[place:]),
        tuple(indices),
    )
    check_size(name, places.shape, x.dtype)
    # As in PyTorch, an index that an empty one broadcasts away is not checked.
    aligned = [
        reshape(
            from_the_start(each, extent=x.shape[dim]),
            (1,) * (place + len(shape) - each.rank) + each.shape,
        )
        if all(shape)
        else scalar(0, (1,) * place + shape, INT64)
        for dim, each in indices.items()
    ]
    return places, aligned
