"""What `compare` found: how far apart two profiles' values are."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from attrs import field, frozen

from aclnn.api.probing import Point
from aclnn.planner.origins import Origin
from aclnn.viewer.text import aligned, printable
from aclnn.viewer.units import counted

Array = np.ndarray[Any, Any]
# In the place of a step's name, for the profile that lacks it.
UNROUNDED = "(unrounded)"


@frozen
class Difference:
    """Of one step's result, or of one of the call's, over all the samples."""

    names: tuple[str, str]  # of the step under each profile, or twice that of the result
    origin: Origin | None
    dtypes: tuple[str, str]
    elements: int
    differing: int
    # The largest absolute difference. It is infinite where only one of the two is finite.
    largest: float
    _norms: tuple[float, float] = field(repr=False)  # of the differences, and of the reference

    @property
    def name(self) -> str:
        return " / ".join(dict.fromkeys(each for each in self.names if each != UNROUNDED))

    @property
    def error(self) -> float:
        """|second - first| / |first|, in the Euclidean norm."""
        error, reference = self._norms
        return error / reference if reference else math.inf if error else 0.0


def merged_keys(first: Collection[Hashable], second: Collection[Hashable]) -> list[Hashable]:
    """The first's keys, with each of the second's own before the next that both have."""
    before: dict[Hashable, list[Hashable]] = {}
    waiting: list[Hashable] = []
    for key in second:
        if key in first:
            before[key], waiting = waiting, []
        else:
            waiting.append(key)
    return [*(each for key in first for each in (*before.get(key, ()), key)), *waiting]


class Tally:
    """The differences so far, of the values that both profiles have."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Difference] = {}

    def add(
        self,
        first: Mapping[Hashable, tuple[Point, Array]],
        second: Mapping[Hashable, tuple[Point, Array]],
    ) -> None:
        order = merged_keys(self._found, first)  # a sample may have steps that the others lack
        for key in (each for each in first if each in second):
            (point, x), (other, y) = first[key], second[key]
            differing, largest, norms = _measured(x, y)
            names, dtypes = (point.name, other.name), (str(x.dtype), str(y.dtype))
            old = self._found.get(key) or Difference(names, None, dtypes, 0, 0, 0.0, (0.0, 0.0))
            self._found[key] = Difference(
                names,
                point.origin,
                dtypes,
                old.elements + x.size,
                old.differing + differing,
                max(old.largest, largest),
                (math.hypot(old._norms[0], norms[0]), math.hypot(old._norms[1], norms[1])),
            )
        self._found = {key: self._found[key] for key in order if key in self._found}

    def differences(self) -> tuple[Difference, ...]:
        """Without the steps of one profile alone, where their call ends with equal numbers."""
        kept: list[Difference] = []
        differing: set[Origin | None] = set()
        for each in reversed(self._found.values()):
            if UNROUNDED not in each.names:
                (differing.add if each.differing else differing.discard)(each.origin)
            if UNROUNDED not in each.names or each.origin in differing:
                kept.append(each)
        return tuple(reversed(kept))


def _measured(x: Array, y: Array) -> tuple[int, float, tuple[float, float]]:
    """Two NaNs are equal, and so are the two zeros. Values of unlike shapes differ throughout."""
    if x.shape != y.shape:
        return max(x.size, 1), math.inf, (math.inf, 0.0)
    with np.errstate(all="ignore"):
        first, second = x.astype(np.float64).ravel(), y.astype(np.float64).ravel()
        differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
        gaps = np.where(differs, np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf), 0)
        if x.dtype.kind in "iu" and y.dtype.kind in "iu":  # float64 cannot tell large ones apart
            differs = (x != y).ravel()
            gaps = np.maximum(gaps, differs)
        norms = _norm(gaps), _norm(first[np.isfinite(first)])
    return int(differs.sum()), float(gaps.max(initial=0)), norms


def _norm(x: Array) -> float:
    top = float(abs(x).max(initial=0))
    return top * math.sqrt(np.square(x / top).sum()) if 0 < top < math.inf else top


@frozen(repr=False)
class Comparison:
    """Print it. `steps` are in the order that they run, and `results` are what a call gives."""

    operator: str
    platforms: tuple[str, str]
    samples: int
    steps: tuple[Difference, ...]
    results: tuple[Difference, ...]

    @property
    def first(self) -> Difference | None:
        """The first step whose results differ, or failing that the first such result."""
        return next((each for each in (*self.steps, *self.results) if each.differing), None)

    def __repr__(self) -> str:
        return printable(self._lines())

    def _lines(self) -> Iterator[str]:
        reference, other = self.platforms
        samples = counted(self.samples, "sample")
        yield f"{self.operator} on {other} against {reference}, over {samples}"
        if (first := self.first) is None:
            yield f"No difference in {counted(len(self.steps), 'step')} or in the results."
            return
        yield f"First difference: {first.name}" + (f", from {first.origin}" if first.origin else "")
        equal = next((n for n, each in enumerate(self.steps) if each is first), len(self.steps))
        if equal:
            yield f"{counted(equal, 'step')} before it gave equal numbers."
        for title, rows in (("step", self.steps[equal:]), ("result", self.results)):
            if rows:
                yield ""
                yield from aligned(
                    [("error", "largest", "differ", "dtype", title), *map(_row, rows)]
                )
        if any(UNROUNDED in each.names for each in self.steps[equal:]):
            yield ""
            yield "* Only one profile has this step. It is set against the same steps in float32."


def _row(each: Difference) -> tuple[str, ...]:
    name = each.name + " *" * (UNROUNDED in each.names)
    return (
        f"{each.error:.1e}" if each.differing else "0",
        f"{each.largest:.1e}" if each.differing else "0",
        f"{each.differing:,} of {each.elements:,}",
        " / ".join(dict.fromkeys(each.dtypes)),
        f"{name}  {each.origin.source}" if each.origin else name,
    )
