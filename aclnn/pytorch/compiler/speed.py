"""Whether PyTorch runs a node faster than a region would, and why."""

from __future__ import annotations

import math
from typing import Any

import torch

from aclnn.kernels.cpu.machine import host
from aclnn.pytorch.compiler.nodes import example, hints, tensors_in
from aclnn.pytorch.compiler.rules import Role, Rule

aten = torch.ops.aten

# Up to this many multiplications, a product takes less time than a call into PyTorch.
SMALL_PRODUCT = 1 << 13
# Up to this many rows, a product waits for its weights whatever multiplies them.
FEW_ROWS = 8
MATRIX_PRODUCTS = aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default

# The processor's features with which PyTorch multiplies 16-bit floats as they are. We widen them.
_NARROW_ARITHMETIC = {
    torch.bfloat16: {"avx512bf16", "amx-bf16"},
    torch.float16: {"avx512fp16", "amx-fp16"},
    torch.float32: set(),
}


def why_slower(rule: Rule, node: Any) -> str:
    """The reason to leave it to PyTorch, if there is one."""
    if node.target is aten.sort.stable and node.kwargs["stable"]:
        return ""  # only then is the order of ties defined
    if rule.role not in (Role.PRODUCT, Role.ATTENTION):
        return rule.reason
    if is_small_product(node):
        return ""
    result, machine = tensors_in(example(node))[0], host()
    if not result.is_cpu:
        return "PyTorch's CUDA libraries use the tensor cores"
    if "avx2" not in machine.features:
        return "PyTorch's libraries are tuned for this processor"
    if result.dtype not in _NARROW_ARITHMETIC:
        return f"PyTorch's libraries are as fast in {result.dtype}"
    if _NARROW_ARITHMETIC[result.dtype] & machine.features and not _has_few_rows(node):
        return f"PyTorch uses this processor's instructions for {result.dtype}"
    return ""


def is_small_product(node: Any) -> bool:
    if node.target not in MATRIX_PRODUCTS:
        return False
    sizes = *example(node).shape, example(node.args[-1]).shape[-2]
    return all(type(size) is int for size in sizes) and math.prod(sizes) <= SMALL_PRODUCT


def _has_few_rows(node: Any) -> bool:
    """Or, for attention, few queries."""
    if node.target in (aten.convolution.default, aten.convolution_backward.default):
        return False
    return hints(tensors_in(example(node))[0].shape)[-2] <= FEW_ROWS
