"""Running an exported program, with the lines of the code that it was exported from."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from aclnn.pytorch.checker.sources import Place, Sources, is_users


def inputs_of(program: Any, args: Any, kwargs: Any) -> list[Any]:
    """The graph's flat inputs: those given, else the program's own examples."""
    if not (args or kwargs):
        if program.example_inputs is None:
            raise ValueError("the exported program holds no example inputs, and none were given")
        args, kwargs = program.example_inputs
    order = program.call_spec.in_spec.child(1).context
    return list(tree_leaves((args, [kwargs[name] for name in order])))


class Replay(torch.fx.Interpreter):  # type: ignore[misc]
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
