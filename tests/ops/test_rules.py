"""What phase 1 accepts: each operator's own rules, and how each chip narrows them.

The lists here were written from the vendor's rules and not from the profiles, so each checks the
other.
"""

import itertools

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.dtypes import as_dtype
from aclnn.selftest.table import TABLE
from tests.support.specs import (
    COMPARISONS,
    CONVOLUTIONS,
    GATES,
    SHAPED,
    changes_from,
    plan,
    refusal,
    spec,
    status,
    valid_call,
)

OLD = ("910", "310p", "310b")
CHIPS = (*OLD, "910b", "910_93", "950")
H = {"f16", "bf16", "f32"}
INTEGERS = {"u8", "i8", "i16", "i32", "i64"}
ALL = H | INTEGERS | {"bool", "f64"}
NORMS = [name for name in TABLE if "norm" in name]


def by_operator(groups):
    return {name: value for names, value in groups.items() for name in names.split()}


CHIP_DTYPES = by_operator(
    {
        "add sub mul div pow eq ne lt le gt ge where log sqrt rsqrt sin cos sigmoid": ALL,
        "reduce_sum amax cast cat split_with_size permute reshape": ALL,
        "inplace_copy inplace_fill_scalar": ALL,
        "clamp mean": H | INTEGERS | {"f64"},
        "neg": H | {"f64", "i8", "i32", "i64"},
        "exp erf": H | {"f64", "i64", "bool"},
        "tanh": H | INTEGERS | {"bool"},
        "relu": H | {"u8", "i8", "i32", "i64"},
        "hardsigmoid": H | {"i32"},
        "tanh_backward sigmoid_backward glu glu_backward softmax log_softmax": H | {"f64"},
        "gelu silu hardswish gelu_backward silu_backward hardsigmoid_backward": H,
        "hardswish_backward swiglu swiglu_backward softmax_backward": H,
        " ".join(NORMS): H,
        "avg_pool2d avg_pool2d_backward adaptive_avg_pool2d im2col im2col_backward": H,
        "conv_depthwise2d convolution matmul addmm": H,
        "max_pool2d": {"f16", "f32"},
        "embedding constant_pad_nd": ALL,
    }
)
# Where a chip's list is not that one, less bfloat16 on the old chips.
OWN_DTYPES = {
    **{("inplace_copy", chip): ALL for chip in OLD},
    **{(name, "310b"): H for name in CONVOLUTIONS},
    **{("max_pool2d", chip): {"f16"} for chip in OLD},
    ("max_pool2d", "950"): H | INTEGERS,
    ("im2col", "950"): ALL,
    # By the cube_math_type that torch_npu passes.
    **{(name, "310b"): {"f16"} for name in ("matmul", "addmm")},
}
LACKING = by_operator(
    {"swiglu swiglu_backward add_rms_norm": {"910", "310b"}, "rms_norm rms_norm_backward": {"310b"}}
)
# With tensor operands.
NOT_IN_PRODUCT_TABLE = by_operator(
    {
        "mul le gt ge clamp where sigmoid gelu silu tanh_backward sigmoid_backward": {"310b"},
        "gelu_backward hardsigmoid_backward glu glu_backward log_softmax softmax_backward": {
            "310b"
        },
        "layer_norm_backward reduce_sum mean amax cast cat inplace_fill_scalar": {"310b"},
        "sub div lt neg layer_norm": {"310p"},
        "add eq ne sqrt erf tanh relu hardsigmoid hardswish silu_backward": {"310p", "310b"},
        "hardswish_backward split_with_size permute": {"310p", "310b"},
        "exp log im2col im2col_backward conv_depthwise2d": set(OLD),
        "avg_pool2d avg_pool2d_backward adaptive_avg_pool2d matmul addmm constant_pad_nd": {"310b"},
        "max_pool2d": {"310p", "310b"},
        "convolution": {"910"},
        "cos": {"950"},
        "rms_norm rms_norm_backward": {"910"},
    }
)
every_operator = pytest.mark.parametrize("name", TABLE)


def chips_with(name):
    return [chip for chip in CHIPS if chip not in LACKING.get(name, ())]


@every_operator
def test_each_chip_takes_exactly_its_dtypes(name):
    for chip in chips_with(name):
        usual = CHIP_DTYPES[name] - ({"bf16"} if chip in OLD else set())
        expected = OWN_DTYPES.get((name, chip), usual)
        verdicts = {dtype: status(name, chip, dtype) for dtype in ALL}
        assert verdicts == {dtype: 0 if dtype in expected else 161002 for dtype in ALL}, chip


