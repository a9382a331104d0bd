"""Products with few rows or with quantised weights, against NumPy in float64 and int64."""

import ctypes
import re

import numpy as np
import pytest
from torch.nn import functional

import aclnn
from aclnn.kernels.cuda import heuristics
from aclnn.kernels.cuda.schedule import Style
from aclnn.runtime.cuda import nvrtc
from aclnn.selftest.references import wide
from tests.standin.cubin import Cubin
from tests.support.calling import array, assert_near, noise, place, read
from tests.support.cuda import TOLERANCES, checked, launches, schedules_of, spec


def product(x, y):
    return x @ y


def styles_of(plan):
    return [each.style for each in schedules_of(plan)]


def assert_one_stream(plan):
    assert (len(plan.launches), styles_of(plan), plan.workspace_size) == (1, [Style.STREAM], 0)


def on_device(values, device, transposed=False):
    """With its last two axes swapped in memory, if `transposed`."""
    if not transposed:
        return place(values, device).tensor
    tensor = place(np.ascontiguousarray(values.swapaxes(-1, -2)), device).tensor
    *outer, down, across = tensor.layout.strides
    return tensor.base.view(
        values.shape,
        (*outer, across, down),
        tensor.layout.dtype,
        tensor.address - tensor.base.address,
    )


def executed(operator, device, model, *arguments, **options):
    """The result, which is like `model`, and the plan."""
    out = place(np.ones_like(model), device)
    _, executor = operator.get_workspace_size(*arguments, **options, out=out.tensor)
    operator.run(aclnn.empty_workspace(executor), executor)
    return read(out), executor.plan


def codes(shape, bits, seed=0):
    return np.random.default_rng(seed).integers(-(1 << bits - 1), 1 << bits - 1, shape, np.int8)


def in_words(values, axis):
    nibbles = np.moveaxis(values, axis, -1).astype(np.uint32) & 15
    eights = nibbles.reshape(*nibbles.shape[:-1], -1, 8) << np.arange(0, 32, 4, np.uint32)
    return np.moveaxis(eights.sum(-1, np.uint32), -1, axis).view(np.int32)


