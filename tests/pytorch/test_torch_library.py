"""The one-call form inside torch.compile."""

import itertools
import random
import sys
import types

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

import aclnn
from aclnn.api.bridge.library import dispatch
from aclnn.platform.loading import built_in
from tests.pytorch.test_autograd import CASES, eager_gate, gate, leaves
from tests.support.programs import run


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def with_gradients(function, inputs):
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    return results, torch.autograd.grad(sum(each.sin().sum() for each in results), inputs)


@pytest.mark.parametrize("backend", ["aot_eager", "aclnn"])
@pytest.mark.parametrize("name", CASES)
def test_no_graph_break(name, backend):
    function, shapes = CASES[name]
    compiled = torch.compile(lambda *xs: function(*xs), backend=backend, fullgraph=True)
    inputs = leaves(*shapes)
    torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(function, inputs))


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    code = """
import aclnn, torch
compiled = torch.compile(lambda x: aclnn.neg(x) + 1, backend="eager", fullgraph=True)
print(compiled(torch.ones(2)).tolist())
"""
    assert run(code) == "[0.0, 0.0]"


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aclnn.call.default:
            self.arguments.append(args)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        (aclnn.glu, lambda: (*leaves((3, 4)), -1)),
        (aclnn.layer_norm, lambda: (*leaves((3, 4)), (4,), *leaves((4,)), None, 1e-5)),
        (aclnn.split_with_size, lambda: (*leaves((3, 4)), [1, 3], 1)),
        (gate, lambda: leaves((3, 4), (4,))),
    ],
)
def test_opcheck(operator, arguments):
    with Calls() as calls:
        dispatch(operator, built_in("native"), arguments(), None)
    (given,) = calls.arguments
    assert set(torch.library.opcheck(torch.ops.aclnn.call, given).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "aclnn"])
def test_new_sizes_reuse_the_graph(backend):
    def function(x, gamma):
        return aclnn.reshape(aclnn.glu(gate(x, gamma)), (-1, x.shape[1])) + 1

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(3, 5, 8), (4, 7, 8), (2, 9, 16)]:
        inputs = leaves(shape, shape[-1:])
        expected = with_gradients(
            lambda x, gamma: torch.nn.functional.glu(eager_gate(x, gamma)).view(-1, x.shape[1]) + 1,
            inputs,
        )
        torch.testing.assert_close(with_gradients(compiled, inputs), expected)
    assert counter.frame_count == 1


def test_a_size_that_is_not_proportional_is_compiled_again():
    head = aclnn.compose(lambda x: x[:6] * 2)

    def function(x):
        pooled = aclnn.max_pool2d(x[None, None], 3, 2)
        return pooled.view(pooled.shape[2], -1), head(x).view(-1)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (4, 5, 9):
        x = torch.randn(length, 7)
        expected = torch.max_pool2d(x[None], 3, 2)[0], 2 * x[:6].flatten()
        torch.testing.assert_close(compiled(x), expected)


@pytest.mark.parametrize("backend", ["aot_eager", "aclnn"])
def test_compiled_code_follows_the_ambient_profile(backend):
    x, grad = (each.detach() for each in leaves((16, 64), (16, 32), dtype=torch.bfloat16))
    compiled = torch.compile(lambda *xs: aclnn.glu_backward(*xs), backend=backend, fullgraph=True)
    expected = {each: aclnn.glu_backward(grad, x, platform=each) for each in ("native", "910B")}
    assert not torch.equal(*expected.values())
    for platform in ("native", "910B", "native"):
        with aclnn.use_platform(platform):
            assert torch.equal(compiled(grad, x), expected[platform])


def test_a_call_fuses_with_the_ops_around_it():
    report = aclnn.explain(
        lambda x, gamma: gate(x + 1, gamma).sin(), leaves((3, 4), (4,)), backward=True
    )
    assert len(report.regions) == 2 and not report.fallbacks


def test_outputs_and_arrays_break_the_graph_and_still_work():
    def function(x, out, array):
        aclnn.neg(x + 1, out=out)
        return out * 2, aclnn.neg(array)

    doubled, array = torch.compile(function, backend="aclnn")(
        torch.ones(2), torch.zeros(2), np.ones(2)
    )
    assert doubled.tolist() == [-4, -4]
    assert type(array) is np.ndarray and array.tolist() == [-1, -1]


BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager", "aclnn"])
FACTOR = 1


@BACKENDS
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_call_sees_what_a_composed_function_reads_now(backend, dynamic):
    config = types.SimpleNamespace(factor=2)
    scaled = aclnn.compose(lambda x: x * config.factor)
    compiled = torch.compile(
        lambda x: scaled(x) + 0, backend=backend, fullgraph=True, dynamic=dynamic
    )
    x = y = torch.ones(3, requires_grad=True)
    for config.factor in (2, 3, 5):
        y = compiled(y)
    config.factor = 7
    y.sum().backward()
    assert y.tolist() == x.grad.tolist() == [30, 30, 30]


@pytest.mark.parametrize("place", ["attribute", "item", "cell", "global", "module"])
def test_it_sees_what_the_compiled_function_has_just_assigned(place, monkeypatch):
    config, table, cell = types.SimpleNamespace(inner=torch.nn.Dropout(1)), {"factor": 1}, 1
    module = sys.modules[__name__]
    monkeypatch.setattr(module, "FACTOR", 1)

    def factor():
        return config.inner.p * table["factor"] * cell * FACTOR

    scaled = aclnn.compose(lambda x: x * factor())

    def function(x):
        nonlocal cell
        global FACTOR
        for value in (2, 3):
            if place == "attribute":
                config.inner.p = value
            elif place == "item":
                table["factor"] = value
            elif place == "cell":
                cell = value
            elif place == "global":
                FACTOR = value
            else:
                module.FACTOR = value
            x = scaled(x + 0)
        return x

    compiled = torch.compile(function, backend="aclnn")
    assert [compiled(torch.ones(1)).item() for _ in range(2)] == [6, 6]


