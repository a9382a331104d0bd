"""What phase 1 accepts of pools, convolutions, products and indexing.

As in `test_rules`, the cases were written from the vendor's rules and not from the profiles.
"""

import pytest

import aclnn
from tests.support.specs import CONVOLUTIONS, changes_from, refusal, spec, status

OLD = {"910", "310p", "310b"}
A2 = {"910b", "910_93"}
CHIPS = OLD | A2 | {"950"}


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
