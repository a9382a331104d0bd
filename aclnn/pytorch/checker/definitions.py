"""The aten ops that an op is written in, found by running its definition on meta tensors.

Where torch_npu registers nothing, the chip runs PyTorch's definition for any device. A meta tensor
takes the same branches in it, as it is on neither the CPU nor CUDA. Where torch_npu has a
definition of its own, the outline here has the ops that it is known to call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from aclnn.pytorch.checker import overrides
from aclnn.pytorch.checker.calls import AtenCall, Spec, specs
from aclnn.pytorch.checker.describing import (
    aside,
    aten_op,
    describe,
    has_kernel,
    in_order,
    is_composite,
    is_free,
    plain,
    rebuilt,
)

_Given: TypeAlias = SimpleNamespace  # an op's arguments, by the names in its schema
_ATEN = torch.ops.aten
_KEYS = (
    "CompositeExplicitAutogradNonFunctional",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutograd",
)
# What a meta kernel raises for a call that needs values, or that is wrong.
_FAILURES = (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError)


def inner_calls(call: AtenCall) -> list[AtenCall] | None:
    """None if the op has no definition, or if that cannot run without values."""
    op = aten_op(call.key)
    key = next((each for each in _KEYS if op is not None and has_kernel(op, each)), None)
    if call.name not in OUTLINES and key is None:
        return None
    try:
        with aside():
            given = rebuilt(call, _tensor, "meta")
            with _Recorder() as recorder:
                if call.name in OUTLINES:
                    OUTLINES[call.name](_Given(**given))
                else:
                    args, kwargs = in_order(op, given)
                    op._op_dk(getattr(torch._C.DispatchKey, str(key)), *args, **kwargs)
    except _FAILURES:
        return None
    return list(recorder.calls.values())


def result_of(call: AtenCall) -> Spec | None:
    """Its first tensor. For the gradient of a whole op, that op's, whose shape the gradient has."""
    if "result" in call.arguments:
        return next(iter(specs(call.arguments["result"])), None)
    if "needs_gradient" in call.arguments:
        call = call._replace(name=call.name.removesuffix("_backward"))
    if (op := aten_op(call.key)) is None:
        return None
    try:
        with aside():
            args, kwargs = in_order(op, rebuilt(call, _tensor, "meta"))
            return next(iter(specs(plain(op(*args, **kwargs), lambda _: False))), None)
    except _FAILURES:
        return None


def _tensor(spec: Spec) -> Any:
    dtype = getattr(torch, spec.dtype)
    if spec.on_host:
        return torch.ones(spec.shape, dtype=dtype, device="cpu")
    return torch.empty(spec.shape, dtype=dtype, device="meta")


def _on_host(tensor: Any) -> bool:
    return not tensor.is_meta


def _on_meta(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if torch.Tag.data_dependent_output in op.tags and args[0].is_meta:
        return True  # a definition reads a value only to check its arguments, and true passes
    if op is _ATEN.masked_select.default:
        return args[0].new_empty(args[0].numel())
    return op(*args, **kwargs) if op._schema.returns else None


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, AtenCall] = {}  # each distinct one, as a loop repeats them

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_composite(op) and op not in overrides.WHOLE:
            with self:
                return overrides.decompose(op, *args, **kwargs)
        call = describe(op, args, kwargs, _on_host)
        result = _on_meta(op, args, kwargs)
        tensors = (each for each in tree_leaves((args, result)) if isinstance(each, torch.Tensor))
        if not is_free(op) and not all(map(_on_host, tensors)):
            arguments = {**call.arguments, "result": plain(result, _on_host)}
            self.calls[repr(call)] = call._replace(arguments=arguments)
        return result


def _weight_norm_backward(given: _Given) -> None:
    norm = torch.norm_except_dim(given.v, 2, given.dim)
    direction = (given.v / norm).masked_fill(norm == 0, 0)
    (given.v * direction).sum_to_size(given.g.shape).neg()


def _isin(given: _Given) -> None:
    """A few candidates are compared one by one, and more are sorted, as in PyTorch."""
    elements, candidates = given.elements.flatten(), given.test_elements.flatten()
    if candidates.numel() < int(10 * elements.numel() ** 0.145):
        pairs = elements.unsqueeze(-1), candidates
        torch.ne(*pairs).all(-1) if given.invert else torch.eq(*pairs).any(-1)
    else:
        values, order = torch.cat([elements, candidates]).sort(stable=True)
        found = values == values
        found.index_copy_(0, order, found.clone())[order]


