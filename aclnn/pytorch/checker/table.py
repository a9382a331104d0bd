"""A report as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from aclnn.viewer.digest import Digest, Group

_WIDTH = 100
_INDENT = " " * 10


def render(report: Digest) -> str:
    lines = (each.rstrip() for each in _lines(report))
    # A model's name or an exception's text must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _lines(report: Digest) -> Iterator[str]:
    names = [chip.name for chip in report.chips]
    yield f"{report.model}, {report.passes}"
    for each in report.chips:
        if each.requested != each.name:
            yield f"{each.requested} resolved to {each.name}: {each.description}"
    for group in report.groups:
        yield ""
        yield from _group(group, len(names) > 1)

    operators = [
        [name, *("{} {}".format(*row[each]) if each in row else "-" for each in names)]
        for name, row in report.operators.items()
    ]
    if operators:
        yield ""
        yield from _columns([["operator", *names], *operators])
    yield ""
    for note in report.notes:
        yield from textwrap.wrap(note, _WIDTH, initial_indent="- ", subsequent_indent="  ")
    yield ""
    totals = [[chip.name, *map(str, chip.calls.values()), chip.conclusion] for chip in report.chips]
    yield from _columns([["calls on", *report.verdicts, "result"], *totals])


def _group(group: Group, names_chips: bool) -> Iterator[str]:
    yield from _field(group.verdict.upper(), group.reason)
    yield from _field("  on", ", ".join(group.chips) * names_chips)
    yield from _field("  fix", group.fix)
    yield from _field("  rule", group.rule)
    for title, places in group.operators.items():
        yield f"  {title}"
        # On some chips nearly every call is doubtful, and the lines would bury all else.
        shown = places[:1] if group.verdict == "doubtful" and len(places) > 2 else places
        for each in shown:
            yield f"{_INDENT}{each.short_source}  {each.details}"
        if rest := places[len(shown) :]:
            calls = sum(each.calls for each in rest)
            yield f"{_INDENT}and {calls} calls in {len(rest)} more places (see the JSON or HTML)"


def _field(label: str, text: str) -> list[str]:
    first = label.ljust(len(_INDENT))
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=_INDENT)


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths))