@every_operator
def test_native_takes_the_dtypes_of_every_chip_and_float64(name):
    dtypes = CHIP_DTYPES[name] | OWN_DTYPES.get((name, "950"), set()) | {"f64"}
    assert {status(name, "native", dtype) for dtype in dtypes} == {0}


@pytest.mark.parametrize("name", LACKING)
def test_a_chip_that_lacks_the_operator_refuses_it(name):
    for chip in LACKING[name]:
        message = refusal(name, chip)
        assert f"ascend{chip}" in message and "lacks" in message


@every_operator
def test_a_chip_that_only_the_product_table_excludes_gets_a_note(name):
    noted = {chip for chip in chips_with(name) if "product table" in str(plan(name, chip).notes)}
    assert noted == NOT_IN_PRODUCT_TABLE.get(name, set())
    assert plan(name).notes == ()


@pytest.mark.parametrize(
    ("name", "chips"), [("add", {"310b"}), ("sub", {"310b"}), ("div", {"310p", "310b"})]
)
def test_the_note_may_depend_on_whether_other_is_a_number(name, chips):
    assert {chip for chip in CHIPS if plan(name, chip, other=2).notes} == chips


def test_notes_warn_of_results_that_a_chip_does_not_guarantee():
    narrowing = changes_from("dtype='i8' out=i8[2,64]")
    for chip in CHIPS:
        assert ("-2048" in str(plan("cast", chip, "i32", **narrowing).notes)) == (chip != "950")
    assert "rstd" in str(plan("add_rms_norm", "310p").notes)
    assert plan("add_rms_norm", "310p", rstd=None).notes == ()


@pytest.mark.parametrize("name", [name for name in TABLE if name not in SHAPED])
def test_rank_limits(name):
    def at_rank(rank, platform):
        return status(name, platform, "f16", (*[1] * (rank - 1), 64))

    uncapped = name in ("silu", "hardswish", "gelu_backward")
    for chip in chips_with(name):
        assert (at_rank(8, chip), at_rank(9, chip)) == (0, 0 if uncapped else 161002), chip
    assert at_rank(16, "native") == 0

    needs_an_axis = name in (*GATES, *NORMS, "cat", "split_with_size")
    assert status(name, "native", "f16", ()) == (161002 if needs_an_axis else 0)
    refused = needs_an_axis or name == "hardswish_backward"
    assert status(name, "910b", "f16", ()) == (161002 if refused else 0)


@every_operator
def test_a_missing_tensor_is_reported_before_anything_else(name):
    optional = {"layer_norm": "weight bias mean rstd", "layer_norm_backward": "weight bias"}
    optional |= dict.fromkeys(CONVOLUTIONS, "bias")
    optional = (optional | {"add_rms_norm": "rstd sum"}).get(name, "").split()
    for key, value in valid_call(name).items():
        if isinstance(value, TensorSpec) or key in ("tensors", "out"):
            assert status(name, **{key: None}) == (0 if key in optional else 161001), key
            # A rank, and mostly a dtype, that the chip would refuse.
            doubly_wrong = status(name, "310b", "bf16", (1,) * 9 + (64,), **{key: None})
            assert (doubly_wrong == 161001) == (key not in optional), key


@pytest.mark.parametrize("name", [name for name in TABLE if not name.startswith("inplace")])
def test_an_output_is_never_broadcast_or_reshaped(name):
    for key in TABLE[name].outputs:
        given = valid_call(name)[key]
        model = given[0] if isinstance(given, list) else given
        for shape in ((1, *model.shape), (3, *model.shape), (*model.shape[:-1], 7)):
            wrong = TensorSpec(shape, model.dtype)
            message = refusal(name, **{key: [wrong, model] if isinstance(given, list) else wrong})
            assert f"`{key}" in message and str(list(shape)) in message


@every_operator
def test_empty_outputs_need_no_launch_but_every_check(name):
    if "norm_backward" not in name:  # those have parameter gradients to zero
        for platform in ("native", "910b"):
            empty = plan(name, platform, "f16", (0, 64))
            assert (empty.launches, empty.workspace_size) == ((), 0)
    assert status(name, "310p", "bf16", (0, 64)) == (0 if name == "inplace_copy" else 161002)


