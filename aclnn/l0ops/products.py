"""Matrix products."""

from __future__ import annotations

import math

from aclnn.dtypes import INT8, INT32, DType, promote
from aclnn.l0ops.graph import Elementwise, Node, Op, Value, composite, constant, elementwise, vjp_of
from aclnn.l0ops.movement import broadcast_to, reshape, transpose
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.reduction import SUM, reduce
from aclnn.layout import Shape, broadcast_shapes
from aclnn.opcodes import Opcode

# The planner makes it a contraction, gives it to a library, or opens it into `sum_of_products`.
DOT = Op("Dot")
# A multiplication that the sum over it may contract into an fma.
PRODUCT = Elementwise("Product", Opcode.PRODUCT)


def sum_dtype(dtype: DType) -> DType:
    """What products of `dtype` are summed in: a float's compute type, and int32 for int8."""
    assert dtype.is_float or dtype is INT8
    return INT32 if dtype is INT8 else dtype.compute


def dot_shape(x: Value, y: Value) -> Shape:
    assert x.dtype is y.dtype and x.rank == y.rank >= 2
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    assert batch is not None and x.shape[-1] == y.shape[-2]
    return *batch, x.shape[-2], y.shape[-1]


def dot(x: Value, y: Value, *, direct: bool = False, over_map: bool = False) -> Value:
    """[..., M, K] times [..., K, N], summed and delivered in `sum_dtype`.

    The ranks are equal, and a batch extent of 1 broadcasts. A `direct` one is always done in
    plain loops. One `over_map` is [1, groups, filters, K] times a map's windows, and its result
    keeps the channels last in memory if the map has them so.
    """
    shape = dot_shape(x, y)
    if x.size == 0 or y.size == 0:
        return constant(0, shape, sum_dtype(x.dtype))
    node = Node(DOT, (x, y), {"direct": direct, "over_map": over_map})
    return Value(node, shape, sum_dtype(x.dtype))


def sum_of_products(product: Value) -> Value:
    """What a Dot means, in ops that a generated kernel can do."""
    x, y = product.node.inputs
    shape = (*product.shape[:-1], x.shape[-1], product.shape[-1])
    left = broadcast_to(reshape(convert(x, product.dtype), (*x.shape, 1)), shape)
    right = broadcast_to(
        reshape(convert(y, product.dtype), (*y.shape[:-2], 1, *y.shape[-2:])), shape
    )
    terms = elementwise(PRODUCT, left, right)
    # A convolution's terms come from windows, which cannot be cut into parts.
    total = reduce(SUM, terms, (len(shape) - 2,), divisible=not product.node.attrs["direct"])
    return reshape(total, product.shape)


def swap_last_axes(x: Value) -> Value:
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def in_one_dtype(x: Value, y: Value) -> tuple[Value, Value]:
    dtype = promote(x.dtype, y.dtype)
    return convert(x, dtype), convert(y, dtype)


@vjp_of(DOT, any_dtype=True)
def _dot_vjp(
    grad: Value, out: Value, x: Value, y: Value, *, direct: bool, over_map: bool
) -> tuple[Value, Value]:
    return (
        _dot_to(x.shape, *in_one_dtype(grad, swap_last_axes(y)), direct),
        _dot_to(y.shape, *in_one_dtype(swap_last_axes(x), grad), direct),
    )


def _dot_to(shape: Shape, left: Value, right: Value, direct: bool) -> Value:
    """A product, summed over the batch axes that `shape` lacks as part of one longer sum."""
    rows, columns = left.rank - 2, left.rank - 1
    summed = [axis for axis in range(rows) if shape[axis] == 1 < left.shape[axis]]
    if summed:
        kept = [axis for axis in range(rows) if axis not in summed]
        depth = math.prod(left.shape[axis] for axis in (*summed, columns))
        left = transpose(left, (*kept, rows, *summed, columns))
        left = reshape(left, (*left.shape[: len(kept)], shape[rows], depth))
        right = transpose(right, (*kept, *summed, rows, columns))
        right = reshape(right, (*right.shape[: len(kept)], depth, shape[columns]))
    return reshape(dot(left, right, direct=direct), shape)


@composite("MatMul")
def matmul(x: Value, y: Value, *, dtype: DType, direct: bool = False) -> Value:
    """NumPy's rules for ranks. The sums are rounded once, to `dtype`."""
    left = reshape(x, (1, *x.shape)) if x.rank == 1 else x
    right = reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    assert batch is not None
    shape = (*batch, *x.shape[-2:-1], *y.shape[-1:][: y.rank - 1])
    if right.rank == 2:
        # One tall product is faster than a batch, and so is its gradient.
        left = reshape(left, (math.prod(left.shape[:-1]), left.shape[-1]))
    rank = max(left.rank, right.rank)
    left, right = (reshape(each, (1,) * (rank - each.rank) + each.shape) for each in (left, right))
    return convert(reshape(dot(left, right, direct=direct), shape), dtype)
