"""Whole models under torch.compile.

Each row runs in a fresh process, which checks our result against eager mode's and then times the
contestants in turn. Before that, each compiler's first call has a process with empty caches.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch

from benchmarks import model_jobs, suite
from benchmarks.timing import keep_freed_memory

SECONDS = 3  # for each contestant in a race
SETTLE_SECONDS = 0.02
TOLERANCE = 1e-4  # relative, in the 2-norm
# ReLUs that flip at 0 put eager mode's own float32 gradients some thousandths from float64's.
LOOSER = {("training", "resnet18"): 3e-2}
BFLOAT16_TOLERANCE = 0.1

_DEPLOYED = "minilm-1x16", "minilm-8x64", "bert", "vit", "whisper", "resnet50", "mobilenet-v2"
# For each job of `model_jobs`, its models and its peers.
JOBS = {
    "inference": (_DEPLOYED, ("eager", "inductor", "onnxruntime")),
    "unfrozen": (("block", *_DEPLOYED), ("eager",)),
    "bfloat16": (("minilm-8x64", "bert", "vit", "resnet50"), ("eager",)),
    "generate": (("smollm2",), ("eager", "inductor", "aclnn growing")),
    "sentences": (("minilm-1x16",), ("eager", "aclnn fixed")),
    "training": (("distilbert", "smollm2", "resnet18"), ("eager", "inductor")),
    "adamw": (("distilbert", "resnet18"), ("eager", "inductor")),
}


def first_call(job, name, contestant):
    step = getattr(model_jobs, job)(name, contestant)
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _first_result(step):
    """All draw the same random numbers, so dropout is checked too."""
    torch.manual_seed(2)
    result = step()
    return torch.cat([each.flatten() for each in result]) if isinstance(result, list) else result


def steady_state(job, name, contestants):
    keep_freed_memory()
    steps, results = {}, {}
    for each in contestants:
        steps[each] = getattr(model_jobs, job)(name, each)
        results[each] = _first_result(steps[each]).double()
        steps[each]()
    error = float((results["aclnn"] - results["eager"]).norm() / results["eager"].norm())
    tolerance = BFLOAT16_TOLERANCE if job == "bfloat16" else LOOSER.get((job, name), TOLERANCE)
    if not error < tolerance:
        raise SystemExit(f"aclnn's result differs from eager mode's by {error:.1e}")
    del results

    best = dict.fromkeys(steps, math.inf)
    order, rounds, deadline = list(steps), 0, time.perf_counter() + SECONDS * len(steps)
    while rounds < 5 or time.perf_counter() < deadline:
        for each in order:
            time.sleep(SETTLE_SECONDS)
            times = []
            while sum(times) < 0.1:
                start = time.perf_counter()
                steps[each]()
                times.append(time.perf_counter() - start)
            best[each] = min(best[each], statistics.median(times))
        order.append(order.pop(0))
        rounds += 1
    return best, error


def in_new_process(caches, function, *arguments, has_compiler=True):
    environment = {
        **os.environ,
        "ACLNN_CACHE_DIR": os.path.join(caches, "aclnn"),
        "TORCHINDUCTOR_CACHE_DIR": os.path.join(caches, "inductor"),
        "TMPDIR": caches,  # where Inductor keeps its precompiled headers
        **({} if has_compiler else {"PATH": "", "CXX": ""}),
    }
    command = [sys.executable, "-m", __spec__.name, "--call", json.dumps([function, *arguments])]
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise SystemExit(f"{function} failed for {arguments}")
    return json.loads(finished.stdout.splitlines()[-1])


def measure(job, name, peers):
    with tempfile.TemporaryDirectory() as caches:
        cold = {
            each: in_new_process(
                caches, "first_call", job, name, each, has_compiler=each != "aclnn"
            )
            for each in (("aclnn", "inductor") if "inductor" in peers else ())
        }
        seconds, error = in_new_process(caches, "steady_state", job, name, ["aclnn", *peers])
    return {"seconds": seconds, "error": error, **({"first call": cold} if cold else {})}


def rows(wanted):
    for job, (names, peers) in JOBS.items():
        for name in names:
            if wanted(job, name):
                yield {"table": job, "job": name, **measure(job, name, peers)}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        function, *arguments = json.loads(sys.argv[2])
        measuring = {"first_call": first_call, "steady_state": steady_state}[function]
        print(json.dumps(measuring(*arguments)))
    else:
        suite.main("models", rows, __doc__)
