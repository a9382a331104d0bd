"""A report as one HTML page, without scripts. All that comes from the model is escaped."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from aclnn.pytorch.checker.calls import NO_SOURCE, VERDICTS
from aclnn.pytorch.checker.findings import (
    Finding,
    Group,
    by_operator,
    conclusion,
    details,
    noteworthy,
    short_source,
)

if TYPE_CHECKING:
    from aclnn.pytorch.checker.report import Report

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(report: Report) -> str:
    findings, names = report.findings, [each.name for each in report.platforms]
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    groups = noteworthy(findings)
    operators = (
        [_code(name), *(_badge(*row[each]) if each in row else "" for each in names)]
        for name, row in by_operator(findings).items()
    )
    accepted = (
        [_code(each.aclnn_op or ""), _code(each.aten_op), escape(each.platform), _place(each)]
        for each in findings
        if each.verdict == "ok" and each.aclnn_op
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>aclnn check: {escape(report.model)}</title>
<style>{style}</style>
<h1>{escape(report.model)}</h1>
<p class="muted">aclnn check, {"forward and backward" if report.backward else "forward"}.
The numbers count calls.</p>
{_summary(report)}
<ul class="muted">{"".join(f"<li>{_prose(note)}</li>" for note in report.notes)}</ul>
<h2>Findings</h2>
{"".join(map(_group, groups)) or "<p>Every call is accepted.</p>"}
<h2>Operators</h2>
{_table(["Operator", *names], operators)}
<details><summary>Every accepted call</summary>
{_table(["Operator", "Op", "Chip", "Calls"], accepted)}
</details>
</html>
"""


def framed(report: Report) -> str:
    """For a notebook, whose own styles the page must not touch."""
    style = "width:100%;height:640px;border:0"
    return f'<iframe sandbox style="{style}" srcdoc="{escape(render(report))}"></iframe>'


def _summary(report: Report) -> str:
    rows = []
    for platform, counts in zip(report.platforms, report.summary().values()):
        verdict, words = conclusion(counts)
        asked = f", resolved from {platform.requested}" * (platform.requested != platform.name)
        rows.append(
            [
                f'<b>{escape(platform.name)}</b><br><span class="muted">'
                f"{escape(platform.description + asked)}</span>",
                f'<span class="badge {verdict}">{words}</span>',
                *(str(count or "") for count in counts.values()),
            ]
        )
    return _table(["Chip", "Result", *VERDICTS], rows)


def _group(group: Group) -> str:
    first = group.first
    fields = {
        "On": escape(", ".join(group.platforms)),
        "Fix": _prose(first.fix),
        "Rule": escape(first.origin) * (first.origin != NO_SOURCE),
    }
    rows = "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in fields.items() if text)
    operators = "".join(
        f"<details{' open' * (first.verdict != 'doubtful')}><summary>"
        f"{_code(title.replace('->', '→'))} &times; {sum(each.count for each in places)}</summary>"
        f"{''.join(f'<div>{_place(each)}</div>' for each in places)}</details>"
        for title, places in group.operators.items()
    )
    heading = f"<h3>{_badge(first.verdict)} {_prose(first.reason)}</h3>"
    return f'<section class="{first.verdict}">{heading}<dl>{rows}</dl>{operators}</section>\n'


def _place(finding: Finding) -> str:
    source = f'<code title="{escape(finding.source)}">{escape(short_source(finding))}</code>'
    return f'{source} <span class="muted">{escape(details(finding))}</span>'


def _badge(verdict: str, count: int | None = None) -> str:
    return f'<span class="badge {verdict}">{verdict}{f" {count}" if count else ""}</span>'


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def _prose(text: str) -> str:
    return re.sub("`([^`]*)`", r"<code>\1</code>", escape(text))


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{escape(each)}</th>" for each in heads)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>\n{body}</table></div>'
