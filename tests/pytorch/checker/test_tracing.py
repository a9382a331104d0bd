"""`aclnn.check` on whole models: what it takes, what it reports, and what it leaves alone."""

import json
import re
from html.parser import HTMLParser

import pytest

import aclnn
from tests.support.programs import ROOT, run

torch = pytest.importorskip("torch")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.norm = nn.BatchNorm1d(8)
        self.history = []

    def forward(self, x):
        self.cached = self.norm(self.linear(x))
        self.history.append(self.cached)
        return self.cached.tanh()


TANH = f"{__file__}:{Block.forward.__code__.co_firstlineno + 3}"


def test_findings_are_grouped_counted_and_placed():
    report = aclnn.check(nn.Sequential(Block(), Block()), [torch.ones(4, 8)], "910B4", True)
    found = [
        (each.aclnn_op, each.direction, each.count, each.layer)
        for each in report.findings
        if each.source == TANH
    ]
    assert found == [
        ("aclnnTanh", "forward", 2, "0 (Block)"),
        ("aclnnTanhBackward", "backward", 2, "1 (Block)"),
    ]
    assert report.ok and report
    for words in ("910B4 resolved to ascend910b", "JIT is off", "cannot see an installation"):
        assert words in str(report)


def test_a_stock_layer_is_placed_at_the_call_of_check():
    def checked():
        return aclnn.check(nn.ReLU(), aclnn.TensorSpec(4, "float16"), "910b")

    (finding,) = checked().findings
    assert finding.source == f"{__file__}:{checked.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("through_a_function", [False, True])
def test_the_model_and_its_arguments_are_left_as_they_were(through_a_function):
    model, x = Block(), torch.ones(4, 8)
    scale, steps = torch.ones(8, requires_grad=True), torch.zeros(1, dtype=torch.int64)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    weight, random = model.linear.weight, torch.get_rng_state()

    def function(x):
        steps.add_(1)
        return nn.functional.dropout(model(x.mul_(2)) * scale)

    assert aclnn.check(function if through_a_function else model, [x], backward=True).error is None
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.linear.weight is weight and weight.grad is None and scale.grad is None
    assert not model.history and not hasattr(model, "cached")
    assert x.eq(1).all() and steps.item() == 0 and torch.get_rng_state().equal(random)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::matmul", "AutogradCPU")


def test_a_model_that_cannot_be_traced_gives_its_findings_and_the_cause():
    def model(x):
        if x.relu().sum() > 0:
            return x.exp()

    report = aclnn.check(model, [torch.ones(4)], "910b")
    failure, *others = report.findings
    assert not report.ok and not report and failure.verdict == "unknown"
    assert "needs a tensor's values" in failure.reason and "values" in report.error
    assert failure.source == f"{__file__}:{model.__code__.co_firstlineno + 1}"
    assert [each.aclnn_op for each in others] == ["aclnnRelu", "aclnnReduceSum", "aclnnGtScalar"]


def test_backward_without_a_gradient_is_not_ok():
    report = aclnn.check(lambda x: x.detach(), [torch.ones(4)], "910b", backward=True)
    assert not report.ok and "requires grad" in report.error


def test_integer_inputs_steer_the_model_until_unknown_data_overwrites_them():
    def model(x, lengths):
        lengths[1:] += torch.arange(2)
        return x.relu() if lengths.tolist() == [3, 4, 6] else x.lgamma()

    def overwriting(x, lengths):
        lengths[1:].copy_(x[:2])
        return model(x, lengths)

    arguments = torch.ones(4), torch.tensor([3, 4, 5])
    report = aclnn.check(model, arguments, "910b")
    assert report.ok and "other paths" in report.notes[0]
    assert "values" in aclnn.check(overwriting, arguments, "910b").error


