"""What the rows of the quantisers and their products cannot say: exactness, errors, chips' bits."""

import numpy as np
import pytest

import aclnn
from aclnn.selftest import int4
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run
from tests.support.specs import plan, refusal, spec, status

ONE = array([1])


def test_int4_has_element_j_in_bits_4j_and_up(device):
    values = array([[1, 2, 3, 4, 5, 6, 7, -8], [-1, 0, 0, 0, 0, 0, 0, 7]], "int32")
    words = run(aclnn.convert_weight_to_int4_pack, device, values)
    assert words.view(np.uint32).tolist() == [[0x87654321], [0x7000000F]]
    eye = array(np.eye(8))
    assert_near(run(aclnn.weight_quant_batch_matmul, device, eye[:2, :2], words, ONE), values, 0)
    assert_near(run(aclnn.weight_quant_batch_matmul, device, eye, words.T, ONE), values.T, 0)


def raised_by(operator, device, arrays, out, **options):
    tensors = {name: place(each, device).tensor for name, each in arrays.items()}
    out = place(out, device)
    with pytest.raises(aclnn.AclnnError) as caught:
        operator(**tensors, out=out.tensor, **options)
        if device != "cpu":
            aclnn.synchronize()
    assert caught.value.status == 161002
    return str(caught.value), read(out)


@pytest.mark.parametrize("value", [8, -9, 2**31 - 1, -(2**31)])
def test_a_value_outside_int4_is_reported_and_spoils_no_neighbour(value, device):
    weight = array([[1, value, 3, 0, 0, 0, 0, 0]], "int32")
    operator, out = aclnn.convert_weight_to_int4_pack, array([[9]], "int32")
    message, words = raised_by(operator, device, {"weight": weight}, out)
    assert "`weight` must lie in [-8, 7]" in message and words.tolist() == [[0x301]]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    ("kind", "groups"),
    [
        *((0, each) for each in ([3, 2, 5], [2, 4, 6], [-1, 2, 5], [2, 2**63 - 1, -(2**63)])),
        *((1, each) for each in ([3, -1, 2], [2, 2, 2], [2, 2**63 - 1, 2**63 - 1])),
    ],
)
def test_a_bad_group_list_is_reported(kind, groups, fuse, device):
    arrays = {"input": noise((5, 4)), "weight": noise((3, 4, 2)), "bias": noise((3, 2))}
    arrays["group_list"] = array(groups, "int64")
    options = {"group_list_type": kind, "fuse": fuse}
    message, out = raised_by(aclnn.grouped_matmul, device, arrays, noise((5, 2)), **options)
    assert "`group_list`" in message and "GroupedMatmul" in message and np.isfinite(out).all()


def test_a_gradient_reports_a_bad_group_list_too():
    for stops in ([], [True], [True, True]):
        with pytest.raises(aclnn.AclnnError, match="group_list"):
            tensors = noise((5, 2)), noise((5, 4)), noise((3, 4, 2)), noise((3, 2))
            aclnn.vjp(aclnn.grouped_matmul, stops)(*tensors, group_list=array([3, 2, 5], "int64"))


def test_one_executor_follows_its_group_list():
    x, weight, out = noise((5, 4)), noise((3, 4, 2), seed=1), noise((5, 2))
    ends = array([0, 0, 0], "int64")
    _, executor = aclnn.grouped_matmul.get_workspace_size(x, weight, group_list=ends, out=out)
    for ends[:], groups in (([1, 1, 5], [0, 2, 2, 2, 2]), ([0, 5, 5], [1] * 5)) * 2:
        aclnn.grouped_matmul.run(aclnn.empty_workspace(executor), executor)
        assert_near(out, np.einsum("mk,mkn->mn", wide(x), wide(weight)[groups]), 1e-5, 1e-6)


