"""Composed functions that write in place mean what the same Python means to NumPy."""

import random

import numpy as np
import pytest
import torch

import aclnn
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read


class Exact:
    """The operators that the cases use, in NumPy."""

    cat, reduce_sum = staticmethod(np.concatenate), staticmethod(np.sum)

    @staticmethod
    def reshape(x, shape):
        return x.reshape(shape).copy()

    @staticmethod
    def inplace_copy(out, src):
        out[...] = src

    @staticmethod
    def inplace_scatter_update(out, indices, updates, axis):
        assert axis == 1
        for row, start, run in zip(out, indices, updates.copy()):
            row[start : start + len(run)] = run


def compare(function, values, device, *, fuse=True, layout="dense"):
    """Runs it twice in place. Returns the plan."""
    exact = [each.astype(float if each.dtype.kind == "f" else each.dtype) for each in values]
    given = [place(each, device, layout) for each in values]
    operator = aclnn.compose(lambda xs: function(aclnn, *xs))
    for turn in range(2):
        expected = function(Exact, *exact)
        if turn == 0:
            out = None if expected is None else place(array(0 * expected), device)
            _, executor = operator.get_workspace_size(
                [each.tensor for each in given], out=out and out.tensor, fuse=fuse
            )
        operator.run(aclnn.empty_workspace(executor), executor)
        for ours, theirs in zip([*given, out], [*exact, expected]):
            if ours:
                assert_near(read(ours), theirs, 1e-4, 1e-4)
    return executor.plan


def step(_, p, x):
    p[...] = p - 0.5 * x


def shift(_, p, x):
    p[1:] = p[:-1]
    p[:, 0] = 3


def swap(_, p, x):
    kept = p + 0
    p[...] = x
    x[...] = kept


def old_and_new(library, p, x):
    old = library.reshape(p, p.shape)
    p[0] = x[1]
    p[::-2, 1] = old[0, 0]
    return old * p


def through_views(library, p, x):
    row = p[2]
    p[...] = x * 2
    x[0] = row
    row[None][:, 1::2] = 7
    library.inplace_copy(x[1], row + p[2])


def temporary(library, p, x):
    y = p @ x
    first = y[0]
    y[:, 1] = library.reduce_sum(y, 1)
    y[1:3] = library.cat([first[None], x[:1]])
    return y * first


def product(_, p, x):
    p[...] = p @ x / 8
    x[...] = x - p @ p / 64


CASES = step, shift, swap, old_and_new, through_views, temporary, product


@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_writes_happen_in_program_order(function, device):
    values = [noise((32, 32), scale=0.5, seed=seed) for seed in range(2)]
    compare(function, values, device)
    compare(function, values, device, fuse=False, layout="transposed")


def test_an_elementwise_update_is_one_launch_with_no_workspace():
    plan = compare(step, [noise(99), noise(99, seed=1)], "cpu")
    assert (len(plan.launches), plan.workspace_size) == (1, 0)


def decode(library, caches, start, k):
    total = 0
    for layer in range(2):
        before = caches[layer, :, 0] * 2
        library.inplace_scatter_update(caches[layer], start, k + total, 1)
        total = library.reduce_sum(caches[layer], 1)[:, None] / 99 + before[:, None]
    start[...] = start + 2
    return total


@pytest.mark.parametrize("fuse", [True, False])
def test_a_cache_is_written_where_it_lies(fuse, device):
    values = [noise((2, 3, 500, 16)), array([0, 7, 496], "int32"), noise((3, 2, 16))]
    plan = compare(decode, values, device, fuse=fuse)
    assert not fuse or plan.workspace_size < values[0].nbytes / 50


def test_a_deep_product_is_subtracted_in_place_exactly_once():
    def descend(_, p, x, y):
        p[...] = p - x @ y

    values = [noise(shape, scale=0.1) for shape in ((71, 53), (71, 2500), (2500, 53))]
    assert compare(descend, values, "cpu").workspace_size == 0


