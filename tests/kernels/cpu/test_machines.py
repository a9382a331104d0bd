"""The record of what differs between processors, and kernels under each family's tuning."""

import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn.kernels.cpu.machine import GENERIC, TUNINGS, ZEN3, cache_sizes, host
from tests.support.machines import PAST_THE_CACHE, planning_for

only_x86 = pytest.mark.skipif(not host().is_x86, reason="only x86 streams its stores")


def streams(executor):
    return "nontemporal !0" in executor.plan.launches[0].source


@pytest.mark.parametrize(
    ("caches", "kibibytes"),
    [
        (
            ["Data 1 48K", "Instruction 1 64K", "Unified 2 2048K", "Unified 3 9000K"],
            (48, 2048, 9000),
        ),
        (["Data 1 64K", "Unified 2 1024K"], (64, 1024, 1024)),
        (["Data 1 0K", "Unified 2 unknown", "Unified 3 4096K"], (32, 256, 4096)),
        ([], (32, 256, 32 << 10)),
    ],
)
def test_cache_sizes_are_the_systems_or_else_defaults(tmp_path, caches, kibibytes):
    for index, cache in enumerate(caches):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, text in zip(("type", "level", "size"), cache.split()):
            (folder / name).write_text(f"{text}\n")
    assert cache_sizes(tmp_path) == tuple(each << 10 for each in kibibytes)


def test_every_tuning_is_tested():
    assert {each.tuning for each in PAST_THE_CACHE.values()} == {GENERIC, *TUNINGS.values()}


@pytest.mark.parametrize("name", PAST_THE_CACHE)
def test_two_streams_at_any_distance_from_their_load(name):
    both = aclnn.compose(lambda x: (x + x, x * x))
    memory = np.random.default_rng(0).integers(-9, 9, 4 * 4096).astype(np.float32)
    x = memory[:3000]
    with planning_for(PAST_THE_CACHE[name]):
        for gap in (0, 16, 48, 64, 500):
            outputs = tuple(memory[start + gap :][:3000] for start in (4096, 8192))
            both(x, out=outputs)
            np.testing.assert_array_equal(outputs, [x + x, x * x])


@only_x86
@pytest.mark.parametrize(
    ("tuning", "rows", "expected"),
    [(GENERIC, 1024, False), (GENERIC, 2048, True), (ZEN3, 2048, False)],
)
def test_a_kernel_counts_on_its_share_of_a_large_cache(tuning, rows, expected):
    x, out = np.empty((2, rows, 4096), np.float32)
    with planning_for(evolve(host(), tuning=tuning, cache_bytes=96 << 20)):
        assert streams(aclnn.neg.get_workspace_size(x, out)[1]) == expected


@only_x86
@pytest.mark.parametrize(
    ("tuning", "caches", "expected"), [(GENERIC, 2, True), (ZEN3, 2, False), (ZEN3, 5, True)]
)
def test_a_fill_streams_once_the_cache_stops_absorbing_it(tuning, caches, expected):
    out = np.ones(caches << 10, np.float32)
    with planning_for(evolve(host(), tuning=tuning, cache_bytes=4 << 10)):
        _, executor = aclnn.inplace_fill_scalar.get_workspace_size(out, 3)
        aclnn.inplace_fill_scalar.run(None, executor)
    assert streams(executor) == expected
    assert (out == 3).all()


@pytest.mark.parametrize(("tuning", "expected"), [(GENERIC, True), (ZEN3, False)])
def test_a_plain_sum_past_the_cache_prefetches_only_where_that_helps(tuning, expected):
    x, out = np.ones((64, 4096), np.float32), np.empty(64, np.float32)
    with planning_for(evolve(host(), tuning=tuning, cache_bytes=4 << 10)):
        _, executor = aclnn.reduce_sum.get_workspace_size(x, [1], out=out)
        aclnn.reduce_sum.run(aclnn.empty_workspace(executor), executor)
    assert ("prefetch" in executor.plan.launches[0].loops) == expected
    assert (out == 4096).all()