@pytest.mark.parametrize("name", [*GATES, "softmax", "log_softmax", "softmax_backward", "cat"])
def test_dim_lies_within_the_rank(name):
    assert [status(name, dim=dim) for dim in (-3, -1, 1, 2)] == [161002, 0, 0, 161002]


KINDS = {dtype: 0 if dtype == "bool" else 1 if dtype in INTEGERS else 2 for dtype in ALL}


def promotion(first, second):
    if KINDS[first] != KINDS[second] or first == second:
        return max(first, second, key=KINDS.get)
    special = {frozenset({"u8", "i8"}): "i16", frozenset({"f16", "bf16"}): "f32"}
    wider = max(first, second, key=lambda dtype: as_dtype(dtype).itemsize)
    return special.get(frozenset({first, second}), wider)


def result_dtype(function, *dtypes_and_shapes):
    seen = []

    @aclnn.compose
    def observed(tensors):
        seen.append(as_dtype(function(*tensors).dtype).short)
        return tensors[0]

    tensors = [TensorSpec(shape, dtype) for dtype, shape in dtypes_and_shapes]
    observed.get_workspace_size(tensors, out=tensors[0])
    return seen[0]


def test_tensors_promote_by_kind_and_width_whatever_their_rank():
    for first, second in itertools.product(ALL, repeat=2):
        for shape in ((3,), ()):
            assert result_dtype(aclnn.mul, (first, (3,)), (second, shape)) == promotion(
                first, second
            )


@pytest.mark.parametrize("dtype", sorted(ALL))
def test_a_number_promotes_only_a_tensor_of_a_lower_kind(dtype):
    results = [result_dtype(lambda x, y=y: x * y, (dtype, (3,))) for y in (True, 2, np.float64(2))]
    assert results == [dtype, "i64" if dtype == "bool" else dtype, dtype if "f" in dtype else "f32"]


def test_can_cast_allows_narrowing_but_no_lower_kind():
    for source, target in itertools.product(ALL, repeat=2):
        verdict = status("add", "native", source, out=spec(target, 2, 64))
        assert verdict == (0 if KINDS[source] <= KINDS[target] else 161002), (source, target)
        assert status("cast", "native", source, dtype=target, out=spec(target, 2, 64)) == 0
        assert status("inplace_copy", "native", source, out=spec(target, 2, 64)) == 0


SAME = "relu gelu silu hardsigmoid tanh_backward silu_backward hardswish_backward glu_backward"
SAME += " swiglu swiglu_backward amax permute reshape gelu_backward embedding constant_pad_nd"
SAME += " avg_pool2d avg_pool2d_backward max_pool2d adaptive_avg_pool2d conv_depthwise2d"
# Whether a chip takes an `out` of f32, and of f64, for inputs of f16.
RELATIONS = by_operator(
    {
        SAME: (False, False),
        "tanh hardswish im2col_backward convolution matmul addmm": (True, False),
        "add sub mul div pow where neg exp log sqrt rsqrt erf sin cos sigmoid cat": (True, True),
        "clamp sigmoid_backward glu softmax log_softmax mean": (True, True),
        "hardsigmoid_backward softmax_backward im2col": (True, True),
    }
)


@pytest.mark.parametrize("name", RELATIONS)
def test_the_relation_binds_the_dtype_of_out(name):
    shape = valid_call(name)["out"].shape
    verdicts = [status(name, "910b", out=spec(dtype, *shape)) for dtype in ("f32", "f64", "i32")]
    assert verdicts == [0 if accepted else 161002 for accepted in (*RELATIONS[name], False)]
    assert status(name, "310p", out=spec("bf16", *shape)) == 161002