def test_one_executor_appends_to_the_caches_and_attends_to_them(device):
    @aclnn.compose
    def attend(q, tokens, keys, values, start):
        k, v = (each[:, :, start] for each in tokens)
        aclnn.inplace_scatter_update(keys, start, k, -2)
        aclnn.inplace_scatter_update(values, start, v, -2)
        start[...] = start + 1
        return aclnn.fused_infer_attention_score(q, keys, values, actual_seq_kvlen=start)[0]

    q, tokens = noise((1, 2, 1, 16)), noise((2, 1, 2, 5, 16), scale=1, seed=1)
    unset, start = array(np.full((1, 2, 300, 16), np.nan)), array([0], "int32")
    *given, out = (place(each, device) for each in (q, tokens, unset, unset, start, q))
    _, executor = attend.get_workspace_size(*(each.tensor for each in given), out=out.tensor)
    assert all(buffer.size < unset.nbytes for buffer in executor.plan.buffers)
    for length in range(1, 6):
        attend.run(aclnn.empty_workspace(executor), executor)
        operands = (torch.from_numpy(each).double() for each in (q, *tokens[:, :, :, :length]))
        expected = torch.nn.functional.scaled_dot_product_attention(*operands)
        assert_near(read(out), expected.numpy(), 1e-5, 1e-5)


def random_program(seed):
    def function(library, *arguments):
        chooser, pool = random.Random(seed), list(arguments)

        def part():
            x = chooser.choice(pool)
            return chooser.choice([lambda: x, lambda: x[::-1], lambda: x[:, ::-1]])()

        for _ in range(8):
            x, y = part(), part()
            new = chooser.choice([x, x * 0.5 + y, library.reduce_sum(x, 0)[None] / 8 - y])
            if chooser.random() < 0.4:
                pool.append(new)
            else:
                index = chooser.choice([..., np.s_[1:3], np.s_[:, 2], np.s_[::2]])
                part()[index] = new[index]
        return part() + part()

    return function


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    values = [noise((4, 6), seed=each) for each in range(3)]
    compare(random_program(seed), values, "cpu", fuse=seed % 4 > 0)


def test_padding_is_not_taken_for_the_elements_that_it_stands_over():
    @aclnn.compose
    def padded(p):
        p[1:] = aclnn.constant_pad_nd(p[2:], (1, 0), 9)

    padded(p := array([1, 2, 3, 4]))
    assert p.tolist() == [1, 9, 3, 4]


def test_a_check_sees_the_indices_of_its_own_time():
    @aclnn.compose
    def advance(table, at):
        nothing = table[at][:, :0]
        at[...] = at + 1
        return nothing

    table, at = noise((2, 3)), array([1], "int64")
    advance(table, at)
    with pytest.raises(aclnn.AclnnError, match="out of range"):
        advance(table, at)
    assert at.tolist() == [3]


def test_an_output_may_overlap_an_input_that_a_write_reads():
    @aclnn.compose
    def exchange(p, x):
        result = p[::-1] + 1
        p[...] = x[::-1]
        return result

    p, x = array([1, 2, 3]), array([4, 5, 6])
    exchange(p, x, out=x)
    assert (p.tolist(), x.tolist()) == ([6, 5, 4], [4, 3, 2])


@aclnn.compose
def count(total, amount):
    total[...] = total + amount


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_warm_calls_and_runs_write_once_and_bump_versions(zeros):
    total, amount = zeros(3), zeros(3) + 1
    _, executor = count.get_workspace_size(total, amount)
    for turn in range(1, 6):
        version = getattr(total, "_version", -2)
        assert count(total, amount) is None
        count.run(None, executor)
        assert total.tolist() == [2 * turn] * 3
        assert getattr(total, "_version", 0) == version + 2
    assert getattr(amount, "_version", 0) == 0
    with pytest.raises(aclnn.AclnnError, match="share no element"):
        count(total, total)
    other = zeros(3)
    count.run(None, executor.rebind(total=other))
    aclnn.profile(executor)
    assert (other.tolist(), total.tolist()) == ([1] * 3, [11] * 3)


def clear(total):
    total[0] = 0


def fill(total):
    aclnn.inplace_fill_scalar(total, 1)


def test_what_cannot_be_written_is_refused():
    total, amount = noise(3), noise(3)
    _, executor = count.get_workspace_size(total, amount)
    total.flags.writeable = False
    for call in (
        lambda: count(total, amount),
        lambda: count.run(None, executor),
        lambda: count(torch.zeros(1).expand(3), torch.ones(3)),
        lambda: count(aclnn.quantize(amount), amount),
        lambda: aclnn.compose(clear)(aclnn.pack(noise((64, 64)))),
        lambda: aclnn.compose(fill)(aclnn.pack(noise((64, 64)))),
        lambda: count(torch.zeros(3, requires_grad=True), torch.ones(3)),
    ):
        with pytest.raises(aclnn.AclnnError, match="`total`"):
            call()


