"""Matrix products against the BLAS called directly, and MobileVLM's projectors against PyTorch."""

import functools

import numpy as np
import torch
from torch.nn import functional

import aclnn
from benchmarks import contestants, timing
from examples import mobilevlm

# The rows, the depth and the columns.
PRODUCTS = ((512, 512, 512), (576, 2048, 2048), (2048, 2048, 2048))
# The map, the number of filters, and their size.
CONVOLUTIONS = (((8, 64, 56, 56), 64, 3), ((8, 256, 14, 14), 256, 3), ((8, 256, 56, 56), 64, 1))
PROJECTOR_WIDTH = 2048
# The BLAS's threads spin for this long after a product.
SETTLE_SECONDS = 0.15


def _phase_two(name, operator, arguments, expected):
    out = torch.zeros_like(expected)
    _, executor = operator.get_workspace_size(*arguments, out=out)
    run = functools.partial(operator.run, aclnn.empty_workspace(executor), executor)
    run()
    contestants.check(f"aclnn's {name}", out, expected)
    return run


def _rows():
    for rows, depth, columns in PRODUCTS:
        x, y, out = (
            torch.randn(rows, depth),
            torch.randn(depth, columns),
            torch.zeros(rows, columns),
        )
        direct = functools.partial(np.matmul, x.numpy(), y.numpy(), out=out.numpy())
        eager = functools.partial(torch.mm, x, y, out=out)
        yield f"matmul {rows}x{depth}x{columns}", aclnn.matmul, (x, y), eager, direct
    for shape, filters, size in CONVOLUTIONS:
        x, weight = torch.randn(shape), torch.randn(filters, shape[1], size, size)
        arguments = x, weight, torch.randn(filters), 1, size // 2
        name = f"convolution {size}x{size} of {'x'.join(map(str, shape))} to {filters}"
        yield (
            name,
            aclnn.convolution,
            arguments,
            functools.partial(functional.conv2d, *arguments),
            None,
        )
    for name, (operator, module_type) in mobilevlm.PROJECTORS.items():
        for dtype in (torch.float32, torch.bfloat16):
            module, arguments = mobilevlm.random_case(module_type, PROJECTOR_WIDTH, dtype)
            yield name, operator, arguments, functools.partial(module, arguments[0]), None


def main():
    print("\n## Products, in milliseconds\n")
    print("| job | dtype | aclnn | eager | BLAS | speed-up | of BLAS |\n|---|---|" + "--:|" * 5)
    for name, operator, arguments, eager, direct in _rows():
        field = {"aclnn": _phase_two(name, operator, arguments, eager()), "eager": eager}
        times = timing.race(field | ({"BLAS": direct} if direct else {}), settle=SETTLE_SECONDS)
        cells = [name, str(arguments[0].dtype).removeprefix("torch.")]
        cells += [f"{times[each] * 1e3:.2f}" if each in times else "" for each in (*field, "BLAS")]
        cells += [f"{times['eager'] / times['aclnn']:.2f}"]
        cells += [f"{times['aclnn'] / times['BLAS']:.2f}" if direct else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
