"""`make bench`: prints Markdown tables of times, and of ratios to the fastest peer."""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile

import torch

import aclnn
from aclnn.kernels.cpu.machine import host
from benchmarks import (
    contestants,
    elementwise_jobs,
    indexing_jobs,
    jobs,
    layouts,
    reduction_jobs,
    timing,
    window_jobs,
)

# These have options of their own, and run as `python -m benchmarks.NAME`.
PROGRAMS = ("attention", "products", "tables", "gradients", "models", "llama", "checker")
SUITES = ("glu", "operators", "families", "windows", "layouts", *PROGRAMS)
PEERS = ("eager", "compile", "onnxruntime")
GLU_SIZES = {"tiny": (4, 64), "in cache": (256, 1024), "past cache": (4096, 4096)}
TRANSFORMER_SIZES = {"512x1024": (512, 1024), "509x1021": (509, 1021), "4096x4096": (4096, 4096)}
# Each makes a family's jobs in float32, from a shape.
FAMILIES = {**elementwise_jobs.FAMILIES, **indexing_jobs.FAMILIES, **reduction_jobs.FAMILIES}
FAMILY_SIZES = {"512x1024": (512, 1024), "4096x2048": (4096, 2048)}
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


def measure(job, into_output=False):
    tensors = jobs.tensors_of(job.arguments)
    expected = [each.clone() for each in contestants.as_list(job.eager(*tensors))]
    run, moved = contestants.ours(job, expected)
    field = {
        "aclnn": run,
        "eager": functools.partial(job.eager, *tensors),
        "compile": contestants.compiled(job),
        **contestants.copies(moved),
    }
    if into_output:
        overload = torch.ops.aten.glu_backward.grad_input
        field["eager"] = functools.partial(overload, *job.arguments, grad_input=expected[0])
    if session := contestants.onnx_runtime(job, expected):
        # Its threads spin for longer than the others', so nothing is timed right after it.
        field.update(pause=lambda: None, onnxruntime=session)
    times = timing.race(field, rounds=15 if into_output else timing.ROUNDS)
    times["copy"] = min(times["copy"], times.pop("memcpy"))
    return times


def table(title, rows):
    """`rows` yields a job's name, a dtype, a size and the times."""
    print(f"\n## {title}\n")
    print(
        "| job | dtype | size | aclnn | eager | compile | onnxruntime | copy | speed-up | of copy |"
    )
    print("|---|---|---|" + "--:|" * 7)
    ratios = {}
    for *label, times in rows:
        ratio = min(times[peer] for peer in PEERS if peer in times) / times["aclnn"]
        ratios[tuple(label)] = ratio, times["aclnn"] / times["copy"]
        cells = [
            f"{times[name] * 1e6:.1f}" if name in times else ""
            for name in ("aclnn", *PEERS, "copy")
        ]
        cells += [f"{each:.2f}" for each in ratios[tuple(label)]]
        print(f"| {' | '.join([*label, *cells])} |", flush=True)
    if ratios:
        summarize(ratios)
    return [speed_up for speed_up, _ in ratios.values()]


def summarize(ratios):
    """A row for each job: its speed-ups, each with its time over the copy's in brackets."""
    columns = list(dict.fromkeys(label[1:] for label in ratios))
    print(f"\n| job | {' | '.join(map(' '.join, columns))} |\n|---|" + "--:|" * len(columns))
    for name in dict.fromkeys(label[0] for label in ratios):
        pairs = (ratios.get((name, *column)) for column in columns)
        print(f"| {name} | {' | '.join(f'{p[0]:.2f} ({p[1]:.1f})' if p else '' for p in pairs)} |")
    speed_ups = {label: pair[0] for label, pair in ratios.items()}
    mean = statistics.geometric_mean(speed_ups.values())
    worst = min(speed_ups, key=speed_ups.get)
    print(
        f"\nGeometric mean of {len(ratios)} rows: {mean:.2f}.",
        f"Lowest: {speed_ups[worst]:.2f} ({', '.join(worst)}).",
        f"Below 0.9: {sum(each < 0.9 for each in speed_ups.values())}.",
    )


