"""Whatever is passed, the end is a result or a clear error: never another exception or a hang.

ACLNN_TEST_EFFORT=20 tries twenty times as many calls.
"""

import functools
import inspect
import numbers
import random
from operator import and_, floordiv, lshift, lt, matmul, mod

import numpy as np
import pytest
from typer.testing import CliRunner

import aclnn
from aclnn import TensorSpec
from aclnn.api.parameters import KINDS, Marker
from aclnn.api.variants import Variant, base_of
from aclnn.cli import app
from aclnn.errors import brief
from aclnn.platform.loading import BUILT_IN, built_in
from aclnn.pytorch.compiler.settings import read_options
from aclnn.selftest.cases import cases_of
from aclnn.selftest.table import TABLE
from tests.support.calling import place
from tests.support.junk import CONTAINERS, EDGES, EFFORT, JUNK, NUMBERS, TEXTS, Verdicts

X = np.ones((2, 4), np.float32)
CODES = aclnn.Quantized(np.ones((2, 4), np.int8), 0.1)
PROFILES = [*["native"] * 6, *BUILT_IN, "ethos_u55+host", "tosa_fp+host"]


def without_memory(value):
    if isinstance(value, list):
        return [without_memory(each) for each in value]
    return TensorSpec(value.shape, value.dtype) if isinstance(value, np.ndarray) else value


def bent(value, choice):
    """Mostly a near miss, which gets past the first checks."""
    if choice.random() < 0.4:
        return choice.choice(JUNK)
    if isinstance(value, TensorSpec):
        shape = bent(list(value.shape), choice)
        try:
            if choice.random() < 0.3:
                codes = TensorSpec(value.shape, choice.choice(["int8", "int16"]))
                return aclnn.Quantized(codes, 10 ** choice.uniform(-12, 12))
            return TensorSpec(shape, choice.choice([value.dtype] * 3 + ["i8", "bool", "f64"]))
        except aclnn.AclnnError:
            return value
    if isinstance(value, list | tuple) and value:
        index = choice.randrange(len(value))
        new = [bent(value[index], choice) for _ in range(choice.choice([0, 1, 1, 1, 2]))]
        return [*value[:index], *new, *value[index + 1 :]]
    return choice.choice(EDGES if type(value) is int else NUMBERS + CONTAINERS)


@functools.cache
def valid_calls(name):
    """Each with every input by name, and with `out` where the operator cannot infer it."""
    operator = aclnn.operators[name]
    declared = inspect.signature(operator.get_workspace_size).parameters
    defaults = {key: declared[key].default for key, _ in operator._inputs}
    return [
        defaults | {key: without_memory(value) for key, value in case.arguments().items()}
        for case in cases_of(TABLE[name], "quick")
    ]


def plan_of(name, call, platform):
    """With inferred outputs, a bent shape is not simply refused for disagreeing with `out`."""
    operator = aclnn.operators[name]
    outputs = [call.get(key, Marker.INFER) for key, _ in operator._outputs]
    return operator._plan_alone([call[key] for key, _ in operator._inputs], outputs, platform, None)


def shown(value):
    if isinstance(value, aclnn.Quantized):
        return f"{shown(value.values)}({value.scale})"
    return f"{value.dtype.short}{list(value.shape)}" if type(value) is TensorSpec else brief(value)


@pytest.mark.parametrize("name", TABLE)
def test_an_operator_with_some_arguments_bent(name):
    choice, verdicts = random.Random(name), Verdicts()
    # A refusal shows something only if the call was right before it was bent.
    for call in valid_calls(name):
        assert plan_of(name, call, "native").platform == "native"
    for turn in range(500 * EFFORT):
        if turn >= 50 * EFFORT and verdicts.accepted:
            break
        call, platform = dict(choice.choice(valid_calls(name))), choice.choice(PROFILES)
        for key in choice.choices(list(call), k=choice.choice([1, 1, 2, 3])):
            call[key] = bent(call[key], choice)
        label = f"{name} on {platform}: " + " ".join(f"{key}={shown(call[key])}" for key in call)
        plan = verdicts.attempt(label, plan_of, name, call, platform)
        if plan is not None:
            verdicts.attempt(label, plan.to_json)
            verdicts.attempt(label, plan.to_html if choice.random() < 0.2 else plan.__str__)
    verdicts.check()
    assert verdicts.accepted, "no near miss got past the checks, to the planner"


