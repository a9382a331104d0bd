"""Guarded and indexed stores. Sentinels round each tensor show any stray write."""

import numpy as np
import pytest

from aclnn.dtypes import BOOL, FLOAT32, INT64
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.merging import Refusal, merge
from aclnn.opcodes import Opcode
from tests.support.calling import array, assert_same_bits, noise
from tests.support.nests import access, run_nest, scatter

FAR = [-1, 1 << 40, -(1 << 62), INT64.lowest, INT64.highest]


def slots(count, limit):
    """Distinct ones, and others just and far out of range."""
    inside = np.random.default_rng(0).permutation(limit)[: count - len(FAR) - 1]
    return np.random.default_rng(1).permutation(array([*inside, limit, *FAR], "int64"))


def scattered(target, indices, source):
    expected, inside = target.copy(), (indices >= 0) & (indices < len(target))
    expected[indices[inside]] = source[inside]
    return expected


@pytest.mark.parametrize(("dtype", "width"), [("float32", 75), ("bfloat16", 64), ("bool", 3)])
def test_rows_go_to_their_slots_and_a_slot_out_of_range_gets_nothing(dtype, width, engine):
    rows, cache = (array(noise((count, width), seed=count).round(), dtype) for count in (20, 31))
    indices = slots(20, 31)
    accesses = access(0, dtype, width, 1), access(1, INT64, 1, 0), access(2, dtype, 0, 1)
    nest = scatter(rows.shape, *accesses, 31, width)
    (result,) = run_nest(engine, nest, [rows, indices], [cache])
    assert_same_bits(result, scattered(cache, indices, rows))


@pytest.mark.parametrize(("dtype", "count"), [("float64", 203), ("int8", 40_000)])
def test_each_element_may_have_an_index_of_its_own(dtype, count, engine):
    source, target = noise(count, dtype, 30), noise(count + 9, dtype, 30, seed=1)
    indices = slots(count, target.size)
    accesses = access(0, dtype, 1), access(1, INT64, 1), access(2, dtype, 0)
    (result,) = run_nest(
        engine, scatter((count,), *accesses, target.size, 1), [source, indices], [target]
    )
    assert_same_bits(result, scattered(target, indices, source))


@pytest.mark.parametrize("index", [2, 4])
def test_a_nest_without_axes_may_scatter(index, engine):
    nest = scatter((), access(0, FLOAT32), access(1, INT64), access(2, FLOAT32), 4, 1)
    inputs = [array([7]), array([index], "int64")]
    (result,) = run_nest(engine, nest, inputs, [np.zeros(4, np.float32)])
    assert result.tolist() == [7 * (place == index) for place in range(4)]


@pytest.mark.parametrize("strides", [(50, 1), (1, 33)], ids=["dense", "transposed"])
def test_a_guard_alone_leaves_the_other_elements_as_they_were(strides, engine):
    builder = NestBuilder()
    x = builder.load(access(0, FLOAT32, 50, 1))
    positive = builder.emit(Opcode.GT, BOOL, (x, builder.emit(Opcode.CONSTANT, FLOAT32)))
    builder.store(access(1, FLOAT32, *strides), x, (positive,))
    builder.store(access(2, FLOAT32, 50, 1), builder.emit(Opcode.NEG, FLOAT32, (x,)))
    x, transposed = noise((33, 50)), strides[0] == 1
    before = noise(x.T.shape if transposed else x.shape, seed=1)
    masked, negated = run_nest(engine, builder.finish(x.shape, 0), [x], [before, np.zeros_like(x)])
    assert_same_bits(negated, -x)
    x = x.T if transposed else x
    assert_same_bits(masked, np.where(x > 0, x, before))


def mapping(op, source, target, extents, reduced=0):
    builder = NestBuilder()
    builder.store(target, builder.emit(op, FLOAT32, (builder.load(source),)))
    return builder.finish(extents, reduced)


def test_a_scatter_takes_in_its_producer_but_no_other_user_of_its_buffer(engine):
    def rows(buffer):
        return access(buffer, FLOAT32, 16, 1)

    extents = 12, 16
    nest = scatter(extents, rows(2), access(1, INT64, 1, 0), access(3, FLOAT32, 0, 1), 12, 16)
    merged = merge(mapping(Opcode.NEG, rows(0), rows(2), extents), nest)
    x, indices, cache = noise(extents), slots(12, 12), noise(extents, seed=1)
    _, result = run_nest(engine, merged, [x, indices], [np.zeros_like(x), cache])
    assert_same_bits(result, scattered(cache, indices, -x))

    refusal = Refusal("its data decides which elements are written")
    assert merge(nest, mapping(Opcode.NEG, rows(3), rows(4), extents)) == refusal
    assert merge(mapping(Opcode.NEG, rows(3), rows(2), extents), nest) == refusal
    sums = mapping(Opcode.REDUCE_SUM, rows(2), access(4, FLOAT32, 1, 0), extents, 1)
    assert merge(sums, nest) == refusal
