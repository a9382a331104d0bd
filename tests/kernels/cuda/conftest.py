"""The device, with cuBLAS and without it."""

import pytest

from aclnn.runtime.cuda import cublas
from tests.support.machines import forget_plans


@pytest.fixture
def with_cublas(cuda):
    if not cublas.is_available():
        pytest.skip(cublas.describe())
    return cuda


@pytest.fixture
def without_cublas(cuda, monkeypatch):
    monkeypatch.setattr(cublas, "_load", lambda: "cannot be loaded")
    forget_plans()
    yield cuda
    forget_plans()


@pytest.fixture(params=["with_cublas", "without_cublas"])
def either_way(request):
    return request.getfixturevalue(request.param)