def test_an_argument_that_is_written_and_returned_is_not_copied():
    append = aclnn.compose(lambda cache, at, new: aclnn.inplace_scatter_update(cache, at, new, 1))
    cache = np.zeros((1, 4), np.float32)
    for at in range(4):
        assert append(cache, array([at], "int64"), array([[at]])) is cache
    assert cache.tolist() == [[0, 1, 2, 3]]


def test_a_function_that_writes_has_no_gradient():
    @aclnn.compose
    def masked(x):
        y = x * 2
        y[0] = 0
        return y

    with pytest.raises(aclnn.AclnnError, match="writes in place"):
        aclnn.vjp(masked)(noise(3), noise(3))
    with pytest.raises(aclnn.AclnnError, match="write in place records none"):
        masked(torch.ones(3, requires_grad=True))
    parameter = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        count(parameter, torch.ones(3))
    assert parameter.tolist() == [2] * 3


def test_torch_compile_keeps_the_writes():
    @aclnn.compose
    def counted(total, x):
        count(total, x)
        return total * 2

    def model(total, cache):
        before = total + 1
        doubled = counted(total, before)
        aclnn.inplace_scatter_update(cache, torch.tensor([1]), doubled[None], 1)
        return before + total + cache[0, 1:]

    compiled, results = torch.compile(model, backend="aot_eager"), []
    for function in (model, compiled):
        total, cache = torch.zeros(3), torch.zeros(1, 4)
        results.append([function(total, cache).tolist() for _ in range(2)] + cache.tolist())
    assert results[0] == results[1] == [[4] * 3, [11] * 3, [0, 6, 6, 6]]


def failing(device, call):
    with pytest.raises(aclnn.AclnnError) as caught:
        call()
        if device != "cpu":
            aclnn.synchronize()
    assert caught.value.status == 161002
    return str(caught.value)


@pytest.mark.parametrize("bad", [-1, 4, 1 << 40])
def test_a_run_out_of_range_is_reported_and_not_written(bad, device):
    before, updates = noise((2, 5, 8)), noise((2, 2, 8), seed=1)
    cache, *rest = (place(x, device) for x in (before, array([3, bad], "int64"), updates))
    tensors = [each.tensor for each in (cache, *rest)]
    assert "ScatterUpdate#" in failing(device, lambda: aclnn.inplace_scatter_update(*tensors))
    before[0, 3:] = updates[0]
    assert_same_bits(read(cache), before)


@pytest.mark.parametrize("slots", [[5, 6, -3, 5], [5, 1 << 62, -(1 << 63), 5], [6]])
def test_a_slot_out_of_range_is_reported_and_not_written(slots, device):
    @aclnn.compose
    def write(both, at, k):
        aclnn.scatter_pa_kv_cache(k, both[:, 0], at, -k, both[:, 1])

    before, k = noise((2, 2, 3, 1, 8)), noise((len(slots), 1, 8), seed=1)
    both, *rest = (place(x, device) for x in (before, array(slots, "int64"), k))
    tensors = [each.tensor for each in (both, *rest)]
    assert "ScatterPaKvCache#" in failing(device, lambda: write(*tensors))
    if len(slots) > 1:
        before[1, :, 2] = k[3], -k[3]
    assert_same_bits(read(both), before)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "pieces",
    [
        lambda x, y: [x[3:], x[:3]],
        lambda x, y: [x[4:] + x[:4], x[:4] * x[4:]],
        lambda x, y: [y, x[:4], x[:0]],
        lambda x, y: [x],
    ],
    ids=["rolled", "mixed", "shifted", "whole"],
)
def test_a_concatenation_may_overwrite_what_its_pieces_read(pieces, fuse):
    @aclnn.compose
    def update(x, y):
        joined = aclnn.cat(pieces(x, y))
        x[...] = joined
        return joined * 2

    x, y = np.arange(24, dtype=np.float32).reshape(8, 3), np.ones((4, 3), np.float32)
    expected = np.concatenate(pieces(x, y))
    doubled = update(x, y, fuse=fuse)
    assert x.tolist() == expected.tolist() and doubled.tolist() == (2 * expected).tolist()
