"""From Dynamo's graph to a callable, through AOTAutograd."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from aclnn.pytorch.compiler.layouts import convolve_channels_last
from aclnn.pytorch.compiler.nodes import name_of, source_of
from aclnn.pytorch.compiler.partition import Partition
from aclnn.pytorch.compiler.placement import Placer
from aclnn.pytorch.compiler.report import GraphReport
from aclnn.pytorch.compiler.rewriting import Rewriter
from aclnn.pytorch.compiler.settings import Settings

_log = logging.getLogger("aclnn")


def compile_graph(
    module: Any, example_inputs: Sequence[Any], settings: Settings, reports: list[GraphReport]
) -> Callable[..., Any]:
    """Each aten graph adds to `reports`. The backward one does when it first runs."""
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

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=functools.partial(compile_one, "inference"),
        fw_compiler=functools.partial(compile_one, "forward"),
        bw_compiler=functools.partial(compile_one, "backward"),
        partition_fn=divide,
    )(module, example_inputs)
    return compiled


def compile_aten(
    module: Any, kind: str, placer: Placer, settings: Settings
) -> tuple[Callable[[list[Any]], Any], GraphReport]:
    """A functional aten graph, as a function of the list of its arguments."""
    partition, report = Partition(module.graph, placer), GraphReport(kind)
    function = Rewriter(partition, settings, report).rewrite(module)
    _warn_of_refusals(partition)
    _log.info("%s", report)
    return function, report


def _drop_detaches(graph: Any) -> None:
    """Autograd detaches the results that it saves, which hides them from the partitioner."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        if all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _warn_of_refusals(partition: Partition) -> None:
    refused = {
        name_of(node): (node, each) for node, each in partition.placements.items() if each.refused
    }
    for name, (node, placement) in refused.items():
        where = f" at {source}" if (source := source_of(node)) else ""
        warnings.warn(f"{name}{where} stays in PyTorch: {placement.reason}", stacklevel=1)
