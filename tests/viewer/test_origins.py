"""Each step's source line, and what the text and the page fold and leave out."""

import json
import re
import runpy

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cpu.target import modules_of
from aclnn.planner.linking import LinkedPlan
from aclnn.runtime import limits
from aclnn.viewer.folding import Fold, find_folds
from tests.support.pages import HOSTILE, assert_inert, of_class, parse, text_of

X, W = TensorSpec((16, 128), "float32"), TensorSpec((128, 128), "float32")


def lines(step):
    """What the lines say, as Python's own reading of this file has it."""
    return [line.text for line in step.origin.lines]


def planned(function, *arguments, out=X, **options):
    return function.get_workspace_size(*arguments, out=out, **options)[1]


def project(x, weight):
    return x @ weight


@aclnn.compose
def block(x, weight):
    hidden = aclnn.gelu(project(x, weight))
    return aclnn.softmax(x + hidden)


@aclnn.compose
def model(x, weights, rates=None):
    for n, weight in enumerate(weights):
        x = block(x, weight)
        if rates:
            x = x * rates[n]
    return aclnn.tanh(x.reshape(-1)).reshape(x.shape)


CALLS_BLOCK, ACTIVATES = "x = block(x, weight)", "hidden = aclnn.gelu(project(x, weight))"
WANTED = {
    "MatMul": ("matmul", "block", [CALLS_BLOCK, ACTIVATES, "return x @ weight"]),
    "Gelu": ("gelu", "block", [CALLS_BLOCK, ACTIVATES]),
    "Softmax": ("softmax", "block", [CALLS_BLOCK, "return aclnn.softmax(x + hidden)"]),
    "Tanh": ("tanh", "model", ["return aclnn.tanh(x.reshape(-1)).reshape(x.shape)"]),
}


@pytest.mark.parametrize(("layers", "platform"), [(2, "native"), (30, "native"), (2, "910B4")])
def test_each_step_and_launch_has_its_lines_and_its_function(layers, platform):
    executor = planned(model, X, [W] * layers, platform=platform)
    plan = executor.plan
    assert isinstance(executor._prepared.outline, LinkedPlan) == (layers == 30)
    assert all(step.origin for step in plan.steps)
    assert WANTED.keys() <= {step.op for step in plan.steps}
    for step in (each for each in plan.steps if each.op in WANTED):
        assert (step.origin.operator, step.origin.function, lines(step)) == WANTED[step.op]
    products = [each for each in plan.launches if each.operations]
    assert [each.origin.operator for each in products] == ["matmul"] * layers
    assert {each.operations for each in products} == {2 * 16 * 128 * 128}
    assert executor.plan is plan is executor.rebind(x=X).plan


def test_functions_that_share_a_plan_keep_their_own_lines():
    first = aclnn.compose(lambda x: aclnn.exp(x) + x)
    second = aclnn.compose(lambda x: aclnn.exp(x).__add__(x))

    @aclnn.compose
    def either(x, early):
        if early:
            return aclnn.exp(x)  # early
        return aclnn.exp(x)  # late

    executors = planned(first, X), planned(second, X)
    assert executors[0]._prepared is executors[1]._prepared
    assert ["__add__" in lines(each.plan.steps[1])[0] for each in executors] == [False, True]
    assert not any(step.origin for step in executors[0]._prepared.plan.steps)
    found = [lines(planned(either, X, each).plan.steps[1])[0] for each in (True, False)]
    assert [each.rpartition(" ")[2] for each in found] == ["early", "late"]


def test_equal_code_in_two_files_keeps_each_file_and_shares_its_kernels(tmp_path):
    functions = []
    for name in ("one", "two"):
        (path := tmp_path / f"{name}.py").write_text("def f(x):\n    return x.sum(0) * x\n")
        functions.append(runpy.run_path(str(path))["f"])
    both = planned(aclnn.compose(lambda x: functions[1](functions[0](x))), X).plan
    found = [str(step.origin.lines[-1]) for step in both.steps if step.op == "Mul"]
    assert found == ["one.py:2", "two.py:2"]
    functions[1].__name__ = "g"  # so that it has a plan of its own
    first, second = (planned(aclnn.compose(each), X).plan.kernels for each in functions)
    modules = [[modules_of(x) for y in each for x in y.sections] for each in (first, second)]
    assert first[0] is not second[0] and modules[0] == modules[1]


