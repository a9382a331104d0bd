"""Draws docs/speed.png from the stored results: `python -m tools.draw_speed`."""

import statistics
from pathlib import Path

from matplotlib import pyplot

from benchmarks.results import speed_up
from benchmarks.summary import WORKLOADS

PICTURE = Path(__file__).parent.parent / "docs" / "speed.png"
FASTER, SLOWER = "#1f6fb2", "#d9731a"


def main() -> None:
    figure, axes = pyplot.subplots(figsize=(10, 7), layout="constrained")
    for line, workload in enumerate(WORKLOADS):
        ratios = [speed_up(row) for row in workload.rows()]
        heights = [line + ((number + 3) % 7 - 3) / 12 for number in range(len(ratios))]
        colours = [FASTER if each >= 1 else SLOWER for each in ratios]
        axes.scatter(ratios, heights, s=14, color=colours, alpha=0.65, linewidths=0)
        axes.vlines(statistics.median(ratios), line - 0.4, line + 0.4, color="black")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(WORKLOADS)), [each.title for each in WORKLOADS])
    axes.set_ylim(len(WORKLOADS) - 0.4, -0.6)
    axes.set_xlabel("Speed-up over the fastest peer. A dot is a job, and a bar the median.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    main()
