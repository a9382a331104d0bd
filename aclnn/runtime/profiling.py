"""`profile`: the time that each launch of an executor takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
from attrs import evolve

from aclnn.dtypes import INT16, INT32, INT64, UINT8
from aclnn.errors import AclnnError, brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.layout import checked_layout
from aclnn.runtime.backend import Launcher
from aclnn.runtime.clocks import clock_for
from aclnn.runtime.devices import backend_for
from aclnn.runtime.executor import Executor, empty_workspace
from aclnn.runtime.overlap import may_overlap
from aclnn.runtime.small_programs import bound_formula, memory_for
from aclnn.runtime.tensor import Tensor
from aclnn.runtime.timings import LaunchTiming, Span, Timings

REPEATS = range(1, 100_001)
_BITS = {dtype.itemsize: dtype for dtype in (UINT8, INT16, INT32, INT64)}


def profile(
    executor: Executor, workspace: Any = None, stream: Any = None, *, repeats: int = 20
) -> Timings:
    """Time each launch of an executor. Print the result, or save its `to_html()`.

    The tensors end as after one `run`, in place too. Without a workspace, it allocates one.
    """
    if not isinstance(executor, Executor):
        raise invalid("executor", "must come from get_workspace_size", brief(executor))
    try:
        is_integer = isinstance(repeats, int | np.integer)
        if not is_integer or isinstance(repeats, bool | np.timedelta64) or repeats not in REPEATS:
            rule = f"must be an integer from 1 to {REPEATS[-1]:,}"
            raise invalid("repeats", rule, brief(repeats))
        return _profile(executor, workspace, stream, int(repeats))
    except AclnnError as error:
        error.locate(executor.plan.operator, executor.plan.platform)
        raise


def _profile(executor: Executor, workspace: Any, stream: object, repeats: int) -> Timings:
    plan, tensors, whole = executor.plan, executor._tensors, executor._launch
    # `run` makes these checks too, but memory is read before it is called.
    if whole is None:
        raise executor._unbound()
    executor._check_writable()
    if executor._watch is not None:
        executor._watch.check()
    clock = clock_for(plan.device, tensors, stream)
    if workspace is None:
        workspace = empty_workspace(executor)
    buffer = executor._checked_workspace(workspace)

    backend = backend_for(plan.device)
    parts = [backend.load(evolve(plan, launches=(each,))).bind(tensors) for each in plan.launches]
    snapshots = [_Snapshot(output, plan.device) for output in _in_place_outputs(executor)]

    def restore() -> None:
        for snapshot in snapshots:
            snapshot.restore(stream)

    def timed(launchers: Sequence[Launcher]) -> list[float]:
        restore()
        clock.mark()
        for launch in launchers:
            launch(buffer, stream)
            clock.mark()
        return clock.intervals()

    with clock:
        for snapshot in snapshots:
            snapshot.save(stream)
        try:
            executor._run(workspace, stream)  # which also warms the caches
            clock.wait()
            timed(parts)
            rounds = [(timed([whole]), timed(parts)) for _ in range(repeats)]
        except KeyboardInterrupt:
            restore()
            raise
    spans = _end_to_end([each for _, each in rounds])
    return Timings(
        plan,
        repeats,
        median(seconds for (seconds,), _ in rounds),
        tuple(LaunchTiming(*each, plan.device) for each in zip(plan.launches, spans)),
    )


def _end_to_end(rounds: Sequence[Sequence[float]]) -> list[tuple[Span, ...]]:
    """The spans of each launch, without the time between one repeat and the next."""
    durations = [duration for each in rounds for duration in each]
    spans = tuple(map(Span, itertools.accumulate(durations, initial=0.0), durations))
    count = len(rounds[0])
    return [spans[launch::count] for launch in range(count)]


def _in_place_outputs(executor: Executor) -> list[Tensor]:
    """Running again would read what these hold, so each repeat must find them as they were."""
    count = executor._prepared.input_count
    inputs, outputs = executor._tensors[:count], executor._tensors[count:]
    read = [output for output in outputs if any(may_overlap(each, output) for each in inputs)]
    return read + [inputs[slot] for slot in executor._prepared.updated]


class _Snapshot:
    """A copy of one tensor's elements. They move as integers, so that every bit is kept."""

    def __init__(self, tensor: Tensor, device: str) -> None:
        strided = tensor.layout._replace(dtype=_BITS[tensor.layout.dtype.itemsize])
        dense = checked_layout("out", strided.shape, None, strided.dtype, device)
        self._memory = memory_for(dense.high, device)
        self.save = bound_formula(_same, [tensor, self._memory], [strided, dense], device)
        self.restore = bound_formula(_same, [self._memory, tensor], [dense, strided], device)


def _same(x: Value) -> Value:
    return x
