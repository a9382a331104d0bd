"""What `explain` adds to a compiled graph: each region's plan with the model's lines, and times."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch

from aclnn.errors import AclnnError
from aclnn.planner.locating import located
from aclnn.planner.origins import Origin
from aclnn.pytorch.compiler.eager import with_memory
from aclnn.pytorch.compiler.formula import Declined
from aclnn.pytorch.compiler.recording import Body, Program
from aclnn.pytorch.compiler.region import output_for
from aclnn.pytorch.compiler.report import Fallback, Place, RegionReport
from aclnn.pytorch.compiler.settings import Settings
from aclnn.runtime.executor import Executor
from aclnn.runtime.profiling import profile

REPEATS = 10


def observed_region(
    function: Callable[..., Any],
    program: Program,
    origins: Sequence[Origin],
    device: Any,
    settings: Settings,
    report: RegionReport,
) -> Callable[..., Any]:
    """`function`, which first adds a place to the report. `origins` are the program's steps'."""

    def observe(numbers: Any, given: Sequence[Any]) -> Place:
        # Copies take the writes, so that only `function` changes the model's state.
        tensors = [
            each.new_empty_strided(each.shape, each.stride()).copy_(each)
            if place in program.written
            else each
            for place, each in enumerate(with_memory(given))
        ]
        steps: list[int] = []
        operator, closure, results = Body(program).record(settings.profile, numbers, tensors, steps)
        outputs = [
            output_for(each.shape, order, getattr(torch, each.dtype)).allocate(device)
            for each, (_, order) in zip(results, program.outputs)
        ]
        call, read = operator._read((tensors, closure), (outputs,), settings.profile, settings.fuse)
        plan = located(operator._prepared(call, read).plan, [origins[each] for each in steps])
        if not settings.times:
            return Place(plan)
        prepare = functools.partial(operator._prepared, call)
        executor = Executor(operator, prepare, read, lambda _: plan)
        return Place(plan, profile(executor, repeats=REPEATS))

    def region(numbers: Any, *tensors: Any) -> Any:
        # Where that fails, `function` leaves the work to PyTorch, or raises as the model would.
        with torch.no_grad(), contextlib.suppress(AclnnError, Declined):
            report.places.append(observe(numbers, tensors))
        return function(numbers, *tensors)

    return region


def timed_op(op: Any, fallback: Fallback) -> Callable[..., Any]:
    """An aten op, which adds its time to the report. One with effects runs only once."""
    is_pure = op.namespace in ("aten", "prims") and not op._schema.is_mutable

    def finished() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    def timed(*arguments: Any, **options: Any) -> Any:
        times = []
        for _ in range(REPEATS if is_pure else 1):
            start = finished()
            result = op(*arguments, **options)
            times.append(finished() - start)
        fallback.seconds = (fallback.seconds or 0) + median(times)
        return result

    return timed
