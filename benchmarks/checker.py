"""What a chip's rules cost: `aclnn check` on a 7B Llama, and one op that is judged as it runs."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import aclnn
from benchmarks import suite, timing

LLAMA_7B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float16",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
RUNS = {
    "forward, one chip": ["--platform", "910b"],
    "forward and backward, one chip": ["--platform", "910b", "--backward"],
    "forward and backward, every chip": ["--backward"],
}
# A process starts with its parent's peak of memory, so a small one stands between.
MEASURING = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""
VERDICTS = "0", "1"  # the exit codes of a check that ran to its end


def _checks(wanted):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_7B))
        for job in filter(wanted, RUNS):
            command = [sys.executable, "-m", "aclnn", "check", folder, "--tokens=2048", *RUNS[job]]
            printed = subprocess.check_output(
                [sys.executable, "-c", MEASURING, *command], text=True
            )
            seconds, peak, code = printed.split()
            if code not in VERDICTS:
                raise SystemExit(f"aclnn check failed with exit code {code}")
            memory = int(peak) * (1 if sys.platform == "darwin" else 1024)
            times = {"time": float(seconds)}
            yield {"table": "checker", "job": job, "seconds": times, "memory": memory}


def _judged_ops():
    x = torch.ones(4, 64)
    aclnn.simulate_npu("910b")
    for job, scope, tensor in (
        ("on the CPU", contextlib.nullcontext(), x),
        ("under `enforce_platform`", aclnn.enforce_platform("910b"), x),
        ("on the simulated device", contextlib.nullcontext(), x.npu()),
    ):
        with scope:
            seconds = timing.race({"time": functools.partial(torch.add, tensor, tensor)})
        yield {"table": "judged", "job": f"`torch.add` {job}", "seconds": seconds}


def rows(wanted):
    yield from _checks(wanted)
    if wanted("judged"):
        yield from _judged_ops()


if __name__ == "__main__":
    suite.main("checker", rows, __doc__)
