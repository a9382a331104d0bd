"""Check every model type of the installed transformers, and write docs/models.md.

    python -m tools.sweep                  # all of them
    python -m tools.sweep llava whisper    # trace these again
    python -m tools.sweep --misses         # trace those again that were not traced whole
    python -m tools.sweep --resume         # trace only those that are new

Each model's calls are kept in a file. Every run ends by judging all that are kept, so after a
change to the rules alone, --resume is enough. The page is written once every model has been traced.
"""

import argparse
import gc
import json
import os
import pickle
import signal
import time
import warnings
from pathlib import Path

# A few default configurations would fetch a backbone's from the hub.
os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", OMP_NUM_THREADS="1")

import transformers

from tools.sweep import configs, diffusion, judging, page, recording

ROOT = Path(__file__).parents[2]


class OutOfTime(BaseException):
    pass


def out_of_time(*frame):
    raise OutOfTime


def record(name, limit):
    start = time.process_time()
    signal.signal(signal.SIGPROF, out_of_time)
    try:
        signal.setitimer(signal.ITIMER_PROF, limit, 1)
        result = recording.record(name)
    except OutOfTime:
        result = {"status": "stopped", "why": f"it took over {limit} s"}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    # Each model imports more modules, which every later collection would walk.
    gc.collect()
    gc.freeze()
    seconds = time.process_time() - start
    print(f"{name} {result['status']} {seconds:.1f} s {result['why'][:200]}", flush=True)
    return result


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="model types; by default all")
    parser.add_argument("--misses", action="store_true", help="keep the whole traces so far")
    parser.add_argument("--resume", action="store_true", help="keep every trace so far")
    parser.add_argument("--limit", type=int, default=120, help="seconds of one core for a model")
    parser.add_argument("--cache", type=Path, default=ROOT / ".cache/sweep")
    given = parser.parse_args()
    if unknown := sorted(set(given.names) - {*diffusion.BUILDERS, *configs.TYPES}):
        parser.error(f"no such model type: {', '.join(unknown)}")
    return given


def main():
    given = options()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    given.cache.mkdir(parents=True, exist_ok=True)
    paths = {name: given.cache / f"{name}.pickle" for name in (*diffusion.BUILDERS, *configs.TYPES)}
    results = {}
    if given.names or given.misses or given.resume:
        results = {
            name: pickle.loads(path.read_bytes()) for name, path in paths.items() if path.exists()
        }
    kept = {name for name in results if given.resume or results[name]["status"] == "traced"}
    gc.freeze()

    # A type without an auto class comes last, since another may turn out to hold it.
    loose = {name for name in configs.TYPES if not configs.class_name(name)}
    for name in given.names or sorted(paths.keys() - kept, key=lambda name: (name in loose, name)):
        holder = page.holder(name, results)
        inside = name in loose and holder and results[holder]["status"] == "traced"
        results[name] = {"status": "part", "why": ""} if inside else record(name, given.limit)
        paths[name].write_bytes(pickle.dumps(results[name]))

    verdicts = {name: judging.judged(result) for name, result in results.items()}
    (given.cache / "verdicts.json").write_text(json.dumps(verdicts, indent=1))
    if len(verdicts) == len(paths):
        (ROOT / "docs/models.md").write_text(page.written(verdicts))
        print("Wrote docs/models.md.")


if __name__ == "__main__":
    main()
