"""Any shape, any strides and any overlap of inputs with outputs, all inside one allocation."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.selftest.cases import expected_outputs
from aclnn.selftest.memory import allocate, host_view
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import Input, leaves, moderate, wrapping
from aclnn.selftest.table import TABLE
from tests.support.calling import noise, place, read

MARGIN = 256  # bytes of sentinels at each end
TOLERANCES = {"float32": 2e-5, "float64": 1e-12, "float16": 2e-3, "bfloat16": 2e-2}


def random_shape(choose, lowest_rank):
    rank = max(lowest_rank, choose.choice((2, 1, 3, 2, 4, 0, 6, 9, 16)))
    extents = (3, 2, 1, 5, 16, 17, 37, 70) if rank < 4 else (2, 1, 3)
    shape = [choose.choice(extents) for _ in range(rank)]
    while math.prod(shape) > 2000:
        shape[shape.index(max(shape))] //= 2
    if shape and choose.randrange(25) == 24:
        shape[choose.randrange(rank)] = 0
    return tuple(shape)


def random_window_call(name, choose):
    batch, channels, height, width = (choose.choice((2, 1, 3, most)) for most in (0, 17, 9, 19))
    kernel, stride = ((choose.randint(1, 3), choose.randint(1, 3)) for _ in range(2))
    padding = tuple(choose.randint(taps // 2, 2) for taps in kernel)
    x, filters = Input((batch, channels, height, width)), choose.choice((1, 2))
    window = {"input": x, "stride": stride, "padding": padding}
    if name == "matmul":
        return {"input": x, "other": Input((channels, width, height)[choose.randrange(2) :])}
    if name == "constant_pad_nd":
        return {"input": x, "pad": (padding[0], -1, -1, padding[1], 1, 0), "value": 2}
    if name == "convolution":
        return window | {"weight": Input((filters, channels, *kernel)), "bias": Input((filters,))}
    if name == "conv_depthwise2d":
        window["weight"] = Input((filters * channels, 1, *kernel))
    return window | {"kernel_size": kernel}


def random_call(name, choose):
    """Arguments by name, with an `Input` for each tensor."""
    if name in WINDOW_DTYPES:
        return random_window_call(name, choose)
    any_rank = name in ("neg", "cast", "sub", "reduce_sum", "permute", "reshape", "softmax")
    shape = random_shape(choose, 0 if any_rank else 1)
    rank = len(shape)
    dim = choose.randrange(max(rank, 1))
    x = Input(shape)

    def resized(extent):
        return Input((*shape[:dim], extent, *shape[dim + 1 :]))

    if name == "sub":
        other = tuple(choose.choice((extent, extent, 1)) for extent in shape)
        return {"input": x, "other": Input(other[choose.choice((0, 0, dim)) :])}
    if name == "cast":
        return {"input": x, "dtype": choose.choice(("int32", "int8", "int64"))}
    if name == "reduce_sum":
        dims = tuple(axis for axis in range(rank) if choose.randrange(2))
        return {"input": x, "dims": dims, "keep_dims": choose.randrange(2) == 1}
    if name == "permute":
        return {"input": x, "dims": tuple(choose.sample(range(rank), rank))}
    if name == "reshape":
        return {"input": x, "shape": tuple(choose.sample(shape, rank))}
    if name == "cat":
        return {"tensors": [x, resized(choose.randint(1, 3)), x], "dim": dim}
    if name == "split_with_size":
        first = choose.randint(0, shape[dim])
        return {"input": x, "sizes": (first, shape[dim] - first), "dim": dim}
    if name == "glu_backward":
        return {"grad_out": x, "input": resized(2 * shape[dim]), "dim": dim}
    if name == "softmax":
        return {"input": x, "dim": dim}
    if name == "add_rms_norm":
        x = Input(tuple(extent or 1 for extent in shape))
        return {"input": x, "other": x, "gamma": Input(x.shape[dim:]), "eps": 0.1}
    return {"input": x}


def distinct_strides(shape, choose):
    """Axes in any order and direction, with gaps, such that no two elements coincide."""
    axes = list(reversed(range(len(shape))))
    style = choose.randrange(3)
    if style:
        choose.shuffle(axes)
    strides, reach = [0] * len(shape), choose.choice((1, 1, 2)) if style else 1
    for axis in axes:
        strides[axis] = reach * (choose.choice((1, -1)) if style == 2 else 1)
        reach = reach * max(shape[axis], 1) + (choose.randrange(3) if style == 2 else 0)
    return tuple(strides)


class Arena:
    """Hands out places, each a shape, strides, a dtype and a byte offset."""

    def __init__(self, choose):
        self.choose = choose
        self.size = MARGIN
        self.outputs = []

    def _from(self, start, shape, strides, dtype):
        reaches = [
            step * max(extent - 1, 0) * dtype.itemsize for step, extent in zip(strides, shape)
        ]
        start += -start % dtype.itemsize
        self.size = max(self.size, start + sum(map(abs, reaches)) + 8)
        return shape, strides, dtype, start - sum(reach for reach in reaches if reach < 0)

    def output(self, shape, dtype):
        start = self.size + self.choose.randrange(64)
        self.outputs.append(
            (start, self._from(start, shape, distinct_strides(shape, self.choose), dtype))
        )
        return self.outputs[-1][1]

    def input(self, shape, dtype):
        start, (output_shape, output_strides, _, _) = self.choose.choice(self.outputs)
        options = [distinct_strides(shape, self.choose)] * 2
        options.append(tuple(self.choose.randint(-4, 4) for _ in shape))
        if len(shape) == len(output_shape):
            options += [output_strides] * 3
        near = start + self.choose.randint(-20, 20) * dtype.itemsize
        start = self.choose.choice((start, self.size, start, near))
        return self._from(start, shape, self.choose.choice(options), dtype)


def mapped(function, value):
    return [function(each) for each in value] if isinstance(value, list) else function(value)


def check_layouts(name, dtype, choose, device):
    row, call, arena = TABLE[name], random_call(name, choose), Arena(choose)
    tensors = [key for key, value in call.items() if isinstance(leaves(value)[0], Input)]
    models = {
        key: mapped(lambda each: np.ones(each.shape, dtype.numpy), call[key]) for key in tensors
    }
    places = {}
    for key, model in expected_outputs(row, call | models).items():
        result = row.outputs[key](call | models)
        places[key] = mapped(lambda each, result=result: arena.output(each.shape, result), model)
    places |= {
        key: mapped(lambda each: arena.input(each.shape, dtype), call[key]) for key in tensors
    }
    fuse = choose.randrange(3) < 2

    count = (arena.size + MARGIN) // dtype.itemsize
    contents = Input((count,), moderate if dtype.is_float else wrapping)
    before = contents.draw(np.random.default_rng(0), dtype).view(np.uint8)
    buffer = allocate(before.size, device)
    buffer.upload(before)
    bound = {key: mapped(lambda where: buffer.view(*where), each) for key, each in places.items()}
    operator = aclnn.operators[name]
    context = f"{call}, {places}, {fuse=}"
    size, executor = operator.get_workspace_size(**call | bound, fuse=fuse)
    workspace = place(np.full(size, 0xFF, np.uint8), device, "misaligned")
    operator.run(workspace.tensor if size else None, executor)
    read(workspace)

    after = buffer.download()
    copies = {key: mapped(lambda where: host_view(before, *where), places[key]) for key in tensors}
    for key, references in expected_outputs(row, call | copies).items():
        for where, reference in zip(leaves(places[key]), leaves(references)):
            actual = host_view(after, *where)
            if dtype.is_float:
                tolerance = TOLERANCES[dtype]
                np.testing.assert_allclose(
                    wide(actual), reference, tolerance, tolerance, False, context
                )
            else:
                np.testing.assert_array_equal(actual, rounded(reference, where[2]), context)
            actual[...] = host_view(before, *where)
    assert np.array_equal(after, before), f"a byte outside the outputs was written: {context}"


WINDOW_DTYPES = {
    "avg_pool2d": ("float32", "float16"),
    "max_pool2d": ("float32", "bfloat16"),
    "im2col": ("float32", "int8"),
    "conv_depthwise2d": ("float32", "bfloat16"),
    "convolution": ("float64", "float16"),
    "matmul": ("float64", "bfloat16"),
    "constant_pad_nd": ("float32", "int16"),
}
DTYPES = {
    **WINDOW_DTYPES,
    "neg": ("int32", "float32", "int8"),
    "cast": ("int32", "int16"),
    "sub": ("float32", "int64", "bfloat16"),
    "cat": ("float32", "uint8"),
    "split_with_size": ("float32", "int16"),
    "permute": ("float32", "int8", "float64"),
    "reshape": ("int32", "float16"),
    "reduce_sum": ("int64", "int16"),
    "glu_backward": ("float32", "bfloat16", "float64"),
    "softmax": ("float32", "float16"),
    "add_rms_norm": ("float32", "bfloat16"),
}


@pytest.mark.parametrize("name", DTYPES)
def test_results_are_as_if_the_inputs_were_copied_first(name, device):
    examples = 25 if device == "cpu" else 6

    @settings(max_examples=examples, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(DTYPES[name]), st.randoms(use_true_random=False))
    def check(dtype, choose):
        check_layouts(name, as_dtype(dtype), choose, device)

    check()


def test_rank_16_with_no_two_axes_that_merge(device):
    x = noise((2,) * 16)
    operator = aclnn.compose(lambda x: aclnn.permute(x, tuple(range(15, -1, -1))) - x)
    source, out = place(x, device, "negative"), place(np.zeros_like(x), device)
    operator(source.tensor, out=out.tensor)
    np.testing.assert_array_equal(read(out), x.T - x)


@pytest.mark.parametrize(
    "length", [*range(1, 20), 31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 1025]
)
def test_every_tail_of_a_row_stays_inside_it(length, device):
    for dtype in ("float32", "bfloat16"):
        x = noise((3, length), dtype)
        source, out = place(x, device, "sliced"), place(np.zeros_like(x), device, "sliced")
        aclnn.softmax(source.tensor, out=out.tensor)
        expected = TABLE["softmax"].reference(input=x)
        np.testing.assert_allclose(wide(read(out)), expected, TOLERANCES[dtype])
