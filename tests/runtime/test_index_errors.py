"""An index out of range reads zeros, writes nothing, and is reported with its step."""

import contextlib
import re

import numpy as np
import pytest
import torch

import aclnn
from aclnn import AclnnError, TensorSpec
from tests.support.calling import array, assert_near, noise, place, read

both_ways = pytest.mark.parametrize("fuse", [True, False])
TABLE = noise((3, 4))
GOOD, BAD = array([1, 0, 1, 2], "int64"), array([1, 0, 1, 7], "int64")


def rows_or_zeros(table, indices):
    inside = (indices >= 0) & (indices < len(table))
    padded = np.concatenate([table, np.zeros((1, table.shape[1]))])
    return padded[np.where(inside, indices, len(table))]


def summed_into_rows(grad, indices, rows):
    return (indices == np.arange(rows)[:, None]) @ grad.astype(np.float64)


def each(function, tree):
    if isinstance(tree, list | tuple):
        return type(tree)(each(function, item) for item in tree)
    return None if tree is None else function(tree)


def attempt(operator, device, arguments, expected, layout="dense", **options):
    """Compares the results, and returns the name of the step that is blamed, or None."""
    tensors = each(lambda values: place(values, device, layout).tensor, arguments)
    outputs = each(lambda values: place(array(np.full(values.shape, np.nan)), device), expected)
    out = each(lambda output: output.tensor, outputs)
    _, executor = operator.get_workspace_size(*tensors, out=out, **options)
    workspace, plan, blamed = aclnn.empty_workspace(executor), executor.plan, None
    try:
        operator.run(workspace, executor)
        aclnn.synchronize()
    except AclnnError as error:
        where = error.status, error.operator, error.platform
        assert where == (161002, plan.operator, plan.platform)
        blamed, index = re.search(r"`indices`.* step (\w+)#(\d+)", str(error)).groups()
        assert plan.steps[int(index)].op == blamed
        assert any(plan.steps[int(index)] in launch.steps for launch in plan.launches)
    aclnn.synchronize()  # it is raised once
    ours, theirs = [], []
    each(ours.append, outputs), each(theirs.append, expected)
    for output, values in zip(ours, theirs, strict=True):
        assert_near(read(output), values, 1e-5, 1e-5)
    return blamed


# What follows the lookup, in our terms and in NumPy's.
USES = {
    "all": (lambda x: x, lambda x: x),
    "other rows": (lambda x: x[:2], lambda x: x[:2]),
    "nothing": (lambda x: x[:0], lambda x: x[:0]),
    "a sum": (lambda x: aclnn.reduce_sum(x, (0,)), lambda x: x.sum(0)),
    "a sum of nothing": (lambda x: aclnn.reduce_sum(x[:0], (0,)), lambda x: x[:0].sum(0)),
    "cropped": (lambda x: aclnn.constant_pad_nd(x, (0, 0, 0, -1)), lambda x: x[:-1]),
}


@both_ways
@pytest.mark.parametrize("use", USES)
def test_every_index_is_checked_whatever_is_used(use, fuse, device):
    ours, theirs = USES[use]
    operator = aclnn.compose(lambda table, indices: ours(aclnn.embedding(table, indices)))
    for indices, blamed in ((BAD, "GatherV2"), (GOOD, None)):
        expected = theirs(rows_or_zeros(TABLE, indices))
        assert attempt(operator, device, (TABLE, indices), expected, fuse=fuse) == blamed


@both_ways
@pytest.mark.parametrize("shape", [(3, 4), (3, 0), (0, 4), (0, 0)])
def test_gradients_of_every_order_are_checked(shape, fuse, device):
    table, grad = noise(shape), noise((4, shape[1]), seed=1)
    forward = aclnn.compose(lambda table, indices: aclnn.embedding(table, indices))
    first = aclnn.vjp(aclnn.embedding)
    second = aclnn.vjp(first)
    third = aclnn.vjp(second)
    for indices in (BAD, GOOD):
        rows, sums = rows_or_zeros(table, indices), summed_into_rows(grad, indices, shape[0])
        zeros, lower = np.zeros(shape), ((table, None), grad, table, indices)
        calls = [
            (forward, (table, indices), rows),
            (first, (grad, table, indices), (sums, None)),
            (second, lower, (rows, zeros, None)),
            (third, ((grad, None, None), *lower), ([sums, None], 0 * rows, zeros, None)),
        ]
        for operator, arguments, expected in calls:
            blamed = attempt(operator, device, arguments, expected, fuse=fuse)
            assert (blamed or "").startswith("GatherV2") == (indices is BAD or not shape[0])


@both_ways
def test_a_gradient_that_needs_no_index_is_checked_too(fuse, device):
    @aclnn.compose
    def shifted(x, table, first, second):
        return 2 * x + aclnn.embedding(table, first) + aclnn.embedding(table, second)

    backward, x = aclnn.vjp(shifted, [False, True]), noise((4, 4))
    for pair, blamed in (
        ((GOOD, GOOD), None),
        ((BAD, GOOD), "GatherV2"),
        ((GOOD, BAD), "GatherV2"),
    ):
        arguments, expected = (x, x, TABLE, *pair), (2 * x, None, None, None)
        assert attempt(backward, device, arguments, expected, fuse=fuse) == blamed
        arguments, expected = ((x, None, None, None), *arguments), (2 * x, 0 * x, 0 * TABLE)
        second = aclnn.vjp(backward)
        assert attempt(second, device, arguments, (*expected, None, None), fuse=fuse) == blamed


