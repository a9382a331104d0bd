"""Products with integer weights, and the product of a mixture of experts.

A weight of int32 holds int4, eight to an element. Its shape says along which axis: beside rows of K
elements it is [K, N / 8] or [K / 8, N].
"""

from __future__ import annotations

from aclnn.api.checks import Call, check_dtype, check_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Auxiliary, Tensor, Weight
from aclnn.api.preparation import Output
from aclnn.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT8, INT32, INT64, DType, promote
from aclnn.errors import Refusal, invalid, missing
from aclnn.l0ops import quantized_products as steps
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.products import swap_last_axes
from aclnn.l0ops.quantizers import NIBBLES, encoded_offset, encoded_scale
from aclnn.layout import Shape, broadcast_shapes, check_size
from aclnn.ops.limits import (
    ALLOWS_EMPTY,
    FREE_DTYPES,
    MIN_INPUT_RANK,
    check_input_rank,
    check_least_rank,
    check_limit,
    check_not_empty,
    check_paired,
    result_dtypes,
)
from aclnn.platform.declarations import Option

_CODE_DTYPES = Option(
    "code_dtypes", (INT8, INT32), "The dtypes of an integer weight when `input` is a float"
)
_INT4_BESIDE_INT8 = Option(
    "int4_beside_int8", True, "Whether an int8 `input` may have an int4 weight"
)
_MAX_EXTENT = Option("max_extent", 0, "The largest K and N")
_MAX_LAST_EXTENT = Option("max_last_extent", 0, "The largest last extent of either matrix")
_MAX_UNSCALED = Option(
    "max_last_extent_unscaled", 0, "The largest last extent when `input_scale` is None"
)
_MAX_GROUPS = Option("max_groups", 0, "The most weights, E")
_GROUP_MULTIPLE = Option("group_multiple", 1, "`group_size` must be a multiple of this")
_WHOLE_GROUP = Option("whole_group", True, "Whether `group_size` may reach K")
_ROW_OF_SCALES = Option(
    "row_of_scales", True, "Whether per-channel scales may have the shape [1, N]"
)
_COLUMN_OF_SCALES = Option(
    "column_of_scales", True, "Whether per-channel scales may have the shape [N, 1]"
)
_BFLOAT16_BIAS = Option(
    "bfloat16_bias",
    True,
    "Whether a bfloat16 `input` may have a bfloat16 `bias`, as well as a float32 one",
)
_FLOAT_BIAS = Option("float_bias", True, "Whether `bias` may be a float, as well as int32")
_FREE_SHAPES = Option(
    "free_shapes",
    True,
    "If false, `input_scale` must be [M], and `antiquant_scale` may not be in groups",
)
_ENCODES_SCALE = Option(
    "encodes_scale",
    False,
    "Whether the scale is cut to 10 bits of mantissa and the offset rounded, for a "
    "float16 or int8 result without a scale for each row",
)
_NEEDS_TILES = Option(
    "needs_tiles", False, "If true, `input_scale` gets a note that the chip needs its NZ format"
)
_RESULT_DTYPES = result_dtypes(INT8, INT32, *FLOATS)


def _shape_of(tensor: Tensor) -> str:
    return f"shape {list(tensor.shape)}"


def _check_among(name: str, tensor: Tensor, shapes: list[Shape], meaning: str) -> None:
    if tensor.shape not in shapes:
        choices = " or ".join(dict.fromkeys(str(list(each)) for each in shapes))
        raise invalid(name, f"must have shape {choices}, {meaning}", _shape_of(tensor))


def _check_codes(call: Call, name: str, weight: Tensor, input: Tensor) -> None:
    if input.dtype.is_float:
        allowed = tuple(each for each in (INT8, INT32) if each in call.option("code_dtypes"))
    else:
        allowed = (INT8, INT32) if call.option("int4_beside_int8") else (INT8,)
    if weight.dtype not in allowed:
        names = {INT8: "int8", INT32: "int4 packed in int32"}
        rule = f"must hold {' or '.join(map(names.__getitem__, allowed)) or 'floats'}"
        raise invalid(name, f"{rule}, beside {input.dtype}", weight.dtype, Refusal.DTYPE)


def _columns(name: str, weight: Tensor, input: Tensor) -> int:
    """N, with the checks on a weight's rows."""
    depth, (rows, columns) = input.shape[-1], weight.shape[-2:]
    is_packed = weight.dtype is INT32
    if rows != depth and not (is_packed and rows * NIBBLES == depth):
        packed = f", or {depth // NIBBLES} of int4" * (is_packed and depth % NIBBLES == 0)
        rule = f"must have {depth} rows{packed}, for `input` of {_shape_of(input)}"
        raise invalid(name, rule, _shape_of(weight))
    columns *= NIBBLES if is_packed and rows == depth else 1
    check_size(name, (*weight.shape[:-2], depth, columns), FLOAT32)
    return columns


