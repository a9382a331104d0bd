"""Runs random cases against a float64 reference, and counts them.

A second process runs the jobs, so a crash or a hang is one more failure, and the run goes on.
Results go to a journal. Run the same command again to continue, or with a larger --jobs to extend.
"""

import argparse
import faulthandler
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.fuzz.jobs import KINDS, Job
from tests.fuzz.journal import Journal

ROOT = Path(__file__).resolve().parents[2]
HANG_SECONDS = 600  # of processor time, for one job, which leaves room for an emulator


def parser():
    made = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    made.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    made.add_argument("--device", choices=("cpu", "cuda:0"), default="cpu")
    made.add_argument("--jobs", type=int, default=1000, help="random plans of each kind")
    made.add_argument("--draws", type=int, default=16, help="cases for each plan")
    made.add_argument("--seed", type=int, default=0)
    made.add_argument("--journal", type=Path, default=ROOT / ".cache" / "fuzz.jsonl")
    made.add_argument("--replay", type=Job.named, metavar="JOB", help="run one job, here")
    made.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    return made


def prepare(device):
    """As for the tests. Returns a function that gives the stand-in driver's new faults."""
    from aclnn.selftest import memory
    from tests import conftest, standin

    conftest.configure_library()
    if device != "cpu" and conftest.cuda_driver() == "standin":
        standin.install()
        memory.SENTINEL_BYTES = 0  # it checks each access against its allocation

    def driver_faults():
        faults = standin.take_faults()
        standin.launches.clear()
        return "\n".join(map(str, faults))

    return driver_faults


def work(options, journal):
    driver_faults, done = prepare(options.device), journal.results()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # whose default is to end the process
    for number in range(options.jobs):
        for kind in options.kinds:
            job = Job(kind, options.device, options.seed, number, options.draws)
            if str(job) in done:
                continue
            journal.append(job)
            signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
            start = time.process_time()
            record = job.record()
            record["failure"] = driver_faults() or record["failure"]
            journal.append(job, **record, seconds=round(time.process_time() - start, 3))
            if record["failure"]:
                print(f"{job} failed", flush=True)


def supervise(command, journal):
    """Starts `command` again after each job that ends it."""
    while True:
        before = len(journal.entries())
        ended = subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        if not ended.returncode:
            return
        if len(journal.entries()) == before or not (name := journal.unfinished()):
            raise SystemExit(f"the worker failed outside any job:\n{ended.stderr}")
        how = "hung" if ended.returncode == -signal.SIGPROF else f"crashed ({ended.returncode})"
        print(name, how, flush=True)
        failure = f"The process {how}.\n{ended.stderr[-3000:]}"
        journal.append(name, cases=1, plans=[], traits={}, failure=failure)


def report(journal):
    failures = journal.failures()
    for name, failure in failures.items():
        print(f"{failure.rstrip()}\nTo replay it: python -m tests.fuzz --replay {name}\n")
    print(journal.summary())
    return int(bool(failures))


def main(arguments):
    options = parser().parse_args(arguments)
    if options.replay:
        faulthandler.enable()
        driver_faults = prepare(options.replay.device)
        count = len(list(options.replay.cases()))
        print(faults := driver_faults(), f"{count} cases ran", sep="")
        return int(bool(faults))
    journal = Journal(options.journal.resolve())
    if options.worker:
        work(options, journal)
        return 0
    journal.path.parent.mkdir(parents=True, exist_ok=True)
    # An emulated Python cannot start another by itself.
    python = os.environ.get("ACLNN_TEST_PYTHON", sys.executable)
    extra = "--worker", "--journal", str(journal.path)
    try:
        supervise([python, "-m", "tests.fuzz", *arguments, *extra], journal)
    except KeyboardInterrupt:
        report(journal)
        return 130
    return report(journal)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
