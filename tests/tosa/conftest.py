"""Arm's tools pin an older NumPy, so only the environment of `make test-arm` has them."""

import importlib.util

import pytest


def pytest_addoption(parser):
    parser.addoption("--arm-tools", action="store_true", help="Fail where Arm's tools are missing.")


@pytest.fixture(scope="session")
def arm_tools(request):
    missing = [name for name in ("tosa_tools", "ethosu") if not importlib.util.find_spec(name)]
    if missing and request.config.getoption("--arm-tools", False):
        pytest.fail(f"{' and '.join(missing)} must be installed")
    if missing:
        pytest.skip("`make test-arm` runs this, with Arm's tools")
