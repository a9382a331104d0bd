"""Looking rows up, and padding."""

from __future__ import annotations

from aclnn.api.checks import Call, check_dtype, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, INT32, INT64, Number
from aclnn.errors import brief, invalid
from aclnn.l0ops.indexing import gather_rows
from aclnn.l0ops.windows import constant_pad
from aclnn.layout import check_size


@operator("Embedding", dtypes=ALL, relation=same)
def embedding(call: Call, weight: Tensor, indices: Auxiliary, out: Output = REQUIRED) -> Tensor:
    """Rows of `weight`. An index out of range gives zeros, and an error when it runs."""
    check_dtype("indices", indices.dtype, (INT32, INT64), "that of an index")
    if weight.rank != 2:
        raise invalid("weight", "must be a matrix", f"shape {list(weight.shape)}")
    check_size("out", (*indices.shape, weight.shape[1]), weight.dtype)
    return gather_rows(weight, indices)


@operator("ConstantPadNd", dtypes=ALL, relation=same)
def constant_pad_nd(
    call: Call, input: Tensor, pad: Ints, value: Number = 0, out: Output = REQUIRED
) -> Tensor:
    """`pad` is (before, after) from the last axis back. A negative entry crops."""
    if len(pad) % 2 or len(pad) > 2 * input.rank:
        rule = f"must have two entries for each padded axis, of the {input.rank} that `input` has"
        raise invalid("pad", rule, brief(list(pad)))
    widths = tuple(zip(pad[::2], pad[1::2]))[::-1]
    kept = input.rank - len(widths)
    padded = [extent + sum(sides) for extent, sides in zip(input.shape[kept:], widths)]
    if min(padded, default=0) < 0:
        raise invalid("pad", f"must leave no extent of {list(input.shape)} below 0", list(pad))
    check_size("pad", (*input.shape[:kept], *padded), input.dtype)
    return constant_pad(input, widths=widths, value=value)
