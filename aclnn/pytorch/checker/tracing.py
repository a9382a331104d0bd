"""Running a model on fake tensors, forward and perhaps backward, under the watcher."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from aclnn.errors import brief, invalid
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.platform.selection import use_platform
from aclnn.pytorch.checker.calls import NO_SOURCE, Judgement
from aclnn.pytorch.checker.coverage import Reached, reached
from aclnn.pytorch.checker.fakes import Fakes
from aclnn.pytorch.checker.findings import Coverage, listed
from aclnn.pytorch.checker.guards import NeedsValues
from aclnn.pytorch.checker.holders import Holders
from aclnn.pytorch.checker.patches import patched
from aclnn.pytorch.checker.placement import Device, chip_device
from aclnn.pytorch.checker.reading import reads_answered
from aclnn.pytorch.checker.replay import Replay, inputs_of
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.sources import Place, Sources
from aclnn.pytorch.checker.targets import Subject
from aclnn.pytorch.checker.watching import Watcher

_OWN_INPUTS = (
    "Write a function that returns the model and real inputs, and check `module:function`."
)


class _NeedsGradients(BaseException):
    """The function differentiates for itself, so it must start again in grad mode."""


class Stage:
    """Inside `active`, every tensor is fake. Afterwards, `reached` says how far the code got."""

    def __init__(self, device: Device | None = None) -> None:
        self.fakes = Fakes(device)
        self.holders = Holders(self.fakes)
        self.reached = Reached(0, 0, {}, [])

    @contextlib.contextmanager
    def active(self, *, gradients: bool) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(gradients),
            self.fakes.active(),
            self.holders.active(),
            reads_answered(self.fakes),
        ):
            try:
                yield
            finally:
                self.reached = reached(self.holders.called, self.fakes.used)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map(self.fakes.convert, (args, kwargs))
        return function(*args, **kwargs)


def trace(subject: Subject, chips: Sequence[Chip], report: Report, caller: str = "") -> None:
    """Fill the report. Chips that run the same ops share one pass over the model."""
    model, args, kwargs = subject[:3]
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if not (isinstance(model, torch.export.ExportedProgram) or callable(model)) or isinstance(
        model, type
    ):
        rule = "must be a module, a function or an exported program"
        raise invalid("model", rule, "a class" if isinstance(model, type) else brief(model))
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise invalid("kwargs", "must be a mapping", brief(kwargs))
    kwargs = dict(kwargs or {})
    if isinstance(args, Mapping):
        kwargs, args = {**args, **kwargs}, ()
    args = tuple(args) if isinstance(args, list | tuple) else (args,)
    subject = subject._replace(model=model, args=args, kwargs=kwargs)
    groups = [
        [chip for chip in chips if _path(chip) == path] for path in dict.fromkeys(map(_path, chips))
    ]
    notes, backward = dict(report._notes), report.backward
    try:
        for group in groups:
            _Trace(subject, group, report, caller).run(backward)
    except _NeedsGradients:
        report._forget_findings()
        report.backward, report._notes = True, notes
        for group in groups:
            _Trace(subject, group, report, caller).run(backward)


def _path(chip: Chip) -> tuple[Any, ...]:
    """What decides which ops run. Code for the device may ask it which dtypes it has."""
    return bool(chip.attention), chip_device() and chip.profile.refused_dtypes


class _Trace:
    def __init__(
        self, subject: Subject, chips: Sequence[Chip], report: Report, caller: str
    ) -> None:
        self._subject, self._chips, self._report, self._caller = subject, chips, report, caller
        # Only the user's own code can put its tensors on a device.
        is_foreign = subject.made_up or isinstance(subject.model, torch.export.ExportedProgram)
        self._device = None if is_foreign else chip_device()
        self._stage = Stage(self._device)
        self._direction = "forward"
        self._differentiated = False

    def run(self, backward: bool) -> None:
        """`backward` asks for a backward pass of ours."""
        sources = Sources(sys._getframe(), self._caller)
        sources.layer_names = self._stage.holders.layer_names
        stopped_in = None
        try:
            self._call(sources, backward)
        except Exception as error:
            stack = list(traceback.walk_tb(error.__traceback__))[::-1]
            source, stock, layer = sources.search(stack)
            line = source or self._caller or stock or "<unknown>:0"
            self._record_failure(error, sources.given or Place(line, layer))
            stopped_in = self._direction
        self._record_coverage(stopped_in)
        for note in self._stage.fakes.values.notes:
            self._report._note(note)

    def _call(self, sources: Sources, backward: bool) -> None:
        stage, report = self._stage, self._report
        model, args, kwargs = self._subject[:3]
        owner = getattr(model, "__self__", model)
        if isinstance(model, torch.export.ExportedProgram):
            model, args, kwargs = Replay(model, sources), inputs_of(model, args, kwargs), {}
            owner = model.module
        device = self._device and self._device._replace(locate=stage.fakes.locate)
        watcher = Watcher(self._chips, report, sources, device=device)
        if device:
            stage.fakes.uploaded.update((each, True) for each in _to_upload(owner, args, kwargs))
        asked = {each.name: each.requested for each in report.platforms}[
            self._chips[0].profile.name
        ]
        # A model is not to blame for an index that comes of made-up inputs.
        made_up = self._subject.made_up
        watcher.judge.values_of = (lambda _: None) if made_up else stage.fakes.certain_values
        with (
            use_platform(asked) if device else contextlib.nullcontext(),
            stage.active(gradients=report.backward),
            patched(torch.autograd, "_engine_run_backward", self._run_backward),
        ):
            stage.holders.adopt_reachable([owner, model, args, kwargs])
            args, kwargs = tree_map(stage.fakes.convert, (args, kwargs))
            if isinstance(owner, torch.nn.Module):
                if getattr(model, "__name__", None) == "forward":
                    stage.holders.called[id(owner)] = owner
                    stage.fakes.open_modules += 1
                if owner.training and not report.backward and _depends_on_training(owner):
                    report._note("The model is in training mode. Call `.eval()` for inference.")
            weights = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else []
            given = (*_tensors((args, kwargs)), *weights)
            wanted = any(each.requires_grad for each in given) or stage.holders.has_optimiser
            if backward and not wanted:
                args, kwargs = tree_map_only(torch.Tensor, _needing_gradient, (args, kwargs))
            with watcher.watching():
                results = [model(*args, **kwargs)]
                results.extend(stage.call(*each) for each in self._subject.apart)
                if backward:
                    self._backward(results, watcher)

    def _run_backward(self, original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not (self._report.backward or all(each.requires_grad for each in _tensors(outputs))):
            raise _NeedsGradients
        self._direction, self._differentiated = "backward", True
        result = original(outputs, *args, **kwargs)
        self._direction = "forward"
        return result

    def _backward(self, results: Sequence[Any], watcher: Watcher) -> None:
        """A training step has done this itself."""
        if self._stage.holders.stepped:
            return
        outputs = [each for each in _tensors(list(map(_loss, results))) if each.requires_grad]
        outputs = [each for each in outputs if not (self._differentiated and _is_spent(each))]
        if not outputs:
            if self._differentiated:
                return
            self._direction = "backward"
            raise ValueError("no tensor that the model returns depends on one that requires grad")
        with watcher.quietly():
            cotangents = [each.new_empty(each.shape) for each in outputs]
        torch.autograd.backward(outputs, cotangents)

    def _record_failure(self, error: Exception, place: Place) -> None:
        cause = str(error).strip().partition("\n\n")[0][:500]
        if isinstance(error, NeedsValues):
            fix = "Check the parts around this line, or run it for real with `aclnn run`."
        else:
            cause = f"{type(error).__name__}: {cause}"
            fix = "Make the model run on the CPU with these arguments."
            if self._subject.made_up:
                fix = f"The inputs were made up, and may not fit this model. {_OWN_INPUTS}"
        self._report.error = self._report.error or f"{cause} ({place.source})"
        reason = f"tracing stopped here, so the rest was not checked: {cause}"
        self._record_unknown("(tracing)", reason, fix, place)

    def _record_coverage(self, stopped_in: str | None) -> None:
        layers, ran, parts, idle = self._stage.reached
        left_out = [f"the code for {name}" for name in self._subject.left_out]
        missed = () if stopped_in else (*parts, *left_out)
        coverage = Coverage(
            layers=layers, ran=ran, stopped_in=stopped_in, not_run=missed, idle=tuple(idle)
        )
        if self._report.coverage is None or stopped_in:
            self._report.coverage = coverage
        if missed:
            reason = f"part of the model did not run, and was not checked: {listed(missed)}"
            fix = (
                "Give it the inputs that those parts need, or check a function that calls it once "
                "for each use. Delete a part that you never run."
            )
            place = Place(self._caller or "<unknown>:0", missed[0])
            made_up = self._subject.made_up
            self._record_unknown("(coverage)", reason, _OWN_INPUTS if made_up else fix, place)

    def _record_unknown(self, title: str, reason: str, fix: str, place: Place) -> None:
        for chip in self._chips:
            judgement = Judgement("unknown", None, reason, fix, NO_SOURCE)
            self._report._add(chip.profile.name, title, self._direction, judgement, *place)


def _to_upload(owner: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments, and what `.to(device)` would move of a model that is all on the host."""
    held = [*owner.parameters(), *owner.buffers()] if isinstance(owner, torch.nn.Module) else []
    return _tensors((args, kwargs)) + held * all(each.is_cpu or each.is_meta for each in held)


def _needing_gradient(tensor: Any) -> Any:
    """Not a leaf, which the model could not write to."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    return tensor.detach().requires_grad_().clone()


def _depends_on_training(model: Any) -> bool:
    kinds = torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm
    return any(isinstance(each, kinds) for each in model.modules())


def _tensors(tree: Any) -> list[Any]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _loss(result: Any) -> Any:
    has_loss = isinstance(result, Mapping) and isinstance(result.get("loss"), torch.Tensor)
    return result["loss"] if has_loss else result


def _is_spent(output: Any) -> bool:
    """Whether a backward pass has freed part of its graph, as a returned loss's is."""
    pending, seen = [output.grad_fn], set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        try:
            for name in dir(node):
                if name.startswith("_saved_") or name == "saved_tensors":
                    getattr(node, name)
        except RuntimeError:
            return True
        pending.extend(earlier for earlier, _ in node.next_functions)
    return False
