"""Planning does work in proportion to the graph, however long or wide that is.

Each function's executed lines are counted at two sizes, so that a small quadratic term shows
beside large linear ones.
"""

import collections
import functools
import itertools
import operator
import random
import sys

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.target import CpuTarget
from aclnn.l0ops.graph import placeholder
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.layout import checked_layout
from aclnn.planner.pipeline import make_plan
from aclnn.planner.request import Overlap, Request
from aclnn.planner.workspace import place
from tests.support.calling import assert_near, assert_same_bits, noise

SMALL, LARGE = 48, 192


def lines_run(function):
    """By function, in this library."""
    counters = {}

    def on_call(frame, *_):
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith("aclnn."):
            return None
        if id(code) not in counters:
            tick = itertools.count().__next__

            def on_line(*_):
                tick()
                return on_line

            counters[id(code)] = code, tick, on_line
        return counters[id(code)][2]

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        function()
    finally:
        sys.settrace(before)
    return collections.Counter({code: tick() for code, tick, _ in counters.values()})


def assert_linear(job):
    """Four times the size may take eight times the lines, where a square would take sixteen."""
    small, large = (lines_run(job(count)) for count in (SMALL, LARGE))
    assert large.total() > 2 * small.total()
    grown = {code: lines for code, lines in large.items() if lines > 8 * small[code] + 48 * LARGE}
    assert not grown, [(code, small[code], lines) for code, lines in grown.items()]


def planning(function, *arguments, platform=None, fuse=None):
    function = function if isinstance(function, aclnn.Operator) else aclnn.compose(function)
    return lambda: function._plan_alone(arguments, function._inferred, platform, fuse)


def spec(*shape, strides=None, device="cpu"):
    return TensorSpec(shape, "float32", strides, device)


def shuffled(x, count=1, library=aclnn):
    for _ in range(count):
        x = library.reshape(aclnn.permute(x, (1, 0)) if library is aclnn else x.T, (6, 35))
    return x


def total(terms):
    return functools.reduce(operator.add, terms)


def pieces(count):
    """Of different shapes, so that their nests do not merge."""
    return [spec(2, 2 + index) for index in range(count)]


def rows_of_a_concatenation(xs):
    joined = aclnn.exp(aclnn.cat(xs, 1))
    return aclnn.split_with_size(joined, [x.shape[1] for x in xs], 1)


def every_stage(x, count, step=aclnn.tanh):
    return list(itertools.accumulate(range(count), lambda y, _: step(y), initial=x))


