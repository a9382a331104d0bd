"""An output may overlap an input. Launches are ordered so that few inputs need to be copied."""

import itertools
import os
import random

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.target import CpuTarget
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import Access
from aclnn.planner import pipeline
from aclnn.planner.effects import Effects, find_clobbered
from aclnn.planner.packing import pack
from aclnn.planner.program import Group, Lead, LoopProgram
from aclnn.planner.request import Overlap
from tests.support.calling import assert_near, noise, place, read


class Exact:
    """The operators that the cases use, in NumPy."""

    cat = staticmethod(np.concatenate)
    reduce_sum = staticmethod(np.sum)

    @staticmethod
    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def run_in_place(function, shapes, written, device, fuse=True):
    """Result k goes over the input `written[k]`, or to a tensor of its own if that is None.

    Returns the plan, and the positions of the inputs that it copies.
    """
    values = [noise(shape, scale=0.5, seed=seed) for seed, shape in enumerate(shapes)]
    expected = function(Exact, *(each.astype(float) for each in values))
    inputs = [place(each, device) for each in values]
    outputs = [
        place(np.zeros(exact.shape, "f4"), device) if position is None else inputs[position]
        for position, exact in zip(written, expected, strict=True)
    ]
    operator = aclnn.compose(lambda xs: tuple(function(aclnn, *xs)))
    _, executor = operator.get_workspace_size(
        [each.tensor for each in inputs], out=tuple(each.tensor for each in outputs), fuse=fuse
    )
    operator.run(aclnn.empty_workspace(executor), executor)
    for output, exact in zip(outputs, expected):
        assert_near(read(output), exact, 1e-4, 1e-4)
    names = {buffer.name for buffer in executor.plan.buffers}
    return executor.plan, [n for n, name in enumerate(executor.plan.inputs) if name in names]


# The function, the inputs' shapes, where the results go, and how many launches it takes.
WITHOUT_A_COPY = {
    "a later reader goes first": (lambda _, x: (x + 1, x[::-1] * 2), [(9,)], (0, None), 2),
    "so does all that it needs": (
        lambda ops, x, y: (x + 1, x[::-1] * ops.reduce_sum(y)),
        [(9,), (5, 7)],
        (0, None),
        3,
    ),
    "readers of each other merge": (lambda _, x, y: (x + y, x - y), [(9,), (9,)], (0, 1), 1),
    "and a third reader precedes both": (
        lambda _, x, y: (x + y, x - y, x[::-1] * y[::-1]),
        [(9,), (9,)],
        (0, 1, None),
        2,
    ),
    "a shared load does not join a reader to a writer": (
        lambda _, x, y: (x[::-1] * y, y + 1),
        [(9,), (9,)],
        (None, 0),
        2,
    ),
    "a merge does not lift a writer over a reader": (
        lambda _, x, y: (y * 2, x[::-1] * 3, y + 1),
        [(9,), (9,)],
        (None, None, 0),
        2,
    ),
    "a piece reads another before that is written": (
        lambda ops, x: [ops.cat([x[:1] * 2, x[1:] + x[:1]])],
        [(4, 9)],
        (0,),
        2,
    ),
    "a row's passes read before its last one writes": (
        lambda ops, x: [ops.softmax(x[::-1])],
        [(4, 9)],
        (0,),
        2,
    ),
    "a product's reader waits for a later product": (
        lambda _, x, y, w: (x @ w + 1, y @ w),
        [(32, 32)] * 3,
        (1, None),
        3,
    ),
}


@pytest.mark.parametrize("name", WITHOUT_A_COPY)
def test_an_order_of_launches_saves_the_copy(name, device):
    *case, launches = WITHOUT_A_COPY[name]
    launches -= device == "cpu" and "product" in name  # which takes its reader in
    plan, copied = run_in_place(*case, device)
    assert (copied, len(plan.launches)) == ([], launches), plan


def test_the_plan_says_which_input_keeps_two_launches_apart():
    plan, _ = run_in_place(*WITHOUT_A_COPY["a later reader goes first"][:3], "cpu")
    assert plan.launches[1].reason == "it overwrites xs[0], which the launch before reads"


def test_unfused_steps_change_places_too(device):
    plan, copied = run_in_place(lambda _, x: (x + 1, x * x), [(9,)], (0, None), device, fuse=False)
    assert not copied and [each.steps[0].op for each in plan.launches] == ["Mul", "Add"]
    page = plan.to_html()
    assert page.index("Mul") < page.index("Add")


def test_only_the_input_that_no_order_saves_is_copied(device):
    def swap(_, x, y):
        return y * 2, x + y[::-1]

    assert run_in_place(swap, [(9,), (9,)], (0, 1), device)[1] == [1]
    # A contraction's result waits in the workspace instead, while a library writes the output.
    plan, copied = run_in_place(lambda _, x, w: [x @ w], [(32, 32)] * 2, (0,), device)
    assert copied in ([], [0]) and [buffer.size for buffer in plan.buffers][:1] == [32 * 32 * 4]


