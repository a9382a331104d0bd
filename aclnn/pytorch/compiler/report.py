"""What went where, and why."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from attrs import Factory, define, field, frozen

from aclnn.runtime.plan import Plan
from aclnn.runtime.prepared import Prepared
from aclnn.runtime.timings import Timings, method_of
from aclnn.viewer.models import Left, Model, Run, for_notebook, model_page
from aclnn.viewer.units import counted, seconds_text

_runs = itertools.count()


@frozen
class Place:
    """One run of a region, whose plan has the lines and the modules of that place in the model."""

    plan: Plan
    timings: Timings | None = None
    _order: int = field(factory=_runs.__next__, init=False, repr=False)


@define
class RegionReport:
    """One plan, which `count` places in a graph share."""

    ops: tuple[str, ...]
    source: str
    count: int = 0
    places: list[Place] = field(factory=list, repr=False)  # only `explain` notes them
    _prepared: Prepared | None = field(default=None, init=False, repr=False)

    @property
    def plan(self) -> Plan | None:
        """The latest, once the region has run."""
        if self.places:
            return self.places[-1].plan
        return self._prepared.plan if self._prepared else None


@define
class Fallback:
    """An op that stays in PyTorch. `source` is where its first use is."""

    aten_op: str
    reason: str
    source: str
    count: int = 0
    seconds: float | None = None  # of all its uses, if they were timed


@define
class GraphReport:
    kind: str  # "inference", "forward" or "backward"
    regions: list[RegionReport] = Factory(list)
    fallbacks: list[Fallback] = Factory(list)

    def add_fallback(self, aten_op: str, reason: str, source: str) -> Fallback:
        same = (each for each in self.fallbacks if (each.aten_op, each.reason) == (aten_op, reason))
        if (fallback := next(same, None)) is None:
            self.fallbacks.append(fallback := Fallback(aten_op, reason, source))
        fallback.count += 1
        return fallback

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        ours = sum(len(each.ops) * each.count for each in self.regions)
        calls, theirs = (
            sum(each.count for each in part) for part in (self.regions, self.fallbacks)
        )
        fused = f"{counted(ours, 'op')} in {counted(calls, 'region')}"
        yield f"{self.kind}: {fused}, {theirs} in PyTorch"
        for region in self.regions:
            launches = (
                f": {counted(len(region.plan.launches), 'launch', 'launches')}"
                if region.plan
                else ""
            )
            times = [each.timings.seconds for each in region.places if each.timings]
            took = f", {seconds_text(sum(times))}" if times else ""
            yield _row("aclnn", region.count, _listed(region.ops) + launches + took, region.source)
        for each in self.fallbacks:
            took = "" if each.seconds is None else f", {seconds_text(each.seconds)}"
            yield _row("PyTorch", each.count, f"{each.aten_op}: {each.reason}{took}", each.source)


@frozen(repr=False)
class Explanation:
    """Print it. `breaks` says why torch.compile ran part of the model outside any graph."""

    platform: str
    graphs: tuple[GraphReport, ...]
    breaks: tuple[str, ...]
    _name: str = "model"
    _timed: bool = False

    @property
    def regions(self) -> list[RegionReport]:
        return [region for graph in self.graphs for region in graph.regions]

    @property
    def fallbacks(self) -> list[Fallback]:
        return [fallback for graph in self.graphs for fallback in graph.fallbacks]

    def to_html(self, *, full: bool = False) -> str:
        """One page that needs no network. With `full` it folds nothing, and lists every step."""
        return model_page(self._model(), full)

    def _repr_html_(self) -> str:
        return for_notebook(self._model())

    def _model(self) -> Model:
        places = [(x, each.kind) for each in self.graphs for y in each.regions for x in y.places]
        places.sort(key=lambda pair: pair[0]._order)
        runs = [Run(kind, x.plan, x.timings._times() if x.timings else None) for x, kind in places]
        left = [Left(x.aten_op, x.reason, x.source, x.count, x.seconds) for x in self.fallbacks]
        timings = [place.timings for place, _ in places if place.timings]
        method = "Times are medians." * self._timed
        if timings:
            method = method_of([x for each in timings for x in each.launches], timings[0].repeats)
        return Model(self._name, self.platform, runs, left, self.breaks, method)

    def __repr__(self) -> str:
        head = f"{counted(len(self.graphs), 'graph')} on {self.platform}"
        breaks = (f"graph break: {each}" for each in self.breaks)
        return "\n".join([head, *map(str, self.graphs), *breaks])


def _listed(ops: Iterable[str]) -> str:
    counts = Counter(op.split(".")[1] if "." in op else op for op in ops)
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _row(place: str, count: int, text: str, source: str) -> str:
    return f"  {place:7} {count:3} x  {text}" + (f"  ({source})" if source else "")
