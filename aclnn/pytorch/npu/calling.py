"""One of our operators as an op of torch_npu: judged, on device tensors, with gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.api.base import BaseOperator
from aclnn.api.bridge.calls import Call, filled, hollowed, mapped
from aclnn.api.definition import REGISTRY
from aclnn.errors import AclnnError
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile
from aclnn.pytorch.checker import overrides
from aclnn.pytorch.checker.calls import SOURCE_CODE, Judgement
from aclnn.pytorch.checker.judging import Judge
from aclnn.pytorch.checker.rules import TRY_IT
from aclnn.pytorch.npu import placement, simulation
from aclnn.pytorch.npu.devices import HOST, NAME
from aclnn.pytorch.npu.memory import Aliases, host_side, is_tracing
from aclnn.runtime.prepared import Prepared, gather
from aclnn.runtime.tensor import TensorSpec

_NO_DERIVATIVE = Judgement(
    "unknown",
    None,
    "torch_npu registers no derivative for it, so on the chip no gradient may reach its inputs",
    "Train with ops that have one, or call it under `torch.no_grad()`.",
    SOURCE_CODE,
)


class NpuOp(NamedTuple):
    """What is known of one of torch_npu's ops, besides what its operator says."""

    name: str
    operator: str  # ours
    has_derivative: bool = False
    # The chips on which something else than that ACLNN operator serves it, whose rules are unknown.
    elsewhere: tuple[str, ...] = ()
    # Of a result that the operator cannot be asked for by an argument.
    dtype: Any = None

    def __call__(self, /, **given: Any) -> Any:
        """The arguments are those of our operator."""
        operator = REGISTRY[self.operator]
        declared = inspect.signature(type(operator).__call__).parameters
        arguments = tuple(given.get(name, declared[name].default) for name, _ in operator._inputs)
        tensors: list[Any] = []
        step = _Step(self, operator, hollowed(arguments, tensors))
        written = tuple(given)  # so that no tensor passes for a number
        if placement.common_device(self.name, given, written).type != NAME:
            raise NotImplementedError(f"torch_npu.{self.name} takes only tensors on the npu")
        if not operator._writes:
            return _recorded(step, tensors)
        step.run(tensors)
        updated = [given.get(name) for name in operator._updated]
        _after_write(self, [each for each in updated if each is not None])
        return tuple(updated)


class _Step(NamedTuple):
    """The op's forward pass or a gradient of it, with slots for its tensors."""

    op: NpuOp
    operator: BaseOperator
    arguments: tuple[Any, ...]

    @property
    def is_gradient(self) -> bool:
        return self.operator is not REGISTRY[self.op.operator]

    def run(self, tensors: Sequence[Any]) -> Any:
        is_fake = is_tracing()
        specs = filled(self.arguments, [_spec(each) for each in tensors])
        prepared = None
        for judge in _judges(is_fake):
            judge.sources.note_nodes()
            for chip in judge.chips:
                prepared = self._judged(judge, chip, specs) or prepared
        if not is_fake:
            assert prepared is not None
            return self._computed(tensors, prepared)
        # A check goes on past a refusal. Its modes must hear of what the op reads.
        for each in tensors:
            each.detach()
        prepared = prepared or self._prepared(specs, built_in("native"))
        results = self._empty_results(prepared, tensors[0].device)
        return gather(prepared.results, [*[None] * prepared.input_count, *results])

    def _profile(self, chip: Chip) -> Profile:
        return built_in("native") if chip.profile.family in self.op.elsewhere else chip.profile

    def _prepared(self, specs: Any, profile: Profile) -> Prepared:
        return self.operator._prepare_alone(specs, self.operator._inferred, profile, None)

    def _judged(self, judge: Judge, chip: Chip, specs: Any) -> Prepared | None:
        """None after a refusal that does not raise."""
        name, forward = f"torch_npu.{self.op.name}", REGISTRY[self.op.operator]
        serving = REGISTRY.get(f"{forward.name}_backward", forward) if self.is_gradient else forward
        aclnn_op = serving.aclnn_names[0]
        origin = f"CANN 9.1's checks, as phase 1 of aclnn.{serving.name} has them"
        try:
            prepared = self._prepared(specs, self._profile(chip))
        except AclnnError as error:
            fix = "Change the argument to meet the rule, or write the step with PyTorch's ops."
            judge.record(chip, name, [Judgement("refused", aclnn_op, error.detail, fix, origin)])
            return None
        if self.is_gradient and not self.op.has_derivative:
            found = [_NO_DERIVATIVE]
        elif chip.profile.family in self.op.elsewhere:
            reason = f"here torch_npu does not call {aclnn_op}, and its own rules are not recorded"
            found = [Judgement("doubtful", aclnn_op, reason, TRY_IT, SOURCE_CODE)]
        else:
            notes = () if self.is_gradient else prepared.plan.notes
            dtypes = dict.fromkeys(each.dtype for each in prepared.layouts[: prepared.input_count])
            found = [Judgement("doubtful", aclnn_op, each, TRY_IT, origin) for each in notes]
            found = found or [Judgement("ok", aclnn_op, f"accepts {', '.join(dtypes)}", "", origin)]
        judge.record(chip, name, found)
        return prepared

    def _empty_results(self, prepared: Prepared, device: Any) -> list[Any]:
        asked = None if self.is_gradient else self.op.dtype
        return [
            torch.empty(each.shape, dtype=asked or getattr(torch, each.dtype), device=device)
            for each in prepared.layouts[prepared.input_count :]
        ]

    @host_side
    def _computed(self, tensors: Sequence[Any], prepared: Prepared) -> Any:
        aliases, device = Aliases(), tensors[0].device
        running = simulation.current()
        with torch.no_grad():
            arguments = filled(self.arguments, [aliases.on_host(each) for each in tensors])
            is_asked = self.op.dtype is not None and not self.is_gradient
            out = self._empty_results(prepared, HOST)[0] if is_asked else None
            try:
                results = self.operator._call(
                    arguments, out, None, self._profile(running.chip()), None
                )
            except AclnnError as error:  # such as an index out of range
                refusal = Judgement("refused", error.operator, error.detail, "", SOURCE_CODE)
                running.judge().record(running.chip(), f"torch_npu.{self.op.name}", [refusal])
                raise
            return mapped(lambda x: x if x is None else aliases.on_device(x, device), results)


