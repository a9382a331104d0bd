"""Pools, im2col and convolutions against PyTorch in float64, and the shape of their plans."""

import itertools

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.selftest.comparison import compare, unit_roundoff
from aclnn.selftest.oracles import to_numpy, torch_result
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import dtype_of
from aclnn.selftest.table import TABLE
from tests.support.calling import array, assert_near, assert_same_bits, noise, run
from tests.support.specs import plan, spec

INF, NAN = np.inf, np.nan
FLOATS = ["float16", "bfloat16", "float32", "float64"]
every_float = pytest.mark.parametrize("dtype", FLOATS)
both_ways = pytest.mark.parametrize("fuse", [True, False])


def check(name, device, dtype, layout="dense", fuse=True, **arguments):
    """The result is the exact one, rounded once to `dtype`, give or take the sum's own error."""
    (exact,) = map(
        to_numpy, torch_result(TABLE[name], {key: wide(x) for key, x in arguments.items()})
    )
    model = rounded(exact, as_dtype(dtype))
    operator = aclnn.operators[name]
    result = run(operator, device, **arguments, out_like=model, layout=layout, fuse=fuse)
    problem = compare(result, exact, 16 * unit_roundoff(dtype_of(model).compute)).problem
    options = {key: getattr(value, "shape", value) for key, value in arguments.items()}
    assert not problem, (name, options, layout)


# Kernel, stride and padding along one axis.
AXES = list(itertools.product((1, 3), (1, 2), (0, 1)))
GRID = [
    dict(zip(("kernel_size", "stride", "padding"), zip(*axes)))
    for axes in itertools.product(AXES, repeat=2)
]


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
@every_float
def test_the_grid_of_pools(name, dtype, device):
    x = noise((1, 3, 10, 10), dtype)
    # A CUDA kernel costs several times as much to compile, so there the dtypes share the grid.
    turn = FLOATS.index(dtype)
    shared = [each for index, each in enumerate(GRID) if (index + index // 8) % 4 == turn]
    for window in GRID if device == "cpu" else shared:
        check(name, device, dtype, input=x, **window)


def test_the_chips_take_the_part_of_the_grid_that_pads_at_most_half_a_kernel():
    x, refused = noise((1, 3, 10, 10), "float16"), 0
    for operator, window in itertools.product((aclnn.avg_pool2d, aclnn.max_pool2d), GRID):
        try:
            assert_near(operator(x, **window, platform="910b"), wide(operator(x, **window)), 1e-3)
        except aclnn.AclnnError as error:
            assert "`padding`" in str(error)
            refused += 1
    assert refused == 56


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("counted", "override"), [(True, 0), (False, 0), (False, 7), (True, -2)])
def test_divisors_of_an_average_and_of_its_gradient(ceil_mode, counted, override, device):
    x = noise((2, 3, 8, 21))
    options = {"ceil_mode": ceil_mode, "count_include_pad": counted, "divisor_override": override}
    for window in (
        {"kernel_size": (3, 4), "stride": (2, 3), "padding": (1, 2)},
        {"kernel_size": 2, "stride": 3, "padding": 1},  # the last window starts in the padding
    ):
        check("avg_pool2d", device, "float32", input=x, **window, **options)
        grad = noise(aclnn.avg_pool2d(x, **window, **options).shape, seed=1)
        check("avg_pool2d_backward", device, "float32", grad_out=grad, input=x, **window, **options)


@pytest.mark.parametrize(("counted", "expected"), [(True, [1, 3, 2]), (False, [1.5, 3, 4])])
def test_the_overhang_of_ceil_mode_is_not_in_the_divisor(counted, expected, device):
    x = array([[[1, 2, 3, 4]]])
    assert run(aclnn.avg_pool2d, device, x, (1, 3), 2, (0, 1), True, counted).tolist() == [
        [expected]
    ]


def test_an_override_is_not_ignored_when_padding_is_excluded(device):
    result = run(aclnn.avg_pool2d, device, array(np.ones((1, 2, 2))), 2, 2, 1, False, False, 2)
    assert result.tolist() == [[[0.5, 0.5], [0.5, 0.5]]]


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        (0.25, [3, 6]),
        (0.5, [3, 6, 4]),
        (0.99, [3, 6, 4]),
        (1.25, [1, 3, 6, 4]),
        (1.5, [1, 3, 6, 4, 0]),
    ],
)
def test_a_fraction_of_padding_goes_after_the_map(padding, expected, device):
    x, window = array([[[1, 2, 4]]]), ((1, 2), 1, (0, padding))
    assert_near(2 * run(aclnn.avg_pool2d, device, x, *window), [[expected]], 0)
    maxima = [{3: 2, 6: 4, 0: -INF}.get(total, total) for total in expected]
    assert run(aclnn.max_pool2d, device, x, *window).tolist() == [[maxima]]


