"""The one lowering: ask for a value at an index, and get instructions.

Elementwise ops pass the index on, views remap it, a concatenation divides the domain so that each
part reads one piece, and a reduction opens its axes. A value with a home in memory is loaded.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from aclnn.kernels.index import Factor, Index, NotAffine, Region, bounds, combine
from aclnn.kernels.loops import Access, Nest, NestBuilder, Scalar
from aclnn.l0ops.graph import CONSTANT, SCALAR, Concat, Elementwise, Reduce, Value, View
from aclnn.l0ops.reduction import ROW_GROUP_SUM
from aclnn.layout import Shape, view_strides

# Concatenations along different axes multiply the parts of a domain. Past this, one is stored.
MAX_NESTED_PARTS = 64


class Home(NamedTuple):
    """Where a value lies in memory."""

    buffer: int
    strides: Shape


class Cut(Exception):
    """`value` must be given a dense home before the root can be lowered."""

    def __init__(self, value: Value, reason: str) -> None:
        self.value = value
        self.reason = reason


class _Divide(Exception):
    """Start again with a loop axis cut at `points`."""

    def __init__(self, concat: Value, axis: int, points: list[int]) -> None:
        self.concat = concat
        self.axis = axis
        self.points = points


class Lowered(NamedTuple):
    nest: Nest
    visited: set[Value]  # the values that it computes


def lower(root: Value, home: Home, homes: Mapping[Value, Home]) -> list[Lowered]:
    """Nests that together write all of `root` to `home`, reading only values in `homes`."""
    top, shape, strides = root, root.shape, home.strides
    passed = {root}
    # Loop over the shape that is computed, and let the store do the reshaping.
    while top.source is not None and top.source not in homes:
        viewed = view_strides(shape, strides, top.source.shape)
        if viewed is None:
            break
        top, strides = top.source, viewed
        shape = top.shape
        passed.add(top)

    dims: Shape = ()
    if top.source is None and isinstance(top.node.op, Reduce):
        shape, dims = top.operands[0].shape, top.node.attrs["dims"]
        strides = tuple(0 if dim in dims else stride for dim, stride in enumerate(strides))
    elif top.node.op is ROW_GROUP_SUM:
        shape, leading = top.operands[0].shape, top.node.attrs["leading"]
        dims, strides = tuple(range(leading, len(shape))), (0,) * leading + strides[1:]

    lowered: list[Lowered] = []
    regions = [Region.whole(shape, dims)]
    piece_starts: dict[Value, list[int]] = {}
    first_concat = None
    while regions:
        region = regions.pop()
        lowering = _Lowering(region, homes, piece_starts)
        try:
            nest = lowering.store(top, Home(home.buffer, strides))
            lowered.append(Lowered(nest, lowering.visited | passed))
        except Factor as factor:
            regions.append(region.factored(factor.axis, factor.inner))
        except _Divide as divide:
            if top.node.op is ROW_GROUP_SUM:
                # Each part would number its groups from 0, and overwrite the others' sums.
                raise Cut(
                    divide.concat, "a sum runs across the pieces of a concatenation"
                ) from None
            first_concat = first_concat or divide.concat
            parts = len(lowered) + len(regions) + len(divide.points)
            if divide.concat is not first_concat and parts > MAX_NESTED_PARTS:
                raise Cut(divide.concat, "nested concatenations have too many parts") from None
            spans = itertools.pairwise([0, *divide.points, region.extents[divide.axis]])
            regions.extend(reversed([region.narrowed(divide.axis, *span) for span in spans]))
    return lowered


class _Lowering:
    """One attempt over one region."""

    def __init__(
        self, region: Region, homes: Mapping[Value, Home], piece_starts: dict[Value, list[int]]
    ) -> None:
        self.region = region
        self.extents = region.extents
        self.homes = homes
        self.piece_starts = piece_starts
        self.builder = NestBuilder()
        self.visited: set[Value] = set()
        self.answers: dict[tuple[Value, Index], int] = {}

    def store(self, root: Value, home: Home) -> Nest:
        index, op = self.region.element, root.node.op
        group = 0
        if root.source is None and isinstance(op, Reduce):
            operand = self.ask(root.operands[0], index)
            result = self.builder.emit(op.instruction, root.dtype, (operand,))
        elif op is ROW_GROUP_SUM:
            result, group = self.ask(root.operands[0], index), root.node.attrs["group"]
        else:
            result = self.compute(root, index)
        self.builder.store(self.access(root, home, index), result, accumulates=bool(group))
        return self.builder.finish(self.extents, sum(self.region.reduced), group).collapsed()

    def ask(self, value: Value, index: Index) -> int:
        answer = self.answers.get((value, index))
        if answer is None:
            home = self.homes.get(value)
            try:
                answer = self.load(value, home, index) if home else self.compute(value, index)
            except NotAffine:
                # A dense home can be read at any index. A strided input passes the blame up.
                if home:
                    raise
                raise Cut(value, "a reshape does not line up with the view under it") from None
            self.answers[value, index] = answer
        return answer

    def load(self, value: Value, home: Home, index: Index) -> int:
        strides = view_strides(value.shape, home.strides, index.shape)
        if strides is None:
            strides, index = home.strides, index.reshaped(value.shape, self.extents)
        return self.builder.load(self.access(value, Home(home.buffer, strides), index))

    def access(self, value: Value, home: Home, index: Index) -> Access:
        address = combine(zip(index.coordinates, home.strides), 0, len(self.extents))
        return Access(home.buffer, value.dtype, address[0], address[1:])

    def compute(self, value: Value, index: Index) -> int:
        self.visited.add(value)
        node, op = value.node, value.node.op
        if value.source is not None:
            return self.ask(value.source, index)
        if op is CONSTANT or op is SCALAR:
            bits = value.dtype.to_bits(node.attrs["value"])
            if op is CONSTANT:
                return self.builder.emit("constant", value.dtype, (), bits)
            return self.builder.scalar(Scalar(node.serial, value.dtype, bits))
        if isinstance(op, Elementwise):
            operands = [self.ask(operand, index) for operand in node.inputs]
            return self.builder.apply(op.instruction, value.dtype, operands)
        index = index.reshaped(value.shape, self.extents)
        if isinstance(op, View):
            source = node.inputs[0]
            return self.ask(
                source, index.viewed(source.shape, op.coordinates(node), len(self.extents))
            )
        assert isinstance(op, Concat), f"{op.name} has no home"
        return self.piece(value, index)

    def piece(self, concat: Value, index: Index) -> int:
        pieces, dim = concat.node.inputs, concat.node.attrs["dim"]
        if concat not in self.piece_starts:
            extents = (piece.shape[dim] for piece in pieces)
            self.piece_starts[concat] = list(itertools.accumulate(extents, initial=0))
        starts = self.piece_starts[concat]
        along = index.coordinates[dim]
        low, high = bounds(along, self.extents)
        first, last = (bisect.bisect_right(starts, end) - 1 for end in (low, high))
        if first == last:
            coordinates = list(index.coordinates)
            coordinates[dim] = (along[0] - starts[first], *along[1:])
            return self.ask(pieces[first], Index(pieces[first].shape, tuple(coordinates)))

        axis = max(range(len(self.extents)), key=lambda axis: abs(along[axis + 1]))
        if self.region.reduced[axis]:
            raise Cut(concat, "a reduction runs across the pieces of a concatenation")
        step = abs(along[axis + 1])
        seams = starts[first + 1 : last + 1]
        distances = (seam - low if along[axis + 1] > 0 else high + 1 - seam for seam in seams)
        points = sorted({-(-distance // step) for distance in distances} - {self.extents[axis]})
        if not points:
            raise Cut(concat, "the seam of a concatenation falls inside a reshaped row")
        raise _Divide(concat, axis, points)