def executor():
    return aclnn.glu.get_workspace_size(X, -1, X[:, :2].copy(), fuse=False)[1]


def enter(context):
    with context:
        pass


@aclnn.compose
def twice(x, anything=None):
    return aclnn.add(x, x)


def inside(function):
    return lambda junk: aclnn.compose(lambda x: function(x, junk))(X)


def assigning(function):
    return lambda junk: aclnn.compose(lambda x: function(x, junk))(X.copy())


def copied(junk):
    return junk.copy() if type(junk) is np.ndarray else junk


def rebind_weight(junk):
    _, bound = aclnn.matmul.get_workspace_size(X, aclnn.pack(X.T), np.empty((2, 2), np.float32))
    return bound.rebind(other=junk)


def simulate_no_chip(junk):
    """No junk names a chip, so this process gets no device."""
    aclnn.simulate_npu(junk)
    raise AssertionError("it was accepted")


ENTRANCES = {
    "TensorSpec shape": lambda junk: TensorSpec(junk, "float32"),
    "TensorSpec dtype": lambda junk: TensorSpec(2, junk),
    "TensorSpec strides": lambda junk: TensorSpec(2, "float32", junk),
    "TensorSpec device": lambda junk: TensorSpec(2, "float32", None, junk),
    "use_platform": lambda junk: enter(aclnn.use_platform(junk)),
    "empty_workspace": aclnn.empty_workspace,
    "input": aclnn.neg,
    "number": lambda junk: aclnn.mul(X, junk),
    "text": lambda junk: aclnn.gelu(X, junk),
    "dtype": lambda junk: aclnn.cast(X, junk),
    "out": lambda junk: aclnn.neg(X, out=junk),
    "several outs": lambda junk: aclnn.rms_norm(X, X[0], out=junk),
    "a list of outs": lambda junk: aclnn.split_with_size(X, [1, 1], out=junk),
    "stream": lambda junk: aclnn.neg(X, stream=junk),
    "platform": lambda junk: aclnn.neg(X, platform=junk),
    "fuse": lambda junk: aclnn.neg(X, fuse=junk),
    "run workspace": lambda junk: aclnn.glu.run(junk, executor()),
    "run executor": lambda junk: aclnn.glu.run(None, junk),
    "run stream": lambda junk: aclnn.glu.run(bytearray(999), executor(), junk),
    "rebind": lambda junk: executor().rebind(input=junk),
    "to_html": lambda junk: executor().plan.to_html(junk),
    "profile executor": aclnn.profile,
    "profile workspace": lambda junk: aclnn.profile(executor(), junk, repeats=1),
    "profile stream": lambda junk: aclnn.profile(executor(), None, junk, repeats=1),
    "profile repeats": lambda junk: aclnn.profile(executor(), repeats=junk),
    "compose": aclnn.compose,
    "composed argument": lambda junk: twice(X, junk),
    "composed out": lambda junk: twice(X, out=junk),
    "composed result": inside(lambda x, junk: junk),
    "composed index": inside(lambda x, junk: x[junk]),
    "composed slice": inside(lambda x, junk: x[junk:, ::junk]),
    "composed operand": inside(lambda x, junk: x + junk),
    "composed power": inside(lambda x, junk: x**junk),
    "Quantized values": lambda junk: aclnn.Quantized(junk, 0.1),
    "Quantized scale": lambda junk: aclnn.Quantized(CODES.values, junk),
    "Quantized zero_point": lambda junk: aclnn.Quantized(CODES.values, 0.1, junk),
    "Quantized operand": lambda junk: aclnn.mul(CODES, junk),
    "dequantize out": lambda junk: CODES.dequantize(out=junk),
    "quantize x": lambda junk: aclnn.quantize(junk),
    "quantize dtype": lambda junk: aclnn.quantize(X, junk),
    "quantize scale": lambda junk: aclnn.quantize(X, scale=junk),
    "quantize zero_point": lambda junk: aclnn.quantize(X, scale=1, zero_point=junk),
    "calibrate operator": lambda junk: aclnn.calibrate(junk, [(X,)]),
    "calibrate samples": lambda junk: aclnn.calibrate(twice, junk),
    "calibrate sample": lambda junk: aclnn.calibrate(twice, [(X,), junk]),
    "calibrate dtype": lambda junk: aclnn.calibrate(twice, [(X,)], dtype=junk),
    "calibrate platform": lambda junk: aclnn.calibrate(twice, [(X,)], platform=junk),
    "vjp operator": lambda junk: aclnn.vjp(junk),
    "vjp stop_gradients": lambda junk: aclnn.vjp(aclnn.cat, junk)(X, [X]),
    "vjp cotangent": lambda junk: aclnn.vjp(aclnn.rms_norm)(junk, X, X[0]),
    "vjp out": lambda junk: aclnn.vjp(aclnn.mul)(X, X, X, out=junk),
    "pack tensor": aclnn.pack,
    "pack filters": lambda junk: aclnn.pack(junk, "convolution"),
    "pack kind": lambda junk: aclnn.pack(X, junk),
    "beside a packed weight": lambda junk: aclnn.matmul(junk, aclnn.pack(X.T)),
    "packed out": lambda junk: aclnn.matmul(X, aclnn.pack(X.T), out=junk),
    "rebind a packed weight": rebind_weight,
    "synchronize": aclnn.synchronize,
    "simulate_npu": simulate_no_chip,
    "compile options": read_options,
    "compile mode": lambda junk: read_options({}, junk),
    **{
        f"compile option {key}": lambda junk, key=key: read_options({key: junk})
        for key in ("platform", "fuse", "everything", "freeze")
    },
    "assigned value": assigning(lambda x, junk: x.__setitem__(0, junk)),
    "assigned index": assigning(lambda x, junk: x.__setitem__(junk, 1)),
    "assigned slice": assigning(lambda x, junk: x.__setitem__(slice(junk, None, junk), x[0, 0])),
    "written in place": lambda junk: aclnn.inplace_neg(copied(junk)),
    **{
        f"composed {name}": inside(lambda x, junk, name=name: getattr(x, name)(junk))
        for name in ("reshape", "permute", "transpose", "sum", "mean", "to")
    },
    **{
        f"composed {each.__name__}": inside(each)
        for each in (matmul, floordiv, mod, lshift, and_, lt)
    },
    "composed dict": lambda junk: twice(X, {"key": junk, 1: [junk]}),
    "lengths": lambda junk: aclnn.incre_flash_attention(
        *[X[None, :, None]] * 3, actual_seq_kvlen=junk
    ),
}