@every_float
@pytest.mark.parametrize("layout", ["dense", "channels_last"])
def test_nan_wins_a_maximum_from_every_cell_of_a_window(dtype, layout, device):
    x = array(np.full((9, 3, 3), INF), dtype)
    x.reshape(9, 9)[range(9), range(9)] = NAN
    assert np.isnan(wide(run(aclnn.max_pool2d, device, x, 3, layout=layout))).all()


@pytest.mark.parametrize(("dtype", "least"), [("float16", -INF), ("int8", -128), ("uint8", 0)])
def test_padding_never_wins_a_maximum(dtype, least, device):
    x = array(np.full((1, 3, 40), least), dtype)
    assert_same_bits(run(aclnn.max_pool2d, device, x, 3, 1, 1), x)


def test_large_integers_keep_every_bit_through_a_maximum(device):
    top = np.iinfo(np.int64).max
    x = array([[[top - 1, top - 2, -top, 1 - top]]], "int64")
    assert run(aclnn.max_pool2d, device, x, (1, 2)).tolist() == [[[top - 1, 1 - top]]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_windows_accumulate_in_more_than_16_bits(dtype, device):
    ones = array(np.ones((1, 2, 64, 64)), dtype)
    assert_near(run(aclnn.avg_pool2d, device, ones, 64), 1, 0)
    assert_near(run(aclnn.adaptive_avg_pool2d, device, ones, 1), 1, 0)
    filters = ones.reshape(2, 1, 64, 64)
    assert_near(run(aclnn.conv_depthwise2d, device, ones, filters, 64), 4096, 0)
    assert_near(run(aclnn.convolution, device, ones, ones), 8192, 0)
    columns = array(np.ones((1024, 1024)), dtype)
    assert run(aclnn.im2col_backward, device, columns, (1, 2047), (1, 1024)).max() == 1024


@pytest.mark.parametrize("special", [INF, NAN])
def test_a_special_value_reaches_only_the_windows_that_hold_it(special, device):
    x, weight = noise((1, 2, 6, 20)), np.abs(noise((2, 2, 3, 3), seed=1))
    x[0, 0, 2, 19] = x[0, 1, 0, 0] = special
    window = {"input": x, "stride": 1, "padding": 1}
    check("avg_pool2d", device, "float32", **window, kernel_size=3)
    check("convolution", device, "float32", **window, weight=weight)
    check("conv_depthwise2d", device, "float32", **window, weight=weight[:, :1], kernel_size=3)


@pytest.mark.parametrize(
    ("extents", "size"), [((7, 300), (5, 299)), ((3, 2), (101, 67)), ((2, 70), (1, 31))], ids=str
)
def test_an_adaptive_pool_with_many_uneven_cells(extents, size, device):
    check("adaptive_avg_pool2d", device, "float32", input=noise((2, *extents)), output_size=size)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(
    ("extents", "size", "dtype"),
    [
        ((10, 37), (7, 3), "float32"),
        ((9, 10), (6, 8), "bfloat16"),  # the cells' bounds repeat
        ((5, 11), (5, 2), "float16"),
        ((7, 6), (2, 3), "float64"),
        ((5, 11), (7, 9), "float32"),  # gathered
    ],
    ids=str,
)
def test_an_adaptive_maximum_is_the_last_nan_or_the_first_of_equals(
    extents, size, dtype, layout, device
):
    torch = pytest.importorskip("torch")
    odds = [0.03, 0.57, 0.15, 0.15, 0.1]
    x = np.random.default_rng(0).choice([NAN, -INF, -0.0, 0.0, 1.0], (2, 5, *extents), p=odds)
    x[0, 0], x[0, 1] = -INF, np.minimum(x[0, 1], 0)
    expected = torch.nn.functional.adaptive_max_pool2d(torch.tensor(x), size, return_indices=True)
    maxima, indices = run(aclnn.adaptive_max_pool2d, device, x.astype(dtype), size, layout=layout)
    assert_same_bits(indices, expected[1].numpy())
    assert_same_bits(maxima, expected[0].numpy().astype(dtype))


def test_the_plan_of_an_adaptive_pool_does_not_grow_with_its_cells():
    size = 1001, 2**31 - 1
    planned = plan("adaptive_avg_pool2d", output_size=size, out=spec("f16", 2, 2, *size))
    assert len(planned.launches) <= 4


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "float16"), ("float16", "float32"), ("float32", "bfloat16"), ("int8", "float32")],
)
def test_the_dtype_of_out_picks_the_type_of_the_columns(source, target, device):
    x = noise((3, 2, 6, 19), source, scale=40)
    check("im2col", device, target, input=x, kernel_size=(2, 3), padding=1, stride=(2, 1))
    fused = plan("im2col", "native", source, out=spec(target, 2, 8, 64))
    assert (len(fused.launches), fused.workspace_size) == (1, 0)


