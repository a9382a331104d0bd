"""The calls that the tables record for an aten call, with its arguments filled in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from aclnn.platform.ascend.torch_npu import Chip, Registration, Step, registrations
from aclnn.pytorch.checker.calls import AclnnCall, AtenCall, Judgement
from aclnn.pytorch.checker.definitions import result_of
from aclnn.pytorch.checker.rules import not_recorded

# An aten call in a route is one that torch_npu makes, and has a route of its own.
Route: TypeAlias = Iterator[AclnnCall | AtenCall | Judgement]
_ABSENT = Registration("")


def registration(call: AtenCall) -> Registration:
    return _ABSENT if "needs_gradient" in call.arguments else registrations().get(call.key, _ABSENT)


def written_steps(chip: Chip, call: AtenCall) -> Sequence[Step]:
    """From the tables that were not extracted. An `out` overload follows the one that it serves."""
    if exact := chip.routes.get(f"{call.name}.{call.overload}"):
        return exact
    first = [each.row for each in registration(call).steps[:1]]
    for key in chip.overloads.get(call.name, ()):
        if [each.row for each in chip.routes[key]] == first:
            return chip.routes[key]
    return chip.routes.get(call.name, ())


def extracted_steps(chip: Chip, call: AtenCall) -> Sequence[Step]:
    """Only where they leave no choice, and the page that their arguments match is the judge."""
    found = registration(call)
    if len(found.steps) != 1:
        return ()
    ((name, arguments, _),) = found.steps
    has_page = name in chip.rows and chip.rows[name].parameters
    return found.steps if has_page and arguments and arguments[0] != "_" else ()


def is_twin(call: AtenCall, row: str) -> bool:
    """Some in-place ops pass their tensor as the plain operator's output."""
    found = registration(call)
    return row in found.twins if found.steps else call.in_place and not row.endswith("Impl")


def filled(steps: Sequence[Step], call: AtenCall, **replaced: Any) -> Route:
    given = {**call.arguments, **replaced}
    if any("result" in step.arguments for step in steps):
        given["result"] = result_of(call)
    for step in steps:
        arguments = tuple(map(given.get, step.arguments))
        if step.arguments[0] == "result" and given["result"] is None:
            yield not_recorded("the result of this call cannot be worked out")
        else:
            keywords = {key: given[name] for key, name in step.keywords.items()}
            yield AclnnCall(step.row, arguments, keywords, is_twin(call, step.row))


def recorded(chip: Chip, call: AtenCall, **replaced: Any) -> Route:
    return filled(written_steps(chip, call), call, **replaced)
