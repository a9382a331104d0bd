"""`aclnn.compose`: a function of operators as one operator."""

import threading

import numpy as np
import pytest
import torch

import aclnn
from aclnn import TensorSpec
from aclnn.selftest.families import activations, gates, norms
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run


@aclnn.compose
def gate(x, gamma):
    """A norm and a gate."""
    y, _ = aclnn.rms_norm(x, gamma)
    return aclnn.swiglu(y) * 2


def refused(pattern, status=161002):
    return pytest.raises(aclnn.AclnnError, match=rf"{status}.*{pattern}")


def test_both_phases_and_the_one_call_form_agree(device):
    x, gamma = noise((5, 134)), noise(134, seed=1)
    expected = 2 * gates.swiglu(norms.rms_norm(wide(x), wide(gamma))[0])
    tensors = [place(each, device) for each in (x, gamma, noise((5, 67)))]
    size, executor = gate.get_workspace_size(
        tensors[0].tensor, gamma=tensors[1].tensor, out=tensors[2].tensor
    )
    assert size == executor.plan.workspace_size and executor.plan.operator == "gate"
    assert {"RmsNorm", "SwiGlu"} <= {step.op for step in executor.plan.steps}
    gate.run(aclnn.empty_workspace(executor), executor)
    assert_near(read(tensors[2]), expected, 1e-5)
    assert_same_bits(run(gate, device, x, gamma), read(tensors[2]))


def test_it_keeps_the_functions_name_and_documentation():
    assert (gate.__name__, gate.__doc__) == ("gate", "A norm and a gate.")
    assert isinstance(gate, aclnn.Operator)


def test_results_are_torch_tensors_if_any_input_is_one():
    x, gamma = noise((2, 8)), noise(8)
    assert type(gate(x, gamma)) is np.ndarray
    assert torch.equal(gate(x, torch.from_numpy(gamma)), torch.from_numpy(gate(x, gamma)))


def test_an_executor_is_rebound_by_the_functions_parameter_names():
    specs = TensorSpec((2, 8), "f32"), TensorSpec((8,), "f32")
    _, executor = gate.get_workspace_size(*specs, out=TensorSpec((2, 4), "f32"))
    x, gamma, out = noise((2, 8)), noise(8), noise((2, 4))
    executor = executor.rebind(x=x, gamma=gamma, out=out)
    gate.run(aclnn.empty_workspace(executor), executor)
    assert_same_bits(out, gate(x, gamma))
    with refused("`executor`"):
        aclnn.compose(lambda x: x).run(None, executor)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("platform", ["native", "910b"])
def test_each_operator_inside_still_rounds(dtype, platform, device):
    def formula(call, x, bias, y):
        return call(aclnn.sub, call(aclnn.mul, call(aclnn.gelu, call(aclnn.add, x, bias)), y), x)

    tensors = noise((9, 67), dtype), noise(67, dtype, seed=1), noise((9, 67), dtype, seed=2)
    composed = aclnn.compose(lambda *tensors: formula(lambda op, *args: op(*args), *tensors))
    one_by_one = formula(lambda op, *args: run(op, device, *args, platform=platform), *tensors)
    for fuse in (True, False):
        assert_same_bits(run(composed, device, *tensors, platform=platform, fuse=fuse), one_by_one)


def test_python_operators_with_a_number_on_either_side(device):
    def formulas(x, y):
        return x + y, 1 + x, x - y, 1 - x, x * y, 3 * x, x / y, 3 / x, x**y, x**2, 2**x, -x, x < y

    x, y = np.abs(noise((3, 19))) + 0.5, noise(19, seed=1)
    for ours, expected in zip(run(aclnn.compose(formulas), device, x, y), formulas(x, y)):
        assert ours.dtype == expected.dtype
        assert_near(ours, wide(expected))


@pytest.mark.parametrize(
    "index",
    [
        np.s_[1],
        np.s_[-1, 2, 3],
        np.s_[..., 1:5],
        np.s_[:, ::2, 1::3],
        np.s_[::-1, ..., 5:0:-2],
        np.s_[None, :, None, -2],
        np.s_[:, 4:2],
        np.s_[-99:99],
        np.s_[()],
    ],
    ids=str,
)
def test_slicing_is_numpys(index, device):
    x = noise((3, 5, 7))
    assert_same_bits(run(aclnn.compose(lambda x: x[index]), device, x), np.asarray(x[index]))


