"""The calls that pools, convolutions, products and indexing are tried with."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aclnn.dtypes import FLOAT32, INT32, INT64
from aclnn.layout import Shape
from aclnn.selftest import window_references
from aclnn.selftest.rows import (
    FLOATS,
    Input,
    Sample,
    Values,
    between,
    sample,
    special,
    wrapping,
)
from aclnn.selftest.samples import MOSTLY_POSITIVE, ODD, variants

# A row holds two vectors and a tail, and with channels last a pixel holds one and a tail.
MAP = (2, 19, 7, 37)
_SMALL = (1, 3, 10, 10)


def _pools(values: Values) -> list[Sample]:
    calls: dict[str, tuple[Shape, dict[str, Any]]] = {
        "odd": (MAP, {"kernel_size": 3, "stride": 1, "padding": 1}),
        "strided": (MAP, {"kernel_size": (3, 2), "stride": (2, 3), "padding": (1, 0)}),
        "tiles": ((2, 3, 8, 70), {"kernel_size": 2}),
        "ceil": ((1, 3, 10, 40), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
        "no_batch": ((3, 9, 21), {"kernel_size": (1, 5), "stride": 1, "padding": (0, 2)}),
        "whole_map": ((2, 5, 24, 24), {"kernel_size": 24}),
        "fraction": (_SMALL, {"kernel_size": 2, "stride": 1, "padding": 0.5}),
        "empty": ((0, 3, 4, 4), {"kernel_size": 2}),
    }
    samples = [
        sample(label, input=Input(shape, values), **options)
        for label, (shape, options) in calls.items()
    ]
    beyond = {"kernel_size": (1, 3), "stride": (2, 1), "padding": (1, 2)}
    return [*samples, sample("padding_only", FLOATS, input=Input(_SMALL, values), **beyond)]


def average_pools() -> list[Sample]:
    samples = _pools(MOSTLY_POSITIVE)
    bordered = [each for each in samples if each.name in ("strided", "ceil", "padding_only")]
    return [
        *samples,
        *variants(bordered, "real_cells", count_include_pad=False),
        *variants(samples[1:2], "override", count_include_pad=False, divisor_override=-5),
    ]


def average_pool_gradients() -> list[Sample]:
    samples = []
    for each in average_pools():
        arguments = {**each.arguments, "input": np.zeros(each.arguments["input"].shape)}
        grad_out = Input(window_references.avg_pool2d(**arguments).shape, MOSTLY_POSITIVE)
        samples.append(sample(each.name, grad_out=grad_out, **each.arguments))
    return samples


def max_pools() -> list[Sample]:
    samples = _pools(wrapping)
    window = {"kernel_size": (2, 3), "stride": 1, "padding": 1}
    return [
        *samples,
        *variants(samples[1:2], "dilated", dilation=(2, 3)),
        sample("negative", FLOATS, input=Input(_SMALL, between(-9, -1)), **window),
        sample("special", FLOATS, input=Input(MAP, special), **window),
    ]


def adaptive_pools() -> list[Sample]:
    sizes = {
        "odd": (MAP, (3, 5)),
        "tiles": ((2, 3, 8, 70), (4, 35)),
        "whole_map": ((2, 5, 24, 24), 1),
        "enlarged": ((3, 2, 5), (5, 7)),
        "unchanged": (_SMALL, 10),
        "empty": ((2, 0, 4, 4), 2),
        "no_cells": (_SMALL, (0, 3)),
    }
    return [
        sample(label, input=Input(shape, MOSTLY_POSITIVE), output_size=size)
        for label, (shape, size) in sizes.items()
    ]


def unfoldings() -> list[Sample]:
    def call(label: str, shape: Shape, kernel_size: Any, **options: Any) -> Sample:
        return sample(label, input=Input(shape, wrapping), kernel_size=kernel_size, **options)

    return [
        call("odd", MAP, 3, padding=1),
        call("strided", (2, 3, 7, 70), (3, 2), stride=(2, 3), padding=(1, 0)),
        call("dilated", (2, 3, 11, 37), (2, 3), dilation=(3, 2), stride=2, padding=(0, 4)),
        call("patches", (3, 8, 12), 4, stride=4),
        call("pointwise", _SMALL, 1),
        call("empty", (0, 3, 4, 4), 2),
    ]


def foldings() -> list[Sample]:
    samples = []
    for each in unfoldings():
        options = dict(each.arguments)
        shape = options.pop("input").shape
        columns = Input(window_references.im2col(np.zeros(shape), **options).shape, MOSTLY_POSITIVE)
        samples.append(sample(each.name, grad_out=columns, input_size=shape[-2:], **options))
    return [*samples, sample("no_windows", grad_out=Input((1, 18, 0)), input_size=2, kernel_size=3)]


def _filtering(label: str, shape: Shape, weight: Shape, biased: bool, **options: Any) -> Sample:
    # Sums of moderate size, which float16 holds.
    filters = Input(weight, between(-1 / 4, 1))
    bias = {"bias": Input(weight[:1])} if biased else {}
    return sample(label, input=Input(shape, MOSTLY_POSITIVE), weight=filters, **bias, **options)


def depthwise_convolutions() -> list[Sample]:
    def call(label: str, shape: Shape, weight: Shape, biased: bool, **options: Any) -> Sample:
        return _filtering(label, shape, weight, biased, kernel_size=weight[2:], **options)

    return [
        call("odd", MAP, (19, 1, 3, 3), True, padding=1),
        call("strided", (2, 3, 9, 70), (3, 1, 3, 3), False, stride=2, padding=1),
        call("multiplier", _SMALL, (6, 1, 2, 3), True, dilation=(3, 2), padding=(0, 4)),
        call("large_kernel", (1, 2, 9, 21), (2, 1, 7, 7), False, padding=3),
        call("one_channel", (2, 1, 5, 5), (4, 1, 1, 1), True),
        call("empty", (0, 3, 4, 4), (3, 1, 3, 3), True),
    ]


def convolutions() -> list[Sample]:
    call = _filtering
    plain = call("plain", _SMALL, (4, 3, 3, 3), False)
    return [
        call("odd", (2, 5, 7, 19), (6, 5, 3, 3), True, padding=1),
        plain,
        call("strided", (2, 3, 9, 37), (4, 3, 3, 2), True, stride=(2, 3), padding=(1, 0)),
        call("dilated", _SMALL, (4, 3, 2, 3), False, dilation=(3, 2), padding=(0, 1, 4, 2)),
        call("grouped", (2, 6, 5, 9), (4, 3, 3, 3), True, padding=1, groups=2),
        call("depthwise", _SMALL, (6, 1, 3, 3), True, padding=1, groups=3),
        call("pointwise", (2, 67, 5, 7), (33, 67, 1, 1), True),
        call("large", (2, 16, 12, 12), (32, 16, 3, 3), True, padding=1),
        call("empty", (0, 3, 4, 4), (2, 3, 3, 3), True),
        *variants([plain], "float32_bias", bias=Input((4,), dtype=FLOAT32)),
    ]


def _factor(shape: Shape, **options: Any) -> Input:
    return Input(shape, between(-1 / 4, 1), **options)


def products() -> list[Sample]:
    shapes = {
        "odd": ((3, 5, 19), (19, 37)),
        "large": ((70, 131), (131, 67)),
        "batched": ((2, 1, 5, 19), (3, 19, 7)),
        "left_vector": ((67,), (3, 67, 19)),
        "right_vector": ((37, 67), (67,)),
        "vectors": ((1031,), (1031,)),
        "outer": ((19, 1), (1, 37)),
        "of_nothing": ((3, 0), (0, 5)),
        "empty": ((0, 5), (5, 3)),
    }
    return [
        *(sample(label, input=_factor(x), other=_factor(y)) for label, (x, y) in shapes.items()),
        sample("mixed_float32", input=_factor((5, 19)), other=_factor((19, 7), dtype=FLOAT32)),
    ]


def added_products() -> list[Sample]:
    def call(label: str, addend: Input, sizes: Shape = (5, 19, 37), **options: Any) -> Sample:
        mat1, mat2 = _factor(sizes[:2]), _factor(sizes[1:])
        return sample(label, input=addend, mat1=mat1, mat2=mat2, **options)

    return [
        call("odd", Input((37,))),
        call("large", Input((70, 67)), (70, 131, 67), beta=0.5, alpha=-2),
        call("column", Input((5, 1)), alpha=0.3),
        call("rank0", Input(()), beta=3),
        call("unread", Input((5, 37), special), beta=0),
        call("float32_addend", Input((5, 37), dtype=FLOAT32)),
        call("of_nothing", Input((5,)), (3, 0, 5), beta=2),
        call("empty", Input((3,)), (0, 5, 3)),
    ]


def lookups() -> list[Sample]:
    def call(label: str, table: Shape, indices: Shape, dtype: Any = INT64) -> Sample:
        rows = Input(indices, between(0, table[0] - 1), dtype)
        return sample(label, weight=Input(table, wrapping), indices=rows)

    return [
        call("odd", (11, 67), (3, 5)),
        call("int32", (300, 128), (41,), INT32),
        call("one_column", (50, 1), ODD),
        call("rank0", (11, 5), ()),
        call("empty", (11, 5), (2, 0)),
        call("no_columns", (11, 0), (4,)),
    ]


def paddings() -> list[Sample]:
    tensor = Input(ODD, wrapping)
    return [
        sample("odd", input=tensor, pad=(2, 19, 1, 0), value=3),
        sample("every_axis", input=tensor, pad=(0, 1, 0, 0, 2, 1)),
        sample("crop", input=tensor, pad=(-3, -1, 0, -2)),
        sample("shift", input=tensor, pad=(5, -5, -1, 2), value=1),
        sample("nothing", input=tensor, pad=()),
        sample("infinite", FLOATS, input=tensor, pad=(1, 1), value=-math.inf),
        sample("of_empty", input=Input((2, 0)), pad=(1, 2), value=1),
        sample("empty", input=Input((0, 3)), pad=(1, 1)),
    ]
