"""A quantised GELU, beside `numpy.take` and PyTorch."""

import functools
import warnings

import numpy as np
import torch

import aclnn
from benchmarks import suite, timing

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


def rows(wanted):
    warnings.filterwarnings("ignore", ".*[qQ]uantiz")  # PyTorch deprecates its quantised tensors
    for dtype in ("int8", "int16"):
        for size, shape in SIZES.items():
            labels = {"job": "gelu", "dtype": dtype, "size": size}
            if wanted(*labels.values()):
                times = timing.race(contestants(dtype, shape), ROUNDS if shape[0] < 4096 else 2)
                seconds = {
                    name: min(each for variant, each in times.items() if variant.startswith(prefix))
                    for name, prefix in (("aclnn", "aclnn"), ("numpy", "take"), ("eager", "torch"))
                }
                yield {"table": "tables", **labels, "seconds": seconds}


if __name__ == "__main__":
    suite.main("tables", rows, __doc__)