@pytest.mark.parametrize(
    "index", [3, -4, (0, 0, 0), (..., ...), 0.5, [0, 1], np.s_[::0], True], ids=str
)
def test_a_bad_index_is_refused(index):
    with refused("`index`"):
        aclnn.compose(lambda x: x[index])(noise((3, 5)))


def test_the_function_sees_shapes_and_dtypes_in_each_call():
    seen = []

    @aclnn.compose
    def observed(x):
        seen.append((x.shape, x.dtype))
        return aclnn.cast(x[: x.shape[0] // 2], x.dtype)

    for x in (noise(4), noise(4, seed=1), noise(6), noise(4, "float16")):
        assert_same_bits(observed(x), x[: len(x) // 2])
    assert seen == [((4,), "float32"), ((4,), "float32"), ((6,), "float32"), ((4,), "float16")]


def test_numbers_that_compare_equal_get_plans_of_their_own():
    scaled, x = aclnn.compose(lambda x, factor=2: x * factor), array([True], "bool")
    results = [scaled(x, factor) for factor in (1, 1.0, True, 0.0, -0.0)]
    assert [each.dtype.name for each in results[:3]] == ["int64", "float32", "bool"]
    assert [bool(np.signbit(each[0])) for each in results[3:]] == [False, True]
    assert scaled(x) == 2


def test_lists_options_and_several_results(device):
    @aclnn.compose
    def pieces(tensors, sizes, bias=None, *, form="none"):
        joined = aclnn.cat(tensors)
        return aclnn.split_with_size(joined, sizes), bias, aclnn.gelu(joined, form)

    x, y = noise(3), noise(4, seed=1)
    (first, second), nothing, activated = run(pieces, device, [x, y], (5, 2), form="tanh")
    assert_same_bits(np.concatenate([first, second]), np.concatenate([x, y]))
    assert (len(first), nothing) == (5, None)
    assert_near(activated, activations.gelu(wide(np.concatenate([x, y])), "tanh"), 1e-5)


@pytest.mark.parametrize("fuse", [True, False])
def test_an_argument_or_a_repeated_result_is_copied(fuse, device):
    @aclnn.compose
    def repeats(x, unused):
        doubled = x * 2
        return x, doubled, doubled

    x = noise(9)
    results = run(repeats, device, x, x, fuse=fuse)
    assert_same_bits(np.stack(results), np.stack([x, 2 * x, 2 * x]))
    assert not np.shares_memory(results[0], x) and not np.shares_memory(*results[1:])


@pytest.mark.parametrize("fuse", [True, False])
def test_two_tensors_can_swap_in_place(fuse, device):
    first, second = place(noise(99), device), place(noise(99, seed=1), device)
    tensors = first.tensor, second.tensor
    aclnn.compose(lambda x, y: (y, x))(*tensors, out=tensors, fuse=fuse)
    assert_same_bits(
        np.stack([read(first), read(second)]), np.stack([second.initial, first.initial])
    )


def test_composed_operators_nest_into_one_plan():
    outer = aclnn.compose(lambda x, gamma: gate(x, gamma) + gate(-x, gamma))
    x, gamma = noise((2, 8)), noise(8)
    _, executor = outer.get_workspace_size(x, gamma, out=noise((2, 4)))
    assert [step.op for step in executor.plan.steps].count("RmsNorm") == 2
    assert_near(outer(x, gamma), gate(x, gamma) + gate(-x, gamma), 1e-5)


def test_the_profile_reaches_the_operators_inside():
    x, gamma = noise((2, 64), "float16"), noise(64, "float16")
    with pytest.raises(aclnn.AclnnError, match=r"aclnnSwiGlu failed with 161002.* on ascend910:"):
        gate(x, gamma, platform="910A")
    with aclnn.use_platform("310P3"):
        twice = aclnn.compose(lambda x: aclnn.exp(aclnn.exp(x)))
        plan = twice.get_workspace_size(x, out=x.copy())[1].plan
    assert (plan.platform, plan.fuse, len(plan.notes)) == ("ascend310p", False, 1)


@pytest.mark.parametrize("captured", [noise(3), torch.ones(3), TensorSpec([3], "f32")], ids=type)
def test_a_captured_tensor_is_refused(captured):
    for function in (
        lambda x: x + captured,
        lambda x: aclnn.cat([x, captured]),
        lambda x: aclnn.exp(captured) * x,
        lambda x: (x, captured),
    ):
        with refused("captured"):
            aclnn.compose(function)(noise(3))


def test_a_tensor_that_escaped_from_a_function_is_refused():
    escaped = []
    aclnn.compose(lambda x: escaped.append(x) or x)(noise(3))
    with refused("captured"):
        aclnn.compose(lambda x: x + escaped[0])(noise(3))
    with refused("`input`"):
        aclnn.exp(escaped[0])


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda x: None, "must return a tensor"),
        (lambda x: 3, "must return a tensor"),
        (lambda x: x if x[0] > 0 else -x, "data"),
        (lambda x: aclnn.exp(x, out=x), "`out`"),
        (lambda x: aclnn.exp(x, platform="910b"), "`platform`"),
        (lambda x, out: x, "`out`"),
        (3, "`function`"),
    ],
)
def test_what_is_no_pure_function_of_tensors_is_refused(function, pattern):
    with refused(pattern):
        aclnn.compose(function)(noise(3))


def test_out_must_match_the_results():
    pair, x = aclnn.compose(lambda x: (x + 1, x[1:])), noise(3)
    first = np.zeros(3, np.float32)
    for out in (
        first,
        (first,),
        (first, noise(3)),
        (first, noise(2, "float16")),
        (first, first[1:]),
    ):
        with refused("`out"):
            pair(x, out=out)
    assert not first.any()
    for out in (None, (first, None)):
        with refused("`out", 161001):
            pair.get_workspace_size(x, out=out)


def test_an_exception_in_the_function_passes_through_and_ends_the_trace():
    with pytest.raises(ZeroDivisionError):
        aclnn.compose(lambda x: x * (1 / 0))(noise(3))
    assert aclnn.neg(array([1])).tolist() == [-1]


def test_a_trace_belongs_to_its_own_thread():
    results = []

    @aclnn.compose
    def waits(x):
        worker = threading.Thread(target=lambda: results.append(aclnn.neg(array([1]))))
        worker.start()
        worker.join()
        return -x

    assert waits(array([2])).tolist() == [-2] and results[0].tolist() == [-1]


@aclnn.compose
def chain(x, length):
    for _ in range(length):
        x = x + 1
    return x


@pytest.mark.parametrize("fuse", [True, False])
def test_ten_thousand_steps_plan_and_run(fuse):
    x, out = array([0, 1, 2]), array([0, 0, 0])
    size, executor = chain.get_workspace_size(x, 10_000, out=out, fuse=fuse)
    assert [step.op for step in executor.plan.steps].count("Add") == 10_000
    # Buffers are reused, so the workspace does not grow with the length.
    assert size < 1000
    chain.run(aclnn.empty_workspace(executor), executor)
    assert out.tolist() == [10_000, 10_001, 10_002]


@pytest.mark.parametrize(
    ("step", "repeats"),
    [
        (lambda x: (x + x) * 0.5, 200),
        (lambda x: x[::-1], 2000),
        (lambda x: aclnn.permute(x, [1, 0]), 2000),
        (lambda x: aclnn.cat([x[1:], x[:1]]), 60),
        (lambda x: x + x[::-1] - x[::-1], 60),
        (lambda x: aclnn.reshape(aclnn.permute(x, [1, 0]), [4, 6]), 110),
    ],
    ids=["diamonds", "slices", "permutes", "rotations", "shifted_diamonds", "shuffles"],
)
def test_deep_graphs_neither_recurse_nor_blow_up(step, repeats):
    @aclnn.compose
    def deep(x):
        for _ in range(repeats):
            x = step(x)
        return x

    x = array(np.arange(24).reshape(4, 6))
    assert_same_bits(deep(x), x)  # each repeats a whole number of periods


def test_a_runaway_function_is_refused_as_it_passes_100_000_steps():
    calls = 0

    @aclnn.compose
    def endless(x):
        nonlocal calls
        while True:
            calls += 1
            x = -x

    with refused("100,000 steps"):
        endless(noise(3))
    assert 30_000 < calls <= 100_001