@pytest.mark.parametrize("holder", [np.array, torch.tensor])
@pytest.mark.parametrize("read", [lambda each: each.item(), lambda each: each.tolist()[0]])
def test_it_sees_the_data_that_the_compiled_function_has_just_written(holder, read):
    step = holder([2.0])
    scaled = aclnn.compose(lambda x: x * read(step))

    def function(x):
        step[0] += 1
        return scaled(x) + 0

    compiled = torch.compile(function, backend="aclnn")
    assert [compiled(torch.ones(1)).item() for _ in range(3)] == [3, 4, 5]


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_sees_the_modes_at_its_place_in_the_compiled_function(dynamic):
    weight = torch.ones(7)

    @aclnn.compose
    def scaled(x):
        factor = weight.shape[0] if torch.is_grad_enabled() else 2
        return x * factor * (3 if torch.is_autocast_enabled("cpu") else 1)

    def function(x):
        with torch.no_grad(), torch.autocast("cpu"):
            inside = scaled(x)
        return inside, scaled(x)

    compiled = torch.compile(function, backend="aclnn", fullgraph=True, dynamic=dynamic)
    for _ in range(2):
        assert [each.tolist() for each in compiled(torch.ones(2))] == [[6, 6], [7, 7]]
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("effect", ["python", "numpy", "torch", "counter"])
def test_a_function_with_effects_runs_once_in_each_call(effect):
    state = types.SimpleNamespace()

    def counting(x):
        state.calls += 1
        return x * (state.calls // 4)

    functions = {
        "python": lambda x: x * (2 if random.random() < 0.5 else 1),
        "numpy": lambda x: x * (2 if state.generator.random() < 0.5 else 1),
        "torch": lambda x: x * (2 if torch.rand(()) < 0.5 else 1),
        "counter": counting,
    }
    scaled = aclnn.compose(functions[effect])

    def results(function):
        random.seed(0)
        torch.manual_seed(0)
        vars(state).update({"generator": np.random.default_rng(0)} if effect == "numpy" else {})
        state.calls = 0
        return [function(torch.ones(1)).item() for _ in range(12)]

    assert results(torch.compile(lambda x: scaled(x) + 0, backend="aclnn")) == results(scaled)


@pytest.mark.parametrize("operator", [aclnn.exp, aclnn.compose(lambda x: aclnn.exp(x))])
def test_a_refusal_is_the_same_error_as_in_eager_mode(operator):
    compiled = torch.compile(lambda x: operator(x + x), backend="aot_eager")
    with aclnn.use_platform("310P3"), pytest.raises(aclnn.AclnnError, match="bfloat16"):
        compiled(torch.ones(2, dtype=torch.bfloat16))


def test_an_assignment_that_it_cannot_read_breaks_no_graph():
    log, counter = [], torch.nn.Dropout(0)

    def function(x, gamma):
        log.append(1)
        counter.p += 1
        return gate(x, gamma)

    inputs = leaves((3, 4), (4,))
    result = torch.compile(function, backend="aot_eager", fullgraph=True)(*inputs)
    torch.testing.assert_close(result, eager_gate(*inputs))


@BACKENDS
def test_a_function_that_differs_in_each_run_is_left_out_of_the_graph(backend):
    factors = itertools.count(1)
    scaled = aclnn.compose(lambda x: x * next(factors))
    compiled = torch.compile(lambda x: scaled(x) + 0, backend=backend)
    x = torch.ones(1, requires_grad=True)
    results = [compiled(x) for _ in range(3)]
    assert results[0] < results[1] < results[2]
    assert [torch.autograd.grad(each, x)[0] for each in results] == results


@pytest.mark.parametrize("backend", ["aot_eager", "aclnn"])
def test_a_value_that_only_another_size_reads_is_not_stale(backend):
    factors = {7: 2}
    scaled = aclnn.compose(lambda x: x * factors.get(len(x), 1))
    compiled = torch.compile(lambda x: scaled(x) + 0, backend=backend, dynamic=True)
    for needs_gradient in (False, True):
        factors[7] = 2
        short, long = (torch.ones(each, requires_grad=needs_gradient) for each in (3, 7))
        assert (compiled(short)[0], compiled(long)[0]) == (1, 2)
        factors[7] = 5
        if needs_gradient:
            with pytest.raises(aclnn.AclnnError, match="at some sizes only"):
                compiled(long)
        assert compiled(long)[0] == 5


def test_a_profile_file_may_be_named_by_its_path(tmp_path):
    (path := tmp_path / "board.toml").write_text('extends = "ascend910b"')
    x, grad = (each.detach() for each in leaves((16, 64), (16, 32), dtype=torch.bfloat16))
    compiled = torch.compile(
        lambda *xs: aclnn.glu_backward(*xs, platform=path), backend="eager", fullgraph=True
    )
    assert torch.equal(compiled(grad, x), aclnn.glu_backward(grad, x, platform="910B"))


def test_on_an_untested_torch_a_call_runs_outside_the_graph():
    code = """
import sys, aclnn, torch
torch.__version__ = "9.0.0"
compiled = torch.compile(lambda x: aclnn.neg(x) + 1, backend="eager")
print(compiled(torch.ones(2)).tolist(), "aclnn.api.bridge.library" in sys.modules)
"""
    assert run(code) == "[0.0, 0.0] False"
