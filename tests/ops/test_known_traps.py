"""Inputs that other libraries got wrong, each widened to the whole kind of fault."""

import gc
import mmap
import tracemalloc
import weakref

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import BFLOAT16
from aclnn.selftest.cases import expected_outputs
from aclnn.selftest.memory import host_view
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import dtype_of
from aclnn.selftest.table import TABLE
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run
from tests.support.specs import refusal, spec, status

INF, NAN = np.inf, np.nan
every_float = pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
both_halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def extremes(dtype):
    """Magnitudes whose square, cube or exponential overflows, and infinity."""
    highest = dtype_of(array(0, dtype)).highest
    return array([1000, min(1e13, highest), min(1e20, highest), highest, INF], dtype)


@aclnn.compose
def activations(x):
    return aclnn.gelu(x), aclnn.gelu(x, "tanh"), aclnn.silu(x), aclnn.hardswish(x), aclnn.relu(x)


@aclnn.compose
def slopes(ones, x):
    gelus = aclnn.gelu_backward(ones, x), aclnn.gelu_backward(ones, x, "tanh")
    return *gelus, aclnn.silu_backward(ones, x), aclnn.hardswish_backward(ones, x)


@every_float
def test_activations_reach_their_limits_without_infinity_times_zero(dtype, device):
    x = np.concatenate([extremes(dtype), -extremes(dtype), array([NAN], dtype)])
    for result in run(activations, device, x):
        np.testing.assert_array_equal(wide(result), np.maximum(wide(x), 0))


@every_float
def test_no_inner_term_of_a_gradient_overflows(dtype, device):
    x = np.concatenate([extremes(dtype), -extremes(dtype), array([NAN], dtype)])
    for result in run(slopes, device, np.ones_like(x), x):
        np.testing.assert_array_equal(wide(result), [1] * 5 + [0] * 5 + [NAN])


def test_tanh_form_gelu_where_its_exponential_overflows(device):
    assert_same_bits(run(aclnn.gelu, device, array([-14, 11, 14]), "tanh"), array([-0.0, 11, 14]))


@every_float
def test_saturating_functions_and_gates_at_extremes(dtype, device):
    @aclnn.compose
    def saturating(x, ones):
        pairs, swapped = aclnn.cat([ones, x]), aclnn.cat([x, ones])
        steps = aclnn.sigmoid(x), aclnn.hardsigmoid(x), aclnn.glu(pairs)
        signs = aclnn.tanh(x), aclnn.erf(x)
        gates = aclnn.swiglu(swapped), aclnn.swiglu_backward(ones, swapped)
        return steps, signs, *gates, aclnn.glu_backward(ones, pairs)

    x = np.concatenate([extremes(dtype), -extremes(dtype)])
    steps, signs, swiglu, swiglu_grad, glu_grad = run(saturating, device, x, np.ones_like(x))
    step, ramp = [1] * 5 + [0] * 5, np.maximum(wide(x), 0).tolist()
    assert [wide(each).tolist() for each in steps] == [step] * 3
    assert [wide(each).tolist() for each in signs] == [[1] * 5 + [-1] * 5] * 2
    assert wide(swiglu).tolist() == ramp
    assert wide(swiglu_grad).tolist() == step + ramp
    assert wide(glu_grad).tolist() == step + [0] * 10


@pytest.mark.parametrize("dim", [1, 0], ids=["rows", "columns"])
@pytest.mark.parametrize("masked", [3, 1000, 65536])
def test_softmax_that_starts_on_minus_infinity(masked, dim, device):
    x = np.full((4, masked + 2), -INF, np.float32)
    x[0, -2:], x[2, -2:], x[3, :2] = 0, (0, INF), -1e30
    expected = np.zeros_like(x)
    expected[0, -2:] = expected[3, :2] = 0.5
    expected[1:3] = NAN
    x, expected = (each if dim else each.T.copy() for each in (x, expected))
    assert_near(run(aclnn.softmax, device, x, dim), expected)
    with np.errstate(divide="ignore"):
        assert_near(run(aclnn.log_softmax, device, x, dim), np.log(expected))


@pytest.mark.parametrize("position", [0, 17, 4098])
def test_one_nan_reaches_every_result_of_its_row_and_no_other(position, device):
    @aclnn.compose
    def row_functions(x, gamma):
        reduced = (each(x, [1], True) for each in (aclnn.amax, aclnn.reduce_sum, aclnn.mean))
        norms = aclnn.layer_norm(x, gamma.shape)[0], aclnn.rms_norm(x, gamma)[0]
        return *reduced, aclnn.softmax(x), *norms

    x = noise((3, 4099))
    x[1, position] = NAN
    for result in run(row_functions, device, x, x[0]):
        assert np.isnan(result[1]).all() and np.isfinite(result[::2]).all()


