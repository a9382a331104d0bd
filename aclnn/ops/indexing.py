"""Reading the elements that indices name, and padding."""

from __future__ import annotations

import functools

from aclnn.api import checks
from aclnn.api.checks import Call, check_shape, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.indices import along_axis, by_axis, by_element, check_index, chosen_by
from aclnn.api.parameters import Auxiliary, Indices, Ints, Setting, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import (
    ALL,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Number,
    promote,
    promote_with_number,
)
from aclnn.errors import brief, invalid
from aclnn.l0ops import scatters
from aclnn.l0ops.graph import scalar
from aclnn.l0ops.movement import broadcast_to, reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.scatters import gather_grad, gather_rows, take
from aclnn.l0ops.windows import constant_pad
from aclnn.layout import check_size


@operator("Embedding", dtypes=ALL, relation=same)
def embedding(call: Call, weight: Tensor, indices: Auxiliary, out: Output = REQUIRED) -> Tensor:
    """Rows of `weight`. An index out of range gives zeros, and an error when it runs."""
    check_index("indices", indices)
    if weight.rank != 2:
        raise invalid("weight", "must be a matrix", f"shape {list(weight.shape)}")
    check_size("out", (*indices.shape, weight.shape[1]), weight.dtype)
    return gather_rows(weight, indices)


@operator("EmbeddingDenseBackward", dtypes=FLOATS, relation=same)
def embedding_dense_backward(
    call: Call,
    grad_out: Tensor,
    indices: Auxiliary,
    num_weights: int,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `embedding`'s weight. The row `padding_idx` gets none."""
    check_index("indices", indices)
    if grad_out.rank == 0:
        raise invalid("grad_out", "must have rank at least 1", "rank 0")
    check_shape("indices", indices, grad_out.shape[:-1], "an entry for each row of `grad_out`")
    check_size("num_weights", (num_weights, grad_out.shape[-1]), grad_out.dtype.compute)
    return gather_grad(
        grad_out, indices, rows=num_weights, skipped=padding_idx, by_frequency=scale_grad_by_freq
    )


@operator("Gather", dtypes=ALL, relation=same)
def gather(call: Call, input: Tensor, dim: int, index: Auxiliary, out: Output = REQUIRED) -> Tensor:
    """The elements of `input` that `index` selects along `dim`, as in `torch.gather`."""
    x, places, chosen = by_element(input, dim, index)
    check_size("index", index.shape, input.dtype)
    return reshape(take(x, chosen, places=places, argument="index"), index.shape)


@operator("IndexSelect", dtypes=ALL, relation=same)
def index_select(
    call: Call, input: Tensor, dim: int, index: Auxiliary, out: Output = REQUIRED
) -> Tensor:
    """The slices along `dim` that the vector `index` names."""
    x, places, chosen = along_axis(input, dim, index)
    if input.rank == 0 and index.size != 1:
        raise invalid("index", "must have one element when `input` has rank 0", index.size)
    result = take(x, chosen, places=places, argument="index")
    return result if input.rank else reshape(result, ())


@operator("Index", dtypes=ALL, relation=same)
def index(call: Call, input: Tensor, indices: Indices, out: Output = REQUIRED) -> Tensor:
    """`input[indices]`, with None for a whole axis. A negative index counts from the end."""
    places, chosen = chosen_by("indices", input, by_axis(input, indices))
    return take(input, *chosen, places=places, argument="indices")


@operator("OneHot", dtypes=(UINT8, INT8, INT16, INT32, INT64), no_gradient="whose input is indices")
def one_hot(
    call: Call,
    input: Tensor,
    num_classes: int,
    on_value: Setting = 1,
    off_value: Setting = 0,
    axis: int = -1,
    out: Output = REQUIRED,
) -> Tensor:
    """Adds an `axis` of classes, with `on_value` at the class in `input`."""
    if num_classes < 1:
        raise invalid(
            "num_classes", "must be at least 1, as no size may depend on data", num_classes
        )
    dim = checks.axis("axis", axis, input.rank + 1)
    shape = (*input.shape[:dim], num_classes, *input.shape[dim:])
    values = {"on_value": on_value, "off_value": off_value}
    given = [each.dtype for each in values.values() if isinstance(each, Tensor)]
    numbers = [each for each in values.values() if not isinstance(each, Tensor)]
    dtype = out.dtype or functools.reduce(promote_with_number, numbers, promote(*given or [INT64]))
    check_size("num_classes", shape, dtype)

    def spread(name: str, value: Setting) -> Tensor:
        if not isinstance(value, Tensor):
            return scalar(value, shape, dtype)
        if value.size != 1:
            raise invalid(name, "must have one element", f"shape {list(value.shape)}")
        return broadcast_to(reshape(convert(value, dtype), ()), shape)

    return scatters.one_hot(input, *map(spread, values, values.values()), axis=dim)


@operator("ConstantPadNd", dtypes=ALL, relation=same)
def constant_pad_nd(
    call: Call, input: Tensor, pad: Ints, value: Number = 0, out: Output = REQUIRED
) -> Tensor:
    """Pads with `value`. `pad` has (before, after) pairs, last axis first. Negative ones crop."""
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
