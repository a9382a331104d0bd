"""What phase 1 accepts of pools, convolutions, products and indexing.

As in `test_rules`, the cases were written from the vendor's rules and not from the profiles.
"""

import pytest

import aclnn
from tests.support.specs import CONVOLUTIONS, changes_from, plan, refusal, spec, status

OLD = {"910", "310p", "310b"}
A2 = {"910b", "910_93"}
CHIPS = OLD | A2 | {"950"}


def cases(table):
    return [tuple(part.strip() for part in line.split("|")) for line in table.strip().splitlines()]


# The operator, the changes to its valid float16 call in `specs`, and the argument blamed.
OWN_RULES = """
avg_pool2d | kernel_size=[2] stride=[] padding=[0] |
avg_pool2d | kernel_size=[] | kernel_size
avg_pool2d | kernel_size=[2,2,2] | kernel_size
avg_pool2d | kernel_size=[-2,2] | kernel_size
avg_pool2d | kernel_size=2.0 | kernel_size
avg_pool2d | kernel_size=5 | kernel_size
avg_pool2d | kernel_size=[5,2] ceil_mode=True out=f16[2,2,1,32] |
avg_pool2d | kernel_size=[6,2] ceil_mode=True | kernel_size
avg_pool2d | stride=0 | stride
avg_pool2d | stride=[2,2,2] | stride
avg_pool2d | stride=2**63-1 out=f16[2,2,1,1] |
avg_pool2d | padding=-1 | padding
avg_pool2d | padding=[] | padding
avg_pool2d | padding=float('nan') | padding
avg_pool2d | padding=float('inf') | padding
avg_pool2d | padding=1e300 | padding
avg_pool2d | padding=1.0 out=f16[2,2,3,33] |
avg_pool2d | stride=3 ceil_mode=True out=f16[2,2,2,22] |
avg_pool2d | stride=5 padding=1 ceil_mode=True out=f16[2,2,1,13] |
avg_pool2d | divisor_override=-1000 |
avg_pool2d | input=f16[2,4,64] out=f16[2,2,32] |
avg_pool2d | input=f16[4,64] out=f16[2,32] | input
avg_pool2d | input=f16[1,2,2,4,64] | input
avg_pool2d | input=f16[2,0,4,64] out=f16[2,0,2,32] | input
avg_pool2d | input=f16[0,4,64] out=f16[0,2,32] | input
avg_pool2d_backward | input=f32[2,2,4,64] |
avg_pool2d_backward | input=f16[2,2,5,65] out=f16[2,2,5,65] |
avg_pool2d_backward | grad_out=f16[2,2,2,31] | grad_out
avg_pool2d_backward | grad_out=f16[2,2,32] | grad_out
avg_pool2d_backward | kernel_size=[] | kernel_size
max_pool2d | dilation=[1] |
max_pool2d | dilation=0 | dilation
max_pool2d | dilation=[] | dilation
max_pool2d | input=f16[2,2,0,64] padding=1 | input
adaptive_avg_pool2d | output_size=100 out=f16[2,2,100,100] |
adaptive_avg_pool2d | output_size=[-1,2] | output_size
adaptive_avg_pool2d | output_size=[1,1,1] | output_size
adaptive_avg_pool2d | output_size=2**40 | output_size
adaptive_avg_pool2d | input=f16[2,0,4,64] out=f16[2,0,2,32] |
adaptive_avg_pool2d | input=f16[2,2,0,64] | input
im2col | padding=3 out=f16[2,8,175] |
im2col | input=f16[2,4,64] out=f16[8,64] |
im2col | dilation=[3,1] out=f16[2,8,32] |
im2col | dilation=4 | kernel_size
im2col | kernel_size=1 dilation=2**63-1 out=f16[2,2,64] |
im2col | stride=[] | stride
im2col | padding=0.5 | padding
im2col | padding=2**62 | padding
im2col_backward | grad_out=f16[8,64] out=f16[2,4,64] |
im2col_backward | grad_out=f16[8,64] | out
im2col_backward | grad_out=f16[2,7,64] | grad_out
im2col_backward | grad_out=f16[2,0,64] | grad_out
im2col_backward | grad_out=f16[2,8,63] | grad_out
im2col_backward | grad_out=f16[1,2,8,64] | grad_out
im2col_backward | grad_out=f16[2,8,0] dilation=[4,1] |
im2col_backward | grad_out=f16[2,8,0] dilation=[6,1] | kernel_size
im2col_backward | input_size=[4,64,1] | input_size
im2col_backward | input_size=[0,64] | input_size
im2col_backward | input_size=2**40 | input_size
conv_depthwise2d | weight=f16[6,1,3,3] bias=None out=f16[2,6,4,64] |
conv_depthwise2d | weight=f16[3,1,3,3] | weight
conv_depthwise2d | weight=f16[2,2,3,3] | weight
conv_depthwise2d | weight=f32[2,1,3,3] | weight
conv_depthwise2d | kernel_size=[3,2] | kernel_size
conv_depthwise2d | bias=f32[2] | bias
conv_depthwise2d | bias=f16[1,2] | bias
conv_depthwise2d | input=f16[2,4,64] | input
conv_depthwise2d | padding=[1,1,1,1] | padding
conv_depthwise2d | input=f16[2,0,4,64] weight=f16[0,1,3,3] bias=None out=f16[2,0,4,64] |
convolution | weight=f32[2,2,3,3] bias=bf16[2] |
convolution | bias=i32[2] | bias
convolution | bias=f16[3] | bias
convolution | weight=f16[2,1,3,3] groups=2 |
convolution | weight=f16[2,1,3,3] | weight
convolution | weight=f16[2,2,3] | weight
convolution | weight=f16[2,2,0,3] | weight
convolution | weight=f16[2,2,7,3] | weight
convolution | weight=f16[3,1,3,3] groups=2 | groups
convolution | groups=0 | groups
convolution | groups=3 | groups
convolution | padding=[0,2,2,0] |
convolution | padding=[1,1,1] | padding
convolution | padding=[-1,3,1,1] | padding
convolution | output_padding=[5,5] |
convolution | transposed=True | transposed
convolution | input=f16[2,2,0,64] padding=2 out=f16[2,2,2,66] | input
convolution | input=f16[0,2,0,64] padding=2 out=f16[0,2,2,66] |
convolution | input=f16[2,0,4,64] weight=f16[2,0,3,3] | input
convolution | weight=f16[0,2,3,3] bias=f16[0] out=f16[2,0,4,64] |
matmul | input=f16[64] other=f16[64] out=f16[] |
matmul | input=f16[64] other=f16[5,64,3] out=f16[5,3] |
matmul | input=f16[5,1,2,64] other=f16[4,64,3] out=f16[5,4,2,3] |
matmul | input=f16[5,2,64] other=f16[4,64,3] | other
matmul | input=f16[2,0] other=f16[0,3] |
matmul | input=f16[] | input
matmul | other=f16[] | other
matmul | other=f16[63] | other
matmul | other=f32[64,3] |
matmul | input=f16[2147483648,1] other=f16[1,2147483648] | other
addmm | input=f32[2,1] beta=0.5 alpha=2 |
addmm | input=f16[2] | input
addmm | input=f16[1,2,3] | input
addmm | input=f16[2] beta=0 | input
addmm | mat1=f16[64] | mat1
addmm | mat2=f16[1,64,3] | mat2
addmm | mat2=f16[63,3] | mat2
embedding | indices=i32[] out=f16[3] |
embedding | indices=i16[2] | indices
embedding | indices=f16[2] | indices
embedding | weight=f16[64] | weight
embedding | weight=f16[64,3,1] | weight
constant_pad_nd | pad=[-64,0] out=f16[2,0] |
constant_pad_nd | pad=[-65,1] out=f16[2,0] |
constant_pad_nd | pad=[-64,-1] | pad
constant_pad_nd | pad=[1] | pad
constant_pad_nd | pad=[0]*6 | pad
constant_pad_nd | pad=[2**62,2**62] | pad
constant_pad_nd | pad=[2**63-1,1-2**63] |
"""