def test_a_gradient_has_the_line_of_its_forward_call():
    plan = planned(aclnn.vjp(block), X, X, W, out=(X, W)).plan
    products = [step for step in plan.steps if step.op.startswith("MatMul")]
    assert [step.origin.name for step in products] == ["matmul", "matmul backward"]
    assert all(lines(step) == [ACTIVATES, "return x @ weight"] for step in products)
    outer = aclnn.compose(lambda x, weight: aclnn.vjp(block)(x, x, weight)[0])
    steps = planned(outer, X, W).plan.steps
    assert all("outer = " in lines(step)[0] for step in steps)


def test_an_argument_that_is_returned_as_it_came_is_a_copy():
    (launch,) = planned(aclnn.compose(lambda x: x), X).plan.launches
    assert str(launch.origin) == "copy in <lambda>"


def test_steps_that_arm_rewrites_keep_their_lines():
    plan = planned(block, X, W, platform="tosa_fp").plan
    assert {step.origin.operator for step in plan.steps} == {"matmul", "gelu", "add", "softmax"}
    assert {step.origin.operator for step in plan.steps if step.op == "ReduceSum"} == {"softmax"}


def test_json_has_the_origin_beside_the_fields_of_format_1():
    plan = planned(block, X, W).plan
    document = json.loads(plan.to_json())
    launch = document["launches"][0]
    step = document["steps"][launch["main_step"]]
    assert document["format"] == 1 and len(document["steps"]) == len(plan.steps)
    assert launch.keys() == {"steps", "bytes_moved", "reason", "main_step"}
    assert step.keys() == {"op", "inputs", "outputs", "attrs", "origin"}
    number = project.__code__.co_firstlineno + 1
    assert step["origin"]["lines"][-1] == {
        "file": __file__,
        "number": number,
        "function": "project",
    }


@pytest.mark.parametrize(
    ("kinds", "folds"),
    [
        ("abcd", []),
        ("aab", []),
        ("xababab", [Fold(1, 2, 7)]),
        ("aabaabaaby", [Fold(0, 3, 9)]),
        ("abcabcaby", [Fold(0, 3, 8)]),
        ("abcabcay", [Fold(0, 3, 6)]),
        ("ababxcdcd", [Fold(0, 2, 4), Fold(5, 2, 9)]),
    ],
)
def test_the_longest_runs_fold(kinds, folds):
    assert find_folds(kinds, [()] * len(kinds)) == folds


def test_repeated_layers_fold_and_steps_without_work_wait():
    plan = planned(model, X, [W] * 30).plan
    text, full = str(plan), plan.to_text(full=True)
    assert (
        re.search(r"^(29|30) x the \d launches below", text, re.MULTILINE)
        and "other numbers" not in text
    )
    assert text.count("= MatMul(") <= 2 and full.count("= MatMul(") == 30
    assert "Contiguous" not in text and "Reshape" not in text
    assert all(f"{step}  # {step.origin.source}" in full for step in plan.steps)

    assert_inert(root := parse(plan.to_html()))
    (fold,) = of_class(root, "fold")
    assert re.match(r"(29|30) \N{MULTIPLICATION SIGN}", text_of(fold))
    assert len(root.findall(".//article")) <= 5
    rows = of_class(root, "row")
    assert not {"Contiguous", "Reshape"} & {row.find("code/b").text for row in rows}
    assert "Reshape" in "".join(map(text_of, of_class(root, "hidden")))
    assert ACTIVATES in text_of(root) or CALLS_BLOCK in text_of(root)
    # What a repeat makes links to the row that stands for it.
    for row in rows:
        operands = re.findall(r"%[\d.]+", text_of(row.find("code")).partition(" = ")[2])
        assert [link.text for link in row.findall("code/a")] == operands
    assert len(parse(plan.to_html(full=True)).findall(".//article")) == len(plan.launches)


def swapping(x, weight, is_late):
    pair = x, x @ weight
    return pair[is_late] - pair[not is_late]


