"""How the GPU benchmark judges. The times are given, so nothing here is timed."""

import json

import pytest
import torch

pytest.importorskip("tokenizers")

from benchmarks import gpu

LEVEL = {"aclnn": (0.99, 1.0, 1.01), "eager": (2.0,), "inductor": (1.0,), "copy": (0.95,)}


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"inductor": (0.995,)}, []),
        ({"eager": (0.98,)}, ["slower than eager"]),
        ({"inductor": (0.9, 0.98, 3.0)}, ["slower than inductor"]),
        ({"copy": (0.89,)}, ["bandwidth"]),
    ],
)
def test_an_operators_targets(change, missed):
    assert gpu.judged(LEVEL | change)["missed"] == missed


def test_the_targets_for_decoding_and_for_the_host():
    assert [gpu.judged_decoding(1, copy)["missed"] for copy in (0.69, 0.71)] == [["bandwidth"], []]
    assert [gpu.judged_host(each)["missed"] for each in (4e-6, 6e-6)] == [[], ["host time"]]


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)  # to undo what `main` sets
    monkeypatch.setattr(gpu, "diagnose", list)
    monkeypatch.setattr(gpu, "time_host", lambda device: gpu.judged_host(1e-6))
    path = tmp_path / "results.json"

    def run(pattern, decoding=None):
        monkeypatch.setattr(gpu, "time_decoding", lambda device: decoding())
        small = "--device", "cpu", "--tokens", "256", "--width", "64"
        code = gpu.main([*small, "--json", str(path), "--only", pattern])
        return code, json.loads(path.read_text())

    return run


@pytest.mark.parametrize(
    ("decoding", "code"),
    [
        (lambda: gpu.judged_decoding(1, 0.8), 0),
        (lambda: gpu.judged_decoding(1, 0.6), gpu.MISSED),
        (lambda: 1 / 0, gpu.FAILED),
    ],
)
def test_a_miss_or_a_failure_fails_the_run_and_the_next_job_still_runs(decoding, code, run):
    found, results = run("decoding|host time", decoding)
    assert found == code and results["complete"] and "rehearsal" in results["card"]
    assert [row["job"] for row in results["rows"]] == ["decoding", "host time"]


def test_a_run_that_times_nothing_fails(run):
    with pytest.raises(SystemExit, match="2"):
        run("no such job")
