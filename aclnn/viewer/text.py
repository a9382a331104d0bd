"""A plan as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from aclnn.planner.plan import PlanRecord, Step
from aclnn.viewer.listing import Listing, checked_full
from aclnn.viewer.rows import Row, rows_of
from aclnn.viewer.units import bytes_text, counted


def printable(lines: Iterable[str]) -> str:
    """A user's names may hold what a terminal would obey."""

    def escaped(line: str) -> str:
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)

    return "\n".join(line if line.isprintable() else escaped(line) for line in lines)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Every column is set to the right, but the last."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for *cells, last in rows:
        yield "  ".join([*map(str.rjust, cells, widths), last]).rstrip()


def plan_text(plan: PlanRecord, full: bool) -> str:
    listing = Listing(plan, checked_full(full))
    body = _in_full(plan) if listing.is_full or not plan.launches else _by_launch(listing)
    notes = (f"note: {note}" for note in plan.notes)
    head = plan.summary, *([f"card: {plan.card}"] if plan.card else [])
    return printable([*head, *notes, *body, *_buffers(listing), *_omissions(listing)])


def _in_full(plan: PlanRecord) -> Iterator[str]:
    if plan.steps:
        yield "steps"
        yield from (f"{step.index:>4}  {step}{_comment(step)}" for step in plan.steps)
    if plan.launches:
        yield "launches"
    for index, launch in enumerate(plan.launches):
        steps = " ".join(f"{step.op}#{step.index}" for step in launch.steps)
        yield f"{index:>4}  {steps}  ({launch.bytes_moved} bytes moved)"
        if launch.reason and plan.fuse:
            yield f"      separate because {launch.reason}"


def _comment(step: Step) -> str:
    return f"  # {step.origin.source}" if step.origin and step.origin.lines else ""


def _by_launch(listing: Listing) -> Iterator[str]:
    plan, margin, stop = listing.plan, "", 0
    rows: dict[int, list[Row]] = {}
    for row in rows_of(listing):
        rows.setdefault(row.launch, []).append(row)
    for index, launch in enumerate(plan.launches):
        if not listing.shows(index):
            continue
        if fold := listing.folds.get(index):
            yield f"{fold.repeats} x {listing.described(fold)}"
            stop = fold.stop
        margin = "| " * (index < stop)
        what = launch.origin or launch.main_step.op
        yield f"{margin}launch {index}: {what}, {bytes_text(launch.bytes_moved)} moved"
        if launch.reason and plan.fuse:
            yield f"{margin}    separate because {listing.translated(launch.reason)}"
        yield from (f"{margin}    {_row(row, listing)}{_comment(row.step)}" for row in rows[index])


def _row(row: Row, listing: Listing) -> str:
    step, history = row.step, f", {row.history}" if row.earlier is not None else ""
    if row.prepares is not None:
        history = f", only its operands for launch {row.prepares}"
    if not row.is_spelled:
        return f"{step.outputs[0].name} = {step.op}(...){history}"
    attributes = (listing.attribute(*each)[0] for each in step.attrs.items())
    arguments = ", ".join([*(each.name for each in step.inputs), *attributes])
    return f"{', '.join(map(str, step.outputs))} = {step.op}({arguments}){history}"


def _buffers(listing: Listing) -> Iterator[str]:
    if listing.plan.buffers:
        yield "buffers"
    for buffer in listing.plan.buffers:
        first, last = buffer.lifetime
        if listing.shows(first):
            where = f"bytes {buffer.offset} to {buffer.offset + buffer.size}"
            yield f"      {listing.translated(buffer.name)}: {where}, launches {first} to {last}"


def _omissions(listing: Listing) -> Iterator[str]:
    left = ["the repeats"] * bool(listing.folds)
    left += [f"{counted(len(listing.hidden), 'step')} without work"] * bool(listing.hidden)
    if left and listing.plan.launches:
        yield f"Left out: {' and '.join(left)}. to_text(full=True) or --full lists everything."
