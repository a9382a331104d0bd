"""An aten graph again, with a call in the place of each cluster."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from aclnn.l0ops.graph import postorder
from aclnn.pytorch.compiler.formula import encode
from aclnn.pytorch.compiler.nodes import (
    IS_FROZEN,
    IS_PACKED,
    IS_WRITE,
    example,
    is_item,
    is_op,
    is_view,
    memory_order,
    name_of,
    origin_of,
    source_of,
    tensors_in,
)
from aclnn.pytorch.compiler.observing import observed_region, timed_op
from aclnn.pytorch.compiler.partition import Cluster, Partition
from aclnn.pytorch.compiler.recording import Program
from aclnn.pytorch.compiler.refusals import refusal, warn_of
from aclnn.pytorch.compiler.region import Region
from aclnn.pytorch.compiler.report import GraphReport, RegionReport
from aclnn.pytorch.compiler.settings import Settings

aten = torch.ops.aten

# These take a microsecond or two less through Python's own binding than through torch.ops.
_METHODS = {
    each: each.overloadpacket.__name__
    for each in (
        *(aten.t.default, aten.transpose.int, aten.permute.default, aten.unsqueeze.default),
        *(aten.view.default, aten.expand.default, aten.detach.default),
        *(aten.mm.default, aten.bmm.default, aten.addmm.default),
    )
}


def _order(tensor: Any) -> tuple[int, ...]:
    return memory_order(tensor) or tuple(range(tensor.ndim))


class Rewriter:
    def __init__(self, partition: Partition, settings: Settings, report: GraphReport) -> None:
        self._partition = partition
        self._settings = settings
        self._report = report
        self._graph = torch.fx.Graph()
        self._copies: dict[Any, Any] = {}
        self._regions: dict[Program, Region] = {}

    def rewrite(self, module: Any) -> Callable[[list[Any]], Any]:
        """The result empties its list of arguments, so that each is freed after its last use."""
        partition = self._partition
        for node in module.graph.nodes:
            cluster = partition.clusters.get(node)
            if cluster is not None:
                if cluster.position == partition.positions[node] and cluster.outputs:
                    self._call(cluster)
            elif not partition.is_free(node):
                for each in self._with_views([node]):
                    self._copy(each)
        self._graph.set_codegen(torch.fx.graph._BoxedCodeGen())
        forward = torch.fx.GraphModule(module, self._graph).forward
        refusals, platform = self._refusals(), self._settings.profile.name

        def run(arguments: list[Any]) -> Any:
            for message in refusals:
                warn_of(message, platform)
            return forward(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _refusals(self) -> list[str]:
        """One for each op, with the line of its first use."""
        messages: dict[str, str] = {}
        for node, placement in self._partition.placements.items():
            if placement.refused and (name := name_of(node)) not in messages:
                messages[name] = refusal(name, source_of(node), placement.reason)
        return list(messages.values())

    def _with_views(self, nodes: list[Any]) -> list[Any]:
        """The nodes and the views and fills that they read, each after what it reads."""

        def free_inputs(node: Any) -> list[Any]:
            return [each for each in node.all_input_nodes if self._partition.is_free(each)]

        return postorder(nodes, free_inputs)

    def _copy(self, node: Any) -> None:
        if node in self._copies:
            return
        copy = self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        if node.op != "call_function" or is_item(node) or IS_FROZEN in node.meta:
            return
        if node.target in _METHODS:
            copy.op, copy.target = "call_method", _METHODS[node.target]
        reason = self._partition.placements[node].reason
        if self._partition.is_free(node):
            if is_view(node):
                return
            reason = "it only fills a tensor for PyTorch"
        if tensors_in(example(node)) or not isinstance(example(node), int | torch.SymInt):
            fallback = self._report.add_fallback(name_of(node), reason, source_of(node))
            if self._settings.times and is_op(node):
                copy.op, copy.target = "call_function", timed_op(node.target, fallback)

    def _call(self, cluster: Cluster) -> None:
        members = sorted(cluster.nodes, key=self._partition.positions.__getitem__)
        steps = self._with_views(members)
        inside = set(steps)
        inputs = {
            each: None for node in steps for each in node.all_input_nodes if each not in inside
        }
        tensors = [each for each in inputs if isinstance(example(each), torch.Tensor)]
        tensors.sort(key=lambda each: not each.meta.get(IS_PACKED))
        numbers = [each for each in inputs if not isinstance(example(each), torch.Tensor)]
        indices = {node: index for index, node in enumerate((*numbers, *tensors, *steps))}
        writes = [each for each in members if IS_WRITE in each.meta]
        outputs = sorted(cluster.outputs.keys() - writes, key=indices.__getitem__)
        device = example(next(iter(cluster.outputs))).device
        program = Program(
            device.type,
            tuple(encode(node, indices) for node in steps),
            tuple((indices[node], _order(example(node))) for node in outputs),
            tuple(tensors.index(each.args[0]) for each in writes),
        )
        if program not in self._regions:
            ops = tuple(name_of(node) for node in members if not is_item(node))
            report = RegionReport(ops, next(filter(None, map(source_of, members)), ""))
            self._report.regions.append(report)
            self._regions[program] = Region(program, self._settings, report, self._report)
        region = self._regions[program]
        region.report.count += 1

        function = region.call_site(device)
        if self._settings.explains:
            is_gradient = self._report.kind == "backward"
            origins = [origin_of(node, is_gradient=is_gradient) for node in steps]
            function = observed_region(
                function, program, origins, device, self._settings, region.report
            )
        function.__name__ = function.__qualname__ = f"region_{cluster.position}"
        copies = self._copies
        arguments = tuple(copies[each] for each in numbers), *(copies[each] for each in tensors)
        call = self._graph.call_function(function, arguments)
        copies.update((each, copies[each.args[0]]) for each in writes)
        for index, node in enumerate(outputs):
            copies[node] = self._graph.call_function(operator.getitem, (call, index))