# The operator, the inputs' dtype, the changes to a valid call on [2, 64], and the argument blamed.
OWN_RULES = """
add i32 | alpha=1.0 | alpha
add bool | alpha=2 |
add bool | alpha=0.5 | alpha
add i32 | other=f16[64] alpha=0.5 out=f16[2,64] |
add i32 | other=0.5 | out
add f16 | other=f16[3,64] | other
add f16 | input=f16[2,1] other=f16[64] |
add f16 | input=1 other=2 | input
sub bool | |
sub i8 | alpha=2.0 | alpha
div i32 | out=i32[2,64] | out
div i32 | out=f16[2,64] |
pow bool | exponent=bool[2,64] out=bool[2,64] | exponent
pow i32 | exponent=-1 | exponent
pow i8 | exponent=128 | exponent
pow i8 | exponent=127 |
pow i32 | exponent=-1.0 out=f32[2,64] |
pow i32 | exponent=i32[64] |
lt f16 | out=f16[2,64] | out
eq i32 | other=f32[64] |
clamp f16 | min=None | min
clamp i32 | min=0.5 | out
clamp i32 | max=0.5 out=f32[2,64] |
where f16 | condition=u8[64] |
where f16 | condition=i32[2,64] | condition
where f16 | condition=bool[2,1] input=f16[64] other=f16[] |
where bool | condition=u8[2,64] |
exp i64 | out=i64[2,64] | out
gelu f16 | approximate='tanh' |
gelu f16 | approximate='erf' | approximate
gelu_backward f16 | approximate='' | approximate
gelu_backward f16 | grad_out=f32[64] out=f32[2,64] |
gelu_backward f16 | grad_out=f32[2,64] | out
tanh_backward f16 | grad_out=f16[64] |
tanh_backward f16 | output=f32[2,64] | output
sigmoid_backward f16 | grad_out=f32[2,1] |
silu_backward f16 | input=f16[64] | input
silu_backward f16 | input=f32[2,64] | input
hardsigmoid_backward f16 | input=f32[2,64] |
hardsigmoid_backward f16 | input=f16[1,64] | input
hardswish_backward f16 | input=f16[1,64] | input
glu f16 | input=f16[2,129] | input
swiglu f16 | input=f16[4,64] dim=0 |
glu_backward f16 | grad_out=f16[1,64] | grad_out
swiglu_backward f16 | grad_out=f16[2,128] | grad_out
softmax f16 | input=f16[] out=f16[] dim=-1 |
softmax f16 | input=f16[] out=f16[] dim=1 | dim
softmax_backward f16 | output=f32[2,64] | output
softmax_backward f16 | output=f16[1,64] | output
layer_norm f16 | weight=f32[64] bias=f32[64] out=f32[2,64] mean=f16[2,1] |
layer_norm f16 | weight=f32[64] | bias
layer_norm f32 | weight=f16[64] bias=f16[64] | weight
layer_norm f16 | weight=None bias=f32[64] |
layer_norm f16 | out=i32[2,64] | out
layer_norm f16 | weight=f16[1,64] | weight
layer_norm f16 | normalized_shape=[] | normalized_shape
layer_norm f16 | normalized_shape=[2] | normalized_shape
layer_norm f16 | normalized_shape=[1,2,64] | normalized_shape
layer_norm f16 | mean=f32[2] | mean
layer_norm f16 | eps=-1e-9 | eps
layer_norm f16 | eps=0 |
layer_norm_backward f16 | mean=f16[2] rstd=f32[2] weight=f32[64] grad_input=f32[2,64] |
layer_norm_backward f16 | mean=f32[2] | rstd
layer_norm_backward f16 | mean=f32[3] rstd=f32[3] | mean
layer_norm_backward f16 | grad_out=f32[2,64] | grad_out
layer_norm_backward f32 | weight=f16[64] | weight
layer_norm_backward f16 | bias=f16[63] | bias
layer_norm_backward f16 | output_mask=[True,True] | output_mask
layer_norm_backward f16 | output_mask=[False]*3 grad_input=None grad_bias=None |
rms_norm f16 | gamma=f32[64] |
rms_norm f32 | gamma=f16[64] | gamma
rms_norm f16 | gamma=f16[] | gamma
rms_norm f16 | gamma=f16[2,64] rstd=f32[1,1] |
rms_norm f16 | out=f32[2,64] | out
rms_norm f16 | rstd=f16[2,1] | rstd
rms_norm f16 | eps=-1 | eps
rms_norm f16 | input=f16[2,0] gamma=f16[0] out=f16[2,0] | input
rms_norm_backward f16 | rstd=f32[2] gamma=f32[64] |
rms_norm_backward f16 | rstd=f32[1,2] | rstd
rms_norm_backward f16 | rstd=f16[2,1] | rstd
rms_norm_backward f16 | grad_gamma=f16[64] | grad_gamma
rms_norm_backward f16 | grad_input=f32[2,64] | grad_input
rms_norm_backward f16 | grad_out=f16[1,64] | grad_out
add_rms_norm f16 | gamma=f32[64] | gamma
add_rms_norm f16 | other=f16[64] | other
add_rms_norm f16 | sum=f32[2,64] | sum
add_rms_norm f16 | rstd=None sum=None |
reduce_sum f32 | dtype='i64' out=i64[2,1] |
reduce_sum f16 | out=f32[2,1] | out
reduce_sum f16 | dims=[1,-1] | dims
reduce_sum f16 | dims=[2] | dims
reduce_sum f16 | dims=[] out=f16[1,1] |
reduce_sum f16 | dims=[] keep_dims=False out=f16[] |
mean f32 | dtype='i64' out=i64[2,1] | dtype
mean i32 | dtype='f32' out=f16[2,1] |
mean i32 | dtype='f32' | out
mean i32 | dtype='bool' | dtype
amax f16 | input=f16[2,0] | input
cast f16 | dtype='f32' | out
cat f16 | tensors=[] | tensors
cat f16 | tensors=[f16[0],i64[2,28],f16[2,100]] |
cat f16 | tensors=[f16[2,64],f16[1,64]] | tensors[1]
cat f16 | tensors=[f16[2,64],f16[64]] | tensors[1]
cat i32 | tensors=[i32[2,64],f16[2,64]] | out
split_with_size f16 | sizes=[64,63] | sizes
split_with_size f16 | sizes=[129,-1] | sizes
split_with_size f16 | sizes=[64,64,0] | out
split_with_size f16 | dim=2 | dim
split_with_size f16 | out=[f32[2,64],f16[2,64]] |
split_with_size f16 | out=[f16[2,64],i32[2,64]] | out[1]
permute f16 | dims=[0] | dims
permute f16 | dims=[1,-1] | dims
permute f16 | dims=[-1,0] out=f16[64,2] |
reshape f16 | shape=[-1,64] |
reshape f16 | shape=[-1,-1] | shape
reshape f16 | shape=[-2,-64] | shape
reshape f16 | shape=[3,-1] | shape
inplace_copy f16 | src=i64[64] |
inplace_copy f16 | src=f16[1,2,64] | src
inplace_fill_scalar i8 | value=8.88 |
"""


