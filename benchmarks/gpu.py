"""Times aclnn on a GPU against PyTorch eager, torch.compile and a device-to-device copy.

python -m benchmarks.gpu [--all] [--only PATTERN]

It exits with 3 if a target is missed.
"""

import argparse
import functools
import itertools
import math
import re
import statistics
import time

import torch
from torch.nn import functional

import aclnn
from benchmarks import jobs
from benchmarks.window_jobs import window_jobs
from examples import mobilevlm

# One of each kind of kernel. torch.compile takes seconds for each, so the rest wait for --all.
USUAL = (
    "glu_backward|swiglu|gelu none|silu_backward|add bias|cast|cat|permute keys|reduce_sum .*"
    "|softmax|layer_norm|layer_norm_backward|add_rms_norm|embedding"
    "|(max_pool2d|conv_depthwise2d) 3x3( nhwc)?|avg_pool2d 3x3/2|im2col 3x3|addmm|convolution|LDP"
    "|matmul 1 row|weight_quant_batch_matmul 1 row"
)
# A copy is no yardstick for these, and torch.compile calls the same libraries as eager mode.
PRODUCTS = "matmul|addmm|convolution|LDP|LDPv2"
MIN_SHARE_OF_COPY = 0.9
MAX_HOST_MICROSECONDS = 5
MISSED = 3  # the exit code. Python has 1 for an error, and argparse 2.
ROUNDS, CALLS = 7, 20
COLUMNS = "aclnn", "eager", "compile", "copy"


def seconds_per_call(function, device):
    """By CUDA events. The first call keeps the GPU busy while the host gets ahead."""
    function()
    if device == "cpu":
        started = time.perf_counter()
        for _ in range(CALLS):
            function()
        return (time.perf_counter() - started) / CALLS
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(CALLS):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / CALLS


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def planned(job):
    """Phase 2, checked against PyTorch, and the bytes that the job has to move."""
    projector = mobilevlm.PROJECTORS.get(job.operator)
    operator = projector[0] if projector else aclnn.operators[job.operator]
    tensors = jobs.tensors_of(job.arguments)
    expected = as_list(job.eager(*tensors))[0].clone()
    result = operator(*job.arguments)
    outputs = {name: each for (name, _), each in zip(operator._outputs, as_list(result))}
    if isinstance(result, list):
        outputs = {"out": result}
    elif job.name.endswith("nhwc") and result.ndim == 4:
        result = result.contiguous(memory_format=torch.channels_last)
        outputs = dict.fromkeys(outputs, result)
    named = {} if job.operator.startswith("inplace") else outputs
    size, executor = operator.get_workspace_size(*job.arguments, **named)
    workspace = aclnn.empty_workspace(executor) if size else None
    run = functools.partial(operator.run, workspace, executor)
    first = as_list(result)[0].zero_()
    run()
    # Loose, as it only guards against timing the wrong job. The tests check accuracy.
    error = (first.float() - expected.float()).norm() / expected.float().norm().clamp(min=1)
    if not error < 0.05:
        raise SystemExit(f"aclnn's {job.name} disagrees with PyTorch, by {error:.1e}")
    whole = sum({id(each): each.nbytes for each in (*tensors, *as_list(result))}.values())
    # Less where a tensor is read only in part, as a table is.
    return run, min(whole, sum(launch.bytes_moved for launch in executor.plan.launches))


