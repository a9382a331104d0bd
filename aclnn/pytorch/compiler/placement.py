"""Whether a node is ours, and the reason if it is not.

A node's formula is tried on this call's shapes, and must give the shapes and dtypes of PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.dtypes import BY_NAME
from aclnn.errors import AclnnError
from aclnn.layout import MAX_RANK
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile
from aclnn.pytorch.compiler.formula import Step, TensorFacts, encode, facts, rehearse
from aclnn.pytorch.compiler.nodes import (
    SYMBOLS,
    example,
    hint,
    hints,
    is_op,
    memory_order,
    tensors_in,
)
from aclnn.pytorch.compiler.rules import RULES, Role, Rule, Unsupported
from aclnn.pytorch.compiler.settings import Settings

# Up to this many multiplications, a product takes less time than a call into PyTorch.
SMALL_PRODUCT = 1 << 13

_SCATTERS = torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default
_WITHOUT_RULE = {
    "scaled_dot_product": "PyTorch's fused attention never stores the scores",
    "convolution": RULES["aten::convolution"].reason,
    "dropout": "it draws from PyTorch's random numbers",
}


class Placement(NamedTuple):
    role: Role | None  # None for PyTorch
    reason: str = ""
    refused: bool = False  # whether it would be ours but for the profile


class Placer:
    """It remembers each trial, since a model repeats its layers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._trials: dict[Hashable, Placement] = {}

    def place(self, node: Any) -> Placement:
        rule = RULES.get(node.target.name()) if is_op(node) else None
        if rule is None:
            known = (reason for word, reason in _WITHOUT_RULE.items() if word in str(node.target))
            return Placement(None, next(known, "aclnn has no rule for it"))
        inputs = node.all_input_nodes
        obstacle = _obstacle(node, inputs, rule.role) or self._slower(rule, node)
        if obstacle:
            return Placement(None, obstacle)
        try:
            step = encode(node, {each: index for index, each in enumerate(inputs)})
        except (Unsupported, AclnnError) as error:
            return Placement(None, getattr(error, "detail", str(error)))
        results = example(node)
        if isinstance(results, torch.Tensor):
            wanted = [(None, facts(results))]
        else:
            wanted = [(item.args[1], facts(example(item))) for item in node.users if item.users]
        key = step, tuple(facts(example(each)) for each in inputs), tuple(wanted)
        if key not in self._trials:
            self._trials[key] = self._try(rule, *key)
        return self._trials[key]

    def _slower(self, rule: Rule, node: Any) -> str:
        if self._settings.everything or rule.role in (Role.COMPUTES, Role.FREE):
            return ""
        if rule.role is Role.PRODUCT:
            sizes = *example(node).shape, example(node.args[-1]).shape[-2]
            if all(type(size) is int for size in sizes) and math.prod(sizes) <= SMALL_PRODUCT:
                return ""
        return rule.reason

    def _try(self, rule: Rule, *trial: Any) -> Placement:
        profile, native = self._settings.profile, built_in("native")
        reason = _trial(profile, *trial)
        if not reason:
            return Placement(Role.FREE if rule.role is Role.FREE else Role.COMPUTES)
        return Placement(None, reason, profile is not native and not _trial(native, *trial))


def _obstacle(node: Any, inputs: Sequence[Any], role: Role) -> str:
    """What rules a node out, whatever its op."""
    values = [example(each) for each in inputs]
    if not all(isinstance(each, (torch.Tensor, int, float, *SYMBOLS)) for each in values):
        return "an argument is neither a tensor nor a number"
    results = tensors_in(example(node))
    tensors = tensors_in(values) + results
    if not results:
        return "it gives no tensor"
    for each in tensors:
        if each.layout is not torch.strided or each.is_neg() or each.ndim > MAX_RANK:
            return f"aclnn takes plain strided tensors, of rank at most {MAX_RANK}"
        if str(each.dtype).removeprefix("torch.") not in BY_NAME:
            return f"aclnn has no {each.dtype}"
        if each.device.type not in ("cpu", "cuda"):
            return f"aclnn has no back end for {each.device.type}"
        if each.device != tensors[0].device:
            return "its tensors are on several devices"
        if None in hints((*each.shape, *each.stride())):
            return "a size depends on a tensor's data"
    if any(isinstance(each, SYMBOLS) and hint(each) is None for each in values):
        return "a number depends on a tensor's data"
    if node.kwargs.get("pin_memory"):
        return "its result is in pinned memory"
    # An assignment to a slice gives a piece with the slice's strides, which only the scatter reads.
    scattered = all(user.target in _SCATTERS and user.args[0] is not node for user in node.users)
    if (
        role is not Role.FREE
        and not (scattered and node.users)
        and any(memory_order(each) is None or hint(each.storage_offset()) for each in results)
    ):
        return "its result lies inside a larger tensor"
    return ""


def _trial(profile: Profile, step: Step, inputs: Sequence[Any], wanted: Sequence[Any]) -> str:
    try:
        results = rehearse(profile, [step], inputs)[-1]
    except Unsupported as error:
        return str(error)
    except AclnnError as error:
        return f"{error.operator or 'aclnn'} refuses it on {profile.name}: {error.detail}"
    for index, expected in wanted:
        result = results if index is None else results[index]
        if result is None or not isinstance(expected, TensorFacts):
            return f"aclnn does not give its result number {index}"
        if result.shape != expected.shape or (index is None and result.dtype != expected.dtype):
            return f"aclnn would give {result._value}, unlike PyTorch"
    return ""