JOBS = {
    "transposing reshapes": lambda n: planning(lambda x: shuffled(x, n), spec(6, 35)),
    "transposing reshapes on CUDA": lambda n: planning(
        lambda x: shuffled(x, n), spec(6, 35, device="cuda")
    ),
    "a cut in each piece": lambda n: planning(
        lambda xs: aclnn.cat([shuffled(x, 2) for x in xs]), [spec(6, 35)] * 3 * n
    ),
    "the gradient of cat": lambda n: planning(
        aclnn.vjp(aclnn.cat), spec(2, sum(each.shape[1] for each in pieces(n))), pieces(n), 1
    ),
    "cat and then split": lambda n: planning(rows_of_a_concatenation, pieces(n)),
    "cat and then split, unfused": lambda n: planning(
        rows_of_a_concatenation, pieces(n), fuse=False
    ),
    "cat and then split, on Arm": lambda n: planning(
        rows_of_a_concatenation, pieces(n), platform="tosa_fp"
    ),
    "independent outputs": lambda n: planning(lambda xs: [-x for x in xs], pieces(n)),
    "outputs along a strided chain": lambda n: planning(
        lambda x: [each[0] for each in every_stage(x, n)], spec(4, 6, strides=(1, 4)), fuse=False
    ),
    "outputs along a chain of channels-last pools": lambda n: planning(
        lambda x: every_stage(x, n, lambda y: aclnn.avg_pool2d(y, 3, 1, 1)),
        spec(1, 4, 6, 6, strides=(144, 1, 24, 4)),
    ),
    "temporaries alive together": lambda n: planning(
        lambda xs: aclnn.cat([-x for x in xs], 1), pieces(n), fuse=False
    ),
    "the gradient of overlapping slices": lambda n: planning(
        aclnn.vjp(aclnn.compose(lambda x: total(x[start : start + n] for start in range(n)))),
        spec(n),
        spec(2 * n),
        fuse=False,
    ),
    "repeated layers that each give a result": lambda n: planning(
        lambda x, weight: every_stage(x, n, lambda y: aclnn.tanh(y @ weight))[1:],
        spec(32, 32),
        spec(32, 32),
    ),
    "many lookups": lambda n: planning(
        lambda table, rows: [aclnn.embedding(table, each) for each in rows],
        spec(5, 4),
        [TensorSpec((2 + index,), "int64") for index in range(n)],
        fuse=False,
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_planning_is_linear(name):
    assert_linear(JOBS[name])


@pytest.mark.parametrize("shift", [0, 1, -1])
def test_ordering_outputs_that_overwrite_inputs_is_linear(shift):
    def job(count):
        inputs = [placeholder(f"x{index}", (9,), FLOAT32) for index in range(count)]
        results = [view_copy(-contiguous(x)) for x in inputs]
        layouts = [checked_layout("x", (9,), None, FLOAT32, "cpu")] * (2 * count)
        overlaps = [Overlap((n + shift) % count, count + n, True) for n in range(count)]
        request = Request("turn", "native", "cpu", True, (), inputs, results, layouts, overlaps, ())
        return lambda: make_plan(request, CpuTarget(host()))

    assert_linear(job)


def test_the_page_of_a_step_in_many_launches_is_linear():
    def page(count):
        xs = [spec(2, 2 + index, device="cuda") for index in range(4 * count)]
        plan = planning(lambda xs: aclnn.cat(xs, 1), xs)()
        assert len(plan.launches) >= count // 8
        return plan.to_html()

    small, large = (len(page(count)) for count in (SMALL, LARGE))
    assert large < 4.5 * small


def test_a_long_chain_of_transposing_reshapes_is_right():
    x = noise((6, 35))
    assert_same_bits(aclnn.compose(lambda x: shuffled(x, 50))(x), shuffled(x, 50, np))


def test_a_concatenation_whose_every_piece_is_cut_is_right():
    def joined(xs, library=aclnn):
        cat = aclnn.cat if library is aclnn else np.concatenate
        turned = [shuffled(x, 2, library) for x in xs]
        return cat([cat([x[:, 5:], x[:, :5]], 1) + turned[0] for x in turned])

    xs = [noise((6, 35), seed=seed) for seed in range(150)]
    assert_near(aclnn.compose(lambda xs: joined(xs))(xs), joined(xs, np))


@pytest.mark.parametrize("seed", range(10))
def test_each_buffer_gets_the_lowest_gap_that_holds_it(seed):
    choose = random.Random(seed)
    sizes = {buffer: choose.randrange(1, 1 << choose.randrange(1, 12)) for buffer in range(80)}
    lifetimes = {buffer: (buffer, buffer + choose.randrange(20)) for buffer in sizes}
    offsets = place(sizes, lifetimes, 1)
    for buffer, size in sizes.items():
        alive = [other for other in range(buffer) if lifetimes[other][1] >= buffer]
        spans = [(offsets[other], offsets[other] + sizes[other]) for other in alive]
        starts = [0, *(end for _, end in spans)]
        free = (at for at in starts if all(at + size <= low or high <= at for low, high in spans))
        assert offsets[buffer] == min(free)


def test_repeated_layers_in_a_whole_plan_are_scheduled_once_and_keep_their_own_tensors():
    def network(library, x, layers):
        for weight, bias, rate in layers:
            x = library.tanh(x @ weight * 0.25 + bias) * rate
        return x

    operator, x = aclnn.compose(functools.partial(network, aclnn)), noise((32, 32))
    work = []
    for count in (4, 8):
        layers = [
            (noise((32, 32), scale=0.2, seed=n), noise(32, seed=n), 0.5) for n in range(count)
        ]
        lines = lines_run(planning(operator, x, layers))
        work.append([n for code, n in lines.items() if code.co_name == "schedule_contraction"])
        assert_near(operator(x, layers), network(np, x.astype(float), layers), 1e-4, 1e-5)
        layers[3] = *layers[3][:2], 2.0  # which borrows the plan
        assert_near(operator(x, layers), network(np, x.astype(float), layers), 1e-4, 1e-5)
    assert len(work[0]) == 1 and work[0] == work[1]
