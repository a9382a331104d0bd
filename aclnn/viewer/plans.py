"""A plan as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

from aclnn.errors import brief, invalid
from aclnn.planner.plan import PlanRecord
from aclnn.viewer.charts import traffic_chart, workspace_chart
from aclnn.viewer.document import document, frame
from aclnn.viewer.graph import Graph
from aclnn.viewer.markup import Content, Markup, joined, tag
from aclnn.viewer.units import bytes_text, counted

# A notebook shows a plan unasked, and saves what it shows.
NOTEBOOK_STEPS = 2000
NOTEBOOK_SOURCE = 200_000  # characters
_OPEN_NOTES = 5


def plan_page(plan: PlanRecord, beside: PlanRecord | None = None) -> str:
    if beside is not None and not isinstance(beside, PlanRecord):
        raise invalid("beside", "must be None or a plan, such as `executor.plan`", brief(beside))
    return _document([plan] if beside is None else [plan, beside], math.inf)


def for_notebook(plan: PlanRecord) -> str:
    if len(plan.steps) > NOTEBOOK_STEPS:
        return tag("p", f"{plan!r} is too long to draw here. Write plan.to_html() to a file.")
    height = min(720, 400 + 170 * bool(plan.buffers) + 24 * len(plan.steps))
    return frame(_document([plan], NOTEBOOK_SOURCE, framed=True), "Plan", height)


def _document(plans: Sequence[PlanRecord], source_budget: float, *, framed: bool = False) -> str:
    def section(title: Content, draw: Callable[[PlanRecord, str], Content]) -> Markup:
        columns = [
            tag("div", tag("h3", title, _side(plan, plans)) if title else None, draw(plan, prefix))
            for plan, prefix in zip(plans, ("a-", "b-"))
        ]
        return tag("section", columns)

    operators = " and ".join(dict.fromkeys(plan.operator for plan in plans))
    platforms = " and ".join(dict.fromkeys(plan.platform for plan in plans))
    body = [
        tag("h1", operators),
        section(None, lambda plan, _: _summary(plan, plans)),
        section("Bytes moved", lambda plan, prefix: traffic_chart(plan, prefix, plans)),
        section("Workspace", lambda plan, prefix: workspace_chart(plan, prefix, plans)),
        section("Steps", lambda plan, prefix: Graph(plan, prefix, source_budget).draw()),
    ]
    element = tag(f"body.{'pair' * (len(plans) > 1)}", body)
    return document(f"{operators} on {platforms}", "plans.css", element, framed=framed)


def _side(plan: PlanRecord, plans: Sequence[PlanRecord]) -> Content:
    """Far down a page, or where a narrow window stacks the columns, each says whose it is."""
    return tag("small", f"{plan.platform}, {_setting(plan)}") if len(plans) > 1 else None


def _setting(plan: PlanRecord) -> str:
    return f"{plan.device}, {'fused' if plan.fuse else 'not fused'}"


def _summary(plan: PlanRecord, plans: Sequence[PlanRecord]) -> Content:
    moved = sum(launch.bytes_moved for launch in plan.launches)
    figures = [
        (f"{len(plan.steps):,}", "step" if len(plan.steps) == 1 else "steps", None),
        (f"{len(plan.launches):,}", "launch" if len(plan.launches) == 1 else "launches", None),
        (bytes_text(moved), "moved", counted(moved, "byte")),
        (bytes_text(plan.workspace_size), "workspace", counted(plan.workspace_size, "byte")),
    ]
    if plan.host_steps:
        figures.insert(1, (f"{len(plan.host_steps):,}", "on the host", None))
    named = any(each.operator != plan.operator for each in plans)
    return [
        tag("h2", f"{plan.operator} on " * named, plan.platform, tag("small", _setting(plan))),
        tag(
            "div.figures",
            [tag("div", tag("b", value), name, title=exact) for value, name, exact in figures],
        ),
        [_difference(plan, other) for other in plans if other is not plan],
        _notes(plan),
    ]


def _notes(plan: PlanRecord) -> Content:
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
