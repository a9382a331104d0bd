"""What `aclnn.profile` measured, as tables, as a page and as a trace."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable, Sequence
from statistics import median
from typing import Any, NamedTuple

from attrs import field, frozen

from aclnn.dtypes import FLOAT32, DType
from aclnn.planner.plan import Launch
from aclnn.runtime import limits
from aclnn.runtime.plan import Plan
from aclnn.viewer.costs import Cost, Utilization, lines_of, operator_of, source_of, sums
from aclnn.viewer.plans import Times, for_notebook, plan_page
from aclnn.viewer.times import steps_named, times_text
from aclnn.viewer.units import counted

TRACE_FORMAT = 1


class Span(NamedTuple):
    """In seconds, from the start of the first timed run."""

    start: float
    duration: float


class Total(NamedTuple):
    """The launches whose main steps have one operator, or one source line."""

    name: str
    seconds: float
    share: float  # of all the launches' seconds
    launches: tuple[int, ...]  # their indices


@frozen
class LaunchTiming:
    """One launch, with a span for each repeat."""

    launch: Launch
    spans: tuple[Span, ...] = field(repr=False)
    _device: str = field(repr=False)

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

    @property
    def utilization(self) -> Utilization | None:
        """Its share of the device's bandwidth or peak, whichever is greater.

        The first use measures those. None where the work depends on lengths in a tensor.
        """
        operations, seconds = self.launch.operations, self.seconds
        if operations is None or not seconds:
            return None
        found = [Utilization(self.bandwidth / limits.bandwidth(self._device), "bandwidth")]
        if operations:
            peak = limits.peak(self._device, self._arithmetic)
            found.append(Utilization(operations / seconds / peak, "peak"))
        return max(found)

    @property
    def _arithmetic(self) -> DType:
        """The CPU multiplies 16-bit floats as float32, which stands in for integers too."""
        dtype = self.launch.main_step.inputs[0].dtype
        if not dtype.is_float:
            return FLOAT32
        return dtype.compute if self._device == "cpu" else dtype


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
        return self.to_text()

    @property
    def by_operator(self) -> tuple[Total, ...]:
        """The costliest first. A fused launch counts for its main step."""
        return self._totals(operator_of, operator_of)

    @property
    def by_line(self) -> tuple[Total, ...]:
        """Likewise. A helper's line counts apart for each line that calls the helper."""
        return self._totals(lines_of, source_of)

    def _totals(
        self, key: Callable[[Launch], Hashable], name: Callable[[Launch], str]
    ) -> tuple[Total, ...]:
        costs = (Cost(each.launch, each.seconds, n) for n, each in enumerate(self.launches))
        return tuple(
            Total(name(group[0].launch), seconds, share, tuple(each.number for each in group))
            for group, seconds, share in sums(costs, key)
        )

    def to_text(self, *, full: bool = False) -> str:
        """Unless `full`, the repeats of a layer share their rows."""
        best = [each.best_seconds for each in self.launches]
        return times_text(self.plan, self._summary(), self._times(), best, full)

    def to_html(self, *, full: bool = False) -> str:
        """One page that needs no network: the plan with its times, the costliest first."""
        return plan_page(self.plan, None, full, self._times())

    def _repr_html_(self) -> str:
        return for_notebook(self.plan, self._times())

    def _times(self) -> Times:
        costs = [
            Cost(each.launch, each.seconds, number, each.utilization)
            for number, each in enumerate(self.launches)
        ]
        return Times(self.seconds, costs, method_of(self.launches, self.repeats))

    def _summary(self) -> str:
        plan = self.plan
        return (
            f"{plan.operator} on {plan.platform} ({plan.device}, fuse={plan.fuse}): "
            f"{self.seconds * 1e6:,.1f} us a run, the median of {counted(self.repeats, 'repeat')}"
        )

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


def method_of(launches: Sequence[LaunchTiming], repeats: int) -> str:
    """How the times were taken, and the limits that they are set against."""
    found: dict[str, None] = {}
    for each in launches:
        device, dtype = each._device, each.launch.operations and each._arithmetic
        found[f"{limits.bandwidth(device) / 1e9:,.1f} GB/s from memory (its bandwidth)"] = None
        if dtype:
            found[f"{limits.peak(device, dtype) / 1e9:,.0f} GFLOP/s in {dtype} (its peak)"] = None
    reaches = f" This machine reaches {' and '.join(found)}." * bool(found)
    return f"Times are medians of {counted(repeats, 'repeat')}.{reaches}"


def _event(index: int, repeat: int, launch: Launch, span: Span) -> dict[str, Any]:
    # In whole nanoseconds: a viewer drops an event that overlaps the next by a rounding error.
    start, end = round(span.start * 1e9), round((span.start + span.duration) * 1e9)
    return {
        "ph": "X",
        "pid": 1,
        "tid": 1,
        "cat": "launch",
        "name": f"{index}: {steps_named(launch)}",
        "ts": start / 1000,
        "dur": (end - start) / 1000,
        "args": {
            "launch": index,
            "repeat": repeat,
            "bytes_moved": launch.bytes_moved,
            "GB/s": launch.bytes_moved / (end - start) if end > start else None,
            **({"origin": str(launch.origin)} if launch.origin else {}),
        },
    }
