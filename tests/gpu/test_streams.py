"""torch's streams, threads and graphs.

Compiling takes longer than a delay lasts, so each test runs its calls before the round that counts.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import aclnn
from tests.gpu.card import assert_near, exactly, thorough

WARM = 4  # rounds, of which the last takes the warm path


def formula(library, x, weight):
    return library.tanh(x @ weight / 16) + x


# It has a workspace and a call of cuBLAS.
layer = aclnn.compose(lambda x, weight: formula(aclnn, x, weight))


@pytest.fixture
def tensors(card):
    return card.noise(256, 256), card.noise(256, 256)


def test_both_forms_run_on_the_current_stream(card, tensors):
    x, weight = tensors
    out = torch.empty_like(x)
    _, executor = layer.get_workspace_size(x, weight, out=out)
    workspace = aclnn.empty_workspace(executor)
    for _ in range(WARM):
        with card.side_stream():
            card.delay()
            x.normal_()
            layer.run(workspace, executor)
            found = out.clone(), layer(x, weight).clone()
        assert_near(found, [formula(torch, *exactly(tensors))] * 2)


def test_a_named_stream_follows_the_current_one_and_keeps_its_inputs(card, tensors):
    x, weight = tensors
    stream = card.streams.Stream()
    for _ in range(WARM):
        card.delay()
        x.normal_()
        with card.streams.stream(stream):
            card.delay()
            card.delay()
        result = layer(x.clone(), weight, stream=card.named(stream))
        # Were the copy freed already, one of these would take its memory.
        others = [torch.full_like(x, torch.nan) for _ in range(8)]
        card.streams.current_stream().wait_stream(stream)
        assert_near(result, formula(torch, *exactly(tensors)))
        del others


def test_new_threads_have_no_context_and_streams_of_their_own(card, tensors):
    x, weight = tensors
    inputs = [x + each for each in range(4)]

    def work(own):
        first = layer(own, weight)
        with card.side_stream():
            later = [layer(own, weight) for _ in range(20)]
        return [first, *later]

    with ThreadPoolExecutor(len(inputs)) as pool:
        for own, results in zip(inputs, pool.map(work, inputs)):
            assert_near(results, [formula(torch, *exactly((own, weight)))] * len(results))


def test_a_graph_replays_both_forms_on_new_values(card, tensors):
    x, weight = tensors
    out = torch.empty_like(x)
    _, executor = layer.get_workspace_size(x, weight, out=out)
    workspace = aclnn.empty_workspace(executor)

    def both():
        layer.run(workspace, executor)
        return layer(out, weight)

    replay, result = card.captured(both)
    for _ in range(2):
        x.normal_()
        replay()
        assert_near(result, formula(torch, formula(torch, *exactly(tensors)), exactly(weight)))


@thorough
def test_the_profiler_times_each_launch(card, tensors):
    _, executor = layer.get_workspace_size(*tensors, out=torch.empty_like(tensors[0]))
    timings = aclnn.profile(executor)
    assert len(timings.launches) == len(executor.plan.launches)
    assert all(each.seconds > 0 and each.utilization for each in timings.launches)
