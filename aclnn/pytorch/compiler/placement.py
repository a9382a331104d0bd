"""Whether a node is ours, and the reason if it is not.

A node's formula is tried on this call's shapes, and must give the shapes and dtypes of PyTorch's.
So is PyTorch's kernel, which keeps the node if it raises.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.dtypes import BY_NAME
from aclnn.errors import AclnnError
from aclnn.layout import MAX_RANK
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile
from aclnn.pytorch.compiler.eager import Prober
from aclnn.pytorch.compiler.formula import Declined, Step, TensorFacts, encode, facts, rehearse
from aclnn.pytorch.compiler.nodes import (
    IS_WRITE,
    SYMBOLS,
    example,
    hint,
    hints,
    is_op,
    is_view,
    memory_order,
    tensors_in,
)
from aclnn.pytorch.compiler.rules import RULES, Role, Rule, Unsupported
from aclnn.pytorch.compiler.settings import Settings
from aclnn.pytorch.compiler.speed import why_slower

_SCATTERS = torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default
_CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default
_WITHOUT_RULE = {
    "scaled_dot_product": "PyTorch's CUDA libraries use the tensor cores",
    "dropout": "it draws from PyTorch's random numbers",
}


class Placement(NamedTuple):
    role: Role | None  # None for PyTorch
    reason: str = ""
    refused: bool = False  # whether the reason is that the profile refuses it


class Placer:
    """It remembers each trial, since a model repeats its layers."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._trials: dict[Hashable, Placement] = {}
        self.prober = Prober()

    def place(self, node: Any) -> Placement:
        placement = self._by_rule(node)
        if not placement.refused and (reason := _lacked_dtype(self.settings.profile, node)):
            return Placement(None, reason, refused=True)
        if placement.role is not None and node.target.namespace != "aclnn":
            arguments = torch.fx.map_arg((node.args, node.kwargs), example)
            outcome = self.prober.probe(node.target, *arguments)
            if outcome.error:
                return Placement(None, f"PyTorch raises an error for it: {outcome.error}")
            if facts(outcome.results[0]) != facts(tensors_in(example(node))[0]) and (
                node.target is not _CONVOLUTION_BACKWARD  # whose unwanted results are anything
            ):
                return Placement(
                    None, "PyTorch's kernel gives another dtype or shape than it traces"
                )
        return placement

    def is_ours(self, node: Any) -> bool:
        return self.place(node).role is not None

    def _by_rule(self, node: Any) -> Placement:
        rule = RULES.get(node.target.name()) if is_op(node) else None
        if rule is None:
            known = (reason for word, reason in _WITHOUT_RULE.items() if word in str(node.target))
            return Placement(None, next(known, "aclnn has no rule for it"))
        inputs = node.all_input_nodes
        obstacle = _obstacle(node, inputs, rule.role)
        if rule.role is Role.ATTENTION and not self.settings.is_native:
            obstacle = "the profile does not say how attention rounds"
        if rule.writes and not node.meta.get(IS_WRITE):
            obstacle = "it writes in place"
        slower = "" if obstacle or self.settings.everything else why_slower(rule, node)
        # Under any other profile, even an op that PyTorch will run is tried for a refusal.
        if obstacle or (slower and self.settings.is_native):
            return Placement(None, obstacle or slower)
        try:
            step = encode(node, {each: index for index, each in enumerate(inputs)})
        except (Unsupported, AclnnError) as error:
            return Placement(None, getattr(error, "detail", str(error)))
        results = example(node)
        if isinstance(results, torch.Tensor):
            wanted = [(None, facts(results))]
        else:
            wanted = [(item.args[1], facts(example(item))) for item in node.users if item.users]
        device = tensors_in(results)[0].device.type
        key = step, tuple(facts(example(each)) for each in inputs), tuple(wanted), device
        if key not in self._trials:
            self._trials[key] = self._try(rule, *key)
        placement = self._trials[key]
        return Placement(None, slower) if slower and not placement.refused else placement

    def _try(self, rule: Rule, *trial: Any) -> Placement:
        profile, native = self.settings.profile, built_in("native")
        reason = _trial(profile, *trial)
        if not reason:
            return Placement(Role.FREE if rule.role is Role.FREE else Role.COMPUTES)
        return Placement(None, reason, profile is not native and not _trial(native, *trial))


def _lacked_dtype(profile: Profile, node: Any) -> str:
    """A dtype that the chip lacks binds every op that computes, with or without an operator."""
    if not profile.refused_dtypes or not isinstance(node.target, torch._ops.OperatorBase):
        return ""
    if node.target.namespace == "aclnn" or is_view(node):
        return ""
    for value in map(example, (*node.all_input_nodes, node)):
        for each in tensors_in(value):
            if (name := str(each.dtype).removeprefix("torch.")) in profile.refused_dtypes:
                return f"{profile.name} has no {name}"
    return ""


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


def _trial(
    profile: Profile, step: Step, inputs: Sequence[Any], wanted: Sequence[Any], device: str
) -> str:
    try:
        results = rehearse(profile, step, inputs, device)
    except Declined as error:
        return str(error)
    for index, expected in wanted:
        result = results if index is None else results[index]
        if result is None or not isinstance(expected, TensorFacts):
            return f"aclnn does not give its result number {index}"
        if result.shape != expected.shape or (index is None and result.dtype != expected.dtype):
            return f"aclnn would give {result._value}, unlike PyTorch"
    return ""
