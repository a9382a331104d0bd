"""The tool that writes docs/models.md must say what a check says."""

import pytest

import aclnn

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from aclnn.pytorch.checker.targets import Subject  # noqa: E402
from tools.sweep import configs, judging, page, recording  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_one_recording_gives_every_chip_the_findings_of_a_check(dtype):
    def model(x):
        x = torch.nn.functional.gelu(x)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    def found(report):
        fields = "platform", "verdict", "aclnn_op", "reason", "direction"
        return {tuple(getattr(each, name) for name in fields) for each in report.findings}

    args = (torch.ones(1, 2, 16, 64, dtype=dtype, requires_grad=True),)
    swept = found(judging.report_of(recording.recorded(Subject(model, args))))
    checked = found(aclnn.check(model, args, "all", backward=True))
    # Attention on its own has leaves for inputs, whose gradients are copied.
    assert swept >= checked and {each[1:3] for each in swept - checked} <= {
        ("ok", "aclnnInplaceCopy")
    }


def test_a_shallow_configuration_keeps_each_kind_of_layer():
    config = transformers.Gemma3TextConfig()
    shallow = configs.shallow(config, 2)
    assert shallow.num_hidden_layers == 2 and set(shallow.layer_types) == set(config.layer_types)


def test_the_most_used_are_a_hundred():
    assert len(set(page.MOST_USED)) == 100
