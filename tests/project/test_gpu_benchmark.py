"""The GPU benchmark's exit code. The times are given, so nothing here is timed."""

import pytest
import torch

from benchmarks import gpu

SMALL = ["--device", "cpu", "--tokens", "256", "--width", "64", "--only"]
LEVEL = {"aclnn": 1.0, "eager": 2.0, "compile": 1.0, "copy": 0.95}


def exit_code(monkeypatch, pattern, host=1, **times):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)  # to undo what `main` sets
    monkeypatch.setattr(gpu, "measure", lambda job, device: LEVEL | times)
    monkeypatch.setattr(gpu, "host_microseconds", lambda device: host)
    return gpu.main([*SMALL, pattern])


@pytest.mark.parametrize(
    ("change", "code"),
    [({}, 0), ({"eager": 0.9}, 3), ({"compile": 0.9}, 3), ({"copy": 0.8}, 3), ({"host": 6}, 3)],
)
def test_each_missed_target_fails_the_run(change, code, monkeypatch):
    assert exit_code(monkeypatch, "softmax", **change) == code


def test_a_run_that_times_nothing_fails(monkeypatch):
    with pytest.raises(SystemExit, match="2"):
        exit_code(monkeypatch, "no such job")
