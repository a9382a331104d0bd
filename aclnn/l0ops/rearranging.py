"""Steps that reorder or repeat elements. All are views and concatenations, and so fuse."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import INT64, DType
from aclnn.l0ops.backward import transposed
from aclnn.l0ops.graph import Value, composite, scalar, vjp_of
from aclnn.l0ops.indexing import index_dtype, position
from aclnn.l0ops.movement import broadcast_to, concat, flipped, narrow, reshape, transpose
from aclnn.l0ops.pointwise import convert, greater_equal, less_equal, select, widen
from aclnn.l0ops.windows import Widths, interleave, pad
from aclnn.layout import Shape, with_extent


@composite("Range")
def counted(start: Value, step: Value, *, dtype: DType) -> Value:
    """Both are vectors that repeat one number."""
    return convert(convert(position(start.shape, 0, INT64), start.dtype) * step + start, dtype)


def joined(pieces: Sequence[Value], dim: int) -> Value:
    """A concatenation of those pieces that are not empty."""
    kept = [each for each in pieces if each.shape[dim]] or pieces[:1]
    return concat(kept, dim) if len(kept) > 1 else kept[0]


@composite("Roll")
def rolled(x: Value, *, shifts: Shape) -> Value:
    """There is a shift for each axis."""
    for dim, (shift, extent) in enumerate(zip(shifts, x.shape if x.size else ())):
        if kept := -shift % extent:
            x = concat([narrow(x, dim, kept, extent - kept), narrow(x, dim, 0, kept)], dim)
    return x


def _repeated(x: Value, repeats: Shape, *, whole: bool) -> Value:
    """With a new axis before each repeated one if that is repeated `whole`, and else after it."""
    own, spread = [], []
    for extent, count in zip(x.shape, repeats):
        own += [extent] if count == 1 else [1, extent] if whole else [extent, 1]
        spread += [extent] if count == 1 else [count, extent] if whole else [extent, count]
    copies = broadcast_to(reshape(x, tuple(own)), tuple(spread))
    shape = tuple(extent * count for extent, count in zip(x.shape, repeats))
    return reshape(copies if whole else interleave(copies), shape)


@composite("Tile")
def tiled(x: Value, *, repeats: Shape) -> Value:
    return _repeated(x, repeats, whole=True)


@composite("RepeatInterleave")
def stretched(x: Value, *, repeats: Shape) -> Value:
    """Each element is repeated in place, so many times along each axis."""
    return _repeated(x, repeats, whole=False)


@composite("Triangle")
def triangle(x: Value, *, diagonal: int, upper: bool) -> Value:
    rows, columns = x.shape[-2:]
    dtype = index_dtype(rows + columns)
    row, column = (position(x.shape, axis, dtype) for axis in (x.rank - 2, x.rank - 1))
    edge = row + scalar(max(-rows, min(diagonal, columns)), x.shape, dtype)
    return select((greater_equal if upper else less_equal)(column, edge), x, 0)


def _bordered(x: Value, widths: Widths, reflects: bool) -> Value:
    for dim, (before, after) in enumerate(widths, x.rank - len(widths)):
        extent, before, after = x.shape[dim], max(before, 0), max(after, 0)
        if reflects:
            sides = narrow(x, dim, 1, before), narrow(x, dim, extent - 1 - after, after)
            first, last = (flipped(each, dim) for each in sides)
        else:
            first, last = (
                broadcast_to(narrow(x, dim, edge, 1), with_extent(x.shape, dim, width))
                for edge, width in ((0, before), (extent - 1, after))
            )
        x = joined([first, x, last], dim)
    return pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])


@composite("MirrorPad")
def bordered(x: Value, *, widths: Widths, reflects: bool) -> Value:
    """Padded with its reflection, or else with its edge. A negative width then crops."""
    return _bordered(x, widths, reflects)


@composite("MirrorPadGrad")
def bordered_grad(grad: Value, *, shape: Shape, widths: Widths, reflects: bool) -> Value:
    total = transposed(lambda x: _bordered(x, widths, reflects), widen(grad), shape)
    return convert(total, grad.dtype)


vjp_of(bordered)(lambda grad, out, x, **how: bordered_grad(grad, shape=x.shape, **how))
vjp_of(bordered_grad)(lambda grad, out, x, shape, **how: bordered(grad, **how))


@composite("DepthToSpace")
def depth_to_space(x: Value, *, factor: int) -> Value:
    *outer, channels, height, width = x.shape
    channels, lead = channels // factor**2, len(outer) + 1
    blocks = reshape(x, (*outer, channels, factor, factor, height, width))
    woven = transpose(blocks, (*range(lead), lead + 2, lead, lead + 3, lead + 1))
    return reshape(interleave(woven), (*outer, channels, height * factor, width * factor))