def measure(job, device):
    run, moved = planned(job)
    tensors = jobs.tensors_of(job.arguments)
    field = {"aclnn": run, "eager": functools.partial(job.eager, *tensors)}
    if not re.fullmatch(PRODUCTS, job.name):
        torch.compiler.reset()
        compiled = torch.compile(lambda *each: job.eager(*each), dynamic=False, fullgraph=True)
        source = torch.zeros(moved // 2, dtype=torch.uint8, device=device)
        field["compile"] = functools.partial(compiled, *tensors)
        field["copy"] = functools.partial(source.clone().copy_, source)
    # In turns, so that a drifting clock speed is fair to all.
    rounds = [[seconds_per_call(each, device) for each in field.values()] for _ in range(ROUNDS)]
    return dict(zip(field, map(statistics.median, zip(*rounds))))


def host_microseconds(device):
    """In batches too short to fill the driver's queue, which would make the host wait."""
    with torch.device(device):
        run, _ = planned(jobs.glu_backward(4, 64, torch.float32))
    batches = []
    for _ in range(50):
        if device != "cpu":
            torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(200):
            run()
        batches.append((time.perf_counter() - started) / 200)
    return statistics.median(batches) * 1e6


def lookup_jobs(tokens, width, dtype):
    table, maps = torch.randn(2 * tokens, width).to(dtype), torch.randn(tokens, 64, 64).to(dtype)
    indices = torch.randint(len(table), (tokens,))
    yield jobs.job("embedding", (table, indices), lambda x, rows: functional.embedding(rows, x))
    yield jobs.job("constant_pad_nd", (maps, (1,) * 4), lambda x: functional.pad(x, (1,) * 4))


def few_row_jobs(columns, width, dtype):
    weight, scale = torch.randn(columns, width).to(dtype).T, torch.rand(columns).to(dtype)
    codes = torch.randint(-128, 128, (width, columns), dtype=torch.int8)
    for name, rows in (("1 row", 1), ("8 rows", 8)):
        x = torch.randn(rows, width).to(dtype)
        yield jobs.job(f"matmul {name}", (x, weight), torch.matmul)
        yield jobs.job(
            f"weight_quant_batch_matmul {name}",
            (x, codes, scale),
            lambda x, codes, scale: x @ (codes * scale),
        )


def product_jobs(tokens, width, dtype):
    def normal(*shape):
        return torch.randn(shape).to(dtype)

    x, weight = normal(tokens // 8, width), normal(width, width)
    yield jobs.job("matmul", (x, weight), torch.matmul)
    yield jobs.job("addmm", (normal(width), x, weight.T), torch.addmm)
    tensors = normal(tokens // 256, 64, 56, 56), normal(64, 64, 3, 3), normal(64)
    yield jobs.job("convolution", (*tensors, 1, 1), lambda *each: functional.conv2d(*each, 1, 1))
    for name, (_, module_type) in mobilevlm.PROJECTORS.items():
        module, arguments = mobilevlm.random_case(module_type, width // 2, dtype, x.device)
        yield jobs.job(name, arguments, lambda patches, *_, module=module: module(patches))


def chosen_jobs(pattern, tokens, width, device):
    for dtype in (torch.bfloat16, torch.float32):
        with torch.device(device):
            every = itertools.chain(
                [jobs.glu_backward(tokens, width, dtype)],
                jobs.transformer_jobs((tokens, width), dtype),
                lookup_jobs(tokens, width, dtype),
                window_jobs((tokens // 256, width // 16, 56, 56), dtype),
                few_row_jobs(tokens, width, dtype),
                product_jobs(tokens, width, dtype),
            )
            chosen = [job for job in every if re.fullmatch(pattern, job.name)]
        yield from ((job, str(dtype).removeprefix("torch.")) for job in chosen)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=USUAL, help="a regular expression for the jobs' names")
    parser.add_argument("--all", dest="only", action="store_const", const=".*")
    parser.add_argument("--tokens", type=int, default=16384, help="a multiple of 256")
    parser.add_argument("--width", type=int, default=4096, help="a multiple of 64")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses")
    options = parser.parse_args(arguments)
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU")

    # By default PyTorch's convolutions round float32 to TF32, which aclnn never does.
    torch.backends.cudnn.allow_tf32 = False
    name = torch.cuda.get_device_name() if device == "cuda" else "A rehearsal on the CPU"
    print(f"{name}, torch {torch.__version__}, {options.tokens} x {options.width}\n")
    host = host_microseconds(device)
    print(f"Host time of one `run`: {host:.1f} µs\n")
    missed = ["host time"] * (host > MAX_HOST_MICROSECONDS)
    print("| job | dtype | aclnn µs | eager µs | compile µs | copy µs | speed-up | of copy |")
    print("|---|---|" + "--:|" * 6)
    timed = 0
    for job, dtype in chosen_jobs(options.only, options.tokens, options.width, device):
        times, timed = measure(job, device), timed + 1
        speed_up = min(times["eager"], times.get("compile", math.inf)) / times["aclnn"]
        share = times.get("copy", math.nan) / times["aclnn"]
        cells = [f"{times[each] * 1e6:.1f}" if each in times else "" for each in COLUMNS]
        cells += f"{speed_up:.2f}", f"{share:.0%}" if "copy" in times else ""
        print(f"| {job.name} | {dtype} | {' | '.join(cells)} |", flush=True)
        missed += [f"{job.name} {dtype}"] * (speed_up < 1 or share < MIN_SHARE_OF_COPY)
    if not timed:
        parser.error(f"no job's name matches {options.only}")
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")
    return MISSED if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
