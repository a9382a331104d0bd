"""What the text and the page show of a plan, and what they leave out until asked."""

from __future__ import annotations

import re
from collections.abc import Hashable

from attrs import evolve

from aclnn.errors import brief, invalid
from aclnn.planner.plan import Operand, PlanRecord, Step, abbreviated
from aclnn.viewer.folding import Fold, find_folds, kind_of, links_of, numbers_of, only_passes_on

_MAX_ATTRIBUTE = 48  # characters
_NAME = re.compile(r"%\d+(?:\.\d+)?")


def checked_full(full: object) -> bool:
    if type(full) is not bool:
        raise invalid("full", "must be True or False", brief(full))
    return full


class Listing:
    """A single operator's plan is always `full`, as its steps are the sequence that a chip runs."""

    def __init__(self, plan: PlanRecord, full: bool) -> None:
        self.plan = plan
        self.is_composed = any(step.origin for step in plan.steps)
        self.is_full = full or not self.is_composed
        self.kinds: list[Hashable] = list(map(kind_of, plan.launches)) if self.is_composed else []
        folds = [] if self.is_full else find_folds(self.kinds, links_of(plan))
        self.folds = {each.start: each for each in folds}
        # For each launch, the one that is shown in its place.
        self.stand_ins = list(range(len(plan.launches)))
        for fold in self.folds.values():
            for launch in range(fold.start, fold.stop):
                self.stand_ins[launch] = fold.start + (launch - fold.start) % fold.period
        kept = {each.main_step.index for each in plan.launches}.union(plan.host_steps or ())
        self.hidden: set[int] = set()
        self._sources: dict[str, Operand] = {}  # of the hidden steps' results
        for step in () if self.is_full else plan.steps:
            if only_passes_on(step) and step.index not in kept:
                self.hidden.add(step.index)
                source = step.inputs[0]
                self._sources[step.outputs[0].name] = self._sources.get(source.name, source)

    def shows(self, launch: int) -> bool:
        return self.stand_ins[launch] == launch

    def step(self, index: int) -> Step:
        """It reads straight through the hidden steps."""
        step = self.plan.steps[index]
        return evolve(step, inputs=tuple(map(self._operand, step.inputs))) if self.hidden else step

    def _operand(self, operand: Operand) -> Operand:
        source = self._sources.get(operand.name, operand)
        return evolve(operand, name=source.name, value=source.value)

    def attribute(self, name: str, value: object) -> tuple[str, str]:
        """As it is shown, and whole."""
        whole = f"{name}={abbreviated(value)}".replace("'", "")
        is_cut = not self.is_full and len(whole) > _MAX_ATTRIBUTE
        return whole[:_MAX_ATTRIBUTE].rsplit(" ", 1)[0] + " ..." if is_cut else whole, whole

    def translated(self, text: str) -> str:
        """A reason or a buffer's name, which then names no hidden step."""
        sources = self._sources
        return _NAME.sub(lambda at: sources[at[0]].name if at[0] in sources else at[0], text)

    def described(self, fold: Fold) -> str:
        launches = self.plan.launches
        differ = any(
            numbers_of(launches[each]) != numbers_of(launches[self.stand_ins[each]])
            for each in range(fold.shown.stop, fold.stop)
        )
        rest = (fold.stop - fold.start) % fold.period
        those = f"the {fold.period} launches" if fold.period > 1 else "the launch"
        numbers = " and with other numbers" * differ
        early = f", and the last time only the first {rest}" * bool(rest)
        span = f"launches {fold.start} to {fold.stop - 1}"
        return f"{those} below, each time on other tensors{numbers}{early} ({span})"
