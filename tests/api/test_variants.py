"""ACLNN's other names: in-place twins, old versions, and integer enums."""

import inspect
import pickle
import types

import numpy as np
import pytest
import torch

import aclnn
from aclnn.api import variants
from aclnn.api.variants import Variant, base_of
from aclnn.dtypes import FLOAT32
from aclnn.platform.ascend.facts import document
from aclnn.selftest.cases import cases_of, expected_outputs
from aclnn.selftest.references import wide
from aclnn.selftest.table import TABLE
from tests.support.calling import noise, place, read
from tests.support.interpreter import interpreting

TWINS = [
    name
    for name, each in aclnn.operators.items()
    if name.startswith("aclnnInplace") and isinstance(each, Variant)
]


def parameters(name):
    return list(inspect.signature(aclnn.operators[name].get_workspace_size).parameters)[:-2]


def test_variants_take_the_parameters_of_c():
    assert parameters("aclnnInplaceAdd") == ["input", "other", "alpha"]
    assert parameters("aclnnInplaceAddmm")[-3:] == ["beta", "alpha", "cube_math_type"]
    assert parameters("aclnnGelu") == ["input", "out"]
    assert parameters("aclnnGeluBackward") == ["grad_out", "input", "out"]
    assert parameters("aclnnMm") == ["input", "other", "out", "cube_math_type"]
    assert parameters("aclnnInplaceClampMax") == ["input", "max"]
    assert aclnn.operators["aclnnAdds"] is aclnn.operators["aclnnAddV3"] is aclnn.add
    assert aclnn.inplace_add is aclnn.operators["aclnnInplaceAdd"]
    assert "aclnnInplaceSoftmax" not in aclnn.operators and not hasattr(aclnn, "inplace_softmax")
    for name in ("aclnnInplaceAdds", "aclnnMm"):
        assert pickle.loads(pickle.dumps(aclnn.operators[name])) is aclnn.operators[name]


def test_each_version_names_an_operator_of_the_vendor():
    assert {each["of"] for each in document("variants")["versions"].values()} <= {
        *document("operators")
    }


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_writes_its_operators_reference_over_its_first_argument(name):
    twin = aclnn.operators[name]
    row, (first, *others) = TABLE[base_of(twin).name], parameters(name)
    for case in cases_of(row, "standard", [FLOAT32] * (FLOAT32 in row.dtypes), ["dense"]):
        arguments = case.arguments()
        (expected,) = expected_outputs(row, arguments).values()
        if set(arguments) <= {first, *others} and expected.shape == np.shape(arguments[first]):
            break
    else:
        pytest.fail("no sample fits the twin")
    with interpreting():
        assert twin(**arguments) is arguments[first]
    np.testing.assert_allclose(wide(arguments[first]), wide(expected), 1e-4, 1e-5)


def test_a_twin_runs_in_two_phases_and_in_a_composed_function(device):
    x, y = noise((3, 67)), noise(67, seed=1)
    placed, other = place(x, device, "transposed"), place(y, device)
    twin = aclnn.operators["aclnnInplaceAdd"]
    size, executor = twin.get_workspace_size(placed.tensor, other.tensor, 2)
    assert (size, len(executor.plan.launches), executor.plan.updated) == (0, 1, ("input",))
    twin.run(None, executor)
    twin.run(None, executor)

    @aclnn.compose
    def step(x):
        aclnn.operators["aclnnInplaceMuls"](x[1:], 3)
        aclnn.inplace_relu(x)

    step(placed.tensor)
    expected = np.maximum((wide(x) + 4 * y) * [[1], [3], [3]], 0)
    np.testing.assert_allclose(read(placed), expected, 1e-6, 1e-5)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "words"),
    [
        ("aclnnInplaceAdd", (noise(3), noise((2, 3))), {}, "`input` must have shape [2, 3]"),
        ("aclnnInplaceAdds", (noise(3, "int32"), 0.5), {}, "`input` must have a dtype"),
        ("aclnnInplaceExp", (noise(3, "int64"),), {}, "`input` must have a dtype"),
        ("aclnnInplaceAdd", (2.0, noise(3)), {}, "`input`"),
        ("aclnnInplaceTanh", (noise(3, "float64"),), {"platform": "910b"}, "one of the dtypes"),
        ("aclnnMm", (noise((2, 3, 3)), noise((3, 3))), {}, "`input` must have rank 2"),
    ],
)
def test_a_variant_refuses_under_its_own_name_and_writes_nothing(name, arguments, options, words):
    before = np.copy(arguments[0])
    with pytest.raises(aclnn.AclnnError) as caught:
        aclnn.operators[name](*arguments, **options)
    assert name in str(caught.value) and words in str(caught.value)
    np.testing.assert_array_equal(arguments[0], before)


def test_the_old_gelu_is_the_tanh_form_and_has_its_gradient():
    x = torch.linspace(-4, 4, 33, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.gelu(x, approximate="tanh")
    (slope,) = torch.autograd.grad(expected.sum(), x)
    result = aclnn.operators["aclnnGelu"](x)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], slope)
    backward = aclnn.operators["aclnnGeluBackward"]
    torch.testing.assert_close(backward(torch.ones_like(x), x.detach()), slope)


def test_integer_enums_do_beside_strings_in_cold_and_warm_calls():
    x = torch.linspace(-4, 4, 33, dtype=torch.float64)
    for _ in range(4):
        for number, form in enumerate(("none", "tanh")):
            expected = torch.nn.functional.gelu(x, approximate=form)
            torch.testing.assert_close(aclnn.gelu(x, number), expected, rtol=1e-9, atol=1e-12)
    for wrong in (2, -1, True, 1.0, None):
        with pytest.raises(aclnn.AclnnError, match="0 for 'none', 1 for 'tanh'"):
            aclnn.gelu(x, wrong)


def test_a_first_lookup_does_not_end_a_graph_of_torch_compile(monkeypatch):
    monkeypatch.setattr(variants, "_FOUND", types.SimpleNamespace())

    @torch.compile(backend="eager", fullgraph=True)
    def function(x):
        return aclnn.operators["aclnnClampMax"](aclnn.operators["aclnnAdds"](x, 2), 3)

    assert function(torch.arange(3.0)).tolist() == [2, 3, 3]
