"""What a check found."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import asdict, frozen

from aclnn.platform.profile import Profile
from aclnn.pytorch.checker import table
from aclnn.pytorch.checker.calls import VERDICTS, AtenCall, Judgement
from aclnn.pytorch.checker.causes import Cause, accepted, group, grouped
from aclnn.pytorch.checker.findings import Coverage, Finding, by_operator, conclusion, spelled
from aclnn.viewer.digest import Chip, Digest
from aclnn.viewer.reports import for_notebook, report_page

FORMAT = 1
_Key = tuple[str, str, str, Judgement, str]


@frozen
class Platform:
    name: str
    requested: str
    description: str


class Report:
    """`ok` is False if any finding is refused or unknown, and so is the report's truth value."""

    _assumptions: Sequence[str] = (
        "This assumes that torch_npu's JIT is off. On ascend910 and ascend310p it is on until "
        "you call `torch_npu.npu.set_compile_mode(jit_compile=False)`.",
        "Every tensor counts as being on the chip, except after `.cpu()`.",
        "It cannot see an installation: a broken driver, missing kernel packages or mismatched "
        "releases fail on the chip whatever it says.",
        "The rules were read from torch_npu (August 2026) and CANN 9.1, and never run on a chip.",
    )
    _caveat = (
        "The check assumes that torch_npu's JIT is off, and cannot see an installation. Its rules "
        "were never run on a chip."
    )

    def __init__(
        self, model: str, profiles: Mapping[Profile, str], backward: bool, notes: Sequence[str] = ()
    ) -> None:
        self.model = model
        self.platforms = tuple(
            Platform(profile.name, requested, profile.description)
            for profile, requested in profiles.items()
        )
        self.backward = backward
        self.error: str | None = None  # why tracing stopped early
        self.coverage: Coverage | None = None  # a block of eager code has none
        self._lacking = {profile.name: profile.refused_dtypes for profile in profiles}
        self._notes = dict.fromkeys(notes)
        self._counts: dict[_Key, int] = {}
        self._firsts: dict[_Key, tuple[str, AtenCall | None]] = {}

    def _add(
        self,
        platform: str,
        op: str,
        direction: str,
        judgement: Judgement,
        source: str,
        layer: str,
        call: AtenCall | None = None,
    ) -> None:
        key = platform, op, direction, judgement, source
        self._counts[key] = self._counts.get(key, 0) + 1
        self._firsts.setdefault(key, (layer, call))

    def _forget_findings(self) -> None:
        self._counts.clear()
        self._firsts.clear()

    def _note(self, note: str) -> None:
        self._notes[note] = None

    @property
    def notes(self) -> Sequence[str]:
        return (*self._notes, *self._assumptions)

    @property
    def findings(self) -> Sequence[Finding]:
        """The gravest first, then by chip, and then in the order in which the model ran."""
        found = []
        for key, count in self._counts.items():
            platform, op, direction, judgement, source = key
            layer, call = self._firsts[key]
            found.append(
                Finding(
                    platform=platform,
                    aten_op=op,
                    direction=direction,
                    source=source,
                    layer=layer,
                    call=spelled(call),
                    count=count,
                    **judgement._asdict(),
                )
            )
        names = [each.name for each in self.platforms]
        found.sort(key=lambda each: (VERDICTS.index(each.verdict), names.index(each.platform)))
        return found

    @property
    def causes(self) -> Sequence[Cause]:
        """The findings that need attention, grouped by the change that would mend them."""
        return grouped(self.findings, self._lacking)

    @property
    def ok(self) -> bool:
        return not any(each.blocks for each in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> dict[str, dict[str, int]]:
        """For each chip, how many calls got each verdict."""
        counts = {each.name: dict.fromkeys(map(str, VERDICTS), 0) for each in self.platforms}
        for each in self.findings:
            counts[each.platform][each.verdict] += each.count
        return counts

    def to_json(self) -> str:
        findings = self.findings
        failed = {each.platform for each in findings if each.blocks}
        positions = {id(each): position for position, each in enumerate(findings)}
        counts = self.summary()
        document: dict[str, Any] = {
            "format": FORMAT,
            "model": self.model,
            "ok": self.ok,
            "backward": self.backward,
            "error": self.error,
            "platforms": [
                {**asdict(each), "ok": each.name not in failed, "calls": counts[each.name]}
                for each in self.platforms
            ],
            "notes": self.notes,
            "coverage": self.coverage and asdict(self.coverage),
            "causes": [
                {
                    "verdict": each.verdict,
                    "reason": each.reason,
                    "fix": each.fix,
                    "platforms": each.platforms,
                    "call": each.example.call,
                    "findings": [positions[id(finding)] for finding in each.findings],
                }
                for each in grouped(findings, self._lacking)
            ],
            "findings": list(map(asdict, findings)),
        }
        return json.dumps(document, indent=2)

    def _digest(self) -> Digest:
        findings, counts = self.findings, self.summary()
        chips = [
            Chip(each.name, each.requested, each.description, calls, *conclusion(calls))
            for each, calls in zip(self.platforms, counts.values())
        ]
        return Digest(
            model=self.model,
            passes="forward and backward" if self.backward else "forward",
            verdicts=VERDICTS,
            chips=chips,
            progress=str(self.coverage or ""),
            notes=list(self._notes),
            assumptions=self._assumptions,
            caveat=self._caveat,
            groups=list(map(group, grouped(findings, self._lacking))),
            operators=by_operator(findings),
            accepted=accepted(findings),
        )

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return report_page(self._digest())

    def _repr_html_(self) -> str:
        return for_notebook(self._digest())

    def __str__(self) -> str:
        return table.render(self._digest())

    def __repr__(self) -> str:
        """All of it, so that a failed `assert report` shows why."""
        return str(self)