def test_rows_past_the_last_group_and_idle_experts_may_hold_anything(device):
    x, weight, grad = noise((5, 4)), noise((3, 4, 2), seed=1), noise((5, 2), seed=2)
    x[3:], weight[1], grad[3:] = np.nan, np.inf, np.nan
    ends = array([1, 1, 3], "int64")
    out = run(aclnn.grouped_matmul, device, x, weight, group_list=ends)
    grad_x, grad_weight, *_ = run(
        aclnn.vjp(aclnn.grouped_matmul), device, grad, x, weight, group_list=ends
    )
    assert not out[3:].any() and not grad_x[3:].any() and not grad_weight[1].any()
    assert all(np.isfinite(each).all() for each in (out, grad_x, grad_weight))
    codes = {"input": array(np.ones((5, 4)), "int8"), "weight": array(np.ones((3, 4, 2)), "int8")}
    scales = {"scale": array(np.ones((3, 2))), "per_token_scale": array([1, 1, 1, np.nan, np.inf])}
    out = run(aclnn.grouped_matmul, device, **codes, **scales, group_list=ends)
    assert out[:, 0].tolist() == [4, 4, 4, 0, 0]


def test_an_integer_weight_needs_its_scales():
    assert status("grouped_matmul", weight=spec("i8", 3, 64, 16)) == 161001
    assert status("grouped_matmul", "native", "i8", scale=None) == 161001


def test_integer_sums_are_exact_past_float32(device):
    x = array(np.random.default_rng(0).integers(100, 128, (3, 5001)), "int8")
    sums = run(aclnn.quant_matmul, device, x, x.T, other_scale=ONE, dtype="int32")
    assert sums.min() > 2**25 and np.array_equal(sums, wide(x) @ wide(x).T)


def test_sums_and_a_bias_that_overflow_int32_are_still_scaled_rightly():
    x, most = array(np.full((2, 140_000), -128), "int8"), array([2**31 - 1] * 2, "int32")
    for depth in (8, 131_072, 140_000):
        options = {"other_scale": ONE, "bias": most, "dtype": "float64"}
        total = aclnn.quant_matmul(x[:, :depth], x[:, :depth].T, **options)
        assert_near(total, depth * 2**14 + 2**31 - 1, 0)
    out, scale, ends = array(np.zeros((2, 2))), array([[1, 1]]), array([2], "int64")
    aclnn.grouped_matmul(x, x.T[None], scale=scale, group_list=ends, out=out)
    assert_near(out, 140_000 * 2**14, 0)


