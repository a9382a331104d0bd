"""The fast paths. Where one is off, the results stay right, so these also check that it is on."""

import pytest
import torch

import aclnn
from aclnn.api.base import BaseOperator
from aclnn.runtime.cuda import graphs
from aclnn.runtime.executor import Executor
from tests.support.machines import forget_plans


@pytest.mark.parametrize("is_inference", [False, True])
def test_repeated_calls_skip_the_checks(is_inference, card, monkeypatch):
    with torch.inference_mode(is_inference):
        x, out = card.noise(40, 24), card.noise(40, 24)
        _, executor = aclnn.neg.get_workspace_size(x, out)
        for is_warm in (False, False, False, True):
            if is_warm:
                monkeypatch.delattr(BaseOperator, "_read")
                monkeypatch.delattr(Executor, "_run")
            x.normal_()
            aclnn.neg.run(None, executor)
            assert torch.equal(out, -x) and torch.equal(aclnn.neg(x), -x)


def formula(x, y, scale):
    """Unfused, it has enough launches for a graph. Its arithmetic rounds alike everywhere."""
    total = x + y
    for _ in range(graphs.MIN_LAUNCHES // 2):
        total = x - total
        total = total + total
    return total * scale


chain = aclnn.compose(formula)


@pytest.fixture
def graph_launches(monkeypatch):
    """Whether each attempt launched a graph, but for those that repeat the last one exactly."""
    forget_plans()
    found, launch = [], graphs.Graph._launch
    monkeypatch.setattr(
        graphs.Graph, "_launch", lambda *given: found.append(launch(*given)) or found[-1]
    )
    return found


def test_new_tensors_and_numbers_leave_a_graphs_launches_in_flight_alone(card, graph_launches):
    x = card.noise(1000)
    for _ in range(3):
        chain(x, x, 1.5, fuse=False)
    calls = [(x, card.noise(1000), 2.5 + each) for each in range(6)]
    graph_launches.clear()
    card.delay()
    results = [chain(*each, fuse=False) for each in calls]
    for result, arguments in zip(results, calls):
        assert torch.equal(result, formula(*arguments))
    assert graph_launches == [True] * len(calls) * card.is_real


def test_a_graph_is_launched_again_and_moves_between_streams(card, graph_launches):
    x, y, out = (card.noise(1000) for _ in range(3))
    _, executor = chain.get_workspace_size(x, y, 3.0, out=out, fuse=False)
    workspace = aclnn.empty_workspace(executor)
    for _ in range(2):
        with card.side_stream():
            for _ in range(3):
                card.delay()
                x.normal_()
                chain.run(workspace, executor)
                assert torch.equal(out, formula(x, y, 3.0))
    assert graph_launches == [True] * 2 * card.is_real
