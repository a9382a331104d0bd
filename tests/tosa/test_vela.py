"""What the Ethos-U profiles take, Vela compiles wholly for the NPU."""

import pytest
from attrs import evolve

import aclnn
from tests.tosa import calls
from tests.tosa.helpers import gelu_inputs, planned
from tests.tosa.tools import compile_with_vela

pytestmark = [
    pytest.mark.usefixtures("arm_tools"),
    pytest.mark.parametrize("platform", ["ethos_u55", "ethos_u85"]),
]


def check(operator, arguments, platform, folder):
    assert compile_with_vela(planned(operator, *arguments, platform=platform)[0], folder).size


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, dtype, platform, tmp_path):
    operator = aclnn.compose(lambda *inputs: [aclnn.gelu(x, approximate) for x in inputs])
    check(operator, [aclnn.quantize(x, dtype) for x in gelu_inputs().values()], platform, tmp_path)


def side_by_side(functions):
    """One graph of many calls, as Vela takes a while to start."""
    return aclnn.compose(lambda *groups: [f(*group) for f, group in zip(functions, groups)])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quantized_calls(dtype, platform, tmp_path):
    functions, *_ = zip(*calls.QUANTIZED.values())
    groups = [[aclnn.quantize(x, dtype) for x in call[1:]] for call in calls.QUANTIZED.values()]
    check(side_by_side(functions), groups, platform, tmp_path)


def test_what_only_an_ethos_u85_takes(platform, tmp_path):
    """Vela agrees with the Ethos-U55's refusal."""
    functions = *calls.PLAIN.values(), lambda x, y: x[::-1]
    arguments = [calls.integers("int8")] * len(functions)
    plan, _ = planned(side_by_side(functions), *arguments, platform="ethos_u85")
    if platform == "ethos_u85":
        assert compile_with_vela(plan, tmp_path).size
        return
    with pytest.raises(aclnn.AclnnError):
        side_by_side(functions)(*arguments, platform=platform)
    with pytest.raises(AssertionError, match="could not run on NPU"):
        compile_with_vela(evolve(plan, platform=platform), tmp_path)


@pytest.mark.parametrize("name", [*calls.CALIBRATED, *calls.PRODUCTS])
def test_calibrated_calls(name, platform, tmp_path):
    function, *tensors = (calls.CALIBRATED | calls.PRODUCTS)[name]
    operator, _ = aclnn.calibrate(aclnn.compose(function), tuple(tensors))
    check(operator, operator.quantize(*tensors), platform, tmp_path)
