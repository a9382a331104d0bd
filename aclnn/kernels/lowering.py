"""The one lowering: ask for a value at an index, and get instructions.

Elementwise ops pass the index on, views remap it, a concatenation divides the domain so that each
part reads one piece, and a reduction opens its axes. A value that has a buffer is loaded.
Padding asks for its source at indices that may not exist, and selects. Each load guards itself.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aclnn.dtypes import BOOL, INT8, INT64, DType, Number
from aclnn.errors import invalid
from aclnn.kernels.attention import TILED_ATTENTION, attention_nest
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.index import Affine, Factor, Index, NotAffine, Region, bounds, combine
from aclnn.kernels.ir.loops import (
    POSITION,
    STATUS,
    Access,
    Check,
    Nest,
    NestKind,
    Scalar,
    StoreKind,
)
from aclnn.kernels.products import LIBRARY_DOT, is_matrix, product_nest
from aclnn.l0ops import indexing
from aclnn.l0ops.graph import (
    CONSTANT,
    SCALAR,
    Alias,
    Concat,
    Elementwise,
    Node,
    Reduce,
    Rowwise,
    Value,
    View,
)
from aclnn.l0ops.panels import Panels, panels_of
from aclnn.l0ops.products import DOT
from aclnn.l0ops.reduction import ROW_GROUP_SUM
from aclnn.l0ops.updates import Part, Update, first_version
from aclnn.l0ops.windows import INTERLEAVE, PAD, UNWINDOW, WINDOWS
from aclnn.layout import Shape, is_dense, view_strides
from aclnn.opcodes import Group, Opcode

# Concatenations along different axes multiply the parts of a domain. Past this, one is stored.
MAX_NESTED_PARTS = 64
# Materialising a value starts a domain again, so that all of it reads the stored value, unless the
# domain has more parts than this.
MAX_RESTARTED_PARTS = 2 * MAX_NESTED_PARTS


class StridedBuffer(NamedTuple):
    """Where a value lies in memory."""

    number: int
    strides: Shape
    is_permuted: bool = False  # a temporary whose axes were put in another order than its own


class Materialize(Exception):
    """`value` must be given a dense buffer before the root can be lowered."""

    def __init__(self, value: Value, reason: str) -> None:
        self.value = value
        self.reason = reason


class _Divide(Exception):
    """Start again with a loop axis split at `points`."""

    def __init__(self, concat: Value, axis: int, points: list[int]) -> None:
        self.concat = concat
        self.axis = axis
        self.points = points


class Lowered(NamedTuple):
    nest: Nest
    visited: set[Value]  # the values that it computes


class Storage(NamedTuple):
    """What the lowerings of one plan share."""

    buffers: Mapping[Value, StridedBuffer]
    materialize: Callable[[Materialize], None]  # adds the value to `buffers`
    piece_starts: dict[Value, list[int]]  # of each concatenation met so far


def lower(root: Value, buffer: StridedBuffer, storage: Storage) -> list[Lowered]:
    """Nests that together write all of `root` to `buffer`, reading only values that have one."""
    while True:
        try:
            return _lower_parts(root, buffer, storage)
        except Materialize as request:
            storage.materialize(request)


def _lower_parts(root: Value, buffer: StridedBuffer, storage: Storage) -> list[Lowered]:
    buffers, top, shape, strides = storage.buffers, root, root.shape, buffer.strides
    passed = {root}
    # Loop over the shape that is computed, and let the store do the reshaping.
    while top.aliased is not None and top.aliased not in buffers:
        viewed = view_strides(shape, strides, top.aliased.shape)
        if viewed is None:
            break
        top, strides = top.aliased, viewed
        shape = top.shape
        passed.add(top)

    if top.node.op is LIBRARY_DOT:
        return [_lower_product(top, StridedBuffer(buffer.number, strides), storage, passed)]
    if top.node.op is TILED_ATTENTION:
        return [_lower_attention(top, StridedBuffer(buffer.number, strides), storage, passed)]
    dims: Shape = ()
    if isinstance(top.node.op, Reduce):
        shape, dims = top.operands[0].shape, top.node.attrs["dims"]
        strides = tuple(0 if dim in dims else stride for dim, stride in enumerate(strides))
    elif isinstance(top.node.op, Rowwise):
        shape, dims = top.operands[0].shape, (top.node.attrs["dim"],)
    elif isinstance(top.node.op, Update):
        shape = top.operands[1].shape
        if "combine" in top.node.attrs:
            dims = tuple(axis for axis, dim in enumerate(top.node.attrs["dims"]) if dim is None)
    elif top.node.op is DOT:
        shape, dims, strides = (*shape, top.operands[0].shape[-1]), (len(shape),), (*strides, 0)
    elif top.node.op is ROW_GROUP_SUM:
        shape, leading = top.operands[0].shape, top.node.attrs["leading"]
        dims, strides = tuple(range(leading, len(shape))), (0,) * leading + strides[1:]

    lowered: list[Lowered] = []
    regions = [Region.whole(shape, dims)]
    first_concat = None

    def retry(region: Region, request: Materialize) -> None:
        if len(lowered) + len(regions) <= MAX_RESTARTED_PARTS:
            raise request from None
        storage.materialize(request)
        regions.append(region)

    while regions:
        region = regions.pop()
        lowering = _Lowering(region, storage)
        try:
            nest = lowering.store(top, StridedBuffer(buffer.number, strides))
            lowered.append(Lowered(nest, lowering.visited | passed))
        except Materialize as request:
            retry(region, request)
        except Factor as factor:
            if isinstance(top.node.op, Rowwise) and region.reduced[factor.axis]:
                pending = next(each for each in top.operands if each not in buffers)
                raise Materialize(pending, "a scan or a sort walks its row as one axis") from None
            regions.append(region.factored(factor.axis, factor.inner))
        except _Divide as divide:
            if top.node.op is ROW_GROUP_SUM:
                # Each part would number its groups from 0, and overwrite the others' sums.
                raise Materialize(
                    divide.concat, "a sum runs across the pieces of a concatenation"
                ) from None
            if top.node.op is DOT:
                # Each part would read all of the other factor.
                raise Materialize(divide.concat, "a product takes it whole") from None
            first_concat = first_concat or divide.concat
            parts = len(lowered) + len(regions) + len(divide.points)
            is_nested = divide.concat is not first_concat and not _joins_products(divide.concat)
            if is_nested and parts > MAX_NESTED_PARTS:
                retry(
                    region, Materialize(divide.concat, "nested concatenations have too many parts")
                )
                continue
            spans = itertools.pairwise([0, *divide.points, region.extents[divide.axis]])
            regions.extend(reversed([region.narrowed(divide.axis, *span) for span in spans]))
    return lowered


def _joins_products(value: Value) -> bool:
    """Such pieces are a launch each anyway, and storing them all would unbound the workspace."""
    while isinstance(value.node.op, Alias | Concat | View):
        if isinstance(value.node.op, Concat) and value.operands[0].node.op is LIBRARY_DOT:
            return True
        computed = (each for each in value.operands if each.node.op is not CONSTANT)
        value = next(computed, value.operands[0])
    return False


def lower_check(holds: Value, check: Check, storage: Storage) -> list[Lowered]:
    """Nests that report any element of `holds` that is false."""
    lowered = []
    for nest, visited in lower(holds, StridedBuffer(STATUS, (0,) * holds.rank), storage):
        builder = NestBuilder()
        (store,) = nest.body.stores
        builder.check(check, builder.take(nest, [store.value])[store.value], len(nest.extents))
        nest = builder.finish(nest.extents, nest.reduced)
        # Along a broadcast, one element stands for all.
        moving = [
            axis
            for axis in range(len(nest.extents))
            if any(access.strides[axis] for access in nest.accesses)
        ]
        lowered.append(Lowered(nest.collapsed(moving), visited))
    return lowered


def _lower_product(
    product: Value, buffer: StridedBuffer, storage: Storage, passed: set[Value]
) -> Lowered:
    result = Access(buffer.number, product.dtype, 0, buffer.strides)
    if not is_matrix(result, product.shape):
        raise Materialize(product, "the library cannot write the output's layout")
    operands = []
    for operand in product.node.inputs:
        found = _as_view(operand, storage)
        if found is None or not is_matrix(found[0], operand.shape):
            raise Materialize(operand, "the library takes only matrices that lie in memory")
        operands.append(found[0])
        passed |= found[1]
    depth = product.node.inputs[0].shape[-1]
    return Lowered(product_nest(operands[0], operands[1], result, product.shape, depth), passed)


def _lower_attention(
    result: Value, buffer: StridedBuffer, storage: Storage, passed: set[Value]
) -> Lowered:
    attention = result.node.attrs["attention"]
    operands = dict(zip(attention.shapes.given(), result.node.inputs))
    scale = operands.pop("scale").node
    tensors = {"result": Access(buffer.number, result.dtype, 0, buffer.strides)}
    for role, operand in operands.items():
        found = _as_view(operand, storage)
        if found is None:
            raise Materialize(operand, "attention reads it many times")
        tensors[role] = found[0]
        passed |= found[1]
    number = Scalar(scale.serial, result.dtype, result.dtype.to_bits(scale.attrs["value"]))
    return Lowered(attention_nest(attention, tensors, number), passed)


def _as_view(value: Value, storage: Storage) -> tuple[Access, set[Value]] | None:
    """Where a value that only shows another's elements lies, by its own axes."""
    region = Region.whole(value.shape)
    lowering = _Lowering(region, storage)
    try:
        lowering.ask(value, region.element)
    except (Materialize, Factor, NotAffine, _Divide):
        return None
    nest = lowering.builder.finish(region.extents, 0)
    if [each.op for each in nest.body.instructions] != [Opcode.LOAD]:
        return None
    (access,) = nest.accesses
    moving = iter(access.strides)
    strides = tuple(0 if extent == 1 else next(moving) for extent in value.shape)
    return access._replace(strides=strides), lowering.visited