def short(dtype):
    return str(dtype).removeprefix("torch.")


def glu_rows():
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for size, shape in GLU_SIZES.items():
            job = jobs.glu_backward(*shape, dtype)
            yield job.name, short(dtype), size, measure(job, into_output=True)


def job_rows(make_jobs, sizes, pattern):
    for size, shape in sizes.items():
        for dtype in (torch.float32, torch.bfloat16):
            for job in make_jobs(shape, dtype):
                if re.search(pattern, f"{job.name} {short(dtype)} {size}"):
                    yield job.name, short(dtype), size, measure(job)


def family_rows(family, pattern):
    for size, shape in FAMILY_SIZES.items():
        for job in FAMILIES[family](shape):
            if re.search(pattern, f"{family} {job.name} float32 {size}"):
                yield job.name, "float32", size, measure(job)


def families(pattern):
    found = {family: table(family, family_rows(family, pattern)) for family in FAMILIES}
    found["All"] = [each for speed_ups in found.values() for each in speed_ups]
    print("\n## Families\n\n| family | rows | geometric mean |\n|---|--:|--:|")
    for family, speed_ups in found.items():
        if speed_ups:
            print(f"| {family} | {len(speed_ups)} | {statistics.geometric_mean(speed_ups):.2f} |")


def overheads():
    grad, x, dim = jobs.glu_backward(*GLU_SIZES["tiny"], torch.float32).arguments
    out, peer = torch.empty_like(x), torch.ops.aten.glu_backward
    into, allocating = peer.grad_input, peer.default
    _, executor = aclnn.glu_backward.get_workspace_size(grad, x, dim, out)
    field = {
        "run": lambda: aclnn.glu_backward.run(None, executor),
        "into": lambda: into(grad, x, dim, grad_input=out),
        "one call": lambda: aclnn.glu_backward(grad, x, dim),
        "allocating": lambda: allocating(grad, x, dim),
    }
    times = timing.race(field, rounds=31)
    print("\n## Overheads\n\n| what | aclnn | PyTorch | ratio |\n|---|--:|--:|--:|")
    for ours, theirs in (("run", "into"), ("one call", "allocating")):
        cells = f"{times[ours] * 1e6:.2f} | {times[theirs] * 1e6:.2f}"
        print(f"| {ours}, tiny | {cells} | {times[ours] / times[theirs]:.2f} |")

    samples = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as empty:
            environment = {**os.environ, "ACLNN_CACHE_DIR": empty}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
            printed = subprocess.check_output([sys.executable, "-c", COLD_CALL], env=environment)
            samples.append(map(float, printed.split()))
    imported, called = map(statistics.median, zip(*samples))
    print(f"\n`import aclnn`: {imported:.2f} s. First call, with an empty cache: {called:.2f} s.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append", help="all by default")
    parser.add_argument("--only", default="", help="a regular expression on 'job dtype size'")
    options = parser.parse_args()
    if threads := os.environ.get("ACLNN_NUM_THREADS"):
        torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    timing.keep_freed_memory()
    print(
        f"{host().cpu}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"ONNX Runtime {contestants.onnxruntime.__version__}. Times are in microseconds."
    )
    suites = options.suite or SUITES
    if "glu" in suites:
        table("glu_backward", glu_rows())
        overheads()
    if "operators" in suites:
        table("Operators", job_rows(jobs.transformer_jobs, TRANSFORMER_SIZES, options.only))
    if "families" in suites:
        families(options.only)
    if "windows" in suites:
        table("Windows", job_rows(window_jobs.window_jobs, window_jobs.MAPS, options.only))
    if "layouts" in suites:
        layouts.main()
    for name in (each for each in PROGRAMS if each in suites):
        print(f"\n## {name.capitalize()}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


main()
