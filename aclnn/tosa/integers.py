"""The integer form of each step that has one.

A rule gets a step whose tensors are all quantised, and the parameters wanted of its result, if any
are. Otherwise it picks those that cover whatever the inputs' codes could give.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from aclnn.dtypes import BOOL, INT8, INT32, DType, promote
from aclnn.l0ops.graph import ADD, SUB, Elementwise, Node, Value, elementwise, scalar
from aclnn.l0ops.movement import concat
from aclnn.l0ops.pointwise import select
from aclnn.l0ops.reduction import reduce_sum, reduced_count
from aclnn.l0ops.tosa import clamp
from aclnn.l0ops.windows import PAD, constant_pad
from aclnn.tosa.codes import (
    Codes,
    at_common_scale,
    centered,
    codes_of,
    encoded,
    held_as,
    in_int32,
    is_quantized,
    rescaled,
    tabulated,
)
from aclnn.tosa.forms import in_batches
from aclnn.tosa.quantization import Quantization, covering
from aclnn.tosa.rewriting import Unsupported, number_of, on_inputs
from aclnn.tosa.tables import FUNCTIONS, Function, result_range

Wanted: TypeAlias = Quantization | None
Rule: TypeAlias = Callable[[Node, Wanted], Sequence[Value]]

# Their results are some of their input's codes.
SHARING = frozenset(
    {"Contiguous", "Reshape", "Transpose", "Slice", "SplitV", "BroadcastTo", "Windows"}
    | {"ReduceMax", "MaxPool"}
)


def _dtype(step: Node) -> DType:
    return promote(*(each.node.inputs[0].dtype for each in step.inputs if is_quantized(each)))


def _operand(value: Value) -> Codes | float:
    return codes_of(value) if is_quantized(value) else float(number_of(value))


def _bounds(operand: Codes | float) -> tuple[float, float]:
    return operand.quantization.bounds if isinstance(operand, Codes) else (operand, operand)


def _deliver(step: Node, codes: Codes, wanted: Wanted, ends: Sequence[float]) -> Sequence[Value]:
    return [rescaled(codes, wanted or covering(min(ends), max(ends), _dtype(step))).real]


def _times(operand: Codes | float, factor: float) -> Codes | float:
    """By a factor that is not negative, which takes no step."""
    if not isinstance(operand, Codes):
        return operand * factor
    quantization = operand.quantization._replace(scale=operand.quantization.scale * factor)
    return operand._replace(quantization=quantization)


def _share(step: Node, wanted: Wanted) -> Sequence[Value]:
    codes = codes_of(step.inputs[0])
    return [codes._replace(value=each).real for each in on_inputs(step, [codes.value])]


def table_function(step: Node) -> tuple[Function, Codes] | None:
    """For a step that becomes a table, what it computes and from which codes."""
    first, codes = number_of(step.inputs[0]), step.inputs[-1]
    if step.op.name == "Div" and first is not None:
        return (lambda x: first / x), codes_of(codes)
    if step.op.name in FUNCTIONS:
        return functools.partial(FUNCTIONS[step.op.name], **step.attrs), codes_of(codes)
    return None


def _table(step: Node, wanted: Wanted) -> Sequence[Value]:
    tabled = table_function(step)
    assert tabled is not None
    function, codes = tabled
    target = wanted or result_range(function, codes.quantization, _dtype(step))
    return [tabulated(function, codes, target).real]


def _linear(step: Node, wanted: Wanted) -> Sequence[Value]:
    alpha = -1 if step.op is SUB else step.attrs.get("alpha", 1)
    if not math.isfinite(alpha):
        raise Unsupported(f"no code stands for {alpha}")
    x, y = _operand(step.inputs[0]), _times(_operand(step.inputs[1]), abs(alpha)) if alpha else 0.0
    if not isinstance(x, Codes) and not isinstance(y, Codes):
        raise Unsupported("it would read no codes")
    left, right = at_common_scale(x, y, step.outputs[0], _dtype(step))
    total = elementwise(SUB if alpha < 0 else ADD, left.value, right.value)
    ends = [a + (-b if alpha < 0 else b) for a in _bounds(x) for b in _bounds(y)]
    codes = in_int32(total, left.quantization.scale, left.reach + right.reach)
    return _deliver(step, codes, wanted, ends)


def _scale_by(step: Node, codes: Codes, factor: float, wanted: Wanted) -> Sequence[Value]:
    ends = [end * factor for end in _bounds(codes)]
    if factor < 0:
        codes = centered(codes)
        codes = codes._replace(value=scalar(0, codes.value.shape, INT32) - codes.value)
    scaled = _times(codes, abs(factor))
    assert isinstance(scaled, Codes)
    return _deliver(step, scaled, wanted, ends)


def _multiply(step: Node, wanted: Wanted) -> Sequence[Value]:
    x, y = sorted(map(_operand, step.inputs), key=lambda each: not isinstance(each, Codes))
    assert isinstance(x, Codes)
    if not isinstance(y, Codes):
        return _scale_by(step, x, y, wanted)
    is_square = step.inputs[0] is step.inputs[1]
    left = centered(x)
    right = left if is_square else centered(y)
    scale = x.quantization.scale * y.quantization.scale
    product = in_int32(left.value * right.value, scale, x.reach * y.reach)
    ends = [a * (a if is_square else b) for a in _bounds(x) for b in _bounds(y)]
    return _deliver(step, product, wanted, ends)


def _divide(step: Node, wanted: Wanted) -> Sequence[Value]:
    x, y = map(_operand, step.inputs)
    if not isinstance(x, Codes):
        return _table(step, wanted)
    if isinstance(y, Codes):
        raise Unsupported(NEEDS_CALIBRATION)
    if not y:
        raise Unsupported("no code stands for a quotient by 0")
    return _scale_by(step, x, 1 / y, wanted)


def _sum(step: Node, wanted: Wanted) -> Sequence[Value]:
    codes, dims = centered(codes_of(step.inputs[0])), step.attrs["dims"]
    count = reduced_count(codes.value, dims)
    if not count:
        raise Unsupported("it would read no codes")
    share = 1 / count if step.op.name == "ReduceMean" else 1
    scale = codes.quantization.scale * share
    total = in_int32(reduce_sum(codes.value, dims=dims), scale, codes.reach * count)
    ends = [end * count * share for end in _bounds(codes_of(step.inputs[0]))]
    return _deliver(step, total, wanted, ends)


def _matmul(step: Node, wanted: Wanted) -> Sequence[Value]:
    if _dtype(step) is not INT8:
        raise Unsupported("only int8 has an integer product")
    x, y = map(_operand, step.inputs)
    if not (isinstance(x, Codes) and isinstance(y, Codes) and x.value.size and y.value.size):
        raise Unsupported("it would read no codes")
    depth = x.value.shape[-1]
    zero_points = x.quantization.zero_point, y.quantization.zero_point
    total = in_batches(x.value, y.value, step.outputs[0].shape, zero_points)
    scale = x.quantization.scale * y.quantization.scale
    ends = [a * b * depth for a in _bounds(x) for b in _bounds(y)]
    return _deliver(step, in_int32(total, scale, x.reach * y.reach * depth), wanted, ends)


def _holding(step: Node, operands: Sequence[Codes | float]) -> Quantization:
    """The parameters of the first tensor if they hold all the operands, and otherwise new ones."""
    own = [each.quantization for each in operands if isinstance(each, Codes)]
    ends = [end for each in operands for end in _bounds(each)]
    if len(set(own)) == 1 and (min(ends), max(ends)) == own[0].bounds:
        return own[0]
    return covering(min(ends), max(ends), _dtype(step))


def _limit(step: Node, wanted: Wanted) -> Sequence[Value]:
    x, bound = step.inputs[0], number_of(step.inputs[1]) if step.inputs[1:] else 0.0
    if bound is None or not is_quantized(x):
        raise Unsupported("only a number can bound codes")
    is_upper = step.op.name == "Minimum"
    # A bound that lies beyond every code changes nothing, however far away it is.
    low, high = _bounds(codes_of(x))
    bound = min(bound, high) if is_upper else max(bound, low)
    if math.isinf(bound):
        raise Unsupported(f"no code stands for {bound}")
    target = wanted or _holding(step, [codes_of(x), bound])
    value, code = encoded(x, target).value, int(target.encode(bound))
    ends = (target.dtype.lowest, code) if is_upper else (code, target.dtype.highest)
    return [held_as(clamp(value, low=ends[0], high=ends[1]), target).real]


def _concat(step: Node, wanted: Wanted) -> Sequence[Value]:
    filled = [piece for piece in step.inputs if piece.size] or step.inputs
    target = wanted or _holding(step, list(map(_operand, filled)))
    pieces = [encoded(piece, target).value for piece in filled]
    return [held_as(concat(pieces, step.attrs["dim"]), target).real]


def _select(step: Node, wanted: Wanted) -> Sequence[Value]:
    condition, *branches = step.inputs
    target = wanted or _holding(step, list(map(_operand, branches)))
    chosen = select(condition, *(encoded(branch, target).value for branch in branches))
    return [held_as(chosen, target).real]


def _pad(step: Node, wanted: Wanted) -> Sequence[Value]:
    x, fill = (
        step.inputs[0],
        float(step.attrs["value"] if step.op is not PAD else number_of(step.inputs[1])),
    )
    if not math.isfinite(fill):
        raise Unsupported(f"no code stands for {fill}")
    target = wanted or _holding(step, [codes_of(x), fill])
    value, code = encoded(x, target).value, int(target.encode(fill))
    return [held_as(constant_pad(value, widths=step.attrs["widths"], value=code), target).real]


def _compare(step: Node, wanted: Wanted) -> Sequence[Value]:
    """Exactly as the real numbers compare, which two scales would not allow."""
    assert isinstance(step.op, Elementwise)
    operands = list(map(_operand, step.inputs))
    own = {each.quantization for each in operands if isinstance(each, Codes)}
    if len(own) > 1:
        raise Unsupported("only codes of one scale and zero point compare exactly")
    (source,) = own
    # Doubled, so that an odd number can stand for whatever lies between two codes.
    doubled = Quantization(source.scale / 2, 0, INT32)
    values = [
        rescaled(each, doubled).value
        if isinstance(each, Codes)
        else scalar(source.doubled_position(each), step.inputs[0].shape, INT32)
        for each in operands
    ]
    return [elementwise(step.op, *values, dtype=BOOL)]


NEEDS_CALIBRATION = "its integer form needs the ranges that aclnn.calibrate measures"

RULES: dict[str, Rule] = {
    **dict.fromkeys(SHARING, _share),
    **dict.fromkeys(FUNCTIONS, _table),
    **dict.fromkeys(("Add", "Sub", "Axpy"), _linear),
    **dict.fromkeys(("Relu", "Maximum", "Minimum"), _limit),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "Sum"), _sum),
    **dict.fromkeys(
        ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"), _compare
    ),
    "Neg": lambda step, wanted: _scale_by(step, codes_of(step.inputs[0]), -1, wanted),
    "Mul": _multiply,
    "Div": _divide,
    **dict.fromkeys(("MatMul", "Dot"), _matmul),
    "ConcatD": _concat,
    "Select": _select,
    **dict.fromkeys(("PadV3", "Pad"), _pad),
}