@pytest.mark.parametrize("rule", OWN_RULES.strip().splitlines())
def test_an_operators_own_rules_hold_on_every_profile(rule):
    call, changes, blamed = (part.strip() for part in rule.split("|"))
    name, dtype = call.split()
    for platform in ("native", "910b", "950"):
        if blamed:
            assert f": `{blamed}`" in refusal(name, platform, dtype, **changes_from(changes))
        else:
            assert plan(name, platform, dtype, **changes_from(changes)).platform.endswith(platform)


@pytest.mark.parametrize(
    ("names", "dtype", "shape", "changes", "refusing"),
    [
        ("swiglu swiglu_backward", "f16", (0, 64), "", {"310p"}),
        ("swiglu swiglu_backward", "f16", (2, 16), "", {"310p"}),
        ("swiglu swiglu_backward", "f32", (2, 16), "", set()),
        ("swiglu", "f16", (2, 16), "input=f16[4,16] dim=0", set()),
        ("rms_norm rms_norm_backward", "f16", (2, 64), "gamma=f32[64]", {"910", "310p"}),
        ("rms_norm_backward", "f16", (2, 96), "", {"910"}),
        ("rms_norm_backward", "f16", (2, 15), "", {"910", "310p"}),
        ("rms_norm", "f16", (2, 15), "", {"310p"}),
        ("rms_norm", "f32", (2, 8), "", set()),
        ("add_rms_norm", "f32", (2, 64), "rstd=None", set(CHIPS)),
        ("add_rms_norm", "f16", (2, 64), "sum=None", set(CHIPS)),
        ("add_rms_norm", "f16", (2, 64), "rstd=None", set()),
        ("layer_norm", "f16", (2, 64), "mean=f64[2,1]", set(CHIPS)),
        ("reduce_sum", "f16", (2, 64), "dtype='bf16' out=bf16[2,1]", set(OLD)),
    ],
)
def test_limits_of_single_chips(names, dtype, shape, changes, refusing):
    for name in names.split():
        for platform in ("native", *chips_with(name)):
            verdict = status(name, platform, dtype, shape, **changes_from(changes))
            assert verdict == (161002 if platform in refusing else 0), (name, platform)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_broadcast_and_take_numbers_on_either_side(name):
    for changes in ("other=i8[64]", "other=1.5", "input=2"):
        assert len(plan(name, **changes_from(changes)).launches) == 1