@both_halves
@pytest.mark.parametrize("dim", [1, 0], ids=["rows", "columns"])
def test_reductions_accumulate_in_more_than_16_bits(dtype, dim, device):
    ones = array(np.ones((3, 4096) if dim else (4096, 3)), dtype)
    assert_near(run(aclnn.reduce_sum, device, ones, [dim]), 4096, 0)
    assert_near(run(aclnn.mean, device, array(wide(ones) * 1024, dtype), [dim]), 1024, 0)
    weights = run(aclnn.softmax, device, np.zeros_like(ones), dim)
    assert_near(weights, 1 / 4096, 0)
    assert_near(run(aclnn.softmax_backward, device, ones, weights, dim), 0, 0)


@both_halves
def test_norms_accumulate_and_square_in_more_than_16_bits(dtype, device):
    x = array(np.tile([1024, -1024], (2, 2048)), dtype)
    ones = np.ones_like(x[0])
    assert_near(run(aclnn.rms_norm, device, x, ones)[0], wide(x) / 1024, 0)
    assert_near(run(aclnn.add_rms_norm, device, x, x, ones)[0], wide(x) / 1024, 0)
    assert_near(run(aclnn.layer_norm, device, x, [4096])[0], wide(x) / 1024, 0)

    tall, rstd = array(np.ones((4096, 8)), dtype), array(np.ones((4096, 1)))
    assert_near(run(aclnn.rms_norm_backward, device, tall, tall, rstd, tall[0])[1], 4096, 0)
    gradients = run(aclnn.layer_norm_backward, device, tall, tall, [8], 0 * rstd, rstd, tall[0])
    assert_near(np.stack(gradients[1:]), 4096, 0)


def test_a_float32_sum_keeps_counting_past_2_to_the_24():
    ones = np.broadcast_to(np.float32(1), (3 << 24,))
    assert aclnn.reduce_sum(ones) == 3 << 24
    assert aclnn.mean(ones) == 1


@pytest.mark.parametrize("repeats", [1, 25, 2500])
@pytest.mark.parametrize("offset", [10_000, -1_000_000])
def test_variance_is_not_a_difference_of_large_means(offset, repeats, device):
    x = array(offset + np.tile([0, 1, 2, 3], repeats))
    out, mean, _ = run(aclnn.layer_norm, device, x, x.shape)
    assert_near(out, np.tile([-1.341635, -0.447212, 0.447212, 1.341635], repeats), 2e-6)
    assert_near(mean, offset + 1.5, 2e-7)


@every_float
def test_the_kinks_of_piecewise_functions(dtype, device):
    x, grad = array([-3, 3], dtype), array([2, 2], dtype)
    assert run(aclnn.hardswish_backward, device, grad, x).tolist() == [0, 2]
    assert run(aclnn.hardsigmoid_backward, device, grad, x).tolist() == [0, 0]
    assert run(aclnn.hardsigmoid, device, x).tolist() == [0, 1]
    assert run(aclnn.hardswish, device, x).tolist() == [0, 3]


def far_apart_rows(device):
    """Bfloat16 rows of 1, 0 and -3, 2^30 elements apart. Untouched pages cost no memory."""
    rows, shape, strides = array([[1] * 8, [0] * 8, [-3] * 8], "bfloat16"), (3, 8), (1 << 30, 1)
    size = (1 << 32) + 16
    if device == "cpu":
        view = host_view(np.frombuffer(mmap.mmap(-1, size), np.uint8), shape, strides, BFLOAT16, 0)
        view[...] = rows
        return view, rows
    from aclnn.runtime.cuda.memory import DeviceBuffer

    buffer = DeviceBuffer(size, device)
    for index, row in enumerate(rows):
        target = buffer.view((8,), (1,), BFLOAT16, index << 31)
        aclnn.inplace_copy(target, place(row, device).tensor)
    return buffer.view(shape, strides, BFLOAT16, 0), rows


def test_row_times_stride_does_not_wrap_in_32_bits(device):
    view, rows = far_apart_rows(device)
    gamma = place(np.ones_like(rows[0]), device)
    functions = [
        lambda x, gamma: aclnn.rms_norm(x, gamma)[0],
        lambda x, gamma: aclnn.softmax(x, 0),
        lambda x, gamma: aclnn.reduce_sum(x, [0]),
        lambda x, gamma: aclnn.permute(x, [1, 0])[::-1, ::-1] + 1,
    ]
    for index, function in enumerate(functions):
        operator = aclnn.compose(function)
        expected = operator(rows, gamma.initial) if index else np.sign(wide(rows))
        out = place(array(np.full(expected.shape, NAN), "bfloat16"), device)
        operator(view, gamma.tensor, out=out.tensor)
        assert_near(read(out), wide(expected), 2**-8)

    # The same as an output.
    aclnn.neg(place(rows, device).tensor, out=view)
    out = place(rows, device)
    aclnn.inplace_copy(out.tensor, view)
    assert_near(read(out), -wide(rows), 0)


