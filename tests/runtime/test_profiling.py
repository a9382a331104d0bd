"""`aclnn.profile`: what it runs, what it leaves behind, and what it reports."""

import itertools
import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.runtime import clocks, limits
from tests import standin
from tests.support.calling import assert_near, assert_same_bits, noise, place, read
from tests.support.cuda import captured, new_stream
from tests.support.pages import assert_inert, parse, text_of

X = noise((6, 50))


@aclnn.compose
def chain(x):
    """Unfused, it is three launches."""
    return (x + x) * x - x


LINE = f"test_profiling.py:{chain._function.__code__.co_firstlineno + 3}"


def expected(x):
    return (x + x) * x - x


def planned(device):
    x, out = place(X, device), place(np.zeros_like(X), device)
    return chain.get_workspace_size(x.tensor, out=out.tensor, fuse=False)[1], out


def refusal(*arguments, **options):
    with pytest.raises(aclnn.AclnnError) as caught:
        aclnn.profile(*arguments, **options)
    return str(caught.value)


def test_it_times_each_launch_and_leaves_the_result(device):
    executor, out = planned(device)
    timings = aclnn.profile(executor, repeats=3)
    assert_same_bits(read(out), expected(X))
    assert [timing.launch for timing in timings.launches] == list(executor.plan.launches)
    assert timings.seconds > 0
    for timing in timings.launches:
        assert len(timing.spans) == 3
        assert 0 < timing.best_seconds <= timing.seconds


def test_the_table_and_the_trace_report_what_the_clock_read(monkeypatch):
    # Microseconds before and within each timed pass: a warm-up, then a whole run and its launches.
    passes = [[9, 9, 9], [7], [1, 2, 6], [5], [1, 4, 6], [90], [80, 3, 6]]
    ticks = itertools.accumulate(1000 * each for taken in passes for each in (500, *taken))
    monkeypatch.setattr(clocks, "time", SimpleNamespace(perf_counter_ns=ticks.__next__))
    timings = aclnn.profile(planned("cpu")[0], repeats=3)
    assert timings.launches[1].bandwidth == pytest.approx(3 * X.nbytes / 3e-6)
    monkeypatch.setattr(limits, "bandwidth", lambda device: 4.8e9)
    assert timings.by_operator[0] == ("sub", pytest.approx(6e-6), pytest.approx(0.6), (2,))
    assert timings.by_line == ((LINE, pytest.approx(10e-6), 1, (0, 1, 2)),)
    assert str(timings).splitlines() == [
        "chain on native (cpu, fuse=False): 7.0 us a run, the median of 3 repeats",
        "launch  median us  best us  share     moved  GB/s           reaches  main step",
        f"     0        1.0      1.0    10%  2.34 KiB  2.40  50% of bandwidth  add  {LINE}",
        f"     1        3.0      2.0    30%  3.52 KiB  1.20  25% of bandwidth  mul  {LINE}",
        f"     2        6.0      6.0    60%  3.52 KiB  0.60  12% of bandwidth  sub  {LINE}",
        "",
        "total us  share  launches  source line",
        f"    10.0   100%         3  {LINE}  return (x + x) * x - x",
        "",
        "total us  share  launches  operator",
        "     6.0    60%         1  sub",
        "     3.0    30%         1  mul",
        "     1.0    10%         1  add",
        "",
        "Times are medians of 3 repeats. "
        "This machine reaches 4.8 GB/s from memory (its bandwidth).",
    ]
    trace = json.loads(timings.to_chrome_trace())
    events = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert trace["format"] == 1
    assert [event["name"] for event in events] == ["0: Add#1", "1: Mul#2", "2: Sub#3"] * 3
    assert [event["dur"] for event in events] == [1, 2, 6, 1, 4, 6, 80, 3, 6]
    assert [event["ts"] for event in events] == [0, 1, 3, 9, 10, 14, 20, 100, 103]
    assert events[1]["args"].pop("origin") == f"mul in chain at {LINE}"
    assert events[1]["args"] == {"launch": 1, "repeat": 0, "bytes_moved": 3600, "GB/s": 1.8}


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("layout", ["dense", "transposed", "stepped", "negative", "misaligned"])
def test_in_place_ends_as_after_one_run(device, layout, fuse):
    x = place(X, device, layout)
    aclnn.profile(chain.get_workspace_size(x.tensor, out=x.tensor, fuse=fuse)[1], repeats=2)
    assert_same_bits(read(x), expected(X))