def weight_of(values, bits, device, along_depth):
    stored = in_words(values, -2 if along_depth else -1) if bits == 4 else values
    return on_device(np.ascontiguousarray(stored), device, along_depth)


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "transposed"),
    [
        ("bfloat16", 1, 136, 72, False),
        ("bfloat16", 3, 520, 37, True),
        ("float16", 8, 40, 44, False),
        ("float32", 5, 67, 45, False),
        ("float32", 2, 131, 35, True),
        ("float64", 7, 48, 34, True),
    ],
)
def test_a_layer_and_its_epilogue_are_one_launch(dtype, rows, depth, columns, transposed, cuda):
    def ours(x, weight, bias, residual):
        weight = aclnn.permute(weight, (1, 0)) if transposed else weight
        return aclnn.gelu(aclnn.addmm(bias, x, weight)) + residual

    def theirs(x, weight, bias, residual):
        return functional.gelu(x @ (weight.T if transposed else weight) + bias) + residual

    weight = (columns, depth) if transposed else (depth, columns)
    shapes = (rows, depth), weight, (columns,), (rows, columns)
    inputs = [noise(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]
    assert_one_stream(checked(ours, theirs, cuda, *inputs, tolerance=3 * TOLERANCES[dtype]))


@pytest.mark.parametrize(("rows", "style"), [(2, Style.STREAM), (40, Style.PRODUCT)])
def test_a_gate_is_one_launch(rows, style, without_cublas):
    def theirs(x, weight):
        gate, up = (x @ weight).chunk(2, -1)
        return functional.silu(gate) * up

    inputs = noise((rows, 64), scale=0.3), noise((64, 96), seed=1)
    plan = checked(
        lambda x, w: aclnn.swiglu(x @ w), theirs, without_cublas, *inputs, tolerance=1e-5
    )
    assert (len(plan.launches), styles_of(plan)) == (1, [style])


@pytest.mark.parametrize("layout", ["transposed", "sliced", "stepped", "negative", "misaligned"])
def test_a_batch_with_few_columns_in_any_layout(layout, cuda):
    inputs = noise((2, 72, 64)), noise((2, 64, 2), seed=1)
    assert_one_stream(checked(product, product, cuda, *inputs, layout=layout))


def test_tiles_that_overlap_update_each_result_once(cuda):
    x, weight, residual = noise((3, 128)), noise((37, 128), seed=1), noise((3, 37), seed=2)
    total = place(residual, cuda)
    tensors = total.tensor, on_device(x, cuda), on_device(weight.T, cuda, transposed=True)
    aclnn.addmm(*tensors, out=total.tensor)
    assert_near(read(total), residual + wide(x) @ wide(weight).T, 1e-5, 1e-4)


def test_blocks_take_further_tiles_when_the_grid_is_full(cuda, monkeypatch):
    monkeypatch.setattr(heuristics, "MAX_BLOCKS", 2)
    plan = checked(product, product, cuda, noise((2, 64)), noise((64, 300), seed=1))
    assert [(each.style, each.wide) for each in schedules_of(plan)] == [(Style.STREAM, True)]


def test_blocks_share_the_depth_of_few_long_sums(cuda):
    plan = checked(product, product, cuda, noise((2, 4200)), noise((4200, 16), seed=1))
    assert len(plan.launches) == 2 and plan.launches[0].kernel.blocks > 4


@pytest.mark.parametrize(
    ("bits", "along_depth", "rows", "group", "packed"),
    [
        (8, False, 1, 0, False),
        (8, True, 11, 32, True),
        (8, False, 2, 20, True),
        (4, False, 2, 32, True),
        (4, True, 1, 32, False),
        (4, True, 3, 64, True),
    ],
)
def test_weights_are_dequantised_in_registers(bits, along_depth, rows, group, packed, cuda):
    x, values = noise((rows, 128)), codes((128, 96), bits)
    scale, offset = (noise((-(-128 // (group or 128)), 96), seed=seed) for seed in (1, 2))
    each_row = np.arange(128) // (group or 128)
    exact = wide(x) @ ((values + wide(offset)[each_row]) * wide(scale)[each_row])
    weight = weight_of(values, bits, cuda, along_depth)
    x, scale, offset = (on_device(each, cuda) for each in (x, scale, offset))
    arguments = x, aclnn.pack(weight) if packed else weight, scale, offset, None, group
    result, plan = executed(aclnn.weight_quant_batch_matmul, cuda, array(exact), *arguments)
    assert_near(result, exact, 3e-6, 3e-6 * np.abs(exact).mean())
    assert styles_of(plan)[-1] is Style.STREAM and plan.workspace_size < values.size // 2


@pytest.mark.parametrize(
    ("bits", "along_depth", "rows", "depth"),
    [(8, False, 2, 128), (8, True, 70, 48), (8, True, 3, 67), (4, True, 2, 128), (8, False, 40, 9)],
)
def test_integer_sums_are_exact(bits, along_depth, rows, depth, cuda):
    x, values = codes((rows, depth), 8, seed=1), codes((depth, 80), bits)
    x[0], values[:, 0] = -128, -(1 << bits - 1)
    exact = (x.astype(np.int64) @ values).astype(np.int32)
    weight = weight_of(values, bits, cuda, along_depth)
    for each in (weight, aclnn.pack(weight)):
        arguments = on_device(x, cuda), each, None, on_device(array([1]), cuda)
        result, plan = executed(aclnn.quant_matmul, cuda, exact, *arguments, dtype="int32")
        np.testing.assert_array_equal(result, exact)
        assert len(plan.launches) == 1


def test_a_gate_of_int4_takes_fewer_rows_in_a_tile(cuda):
    x, values, scale = noise((8, 64), scale=0.1), codes((64, 64), 4), noise(64, seed=1)
    gate, up = np.split(wide(x) @ (values * wide(scale)), 2, -1)
    exact = gate / (1 + np.exp(-gate)) * up
    operator = aclnn.compose(
        lambda x, weight, scale: aclnn.swiglu(aclnn.weight_quant_batch_matmul(x, weight, scale))
    )
    arguments = on_device(x, cuda), weight_of(values, 4, cuda, False), on_device(scale, cuda)
    result, plan = executed(operator, cuda, array(exact), *arguments)
    assert_near(result, exact, 1e-5, 1e-5 * np.abs(exact).mean())
    assert_one_stream(plan)
    assert schedules_of(plan)[0].stream.sides[0] == 4


@pytest.mark.parametrize("bits", [None, 4])
def test_each_row_streams_its_own_expert(bits, cuda):
    x, values, scale = noise((6, 64)), codes((3, 64, 128), 4), noise((3, 128), seed=1)
    matrices = values * wide(scale)[:, None]
    exact = np.einsum("mk,mkn->mn", wide(x), matrices[[0, 0, 2, 2, 2, 2]])
    exact[5] = 0
    weight = weight_of(values, 4, cuda, False) if bits else on_device(array(matrices), cuda)
    options = {"antiquant_scale": on_device(scale, cuda)} if bits else {}
    options["group_list"] = on_device(np.array([2, 2, 5]), cuda)
    arguments = on_device(x, cuda), aclnn.pack(weight)
    result, plan = executed(aclnn.grouped_matmul, cuda, array(exact), *arguments, **options)
    assert_near(result, exact, 3e-6, 3e-6 * np.abs(exact).mean())
    assert Style.STREAM in styles_of(plan) and plan.workspace_size < values.size // 2


def layer(weights, rows, along_depth, size=4096):
    shape = size, size
    if weights == "int4":
        shape = (size // 8, size) if along_depth else (size, size // 8)
    stored = {"int4": "int32", "integers": "int8"}.get(weights, weights)
    weight = spec(shape, stored, (1, shape[0]) if along_depth else None)
    x = spec((rows, size), "bfloat16")
    if weights == "bfloat16":
        return launches(aclnn.matmul, x, weight, x)
    if weights == "integers":
        inputs = spec((rows, size), "int8"), weight, None, spec((size,), "bfloat16")
        return launches(aclnn.quant_matmul, *inputs, out=x)
    scale = spec((size // 128, size), "bfloat16")
    return launches(aclnn.weight_quant_batch_matmul, x, weight, scale, group_size=128, out=x)


@pytest.mark.parametrize("along_depth", [False, True])
@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4", "integers"])
def test_a_real_layer_fills_a_card_with_wide_loads_and_no_spills(weights, rows, along_depth):
    (launch,) = layer(weights, rows, along_depth)
    assert launch.kernel.blocks >= 64
    cubin, log = nvrtc.compile_verbosely(launch.source, 90)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
    assert "warning" not in log
    image = ctypes.create_string_buffer(cubin)
    ptx = Cubin(ctypes.addressof(image)).ptx
    # Eight rows of sums leave registers for only eight columns of int8.
    is_narrow = (weights, rows, along_depth) == ("integers", 8, False)
    vector = r"v2\.[ubf]32" if is_narrow else r"(?:v4\.[ubf]32|v2\.[ubf]64)"
    assert re.search(rf"\bld\.global[.\w]*\.{vector}", ptx)
    assert not re.search(r"\b(?:div|rem)\.[us]|\batom\.|\bred\.", ptx)
    assert ("dp4a" in ptx) == (weights == "integers")
    assert weights == "integers" or not re.search(r"cvt\.rn\.f32\.[su]", ptx)