def _in_memory(version: Value, part: Part, strides: Shape) -> Part:
    """The part of a tensor that has these strides."""
    if is_dense(version.shape, strides):
        return part
    axes = len(part.shape)
    steps = (stride if extent > 1 else 0 for extent, stride in zip(part.shape, part.strides))
    try:
        index = Index((version.size,), ((part.offset, *steps),)).reshaped(version.shape, part.shape)
    except (Factor, NotAffine):
        rule = "must be contiguous to be written through a reshape"
        raise invalid(first_version(version).label, rule, f"strides {list(strides)}") from None
    offset, *moved = combine(zip(index.coordinates, strides), 0, axes)
    return Part(offset, part.shape, tuple(moved))


class _Lowering:
    """One attempt over one region."""

    def __init__(self, region: Region, storage: Storage) -> None:
        self.region = region
        self.extents = region.extents
        self.storage = storage
        self.buffers = storage.buffers
        self.piece_starts = storage.piece_starts
        self.builder = NestBuilder()
        self.visited: set[Value] = set()
        self.answers: dict[tuple[Value, Index], int] = {}

    def store(self, root: Value, buffer: StridedBuffer) -> Nest:
        index, op = self.region.element, root.node.op
        if isinstance(op, Update):
            return self.update(root, buffer)
        if isinstance(op, Rowwise):
            return self.rowwise(root, op.opcode, buffer)
        rows_per_sum = 0
        if isinstance(op, Reduce):
            terms = tuple(self.ask(operand, index) for operand in root.operands)
            result = self.builder.emit(op.opcode, root.dtype, terms)
        elif op is DOT:
            result = self.sum_of_products(root, index)
        elif op is ROW_GROUP_SUM:
            result, rows_per_sum = self.ask(root.operands[0], index), root.node.attrs["group"]
        else:
            result = self.compute(root, index)
        access = self.access(root, buffer, index)
        self.builder.store(access._replace(rows_per_sum=rows_per_sum), result)
        kind = NestKind.CONTRACTION if op is DOT else NestKind.LOOPS
        return self.builder.finish(self.extents, sum(self.region.reduced), kind).collapsed()

    def rowwise(self, root: Value, opcode: Opcode, buffer: StridedBuffer) -> Nest:
        builder, index, dim = self.builder, self.region.element, root.node.attrs["dim"]
        terms = tuple(self.ask(operand, index) for operand in root.operands)
        result, access = builder.emit(opcode, root.dtype, terms), self.access(root, buffer, index)
        if opcode.group is Group.SCAN:
            builder.store(access, result)
            return builder.finish(self.extents, 1, NestKind.SCAN).collapsed()
        kept = self.number(root.node.serial, INT64, root.shape[dim])
        place = self.at(index.coordinates[dim], INT64)
        builder.store(access, result, (builder.emit(Opcode.WITHIN, BOOL, (place, kept)),))
        return builder.finish(self.extents, 1, NestKind.SORT).collapsed()

    def update(self, root: Value, buffer: StridedBuffer) -> Nest:
        """It stores only the new elements, as the buffer holds the others already."""
        builder, index, attrs = self.builder, self.region.element, root.node.attrs
        _, source, *starts = root.node.inputs
        offset, shape, strides = _in_memory(root, attrs["part"], buffer.strides)
        walked = {dim: axis for axis, dim in enumerate(attrs["dims"]) if dim is not None}
        moves = []
        for dim, start in zip(attrs["indexed"], starts):
            room = shape[dim] - (source.shape[walked[dim]] if dim in walked else 1) + 1
            moves.append((self.ask(start, index), room, strides[dim]))
        operands = self.displaced(root.node, moves, len(shape) - 1 in attrs["indexed"])
        steps = ((index.coordinates[axis], strides[dim]) for dim, axis in walked.items())
        address = combine(steps, offset, len(self.extents))
        access = Access(buffer.number, root.dtype, address[0], address[1:])
        kind = StoreKind(attrs.get("combine", "write"))
        if kind.is_ordered:
            _, limits, distances = zip(*moves)
            access = access._replace(span=bounds((0, *distances), limits))
        builder.store(access, self.ask(source, index), operands, kind)
        return builder.finish(self.extents, sum(self.region.reduced)).collapsed()

    def displaced(
        self, node: Node, moves: Sequence[tuple[int, int, int]], by_element: bool
    ) -> tuple[int, ...]:
        """The guard and the displacement for some indices, each with its limit and its stride.

        Only an access that indexes its last axis, `by_element`, relies on a stride of 1.
        """
        builder, guards, distances = self.builder, [], []
        for place, (index, limit, stride) in enumerate(moves):
            # Negative identities that no padding has.
            identity, index = -(node.serial + 1 << 40) - 2 * place, builder.convert(index, INT64)
            if node.attrs.get("in_range"):
                guards.append(builder.emit(Opcode.CONSTANT, BOOL, (), 1))
            else:
                count = self.number(identity, INT64, limit)
                guards.append(builder.emit(Opcode.WITHIN, BOOL, (index, count)))
            if stride != 1 or not by_element:
                step = self.number(identity - 1, INT64, stride)
                index = builder.emit(Opcode.MUL, INT64, (index, step))
            distances.append(index)
        if not moves:
            return ()
        return (
            functools.reduce(lambda *pair: builder.emit(Opcode.MUL, BOOL, pair), guards),
            functools.reduce(lambda *pair: builder.emit(Opcode.ADD, INT64, pair), distances),
        )

    def sum_of_products(self, dot: Value, index: Index) -> int:
        *batch, row, column, depth = index.coordinates
        origin, factors = combine((), 0, len(self.extents)), []
        for operand, own in zip(dot.operands, ((row, depth), (depth, column))):
            where = (each if extent > 1 else origin for each, extent in zip(batch, operand.shape))
            value = self.ask(operand, Index(operand.shape, (*where, *own)))
            factors.append(self.builder.convert(value, dot.dtype))
        term = self.builder.emit(Opcode.PRODUCT, dot.dtype, tuple(factors))
        return self.builder.emit(Opcode.REDUCE_SUM, dot.dtype, (term,))

    def ask(self, value: Value, index: Index) -> int:
        answer = self.answers.get((value, index))
        if answer is None:
            buffer = self.buffers.get(value)
            try:
                answer = self.load(value, buffer, index) if buffer else self.compute(value, index)
            except NotAffine:
                # A dense buffer can be read at any index. A strided input passes the blame up.
                if buffer and not buffer.is_permuted:
                    raise
                raise Materialize(
                    value, "a reshape does not line up with the view under it"
                ) from None
            self.answers[value, index] = answer
        return answer

    def load(self, value: Value, buffer: StridedBuffer, index: Index) -> int:
        if panels := panels_of(value):
            return self.load_packed(
                value, panels, buffer, index.reshaped(value.shape, self.extents)
            )
        strides = view_strides(value.shape, buffer.strides, index.shape)
        if strides is None:
            strides, index = buffer.strides, index.reshaped(value.shape, self.extents)
        access = self.access(value, StridedBuffer(buffer.number, strides), index)
        guard = self.inside(index)
        if guard is None:
            return self.builder.load(access)
        low, high = bounds((-access.offset, *strides), index.shape)
        return self.builder.load(access._replace(span=(low, high)), (guard,))

    def load_packed(self, value: Value, panels: Panels, buffer: StridedBuffer, index: Index) -> int:
        """From its place in the first panel, displaced by the number of its own."""
        assert not index.strays(self.extents)
        always = self.builder.emit(Opcode.CONSTANT, BOOL, (), 1)
        operands = always, self.to_panel(value, panels, index)
        return self.builder.load(self.access(value, buffer, index), operands)

    def to_panel(self, value: Value, panels: Panels, index: Index) -> int:
        builder = self.builder
        bits = builder.emit(Opcode.CONSTANT, INT64, (), panels.width.bit_length() - 1)
        column = self.at(index.coordinates[panels.axis], INT64)
        panel = builder.emit(Opcode.SHIFT_RIGHT, INT64, (column, bits))
        gap = self.number(value.node.serial, INT64, panels.gap(value.shape))
        return builder.emit(Opcode.MUL, INT64, (panel, gap))

    def inside(self, index: Index) -> int | None:
        """Whether an index exists, or None if it always does."""
        tests = []
        for axis in index.strays(self.extents):
            coordinate, extent = index.coordinates[axis], index.shape[axis]
            dtype = indexing.index_dtype(max(extent, *map(abs, bounds(coordinate, self.extents))))
            limit = self.number(axis - len(index.shape), dtype, extent)
            tests.append(
                self.builder.emit(Opcode.WITHIN, BOOL, (self.at(coordinate, dtype), limit))
            )
        if not tests:
            return None
        return functools.reduce(lambda *pair: self.builder.emit(Opcode.MUL, BOOL, pair), tests)

    def at(self, coordinate: Affine, dtype: DType) -> int:
        return self.builder.index(Access(POSITION, INT8, coordinate[0], coordinate[1:]), dtype)

    def number(self, identity: int, dtype: DType, number: Number) -> int:
        return self.builder.scalar(Scalar(identity, dtype, dtype.to_bits(number)))

    def access(self, value: Value, buffer: StridedBuffer, index: Index) -> Access:
        address = combine(zip(index.coordinates, buffer.strides), 0, len(self.extents))
        return Access(buffer.number, value.dtype, address[0], address[1:])

    def compute(self, value: Value, index: Index) -> int:
        self.visited.add(value)
        node, op = value.node, value.node.op
        if isinstance(op, Alias):
            return self.ask(node.inputs[0], index)
        if op is CONSTANT or op is SCALAR:
            if op is SCALAR:
                return self.number(node.serial, value.dtype, node.attrs["value"])
            return self.builder.emit(
                Opcode.CONSTANT, value.dtype, (), value.dtype.to_bits(node.attrs["value"])
            )
        if op is LIBRARY_DOT:
            raise Materialize(value, "a library computes it")
        # These would follow what a guarded load leaves unspecified, or find no piece.
        unguarded = op in (indexing.LOOKUP, indexing.GATHER) or isinstance(op, Concat)
        if unguarded and index.strays(self.extents):
            raise Materialize(value, "it is padded")
        if isinstance(op, Elementwise):
            operands = [self.ask(operand, index) for operand in node.inputs]
            if op is indexing.LOOKUP:
                return self.builder.lookup(node.attrs["entries"], value.dtype, *operands)
            return self.builder.apply(op.opcode, value.dtype, operands, int(op.is_estimate))
        outer, index = index, index.reshaped(value.shape, self.extents)
        if op is indexing.POSITION:
            return self.at(index.coordinates[node.attrs["axis"]], value.dtype)
        if op is indexing.GATHER:
            return self.gather(value, index)
        if isinstance(op, View):
            source = node.inputs[0]
            shown = index.viewed(source.shape, op.coordinates(node), len(self.extents))
            self.builder.slides |= op in (WINDOWS, UNWINDOW, INTERLEAVE)
            guard = self.inside(shown) if op is PAD else None
            if guard is None:
                return self.ask(source, shown)
            branches = self.ask(source, shown), self.ask(node.inputs[1], outer)
            return self.builder.emit(Opcode.SELECT, value.dtype, (guard, *branches))
        assert isinstance(op, Concat), f"{op.name} has no buffer"
        return self.piece(value, index)

    def gather(self, value: Value, index: Index) -> int:
        builder, (table, *indices), attrs = self.builder, value.node.inputs, value.node.attrs
        if not table.size:
            return builder.emit(Opcode.CONSTANT, value.dtype)
        while (
            table.aliased is not None
            and table not in self.buffers
            and table.aliased.shape == table.shape
        ):
            table = table.aliased
        buffer, offset = self.buffers.get(table), 0
        if buffer is None:
            view = _as_view(table, self.storage)
            if view is None:
                raise Materialize(table, "rows are gathered from it")
            buffer, offset = StridedBuffer(view[0].buffer, view[0].strides), view[0].offset
            self.visited |= view[1]
        origin, moves = combine((), 0, len(self.extents)), []
        for dim, each in zip(attrs["indexed"], indices):
            where = (at if n > 1 else origin for at, n in zip(index.coordinates, each.shape))
            chosen = self.ask(each, Index(each.shape, tuple(where)))
            moves.append((chosen, table.shape[dim], buffer.strides[dim]))
        valid, distance = self.displaced(value.node, moves, table.rank - 1 in attrs["indexed"])
        walked = dict(zip(attrs["dims"], index.coordinates))
        first = Index(table.shape, tuple(walked.get(dim, origin) for dim in range(table.rank)))
        if panels := panels_of(table):
            to_panel = self.to_panel(table, panels, first)
            distance = builder.emit(Opcode.ADD, INT64, (distance, to_panel))
        access = self.access(table, buffer, first)
        found = builder.load(access._replace(offset=access.offset + offset), (valid, distance))
        if attrs.get("in_range"):
            return found
        zero = builder.emit(Opcode.CONSTANT, value.dtype)
        return builder.emit(Opcode.SELECT, value.dtype, (valid, found, zero))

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
            raise Materialize(concat, "a reduction runs across the pieces of a concatenation")
        step = abs(along[axis + 1])
        seams = starts[first + 1 : last + 1]
        distances = (seam - low if along[axis + 1] > 0 else high + 1 - seam for seam in seams)
        points = sorted({-(-distance // step) for distance in distances} - {self.extents[axis]})
        if not points:
            raise Materialize(concat, "the seam of a concatenation falls inside a reshaped row")
        raise _Divide(concat, axis, points)
