"""Check every model type of the installed transformers, and write docs/models.md.

    python -m tools.sweep                  # all of them
    python -m tools.sweep llava whisper    # these again
    python -m tools.sweep --misses         # those without a full verdict again

Each model runs in a fork with a limit on its time, and its result is kept in a file of its own.
The page is written once every model has a result for all the chips.
"""

import argparse
import gc
import json
import os
import resource
import time
import traceback
import warnings
from pathlib import Path

# A few default configurations would fetch a backbone's from the hub.
os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", OMP_NUM_THREADS="1")

import transformers

from aclnn.platform.ascend.torch_npu import chip_names
from tools.sweep import checking, configs, diffusion, page

ROOT = Path(__file__).parents[2]
MEMORY = 12 << 30


def in_a_fork(name, options):
    path = options.results / f"{name}.json"
    path.unlink(missing_ok=True)
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (options.limit, options.limit))
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            result = checking.check(name, options.platform)
            path.write_text(json.dumps({**result, "seconds": round(time.process_time(), 1)}))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    _, _, usage = os.wait4(child, 0)
    if not path.exists():
        late = usage.ru_utime + usage.ru_stime > options.limit - 1
        why = f"it took over {options.limit} s" if late else "the process failed"
        path.write_text(json.dumps({"status": "stopped", "why": why}))
    result = json.loads(path.read_text())
    print(name, result["status"], result.get("seconds", ""), result["why"][:200], flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="model types; by default all")
    parser.add_argument("--misses", action="store_true", help="keep the full verdicts so far")
    parser.add_argument("--resume", action="store_true", help="keep every result so far")
    parser.add_argument("--platform", nargs="+", default=chip_names())
    parser.add_argument("--limit", type=int, default=120, help="seconds of one core for a model")
    parser.add_argument("--results", type=Path, default=ROOT / ".cache/sweep")
    options = parser.parse_args()
    everything = [*diffusion.BUILDERS, *configs.TYPES]
    if unknown := sorted(set(options.names) - set(everything)):
        parser.error(f"no such model type: {', '.join(unknown)}")
    options.results.mkdir(parents=True, exist_ok=True)
    paths = {name: options.results / f"{name}.json" for name in everything}
    results = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    if not (options.names or options.misses or options.resume):
        results = {}

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    # What these import and cache, every fork inherits.
    for name in ("llama", "clip"):
        checking.check(name, options.platform)
    gc.freeze()

    # A type without an auto class comes last, since another may turn out to hold it.
    order = options.names or sorted(
        everything, key=lambda name: name in configs.TYPES and not configs.class_name(name)
    )
    for name in order:
        if name in results and (options.resume or (options.misses and page.is_full(results[name]))):
            continue
        holders = [each for each in results if name in results[each].get("parts", ())]
        if holders and not configs.class_name(name):
            results[name] = {
                "status": "part",
                "why": min(holders, key=lambda each: (not name.startswith(each), each)),
            }
            paths[name].write_text(json.dumps(results[name]))
        else:
            results[name] = in_a_fork(name, options)

    chips = set(chip_names())
    if len(results) == len(everything) and all(
        set(each.get("chips", chips)) == chips for each in results.values()
    ):
        (ROOT / "docs/models.md").write_text(page.written(results))
        print("Wrote docs/models.md.")


if __name__ == "__main__":
    main()
