"""What a reader of the report sees."""

import json

import pytest

import aclnn

torch = pytest.importorskip("torch")
nn = torch.nn


def test_a_clean_model_takes_a_few_lines():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8)).half()
    text = str(aclnn.check(model, [torch.ones(4, 8).half()], "ascend910b", backward=True))
    assert len(text.splitlines()) <= 6 and "ascend910b  ok" in text and "every layer" in text


def test_one_cause_is_shown_once_with_a_failing_call():
    model = nn.Sequential(nn.Linear(8, 6), nn.SiLU(), nn.LayerNorm(6), nn.Softmax(1)).bfloat16()
    report = aclnn.check(model, [torch.ones(4, 8).bfloat16()], ["310p", "910", "910b"], True)
    (cause,) = (each for each in report.causes if each.verdict == "refused")
    assert cause.platforms == ["ascend310p", "ascend910"] and "bfloat16" in cause.reason
    assert len({each.aten_op for each in cause.findings}) > 4
    assert str(report).count("REFUSED") == 1
    for text in (str(report), report.to_html()):
        assert "bfloat16[4, 8]" in text
    document = json.loads(report.to_json())
    refused = [at for at, each in enumerate(document["findings"]) if each["verdict"] == "refused"]
    assert document["causes"][0]["findings"] == refused


def test_different_causes_stay_apart():
    def model(x, deep):
        return x.tanh(), deep.permute(*range(10)[::-1]).reshape(-1)

    report = aclnn.check(model, [torch.ones(2).double(), torch.ones([2] * 10)], "910b")
    assert [each.verdict for each in report.causes] == ["refused"] * 2


def test_json_keeps_every_field_of_format_1():
    document = json.loads(aclnn.check(torch.neg, [torch.ones(1)], "910b").to_json())
    assert document["format"] == 1 and len(document["notes"]) == 4
    assert document.keys() >= {"model", "ok", "backward", "error", "platforms", "findings"}
    assert document["platforms"][0].keys() >= {"name", "requested", "description", "ok", "calls"}
    assert document["findings"][0].keys() >= {
        *("verdict", "platform", "aten_op", "aclnn_op", "reason", "fix", "origin"),
        *("source", "layer", "direction", "count"),
    }
