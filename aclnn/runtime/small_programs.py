"""Programs that the runtime plans for itself, from a formula in level-0 ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aclnn.l0ops.graph import Value, placeholder
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.layout import DEVICE_ALIGNMENT, Layout
from aclnn.planner.pipeline import make_plan
from aclnn.planner.request import Request
from aclnn.runtime.backend import Launcher
from aclnn.runtime.devices import backend_for
from aclnn.runtime.intake import read_buffer
from aclnn.runtime.tensor import Tensor


def memory_for(size: int, device: str) -> Tensor:
    return read_buffer(backend_for(device).empty_workspace(size, device), "out")


def bound_formula(
    formula: Callable[..., Value], tensors: Sequence[Tensor], layouts: Sequence[Layout], device: str
) -> Callable[[object], None]:
    """A function of a stream, which writes the last tensor from the others."""
    inputs = [placeholder("x", each.shape, each.dtype) for each in layouts[:-1]]
    request = Request(
        operator="formula",
        platform="native",
        device=device,
        fuse=True,
        notes=(),
        inputs=inputs,
        results=[view_copy(formula(*map(contiguous, inputs)))],
        layouts=layouts,
        overlaps=(),
        misaligned=[slot for slot, each in enumerate(tensors) if each.address % DEVICE_ALIGNMENT],
    )
    backend = backend_for(device)
    plan = make_plan(request, backend.target(device))
    launch: Launcher = backend.load(plan).bind(tensors)
    workspace = memory_for(plan.workspace_size, device) if plan.workspace_size else None
    return lambda stream: launch(workspace, stream)
