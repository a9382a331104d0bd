"""The bfloat16 operators that have targets, each planned for an H100."""

from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import aclnn
from aclnn import Plan, TensorSpec
from aclnn.kernels.cuda.target import DEFAULT_CARD, CudaTarget
from aclnn.runtime.cuda import backend

ROWS = 8192


class Case(NamedTuple):
    name: str
    plan: Plan
    least_bytes: int  # each of its inputs and outputs, once


def _case(name: str, *inputs: object, **named: object) -> Case:
    tensors = (each for each in (*inputs, *named.values()) if isinstance(each, TensorSpec))
    least = sum(each.dtype.itemsize * each.strides[0] * each.shape[0] for each in tensors)
    operator = aclnn.operators[name.partition(" ")[0]]
    # Whatever GPU this machine has.
    with mock.patch.object(backend, "target", lambda device: CudaTarget(DEFAULT_CARD, bool)):
        return Case(name, operator.get_workspace_size(*inputs, **named)[1].plan, least)


def cases(width: int, rows: int = ROWS) -> Iterator[Case]:
    x, row = (TensorSpec(shape, "bfloat16", device="cuda") for shape in ((rows, width), width))
    statistic, sums = (TensorSpec(shape, "float32", device="cuda") for shape in ((rows, 1), width))
    for name in ("softmax", "log_softmax"):
        yield _case(name, x, -1, out=x)
        yield _case(f"{name}_backward", x, x, -1, out=x)
    for suffix, form in (("", "none"), (" (tanh)", "tanh")):
        yield _case(f"gelu{suffix}", x, form, out=x)
        yield _case(f"gelu_backward{suffix}", x, x, form, out=x)
    yield _case("silu", x, out=x)
    yield _case("silu_backward", x, x, out=x)
    yield _case("layer_norm", x, (width,), row, row, 1e-5, x, statistic, statistic)
    yield _case("add_layer_norm", x, x, row, row, None, 1e-5, x, statistic, statistic, x)
    gradients = {"grad_input": x, "grad_weight": row, "grad_bias": row}
    yield _case("layer_norm_backward", x, x, (width,), statistic, statistic, row, **gradients)
    yield _case("rms_norm", x, row, 1e-6, x, statistic)
    yield _case("add_rms_norm", x, x, row, 1e-6, x, statistic, x)
    yield _case("rms_norm_backward", x, x, statistic, row, x, sums)
    yield _case("glu_backward", TensorSpec((rows, width // 2), "bfloat16", device="cuda"), x, -1, x)
