"""Matrix products as a BLAS takes them.

To the planner, one is a `LIBRARY` nest over the axes (*batch, rows, columns, depth), with the
accesses left, right and result. A fourth, if there is one, is the start of the library's scratch.
"""

from __future__ import annotations

from typing import NamedTuple

from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import Access, Nest, NestKind
from aclnn.l0ops.graph import Op
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

# A Dot whose operands have a dtype that the target's library takes. It may round to that dtype.
LIBRARY_DOT = Op("LibraryDot")
# What a BLAS with 32-bit arguments can be told.
MAX_EXTENT = (1 << 31) - 1


class Gemm(NamedTuple):
    """`result = left @ right`. Each access has strides for the batch axes and for its own two.

    Each matrix has a stride of 1 along one axis, which in `result` is the last.
    """

    batch: Shape
    rows: int
    columns: int
    depth: int
    left: Access
    right: Access
    result: Access
    scratch: Access | None


def is_matrix(access: Access, shape: Shape) -> bool:
    """Whether the last two axes are row-major or column-major, with a leading dimension."""
    (rows, columns), (down, across) = shape[-2:], access.strides[-2:]
    leading, length = (down, columns) if across == 1 else (across, rows)
    return 1 in (down, across) and length <= leading <= MAX_EXTENT and min(access.strides) >= 0


def product_nest(left: Access, right: Access, result: Access, shape: Shape, depth: int) -> Nest:
    batch = [axis for axis, extent in enumerate(shape[:-2]) if extent != 1]

    def along(access: Access, *strides: int) -> Access:
        return access._replace(strides=(*(access.strides[axis] for axis in batch), *strides))

    accesses = (
        along(left, left.strides[-2], 0, left.strides[-1]),
        along(right, 0, right.strides[-1], right.strides[-2]),
        along(result, *result.strides[-2:], 0),
    )
    builder = NestBuilder()
    sums = result.dtype.compute
    factors = tuple(builder.convert(builder.load(each), sums) for each in accesses[:2])
    total = builder.emit(Opcode.REDUCE_SUM, sums, (builder.emit(Opcode.PRODUCT, sums, factors),))
    builder.store(accesses[2], builder.convert(total, result.dtype))
    extents = (*(shape[axis] for axis in batch), *shape[-2:], depth)
    return builder.finish(extents, 1, NestKind.LIBRARY)


def as_gemm(nest: Nest) -> Gemm:
    left, right, result, *scratch = nest.accesses
    rows, columns, depth = -3, -2, -1
    if result.strides[columns] != 1:
        left, right, rows, columns = right, left, columns, rows

    def matrix(access: Access, down: int, across: int) -> Access:
        strides = access.strides
        return access._replace(strides=(*strides[:-3], strides[down], strides[across]))

    return Gemm(
        nest.extents[:-3],
        nest.extents[rows],
        nest.extents[columns],
        nest.extents[depth],
        matrix(left, rows, depth),
        matrix(right, depth, columns),
        matrix(result, rows, columns),
        scratch[0] if scratch else None,
    )
