"""What launches cost, summed by operator and by source line."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from aclnn.planner.origins import Line
from aclnn.planner.plan import Launch


class Utilization(NamedTuple):
    """How near a launch comes to the limit of the machine that it is nearest to."""

    fraction: float
    limit: str  # "bandwidth" or "peak"

    def __str__(self) -> str:
        return f"{self.fraction:.0%} of {self.limit}"


class Cost(NamedTuple):
    launch: Launch
    amount: float  # its seconds if it was timed, and otherwise its bytes
    number: int  # in its plan
    utilization: Utilization | None = None
    anchor: str = ""  # of the card that shows it on a page


class Sum(NamedTuple):
    costs: list[Cost]
    amount: float
    share: float


def sums(costs: Iterable[Cost], key: Callable[[Launch], Hashable]) -> list[Sum]:
    """The costliest first."""
    groups: dict[Hashable, list[Cost]] = {}
    for cost in costs:
        groups.setdefault(key(cost.launch), []).append(cost)
    amounts = [math.fsum(each.amount for each in group) for group in groups.values()]
    total = math.fsum(amounts) or math.inf
    found = [Sum(group, amount, amount / total) for group, amount in zip(groups.values(), amounts)]
    return sorted(found, key=lambda each: -each.amount)


def operator_of(launch: Launch) -> str:
    return launch.origin.name if launch.origin else launch.main_step.op


def lines_of(launch: Launch) -> tuple[Line, ...]:
    return launch.origin.lines if launch.origin else ()


def source_of(launch: Launch) -> str:
    return (launch.origin and launch.origin.source) or "no line"


def typical(group: Sum) -> Cost:
    """The one of median cost."""
    return sorted(group.costs, key=lambda each: each.amount)[len(group.costs) // 2]
