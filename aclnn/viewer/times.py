"""The times of a plan's launches, as text."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import median

from aclnn.planner.plan import Launch, PlanRecord
from aclnn.viewer.costs import Cost, lines_of, operator_of, source_of, sums, typical
from aclnn.viewer.listing import Listing, checked_full
from aclnn.viewer.plans import Times
from aclnn.viewer.text import aligned, printable
from aclnn.viewer.units import bytes_text

_MAX_NAMED_STEPS = 6
_MAX_QUOTED = 60  # characters of a source line


def times_text(
    plan: PlanRecord, summary: str, times: Times, best: Sequence[float], full: bool
) -> str:
    listing = Listing(plan, checked_full(full))
    if not plan.launches:
        return printable([summary])
    lines = [summary, *_launches(listing, times.costs, best)]
    if listing.is_composed:
        lines += "", *totals_text(times.costs, "source line", lines_of, quoted_line)
    if len(plan.launches) > 1:
        lines += "", *totals_text(times.costs, "operator", operator_of, operator_of)
    return printable([*lines, "", times.method])


def _launches(listing: Listing, costs: Sequence[Cost], best: Sequence[float]) -> Iterator[str]:
    """A row that stands for several launches has their median time, and the share of them all."""
    shown = {id(cost.launch): stand_in for cost, stand_in in zip(costs, listing.stand_ins)}
    rows = [
        ["launch", "count", "median us", "best us", "share", "moved", "GB/s", "reaches", "steps"]
    ]
    for group in sorted(sums(costs, lambda each: shown[id(each)]), key=lambda x: x.costs[0].number):
        launch, seconds = group.costs[0].launch, median(each.amount for each in group.costs)
        origin = launch.origin
        rows.append(
            [
                str(group.costs[0].number),
                f"{len(group.costs)} x",
                f"{seconds * 1e6:,.1f}",
                f"{min(best[each.number] for each in group.costs) * 1e6:,.1f}",
                f"{group.share:.0%}",
                bytes_text(launch.bytes_moved),
                f"{launch.bytes_moved / (seconds or math.nan) / 1e9:,.2f}",
                str(typical(group).utilization or "-"),
                f"{origin.name}  {origin.source}" if origin else steps_named(launch),
            ]
        )
    if listing.is_composed:
        rows[0][-1] = "main step"
    return aligned(rows if listing.folds else [[first, *rest] for first, _, *rest in rows])


def totals_text(
    costs: Sequence[Cost],
    title: str,
    key: Callable[[Launch], Hashable],
    name: Callable[[Launch], str],
) -> Iterator[str]:
    rows = [
        (f"{seconds * 1e6:,.1f}", f"{share:.0%}", str(len(group)), name(group[0].launch))
        for group, seconds, share in sums(costs, key)
    ]
    return aligned([("total us", "share", "launches", title), *rows])


def quoted_line(launch: Launch) -> str:
    text = "".join(line.text for line in lines_of(launch)[:1])
    return f"{source_of(launch)}  {text[:_MAX_QUOTED]}{'...' * (len(text) > _MAX_QUOTED)}"


def steps_named(launch: Launch) -> str:
    steps = [step for step in launch.steps if step.op not in ("Contiguous", "ViewCopy")]
    names = [f"{step.op}#{step.index}" for step in steps or launch.steps]
    if len(names) > _MAX_NAMED_STEPS:
        names[_MAX_NAMED_STEPS - 1 :] = [f"and {len(names) - _MAX_NAMED_STEPS + 1} more"]
    return " ".join(names)
