"""`aclnn check`, and stock architectures from tiny local configurations."""

import json
import sys

import pytest
from typer.testing import CliRunner

from aclnn.cli import app

torch = pytest.importorskip("torch")

MODULE = """
import torch
def build():
    print("noise")
    return torch.nn.Sequential(torch.nn.ReLU()), (torch.ones(2, dtype=torch.bfloat16),)
def broken():
    raise OSError("no weights")
def alone():
    return torch.nn.ReLU()
"""
TEXT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
TEXT |= {"num_attention_heads": 4, "bos_token_id": 0, "eos_token_id": 0}
STOCK = {
    "LlamaForCausalLM": {"model_type": "llama", "num_key_value_heads": 2, **TEXT},
    "Qwen2ForCausalLM": {"model_type": "qwen2", "num_key_value_heads": 2, **TEXT},
    "Qwen3ForCausalLM": {"model_type": "qwen3", "num_key_value_heads": 2, **TEXT},
    "GPT2LMHeadModel": {"model_type": "gpt2", "n_layer": 1, "n_embd": 32, "n_head": 4},
    "BertForMaskedLM": {"model_type": "bert", **TEXT},
    "ResNetForImageClassification": {"model_type": "resnet", "depths": [1, 1, 1, 1]},
    "MobileNetV2ForImageClassification": {"model_type": "mobilenet_v2", "image_size": 64},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "checked_models.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "checked_models", raising=False)
    monkeypatch.setenv("USE_HUB_KERNELS", "0")
    return tmp_path


def check(*words):
    return CliRunner().invoke(app, ["check", *map(str, words)])


@pytest.mark.parametrize("target", ["checked_models:build", "checked_models.py:build"])
def test_the_exit_status_follows_ok(target, folder):
    assert check(target, "--platform", "910b").exit_code == 0
    result = check(target, "--platform", "910b,310p", "--json", "--html", "page.html")
    finding = json.loads(result.stdout)["findings"][0]
    assert result.exit_code == 1 and (finding["verdict"], finding["layer"]) == (
        "refused",
        "0 (ReLU)",
    )
    assert "activation.py:" in finding["source"]
    assert "aclnnRelu" in (folder / "page.html").read_text("utf-8")


def test_an_exported_file():
    program = torch.export.export(torch.nn.GELU(), (torch.ones(2),))
    torch.export.save(program, "model.pt2")
    result = check("model.pt2", "--backward")
    assert result.exit_code == 0 and "DIFFERS" in result.stdout
    assert "aclnnGeluBackward" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["checked_models:absent"], "no attribute"),
        (["absent_module:build"], "No module named"),
        (["checked_models:broken"], "no weights"),
        (["checked_models:alone"], "must return (model, args)"),
        (["checked_models:build", "--platform", "tosa_fp"], "torch_npu drives"),
        (["checked_models:build", "--dtype", "float16"], "for a Hugging Face model"),
        (["checked_models:build", "--html", "absent/page.html"], "folder that exists"),
        (["absent.pt2"], "No such file"),
        (["checked_models.py"], "torch.export.save"),
        (["./absent"], "that exists"),
        ([".", "--dtype", "int8"], "floating"),
    ],
)
def test_a_bad_call_exits_with_2(words, message):
    result = check(*words)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


@pytest.mark.parametrize(
    ("name", "attention"),
    [*((name, "eager") for name in STOCK), *((name, "sdpa") for name in list(STOCK)[:5])],
)
def test_stock_models_have_nothing_unknown_and_pass_on_910b(name, attention, folder):
    pytest.importorskip("transformers")
    (folder / "config.json").write_text(json.dumps({"architectures": [name], **STOCK[name]}))
    for direction in ([], ["--backward"]):
        result = check(folder, "--dtype", "float16", "--attention", attention, "--json", *direction)
        report = json.loads(result.stdout)
        chips = {each["name"]: each for each in report["platforms"]}
        assert len(chips) == 6 and not any(each["calls"]["unknown"] for each in chips.values())
        assert chips["ascend910b"]["ok"] and chips["ascend910b"]["calls"]["ok"] > 10
        assert any(each["direction"] == "backward" for each in report["findings"]) == bool(
            direction
        )


def test_a_folders_own_code_never_runs(folder):
    pytest.importorskip("transformers")
    (folder / "own.py").write_text("open('ran', 'w')")
    remote = {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    for config, status in (({"model_type": "own"}, 2), (STOCK["BertForMaskedLM"], 0)):
        (folder / "config.json").write_text(json.dumps({**config, **remote}))
        assert check(folder, "--platform", "910b").exit_code == status
    assert not (folder / "ran").exists()
