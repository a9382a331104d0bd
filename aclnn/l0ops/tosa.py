"""Steps that TOSA has, and that only a decomposition records."""

from __future__ import annotations

from aclnn.dtypes import INT32, Number
from aclnn.l0ops.activation import rounded_once
from aclnn.l0ops.graph import Elementwise, Value, composite, scalar
from aclnn.l0ops.movement import broadcast_to, reshape, strided_slice
from aclnn.l0ops.pointwise import clip, convert, equal
from aclnn.l0ops.products import dot
from aclnn.l0ops.reduction import SUM, reduce
from aclnn.opcodes import Opcode

LOGICAL_AND = Elementwise("LogicalAnd", Opcode.MUL)
LOGICAL_OR = Elementwise("LogicalOr", Opcode.ADD)
LOGICAL_XOR = Elementwise("LogicalXor", Opcode.SUB)


@composite("LogicalNot")
def logical_not(x: Value) -> Value:
    return equal(x, False)


@rounded_once("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@composite("Clamp")
def clamp(x: Value, *, low: Number, high: Number) -> Value:
    return clip(x, scalar(low, x.shape, x.dtype), scalar(high, x.shape, x.dtype))


@composite("Reverse")
def reverse(x: Value, *, dim: int) -> Value:
    ranges = [range(extent)[:: -1 if axis == dim else 1] for axis, extent in enumerate(x.shape)]
    return strided_slice(x, ranges)


@composite("BatchMatMul")
def batch_matmul(x: Value, y: Value, *, zero_points: tuple[int, int] = (0, 0)) -> Value:
    """[N, M, K] times [N, K, P]. Floats give float32, and int8 gives int32."""
    if x.dtype.is_float:
        return dot(x, y)
    left, right = (
        convert(each, INT32) - scalar(zero_point, each.shape, INT32)
        for each, zero_point in zip((x, y), zero_points)
    )
    shape = (*x.shape, y.shape[2])
    left = broadcast_to(reshape(left, (*x.shape, 1)), shape)
    right = broadcast_to(reshape(right, (y.shape[0], 1, *y.shape[1:])), shape)
    return reshape(reduce(SUM, left * right, (2,)), (*x.shape[:2], y.shape[2]))
