"""Awkward layouts and shapes, and kernels that alternate with PyTorch's matrix products."""

import functools

import torch
from torch.nn import functional

import aclnn
from benchmarks import contestants, jobs, suite, timing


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


def _race(label, ours, eager):
    contestants.check(f"aclnn's {label}", jobs.as_list(ours())[0], eager())
    return timing.race({"aclnn": ours, "eager": eager})


def rows(wanted):
    for dtype in ("float32", "bfloat16"):
        for layout, x in _inputs(getattr(torch, dtype)):
            for pair in _calls(x):
                labels = {"job": pair[0][0].name, "dtype": dtype, "input": layout}
                if wanted(*labels.values()):
                    seconds = _race(layout, *(functools.partial(*call) for call in pair))
                    yield {"table": "layouts", **labels, "seconds": seconds}
    if wanted(job := "three layers of PyTorch's product and a GELU"):
        yield {"table": "alternating", "job": job, "seconds": _race(job, *_alternating())}
    for name in ("gelu", "softmax", "reduce_sum"):
        # The cache still holds a good part of the first size, and little of the second.
        for size, count in (("64 MiB", 4096), ("256 MiB", 16384)):
            if wanted("scaling", name, size):
                found = _tenfold(aclnn.operators[name], count)
                yield {"table": "scaling", "job": name, "size": size, **found}


def _tenfold(operator, count):
    runs, sizes = {}, {}
    for name, rows in (("once", count), ("tenfold", 10 * count)):
        x = torch.ones(rows, 4096)
        sizes[name], executor = operator.get_workspace_size(x, out=operator(x))
        runs[name] = functools.partial(operator.run, aclnn.empty_workspace(executor), executor)
    return {"seconds": timing.race(runs), "workspace": sizes}


if __name__ == "__main__":
    suite.main("layouts", rows, __doc__)
