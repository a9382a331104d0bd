"""glu_backward from tiny tensors to large ones, and the fixed costs of a call and of an import."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch

import aclnn
from benchmarks import contestants, jobs, suite, timing
from benchmarks.results import Row

SIZES = {"4x64": (4, 64), "256x1024": (256, 1024), "4096x4096": (4096, 4096)}
COLD_CALL = """
import time
start = time.perf_counter()
import aclnn
imported = time.perf_counter()
import numpy as np
grad, x = np.ones((4, 64), np.float32), np.ones((4, 128), np.float32)
aclnn.glu_backward(grad, x)
print(imported - start, time.perf_counter() - imported)
"""


def _glu_backward(shape: tuple[int, int], dtype: str) -> dict[str, float]:
    job = jobs.glu_backward(*shape, getattr(torch, dtype))
    out = torch.empty_like(job.arguments[1])
    into = functools.partial(torch.ops.aten.glu_backward.grad_input, *job.arguments, grad_input=out)
    return contestants.race(job, eager=into, rounds=15)


def _eight(x: torch.Tensor) -> torch.Tensor:
    for _ in range(4):
        x = x * x + x
    return x


def _tiny_calls() -> Iterator[Row]:
    grad, x, dim = jobs.glu_backward(*SIZES["4x64"], torch.float32).arguments
    out, peer = torch.empty_like(x), torch.ops.aten.glu_backward
    into, allocating = peer.grad_input, peer.default
    _, executor = aclnn.glu_backward.get_workspace_size(grad, x, dim, out)
    composed = aclnn.compose(_eight)
    for job, ours, eager in (
        (
            "glu_backward, `run`",
            lambda: aclnn.glu_backward.run(None, executor),
            lambda: into(grad, x, dim, grad_input=out),
        ),
        (
            "glu_backward, in one call",
            lambda: aclnn.glu_backward(grad, x, dim),
            lambda: allocating(grad, x, dim),
        ),
        ("add, in one call", lambda: aclnn.add(x, x), lambda: torch.add(x, x)),
        ("eight composed operators, in one call", lambda: composed(x), lambda: _eight(x)),
    ):
        seconds = timing.race({"aclnn": ours, "eager": eager}, rounds=31)
        yield {"table": "calls", "job": job, "seconds": seconds}


def _start_up() -> Iterator[Row]:
    samples = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as empty:
            environment = {**os.environ, "ACLNN_CACHE_DIR": empty}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
            printed = subprocess.check_output([sys.executable, "-c", COLD_CALL], env=environment)
            samples.append(map(float, printed.split()))
    for job, times in zip(("`import aclnn`", "a first call, with an empty cache"), zip(*samples)):
        yield {"table": "start-up", "job": job, "seconds": {"time": statistics.median(times)}}


def rows(wanted: suite.Wanted) -> Iterator[Row]:
    for dtype in ("float32", "float16", "bfloat16"):
        for size, shape in SIZES.items():
            labels = {"job": "glu_backward", "dtype": dtype, "size": size}
            if wanted(*labels.values()):
                yield {"table": "glu", **labels, "seconds": _glu_backward(shape, dtype)}
    if wanted("calls"):
        yield from _tiny_calls()
    if wanted("start-up"):
        yield from _start_up()


if __name__ == "__main__":
    suite.main("glu", rows, __doc__)