def _spec(tensor: Any) -> Any:
    """A tensor of a dtype that no operator takes is left for the operator to refuse."""
    try:
        return TensorSpec(tuple(tensor.shape), tensor.dtype, tensor.stride())
    except AclnnError:
        return host_side(torch.empty)(tensor.shape, dtype=tensor.dtype, device="meta")


def _judges(is_fake: bool) -> list[Judge]:
    watcher = overrides.innermost_watcher()
    return [
        *([watcher.judge] if watcher else []),
        *([] if is_fake else [simulation.current().judge()]),
    ]


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, step: _Step, forms: list[Any], *tensors: Any) -> Any:
        outputs: list[Any] = []
        forms.append(hollowed(step.run(tensors), outputs))
        context.step, context.form = step, forms[0]
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        step: _Step = context.step
        if reason := getattr(step.operator, "_no_gradient", ""):
            what = f"the gradient of torch_npu.{step.op.name}, {reason},"
            raise simulation.not_simulated(f"torch_npu.{step.op.name}", what)
        call = Call(step.operator, step.arguments, built_in("native"), None)
        arguments = filled(context.form, cotangents), *filled(step.arguments, context.saved_tensors)
        tensors: list[Any] = []
        gradient = call.gradient(context.needs_input_grad[2:])
        results = _recorded(_Step(step.op, gradient, hollowed(arguments, tensors)), tensors)
        return None, None, *call.by_slot(results)


def _recorded(step: _Step, tensors: Sequence[Any]) -> Any:
    forms: list[Any] = []
    outputs = _Recorded.apply(step, forms, *tensors)
    return filled(forms[0], outputs)


def _after_write(op: NpuOp, written: Sequence[Any]) -> None:
    """Autograd did not see the write, so a gradient that passed through it would be wrong."""
    for tensor in written:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
        if torch.is_grad_enabled() and tensor.grad_fn is not None:
            tensor.register_hook(functools.partial(_stop_gradient, op.name))


def _stop_gradient(name: str, gradient: Any) -> None:
    fix = "It works in place and has no derivative, so call it under `torch.no_grad()`."
    raise simulation.not_simulated(f"torch_npu.{name}", f"a gradient through {name}", fix)


def only_defaults(name: str, given: Mapping[str, Any], **defaults: Any) -> None:
    """Raise for an argument that our operator has no counterpart of, unless it is None."""
    for argument, value in given.items():
        is_default = not isinstance(value, torch.Tensor) and value == defaults.get(argument)
        if value is not None and not is_default:
            fix = f"Pass {defaults[argument]!r}." if argument in defaults else "Leave it out."
            what = f"this `{argument}` of torch_npu.{name}"
            raise simulation.not_simulated(f"torch_npu.{name}", what, fix)
