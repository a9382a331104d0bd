"""From a float graph over quantised values to one of integer steps."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from aclnn.dtypes import BOOL, FLOAT32
from aclnn.l0ops.graph import Node, Value
from aclnn.tosa.codes import codes_of, encoded, is_quantized
from aclnn.tosa.decompositions import DECOMPOSITIONS
from aclnn.tosa.integers import NEEDS_CALIBRATION, RULES, SHARING, table_function
from aclnn.tosa.quantization import Quantization
from aclnn.tosa.rewriting import Unsupported, body_of, number_of, rewrite, steps_between
from aclnn.tosa.tables import rough_span

# The worst case of their intermediates is no wider than what data usually gives.
SPLIT_ALWAYS = frozenset({"Glu", "SwiGlu", "Im2col"})
# Theirs is far wider, so they are split only to be calibrated.
SPLIT_TO_CALIBRATE = frozenset(
    {"Div", "Softmax", "LogSoftmax", "LayerNorm", "RmsNorm", "AddRmsNorm"}
    | {"Conv2D", "AvgPool", "AdaptiveAvgPool2d"}
)
# Rounding and saturating before one of these gives what doing so after it would.
_MONOTONE = SHARING | {"Requantize", "Relu", "Maximum", "Minimum", "ConcatD", "Select", "PadV3"}
# Their worst case is far wider than what data gives, which leaves few codes for the data.
_ACCUMULATING = frozenset({"MatMul", "ReduceSum"})
_TAKES_INFINITY = frozenset(
    {"Maximum", "Minimum", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"}
)


def split(step: Node) -> Sequence[Value]:
    rule = DECOMPOSITIONS.get(step.op.name)
    return (rule and rule(step)) or body_of(step)


def observed(
    results: Sequence[Value], inputs: Collection[Value], observe: Callable[[str, Value], Value]
) -> list[Value]:
    """The graph as it is calibrated: split, and with `observe` applied to each new float32 value.

    Those are named by step and order, as in `Mul.2`. Steps that only move codes keep their input's.
    """
    counts: collections.Counter[str] = collections.Counter()

    def visit(step: Node, _: Node) -> Sequence[Value]:
        name = step.op.name
        if name in ("Cast", "Requantize") and body_of(step):
            return step.inputs
        by_numbers = name == "Div" and any(number_of(each) is not None for each in step.inputs)
        if name in SPLIT_ALWAYS | SPLIT_TO_CALIBRATE and not by_numbers:
            return rewrite(split(step), visit, step.inputs)
        if name in SHARING:
            return step.outputs
        return [named(name, each) if each.dtype is FLOAT32 else each for each in step.outputs]

    def named(name: str, value: Value) -> Value:
        counts[name] += 1
        return observe(f"{name}.{counts[name]}", value)

    return rewrite(results, visit, inputs)


def _ends_glu(step: Node) -> bool:
    """`glu` ends with a Cast, which is no request for floats where it changes nothing."""
    return step.op.name == "Cast" and bool(body_of(step)) and step.inputs[0].node.op.name == "Glu"


def _wishes(
    results: Sequence[Value], floats: Collection[Value]
) -> dict[Value, Quantization | None]:
    """What each value's only user will turn it into: certain codes, or None for floats."""
    steps = steps_between(results)
    users = collections.Counter([*results, *(each for step in steps for each in {*step.inputs})])
    wishes: dict[Value, Quantization | None] = {each: None for each in floats if users[each] == 1}
    for step in reversed(steps):
        result = step.outputs[0]
        if step.op.name == "Requantize":
            wishes[result] = wishes.get(result) or Quantization(**step.attrs)
        passes_on = (step.op.name in _MONOTONE and len(step.outputs) == 1) or _ends_glu(step)
        if passes_on and result in wishes:
            wishes.update((each, wishes[result]) for each in step.inputs if users[each] == 1)
    return wishes


def in_integers(
    results: Sequence[Value], floats: Collection[Value], notes: list[str]
) -> tuple[list[Value], dict[Node, str]]:
    """The new results, and each step that reads codes but works on floats, with the reason.

    `floats` are the results that go to a float tensor, and so are best not rounded to codes.
    """
    wishes = _wishes(results, floats)
    left: dict[Node, str] = {}

    def convert(step: Node, original: Node) -> Sequence[Value]:
        name, result = step.op.name, original.outputs[0]
        wanted = wishes.get(result)
        if name == "Requantize":
            assert wanted is not None
            return [encoded(step.inputs[0], wanted).real]
        if _ends_glu(original):
            return step.inputs
        if name == "Cast" or not any(map(is_quantized, step.inputs)):
            return step.outputs
        if name in SPLIT_ALWAYS:
            parts = split(step)
            if result in wishes:
                wishes[parts[0]] = wanted
            return rewrite(parts, convert, step.inputs)
        try:
            _check_operands(step)
            if wanted is None and result in wishes:
                raise Unsupported("its result goes to a tensor that is not Quantized")
            integer = RULES[name](step, wanted)
        except Unsupported as error:
            left[step] = str(error)
            return step.outputs
        notes.extend(_caveats(step, integer[0], is_inferred=wanted is None))
        return integer

    return rewrite(results, convert), left


def _caveats(step: Node, result: Value, *, is_inferred: bool) -> Iterator[str]:
    """Where an integer step is far less accurate than its codes suggest."""
    name = step.op.name
    if is_inferred and name in _ACCUMULATING:
        yield (
            f"the scale of {name}'s result covers the worst case, and so is coarse. "
            "aclnn.calibrate measures the real range"
        )
    if tabled := table_function(step):
        function, codes = tabled
        if span := rough_span(function, codes.quantization, codes_of(result).quantization):
            yield (
                f"the int16 table of {name} is coarser than int8 "
                f"for some inputs between {span[0]:.4g} and {span[1]:.4g}"
            )


def _check_operands(step: Node) -> None:
    name = step.op.name
    for operand in step.inputs:
        number = number_of(operand)
        if number is None and operand.dtype is not BOOL and not is_quantized(operand):
            raise Unsupported("one of its tensors is not quantised")
        infinite = number is not None and math.isinf(number) and name not in _TAKES_INFINITY
        if infinite or number != number:
            raise Unsupported(f"no code stands for {number}")
    if name not in RULES:
        no_form = "this library has no integer form of it"
        raise Unsupported(NEEDS_CALIBRATION if name in SPLIT_TO_CALIBRATE else no_form)
