"""A run of aten nodes as a hashable program, so that a model's layers share one plan."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from attrs import frozen

from aclnn.dtypes import DType, as_dtype
from aclnn.l0ops.graph import placeholder
from aclnn.layout import Shape
from aclnn.ops.composition import Trace
from aclnn.ops.operator import tracer
from aclnn.ops.parameters import Literal, decode, number
from aclnn.ops.traced import Traced
from aclnn.platform.profile import Profile
from aclnn.pytorch.compiler.nodes import example, hint, hints, is_item, positional, tensors_in
from aclnn.pytorch.compiler.rules import RULES, Unsupported
from aclnn.pytorch.compiler.rules.table import to

ITEM = "item"


@frozen
class Reference:
    """The inputs are numbered first, and then the steps."""

    index: int


class Step(NamedTuple):
    op: str  # a key of RULES, or ITEM
    arguments: tuple[Hashable, ...]
    dtype: DType | None


def encode(node: Any, indices: Mapping[Any, int]) -> Step:
    def token(argument: Any) -> Hashable:
        if isinstance(argument, torch.fx.Node):
            return Reference(indices[argument])
        if isinstance(argument, list | tuple):
            return tuple(map(token, argument))
        if isinstance(argument, complex):
            raise Unsupported("aclnn has no complex numbers")
        return number(argument, "number", []) if isinstance(argument, int | float) else argument

    results = tensors_in(example(node))
    dtype = as_dtype(results[0].dtype) if results else None
    if is_item(node):
        return Step(ITEM, tuple(map(token, node.args)), dtype)
    return Step(node.target.name(), tuple(map(token, positional(node))), dtype)


def evaluate(steps: Sequence[Step], inputs: Sequence[Any]) -> list[Any]:
    """The inputs and each step's result, recorded in the current trace."""
    values = list(inputs)

    def argument(token: Any) -> Any:
        if isinstance(token, Reference):
            return values[token.index]
        if isinstance(token, Literal):
            return decode(token, "", lambda name, layout: None)
        return tuple(map(argument, token)) if isinstance(token, tuple) else token

    for op, tokens, dtype in steps:
        arguments = argument(tokens)
        if op == ITEM:
            # The dtype of a norm's statistics differs from device to device.
            values.append(dtype and to(arguments[0][arguments[1]], dtype))
        else:
            values.append(RULES[op].formula(dtype, *arguments))
    return values


class TensorFacts(NamedTuple):
    shape: Shape
    dtype: Any


def facts(value: Any) -> Any:
    """All that a formula may look at, of a real or fake tensor or of a number."""
    if isinstance(value, torch.Tensor):
        return TensorFacts(hints(value.shape), value.dtype)
    return type(hint(value)), hint(value)


def rehearse(profile: Profile, steps: Sequence[Step], inputs: Sequence[Any]) -> list[Any]:
    """`evaluate` on the inputs' facts, in a trace of its own, to see the shapes and dtypes."""
    trace = Trace(profile, [])
    arguments = [
        Traced(placeholder("input", each.shape, as_dtype(each.dtype)), trace)
        if isinstance(each, TensorFacts)
        else each[1]
        for each in inputs
    ]
    token = tracer.set(trace)
    try:
        return evaluate(steps, arguments)
    finally:
        tracer.reset(token)
