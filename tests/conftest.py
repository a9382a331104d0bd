"""The devices that tests run on, and settings that make every run alike."""

import ctypes
import functools
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from aclnn.runtime.cuda import cublas
from aclnn.selftest import memory
from tests import standin
from tests.support.passes import verify_between_passes

os.environ["ACLNN_CACHE_DIR"] = str(Path(__file__).resolve().parents[1] / ".cache" / "kernels")
os.environ.pop("ACLNN_PLATFORM", None)
# Before torch loads: threads that spin would take the cores of the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Without bytecode, each program that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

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
        return "standin"
    if hasattr(library, "standin_lookup"):
        return "standin"
    return "idle" if library.cuInit(0) else "gpu"


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: it runs on a GPU where there is one")
    config.addinivalue_line("markers", "unsanitized: it is too large for the sanitizer")
    configure_library()


def configure_library():
    verify_between_passes()
    # The first libcuda.so.1 to be loaded stays, so a real one must get in before the stand-in.
    if cuda_driver() == "standin":
        # For the whole session, since plans remember whether there was a cuBLAS.
        cublas._locate = standin.cublas_path


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        names = set(item.fixturenames)
        given = item.callspec.params if hasattr(item, "callspec") else {}
        is_chosen = given.get("device") == "cuda:0" or "either_way" in given
        if (is_chosen or names & {"cuda", "card"}) and "standin_cuda" not in names:
            item.add_marker("cuda")


def pytest_collection_finish():
    """Dynamo collects garbage after each compilation, which would walk every collected test."""
    gc.freeze()


def pytest_report_header():
    return f"CUDA driver: {cuda_driver()}"


@pytest.fixture
def cuda(monkeypatch):
    """The device "cuda:0": a GPU if there is one, else the stand-in, whose faults fail the test."""
    pytest.importorskip("cuda.bindings.driver")
    if cuda_driver() == "idle":
        pytest.skip("NVIDIA's driver finds no GPU, and keeps the stand-in from loading")
    # Where each access is checked against its allocation, sentinels would only hide overreads.
    if cuda_driver() == "standin" or os.environ.get("ACLNN_TEST_SANITIZED"):
        monkeypatch.setattr(memory, "SENTINEL_BYTES", 0)
    if cuda_driver() == "gpu":
        yield "cuda:0"
        return
    standin.install()
    standin.reset()
    yield "cuda:0"
    faults, stack_frames = standin.take_faults(), standin.counters.stack_frames
    standin.reset()
    assert not faults
    assert not stack_frames, "a kernel has a stack frame or spills"


@pytest.fixture
def standin_cuda(cuda):
    """As `cuda`, for a test that needs the stand-in's records or controls."""
    if cuda_driver() != "standin":
        pytest.skip("needs the stand-in driver")
    return cuda


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    return request.param if request.param == "cpu" else request.getfixturevalue("cuda")
