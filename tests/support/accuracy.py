"""The maths functions in float64, and errors in units in the last place."""

import math

import ml_dtypes
import numpy as np
import torch

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
_NAMES = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan tanh
    erf erfc erfinv"""


def _in_numpy(function):
    return lambda x: torch.from_numpy(np.errstate(all="ignore")(function)(x.numpy()))


FUNCTIONS = {name: getattr(torch, name) for name in _NAMES.split()}
# torch.sigmoid gives 0 where the result is a subnormal float64.
FUNCTIONS["sigmoid"] = lambda x: torch.where(x < -700, x.exp(), x.sigmoid())
# PyTorch's overflow with exp, which is too soon.
FUNCTIONS |= {"sinh": _in_numpy(np.sinh), "cosh": _in_numpy(np.cosh)}
# And its logit loses digits near 1/2.
FUNCTIONS["logit"] = lambda x: torch.where(abs(x - 0.5) < 0.25, 2 * (2 * x - 1).atanh(), x.logit())


def atan2_operands(dtype, count):
    """Every pair of special values, random bit patterns, and numbers of like size."""
    random, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    special = np.array(np.meshgrid(SPECIAL, SPECIAL), dtype).reshape(2, -1)
    patterns = random.integers(0, 256, (2, count // 2 * size), np.uint8).view(dtype)
    return np.concatenate(
        [special, patterns, random.normal(0, 9, (2, count // 2)).astype(dtype)], 1
    )


def worst_ulp(result, exact):
    """Infinities and NaN must be where rounding the exact value puts them."""
    info = ml_dtypes.finfo(result.dtype)
    rounded, result = exact.astype(result.dtype).astype(np.float64), result.astype(np.float64)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    exponent = np.where(exact == 0, info.minexp, np.maximum(np.frexp(exact)[1] - 1, info.minexp))
    return (np.abs(result - exact) / np.ldexp(1.0, exponent - info.nmant))[finite].max(initial=0)
