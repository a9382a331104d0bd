"""Compiled kernels on disk and in memory."""

import gc
import weakref

import numpy as np
import pytest

import aclnn
from aclnn.runtime import cache
from aclnn.runtime.cpu import backend
from tests.machines import RUNNABLE, forget_plans, planning_for
from tests.programs import finish, run, start

PROGRAM = """
    import numpy as np, aclnn
    assert (aclnn.glu(np.array([6, 0], np.float32)) == 3).all()
    print(aclnn.cache_info().kernels_compiled)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    aclnn.neg(np.ones(2))  # so that the launcher is loaded, and stays out of the folder
    monkeypatch.setenv("ACLNN_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def compilations():
    """Of one call, made as a new process would make it."""
    forget_plans()
    backend._KERNELS.clear()
    before = aclnn.cache_info().kernels_compiled
    assert aclnn.glu(np.array([6, 0], np.float32)) == 3
    return aclnn.cache_info().kernels_compiled - before


def test_a_second_process_compiles_nothing_and_needs_no_c_compiler(tmp_path):
    assert [run(PROGRAM, ACLNN_CACHE_DIR=tmp_path, PATH="") for _ in range(2)] == ["1", "0"]


def test_processes_may_race_on_a_cold_cache(tmp_path):
    racers = [start(PROGRAM, ACLNN_CACHE_DIR=tmp_path) for _ in range(4)]
    assert "1" in list(map(finish, racers))
    assert {path.suffix for path in tmp_path.iterdir()} == {".kernel"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + b"\xcc" * 64 + data[264:],
    ],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    assert [compilations(), compilations()] == [1, 0]
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.skipif("sse2" not in RUNNABLE, reason="needs a second instruction set")
def test_an_object_for_another_cpu_is_never_loaded(folder):
    with planning_for(RUNNABLE["sse2"]):
        assert compilations() == 1
    (foreign,) = folder.iterdir()
    assert compilations() == 1
    (own,) = set(folder.iterdir()) - {foreign}
    own.write_bytes(foreign.read_bytes())
    assert compilations() == 1


def test_a_folder_that_others_can_write_is_not_used(folder):
    compilations()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert compilations() == 1


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="not using the kernel cache"):
        assert [compilations(), compilations()] == [1, 1]


def test_the_folder_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 10)
    for number in range(1000):
        cache.cached([str(number)], lambda: b"code", is_kernel=False)
    assert len(list(folder.iterdir())) < 700
    cache.trim(folder)
    assert len(list(folder.iterdir())) == 10


def test_an_executor_keeps_its_code_alive_and_nothing_else_does():
    x, out = np.array([6, 0], np.float32), np.zeros(1, np.float32)
    _, executor = aclnn.glu.get_workspace_size(x, -1, out)
    code = weakref.ref(executor._prepared.program._alive[0])
    forget_plans()
    backend._KERNELS.clear()
    gc.collect()
    aclnn.glu.run(None, executor)
    assert out == 3 and code() is not None
    del executor
    gc.collect()
    assert code() is None
