"""The pytest plugin of `tools/check_gpu.py`, for runs that may be cut off at any moment.

It prints each outcome as it comes, on a line that the tool counts, and a failure's text with it.
"""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="I/N takes every Nth test, from the Ith")
    parser.addoption("--require-gpu", action="store_true", help="never rehearse in its place")


def pytest_sessionstart(session):
    from tests.conftest import cuda_driver

    if session.config.option.require_gpu and cuda_driver() != "gpu":
        raise pytest.UsageError("the driver finds no GPU")
    if not hasattr(session.config, "workerinput"):
        session.config.pluginmanager.register(Journal(session.config))


@pytest.hookimpl(trylast=True)  # after `-m` has selected
def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.option.shard.split("/"))
    items[:] = items[index::count]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """After an illegal access every test in the process would fail, so a new worker goes on."""
    result = yield
    if item.config.option.require_gpu and has_lost_its_context():
        if hasattr(item.config, "workerinput"):
            os._exit(1)
        item.session.shouldfail = "the CUDA context is lost"
    return result


def has_lost_its_context():
    from aclnn import AclnnError
    from aclnn.runtime.cuda import driver

    try:
        with driver.device_named("cuda:0"):
            driver.call("cuCtxSynchronize")
    except AclnnError:
        return True
    return False


class Journal:
    def __init__(self, config):
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")

    def pytest_collectreport(self, report):
        if not report.passed:
            self._write(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._write(report)

    def _write(self, report):
        reason = f" ({report.longrepr[2]})" if isinstance(report.longrepr, tuple) else ""
        text = f"\n{report.longreprtext}" * report.failed
        self._terminal.write(f"\n@ {report.outcome} {report.nodeid}{reason}{text}\n", flush=True)
