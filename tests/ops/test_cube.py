"""`cube_math_type`, and where products and pools round on each profile."""

import numpy as np
import pytest

import aclnn
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, run
from tests.support.specs import CONVOLUTIONS, plan, refusal, status

PRODUCTS = ("matmul", "addmm", "batch_matmul", "baddbmm")
AVERAGES = ("avg_pool2d", "avg_pool2d_backward")
WITH_A_MODE = (*PRODUCTS, *CONVOLUTIONS, *AVERAGES)
A2, HALF_ONLY = ("910b", "910_93"), ("910", "310p")

# What becomes of float32 operands in modes 0 to 4. A dash is a refusal.
FLOAT32 = {
    (name, chip): row.split()
    for names, chips, row in [
        (WITH_A_MODE, ["native"], "f32 f32 f32 f32 f32"),
        (WITH_A_MODE, HALF_ONLY, "- f16 f16 - -"),
        ((*PRODUCTS, *CONVOLUTIONS), (*A2, "950"), "f32 hf32 f16 hf32 f32"),
        (CONVOLUTIONS, ["310b"], "f32 hf32 f16 hf32 f32"),
        (PRODUCTS, ["310b"], "- f16 f16 - -"),
        (["avg_pool2d"], (*A2, "310b"), "f32 - f16 - -"),
        (["avg_pool2d"], ["950"], "f32 f32 f32 f32 f32"),
        (["avg_pool2d_backward"], (*A2, "310b"), "f32 f16 f16 f32 -"),
        (["avg_pool2d_backward"], ["950"], "f32 f32 f32 f32 -"),
    ]
    for name in names
    for chip in chips
}


def treatment(name, chip, dtype, mode, **changes):
    if status(name, chip, dtype, cube_math_type=mode, **changes):
        assert ": `cube_math_type`" in refusal(name, chip, dtype, cube_math_type=mode, **changes)
        return "-"
    planned = plan(name, chip, dtype, cube_math_type=mode, **changes)
    if dtype != "f16" and any(step.outputs[0].dtype == "float16" for step in planned.steps):
        assert "65504" in str(planned.notes)
        return "f16"
    return "hf32" if "to HF32" in str(planned.notes) else dtype


@pytest.mark.parametrize(("name", "chip"), FLOAT32)
def test_what_each_mode_does_to_each_dtype(name, chip):
    single = FLOAT32[name, chip]
    assert [treatment(name, chip, "f32", mode) for mode in range(5)] == single
    last = "-" if single[4] == "-" else None
    assert [treatment(name, chip, "f16", mode) for mode in range(5)] == [
        *["f16"] * 4,
        last or "f16",
    ]
    if chip not in (*HALF_ONLY, "310b") or (chip == "310b" and name in CONVOLUTIONS):
        expected = [*["bf16"] * 4, last or "bf16"]
        if name in CONVOLUTIONS and chip != "native":
            expected[2] = "f16"
        if name == "avg_pool2d_backward" and chip in A2:
            expected[1:3] = "f16", "f16"
        assert [treatment(name, chip, "bf16", mode) for mode in range(5)] == expected


@pytest.mark.parametrize(("name", "chip"), FLOAT32)
def test_none_is_what_torch_npu_passes(name, chip):
    on_half_only, elsewhere = (1, 3) if name in CONVOLUTIONS else (2, 0)
    mode = on_half_only if chip in HALF_ONLY else elsewhere
    assert treatment(name, chip, "f32", None) == FLOAT32[name, chip][mode]


@pytest.mark.parametrize("name", WITH_A_MODE)
def test_an_unknown_mode_is_refused_everywhere(name):
    for platform in ("native", "950"):
        for mode in (-1, 5, True, 1.0):
            assert ": `cube_math_type`" in refusal(name, platform, cube_math_type=mode)


def test_a_refusal_names_the_modes_that_would_pass():
    message = refusal("matmul", "310b", "f32")
    assert "must be 1 or 2 for float32" in message and "0 (KEEP_DTYPE), the default" in message


def test_mixed_operands_count_as_float32_and_an_addend_does_not():
    single = aclnn.TensorSpec((64, 3), "f32")
    assert status("matmul", "910", other=single, cube_math_type=0) == 161002
    assert status("addmm", "910", input=aclnn.TensorSpec(3, "f32"), cube_math_type=0) == 0
    assert status("convolution", "910", bias=aclnn.TensorSpec(2, "f32"), cube_math_type=0) == 0


