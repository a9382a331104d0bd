"""`aclnn plan file.py:function`."""

import json
import sys

import pytest
from typer.testing import CliRunner

from aclnn.cli import app

FILES = {
    "model.py": """import aclnn
from beside_the_model import RATE
print("loading")
@aclnn.compose
def layers(x, weights, scale=RATE):
    for each in weights:
        x = aclnn.softmax(x * each["gain"]).sum(0) + x * scale
    return x
def plain(x, *rest):
    return aclnn.cat([x, *rest])
def broken(x):
    return x.missing
gradient = aclnn.vjp(layers)
size = 3
if __name__ == "__main__":
    raise SystemExit("it ran as a script")
""",
    "beside_the_model.py": "RATE = 0.375",
    "json.py": "def f(x):\n    return -x",
    "raises.py": "\n1 / 0",
    "exits.py": "raise SystemExit(0)",
    "syntax.py": "def f(:",
    "refused.py": "import aclnn\naclnn.neg(None)",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "folder.py").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


def invoke(line, code=0):
    result = CliRunner().invoke(app, ["plan", *line.split()], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_it_plans_a_composed_function_with_its_lines(tmp_path):
    call = "model.py:layers f32[4,8] [{gain:f32[8]}]*6"
    printed = invoke(f"{call} --html plan.html").stdout
    assert printed.startswith("layers on native") and "below, each time on other" in printed
    assert "0.375)  # model.py:7" in printed and "weights[0]['gain']" in printed
    assert "x = aclnn.softmax(" in (tmp_path / "plan.html").read_text()
    assert invoke(f"{call} --full").stdout.count("= Softmax(") == 6
    assert json.loads(invoke(f"{call} scale=2 --json").stdout)["operator"] == "layers"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model.py:plain f16[2] f16[3] --platform 910B4", "out: f16[5]"),
        ("model.py:gradient f32[4,8] f32[4,8] [{gain:f32[8]}]", "softmax backward"),
        ("json.py:f f32[2]", "Neg(x)"),
    ],
)
def test_it_takes_plain_functions_gradients_and_any_name_of_a_file(line, words):
    assert words in invoke(line).stdout
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("absent.py:f", 2, "must name a file that can be read"),
        ("folder.py:f", 2, "must name a file that can be read"),
        ("model.py", 2, "file.py:function"),
        ("model.py:", 2, "file.py:function"),
        ("model:layers", 2, "file.py:function"),
        ("model.py:layer", 2, "(the nearest is layers)"),
        ("model.py:size", 2, "must name a function in model.py; got size, 3"),
        ("raises.py:f", 2, "raises.py:2: division by zero"),
        ("exits.py:f", 2, "SystemExit at"),
        ("syntax.py:f", 2, "(syntax.py, line 1)"),
        ("refused.py:f", 2, "refused.py:2: aclnnNeg failed"),
        ("model.py:broken f32[2]", 2, "model.py:12: 'Symbol' object has no attribute"),
        ("model.py:layers f32[2]", 2, "must fit layers(x, weights, scale, out)"),
        ("model.py:layers f32[2] [[f32[2]]*999]*999", 2, "`arguments`"),
        ("model.py:layers f32[2] {[1]:2}", 2, "`arguments`"),
        ("model.py:layers f32[2] [{gain:f32[3]}]", 1, "aclnnMul failed with 161002"),
    ],
)
def test_what_is_wrong_is_named(line, code, words):
    assert words in invoke(line, code).stderr
