"""Writes the manual's tables of speeds from the stored results: `python -m tools.write_results`."""

import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks import report, results
from benchmarks.summary import WORKLOADS, Workload

ROOT = Path(__file__).parent.parent
START, END = "<!-- `make results` writes from here... -->\n\n", "\n<!-- ...to here. -->\n"
INTRODUCTION = """\
# Benchmark results

`make results` writes this page from the data in [`benchmarks/results`](../benchmarks/results). It
has every job of every suite. A speed-up is the fastest peer's time over aclnn's, so above 1 aclnn
is faster. [Performance](performance.md) sums the tables up, and explains the method and columns.
"""


def summary(workloads: Iterable[Workload]) -> str:
    rows = [
        {"work": each.title, "peers": ", ".join(each.peers()), **report.statistics_of(each.rows())}
        for each in workloads
    ]
    return report.markdown(rows, ("work", "peers"))


def machines(workloads: Iterable[Workload]) -> str:
    used = (results.load(each.suite).machine for each in workloads)
    described = {f"{each['threads']} threads of a `{each['processor']}` processor" for each in used}
    return f"These were measured on {', and on '.join(sorted(described))}.\n"


def headline() -> str:
    """It always has the weakest work, by either measure."""
    weakest = [
        min(WORKLOADS, key=lambda each: float(report.statistics_of(each.rows())[measure]))
        for measure in ("median", "geometric mean")
    ]
    chosen = [each for each in WORKLOADS if each.is_headline or each in weakest]
    return f"{summary(chosen)}\n{machines(chosen)}"


def every_row() -> str:
    parts = [INTRODUCTION]
    for suite in results.SUITES:
        machine, commit, started, rows = results.load(suite)
        parts += [
            f"## `--suite {suite}`\n",
            f"Commit {commit} ran from {started} on {report.describe(machine)}.\n",
            report.tables(rows, "###"),
        ]
    return "\n".join(parts)


def with_block(path: Path, block: str) -> str:
    between = f"(?s)(?<={re.escape(START)}).*(?={re.escape(END)})"
    before, after = re.split(between, path.read_text("utf-8"))
    return before + block + after


def pages() -> dict[Path, str]:
    blocks = {
        ROOT / "README.md": headline(),
        ROOT / "docs/performance.md": f"{summary(WORKLOADS)}\n{machines(WORKLOADS)}",
    }
    written = {path: with_block(path, block) for path, block in blocks.items()}
    return {**written, ROOT / "docs/results.md": every_row()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
