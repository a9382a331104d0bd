"""All that needs a real GPU, from a checkout with nothing installed.

    python tools/check_gpu.py [--logs FOLDER] [--minutes 9] [STAGE or STEP ...]

The stages are tensors, benchmark, suite and sanitizer, and run in that order. It exits with 0 only
if every step that was asked for has passed. docs/cuda-testing.md says what each one proves.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TextIO

from write_floors import floors

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ROOT / ".cache" / "gpu-packages"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PASSED, CUT_OFF, NOT_RUN = "passed", "cut off", "not run"
MISSED_TARGETS = 3  # the benchmark's exit code
LEAST_SECONDS = 20  # with less time left, a stage would only import torch
GRACE_SECONDS = 5
SHOWN_FAILURES = 8

PYTEST = (sys.executable, "-m", "pytest", "-q", "--no-summary", "--tb=short", "-m", "cuda")
PYTEST += ("-p", "no:cacheprovider", "-p", "tests.gpu.journal", "-o", "faulthandler_timeout=90")
OUTCOME = re.compile(r"^@ (passed|failed|skipped) (.*)", re.MULTILINE)
# Any other skip means that something is missing here, and so has not been checked.
SKIPPED_BY_DESIGN = re.compile("needs the stand-in|a short run takes every")
# The first is a stage of its own. The rest have no test for a GPU, and import packages that its
# machine may lack.
NOT_IN_SUITE = "gpu", "opinfo", "tosa", "pytorch/checker", "pytorch/npu"
# Between them they launch every kind of kernel.
KERNELS = "kernels/cuda", "ops/test_attention.py", "ops/test_orders.py", "ops/test_scatters.py"
# Each tensor is then an allocation of its own, of just its size.
TIGHT = {"ACLNN_TEST_SANITIZED": "1", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
PROBE = """
import sys, numpy, torch, aclnn
from aclnn.cli.info import info
info()
assert aclnn.neg(numpy.ones(1)) == -1
device = sys.argv[1]
assert device == "cpu" or torch.cuda.is_available(), "torch sees no GPU"
assert aclnn.neg(torch.ones(3, device=device)).tolist() == [-1] * 3
"""

Judge = Callable[[int, str], tuple[str, str]]  # from the exit code and output: a verdict, and why


def judge_exit(code: int, output: str) -> tuple[str, str]:
    return ("failed", f"exit code {code}") if code else (PASSED, "")


def judge_tests(code: int, output: str) -> tuple[str, str]:
    outcomes = OUTCOME.findall(output)
    counts = collections.Counter(outcome for outcome, _ in outcomes)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    if counts["failed"] or code not in (0, 5):  # 5 says that no test was collected
        return "failed", f"{tally or 'no test ran'}; exit code {code}"
    skips = [text for outcome, text in outcomes if outcome == "skipped"]
    if lacking := [text for text in skips if not SKIPPED_BY_DESIGN.search(text)]:
        return "incomplete", f"{tally}, as in {lacking[0]}"
    return (PASSED, tally) if counts[PASSED] else ("incomplete", "no test ran")


def judge_sanitized(code: int, output: str) -> tuple[str, str]:
    verdict, tally = judge_tests(code, output)
    found = re.findall(r"=+ ((?:ERROR|RACECHECK) SUMMARY: (\d+) .*)", output)
    if not found:
        return "failed", f"the sanitizer gave no summary; {tally}"
    is_clean = not any(int(count) for _, count in found)
    return verdict if is_clean else "failed", f"{found[-1][0]}; {tally}"


def judge_planted(report: str) -> Judge:
    def judge(code: int, output: str) -> tuple[str, str]:
        if code and re.search(report, output):
            return PASSED, "the planted overread was reported"
        return "failed", "the planted overread was not reported, so no other would be"

    return judge


def judge_benchmark(allowed: Sequence[int]) -> Judge:
    def judge(code: int, output: str) -> tuple[str, str]:
        totals = re.findall(r"^Of \d+ jobs.*", output, re.MULTILINE)
        if totals and code in allowed:
            return PASSED, totals[-1]
        verdict = "missed targets" if code == MISSED_TARGETS else "failed"
        return verdict, totals[-1] if totals else f"exit code {code}"

    return judge


class Step(NamedTuple):
    name: str
    command: tuple[str, ...]
    judge: Judge = judge_exit
    variables: Mapping[str, str] = {}


class Stage(NamedTuple):
    """Its steps run at once. The last stage of a run may take more than its seconds."""

    name: str
    seconds: int
    steps: Sequence[Step]


def tests(paths: Sequence[str], is_rehearsal: bool, share: float = 0) -> tuple[str, ...]:
    """`share` is the part of the cores that its workers take."""
    workers = min(int(share * CORES), 14)
    parallel = ("-n", str(workers), "--dist", "worksteal") if workers > 1 else ()
    required = () if is_rehearsal else ("--require-gpu",)
    return *PYTEST, *required, *parallel, *(f"tests/{each}" for each in paths)


def tensor_steps(is_rehearsal: bool) -> Iterator[Step]:
    shares = {"operators": 0.35, "autograd": 0.2, "compile": 0.25}
    for name in ("streams", "warm", "operators", "autograd", "compile", "decoding", "cupy", "jax"):
        command = tests([f"gpu/test_{name}.py"], is_rehearsal, shares.get(name, 0))
        yield Step(name, command, judge_tests)


def sanitized(tool: str) -> tuple[str, ...]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    name = "compute-sanitizer"
    program = shutil.which(name) or shutil.which(name, path=toolkit) or name
    # The library asks the driver questions whose answer may be an error, such as cuEventQuery.
    options = "--error-exitcode", "1", "--report-api-errors", "no", "--launch-timeout", "0"
    # Without padding, a read past one tensor could land in the next. cuBLAS's accesses depend on
    # what we pass it, but its barriers are its own affair.
    own = ("--padding", "256") if tool == "memcheck" else ("--kernel-name", "kns=aclnn_")
    return program, "--tool", tool, *options, *own


def sanitizer_steps(is_rehearsal: bool) -> Iterator[Step]:
    """In a rehearsal the stand-in driver, which also checks each access, takes its place."""
    report = "bounds" if is_rehearsal else r"Invalid __global__ read"
    plants = {"planted": "the_librarys", **({} if is_rehearsal else {"planted-torch": "torchs"})}
    for name, owner in plants.items():
        command = tests([f"gpu/planted.py::test_in_{owner}_memory"], is_rehearsal)
        prefix = () if is_rehearsal else sanitized("memcheck")
        yield Step(name, (*prefix, *command), judge_planted(report), TIGHT)
    for tool, share in {"memcheck": 0.4, "racecheck": 0.3, "synccheck": 0.15}.items():
        paths = (*KERNELS, "gpu/test_operators.py") if tool == "memcheck" else KERNELS
        command = *tests(paths, is_rehearsal), "-m", "cuda and not unsanitized"
        if is_rehearsal:
            yield Step(tool, (*command, "--shard", "0/60"), judge_tests, TIGHT)
            continue
        count = max(min(int(share * CORES), 8), 1)
        for index in range(count):
            whole = *sanitized(tool), *command, "--shard", f"{index}/{count}"
            yield Step(f"{tool}.{index}", whole, judge_sanitized, TIGHT)


def stages(is_rehearsal: bool, logs: Path) -> list[Stage]:
    """The most telling first. The benchmark has the card to itself."""
    benchmark = sys.executable, "-m", "benchmarks.gpu", "--json", str(logs / "benchmark.json")
    suite = *tests([""], is_rehearsal, 0.9), *(f"--ignore=tests/{each}" for each in NOT_IN_SUITE)
    allowed = [0]
    if is_rehearsal:
        few = "decoding|host time|softmax|LDP"
        benchmark += "--device", "cpu", "--tokens", "256", "--width", "64", "--only", few
        suite += "--shard", "0/60"
        allowed.append(MISSED_TARGETS)  # they are a GPU's
    return [
        Stage("tensors", 180, [*tensor_steps(is_rehearsal)]),
        Stage("benchmark", 240, [Step("benchmark", benchmark, judge_benchmark(allowed))]),
        Stage("suite", 240, [Step("suite", suite, judge_tests)]),
        Stage("sanitizer", 240, [*sanitizer_steps(is_rehearsal)]),
    ]


def chosen(every: Sequence[Stage], names: Sequence[str]) -> list[Stage]:
    """A sanitizer's silence counts only beside the planted faults, so those always join it."""

    def narrowed(stage: Stage) -> list[Step]:
        if not names or stage.name in names:
            return [*stage.steps]
        named = [each for each in stage.steps if each.name.partition(".")[0] in names]
        plants = [each for each in stage.steps if each.name.startswith("planted")]
        return [each for each in stage.steps if named and (each in named or each in plants)]

    known = {each.name.partition(".")[0] for stage in every for each in (stage, *stage.steps)}
    if unknown := set(names) - known:
        raise ValueError(f"{min(unknown)} is none of {', '.join(sorted(known))}")
    return [stage._replace(steps=steps) for stage in every if (steps := narrowed(stage))]


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    folders = [str(ROOT), str(PACKAGES), os.environ.get("PYTHONPATH")]
    # Many processes share the cores, and Inductor would start a compiler on each for one kernel.
    own = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    return {**os.environ, **own, "PYTHONPATH": os.pathsep.join(filter(None, folders)), **variables}


