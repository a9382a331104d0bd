"""The devices that tests run on, and settings that make every run alike."""

import ctypes
import functools
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import standin

os.environ["ACLNN_CACHE_DIR"] = str(Path(__file__).resolve().parents[1] / ".cache" / "kernels")
os.environ.pop("ACLNN_PLATFORM", None)

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@functools.cache
def cuda_driver() -> str:
    """Which driver this process has: "gpu", "standin", or "idle" for a real one with no card."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        library = None
    if library is None or hasattr(library, "standin_lookup"):
        standin.install()
        return "standin"
    return "idle" if library.cuInit(0) else "gpu"


@pytest.fixture
def cuda():
    """The device "cuda:0": a GPU if there is one, else the stand-in, whose faults fail the test."""
    pytest.importorskip("cuda.bindings.driver")
    if cuda_driver() == "idle":
        pytest.skip("NVIDIA's driver finds no GPU, and keeps the stand-in from loading")
    if cuda_driver() == "gpu":
        yield "cuda:0"
        return
    standin.reset()
    yield "cuda:0"
    faults = standin.take_faults()
    standin.reset()
    assert not faults


@pytest.fixture
def standin_cuda(cuda):
    """As `cuda`, for a test that needs the stand-in's records or controls."""
    if cuda_driver() != "standin":
        pytest.skip("needs the stand-in driver")
    return cuda


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    return request.param if request.param == "cpu" else request.getfixturevalue("cuda")
