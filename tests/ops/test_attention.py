"""Attention beyond its test rows: large blocks, lengths read at run time, and what plans cost."""

import functools
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cpu.target import write_module
from aclnn.runtime.cpu import jit
from aclnn.selftest.cases import expected_outputs
from aclnn.selftest.references import wide
from aclnn.selftest.table import TABLE
from tests.support.calling import array, noise, place, read, run
from tests.support.cuda import TOLERANCES, captured, new_stream, spec
from tests.support.fences import against_a_guard_page
from tests.support.junk import EFFORT
from tests.support.machines import MACHINES, RUNNABLE, planning_for
from tests.support.programs import run as run_program

attend, train = aclnn.fused_infer_attention_score, aclnn.flash_attention_score


def tensors(query, key, dtype="float32"):
    shapes = {"query": query, "key": key, "value": key}
    return {name: noise(each, dtype, 1, n) for n, (name, each) in enumerate(shapes.items())}


def reference(name="fused_infer_attention_score", **call):
    return expected_outputs(TABLE[name], call)


def call_on(device, operator, call, **options):
    """`run` has a `layout` of its own."""
    inner = functools.partial(operator, layout=call.get("layout", "BNSD"), **options)
    return run(inner, device, **{key: each for key, each in call.items() if key != "layout"})


def assert_near(actual, expected, context=""):
    np.testing.assert_allclose(wide(actual), expected, 2e-5, 2e-5, False, context)


@pytest.mark.parametrize("is_causal", [False, True])
def test_autograd_agrees_with_pytorchs_attention_over_many_blocks(is_causal):
    given = [torch.tensor(each) for each in tensors((1, 4, 333, 40), (1, 2, 333, 40)).values()]
    ours, theirs = (
        [x.to(dtype).requires_grad_() for x in given] for dtype in (torch.float, torch.double)
    )
    out = train(*ours, sparse_mode=2 * is_causal)[2]
    expected = scaled_dot_product_attention(*theirs, is_causal=is_causal, enable_gqa=True)
    grad = torch.tensor(noise(out.shape))
    results = out, *torch.autograd.grad(out, ours, grad)
    for pair in zip(results, (expected, *torch.autograd.grad(expected, theirs, grad.double()))):
        assert_near(*(each.detach().numpy() for each in pair))


