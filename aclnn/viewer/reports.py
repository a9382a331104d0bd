"""A checker's report as one HTML page."""

from __future__ import annotations

import re
from collections.abc import Iterable

from aclnn.viewer.digest import Chip, Digest, Group, Place
from aclnn.viewer.document import document, frame
from aclnn.viewer.markup import Content, Markup, tag


def report_page(report: Digest, *, framed: bool = False) -> str:
    names = [chip.name for chip in report.chips]
    operators = (
        [tag("code", name), *(_badge(*row[each]) if each in row else None for each in names)]
        for name, row in report.operators.items()
    )
    accepted = (
        [tag("code", each.aclnn_op), tag("code", each.aten_op), each.chip, _place(each.place)]
        for each in report.accepted
    )
    body = tag(
        "body",
        tag("h1", report.model),
        tag("p.muted", f"aclnn check, {report.passes}. The numbers count calls."),
        _table(["Chip", "Result", *report.verdicts], map(_summary, report.chips)),
        tag("p", report.progress) if report.progress else None,
        tag("ul.muted", [tag("li", _prose(note)) for note in (*report.notes, *report.assumptions)]),
        tag("h2", "Findings"),
        list(map(_group, report.groups)) or tag("p", "Every call is accepted."),
        tag("h2", "Operators"),
        _table(["Operator", *names], operators),
        tag(
            "details",
            tag("summary", "Every accepted call"),
            _table(["Operator", "Op", "Chip", "Calls"], accepted),
        ),
    )
    return document(f"aclnn check: {report.model}", "reports.css", body, framed=framed)


def for_notebook(report: Digest) -> str:
    return frame(report_page(report, framed=True), "Report", 640)


def _summary(chip: Chip) -> list[Content]:
    asked = f", resolved from {chip.requested}" * (chip.requested != chip.name)
    return [
        [tag("b", chip.name), tag("br"), tag("span.muted", chip.description, asked)],
        tag(f"span.badge.{chip.verdict}", chip.conclusion),
        *(str(count or "") for count in chip.calls.values()),
    ]


def _group(group: Group) -> Markup:
    call = next(iter(group.operators.values()))[0].call
    fields = {
        "On": ", ".join(group.chips),
        "Call": call and tag("code", call),
        "Fix": _prose(group.fix),
        "Rule": group.rule,
    }
    operators = [
        tag(
            "details",
            tag(
                "summary",
                tag("code", title.replace("->", "\N{RIGHTWARDS ARROW}")),
                f" \N{MULTIPLICATION SIGN} {sum(each.calls for each in places)}",
            ),
            [tag("div", _place(each)) for each in places],
            open=None if group.verdict == "doubtful" else "",
        )
        for title, places in group.operators.items()
    ]
    return tag(
        f"section.{group.verdict}",
        tag("h3", _badge(group.verdict), " ", _prose(group.reason)),
        tag("dl", [[tag("dt", name), tag("dd", text)] for name, text in fields.items() if text]),
        operators,
    )


def _place(place: Place) -> Content:
    source = tag("code", place.short_source, title=place.source)
    return [source, " ", tag("span.muted", place.details, title=place.call or None)]


def _badge(verdict: str, count: int = 0) -> Markup:
    return tag(f"span.badge.{verdict}", verdict, f" {count}" if count else None)


def _prose(text: str) -> Content:
    """With what stands between backquotes as code."""
    parts = enumerate(re.split("`([^`]*)`", text))
    return [tag("code", part) if index % 2 else part for index, part in parts if part]


def _table(heads: Iterable[str], rows: Iterable[Iterable[Content]]) -> Markup:
    head = tag("tr", [tag("th", each) for each in heads])
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div.wide", tag("table", head, body))