@pytest.mark.parametrize("name", ENTRANCES)
def test_junk_at_every_other_entrance(name):
    verdicts = Verdicts()
    for junk in JUNK:
        verdicts.attempt(f"{name} = {brief(junk)[:60]}", ENTRANCES[name], junk)
    verdicts.check()
    assert (X == 1).all()


def test_a_packed_weight_is_no_other_argument():
    weight, verdicts = aclnn.pack(X), Verdicts()
    for name, entrance in ENTRANCES.items():
        verdicts.attempt(name, entrance, weight)
    for name in TABLE:
        call = valid_calls(name)[0]
        for key, kind in aclnn.operators[name]._kinds.items():
            plan = verdicts.attempt(f"{name} {key}", plan_of, name, call | {key: weight}, "native")
            assert plan is None or KINDS[kind].packed, (name, key)
    verdicts.check()


def test_junk_as_a_stream_on_cuda(cuda):
    x, verdicts = place(X, cuda).tensor, Verdicts()
    # Any other integer could be a stream's address, and only the caller can know.
    for junk in (each for each in JUNK if not isinstance(each, numbers.Integral) or not each > 99):
        verdicts.attempt(brief(junk), aclnn.synchronize, junk)
        verdicts.attempt(brief(junk), aclnn.abs, x, out=x, stream=junk)
    verdicts.check()


