"""Running sums and products."""

from __future__ import annotations

from aclnn.api.checks import Call, axis
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, DType
from aclnn.l0ops import scans
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.ops.reducing import total_dtype
from aclnn.platform.declarations import Option

_DOCUMENTS_BOOL = Option("documents_bool", True, "If false, a bool `input` gets a note")


def _terms(input: Tensor, dtype: DType | None, out: Output) -> Tensor:
    return reshape(convert(input, total_dtype(input, dtype, out)), input.shape or (1,))


@operator("Cumsum", dtypes=ALL, options=[_DOCUMENTS_BOOL])
def cumsum(
    call: Call,
    input: Tensor,
    dim: int,
    dtype: DType | None = None,
    out: Output = REQUIRED,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running sum along `dim`, of the elements converted to `dtype` as in `reduce_sum`.

    An `exclusive` sum leaves out the element itself, and a `reverse` one starts from the end.
    """
    if input.dtype is BOOL and not call.option("documents_bool"):
        call.note(
            NoteKind.CAVEAT, "CANN's manual omits bool, though torch_npu's support list has it"
        )
    x, dim = _terms(input, dtype, out), axis("dim", dim, input.rank)
    return reshape(scans.cumsum(x, dim=dim, exclusive=exclusive, reverse=reverse), input.shape)


@operator("Cumprod", dtypes=ALL)
def cumprod(
    call: Call, input: Tensor, dim: int, dtype: DType | None = None, out: Output = REQUIRED
) -> Tensor:
    """The running product along `dim`, of the elements converted to `dtype` as in `reduce_sum`."""
    x, dim = _terms(input, dtype, out), axis("dim", dim, input.rank)
    return reshape(scans.cumprod(x, dim=dim), input.shape)