def test_a_partial_overlap_ends_as_after_one_run():
    memory = noise(101, "float16")
    result = np.concatenate([memory[:1], expected(memory[:-1])])
    aclnn.profile(chain.get_workspace_size(memory[:-1], out=memory[1:])[1])
    assert_same_bits(memory, result)


def test_products_and_lookups_are_timed_too(device):
    layer = aclnn.compose(
        lambda table, rows, weight: aclnn.softmax(aclnn.embedding(table, rows) @ weight)
    )
    arrays = X, np.arange(40) % 6, noise((50, 30)), np.zeros((40, 30), np.float32)
    *inputs, out = (place(each, device) for each in arrays)
    executor = layer.get_workspace_size(*(each.tensor for each in inputs), out=out.tensor)[1]
    assert len(aclnn.profile(executor, repeats=1).launches) == len(executor.plan.launches) > 1
    powers = np.exp(X[arrays[1]].astype(float) @ arrays[2])
    assert_near(read(out), powers / powers.sum(-1, keepdims=True), 1e-4, 1e-4)


def test_ctrl_c_gives_back_an_input_that_was_overwritten(monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(clocks._HostClock, "intervals", interrupt)
    x = X.copy()
    with pytest.raises(KeyboardInterrupt):
        aclnn.profile(chain.get_workspace_size(x, out=x)[1])
    assert_same_bits(x, X)


def test_a_plan_without_launches(device):
    empty = place(noise((0, 4)), device).tensor
    timings = aclnn.profile(aclnn.neg.get_workspace_size(empty, empty)[1])
    assert timings.launches == () and len(str(timings).splitlines()) == 1
    assert all(each["ph"] == "M" for each in json.loads(timings.to_chrome_trace())["traceEvents"])


def test_it_refuses_what_run_refuses_and_writes_nothing(device):
    executor, out = planned(device)
    short = place(np.zeros(8, np.uint8), device).tensor
    assert "chain failed with 161002 (PARAM_INVALID) on native" in refusal(executor, short)
    assert "`workspace`" in refusal(executor, "text")
    assert "`stream`" in refusal(executor, stream="text")
    assert "`executor`" in refusal(executor.plan)
    for repeats in (0, -1, 1.0, True, "3", None, 1 << 70):
        assert "`repeats`" in refusal(executor, repeats=repeats)
    spec = aclnn.TensorSpec(4, "float32", device=device)
    assert "must be rebound" in refusal(aclnn.neg.get_workspace_size(spec, spec)[1])
    assert not read(out).any()


def test_torch_tensors_are_watched_and_bumped_as_by_one_run():
    torch = pytest.importorskip("torch")
    x = torch.ones(1000)
    executor = aclnn.neg.get_workspace_size(x, x)[1]
    aclnn.profile(executor, repeats=np.int64(2))
    assert x._version == 1 and x.eq(-1).all()
    x.untyped_storage().resize_(0)
    assert "`input`" in refusal(executor)


def test_all_cuda_work_is_on_the_stream_and_done_on_return(standin_cuda):
    (executor, out), stream = planned(standin_cuda), new_stream()
    with standin.deferred():
        timings = aclnn.profile(executor, aclnn.empty_workspace(executor), stream, repeats=2)
        assert {launch.stream for launch in standin.launches} == {stream}
    assert len(standin.launches) == 3 * (2 + 2 * 2)
    assert all(timing.seconds > 0 for timing in timings.launches)
    assert_same_bits(read(out), expected(X))


def test_a_capturing_stream_is_refused_and_its_capture_survives(cuda):
    (executor, out), stream = planned(cuda), new_stream()
    workspace = aclnn.empty_workspace(executor)
    with captured(stream) as graph:
        assert "must not be capturing" in refusal(executor, stream=stream)
        chain.run(workspace, executor, stream)
    graph.replay()
    assert_same_bits(read(out), expected(X))


@pytest.mark.parametrize("call", ["cuEventCreate", "cuEventRecord", "cuEventElapsedTime"])
def test_a_driver_failure_is_an_error(call, standin_cuda):
    executor, _ = planned(standin_cuda)
    standin.inject(call, 2, after=1)
    assert f"361001 (RUNTIME_ERROR) on native: {call}" in refusal(executor)


@pytest.fixture
def small_trials(monkeypatch):
    monkeypatch.setattr(limits, "_ROWS", (2, 4))
    monkeypatch.setattr(limits, "_EXTENTS", (32,))
    yield
    limits._bandwidth.cache_clear()
    limits._peak.cache_clear()


def test_the_limits_are_measured_once(device, small_trials):
    first = limits.bandwidth(device), limits.peak(device, FLOAT32)
    assert all(0 < each < math.inf for each in first)
    assert first == (limits.bandwidth(device), limits.peak(device, FLOAT32))


def test_totals_shares_and_the_page_follow_the_clock(monkeypatch):
    @aclnn.compose
    def layers(x, weights):
        for weight in weights:
            x = x @ weight
            x = aclnn.softmax(x)
        return x

    x, weight = noise((16, 128)), noise((128, 128))
    executor = layers.get_workspace_size(x, [weight] * 3, out=np.empty_like(x))[1]
    launches = [10, 40, 20, 50, 30, 50]  # microseconds, of products and softmaxes in turn
    passes = [launches, [190], launches]
    ticks = itertools.accumulate(1000 * each for taken in passes for each in (500, *taken))
    monkeypatch.setattr(clocks, "time", SimpleNamespace(perf_counter_ns=ticks.__next__))
    monkeypatch.setattr(limits, "bandwidth", lambda device: 1e11)
    monkeypatch.setattr(limits, "peak", lambda device, dtype: 1e11)
    timings = aclnn.profile(executor, repeats=1)
    shares = [(each.share, each.launches) for each in timings.by_line]
    assert shares == [(pytest.approx(0.7), (1, 3, 5)), (pytest.approx(0.3), (0, 2, 4))]
    assert [each.name for each in timings.by_operator] == ["softmax", "matmul"]
    product, softmax = (each.utilization for each in timings.launches[:2])
    assert product == (pytest.approx(2 * 16 * 128 * 128 / 10e-6 / 1e11), "peak")
    assert softmax == (pytest.approx(2 * x.nbytes / 40e-6 / 1e11), "bandwidth")
    assert re.search(r"0 +3 x +20.0 +10.0 +30% .* 26% of peak", str(timings))
    assert "3 x" not in timings.to_text(full=True)

    assert_inert(root := parse(timings.to_html()))
    rows = [[text_of(cell) for cell in row] for row in root.find(".//table")[1:]]
    assert [row[:4] for row in rows] == [
        ["70.0%", "140 us", "3", "50 us"],
        ["30.0%", "60 us", "3", "20 us"],
    ]
    assert "x = aclnn.softmax(x)" in rows[0][-1] and rows[1][4] == "26% of peak"
    for form in (timings.to_text, timings.to_html):
        with pytest.raises(aclnn.AclnnError, match="`full`"):
            form(full="no")


@pytest.mark.parametrize(("mode", "pairs"), [(0, 64 * 96), (3, sum(range(33, 97)))])
def test_attention_counts_the_keys_that_its_queries_see(mode, pairs):
    attend = aclnn.compose(
        lambda q, k, length: aclnn.fused_infer_attention_score(
            q, k, k, actual_seq_kvlen=length, sparse_mode=mode
        )[0]
    )
    query, key = (aclnn.TensorSpec((1, 2, n, 32), "float32") for n in (64, 96))

    def counts(length):
        plan = attend.get_workspace_size(query, key, length, out=query)[1].plan
        return [each.operations for each in plan.launches if each.operations != 0]

    assert counts(None) == [2 * pairs * 2 * (32 + 32)]
    assert counts(aclnn.TensorSpec(1, "int32")) == [None]