def test_a_dequantised_weight_is_not_rounded_to_16_bits(device):
    x, weight = array([[1, -1]], "bfloat16"), array([[127], [126]], "int8")
    scale, offset = array([1 + 2**-7], "bfloat16"), array([0.25], "bfloat16")
    assert_near(
        run(aclnn.weight_quant_batch_matmul, device, x, weight, scale, offset), 1 + 2**-7, 0
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("platform", ["native", "910b"])
def test_dynamic_codes_of_ordinary_data_are_the_nearest(dtype, platform):
    if (dtype, platform) == ("float32", "910b"):
        assert ": `input`" in refusal("dynamic_quant", platform, dtype)
        return
    x = noise((40, 128), dtype)
    x[0] = 0
    codes, scale = aclnn.dynamic_quant(x, platform=platform)
    assert_near(scale, np.abs(wide(x)).max(-1) / 127, 1e-7)
    assert not codes[0].any()
    assert np.abs(codes[1:] - wide(x[1:]) / wide(scale[1:, None])).max() <= 0.5 + 2e-5


def test_a_tiny_row_keeps_its_codes_on_native():
    codes, _ = aclnn.dynamic_quant(array([[127, -30, 1]]) * np.float32(2**-130))
    assert codes.tolist() == [[127, -30, 1]]


@pytest.mark.parametrize("chip", ["910", "310p", "910b"])
def test_which_chips_ignore_smooth_scales(chip):
    x, smooth = noise((2, 32), "float16"), array([2] * 32, "float16")
    ignores = chip != "910b"
    plain, smoothed = (aclnn.dynamic_quant(x, each, platform=chip)[1] for each in (None, smooth))
    assert_same_bits(smoothed, plain if ignores else 2 * plain)
    assert ("ignores" in str(plan("dynamic_quant", chip).notes)) == ignores


def test_a_chip_cuts_an_encoded_scale_to_10_bits_and_rounds_its_offset(device):
    scale = np.abs(noise(200)) + np.float32(0.01)
    scale[:4] = 1, 2 - 2**-23, -(1 + 3 * 2**-11), 1 + 2**-10
    cut = (scale.view(np.uint32) & 0xFFFFE000).view(np.float32)
    x, weight = array([[1]], "int8"), array(np.ones((1, 200)), "int8")

    def result(platform, **options):
        return run(aclnn.quant_matmul, device, x, weight, **options, platform=platform)[0]

    assert_same_bits(result("910b", other_scale=scale), array(cut, "float16"))
    assert_same_bits(result("910b", other_scale=scale, input_scale=ONE), array(scale, "float16"))
    assert_same_bits(result("native", other_scale=scale), array(scale, "float16"))
    shifted = {"other_scale": ONE / 4, "other_offset": array([2.375]), "dtype": "int8"}
    assert (result("910b", **shifted)[0], result("native", **shifted)[0]) == (2, 3)


def test_a_large_vocabulary_is_too_wide_for_the_910b():
    changes = {"weight": spec("i8", 64, 65536), "scale": spec("f16", 1), "offset": None}
    changes |= {"bias": None, "out": ...}
    assert "K and N of at most 65535" in refusal("weight_quant_batch_matmul", "910b", **changes)
    assert status("weight_quant_batch_matmul", "950", **changes) == 0


@pytest.mark.parametrize("chip", ["910b", "910_93", "950"])
def test_only_the_950_takes_a_bfloat16_bias(chip):
    verdict = status("weight_quant_batch_matmul", chip, "bf16", bias=spec("bf16", 16))
    assert verdict == (0 if chip == "950" else 161002)


def test_a_quantised_layer_composes(device):
    @aclnn.compose
    def layer(x, weight, scale, small, small_scale):
        codes, token_scale = aclnn.dynamic_quant(x)
        hidden = aclnn.quant_matmul(codes, weight, token_scale, scale, dtype="float32")
        words = aclnn.convert_weight_to_int4_pack(small)
        return aclnn.weight_quant_batch_matmul(aclnn.relu(hidden), words, small_scale)

    random = np.random.default_rng(0)
    x = array(np.c_[np.full(5, 127), random.integers(-127, 127, (5, 39))] / 4)
    weight, small = (
        array(random.integers(-128, 128, (40, 24)), "int8"),
        array(random.integers(-8, 8, (24, 16)), "int32"),
    )
    scale, small_scale = noise(24), noise(16, seed=1)
    expected = np.maximum(wide(x) @ weight * scale, 0) @ (small * wide(small_scale))
    result = run(layer, device, x, weight, scale, small, small_scale)
    assert_near(result, expected, 0, 1e-6 * np.abs(expected).max())
    assert np.array_equal(int4.unpacked(aclnn.convert_weight_to_int4_pack(small), -1), small)


@pytest.mark.parametrize("weight", [("i8", 1024, 512), ("i32", 1024, 64), ("i32", 128, 512)])
@pytest.mark.parametrize(("groups", "size"), [(1, 0), (8, 128), (11, 96)])
def test_one_row_stores_no_dequantised_weight(weight, groups, size):
    given = {"weight": spec(*weight), "scale": spec("f16", groups, 512), "group_size": size}
    changes = {**given, "offset": given["scale"], "bias": None, "out": ...}
    planned = plan("weight_quant_batch_matmul", "native", "f16", (1, 1024), **changes)
    assert planned.workspace_size < 1024 * 512 // 2
