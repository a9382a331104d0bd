"""The calls that each family of operators is tried with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import ALL, BOOL, FLOAT32, INT8, UINT8
from aclnn.layout import Shape, with_extent
from aclnn.selftest.rows import (
    FLOATS,
    NUMBERS,
    Input,
    Sample,
    Values,
    between,
    moderate,
    sample,
    special,
    statistic_of,
    ties,
    wrapping,
)

# No extent is a multiple of a vector or a warp, and each row holds several vectors and a tail.
ODD = (3, 5, 67)
LONG = 70_001  # enough for several threads or blocks, and for a reduction in parts
_SHAPES = {"odd": ODD, "short": (2, 5), "long": (LONG,), "empty": (2, 0, 3), "rank0": ()}
_ROWS = {
    "odd": (ODD, -1),
    "columns": ((37, 70), 0),
    "middle": ((3, 10, 19), 1),
    "short": ((41, 2), -1),
    "aligned": ((5, 128), -1),
    "long": ((2, LONG // 2), 1),
    "empty": ((0, 6), -1),
}
# A sum of these is far from 0, so that its relative error means something.
MOSTLY_POSITIVE = between(-1, 4)


def elementwise(**values: Values) -> list[Sample]:
    """Tensors of one shape, each drawn as its keyword says."""
    return [
        sample(label, **{name: Input(shape, draw) for name, draw in values.items()})
        for label, shape in _SHAPES.items()
    ]


def unary(values: Values = moderate) -> list[Sample]:
    return [*elementwise(input=values), sample("special", FLOATS, input=Input(ODD, special))]


def gradient(name: str, values: Values = moderate, *, broadcasts: bool = False) -> list[Sample]:
    samples = elementwise(grad_out=moderate, **{name: values})
    samples.append(sample("kinks", grad_out=Input(ODD), **{name: Input(ODD, ties)}))
    if broadcasts:
        samples.append(sample("broadcast", grad_out=Input((5, 1)), **{name: Input(ODD, values)}))
    return samples


def in_both_forms(samples: Sequence[Sample]) -> list[Sample]:
    """For GELU."""
    return [*samples, *variants(samples, "tanh", approximate="tanh")]


def variants(samples: Sequence[Sample], suffix: str, **changes: Any) -> list[Sample]:
    return [
        Sample(f"{each.name}_{suffix}", {**each.arguments, **changes}, each.dtypes)
        for each in samples
    ]


def binary(first: Values, second: Values, other: str = "other") -> list[Sample]:
    def call(label: str, left: object, right: object, only: Any = ALL) -> Sample:
        return sample(label, only, input=left, **{other: right})

    return [
        *elementwise(input=first, **{other: second}),
        call("broadcast", Input((3, 1, 67), first), Input((5, 1), second)),
        call("with_rank0", Input(ODD, first), Input((), second)),
        call("int", Input(ODD, first), 3),
        call("float", Input(ODD, between(0, 3)), 1.5),
        call("number_first", 2, Input(ODD, second)),
        call("mixed_int8", Input(ODD, between(1, 3)), Input((67,), between(1, 4), INT8)),
        call("mixed_float32", Input(ODD, between(1, 3)), Input(ODD, second, FLOAT32)),
        call("special", Input(ODD, special), Input(ODD, special), FLOATS),
    ]


def additive() -> list[Sample]:
    tensor = Input(ODD, wrapping)
    return [
        *binary(wrapping, wrapping),
        sample("alpha_int", NUMBERS, input=tensor, other=tensor, alpha=-3),
        sample("alpha_float", FLOATS, input=tensor, other=tensor, alpha=0.3),
        sample("alpha_number", FLOATS, input=tensor, other=0.7, alpha=2),
    ]


def powers() -> list[Sample]:
    """Integer results stay small, because some chips saturate where others wrap."""
    base = Input(ODD, between(0.25, 3))
    return [
        *binary(between(0.25, 3), between(0, 4), "exponent"),
        sample("negative_base", input=Input(ODD, between(-3, 3)), exponent=2),
        *(
            sample(f"to_{power}", FLOATS, input=base, exponent=power)
            for power in (0, 1, 0.5, -0.5, -1, -2)
        ),
    ]


def clamps() -> list[Sample]:
    tensor = Input(ODD)
    return [
        *variants(unary(), "both", min=1, max=3),
        sample("min", input=tensor, min=1),
        sample("max", input=tensor, max=2),
        sample("float", input=tensor, min=-0.5, max=2.5),
        sample("crossed", input=tensor, min=3, max=1),
    ]


def selections() -> list[Sample]:
    def call(label: str, mask: Shape, first: object, second: object) -> Sample:
        return sample(label, condition=Input(mask, dtype=BOOL), input=first, other=second)

    tensor = Input(ODD, wrapping)
    return [
        *(
            call(label, shape, Input(shape, wrapping), Input(shape, wrapping))
            for label, shape in _SHAPES.items()
        ),
        call("broadcast", (5, 1), Input((67,), wrapping), Input((3, 1, 1), wrapping)),
        call("int", ODD, tensor, 3),
        call("float_first", ODD, 0.5, Input(ODD)),
        call("mixed_int8", ODD, Input(ODD), Input(ODD, dtype=INT8)),
        sample("byte_mask", condition=Input(ODD, dtype=UINT8), input=tensor, other=tensor),
    ]


def casts() -> list[Sample]:
    return [
        *variants(elementwise(input=wrapping), "to_float32", dtype="float32"),
        *(sample(f"to_{each}", input=Input(ODD, between(-300, 300)), dtype=each) for each in ALL),
        *(
            sample(f"special_to_{each}", FLOATS, input=Input(ODD, special), dtype=each)
            for each in ("bool", "int32", "int64", "float16", "bfloat16")
        ),
    ]


def joins() -> list[Sample]:
    def call(label: str, dim: int, *shapes: Shape) -> Sample:
        return sample(label, tensors=[Input(shape, wrapping) for shape in shapes], dim=dim)

    return [
        call("odd", -1, ODD, (3, 5, 1), (3, 5, 18)),
        call("rows", 0, (3, 67), (4, 67)),
        call("equal", 1, ODD, ODD),
        call("single", 0, ODD),
        call("many", 1, *((2, 1 + index % 3) for index in range(20))),
        call("skipped", 1, (0,), (3, 4), (3, 0), (3, 5)),
        call("empty", 1, (0, 2), (0, 3)),
        sample("mixed_int8", tensors=[Input((3, 67)), Input((2, 67), dtype=INT8)]),
    ]


def splits() -> list[Sample]:
    return [
        sample("odd", input=Input(ODD, wrapping), sizes=(17, 1, 49), dim=-1),
        sample("rows", input=Input((7, 67), wrapping), sizes=(3, 0, 4)),
        sample("equal", input=Input((3, 6, 19), wrapping), sizes=(2, 2, 2), dim=1),
        sample("whole", input=Input((67,), wrapping), sizes=(67,)),
        sample("empty", input=Input((0, 5)), sizes=(2, 3), dim=1),
    ]


def permutations() -> list[Sample]:
    orders = {
        "odd": (ODD, (2, 0, 1)),
        "matrix": ((131, 70), (-1, 0)),
        "rows": (ODD, (1, 0, 2)),
        "rank8": ((2, 3, 1, 2, 3, 2, 1, 3), (7, 2, 4, 0, 6, 1, 5, 3)),
        "empty": ((2, 0, 3), (1, 2, 0)),
        "rank0": ((), ()),
    }
    return [
        sample(label, input=Input(shape, wrapping), dims=dims)
        for label, (shape, dims) in orders.items()
    ]


def reshapes() -> list[Sample]:
    shapes = {
        "odd": (ODD, (67, 15)),
        "inferred": ((6, 35), (5, -1, 2)),
        "empty": ((2, 0, 3), (0, 7)),
        "rank0": ((1, 1), ()),
    }
    return [
        sample(label, input=Input(old, wrapping), shape=new) for label, (old, new) in shapes.items()
    ]


def copies() -> list[Sample]:
    return [
        *elementwise(out=moderate, src=wrapping),
        sample("broadcast", out=Input(ODD), src=Input((5, 1), wrapping)),
        sample("from_float32", out=Input(ODD), src=Input(ODD, between(-300, 300), FLOAT32)),
    ]


def fills() -> list[Sample]:
    return [
        *variants(elementwise(out=moderate), "int", value=7),
        sample("float", out=Input(ODD), value=8.88),
        sample("bool", out=Input(ODD), value=True),
    ]


def gates(*, backward: bool = False) -> list[Sample]:
    samples = []
    for label, (shape, dim) in _ROWS.items():
        tensors = {"grad_out": Input(shape)} if backward else {}
        tensors["input"] = Input(with_extent(shape, dim % len(shape), 2 * shape[dim]))
        samples.append(sample(label, **tensors, dim=dim))
    return samples


def reductions(values: Values = MOSTLY_POSITIVE) -> list[Sample]:
    return [
        *(
            sample(label, input=Input(shape, values), dims=(dim,))
            for label, (shape, dim) in _ROWS.items()
        ),
        sample("all", input=Input(ODD, values)),
        sample("outer_axes", input=Input(ODD, values), dims=(2, 0), keep_dims=True),
        sample("tall", input=Input((LONG // 3, 3), values), dims=(0,)),
        sample("single", input=Input((67, 1), values), dims=(1,)),
        sample("rank0", input=Input((), values)),
    ]


def sums() -> list[Sample]:
    tensor = Input(ODD, MOSTLY_POSITIVE)
    return [
        *reductions(),
        sample("of_nothing", FLOATS, input=Input((3, 0)), dims=(1,)),
        sample("as_float32", input=tensor, dims=(-1,), dtype="float32"),
        sample("as_float16", input=tensor, dims=(1,), dtype="float16"),
    ]


def softmaxes(**values: Values) -> list[Sample]:
    return [
        sample(label, **{name: Input(shape, draw) for name, draw in values.items()}, dim=dim)
        for label, (shape, dim) in {**_ROWS, "rank0": ((), 0), "no_columns": ((3, 0), 1)}.items()
    ]


def norms(*names: str, **changes: Any) -> list[Sample]:
    """Calls with the named arguments, each shaped as its part in a norm demands."""
    shapes = {
        "odd": (ODD, 1),
        "two_axes": (ODD, 2),
        "aligned": ((5, 128), 1),
        "one_row": ((67,), 1),
        "many_rows": ((301, 9), 1),
        "long": ((2, LONG // 2), 1),
        "empty": ((0, 64), 1),
        "float32_parameters": ((5, 64), 1),
    }
    samples = []
    for label, (shape, rank) in shapes.items():
        statistics = shape[:-rank] + (1,) * rank
        mixed = label == "float32_parameters" and "other" not in names
        parameter = Input(shape[-rank:], dtype=FLOAT32 if mixed else None)
        parts = {
            **dict.fromkeys(("input", "other", "grad_out"), Input(shape, MOSTLY_POSITIVE)),
            **dict.fromkeys(("weight", "bias", "gamma"), parameter),
            "normalized_shape": shape[-rank:],
            "mean": Input(statistics, between(1, 2), statistic_of),
            "rstd": Input(statistics, between(0.5, 1), statistic_of),
        }
        if mixed or label != "float32_parameters":
            samples.append(sample(label, **{name: parts[name] for name in names}, **changes))
    return samples


def layer_norms() -> list[Sample]:
    always = "input", "normalized_shape"
    return [
        *norms(*always, "weight", "bias"),
        *variants(norms(*always)[:1], "plain", mean=None, rstd=None),
        *variants(norms(*always, "weight")[:1], "no_bias", eps=0.5, mean=None),
        *variants(norms(*always, "bias")[:1], "no_weight", rstd=None),
    ]


def layer_norm_gradients() -> list[Sample]:
    always = "grad_out", "input", "normalized_shape", "mean", "rstd"
    full = norms(*always, "weight", "bias")
    input_only = {"output_mask": (True, False, False), "grad_weight": None, "grad_bias": None}
    return [
        *full,
        *variants(norms(*always)[:1], "input_only", **input_only),
        *variants(full[:1], "parameters_only", output_mask=(False, True, True), grad_input=None),
    ]


def rms_norms(*names: str) -> list[Sample]:
    samples = norms(*names)
    return [*samples, *variants(samples[:1], "eps", eps=0.5)]
