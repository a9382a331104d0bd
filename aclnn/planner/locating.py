"""A cached plan, with the lines of the one function that asked for it this time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from attrs import evolve

from aclnn.l0ops.calls import CallNumber
from aclnn.planner.origins import Origin
from aclnn.planner.plan import PlanRecord, Step

Record = TypeVar("Record", bound=PlanRecord)


def origin_of(call: CallNumber, origins: Sequence[Origin]) -> Origin:
    origin = origins[call.place]
    return origin._replace(is_gradient=True) if call.is_gradient else origin


def located(plan: Record, origins: Sequence[Origin]) -> Record:
    """`origins` has one for each call of the recording."""
    unchanged = Origin("copy", plan.operator, ())  # an argument that is returned as it came
    steps = tuple(
        evolve(step, origin=origin_of(call, origins) if call else unchanged)
        for step, call in zip(plan.steps, _calls_of(plan.steps))
    )
    launches = tuple(
        evolve(launch, steps=tuple(steps[each.index] for each in launch.steps))
        for launch in plan.launches
    )
    return evolve(plan, steps=steps, launches=launches)


def _calls_of(steps: Sequence[Step]) -> list[CallNumber | None]:
    """No call makes the steps that take in arguments and deliver results.

    Each belongs with the first step that reads it, or else with the one that it reads.
    """
    calls = [step.call for step in steps]
    first_reader: dict[str, CallNumber] = {}
    for step in reversed(steps):
        readers = (first_reader.get(each.name) for each in step.outputs if each.is_intermediate)
        if call := step.call or next(filter(None, readers), None):
            calls[step.index] = call
            first_reader.update((each.name, call) for each in step.inputs)
    maker: dict[str, CallNumber | None] = {}
    for step in steps:
        makers = (maker.get(each.name) for each in step.inputs)
        calls[step.index] = calls[step.index] or next(filter(None, makers), None)
        maker.update((each.name, calls[step.index]) for each in step.outputs)
    return calls
