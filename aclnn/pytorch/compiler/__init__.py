"""`torch.compile(model, backend="aclnn")`, and `explain`. torch is imported only by a call.

AOTAutograd gives graphs of aten ops, which the `passes` rewrite. `placement` decides which ops are
ours, `partition` gathers those into regions, and each `region` is one plan, which `rules` record.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aclnn.pytorch.compiler.report import Explanation
from aclnn.pytorch.compiler.settings import read_options


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The back end that torch.compile finds by the name "aclnn"."""
    from aclnn.pytorch.compiler.adapter import compile_graph

    return compile_graph(graph, example_inputs, read_options(options, mode), [])


def explain(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    platform: str | os.PathLike[str] | None = None,
    backward: bool = False,
    dynamic: bool | None = None,
    options: Mapping[str, Any] | None = None,
    timed: bool = False,
) -> Explanation:
    """Compile `model`, call it once, and report which ops ran in aclnn, and why the rest did not.

    With `backward` it also differentiates the results, and with `timed` it times each launch. The
    model, its arguments and the random generators are left as they were.
    """
    from aclnn.pytorch.compiler.explanation import run_and_explain

    return run_and_explain(
        model, args, kwargs, read_options(options, platform=platform), backward, dynamic, timed
    )
