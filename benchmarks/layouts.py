"""Awkward layouts and shapes, and kernels that alternate with PyTorch's matrix products."""

import functools

import torch
from torch.nn import functional

import aclnn
from benchmarks import contestants, timing


def _inputs(dtype):
    def normal(*shape):
        return torch.randn(shape).to(dtype)

    yield "transposed", normal(1024, 512).T
    yield "sliced", normal(512, 2048)[:, 5:1029]
    yield "every other", normal(512, 2048)[:, ::2]
    yield "channels-last", normal(8, 28, 28, 96).permute(0, 3, 1, 2)
    yield "rows of 3", normal(1 << 17, 3)
    yield "rows of 24", normal(1 << 14, 24)
    yield "2 long rows", normal(2, 1 << 19)


def _calls(x):
    """Our call, and PyTorch's."""
    row = torch.randn(x.shape[-1]).to(x.dtype)
    yield (aclnn.gelu, x), (functional.gelu, x)
    yield (aclnn.add, x, row), (torch.add, x, row)
    yield (aclnn.reduce_sum, x, -1), (torch.sum, x, -1)
    yield (aclnn.softmax, x, -1), (torch.softmax, x, -1)
    yield (
        (aclnn.layer_norm, x, row.shape, row, row),
        (functional.layer_norm, x, row.shape, row, row),
    )


def _alternating():
    x, weight = torch.randn(256, 512), torch.randn(512, 512) / 23

    def layers(gelu):
        return gelu(gelu(gelu(x @ weight) @ weight) @ weight)

    return functools.partial(layers, aclnn.gelu), functools.partial(layers, functional.gelu)


def _speed_up(label, ours, eager):
    contestants.check(f"aclnn's {label}", contestants.as_list(ours())[0], eager())
    times = timing.race({"aclnn": ours, "eager": eager})
    return times["eager"] / times["aclnn"]


def main():
    print("\n## Layouts: the one-call form's speed-up over PyTorch eager\n")
    print(
        "| input | dtype | gelu | add | reduce_sum | softmax | layer_norm |\n|---|---|" + "--:|" * 5
    )
    for dtype in ("float32", "bfloat16"):
        for label, x in _inputs(getattr(torch, dtype)):
            pairs = ([functools.partial(*call) for call in pair] for pair in _calls(x))
            cells = [f"{_speed_up(label, *pair):.2f}" for pair in pairs]
            print(f"| {label} | {dtype} | {' | '.join(cells)} |", flush=True)
    print(
        f"\nAlternating with PyTorch's matrix products: {_speed_up('gelu', *_alternating()):.2f}."
    )
    _scaling()


def _scaling():
    """The cache still holds a good part of the first size, and little of the second."""
    print("\nAt ten times the rows, past the cache:\n")
    print("| operator | time, from 64 MiB | time, from 256 MiB | workspace |\n|---|--:|--:|--:|")
    for name in ("gelu", "softmax", "reduce_sum"):
        operator = aclnn.operators[name]
        (near, _), (far, growth) = (_tenfold(operator, rows) for rows in (4096, 16384))
        print(f"| {name} | {near:.1f} | {far:.1f} | {growth} |", flush=True)


def _tenfold(operator, rows):
    runs, sizes = {}, []
    for count in (rows, 10 * rows):
        x = torch.ones(count, 4096)
        size, executor = operator.get_workspace_size(x, out=operator(x))
        runs[count] = functools.partial(operator.run, aclnn.empty_workspace(executor), executor)
        sizes.append(size)
    small, large = timing.race(runs).values()
    return large / small, f"{sizes[1] / sizes[0]:.1f}" if sizes[0] else "none"
