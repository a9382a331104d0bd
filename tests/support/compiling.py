"""Compiling with the back end, and keeping its reports."""

import functools

import pytest
import torch

from aclnn.kernels.cpu.machine import host
from aclnn.pytorch.compiler.adapter import compile_graph
from aclnn.pytorch.compiler.settings import read_options

takes_products = pytest.mark.skipif(
    "avx2" not in host().features, reason="products stay in PyTorch on this processor"
)


def reported(function, dynamic=None, **options):
    """The compiled function, and a list that gets the report of each graph."""
    reports = []
    backend = functools.partial(compile_graph, settings=read_options(options), reports=reports)
    return torch.compile(function, backend=backend, dynamic=dynamic), reports


def steps_of(report):
    return [step.op for region in report.regions for step in region.plan.steps]


def training_step(function, model, inputs):
    torch.manual_seed(1)
    result = function(*inputs)
    cotangent = torch.randn_like(result)
    gradients = torch.autograd.grad(result, [*model.parameters()], cotangent, allow_unused=True)
    return result, gradients, [*model.buffers()]
