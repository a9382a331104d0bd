"""The plan of a run of steps that a larger plan may use many times, with other buffers."""

from __future__ import annotations

from aclnn.kernels.target import Target
from aclnn.l0ops.graph import INPUT
from aclnn.l0ops.movement import CONTIGUOUS
from aclnn.lru import cached_attribute
from aclnn.planner.description import Description
from aclnn.planner.pipeline import lower_request
from aclnn.planner.request import Request
from aclnn.planner.workspace import addressed, find_needs


class Segment:
    """Its temporaries are not placed, so each is a slot of its own to the kernels."""

    def __init__(self, request: Request, target: Target) -> None:
        self.request = request
        self.graph, self._program, self._effects, self.launches = lower_request(request, target)
        self.needs = find_needs(self._program, self.launches, target)
        self.nests = addressed(self.launches, self.needs, {})
        self.kernels = [target.schedule(each, request.misaligned) for each in self.nests]
        homes, kept = self.needs.homes, self._program.kept
        self.kept = [each._replace(number=homes.get(each.number, each.number)) for each in kept]

        slots = {value: slot for slot, value in enumerate(request.inputs)}
        reading = {
            index: slots[step.inputs[0]]
            for index, step in enumerate(self.graph.steps)
            if step.op is CONTIGUOUS and step.inputs[0].node.op is INPUT
        }
        groups = (group.steps for launch in self.launches for group in launch)
        copying = {step for steps in groups if steps <= reading.keys() for step in steps}
        # The steps that only mark an input as the caller's, each with its slot.
        self.entries = {step: slot for step, slot in reading.items() if step not in copying}

    @cached_attribute
    def description(self) -> Description:
        return Description(self.graph, self._program, self._effects)
