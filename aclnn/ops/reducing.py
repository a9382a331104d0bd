"""What the operators that reduce axes share."""

from __future__ import annotations

from aclnn.api.checks import Call, axes, check_dtype
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT64, INT64, DType
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.reduction import reduced_count
from aclnn.layout import Shape


def reduced_axes(input: Value, dims: Shape | int | None, name: str = "dim") -> Shape:
    """In order. None at all stands for every axis."""
    named = (dims,) if isinstance(dims, int) else dims or ()
    return tuple(sorted(axes(name, named, input.rank))) or tuple(range(input.rank))


def shaped(result: Value, dims: Shape, keep_dims: bool) -> Value:
    kept = tuple(extent for dim, extent in enumerate(result.shape) if dim not in dims)
    return result if keep_dims else reshape(result, kept)


def check_has_elements(input: Value, dims: Shape) -> None:
    if reduced_count(input, dims) == 0:
        rule = "must not have extent 0 on a reduced axis"
        raise invalid("input", rule, f"shape {list(input.shape)}")


def total_dtype(input: Value, dtype: DType | None, out: Output) -> DType:
    """What the elements of a sum or a product are converted to."""
    dtype = dtype or out.dtype or (input.dtype if input.dtype.is_float else INT64)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    return dtype


def moments_dtype(call: Call, input: Value) -> DType:
    """PyTorch's CPU sums squares in float64, which a chip does not have."""
    return FLOAT64 if call.profile.rounds_once else input.dtype.compute
