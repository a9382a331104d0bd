"""Repeated layers are planned once, and the linked plan does what a whole one would."""

import contextlib
import json
import random
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.api import cuts, segmented
from aclnn.planner.linking import LinkedPlan
from tests.support.calling import assert_near, assert_same_bits, noise, place, read
from tests.support.interpreter import interpreting

ROWS, WIDTH, LAYERS = 16, 32, 12


class Exact:
    """The operators that the programs use, in NumPy."""

    tanh, cos = np.tanh, np.cos

    @staticmethod
    def add(x, y, alpha):
        return x + alpha * y

    @staticmethod
    def reshape(x, shape):
        return x.reshape(shape).copy()

    @staticmethod
    def rms_norm(x, gamma, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma, None

    @staticmethod
    def index_copy(x, dim, index, source):
        x = x.copy()
        x[index] = source
        return x

    @staticmethod
    def inplace_scatter_update(out, indices, updates, axis):
        out[0, indices[0] : indices[0] + updates.shape[1]] = updates[0]


# Each takes the library, the activations, its layer's parameters, and what all layers share.
def dense(ops, x, own, shared):
    return ops.tanh(ops.add(x @ own.weight, own.bias, own.rate))


def residual(ops, x, own, shared):
    return x + ops.rms_norm(x, own.bias, 1e-3)[0] @ own.weight * own.rate


def gated(ops, x, own, shared):
    return ops.tanh((ops.tanh(x @ own.weight) * (x @ own.plain)) @ own.plain)


def transposed(ops, x, own, shared):
    return ops.tanh(own.plain @ x.T).T


def tabled(ops, x, own, shared):
    return x * shared.table + shared.turned.T * 0.1


def writes_a_view(ops, x, own, shared):
    shared.top[...] = shared.top * own.rate * 0.5 + x[:8] * 0.1
    return x + shared.state * 0.1 - shared.snapshot * 0.1


def writes_a_cache(ops, x, own, shared):
    ops.inplace_scatter_update(own.cache, shared.start, x[None, :2], 1)
    return x + own.cache[0] * 0.1


def writes_its_own(ops, x, own, shared):
    x = x * 0.5
    x[1] = own.bias
    return x


def skips(ops, x, own, shared):
    shared.earlier.append(x)
    return x * 0.5 + shared.earlier[-2] * 0.5


def returns(ops, x, own, shared):
    ops.tanh(x @ own.plain)  # which nothing uses
    shared.results.append(x[:3])
    return x


PRODUCTS = dense, residual, gated, transposed
OTHERS = tabled, writes_a_view, writes_a_cache, writes_its_own, skips, returns


def network(blocks):
    def function(ops, x, state, table, start, layers):
        shared = SimpleNamespace(state=state, top=state[:8], start=start[:1], turned=table.T)
        shared.snapshot, shared.table = ops.reshape(state, state.shape), ops.cos(table)
        shared.earlier, shared.results = [x], []
        for layer in layers:
            for block in blocks:
                x = block(ops, x, SimpleNamespace(**layer), shared)
        return [ops.tanh(x), *shared.results]

    return function


def arguments_for(choose, rates=(1.0, 0.5, 0.25, 0.75)):
    layers = [
        {
            "weight": noise((WIDTH, WIDTH), scale=0.15, seed=4 * n),
            "plain": noise((WIDTH, WIDTH), scale=0.15, seed=4 * n + 1),
            "bias": noise(WIDTH, scale=0.5, seed=4 * n + 2),
            "cache": noise((1, ROWS, WIDTH), seed=4 * n + 3),
            "rate": choose.choice(rates),
        }
        for n in range(LAYERS)
    ]
    matrices = (noise((ROWS, WIDTH), scale=1.0, seed=100 + n) for n in range(3))
    return [*matrices, np.array([5, 0], np.int32), layers]


def each_array(function, tree):
    if isinstance(tree, dict):
        return {key: each_array(function, each) for key, each in tree.items()}
    if isinstance(tree, list):
        return [each_array(function, each) for each in tree]
    return function(tree) if isinstance(tree, np.ndarray) else tree


def exactly(function, arguments):
    """The results, and then the state and the caches."""
    wide = each_array(lambda x: x.astype(float if x.dtype.kind == "f" else x.dtype), arguments)
    return [*function(Exact, *wide), wide[1], *(layer["cache"] for layer in wide[4])]


@contextlib.contextmanager
def composed(function, *, whole=False):
    """The two ways have different names, and so share no plan."""

    def body(x, state, table, start, layers):
        return function(aclnn, x, state, table, start, layers)

    body.__name__ = "whole" if whole else "linked"
    with mock.patch.object(cuts, "MIN_CUTS", 10**9 if whole else cuts.MIN_CUTS):
        yield aclnn.compose(body)


def outcome(function, arguments, device, *, whole=False, varied=False, in_place=False, **options):
    """As `exactly`, with the executor."""
    guards = []

    def placed(values, layout="dense"):
        guards.append(place(values, device, layout))
        return guards[-1].tensor

    given = each_array(placed, arguments)
    by_tensor = {id(each.tensor): each for each in guards}
    written = [by_tensor[id(each)] for each in (given[1], *(n["cache"] for n in given[4]))]
    if varied:
        given[4][2]["weight"] = aclnn.pack(given[4][2]["weight"])
        given[4][5]["weight"] = placed(arguments[4][5]["weight"], "transposed")
        given[4][7]["bias"] = placed(arguments[4][7]["bias"], "stepped")
    shapes = [each.shape for each in exactly(function, arguments)[: -len(written)]]
    outputs = [place(np.full(shape, np.nan, np.float32), device) for shape in shapes]
    if in_place:
        outputs[0] = guards[0]
    with composed(function, whole=whole) as operator:
        out = [each.tensor for each in outputs]
        _, executor = operator.get_workspace_size(*given, out=out, **options)
    operator.run(aclnn.empty_workspace(executor), executor)
    return [read(each) for each in (*outputs, *written)], executor


def is_linked(executor):
    return isinstance(executor._prepared.outline, LinkedPlan)


def assert_consistent(plan):
    """Every name is defined before it is used, and every step has its own number."""
    known = {*plan.inputs, *plan.outputs}
    for index, step in enumerate(plan.steps):
        assert step.index == index
        assert all(each.name in known or each.value is not None for each in step.inputs), step
        assert all(
            each.name in plan.outputs or re.fullmatch(rf"%{index}(\.\d)?", each.name)
            for each in step.outputs
        )
        known.update(each.name for each in step.outputs)
    for launch in plan.launches:
        assert launch.steps and all(plan.steps[each.index] is each for each in launch.steps)
        assert known.issuperset(re.findall(r"[%$][\d.]*\d", launch.reason))
    assert all(each.name in known or each.name.startswith(("a ", "the ")) for each in plan.buffers)
    assert len(json.loads(plan.to_json())["launches"]) == len(plan.launches)


def compare(function, arguments, device, *, linked=True, **options):
    """Returns the linked plan and the whole one."""
    ours, executor = outcome(function, arguments, device, **options)
    theirs, whole = outcome(function, arguments, device, whole=True, **options)
    assert (is_linked(executor), is_linked(whole)) == (linked, False)
    for one, other, exact in zip(ours, theirs, exactly(function, arguments), strict=True):
        assert_same_bits(one, other)
        assert_near(one, exact, 2e-3, 2e-3)
    assert_consistent(executor.plan)
    assert (executor.plan.updated, executor.plan.notes) == (whole.plan.updated, whole.plan.notes)
    return executor.plan, whole.plan


def random_case(seed):
    choose = random.Random(seed)
    blocks = [choose.choice(PRODUCTS), *choose.sample(OTHERS, 2), choose.choice(PRODUCTS[:3])]
    choose.shuffle(blocks)
    function = network([*blocks, residual])
    options = {"varied": seed % 2 == 1, "in_place": seed % 3 == 1, "fuse": seed % 4 != 2}
    return function, arguments_for(choose), options


@pytest.mark.parametrize("seed", range(6))
def test_random_repeated_programs(seed):
    function, arguments, options = random_case(seed)
    compare(function, arguments, "cpu", **options)


def test_a_random_repeated_program_on_cuda(cuda):
    function, arguments, options = random_case(1)
    compare(function, arguments, cuda, **options)


@pytest.mark.parametrize("seed", range(6, 10))
def test_the_plan_that_is_read_computes_the_same(seed):
    """The interpreter runs the launches' loops, within the buffers' bytes and lifetimes."""
    function, arguments, options = random_case(seed)
    with interpreting():
        found, executor = outcome(function, arguments, "cpu", **options)
    assert is_linked(executor)
    for ours, exact in zip(found, exactly(function, arguments), strict=True):
        assert_near(ours, exact, 2e-3, 2e-3)
    assert executor.plan.kernels == executor._prepared.outline.kernels


def test_a_reshape_before_a_cut_is_stored_for_a_library(cuda):
    def shuffled(ops, x, own, shared):
        return ops.tanh(x.reshape(ROWS, 4, 8).transpose(1, 0, 2)).transpose(1, 0, 2) * 0.5

    def flattened(ops, x, own, shared):
        return ops.reshape(x, (ROWS, WIDTH)) @ own.weight

    arguments = arguments_for(random.Random(0))
    linked, whole = compare(network([shuffled, flattened]), arguments, cuda)
    assert len(linked.launches) <= len(whole.launches) + 1


def test_a_chip_gets_the_same_steps_and_launches():
    arguments = arguments_for(random.Random(0))
    plans = compare(network([residual, dense]), arguments, "cpu", platform="910B4")
    for listed in (lambda plan: plan.steps, lambda plan: [n.steps[-1] for n in plan.launches]):
        ours, theirs = ([each.op for each in listed(n) if each.op != "Contiguous"] for n in plans)
        assert ours == theirs


def test_the_work_of_planning_does_not_grow_with_the_layers():
    function, counts = network([residual, writes_a_cache, gated]), []
    for layers in (6, 12):
        *given, every = arguments_for(random.Random(0), rates=(0.5, 0.25))
        spy = mock.patch.object(segmented, "Segment", wraps=segmented.Segment)
        with composed(function) as operator, spy as made:
            out = [TensorSpec((ROWS, WIDTH), "float32")]
            operator.get_workspace_size(*given, every[:layers], out=out)
        counts.append(made.call_count)
    assert 0 < counts[0] == counts[1] <= 6


def test_new_numbers_borrow_the_plan_and_show_in_it(device):
    function, arguments = network([dense]), arguments_for(random.Random(0), rates=[0.5])
    _, first = outcome(function, arguments, device)
    for rate, plans in ((0.375, 0), (1.0, 1)):  # `add` asks whether its alpha is 1
        arguments[4][7]["rate"] = rate
        with mock.patch.object(segmented, "Linker", wraps=segmented.Linker) as made:
            found, executor = outcome(function, arguments, device)
        assert made.call_count == plans
        assert_near(found[0], exactly(function, arguments)[0], 1e-4, 1e-4)
        assert str(executor.plan).count("0.375") == (rate == 0.375)
        assert sum("0.375" in each.loops for each in executor.plan.launches) == (rate == 0.375)
    assert is_linked(first)


def test_an_index_error_names_the_step_of_its_layer(device):
    def function(x, layers):
        for weight, cache, start in layers:
            x = aclnn.tanh(x @ weight)
            aclnn.inplace_scatter_update(cache, start, x[None, :2], 1)
        return x

    def tensor(values):
        return place(values, device).tensor

    starts = [np.array([ROWS if n == 7 else n], np.int32) for n in range(LAYERS)]
    weight, cache = noise((WIDTH, WIDTH), scale=0.2), noise((1, ROWS, WIDTH))
    layers = [(tensor(weight), tensor(cache), tensor(start)) for start in starts]
    operator, x = aclnn.compose(function), noise((ROWS, WIDTH))
    _, executor = operator.get_workspace_size(tensor(x), layers, out=tensor(x))
    assert is_linked(executor)
    with pytest.raises(aclnn.AclnnError, match=r"ScatterUpdate#\d+") as caught:
        operator.run(aclnn.empty_workspace(executor), executor)
        aclnn.synchronize()
    step = executor.plan.steps[int(re.search(r"#(\d+)", str(caught.value))[1])]
    assert (step.op, step.inputs[0].name) == ("ScatterUpdate", "layers[7][1]")


def test_one_call_rebinding_and_profiling():
    function, arguments = network([residual, returns]), arguments_for(random.Random(0))
    exact = exactly(function, arguments)
    with composed(function) as operator:
        for _ in range(4):  # the last takes a shortcut
            results = operator(*arguments)
    for ours, theirs in zip(results, exact):
        assert ours.flags.c_contiguous
        assert_near(ours, theirs, 1e-4, 1e-4)
    specs = each_array(lambda x: TensorSpec(x.shape, x.dtype), results)
    out = each_array(np.zeros_like, results)
    executor = operator.get_workspace_size(*arguments, out=specs)[1].rebind(out=out)
    assert is_linked(executor) and repr(executor.plan) in repr(executor)
    assert len(aclnn.profile(executor, repeats=1).launches) == len(executor.plan.launches)
    assert_same_bits(out[0], results[0])
    assert executor.plan.to_html(full=True).count("MatMul") >= LAYERS


def test_a_scatter_may_be_returned_and_cross_a_cut_and_a_segment_may_have_no_work():
    def function(ops, x, state, table, start, layers):
        results = []
        for layer in layers:
            x = ops.index_copy(ops.tanh(x @ layer["weight"]), 0, start, table[:2])
            results.append(x)
        ops.tanh(x @ layers[0]["plain"]) @ layers[1]["plain"]  # segments that nothing needs
        return results

    compare(function, arguments_for(random.Random(0)), "cpu")


def writes_across_cuts(ops, x, state, table, start, layers):
    total = state * 1.0
    for layer in layers:
        x = ops.tanh(x @ layer["weight"])
        total[:2] = total[:2] + x[:2]
        x = ops.tanh(x @ layer["plain"])
    return [total]


def reads_a_reshape_that_copies(ops, x, state, table, start, layers):
    old = state.T.reshape(ROWS, WIDTH)
    for layer in layers:
        state[...] = x
        x = ops.tanh(ops.tanh(x + old) @ layer["weight"]) @ layer["plain"]
    return [x]


def overwrites_what_it_reads_later(ops, x, state, table, start, layers):
    first = y = ops.tanh(x @ layers[0]["plain"])
    for layer in layers:
        y = ops.tanh(y @ layer["weight"] + x)
    return [first, y]


def scales_its_weights_first(ops, x, state, table, start, layers):
    for weight in [layer["weight"] * 0.5 for layer in layers]:
        x = ops.tanh(x @ weight)
    return [x]


@pytest.mark.parametrize(
    "function",
    [
        writes_across_cuts,
        reads_a_reshape_that_copies,
        overwrites_what_it_reads_later,
        scales_its_weights_first,
    ],
)
def test_what_cuts_would_spoil_is_planned_whole(function):
    compare(function, arguments_for(random.Random(0)), "cpu", linked=False, in_place=True)


def test_a_refusal_is_that_of_the_whole_plan():
    function, arguments = network([dense, writes_a_cache]), arguments_for(random.Random(0))
    arguments[4][3]["cache"] = np.broadcast_to(arguments[4][3]["bias"], (1, ROWS, WIDTH))
    with composed(function) as operator:
        with pytest.raises(aclnn.AclnnError, match=r"`layers\[3\]\['cache'\]` must provably not"):
            operator.get_workspace_size(*arguments, out=[np.empty((ROWS, WIDTH), np.float32)])
        with pytest.raises(aclnn.AclnnError, match=r"`out\[0\]` must have the result's shape"):
            operator.get_workspace_size(*arguments, out=[np.empty((WIDTH, ROWS), np.float32)])
