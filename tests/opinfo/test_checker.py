"""The checker on PyTorch's own samples, where eager mode says which calls are valid."""

import re

import pytest
import torch

import aclnn
from aclnn.pytorch.checker.calls import PYTORCH
from tests.opinfo import databases
from tests.opinfo.databases import OPS, share

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = torch.float32, torch.float16, torch.int64
# Errors that come of floating values, of two views of one memory, or of the device of a tensor.
UNSEEN = re.compile("probabilit|input tensor and the written-to|same device")
# The expanded `out` of index_select has another shape, and the fake kernel resizes it first.
WITH_ERRORS = [name for name in OPS if OPS[name].error_inputs_func and name != "index_select"]
# These reach a sparse tensor, a custom op, or a kernel whose rules are only partly recorded.
MAY_BE_UNKNOWN = re.compile("addbmm|sinc|sparse|linear_cross_entropy|embedding|fft|dist|norm")


def checked(case, backward=False):
    return aclnn.check(case.function, case.args, "all", backward, kwargs=case.kwargs)


@pytest.mark.parametrize("name", share(OPS, 25, "checker"))
def test_a_valid_call_is_known_and_not_blamed_on_pytorch(name):
    info = OPS[name]
    for dtype in (each for each in DTYPES if each in info.supported_dtypes("cpu")):
        for case in share(databases.op_cases(info, dtype), 1, (name, dtype))[:8]:
            report = checked(case, info.supports_autograd and dtype.is_floating_point)
            assert "checker/" not in (report.error or "")
            for each in report.findings:
                assert each.origin != PYTORCH, each
                if each.aten_op.startswith("aten.") and not MAY_BE_UNKNOWN.search(name):
                    assert each.verdict != "unknown", each


@pytest.mark.parametrize("name", share(WITH_ERRORS, 15, "errors"))
def test_an_invalid_call_is_not_ok(name):
    for case in share(databases.op_error_cases(OPS[name]), 4, name):
        try:
            case.function(*case.args, **case.kwargs)
        except Exception as error:
            assert UNSEEN.search(str(error)) or not checked(case).ok, error
