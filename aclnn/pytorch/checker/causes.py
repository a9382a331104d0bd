"""Findings grouped by what a porter has to change. The grouping alters no verdict."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from attrs import frozen

from aclnn.pytorch.checker.calls import NO_SOURCE, Verdict
from aclnn.pytorch.checker.findings import Finding
from aclnn.viewer.digest import Accepted, Group, Place

_DTYPE = r"(?:b?float|u?int|complex)\d+\w*|bool"
_REFUSED_DTYPE = re.compile(rf"(?:got|not take) ({_DTYPE})\b(?!,| and)")
# What tells one call from another of the same kind.
_PARTICULARS = re.compile(r"\baclnn\w+|[\[(][\d, -]*[\])]|\b\d+\b")


@frozen(kw_only=True)
class Cause:
    """All the findings that one change would mend, over every operator, line and chip."""

    verdict: Verdict
    reason: str
    findings: Sequence[Finding]

    @property
    def example(self) -> Finding:
        return self.findings[0]

    @property
    def fix(self) -> str:
        return self.example.fix

    @property
    def platforms(self) -> Sequence[str]:
        return list(dict.fromkeys(each.platform for each in self.findings))


def grouped(findings: Iterable[Finding], lacking: Mapping[str, Collection[str]]) -> list[Cause]:
    """Accepted calls have no cause. `lacking` has the dtypes that each chip lacks altogether."""
    kinds: dict[tuple[Verdict, str, str], list[Finding]] = {}
    for each in findings:
        if each.verdict != "ok" or not each.aclnn_op:
            kind = _kind(each, lacking.get(each.platform, ()))
            kinds.setdefault((each.verdict, *kind), []).append(each)
    return [
        Cause(verdict=verdict, reason=_reason(kind, subject, alike), findings=tuple(alike))
        for (verdict, kind, subject), alike in kinds.items()
    ]


def _kind(finding: Finding, lacking: Collection[str]) -> tuple[str, str]:
    if finding.verdict == "refused":
        for dtype in re.findall(_DTYPE, finding.reason):
            if dtype in lacking and dtype in finding.call:
                return "absent dtype", dtype
        if refused := _REFUSED_DTYPE.search(finding.reason):
            return "dtype", refused[1]
    return "reason", _PARTICULARS.sub("", finding.reason)


def _reason(kind: str, subject: str, findings: Sequence[Finding]) -> str:
    if kind == "absent dtype":
        return f"the chip has no {subject}"
    operators = {each.aclnn_op or each.aten_op for each in findings}
    if kind == "dtype" and len(operators) > 1:
        return f"{len(operators)} operators do not take {subject}"
    return findings[0].reason


def group(cause: Cause) -> Group:
    lines: dict[str, dict[tuple[str, str], list[Finding]]] = {}
    for each in cause.findings:
        title = f"{each.aten_op} -> {each.aclnn_op}" if each.aclnn_op else each.aten_op
        lines.setdefault(title, {}).setdefault((each.source, each.direction), []).append(each)
    operators = {
        title: [_place(alike, cause.platforms) for alike in places.values()]
        for title, places in lines.items()
    }
    rules = dict.fromkeys(each.origin for each in cause.findings if each.origin != NO_SOURCE)
    rule = next(iter(rules), "")
    return Group(cause.verdict, cause.reason, cause.platforms, cause.fix, rule, operators)


def accepted(findings: Iterable[Finding]) -> list[Accepted]:
    """The calls that have no cause."""
    return [
        Accepted(each.aclnn_op, each.aten_op, each.platform, _place([each], [each.platform]))
        for each in findings
        if each.verdict == "ok" and each.aclnn_op
    ]


def _place(findings: Sequence[Finding], platforms: Sequence[str]) -> Place:
    """Where chips make different numbers of calls from one line, the most is shown."""
    first = findings[0]
    counts = dict.fromkeys((each.platform for each in findings), 0)
    for each in findings:
        counts[each.platform] += each.count
    calls = max(counts.values())
    words = [f"{calls} {'backward ' * (first.direction == 'backward')}call{'s' * (calls > 1)}"]
    if first.layer:
        words.append(f"{'the first ' * (calls > 1)}in {first.layer}")
    if len(counts) < len(platforms):
        words.append(f"on {' and '.join(counts)} only")
    within_package = re.split(r"[/\\](?:site|dist)-packages[/\\]", first.source)[-1]
    return Place(first.source, within_package, calls, ", ".join(words), first.call)
