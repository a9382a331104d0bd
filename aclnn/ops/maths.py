"""The functions of a maths library."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.api.checks import Call, Relation, castable, floating, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Operand, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOAT64, NUMBERS, DType, Number
from aclnn.errors import invalid
from aclnn.l0ops import maths, pointwise
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import convert
from aclnn.platform.declarations import Option

IN_OUT_DTYPE = Option(
    "integers_in_out_dtype",
    False,
    "Whether integers are computed in the dtype of `out`, instead of float32",
)
_IN_FLOAT64 = Option("in_float64", (), "The dtypes that are computed in float64")


def unary(
    name: str,
    formula: Callable[[Value], Value],
    dtypes: tuple[DType, ...],
    relation: Relation,
    doc: str,
    *options: Option,
    as_in_aten: bool = True,
) -> None:
    """Register a function of one tensor, which ACLNN knows by the same name."""

    @operator(
        "".join(map(str.capitalize, name.split("_"))),
        dtypes=dtypes,
        relation=relation,
        options=options,
        aten=name if as_in_aten else "",
        name=name,
        doc=doc,
    )
    def definition(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
        dtype = call.working_dtype()
        if input.dtype in call.option("in_float64", ()):
            dtype = FLOAT64
        elif not input.dtype.is_float and call.option("integers_in_out_dtype"):
            dtype = out.dtype or dtype
        return formula(convert(input, dtype))


def _of_floats(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x) if x.dtype.is_float else x


def _sign(x: Value) -> Value:
    return maths.sign(x) if x.dtype.is_signed else convert(pointwise.not_equal(x, 0), x.dtype)


unary("abs", maths.magnitude, ALL, same, "The magnitude.")
unary("neg", Value.__neg__, NUMBERS, castable, "-input.")
unary("sign", _sign, ALL, same, "-1, 0 or 1. NaN gives 0.")
unary("floor", _of_floats(maths.floor), NUMBERS, same, "`input` rounded down.")
unary("ceil", _of_floats(maths.ceil), NUMBERS, same, "`input` rounded up.")
unary("trunc", _of_floats(maths.trunc), NUMBERS, same, "`input` rounded towards 0.")
unary("reciprocal", lambda x: 1 / x, ALL, floating, "1 / input.")
unary("sqrt", pointwise.sqrt, ALL, floating, "The square root.", _IN_FLOAT64)
unary("rsqrt", pointwise.rsqrt, ALL, floating, "1 / sqrt(input).", IN_OUT_DTYPE)
unary("exp", pointwise.exp, ALL, floating, "e to the power of `input`.")
unary("exp2", maths.exp2, ALL, floating, "2 to the power of `input`.")
unary("expm1", maths.expm1, ALL, floating, "exp(input) - 1, accurate near 0.")
unary("log", pointwise.log, ALL, floating, "The natural logarithm.")
unary("log2", maths.log2, ALL, floating, "The logarithm to base 2.")
unary("log10", maths.log10, ALL, floating, "The logarithm to base 10.")
unary("log1p", maths.log1p, ALL, floating, "log(1 + input), accurate near 0.")
unary("sin", pointwise.sin, ALL, floating, "The sine.")
unary("cos", pointwise.cos, ALL, floating, "The cosine.")
unary("tan", maths.tan, ALL, floating, "The tangent.")
unary("asin", maths.asin, ALL, floating, "The arcsine.")
unary("acos", maths.acos, ALL, floating, "The arccosine.")
unary("atan", maths.atan, ALL, floating, "The arctangent.")
unary("sinh", maths.sinh, ALL, floating, "The hyperbolic sine.")
unary("cosh", maths.cosh, ALL, floating, "The hyperbolic cosine.")
unary("erf", pointwise.erf, ALL, floating, "The error function.")
unary("erfc", maths.erfc, ALL, floating, "1 - erf(input), accurate in the tail.")
unary("erfinv", maths.erfinv, ALL, floating, "The inverse of `erf`.")


@operator("RoundDecimals", dtypes=NUMBERS, relation=same, aten="round.decimals")
def round(call: Call, input: Tensor, decimals: int = 0, out: Output = REQUIRED) -> Tensor:
    """`input` rounded to a multiple of 10^-decimals. A tie goes to the even one."""
    if input.dtype.is_float:
        return maths.round_decimals(input, decimals=decimals) if decimals else maths.nearest(input)
    if decimals < 0:
        raise invalid("decimals", f"must not be negative for {input.dtype}", decimals)
    return input


@operator("Logit", dtypes=ALL, relation=floating)
def logit(call: Call, input: Tensor, eps: Number | None = None, out: Output = REQUIRED) -> Tensor:
    """log(p / (1 - p)) for p = clamp(input, eps, 1 - eps). A negative `eps` counts as None."""
    eps = None if eps is None or eps < 0 else eps
    return maths.logit(convert(input, call.working_dtype()), eps=eps)


@operator("Atan2", dtypes=ALL, relation=floating, aten="atan2")
def atan2(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """The angle of the point (other, input), in [-pi, pi]."""
    return maths.atan2(*call.broadcast(input=input, other=other))


@operator(
    "XLogYTensor",
    "XLogYScalarOther",
    dtypes=ALL,
    relation=floating,
    aten="xlogy.Tensor xlogy.Scalar_Other xlogy.Scalar_Self",
)
def xlogy(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input * log(other), and 0 where `input` is 0 and `other` is not NaN."""
    return maths.xlogy(*call.broadcast(input=input, other=other))


@operator("NanToNum", dtypes=ALL, relation=same, aten="nan_to_num")
def nan_to_num(
    call: Call,
    input: Tensor,
    nan: Number | None = 0.0,
    posinf: Number | None = None,
    neginf: Number | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """`input` with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
    if not input.dtype.is_float:
        return input
    return maths.nan_to_num(
        input,
        nan=0 if nan is None else nan,
        posinf=input.dtype.highest if posinf is None else posinf,
        neginf=input.dtype.lowest if neginf is None else neginf,
    )
