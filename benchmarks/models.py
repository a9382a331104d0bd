"""Whole models under torch.compile: `python -m benchmarks.models`.

For each model and mode it times the first call in a fresh process with empty caches, checks the
results and gradients against eager mode's, and then times all three in turn in one process.
"""

import argparse
import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import time

import torch

from benchmarks.networks import NETWORKS
from benchmarks.timing import keep_freed_memory

MODES = ("inference", "training")
SECONDS = 8  # for each race
KINDS = ("result", "gradients")
TOLERANCE = 1e-4  # relative, in the 2-norm
# ReLUs that flip at 0 put eager mode's own float32 gradients some thousandths from float64's.
LOOSER = {("resnet18", "gradients"): 3e-2}


def build(name, mode):
    torch.manual_seed(0)
    model, inputs = NETWORKS[name]()
    return model.train(mode == "training"), inputs


def stepper(model, inputs, mode, backend):
    """A function that makes one call, and returns the result and any gradients."""
    function = model if backend == "eager" else torch.compile(model, backend=backend)
    leaves = [each for each in (*inputs, *model.parameters()) if each.requires_grad]
    cotangent = []

    def infer():
        with torch.no_grad():
            return function(*inputs), ()

    def train():
        result = function(*inputs)
        if not cotangent:
            generator = torch.Generator().manual_seed(1)
            cotangent.append(torch.randn(result.shape, generator=generator))
        return result, torch.autograd.grad(result, leaves, cotangent, allow_unused=True)

    return train if mode == "training" else infer


def first_call(name, mode, backend):
    model, inputs = build(name, mode)
    start = time.perf_counter()
    stepper(model, inputs, mode, backend)()
    return time.perf_counter() - start


def errors(name, model, inputs, mode):
    """Both draw the same random numbers, so dropout is checked too."""
    outcomes = []
    for backend in ("aclnn", "eager"):
        step = stepper(copy.deepcopy(model), inputs, mode, backend)
        torch.manual_seed(2)
        result, gradients = step()
        flat = [each.flatten() for each in gradients if each is not None]
        outcomes.append([result.detach(), *([torch.cat(flat)] if flat else [])])
    found = {}
    for kind, ours, theirs in zip(KINDS, *outcomes):
        found[kind] = math.sqrt((ours - theirs).square().sum() / theirs.square().sum())
        if not found[kind] < LOOSER.get((name, kind), TOLERANCE):
            raise SystemExit(f"aclnn's {kind} differ from eager mode's by {found[kind]:.1e}")
    return found


def steady_state(name, mode, backends):
    keep_freed_memory()
    model, inputs = build(name, mode)
    found = errors(name, model, inputs, mode)
    steps = {backend: stepper(model, inputs, mode, backend) for backend in backends}
    for step in (*steps.values(), *steps.values()):
        step()
    best = dict.fromkeys(steps, math.inf)
    order, rounds, deadline = list(steps), 0, time.perf_counter() + SECONDS
    while rounds < 6 or time.perf_counter() < deadline:
        for backend in order:
            start = time.perf_counter()
            steps[backend]()
            best[backend] = min(best[backend], time.perf_counter() - start)
        order.append(order.pop(0))
        rounds += 1
    return best, found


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


def row(name, mode, compilers):
    with tempfile.TemporaryDirectory() as caches:
        cold = {
            each: in_new_process(
                caches, "first_call", name, mode, each, has_compiler=each != "aclnn"
            )
            for each in compilers
        }
        warm, found = in_new_process(caches, "steady_state", name, mode, ["eager", *compilers])

    def ratio(seconds, peer):
        return f"{seconds[peer] / seconds['aclnn']:.2f}" if peer in seconds else ""

    return [
        *(name, mode, f"{warm['aclnn'] * 1e3:.1f}", ratio(warm, "eager"), ratio(warm, "inductor")),
        *(f"{cold['aclnn']:.1f}", ratio(cold, "inductor")),
        *(f"{found[kind]:.0e}" if kind in found else "" for kind in KINDS),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--no-inductor", action="store_true", help="it takes most of the time")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        function, *arguments = json.loads(options.call)
        measure = {"first_call": first_call, "steady_state": steady_state}[function]
        print(json.dumps(measure(*arguments)))
        return
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, float32.")
    print("A ratio is the peer's time over aclnn's, so above 1 aclnn is faster.\n")
    head = ["Model", "Mode", "ms", "Eager", "Inductor", "First call, s", "Inductor's first call"]
    head += ["Error of result", "Of gradients"]
    print("|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
    compilers = ["aclnn"] if options.no_inductor else ["aclnn", "inductor"]
    for name in options.models:
        for mode in options.modes:
            print("|", " | ".join(row(name, mode, compilers)), "|", flush=True)


if __name__ == "__main__":
    main()
