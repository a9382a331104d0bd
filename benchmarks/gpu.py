"""Holds aclnn on a GPU to its targets, against eager mode, Inductor and a device-to-device copy.

python -m benchmarks.gpu [--all] [--only PATTERN] [--json FILE]

It exits with 1 if a job fails, and with 3 if all ran and a target is missed.
"""

import argparse
import functools
import json
import re
import statistics
import time
import traceback
from pathlib import Path

import torch

import aclnn
from aclnn.runtime.cuda.backend import diagnose
from benchmarks import gpu_decoding, gpu_jobs, jobs

# One of each kind of kernel. Inductor takes seconds for each, so the rest wait for --all.
USUAL = (
    "decoding|host time|glu_backward|swiglu|gelu none|gelu_backward none|silu|silu_backward"
    "|add bias|cast|cat|permute keys|reduce_sum .*|softmax.*|(layer|rms)_norm(_backward)?"
    "|add_rms_norm|embedding|(max_pool2d|conv_depthwise2d) 3x3( nhwc)?|avg_pool2d 3x3/2"
    "|im2col 3x3|addmm|convolution|LDP|matmul 1 row|weight_quant_batch_matmul 1 row"
)
# A copy is no yardstick for these, and Inductor calls the same libraries as eager mode.
PRODUCTS = "matmul|addmm|convolution|LDP|LDPv2"
MIN_SHARE_OF_COPY = 0.9
MIN_DECODING_SHARE = 0.7
MAX_HOST_MICROSECONDS = 5
MAX_DECODING_ERROR = 0.15  # bfloat16 through 32 layers. Unrelated logits would give 1.4.
FAILED, MISSED = 1, 3  # the exit codes. argparse has 2.
ROUNDS, CALLS = 7, 20
REHEARSED_MODEL = gpu_decoding.Sizes(2, 64, 96, 4, 4, 96, 512)


def seconds_per_call(function, device):
    function()
    if device == "cpu":
        started = time.perf_counter()
        for _ in range(CALLS):
            function()
        return (time.perf_counter() - started) / CALLS
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The card waits some 5 ms while the host gets ahead, so no contestant is timed by its Python.
    torch.cuda._sleep(10_000_000)
    start.record()
    for _ in range(CALLS):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / CALLS


