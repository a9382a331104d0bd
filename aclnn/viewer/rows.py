"""The order in which a page lists the steps: launch by launch."""

from __future__ import annotations

from typing import NamedTuple

from aclnn.planner.plan import Operand, PlanRecord, Step

# A step with more operands spells them in its first row only. It may be in hundreds of launches.
MAX_REPEATED_OPERANDS = 64


class Origin(NamedTuple):
    """Where an operand is made: a row's number, and a position among its step's outputs."""

    row: int
    output: int


class Row(NamedTuple):
    """A step has a row in each launch that does some of it."""

    number: int
    step: Step
    launch: int
    idle: bool  # no launch does it, so it stands beside the one that it serves
    earlier: int | None  # the last launch before this one that has it too
    origins: tuple[Origin | None, ...]  # of its inputs. None for an argument or a number
    continues: Origin | None  # its earlier row, if that only began the work
    abridged: bool  # its operands are left out

    @property
    def outputs(self) -> tuple[Operand, ...]:
        """Those that it shows."""
        return self.step.outputs[:1] if self.abridged else self.step.outputs

    @property
    def edges(self) -> list[Origin]:
        return [each for each in dict.fromkeys((self.continues, *self.origins)) if each is not None]


def rows_of(plan: PlanRecord) -> list[Row]:
    working = {step.index for launch in plan.launches for step in launch.steps}
    rows: list[Row] = []
    made: dict[str, Origin] = {}
    latest: dict[int, Row] = {}
    read: set[int] = set()
    for launch, indices in enumerate(_steps_by_launch(plan, working)):
        for index in sorted(indices):
            step = plan.steps[index]
            abridged = (
                index in latest and len(step.inputs) + len(step.outputs) > MAX_REPEATED_OPERANDS
            )
            origins = () if abridged else tuple(made.get(operand.name) for operand in step.inputs)
            earlier = continues = None
            if (before := latest.get(index)) is not None:
                earlier = before.launch
                continues = None if before.number in read else Origin(before.number, 0)
            idle = index not in working
            row = Row(len(rows), step, launch, idle, earlier, origins, continues, abridged)
            rows.append(row)
            latest[index] = row
            read.update(edge.row for edge in row.edges)
            # An output may have the name of an input, and no step reads one.
            made.update(
                (operand.name, Origin(row.number, position))
                for position, operand in enumerate(row.outputs)
                if operand.name.startswith("%")
            )
    return rows


def _steps_by_launch(plan: PlanRecord, working: set[int]) -> list[set[int]]:
    """An idle step joins the first launch that needs it, or else the last that it follows."""
    groups = [{step.index for step in launch.steps} for launch in plan.launches] or [set()]
    maker = {operand.name: step.index for step in plan.steps for operand in step.outputs}

    def makers(index: int) -> list[int]:
        found = (maker.get(operand.name, index) for operand in plan.steps[index].inputs)
        return [each for each in found if each < index]

    last_launch: dict[int, int] = {}
    for launch, group in enumerate(groups):
        pending = list(group)
        while pending:
            index = pending.pop()
            unseen = () if index in last_launch else makers(index)
            last_launch[index] = launch
            idle = {each for each in unseen if not (each in working or each in last_launch)}
            pending += idle - group
            group |= idle
    for step in plan.steps:
        if step.index not in last_launch:
            launch = max((last_launch[each] for each in makers(step.index)), default=0)
            last_launch[step.index] = launch
            groups[launch].add(step.index)
    return groups
