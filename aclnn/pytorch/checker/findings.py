"""One finding: some calls from one line, and what was said of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from aclnn.pytorch.checker.calls import VERDICTS, AtenCall, Spec, Verdict

_MAX_LISTED = 3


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
    call: str = ""  # the first of the calls, with its dtypes and shapes

    @property
    def blocks(self) -> bool:
        return self.verdict in ("refused", "unknown")


@frozen(kw_only=True)
class Coverage:
    """How far a trace got. A layer is a module with parameters of its own."""

    layers: int
    ran: int
    stopped_in: str | None = None  # "forward" or "backward"
    not_run: tuple[str, ...] = ()  # the parts that are unchecked
    idle: tuple[str, ...] = ()  # those that did not run either, but are like others that did

    def __str__(self) -> str:
        share = f"{self.ran} of {self.layers} layers"
        if self.stopped_in:
            after = f", after reaching {share}" * bool(self.layers)
            return f"The trace stopped in the {self.stopped_in} pass{after}."
        if self.not_run:
            return f"Only {share} ran. These parts did not: {listed(self.not_run)}."
        if self.idle:
            return (
                f"Traced to the end. {share} ran, and the rest are like them: {listed(self.idle)}."
            )
        return f"Traced to the end{', through every layer' * bool(self.layers)}."


def listed(words: Sequence[str]) -> str:
    rest = len(words) - _MAX_LISTED
    return ", ".join(words) if rest < 2 else f"{', '.join(words[:_MAX_LISTED])} and {rest} more"


def spelled(call: AtenCall | None) -> str:
    """As in `sum(float16[4, 8], dim=[1])`. Arguments that are None or False are left out."""
    if call is None or not call.arguments:
        return ""
    words = [
        _spelled(value) if isinstance(value, Spec) and position < 2 else f"{name}={_spelled(value)}"
        for position, (name, value) in enumerate(call.arguments.items())
        if value is not None and value is not False and name not in ("device", "layout")
    ]
    return f"{call.name}{'_' * call.in_place}({', '.join(words)})"


def _spelled(value: Any) -> str:
    if isinstance(value, Spec):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple):
        words = list(map(_spelled, value))
        if len(value) > _MAX_LISTED + 1 and (isinstance(value[0], Spec) or len(value) > 12):
            words[_MAX_LISTED:] = [f"and {len(value) - _MAX_LISTED} more"]
        return f"[{', '.join(words)}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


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
