"""The order in which a page lists the steps: launch by launch."""

from __future__ import annotations

from typing import NamedTuple

from aclnn.planner.plan import Launch, Operand, PlanRecord, Step
from aclnn.viewer.folding import working_steps
from aclnn.viewer.listing import Listing

# A step with more operands spells them in its first row only. It may be in hundreds of launches.
MAX_REPEATED_OPERANDS = 64


class Maker(NamedTuple):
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
    makers: tuple[Maker | None, ...]  # of its inputs. None for an argument or a number
    continues: Maker | None  # its earlier row, if that only began the work
    abridged: bool  # its operands are left out
    is_spelled: bool  # with its attributes: in its first row, and where a product is done
    prepares: int | None  # the later launch that does this product, whose operands it only lays out

    @property
    def outputs(self) -> tuple[Operand, ...]:
        """Those that it shows."""
        return self.step.outputs[:1] if self.abridged else self.step.outputs

    @property
    def history(self) -> str:
        """Of one that has an `earlier` launch."""
        return f"{'begun' if self.continues else 'also'} in launch {self.earlier}"

    @property
    def edges(self) -> list[Maker]:
        return [each for each in dict.fromkeys((self.continues, *self.makers)) if each is not None]


def rows_of(listing: Listing) -> list[Row]:
    plan = listing.plan
    working = {step.index for launch in plan.launches for step in launch.steps}
    rows: list[Row] = []
    made: dict[str, Maker] = {}
    latest: dict[int, Row] = {}
    read: set[int] = set()
    drawn: dict[tuple[int, int], Row] = {}  # by launch and step

    # By step. A plan in full makes no such remarks.
    products = {
        launch.main_step.index: number
        for number, launch in enumerate(() if listing.is_full else plan.launches)
        if launch.operations
    }

    def note(step: Step, row: Row) -> None:
        latest[step.index] = row
        # An output may have the name of an input, and no step reads one.
        made.update(
            (operand.name, Maker(row.number, position))
            for position, operand in enumerate(step.outputs[: len(row.outputs)])
            if operand.is_intermediate
        )

    for launch, indices in enumerate(steps_by_launch(plan)):
        if plan.launches and not listing.shows(launch):
            # What a repeat makes comes from the rows that stand for it.
            shown = listing.stand_ins[launch]
            for own, other in zip(*(working_steps(plan.launches[n]) for n in (launch, shown))):
                note(own, drawn[shown, other.index])
            continue
        for index in sorted(indices - listing.hidden):
            step = listing.step(index)
            abridged = (
                index in latest and len(step.inputs) + len(step.outputs) > MAX_REPEATED_OPERANDS
            )
            makers = () if abridged else tuple(made.get(operand.name) for operand in step.inputs)
            earlier = continues = None
            if (before := latest.get(index)) is not None:
                earlier = before.launch
                continues = None if before.number in read else Maker(before.number, 0)
            idle = index not in working
            is_spelled = earlier is None or (
                not abridged and _is_product(plan.launches[launch], index)
            )
            prepares = None
            if products.get(index, 0) > launch and not _is_product(plan.launches[launch], index):
                prepares, is_spelled = listing.stand_ins[products[index]], False
            row = Row(
                len(rows),
                step,
                launch,
                idle,
                earlier,
                makers,
                continues,
                abridged,
                is_spelled,
                prepares,
            )
            rows.append(row)
            drawn[launch, index] = row
            read.update(edge.row for edge in row.edges)
            note(step, row)
    return rows


def _is_product(launch: Launch, step: int) -> bool:
    return launch.main_step.index == step and launch.operations != 0


def steps_by_launch(plan: PlanRecord) -> list[set[int]]:
    """An idle step joins the first launch that needs it, or else the last that it follows."""
    working = {step.index for launch in plan.launches for step in launch.steps}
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