def installation(is_rehearsal: bool, wheels: Path | None) -> Iterator[Stage]:
    """Many tests compare with the CPU, and numba may have kept llvmlite too old for that."""
    question = "from aclnn.runtime.cpu import jit; raise SystemExit(jit.llvmlite_problem())"
    command = sys.executable, "-c", question
    if subprocess.run(command, env=environment({}), capture_output=True).returncode:
        source = ("--no-index", "--find-links", str(wheels.resolve())) if wheels else ()
        pip = sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary", ":all:", *source
        target = "--upgrade", "--target", str(PACKAGES), f"llvmlite>={floors()['llvmlite']}"
        yield Stage("installation", 90, [Step("llvmlite", (*pip, *target))])
    probe = sys.executable, "-c", PROBE, "cpu" if is_rehearsal else "cuda"
    yield Stage("installation", 90, [Step("installation", probe)])


class Check:
    """Logs and verdicts reach the disk as they come, since the whole run may be killed."""

    def __init__(self, logs: Path, planned: Sequence[Stage], is_rehearsal: bool) -> None:
        self.logs, self.is_rehearsal = logs, is_rehearsal
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self.steps = {
            step.name: {"stage": stage.name, "verdict": NOT_RUN, "detail": "", "seconds": 0}
            for stage in planned
            for step in stage.steps
        }
        for stage in planned:
            for suffix in ("log", "json"):
                (logs / f"{stage.name}.{suffix}").unlink(missing_ok=True)
        self._note({})

    def run(self, stage: Stage, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with (
            (self.logs / f"{stage.name}.log").open("a", buffering=1) as log,
            ThreadPoolExecutor(CORES) as pool,
        ):
            list(pool.map(lambda step: self._perform(step, log, deadline), stage.steps))

    def _perform(self, step: Step, log: TextIO, deadline: float) -> None:
        started = time.monotonic()
        if started > deadline or self.stopping.is_set():
            return
        self._note({step.name: {"verdict": CUT_OFF}})
        try:
            code, output = self._execute(step, log, deadline)
        except OSError as error:
            verdict, detail, output = "incomplete", f"it cannot be started: {error}", ""
        else:
            verdict, detail = (CUT_OFF, "") if code is None else step.judge(code, output)
            if code is None and OUTCOME.search(output):
                detail = f"so far {judge_tests(0, output)[1].partition(';')[0]}"
        seconds = round(time.monotonic() - started)
        self._note({step.name: {"verdict": verdict, "detail": detail, "seconds": seconds}})
        heading = f"== {step.name}: {verdict} after {seconds} s. {detail}"
        print("\n".join([heading, *shown(step, verdict, output)]), flush=True)

    def _execute(self, step: Step, log: TextIO, deadline: float) -> tuple[int | None, str]:
        """Its exit code, or None if it was cut off, and its output."""
        rehearsal = {"ACLNN_TEST_REHEARSAL": "1", "CUDA_VISIBLE_DEVICES": ""}
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment({**step.variables, **(rehearsal if self.is_rehearsal else {})}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,  # so that its workers can be stopped with it
        )
        lines: list[str] = []

        def copy_lines() -> None:
            with process.stdout:
                for line in process.stdout:
                    lines.append(line)
                    if line.strip(".sFE\n"):  # pytest's own marks of progress
                        with self._lock:
                            print(f"{step.name}| {line.rstrip()}", file=log)

        (reader := threading.Thread(target=copy_lines, daemon=True)).start()
        while process.poll() is None and time.monotonic() < deadline:
            if self.stopping.wait(0.05):
                break
        code = process.returncode
        # An interrupt first, at which Python prints where it was.
        for sign in (signal.SIGINT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, sign)
                process.wait(GRACE_SECONDS)
        reader.join(GRACE_SECONDS)
        return code, "".join(lines)

    def _note(self, changes: Mapping[str, Mapping[str, object]]) -> None:
        with self._lock:
            for name, change in changes.items():
                self.steps[name] |= change
            summary = {"rehearsal": self.is_rehearsal, "passed": self.has_passed()}
            text = json.dumps(summary | {"steps": self.steps}, indent=1)
            (self.logs / "summary.json").write_text(text)

    def has_passed(self, stage: str | None = None) -> bool:
        steps = (each for each in self.steps.values() if stage in (None, each["stage"]))
        return all(each["verdict"] == PASSED for each in steps)


def shown(step: Step, verdict: str, output: str) -> list[str]:
    """What a reader needs at once. The log has the rest."""
    failures = [text for outcome, text in OUTCOME.findall(output) if outcome == "failed"]
    if step.name == "installation":
        return output.splitlines()[-24:]
    if verdict == PASSED:
        return []
    misses = re.findall(r"^\| .*\w \|$", output, re.MULTILINE)
    return failures[:SHOWN_FAILURES] or misses[:30] or output.splitlines()[-SHOWN_FAILURES:]


def report(check: Check) -> None:
    print("\nA rehearsal, which says nothing of a GPU:" if check.is_rehearsal else "")
    for name, each in check.steps.items():
        print(f"{name:14}{each['verdict']:16}{each['seconds']:4} s  {each['detail']:.110}")
    left = (name for name, each in check.steps.items() if each["verdict"] in (CUT_OFF, NOT_RUN))
    if check.has_passed("installation") and (names := {x.partition(".")[0]: None for x in left}):
        print(f"For what is left: python tools/check_gpu.py {' '.join(names)}")
    print(f"The logs are in {check.logs}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="STAGE or STEP", help="by default, all")
    parser.add_argument("--logs", type=Path, default=ROOT / ".cache" / "gpu-check")
    parser.add_argument("--minutes", type=float, default=9, help="after which it stops itself")
    parser.add_argument("--wheels", type=Path, help="has llvmlite, if no index can be reached")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU and the stand-in")
    options = parser.parse_args(arguments)
    deadline, logs = time.monotonic() + 60 * options.minutes, options.logs.resolve()
    try:
        planned = chosen(stages(options.rehearse, logs), options.names)
    except ValueError as error:
        parser.error(str(error))
    logs.mkdir(parents=True, exist_ok=True)
    first = [*installation(options.rehearse, options.wheels)]
    check = Check(logs, [*first, *planned], options.rehearse)
    for sign in (signal.SIGINT, signal.SIGTERM):
        signal.signal(sign, lambda *_: check.stopping.set())

    for stage in first:
        check.run(stage, min(stage.seconds, deadline - time.monotonic()))
    for stage in planned if check.has_passed("installation") else ():
        left = deadline - time.monotonic()
        # A stage that hangs must leave time for the next. A rehearsal has few cores, and no haste.
        is_bounded = stage is not planned[-1] and not options.rehearse
        if left >= LEAST_SECONDS:
            check.run(stage, min(stage.seconds, left) if is_bounded else left)
    report(check)
    return 0 if check.has_passed() else 1


if __name__ == "__main__":
    sys.exit(main())
