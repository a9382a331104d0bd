"""Integers that a step needs in range, which only a run can check.

A step is safe whatever they hold: it reads zeros, or writes nothing. The check is separate work
over all of them, so an error depends neither on fusion nor on how much of the result is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from aclnn.dtypes import BOOL, INT64
from aclnn.l0ops.graph import (
    Alias,
    Composite,
    Elementwise,
    Node,
    Op,
    Value,
    elementwise,
    postorder,
    scalar,
    vjp_of,
)
from aclnn.l0ops.pointwise import convert
from aclnn.opcodes import Opcode

WITHIN = Elementwise("Within", Opcode.WITHIN)
# Its first input. The steps that make the others stay in the plan, so that they are checked.
DEPEND = Alias("Depend")

vjp_of(DEPEND, any_dtype=True)(lambda grad, out, x: grad)


class Bound(NamedTuple):
    """Every element of `values` must lie in [0, `limit`)."""

    values: Value
    limit: int
    argument: str
    rule: str  # completes a sentence that starts with the argument

    @property
    def key(self) -> tuple[Value, int]:
        """Equal for two bounds of which one check serves both."""
        values = self.values
        while isinstance(values.node.op, Alias):
            values = values.node.inputs[0]
        return values, self.limit

    def holds(self) -> Value:
        values = self.values
        if self.limit > values.dtype.highest:
            values = convert(values, INT64)
        limit = scalar(self.limit, values.shape, values.dtype)
        return elementwise(WITHIN, values, limit, dtype=BOOL)


_BOUNDS: dict[Op, Callable[..., Sequence[Bound]]] = {}


def bounds_of(step: Callable[..., Any], bounds: Callable[..., Sequence[Bound]]) -> None:
    """Register a composite's bounds, as a function of its own arguments."""
    _BOUNDS[vars(step)["op"]] = bounds


def _bounds_within(step: Node) -> Iterator[Bound]:
    """Its own, and those of the composites in its body."""
    boundary = set(step.inputs)

    def beneath(value: Value) -> Sequence[Value]:
        if value in boundary:
            return ()
        return value.node.inputs if value.body is None else (*value.node.inputs, value.body)

    values = (value for value in postorder(step.outputs, beneath) if value not in boundary)
    for node in dict.fromkeys(value.node for value in values if value.node.op in _BOUNDS):
        bounds = _BOUNDS[node.op](*node.inputs, **node.attrs)
        yield from (bound for bound in bounds if bound.values.size)


def with_checks(values: Sequence[Value], steps: Sequence[Node]) -> list[Value]:
    """The same values, but a plan that has any of them also checks the bounds of `steps`."""
    if not steps:
        return list(values)
    first, *others = (step.outputs[0] for step in steps)
    joined = _depend(first, others) if others else first
    return [_depend(value, [joined]) for value in values]


def _depend(x: Value, others: Sequence[Value]) -> Value:
    node = Node(DEPEND, (x, *others), {})
    node.arguments = (x,)
    return Value(node, x.shape, x.dtype)


def bounds_by_step(steps: Iterable[Node]) -> dict[Node, list[Bound]]:
    """Of those steps that have any. A bound that several share goes to the first."""
    found: dict[Node, list[Bound]] = {}
    seen: set[tuple[Value, int]] = set()
    for step in (each for each in steps if isinstance(each.op, Composite)):
        for bound in _bounds_within(step):
            if bound.key not in seen:
                seen.add(bound.key)
                found.setdefault(step, []).append(bound)
    return found
