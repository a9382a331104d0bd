"""A report as text: the result first, and then each cause with one call that shows it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from aclnn.viewer.digest import Chip, Digest, Group

_WIDTH = 100
_INDENT = " " * 10
_MAX_LINES = 4
_MAX_OPERATORS = 12


def render(report: Digest) -> str:
    lines = (each.rstrip() for each in _lines(report))
    # A model's name or an exception's text must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _lines(report: Digest) -> Iterator[str]:
    yield f"{report.model}, {report.passes}"
    width = max(len(chip.name) for chip in report.chips)
    for chip in report.chips:
        yield f"  {chip.name:{width}}  {_result(chip)}"
    yield from textwrap.wrap(report.progress, _WIDTH)
    for group in report.groups:
        yield ""
        yield from _group(group, len(report.chips) > 1)
    yield ""
    resolved = [
        f"{each.requested} resolved to {each.name}: {each.description}"
        for each in report.chips
        if each.requested != each.name
    ]
    for note in (*resolved, *report.notes, report.caveat):
        yield from textwrap.wrap(note, _WIDTH, initial_indent="- ", subsequent_indent="  ")


def _result(chip: Chip) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in chip.calls.items() if count)
    return f"{chip.conclusion}  (calls: {counts or 'none'})"


def _group(group: Group, names_chips: bool) -> Iterator[str]:
    yield from _field("NOTE" if group.verdict == "ok" else group.verdict.upper(), group.reason)
    yield from _field("  on", ", ".join(group.chips) * names_chips)
    if group.verdict == "ok":
        return
    places = [place for each in group.operators.values() for place in each]
    yield from _field("  call", places[0].call)
    yield from _field("  ops", _operators(list(group.operators)))
    # Each line of a short list may need an edit. A long one is mended in another way.
    shown = places if len(places) <= _MAX_LINES else places[:1]
    for index, each in enumerate(shown):
        yield f"{'' if index else '  at':{len(_INDENT)}}{each.short_source}  {each.details}"
    if rest := places[len(shown) :]:
        calls = sum(each.calls for each in rest)
        yield f"{_INDENT}and {calls} calls in {len(rest)} more places (see the JSON or the page)"
    yield from _field("  fix", group.fix)
    yield from _field("  rule", group.rule)


def _operators(titles: Sequence[str]) -> str:
    """ACLNN's names, which its error messages show. A title in brackets is no op."""
    names = list(dict.fromkeys(each.split()[-1] for each in titles if not each.startswith("(")))
    rest = len(names) - _MAX_OPERATORS
    return ", ".join(names[:_MAX_OPERATORS]) + f" and {rest} more" * (rest > 0)


def _field(label: str, text: str) -> list[str]:
    first = label.ljust(len(_INDENT))
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=_INDENT)