@pytest.mark.parametrize("table", ["f32 f32", "f32 f32 f8 f32 f32"])
def test_a_bad_table_in_a_users_profile_is_named(table, tmp_path):
    (path := tmp_path / "own.toml").write_text(f'operators.matmul.cube_float32 = "{table}"')
    assert "cube_float32" in refusal("matmul", path)


CALLS = {
    "matmul": lambda x, one, mode: aclnn.matmul(x[0, 0], one[0, 0], mode),
    "addmm": lambda x, one, mode: aclnn.addmm(x[0, 0], x[0, 0], one[0, 0], 0, 1, mode),
    "convolution": lambda x, one, mode: aclnn.convolution(x, one, cube_math_type=mode),
    "conv_depthwise2d": lambda x, one, mode: aclnn.conv_depthwise2d(x, one, 1, cube_math_type=mode),
    "avg_pool2d": lambda x, one, mode: aclnn.avg_pool2d(x, 1, cube_math_type=mode),
    "avg_pool2d_backward": lambda x, one, mode: aclnn.avg_pool2d_backward(
        x, x, 1, cube_math_type=mode
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("fuse", [True, False])
def test_narrowing_to_float16_rounds_and_overflows(name, fuse, device):
    x, one = array([[[[1e5], [1 + 2**-12], [-7e4]]]]), array([[[[1]]]])

    def result(platform, mode):
        operator = aclnn.compose(CALLS[name])
        return run(operator, device, x, one, mode, platform=platform, fuse=fuse).ravel().tolist()

    assert result("310p", None) == result("910b", 2) == [np.inf, 1, -np.inf]
    assert result("910b", 0) == result("native", 2) == x.ravel().tolist()


def test_narrowed_operands_still_give_float32_sums():
    x = array(np.full((2, 3), 300))
    assert_near(aclnn.matmul(x, x.T, platform="910"), 270_000, 0)


def test_two_vectors_are_checked_but_never_narrowed():
    x = array([1e5, 1])
    assert aclnn.matmul(x, x[::-1], platform="310p") == 2e5
    with pytest.raises(aclnn.AclnnError, match="cube_math_type"):
        aclnn.matmul(x, x, 0, platform="310p")


@pytest.mark.parametrize("platform", ["native", *A2, "950", *HALF_ONLY, "310b"])
def test_which_profiles_deliver_float32_sums_of_16_bit_matrices(platform):
    x, y = array([[1, 2**-12]], "float16"), array([[1], [1]], "float16")
    exact = 1 + 2**-12
    expected = exact if platform in ("native", *A2, "950") else 1
    out = array([[0]])
    assert aclnn.matmul(x, y, out=out, platform=platform) == expected
    assert aclnn.addmm(0 * y[0], x, y, 2, out=out, platform=platform) == expected
    out = array([[[[0]]]])
    aclnn.convolution(x[None, None], y.T[None, None], out=out, platform=platform)
    assert out == (exact if platform == "native" else 1)


@pytest.mark.parametrize(
    ("platform", "modes"),
    [("native", ()), ("910b", (1, 2, 4)), ("950", range(5)), ("310p", range(4))],
)
def test_where_addmm_rounds_its_product_before_adding(platform, modes):
    x, y = array([[1, 2**-12]] * 2, "float16"), array([[1], [1]], "float16")
    for mode in range(4 if platform == "310p" else 5):
        options = {"cube_math_type": mode, "platform": platform}
        assert_near(aclnn.addmm(-y, x, y, **options), 0 if mode in modes else 2**-12, 0)
        assert_near(aclnn.addmm(-y[0], x, y, **options), 2**-12, 0)  # a plain bias


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_bias_is_added_to_unrounded_sums(name, device):
    x, weight = array([[[[1, 2**-12]]]], "float16"), array([[[[1, 1]]]], "float16")
    options = {"kernel_size": (1, 2)} if name == "conv_depthwise2d" else {}
    result = run(aclnn.operators[name], device, x, weight, bias=array([-1], "float16"), **options)
    assert_near(result, 2**-12, 0)


@pytest.mark.parametrize("platform", ["native", *A2, "950", *HALF_ONLY, "310b"])
def test_which_chips_pool_float32_adaptively_in_float16(platform):
    x = noise((3, 4, 4))
    narrowed = array(wide(array(x, "float16"))) if platform in ("910", "310b") else x
    assert_same_bits(aclnn.adaptive_avg_pool2d(x, 4, platform=platform), narrowed)
    corner = x[:, :1, :1]
    assert_same_bits(aclnn.adaptive_avg_pool2d(corner, 1, platform=platform), corner)
