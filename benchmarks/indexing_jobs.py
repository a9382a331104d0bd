"""The jobs of three families: indexing, movement and windows."""

import torch
from torch.nn import functional

from benchmarks.jobs import aten, job, node


def indexing_jobs(shape):
    rows, columns = shape
    x, src = torch.randn(shape), torch.randn(shape)
    each, row, mask = torch.randint(columns, shape), torch.randint(rows, (rows,)), x > 0
    distinct, column = torch.randperm(rows), torch.randint(columns, (columns,))
    permuted = torch.rand(shape).argsort()

    def scattered(**how):
        return node("ScatterElements", "x0", "x1", "x2", axis=1, **how)

    elements = node("GatherElements", "x0", "x1", axis=1)
    yield job("gather", (x, 1, each), lambda x, i: x.gather(1, i), elements)
    for name, dim, index in (("rows", 0, row), ("columns", 1, column)):
        yield job(
            f"index_select {name}",
            (x, dim, index),
            lambda x, i, dim=dim: x.index_select(dim, i),
            node("Gather", "x0", "x1", axis=dim),
        )
    yield job("index", (x, [row[:, None], each]), lambda x, i, j: x[i, j])
    yield job("scatter", (x, 1, permuted, src), lambda x, i, y: x.scatter(1, i, y), scattered())
    yield job(
        "scatter_add",
        (x, 1, each, src),
        lambda x, i, y: x.scatter_add(1, i, y),
        scattered(reduction="add"),
    )
    yield job(
        "scatter_reduce amax",
        (x, 1, each, src, "amax"),
        lambda x, i, y: x.scatter_reduce(1, i, y, "amax"),
        scattered(reduction="max"),
    )
    yield job("index_add", (x, 0, row, src), lambda x, i, y: x.index_add(0, i, y))
    yield job("index_copy", (x, 0, distinct, src), lambda x, i, y: x.index_copy(0, i, y))
    yield job("index_fill", (x, 0, row, 2.5), lambda x, i: x.index_fill(0, i, 2.5))
    yield job("index_put", (x, [row], src, True), lambda x, i, y: x.index_put([i], y, True))
    yield job("masked_scatter", (x, mask, src), torch.masked_scatter)
    yield job("one_hot", (row % columns, columns), lambda i: functional.one_hot(i, columns))
    yield job(
        "embedding_dense_backward",
        (x, 2 * row, 2 * rows),
        lambda grad, i: aten.embedding_dense_backward(grad, i, 2 * rows, -1, False),
    )


def _maps(shape):
    """About as many elements, in an image model's layer."""
    return torch.randn(shape[0] * shape[1] // (32 * 64 * 64), 32, 64, 64)


def movement_jobs(shape):
    x, y, maps = torch.randn(shape), torch.randn(shape), _maps(shape)
    count, quarter = x.numel(), x[: shape[0] // 4]
    yield job("arange", (count,), lambda: torch.arange(count))
    yield job("stack", ([x, y], 1), lambda *both: torch.stack(both, 1))
    yield job("flip", (x, -1), lambda x: x.flip(-1), node("Slice", "x0", [-1], [-count], [1], [-1]))
    yield job("roll", (x, (3, 5), (0, 1)), lambda x: x.roll((3, 5), (0, 1)))
    yield job("repeat", (quarter, (2, 2)), lambda x: x.repeat(2, 2), node("Tile", "x0", [2, 2]))
    for name, copies, dim in (("rows", 4, 0), ("elements", 2, 1)):
        yield job(
            f"repeat_interleave {name}",
            (quarter, copies, dim),
            lambda x, copies=copies, dim=dim: x.repeat_interleave(copies, dim),
        )
    yield job("tril", (x,), torch.tril, node("Trilu", "x0", upper=0))
    yield job("triu", (x,), torch.triu, node("Trilu", "x0"))
    for name, mode in (("reflection_pad2d", "reflect"), ("replication_pad2d", "edge")):
        yield job(
            name,
            (maps, [3] * 4),
            lambda x, name=name: getattr(aten, name)(x, [3] * 4),
            node("Pad", "x0", [0, 0, 3, 3] * 2, mode=mode),
        )
    yield job(
        "pixel_shuffle",
        (maps, 2),
        lambda x: functional.pixel_shuffle(x, 2),
        node("DepthToSpace", "x0", blocksize=2, mode="CRD"),
    )


def _resized(name, x, size, mode):
    linear = [False] * (mode == "linear")
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    resize = node(
        "Resize", "x0", "", "", [*x.shape[:2], *size], mode=mode, **{} if linear else rounding
    )
    operator, backward = name.split()[0], name.replace(" ", "_backward ")
    yield job(name, (x, size), lambda x: getattr(aten, operator).default(x, size, *linear), resize)
    yield job(
        backward,
        (torch.randn(*x.shape[:2], *size), size, x.shape),
        lambda grad: getattr(aten, backward.split()[0])(grad, size, x.shape, *linear),
    )


def window_jobs(shape):
    x = _maps(shape)
    lines, small = x.flatten(2), x[:, :, :32, :32].contiguous()
    window = [3, 3], [2, 2], [1, 1]
    grad, indices = aten.max_pool2d_with_indices(x, *window)
    yield job(
        "max_pool2d_with_indices", (x, *window), lambda x: aten.max_pool2d_with_indices(x, *window)
    )
    yield job(
        "max_pool2d_with_indices_backward",
        (grad, x, indices, *window),
        lambda grad, x, i: aten.max_pool2d_with_indices_backward(grad, x, *window, [1], False, i),
    )
    yield job("adaptive_max_pool2d", (x, 7), lambda x: aten.adaptive_max_pool2d(x, [7, 7]))
    grad, indices = aten.adaptive_max_pool2d(x, [7, 7])
    yield job("adaptive_max_pool2d_backward", (grad, x, indices), aten.adaptive_max_pool2d_backward)
    taps = {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}
    yield job(
        "max_pool1d",
        (lines, 3, 2, 1),
        lambda x: functional.max_pool1d(x, 3, 2, 1),
        node("MaxPool", "x0", **taps),
    )
    yield job(
        "avg_pool1d",
        (lines, 3, 2, 1),
        lambda x: functional.avg_pool1d(x, 3, 2, 1),
        node("AveragePool", "x0", count_include_pad=1, **taps),
    )
    yield from _resized("upsample_nearest2d x2", small, [64, 64], "nearest")
    yield from _resized("upsample_bilinear2d x2", small, [64, 64], "linear")
    yield from _resized("upsample_bilinear2d x0.7", x, [45, 45], "linear")
    yield from _resized("upsample_linear1d x4", small.flatten(2), [4096], "linear")


FAMILIES = {"Indexing": indexing_jobs, "Movement": movement_jobs, "Windows": window_jobs}