@pytest.mark.parametrize("written", list(itertools.permutations(range(4))), ids=str)
def test_a_permutation_of_tensors_copies_one_for_each_cycle(written):
    def orbit(start):
        return frozenset(itertools.accumulate(range(4), lambda at, _: written[at], initial=start))

    cycles = {orbit(start) for start in range(4) if written[start] != start}
    _, copied = run_in_place(lambda _, *xs: [-x for x in xs], [(9,)] * 4, written, "cpu")
    assert len(copied) == len(cycles)


STEPS = (
    lambda ops, x, y: x + y,
    lambda ops, x, y: x * y,
    lambda ops, x, y: x[::-1],
    lambda ops, x, y: x - y[:1],
    lambda ops, x, y: ops.cat([x[2:], y[:2]]),
    lambda ops, x, y: ops.cat([x[:2], y[2:]]),
    lambda ops, x, y: x + ops.reduce_sum(y, 0),
    lambda ops, x, y: ops.softmax(x),
)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACLNN_TEST_GRAPHS", "100")) // 8))
def test_random_results_written_over_views_of_one_memory(seed):
    """Each view is four rows, and one that starts at an odd row overlaps two others."""
    choose = random.Random(seed)
    steps = [(choose.choice(STEPS), *choose.choices(range(3 + n), k=2)) for n in range(5)]
    kept = choose.choices(range(8), k=3)

    def graph(ops, xs):
        values = list(xs)
        for step, first, second in steps:
            values.append(step(ops, values[first], values[second]))
        return tuple(values[each] for each in kept)

    memory = noise((17, 5), scale=0.5, seed=seed)
    inputs = [memory[start : start + 4] for start in choose.choices((0, 4, 8, 0, 4, 8, 1, 7), k=3)]
    outputs = tuple(memory[start : start + 4] for start in choose.sample((0, 4, 8, 13), 3))
    expected = graph(Exact, [each.astype(float) for each in inputs])
    aclnn.compose(lambda xs: graph(aclnn, xs))(inputs, out=outputs, fuse=seed % 4 > 0)
    for output, exact in zip(outputs, expected):
        assert_near(output, exact, 1e-4, 1e-4)


def test_indices_are_checked_before_they_are_overwritten(device):
    @aclnn.compose
    def graph(table, indices):
        return indices * 0, aclnn.embedding(table, indices)[:0]

    table, empty = (place(np.ones(shape, "f4"), device).tensor for shape in ((3, 4), (0, 4)))
    indices = place(np.array([0, 7, 1]), device).tensor
    size, executor = graph.get_workspace_size(table, indices, out=(indices, empty))
    assert size == 0
    with pytest.raises(aclnn.AclnnError, match="out of range"):
        graph.run(None, executor)
        aclnn.synchronize()


# No call writes one tensor twice, so these are built as loop programs. OLD and then NEW lie in the
# same memory, and the others are apart.
SOURCE, OTHER, SEEN, OLD, NEW = range(5)
OVERLAPS = [Overlap(OLD, NEW, same_start=True)]


def copying(source, destination, *, backwards=False):
    builder = NestBuilder()
    load = Access(source, FLOAT32, 8, (-1,)) if backwards else Access(source, FLOAT32, 0, (1,))
    builder.store(Access(destination, FLOAT32, 0, (1,)), builder.load(load))
    return Group(
        builder.finish((9,), 0), frozenset({destination}), 0, Lead(False, False, 9, 1, destination)
    )


def launched(*groups):
    """The buffers that each launch writes."""
    program = LoopProgram(groups, checks=(), slots=NEW + 1, temporaries={})
    effects = Effects(OVERLAPS, groups)
    for each in pipeline.LOOP_PASSES:
        program = each(program, effects)
    launches = pack(program, effects, CpuTarget(host()))
    assert not find_clobbered(OVERLAPS, launches)
    return [{buffer for group in launch for buffer in group.writes} for launch in launches]


@pytest.mark.parametrize("source", [SOURCE, OTHER], ids=["could merge", "could share a launch"])
def test_two_writes_of_one_place_keep_their_order(source):
    first, second = copying(SOURCE, OLD), copying(source, NEW)
    assert launched(first, second) == launched(second, first) == [{OLD}, {NEW}]


def test_a_read_stays_between_the_writes_around_it():
    write, read_it = copying(SOURCE, OLD), copying(OLD, SEEN, backwards=True)
    assert launched(write, copying(SOURCE, NEW), read_it) == [{OLD}, {SEEN}, {NEW}]


def test_launches_in_a_wrong_order_are_found_out():
    first, second = copying(SOURCE, OLD), copying(OTHER, NEW)
    for launches in ([[second], [first]], [[first, second]]):
        assert find_clobbered(OVERLAPS, launches) == {OLD}
