"""`python -m benchmarks.tables`: a quantised GELU, beside `numpy.take` and PyTorch."""

import functools
import os
import warnings

import numpy as np
import torch

import aclnn
from aclnn.kernels.cpu.machine import host
from benchmarks import timing

SIZES = {"64x64": (64, 64), "512x1024": (512, 1024), "4096x8192": (4096, 8192)}
ROUNDS = 9


def pytorch_routes(x, out):
    """Dequantise, GELU, quantise: on its quantised tensors where it has them, and in plain ops."""
    values, limits = torch.from_numpy(x.values), np.iinfo(x.values.dtype)

    def plain():
        result = torch.nn.functional.gelu(values.float().sub_(x.zero_point).mul_(x.scale))
        result.mul_(1 / out.scale).round_().add_(out.zero_point).clamp_(limits.min, limits.max)
        return result.to(values.dtype)

    routes = {"torch plain": plain}
    if values.dtype is torch.int8:
        codes = torch._make_per_tensor_quantized_tensor(values, x.scale, x.zero_point)
        routes["torch quantised"] = lambda: torch.quantize_per_tensor(
            torch.nn.functional.gelu(codes.dequantize()), out.scale, out.zero_point, torch.qint8
        )
    return routes


def contestants(dtype, shape):
    x = aclnn.quantize(np.random.default_rng(0).standard_normal(shape, np.float32), dtype)
    out = aclnn.gelu(x)
    # NumPy gets the whole function as one table, even for int16, and an output to write to.
    unsigned = np.dtype(f"u{x.values.itemsize}")
    every_code = np.arange(np.iinfo(unsigned).max + 1).astype(unsigned).view(dtype)
    table = aclnn.gelu(aclnn.Quantized(every_code, x.scale, x.zero_point)).values
    taken = np.empty_like(x.values)
    field = {
        f"take {mode}": functools.partial(
            np.take, table, x.values.view(unsigned), None, taken, mode
        )
        for mode in ("raise", "wrap", "clip")
    }
    field.update(pytorch_routes(x, out))
    for name, function in field.items():
        result = function()
        codes = np.asarray(result.int_repr() if name == "torch quantised" else result)
        assert np.abs(codes - out.values.astype(np.int32)).max() <= 2, name
    return {"aclnn": functools.partial(aclnn.gelu, x, out=out), **field}


def main():
    timing.keep_freed_memory()
    warnings.filterwarnings("ignore", ".*[qQ]uantiz")  # PyTorch deprecates its quantised tensors
    threads = int(os.environ.get("ACLNN_NUM_THREADS") or torch.get_num_threads())
    torch.set_num_threads(threads)
    print(f"\n## Quantised GELU on {host().cpu}, {threads} threads (numpy.take has one)\n")
    print("| dtype | size | aclnn | numpy.take | PyTorch | over take | over PyTorch |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for dtype in ("int8", "int16"):
        for size, shape in SIZES.items():
            times = timing.race(contestants(dtype, shape), ROUNDS if shape[0] < 4096 else 2)
            ours, *peers = (
                min(seconds for name, seconds in times.items() if name.startswith(prefix))
                for prefix in ("aclnn", "take", "torch")
            )
            cells = [f"{seconds * 1e6:,.1f} µs" for seconds in (ours, *peers)]
            cells += [f"{seconds / ours:.1f}x" for seconds in peers]
            print(f"| {dtype} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
