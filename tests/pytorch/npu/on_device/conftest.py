"""These tests need the device, which a process cannot give up, so `test_plugin.py` runs them.

By hand: pytest --aclnn-npu tests/pytorch/npu/on_device
"""

import collections

import pytest
import torch
import torch_npu

import aclnn


@pytest.fixture(autouse=True)
def seeded():
    torch_npu.npu.set_compile_mode(jit_compile=False)
    torch.manual_seed(0)


@pytest.fixture
def found():
    """A function that lists the findings with a verdict that this test has added to."""
    report = aclnn.simulate_npu("910b")

    def counts():
        return collections.Counter({repr(each): each.count for each in report.findings})

    before = counts()
    return lambda *verdicts: [
        each for each in report.findings if each.verdict in verdicts and not before[repr(each)]
    ]
