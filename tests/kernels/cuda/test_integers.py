"""Tables and shifts in every integer type, bit for bit. Quantised operators are made of them."""

import numpy as np
import pytest

from aclnn.api.traced import Traced
from aclnn.api.tracing import Pure
from aclnn.dtypes import as_dtype
from aclnn.l0ops.indexing import lookup, shift_right
from tests.support.calling import array, run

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