@pytest.mark.parametrize("shape", [(65537, 2), (2, 65537, 2)], ids=str)
def test_no_data_axis_is_capped_at_65535(shape, device):
    x = array(np.arange(np.prod(shape)).reshape(shape) % 1021)
    for name, options in {
        "reduce_sum": {"dims": (-1,)},
        "softmax": {},
        "rms_norm": {"gamma": array([1, 2])},
        "permute": {"dims": tuple(reversed(range(len(shape))))},
        "glu": {},
    }.items():
        results = run(aclnn.operators[name], device, x, **options)
        expected = expected_outputs(TABLE[name], {"input": x, **options})["out"]
        assert_near(results[0] if name == "rms_norm" else results, expected)


def test_a_strided_output_is_not_written_as_dense():
    whole = np.full((2, 4), 7, np.float32)
    aclnn.softmax(np.zeros((2, 2), np.float32), 0, out=whole[:, ::2])
    assert whole.tolist() == [[0.5, 7, 0.5, 7]] * 2


@pytest.mark.parametrize("platform", ["native", "910b"])
def test_every_output_of_a_norm_may_be_strided(platform, device):
    x = noise((5, 67))
    expected = expected_outputs(TABLE["layer_norm"], {"input": x, "normalized_shape": (67,)})
    results = run(aclnn.layer_norm, device, x, [67], layout="stepped", platform=platform)
    for result, reference in zip(results, expected.values(), strict=True):
        assert_near(result, reference, 1e-5, 1e-6)


IN_PLACE = {
    "transpose": lambda x: aclnn.permute(x, [1, 0]),
    "plus_transpose": lambda x: x + aclnn.permute(x, [1, 0]),
    "minus_first_row": lambda x: x - x[0],
    "reversal": lambda x: x[::-1, ::-1],
    "rotation": lambda x: aclnn.cat([x[:, 1:], x[:, :1]], 1),
    "softmax": lambda x: aclnn.softmax(x, 0),
    "layer_norm": lambda x: aclnn.layer_norm(x, x.shape[1:], x[0], x[1])[0],
    "glu_backward": lambda x: aclnn.glu_backward(x[:, 3:38], x),
}


@pytest.mark.parametrize("name", IN_PLACE)
@pytest.mark.parametrize("fuse", [True, False])
def test_an_output_that_is_an_input(name, fuse, device):
    operator, x = aclnn.compose(IN_PLACE[name]), noise((70, 70))
    both = place(x, device)
    operator(both.tensor, out=both.tensor, fuse=fuse)
    assert_near(read(both), operator(x), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("add", {"other": spec("f16", 4, 5)}),
        ("where", {"condition": spec("bool", 4, 5)}),
        ("silu_backward", {"grad_out": spec("f16", 4, 5)}),
        ("cat", {"tensors": [spec("f16", 2, 3), spec("f16", 4, 5)]}),
        ("inplace_copy", {"src": spec("f16", 4, 5)}),
        ("rms_norm", {"gamma": spec("f16", 4, 5)}),
        ("matmul", {"other": spec("f16", 4, 5)}),
        ("addmm", {"mat2": spec("f16", 4, 5)}),
        ("exp", {"out": spec("f16", 4, 5)}),
    ],
)
def test_a_message_names_both_shapes(name, changes):
    message = refusal(name, "910B4", "f16", (2, 3), **changes)
    for fact in ("[2, 3]", "[4, 5]", "161002", "ascend910b", aclnn.operators[name].aclnn_names[0]):
        assert fact in message


@pytest.mark.parametrize("composed", [False, True])
def test_no_cache_keeps_a_tensor_alive(composed, device):
    operator = aclnn.compose(lambda x: aclnn.glu(x)) if composed else aclnn.glu

    def plan_run_and_drop():
        x, out = place(noise((8, 256)), device), place(noise((8, 128)), device)
        size, executor = operator.get_workspace_size(x.tensor, out=out.tensor, platform="310p")
        workspace = aclnn.empty_workspace(executor)
        operator.run(workspace, executor)
        operator(x.tensor, out=out.tensor)
        assert size
        return [weakref.ref(each) for each in (x.tensor, out.tensor, workspace, executor)]

    references = plan_run_and_drop()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    if device == "cpu":  # the stand-in driver keeps a record of every call
        tracemalloc.start()
        try:
            for _ in range(200):
                plan_run_and_drop()
            gc.collect()
            # One leaked tensor for each call would be megabytes.
            assert tracemalloc.get_traced_memory()[0] < 50_000
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(("source", "target"), [("bf16", "f16"), ("f32", "bf16")])
def test_a_bfloat16_checkpoint_on_an_older_chip(source, target):
    changes = {"dtype": target, "out": spec(target, 2, 64)}
    for chip in ("ascend910", "ascend310p", "ascend310b"):
        message = refusal("cast", chip, source, **changes)
        assert "bfloat16" in message and "on the host" in message
    assert status("cast", "ascend910b", source, **changes) == 0


