"""Truth values: tests of a float's class, and logic on whatever is not 0."""

from __future__ import annotations

import math
from collections.abc import Callable

from aclnn.api.checks import Call, boolean, castable, common_shape
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, DType
from aclnn.l0ops.graph import Value, constant
from aclnn.l0ops.maths import is_finite
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.pointwise import absolute, convert, equal, not_equal

_NO_GRADIENT = "whose result is bool"


def _test(
    name: str, test: Callable[[Value], Value], doc: str, *names: str, of_integers: bool = False
) -> None:
    @operator(*names, dtypes=ALL, relation=boolean, no_gradient=_NO_GRADIENT, name=name, doc=doc)
    def definition(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
        return test(input) if input.dtype.is_float else constant(of_integers, input.shape, BOOL)


_test("isnan", lambda x: not_equal(x, x), "Whether `input` is NaN.")
_test("isinf", lambda x: equal(absolute(x), math.inf), "Whether `input` is infinite.", "IsInf")
_test("isposinf", lambda x: equal(x, math.inf), "Whether `input` is inf.", "IsPosInf")
_test("isneginf", lambda x: equal(x, -math.inf), "Whether `input` is -inf.", "IsNegInf")
_test("isfinite", is_finite, "Whether `input` is a finite number.", "IsFinite", of_integers=True)


def _truth(call: Call) -> DType:
    """Bool, or 0 and 1 in any dtype."""
    return castable(call, BOOL)


def _logical(word: str, combine: Callable[[Value, Value], Value], meaning: str) -> None:
    @operator(
        f"Logical{word.capitalize()}",
        dtypes=ALL,
        relation=_truth,
        no_gradient=_NO_GRADIENT,
        name=f"logical_{word}",
        doc=f"Whether {meaning} not 0.",
    )
    def definition(call: Call, input: Tensor, other: Tensor, out: Output = REQUIRED) -> Tensor:
        shape = common_shape(input=input, other=other)
        return combine(*(broadcast_to(convert(each, BOOL), shape) for each in (input, other)))


_logical("and", Value.__mul__, "both are")
_logical("or", Value.__add__, "either is")
_logical("xor", not_equal, "exactly one is")


@operator("LogicalNot", dtypes=ALL, relation=_truth, no_gradient=_NO_GRADIENT)
def logical_not(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """Whether `input` is 0."""
    return equal(input, 0)
