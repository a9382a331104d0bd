"""`torch.autocast("npu")`, with the lists of ops that torch_npu has, and `torch.npu.amp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.checker.describing import bind
from aclnn.pytorch.npu.devices import NAME
from aclnn.pytorch.npu.kernels import mapped, overload_named

_KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

_IN_LOW_PRECISION = """
    _convolution _convolution.deprecated addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d
    conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d.input conv_transpose3d.input
    convolution einsum gru_cell linalg_multi_dot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell
"""
_IN_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div
    l1_loss layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nuclear_norm nuclear_norm.dim pdist
    poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt sinh
    smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss
    norm.Scalar norm.ScalarOpt_dim
"""
_WITH_FLOAT32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int
    prod prod.dim_int softmax.int sum sum.dim_IntList
"""
_IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type == NAME
        and value.is_floating_point()
        and value.dtype is not torch.float64
    )


def _converted(op: Any, dtype: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    def convert(value: Any) -> Any:
        return value.to(dtype) if _is_eligible(value) else value

    return op(*mapped(convert, args), **{key: mapped(convert, x) for key, x in kwargs.items()})


def _low(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    return _converted(op, torch.get_autocast_dtype(NAME), args, kwargs)


def _float32(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    return _converted(op, torch.float32, args, kwargs)


def _widest(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    low = torch.get_autocast_dtype(NAME)
    all_low = all(each.dtype is low for each in leaves(args) if _is_eligible(each))
    return _converted(op, low if all_low else torch.float32, args, kwargs)


def _float32_result(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    given = bind(op, args, kwargs)
    if given["dtype"] is not None or not _is_eligible(args[0]):
        return op(*args, **kwargs)
    before = list(given).index("dtype")
    return op(*args[:before], **{**kwargs, "dtype": torch.float32})


def _banned(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast. Drop the sigmoid before them, "
        "and use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


def _kernel(policy: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        return policy(overload_named(f"aten::{name}"), args, kwargs)


def register(aten: Any, others: Any) -> None:
    others.fallback(torch.library.fallthrough_kernel, _KEY)
    for policy, names in (
        (_low, _IN_LOW_PRECISION),
        (_float32, _IN_FLOAT32),
        (_float32_result, _WITH_FLOAT32_RESULT),
        (_widest, _IN_WIDEST),
        (_banned, "binary_cross_entropy"),
    ):
        for name in names.split():
            aten.impl(name, functools.partial(_kernel, policy, name), _KEY)


class autocast(torch.amp.autocast):  # type: ignore[misc]
    def __init__(
        self, enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__(NAME, dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):  # type: ignore[misc]
    """Unless `dynamic` is set, the scale stays as it is."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__(NAME, init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def update(self, new_scale: Any = None) -> None:
        super().update(self.get_scale() if new_scale is None and not self._dynamic else new_scale)


custom_fwd = functools.partial(torch.amp.custom_fwd, device_type=NAME)
custom_bwd = functools.partial(torch.amp.custom_bwd, device_type=NAME)