def swapping_launches(x, weight, is_late):
    pair = aclnn.softmax(x @ weight), aclnn.softmax(x @ weight.T)
    return pair[is_late] @ pair[not is_late]


def broadcasting(x, weight, is_late):
    return x @ weight + weight[0].reshape((-1, 1) if is_late else (1, -1))


@pytest.mark.parametrize(
    ("layer", "late"),
    [
        (swapping, W),
        (swapping_launches, W),
        (broadcasting, W),
        (lambda x, weight, _: x @ weight, aclnn.pack(W)),
        (lambda x, weight, _: x @ weight, TensorSpec((128, 128), "float32", (1, 128))),
    ],
)
def test_layers_that_only_look_alike_fold_apart(layer, late):
    @aclnn.compose
    def layers(x, weights):
        for n, weight in enumerate(weights):
            x = layer(x, weight, n >= 4)
        return x

    text = str(planned(layers, W, [W] * 4 + [late] * 4, out=W).plan)
    counts = list(map(int, re.findall(r"^(\d+) x the", text, re.MULTILINE)))
    assert len(counts) == 2 and max(counts) <= 5


def test_a_file_that_is_edited_and_run_again_is_quoted_afresh(tmp_path):
    for body in ("return -x", "return abs(x)"):
        (path := tmp_path / "edited.py").write_text(f"def f(x):\n    {body}\n")
        (launch,) = planned(aclnn.compose(runpy.run_path(str(path))["f"]), X).plan.launches
        assert lines(launch) == [body]
    path.unlink()
    assert lines(launch) == [""]


def test_a_launch_that_only_pads_for_a_convolution_says_so():
    @aclnn.compose
    def convolutions(x, first, second):
        x = aclnn.relu(aclnn.convolution(x, first))
        return aclnn.convolution(x, second, padding=1)

    x, *filters = (TensorSpec((32, 32, n, n), "float32") for n in (8, 1, 3))
    plan = planned(convolutions, x, *filters, out=x).plan
    products = [each.origin.lines[0].text for each in plan.launches if each.operations]
    assert ["first" in each for each in products] == [True, False]
    remark = f"only its operands for launch {len(plan.launches) - 1}"
    assert str(plan).count(remark) == text_of(parse(plan.to_html())).count(remark) == 1


def test_a_fold_says_that_its_numbers_differ():
    assert "with other numbers" in str(planned(model, X, [W] * 4, [0.5, 0.25, 2.0, 3.0]).plan)
    assert "with other numbers" not in str(planned(model, X, [W] * 4, [0.5] * 4).plan)


def test_hostile_names_paths_and_source_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "bandwidth", lambda device: 1e9)
    path = tmp_path / "<img src=x onerror=y>\"'&\x1b[2J.py"
    source = f"def f(x):\n    return aclnn.softmax(x[KEY].sum(0))  # {HOSTILE}\n"
    path.write_text(source, encoding="utf-8")
    function = runpy.run_path(str(path), {"aclnn": aclnn, "KEY": HOSTILE})["f"]
    function.__name__ = HOSTILE
    x, out = {HOSTILE: np.ones((4, 8), np.float32)}, np.empty(8, np.float32)
    executor = planned(aclnn.compose(function), x, out=out, fuse=False)
    for result in (executor.plan, aclnn.profile(executor, repeats=1)):
        assert_inert(root := parse(result.to_html()))
        assert root.find("body/h1").text == HOSTILE
        assert {each.text for each in of_class(root, "quote")} == {source.splitlines()[1].strip()}
        assert {text_of(each) for each in of_class(root, "place")} == {f"{path.name}:2"}
        assert "\x1b" not in str(result)
        (frame,) = parse(result._repr_html_())
        assert parse(frame.get("srcdoc")).find("body/h1").text == HOSTILE


@pytest.mark.parametrize("full", [None, 1, "yes", []])
def test_a_bad_full_is_refused(full):
    plan = planned(block, X, W).plan
    for form in (plan.to_text, plan.to_html):
        with pytest.raises(aclnn.AclnnError, match="`full` must be True or False"):
            form(full=full)
