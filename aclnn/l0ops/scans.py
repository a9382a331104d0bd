"""Running sums and products along an axis."""

from __future__ import annotations

from aclnn.dtypes import FLOAT32, FLOAT64, Number
from aclnn.l0ops.graph import Node, Rowwise, Value, composite, vjp_of
from aclnn.l0ops.movement import flipped
from aclnn.l0ops.pointwise import convert, widen
from aclnn.l0ops.reduction import PROD, reduce, spread
from aclnn.l0ops.windows import pad
from aclnn.opcodes import Opcode

CUMSUM = Rowwise("ScanSum", Opcode.SCAN_SUM)
CUMPROD = Rowwise("ScanProduct", Opcode.SCAN_PRODUCT)
RECURRENCE = Rowwise("ScanRecurrence", Opcode.SCAN_RECURRENCE)


def scan(op: Rowwise, dim: int, *fields: Value) -> Value:
    """The primitive, which has an input for each field of its opcode's state."""
    last = fields[-1]
    assert op.opcode.admits(last.dtype, [each.dtype for each in fields])
    if not last.size or last.shape[dim] == 1:
        return last
    return Value(Node(op, fields, {"dim": dim}), last.shape, last.dtype)


def delayed(x: Value, dim: int, first: Number) -> Value:
    """Each element one place later along `dim`, after a new `first`."""
    return pad(x, [(1, -1) if axis == dim else (0, 0) for axis in range(x.rank)], first)


def _carried_back(grad: Value, factors: Value, dim: int) -> Value:
    """Each element of `grad`, plus the next factor times the next result.

    It divides by nothing, so it is right where a factor is 0.
    """
    later = delayed(flipped(factors, dim), dim, 1)
    return flipped(scan(RECURRENCE, dim, later, flipped(grad, dim)), dim)


vjp_of(CUMSUM)(lambda grad, out, x, dim: flipped(scan(CUMSUM, dim, flipped(grad, dim)), dim))
vjp_of(CUMPROD)(lambda grad, out, x, dim: delayed(out, dim, 1) * _carried_back(grad, x, dim))


@vjp_of(RECURRENCE)
def _recurrence_vjp(
    grad: Value, out: Value, factors: Value, terms: Value, *, dim: int
) -> tuple[Value, Value]:
    carried = _carried_back(grad, factors, dim)
    return carried * delayed(out, dim, 0), carried


def _running(op: Rowwise, x: Value, dim: int, exclusive: bool, reverse: bool) -> Value:
    """Unrounded. As on PyTorch's CPU, float32 runs in float64, so its error does not grow."""
    x = convert(x, FLOAT64) if x.dtype is FLOAT32 else widen(x)
    x = flipped(x, dim) if reverse else x
    result = scan(op, dim, delayed(x, dim, int(op is CUMPROD)) if exclusive else x)
    return flipped(result, dim) if reverse else result


@composite("Cumsum")
def cumsum(x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return convert(_running(CUMSUM, x, dim, exclusive, reverse), x.dtype)


@composite("Cumprod")
def cumprod(x: Value, *, dim: int) -> Value:
    return convert(_running(CUMPROD, x, dim, False, False), x.dtype)


@composite("ReduceProd")
def reduce_prod(x: Value, *, dim: int) -> Value:
    return convert(reduce(PROD, widen(x), (dim,)), x.dtype)


@vjp_of(reduce_prod, any_dtype=True)
def _prod_vjp(grad: Value, out: Value, x: Value, *, dim: int) -> Value:
    """The product of all the others, which needs no division."""
    before, after = (_running(CUMPROD, x, dim, True, reverse) for reverse in (False, True))
    return spread(convert(grad, before.dtype), x) * before * after
