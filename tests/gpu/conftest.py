"""Tests on the tensors of torch, CuPy and JAX. Without a GPU, the same bodies run on the CPU."""

import os

import pytest
import torch

from aclnn.selftest import memory
from tests.conftest import cuda_driver
from tests.gpu.card import Card, Rehearsal, TorchBuffer

# JAX would take three quarters of the card's memory from the tests beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def card(request, monkeypatch):
    torch.manual_seed(0)
    # By default PyTorch's convolutions round float32 to TF32, which aclnn never does.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if cuda_driver() != "gpu":
        yield Rehearsal()
        return
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    request.getfixturevalue("cuda")
    yield Card()
    torch.cuda.synchronize()  # so that a fault is laid to the test that caused it


@pytest.fixture
def torch_memory(card, monkeypatch):
    """The self-test's tensors are torch's."""
    monkeypatch.setattr(memory, "allocate", TorchBuffer)
