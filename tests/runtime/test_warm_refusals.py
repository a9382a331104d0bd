"""Only the long way refuses a call, so a shortcut must take none that the long way would refuse.

Each operator gets a shortcut for a valid call. Then each argument in turn is replaced by every kind
of junk and by its near misses, with the long way closed, and what still gets through is made cold.
"""

import contextlib

import numpy as np
import pytest
import torch

import aclnn
from aclnn.api.base import BaseOperator
from aclnn.platform.loading import BUILT_IN
from aclnn.selftest.cases import cases_of
from aclnn.selftest.table import TABLE
from tests.support.junk import JUNK


class LongWay(Exception):
    pass


def closed(*_):
    raise LongWay


def mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(mapped(function, each) for each in value)
    return function(value) if isinstance(value, np.ndarray) else value


def near_misses(value):
    if isinstance(value, list | tuple):
        yield from (value[:-1], value + value[:1], value[::-1])
        for index, item in enumerate(value):
            for other in (None, *near_misses(item)):
                yield type(value)((*value[:index], other, *value[index + 1 :]))
    elif isinstance(value, np.ndarray):
        frozen = value.copy()
        frozen.flags.writeable = False
        swapped = value.view(value.dtype.newbyteorder())
        yield from (frozen, swapped, value.view(f"u{value.itemsize}"), np.ma.array(value))
        yield from (
            value[None],
            value.ravel()[:-1],
            value.T,
            np.broadcast_to(value.flat[0], value.shape),
        )
    elif isinstance(value, torch.Tensor):
        shrunk = value.clone()
        shrunk.untyped_storage().resize_(value.nbytes - 1)
        yield from (shrunk, value._neg_view(), value.to("meta"), value.to(torch.complex64))
        yield from (value[None], value.flatten()[:-1], value.flatten()[0].expand(value.shape))
        if value.is_floating_point():
            yield value.clone().requires_grad_()
    elif type(value) in (bool, int, float):
        yield from (value + 1, -value, float(value), int(value), bool(value))
    elif isinstance(value, str):
        yield from (value[:-1], value.upper())


def valid_call(name, wrap):
    row, operator = TABLE[name], aclnn.operators[name]
    cases = cases_of(row, "standard", layouts=["dense"])
    case = next((each for each in cases if each.dtype.itemsize == 4), cases[0])
    given = {key: mapped(lambda x: wrap(x.copy()), each) for key, each in case.arguments().items()}
    if row.in_place:
        return given
    inputs = {key: each for key, each in given.items() if key not in row.outputs}
    return {**inputs, "out": operator(**inputs)}


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", TABLE)
def test_what_a_shortcut_takes_the_long_way_takes_too(name, wrap, monkeypatch):
    operator, call = aclnn.operators[name], valid_call(name, wrap)
    operator._shortcuts.clear()
    for _ in range(3):
        operator(**call)
    changes = [{"platform": each} for each in BUILT_IN]
    for key in (*call, "fuse", "stream"):
        changes += ({key: each} for each in (*JUNK, *near_misses(call.get(key))))

    taken = []
    with monkeypatch.context() as patch:
        patch.setattr(BaseOperator, "_read", closed)
        operator(**call)
        for change in changes:
            with contextlib.suppress(LongWay, aclnn.AclnnError):
                operator(**call | change)
                taken.append(change)
    assert len(taken) < len(changes) / 10
    for change in taken:
        operator._shortcuts.clear()
        operator(**call | change)