def test_autograd_checks_the_indices_that_its_backward_pass_reads():
    table, indices = torch.ones(3, 2, requires_grad=True), torch.tensor([0, 2])
    result = aclnn.embedding(table, indices)
    indices.data[1] = 7
    with pytest.raises(AclnnError, match=r"161002.*3 rows.*GatherV2Grad#"):
        result.sum().backward()


# How the indices are made, in our terms and in NumPy's.
SOURCES = {
    "arithmetic": (lambda i: i + 1, lambda i: i + 1),
    "a reduction": (lambda i: aclnn.amax(i, (1,)), lambda i: i.max(1)),
    "pieces": (lambda i: aclnn.cat([i * 0, i], 1), lambda i: np.hstack([i * 0, i])),
    "padding": (lambda i: aclnn.constant_pad_nd(i, (1, 1)), lambda i: np.pad(i, [(0, 0), (1, 1)])),
    "a lookup": (lambda i: aclnn.embedding(i, i[0, :2] * 0 + 36), lambda i: i[[36, 36]]),
    "a transposition": (lambda i: aclnn.permute(i, (1, 0)), lambda i: i.T),
    "one element": (lambda i: i[-1, -1], lambda i: i[-1, -1]),
}


@both_ways
@pytest.mark.parametrize("source", SOURCES)
def test_indices_that_are_computed(source, fuse, device):
    ours, theirs = SOURCES[source]
    operator = aclnn.compose(lambda table, indices: aclnn.embedding(table, ours(indices)))
    indices = array(np.arange(37 * 19).reshape(37, 19) % 2, "int32")
    for last, blamed in ((1, None), (3, "GatherV2")):
        indices[-1, -1] = last
        expected = rows_or_zeros(TABLE, theirs(indices))
        assert attempt(operator, device, (TABLE, indices), expected, fuse=fuse) == blamed


@pytest.mark.parametrize("layout", ["dense", "sliced", "transposed"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 13), (67, 33)])
def test_each_index_is_looked_at_and_nothing_beside_them(shape, layout, device):
    """An absent lane reads as 0, which the subtraction would put out of range."""
    operator = aclnn.compose(lambda table, indices: aclnn.embedding(table, indices - 1))
    size = shape[0] * shape[1]
    for position in (None, 0, size // 2, size - 1):
        indices = np.ones(shape, np.int64)
        indices.flat[[] if position is None else position] = 0
        expected = rows_or_zeros(TABLE, indices - 1)
        blamed = attempt(operator, device, (TABLE, indices), expected, layout)
        assert (blamed is None) == (position is None)


def test_the_step_with_the_bad_index_is_the_one_named(device):
    @aclnn.compose
    def both(table, first, second):
        return aclnn.embedding(table, first) + aclnn.embedding(table[:2], second)

    out = place(noise((4, 4)), device).tensor
    for pair, message in (((BAD, 0 * GOOD), "3 rows.*#3"), ((GOOD, GOOD), "2 rows.*#5")):
        tensors = [place(values, device).tensor for values in (TABLE, *pair)]
        with pytest.raises(AclnnError, match=f"both failed.* on ascend910b: .*{message}"):
            both(*tensors, out=out, platform="910B4")
            aclnn.synchronize()


def test_indices_that_the_output_overwrites_are_checked_as_they_were(device):
    table = array([[9], [8], [7]], "int64")
    for values, raises in ((GOOD, contextlib.nullcontext()), (BAD, pytest.raises(AclnnError))):
        indices = place(values, device)
        with raises:
            operator = aclnn.compose(lambda table, rows: aclnn.embedding(table, rows)[:, 0])
            operator(place(table, device).tensor, indices.tensor, out=indices.tensor)
            aclnn.synchronize()
        assert_near(read(indices), rows_or_zeros(table, values)[:, 0])


def test_profile_raises_it_once(device):
    tensors = [place(values, device).tensor for values in (TABLE, BAD, noise((4, 4)))]
    _, executor = aclnn.embedding.get_workspace_size(*tensors)
    with pytest.raises(AclnnError, match="GatherV2#2"):
        aclnn.profile(executor)
    aclnn.synchronize()


@both_ways
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_check_takes_no_launch_or_workspace_of_its_own(target, fuse):
    shapes = ((1000, 64), "float32"), ((512,), "int64"), ((512, 64), "float32")
    specs = [TensorSpec(*each, device=target) for each in shapes]
    size, executor = aclnn.embedding.get_workspace_size(*specs, fuse=fuse)
    assert (size, len(executor.plan.launches)) == (0, 1)


def test_pooling_gradients_report_none_of_their_own_indices(device):
    pool = aclnn.compose(lambda x: aclnn.adaptive_avg_pool2d(x, (3, 4)))
    x, grad = torch.ones(1, 1, 50, 70, requires_grad=True), noise((1, 1, 3, 4))
    torch.nn.functional.adaptive_avg_pool2d(x, (3, 4)).backward(torch.from_numpy(grad))
    assert attempt(aclnn.vjp(pool), device, (grad, x.detach().numpy()), (x.grad.numpy(),)) is None


def test_a_lookup_that_an_arm_profile_leaves_to_the_host_is_checked(device):
    @aclnn.compose
    def unused(table, indices):
        return -table, aclnn.embedding(table, indices)[:0]

    arguments, expected = (TABLE, array(BAD, "int32")), (-TABLE, np.zeros((0, 4)))
    assert attempt(unused, device, arguments, expected, platform="tosa_fp+host") == "GatherV2"
    with pytest.raises(AclnnError, match="needs the step GatherV2"):
        unused(*arguments, platform="tosa_fp")
