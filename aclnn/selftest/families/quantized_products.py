"""Products with integer weights, and the product of a mixture of experts."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT8, INT32, INT64, DType, as_dtype
from aclnn.layout import Shape
from aclnn.selftest import int4
from aclnn.selftest.oracles import in_one_dtype, saturating_cast, torch
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    Values,
    among,
    between,
    dtype_of,
    promoted,
    sample,
    special,
    wrapping,
)
from aclnn.selftest.samples import MOSTLY_POSITIVE, variants


def _values(weight: Array, depth: int) -> Any:
    if weight.dtype != np.int32:
        return wide(weight)
    return int4.unpacked(weight, -1 if weight.shape[-2] == depth else -2)


def _dequantized(values: Array, scale: Array, offset: Array | None, group_size: int) -> Any:
    def of_each_row(numbers: Array) -> Any:
        if not group_size:
            return wide(numbers).reshape(-1)
        return np.repeat(wide(numbers), group_size, 0)[: values.shape[-2]]

    return (values if offset is None else values + of_each_row(offset)) * of_each_row(scale)


def weight_quant_batch_matmul(
    input: Array,
    weight: Array,
    scale: Array,
    offset: Array | None = None,
    bias: Array | None = None,
    group_size: int = 0,
) -> Any:
    total = wide(input) @ _dequantized(_values(weight, input.shape[-1]), scale, offset, group_size)
    return total if bias is None else total + wide(bias).reshape(-1)


def quant_matmul(
    input: Array,
    other: Array,
    other_scale: Array,
    input_scale: Array | None = None,
    other_offset: Array | int = 0,
    bias: Array | None = None,
    transpose_input: bool = False,
    transpose_other: bool = False,
    dtype: str = "",
) -> Any:
    left, right = input.mT if transpose_input else input, other.mT if transpose_other else other
    total = wide(left) @ _values(right, left.shape[-1])
    before, after = (
        (0, 0) if bias is None else (bias, 0) if bias.dtype == np.int32 else (0, wide(bias))
    )
    if dtype == "int32":
        return total + before
    rows = 1 if input_scale is None else wide(input_scale)[..., None]
    result = (total + before) * wide(other_scale) * rows + after
    return rounded(np.rint(result + other_offset), INT8) if dtype == "int8" else result


def grouped_matmul(
    input: Array,
    weight: Array,
    group_list: Array,
    group_list_type: int = 0,
    per_token_scale: Array | None = None,
    **each_groups: Array,
) -> Array:
    """One group at a time, by the plain product of its kind."""
    ends = np.cumsum(group_list) if group_list_type else group_list
    values = _values(weight, input.shape[-1])
    out = np.zeros((len(input), values.shape[-1]))
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        own = {name: each[group] for name, each in each_groups.items()}
        if "scale" in own:
            tokens = None if per_token_scale is None else per_token_scale[rows]
            out[rows] = quant_matmul(
                input[rows], values[group], own["scale"], tokens, bias=own.get("bias")
            )
            continue
        scale = own.get("antiquant_scale", np.ones(1))
        size = input.shape[-1] // len(scale) if scale.ndim == 2 else 0
        matrix = _dequantized(values[group], scale, own.get("antiquant_offset"), size)
        out[rows] = wide(input[rows]) @ matrix + wide(own.get("bias", 0))
    return out


def _torch_values(weight: Any, depth: int) -> Any:
    if weight.dtype != torch.int32:
        return weight
    return int4.torch_unpacked(weight, -1 if weight.shape[-2] == depth else -2)


def _torch_weight_quant(
    input: Any, weight: Any, scale: Any, offset: Any = None, bias: Any = None, group_size: int = 0
) -> Any:
    values = _torch_values(weight, input.shape[-1]).to(in_one_dtype(input, scale)[0].dtype)
    offset = torch.zeros_like(scale) if offset is None else offset
    if group_size:
        groups = zip(values.split(group_size, -2), offset, scale, strict=True)
        matrix = torch.cat([(rows + shift) * factor for rows, shift, factor in groups], -2)
    else:
        matrix = (values + offset.flatten()) * scale.flatten()
    if matrix.shape != values.shape or (bias is not None and bias.numel() != values.shape[-1]):
        raise ValueError("the scales or the bias do not fit the weight")
    total = torch.matmul(*in_one_dtype(input, matrix))
    return (total if bias is None else total + bias.flatten()).to(input.dtype)


def _torch_quant_matmul(
    input: Any,
    other: Any,
    other_scale: Any,
    input_scale: Any = None,
    other_offset: Any = 0,
    bias: Any = None,
    transpose_input: bool = False,
    transpose_other: bool = False,
    dtype: str = "",
) -> Any:
    left, right = input.mT if transpose_input else input, other.mT if transpose_other else other
    total = left.double() @ _torch_values(right, left.shape[-1]).double()
    if bias is not None and not bias.is_floating_point():
        total, bias = total + bias, None
    if dtype == "int32":
        return total.int()
    total = total * other_scale.expand(total.shape[-1])
    total = total if input_scale is None else total * input_scale[..., None]
    total = total if bias is None else total + bias
    if dtype == "int8":
        return saturating_cast((total + other_offset).round(), dtype)
    if input.is_floating_point():  # the caller wants it unrounded
        return total
    default = "bfloat16" if other_scale.dtype is torch.bfloat16 else "float16"
    return total.to(getattr(torch, dtype or default))


def _torch_grouped(
    input: Any,
    weight: Any,
    group_list: Any,
    group_list_type: int = 0,
    per_token_scale: Any = None,
    **each_groups: Any,
) -> Any:
    sizes = (
        group_list if group_list_type else group_list.diff(prepend=group_list.new_zeros(1))
    ).tolist()
    sizes.append(len(input) - sum(sizes))
    tokens = [None] * len(sizes) if per_token_scale is None else per_token_scale.split(sizes)
    results = []
    for group, (rows, matrix) in enumerate(zip(input.split(sizes), weight)):
        own = {name: each[group] for name, each in each_groups.items()}
        bias, scale = own.get("bias"), own.get("antiquant_scale")
        if "scale" in own:
            results.append(
                _torch_quant_matmul(rows, matrix, own["scale"], tokens[group], bias=bias)
            )
        elif scale is not None:
            size = input.shape[-1] // len(scale) if scale.ndim == 2 else 0
            offset = own.get("antiquant_offset")
            results.append(_torch_weight_quant(rows, matrix, scale, offset, bias, size))
        else:
            total = rows @ matrix
            results.append(total if bias is None else (total + bias).to(total.dtype))
    return torch.nn.functional.pad(torch.cat(results), (0, 0, 0, sizes[-1]))


def _codes(*shape: int) -> Input:
    return Input(shape, wrapping, INT8)


def _words(*shape: int) -> Input:
    return Input(shape, wrapping, INT32)


def _beside_a_float(dtype: DType) -> DType:
    """That of a bias which the chips take."""
    return FLOAT32 if dtype is BFLOAT16 else dtype


_SCALES = between(0.002, 0.02)
_OFFSETS = between(-3, 9)


def _weight_only(
    label: str,
    shape: Shape,
    weight: Input,
    scales: Shape,
    offset: bool = False,
    bias: Shape = (),
    **options: Any,
) -> Sample:
    more = {"offset": Input(scales, _OFFSETS)} if offset else {}
    more |= {"bias": Input(bias, dtype=_beside_a_float)} if bias else {}
    x, scale = Input(shape, MOSTLY_POSITIVE), Input(scales, _SCALES)
    return sample(label, input=x, weight=weight, **{"scale": scale, **more, **options})


def _weights_only() -> list[Sample]:
    call = _weight_only
    return [
        call("odd", (5, 67), _codes(67, 37), (37,), True, (37,)),
        call("one_scale", (5, 19), _codes(19, 37), (1,)),
        call("one_row", (1, 256), _codes(256, 130), (1, 130), False, (1, 130)),
        call("large", (70, 131), _codes(131, 67), (67,), True),
        call("groups", (5, 96), _codes(96, 37), (3, 37), True, (37,), group_size=32),
        call("ragged", (5, 67), _codes(67, 37), (3, 37), True, group_size=32),
        call("large_ragged", (40, 150), _codes(150, 70), (3, 70), group_size=64),
        call("whole_group", (5, 19), _codes(19, 7), (1, 7), group_size=19),
        call("int4_columns", (5, 67), _words(67, 9), (72,), True),
        call("int4_depth", (1, 128), _words(16, 70), (4, 70), True, (70,), group_size=32),
        call("int4_ragged", (7, 72), _words(9, 37), (3, 37), group_size=32),
        call("int4_groups", (33, 64), _words(64, 5), (2, 40), group_size=32),
        call("batched", (2, 1, 5, 19), _codes(3, 19, 7), (7, 1), True),
        call("vector", (67,), _codes(67, 19), (19,), False, (19,)),
        call("float32_scale", (5, 19), _codes(19, 7), (7,), scale=Input((7,), _SCALES, FLOAT32)),
        call("of_nothing", (3, 0), _codes(0, 5), (5,), False, (5,)),
        call("empty", (0, 5), _codes(5, 3), (3,)),
    ]


def _small(*shape: int, dtype: DType | None = FLOAT32) -> Input:
    """Scales that keep a product of codes inside float16."""
    return Input(shape, _SCALES, dtype)


def _integers(label: str, shape: Shape, other: Input, columns: int, **more: Any) -> Sample:
    return sample(
        label, input=Input(shape, wrapping), other=other, **{"other_scale": _small(columns), **more}
    )


def _integer_products() -> list[Sample]:
    call, integer_bias = _integers, Input((37,), between(-9999, 9999), INT32)
    plain = call("plain", (5, 67), _codes(67, 37), 37)
    # Powers of two, so that the codes are exact on every profile, and often lie on a tie.
    coarse = Input((37,), among(2**-8, 2**-10, -(2**-9)), FLOAT32)
    return [
        *variants([plain], "tokens", input_scale=_small(5), bias=integer_bias),
        plain,
        call("large", (70, 131), _codes(131, 67), 67, input_scale=_small(70), dtype="bfloat16"),
        call("one_row", (1, 256), _codes(256, 130), 1, dtype="float32"),
        call("batched", (2, 1, 5, 19), _codes(3, 19, 7), 7, input_scale=_small(5)),
        call("batched_tokens", (3, 5, 19), _codes(19, 7), 7, input_scale=_small(3, 5)),
        call("transposed", (19, 5), _codes(7, 19), 7, transpose_input=True, transpose_other=True),
        call("int4_columns", (5, 67), _words(67, 9), 72, dtype="float32"),
        call("int4_depth", (5, 72), _words(37, 9), 37, transpose_other=True, dtype="float64"),
        *variants([plain], "float_bias", input_scale=_small(5), bias=Input((37,), dtype=FLOAT16)),
        *variants([plain], "bfloat16", other_scale=_small(37, dtype=BFLOAT16)),
        *variants([plain], "int32", bias=integer_bias, dtype="int32"),
        *variants(
            [plain],
            "int8",
            other_scale=coarse,
            other_offset=Input((37,), among(-7, 0, 30), FLOAT32),
            bias=integer_bias,
            dtype="int8",
        ),
        call("of_nothing", (3, 0), _codes(0, 37), 37, bias=integer_bias),
        call("empty", (0, 5), _codes(5, 3), 3),
    ]


def _ends(rows: int) -> Values:
    return lambda random, shape, dtype: np.sort(random.integers(0, rows, shape, endpoint=True))


def _grouping(label: str, only: Any, x: Input, weight: Input, **more: Any) -> Sample:
    ends = Input(weight.shape[:1], _ends(x.shape[0]), INT64)
    return sample(label, only, input=x, weight=weight, **{"group_list": ends, **more})


def _groups() -> list[Sample]:
    call, rows, codes = _grouping, Input((23, 19), MOSTLY_POSITIVE), Input((23, 19), wrapping)
    experts = Input((4, 19, 37), between(-1 / 4, 1))
    bias, offset = Input((4, 37), dtype=_beside_a_float), Input((4, 37), _OFFSETS)
    scale, deep = _small(4, 37, dtype=None), Input((23, 64), MOSTLY_POSITIVE)
    integer_bias = Input((4, 37), between(-9999, 9999), INT32)
    return [
        call("odd", FLOATS, rows, experts, bias=bias),
        call(
            "counts",
            FLOATS,
            rows,
            experts,
            group_list=Input((4,), between(0, 5), INT64),
            group_list_type=1,
        ),
        call(
            "large", FLOATS, Input((70, 131), MOSTLY_POSITIVE), Input((3, 131, 67), experts.values)
        ),
        call(
            "one_row",
            FLOATS,
            Input((1, 67)),
            Input((9, 67, 19)),
            group_list=Input((9,), _ends(1), INT32),
        ),
        call("special", FLOATS, Input((23, 2), special), Input((4, 2, 5), special)),
        call(
            "weight_int8",
            FLOATS,
            rows,
            _codes(4, 19, 37),
            antiquant_scale=scale,
            antiquant_offset=offset,
            bias=bias,
        ),
        call("weight_int4", FLOATS, deep, _words(4, 8, 37), antiquant_scale=scale),
        call(
            "weight_groups",
            FLOATS,
            deep,
            _words(4, 64, 5),
            antiquant_scale=_small(4, 2, 40, dtype=None),
        ),
        call("int8", [INT8], codes, _codes(4, 19, 37), scale=_small(4, 37), bias=integer_bias),
        call(
            "int8_tokens",
            [INT8],
            codes,
            _codes(4, 19, 37),
            scale=_small(4, 37, dtype=BFLOAT16),
            per_token_scale=_small(23),
        ),
        call("of_nothing", FLOATS, Input((23, 0)), Input((4, 0, 37)), bias=bias),
        call("empty", FLOATS, Input((0, 19)), experts),
    ]


def _scaled_dtype(scale: str) -> Any:
    def rule(arguments: Arguments) -> DType:
        if dtype_of(arguments["input"]) is not INT8:
            return promoted("input")(arguments)
        default = BFLOAT16 if dtype_of(arguments[scale]) is BFLOAT16 else FLOAT16
        return as_dtype(arguments.get("dtype", default))

    return rule


def _grouped_call(shape: Shape, dtype: DType) -> Arguments:
    tensors = {"input": Input(shape), "weight": Input((3, shape[-1], 16))}
    tensors["group_list"] = Input((3,), among(0), INT64)
    if dtype is INT8:
        return {**tensors, "scale": _small(3, 16)}
    return {**tensors, "bias": Input((3, 16), dtype=_beside_a_float)}


_FEW = Input((4,), lambda random, shape, dtype: np.array([2, 2, 5, 6]), INT64)

ROWS = [
    Row(
        "weight_quant_batch_matmul",
        weight_quant_batch_matmul,
        FLOATS,
        _weights_only(),
        tolerance=16,
        oracle=_torch_weight_quant,
        chips=Chips("f16 bf16", lacking="910 310b", takes_empty=False),
        call=lambda shape, dtype: (
            _weight_only("", shape, _codes(shape[-1], 16), (16,), True, (16,)).arguments
        ),
        least_rank=None,
        gradients=[
            _weight_only("small", (3, 6), _codes(6, 5), (5,), True, bias=(5,)),
            _weight_only("ragged", (3, 16), _words(2, 5), (3, 5), True, group_size=6),
        ],
        sums=True,
    ),
    Row(
        "quant_matmul",
        quant_matmul,
        (INT8,),
        _integer_products(),
        {"out": _scaled_dtype("other_scale")},
        oracle=_torch_quant_matmul,
        chips=Chips("i8", lacking="910 310b", takes_empty=False),
        call=lambda shape, dtype: (
            _integers(
                "", shape, _codes(shape[-1], 16), 16, input_scale=_small(*shape[-2:-1])
            ).arguments
        ),
        least_rank=None,
        gradients=[
            sample(
                "small",
                input=_codes(3, 6),
                other=_codes(6, 5),
                input_scale=_small(3, dtype=None),
                other_scale=_small(5, dtype=None),
                bias=Input((5,)),
                dtype="float64",
            )
        ],
    ),
    Row(
        "grouped_matmul",
        grouped_matmul,
        (INT8, *FLOATS),
        _groups(),
        {"out": _scaled_dtype("scale")},
        tolerance=16,
        oracle=_torch_grouped,
        chips=Chips("H i8", lacking="910 310b", own={"310p": "f16"}),
        call=_grouped_call,
        least_rank=None,
        gradients=[
            sample(
                "small",
                input=Input((7, 3)),
                weight=Input((4, 3, 5)),
                bias=Input((4, 5)),
                group_list=_FEW,
            ),
            sample(
                "weight_int8",
                input=Input((7, 3)),
                weight=_codes(4, 3, 5),
                antiquant_scale=_small(4, 5, dtype=None),
                antiquant_offset=Input((4, 5)),
                group_list=_FEW,
            ),
        ],
        sums=True,
    ),
]

RULES = """
weight_quant_batch_matmul f16 | weight=f16[64,16] | weight
weight_quant_batch_matmul f16 | weight=u8[64,16] | weight
weight_quant_batch_matmul f16 | weight=i8[63,16] | weight
weight_quant_batch_matmul f16 | weight=i8[8,16] | weight
weight_quant_batch_matmul f16 | weight=i8[64] | weight
weight_quant_batch_matmul f16 | weight=i32[64,2] | weight on 310p
weight_quant_batch_matmul f16 | weight=i32[8,16] | weight on 310p
weight_quant_batch_matmul f16 | weight=i32[64,16] | scale
weight_quant_batch_matmul f16 | weight=i32[9,16] | weight
weight_quant_batch_matmul f16[3,2,64] | | input on A2 950
weight_quant_batch_matmul f16[64] | | input on all
weight_quant_batch_matmul f16[0,64] | | input on all
weight_quant_batch_matmul f16[1,65535] | | on none
weight_quant_batch_matmul f16[1,65536] | | weight on A2
weight_quant_batch_matmul f16 | scale=f16[1,1] offset=None | on none
weight_quant_batch_matmul f16 | scale=f16[1,16] offset=None | scale on 310p
weight_quant_batch_matmul f16 | scale=f16[16,1] offset=None | scale on A2 950
weight_quant_batch_matmul f16 | scale=f16[2,16] offset=None | scale
weight_quant_batch_matmul f16 | scale=f32[16] | scale on all
weight_quant_batch_matmul f16 | scale=i32[16] | scale
weight_quant_batch_matmul f16 | offset=f16[1] | offset
weight_quant_batch_matmul f16 | offset=i8[16] | offset
weight_quant_batch_matmul f16 | group_size=32 scale=f16[2,16] offset=None | on none
weight_quant_batch_matmul f16[2,65] | group_size=32 scale=f16[3,16] offset=None | on none
weight_quant_batch_matmul f16[2,65] | group_size=32 scale=f16[2,16] offset=None | scale
weight_quant_batch_matmul f16 | group_size=16 scale=f16[4,16] offset=None | group_size on all
weight_quant_batch_matmul f16 | group_size=64 scale=f16[1,16] offset=None | group_size on all
weight_quant_batch_matmul f16 | group_size=-32 | group_size
weight_quant_batch_matmul f16 | bias=f16[1,16] | on none
weight_quant_batch_matmul f16 | bias=f16[2,16] | bias
weight_quant_batch_matmul f16 | bias=f32[16] | bias on all
weight_quant_batch_matmul f16 | out=f32[2,16] | out on all
weight_quant_batch_matmul f16 | out=i8[2,16] | out
quant_matmul i8 | other=f16[64,16] | other
quant_matmul i8 | other=i8[63,16] | other
quant_matmul i8 | other=i32[8,16] | other on all
quant_matmul i8 | transpose_other=True | other
quant_matmul i8 | transpose_other=True other=i8[16,64] | on none
quant_matmul i8[3,2,64] | other=i8[2,64,16] | other
quant_matmul i8[1,1,1,1,2,64] | | on none
quant_matmul i8[1,1,1,1,1,2,64] | | input on all
quant_matmul i8 | input=i8[64] | input
quant_matmul i8[0,64] | | input on A2 310p
quant_matmul i8[1,65536] | | input on 310p
quant_matmul i8[1,65536] | input_scale=None | input on A2 310p
quant_matmul i8 | input_scale=f32[3] | input_scale
quant_matmul i8 | input_scale=f32[1] | input_scale on all
quant_matmul i8 | input_scale=f16[2] | input_scale on all
quant_matmul i8 | other_scale=f32[2] | other_scale
quant_matmul i8 | other_scale=i64[16] | other_scale
quant_matmul i8 | other_scale=bf16[16] | other_scale on all
quant_matmul i8 | other_scale=bf16[16] bias=bf16[16] out=bf16[2,16] |
quant_matmul i8 | bias=f32[16] | bias on 310p
quant_matmul i8 | bias=f32[16] input_scale=None | bias on all
quant_matmul i8 | bias=i32[1] | bias
quant_matmul i8 | bias=i64[16] | bias
quant_matmul i8 | out=f32[2,16] | out on all
quant_matmul i8 | out=i16[2,16] | out
quant_matmul i8 | dtype='bf16' | out
quant_matmul i8 | out=i8[2,16] | input_scale on all
quant_matmul i8 | out=i8[2,16] input_scale=None other_offset=f32[16] | on none
quant_matmul i8 | other_offset=f32[16] | other_offset
quant_matmul i8 | out=i32[2,16] | input_scale
quant_matmul i8 | out=i32[2,16] input_scale=None | out on 310p
quant_matmul i8 | out=i32[2,16] input_scale=None bias=f32[16] | bias
grouped_matmul f16 | group_list_type=2 | group_list_type
grouped_matmul f16 | group_list=i64[2] | group_list
grouped_matmul f16 | group_list=f32[3] | group_list
grouped_matmul f16 | group_list=i32[3] | group_list on all
grouped_matmul f16 | input=f16[1,2,64] | input
grouped_matmul f16 | weight=f16[64,16] | weight
grouped_matmul f16 | weight=f16[3,63,16] | weight
grouped_matmul f16 | weight=f32[3,64,16] | weight on all
grouped_matmul f16 | bias=f16[16] | bias
grouped_matmul f16 | bias=f32[3,16] | bias on all
grouped_matmul f16 | scale=f32[3,16] | scale
grouped_matmul f16 | per_token_scale=f32[2] | per_token_scale
grouped_matmul f16 | antiquant_scale=f16[3,16] | antiquant_scale
grouped_matmul f16 | weight=i8[3,64,16] antiquant_scale=f16[3,16] | weight on 310p
grouped_matmul f16 | weight=i8[3,64,16] antiquant_scale=f16[3,5,16] | antiquant_scale
grouped_matmul f16[1,65536] | | input on A2
grouped_matmul f16 | weight=f16[1025,64,16] bias=None group_list=i64[1025] | weight on 950
grouped_matmul i8 | weight=f16[3,64,16] | weight
grouped_matmul i8 | antiquant_offset=f16[3,16] | antiquant_offset
grouped_matmul i8 | scale=f32[16] | scale
grouped_matmul i8 | per_token_scale=f32[3] | per_token_scale
grouped_matmul i8 | bias=i32[3,16] out=i32[2,16] |
"""
