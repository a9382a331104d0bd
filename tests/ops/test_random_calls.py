"""Each operator at random sizes, dtypes, strides, overlaps and profiles, against PyTorch."""

import random

import numpy as np
import pytest
import torch
from attrs import evolve

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.selftest.cases import Case
from aclnn.selftest.oracles import to_numpy
from aclnn.selftest.rows import Input, between, leaves
from aclnn.selftest.runner import Outcome
from aclnn.selftest.table import TABLE
from tests.fuzz.calls import RandomTrial, random_trial, with_pytorch_as_reference
from tests.fuzz.jobs import Job
from tests.support.junk import EFFORT
from tests.support.thinning import is_thinned

CALLS = {"cpu": 3 * EFFORT, "cuda:0": EFFORT // 10}


@pytest.mark.parametrize("name", TABLE)
def test_random_calls_match_pytorch(name, device):
    index = list(TABLE).index(name)
    wanted = CALLS[device] or int(index % 4 == 0)
    wanted = min(wanted, 1) if is_thinned(TABLE[name]) else wanted
    if not wanted:
        pytest.skip("a CUDA kernel is slow to compile, so a short run takes every fourth operator")
    for turn in range(wanted):
        assert list(Job("calls", device, 0, turn * len(TABLE) + index, draws=2).cases())


@pytest.mark.parametrize(("error", "outcome"), [(1e-7, Outcome.OK), (1e-5, Outcome.FAILED)])
def test_the_absolute_tolerance_excuses_no_more_than_it_says(error, outcome):
    row = TABLE["gelu"]
    tail = evolve(row.samples[0], arguments={"input": Input((50,), between(-6, -5))})
    off = evolve(row, reference=lambda **given: row.reference(**given) + error)
    trial = RandomTrial(Case(off, tail, FLOAT32, "random"), "cpu", chooser=random.Random(0))
    assert trial.run("native", fuse=True).outcome is outcome


def in_plain_memory(value, as_torch):
    """A copy with the same strides, of a kind that shortcuts recognise."""
    if isinstance(value, list):
        return [in_plain_memory(each, as_torch) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    strides = [abs(each) for each in value.strides] if as_torch else value.strides
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, value.shape)]
    memory = np.zeros(sum(map(abs, reaches)) + value.itemsize, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, memory, -sum(min(n, 0) for n in reaches), strides)
    copy[...] = value
    if not as_torch:
        return copy
    flat = torch.from_numpy(memory).view(getattr(torch, value.dtype.name))
    return flat.as_strided(value.shape, [stride // value.itemsize for stride in strides])


def described(result):
    if isinstance(result, list | tuple):
        return type(result), [described(each) for each in result]
    if isinstance(result, torch.Tensor):
        return result.stride(), described(to_numpy(result.contiguous()))
    return result if result is None else (result.dtype, result.strides, result.tobytes())


@pytest.mark.parametrize("name", TABLE)
def test_random_warm_calls_and_runs_repeat_cold_ones(name):
    row, operator = with_pytorch_as_reference(TABLE[name]), aclnn.operators[name]
    for seed in range(max(1, EFFORT // 2)):
        chooser = random.Random(f"{name} warm {seed}")
        given, as_torch = random_trial(chooser, row, "cpu")[0].arguments, chooser.random() < 0.5
        options = {"fuse": chooser.random() < 0.7}
        calls = []
        for _ in range(3):
            arguments = {key: in_plain_memory(each, as_torch) for key, each in given.items()}
            outputs = [] if row.in_place else row.outputs
            inputs = {key: each for key, each in arguments.items() if key not in outputs}
            calls.append(described(operator(**inputs, **options)))
        assert calls[0] == calls[2], seed

        _, executor = operator.get_workspace_size(**arguments, **options)
        written, runs = [arguments[key] for key in row.outputs if key in arguments], []
        for _ in range(3):
            for each in (each for value in written for each in leaves(value) if each is not None):
                each[...] = 1
            operator.run(aclnn.empty_workspace(executor), executor)
            runs.append(described(written))
        assert runs[0] == runs[2], seed