def test_only_pack_makes_a_packed_weight():
    with pytest.raises(aclnn.AclnnError, match="is made by"):
        aclnn.Packed(X)


def test_the_twins_and_old_versions_of_operators():
    """Each gets its base's call, under the names that they share, with one argument bent."""
    choice, verdicts = random.Random(0), Verdicts()
    names = {each: name for name, each in aclnn.operators.items() if isinstance(each, Variant)}
    for operator, name in names.items():
        keys = [key for key, _ in operator._inputs]
        for _ in range(4 * EFFORT):
            given = choice.choice(valid_calls(base_of(operator).name))
            call = {key: given.get(key) for key in keys}
            call |= {key: bent(call[key], choice) for key in choice.sample(keys, 1)}
            label = f"{name}: " + " ".join(f"{key}={shown(call[key])}" for key in call)
            verdicts.attempt(label, plan_of, name, call, choice.choice(PROFILES))
    verdicts.check()
    assert verdicts.accepted


@pytest.mark.parametrize("function", ["check", "explain"])
def test_junk_around_a_pytorch_model(function):
    torch = pytest.importorskip("torch")
    good, verdicts = {"model": lambda *_, **__: None, "args": (torch.ones(2),)}, Verdicts()
    call, choice = getattr(aclnn, function), random.Random(function)
    call(**good)  # its imports take longer than a call may
    for name in inspect.signature(call).parameters:
        for junk in choice.sample(JUNK, min(len(JUNK), 25 * EFFORT)):
            # What the model, or PyTorch while compiling it, raises passes through.
            if not (name == "model" and callable(junk)) and (function, name) != ("explain", "args"):
                verdicts.attempt(f"{name} = {brief(junk)[:60]}", call, **{**good, name: junk})
    for junk in JUNK if function == "check" else ():
        verdicts.attempt(brief(junk), lambda junk=junk: enter(aclnn.enforce_platform(junk)))
    verdicts.check()


