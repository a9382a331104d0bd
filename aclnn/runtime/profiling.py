"""`profile`: the time that each launch of an executor takes."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Sequence
from statistics import median
from typing import Any, Protocol

import numpy as np
from attrs import evolve

from aclnn.dtypes import INT16, INT32, INT64, UINT8
from aclnn.errors import AclnnError, brief, invalid
from aclnn.l0ops.graph import placeholder
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.layout import Layout, checked_layout
from aclnn.planner.pipeline import make_plan
from aclnn.planner.request import Request
from aclnn.runtime.backend import Launcher
from aclnn.runtime.devices import backend_for
from aclnn.runtime.executor import Executor, empty_workspace
from aclnn.runtime.intake import read_buffer
from aclnn.runtime.overlap import may_overlap
from aclnn.runtime.tensor import Tensor
from aclnn.runtime.timings import LaunchTiming, Span, Timings

REPEATS = range(1, 100_001)
_BITS = {dtype.itemsize: dtype for dtype in (UINT8, INT16, INT32, INT64)}


class Clock(Protocol):
    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

    def wait(self) -> None:
        """Finish the work so far, and raise any error that it found."""

    def mark(self) -> None:
        """Note the time at which the work so far is done."""

    def intervals(self) -> list[float]:
        """The seconds from each mark to the next. The marks are then forgotten."""


class _HostClock(contextlib.nullcontext[None]):
    def __init__(self) -> None:
        super().__init__()
        self._marks: list[int] = []

    def wait(self) -> None:
        """On the CPU, a launch has done both."""

    def mark(self) -> None:
        self._marks.append(time.perf_counter_ns())

    def intervals(self) -> list[float]:
        marks, self._marks = self._marks, []
        return [(end - start) / 1e9 for start, end in itertools.pairwise(marks)]


def profile(
    executor: Executor, workspace: Any = None, stream: Any = None, *, repeats: int = 20
) -> Timings:
    """Time each launch of an executor. Print the result, or save its `to_chrome_trace()`.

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
    clock = _clock_for(plan.device, tensors, stream)
    if workspace is None:
        workspace = empty_workspace(executor)
    buffer = executor._checked_workspace(workspace)

    backend = backend_for(plan.device)
    parts = [backend.load(evolve(plan, launches=(each,))).bind(tensors) for each in plan.launches]
    snapshots = [_Snapshot(output, plan.device) for output in _in_place_outputs(executor)]

    def restore() -> None:
        for snapshot in snapshots:
            snapshot.restore(None, stream)

    def timed(launchers: Sequence[Launcher]) -> list[float]:
        restore()
        clock.mark()
        for launch in launchers:
            launch(buffer, stream)
            clock.mark()
        return clock.intervals()

    with clock:
        for snapshot in snapshots:
            snapshot.save(None, stream)
        try:
            executor._run(workspace, stream)  # which also warms the caches
            clock.wait()
            timed(parts)
            rounds = [(timed([whole]), timed(parts)) for _ in range(repeats)]
        except KeyboardInterrupt:
            restore()
            raise
    return Timings(
        plan,
        repeats,
        median(seconds for (seconds,), _ in rounds),
        tuple(map(LaunchTiming, plan.launches, _end_to_end([each for _, each in rounds]))),
    )


def _clock_for(device: str, tensors: Sequence[Tensor], stream: object) -> Clock:
    if device == "cpu":
        return _HostClock()
    from aclnn.runtime.cuda.clock import StreamClock

    return StreamClock(device, tensors, stream)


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
        self._memory = read_buffer(backend_for(device).empty_workspace(dense.high, device), "out")
        self.save = _copier([tensor, self._memory], [strided, dense], device)
        self.restore = _copier([self._memory, tensor], [dense, strided], device)


def _copier(tensors: Sequence[Tensor], layouts: Sequence[Layout], device: str) -> Launcher:
    source = placeholder("source", layouts[0].shape, layouts[0].dtype)
    request = Request(
        operator="copy",
        platform="native",
        device=device,
        fuse=True,
        notes=(),
        inputs=[source],
        results=[view_copy(contiguous(source))],
        layouts=layouts,
        overlaps=(),
        misaligned=[slot for slot, tensor in enumerate(tensors) if tensor.address % 16],
    )
    backend = backend_for(device)
    return backend.load(make_plan(request, backend.target(device))).bind(tensors)