def test_no_axis_of_a_window_is_capped_at_65535(device):
    x = array(np.arange(65537)).reshape(1, 1, 1, -1)
    assert run(aclnn.im2col, device, x, (1, 2))[0, :, -1].tolist() == [65535, 65536]
    for shape in ((65537, 1, 1, 2), (1, 65537, 1, 2), (1, 1, 65537, 2)):
        x = array(np.arange(2 * 65537).reshape(shape))
        assert_near(run(aclnn.avg_pool2d, device, x, (1, 2)), x[..., :1] + 0.5, 0)


def channel_calls(dtype, channels=35):
    x, bias = noise((2, channels, 9, 11), dtype), noise(channels, dtype, seed=2)
    filters = {"weight": noise((channels, 1, 3, 3), dtype, seed=1), "bias": bias}
    window = {"input": x, "stride": (1, 2), "padding": 1}
    return {
        "avg_pool2d": {**window, "kernel_size": 3, "count_include_pad": False},
        "max_pool2d": {**window, "kernel_size": 3},
        "adaptive_avg_pool2d": {"input": x, "output_size": 1},
        "im2col": {**window, "kernel_size": 3},
        "conv_depthwise2d": {**window, **filters, "kernel_size": 3},
        "convolution": {**window, "weight": noise((5, channels, 3, 3), dtype, seed=1)},
    }


@pytest.mark.parametrize("name", channel_calls("float32"))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@both_ways
def test_channels_last(name, dtype, fuse, device):
    check(name, device, dtype, "channels_last", fuse, **channel_calls(dtype)[name])


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d", "conv_depthwise2d"])
@pytest.mark.parametrize("strides", [None, (17 * 9 * 11, 1, 17 * 11, 17)], ids=["first", "last"])
def test_a_fused_window_is_one_launch_without_a_workspace(name, strides, device):
    def unbound(value):
        if not isinstance(value, np.ndarray):
            return value
        own = strides if value.shape == (2, 17, 9, 11) else None
        return aclnn.TensorSpec(value.shape, value.dtype, own, device)

    arguments = channel_calls("bfloat16", 17)[name] | {"stride": 1}
    arguments = {key: unbound(value) for key, value in arguments.items()}
    size, executor = aclnn.operators[name].get_workspace_size(**arguments, out=arguments["input"])
    assert (len(executor.plan.launches), size) == (1, 0)


@pytest.mark.parametrize("platform", ["native", "910b"])
def test_depthwise_convolution_unfused_really_stores_its_columns(platform):
    arguments = channel_calls("float32")["conv_depthwise2d"]
    out = aclnn.conv_depthwise2d(**arguments)
    size, executor = aclnn.conv_depthwise2d.get_workspace_size(
        **arguments, out=out, platform=platform, fuse=False
    )
    launched = [{step.op for step in launch.steps} for launch in executor.plan.launches]
    assert "Im2col" in launched[0] and "MatMul" not in launched[0] and "MatMul" in launched[1]

    workspace = np.zeros(size, np.uint8)
    aclnn.conv_depthwise2d.run(workspace, executor)
    columns = aclnn.im2col(arguments["input"], 3, padding=1, stride=(1, 2))
    assert columns.tobytes() in workspace.tobytes()


@both_ways
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_workspace_of_a_convolution_stays_bounded_as_the_batch_grows(fuse, dtype):
    weight = aclnn.TensorSpec((32, 32, 3, 3), dtype)
    for images in (1, 32, 256, 4096):
        x = aclnn.TensorSpec((images, 32, 28, 28), dtype)
        size, executor = aclnn.convolution.get_workspace_size(
            x, weight, padding=1, out=x, fuse=fuse
        )
        padded = images * 32 * 30 * 30 * x.dtype.itemsize
        assert size < min(padded, 16 << 20) + 64 and len(executor.plan.launches) <= 2


@both_ways
def test_a_window_may_write_over_its_input(fuse):
    weight = noise((3, 1, 3, 3), seed=1)
    for operator, options in (
        (aclnn.avg_pool2d, {"kernel_size": 3}),
        (aclnn.conv_depthwise2d, {"weight": weight, "kernel_size": 3}),
        (aclnn.convolution, {"weight": weight.repeat(3, 1)}),
    ):
        x = noise((2, 3, 20, 40))
        expected = operator(x, stride=1, padding=1, **options)
        operator(x, stride=1, padding=1, **options, out=x, fuse=fuse)
        assert_near(x, expected, 1e-5, 1e-5)
