"""The checks that a plan makes while it runs, and the launches that they join."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.errors import invalid
from aclnn.kernels.ir.loops import Check
from aclnn.kernels.target import Target
from aclnn.l0ops.bounds import bounds_by_step
from aclnn.l0ops.graph import Node, Value, steps_of
from aclnn.planner.fusion import Group, can_join

# How many launches a check tries to join. It keeps planning linear.
MAX_CANDIDATES = 4


def steps_to_plan(results: Sequence[Value]) -> list[Node]:
    """An empty result needs no step, but the indices that lead to it are still checked."""
    steps = steps_of(result for result in results if result.size)
    if all(result.size for result in results):
        return steps
    checking = (step.outputs[0] for step in bounds_by_step(steps_of(results)))
    return list(dict.fromkeys((*steps, *steps_of(checking))))


def find_checks(steps: Sequence[Node]) -> dict[Value, Check]:
    """Each check, by the bool tensor that must be true throughout."""
    found = bounds_by_step(steps)
    checks: dict[Value, Check] = {}
    for index, step in enumerate(steps):
        for bound in found.get(step, ()):
            received = f"one out of range in the step {step.op.name}#{index}"
            detail = invalid(bound.argument, bound.rule, received).detail
            checks[bound.holds()] = Check(len(checks), index, detail)
    return checks


def add_checks(launches: list[list[Group]], checks: Sequence[Group], target: Target) -> None:
    """Each joins a launch of its own step if it can, and is otherwise launched at the end."""
    first_of_step: dict[int, int] = {}
    ready: dict[int, int] = {}
    for index, launch in enumerate(launches if checks else ()):
        for group in launch:
            ready.update(dict.fromkeys(group.writes, index + 1))
            for step in group.steps:
                first_of_step.setdefault(step, index)
    for check in checks:
        earliest = max((ready.get(buffer, 0) for buffer in check.reads), default=0)
        start = max(earliest, first_of_step.get(check.nest.checks[0].step, 0))
        candidates = (
            launches[start : start + MAX_CANDIDATES] + launches[max(start, len(launches) - 1) :]
        )
        launch = next((each for each in candidates if can_join(each, check, target)), [])
        if not launch:
            launches.append(launch)
        launch.append(check)
