"""What `aclnn.explain` found, as one HTML page."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from aclnn.planner.plan import PlanRecord
from aclnn.viewer.charts import cost_chart
from aclnn.viewer.costs import Cost
from aclnn.viewer.document import document, frame
from aclnn.viewer.graph import Sources
from aclnn.viewer.listing import checked_full
from aclnn.viewer.markup import Content, tag
from aclnn.viewer.plans import (
    LAUNCH,
    NOTEBOOK_SOURCE,
    NOTEBOOK_STEPS,
    Side,
    Times,
    figures,
    notes_of,
)
from aclnn.viewer.tables import Tables, table
from aclnn.viewer.units import bytes_text, counted, seconds_text


class Run(NamedTuple):
    """One region at one place in the model."""

    graph: str
    plan: PlanRecord
    times: Times | None


class Left(NamedTuple):
    """An op that stays in PyTorch."""

    op: str
    reason: str
    source: str
    calls: int
    seconds: float | None


class Model(NamedTuple):
    name: str
    platform: str
    runs: Sequence[Run]
    left: Sequence[Left]
    breaks: Sequence[str]
    method: str  # of the timing, or empty if there was none


def model_page(model: Model, full: bool) -> str:
    return _document(model, *_alike(model.runs, checked_full(full)), math.inf, framed=False)


def for_notebook(model: Model) -> str:
    groups, costs = _alike(model.runs, full=False)
    if sum(len(sides[0].plan.steps) for _, sides in groups) > 2 * NOTEBOOK_STEPS:
        return tag("p", f"{model.name} is too long to draw here. Write to_html() to a file.")
    return frame(_document(model, groups, costs, NOTEBOOK_SOURCE, framed=True), "Explanation", 720)


# A graph's name, and the places at which it has the same launches from the same lines.
_Group = tuple[str, list[Side]]


def _alike(runs: Sequence[Run], full: bool) -> tuple[list[_Group], list[Cost]]:
    """With the launches in order, each of which links to its group's first place."""
    costs: list[Cost] = []
    groups: dict[Hashable, _Group] = {}
    for number, (graph, plan, times) in enumerate(runs):
        side = Side(plan, f"r{number}-", full, times)
        key = number if full else (graph, *side.listing.kinds)
        _, sides = groups.setdefault(key, (graph, []))
        sides.append(side)
        costs += (x._replace(anchor=y.anchor) for x, y in zip(side.costs, sides[0].costs))
    return list(groups.values()), costs


def _document(
    model: Model, groups: Sequence[_Group], costs: Sequence[Cost], budget: float, *, framed: bool
) -> str:
    timed = bool(model.method)
    tables, sources = Tables(costs, timed=timed), Sources(budget)
    what = "Time" if timed else "Bytes moved"
    has_modules = any(each.launch.origin and each.launch.origin.module for each in costs)
    parts: list[tuple[str, Content]] = [
        (f"{what} by launch", cost_chart(costs, (), tables.hue, timed=timed)),
        ("Left to PyTorch", _left(model.left, timed) if model.left else None),
        ("Graph breaks", [tag("p.note", each) for each in model.breaks]),
        ("The costliest launches", tables.by_launch() if costs and timed else None),
        (f"{what} by module", tables.by_module() if has_modules else None),
        (f"{what} by source line", tables.by_line() if costs else None),
        (f"{what} by operator", tables.by_operator() if costs else None),
        ("Regions", [_region(n, each, sources, len(groups) == 1) for n, each in enumerate(groups)]),
    ]
    body = [
        tag("h1", model.name),
        tag("h2", model.platform, tag("small", "under torch.compile")),
        _summary(model, costs),
        [tag("section", tag("div", tag("h3", title), part)) for title, part in parts if part],
    ]
    title = f"{model.name} on {model.platform}"
    return document(title, "plans.css", tag("body", body), framed=framed)


def _summary(model: Model, costs: Sequence[Cost]) -> Content:
    calls, moved = sum(each.calls for each in model.left), sum(x.launch.bytes_moved for x in costs)
    items: list[tuple[str, str, str | None]] = [
        (f"{len(model.runs):,}", "region" if len(model.runs) == 1 else "regions", None),
        (f"{len(costs):,}", "launch" if len(costs) == 1 else "launches", None),
        (f"{calls:,}", f"op{'s' * (calls != 1)} in PyTorch", None),
    ]
    advice = "A region is a run of ops that aclnn plans as one."
    if not model.method:
        items.insert(2, (bytes_text(moved), "moved", counted(moved, "byte")))
        advice += " A launch is one kernel. For times, call aclnn.explain with timed=True."
        return [figures(items), tag("p.quiet", advice)]
    ours = sum(each.times.seconds for each in model.runs if each.times)
    theirs = sum(each.seconds or 0 for each in model.left)
    items[:0] = [(seconds_text(ours), "in aclnn", None)]
    items += [(seconds_text(theirs), "in PyTorch", None)] * bool(calls)
    shares = " Shares are of the time in aclnn." * bool(calls)
    return [figures(items), tag("p.quiet", advice, " ", LAUNCH, " ", model.method, shares)]


def _left(ops: Sequence[Left], timed: bool) -> Content:
    rows = (
        [
            *["" if each.seconds is None else seconds_text(each.seconds)] * timed,
            f"{each.calls:,}",
            [tag("code", each.op), " ", each.source, tag("small", each.reason)],
        ]
        for each in sorted(ops, key=lambda each: (-(each.seconds or 0), -each.calls))
    )
    return table([*["Time"] * timed, "Calls", "Op, its first line, and why"], rows, 1 + timed)


def _region(number: int, group: _Group, sources: Sources, is_open: bool) -> Content:
    graph, sides = group
    first = sides[0]
    origins = (launch.origin for launch in first.plan.launches)
    modules = list(dict.fromkeys(x.module or x.source for x in origins if x))
    seconds = sum(each.times.seconds for each in sides if each.times)
    summary = [
        tag("b", f"Region {number}"),
        tag("b.repeats", f"{len(sides)} \N{MULTIPLICATION SIGN}") if len(sides) > 1 else None,
        tag("span", graph),
        tag("span", counted(len(first.costs), "launch", "launches")),
        tag("span.time", seconds_text(seconds)) if first.times else None,
        tag("span", " to ".join(dict.fromkeys([*modules[:1], *modules[-1:]]))),
        tag("span.more", "steps"),
    ]
    shown = tag("p.quiet", "The first of these places is shown.") if len(sides) > 1 else None
    inside = shown, notes_of(first.plan), first.graph(sources)
    return tag("details.region", tag("summary", summary), inside, open="" if is_open else None)
