"""Reading what stands between a traced tensor's square brackets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from aclnn.errors import brief, invalid
from aclnn.layout import Shape

Ranges = tuple[range, ...]


class Subscript(NamedTuple):
    """A view, and then the tensors that choose along some of its axes."""

    ranges: Ranges  # the coordinates that the view takes along each axis
    shape: Shape
    tensors: list[Any]
    axes: Shape  # of the view, one for each of those


def parse(index: Any, extents: Shape, tensor_type: type) -> Subscript:
    entries = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    free = len(extents) - sum([entry is not None and entry is not ... for entry in entries])
    if free < 0 or len(ellipses) > 1:
        rule = f"must name at most {len(extents)} axes and hold at most one ellipsis"
        raise invalid("index", rule, brief(index))
    position = ellipses[0] if ellipses else len(entries)
    entries[position : position + 1] = [slice(None)] * free

    ranges: list[range] = []
    shape: list[int] = []
    tensors, axes = [], []
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        if isinstance(entry, tensor_type):
            tensors.append(entry)
            axes.append(len(shape))
            entry = slice(None)
        chosen = _select(entry, extents[len(ranges)])
        ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        shape += [len(chosen)] if isinstance(chosen, range) else []
    if tensors:
        _check_order(index, entries, tensors, axes)
    return Subscript(tuple(ranges), tuple(shape), tensors, tuple(axes))


def _check_order(index: Any, entries: list[Any], tensors: list[Any], axes: list[int]) -> None:
    """Tensors that stand together keep their place, and otherwise their axes come first."""

    def are_together(positions: list[int]) -> bool:
        return positions[-1] - positions[0] < len(positions)

    place = axes[0] if are_together(axes) else 0
    # To NumPy an integer is then one of the tensors, and to PyTorch it is not.
    choosing = [n for n, each in enumerate(entries) if not isinstance(each, slice | None)]
    if place and not are_together(choosing) and any(each.shape for each in tensors):
        rule = (
            "must not part an integer from a tensor by a slice, as NumPy and PyTorch then order "
            "the axes differently. Write `x[0][:, i]` for `x[0, :, i]`"
        )
        raise invalid("index", rule, brief(index))


def _select(entry: Any, extent: int) -> range | int:
    if isinstance(entry, slice | int | np.integer) and not isinstance(entry, bool):
        try:
            chosen: range | int = range(extent)[entry]
            return chosen
        except (IndexError, TypeError, ValueError):
            pass
    rule = f"must hold slices, None, ..., tensors, or integers within the extent, here {extent}"
    raise invalid("index", rule, brief(entry))