@pytest.mark.parametrize(("name", "changes", "blamed"), cases(OWN_RULES))
def test_an_operators_own_rules_hold_on_every_profile(name, changes, blamed):
    for platform in ("native", "910b", "950"):
        if blamed:
            assert f": `{blamed}`" in refusal(name, platform, **changes_from(changes))
        else:
            assert plan(name, platform, **changes_from(changes)).platform.endswith(platform)


def verdict(name, platform, changes):
    """With `out` left to the operator."""

    @aclnn.compose
    def call(tensors):
        aclnn.operators[name](**{**changes, **dict(zip(names, tensors))})
        return tensors[0]

    names = [key for key, value in changes.items() if isinstance(value, aclnn.TensorSpec)]
    tensors = [changes[key] for key in names]
    try:
        call.get_workspace_size(tensors, out=tensors[0], platform=platform)
    except aclnn.AclnnError as error:
        return error.status
    return 0


# The operators, their arguments, and the chips that refuse what `native` accepts.
POOL, FILTER = "input=f16[1,1,8,8] kernel_size=3", "input=f16[1,1,600,8] weight=f16[1,1,2,1]"
CHIP_LIMITS = [
    ("avg_pool2d max_pool2d", f"{POOL} padding=1", set()),
    ("avg_pool2d max_pool2d", f"{POOL} padding=[1,2]", CHIPS),
    ("avg_pool2d max_pool2d", f"{POOL} padding=0.5", CHIPS),
    ("max_pool2d", f"{POOL} dilation=[1,2]", CHIPS),
    ("avg_pool2d_backward", f"grad_out=f16[1,1,4,4] {POOL} padding=2", CHIPS),
    ("avg_pool2d_backward", f"grad_out=f16[1,1,2,2] {POOL} divisor_override=255", set()),
    ("avg_pool2d_backward", f"grad_out=f16[1,1,2,2] {POOL} divisor_override=-256", OLD),
    ("adaptive_avg_pool2d", "input=f16[1,8,8] output_size=[2,0]", OLD | A2),
    ("convolution", f"{FILTER} padding=255 stride=64 dilation=256", set()),
    ("convolution", f"{FILTER} padding=[0,0,0,256]", CHIPS),
    ("convolution", "input=f16[1000001,1,1,1] weight=f16[1,1,1,1]", CHIPS),
    ("convolution", "input=f16[1,65535,1,1] weight=f16[65535,1,1,1] groups=65535", set()),
    ("convolution", "input=f16[1,65536,1,1] weight=f16[65536,1,1,1] groups=65536", CHIPS),
    ("convolution", "input=f16[1,1,1,4096] weight=f16[1,1,1,255]", set()),
    ("convolution", "input=f16[1,1,1,4097] weight=f16[1,1,1,1]", {"310p"}),
    ("convolution", "input=f16[1,1,600,1] weight=f16[1,1,511,1]", {"310p"}),
    ("convolution", "input=f16[1,1,600,1] weight=f16[1,1,512,1]", {"310p", "950"}),
    ("conv_depthwise2d", f"{FILTER} kernel_size=[2,1] padding=255 stride=63 dilation=255", set()),
    ("conv_depthwise2d", f"{FILTER} kernel_size=[2,1] padding=256", CHIPS),
    ("conv_depthwise2d", f"{FILTER} kernel_size=[2,1] stride=[1,64]", CHIPS),
    ("conv_depthwise2d", f"{FILTER} kernel_size=[2,1] dilation=256", CHIPS),
    ("conv_depthwise2d", "input=f16[1,65536,1,1] weight=f16[65536,1,1,1] kernel_size=1", A2),
    ("conv_depthwise2d", "input=f16[1,1,1,1000001] weight=f16[1,1,1,1] kernel_size=1", CHIPS),
    ("matmul", "input=f16[2,1,1,1,2,4] other=f16[4]", set()),
    ("matmul", "input=f16[2,1,1,1,1,2,4] other=f16[4]", CHIPS),
    ("addmm", "input=f16[] mat1=f16[2,2] mat2=f16[2,2]", CHIPS),
    ("embedding", "weight=f16[2,2] indices=i64[1,1,1,1,1,1,2]", set()),
    ("embedding", "weight=f16[2,2] indices=i64[1,1,1,1,1,1,1,2]", CHIPS),
]


