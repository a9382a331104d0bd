"""From Dynamo's graph to a callable, through AOTAutograd."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame
from torch._functorch.partitioners import min_cut_rematerialization_partition

from aclnn.api.bridge.library import guard_ambient
from aclnn.pytorch.compiler.corrections import correcting, may_hold_traced_strides
from aclnn.pytorch.compiler.layouts import convolve_channels_last
from aclnn.pytorch.compiler.partition import Partition
from aclnn.pytorch.compiler.placement import Placer
from aclnn.pytorch.compiler.report import GraphReport
from aclnn.pytorch.compiler.resizing import resizes_kept_whole
from aclnn.pytorch.compiler.rewriting import Rewriter
from aclnn.pytorch.compiler.settings import Settings

_log = logging.getLogger("aclnn")


def compile_graph(
    module: Any, example_inputs: Sequence[Any], settings: Settings, reports: list[GraphReport]
) -> Callable[..., Any]:
    """Each aten graph adds to `reports`. The backward one does when it first runs."""
    context = torch._guards.TracingContext.try_get()
    if settings.is_ambient and context is not None:
        guard_ambient(settings.profile)
    placer = Placer(settings)

    def divide(joint: Any, *arguments: Any, **options: Any) -> Any:
        _drop_detaches(joint.graph)
        # It saves few tensors, and leaves the backward regions to compute the cheap ones again.
        return min_cut_rematerialization_partition(joint, *arguments, **options)

    def compile_one(kind: str, module: Any, example_inputs: Sequence[Any]) -> Any:
        # In training, the convolutions' gradients lose more by it than the forward pass gains.
        if kind == "inference" and not settings.everything:
            convolve_channels_last(module.graph)
        function, report = compile_aten(module, kind, placer, settings)
        reports.append(report)
        return function

    trace = aot_autograd(
        inference_compiler=functools.partial(compile_one, "inference"),
        fw_compiler=functools.partial(compile_one, "forward"),
        bw_compiler=functools.partial(compile_one, "backward"),
        partition_fn=divide,
    )
    # A caller other than Dynamo brings no context. It has no guards either, so sizes are static.
    context = context or torch._guards.TracingContext(torch._subclasses.FakeTensorMode())
    with (
        torch._guards.tracing(context),
        resizes_kept_whole(module),
        correcting(context.fake_mode, placer.prober) as mended,
    ):
        compiled: Callable[..., Any] = trace(module, example_inputs)
    if mended and may_hold_traced_strides(module):
        reason = f"it may pass as_strided the strides of {mended[0]}, which torch traces wrongly"
        warnings.warn(f"aclnn leaves a function to eager mode: {reason}", stacklevel=1)
        raise SkipFrame(reason)
    return compiled


def compile_aten(
    module: Any, kind: str, placer: Placer, settings: Settings
) -> tuple[Callable[[list[Any]], Any], GraphReport]:
    """A functional aten graph, as a function of the list of its arguments."""
    partition, report = Partition(module.graph, placer), GraphReport(kind)
    function = Rewriter(partition, settings, report).rewrite(module)
    _log.info("%s", report)
    return function, report


def _drop_detaches(graph: Any) -> None:
    """Autograd detaches the results that it saves, which hides them from the partitioner."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        if all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
