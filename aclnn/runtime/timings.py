"""What `aclnn.profile` measured, as a table and as a trace."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

from attrs import field, frozen

from aclnn.planner.plan import Launch
from aclnn.runtime.plan import Plan
from aclnn.viewer.units import bytes_text, counted

TRACE_FORMAT = 1
_MAX_NAMED_STEPS = 6


class Span(NamedTuple):
    """In seconds, from the start of the first timed run."""

    start: float
    duration: float


@frozen
class LaunchTiming:
    """One launch, with a span for each repeat."""

    launch: Launch
    spans: tuple[Span, ...] = field(repr=False)

    @property
    def seconds(self) -> float:
        """The median."""
        return median(span.duration for span in self.spans)

    @property
    def best_seconds(self) -> float:
        return min(span.duration for span in self.spans)

    @property
    def bandwidth(self) -> float:
        """Bytes a second, at the median. NaN for a launch that is too short for the clock."""
        return self.launch.bytes_moved / (self.seconds or math.nan)


@frozen(repr=False)
class Timings:
    """`seconds` is the median of whole runs, which pay for one call and not one for each launch."""

    plan: Plan
    repeats: int
    seconds: float
    launches: tuple[LaunchTiming, ...]

    def __repr__(self) -> str:
        return f"<Timings of {self._summary()}>"

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _summary(self) -> str:
        plan = self.plan
        return (
            f"{plan.operator} on {plan.platform} ({plan.device}, fuse={plan.fuse}): "
            f"{self.seconds * 1e6:,.1f} us a run, the median of {counted(self.repeats, 'repeat')}"
        )

    def _lines(self) -> Iterator[str]:
        yield self._summary()
        if not self.launches:
            return
        total = sum(timing.seconds for timing in self.launches) or math.nan
        table = [("launch", "median us", "best us", "share", "moved", "GB/s")]
        table += [
            (
                str(index),
                f"{timing.seconds * 1e6:,.1f}",
                f"{timing.best_seconds * 1e6:,.1f}",
                f"{timing.seconds / total:.0%}",
                bytes_text(timing.launch.bytes_moved),
                f"{timing.bandwidth / 1e9:,.2f}",
            )
            for index, timing in enumerate(self.launches)
        ]
        widths = [max(map(len, column)) for column in zip(*table)]
        for cells, name in zip(table, ["steps", *map(_name, self.plan.launches)]):
            yield "  ".join([*map(str.rjust, cells, widths), name])

    def to_chrome_trace(self) -> str:
        """JSON for Perfetto or chrome://tracing, with an event for each launch of each repeat."""
        plan = self.plan
        names = {"process_name": f"{plan.operator} on {plan.platform}", "thread_name": plan.device}
        events = [
            {"ph": "M", "pid": 1, "tid": 1, "name": key, "args": {"name": name}}
            for key, name in names.items()
        ]
        events += [
            _event(index, repeat, timing.launch, timing.spans[repeat])
            for repeat in range(self.repeats)
            for index, timing in enumerate(self.launches)
        ]
        document = {"format": TRACE_FORMAT, "displayTimeUnit": "ns", "traceEvents": events}
        return json.dumps(document, allow_nan=False)


def _event(index: int, repeat: int, launch: Launch, span: Span) -> dict[str, Any]:
    # In whole nanoseconds: a viewer drops an event that overlaps the next by a rounding error.
    start, end = round(span.start * 1e9), round((span.start + span.duration) * 1e9)
    return {
        "ph": "X",
        "pid": 1,
        "tid": 1,
        "cat": "launch",
        "name": f"{index}: {_name(launch)}",
        "ts": start / 1000,
        "dur": (end - start) / 1000,
        "args": {
            "launch": index,
            "repeat": repeat,
            "bytes_moved": launch.bytes_moved,
            "GB/s": launch.bytes_moved / (end - start) if end > start else None,
        },
    }


def _name(launch: Launch) -> str:
    steps = [step for step in launch.steps if step.op not in ("Contiguous", "ViewCopy")]
    names = [f"{step.op}#{step.index}" for step in steps or launch.steps]
    if len(names) > _MAX_NAMED_STEPS:
        names[_MAX_NAMED_STEPS - 1 :] = [f"and {len(names) - _MAX_NAMED_STEPS + 1} more"]
    return " ".join(names)