@pytest.mark.parametrize(("names", "arguments", "refusing"), CHIP_LIMITS)
def test_limits_of_single_chips(names, arguments, refusing):
    for name in names.split():
        verdicts = {each: verdict(name, each, changes_from(arguments)) for each in CHIPS}
        assert verdicts == {chip: 161002 if chip in refusing else 0 for chip in CHIPS}
        assert verdict(name, "native", changes_from(arguments)) == 0


def test_a_product_takes_every_rank_on_native():
    x = spec("f16", *[2] * 16)
    assert status("matmul", input=x, other=x, out=x) == 0
    assert "rank at most 16" in refusal("embedding", indices=spec("i64", *[1] * 16))


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_a_vast_window_of_padding_is_refused_and_a_vast_window_of_data_is_not(name):
    side = 1 << 20
    assert ": `padding`" in refusal(name, kernel_size=side, padding=side // 2)
    assert ": `padding`" in refusal(name, stride=side, padding=side)
    whole = {"input": spec("f16", 1, side, side), "kernel_size": side, "out": spec("f16", 1, 1, 1)}
    assert status(name, **whole) == 0


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_window_that_does_not_fit_is_explained(name):
    message = refusal(name, dilation=3)
    assert "padded height, 6" in message and "spans 7 at dilation 3" in message
