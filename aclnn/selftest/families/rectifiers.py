"""The relatives of relu, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import FLOATS, INT8, INT32, NUMBERS, DType
from aclnn.layout import Shape
from aclnn.selftest.elementwise import Formula, with_limits
from aclnn.selftest.oracles import backward_of, in_torch, torch
from aclnn.selftest.references import gated, sigmoid, widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    promoted,
    sample,
    ties,
)
from aclnn.selftest.samples import (
    LONG,
    MOSTLY_POSITIVE,
    ODD,
    SMALL,
    elementwise,
    gradient,
    unary,
    variants,
)

_ALPHA, _SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946
_SELU_DTYPES = INT8, INT32, *FLOATS
_ELU = {"alpha": 0.7, "scale": 1.3, "input_scale": 0.6}
_SOFTPLUS, _BOUNDS = {"beta": 2.5, "threshold": 6}, {"min_val": 1, "max_val": 3}


def elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(input_scale * x))


def elu_backward(
    grad_out: Array,
    self_or_result: Array,
    alpha: float = 1,
    scale: float = 1,
    input_scale: float = 1,
    is_result: bool = False,
) -> Any:
    x = self_or_result
    growth = x / (alpha * scale) + 1 if is_result else np.exp(input_scale * x)
    return grad_out * scale * np.where(x > 0, 1, alpha * input_scale * growth)


def softplus(x: Array, beta: float = 1, threshold: float = 20) -> Any:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def mish_slope(x: Array) -> Any:
    return np.tanh(np.logaddexp(0, x)) + x * sigmoid(x) / np.cosh(np.logaddexp(0, x)) ** 2


def _slopes(weight: Array, input: Array) -> Array:
    return weight.reshape([weight.size if axis == 1 else 1 for axis in range(input.ndim)])


def prelu_backward(grad_out: Array, input: Array, weight: Array) -> tuple[Array, Array]:
    terms = grad_out * np.minimum(input, 0)
    others = tuple(axis for axis in range(input.ndim) if axis != 1 or weight.size == 1)
    grad_weight = np.asarray(terms.sum(others)).reshape(weight.shape)
    return grad_out * np.where(input > 0, 1, _slopes(weight, input)), grad_weight


def _torch_prelu_backward(grad_out: Any, input: Any, weight: Any) -> Any:
    return torch.func.vjp(torch.prelu, input, weight)[1](grad_out)


def _torch_elu_backward(
    grad_out: Any, self_or_result: Any, is_result: bool = False, **numbers: float
) -> Any:
    factors = (numbers.get(name, 1) for name in _ELU)
    return torch.ops.aten.elu_backward(grad_out, *factors, is_result, self_or_result)


def _through_floats(function: Formula) -> Formula:
    """PyTorch has no such function of integers."""

    def oracle(**tensors: Any) -> Any:
        first = next(iter(tensors.values()))
        if first.is_floating_point():
            return function(*tensors.values())
        return function(*(each.double() for each in tensors.values())).to(first.dtype)

    return oracle


def _row(
    name: str,
    reference: Formula,
    samples: Sequence[Sample],
    oracle: Formula,
    chips: Chips,
    numbers: Arguments | None = None,
    dtypes: Sequence[DType] = FLOATS,
    **more: Any,
) -> Row:
    """It is tried with its defaults, and with `numbers`."""
    small = {
        key: SMALL if isinstance(each, Input) else each
        for key, each in samples[0].arguments.items()
    }
    others = variants([samples[0], samples[-1]], "numbers", **numbers) if numbers else []
    return Row(
        name,
        widened(reference),
        dtypes,
        [*samples, *others],
        {"out": promoted(next(iter(small)))},
        tolerance=8,
        oracle=oracle,
        chips=chips,
        gradients=[Sample("small", {**small, **(numbers or {})})],
        elementwise=True,
        **more,
    )


def _functional(name: str) -> Formula:
    return in_torch(f"nn.functional.{name}")


def _pair(
    name: str,
    function: Formula,
    slope: Formula,
    oracle: Formula,
    chips: tuple[Chips, Chips],
    numbers: Arguments | None = None,
    dtypes: Sequence[DType] = FLOATS,
    **more: Any,
) -> list[Row]:
    """An activation, and its backward operator, which takes the input."""
    kinks = sample("kinks", input=Input(ODD, ties))
    return [
        _row(
            name,
            lambda input, **given: function(input, **given),
            [*unary(), kinks],
            oracle,
            chips[0],
            numbers,
            dtypes,
            **more,
        ),
        _row(
            f"{name}_backward",
            lambda grad_out, input, **given: grad_out * slope(input, **given),
            gradient("input"),
            backward_of(oracle),
            chips[1],
            numbers,
            cancels=name == "mish",
        ),
    ]


def _prelu_calls(*tensors: str) -> list[Sample]:
    shapes = {
        "odd": (ODD, (5,)),
        "one_slope": (ODD, (1,)),
        "rows": ((37, 70), (70,)),
        "long": ((LONG,), ()),
        "empty": ((0, 3, 2), (3,)),
        "rank0": ((), (1,)),
    }
    return [
        sample(label, **dict.fromkeys(tensors, Input(shape, MOSTLY_POSITIVE)), weight=Input(slopes))
        for label, (shape, slopes) in shapes.items()
    ]


def _prelu_call(*tensors: str) -> Any:
    def call(shape: Shape, dtype: DType) -> Arguments:
        return {**dict.fromkeys(tensors, Input(shape)), "weight": Input((1,))}

    return call


_NOT_310B, _NOT_310 = (Chips("H", "cast", excluded=each) for each in ("310b", "310p 310b"))
_FROM_RESULT = elementwise(grad_out=between(-4, 4), self_or_result=between(-1, 4))[:1]

ROWS = [
    _row(
        "elu",
        lambda input, **numbers: elu(input, **numbers),
        unary(),
        lambda input, **numbers: torch.ops.aten.elu(input, **numbers),
        _NOT_310B,
        _ELU,
    ),
    _row(
        "elu_backward",
        elu_backward,
        [*gradient("self_or_result"), *variants(_FROM_RESULT, "result", is_result=True)],
        _torch_elu_backward,
        _NOT_310B,
        _ELU,
        cancels=True,
    ),
    _row(
        "selu",
        lambda input: elu(input, _ALPHA, _SCALE),
        unary(),
        _through_floats(in_torch("selu")),
        Chips("H i8 i32", "same", excluded="310p 310b 950"),
        dtypes=_SELU_DTYPES,
    ),
    _row(
        "selu_backward",
        lambda grad_out, output: elu_backward(grad_out, output, _ALPHA, _SCALE, is_result=True),
        gradient("output", between(-1.5, 4)),
        _through_floats(
            lambda grad, y: _torch_elu_backward(grad, y, True, alpha=_ALPHA, scale=_SCALE)
        ),
        Chips("H i8 i32", "same", excluded="310b"),
        dtypes=_SELU_DTYPES,
        cancels=True,
    ),
    *_pair(
        "leaky_relu",
        lambda x, negative_slope=0.01: np.where(x > 0, x, negative_slope * x),
        lambda x, negative_slope=0.01: np.where(x > 0, 1, negative_slope),
        _functional("leaky_relu"),
        (
            Chips("H", "cast", excluded="310p 310b", own={"910": "f16 f32 f64"}),
            Chips("H f64", "cast", excluded="310b"),
        ),
        {"negative_slope": -0.3},
    ),
    *_pair(
        "softplus",
        softplus,
        lambda x, beta=1, threshold=20: np.where(beta * x > threshold, 1, sigmoid(beta * x)),
        _functional("softplus"),
        (Chips("H", "cast", excluded="310b 950"), Chips("H f64", "cast", excluded="310p 310b")),
        _SOFTPLUS,
    ),
    *_pair(
        "mish",
        lambda x: gated(x, np.tanh(np.logaddexp(0, x))),
        mish_slope,
        with_limits(_functional("mish")),
        (_NOT_310, _NOT_310B),
    ),
    *_pair(
        "log_sigmoid",
        lambda x: -np.logaddexp(0, -x),
        lambda x: sigmoid(-x),
        _functional("logsigmoid"),
        (_NOT_310, _NOT_310B),
    ),
    *_pair(
        "hardtanh",
        lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
        lambda x, min_val=-1, max_val=1: (x > min_val) & (x < max_val),
        lambda input, min_val=-1, max_val=1: torch.nn.functional.hardtanh(
            input, min_val if input.is_signed() else max(min_val, 0), max_val
        ),
        (Chips("H f64 I", "same", excluded="310b"), Chips("H", "cast")),
        _BOUNDS,
        NUMBERS,
    ),
    _row(
        "threshold",
        lambda input, threshold, value: np.where(input <= threshold, value, input),
        variants([*unary(), sample("kinks", input=Input(ODD, ties))], "1", threshold=1, value=7),
        in_torch("threshold"),
        Chips("H I", "same", excluded="310p 310b"),
        dtypes=NUMBERS,
    ),
    _row(
        "threshold_backward",
        lambda grad_out, input, threshold=0: np.where(input <= threshold, 0, grad_out),
        gradient("input", broadcasts=True),
        lambda grad_out, input, threshold=0: torch.ops.aten.threshold_backward(
            grad_out, input, threshold
        ),
        Chips("H u8 i8 i32", "cast", excluded="310b", own={"950": "H u8 i8 i32 i64"}),
        {"threshold": 2},
        NUMBERS,
    ),
    Row(
        "prelu",
        widened(lambda input, weight: np.where(input > 0, input, input * _slopes(weight, input))),
        FLOATS,
        _prelu_calls("input"),
        oracle=in_torch("prelu"),
        chips=Chips("H", "same", excluded="310b"),
        call=_prelu_call("input"),
        gradients=[sample("small", input=SMALL, weight=Input((6,)))],
        elementwise=True,
    ),
    Row(
        "prelu_backward",
        widened(prelu_backward),
        FLOATS,
        _prelu_calls("grad_out", "input"),
        {"grad_input": promoted("input"), "grad_weight": promoted("weight")},
        tolerance=16,
        oracle=_torch_prelu_backward,
        chips=Chips("H", excluded="310p 310b"),
        call=_prelu_call("grad_out", "input"),
        gradients=[sample("small", grad_out=SMALL, input=SMALL, weight=Input((6,)))],
        sums=True,
    ),
]

RULES = """
elu_backward f16 | alpha=-1 is_result=True | alpha
elu_backward f16 | alpha=-1 |
leaky_relu_backward f16 | negative_slope=-1 self_is_result=True | negative_slope
hardtanh f16 | min_val=2 | min_val
hardtanh i8 | min_val=-1000 |
threshold i8 | threshold=128 | threshold
threshold i8 | value=-129 | value
prelu f16 | weight=f16[64] |
prelu f16 | weight=f16[2] | weight
prelu f16 | weight=f16[1,64] | weight
prelu_backward f16 | grad_out=f16[64] | grad_out
"""
