"""One finding, and the groupings that the table and the page show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from aclnn.pytorch.checker.calls import NO_SOURCE, VERDICTS, Verdict
from aclnn.viewer.digest import Accepted, Group, Place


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
    return [_group(key[2:], rows) for key, rows in groups.items()]


def _group(platforms: Sequence[str], operators: Mapping[str, Sequence[Finding]]) -> Group:
    first = next(iter(operators.values()))[0]
    rule = "" if first.origin == NO_SOURCE else first.origin
    places = {title: list(map(_place, findings)) for title, findings in operators.items()}
    return Group(first.verdict, first.reason, platforms, first.fix, rule, places)


def accepted(findings: Iterable[Finding]) -> list[Accepted]:
    """The calls that are not `noteworthy`."""
    return [
        Accepted(each.aclnn_op, each.aten_op, each.platform, _place(each))
        for each in findings
        if each.verdict == "ok" and each.aclnn_op
    ]


def _place(finding: Finding) -> Place:
    within_package = re.split(r"[/\\](?:site|dist)-packages[/\\]", finding.source)[-1]
    return Place(finding.source, within_package, finding.count, _details(finding))


def _details(finding: Finding) -> str:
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
