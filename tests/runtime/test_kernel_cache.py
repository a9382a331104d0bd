"""Compiled kernels on disk and in memory."""

import gc
import os
import resource
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest

import aclnn
from aclnn.runtime import cache
from aclnn.runtime.cpu import backend
from tests.support.machines import RUNNABLE, forget_plans, planning_for
from tests.support.programs import finish, run, start

NOBODY = 65534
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


def test_an_entry_that_others_can_write_or_own_is_not_loaded(folder):
    compilations()
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert [compilations(), compilations()] == [1, 0]
    if os.geteuid() == 0:
        os.chown(entry, NOBODY, -1)
        assert [compilations(), compilations()] == [1, 0]
        os.chown(folder, NOBODY, -1)
        with pytest.warns(UserWarning, match="other users can write"):
            assert compilations() == 1


@pytest.mark.parametrize("make", [os.mkfifo, Path.mkdir, lambda path: path.symlink_to(path)])
def test_an_entry_that_is_no_file_is_a_miss(folder, make):
    compilations()
    (entry,) = folder.iterdir()
    entry.unlink()
    make(entry)
    assert compilations() == 1
    assert list(folder.iterdir()) == [entry]


def test_a_full_disk_only_costs_time(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        counts = [compilations(), compilations()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert counts == [1, 1] and not list(folder.iterdir())


def test_a_read_only_folder_serves_what_it_has(monkeypatch):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:  # only its owner can reach `tmp_path`
        monkeypatch.setenv("ACLNN_CACHE_DIR", name)
        cache.cached(["old"], lambda: b"stored", is_kernel=False)
        for path in (*Path(name).iterdir(), Path(name)):
            path.chmod(0o555)
        os.seteuid(user or NOBODY)  # root can write anywhere
        try:
            codes = [
                cache.cached([key], lambda: b"built", is_kernel=False) for key in ("old", "new")
            ]
        finally:
            os.seteuid(user)
        assert codes == [b"stored", b"built"] and len(os.listdir(name)) == 1


def test_trimming_passes_odd_entries_and_clears_abandoned_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    (tmp_path / "folder.kernel").mkdir()
    (tmp_path / "link.kernel").symlink_to("nowhere")
    for name in ("old.kernel", "new.kernel", "aclnn-old.partial", "aclnn-new.partial", "a.partial"):
        (tmp_path / name).touch()
    for path in tmp_path.iterdir():
        if "new" not in path.name:
            os.utime(path, (0, 0), follow_symlinks=False)
    cache.trim(tmp_path)
    kept = {"folder.kernel", "new.kernel", "aclnn-new.partial", "a.partial"}
    assert set(os.listdir(tmp_path)) == kept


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
    code = weakref.ref(executor._prepared.program._image.code[0])
    forget_plans()
    backend._KERNELS.clear()
    gc.collect()
    aclnn.glu.run(None, executor)
    assert out == 3 and code() is not None
    del executor
    gc.collect()
    assert code() is None
