"""Matrix products."""

from __future__ import annotations

from aclnn.api.checks import Call, listed
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Matrix, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT32, FLOAT64, FLOATS, DType, Number
from aclnn.errors import invalid
from aclnn.l0ops import products
from aclnn.l0ops.graph import scalar
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.pointwise import convert
from aclnn.layout import broadcast_shapes, check_size
from aclnn.ops.cube import CUBE, CUBE_PRODUCT, cube_operands, rounds_product
from aclnn.platform.declarations import Option

_FLOAT32_SUMS = Option(
    "float32_sums", True, "Whether a float32 `out` gets the unrounded sums of 16-bit matrices"
)


def _check_factors(names: tuple[str, str], left: Tensor, right: Tensor) -> None:
    for name, factor in zip(names, (left, right)):
        if factor.rank == 0:
            raise invalid(name, "must have rank at least 1", "rank 0")
    partner = f"`{names[0]}`, of shape {list(left.shape)}"
    if right.shape[-2:][0] != left.shape[-1]:
        rule = f"must have {left.shape[-1]} rows, one for each column of {partner}"
        raise invalid(names[1], rule, f"shape {list(right.shape)}")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if batch is None:
        rule = f"must have batch axes that broadcast with those of {partner}"
        raise invalid(names[1], rule, f"shape {list(right.shape)}")
    columns = right.shape[-1:] if right.rank > 1 else ()
    check_size(names[1], (*batch, *left.shape[-2:-1], *columns), left.dtype.compute)


def _delivered_dtype(call: Call, out: Output) -> DType:
    """What the sums are rounded to first."""
    direct = call.profile.rounds_once or (out.dtype is FLOAT32 and call.option("float32_sums"))
    return (out.dtype if direct else None) or call.dtype


@operator("Matmul", dtypes=FLOATS, relation=listed, options=[_FLOAT32_SUMS, *CUBE])
def matmul(
    call: Call,
    input: Tensor,
    other: Matrix,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """input @ other, with NumPy's rules for vectors and batches."""
    _check_factors(("input", "other"), input, other)
    x, y = cube_operands(call, cube_math_type, input, other, narrows=input.rank + other.rank > 2)
    return products.matmul(x, y, dtype=_delivered_dtype(call, out))


def _scaled(x: Tensor, factor: Number) -> Tensor:
    return x if factor == 1 else x * scalar(factor, x.shape, x.dtype)


def _added_product(
    call: Call,
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    beta: Number,
    alpha: Number,
    out: Output,
    cube_math_type: int | None,
) -> Tensor:
    batch = broadcast_shapes(mat1.shape[:-2], mat2.shape[:-2]) or ()
    shape = (*batch, mat1.shape[-2], mat2.shape[-1])
    if broadcast_shapes(input.shape, shape) != shape:
        rule = f"must broadcast to the product's shape, {list(shape)}"
        raise invalid("input", rule, f"shape {list(input.shape)}")

    x, y = cube_operands(call, cube_math_type, mat1, mat2)
    if call.dtype is FLOAT64:
        x, y = convert(x, FLOAT64), convert(y, FLOAT64)
    wide, delivered = call.dtype.compute, _delivered_dtype(call, out)
    plain_bias = input.shape in (shape[-1:], (1, shape[-1])) and beta == 1 and alpha == 1
    rounded = (
        rounds_product(call, cube_math_type)
        and mat1.dtype is mat2.dtype is x.dtype
        and not plain_bias
        and not (delivered is FLOAT32 and call.option("float32_sums"))
    )
    product = products.matmul(x, y, dtype=x.dtype if rounded else wide)
    total = _scaled(convert(product, wide), alpha)
    if beta != 0:
        total += broadcast_to(_scaled(convert(input, wide), beta), shape)
    return convert(total, delivered)


@operator("Addmm", dtypes=FLOATS, relation=listed, options=[_FLOAT32_SUMS, CUBE_PRODUCT, *CUBE])
def addmm(
    call: Call,
    input: Tensor,
    mat1: Tensor,
    mat2: Matrix,
    beta: Number = 1,
    alpha: Number = 1,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """beta * input + alpha * (mat1 @ mat2). With a `beta` of 0, `input` is not read."""
    for name, matrix in (("mat1", mat1), ("mat2", mat2)):
        if matrix.rank != 2:
            raise invalid(name, "must be a matrix", f"shape {list(matrix.shape)}")
    _check_factors(("mat1", "mat2"), mat1, mat2)
    return _added_product(call, input, mat1, mat2, beta, alpha, out, cube_math_type)


def _check_batches(names: tuple[str, str], left: Tensor, right: Tensor) -> None:
    for name, batch in zip(names, (left, right)):
        if batch.rank != 3:
            raise invalid(name, "must be a batch of matrices", f"shape {list(batch.shape)}")
    _check_factors(names, left, right)


@operator("BatchMatMul", dtypes=FLOATS, relation=listed, options=[_FLOAT32_SUMS, *CUBE])
def batch_matmul(
    call: Call,
    input: Tensor,
    mat2: Matrix,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """[B, M, K] times [B, K, N]. A batch of 1 broadcasts."""
    _check_batches(("input", "mat2"), input, mat2)
    x, y = cube_operands(call, cube_math_type, input, mat2)
    return products.matmul(x, y, dtype=_delivered_dtype(call, out))


@operator("Baddbmm", dtypes=FLOATS, relation=listed, options=[_FLOAT32_SUMS, CUBE_PRODUCT, *CUBE])
def baddbmm(
    call: Call,
    input: Tensor,
    batch1: Tensor,
    batch2: Matrix,
    beta: Number = 1,
    alpha: Number = 1,
    out: Output = REQUIRED,
    cube_math_type: int | None = None,
) -> Tensor:
    """As `addmm`, for batches of matrices."""
    _check_batches(("batch1", "batch2"), batch1, batch2)
    return _added_product(call, input, batch1, batch2, beta, alpha, out, cube_math_type)
