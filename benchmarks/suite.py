"""The command line that every suite shares: it measures, prints the tables, and stores the rows."""

import argparse
import datetime
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from aclnn.kernels.cpu.machine import host
from benchmarks import report, results, timing

ROOT = Path(__file__).parent.parent
MEASURED = "aclnn", "examples", "benchmarks/*.py"
LIBRARIES = "torch", "onnxruntime", "llama-cpp-python", "transformers"

# Whether the job with these labels was asked for.
Wanted = Callable[..., bool]


def main(name: str, rows: Callable[[Wanted], Iterable[results.Row]], description: str) -> None:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    add_options(parser)
    options = parser.parse_args()
    if options.store and _git("status", "--porcelain", *MEASURED):
        parser.error("stored results name their commit, so commit your changes first")
    commit = _git("rev-parse", "--short", "HEAD") if options.store else ""
    started = datetime.datetime.now(datetime.UTC).isoformat(timespec="minutes")
    threads = os.environ.setdefault("ACLNN_NUM_THREADS", str(torch.get_num_threads()))
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    timing.keep_freed_memory()

    found, start = [], time.perf_counter()
    for row in rows(lambda *labels: bool(options.only.search(" ".join(labels)))):
        found.append(row)
        print(f"{time.perf_counter() - start:5.0f} s  {report.label(row)}", file=sys.stderr)
    if options.store:
        results.store(name, results.Results(machine(), commit, started, found))
    if found:
        print(f"## {name}, on {report.describe(machine())}\n\n{report.tables(found, '###')}")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--only",
        type=re.compile,
        default=re.compile(""),
        help="a regular expression on a row's labels, such as 'softmax float32'",
    )
    group.add_argument("--store", action="store_true", help="replace the stored results")


def machine() -> dict[str, str]:
    versions = {each.name.replace("_", "-"): each for each in importlib.metadata.distributions()}
    return {
        "processor": host().cpu,
        "threads": str(torch.get_num_threads()),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        **{name: versions[name].version for name in LIBRARIES if name in versions},
    }


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()
