"""One finding, and the groupings that the table and the page share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from aclnn.pytorch.checker.calls import VERDICTS, Verdict


@frozen(kw_only=True)
class Finding:
    """The `count` calls from one source line that got one verdict for one reason, on one chip."""

    verdict: Verdict
    platform: str
    aten_op: str
    aclnn_op: str | None
    reason: str
    fix: str
    origin: str  # where the rule comes from
    source: str  # file:line
    layer: str  # the module that made the first of the calls
    direction: str  # "forward" or "backward"
    count: int

    @property
    def blocks(self) -> bool:
        return self.verdict in ("refused", "unknown")


@frozen
class Group:
    """The operators that got one verdict for one reason on the same chips."""

    platforms: Sequence[str]
    first: Finding
    # For each "aten op -> ACLNN operator", a finding for each line and direction.
    operators: Mapping[str, Sequence[Finding]]


def noteworthy(findings: Iterable[Finding]) -> list[Group]:
    """All but the calls that an ACLNN operator simply accepts."""
    by_reason: dict[tuple[str, str, str], list[Finding]] = {}
    for each in findings:
        if each.verdict != "ok" or not each.aclnn_op:
            title = f"{each.aten_op} -> {each.aclnn_op}" if each.aclnn_op else each.aten_op
            by_reason.setdefault((each.verdict, each.reason, title), []).append(each)
    groups: dict[tuple[str, ...], dict[str, list[Finding]]] = {}
    for (verdict, reason, title), alike in by_reason.items():
        platforms = dict.fromkeys(each.platform for each in alike)
        # Where chips make different numbers of calls from one line, the most is shown.
        places: dict[tuple[str, str], Finding] = {}
        for each in alike:
            key = each.source, each.direction
            places[key] = max(places.get(key, each), each, key=lambda finding: finding.count)
        groups.setdefault((verdict, reason, *platforms), {})[title] = list(places.values())
    return [Group(key[2:], next(iter(rows.values()))[0], rows) for key, rows in groups.items()]


def short_source(finding: Finding) -> str:
    """Within an installed package, from that package on."""
    return re.split(r"[/\\](?:site|dist)-packages[/\\]", finding.source)[-1]


def details(finding: Finding) -> str:
    several = finding.count > 1
    words = [
        f"{finding.count} {'backward ' * (finding.direction == 'backward')}call{'s' * several}"
    ]
    if finding.layer:
        words.append(f"{'the first ' * several}in {finding.layer}")
    return ", ".join(words)


def by_operator(findings: Iterable[Finding]) -> dict[str, dict[str, tuple[Verdict, int]]]:
    """For each operator and chip, the gravest verdict and how many calls got it."""
    cells: dict[str, dict[str, tuple[Verdict, int]]] = {}
    for each in sorted(findings, key=lambda each: VERDICTS.index(each.verdict)):
        row = cells.setdefault(each.aclnn_op or each.aten_op, {})
        verdict, count = row.get(each.platform, (each.verdict, 0))
        row[each.platform] = verdict, count + each.count * (each.verdict == verdict)
    return dict(sorted(cells.items()))


def conclusion(counts: Mapping[str, int]) -> tuple[Verdict, str]:
    """One chip's counts, in a word or two."""
    if counts["refused"]:
        return "refused", "refused"
    if counts["unknown"]:
        return "unknown", "not known"
    if any(counts[each] for each in ("host", "differs", "doubtful")):
        return "doubtful", "ok, with caveats"
    return "ok", "ok"