@pytest.mark.parametrize(
    ("chip", "profile"),
    [("910ProB", "ascend910"), ("Ascend910ProA", "ascend910"), ("Atlas 200I DK A2", "ascend310b")],
)
def test_a_chip_that_lacks_the_operator_under_a_misleading_name(chip, profile):
    assert f" on {profile}:" in refusal("swiglu", chip)
    assert status("swiglu", "910B") == 0


@pytest.mark.parametrize("chip", ["910", "910b", "910_93", "310p", "310b", "950"])
def test_a_hidden_copy_past_rank_8(chip):
    @aclnn.compose
    def patches(image):
        tiles = aclnn.reshape(image, [2] * 10)
        return aclnn.reshape(aclnn.permute(tiles, [0, 5, 1, 6, 2, 7, 3, 8, 4, 9]), [32, 32])

    image = noise((32, 32))
    with pytest.raises(aclnn.AclnnError, match="rank at most 8; got rank 10"):
        patches(image, platform=chip)
    expected = image.reshape([2] * 10).transpose(0, 5, 1, 6, 2, 7, 3, 8, 4, 9).reshape(32, 32)
    assert_same_bits(patches(image), expected)


@pytest.mark.parametrize("platform", ["native", "910b"])
def test_the_two_forms_of_gelu_are_never_swapped(platform, device):
    x = array([-2.7])
    assert_near(run(aclnn.gelu, device, x, platform=platform), -0.009361, 1e-4)
    assert_near(run(aclnn.gelu, device, x, "tanh", platform=platform), -0.008888, 1e-4)


def test_norms_of_nothing(device):
    no_columns, no_rows, gamma = noise((3, 0)), noise((0, 5)), noise(5)
    _, mean, rstd = run(aclnn.layer_norm, device, no_columns, [0])
    assert mean.tolist() == [[0]] * 3 and np.isnan(rstd).all()
    statistic = noise((0, 1))
    assert (
        run(aclnn.rms_norm_backward, device, no_rows, no_rows, statistic, gamma)[1].tolist()
        == [0] * 5
    )


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_large_integers_never_pass_through_a_float(dtype, device):
    top = np.iinfo(dtype).max
    x = array([top, top - 1, top - 2], dtype)

    @aclnn.compose
    def exact(x):
        bounded = aclnn.clamp(x, top - 1), aclnn.where(x > top - 1, x, top - 2)
        return *bounded, aclnn.eq(x, top - 1), aclnn.amax(x[1:]), x - (top - 3), x**1

    expected = np.maximum(x, top - 1), x[[0, 2, 2]], x == top - 1, x[1], x - (top - 3), x
    for result, reference in zip(run(exact, device, x), expected, strict=True):
        assert result.tolist() == reference.tolist()


@pytest.mark.parametrize(("dtype", "precision"), [("float16", 11), ("bfloat16", 8)])
def test_narrowing_rounds_to_even_and_only_once(dtype, precision, device):
    tie = 2.0**-precision
    x = np.array([1 + tie, 1 + 3 * tie, 1 + tie + 2.0**-40, -1 - 3 * tie + 2.0**-40])
    assert run(aclnn.cast, device, x, dtype).tolist() == [1, 1 + 4 * tie, 1 + 2 * tie, -1 - 2 * tie]
    narrow = array(x)
    assert_same_bits(
        run(aclnn.cast, device, narrow, dtype), rounded(narrow, dtype_of(array(0, dtype)))
    )


@both_halves
@pytest.mark.parametrize("name", ["tanh", "erf", "neg", "gelu", "sin", "relu"])
def test_a_function_of_one_16_bit_sum_needs_no_missing_symbol(name, dtype):
    operator, x = aclnn.operators[name], noise((5, 64), dtype, scale=0.1)
    composed = aclnn.compose(lambda x: operator(aclnn.reduce_sum(x)))
    assert_same_bits(composed(x), operator(aclnn.reduce_sum(x)))


@pytest.mark.parametrize(("dtype", "centre"), [("float32", 2.0**23), ("float64", 2.0**52)])
def test_a_variance_far_from_zero_keeps_its_digits(dtype, centre):
    x = array(centre + np.arange(1001) % 7, dtype)
    assert_near(aclnn.var(x), np.var(np.arange(1001) % 7, ddof=1), 2 * np.finfo(dtype).eps)