WORDS = [
    *(each for each in TEXTS if type(each) is str and "\0" not in each),  # no argv has a NUL
    *map(str, EDGES),
    *("f32[2,4]", "f16[4]", "i8[]", "f32[2,4][1,2]", "f32[-1]", "f32[2][1,2]", "f32[1e3]", "q[2]"),
    *("f32[f32[2]]", "f32[2][2][2]", "f32[9999999999,9999999999]", "[f32[2],f32[2]]", "[1,2]"),
    *("i8[2,4](0.1,3)", "i8[2](0)", "i8[2]()", "f32[2](1)", "i8[2](1,2,3)", "i8[2](x=1)", "f(1)"),
    *("out=f32[2,4]", "dim=", "=1", "x=1", "dim=0", "-", "--", "-x", "--x", "nan", "-inf", "1j"),
    *("[" * 300, "-" * 5000 + "1", "9" * 5000, "0x" + "f" * 5000, "(" * 3000, "a{99999999999}"),
    *("b'x'", "...", "f32[...]", "f32[1:2]", "[[2]]", "(?<=a*)", "910B4", "cuda", "neg"),
]
COMMANDS = {
    "plan": ["--platform", "--device", "--beside", "--html", "--tosa", "--json", "--source"],
    "ops": ["--platform", "--json"],
    "selftest": ["--op", "--dtype", "--layout", "--match", "--device", "--platform", "--fuse"],
    "info": ["--json"],
    "run": ["--platform", "--json", "--html"],
    "check": ["--platform", "--html", "--dtype", "--batch", "--tokens", "--attention", "--json"],
}
MODEL = """
import torch
def build():
    return torch.nn.ReLU(), (torch.ones(2),)
"""


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("command", COMMANDS)
def test_any_command_line_ends_without_a_traceback(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if command == "check":
        pytest.importorskip("torch")
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "one_relu.py").write_text(MODEL)
    choice, codes = random.Random(command), set()
    for _ in range((100 if command == "plan" else 25) * EFFORT):
        line = [command]
        if command == "plan":
            line += [choice.choice([*TABLE]), "f32[2,4]"]
        if command == "check":  # any other word would be looked up as a model's name
            line.append("one_relu:build")
        if command == "run":  # no word names a file, so this process gets no device
            line += ["--platform", choice.choice(["910b", *WORDS])]
        if command == "selftest":  # so that a line which happens to be right is quick
            line += ["--op", "neg", "--dtype", "f32", "--layout", "dense"]
        for _ in range(choice.randint(1, 3)):
            line += [choice.choice(COMMANDS[command])] * (choice.random() < 0.5)
            line.append(choice.choice(WORDS))
        result = CliRunner().invoke(app, line)
        assert isinstance(result.exception, SystemExit | None), brief(line)
        assert result.exit_code in (0, 1, 2) and result.output, brief(line)
        codes.add(result.exit_code)
    assert 2 in codes


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_folder_whose_name_is_too_long_for_the_system(command):
    line = [command, "--platform", "910b", "--html", f"{'x' * 5000}/page.html", "model.py"]
    result = CliRunner().invoke(app, line)
    assert result.exit_code == 2 and "--html" in result.output


TOML_VALUES = [
    *("0", "1", "-1", "17", "1099511627776", "9" * 5000, "0x" + "f" * 5000, "0.5", "nan", "true"),
    *('""', '"x"', '"\\u0000"', '"own.toml"', '"\\u0000.toml"', '"~nobody/x.toml"', '"native"'),
    *("[]", "[1]", "[[]]", '["bool"]', '["x"]', "[{}]", "{}", "{ a = 1 }", "false", "1979-05-27"),
    *("[" * 3000, '"' + "x" * 5000 + '"', "[0x" + "f" * 5000 + "]"),
]


def test_a_profile_file_with_any_value_under_any_key(tmp_path):
    """Each file changes a few rules of one operator, which is then planned."""
    choice, verdicts, path = random.Random(0), Verdicts(), tmp_path / "own.toml"
    general = "format name description extends fuse chips max_rank refused_dtypes rounds_once"
    rules = "dtypes available product_table note min_rank max_rank exempt_dtypes"
    for _ in range(300 * EFFORT):
        name = choice.choice([*TABLE])
        keys = [*general.split(), "operators", f"operators.{name}", '"a\\nb"']
        own = [*rules.split(), *[*built_in("native").operators[name]] * 3]
        keys = choice.choice([keys, *[[f"operators.{name}.{key}" for key in own]] * 3])
        values = choice.choice([TOML_VALUES, ["0", "1", "true", "false", '"x"', '["f32"]']])
        lines = {"extends": f'"{choice.choice(PROFILES)}"'}
        lines |= {key: choice.choice(values) for key in choice.sample(keys, choice.randint(1, 2))}
        text = "\n".join(f"{key} = {value}" for key, value in lines.items())
        content = bytearray(text.encode())
        if choice.random() < 0.1:
            content[choice.randrange(len(content))] = choice.randrange(256)
        path.write_bytes(content)
        verdicts.attempt(brief(text), plan_of, name, choice.choice(valid_calls(name)), path)
    verdicts.check()
    assert verdicts.accepted
