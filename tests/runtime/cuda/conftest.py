import pytest

from tests.support.torch_cuda import TorchOnStandIn


@pytest.fixture
def gpu(standin_cuda, monkeypatch):
    """torch's CUDA, with plain tensors over the stand-in's memory."""
    return TorchOnStandIn(monkeypatch)
