"""Scatters whose indices meet: their order, cost and errors, and where their result lies."""

import contextlib

import numpy as np
import pytest
import torch

import aclnn
from aclnn import TensorSpec
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_same_bits, noise, place, read, run
from tests.support.interpreter import interpreting
from tests.support.programs import run as run_program


def indices(limit, *shape):
    return np.random.default_rng(2).integers(0, limit, shape)


def in_order(x, where, values, combine):
    """`ufunc.at` and assignment both go through the indices in row-major order."""
    result = x.copy()
    if combine:
        combine.at(result, where, values)
    else:
        for point in np.ndindex(values.shape):
            result[tuple(np.broadcast_to(each, values.shape)[point] for each in where)] = values[
                point
            ]
    return result


@pytest.fixture(params=["interpreter", "cpu", "cuda:0"])
def engine(request):
    with interpreting() if request.param == "interpreter" else contextlib.nullcontext():
        yield request.getfixturevalue("cuda") if request.param == "cuda:0" else "cpu"


def two_phases(operator, device, expected, *arguments):
    """The result, and whether an index was reported."""
    placed = [place(each, device) if isinstance(each, np.ndarray) else None for each in arguments]
    given = [own.tensor if own else each for own, each in zip(placed, arguments)]
    out = place(np.ones_like(expected), device)
    _, executor = operator.get_workspace_size(*given, out=out.tensor)
    try:
        operator.run(aclnn.empty_workspace(executor), executor)
        aclnn.synchronize()
    except aclnn.AclnnError as error:
        assert error.status == 161002 and "`index`" in str(error)
        return read(out), True
    return read(out), False


# The tensor's shape, the axis and the indices' shape. On CUDA the first two have several owners.
SCATTERS = {
    "histogram": ((37,), 0, (4500,)),
    "columns": ((9, 40), 0, (150, 40)),
    "rows": ((11, 7), 1, (10, 70)),
}


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize(("reduce", "combine"), [("none", None), ("add", np.add)])
def test_elements_that_meet_take_effect_in_order(name, reduce, combine, engine):
    shape, dim, count = SCATTERS[name]
    x, src, index = noise(shape), noise(count, seed=1), indices(shape[dim], *count)
    where = list(np.indices(count))
    where[dim] = index
    expected = in_order(x, tuple(where), src, combine)
    result, failed = two_phases(aclnn.scatter, engine, expected, x, dim, index, src, reduce)
    assert_same_bits(result, expected)
    assert not failed


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [5, 400])
def test_slices_are_summed_in_float32_and_a_bad_index_adds_to_none(dtype, rows, engine):
    x, source = array(np.zeros((rows, 75)), dtype), noise((140, 75), dtype, seed=1)
    index = indices(5, 140)
    index[[3, 50, 139, 7]] = rows, -1, 1 << 62, min(rows - 1, 9)
    kept = (index >= 0) & (index < rows)
    sums = in_order(array(x), index[kept], array(source[kept]), np.add)
    result, failed = two_phases(aclnn.index_add, engine, x, x, 0, index, source)
    assert_same_bits(result, array(sums, dtype))
    assert failed


@pytest.mark.parametrize("bad", [-1, 6, 1 << 40, -(1 << 63)])
def test_an_element_out_of_range_is_reported_and_touches_nothing(bad, device):
    x, src, index = noise((3, 6)), noise((3, 2), seed=1), array([[0, 1], [2, bad], [5, 4]], "int64")
    rows, columns = [0, 0, 1, 2, 2], [0, 1, 2, 5, 4]
    gathered, written = np.zeros_like(src), x.copy()
    gathered[index != bad], written[rows, columns] = x[rows, columns], src[index != bad]
    for operator, rest, expected in (
        (aclnn.gather, (), gathered),
        (aclnn.scatter, (src,), written),
    ):
        result, failed = two_phases(operator, device, expected, x, 1, index, *rest)
        assert_same_bits(result, expected)
        assert failed


def test_a_class_out_of_range_is_reported():
    with pytest.raises(aclnn.AclnnError, match=r"`input` must each name one of 3 classes"):
        aclnn.one_hot(array([0, 3], "int64"), 3)


def test_results_do_not_depend_on_the_number_of_threads():
    program = """
        import hashlib, numpy as np, aclnn
        random = np.random.default_rng(0)
        x, index = random.standard_normal((700, 300), np.float32), random.integers(0, 9, (700, 300))
        results = aclnn.scatter_add(x, 0, index, x), aclnn.index_add(x, 0, index[:, 0], x)
        print(hashlib.sha1(b"".join(each.tobytes() for each in results)).hexdigest())
    """
    assert len({run_program(program, ACLNN_NUM_THREADS=count) for count in (1, 5)}) == 1


def test_the_work_follows_the_job_and_the_result_is_built_in_its_output():
    rows, count, width = 1 << 24, 1 << 20, 64
    grad, index = TensorSpec((count, width), "float32"), TensorSpec((count,), "int64")
    out = TensorSpec((rows, width), "float32")
    size, executor = aclnn.embedding_dense_backward.get_workspace_size(grad, index, rows, out=out)
    moved = sum(launch.bytes_moved for launch in executor.plan.launches)
    assert (size, len(executor.plan.launches)) == (0, 2)
    assert moved <= 4 * width * (rows + 3 * count)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_an_output_may_be_the_input_and_the_source(layout, device):
    x, index = noise((6, 6)), indices(6, 6, 6)
    expected = in_order(x, (np.indices(x.shape)[0], index), x, np.add)
    placed = place(x, device, layout)
    aclnn.scatter_add(
        placed.tensor, 1, place(index, device).tensor, placed.tensor, out=placed.tensor
    )
    assert_same_bits(read(placed), expected)


