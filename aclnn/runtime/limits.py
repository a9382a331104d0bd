"""The most that a device does, as measured by the library's own kernels once in a process."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from aclnn.dtypes import FLOAT32, DType
from aclnn.l0ops.graph import Value, constant
from aclnn.l0ops.products import matmul
from aclnn.l0ops.reduction import reduce_sum
from aclnn.layout import Shape, checked_layout
from aclnn.runtime.clocks import clock_for
from aclnn.runtime.cpu.pool import expected_threads
from aclnn.runtime.small_programs import bound_formula, memory_for

# Rows of float32. The last size is 256 MiB, which is past the share of a cache that we can get.
_ROW, _ROWS = 1 << 12, (1 << 4, 1 << 9, 1 << 14)
_EXTENTS = (32, 128, 256, 384, 768, 2048)
# No size is tried whose run would take longer, to judge by the last. Only an emulated GPU is so
# slow that it stops short of the largest copy.
_COPY_SECONDS, _PRODUCT_SECONDS = 2.0, 0.1
_REPEATS = 5


class _Trial(NamedTuple):
    formula: Callable[..., Value]
    shapes: tuple[Shape, ...]  # the last is the result's
    amount: int  # of bytes or operations


def bandwidth(device: str) -> float:
    """Bytes a second to and from main memory: the better of a sum and a copy."""
    return _bandwidth(device, expected_threads())


def peak(device: str, dtype: DType) -> float:
    """Operations a second, in the fastest of some tall products, which hide their packing."""
    return _peak(device, dtype, expected_threads())


@functools.cache
def _bandwidth(device: str, threads: int) -> float:
    def row_sums(x: Value) -> Value:
        return reduce_sum(x, dims=(1,))

    sums = (_Trial(row_sums, ((n, _ROW), (n, 1)), 4 * n * _ROW) for n in _ROWS)
    copies = (_Trial(lambda x: x, ((n // 2, _ROW),) * 2, 4 * n * _ROW) for n in _ROWS)
    # Only the largest that was tried counts, as the others fit in a cache.
    longest = math.inf if device == "cpu" else _COPY_SECONDS
    return max(_rates(each, FLOAT32, device, longest)[-1] for each in (sums, copies))


@functools.cache
def _peak(device: str, dtype: DType, threads: int) -> float:
    product = functools.partial(matmul, dtype=dtype)
    trials = (_Trial(product, ((4 * n, n), (n, n), (4 * n, n)), 8 * n**3) for n in _EXTENTS)
    return max(_rates(trials, dtype, device, _PRODUCT_SECONDS))


def _rates(trials: Iterable[_Trial], dtype: DType, device: str, longest: float) -> list[float]:
    rates = []
    pace = 0.0  # the seconds that we waited for each byte or operation
    for formula, shapes, amount in trials:
        if pace * amount > longest:
            break
        layouts = [checked_layout("x", shape, None, dtype, device) for shape in shapes]
        tensors = [memory_for(each.high, device) for each in layouts]
        # Pages that were never written would all be read from one page of zeros.
        fills = [
            bound_formula(functools.partial(constant, 1, at.shape, dtype), [tensor], [at], device)
            for tensor, at in zip(tensors, layouts)
        ]
        run = bound_formula(formula, tensors, layouts, device)
        clock = clock_for(device, (), None)
        with clock:
            for launch in (*fills, run):
                launch(None)
            clock.wait()
            best = waited = math.inf
            for _ in range(_REPEATS):
                start = time.perf_counter()
                clock.mark()
                run(None)
                clock.mark()
                best = min(best, *clock.intervals())
                waited = min(waited, time.perf_counter() - start)
        rates.append(amount / (best or waited))
        pace = waited / amount
    return rates
