"""One plan from segments that run one after another, and whose temporaries share a workspace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from aclnn.kernels.ir.loops import STATUS, Check
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.target import Target
from aclnn.planner.linked_description import Instance, describe_instances
from aclnn.planner.plan import PlanRecord
from aclnn.planner.segments import Segment
from aclnn.planner.workspace import allocate


class Linker:
    """Its buffers are numbered as a loop program's are."""

    def __init__(self, names: Sequence[str]) -> None:
        self.slot_names = (*names, "workspace")
        self.instances: list[Instance] = []
        self.sizes: dict[int, int] = {}
        self.lifetimes: dict[int, tuple[int, int]] = {}
        self._temporaries = itertools.count(len(self.slot_names))
        self._launches = self._steps = self._checks = 0

    def add(
        self,
        segment: Segment,
        given: Sequence[int],
        identities: Mapping[int, int],
        bits: Mapping[int, int],
        in_full: Callable[[], Segment],
        calls: Sequence[int],
    ) -> list[int]:
        """Returns the buffer of each value that the segment keeps. `Instance` has the rest."""
        buffers, lifetimes = dict(enumerate(given)), self.lifetimes
        for own, size in segment.needs.sizes.items():
            buffers[own] = next(self._temporaries)
            self.sizes[buffers[own]] = size
        for own, (first, last) in segment.needs.lifetimes.items():
            if (buffer := buffers.get(own)) in self.sizes:
                born = lifetimes.get(buffer, (self._launches + first,))[0]
                lifetimes[buffer] = born, self._launches + last

        # What an earlier segment has kept is not the caller's tensor, so no step takes it in.
        hidden = {step for step, slot in segment.entries.items() if given[slot] in self.sizes}
        shown = (step for step in range(len(segment.graph.steps)) if step not in hidden)
        steps = dict(zip(shown, itertools.count(self._steps)))
        checks = {
            each: _renumbered(each, self._checks + each.number, steps[each.step])
            for each in segment.graph.checks.values()
        }
        relocation = Relocation({STATUS: (STATUS, self._checks)}, identities, bits, checks)
        self.instances.append(Instance(segment, buffers, steps, relocation, in_full, calls))
        self._launches += len(segment.launches)
        self._steps += len(steps)
        self._checks += len(checks)
        return [buffers[each.number] for each in segment.kept]


def _renumbered(check: Check, number: int, step: int) -> Check:
    return Check(number, step, f"{check.detail.removesuffix(str(check.step))}{step}")


class LinkedPlan:
    """An `Outline`. The rest of the plan is made from the same kernels, if someone reads it."""

    def __init__(self, linker: Linker, target: Target) -> None:
        first = self._request = linker.instances[0].segment.request
        self.operator, self.platform, self.device = first.operator, first.platform, first.device
        self.slot_names = linker.slot_names
        self.card = target.card
        self.workspace_size, self._allocations = allocate(
            linker.sizes, linker.lifetimes, target.alignment
        )
        workspace = len(self.slot_names) - 1
        places = {slot: (slot, 0) for slot in range(workspace)}
        places.update((key, (workspace, each.offset)) for key, each in self._allocations.items())
        self._instances = []
        for instance in linker.instances:
            buffers = {own: places[buffer] for own, buffer in instance.buffers.items()}
            buffers.update(instance.relocation.buffers)
            relocation = instance.relocation._replace(buffers=buffers)
            self._instances.append(instance._replace(relocation=relocation))
        self.kernels = [
            kernel.relocated(each.relocation)
            for each in self._instances
            for kernel in each.segment.kernels
        ]

    def record(self) -> PlanRecord:
        segments = dict.fromkeys(each.segment for each in self._instances)
        notes = dict.fromkeys(note for each in segments for note in each.graph.notes)
        return PlanRecord(
            self.operator,
            self.platform,
            self.device,
            self._request.fuse,
            self.workspace_size,
            tuple(notes),
            *describe_instances(self._instances, self.kernels, self._allocations, self.slot_names),
            card=self.card,
        )

    def __repr__(self) -> str:
        return repr(self.record())
