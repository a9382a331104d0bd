"""Matrix products, `embedding` and padding, where the table's samples do not reach."""

import numpy as np
import pytest

import aclnn
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run

INF, NAN = np.inf, np.nan
both_ways = pytest.mark.parametrize("fuse", [True, False])


def test_a_batch_is_not_capped_at_65535(device):
    x = array(np.ones((65536, 1, 2)))
    assert_near(run(aclnn.matmul, device, x, x.reshape(-1, 2, 1)), 2, 0)


@both_ways
@pytest.mark.parametrize("size", [2, 130])
def test_a_product_may_write_over_a_factor(size, fuse, device):
    x = array(np.arange(1, size**2 + 1).reshape(size, size))
    reversal = place(array(np.eye(size)[::-1]), device).tensor
    both = place(x, device)
    aclnn.matmul(both.tensor, reversal, out=both.tensor, fuse=fuse)
    assert_near(read(both), x[:, ::-1], 0)
    aclnn.addmm(both.tensor, reversal, both.tensor, out=both.tensor, fuse=fuse)
    assert_near(read(both), x[:, ::-1] + x[::-1, ::-1], 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 48])
def test_products_accumulate_in_more_than_16_bits(dtype, rows, device):
    ones = array(np.ones((rows, 4096)), dtype)
    assert_near(run(aclnn.matmul, device, ones, ones.T), 4096, 0)


@pytest.mark.parametrize("size", [3, 130])
@pytest.mark.filterwarnings("error")
def test_infinity_and_nan_pass_through_a_product_without_a_warning(size, device):
    x, y = array(np.ones((size, size))), array(np.eye(size))
    x[0, 0], x[1, 1] = INF, NAN
    result = run(aclnn.matmul, device, x, y)
    assert result[0, 0] == INF and np.isnan(result[0, 1:]).all() and np.isnan(result[1]).all()
    assert_near(result[2:], 1, 0)


def test_the_operator_for_a_product_works_inside_a_composition(device):
    x, y = noise((5, 19), "bfloat16"), noise((19, 7), "bfloat16", seed=1)
    result = run(aclnn.compose(lambda x, y: aclnn.relu(x @ y)), device, x, y)
    assert_near(result, np.maximum(wide(x) @ wide(y), 0), 2**-8)


OUTSIDE = {"int32": [-1, 5, -(2**31), 2**31 - 1], "int64": [-1, 5, -(2**63), 2**63 - 1, 2**32 + 1]}


@both_ways
@pytest.mark.parametrize("index_dtype", OUTSIDE)
@pytest.mark.parametrize("width", [1, 67])
def test_an_index_out_of_range_gives_zeros_and_an_error(index_dtype, width, fuse, device):
    table = noise((5, width))
    weight = place(table, device)
    for outside in OUTSIDE[index_dtype]:
        indices = place(array([4, outside, 0], index_dtype), device)
        out = place(array(np.full((3, width), NAN)), device)
        with pytest.raises(aclnn.AclnnError, match="aclnnEmbedding failed with 161002"):
            aclnn.embedding(weight.tensor, indices.tensor, out=out.tensor, fuse=fuse)
            aclnn.synchronize()
        assert_same_bits(read(out), np.stack([table[4], np.zeros_like(table[0]), table[0]]))


def test_an_executor_runs_again_after_an_index_out_of_range():
    table, indices, out = noise((5, 3)), array([7], "int64"), noise((1, 3))
    _, executor = aclnn.embedding.get_workspace_size(table, indices, out)
    workspace = aclnn.empty_workspace(executor)
    with pytest.raises(aclnn.AclnnError):
        aclnn.embedding.run(workspace, executor)
    indices[0] = 2
    aclnn.embedding.run(workspace, executor)
    assert_same_bits(out[0], table[2])


def test_every_index_is_outside_a_table_without_rows():
    out = noise((2, 3))
    with pytest.raises(aclnn.AclnnError, match="161002"):
        aclnn.embedding(noise((0, 3)), array([0, 1], "int64"), out=out)
    assert not out.any()


def test_an_index_out_of_range_is_reported_from_inside_a_composition():
    operator = aclnn.compose(lambda table, rows: aclnn.reduce_sum(aclnn.embedding(table, rows)))
    table = array(np.ones((5, 3)))
    assert operator(table, array([1, 4], "int32")) == 6
    with pytest.raises(aclnn.AclnnError, match="161002"):
        operator(table, array([1, 5], "int32"))


@pytest.mark.parametrize(
    ("dtype", "value", "held"),
    [("int8", 8.88, 8), ("bool", 2, True), ("int64", 2**62 + 1, 2**62 + 1), ("float16", 1e6, INF)],
)
def test_the_padding_value_is_converted_as_a_fill_is(dtype, value, held, device):
    result = run(aclnn.constant_pad_nd, device, array([0], dtype), (1, 2), value)
    assert result.tolist() == [held, 0, held, held]


def test_another_padding_value_compiles_nothing():
    x = noise((3, 40))
    aclnn.constant_pad_nd(x, (1, 1), 2)
    compiled = aclnn.cache_info().kernels_compiled
    assert aclnn.constant_pad_nd(x, (1, 1), 3)[0, 0] == 3
    assert aclnn.cache_info().kernels_compiled == compiled
