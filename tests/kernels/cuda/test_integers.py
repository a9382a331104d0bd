"""Tables and shifts in every integer type, bit for bit. Quantised operators are made of them."""

import numpy as np
import pytest

import aclnn
from aclnn import Quantized
from aclnn.api.traced import Traced
from aclnn.api.tracing import Pure
from aclnn.dtypes import as_dtype
from aclnn.l0ops.indexing import lookup, shift_right
from aclnn.l0ops.movement import concat
from aclnn.runtime.cuda import modules
from tests.support.calling import array, place, read, run

every_integer = pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])


def level_0(function):
    def body(tensors):
        return Traced(function(*(each._value for each in tensors)), tensors[0]._trace)

    operator = Pure("level_0", body, ["tensors"])
    return lambda *tensors, out: operator._call((tensors,), out, None, None, None)


def whole_range(dtype, count):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, count, dtype, endpoint=True)
    values[:2] = limits.min, limits.max
    return values


@every_integer
def test_a_table_gives_each_of_its_entries(dtype, cuda):
    """The last pack is short, and its empty lanes compute an index below the table."""
    entries, codes = whole_range(dtype, 513), array(np.arange(513)[::-1] + 1000, "int16")
    operator = level_0(lambda x: lookup(x - 1000, entries.tolist(), as_dtype(dtype)))
    assert (run(operator, cuda, codes, out_like=entries) == entries[::-1]).all()


@every_integer
def test_a_shift_rounds_down_by_every_amount(dtype, cuda):
    x = whole_range(dtype, 40).repeat(np.iinfo(dtype).bits)
    amounts = array(np.arange(len(x)) % np.iinfo(dtype).bits, dtype)
    assert (run(level_0(shift_right), cuda, x, amounts, out_like=x) == x >> amounts).all()


def test_new_entries_need_no_new_kernel(cuda):
    codes, loaded = array(np.arange(1000) % 256, "uint8"), set()
    for shift in range(3):
        entries = np.roll(whole_range("int8", 256), shift)
        operator = level_0(lambda x, entries=entries: lookup(x, entries.tolist(), as_dtype("int8")))
        assert (run(operator, cuda, codes, out_like=entries[codes]) == entries[codes]).all()
        loaded.add(frozenset(modules._MODULES))
    assert len(loaded) == 1


@pytest.mark.parametrize("count", [2, 5], ids=["as arguments", "too many for that"])
def test_a_chain_of_tables_and_pieces_with_different_ones(count, cuda):
    tables = [np.random.default_rng(n).permutation(511).astype("int32") for n in range(count)]

    def chain(x, tables):
        for each in tables:
            x = lookup(x, each.tolist(), as_dtype("int32"))
        return x

    codes = array(np.arange(700) % 511, "int32")
    forwards = backwards = codes
    for first, last in zip(tables, tables[::-1]):
        forwards, backwards = first[forwards], last[backwards]
    expected = np.concatenate([forwards, backwards])
    operator = level_0(lambda x: concat([chain(x, tables), chain(x, tables[::-1])], 0))
    assert (run(operator, cuda, codes, out_like=expected) == expected).all()


@pytest.mark.parametrize("rows", [2, 70], ids=["streamed", "in tiles"])
def test_a_table_after_a_quantised_product_gives_the_codes_of_the_cpu(rows, cuda):
    layer = aclnn.compose(lambda x, weight: aclnn.tanh(aclnn.matmul(x, weight)))
    x, weight = whole_range("int8", rows * 67).reshape(rows, 67), whole_range("int8", 67 * 48)
    operands = (x, 0.03, -7), (weight.reshape(67, 48), 1e-4, 0)
    expected = layer(*(Quantized(*each) for each in operands))
    assert len(np.unique(expected.values)) > 5

    result = place(np.zeros_like(expected.values), cuda)
    moved = (Quantized(place(codes, cuda).tensor, *rest) for codes, *rest in operands)
    layer(*moved, out=Quantized(result.tensor, expected.scale, expected.zero_point))
    np.testing.assert_array_equal(read(result), expected.values)
