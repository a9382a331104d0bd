"""The steps, launches and buffers of a linked plan, from those of its segments."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve

from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.target import Kernel
from aclnn.l0ops.updates import first_version
from aclnn.planner.plan import Buffer, Launch, Operand, Step
from aclnn.planner.program import main_step
from aclnn.planner.segments import Segment
from aclnn.planner.workspace import Allocation

SEGMENT_START = "a segment starts here, so that repeated layers are planned once"
# In a segment's own words, a tensor of its call or a step's result.
_NAME = re.compile(r"\$\d+|%\d+(?:\.\d+)?")


def slot_label(slot: int) -> str:
    """What a segment's request must call its tensors."""
    return f"${slot}"


class Instance(NamedTuple):
    """One use of a segment."""

    segment: Segment
    buffers: Mapping[int, int]  # the plan's, by the segment's
    steps: Mapping[int, int]  # likewise, of those that the plan shows
    relocation: Relocation
    in_full: Callable[[], Segment]  # the same segment, with this use's numbers in its steps
    calls: Sequence[int]  # the places in the whole recording of the segment's own


def describe_instances(
    instances: Sequence[Instance],
    kernels: Sequence[Kernel],
    allocations: Mapping[int, Allocation],
    slot_names: tuple[str, ...],
) -> tuple[tuple[Step, ...], tuple[Launch, ...], tuple[Buffer, ...]]:
    steps: list[Step] = []
    launches: list[Launch] = []
    buffer_names = dict(enumerate(slot_names))
    latest = dict(buffer_names)  # by buffer, the name of the value that it holds by now
    for instance in instances:
        segment, buffers, numbers, relocation, _, _ = instance
        description, slots = segment.description, range(len(segment.request.layouts))
        names = _add_steps(instance, steps, {slot_label(n): latest[buffers[n]] for n in slots})
        for value, kept in zip(segment.request.kept, segment.kept):
            latest[buffers[kept.number]] = names[description.name_of(value)]
        for version in segment.request.updates:
            slot = segment.request.inputs.index(first_version(version))
            latest[buffers[slot]] = names[description.name_of(version)]

        names.update((slot_label(slot), buffer_names[buffers[slot]]) for slot in slots)
        for own in segment.needs.sizes:
            buffer_names[buffers[own]] = _translated(description.buffer_name(own), names)
        reasons = description.reasons(segment.launches)
        for groups, nests, reason in zip(segment.launches, segment.nests, reasons):
            done = (each.index for each in description.steps_of(groups))
            launches.append(
                Launch(
                    steps=tuple(steps[numbers[each]] for each in done if each in numbers),
                    bytes_moved=sum(nest.bytes_moved for nest in nests),
                    reason=_translated(reason, names) or SEGMENT_START * bool(launches),
                    kernel=kernels[len(launches)],
                    nests=tuple(map(relocation.of_nest, nests)),
                    slot_names=slot_names,
                    main=numbers.get(main_step(groups)),
                )
            )
    described = (Buffer(buffer_names[buffer], *each) for buffer, each in allocations.items())
    return tuple(steps), tuple(launches), tuple(described)


def _add_steps(instance: Instance, steps: list[Step], given: Mapping[str, str]) -> dict[str, str]:
    """Returns the plan's name for each of the segment's, from those of its tensors."""
    names = dict(given)

    def renamed(operands: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(evolve(each, name=names.get(each.name, each.name)) for each in operands)

    for step in instance.in_full().description.steps:
        index = instance.steps.get(step.index)
        if index is None:
            names[step.outputs[0].name] = names[step.inputs[0].name]
            continue
        for name in (each.name for each in step.outputs):
            names.setdefault(name, name.replace(f"%{step.index}", f"%{index}"))
        call = step.call and step.call._replace(place=instance.calls[step.call.place])
        inputs, outputs = renamed(step.inputs), renamed(step.outputs)
        steps.append(Step(index, step.op, inputs, outputs, step.attrs, call))
    return names


def _translated(text: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda found: names[found[0]], text)
