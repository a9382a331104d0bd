"""All that needs a real GPU, in under eight minutes, from a checkout with nothing installed.

    python tools/check_gpu.py [--logs FOLDER] [--wheels FOLDER] [--rehearse]

It runs the CUDA tests, a graph capture, compute-sanitizer and the benchmark. With --rehearse it
needs no GPU: the tests use the stand-in driver, and the benchmark the CPU.

Many of the tests compare with the CPU. If the machine's llvmlite is too old for that, as numba may
keep it, a newer one goes into a folder of this checkout: from --wheels, or else from pip's index.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from write_floors import floors

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ROOT / ".cache" / "gpu-packages"
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
# The kernels that use shared memory, and then those whose loads only a guard keeps in bounds.
COOPERATIVE = (
    *("tests/kernels/cuda/test_schedules.py", "tests/kernels/cuda/test_products.py"),
    "tests/kernels/cuda/test_streaming.py",
    *("-k", "test_schedules or without_cublas or (test_streaming and not real_layer)"),
)
GUARDED = ("tests/kernels/cuda/test_windows.py",)
# The stages run one after another, and their limits add up to 470 seconds, with an install aside.
PROBE_SECONDS, TEST_SECONDS, BENCHMARK_SECONDS = 30, 220, 220
INSTALL_SECONDS = 90
MISSED_TARGETS = 3  # the benchmark's exit code
PROBE = """
import sys, numpy, torch, aclnn
from aclnn.runtime.cuda.backend import diagnose
for row in [("Python", sys.version.split()[0]), ("torch", torch.__version__), *diagnose()]:
    print(*row, sep=": ")
assert aclnn.neg(numpy.ones(1)) == -1
sys.exit(None if torch.cuda.is_available() or "--rehearse" in sys.argv else "torch sees no GPU")
"""


class Step(NamedTuple):
    name: str
    command: tuple[str, ...] | None  # None where its program is missing
    seconds: int
    shown_lines: int = 3


def environment() -> dict[str, str]:
    folders = [str(ROOT), str(PACKAGES), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def perform(step: Step, logs: Path) -> str:
    """Prints how a step ended, with the end of its log, and returns the verdict."""
    log, started = logs / f"{step.name}.log", time.monotonic()
    with log.open("w") as output:
        if step.command is None:
            verdict = "missing"
        else:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=environment(),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its workers can be stopped with it
            )
            try:
                code = process.wait(step.seconds)
                missed = step.name == "benchmark" and code == MISSED_TARGETS
                verdict = "missed targets" if missed else "failed" if code else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                verdict = "timed out"
    shown = step.shown_lines if verdict == "passed" else max(step.shown_lines, 30)
    heading = f"== {step.name}: {verdict} after {time.monotonic() - started:.0f} s"
    lines = log.read_text(errors="replace").splitlines()[-shown:]
    print("\n".join([heading, *lines, ""]), flush=True)
    return verdict


def sanitizer_step(name: str, tool: str, tests: tuple[str, ...]) -> Step:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    # The library asks the driver questions whose answer may be an error, such as cuEventQuery.
    options = "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
    command = (program, *options, *PYTEST, *tests) if program else None
    return Step(name, command, TEST_SECONDS)


def llvmlite_steps(wheels: Path | None) -> list[Step]:
    """None if the one that the steps would find is new enough."""
    question = "from aclnn.runtime.cpu import jit; raise SystemExit(jit.llvmlite_problem())"
    answer = subprocess.run(
        [sys.executable, "-c", question], env=environment(), capture_output=True
    )
    if not answer.returncode:
        return []
    source = ("--no-index", "--find-links", str(wheels.resolve())) if wheels else ()
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary", ":all:", *source
    target = "--upgrade", "--target", str(PACKAGES), f"llvmlite>={floors()['llvmlite']}"
    return [Step("llvmlite", (*pip, *target), INSTALL_SECONDS)]


def stages(rehearse: bool) -> list[list[Step]]:
    """The steps of a stage run at once. The benchmark has the GPU to itself."""
    workers = min(12, (os.cpu_count() or 1) - 5)
    parallel = ("-n", str(workers)) if workers > 1 else ()
    tests = ("tests/runtime/cuda/test_streams.py",) if rehearse else ("tests", "-k", "cuda")
    files = ("tests/runtime/cuda", "tests/kernels/cuda/test_products.py")
    capture = *files, "-k", "graph or captured"
    probe = (sys.executable, "-c", PROBE, *["--rehearse"] * rehearse)
    small = "--device", "cpu", "--tokens", "256", "--width", "64", "--only", "softmax|LDP"
    benchmark = (sys.executable, "-m", "benchmarks.gpu", *(small if rehearse else ()))
    return [
        [Step("installation", probe, PROBE_SECONDS, 12)],
        [
            Step("tests", (*PYTEST, *parallel, *tests), TEST_SECONDS),
            Step("capture", (*PYTEST, *capture), TEST_SECONDS),
            *(sanitizer_step(tool, tool, COOPERATIVE) for tool in SANITIZER_TOOLS),
            sanitizer_step("memcheck-windows", "memcheck", GUARDED),
        ],
        [Step("benchmark", benchmark, BENCHMARK_SECONDS, 80)],
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--logs", type=Path, default=ROOT / ".cache" / "gpu-check")
    parser.add_argument("--wheels", type=Path, help="for a machine that reaches no index")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)

    verdicts: dict[str, str] = {}
    for stage in filter(None, [llvmlite_steps(options.wheels), *stages(options.rehearse)]):
        with ThreadPoolExecutor(len(stage)) as pool:
            ended = pool.map(lambda step: perform(step, options.logs), stage)
            verdicts.update(zip((step.name for step in stage), ended))
        if any(verdicts.get(name, "passed") != "passed" for name in ("llvmlite", "installation")):
            break
    print(*(f"{name}: {verdict}" for name, verdict in verdicts.items()), sep="\n")
    print(f"The logs are in {options.logs}")
    # The targets are a GPU's, so a rehearsal may miss them.
    allowed = {"passed", "missing", "missed targets"} if options.rehearse else {"passed"}
    return 0 if allowed.issuperset(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
