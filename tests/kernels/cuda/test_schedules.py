"""Each way of scheduling a nest, at the sizes where its loops and teams change, against NumPy."""

import functools

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.dtypes import BFLOAT16
from aclnn.kernels.cuda import arguments, heuristics, target
from aclnn.kernels.cuda.schedule import Style
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.selftest.families import norms, reductions
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run
from tests.support.cuda import TOLERANCES, schedules, spec


def assert_close(actual, expected):
    tolerance = TOLERANCES[actual.dtype.name]
    assert_near(actual, expected, tolerance, tolerance * np.abs(expected).mean())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rows_of_every_team_size(dtype, cuda):
    for length in (2, 8, 17, 24, 64, 136, 255, 512, 776, 2049, 4096, 4104, 8200, 16384, 16392):
        for rows in {1, 1 + 3000 // length}:
            x = noise((rows, length), dtype)
            assert_close(run(aclnn.softmax, cuda, x), reductions.softmax(wide(x), -1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_columns_of_every_depth(dtype, cuda):
    for shape in (
        (2, 8),
        (3, 1000),
        (33, 40),
        (128, 64),
        (250, 24),
        (700, 72),
        (50, 3),
        (3, 9, 35),
    ):
        x = noise(shape, dtype)
        assert_close(run(aclnn.softmax, cuda, x, -2), reductions.softmax(wide(x), -2))
        assert_close(run(aclnn.reduce_sum, cuda, x, (-2,)), wide(x).sum(-2))
        assert_same_bits(run(aclnn.amax, cuda, x, (-2,)), x.max(-2))


def test_columns_whose_last_pack_is_short(cuda):
    x = noise((70, 40))
    narrow = aclnn.compose(lambda x: aclnn.reduce_sum(x[:, :37], (0,)))
    (schedule,) = schedules(narrow, spec(x.shape), out=spec((37,)))
    assert (schedule.style, schedule.lanes, schedule.ragged) == (Style.COLUMNS, 4, True)
    assert_close(run(narrow, cuda, x), wide(x)[:, :37].sum(0))


@pytest.mark.parametrize("dims", [(0, 2), (1, 3), (0, 1, 3), (0, 2, 3)])
def test_several_reduced_axes(dims, cuda):
    for shape in ((5, 6, 7, 8), (3, 40, 5, 33)):
        x = noise(shape)
        assert_close(run(aclnn.reduce_sum, cuda, x, dims), wide(x).sum(dims))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64"])
def test_integer_reductions(dtype, cuda):
    x = array(np.random.default_rng(0).integers(-99, 99, (300, 80)) * (noise((300, 80)) > 4), dtype)
    for dim in (0, 1):
        assert_same_bits(run(aclnn.amax, cuda, x, (dim,)), x.max(dim))
        assert_same_bits(run(aclnn.reduce_sum, cuda, x, (dim,)), x.sum(dim, np.int64))


@pytest.mark.parametrize(
    ("rows", "length", "dtype"),
    [
        (301, 8, "float32"),
        (19, 72, "float32"),
        (11, 1000, "bfloat16"),
        (9, 4096, "float32"),
        (10, 1001, "float32"),
        (9, 8192, "bfloat16"),
        (11, 9000, "float32"),  # too long for registers, so it is summed in the workspace
        (17, 130, "float64"),
    ],
)
def test_groups_of_rows(rows, length, dtype, cuda):
    grad, x = noise((rows, length), dtype), noise((rows, length), dtype, seed=1)
    weight = noise(length, dtype, seed=2)
    statistics = norms.layer_norm(wide(x), (length,))[1:]
    mean, rstd = (
        array(each, "float64" if dtype == "float64" else "float32") for each in statistics
    )
    results = run(aclnn.layer_norm_backward, cuda, grad, x, (length,), mean, rstd, weight, weight)
    normalized, weighted = (wide(x) - mean) * rstd, wide(grad) * wide(weight)
    projection = (weighted * normalized).mean(1, keepdims=True)
    grad_input = (weighted - weighted.mean(1, keepdims=True) - normalized * projection) * rstd
    expected = grad_input, (wide(grad) * normalized).sum(0), wide(grad).sum(0)
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64"])
def test_transposes_in_tiles(dtype, cuda):
    for shape, dims in (((48, 80), (1, 0)), ((33, 17), (1, 0)), ((16, 3, 70), (2, 1, 0))):
        x = array(np.abs(noise(shape, scale=50)), dtype)
        out = spec(x.transpose(dims).shape, dtype)
        assert schedules(aclnn.permute, spec(shape, dtype), dims, out)[0].style is Style.TILES
        assert_same_bits(run(aclnn.permute, cuda, x, dims), x.transpose(dims))


def test_many_pieces_share_launches_and_code(cuda):
    pieces = [noise((3, 1 + index % 7), seed=index) for index in range(70)]
    out = spec((3, sum(piece.shape[1] for piece in pieces)))
    _, executor = aclnn.cat.get_workspace_size([spec(each.shape) for each in pieces], 1, out)
    assert len(executor.plan.launches) == -(-len(pieces) // target.MAX_NESTS)
    assert_same_bits(run(aclnn.cat, cuda, pieces, 1), np.concatenate(pieces, 1))


def test_different_styles_in_one_launch(cuda):
    def three(x, y, z):
        return aclnn.softmax(x), aclnn.softmax(y, 0), aclnn.permute(z, (1, 0))

    x, y, z = noise((5, 900)), noise((90, 24)), noise((20, 36))
    first, second, third = run(aclnn.compose(three), cuda, x, y, z)
    assert_close(first, reductions.softmax(wide(x), 1))
    assert_close(second, reductions.softmax(wide(y), 0))
    assert_same_bits(third, z.T)


@pytest.mark.parametrize("shape", [(3, 5000), (2, 20_000)], ids=["resident", "streamed"])
def test_a_row_may_be_its_own_output(shape, cuda):
    x = noise(shape)
    tensor = place(x, cuda)
    size, executor = aclnn.softmax.get_workspace_size(tensor.tensor, -1, tensor.tensor)
    assert size == 0
    aclnn.softmax.run(None, executor)
    assert_close(read(tensor), reductions.softmax(wide(x), 1))


def test_error_does_not_grow_with_the_length(cuda):
    """One long row in one block, where adding 0.1 term by term would be off by 1e-5."""
    x = np.full(1 << 20, 0.1, np.float32)
    _, rstd = run(aclnn.rms_norm, cuda, x[None], x, 0.0)
    assert_near(rstd, 1 / np.float64(x[0]), 2e-7)
    assert_near(run(aclnn.reduce_sum, cuda, x), wide(x).sum(), 2e-7)


def test_an_infinity_survives_a_long_sum(cuda):
    x = np.ones((2, 9000), np.float32)
    x[0, 5], x[1, 5], x[1, -1] = np.inf, np.inf, -np.inf
    assert_same_bits(run(aclnn.reduce_sum, cuda, x, (1,)), array([np.inf, np.nan]))


def test_indices_have_32_bits_only_while_that_is_safe():
    def is_wide(shape, strides=None):
        return schedules(aclnn.neg, spec(shape, "int8", strides), spec(shape, "int8"))[0].wide

    assert not is_wide((1 << 30,))
    assert is_wide((1 << 31,))
    assert not is_wide((2, 8), (1 << 30, 1))
    assert is_wide((3, 8), (1 << 30, 1))
    assert is_wide((3, 8), (-1 << 30, 1))


def test_no_size_is_limited_by_the_grid():
    huge = spec((1 << 40, 1000), "bfloat16")
    for operator in (aclnn.relu, aclnn.softmax):
        (launch,) = operator.get_workspace_size(huge, out=huge)[1].plan.launches
        assert launch.kernel.blocks == heuristics.MAX_BLOCKS
    assert target.MAX_NESTS * heuristics.MAX_BLOCKS < 1 << 31


def test_blocks_take_further_units_when_the_grid_is_full(cuda, monkeypatch):
    monkeypatch.setattr(heuristics, "MAX_BLOCKS", 2)
    # Operators of its own, so that it shares no plan with another test.
    x = noise((9, 3, 1000))
    assert_same_bits(run(aclnn.compose(lambda x: -x), cuda, x), -x)
    for dim in (0, 2):
        softmax = aclnn.compose(functools.partial(lambda dim, x: aclnn.softmax(x, dim), dim))
        assert schedules(softmax, spec(x.shape), out=spec(x.shape))[0].wide
        assert_close(run(softmax, cuda, x), reductions.softmax(wide(x), dim))


def test_rows_more_than_two_to_the_31_elements_apart(cuda):
    buffer = DeviceBuffer((4 << 30) + 16, cuda)
    rows = array([[1] * 8, [0] * 8, [-3] * 8], "bfloat16")
    with driver.device_named(cuda):
        for index, row in enumerate(rows):
            driver.call("cuMemcpyHtoD", buffer.address + (index << 31), row.ctypes.data, 16)
    x, gamma = buffer.view((3, 8), (1 << 30, 1), BFLOAT16), place(rows[0], cuda)
    out, rstd = place(rows, cuda), place(array(np.zeros((3, 1))), cuda)
    aclnn.rms_norm(x, gamma.tensor, out=(out.tensor, rstd.tensor))
    assert_near(read(out), [[1], [0], [-1]])


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplication_is_exact(bits):
    top = (1 << bits - 1) - 1
    for extent in (1, 2, 3, 7, 641, 65535, 65537, top // 2, top):
        _, multiplier, shift = arguments._divisor(extent, bits)
        last = top - top % extent
        for n in (0, extent - 1, extent, last - 1, last, top):
            total = n + (n * multiplier >> bits)
            assert max(multiplier, total) < 1 << bits
            assert total >> shift == n // extent


@pytest.mark.parametrize(("name", "most"), [("gelu", 2), ("softmax", 3)])
def test_300_lengths_need_a_handful_of_kernels(name, most):
    sources = set()
    for length in range(2, 302):
        x = TensorSpec((7, length), "float32", device="cuda")
        sources.update(schedules(aclnn.operators[name], x, out=x))
    assert len(sources) <= most


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("length", [64, 768, 4096, 8192])
def test_rows_are_read_once_in_one_launch(length, dtype):
    x, row, rstd = spec((999, length), dtype), spec((length,), dtype), spec((999, 1))
    for found in (
        schedules(aclnn.softmax, x, -1, x),
        schedules(aclnn.log_softmax, x, -1, x),
        schedules(aclnn.softmax_backward, x, x, -1, x),
        schedules(aclnn.layer_norm, x, (length,), row, row, 1e-5, x, rstd, rstd),
        schedules(aclnn.rms_norm, x, row, 1e-6, x, rstd),
        schedules(aclnn.add_rms_norm, x, x, row, 1e-6, x, rstd, x),
    ):
        assert [each.resident for each in found] == [True]
    _, executor = aclnn.rms_norm_backward.get_workspace_size(x, x, rstd, row, x, spec((length,)))
    assert len(executor.plan.launches) == 2
