"""Keeping writes in place in the program's order.

A value is computed where it is used, which may be after a write to what it reads. Storing those
values first makes the order of the steps a valid order of the nests. So no circle of dependences
arises, and no tensor that is written is ever copied. Fusion then removes the stores that it can.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from aclnn.l0ops.graph import Concat, Leaf, Value
from aclnn.l0ops.updates import PRIVATE, Part, Update
from aclnn.layout import Layout, Shape, is_dense, view_strides
from aclnn.planner.graph import Graph


def stored_versions(graph: Graph) -> dict[Value, str]:
    """Those that need a buffer, each after the one that it overwrites."""
    stored: dict[Value, str] = {}
    for value in graph.values:
        if isinstance(value.node.op, Update):
            if (base := value.node.inputs[0]).node.op is PRIVATE:
                stored[base] = "part of it is written"
            stored[value] = "it is written in place"
    return stored


class InOutput(NamedTuple):
    """Where all the versions of a tensor lie, if its last one is a result."""

    slot: int
    strides: Shape
    aliases: Sequence[Value]  # from that result down to the version


def versions_in_outputs(
    graph: Graph, layouts: Sequence[Layout], stored: Collection[Value]
) -> dict[Value, InOutput]:
    """By the last version. Such a tensor is built in its output, and so is not copied there."""
    overwritten = {each.node.inputs[0] for each in stored if isinstance(each.node.op, Update)}
    found: dict[Value, InOutput] = {}
    for value, slot in graph.outputs.items() if overwritten else ():
        aliases, own = [], layouts[slot]
        while value not in stored and value.aliased is not None:
            aliases.append(value)
            value = value.aliased
        if not isinstance(value.node.op, Update) or value in overwritten:
            continue
        strides = view_strides(own.shape, own.strides, value.shape)
        if strides is not None and _can_lie_at(value, strides):
            found.setdefault(value, InOutput(slot, strides, aliases))
    return found


def _can_lie_at(version: Value, strides: Shape) -> bool:
    """Only a dense tensor can take every write through a reshape."""
    is_free = is_dense(version.shape, strides)
    while isinstance(version.node.op, Update):
        if not (is_free or version.node.attrs["part"] == Part.whole(version.shape)):
            return False
        version = version.node.inputs[0]
    return version.node.op is PRIVATE


def store_before_writes(
    graph: Graph, step_of: Mapping[Value, int], stored: dict[Value, str]
) -> None:
    updates = [value for value in graph.values if isinstance(value.node.op, Update)]
    # The steps that serve only a check are listed last, wherever they were made.
    times = [step.serial for step in graph.steps]
    overwritten = {value.node.inputs[0]: times[step_of[value]] for value in updates}
    assert len(overwritten) == len(updates), "a version is overwritten twice"
    # For each value, the time of the first write to something that computing it would read.
    deadlines: dict[Value, float] = {}
    for value in graph.values if updates else ():
        is_update = isinstance(value.node.op, Update)
        operands = value.node.inputs[is_update:]
        for operand in operands:
            late = deadlines[operand] < times[step_of[value]] + is_update
            # A check is placed last, and finds no place if it reads several buffers.
            late |= value in graph.checks and deadlines[operand] < math.inf
            if late and not (value in graph.checks and _shows(operand, overwritten)):
                assert operand not in overwritten, "a version is read after it is overwritten"
                for each in _pieces(operand, stored, overwritten) if is_update else [operand]:
                    stored.setdefault(each, "what it reads is overwritten")
                    deadlines[each] = math.inf
                deadlines[operand] = math.inf
        if value in stored or value in overwritten:
            deadlines[value] = overwritten.get(value, math.inf)
        else:
            deadlines[value] = min((deadlines[each] for each in operands), default=math.inf)


def _pieces(
    source: Value, stored: Mapping[Value, str], versions: Mapping[Value, int]
) -> Sequence[Value]:
    """What to store of a write's source. Fusion can remove a concatenation's pieces, but not it."""
    value = source
    while value not in stored and value not in versions and value.aliased is not None:
        value = value.aliased
    if value in stored or not isinstance(value.node.op, Concat):
        return [source]
    pieces = [
        each for each in value.node.inputs if each.size and not isinstance(each.node.op, Leaf)
    ]
    return [source] if any(each in versions for each in value.node.inputs) else pieces


def _shows(value: Value, versions: Mapping[Value, int]) -> bool:
    while value not in versions and value.aliased is not None:
        value = value.aliased
    return value in versions
