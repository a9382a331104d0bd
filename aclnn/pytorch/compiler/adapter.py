"""From Dynamo's graph to a callable, through AOTAutograd."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from attrs import evolve
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame
from torch._functorch.partitioners import min_cut_rematerialization_partition

from aclnn.api.bridge.library import guard_ambient
from aclnn.pytorch.compiler.corrections import correcting, may_hold_traced_strides
from aclnn.pytorch.compiler.partition import Partition
from aclnn.pytorch.compiler.passes.attention import join_attention
from aclnn.pytorch.compiler.passes.freezing import freeze
from aclnn.pytorch.compiler.passes.layouts import convolve_channels_last
from aclnn.pytorch.compiler.passes.lists import unroll_lists
from aclnn.pytorch.compiler.passes.writes import save_old_values, write_in_place
from aclnn.pytorch.compiler.placement import Placer
from aclnn.pytorch.compiler.report import GraphReport
from aclnn.pytorch.compiler.resizing import resizes_kept_whole
from aclnn.pytorch.compiler.rewriting import Rewriter
from aclnn.pytorch.compiler.settings import Settings
from aclnn.pytorch.compiler.weights import UNWATCHED

_log = logging.getLogger("aclnn")


def compile_graph(
    module: Any, example_inputs: Sequence[Any], settings: Settings, reports: list[GraphReport]
) -> Callable[..., Any]:
    """Each aten graph adds to `reports`. The backward one does when it first runs."""
    context = torch._guards.TracingContext.try_get()
    if settings.is_ambient and context is not None:
        guard_ambient(settings.profile)
    if settings.freeze and any(_is_unwatched(each) for each in example_inputs):
        warnings.warn(UNWATCHED, stacklevel=1)
        settings = evolve(settings, freeze=False)
    placer = Placer(settings)
    parameters = {n for n, x in enumerate(example_inputs) if isinstance(x, torch.nn.Parameter)}

    def divide(joint: Any, *arguments: Any, **options: Any) -> Any:
        _drop_detaches(joint.graph)
        # It saves few tensors, and leaves the backward regions to compute the cheap ones again.
        forward, backward = min_cut_rematerialization_partition(joint, *arguments, **options)
        save_old_values(joint.graph, forward.graph, backward.graph, options["num_fwd_outputs"])
        forward.recompile()
        return forward, backward

    def compile_one(kind: str, module: Any, example_inputs: Sequence[Any]) -> Any:
        _rewrite(module.graph, kind, placer, parameters)
        function, report = compile_aten(module, kind, placer, settings)
        reports.append(report)
        return function

    trace = aot_autograd(
        inference_compiler=functools.partial(compile_one, "inference"),
        fw_compiler=functools.partial(compile_one, "forward"),
        bw_compiler=functools.partial(compile_one, "backward"),
        partition_fn=divide,
        keep_inference_input_mutations=settings.is_native,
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


def _is_unwatched(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and bool(tensor.is_inference())


def _rewrite(graph: Any, kind: str, placer: Placer, parameters: set[int]) -> None:
    settings = placer.settings
    unroll_lists(graph)
    if kind == "inference":
        if settings.is_native:
            join_attention(graph, placer.is_ours)
        # In training, the convolutions' gradients lose more by it than the forward pass gains.
        convolve_channels_last(graph, placer.is_ours)
        if settings.freeze:
            metadata = torch._guards.TracingContext.get().fw_metadata
            static = metadata.static_input_indices
            freeze(graph, static, parameters, placer.is_ours, is_native=settings.is_native)
    write_in_place(graph)


def compile_aten(
    module: Any, kind: str, placer: Placer, settings: Settings
) -> tuple[Callable[[list[Any]], Any], GraphReport]:
    """A functional aten graph, as a function of the list of its arguments."""
    partition = Partition(module.graph, placer, in_layers=kind != "inference")
    report = GraphReport(kind)
    function = Rewriter(partition, settings, report).rewrite(module)
    _log.info("%s", report)
    return function, report


def _drop_detaches(graph: Any) -> None:
    """Autograd detaches the results that it saves, which hides them from the partitioner."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        if all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
