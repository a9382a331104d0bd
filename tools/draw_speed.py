"""Draws docs/speed.png from the tables of speed-ups in docs/performance.md."""

import re
import statistics
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"float32": "#1f6fb2", "bfloat16": "#d9731a"}


def columns(section):
    """Each column's heading and speed-ups, from the first table of a section."""
    text = (DOCS / "performance.md").read_text().split(f"## {section}\n")[1]
    head, _, *rows = (
        line.strip("| ").split(" | ") for line in re.search(r"(\|.*\n)+", text)[0].splitlines()
    )
    for number, heading in enumerate(head[1:], 1):
        yield heading, [float(row[number].split()[0]) for row in rows]


def main():
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    found = [pair for section in ("Operators", "Windows") for pair in columns(section)]
    for row, (heading, ratios) in enumerate(found):
        heights = [row + (number % 7 - 3) / 14 for number in range(len(ratios))]
        axes.scatter(
            ratios, heights, s=12, color=COLOURS[heading.split()[0]], alpha=0.6, linewidths=0
        )
        axes.vlines(statistics.geometric_mean(ratios), row - 0.4, row + 0.4, color="black")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(found)), [heading for heading, _ in found])
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the best peer. A dot is a job, and a bar the geometric mean.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
