"""The results of a self-test, as a table or as JSON."""

from __future__ import annotations

import collections
import json
import math
from collections.abc import Iterable, Sequence

from attrs import frozen
from rich.console import Console
from rich.table import Table

from aclnn.selftest.runner import Outcome, Result
from aclnn.version import __version__

JSON_FORMAT = 1


def _counts(results: Iterable[Result]) -> dict[Outcome, int]:
    counted = collections.Counter(result.outcome for result in results)
    return {outcome: counted[outcome] for outcome in Outcome}


@frozen
class Report:
    device: str
    platform: str
    results: Sequence[Result]

    @property
    def ok(self) -> bool:
        return not _counts(self.results)[Outcome.FAILED]

    def to_json(self) -> str:
        """docs/selftest.md gives the format."""
        document = {
            "format": JSON_FORMAT,
            "version": __version__,
            "device": self.device,
            "platform": self.platform,
            "ok": self.ok,
            "totals": _counts(self.results),
            "cases": [
                {
                    "operator": result.case.row.name,
                    "sample": result.case.sample.name,
                    "dtype": result.case.dtype,
                    "layout": result.case.layout,
                    "fuse": result.fuse,
                    "outcome": result.outcome,
                    "detail": result.detail,
                    "nmse": result.nmse if math.isfinite(result.nmse) else None,
                    "threshold": result.threshold,
                }
                for result in self.results
            ],
        }
        return json.dumps(document, indent=2, allow_nan=False)

    def show(self, console: Console, *, every_case: bool) -> None:
        """A row for each operator, then a line for each failure, then the totals."""
        by_operator = collections.defaultdict(list)
        for result in self.results:
            by_operator[result.case.row.name].append(result)
        table = Table("operator", box=None, pad_edge=False)
        for heading in (*Outcome, "worst NMSE", "its threshold"):
            table.add_column(heading, justify="right")
        for name, results in by_operator.items():
            counts, worst = _counts(results), max(results, key=lambda result: result.margin)
            cells = *map(str, counts.values()), f"{worst.nmse:.2e}", f"{worst.threshold:.2e}"
            table.add_row(name, *cells, style="red" if counts[Outcome.FAILED] else None)
        console.print(table)

        lines = [
            f"{result.outcome.upper()} {result.case.name} fuse={result.fuse} {result.detail}"
            for result in self.results
            if every_case or result.outcome is Outcome.FAILED
        ]
        totals = ", ".join(f"{count} {name}" for name, count in _counts(self.results).items())
        lines.append(f"{len(self.results)} cases on {self.device}, {self.platform}: {totals}")
        console.out("\n".join(line.rstrip() for line in lines), highlight=False)