def test_checkpointing_and_custom_gradients_are_followed():
    class Odd(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.neg())
        backward = staticmethod(lambda context, gradient: gradient.lgamma())

    def model(x):
        return torch.utils.checkpoint.checkpoint(Odd.apply, x, use_reentrant=True)

    finding = aclnn.check(model, [torch.ones(4)], "910b", backward=True).findings[0]
    assert (finding.aten_op, finding.direction) == ("aten.lgamma.default", "backward")
    assert finding.source == f"{__file__}:{Odd.backward.__code__.co_firstlineno}"


def test_an_exported_program_keeps_its_source_lines():
    class Model(nn.Module):
        def forward(self, x, *, scale):
            return (x @ x.mT * scale).tanh()

    x = torch.ones(2, 4, 8, dtype=torch.float64)
    program = torch.export.export(Model(), (x,), {"scale": x[0, 0, :1]})
    refused = [each for each in aclnn.check(program, platform="910b").findings if each.blocks]
    assert [each.aclnn_op for each in refused] == ["aclnnMatmul", "aclnnTanh"]
    assert refused[0].source == f"{__file__}:{Model.forward.__code__.co_firstlineno + 1}"


def test_the_platform_is_a_chip_a_list_the_ambient_one_or_all_six(tmp_path):
    def names(platform=None):
        return [each.name for each in aclnn.check(torch.neg, [torch.ones(1)], platform).platforms]

    assert len(names()) == len(names("all")) == 6
    assert names(["910ProB", "300I Duo", "ascend910"]) == ["ascend910", "ascend310p"]
    with aclnn.use_platform("A5"):
        assert names() == ["ascend950"]
    (path := tmp_path / "board.toml").write_text('extends = "910b"\nmax_rank = 1')
    report = aclnn.check(lambda x: x.triu().neg(), [torch.ones(2, 2)], path)
    assert [(each.platform, each.verdict) for each in report.findings] == [("board", "refused")] * 2


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (torch.neg, {"platform": "native"}, "torch_npu drives"),
        (torch.neg, {"platform": "ethos_u55"}, "torch_npu drives"),
        (torch.neg, {"platform": "911b"}, "nearest"),
        (torch.neg, {"platform": []}, "at least one"),
        (torch.neg, {"backward": "yes"}, "True or False"),
        (torch.neg, {"kwargs": 3}, "mapping"),
        ("bert", {}, "must be a module"),
        (nn.ReLU, {}, "a class"),
    ],
)
def test_a_bad_call_raises(model, options, words):
    with pytest.raises(aclnn.AclnnError, match=words):
        aclnn.check(model, [torch.ones(1)], **options)


def test_json_holds_every_finding_and_each_chips_result():
    report = aclnn.check(torch.relu, [torch.ones(2, dtype=torch.bfloat16)], ["910b", "310p"])
    document = json.loads(report.to_json())
    assert (document["format"], document["ok"], document["error"]) == (1, False, None)
    assert [(each["name"], each["ok"]) for each in document["platforms"]] == [
        ("ascend910b", True),
        ("ascend310p", False),
    ]
    assert [each["verdict"] for each in document["findings"]] == ["refused", "ok"]


def test_the_models_text_stays_text_in_the_page_and_the_table():
    markup = '<img src=x onerror="alert(1)">\x1b[2J'

    def model(x):
        raise ValueError(markup)

    model.__qualname__ = markup
    report = aclnn.check(nn.ModuleDict({"<script>": nn.GELU()})["<script>"], [torch.ones(1)])
    for each in (report, aclnn.check(model, [torch.ones(1)], "910b")):
        tags = []
        parser = HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.extend(
            [tag, *dict(attributes)]
        )
        parser.feed(each.to_html())
        assert "section" in tags and not {"img", "script", "link", "src", "href"} & set(tags)
        assert "\x1b" not in str(each)


def test_importing_the_checker_imports_no_torch():
    program = "import sys, aclnn.pytest_plugin, aclnn.cli; aclnn.check, aclnn.enforce_platform"
    assert run(program, "print('torch' in sys.modules)") == "False"


def test_the_manuals_examples_run():
    page = (ROOT / "docs/chip-testing.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "aclnnAdds failed with 161002" in run(*examples)
