"""Running a model on fake tensors, forward and perhaps backward, under the watcher."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from aclnn.errors import brief, invalid
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker.calls import NO_SOURCE, Judgement
from aclnn.pytorch.checker.fakes import Fakes, NeedsValues
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.sources import Place, Sources, is_users
from aclnn.pytorch.checker.watching import Watcher


def trace(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    chips: Sequence[Chip],
    report: Report,
    caller: str = "",
) -> None:
    """Fill the report. Chips that run the same ops share one pass over the model."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    exported = isinstance(model, torch.export.ExportedProgram)
    if not (exported or callable(model)) or isinstance(model, type):
        rule = "must be a module, a function or an exported program"
        raise invalid("model", rule, "a class" if isinstance(model, type) else brief(model))
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise invalid("kwargs", "must be a mapping", brief(kwargs))
    kwargs = dict(kwargs or {})
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **kwargs}
    args = tuple(args) if isinstance(args, list | tuple) else (args,)
    for fused in dict.fromkeys(bool(chip.attention) for chip in chips):
        group = [chip for chip in chips if bool(chip.attention) is fused]
        _trace_once(model, args, kwargs, group, report, caller)


def _trace_once(
    model: Any, args: Any, kwargs: Any, chips: Sequence[Chip], report: Report, caller: str
) -> None:
    sources = Sources(sys._getframe(), caller)
    fakes, watcher = Fakes(), Watcher(chips, report, sources)
    sources.layer_names = fakes.layer_names
    direction = "forward"
    try:
        if isinstance(model, torch.export.ExportedProgram):
            model, args, kwargs = _Replay(model, sources), _inputs_of(model, args, kwargs), {}
        owner = model.module if isinstance(model, _Replay) else getattr(model, "__self__", model)
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(report.backward),
            fakes.active(),
        ):
            args, kwargs = tree_map(fakes.convert, (args, kwargs))
            inputs = _tensors((args, kwargs))
            weights = []
            if isinstance(owner, torch.nn.Module):
                fakes.adopt(owner)
                weights = list(owner.parameters())
                if owner.training and not report.backward and _depends_on_training(owner):
                    report._note("The model is in training mode. Call `.eval()` for inference.")
            if report.backward and not any(each.requires_grad for each in (*inputs, *weights)):
                args, kwargs = tree_map_only(torch.Tensor, _needing_gradient, (args, kwargs))
            with watcher.watching():
                result = model(*args, **kwargs)
                if report.backward:
                    direction = "backward"
                    _backward(result, watcher)
    except Exception as error:
        stack = list(traceback.walk_tb(error.__traceback__))[::-1]
        source, stock, layer = sources.search(stack)
        place = sources.given or Place(source or caller or stock or "<unknown>:0", layer)
        _record_failure(error, place, direction, chips, report)
    for note in fakes.notes:
        report._note(note)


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


def _backward(result: Any, watcher: Watcher) -> None:
    if isinstance(result, Mapping) and isinstance(result.get("loss"), torch.Tensor):
        result = result["loss"]
    outputs = [each for each in _tensors(result) if each.requires_grad]
    if not outputs:
        raise ValueError("no tensor that the model returns depends on one that requires grad")
    with watcher.quietly():
        cotangents = [torch.empty(each.shape, dtype=each.dtype) for each in outputs]
    torch.autograd.backward(outputs, cotangents)


def _record_failure(
    error: Exception, place: Place, direction: str, chips: Sequence[Chip], report: Report
) -> None:
    cause = str(error).strip().partition("\n\n")[0][:500]
    fix = "Make the model run on the CPU with these arguments, without `.cuda()` or `.npu()`."
    if isinstance(error, NeedsValues):
        fix = "Check the parts around this line, or run it for real under `aclnn.enforce_platform`."
    else:
        cause = f"{type(error).__name__}: {cause}"
    report.error = report.error or f"{cause} ({place.source})"
    reason = f"tracing stopped here, so the rest was not checked: {cause}"
    for chip in chips:
        failure = Judgement("unknown", None, reason, fix, NO_SOURCE)
        report._add(chip.profile.name, "(tracing)", direction, failure, *place)


def _inputs_of(program: Any, args: Any, kwargs: Any) -> list[Any]:
    """The graph's flat inputs: those given, else the program's own examples."""
    if not (args or kwargs):
        if program.example_inputs is None:
            raise ValueError("the exported program holds no example inputs, and none were given")
        args, kwargs = program.example_inputs
    order = program.call_spec.in_spec.child(1).context
    return list(tree_leaves((args, [kwargs[name] for name in order])))


class _Replay(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs an exported graph, with each op at the line that export recorded for it."""

    def __init__(self, program: Any, sources: Sources) -> None:
        super().__init__(program.module())
        self._sources = sources

    def __call__(self, *inputs: Any) -> Any:
        result = self.run(*inputs, enable_io_processing=False)
        self._sources.given = None
        return result

    def run_node(self, node: Any) -> Any:
        lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        # The file may come from another machine, where torch lay elsewhere.
        users = [each for each in lines if is_users(each[0]) and "/torch/nn/" not in each[0]]
        if lines:
            name, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
            layer = f"{name} ({kind.rpartition('.')[2]})" if name else ""
            self._sources.given = Place(":".join((users or lines)[-1]), layer)
        return super().run_node(node)
