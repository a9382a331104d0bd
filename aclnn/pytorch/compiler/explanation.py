"""`explain`: one compiled call, with its reports kept."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from attrs import evolve
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from aclnn.api.parameters import flag
from aclnn.errors import brief, invalid
from aclnn.pytorch.compiler.adapter import compile_graph
from aclnn.pytorch.compiler.refusals import RefusalWarning
from aclnn.pytorch.compiler.report import Explanation, GraphReport
from aclnn.pytorch.compiler.settings import Settings
from aclnn.pytorch.compiler.snapshot import Snapshot


def run_and_explain(
    model: Any,
    args: Any,
    kwargs: Any,
    settings: Settings,
    backward: bool,
    dynamic: bool | None,
    timed: bool,
) -> Explanation:
    if not callable(model):
        raise invalid("model", "must be a module or a function", brief(model))
    backward = flag(backward, "backward", [])
    settings = evolve(settings, explains=True, times=flag(timed, "timed", []))
    dynamic = None if dynamic is None else flag(dynamic, "dynamic", [])
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    if not isinstance(kwargs, Mapping | None) or any(type(key) is not str for key in kwargs or ()):
        raise invalid("kwargs", "must be a dict with names for keys", brief(kwargs))
    args = args if isinstance(args, list | tuple) else (args,)
    graphs: list[GraphReport] = []
    breaks: list[str] = []
    frames: list[CodeType] = []

    def backend(module: Any, example_inputs: Sequence[Any]) -> Any:
        snapshot.keep(example_inputs)  # whatever way the model reached them by
        frames.append(InstructionTranslator.current_tx().output.root_tx.f_code)
        cause = module.compile_subgraph_reason
        if cause is not None and cause.graph_break:
            where = "".join(
                f"  ({os.path.basename(frame.filename)}:{frame.lineno})"
                for frame in cause.user_stack[-1:]
            )
            breaks.append(cause.reason.strip().splitlines()[0] + where)
        return compile_graph(module, example_inputs, settings, graphs)

    original = getattr(model, "_orig_mod", model)
    # Dynamo compiles nothing under a dispatch mode, such as that of `enforce_platform`.
    with (
        _outside_the_recompilation_limit(frames) as isolation,
        _disable_current_modes(),
        torch.compiler.set_stance("default"),
        # The backward pass keeps its graph, which one that reuses saved tensors' memory refuses.
        torch._functorch.config.patch(donated_buffer=False),
        warnings.catch_warnings(action="ignore", category=RefusalWarning),
        Snapshot() as snapshot,
    ):
        compiled = torch.compile(original, backend=backend, dynamic=dynamic, **isolation)
        snapshot.keep([original, *args, *(kwargs or {}).values()])
        if backward:
            args, kwargs = _without_history(args, kwargs)
        with torch.set_grad_enabled(backward):
            results = compiled(*args, **(kwargs or {}))
        if backward:
            _differentiate(results)
    name = getattr(original, "__name__", None)
    name = name if isinstance(name, str) else type(original).__name__
    return Explanation(settings.profile.name, tuple(graphs), tuple(breaks), name, settings.times)


@contextlib.contextmanager
def _outside_the_recompilation_limit(frames: Sequence[CodeType]) -> Iterator[dict[str, bool]]:
    """Past the limit a report would be empty, and the model itself would run in eager mode.

    It gives the options for torch.compile. `frames` are those that the block goes on to compile.
    """
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
        yield {"isolate_recompiles": True}
        return
    # An older torch can only forget all that it has compiled for a frame.
    try:
        with torch._dynamo.config.patch(recompile_limit=sys.maxsize):
            yield {}
    finally:
        for code in frames:
            torch._dynamo.reset_code(code)


def _without_history(*arguments: Any) -> Any:
    """Stand-ins for tensors, so that an in-place op cannot rewrite the caller's autograd graph."""
    made: dict[int, Any] = {}

    def stand_in(tensor: Any) -> Any:
        if tensor.is_leaf and tensor.requires_grad:
            return tensor
        if id(tensor) not in made:
            with torch.enable_grad():
                alias = tensor.detach()
                made[id(tensor)] = alias if tensor.is_leaf else alias.requires_grad_().clone()
            vars(made[id(tensor)]).update(vars(tensor))  # the marks of dynamic axes
        return made[id(tensor)]

    return tree_map_only(torch.Tensor, stand_in, arguments)


def _differentiate(results: Any) -> None:
    leaves = tree_leaves(results)
    outputs = [each for each in leaves if getattr(each, "grad_fn", None) is not None]
    if not outputs:
        raise invalid("backward", "needs a result that requires grad", "none that does")
    pending = [each.grad_fn for each in outputs]
    seen = set(pending)
    for node in pending:
        fresh = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= fresh
        pending += fresh
    inputs = [node.variable for node in pending if hasattr(node, "variable")]
    cotangents = list(map(torch.ones_like, outputs))
    # Part of the graph may be older than this call, and the caller's to differentiate.
    torch.autograd.grad(outputs, inputs, cotangents, retain_graph=True, allow_unused=True)
