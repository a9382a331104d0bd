"""Joining two nests into one, so that what the first stores reaches the second in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attrs import evolve

from aclnn.kernels.contraction import as_contraction
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import Access, Axis, Nest, NestKind
from aclnn.kernels.ir.row_passes import reduction_passes
from aclnn.kernels.rowwise import ROWWISE_KINDS
from aclnn.kernels.unrolling import unroll_axis
from aclnn.kernels.windows import is_walked_once, is_window
from aclnn.layout import PANEL

# Compile time grows faster than a body does, and by these sizes memory traffic no longer matters.
MAX_INSTRUCTIONS = 400
MAX_LOADS = 32
MAX_STORES = 48
# Each pass may recompute all that the earlier ones did.
MAX_PASSES = 6
MAX_ANCHORS = 4
MAX_PRODUCTS = 2


class Refusal(NamedTuple):
    reason: str


_OTHER_POSITIONS = Refusal("it is read at other positions than those being written")
_NO_EPILOGUE = Refusal("a matrix product takes in only elementwise work on its own results")
_TOO_MANY_TENSORS = Refusal("one kernel would touch too many tensors")


def merge(first: Nest, second: Nest) -> Nest | Refusal:
    """One nest that does the work of both. `second` may read what `first` stores."""
    if first.kind is NestKind.LIBRARY or second.kind is NestKind.LIBRARY:
        return Refusal("a library does the matrix product")
    if first.attention or second.attention:
        return Refusal("attention has a kernel of its own")
    if first.kind in ROWWISE_KINDS or second.kind in ROWWISE_KINDS:
        return _merge_after_scan(first, second)
    if NestKind.CONTRACTION in (first.kind, second.kind):
        return _merge_epilogue(first, second)
    return _merge(first, second)


def _merge_after_scan(first: Nest, second: Nest) -> Nest | Refusal:
    if NestKind.SORT in (first.kind, second.kind):
        return Refusal("a sort needs its whole row, and stores what it finds")
    written = {access.buffer for access in first.stores}
    read = [load for load in second.loads if load.buffer in written]
    refusal = Refusal("a scan takes in only elementwise work on its own results")
    if second.kind is not NestKind.LOOPS or second.reduced or not read:
        return refusal
    # A scan from the end of a row is read through a reversed view.
    backwards = [axis for axis, stride in enumerate(read[0].strides) if stride < 0]
    merged = _merge(first, second.reversed(backwards))
    if isinstance(merged, Refusal):
        return merged
    return evolve(merged, kind=NestKind.SCAN) if merged.reduced == 1 else refusal


def _merge_epilogue(first: Nest, second: Nest) -> Nest | Refusal:
    """A contraction takes in elementwise work on its results, even another's epilogue."""
    written = {access.buffer for access in first.stores}
    read = [load for load in second.loads if load.buffer in written]
    own = as_contraction(first) if first.kind is NestKind.CONTRACTION else None
    if own is None or not read or (second.reduced and second.kind is NestKind.LOOPS):
        return _NO_EPILOGUE
    merged = _merge(_in_halves(first, read), second)
    if isinstance(merged, Refusal):
        return merged
    found = as_contraction(merged)
    if found is None or found.size(found.batch) != own.size(own.batch):
        return _NO_EPILOGUE
    if len({merged.body.instructions[each.total].dtype for each in found.products}) > 1:
        return _NO_EPILOGUE
    if len(found.products) > MAX_PRODUCTS:
        return Refusal(f"one kernel does at most {MAX_PRODUCTS} matrix products")
    return evolve(merged, kind=NestKind.CONTRACTION)


def _in_halves(product: Nest, read: Sequence[Access]) -> Nest:
    """Where a gate reads two halves of an axis at once, a product for each half."""
    if len(read) != 2 or read[0].buffer != read[1].buffer:
        return product
    (store, *_) = (each for each in product.stores if each.buffer == read[0].buffer)
    for axis, (extent, stride) in enumerate(zip(product.extents, store.strides)):
        half = extent // 2
        # The second half of a packed weight must start a panel.
        is_even = extent % (2 * PANEL if product.body.gathers else 2) == 0
        if is_even and half > 1 and half * stride == abs(read[0].offset - read[1].offset) > 0:
            axes = [Axis(each, old, 1) for old, each in enumerate(product.extents)]
            axes[axis : axis + 1] = Axis(2, axis, half), Axis(half, axis, 1)
            return unroll_axis(product.with_axes(axes, product.reduced), axis)
    return product


