"""Finding the runs of launches that repeat, as the layers of a model do."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from aclnn.planner.plan import Launch, PlanRecord, Step

# A fold must spare the reader at least so many launches.
MIN_FOLDED = 2
# A layer is looked for among so many of the next launches that are like its first.
_MAX_PERIODS = 64
_PASSING = frozenset({"Contiguous", "Reshape", "BroadcastTo", "Precomputed", "Depend"})
# For each operand of a launch's steps, how many launches earlier it was made. 0 if none made it.
Links = Sequence[int]


class Fold(NamedTuple):
    """The `period` launches from `start` on recur until `stop`.

    The last repeat may end early, as a model's last layer fuses with what follows it.
    """

    start: int
    period: int
    stop: int

    @property
    def shown(self) -> range:
        return range(self.start, self.start + self.period)

    @property
    def repeats(self) -> int:
        return -(-(self.stop - self.start) // self.period)


def only_passes_on(step: Step) -> bool:
    """Whether its result holds the elements of its first operand as they are."""
    is_same = step.op == "Cast" and step.inputs[0].dtype is step.outputs[0].dtype
    return is_same or step.op in _PASSING


def working_steps(launch: Launch) -> list[Step]:
    """A last layer that writes the output is still like the others."""
    main = launch.main_step
    return [x for x in launch.steps if x is main or not (only_passes_on(x) or x.op == "ViewCopy")]


def kind_of(launch: Launch) -> Hashable:
    """Equal for the same work from the same lines, whatever the tensors and the numbers."""

    def of_step(step: Step) -> Hashable:
        types = tuple((each.dtype, each.shape) for each in (*step.inputs, *step.outputs))
        origin = step.origin and step.origin._replace(module="")
        return step.op, types, origin, None if step.op == "Slice" else repr(step.attrs)

    # These show what the steps do not: packing, strides, and the axes of a broadcast.
    reads = tuple((x.extents, *sorted(each.strides for each in x.loads)) for x in launch.nests)
    return launch.bytes_moved, reads, _wiring(launch), *map(of_step, working_steps(launch))


def _wiring(launch: Launch) -> Hashable:
    """For each operand, which of the launch's own results it is, or else whether it is a number."""
    working = {step.index: place for place, step in enumerate(working_steps(launch))}
    sources: dict[str, Hashable] = {}
    wiring: list[Hashable] = []
    for step in launch.steps:
        operands = [sources.get(each.name, each.value is not None) for each in step.inputs]
        if step.index in working:
            wiring += operands
            sources.update((x.name, (working[step.index], n)) for n, x in enumerate(step.outputs))
        else:
            sources[step.outputs[0].name] = operands[0]
    return tuple(wiring)


def links_of(plan: PlanRecord) -> list[Links]:
    sources: dict[str, str] = {}
    for step in filter(only_passes_on, plan.steps):
        sources[step.outputs[0].name] = sources.get(step.inputs[0].name, step.inputs[0].name)
    makers: dict[str, int] = {}
    links: list[Links] = []
    for number, launch in enumerate(plan.launches):
        steps = working_steps(launch)
        makers.update((x.name, number) for step in steps for x in step.outputs if x.is_intermediate)
        names = (sources.get(each.name, each.name) for step in steps for each in step.inputs)
        links.append([number - makers.get(name, number) for name in names])
    return links


def numbers_of(launch: Launch) -> str:
    """What `kind_of` leaves out, apart from the names of tensors."""
    steps = working_steps(launch)
    return repr([(step.attrs, [each.value for each in step.inputs]) for step in steps])


def find_folds(kinds: Iterable[Hashable], links: Sequence[Links]) -> list[Fold]:
    numbers: dict[Hashable, int] = {}
    sequence = [numbers.setdefault(kind, len(numbers)) for kind in kinds]
    places: list[list[int]] = [[] for _ in numbers]
    for place, number in enumerate(sequence):
        places[number].append(place)
    folds, start = [], 0
    while start < len(sequence):
        alike = places[sequence[start]]
        first = bisect.bisect_right(alike, start)
        best = Fold(start, 1, start + 1)
        for later in alike[first : first + _MAX_PERIODS]:
            fold = _longest(sequence, links, start, later - start)
            best = max(best, fold, key=_spared)
        if _spared(best) >= MIN_FOLDED:
            folds.append(best)
        start = best.stop if _spared(best) >= MIN_FOLDED else start + 1
    return folds


def _spared(fold: Fold) -> int:
    return fold.stop - fold.shown.stop


def _longest(sequence: Sequence[int], links: Sequence[Links], start: int, period: int) -> Fold:
    def within_repeat(launch: int) -> Links:
        return [each * (each <= (launch - start) % period) for each in links[launch]]

    end = start + period
    while (
        end < len(sequence)
        and sequence[end] == sequence[end - period]
        and within_repeat(end) == within_repeat(end - period)
    ):
        end += 1
    rest = (end - start) % period
    return Fold(start, period, end if 2 * rest > period else end - rest)