def test_a_result_may_be_returned_twice_read_and_written_again(device):
    @aclnn.compose
    def function(x, index):
        first = aclnn.index_add(x, 0, index, x)
        doubled, second = first * 2, aclnn.index_add(first, 0, index, first)
        second[0] = 7
        return first, first, doubled, second

    x, index = noise((6, 5)), indices(3, 6)
    first = in_order(x, index, x, np.add)
    second = in_order(first, index, first, np.add)
    second[0] = 7
    for ours, theirs in zip(run(function, device, x, index), (first, first, 2 * first, second)):
        assert_same_bits(ours, theirs)


def test_only_the_element_that_stays_gets_a_gradient():
    x, source, index = noise((3, 2)), noise((4, 2)), array([2, 0, 2, 2], "int64")
    grad = noise((3, 2), seed=1)
    grad_x, _, _, grad_source = aclnn.vjp(aclnn.index_copy)(grad, x, 0, index, source)
    assert np.array_equal(grad_x, grad * [[0], [1], [0]])
    assert np.array_equal(grad_source, grad[index] * [[0], [1], [0], [1]])


def test_the_gradient_of_a_product_with_zeros():
    x, src = array([2, 3, 5]), array([0, 7, 0, 0, 4])
    index, grad = array([0, 0, 1, 1, 2], "int64"), array([1, 1, 1])
    grad_x, _, _, grad_src, *_ = aclnn.vjp(aclnn.scatter_reduce)(grad, x, 0, index, src, "prod")
    assert wide(grad_x).tolist() == [0, 0, 4] and wide(grad_src).tolist() == [14, 0, 0, 0, 5]


def test_in_place_only_the_chosen_elements_are_touched(device):
    x, values, index = noise((500, 8)), noise((6, 8), seed=1), indices(3, 6)
    placed, put = place(x, device), aclnn.operators["aclnnIndexPutImpl"]
    arguments = [place(index, device).tensor], place(values, device).tensor, True
    size, executor = put.get_workspace_size(placed.tensor, *arguments)
    put.run(None, executor)
    assert_same_bits(read(placed), in_order(x, index, values, np.add))
    assert size == 0 and sum(each.bytes_moved for each in executor.plan.launches) < x.nbytes // 8


def test_counts_that_do_not_fit_are_reported():
    x = noise(3)
    with pytest.raises(aclnn.AclnnError, match="`mask` must choose no more elements than the 2"):
        aclnn.masked_scatter(x, np.ones(3, bool), x[:2])
    for counts in ([1, 1, 1], [2, 2, 1], [5, -2, 1], [2**63 - 1, 2**63 - 1, 6]):
        with pytest.raises(aclnn.AclnnError, match="`repeats` must not be negative"):
            aclnn.repeat_interleave(x, array(counts, "int64"), 0, 4)
    with pytest.raises(aclnn.AclnnError, match="`indices` must each name one of a map's 3 cells"):
        aclnn.adaptive_max_pool2d_backward(
            x[None, None], x[None, None], array([[[0, 3, 1]]], "int64")
        )


def test_a_fill_of_many_rows_runs_along_them():
    x, index = TensorSpec((64, 1024), "float32"), TensorSpec((4096,), "int64")
    _, executor = aclnn.index_fill.get_workspace_size(x, 0, index, 0, out=x)
    assert "x = 1024" in executor.plan.launches[-1].loops


def _joined(library, x, index):
    """The pieces lie along the axis whose order matters, and then along the other."""
    wide, tall = library.cat([x, x * 2], 1), library.cat([x, x * 2], 0)
    first = library.scatter(x, 1, library.cat([index, index], 1), wide)
    return first, library.scatter_add(tall, 1, library.cat([index, index], 0), tall)


# Each takes aclnn or torch.
NEIGHBOURS = {
    "joined": _joined,
    "reshaped": lambda library, x, i: [
        library.scatter(x.reshape(-1), 0, i.T.reshape(-1), x.T.reshape(-1)).reshape(4, 6).T
    ],
    "reduced": lambda library, x, i: [library.gather(library.scatter_add(x, 0, i, x), 1, i).sum(0)],
    "padded": lambda library, x, i: [library.constant_pad_nd(library.gather(x * 2, 0, i), (1, 2))],
    "counted": lambda library, x, i: [library.index_select(x, 0, library.cumsum(i[0] % 2, 0))],
    "rearranged": lambda library, x, i: [
        library.roll(library.repeat_interleave(library.flip(x, (1,)), 2, 1), (3,), (1,)).sum(1)
    ],
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_beside_other_steps(name, device):
    x, index = noise((6, 4)).round(), indices(4, 6, 4)
    composed = aclnn.compose(lambda x, index: NEIGHBOURS[name](aclnn, x, index))
    expected = NEIGHBOURS[name](torch, torch.tensor(x), torch.tensor(index))
    for fuse in (True, False) if device == "cpu" else (True,):
        found = run(composed, device, x, index, layout="transposed", fuse=fuse)
        for ours, theirs in zip(found, expected, strict=True):
            assert np.array_equal(ours, theirs.numpy())


def test_autograd_through_a_list_with_a_whole_axis():
    x, index = torch.ones(2, 3, requires_grad=True), torch.tensor([-1, 2, 0])
    aclnn.index(x, [None, index]).sum().backward()
    assert x.grad.tolist() == [[1, 0, 2]] * 2