def _batched_columns(name: str, weight: Tensor, input: Tensor) -> int:
    check_least_rank(name, weight, 2)
    columns = _columns(name, weight, input)
    batch = broadcast_shapes(input.shape[:-2], weight.shape[:-2])
    if batch is None:
        rule = f"must have batch axes that broadcast with those of `input`, of {_shape_of(input)}"
        raise invalid(name, rule, _shape_of(weight))
    check_size(name, (*batch, *input.shape[-2:-1], columns), FLOAT32)
    return columns


def _check_float_bias(call: Call, bias: Tensor, input: Tensor) -> None:
    own = input.dtype is BFLOAT16 and call.option("bfloat16_bias")
    paired = (FLOAT16,) if input.dtype is FLOAT16 else (FLOAT32, *[BFLOAT16] * bool(own))
    check_paired(call, "bias", bias.dtype, paired, input.dtype)


def _check_weight_scales(
    call: Call, prefix: str, scale: Tensor, offset: Tensor | None, input: Tensor
) -> None:
    check_paired(call, f"{prefix}scale", scale.dtype, (input.dtype,), input.dtype)
    if offset is not None:
        check_paired(call, f"{prefix}offset", offset.dtype, (input.dtype,), input.dtype)
        check_shape(f"{prefix}offset", offset, scale.shape, f"that of `{prefix}scale`")