def _merge(first: Nest, second: Nest) -> Nest | Refusal:
    if len(first.body.instructions) + len(second.body.instructions) > MAX_INSTRUCTIONS:
        return Refusal(f"one kernel holds at most {MAX_INSTRUCTIONS} instructions")
    if first.rows_per_sum and second.rows_per_sum and first.rows_per_sum != second.rows_per_sum:
        return Refusal("they sum different groups of rows")
    if _guarded_stores_forbid(first, second):
        return Refusal("its data decides which elements are written")
    written = {access.buffer for access in first.stores}
    # Known before any work, which matters where thousands of nests meet kernels that are full.
    read = {each[:3] for each in (*first.loads, *second.loads) if each.buffer not in written}
    if len(read) > MAX_LOADS or len(first.body.stores) + len(second.body.stores) > MAX_STORES:
        return _TOO_MANY_TENSORS
    refusal = Refusal("the two loop nests do not line up")
    for anchors in itertools.islice(_anchors(first, second, written), MAX_ANCHORS):
        aligned = _align(first, second, *anchors)
        if isinstance(aligned, Refusal):
            refusal = aligned
            continue
        stored = set(aligned[0].stores)
        if any(load.buffer in written and load not in stored for load in aligned[1].loads):
            refusal = _OTHER_POSITIONS
            continue
        builder = NestBuilder()
        for nest in aligned:
            builder.absorb(nest, nest.body.stores)
        merged = builder.finish(aligned[0].extents, aligned[0].reduced)
        if any(load.buffer in written for load in merged.loads):
            refusal = _OTHER_POSITIONS  # by a guarded load, or as a sum over rows
        elif len(merged.loads) > MAX_LOADS:
            return _TOO_MANY_TENSORS
        elif len(reduction_passes(merged.body)) > MAX_PASSES:
            return Refusal(f"one kernel passes over a row at most {MAX_PASSES} times")
        elif (is_window(first) or is_window(second)) and not is_walked_once(merged):
            return Refusal("a window is unrolled only if it is walked once, for one result")
        else:
            return merged.collapsed()
    return refusal


def _guarded_stores_forbid(first: Nest, second: Nest) -> bool:
    """Where such a store writes is not known, so nothing else in its kernel may use its buffer."""
    if first.body.is_ordered or second.body.is_ordered:
        return True
    for nest, other in ((first, second), (second, first)):
        guarded = {nest.accesses[each.access].buffer for each in nest.body.stores if each.operands}
        if guarded and (
            other.reduced or any(each.buffer in guarded for each in (*other.loads, *other.stores))
        ):
            return True
    return False


def _anchors(first: Nest, second: Nest, written: set[int]) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses to one buffer, the largest first, which say how the axes correspond."""
    loads = sorted(second.loads, key=second.footprint, reverse=True)
    dependent = any(load.buffer in written for load in loads)
    if not dependent and (first.is_irregular or second.is_irregular):
        return  # a window is read many times over, so sharing a load saves little
    candidates = first.stores if dependent else first.loads
    for load in loads:
        for access in candidates:
            if access.buffer == load.buffer:
                yield access, load


def _align(first: Nest, second: Nest, ours: Access, theirs: Access) -> tuple[Nest, Nest] | Refusal:
    """Both nests over the same axes, such that the two accesses move together."""
    moving = _pair(_moving_axes(first, ours), _moving_axes(second, theirs))
    still = _still_axes(first, ours), _still_axes(second, theirs)
    if all(still):
        resting = _pair(*still)
    else:
        resting = [(axis, Axis(axis.extent, None, 0)) for axis in still[0]]
        resting += [(Axis(axis.extent, None, 0), axis) for axis in still[1]]
    if moving is None or resting is None:
        return Refusal("the two loop nests do not line up")
    for left, right in moving:
        assert left.old is not None and right.old is not None
        if ours.strides[left.old] * left.step != theirs.strides[right.old] * right.step:
            return _OTHER_POSITIONS

    rows: list[tuple[Axis, Axis]] = []
    in_row: list[tuple[Axis, Axis]] = []
    for pair in moving + resting:
        # A nest that reduces nothing takes either role for an axis that it has. It can do without
        # only the axes within a row, since it then runs once a row.
        roles = {
            axis.old is None or axis.old >= nest.parallel
            for nest, axis in zip((first, second), pair)
            if nest.reduced or axis.old is None
        }
        if len(roles) > 1 or (roles == {True} and not (first.reduced or second.reduced)):
            return Refusal("it is broadcast or reduced along other axes than the kernel's rows")
        (in_row if True in roles else rows).append(pair)
    for nest, side in ((first, 0), (second, 1)):
        absent = [pair[side].old is None for pair in in_row]
        if any(absent) and (nest.reduced or not all(absent)):
            return Refusal("they reduce rows of different lengths")

    # The reducing nest keeps its order, so that merging does not change how it sums.
    leader = 1 if second.reduced and not first.reduced else 0
    pairs = [
        pair
        for part in (rows, in_row)
        for pair in sorted(part, key=lambda pair: (pair[leader].old, -pair[leader].step))
    ]
    return (
        first.with_axes([pair[0] for pair in pairs], len(in_row)),
        second.with_axes([pair[1] for pair in pairs], len(in_row)),
    )


def _moving_axes(nest: Nest, access: Access) -> list[Axis]:
    """The axes that move an access, the fastest first."""
    axes = [axis for axis, stride in enumerate(access.strides) if stride]
    axes.sort(key=lambda axis: abs(access.strides[axis]))
    return [Axis(nest.extents[axis], axis, 1) for axis in axes]


def _still_axes(nest: Nest, access: Access) -> list[Axis]:
    axes = [axis for axis, stride in enumerate(access.strides) if not stride]
    return [Axis(nest.extents[axis], axis, 1) for axis in reversed(axes)]


def _pair(ours: list[Axis], theirs: list[Axis]) -> list[tuple[Axis, Axis]] | None:
    """Factor two lists of axes, fastest first, until their extents match one to one."""
    pending = ours[::-1], theirs[::-1]
    pairs = []
    while all(pending):
        axes = pending[0].pop(), pending[1].pop()
        extent = min(axes[0].extent, axes[1].extent)
        for axis, stack in zip(axes, pending):
            if axis.extent % extent:
                return None
            if axis.extent > extent:
                stack.append(Axis(axis.extent // extent, axis.old, axis.step * extent))
        pairs.append((axes[0]._replace(extent=extent), axes[1]._replace(extent=extent)))
    return None if any(pending) else pairs
