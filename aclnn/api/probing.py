"""An operator that returns the result of each step of another.

Profiles break one call into different steps. So each value gets a key which says how it was made,
and which is equal under two profiles only where the two values mean the same.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from aclnn.api import parameters
from aclnn.api.base import BaseOperator
from aclnn.api.forms import leaves_of
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker
from aclnn.api.quantized import TakesQuantized
from aclnn.api.replay import call_results
from aclnn.l0ops import backward
from aclnn.l0ops.graph import (
    CONSTANT,
    INPUT,
    SCALAR,
    Alias,
    Composite,
    Concat,
    Elementwise,
    Leaf,
    Node,
    Value,
    View,
    postorder,
)
from aclnn.l0ops.movement import CONTIGUOUS, RESHAPE, contiguous
from aclnn.l0ops.panels import SEALED
from aclnn.l0ops.pointwise import widen
from aclnn.l0ops.updates import is_version
from aclnn.l0ops.variables import shown
from aclnn.planner.locating import origin_of
from aclnn.planner.origins import Origin
from aclnn.platform.profile import Profile
from aclnn.tosa.rewriting import on_inputs

# They keep the meaning of their operand, though a Cast may round it.
_KEEPING = ("Cast", "Contiguous", "Requantize", "Dequantize")
# The attributes in which profiles choose how to round.
_PROFILES_OWN = ("dtype", "direct")


class Point(NamedTuple):
    name: str  # of the step
    origin: Origin | None


class Probe(TakesQuantized):
    """For one call. That leaves in `points` what each of its results is, by key and in order.

    Given the keys of `lone` steps, which the other profile lacks, it returns only those, as they
    would be without rounding to 16 bits.
    """

    def __init__(
        self, operator: BaseOperator, origins: Sequence[Origin], lone: Collection[Hashable]
    ) -> None:
        super().__init__(operator.name, (), operator._inputs, [("<steps>", parameters.anything)], 8)
        self._operator, self._origins, self._lone = operator, origins, lone
        self._writes = operator._writes
        self.points: dict[Hashable, Point] = {}

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        operator = self._operator
        given = {name: arguments[name] for name, _ in self._inputs}
        given.update((name, Marker.INFER) for name, _ in operator._outputs)
        calls: list[Sequence[Value]] = []
        token = call_results.set(calls)
        try:
            graphs = operator._build(profile, given, notes)
        finally:
            call_results.reset(token)
        roots = leaves_of(list(graphs))
        found = _values_by_key(roots, self._names_of_results(calls, roots))
        if self._lone:
            lone = [value for key, (_, value) in found.items() if key in self._lone]
            wide = _unrounded(lone, {value for _, value in found.values()}.difference(lone))
            pairs = (pair for pair in found.items() if pair[0] in self._lone)
            found = {key: (own, wide[value]) for key, (own, value) in pairs if value in wide}
        self.points = {key: self._point(own) for key, (own, _) in found.items()}
        return [[_as_made(value) for _, value in found.values()], *graphs[len(operator._outputs) :]]

    def _point(self, value: Value) -> Point:
        step, position = value.node, value.node.outputs.index(value)
        name = step.op.name + f".{position}" * bool(position)
        return Point(name, step.call and origin_of(step.call, self._origins))

    def _names_of_results(
        self, calls: Sequence[Sequence[Value]], roots: Sequence[Value]
    ) -> dict[Value, Hashable]:
        """What the user's calls return means the same, however it was made."""
        names: dict[Value, Hashable] = {}
        seen: Counter[Origin] = Counter()
        for origin, values in zip(self._origins, calls):
            seen[origin] += 1
            for position, value in enumerate(values):
                names.setdefault(value, (origin, seen[origin], position))
        for position, value in enumerate(roots):
            names.setdefault(value, position)
        return names


def _as_made(value: Value) -> Value:
    """A tensor that is written in place is read at once, since a later write may replace it."""
    if not is_version(value):
        return value
    reading = contiguous(value)
    reading.node.serial = value.node.serial
    return reading


def _values_by_key(
    roots: Sequence[Value], names: Mapping[Value, Hashable]
) -> dict[Hashable, tuple[Value, Value]]:
    """Each step's result, and what is left of it after the Casts with which its call follows it."""
    values = sorted(postorder(roots, lambda x: x.node.inputs), key=lambda x: x.node.serial)
    # Then only the codes that the calibration observed exist.
    is_calibrated = any(each.node.op.name == "Requantize" for each in values)
    keys: dict[Value, Hashable] = {}
    computed: dict[Value, Value] = {}
    from_data: set[Value] = set()
    found: dict[Hashable, tuple[Value, Value]] = {}
    for value in values:
        node, op = value.node, value.node.op
        if op is INPUT or not from_data.isdisjoint(node.inputs):
            from_data.add(value)
        keys[value] = names.get(value, _key_of(value, keys))
        if op.name not in _KEEPING:
            if not (isinstance(op, Alias | View | Leaf) or op is SEALED or op.name == "SplitV"):
                computed[value] = value
        elif (first := computed.get(node.inputs[0])) and (
            node.call in (first.node.call, None) or op.name == "Requantize"
        ):
            computed[value] = first
            if node.inputs[0] not in names:
                found.pop(keys[node.inputs[0]], None)
        elif value in names and op.name == "Cast":
            computed[value] = value
        exists = value.size and (not is_calibrated or op.name == "Requantize")
        if value in computed and value in from_data and exists:
            found[keys[value]] = computed[value], value
    return found


def _key_of(value: Value, keys: Mapping[Value, Hashable]) -> Hashable:
    node = value.node
    if node.op is INPUT:
        return value.label
    if node.op in (CONSTANT, SCALAR):
        return f"{float(node.attrs['value']):.2g}"  # the same in any float dtype
    if node.op.name in _KEEPING:
        return keys[node.inputs[0]]
    attrs = {name: shown(each) for name, each in node.attrs.items() if name not in _PROFILES_OWN}
    operands = tuple(keys[each] for each in node.inputs)
    # A hash keeps keys from nesting as deeply as the graph does.
    return node.op.name, hash((operands, repr(attrs), node.outputs.index(value)))


def _unrounded(values: Collection[Value], shared: Collection[Value]) -> dict[Value, Value]:
    """The same 16-bit steps in float32, from the nearest values that both profiles have."""

    def operands(value: Value) -> Sequence[Value]:
        return value.node.inputs if value not in shared and _can_widen(value.node) else ()

    wide: dict[Value, Value] = {}
    for value in postorder(values, operands):
        if value not in wide and (inputs := operands(value)):
            widened = [wide.get(each) or widen(each) for each in inputs]
            wide.update(zip(value.node.outputs, on_inputs(value.node, widened)))
    return wide


def _can_widen(step: Node) -> bool:
    op, dtypes = step.op, {each.dtype for each in (*step.inputs, *step.outputs)}
    if len(dtypes) > 1 or not dtypes.pop().is_half or "dtype" in step.attrs:
        return False
    if isinstance(op, Composite):
        # The gradient of a body keeps the dtypes that it was derived for.
        is_derived = op.body.__module__ == backward.__name__
        return not (is_derived or None in step.arguments or any(map(is_version, step.outputs)))
    return isinstance(op, Elementwise | View | Concat) or op in (CONTIGUOUS, RESHAPE)