def _scale_matrix(call: Call, scale: Tensor, group_size: int, depth: int, columns: int) -> Shape:
    """[groups, N], with 1 where one scale serves all."""
    if group_size < 0:
        raise invalid("group_size", "must not be negative", group_size)
    if group_size == 0:
        shapes: list[Shape] = [(1,), (1, 1), (columns,)]
        shapes += [(1, columns)] * call.option("row_of_scales")
        shapes += [(columns, 1)] * call.option("column_of_scales")
        _check_among("scale", scale, shapes, "as `group_size` is 0")
        return 1, scale.size
    if group_size % (multiple := call.option("group_multiple") or 1):
        raise invalid("group_size", f"must be a multiple of {multiple} on this chip", group_size)
    if group_size >= depth and not call.option("whole_group"):
        raise invalid("group_size", f"must be below K, {depth}, on this chip", group_size)
    shape = -(-depth // group_size), columns
    check_shape("scale", scale, shape, f"a row for each {group_size} of the weight's {depth}")
    return shape


@operator(
    "WeightQuantBatchMatmulV2",
    "WeightQuantBatchMatmul",
    dtypes=FLOATS,
    options=[
        *(FREE_DTYPES, ALLOWS_EMPTY, MIN_INPUT_RANK, _CODE_DTYPES, _MAX_EXTENT, _BFLOAT16_BIAS),
        *(_GROUP_MULTIPLE, _WHOLE_GROUP, _ROW_OF_SCALES, _COLUMN_OF_SCALES),
    ],
)
def weight_quant_batch_matmul(
    call: Call,
    input: Tensor,
    weight: Weight,
    scale: Auxiliary,
    offset: Auxiliary | None = None,
    bias: Auxiliary | None = None,
    group_size: int = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """input @ ((weight + offset) * scale) + bias, for a weight of int8 or int4."""
    _check_codes(call, "weight", weight, input)
    check_paired(call, "out", out.dtype, (input.dtype,), input.dtype)
    check_input_rank(call, input)
    depth, columns = input.shape[-1], _batched_columns("weight", weight, input)
    check_not_empty(call, input=input, weight=weight)
    check_limit(call, "max_extent", "weight", "K and N", max(depth, columns))
    shape = (1,) * (weight.rank - 2) + _scale_matrix(call, scale, group_size, depth, columns)
    _check_weight_scales(call, "", scale, offset, input)
    if bias is not None:
        _check_float_bias(call, bias, input)
        _check_among("bias", bias, [(columns,), (1, columns)], "an element for each column")
    return steps.weight_quant_matmul(
        input,
        weight,
        reshape(scale, shape),
        offset and reshape(offset, shape),
        bias and reshape(bias, (columns,)),
        group_size=group_size,
        dtype=out.dtype or input.dtype,
    )


def _integer_product_dtype(
    call: Call,
    dtype: DType | None,
    names: tuple[str, str, str],
    row_scale: Tensor | None,
    scale: Tensor,
    bias: Tensor | None,
) -> DType:
    """The result's, with the checks on what goes with it. `names` are its own and the scales'."""
    own, of_rows, of_columns = names
    dtype = dtype or (BFLOAT16 if scale.dtype is BFLOAT16 else FLOAT16)
    taken = [each for each in (INT8, INT32, *FLOATS) if each in call.option("result_dtypes")]
    check_dtype(own, dtype, tuple(taken), "for a product of integers")
    beside = f"a result of {dtype}"
    scales = (FLOAT32, BFLOAT16) if dtype in (BFLOAT16, INT32) else (FLOAT32,)
    check_paired(call, of_columns, scale.dtype, scales, beside)
    if row_scale is not None:
        check_paired(call, of_rows, row_scale.dtype, (FLOAT32,), beside)
        if dtype is INT32 or (dtype is INT8 and not call.option("free_dtypes")):
            raise invalid(of_rows, f"must be None beside {beside}", "a tensor")
    if bias is not None:
        if dtype is INT32:
            check_dtype("bias", bias.dtype, (INT32,), f"beside {beside}")
        floats = call.option("float_bias") and (dtype is BFLOAT16 or row_scale is not None)
        paired = (INT32, dtype, FLOAT32) if floats else (INT32,)
        beside += f", without `{of_rows}`," * (dtype is FLOAT16 and row_scale is None)
        check_paired(call, "bias", bias.dtype, paired, beside, (INT32, *FLOATS))
    return dtype


def _is_encoded(call: Call, dtype: DType, row_scale: Tensor | None, scale: Tensor) -> bool:
    encodes = call.option("encodes_scale") and scale.dtype is FLOAT32
    return bool(encodes) and row_scale is None and dtype in (FLOAT16, INT8)


@operator(
    "QuantMatmulV5",
    "QuantMatmulV4",
    dtypes=(INT8,),
    options=[
        *(FREE_DTYPES, ALLOWS_EMPTY, _FREE_SHAPES, _RESULT_DTYPES, _INT4_BESIDE_INT8, _FLOAT_BIAS),
        *(_MAX_LAST_EXTENT, _MAX_UNSCALED, _ENCODES_SCALE, _NEEDS_TILES),
    ],
)
def quant_matmul(
    call: Call,
    input: Tensor,
    other: Weight,
    input_scale: Auxiliary | None = None,
    other_scale: Auxiliary = REQUIRED,
    other_offset: Auxiliary | None = None,
    bias: Auxiliary | None = None,
    transpose_input: bool = False,
    transpose_other: bool = False,
    dtype: DType | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """(input @ other + bias) * other_scale * input_scale, with exact sums of int8.

    A float `bias` is added after the scaling. `dtype` defaults to that of `out`, else to bfloat16
    beside such an `other_scale`, else to float16.
    """
    _check_codes(call, "other", other, input)
    names = "dtype" if dtype else "out", "input_scale", "other_scale"
    dtype = _integer_product_dtype(call, dtype or out.dtype, names, input_scale, other_scale, bias)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    for name, matrix in (("input", input), ("other", other)):
        check_least_rank(name, matrix, 2)
        for key in ("max_last_extent", *["max_last_extent_unscaled"] * (input_scale is None)):
            check_limit(call, key, name, "a last extent", matrix.shape[-1])
    check_not_empty(call, input=input, other=other)
    input = swap_last_axes(input) if transpose_input else input
    other = swap_last_axes(other) if transpose_other else other
    columns = _batched_columns("other", other, input)
    _check_among("other_scale", other_scale, [(1,), (columns,)], "for all or for each column")
    if bias is not None:
        check_shape("bias", bias, (columns,), "an element for each column")
    if input_scale is not None:
        shapes = [input.shape[-2:-1], *[input.shape[:-1], (1,)] * call.option("free_shapes")]
        _check_among("input_scale", input_scale, shapes, "for the rows of `input`")
        input_scale = reshape(input_scale, (*input_scale.shape, 1))
        if call.option("needs_tiles"):
            note = "with `input_scale`, this chip needs `other` transposed and in its NZ format"
            call.note(NoteKind.CAVEAT, note)
    if other_offset is not None:
        if dtype is not INT8:
            raise invalid("other_offset", "must be None unless the result is int8", "a tensor")
        check_paired(call, "other_offset", other_offset.dtype, (FLOAT32,), "a result of int8")
        _check_among("other_offset", other_offset, [(1,), (columns,)], "for all or for each column")
    if _is_encoded(call, dtype, input_scale, other_scale):
        other_scale = encoded_scale(other_scale)
        other_offset = other_offset and encoded_offset(other_offset)
    return steps.quant_matmul(
        input, other, input_scale, other_scale, other_offset, bias, dtype=dtype
    )


def _check_absent(beside: str, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            raise invalid(name, f"must be None beside {beside}", "a tensor")


def _grouped_columns(call: Call, input: Tensor, weight: Tensor, group_list: Tensor) -> int:
    for name, tensor, axes in (("input", input, "M, K"), ("weight", weight, "E, K, N")):
        if tensor.rank != len(axes.split()):
            raise invalid(name, f"must be [{axes}]", _shape_of(tensor))
        check_limit(call, "max_last_extent", name, "a last extent", tensor.shape[-1])
    columns, groups = _columns("weight", weight, input), weight.shape[0]
    check_limit(call, "max_groups", "weight", "a first extent", groups)
    check_paired(call, "group_list", group_list.dtype, (INT64,), "any input", (INT32, INT64))
    check_shape("group_list", group_list, (groups,), "an element for each matrix of `weight`")
    # Rows meet their own matrix and, in the gradient, each group meets every row and group.
    for shape in ((*input.shape, columns), (groups, *input.shape), (groups, groups)):
        check_size("weight", shape, INT64)
    return columns


@operator(
    "GroupedMatmulV5",
    "GroupedMatmul",
    dtypes=(INT8, *FLOATS),
    options=[
        *(FREE_DTYPES, _FREE_SHAPES, _RESULT_DTYPES, _CODE_DTYPES, _INT4_BESIDE_INT8, _FLOAT_BIAS),
        *(_MAX_LAST_EXTENT, _MAX_GROUPS, _ENCODES_SCALE),
    ],
)
def grouped_matmul(
    call: Call,
    input: Tensor,
    weight: Weight,
    bias: Auxiliary | None = None,
    scale: Auxiliary | None = None,
    antiquant_scale: Auxiliary | None = None,
    antiquant_offset: Auxiliary | None = None,
    per_token_scale: Auxiliary | None = None,
    group_list: Auxiliary = REQUIRED,
    group_list_type: int = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """Each group of consecutive rows times its own matrix of `weight`, plus its row of `bias`.

    `group_list` holds the groups' running totals, or with a `group_list_type` of 1 their sizes. It
    is read when the plan runs. Rows past the last group give zeros.
    """
    if group_list_type not in (0, 1):
        rule = "must be 0 for running totals, or 1 for counts"
        raise invalid("group_list_type", rule, group_list_type)
    if input.dtype is INT8 or not weight.dtype.is_float:
        _check_codes(call, "weight", weight, input)
    columns = _grouped_columns(call, input, weight, group_list)
    (rows, depth), each_column = input.shape, (weight.shape[0], columns)
    meaning = "a row for each matrix of `weight`"
    if bias is not None:
        check_shape("bias", bias, each_column, meaning)
    antiquant = {"antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset}
    offset, group_size = None, 0

    if input.dtype is INT8:
        _check_absent("an `input` of int8", **antiquant)
        if scale is None:
            raise missing("scale", "is required beside an `input` of int8")
        names = "out", "per_token_scale", "scale"
        dtype = _integer_product_dtype(call, out.dtype, names, per_token_scale, scale, bias)
        check_shape("scale", scale, each_column, meaning)
        if per_token_scale is not None:
            check_shape("per_token_scale", per_token_scale, (rows,), "an element for each row")
            per_token_scale = reshape(per_token_scale, (rows, 1))
        if _is_encoded(call, dtype, per_token_scale, scale):
            scale = encoded_scale(scale)
    else:
        _check_absent("a float `input`", scale=scale, per_token_scale=per_token_scale)
        check_paired(call, "out", out.dtype, (input.dtype,), input.dtype)
        dtype = out.dtype or promote(input.dtype, weight.dtype)
        if bias is not None:
            _check_float_bias(call, bias, input)
        if weight.dtype.is_float:
            _check_absent("a float `weight`", **antiquant)
            check_paired(call, "weight", weight.dtype, (input.dtype,), input.dtype)
        elif antiquant_scale is None:
            raise missing("antiquant_scale", "is required beside an integer `weight`")
        else:
            groups = _groups_of_scales(call, antiquant_scale, each_column, depth)
            _check_weight_scales(call, "antiquant_", antiquant_scale, antiquant_offset, input)
            shape, group_size = (weight.shape[0], groups, columns), depth // groups
            scale = reshape(antiquant_scale, shape)
            offset = antiquant_offset and reshape(antiquant_offset, shape)
    return steps.grouped_matmul(
        *(input, weight, bias, scale, offset, per_token_scale, group_list),
        counts=group_list_type == 1,
        group_size=group_size,
        dtype=dtype,
    )


def _groups_of_scales(call: Call, scale: Tensor, each_column: Shape, depth: int) -> int:
    """[E, N] is one, and [E, G, N] is G of equal size."""
    if scale.rank == 3 and call.option("free_shapes"):
        groups = scale.shape[1]
        if scale.shape[::2] != each_column or groups == 0 or depth % groups:
            rule = "must be [{}, G, {}]".format(*each_column) + f", where G divides K, {depth}"
            raise invalid("antiquant_scale", rule, _shape_of(scale))
        return groups
    check_shape("antiquant_scale", scale, each_column, "a row for each matrix of `weight`")
    return 1
