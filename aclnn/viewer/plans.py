"""A plan as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from aclnn.errors import brief, invalid
from aclnn.planner.plan import PlanRecord
from aclnn.viewer.charts import cost_chart, workspace_chart
from aclnn.viewer.costs import Cost
from aclnn.viewer.document import document, frame
from aclnn.viewer.graph import Graph, Sources
from aclnn.viewer.listing import Listing, checked_full
from aclnn.viewer.markup import Content, Markup, joined, tag
from aclnn.viewer.tables import Tables
from aclnn.viewer.units import bytes_text, counted, seconds_text

# A notebook shows a plan unasked, and saves what it shows.
NOTEBOOK_STEPS = 2000
NOTEBOOK_SOURCE = 200_000  # characters
_OPEN_NOTES = 5
LAUNCH = "A launch is one kernel, and all its time counts for its costliest step."


class Times(NamedTuple):
    """What `aclnn.profile` measured."""

    seconds: float  # of a whole run
    costs: Sequence[Cost]  # of the launches
    method: str


class Side:
    """One plan of a page. `prefix` keeps its anchors apart from the others'."""

    def __init__(self, plan: PlanRecord, prefix: str, full: bool, times: Times | None) -> None:
        self.plan, self.prefix, self.times = plan, prefix, times
        self.listing = Listing(plan, full)
        traffic = (Cost(each, each.bytes_moved, n) for n, each in enumerate(plan.launches))
        self.costs = [
            cost._replace(anchor=f"{prefix}launch{shown}")
            for cost, shown in zip(times.costs if times else traffic, self.listing.stand_ins)
        ]
        self.tables = Tables(self.costs, timed=times is not None)

    def graph(self, sources: Sources) -> Content:
        return Graph(self.listing, self.prefix, sources, self.costs if self.times else ()).draw()


def plan_page(
    plan: PlanRecord, beside: PlanRecord | None, full: bool, times: Times | None = None
) -> str:
    if beside is not None and not isinstance(beside, PlanRecord):
        raise invalid("beside", "must be None or a plan, such as `executor.plan`", brief(beside))
    sides = [Side(plan, "a-", checked_full(full), times)]
    return _document(
        sides if beside is None else [*sides, Side(beside, "b-", full, None)], math.inf
    )


def for_notebook(plan: PlanRecord, times: Times | None = None) -> str:
    side = Side(plan, "a-", False, times)
    shown = (launch for n, launch in enumerate(plan.launches) if side.listing.shows(n))
    count = sum(len(each.steps) for each in shown) if side.listing.folds else len(plan.steps)
    if count > NOTEBOOK_STEPS:
        return tag("p", f"{plan!r} is too long to draw here. Write to_html() to a file.")
    height = min(720, 400 + 170 * bool(plan.buffers or times) + 24 * count)
    return frame(_document([side], NOTEBOOK_SOURCE, framed=True), "Plan", height)


def _document(sides: Sequence[Side], source_budget: float, *, framed: bool = False) -> str:
    plans, timed = [each.plan for each in sides], sides[0].times is not None

    def section(title: Content, draw: Callable[[Side], Content]) -> Markup:
        columns = [
            tag("div", tag("h3", title, _whose(each.plan, plans)) if title else None, draw(each))
            for each in sides
        ]
        return tag("section", columns)

    def chart(side: Side) -> Content:
        hue = side.tables.hue if has_tables else lambda _: ""
        return cost_chart(side.costs, plans, hue, timed=timed)

    operators = " and ".join(dict.fromkeys(plan.operator for plan in plans))
    platforms = " and ".join(dict.fromkeys(plan.platform for plan in plans))
    has_lines = all(each.listing.is_composed and len(each.costs) > 1 for each in sides)
    has_tables = has_lines or (timed and bool(sides[0].costs))
    what = "Time" if timed else "Bytes moved"
    parts: list[tuple[str, Callable[[Side], Content], bool]] = [
        ("", lambda side: _summary(side, plans), True),
        (f"{what} by launch" if has_tables else what, chart, True),
        ("The costliest launches", lambda side: side.tables.by_launch(), timed and has_tables),
        (f"{what} by source line", lambda side: side.tables.by_line(), has_lines),
        (f"{what} by operator", lambda side: side.tables.by_operator(), has_tables),
        ("Workspace", lambda side: workspace_chart(side.listing, side.prefix, plans), True),
        ("Steps", lambda side: side.graph(Sources(source_budget)), True),
    ]
    body = [tag("h1", operators), [section(title, draw) for title, draw, shown in parts if shown]]
    element = tag(f"body.{'pair' * (len(plans) > 1)}", body)
    return document(f"{operators} on {platforms}", "plans.css", element, framed=framed)


def _whose(plan: PlanRecord, plans: Sequence[PlanRecord]) -> Content:
    """Far down a page, or where a narrow window stacks the columns, each says whose it is."""
    return tag("small", f"{plan.platform}, {_setting(plan)}") if len(plans) > 1 else None


def _setting(plan: PlanRecord) -> str:
    return f"{plan.device}, {'fused' if plan.fuse else 'not fused'}"


def figures(items: Iterable[tuple[str, str, str | None]]) -> Markup:
    """Each is a value, its name, and what hovering shows."""
    boxes = [tag("div", tag("b", value), name, title=exact) for value, name, exact in items]
    return tag("div.figures", boxes)


def _summary(side: Side, plans: Sequence[PlanRecord]) -> Content:
    plan = side.plan
    moved = sum(launch.bytes_moved for launch in plan.launches)
    items = [
        (f"{len(plan.steps):,}", "step" if len(plan.steps) == 1 else "steps", None),
        (f"{len(plan.launches):,}", "launch" if len(plan.launches) == 1 else "launches", None),
        (bytes_text(moved), "moved", counted(moved, "byte")),
        (bytes_text(plan.workspace_size), "workspace", counted(plan.workspace_size, "byte")),
    ]
    if plan.host_steps:
        items.insert(1, (f"{len(plan.host_steps):,}", "on the host", None))
    if side.times:
        items.insert(0, (seconds_text(side.times.seconds), "a run", None))
    named = any(each.operator != plan.operator for each in plans)
    return [
        tag("h2", f"{plan.operator} on " * named, plan.platform, tag("small", _setting(plan))),
        figures(items),
        tag("p.quiet", LAUNCH, " ", side.times.method) if side.times else None,
        [_difference(plan, other) for other in plans if other is not plan],
        notes_of(plan),
    ]


def notes_of(plan: PlanRecord) -> Content:
    """Why a step stays on the host is said beside that step."""
    beside_steps = {f"{plan.steps[index].op}#{index}" for index in plan.host_steps or ()}
    notes = [
        tag("p.note", note) for note in plan.notes if note.partition(" ")[0] not in beside_steps
    ]
    if len(notes) <= _OPEN_NOTES:
        return notes
    return tag("details", tag("summary", tag("span.more", f"{len(notes):,} notes")), notes)


def _difference(plan: PlanRecord, other: PlanRecord) -> Content:
    extra = Counter(step.op for step in plan.steps) - Counter(step.op for step in other.steps)
    if not extra:
        return None
    ops = [[f"{count} " * (count > 1), tag("b", op)] for op, count in extra.items()]
    return tag("p.difference", "Steps that the other plan lacks: ", joined(", ", ops))
