"""A run of aten nodes as a hashable program, so that a model's layers share one plan."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from attrs import frozen

from aclnn.api.base import tracer
from aclnn.api.parameters import Literal, decode, number
from aclnn.api.traced import Traced
from aclnn.api.tracing import Trace
from aclnn.dtypes import DType, as_dtype
from aclnn.errors import AclnnError
from aclnn.l0ops.graph import placeholder
from aclnn.layout import Shape
from aclnn.platform.profile import Profile
from aclnn.pytorch.compiler.nodes import (
    called_by_position,
    example,
    hint,
    hints,
    is_item,
    overload_of,
    positional,
    tensors_in,
)
from aclnn.pytorch.compiler.rules import RULES, Unsupported
from aclnn.pytorch.compiler.rules.table import running_on

ITEM = "item"


@frozen
class Reference:
    """The inputs are numbered first, and then the steps."""

    index: int


class Step(NamedTuple):
    op: str  # a key of RULES, or ITEM
    arguments: tuple[Hashable, ...]
    dtype: DType | None


class Declined(Exception):
    """An op's formula does not hold for these arguments, or the profile refuses them."""

    def __init__(self, aten_op: str, error: Exception) -> None:
        if isinstance(error, AclnnError):
            where = f" on {error.platform}" if error.platform else ""
            super().__init__(f"{error.operator or 'aclnn'} refuses it{where}: {error.detail}")
        else:
            super().__init__(str(error))
        self.aten_op = aten_op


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
    if RULES[node.target.name()].compares:
        operands = torch.fx.map_arg(node.args, lambda each: hint(example(each)))
        dtype = as_dtype(torch.result_type(*operands))
    return Step(node.target.name(), tuple(map(token, positional(node))), dtype)


def evaluate(step: Step, inputs: Sequence[Any], device: str) -> Any:
    """An op's result, recorded in the current trace."""
    try:
        with running_on(device):
            return RULES[step.op].formula(step.dtype, *_decoded(step.arguments, inputs))
    except (Unsupported, AclnnError, IndexError) as error:
        raise Declined(str(overload_of(step.op)), error) from None


def run_in_pytorch(steps: Sequence[Step], inputs: Sequence[Any]) -> list[Any]:
    """The inputs and each step's result, by the aten ops themselves, on real tensors."""
    values = list(inputs)
    for op, tokens, _ in steps:
        arguments = _decoded(tokens, values)
        if op == ITEM:
            values.append(arguments[0][arguments[1]])
        elif op in ("aten::view", "aten::_unsafe_view"):
            values.append(arguments[0].reshape(arguments[1]))  # a region takes any strides
        else:
            values.append(called_by_position(overload_of(op), arguments))
    return values


def _decoded(token: Any, values: Sequence[Any]) -> Any:
    if isinstance(token, Reference):
        return values[token.index]
    if isinstance(token, Literal):
        return decode(token, "", lambda name, layout: None)
    return tuple(_decoded(each, values) for each in token) if isinstance(token, tuple) else token


class TensorFacts(NamedTuple):
    shape: Shape
    dtype: Any


def facts(value: Any) -> Any:
    """All that a formula may look at, of a real or fake tensor or of a number."""
    if isinstance(value, torch.Tensor):
        return TensorFacts(hints(value.shape), value.dtype)
    return type(hint(value)), hint(value)


def rehearse(profile: Profile, step: Step, inputs: Sequence[Any], device: str) -> Any:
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
        return evaluate(step, arguments, device)
    finally:
        tracer.reset(token)
