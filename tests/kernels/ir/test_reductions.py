"""The rows of the table of reductions, through the planner, in each style of kernel."""

import numpy as np
import pytest
import torch

from aclnn.dtypes import FLOAT32, INT32, INT64
from aclnn.kernels.ir import reductions
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import POSITION
from aclnn.l0ops.indexing import position
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.reduction import ARGMAX, ARGMIN, MAX, MIN, PROD, reduce, reduce_to_index
from aclnn.opcodes import Opcode, Typing
from tests.support.calling import array
from tests.support.nests import access, run_graph, run_nest


def with_ties(shape, dim, dtype):
    """Few distinct values. Of floats, the first rows are NaN in places, or infinite throughout."""
    moved = (*shape[:dim], *shape[dim + 1 :], shape[dim])
    values = np.random.default_rng(0).integers(-3, 4, moved).astype(float)
    if dtype.startswith("float"):
        rows = values.reshape(-1, shape[dim])
        rows[0, [shape[dim] // 2, -1]], rows[1], rows[2] = np.nan, -np.inf, np.inf
    return array(np.moveaxis(values > 1 if dtype == "bool" else values, -1, dim), dtype)


@pytest.mark.parametrize(
    ("shape", "dim", "dtype", "index_dtype"),
    [
        ((7, 1031), 1, "float32", INT32),
        ((37, 21), 1, "float32", INT64),
        ((45, 70), 0, "float32", INT64),
        ((70, 3), 1, "float64", INT32),
        ((5, 300), 1, "int8", INT64),
        ((19, 40), 0, "bool", INT32),
    ],
)
def test_extremes_and_their_first_indices_are_those_of_pytorch(
    shape, dim, dtype, index_dtype, engine
):
    def graph(x):
        places = position(x.shape, dim, index_dtype)
        found = [reduce_to_index(op, x, places, (dim,)) for op in (ARGMAX, ARGMIN)]
        return [*found, reduce(MAX, x, (dim,)), reduce(MIN, x, (dim,))]

    x = with_ties(shape, dim, dtype)
    results, plan = run_graph(engine, graph, x)
    theirs = torch.from_numpy(x).double()
    for result, function in zip(results, (torch.argmax, torch.argmin, torch.amax, torch.amin)):
        np.testing.assert_array_equal(result, function(theirs, dim, keepdim=True), str(function))
    assert [len(launch.nests) for launch in plan.launches] == [1]


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [((9, 700), 1, "float32"), ((40, 24), 1, "float32"), ((33, 50), 0, "int32")],
)
def test_a_product_and_a_minimum_feed_a_later_pass(shape, dim, dtype, engine):
    def graph(x):
        least = reduce(MIN, x, (dim,), divisible=False)
        return [reduce(PROD, x - broadcast_to(least, x.shape) + 1, (dim,))]

    random = np.random.default_rng(0)
    # Odd factors, whose product wraps and never becomes 0.
    values = 2 * random.integers(-9, 9, shape) if dtype == "int32" else random.random(shape) / 16
    x = array(values, dtype)
    (result,), plan = run_graph(engine, graph, x)
    factors = x - x.min(dim, keepdims=True) + 1
    expected = factors.prod(dim, np.int32 if dtype == "int32" else np.float64, keepdims=True)
    np.testing.assert_allclose(result, expected, 0 if dtype == "int32" else 1e-5)
    assert len(plan.launches) == 1


def test_long_reductions_are_split_unless_their_state_is_a_tuple(engine):
    def graph(x):
        found = reduce_to_index(ARGMIN, x, position(x.shape, 0, INT64), (0,))
        return [reduce(MIN, x, (0,)), reduce(PROD, x, (0,)), found]

    x = np.ones(270_001, np.float32)
    x[[5, 140_000, 200_000, -1]] = 3, -2, -2, 0.5
    results, plan = run_graph(engine, graph, x)
    assert [each.item() for each in results] == [-2, 6, 140_000]
    assert len(plan.launches) == 2


def test_the_product_of_nothing_is_one():
    (result,), _ = run_graph("cpu", lambda x: [reduce(PROD, x, (1,))], np.zeros((2, 0)))
    assert result.tolist() == [[1], [1]]


def sliding_windows(op, second_term, result_dtype):
    """Over 3 by 3 windows of a [10, 42] map, which both back ends unroll."""
    builder = NestBuilder()
    builder.slides = True
    terms = [builder.load(access(0, FLOAT32, 42, 1, 42, 1))]
    terms += [second_term(builder)] if second_term else []
    builder.store(
        access(1, result_dtype, 40, 1, 0, 0), builder.emit(op, result_dtype, tuple(terms))
    )
    return builder.finish((8, 40, 3, 3), 2)


def test_unrolled_windows_follow_the_same_rows(engine):
    def place(builder):
        return builder.index(access(POSITION, "int8", 42, 1, 42, 1), INT32)

    x = with_ties((10, 42), 1, "float32")
    pooled = torch.nn.functional.unfold(torch.from_numpy(x)[None], 3).reshape(9, 8, 40)
    nest = sliding_windows(Opcode.REDUCE_ARGMAX, place, INT32)
    (places,) = run_nest(engine, nest, [x], [np.zeros((8, 40), np.int32)])
    (rows, columns), tap = np.indices((8, 40)), pooled.argmax(0).numpy()
    np.testing.assert_array_equal(places, (rows + tap // 3) * 42 + columns + tap % 3)
    nest = sliding_windows(Opcode.REDUCE_MIN, None, FLOAT32)
    (least,) = run_nest(engine, nest, [x], [np.zeros((8, 40), np.float32)])
    np.testing.assert_array_equal(least, pooled.amin(0))


def test_no_back_end_knows_a_row_by_its_opcode(engine, monkeypatch):
    """An online log-sum-exp borrows an opcode, with a state that no other test compiles."""

    def combine(apply, first, second):
        top = apply(Opcode.LARGER, first[0], second[0])

        def rescaled(largest, total):
            scaled = apply(Opcode.MUL, total, apply(Opcode.EXP, apply(Opcode.SUB, largest, top)))
            return apply(Opcode.SELECT, apply(Opcode.EQ, largest, top), total, scaled)

        return top, apply(Opcode.ADD, rescaled(*first), rescaled(*second))

    def finish(apply, state):
        return apply(Opcode.ADD, state[0], apply(Opcode.LOG, state[1]))

    op, row = (
        Opcode.REDUCE_ARGMAX,
        reductions.Row((lambda _: -np.inf, lambda _: 0), combine, finish),
    )
    monkeypatch.setitem(reductions.ROWS, op, row)
    monkeypatch.setattr(op, "typing", Typing.UNIFORM)
    x = array(30 * np.random.default_rng(0).standard_normal((6, 333)))
    x[0], x[1, ::2] = -np.inf, -np.inf
    builder = NestBuilder()
    one = builder.emit(Opcode.CONSTANT, FLOAT32, (), FLOAT32.to_bits(1))
    terms = builder.load(access(0, FLOAT32, 333, 1)), one
    builder.store(access(1, FLOAT32, 1, 0), builder.emit(op, FLOAT32, terms))
    (result,) = run_nest(engine, builder.finish(x.shape, 1), [x], [np.zeros(6, np.float32)])
    np.testing.assert_allclose(result, torch.from_numpy(x).double().logsumexp(1), 1e-6)
