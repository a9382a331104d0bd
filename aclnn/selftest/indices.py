"""The calls that gathers and scatters are both tried with. Most of their indices repeat."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import INT32, INT64, DType
from aclnn.layout import Shape
from aclnn.selftest.rows import Arguments, Input, between
from aclnn.selftest.samples import ODD


def _along(shape: Shape, dim: int, index: Shape, dtype: DType = INT64) -> dict[str, Any]:
    extent = shape[dim] if shape else 1
    return {"input": Input(shape), "dim": dim, "index": Input(index, between(0, extent - 1), dtype)}


def elements() -> dict[str, dict[str, Any]]:
    """With an index for each element."""
    return {
        "odd": _along(ODD, -1, (3, 4, 90)),
        "columns": _along((7, 70), 0, (9, 37), INT32),
        "middle": _along((2, 4, 3), 1, (2, 5, 2)),
        "rank0": _along((), 0, ()),
        "empty": _along((3, 4), 1, (3, 0)),
    }


def elements_call(shape: Shape) -> dict[str, Any]:
    return _along(shape, -1, shape)


def slices() -> dict[str, dict[str, Any]]:
    """With a vector of indices."""
    return {
        "odd": _along((11, 67), 0, (19,)),
        "columns": _along((37, 9), -1, (20,), INT32),
        "middle": _along((2, 13, 5), 1, (6,)),
        "empty": _along((3, 4), 0, (0,)),
    }


def slices_call(shape: Shape) -> dict[str, Any]:
    return _along(shape, 0, shape[:1])


def brackets() -> dict[str, tuple[dict[str, Any], Shape]]:
    """With indices as between square brackets. Each call comes with the shape that it chooses."""

    def call(shape: Shape, *indices: Shape | None) -> dict[str, Any]:
        drawn = [
            None if each is None else Input(each, between(-extent, extent - 1), dtype)
            for each, extent, dtype in zip(indices, shape, (INT64, INT32, INT64))
        ]
        return {"input": Input(shape), "indices": drawn}

    return {
        "odd": (call(ODD, (4, 1), (6,)), (4, 6, 67)),
        "together": (call(ODD, None, (41,), ()), (3, 41)),
        "apart": (call((3, 4, 2), (7,), None, (7,)), (7, 4)),
        "empty": (call((3, 4), (0,)), (0, 4)),
    }


def brackets_call(shape: Shape, dtype: DType) -> Arguments:
    return {"input": Input(shape), "indices": [Input(shape[:1], between(0, 0), INT64)]}


def with_whole_axes(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)
