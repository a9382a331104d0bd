"""Whether tensors share bytes, decided with bounded work and without touching them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence, Set
from types import SimpleNamespace
from typing import Any

import numpy as np

from aclnn.errors import invalid
from aclnn.layout import Layout
from aclnn.planner.request import Overlap
from aclnn.runtime.tensor import Origin, Tensor

# The exact question is NP-hard. This many steps take about a millisecond.
MAX_WORK = 20_000


def may_overlap(first: Tensor, second: Tensor) -> bool:
    """True also where the question could not be decided."""
    ours, theirs = first.layout, second.layout
    if (
        first.address + ours.high <= second.address + theirs.low
        or second.address + theirs.high <= first.address + ours.low
        or not (ours.high and theirs.high)
        or Origin.SPEC in (first.origin, second.origin)
    ):
        return False
    return first.address == second.address or _may_share(
        _phantom(first.address, ours), _phantom(second.address, theirs)
    )


@functools.lru_cache(maxsize=1024)
def may_overlap_itself(layout: Layout) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape)):
        if extent > 1 and stride <= reach:
            break
        reach += stride * (extent - 1)
    else:
        return False
    if not layout.high:
        return False
    # Two elements that coincide first differ along some axis, and shifting both changes nothing.
    array = _phantom(4096 - layout.low, layout)
    while array.ndim:
        if _may_share(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def check_distinct_elements(name: str, layout: Layout) -> None:
    if may_overlap_itself(layout):
        raise invalid(name, "must provably not overlap itself", layout)


def find_overlaps(
    tensors: Sequence[Tensor], names: Sequence[str], inputs: int, updated: Sequence[int] = ()
) -> tuple[Overlap, ...]:
    """Refuse what cannot be written where it lies, and list the inputs that outputs overlap."""
    written = {*updated, *range(inputs, len(tensors))}
    for slot in sorted(written):
        if not tensors[slot].writable:
            raise invalid(names[slot], "must be writable", "a read-only array")
    overlaps = []
    for slot, other in sorted(_neighbours(tensors, written)):
        tensor, output = tensors[other], tensors[slot]
        if not may_overlap(tensor, output):
            continue
        received = f"{output.layout}, which overlaps it"
        if slot in updated or other in updated:
            rule = (
                f"must provably share no element with `{names[other]}`, as one is written in place"
            )
            raise invalid(names[slot], rule, received)
        if other >= inputs:
            rule = f"must provably share no element with the output `{names[other]}`"
            raise invalid(names[slot], rule, received)
        same_size = tensor.layout.dtype.itemsize == output.layout.dtype.itemsize
        overlaps.append(Overlap(other, slot, same_size and tensor.address == output.address))
    return tuple(overlaps)


def _neighbours(tensors: Sequence[Tensor], written: Set[int]) -> Iterator[tuple[int, int]]:
    """The pairs of slots whose ranges of addresses meet, and of which one is written.

    The later slot comes first. A model has too many tensors to try every pair.
    """
    spans = sorted(
        (each.address + each.layout.low, each.address + each.layout.high, slot)
        for slot, each in enumerate(tensors if written else ())
        if each.origin is not Origin.SPEC
    )
    # The ends and the slots of the spans so far, those that are only read and those written.
    earlier: tuple[list[tuple[int, int]], ...] = [], []
    for start, end, slot in spans:
        for each in earlier[slot not in written :]:
            each[:] = [span for span in each if span[0] > start]
            yield from ((max(slot, other), min(slot, other)) for _, other in each)
        earlier[slot in written].append((end, slot))


def _phantom(address: int, layout: Layout) -> np.ndarray[Any, Any]:
    """An array over that memory, for NumPy's solver. It is never read."""
    size = layout.dtype.itemsize
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": layout.shape,
        "strides": tuple(stride * size for stride in layout.strides),
        "typestr": f"=u{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _may_share(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=MAX_WORK))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True