def _exponential(given: _Given) -> None:
    uniform = given.self.uniform_().neg_().add_(1)
    uniform.masked_fill_(uniform >= 1, 1).log_().mul_(-1)


def _grouped_mm(given: _Given) -> None:
    """PyTorch's definition reads the offsets on the host, and makes a product for each group."""
    left, right = given.self, given.mat2
    if left.dim() == right.dim() == 3:
        torch.bmm(left, right)
    else:
        torch.mm(*(each[0] if each.dim() == 3 else each for each in (left, right)))


def _addmm_activation(given: _Given) -> None:
    product = torch.addmm(given.self, given.mat1, given.mat2, beta=given.beta, alpha=given.alpha)
    _ATEN.gelu_(product) if given.use_gelu else product.relu_()


def _convolution(given: _Given, transposed: bool = False) -> None:
    """All of aten's convolutions, whose arguments are some of these."""
    input = given.input if hasattr(given, "input") else given.self
    ones, zeros = [1] * (input.dim() - 2), [0] * (input.dim() - 2)
    defaults: dict[str, Any] = {"bias": None, "stride": ones, "padding": zeros, "dilation": ones}
    defaults |= {"transposed": transposed, "output_padding": zeros, "groups": 1}
    rest = [getattr(given, name, default) for name, default in defaults.items()]
    if hasattr(given, "grad_output"):
        _ATEN.convolution_backward(given.grad_output, input, given.weight, *rest, given.output_mask)
    else:
        _ATEN.convolution(input, given.weight, *rest)


def _affine_grid_backward(given: _Given) -> None:
    gradient, rank = given.grad, given.grad.shape[-1]
    grid = gradient.new_empty(len(gradient), rank + 1, math.prod(given.size[2:])).fill_(1)
    grid[:, 0].copy_(torch.linspace(-1, 1, grid.shape[2], device="meta"))
    torch.bmm(grid, gradient.flatten(1, -2))


def _cholesky_backward(given: _Given) -> None:
    factor = given.self
    torch.linalg.solve_triangular(factor, ((factor @ factor).tril() + factor) * 0.5, upper=True)


def _gru_cell(given: _Given) -> None:
    given.input_gates.add_(given.hidden_gates).sigmoid_().mul_(given.hidden_gates).tanh_()


def _nanmean(given: _Given) -> None:
    counts = given.self.isnan().logical_not_().sum(given.dim, given.keepdim)
    given.self.nansum(given.dim, given.keepdim, dtype=given.dtype).div_(counts)


def _masked_scatter_backward(given: _Given) -> None:
    selected = given.grad_output.masked_select(given.mask)
    torch.cat([selected, selected.new_zeros(1)])


def _pack_padded_sequence(given: _Given) -> None:
    given.input.flatten(0, 1).index_select(0, given.input.new_empty(1, dtype=torch.int64))


_CONVOLUTIONS = (
    *("_convolution", "convolution_overrideable", "convolution_backward_overrideable"),
    *("_slow_conv2d_forward", "_slow_conv2d_backward", "slow_conv_dilated2d"),
    "_nnpack_spatial_convolution",
)
OUTLINES: Mapping[str, Callable[[_Given], object]] = {
    "isnan": lambda given: given.self != given.self,
    "count_nonzero": lambda given: (given.self != 0).sum(given.dim),
    "_weight_norm": lambda given: (
        given.v * (given.g / torch.norm_except_dim(given.v, 2, given.dim))
    ),
    "_weight_norm_backward": _weight_norm_backward,
    "inverse_backward": lambda given: -(given.self @ given.self),
    "linalg_cholesky_backward": _cholesky_backward,
    "isin": _isin,
    "exponential": _exponential,
    "_grouped_mm": _grouped_mm,
    "_addmm_activation": _addmm_activation,
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    "slow_conv_transpose2d": lambda given: _convolution(given, transposed=True),
    "affine_grid_generator_backward": _affine_grid_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "nanmean": _nanmean,
    "masked_scatter_backward": _masked_scatter_backward,
    "_pack_padded_sequence": _pack_padded_sequence,
    "_copy_from_and_resize": lambda given: given.dst.copy_(given.self),
}
