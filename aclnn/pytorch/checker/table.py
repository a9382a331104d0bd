"""A report as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from aclnn.pytorch.checker.calls import NO_SOURCE, VERDICTS
from aclnn.pytorch.checker.findings import (
    Group,
    by_operator,
    conclusion,
    details,
    noteworthy,
    short_source,
)

if TYPE_CHECKING:
    from aclnn.pytorch.checker.report import Report

_WIDTH = 100
_INDENT = " " * 10


def render(report: Report) -> str:
    lines = (each.rstrip() for each in _lines(report))
    # A model's name or an exception's text must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _lines(report: Report) -> Iterator[str]:
    findings, names = report.findings, [each.name for each in report.platforms]
    yield f"{report.model}, {'forward and backward' if report.backward else 'forward'}"
    for each in report.platforms:
        if each.requested != each.name:
            yield f"{each.requested} resolved to {each.name}: {each.description}"
    for group in noteworthy(findings):
        yield ""
        yield from _group(group, len(names) > 1)

    operators = [
        [name, *("{} {}".format(*row[each]) if each in row else "-" for each in names)]
        for name, row in by_operator(findings).items()
    ]
    if operators:
        yield ""
        yield from _columns([["operator", *names], *operators])
    yield ""
    for note in report.notes:
        yield from textwrap.wrap(note, _WIDTH, initial_indent="- ", subsequent_indent="  ")
    yield ""
    totals = [
        [name, *map(str, counts.values()), conclusion(counts)[1]]
        for name, counts in report.summary().items()
    ]
    yield from _columns([["calls on", *VERDICTS, "result"], *totals])


def _group(group: Group, names_chips: bool) -> Iterator[str]:
    first = group.first
    yield from _field(first.verdict.upper(), first.reason)
    yield from _field("  on", ", ".join(group.platforms) * names_chips)
    yield from _field("  fix", first.fix)
    yield from _field("  rule", first.origin * (first.origin != NO_SOURCE))
    for title, places in group.operators.items():
        yield f"  {title}"
        # On some chips nearly every call is doubtful, and the lines would bury all else.
        shown = places[:1] if first.verdict == "doubtful" and len(places) > 2 else places
        for each in shown:
            yield f"{_INDENT}{short_source(each)}  {details(each)}"
        if rest := places[len(shown) :]:
            calls = sum(each.count for each in rest)
            yield f"{_INDENT}and {calls} calls in {len(rest)} more places (see the JSON or HTML)"


def _field(label: str, text: str) -> list[str]:
    first = label.ljust(len(_INDENT))
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=_INDENT)


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths))
