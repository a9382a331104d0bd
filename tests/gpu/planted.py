"""Faults that the sanitizer must report, or its silence about the other tests means nothing.

`tools/check_gpu.py` runs each in a process of its own. The suite does not collect this file.
"""

import numpy as np

import aclnn
from aclnn.layout import checked_layout
from aclnn.runtime.cuda.memory import DeviceArray
from aclnn.runtime.intake import read_tensor
from tests.support.calling import noise, place


def read_one_element_too_many(device):
    """From a tensor that is placed as all the others are."""
    x, out = place(noise(1000), device), place(np.zeros(1001, np.float32), device)
    real = read_tensor(x.tensor, "x")
    longer = checked_layout("x", (1001,), None, real.layout.dtype, device)
    aclnn.neg(DeviceArray(longer, real.address, None), out=out.tensor)
    aclnn.synchronize()


def test_in_the_librarys_memory(cuda):
    read_one_element_too_many(cuda)


def test_in_torchs_memory(card, torch_memory):
    read_one_element_too_many(card.device)
