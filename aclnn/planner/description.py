"""The parts of a plan that are for its reader: its steps, its buffers, and its reasons."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from aclnn.l0ops.graph import Leaf, Node, Value
from aclnn.planner.effects import Effects
from aclnn.planner.graph import Graph
from aclnn.planner.packing import Launches
from aclnn.planner.plan import Buffer, Operand, Step
from aclnn.planner.program import COPIES, Group, LoopProgram
from aclnn.planner.workspace import Allocation


class Description:
    def __init__(self, graph: Graph, program: LoopProgram, effects: Effects) -> None:
        self.steps, self._names = _describe_steps(graph.steps)
        self._tensors = dict(enumerate(graph.inputs))
        self._tensors.update((slot, value) for value, slot in graph.outputs.items())
        self._program = program
        self._effects = effects

    def steps_of(self, launch: Sequence[Group]) -> tuple[Step, ...]:
        indices = {index for group in launch for index in group.steps}
        return tuple(self.steps[index] for index in sorted(indices))

    def buffers(self, allocations: Mapping[int, Allocation]) -> tuple[Buffer, ...]:
        return tuple(
            Buffer(self.buffer_name(buffer), *each) for buffer, each in allocations.items()
        )

    def reasons(self, launches: Launches) -> list[str]:
        """Why each launch is not part of the one before."""
        pairs = itertools.pairwise(launches)
        return ["", *(self._boundary(previous, launch[0]) for previous, launch in pairs)]

    def name_of(self, result: Value) -> str:
        return self._names[result]

    def buffer_name(self, buffer: int) -> str:
        if buffer in self._tensors:
            return self._tensors[buffer].label
        temporary = self._program.temporaries.get(buffer)
        if temporary is None:
            return "the library's scratch"
        if temporary.home is not None:
            return self.buffer_name(temporary.home)
        name = temporary.origin and self._names.get(temporary.origin)
        return name or f"a temporary of {self.steps[temporary.step].op}"

    def _boundary(self, previous: Sequence[Group], group: Group) -> str:
        if previous[0].family == COPIES:
            return "an input that overlaps an output is copied first"
        if previous[0].family != group.family:
            return "fuse=False gives each step its own launch"
        awaited = group.reads & {buffer for each in previous for buffer in each.writes}
        if group.is_library or (previous[0].is_library and not awaited):
            return "a library does the matrix product"
        if awaited:
            buffer = min(awaited)
            temporary = self._program.temporaries.get(buffer)
            stored = temporary.reason if temporary else "part of it is written"
            obstacle = self._program.refusals.get(buffer, "it is written in too many parts")
            return f"it reads {self.buffer_name(buffer)} ({stored}), and {obstacle}"
        if overwritten := self._effects.overwritten(previous, group):
            return (
                f"it overwrites {self.buffer_name(min(overwritten))}, which the launch before reads"
            )
        return "the launch before is full"


def _describe_steps(nodes: Sequence[Node]) -> tuple[tuple[Step, ...], Mapping[Value, str]]:
    names: dict[Value, str] = {}

    def operand(value: Value) -> Operand:
        if "value" in value.node.attrs and isinstance(value.node.op, Leaf):
            number = value.node.attrs["value"]
            return Operand(repr(number), value.shape, value.dtype, number)
        return Operand(names.setdefault(value, value.label), value.shape, value.dtype)

    steps = []
    for index, node in enumerate(nodes):
        for position, value in enumerate(node.outputs):
            suffix = f".{position}" if len(node.outputs) > 1 else ""
            names[value] = value.label if node.op.name == "ViewCopy" else f"%{index}{suffix}"
        inputs, outputs = tuple(map(operand, node.inputs)), tuple(map(operand, node.outputs))
        steps.append(
            Step(index, node.op.name, inputs, outputs, MappingProxyType(node.attrs), node.call)
        )
    return tuple(steps), names