def random_call(choose, *, trains):
    """With NaN in every token, and a bad block in every entry, that the lengths leave out."""
    batch, key_heads, group = choose.randint(1, 3), choose.randint(1, 2), choose.choice([1, 3, 9])
    queries, keys = choose.choice([1, 1, 2, 33, 150]), choose.choice([1, 17, 100, 300])
    size, packed = choose.choice([5, 32]), choose.random() < 0.3
    call = {"sparse_mode": choose.choice([0, 2, 3, 4]), "scale": choose.uniform(-0.5, 0.5)}
    if call["sparse_mode"] == 4:
        call |= {"pre_tokens": choose.randint(3, 120), "next_tokens": choose.randint(-3, 40)}
    for names, heads, tokens, parameter in (
        (["query"], key_heads * group, queries, "actual_seq_qlen"),
        (["key", "value"], key_heads, keys, "actual_seq_kvlen"),
    ):
        lengths = np.array(
            [choose.choice([tokens, choose.randint(0, tokens)]) for _ in range(batch)]
        )
        is_real = np.arange(tokens) < lengths[:, None]
        paged = "key" in names and not trains and choose.random() < 0.4
        page = choose.choice([1, 7, 16])
        pages = -(-tokens // page)
        order = np.array(choose.sample(range(batch * pages), batch * pages))
        for name in names:
            data = noise((batch, tokens, heads, size), scale=1, seed=choose.randrange(99))
            data[~is_real] = np.nan
            if paged:
                data = np.pad(data, [(0, 0), (0, pages * page - tokens), (0, 0), (0, 0)])
                data = data.reshape(batch * pages, page, heads * size)[np.argsort(order)]
            elif packed:
                data = np.concatenate([data[is_real], np.full((1, heads, size), np.nan, "f")])
            call[name] = data
        if paged:
            is_used = np.arange(pages) * page < lengths[:, None]
            call["block_table"] = np.where(is_used, order.reshape(batch, pages), -1)
        call[parameter] = lengths.cumsum() if packed and not paged else lengths
    return call | {"layout": "TND" if packed else "BSND"}


def check_forward(seed, device, **options):
    call = random_call(random.Random(seed), trains=False)
    for pair in zip(call_on(device, attend, call, **options), reference(**call).values()):
        assert_near(*pair, f"seed {seed}")


def check_backward(seed, device, **options):
    call = random_call(random.Random(seed), trains=True)
    saved = reference("flash_attention_score", **call)
    # The cotangents of queries past their length hold NaN too.
    grad = noise(call["query"].shape) + 0 * call["query"]
    call |= {"grad_out": grad, "output": array(saved.pop("out"))}
    call |= {name: array(each) for name, each in saved.items()}
    gradients = call_on(device, aclnn.flash_attention_score_backward, call, **options)
    for pair in zip(gradients, reference("flash_attention_score_backward", **call).values()):
        np.testing.assert_allclose(*pair, 1e-4, 1e-4, False, f"seed {seed}")


def test_nothing_past_a_length_affects_a_result(device):
    for seed in range((40 if device == "cpu" else 4) * EFFORT):
        check_forward(seed, device)


def test_nothing_past_a_length_affects_a_gradient():
    for seed in range(25 * EFFORT):
        check_backward(seed, "cpu")


def test_nor_does_it_where_the_scores_are_stored():
    for seed in range(3 * EFFORT):
        check_forward(seed, "cpu", fuse=False)
        check_backward(seed, "cpu", fuse=False)


@pytest.mark.parametrize("name", ["sse2", "avx512", "neon"])
def test_other_processors(name):
    """Those that this one cannot imitate are only compiled for."""
    machine = RUNNABLE.get(name, MACHINES[name])
    with planning_for(machine):
        for queries in (1, 40):
            call = tensors((1, 3, queries, 32), (1, 1, 130, 32))
            if name in RUNNABLE:
                assert_near(attend(**call)[0], reference(**call)["out"])
            else:
                specs = {key: TensorSpec(each.shape, "float32") for key, each in call.items()}
                plan = attend.get_workspace_size(**specs, out=specs["query"])[1].plan
                (section,) = plan.launches[0].kernel.sections
                assert jit.compile_object(write_module(section.schedule, machine), machine)


def test_a_mask_may_hide_whole_blocks_and_whole_rows():
    call = tensors((1, 2, 200, 16), (1, 2, 400, 16))
    blocks = np.arange(200)[:, None] // 50 != np.arange(400) // 100
    call["atten_mask"] = blocks | (np.arange(200)[:, None] == 7)
    out, lse = attend(**call)
    assert_near(out, reference(**call)["out"])
    assert not out[:, :, 7].any() and (lse[:, :, 7] == np.inf).all()


@pytest.mark.parametrize("queries", [1, 20])
def test_extreme_scores_and_nan(queries, device):
    call = tensors((1, 3, queries, 16), (1, 3, 260, 16))
    call["key"][0, 0] *= np.arange(260, dtype="f")[:, None]  # so that the peak keeps rising
    call["key"][0, 1, 200, 3] = np.nan
    out, lse = call_on(device, attend, call)
    assert np.isnan(out[0, 1]).all() and np.isnan(lse[0, 1]).all()
    np.testing.assert_allclose(out[0, ::2], reference(**call)["out"][0, ::2], 1e-3, 1e-3, False)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("queries", [1, 5])
def test_a_length_or_block_out_of_range_is_reported_and_never_followed(queries, fuse):
    call = tensors((2, 2, queries, 16), (4, 1, 8, 16))
    # The reference gets a fifth block, of zeros.
    padded = {name: np.pad(call[name], [(0, 1), *[(0, 0)] * 3]) for name in ("key", "value")}
    for lengths, table, blamed in (
        ([16, 1 << 40], [[0, 1], [2, 3]], "actual_seq_kvlen"),
        ([-(1 << 63), 3], [[0, 1], [2, 3]], "actual_seq_kvlen"),
        ([16, 9], [[0, 4], [-1, 1 << 61]], "block_table"),
    ):
        given = {"actual_seq_kvlen": np.array(lengths), "block_table": np.array(table)}
        fenced = {name: against_a_guard_page(each, True) for name, each in (call | given).items()}
        out = np.empty_like(call["query"])
        _, executor = attend.get_workspace_size(**fenced, out=out, fuse=fuse)
        with pytest.raises(aclnn.AclnnError, match=f"161002.*`{blamed}`.*FusedInfer"):
            attend.run(aclnn.empty_workspace(executor), executor)
        safe = {
            "actual_seq_kvlen": np.clip(lengths, 0, 16),
            "block_table": np.where(np.isin(table, range(4)), table, 4),
        }
        assert_near(out, reference(**call | padded | safe)["out"])


@pytest.mark.parametrize("totals", [[9, 3, 12], [4, 13, 13], [-5, 1 << 62, 2]])
def test_running_totals_out_of_order_are_reported(totals):
    call = tensors((12, 2, 16), (12, 2, 16))
    call = {name: against_a_guard_page(each, True) for name, each in call.items()}
    call |= {"layout": "TND", "actual_seq_qlen": np.array(totals), "actual_seq_kvlen": [4, 8, 12]}
    rows = np.ones((12, 2, 8), np.float32)
    saved = dict.fromkeys(["grad_out", "output"], call["query"])
    saved |= {"softmax_max": rows, "softmax_sum": rows}
    for operator, more in ((train, {}), (aclnn.flash_attention_score_backward, saved)):
        with pytest.raises(aclnn.AclnnError, match="`actual_seq_qlen`"):
            operator(**call, **more)


def plans_at(tokens, **options):
    x, rows = (TensorSpec((1, 4, tokens, size), "float32") for size in (64, 8))
    yield attend.get_workspace_size(x, x, x, out=x, **options)[1].plan
    gradients = aclnn.vjp(train).get_workspace_size
    yield gradients((None, None, x), x, x, x, out=(x, x, x, *[None] * 10), **options)[1].plan
    given = (x, x, x, x, None, None, rows, rows, x)
    outputs = dict.fromkeys(["grad_query", "grad_key", "grad_value"], x)
    backward = aclnn.flash_attention_score_backward
    yield backward.get_workspace_size(*given, **outputs, **options)[1].plan


def test_the_workspace_is_linear_unless_the_steps_are_kept_apart():
    tensor_bytes = 4 * 8192 * 64 * 4
    assert all(plan.workspace_size < 10 * tensor_bytes for plan in plans_at(8192))
    assert all(plan.workspace_size > 4 * 8192**2 * 4 for plan in plans_at(8192, fuse=False))
    assert "attention_grad(" in "".join(each.loops for each in list(plans_at(64))[2].launches)


def test_new_lengths_compile_nothing_and_a_new_list_plans_nothing(monkeypatch):
    def prefill(tokens):
        attend(**tensors((1, 4, tokens, 32), (1, 2, tokens + 9, 32)), sparse_mode=3)

    cache = tensors((2, 4, 1, 32), (2, 2, 300, 32))
    prefill(70)
    attend(**cache, actual_seq_kvlen=[5, 6])
    monkeypatch.setattr(jit, "Code", None)
    for tokens in (41, 128, 333):
        prefill(tokens)
    monkeypatch.setattr("aclnn.api.preparation.make_plan", None)
    for lengths in ([300, 1], [0, 77]):
        call = cache | {"actual_seq_kvlen": lengths}
        assert_near(attend(**call)[0], reference(**call)["out"])


def test_results_do_not_depend_on_the_threads(monkeypatch):
    program = """
import zlib, numpy as np, aclnn
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 600, 32), np.float32)
saved = aclnn.flash_attention_score(q, k, v, sparse_mode=2)
gradients = aclnn.flash_attention_score_backward(q, k, v, q, None, None, *saved, sparse_mode=2)
decoded = aclnn.incre_flash_attention(q[:, :, :1], k, v)
print([zlib.crc32(each.tobytes()) for each in (*saved, *gradients, decoded)])
"""
    printed = set()
    for threads in ("1", "5"):
        monkeypatch.setenv("ACLNN_NUM_THREADS", threads)
        printed.add(run_program(program))
    assert len(printed) == 1


@aclnn.compose
def decode(query, key, value, keys, values, start):
    aclnn.inplace_scatter_update(keys, start, key, -2)
    aclnn.inplace_scatter_update(values, start, value, -2)
    return attend(query, keys, values, actual_seq_kvlen=start + 1, sparse_mode=3)[0]


def test_one_executor_fills_a_cache_and_reads_it_in_place():
    call, start = tensors((1, 4, 40, 16), (1, 2, 40, 16)), np.zeros(1, np.int32)
    token = [each[:, :, :1].copy() for each in call.values()]
    caches, out = np.full((2, 1, 2, 4096, 16), np.nan, np.float32), np.empty_like(token[0])
    size, executor = decode.get_workspace_size(*token, *caches, start, out=out)
    assert size < caches[0].nbytes // 20
    expected = reference(**call, sparse_mode=2)["out"]
    for start[0] in range(40):
        for own, whole in zip(token, call.values()):
            own[...] = whole[:, :, start]
        decode.run(aclnn.empty_workspace(executor), executor)
        assert_near(out, expected[:, :, start])


def test_one_captured_graph_replays_at_any_length(cuda):
    call = tensors((1, 4, 1, 32), (1, 2, 300, 32))
    placed = {name: place(each, cuda) for name, each in call.items()}
    length, out = place(array([0], "int32"), cuda), place(0 * call["query"], cuda)
    given = {name: each.tensor for name, each in placed.items()}
    _, executor = attend.get_workspace_size(**given, actual_seq_kvlen=length.tensor, out=out.tensor)
    workspace = aclnn.empty_workspace(executor)
    with captured(stream := new_stream()) as graph:
        attend.run(workspace, executor, stream)
    for tokens in (300, 1, 77):
        aclnn.inplace_fill_scalar(length.tensor, tokens)
        read(length)
        graph.replay()
        assert_near(read(out), reference(**call, actual_seq_kvlen=[tokens])["out"])


@pytest.mark.parametrize(("size", "dtype"), [(128, "bfloat16"), (200, "float32"), (100, "float64")])
def test_wide_heads(size, dtype, device):
    call = tensors((1, 2, 9, size), (1, 1, 40, size), dtype) | {"actual_seq_kvlen": [35]}
    tolerance = TOLERANCES[dtype] * 2
    out = call_on(device, attend, call)[0]
    np.testing.assert_allclose(wide(out), reference(**call)["out"], tolerance, tolerance, False)


def test_a_head_too_wide_for_the_tiles_stores_its_scores_and_says_so():
    call = tensors((1, 1, 3, 1030), (1, 1, 5, 1030))
    _, executor = attend.get_workspace_size(**call, out=(out := 0 * call["query"]))
    attend.run(aclnn.empty_workspace(executor), executor)
    assert "stores its scores" in executor.plan.notes[0]
    assert_near(out, reference(**call)["out"])


def test_on_cuda_a_block_out_of_range_reads_zeros_and_is_reported(cuda):
    call = tensors((1, 4, 1, 32), (2, 2, 8, 32))
    call |= {"actual_seq_kvlen": array([1 << 30], "int32"), "block_table": np.array([[1, -7]])}
    out = place(0 * call["query"], cuda)
    given = {name: place(each, cuda) for name, each in call.items()}
    attend(**{name: each.tensor for name, each in given.items()}, out=(out.tensor, None))
    with pytest.raises(aclnn.AclnnError, match=r"161002.*FusedInfer"):
        aclnn.synchronize()
    call["key"][0] = call["value"][0] = 0
    safe = {"actual_seq_kvlen": [16], "block_table": np.array([[1, 0]])}
    assert_near(read(out), reference(**call | safe)["out"])


def test_on_cuda_decoding_splits_the_keys_and_prefill_has_a_bounded_workspace(cuda):
    cache = spec((1, 8, 32768, 128), "float16")
    for queries, parts in ((1, 64), (32768, 1)):
        query = spec((1, 32, queries, 128), "float16")
        size, executor = attend.get_workspace_size(query, cache, cache, sparse_mode=3, out=query)
        (nest,) = executor.plan.launches[0].nests
        assert nest.attention.parts == parts
        assert size < 1.1 * 32 * queries * parts * 128 * 4
