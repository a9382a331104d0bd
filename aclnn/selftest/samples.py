"""The calls that several families of operators are tried with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.dtypes import (
    ALL,
    FLOAT32,
    FLOATS,
    INT8,
)
from aclnn.selftest.rows import (
    Input,
    Sample,
    Values,
    between,
    moderate,
    sample,
    special,
    ties,
)

# No extent is a multiple of a vector or a warp, and each row holds several vectors and a tail.
ODD = (3, 5, 67)
LONG = 70_001  # enough for several threads or blocks, and for a reduction in parts
SHAPES = {"odd": ODD, "short": (2, 5), "long": (LONG,), "empty": (2, 0, 3), "rank0": ()}
ALONG_AXES = {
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
# For gradients, which are also checked by finite differences.
SMALL = Input((3, 6))
POSITIVE = Input((3, 6), between(0.5, 4))


def elementwise(**values: Values) -> list[Sample]:
    """Tensors of one shape, each drawn as its keyword says."""
    return [
        sample(label, **{name: Input(shape, draw) for name, draw in values.items()})
        for label, shape in SHAPES.items()
    ]


def unary(values: Values = moderate) -> list[Sample]:
    return [*elementwise(input=values), sample("special", FLOATS, input=Input(ODD, special))]


def gradient(name: str, values: Values = moderate, *, broadcasts: bool = False) -> list[Sample]:
    samples = elementwise(grad_out=moderate, **{name: values})
    samples.append(sample("kinks", grad_out=Input(ODD), **{name: Input(ODD, ties)}))
    if broadcasts:
        samples.append(sample("broadcast", grad_out=Input((5, 1)), **{name: Input(ODD, values)}))
    return samples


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