def copier(moved, device):
    """A copy that reads and writes so many bytes in all."""
    source = torch.randint(256, (moved // 2,), dtype=torch.uint8, device=device)
    return functools.partial(source.clone().copy_, source)


def rounds_of(field, device):
    """In turns, so that a drifting clock speed is fair to all."""
    rounds = [[seconds_per_call(each, device) for each in field.values()] for _ in range(ROUNDS)]
    return dict(zip(field, zip(*rounds)))


def time_job(job, device):
    run, moved = gpu_jobs.planned(job)
    tensors = jobs.tensors_of(job.arguments)
    field = {"aclnn": run, "eager": functools.partial(job.eager, *tensors)}
    if not re.fullmatch(PRODUCTS, job.name):
        torch.compiler.reset()
        compiled = torch.compile(lambda *each: job.eager(*each), dynamic=False, fullgraph=True)
        field |= {"inductor": functools.partial(compiled, *tensors), "copy": copier(moved, device)}
    return judged(rounds_of(field, device)) | {"bytes": moved}


def judged(rounds):
    """Two kernels at a copy's speed tie, so aclnn is slower only if even its best round is."""
    times = {name: statistics.median(each) for name, each in rounds.items()}
    peers = [name for name in ("eager", "inductor") if name in times]
    missed = [f"slower than {name}" for name in peers if min(rounds["aclnn"]) > times[name]]
    row = {f"{name}_us": each * 1e6 for name, each in times.items()}
    if "copy" in times:
        row["share_of_copy"] = times["copy"] / times["aclnn"]
        missed += ["bandwidth"] * (row["share_of_copy"] < MIN_SHARE_OF_COPY)
    return row | {"missed": missed}


def time_decoding(device):
    """By the host's clock, with the wait for each token before the next can start."""
    sizes = REHEARSED_MODEL if device == "cpu" else gpu_decoding.LLAMA_2_7B
    model = gpu_decoding.RandomLlama(sizes, torch.bfloat16, device)
    middle, token, times = sizes.context // 2, 0, []
    for position in range(middle - 48, middle + 32):
        started = time.perf_counter()
        model.feed(token, position)
        model.step()
        token = int(model.logits.argmax())
        times.append(time.perf_counter() - started)
    error = model.error(model.wide_caches(torch.float32))
    if not error < MAX_DECODING_ERROR:
        raise ArithmeticError(f"aclnn's logits disagree with PyTorch's, by {error:.1e}")
    moved = model.bytes_read(middle)
    rounds = rounds_of({"copy": copier(min(moved, 1 << 31), device)}, device)
    copy = statistics.median(rounds["copy"]) * moved / min(moved, 1 << 31)
    row = judged_decoding(statistics.median(times[16:]), copy)
    return row | {"bytes": moved, "launches": len(model.executor.plan.launches), "error": error}


def judged_decoding(seconds, copy):
    return {
        "aclnn_us": seconds * 1e6,
        "copy_us": copy * 1e6,
        "share_of_copy": copy / seconds,
        "tokens_per_second": 1 / seconds,
        "missed": ["bandwidth"] * (copy / seconds < MIN_DECODING_SHARE),
    }


def time_host(device):
    """In batches too short to fill the driver's queue, which would make the host wait."""
    with torch.device(device):
        run, _ = gpu_jobs.planned(jobs.glu_backward(4, 64, torch.float32))
    batches = []
    for _ in range(50):
        torch.get_device_module(device).synchronize()
        started = time.perf_counter()
        for _ in range(200):
            run()
        batches.append((time.perf_counter() - started) / 200)
    return judged_host(statistics.median(batches))


def judged_host(seconds):
    microseconds = seconds * 1e6
    missed = ["host time"] * (microseconds > MAX_HOST_MICROSECONDS)
    return {"aclnn_us": microseconds, "missed": missed}


def trials(options):
    """Each one's name, dtype and function, the most telling first."""
    own = ("decoding", "bfloat16", time_decoding), ("host time", "float32", time_host)
    yield from (each for each in own if re.fullmatch(options.only, each[0]))
    chosen = gpu_jobs.chosen_jobs(options.only, options.tokens, options.width, options.device)
    yield from ((job.name, dtype, functools.partial(time_job, job)) for job, dtype in chosen)


def as_line(row):
    times = (row.get(f"{name}_us") for name in ("aclnn", "eager", "inductor", "copy"))
    cells = [row["job"], row["dtype"], *("" if each is None else f"{each:.1f}" for each in times)]
    cells.append(f"{row['share_of_copy']:.0%}" if "share_of_copy" in row else "")
    return f"| {' | '.join(cells)} | {row.get('failure') or ', '.join(row['missed'])} |"


def heading(options):
    is_real = options.device == "cuda"
    return {
        "card": torch.cuda.get_device_name() if is_real else "none: a rehearsal on the CPU",
        "versions": {"aclnn": aclnn.__version__, "torch": str(torch.__version__)},
        "cuda": dict(diagnose()),
        "shape": [options.tokens, options.width],
        "targets": {
            "share_of_copy": MIN_SHARE_OF_COPY,
            "decoding_share_of_copy": MIN_DECODING_SHARE,
            "host_us": MAX_HOST_MICROSECONDS,
        },
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=USUAL, help="a regular expression for the jobs' names")
    parser.add_argument("--all", dest="only", action="store_const", const=".*")
    parser.add_argument("--json", type=Path, default=Path(".cache", "gpu-benchmark.json"))
    parser.add_argument("--tokens", type=int, default=16384, help="a multiple of 256")
    parser.add_argument("--width", type=int, default=4096, help="a multiple of 64")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU")

    # By default PyTorch's convolutions round float32 to TF32, which aclnn never does.
    torch.backends.cudnn.allow_tf32 = False
    rows = []
    results = heading(options) | {"rows": rows}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    print(f"Card: {results['card']}. torch {torch.__version__}, shape {results['shape']}\n")
    print("| job | dtype | aclnn µs | eager µs | Inductor µs | copy µs | of copy | missed |")
    print("|---|---|" + "--:|" * 5 + "---|")
    for name, dtype, function in trials(options):
        try:
            row = function(options.device)
        except Exception as error:  # minutes on a card are too few to stop at the first
            traceback.print_exc()
            row = {"failure": f"{type(error).__name__}: {error}".splitlines()[0], "missed": []}
        rows.append({"job": name, "dtype": dtype, **row})
        print(as_line(rows[-1]), flush=True)
        # After each job, since the run may be cut off.
        options.json.write_text(json.dumps(results | {"complete": False}, indent=1))
    if not rows:
        parser.error(f"no job's name matches {options.only}")
    options.json.write_text(json.dumps(results | {"complete": True}, indent=1))
    failed, missed = (sum(bool(row.get(key)) for row in rows) for key in ("failure", "missed"))
    print(f"\nOf {len(rows)} jobs, {failed} failed and {missed} missed a target")
    return FAILED if failed else MISSED if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
