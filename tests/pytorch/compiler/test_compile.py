"""`torch.compile(model, backend="aclnn")`, against eager mode."""

import logging

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import aclnn
from benchmarks.networks import NETWORKS
from tests.support.compiling import training_step
from tests.support.programs import run


def compiled(function, **options):
    return torch.compile(function, backend="aclnn", fullgraph=True, **options)


def test_a_block_is_one_plan_in_each_direction():
    report = aclnn.explain(*NETWORKS["block"](tiny=True), backward=True)
    assert [(each.kind, len(each.regions)) for each in report.graphs] == [
        ("forward", 1),
        ("backward", 1),
    ]
    assert not report.fallbacks
    assert all(len(each.plan.launches) <= 3 for each in report.regions)


def test_the_report_names_each_fallback_and_break(caplog):
    layer = torch.nn.Linear(64, 64).double()

    def function(x):
        for _ in range(3):
            x = layer(x).tanh() * 2
        torch._dynamo.graph_break()
        return x.logcumsumexp(0)

    with caplog.at_level(logging.INFO, "aclnn"):
        report = aclnn.explain(function, torch.randn(8, 64).double())
    (region,) = report.regions
    assert (region.ops, region.count) == (("aten.tanh.default", "aten.mul.Tensor"), 3)
    assert [(each.aten_op, each.count) for each in report.fallbacks] == [
        ("aten.addmm.default", 3),
        ("aten.logcumsumexp.default", 1),
    ]
    assert all(each.source.startswith("test_compile.py:") for each in report.fallbacks)
    assert len(report.breaks) == 1
    assert all(
        "aten.logcumsumexp.default: aclnn has no rule" in text
        for text in (str(report), caplog.text)
    )


def test_explaining_leaves_gradients_and_the_recompilation_limit_alone():
    model, inputs = NETWORKS["block"](tiny=True)
    with torch._dynamo.config.patch(recompile_limit=1):
        assert all(aclnn.explain(model, inputs, backward=True).regions for _ in range(2))
        compiled(model)(*inputs)
    assert model.gamma.grad is None and inputs[0].grad is None


def test_numbers_may_change_between_calls():
    def function(x, count, scale):
        return (x[:count] + count) * scale / x.shape[0]

    ours, x = compiled(function, dynamic=True), torch.randn(9)
    for numbers in [(3, 0.5), (4, 0.5), (4, 2.5), (3, 0.5)]:
        torch.testing.assert_close(ours(x, *numbers), function(x, *numbers))


def test_results_keep_the_strides_and_aliasing_of_eager_mode():
    def function(x, y):
        total = x + y
        return total, total[:, 1], x.mT, x.sin().permute(0, 2, 3, 1).view(-1), x.clone(), x * 1

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    found, expected = compiled(function)(x, x[:1, :, :1]), function(x, x[:1, :, :1])
    torch.testing.assert_close(found, expected, check_stride=True)
    storages = [each.untyped_storage().data_ptr() for each in (*found, x)]
    assert [storages.index(each) for each in storages] == [0, 0, 2, 3, 4, 5, 2]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["ours", "PyTorch's"])
def test_channels_last_stays_inside_the_graph(layout, dtype):
    first, second = torch.nn.Conv2d(3, 8, 3, dtype=dtype), torch.nn.Conv2d(8, 8, 3, dtype=dtype)

    def function(x):
        features = first(x).relu()
        y = second(features)
        return features, functional.max_pool2d(y, 2), y.as_strided((7,), (3,)) + 1, y.flatten(1)

    x = torch.randn(2, 3, 9, 9, dtype=dtype).contiguous(memory_format=layout).requires_grad_()
    found, expected = compiled(function)(x), function(x)
    torch.testing.assert_close(found, expected, check_stride=True)
    inputs = x, first.weight, second.weight
    torch.testing.assert_close(
        *(
            torch.autograd.grad(sum(each.sum() for each in results), inputs)
            for results in (found, expected)
        ),
        rtol=1e-4,
        atol=1e-4,
    )
    with torch.no_grad():
        torch.testing.assert_close(compiled(function)(x), expected, check_stride=True)


def test_inputs_may_be_changed_in_place():
    def function(x, y):
        before = x * 2
        x[1:].add_(y[1:]).relu_()
        return before + x

    x, y = torch.randn(2, 5)
    ours, theirs = x.clone(), x.clone()
    torch.testing.assert_close((compiled(function)(ours, y), ours), (function(theirs, y), theirs))


def test_checkpointing_and_autocast():
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU(), torch.nn.LayerNorm(32))

    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint(model, x, use_reentrant=False)

    inputs = (torch.randn(16, 32),)
    found, expected = (
        training_step(each, model, inputs) for each in (compiled(function), function)
    )
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.1)


def test_a_cotangent_may_be_zeros_without_memory():
    x = torch.randn(4, requires_grad=True)
    compiled(lambda x: x.sin() * x)(x).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 4


def test_weights_may_start_at_any_byte():
    x, function = torch.randn(40), compiled(lambda x, weight: x * weight + 1)
    for offset in (1, 0, 2, 1):
        memory = bytearray(offset) + x.numpy().tobytes()
        weight = torch.frombuffer(memory, dtype=torch.float32, offset=offset)
        assert torch.equal(function(x, weight), x * x + 1)


def test_results_have_the_strides_that_they_were_traced_with():
    def function(x):
        return x.mT * 2, x.permute(0, 3, 1, 2).exp(), torch.arange(3) + 1

    x = torch.randn(2, 3, 4, 5)
    torch.testing.assert_close(compiled(function)(x), function(x), check_stride=True)


def test_a_size_that_depends_on_data_stays_in_pytorch():
    def function(x):
        return (x[x > 0] * 2).sum() + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        x = torch.randn(9)
        torch.testing.assert_close(compiled(function)(x), function(x))
        assert "depends on a tensor's data" in str(aclnn.explain(function, x))


def test_what_a_profile_refuses_stays_in_pytorch_with_a_warning():
    x = torch.randn(4).bfloat16()
    with pytest.warns(
        UserWarning, match=r"aten.exp.default at test_compile.py:\d+ stays.*bfloat16"
    ):
        result = compiled(lambda x: x.exp(), options={"platform": "ascend310p"})(x)
    assert torch.equal(result, x.exp())


def test_a_profile_takes_products_and_convolutions_too():
    model, inputs = NETWORKS["resnet18"](tiny=True)
    options = {"platform": "ascend910b"}
    assert not aclnn.explain(model.eval(), inputs, options=options).fallbacks
    with torch.no_grad():
        found = compiled(model, options=options)(*inputs)
        torch.testing.assert_close(found, model(*inputs), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"platfrom": "910b"}}, "takes the keys platform"),
        ({"options": {"platform": "ascend911"}}, "`platform`"),
        ({"options": {"fuse": "yes"}}, "`fuse` must be True or False"),
        ({"mode": "max-autotune"}, "belongs to Inductor"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


def test_it_needs_no_import_and_no_compiler():
    code = """
import torch
print(torch.compile(lambda x: x * 2 + 1, backend="aclnn")(torch.ones(2)).tolist())
"""
    assert run(code, PATH="", CXX="") == "[3.0, 3.0]"
    assert run("import sys, aclnn; aclnn.explain; print('torch' in sys.modules)") == "False"
