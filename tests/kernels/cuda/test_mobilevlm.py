"""The example's projectors on CUDA, at a small width."""

import numpy as np
import pytest
import torch

import aclnn
from aclnn.runtime.cuda import cublas
from aclnn.selftest.references import wide
from examples import mobilevlm
from tests.support.calling import array, place, read
from tests.support.cuda import captured, new_stream
from tests.support.machines import forget_plans

WIDTH = 32


@pytest.mark.parametrize(
    ("dtype", "library"), [("float32", True), ("bfloat16", True), ("float32", False)]
)
@pytest.mark.parametrize("name", mobilevlm.PROJECTORS)
def test_a_projector_is_one_captured_graph(name, dtype, library, cuda, monkeypatch):
    if not library:
        monkeypatch.setattr(cublas, "_load", lambda: "cannot be loaded")
    torch.manual_seed(0)
    operator, module_type = mobilevlm.PROJECTORS[name]
    module, (patches, *parts) = mobilevlm.random_case(module_type, WIDTH, getattr(torch, dtype))

    def on_device(tensor):
        return place(array(tensor.float().numpy(), dtype), cuda)

    inputs = on_device(patches).tensor, *([on_device(x).tensor for x in part] for part in parts)
    expected = module.double()(patches.double())
    out = on_device(torch.zeros_like(expected))
    forget_plans()  # which remember whether there was a cuBLAS
    _, executor = operator.get_workspace_size(*inputs, out=out.tensor)
    sources = "".join(launch.source for launch in executor.plan.launches)
    assert ("cublasGemm" in sources) == cublas.is_available()

    workspace = aclnn.empty_workspace(executor)
    with captured(stream := new_stream()) as graph:
        operator.run(workspace, executor, stream)
    graph.replay()
    error = np.linalg.norm(wide(read(out)) - expected.numpy()) / expected.norm().item()
    assert error < 4 * torch.finfo(patches.dtype).eps
