"""How many of PyTorch's OpInfo entries for ordinary operators run wholly in our kernels.

One sample of each entry is traced and placed under the option `everything`. Nothing is compiled.
"""

import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException

from aclnn.pytorch.compiler.adapter import compile_graph
from aclnn.pytorch.compiler.settings import read_options
from tests.opinfo.databases import OPS, op_cases, share
from tests.opinfo.trials import flattened, one_node

pytestmark = pytest.mark.filterwarnings("ignore")

# Each name stands for all its variants, and `F.` for `nn.functional.`.
FAMILIES = {
    "maths": """abs sign floor ceil round trunc reciprocal log1p expm1 log2 log10 exp2 tan asin acos
        atan atan2 sinh cosh erfc erfinv logit xlogy maximum minimum remainder __rmod__ fmod
        floor_divide div lerp addcmul addcdiv clamp clamp_min clamp_max nan_to_num isnan isinf
        isfinite logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not bitwise_left_shift bitwise_right_shift masked_fill""",
    "activations": """F.elu F.selu F.leaky_relu F.prelu F.softplus F.mish F.hardtanh F.logsigmoid
        F.threshold""",
    "reductions": """amin prod any all var std var_mean std_mean logsumexp linalg.vector_norm argmax
        argmin max min log_softmax""",
    "scans and order": "cumsum cumprod sort argsort topk searchsorted histc",
    "indexing": """gather index_select __getitem__ index_put index_add index_copy index_fill scatter
        scatter_add scatter_reduce masked_scatter F.one_hot F.embedding""",
    "movement": """arange stack flip roll repeat repeat_interleave tril triu F.pad.reflect
        F.pad.replicate F.pad.replicate_negative F.pixel_shuffle""",
    "norms and losses": """F.batch_norm native_batch_norm _native_batch_norm_legit F.group_norm
        F.nll_loss F.mse_loss F.l1_loss F.smooth_l1_loss F.binary_cross_entropy_with_logits
        F.kl_div""",
    "windows": """F.max_pool1d F.max_pool2d max_pool2d_with_indices_backward F.adaptive_max_pool1d
        F.adaptive_max_pool2d F.avg_pool1d F.adaptive_avg_pool1d F.interpolate.nearest
        F.interpolate.linear F.interpolate.bilinear F.upsample_nearest F.upsample_bilinear""",
    "random": "uniform normal F.dropout",
}
NAMES = {
    each.replace("F.", "nn.functional.") for text in FAMILIES.values() for each in text.split()
}
ENTRIES = [name for name, info in OPS.items() if {name, info.name} & NAMES]
# They draw from PyTorch's generator, so only PyTorch gives eager mode's values.
IN_PYTORCH = {"uniform", "normal", "normal.in_place", "normal.number_mean", "nn.functional.dropout"}
# PyTorch traces its check of the classes as an assertion, which gives no tensor.
IN_PYTORCH.add("nn.functional.one_hot")
OURS = [name for name in ENTRIES if name not in IN_PYTORCH]
SETTINGS = read_options({"everything": True})


def placed(function, tensors):
    reports = []
    compile_graph(one_node(function, len(tensors)), tensors, SETTINGS, reports)
    (report,) = reports
    return report


def first_report(name):
    """Of the first sample whose result has a fixed size, with several elements if any has them."""
    info = OPS[name]
    dtype = torch.float32 if torch.float32 in info.supported_dtypes("cpu") else torch.int64
    calls = [flattened(case, followed=True) for case in op_cases(info, dtype)]
    for call in sorted(calls, key=lambda call: not call[1] or call[1][0].numel() <= 1):
        with contextlib.suppress(DataDependentOutputException):
            return placed(*call)
    pytest.fail("no sample can be traced")


def test_at_least_95_percent_are_expected_to_be_ours():
    assert {each for name in ENTRIES for each in (name, OPS[name].name)} >= NAMES
    assert set(ENTRIES) > IN_PYTORCH and len(IN_PYTORCH) <= 0.05 * len(ENTRIES)


@pytest.mark.parametrize("name", share(OURS, 30, "coverage"))
def test_an_entry_runs_wholly_in_our_kernels(name, tally):
    report = first_report(name)
    assert report.regions and not report.fallbacks
    tally[f"of {len(ENTRIES)} ordinary entries wholly in aclnn"] += 1
