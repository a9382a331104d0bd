"""Two ranks under DistributedDataParallel train as one process does on the whole batch."""

import datetime
import os
import sys

import pytest
import torch
from torch import distributed, nn

import aclnn
from tests.support.programs import finish, start

STEPS, ROWS = 3, 8


@aclnn.compose
def gate(x, gamma):
    return aclnn.swiglu(aclnn.rms_norm(x, gamma)[0])


def eager_gate(x, gamma):
    a, b = nn.functional.rms_norm(x, gamma.shape, gamma, 1e-6).chunk(2, -1)
    return nn.functional.silu(a) * b


class Network(nn.Module):
    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.down = nn.Linear(6, 16), nn.Linear(8, 2)
        self.gamma = nn.Parameter(torch.rand(16) + 0.5)
        self.activation = activation

    def forward(self, x):
        return self.down(self.activation(self.up(x), self.gamma)).tanh()


def train(model, rows):
    generator = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(STEPS):
        x, target = (torch.randn(ROWS, width, generator=generator)[rows] for width in (6, 2))
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()
    return [each.detach() for each in model.parameters()]


def rank_main(rank, folder):
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(os.path.join(folder, "store"), 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(minutes=5),
    )
    # Small buckets make torch.compile cut the graph between them.
    distributed._DEFAULT_FIRST_BUCKET_BYTES = 64
    eager, other = (
        nn.parallel.DistributedDataParallel(Network(gate), bucket_cap_mb=1e-4) for _ in "12"
    )
    models = eager, torch.compile(other, backend="aclnn")
    trained = [train(model, slice(rank, None, 2)) for model in models]
    torch.save(trained, os.path.join(folder, f"{rank}.pt"))
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_gloo_available(), reason="this torch has no gloo")
def test_two_ranks_match_one_process(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    ranks = [
        start(
            f"from {__name__} import rank_main; rank_main({rank}, {str(tmp_path)!r})",
            GLOO_SOCKET_IFNAME=loopback,
        )
        for rank in range(2)
    ]
    try:
        expected = train(Network(eager_gate), slice(None))
        for each in ranks:
            finish(each)
    finally:
        for each in ranks:
            each.kill()
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), [expected, expected])
