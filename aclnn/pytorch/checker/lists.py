"""Routes of the ops on lists of tensors, which optimisers call."""

from __future__ import annotations

from typing import Any

from aclnn.platform.ascend.facts import dtypes_in
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker.calls import SOURCE_CODE, AclnnCall, AtenCall, Judgement, Spec, specs
from aclnn.pytorch.checker.definitions import inner_calls
from aclnn.pytorch.checker.rules import not_recorded
from aclnn.pytorch.checker.steps import Route, registration

_NOT_RECORDED = not_recorded("what torch_npu does with these lists is not recorded")


def foreach(chip: Chip, call: AtenCall) -> Route:
    """One kernel for lists that it surely takes. Any others are judged as PyTorch's loop."""
    call = _distinct(call)
    lists = [value for value in call.arguments.values() if _is_list(value) and specs(value)]
    steps = registration(call).steps
    if steps and _suits_one_kernel(chip, call, row := steps[-1].row, lists):
        dtype = lists[0][0].dtype
        if dtype in dtypes_in("H"):
            yield AclnnCall(row, tuple(lists[:1]))
            return
        if dtype not in chip.rows[row].parameters[0].dtypes:
            reason = (
                f"the kernel for whole lists takes no {dtype}, and not every release of torch_npu "
                "tests the dtype before it calls one"
            )
            fix = "Loop over the tensors, or pass foreach=False."
            yield Judgement("doubtful", f"aclnn{row}", reason, fix, SOURCE_CODE)
    calls = inner_calls(call)
    yield from [_NOT_RECORDED] if calls is None else calls


def _is_list(value: Any) -> bool:
    return type(value) is tuple


def _distinct(call: AtenCall) -> AtenCall:
    """The call with one entry for each distinct set of tensors, as a model repeats its layers."""
    given = dict(call.arguments)
    if isinstance(given.get("scalars"), Spec):
        # A tensor on the host, which holds a number for each entry.
        given["scalars"] = (1,) * len(given["self"])
        call = call._replace(overload="ScalarList")
    names = [name for name, value in given.items() if _is_list(value) and value]
    entries = {tuple(specs(each)): each for each in zip(*(given[name] for name in names))}
    return call._replace(arguments=given | dict(zip(names, zip(*entries.values()))))


def _suits_one_kernel(chip: Chip, call: AtenCall, row: str, lists: list[tuple[Spec, ...]]) -> bool:
    dtypes = {each.dtype for each in specs(lists)}
    return (
        row in chip.rows
        and not chip.rows[row].excluded
        and len(dtypes) == 1
        and all(each == lists[0] for each in lists)
        and not any(isinstance(each, complex) for each in call.arguments.values())
        and call.arguments.get("ord", 2) in (1, 2)
        and call.arguments.get("dtype") is None
    )


def fused_adamw(chip: Chip, call: AtenCall) -> Route:
    """One launch for each parameter."""
    given = _distinct(call).arguments
    maxima = given["max_exp_avg_sqs"] if given["amsgrad"] else [None] * len(given["self"])
    tensors = zip(given["self"], given["exp_avgs"], given["exp_avg_sqs"], maxima, given["grads"])
    numbers = [given[name] for name in ("lr", "beta1", "beta2", "weight_decay", "eps", "maximize")]
    for each, step in zip(tensors, given["state_steps"]):
        yield AclnnCall("ApplyAdamWV2", (*each, Spec((1,), step.dtype), *numbers))
