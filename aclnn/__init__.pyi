# Written by tools/write_stub.py from the operators' definitions: run `make derived`.
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from aclnn.api.calibration import calibrate
from aclnn.api.comparison import compare
from aclnn.api.composition import compose
from aclnn.api.gradients import vjp
from aclnn.api.operator import Operator
from aclnn.api.packed import Packed, pack
from aclnn.api.quantized import Quantized
from aclnn.errors import AclnnError, Status
from aclnn.ops.quantized import quantize
from aclnn.platform.selection import use_platform
from aclnn.pytorch.checker import check, enforce_platform
from aclnn.pytorch.compiler import explain
from aclnn.pytorch.npu import simulate_npu
from aclnn.runtime.cache import cache_info
from aclnn.runtime.cuda.status import synchronize
from aclnn.runtime.executor import Executor, empty_workspace
from aclnn.runtime.plan import Plan
from aclnn.runtime.profiling import profile
from aclnn.runtime.tensor import TensorSpec

# Tensors and dtypes come from libraries that need not be installed.
Tensor: TypeAlias = Any
DTypeLike: TypeAlias = Any
Platform: TypeAlias = str | os.PathLike[str] | None

__version__: str
operators: Mapping[str, Any]
__all__ = [
    "AclnnError",
    "Executor",
    "Operator",
    "Packed",
    "Plan",
    "Quantized",
    "Status",
    "TensorSpec",
    "abs",
    "acos",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_backward",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "addcdiv",
    "addcmul",
    "addmm",
    "all",
    "amax",
    "amin",
    "any",
    "apply_adam_w",
    "apply_rotary_pos_emb",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "ascend_quant",
    "asin",
    "atan",
    "atan2",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool2d_backward",
    "baddbmm",
    "batch_matmul",
    "batch_norm",
    "batch_norm_backward",
    "binary_cross_entropy_with_logits",
    "binary_cross_entropy_with_logits_backward",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cache_info",
    "calibrate",
    "cast",
    "cat",
    "ceil",
    "check",
    "clamp",
    "compare",
    "compose",
    "constant_pad_nd",
    "conv_depthwise2d",
    "convert_weight_to_int4_pack",
    "convolution",
    "convolution_backward",
    "cos",
    "cosh",
    "cross_entropy_loss",
    "cross_entropy_loss_backward",
    "cumprod",
    "cumsum",
    "div",
    "dropout",
    "dropout_backward",
    "dynamic_quant",
    "elu",
    "elu_backward",
    "embedding",
    "embedding_dense_backward",
    "empty_workspace",
    "enforce_platform",
    "eq",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "explain",
    "expm1",
    "flash_attention_score",
    "flash_attention_score_backward",
    "flip",
    "floor",
    "floor_divide",
    "fmod",
    "fused_infer_attention_score",
    "gather",
    "ge",
    "geglu",
    "gelu",
    "gelu_backward",
    "glu",
    "glu_backward",
    "group_norm",
    "group_norm_backward",
    "grouped_matmul",
    "gt",
    "hardsigmoid",
    "hardsigmoid_backward",
    "hardswish",
    "hardswish_backward",
    "hardtanh",
    "hardtanh_backward",
    "histc",
    "im2col",
    "im2col_backward",
    "incre_flash_attention",
    "index",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_select",
    "inplace_copy",
    "inplace_fill_scalar",
    "inplace_normal",
    "inplace_scatter_update",
    "inplace_uniform",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "kl_div",
    "kl_div_backward",
    "l1_loss",
    "l1_loss_backward",
    "layer_norm",
    "layer_norm_backward",
    "le",
    "leaky_relu",
    "leaky_relu_backward",
    "left_shift",
    "lerp",
    "linalg_vector_norm",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_sigmoid",
    "log_sigmoid_backward",
    "log_softmax",
    "log_softmax_backward",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logsumexp",
    "lt",
    "masked_fill",
    "masked_scatter",
    "matmul",
    "max_dim",
    "max_pool1d",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool2d_with_indices_backward",
    "maximum",
    "mean",
    "min_dim",
    "minimum",
    "mish",
    "mish_backward",
    "moe_gating_top_k_softmax",
    "mse_loss",
    "mse_loss_backward",
    "mul",
    "nan_to_num",
    "ne",
    "neg",
    "nll_loss",
    "nll_loss_backward",
    "normal",
    "one_hot",
    "operators",
    "pack",
    "permute",
    "pixel_shuffle",
    "pow",
    "prelu",
    "prelu_backward",
    "prod",
    "profile",
    "prompt_flash_attention",
    "quant_matmul",
    "quantize",
    "quantize_linear",
    "reciprocal",
    "reduce_sum",
    "reflection_pad1d",
    "reflection_pad2d",
    "reflection_pad3d",
    "relu",
    "remainder",
    "repeat",
    "repeat_interleave",
    "replication_pad1d",
    "replication_pad2d",
    "replication_pad3d",
    "reshape",
    "right_shift",
    "rms_norm",
    "rms_norm_backward",
    "roll",
    "rotary_position_embedding",
    "rotary_position_embedding_backward",
    "round",
    "rsqrt",
    "scatter",
    "scatter_add",
    "scatter_pa_kv_cache",
    "scatter_reduce",
    "searchsorted",
    "selu",
    "selu_backward",
    "sigmoid",
    "sigmoid_backward",
    "sign",
    "silu",
    "silu_backward",
    "simulate_npu",
    "sin",
    "sinh",
    "smooth_l1_loss",
    "smooth_l1_loss_backward",
    "softmax",
    "softmax_backward",
    "softplus",
    "softplus_backward",
    "sort",
    "split_with_size",
    "sqrt",
    "stack",
    "std",
    "sub",
    "swiglu",
    "swiglu_backward",
    "synchronize",
    "tan",
    "tanh",
    "tanh_backward",
    "threshold",
    "threshold_backward",
    "topk",
    "tril",
    "triu",
    "trunc",
    "upsample_bilinear2d",
    "upsample_bilinear2d_backward",
    "upsample_linear1d",
    "upsample_linear1d_backward",
    "upsample_nearest1d",
    "upsample_nearest1d_backward",
    "upsample_nearest2d",
    "upsample_nearest2d_backward",
    "use_platform",
    "var",
    "var_mean",
    "vjp",
    "weight_quant_batch_matmul",
    "where",
    "xlogy",
]

class _Abs(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The magnitude."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

abs: _Abs

class _Neg(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """-input."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

neg: _Neg

class _Sign(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """-1, 0 or 1. NaN gives 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sign: _Sign

class _Floor(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` rounded down."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

floor: _Floor

class _Ceil(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` rounded up."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

ceil: _Ceil

class _Trunc(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` rounded towards 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

trunc: _Trunc

class _Reciprocal(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """1 / input."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reciprocal: _Reciprocal

class _Sqrt(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The square root."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sqrt: _Sqrt

class _Rsqrt(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """1 / sqrt(input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

rsqrt: _Rsqrt

class _Exp(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """e to the power of `input`."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

exp: _Exp

class _Exp2(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """2 to the power of `input`."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

exp2: _Exp2

class _Expm1(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """exp(input) - 1, accurate near 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

expm1: _Expm1

class _Log(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The natural logarithm."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log: _Log

class _Log2(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The logarithm to base 2."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log2: _Log2

class _Log10(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The logarithm to base 10."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log10: _Log10

class _Log1P(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """log(1 + input), accurate near 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log1p: _Log1P

class _Sin(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The sine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sin: _Sin

class _Cos(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The cosine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cos: _Cos

class _Tan(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The tangent."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

tan: _Tan

class _Asin(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The arcsine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

asin: _Asin

class _Acos(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The arccosine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

acos: _Acos

class _Atan(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The arctangent."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

atan: _Atan

class _Sinh(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The hyperbolic sine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sinh: _Sinh

class _Cosh(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The hyperbolic cosine."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cosh: _Cosh

class _Erf(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The error function."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

erf: _Erf

class _Erfc(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """1 - erf(input), accurate in the tail."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

erfc: _Erfc

class _Erfinv(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The inverse of `erf`."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

erfinv: _Erfinv

class _Round(Operator):
    def __call__(
        self,
        input: Tensor,
        decimals: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` rounded to a multiple of 10^-decimals. A tie goes to the even one."""
    def get_workspace_size(
        self,
        input: Tensor,
        decimals: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

round: _Round

class _Logit(Operator):
    def __call__(
        self,
        input: Tensor,
        eps: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """log(p / (1 - p)) for p = clamp(input, eps, 1 - eps). A negative `eps` counts as None."""
    def get_workspace_size(
        self,
        input: Tensor,
        eps: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logit: _Logit

class _Atan2(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The angle of the point (other, input), in [-pi, pi]."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

atan2: _Atan2

class _Xlogy(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * log(other), and 0 where `input` is 0 and `other` is not NaN."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

xlogy: _Xlogy

class _NanToNum(Operator):
    def __call__(
        self,
        input: Tensor,
        nan: float | None = 0.0,
        posinf: float | None = None,
        neginf: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with NaN and the infinities replaced, by default with 0 and the dtype's
        limits."""
    def get_workspace_size(
        self,
        input: Tensor,
        nan: float | None = 0.0,
        posinf: float | None = None,
        neginf: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

nan_to_num: _NanToNum

class _Tanh(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The hyperbolic tangent."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

tanh: _Tanh

class _Sigmoid(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """1 / (1 + exp(-input))."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sigmoid: _Sigmoid

class _Relu(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """max(input, 0)."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

relu: _Relu

class _Silu(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * sigmoid(input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

silu: _Silu

class _Hardsigmoid(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """clamp(input / 6 + 1 / 2, 0, 1). Integer results are truncated."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardsigmoid: _Hardsigmoid

class _Hardswish(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * hardsigmoid(input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardswish: _Hardswish

class _Gelu(Operator):
    def __call__(
        self,
        input: Tensor,
        approximate: str | int = "none",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * Phi(input), with the normal distribution's Phi or its "tanh" approximation."""
    def get_workspace_size(
        self,
        input: Tensor,
        approximate: str | int = "none",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

gelu: _Gelu

class _GeluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        approximate: str | int = "none",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `gelu`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        approximate: str | int = "none",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

gelu_backward: _GeluBackward

class _TanhBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `tanh`, from its output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

tanh_backward: _TanhBackward

class _SigmoidBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `sigmoid`, from its output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sigmoid_backward: _SigmoidBackward

class _SiluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `silu`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

silu_backward: _SiluBackward

class _HardsigmoidBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `hardsigmoid`: grad_out / 6 for -3 < input < 3, and otherwise 0."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardsigmoid_backward: _HardsigmoidBackward

class _HardswishBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `hardswish`. Its factor is 0 at -3, and 1 at 3."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardswish_backward: _HardswishBackward

class _Add(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        alpha: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input + alpha * other."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        alpha: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

add: _Add

class _Sub(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        alpha: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input - alpha * other."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        alpha: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sub: _Sub

class _Mul(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * other."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mul: _Mul

class _Div(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input / other, as true division."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

div: _Div

class _Pow(Operator):
    def __call__(
        self,
        input: Tensor | float,
        exponent: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` to the power of `exponent`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        exponent: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

pow: _Pow

class _Eq(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input == other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

eq: _Eq

class _Ne(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input != other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

ne: _Ne

class _Lt(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input < other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

lt: _Lt

class _Le(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input <= other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

le: _Le

class _Gt(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input > other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

gt: _Gt

class _Ge(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input >= other, in their promoted dtype."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

ge: _Ge

class _Maximum(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The maximum of `input` and `other`. NaN propagates, and a tie shares the gradient."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

maximum: _Maximum

class _Minimum(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The minimum of `input` and `other`. NaN propagates, and a tie shares the gradient."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

minimum: _Minimum

class _Clamp(Operator):
    def __call__(
        self,
        input: Tensor,
        min: Tensor | float | None = None,
        max: Tensor | float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """min(max(input, `min`), `max`), so `max` wins where the bounds cross."""
    def get_workspace_size(
        self,
        input: Tensor,
        min: Tensor | float | None = None,
        max: Tensor | float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

clamp: _Clamp

class _Lerp(Operator):
    def __call__(
        self,
        input: Tensor,
        end: Tensor,
        weight: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input + weight * (end - input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        end: Tensor,
        weight: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

lerp: _Lerp

class _Addcmul(Operator):
    def __call__(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input + value * tensor1 * tensor2. For integer tensors, `value` is truncated."""
    def get_workspace_size(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

addcmul: _Addcmul

class _Addcdiv(Operator):
    def __call__(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input + value * tensor1 / tensor2, as true division."""
    def get_workspace_size(
        self,
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        value: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

addcdiv: _Addcdiv

class _Where(Operator):
    def __call__(
        self,
        condition: Tensor,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` where `condition` holds, and `other` elsewhere."""
    def get_workspace_size(
        self,
        condition: Tensor,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

where: _Where

class _MaskedFill(Operator):
    def __call__(
        self,
        input: Tensor,
        mask: Tensor,
        value: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`value`, converted, where `mask` holds, and `input` elsewhere."""
    def get_workspace_size(
        self,
        input: Tensor,
        mask: Tensor,
        value: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

masked_fill: _MaskedFill

class _FlashAttentionScore(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        head_num: int = 0,
        layout: str = "BNSD",
        sparse_mode: int = 0,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """softmax(scale * (query @ key.T + pse)) @ value, and statistics for the backward pass.

        True in `atten_mask` hides a key. `scale` defaults to 1 / sqrt(D)."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        head_num: int = 0,
        layout: str = "BNSD",
        sparse_mode: int = 0,
        softmax_max: Tensor = ...,
        softmax_sum: Tensor = ...,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

flash_attention_score: _FlashAttentionScore

class _FlashAttentionScoreBackward(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        grad_out: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        softmax_max: Tensor = ...,
        softmax_sum: Tensor = ...,
        output: Tensor = ...,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        head_num: int = 0,
        layout: str = "BNSD",
        sparse_mode: int = 0,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `flash_attention_score`, from its three results."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        grad_out: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        softmax_max: Tensor = ...,
        softmax_sum: Tensor = ...,
        output: Tensor = ...,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        head_num: int = 0,
        layout: str = "BNSD",
        sparse_mode: int = 0,
        grad_query: Tensor = ...,
        grad_key: Tensor = ...,
        grad_value: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

flash_attention_score_backward: _FlashAttentionScoreBackward

class _FusedInferAttentionScore(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        block_table: Tensor | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        sparse_mode: int = 0,
        block_size: int = 0,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """softmax(scale * query @ key.T + pse) @ value, and the logarithm of each softmax's sum.

        True in `atten_mask` hides a key. `scale` defaults to 1 / sqrt(D). Lengths that are
        tensors are read when the plan runs, and nothing past them affects the result."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        block_table: Tensor | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        sparse_mode: int = 0,
        block_size: int = 0,
        out: Tensor = ...,
        lse: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

fused_infer_attention_score: _FusedInferAttentionScore

class _PromptFlashAttention(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        sparse_mode: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """As `fused_infer_attention_score`, without a paged cache or `lse`."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Tensor | Sequence[int] | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        pre_tokens: int | None = None,
        next_tokens: int | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        sparse_mode: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

prompt_flash_attention: _PromptFlashAttention

class _IncreFlashAttention(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        block_table: Tensor | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        block_size: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """As `fused_infer_attention_score`, for one query in each sequence."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pse: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_kvlen: Tensor | Sequence[int] | None = None,
        block_table: Tensor | None = None,
        num_heads: int = 0,
        scale: float | None = None,
        layout: str = "BNSD",
        num_kv_heads: int = 0,
        block_size: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

incre_flash_attention: _IncreFlashAttention

class _InplaceScatterUpdate(Operator):
    def __call__(
        self,
        out: Tensor,
        indices: Tensor,
        updates: Tensor,
        axis: int = -2,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Writes each `updates[b]` into `out[b]`, starting at `indices[b]` along `axis`.

        A run that would leave `out` is not written, and is an error when it runs."""
    def get_workspace_size(
        self,
        out: Tensor,
        indices: Tensor,
        updates: Tensor,
        axis: int = -2,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

inplace_scatter_update: _InplaceScatterUpdate

class _ScatterPaKvCache(Operator):
    def __call__(
        self,
        key: Tensor,
        key_cache: Tensor,
        slot_mapping: Tensor,
        value: Tensor,
        value_cache: Tensor,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Token t goes to the slot `slot_mapping[t]` of each paged cache.

        A cache is [blocks, block_size, heads, size]. A negative slot is skipped, and of
        tokens with the same slot the last one stays. A slot past the end is not written, and
        is an error when it runs."""
    def get_workspace_size(
        self,
        key: Tensor,
        key_cache: Tensor,
        slot_mapping: Tensor,
        value: Tensor,
        value_cache: Tensor,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

scatter_pa_kv_cache: _ScatterPaKvCache

class _BatchNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-05,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel normalised by its running statistics, or in `training` by the batch's.

        Training moves the running ones towards those, in place. The two last outputs are the
        mean and the 1 / sqrt(variance + eps) that were used."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-05,
        out: Tensor = ...,
        save_mean: Tensor | None = None,
        save_invstd: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

batch_norm: _BatchNorm

class _BatchNormBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        save_mean: Tensor | None = None,
        save_invstd: Tensor | None = None,
        training: bool = False,
        eps: float = 1e-05,
        output_mask: Sequence[bool] = (True, True, True),
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `batch_norm` that `output_mask` asks for.

        It reads the saved statistics, unless the running ones are given outside `training`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor | None = None,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        save_mean: Tensor | None = None,
        save_invstd: Tensor | None = None,
        training: bool = False,
        eps: float = 1e-05,
        output_mask: Sequence[bool] = (True, True, True),
        grad_input: Tensor | None = None,
        grad_weight: Tensor | None = None,
        grad_bias: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

batch_norm_backward: _BatchNormBackward

class _GroupNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        N: int | None = None,
        C: int | None = None,
        HxW: int | None = None,
        group: int = 1,
        eps: float = 1e-05,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's channels normalised in `group` groups, and the [N, group] statistics.

        `N`, `C` and `HxW` follow from `input`, and are only checked."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        N: int | None = None,
        C: int | None = None,
        HxW: int | None = None,
        group: int = 1,
        eps: float = 1e-05,
        out: Tensor = ...,
        mean: Tensor | None = None,
        rstd: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

group_norm: _GroupNorm

class _GroupNormBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        mean: Tensor,
        rstd: Tensor,
        weight: Tensor | None = None,
        N: int | None = None,
        C: int | None = None,
        HxW: int | None = None,
        group: int = 1,
        output_mask: Sequence[bool] = (True, True, True),
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `group_norm` that `output_mask` asks for."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        mean: Tensor,
        rstd: Tensor,
        weight: Tensor | None = None,
        N: int | None = None,
        C: int | None = None,
        HxW: int | None = None,
        group: int = 1,
        output_mask: Sequence[bool] = (True, True, True),
        grad_input: Tensor | None = None,
        grad_weight: Tensor | None = None,
        grad_bias: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

group_norm_backward: _GroupNormBackward

class _Im2Col(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[N, C, H, W] as [N, C * kH * kW, oH * oW], a column for each window, in `out`'s dtype."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

im2col: _Im2Col

class _Im2ColBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input_size: int | Sequence[int],
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `im2col`: the columns, summed back into a map of `input_size`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input_size: int | Sequence[int],
        kernel_size: int | Sequence[int],
        dilation: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        stride: int | Sequence[int] = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

im2col_backward: _Im2ColBackward

class _ConvDepthwise2D(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        kernel_size: int | Sequence[int],
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Each channel convolved with its own m filters. `weight` is [C * m, 1, kH, kW]."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        kernel_size: int | Sequence[int],
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

conv_depthwise2d: _ConvDepthwise2D

class _Convolution(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        transposed: bool = False,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """In 1-D, 2-D or 3-D, with `weight` [Cout, C/groups, ...] unless it is transposed."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        transposed: bool = False,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

convolution: _Convolution

class _ConvolutionBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor | Packed,
        bias_sizes: int | Sequence[int] | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        transposed: bool = False,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        output_mask: Sequence[bool] = (True, True, True),
        cube_math_type: int | None = None,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `convolution` that `output_mask` asks for."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor | Packed,
        bias_sizes: int | Sequence[int] | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        transposed: bool = False,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        output_mask: Sequence[bool] = (True, True, True),
        cube_math_type: int | None = None,
        grad_input: Tensor | None = None,
        grad_weight: Tensor | None = None,
        grad_bias: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

convolution_backward: _ConvolutionBackward

class _CrossEntropyLoss(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The cross entropy of [N, C] logits and class indices, and the logits' `log_softmax`.

        `loss` is [1], or [N] with a `reduction` of "none"."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        loss: Tensor = ...,
        log_prob: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cross_entropy_loss: _CrossEntropyLoss

class _CrossEntropyLossBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        log_prob: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `cross_entropy_loss` with respect to the logits, from its `log_prob`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        log_prob: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cross_entropy_loss_backward: _CrossEntropyLossBackward

class _NllLoss(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The negative log likelihood of [C], [N, C] or [N, C, ...], and the targets' total
        weight.

        A mean divides by that sum."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        out: Tensor = ...,
        total_weight: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

nll_loss: _NllLoss

class _NllLossBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        total_weight: Tensor = ...,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `nll_loss` with respect to `input`, which gives only its shape."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: str | int = "mean",
        ignore_index: int = -100,
        total_weight: Tensor = ...,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

nll_loss_backward: _NllLossBackward

class _MseLoss(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """(input - target)^2, or its mean or sum."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mse_loss: _MseLoss

class _MseLossBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `mse_loss` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mse_loss_backward: _MseLossBackward

class _L1Loss(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """abs(input - target), or its mean or sum."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

l1_loss: _L1Loss

class _L1LossBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `l1_loss` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

l1_loss_backward: _L1LossBackward

class _SmoothL1Loss(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        beta: float = 1.0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """abs(input - target) - beta / 2, but quadratic within `beta` of the target."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        beta: float = 1.0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

smooth_l1_loss: _SmoothL1Loss

class _SmoothL1LossBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        beta: float = 1.0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `smooth_l1_loss` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        beta: float = 1.0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

smooth_l1_loss_backward: _SmoothL1LossBackward

class _BinaryCrossEntropyWithLogits(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The cross entropy of sigmoid(input) and `target`, or its mean or sum.

        `weight` scales each loss, and `pos_weight` its term for the positive class."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

binary_cross_entropy_with_logits: _BinaryCrossEntropyWithLogits

class _BinaryCrossEntropyWithLogitsBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        reduction: str | int = "mean",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `binary_cross_entropy_with_logits` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        reduction: str | int = "mean",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

binary_cross_entropy_with_logits_backward: _BinaryCrossEntropyWithLogitsBackward

class _KlDiv(Operator):
    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        log_target: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """target * (log(target) - input), or its "mean", "sum" or "batchmean".

        `input` holds logarithms, and with `log_target` so does `target`."""
    def get_workspace_size(
        self,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        log_target: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

kl_div: _KlDiv

class _KlDivBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        log_target: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `kl_div` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        target: Tensor,
        reduction: str | int = "mean",
        log_target: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

kl_div_backward: _KlDivBackward

class _MoeGatingTopKSoftmax(Operator):
    def __call__(
        self,
        input: Tensor,
        finished: Tensor | None = None,
        k: int = 1,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The `k` largest of softmax(input) along the last axis, in order and not renormalised.

        `expert_idx` holds their places, or the number of experts where `finished` is set. For
        choice j of row r, `row_idx` is j * rows + r."""
    def get_workspace_size(
        self,
        input: Tensor,
        finished: Tensor | None = None,
        k: int = 1,
        out: Tensor = ...,
        expert_idx: Tensor = ...,
        row_idx: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

moe_gating_top_k_softmax: _MoeGatingTopKSoftmax

class _Glu(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """a * sigmoid(b), where a and b are the halves of `input` along `dim`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

glu: _Glu

class _GluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `glu` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

glu_backward: _GluBackward

class _Swiglu(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """silu(a) * b, where a and b are the halves of `input` along `dim`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

swiglu: _Swiglu

class _SwigluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `swiglu` with respect to `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

swiglu_backward: _SwigluBackward

class _Geglu(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        approximate: str | int = "tanh",
        activate_left: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """a * gelu(b), or gelu(a) * b with `activate_left`, and the half that was activated."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        approximate: str | int = "tanh",
        activate_left: bool = False,
        out: Tensor = ...,
        gelu: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

geglu: _Geglu

class _Embedding(Operator):
    def __call__(
        self,
        weight: Tensor,
        indices: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Rows of `weight`. An index out of range gives zeros, and an error when it runs."""
    def get_workspace_size(
        self,
        weight: Tensor,
        indices: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

embedding: _Embedding

class _EmbeddingDenseBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        indices: Tensor,
        num_weights: int,
        padding_idx: int = -1,
        scale_grad_by_freq: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `embedding`'s weight. The row `padding_idx` gets none."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        indices: Tensor,
        num_weights: int,
        padding_idx: int = -1,
        scale_grad_by_freq: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

embedding_dense_backward: _EmbeddingDenseBackward

class _Gather(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The elements of `input` that `index` selects along `dim`, as in `torch.gather`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

gather: _Gather

class _IndexSelect(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The slices along `dim` that the vector `index` names."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index_select: _IndexSelect

class _Index(Operator):
    def __call__(
        self,
        input: Tensor,
        indices: Sequence[Tensor | None],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input[indices]`, with None for a whole axis. A negative index counts from the end."""
    def get_workspace_size(
        self,
        input: Tensor,
        indices: Sequence[Tensor | None],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index: _Index

class _OneHot(Operator):
    def __call__(
        self,
        input: Tensor,
        num_classes: int,
        on_value: Tensor | float = 1,
        off_value: Tensor | float = 0,
        axis: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Adds an `axis` of classes, with `on_value` at the class in `input`."""
    def get_workspace_size(
        self,
        input: Tensor,
        num_classes: int,
        on_value: Tensor | float = 1,
        off_value: Tensor | float = 0,
        axis: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

one_hot: _OneHot

class _ConstantPadNd(Operator):
    def __call__(
        self,
        input: Tensor,
        pad: int | Sequence[int],
        value: float = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads with `value`. `pad` has (before, after) pairs, last axis first. Negative ones
        crop."""
    def get_workspace_size(
        self,
        input: Tensor,
        pad: int | Sequence[int],
        value: float = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

constant_pad_nd: _ConstantPadNd

class _FloorDivide(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input // other, rounded down."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

floor_divide: _FloorDivide

class _Remainder(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input % other, which has the sign of `other`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

remainder: _Remainder

class _Fmod(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """As `remainder`, but with the sign of `input`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

fmod: _Fmod

class _BitwiseAnd(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The bitwise and of `input` and `other`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

bitwise_and: _BitwiseAnd

class _BitwiseOr(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The bitwise or of `input` and `other`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

bitwise_or: _BitwiseOr

class _BitwiseXor(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The bitwise exclusive or of `input` and `other`."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

bitwise_xor: _BitwiseXor

class _BitwiseNot(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Each bit inverted, which for a bool is its negation."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

bitwise_not: _BitwiseNot

class _LeftShift(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input << other."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

left_shift: _LeftShift

class _RightShift(Operator):
    def __call__(
        self,
        input: Tensor | float,
        other: Tensor | float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input >> other, which keeps the sign."""
    def get_workspace_size(
        self,
        input: Tensor | float,
        other: Tensor | float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

right_shift: _RightShift

class _Cast(Operator):
    def __call__(
        self,
        input: Tensor,
        dtype: DTypeLike,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` in another dtype. A float saturates into an integer, and NaN becomes 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        dtype: DTypeLike,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cast: _Cast

class _Cat(Operator):
    def __call__(
        self,
        tensors: Sequence[Tensor],
        dim: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The tensors, one after another along `dim`. Those of shape [0] are skipped."""
    def get_workspace_size(
        self,
        tensors: Sequence[Tensor],
        dim: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cat: _Cat

class _SplitWithSize(Operator):
    def __call__(
        self,
        input: Tensor,
        sizes: int | Sequence[int],
        dim: int = 0,
        *,
        out: Sequence[Tensor] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> list[Tensor]:
        """Copies of the consecutive pieces of `input` that have `sizes` along `dim`."""
    def get_workspace_size(
        self,
        input: Tensor,
        sizes: int | Sequence[int],
        dim: int = 0,
        out: Sequence[Tensor] = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

split_with_size: _SplitWithSize

class _Permute(Operator):
    def __call__(
        self,
        input: Tensor,
        dims: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """A copy of `input` with its axes in the order `dims`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dims: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

permute: _Permute

class _Reshape(Operator):
    def __call__(
        self,
        input: Tensor,
        shape: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """A copy of `input` in another shape, in which one size may be -1."""
    def get_workspace_size(
        self,
        input: Tensor,
        shape: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reshape: _Reshape

class _InplaceCopy(Operator):
    def __call__(
        self,
        out: Tensor,
        src: Tensor,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Write `src` to `out`, broadcast and converted."""
    def get_workspace_size(
        self, out: Tensor, src: Tensor, *, platform: Platform = None, fuse: bool | None = None
    ) -> tuple[int, Executor]: ...

inplace_copy: _InplaceCopy

class _InplaceFillScalar(Operator):
    def __call__(
        self,
        out: Tensor,
        value: float,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Write `value`, converted, to every element of `out`."""
    def get_workspace_size(
        self, out: Tensor, value: float, *, platform: Platform = None, fuse: bool | None = None
    ) -> tuple[int, Executor]: ...

inplace_fill_scalar: _InplaceFillScalar

class _Isnan(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is NaN."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

isnan: _Isnan

class _Isinf(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is infinite."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

isinf: _Isinf

class _Isposinf(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is inf."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

isposinf: _Isposinf

class _Isneginf(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is -inf."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

isneginf: _Isneginf

class _Isfinite(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is a finite number."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

isfinite: _Isfinite

class _LogicalAnd(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether both are not 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logical_and: _LogicalAnd

class _LogicalOr(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether either is not 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logical_or: _LogicalOr

class _LogicalXor(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether exactly one is not 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logical_xor: _LogicalXor

class _LogicalNot(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether `input` is 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logical_not: _LogicalNot

class _Arange(Operator):
    def __call__(
        self,
        start: float,
        end: float | None = None,
        step: float = 1,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """start, start + step and so on, stopping before `end`. With no `end`, from 0 to
        `start`."""
    def get_workspace_size(
        self,
        start: float,
        end: float | None = None,
        step: float = 1,
        out: Tensor = ...,
        dtype: DTypeLike | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

arange: _Arange

class _Stack(Operator):
    def __call__(
        self,
        tensors: Sequence[Tensor],
        dim: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Tensors of one shape, along a new axis `dim`."""
    def get_workspace_size(
        self,
        tensors: Sequence[Tensor],
        dim: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

stack: _Stack

class _Flip(Operator):
    def __call__(
        self,
        input: Tensor,
        dims: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` reversed along `dims`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dims: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

flip: _Flip

class _Roll(Operator):
    def __call__(
        self,
        input: Tensor,
        shifts: int | Sequence[int],
        dims: int | Sequence[int] = (),
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` shifted circularly along `dims`, or as one flat vector if `dims` is empty."""
    def get_workspace_size(
        self,
        input: Tensor,
        shifts: int | Sequence[int],
        dims: int | Sequence[int] = (),
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

roll: _Roll

class _Repeat(Operator):
    def __call__(
        self,
        input: Tensor,
        repeats: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` tiled `repeats` times along each axis. Extra entries add leading axes."""
    def get_workspace_size(
        self,
        input: Tensor,
        repeats: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

repeat: _Repeat

class _RepeatInterleave(Operator):
    def __call__(
        self,
        input: Tensor,
        repeats: Tensor | float,
        dim: int | None = None,
        output_size: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Repeats each slice along `dim`, or without `dim` each element, `repeats` times."""
    def get_workspace_size(
        self,
        input: Tensor,
        repeats: Tensor | float,
        dim: int | None = None,
        output_size: int | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

repeat_interleave: _RepeatInterleave

class _Tril(Operator):
    def __call__(
        self,
        input: Tensor,
        diagonal: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Each matrix, with zeros above `diagonal`."""
    def get_workspace_size(
        self,
        input: Tensor,
        diagonal: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

tril: _Tril

class _Triu(Operator):
    def __call__(
        self,
        input: Tensor,
        diagonal: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Each matrix, with zeros below `diagonal`."""
    def get_workspace_size(
        self,
        input: Tensor,
        diagonal: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

triu: _Triu

class _ReflectionPad1D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last axis with a reflection about the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reflection_pad1d: _ReflectionPad1D

class _ReplicationPad1D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last axis with copies of the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

replication_pad1d: _ReplicationPad1D

class _ReflectionPad2D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last two axes with a reflection about the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reflection_pad2d: _ReflectionPad2D

class _ReplicationPad2D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last two axes with copies of the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

replication_pad2d: _ReplicationPad2D

class _ReflectionPad3D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last three axes with a reflection about the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reflection_pad3d: _ReflectionPad3D

class _ReplicationPad3D(Operator):
    def __call__(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Pads the last three axes with copies of the edge."""
    def get_workspace_size(
        self,
        input: Tensor,
        padding: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

replication_pad3d: _ReplicationPad3D

class _PixelShuffle(Operator):
    def __call__(
        self,
        input: Tensor,
        upscale_factor: int,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[..., C * r * r, H, W] as [..., C, H * r, W * r]."""
    def get_workspace_size(
        self,
        input: Tensor,
        upscale_factor: int,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

pixel_shuffle: _PixelShuffle

class _LayerNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        normalized_shape: int | Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-05,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(input - mean) * rstd * weight + bias, where rstd = 1 / sqrt(variance + eps)."""
    def get_workspace_size(
        self,
        input: Tensor,
        normalized_shape: int | Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-05,
        out: Tensor = ...,
        mean: Tensor | None = None,
        rstd: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

layer_norm: _LayerNorm

class _LayerNormBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        normalized_shape: int | Sequence[int],
        mean: Tensor,
        rstd: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        output_mask: Sequence[bool] = (True, True, True),
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `layer_norm` that `output_mask` asks for. `bias` is only checked."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        normalized_shape: int | Sequence[int],
        mean: Tensor,
        rstd: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        output_mask: Sequence[bool] = (True, True, True),
        grad_input: Tensor | None = None,
        grad_weight: Tensor | None = None,
        grad_bias: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

layer_norm_backward: _LayerNormBackward

class _RmsNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        gamma: Tensor,
        eps: float = 1e-06,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """input * rstd * gamma, where rstd = 1 / sqrt(mean(input^2) + eps)."""
    def get_workspace_size(
        self,
        input: Tensor,
        gamma: Tensor,
        eps: float = 1e-06,
        out: Tensor = ...,
        rstd: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

rms_norm: _RmsNorm

class _RmsNormBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        rstd: Tensor,
        gamma: Tensor,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The gradients of `rms_norm`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        rstd: Tensor,
        gamma: Tensor,
        grad_input: Tensor = ...,
        grad_gamma: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

rms_norm_backward: _RmsNormBackward

class _AddRmsNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor,
        gamma: Tensor,
        eps: float = 1e-06,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`rms_norm` of `sum` = input + other, as rounded to their dtype."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor,
        gamma: Tensor,
        eps: float = 1e-06,
        out: Tensor = ...,
        rstd: Tensor | None = None,
        sum: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

add_rms_norm: _AddRmsNorm

class _AddLayerNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor,
        gamma: Tensor,
        beta: Tensor,
        bias: Tensor | None = None,
        eps: float = 1e-05,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`layer_norm` of `sum` = input + other + bias, as rounded to the dtype of `out`."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor,
        gamma: Tensor,
        beta: Tensor,
        bias: Tensor | None = None,
        eps: float = 1e-05,
        out: Tensor = ...,
        mean: Tensor = ...,
        rstd: Tensor = ...,
        sum: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

add_layer_norm: _AddLayerNorm

class _ApplyAdamW(Operator):
    def __call__(
        self,
        param: Tensor,
        m: Tensor,
        v: Tensor,
        max_v: Tensor | None = None,
        grad: Tensor = ...,
        step: Tensor = ...,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        weight_decay: float = 0.01,
        eps: float = 1e-08,
        maximize: bool = False,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One step of AdamW, or with `max_v` of AMSGrad. `step` counts the steps already taken.

        It is read when the plan runs, and is left as it is."""
    def get_workspace_size(
        self,
        param: Tensor,
        m: Tensor,
        v: Tensor,
        max_v: Tensor | None = None,
        grad: Tensor = ...,
        step: Tensor = ...,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        weight_decay: float = 0.01,
        eps: float = 1e-08,
        maximize: bool = False,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

apply_adam_w: _ApplyAdamW

class _AvgPool2D(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The average of each window. `stride` defaults to `kernel_size`."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        cube_math_type: int | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

avg_pool2d: _AvgPool2D

class _AvgPool2DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `avg_pool2d`. Only the shape of `input` is used."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        cube_math_type: int | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

avg_pool2d_backward: _AvgPool2DBackward

class _MaxPool2D(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The maximum of each window, ignoring padding. NaN propagates."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

max_pool2d: _MaxPool2D

class _AdaptiveAvgPool2D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Averages of the windows that divide the map most evenly into `output_size`."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

adaptive_avg_pool2d: _AdaptiveAvgPool2D

class _MaxPool2DWithIndices(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """As `max_pool2d`, with the flat index of each maximum in its plane."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        out: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

max_pool2d_with_indices: _MaxPool2DWithIndices

class _MaxPool2DWithIndicesBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        indices: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `max_pool2d_with_indices`. Only the shape of `input` is used."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        indices: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: float | Sequence[float] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

max_pool2d_with_indices_backward: _MaxPool2DWithIndicesBackward

class _AdaptiveMaxPool2D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The maxima of the windows of `adaptive_avg_pool2d`, and their flat indices."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        out: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

adaptive_max_pool2d: _AdaptiveMaxPool2D

class _AdaptiveMaxPool2DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        indices: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `adaptive_max_pool2d`. Only the shape of `input` is used."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        indices: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

adaptive_max_pool2d_backward: _AdaptiveMaxPool2DBackward

class _MaxPool1D(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`max_pool2d` along one axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        ceil_mode: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

max_pool1d: _MaxPool1D

class _AvgPool1D(Operator):
    def __call__(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`avg_pool2d` along one axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = (),
        padding: int | Sequence[int] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

avg_pool1d: _AvgPool1D

class _AdaptiveAvgPool1D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`adaptive_avg_pool2d` along one axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

adaptive_avg_pool1d: _AdaptiveAvgPool1D

class _AdaptiveMaxPool1D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`adaptive_max_pool2d` along one axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        out: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

adaptive_max_pool1d: _AdaptiveMaxPool1D

class _Matmul(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor | Packed,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input @ other, with NumPy's rules for vectors and batches."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor | Packed,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

matmul: _Matmul

class _Addmm(Operator):
    def __call__(
        self,
        input: Tensor,
        mat1: Tensor,
        mat2: Tensor | Packed,
        beta: float = 1,
        alpha: float = 1,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """beta * input + alpha * (mat1 @ mat2). With a `beta` of 0, `input` is not read."""
    def get_workspace_size(
        self,
        input: Tensor,
        mat1: Tensor,
        mat2: Tensor | Packed,
        beta: float = 1,
        alpha: float = 1,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

addmm: _Addmm

class _BatchMatmul(Operator):
    def __call__(
        self,
        input: Tensor,
        mat2: Tensor | Packed,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[B, M, K] times [B, K, N]. A batch of 1 broadcasts."""
    def get_workspace_size(
        self,
        input: Tensor,
        mat2: Tensor | Packed,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

batch_matmul: _BatchMatmul

class _Baddbmm(Operator):
    def __call__(
        self,
        input: Tensor,
        batch1: Tensor,
        batch2: Tensor | Packed,
        beta: float = 1,
        alpha: float = 1,
        cube_math_type: int | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """As `addmm`, for batches of matrices."""
    def get_workspace_size(
        self,
        input: Tensor,
        batch1: Tensor,
        batch2: Tensor | Packed,
        beta: float = 1,
        alpha: float = 1,
        out: Tensor = ...,
        cube_math_type: int | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

baddbmm: _Baddbmm

class _DynamicQuant(Operator):
    def __call__(
        self,
        input: Tensor,
        smooth_scales: Tensor | None = None,
        dtype: DTypeLike = "int8",
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """round(x / scale) for x = input * smooth_scales, where each row's scale is max(abs(x))
        / 127.

        With a `dtype` of int32 the codes are int4, eight to an element, and 7 takes the place
        of 127."""
    def get_workspace_size(
        self,
        input: Tensor,
        smooth_scales: Tensor | None = None,
        dtype: DTypeLike = "int8",
        out: Tensor = ...,
        scale: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

dynamic_quant: _DynamicQuant

class _AscendQuant(Operator):
    def __call__(
        self,
        input: Tensor,
        scale: Tensor,
        offset: Tensor | None = None,
        round_mode: str = "round",
        dtype: DTypeLike = "int8",
        axis: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """round(input * scale + offset), saturated, per tensor or per channel along `axis`.

        With a `dtype` of int32 the codes are int4, eight to an element of the last axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        scale: Tensor,
        offset: Tensor | None = None,
        round_mode: str = "round",
        dtype: DTypeLike = "int8",
        axis: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

ascend_quant: _AscendQuant

class _QuantizeLinear(Operator):
    def __call__(
        self,
        input: Tensor,
        scales: Tensor,
        zero_points: Tensor | None = None,
        dtype: DTypeLike = "int8",
        axis: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """round(input / scales + zero_points), saturated, per tensor or per channel along
        `axis`."""
    def get_workspace_size(
        self,
        input: Tensor,
        scales: Tensor,
        zero_points: Tensor | None = None,
        dtype: DTypeLike = "int8",
        axis: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

quantize_linear: _QuantizeLinear

class _ConvertWeightToInt4Pack(Operator):
    def __call__(
        self,
        weight: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Packs integers in [-8, 7] along the last axis, eight to each int32."""
    def get_workspace_size(
        self,
        weight: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

convert_weight_to_int4_pack: _ConvertWeightToInt4Pack

class _WeightQuantBatchMatmul(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        scale: Tensor,
        offset: Tensor | None = None,
        bias: Tensor | None = None,
        group_size: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input @ ((weight + offset) * scale) + bias, for a weight of int8 or int4."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        scale: Tensor,
        offset: Tensor | None = None,
        bias: Tensor | None = None,
        group_size: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

weight_quant_batch_matmul: _WeightQuantBatchMatmul

class _QuantMatmul(Operator):
    def __call__(
        self,
        input: Tensor,
        other: Tensor | Packed,
        input_scale: Tensor | None = None,
        other_scale: Tensor = ...,
        other_offset: Tensor | None = None,
        bias: Tensor | None = None,
        transpose_input: bool = False,
        transpose_other: bool = False,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """(input @ other + bias) * other_scale * input_scale, with exact sums of int8.

        A float `bias` is added after the scaling. `dtype` defaults to that of `out`, else to
        bfloat16 beside such an `other_scale`, else to float16."""
    def get_workspace_size(
        self,
        input: Tensor,
        other: Tensor | Packed,
        input_scale: Tensor | None = None,
        other_scale: Tensor = ...,
        other_offset: Tensor | None = None,
        bias: Tensor | None = None,
        transpose_input: bool = False,
        transpose_other: bool = False,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

quant_matmul: _QuantMatmul

class _GroupedMatmul(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        bias: Tensor | None = None,
        scale: Tensor | None = None,
        antiquant_scale: Tensor | None = None,
        antiquant_offset: Tensor | None = None,
        per_token_scale: Tensor | None = None,
        group_list: Tensor = ...,
        group_list_type: int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Each group of consecutive rows times its own matrix of `weight`, plus its row of
        `bias`.

        `group_list` holds the groups' running totals, or with a `group_list_type` of 1 their
        sizes. It is read when the plan runs. Rows past the last group give zeros."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor | Packed,
        bias: Tensor | None = None,
        scale: Tensor | None = None,
        antiquant_scale: Tensor | None = None,
        antiquant_offset: Tensor | None = None,
        per_token_scale: Tensor | None = None,
        group_list: Tensor = ...,
        group_list_type: int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

grouped_matmul: _GroupedMatmul

class _InplaceUniform(Operator):
    def __call__(
        self,
        out: Tensor,
        from_: float = 0,
        to: float = 1,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Fill `out` with uniform numbers in [from_, to). Integers are those numbers rounded
        down."""
    def get_workspace_size(
        self,
        out: Tensor,
        from_: float = 0,
        to: float = 1,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

inplace_uniform: _InplaceUniform

class _InplaceNormal(Operator):
    def __call__(
        self,
        out: Tensor,
        mean: float = 0,
        std: float = 1,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Fill `out` with normally distributed numbers."""
    def get_workspace_size(
        self,
        out: Tensor,
        mean: float = 0,
        std: float = 1,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

inplace_normal: _InplaceNormal

class _Normal(Operator):
    def __call__(
        self,
        mean: Tensor | float,
        std: Tensor | float,
        seed: Tensor | int,
        offset: Tensor | int = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """mean + std * z, with the z of `inplace_normal`. Its gradients are those of `rsample`."""
    def get_workspace_size(
        self,
        mean: Tensor | float,
        std: Tensor | float,
        seed: Tensor | int,
        offset: Tensor | int = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

normal: _Normal

class _Dropout(Operator):
    def __call__(
        self,
        input: Tensor,
        p: float = 0.5,
        train: bool = True,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each element is 0 with probability `p`, or else divided by 1 - p. `mask` has a bit for
        each.

        Without `train` every element is kept as it is."""
    def get_workspace_size(
        self,
        input: Tensor,
        p: float = 0.5,
        train: bool = True,
        seed: Tensor | int = ...,
        offset: Tensor | int = 0,
        out: Tensor = ...,
        mask: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

dropout: _Dropout

class _DropoutBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        mask: Tensor,
        scale: float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `dropout`, from its mask. `scale` is 1 / (1 - p)."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        mask: Tensor,
        scale: float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

dropout_backward: _DropoutBackward

class _Elu(Operator):
    def __call__(
        self,
        input: Tensor,
        alpha: float = 1,
        scale: float = 1,
        input_scale: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """scale * input above 0, and otherwise scale * alpha * expm1(input_scale * input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        alpha: float = 1,
        scale: float = 1,
        input_scale: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

elu: _Elu

class _EluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        alpha: float = 1,
        scale: float = 1,
        input_scale: float = 1,
        is_result: bool = False,
        self_or_result: Tensor = ...,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `elu`, from its input, or from its output if `is_result`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        alpha: float = 1,
        scale: float = 1,
        input_scale: float = 1,
        is_result: bool = False,
        self_or_result: Tensor = ...,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

elu_backward: _EluBackward

class _Selu(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`elu` with the self-normalising `alpha` and `scale`. Integer results are truncated."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

selu: _Selu

class _SeluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `selu`, from its output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

selu_backward: _SeluBackward

class _LeakyRelu(Operator):
    def __call__(
        self,
        input: Tensor,
        negative_slope: float = 0.01,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` above 0, and otherwise negative_slope * input."""
    def get_workspace_size(
        self,
        input: Tensor,
        negative_slope: float = 0.01,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

leaky_relu: _LeakyRelu

class _LeakyReluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        negative_slope: float = 0.01,
        self_is_result: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `leaky_relu`. With `self_is_result`, `input` is that one's output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        negative_slope: float = 0.01,
        self_is_result: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

leaky_relu_backward: _LeakyReluBackward

class _Prelu(Operator):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`leaky_relu` with one slope, or one for each channel of the second axis."""
    def get_workspace_size(
        self,
        input: Tensor,
        weight: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

prelu: _Prelu

class _PreluBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The gradients of `prelu`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        weight: Tensor,
        grad_input: Tensor = ...,
        grad_weight: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

prelu_backward: _PreluBackward

class _Softplus(Operator):
    def __call__(
        self,
        input: Tensor,
        beta: float = 1,
        threshold: float = 20,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """log(1 + exp(beta * input)) / beta, or `input` where beta * input is above `threshold`."""
    def get_workspace_size(
        self,
        input: Tensor,
        beta: float = 1,
        threshold: float = 20,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

softplus: _Softplus

class _SoftplusBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        beta: float = 1,
        threshold: float = 20,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `softplus`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        beta: float = 1,
        threshold: float = 20,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

softplus_backward: _SoftplusBackward

class _Mish(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * tanh(softplus(input))."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mish: _Mish

class _MishBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `mish`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mish_backward: _MishBackward

class _LogSigmoid(Operator):
    def __call__(
        self,
        input: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """-softplus(-input)."""
    def get_workspace_size(
        self,
        input: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log_sigmoid: _LogSigmoid

class _LogSigmoidBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        buffer: Tensor | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `log_sigmoid`. `buffer` is not read."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        buffer: Tensor | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log_sigmoid_backward: _LogSigmoidBackward

class _Hardtanh(Operator):
    def __call__(
        self,
        input: Tensor,
        min_val: float = -1.0,
        max_val: float = 1.0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` clamped to the bounds, which are truncated for integer input."""
    def get_workspace_size(
        self,
        input: Tensor,
        min_val: float = -1.0,
        max_val: float = 1.0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardtanh: _Hardtanh

class _HardtanhBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        min_val: float = -1.0,
        max_val: float = 1.0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `hardtanh`, which is 0 on the bounds too."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        min_val: float = -1.0,
        max_val: float = 1.0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

hardtanh_backward: _HardtanhBackward

class _Threshold(Operator):
    def __call__(
        self,
        input: Tensor,
        threshold: float,
        value: float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` above `threshold`, and otherwise `value`. Both are truncated for integer
        input."""
    def get_workspace_size(
        self,
        input: Tensor,
        threshold: float,
        value: float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

threshold: _Threshold

class _ThresholdBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        input: Tensor,
        threshold: float = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `threshold`, and with 0 that of `relu`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        input: Tensor,
        threshold: float = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

threshold_backward: _ThresholdBackward

class _ReduceSum(Operator):
    def __call__(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The sum over `dims`, or over all axes, of the elements converted to `dtype`.

        `dtype` defaults to that of `out`, else to that of a float input, else to int64."""
    def get_workspace_size(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

reduce_sum: _ReduceSum

class _Mean(Operator):
    def __call__(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The mean over `dims`, or over all axes, of the elements converted to `dtype`.

        `dtype` defaults to that of a float input, else to that of a float `out`. An integer
        mean truncates."""
    def get_workspace_size(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

mean: _Mean

class _Amax(Operator):
    def __call__(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The maximum over `dims`, or over all axes. NaN propagates."""
    def get_workspace_size(
        self,
        input: Tensor,
        dims: int | Sequence[int] = (),
        keep_dims: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

amax: _Amax

class _Amin(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] = (),
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The minimum over `dim`, or over all axes. NaN propagates."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] = (),
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

amin: _Amin

class _Prod(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The product along `dim`, or of all the elements, converted to `dtype` as in
        `reduce_sum`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

prod: _Prod

class _Any(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether any element over `dim`, or over all axes, is not 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

any: _Any

class _All(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Whether no element over `dim`, or over all axes, is 0."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

all: _All

class _Argmax(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The index of the first maximum or NaN along `dim`, or in the flattened tensor."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

argmax: _Argmax

class _Argmin(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The index of the first minimum or NaN along `dim`, or in the flattened tensor."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

argmin: _Argmin

class _MaxDim(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        keepdim: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The maximum along `dim`, and its first index, which alone gets the gradient."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        keepdim: bool = False,
        values: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

max_dim: _MaxDim

class _MinDim(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        keepdim: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The minimum along `dim`, and its first index, which alone gets the gradient."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        keepdim: bool = False,
        values: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

min_dim: _MinDim

class _Softmax(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """exp(input), scaled to sum to 1 along `dim`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

softmax: _Softmax

class _LogSoftmax(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The logarithm of `softmax`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log_softmax: _LogSoftmax

class _SoftmaxBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `softmax`, from its output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

softmax_backward: _SoftmaxBackward

class _LogSoftmaxBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output: Tensor,
        dim: int = -1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `log_softmax`, from its output."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output: Tensor,
        dim: int = -1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

log_softmax_backward: _LogSoftmaxBackward

class _RotaryPositionEmbedding(Operator):
    def __call__(
        self,
        input: Tensor,
        cos: Tensor,
        sin: Tensor,
        mode: str | int = "half",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """input * cos + r(input) * sin, where r turns each pair (a, b) of the last axis to (-b,
        a)."""
    def get_workspace_size(
        self,
        input: Tensor,
        cos: Tensor,
        sin: Tensor,
        mode: str | int = "half",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

rotary_position_embedding: _RotaryPositionEmbedding

class _RotaryPositionEmbeddingBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        cos: Tensor,
        sin: Tensor,
        input: Tensor | None = None,
        mode: str | int = "half",
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `rotary_position_embedding`. Those of `cos` and `sin` need `input`."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        cos: Tensor,
        sin: Tensor,
        input: Tensor | None = None,
        mode: str | int = "half",
        grad_input: Tensor = ...,
        grad_cos: Tensor | None = None,
        grad_sin: Tensor | None = None,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

rotary_position_embedding_backward: _RotaryPositionEmbeddingBackward

class _ApplyRotaryPosEmb(Operator):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        cos: Tensor,
        sin: Tensor,
        layout: str = "BSND",
        mode: str = "half",
        *,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`rotary_position_embedding` of `query` and of `key`, in place.

        Where `cos` has a smaller last extent, only that many leading elements of a head are
        turned."""
    def get_workspace_size(
        self,
        query: Tensor,
        key: Tensor,
        cos: Tensor,
        sin: Tensor,
        layout: str = "BSND",
        mode: str = "half",
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

apply_rotary_pos_emb: _ApplyRotaryPosEmb

class _Cumsum(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike | None = None,
        exclusive: bool = False,
        reverse: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The running sum along `dim`, of the elements converted to `dtype` as in `reduce_sum`.

        An `exclusive` sum leaves out the element itself, and a `reverse` one starts from the
        end."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        exclusive: bool = False,
        reverse: bool = False,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cumsum: _Cumsum

class _Cumprod(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The running product along `dim`, of the elements converted to `dtype` as in
        `reduce_sum`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

cumprod: _Cumprod

class _Scatter(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor | float,
        reduce: str | int = "none",
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with `src` at the elements that `gather` reads. `reduce` may "add" or
        "multiply"."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor | float,
        reduce: str | int = "none",
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

scatter: _Scatter

class _ScatterAdd(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with `src` added to the elements that `gather` reads."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

scatter_add: _ScatterAdd

class _ScatterReduce(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: bool = True,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """As `scatter_add`, for a "sum", "prod", "mean", "amax" or "amin"."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: bool = True,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

scatter_reduce: _ScatterReduce

class _IndexAdd(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        alpha: float = 1,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with `alpha` times each slice of `source` added to the one that `index` names."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        alpha: float = 1,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index_add: _IndexAdd

class _IndexCopy(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with each slice of `source` in the place of the one that `index` names."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index_copy: _IndexCopy

class _IndexFill(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        value: float,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with `value` in the slices that `index` names. A negative one counts from the
        end."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        value: float,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index_fill: _IndexFill

class _IndexPut(Operator):
    def __call__(
        self,
        input: Tensor,
        indices: Sequence[Tensor | None],
        values: Tensor,
        accumulate: bool = False,
        unsafe: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with `values` at, or added to, `input[indices]`. `unsafe` changes nothing."""
    def get_workspace_size(
        self,
        input: Tensor,
        indices: Sequence[Tensor | None],
        values: Tensor,
        accumulate: bool = False,
        unsafe: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

index_put: _IndexPut

class _MaskedScatter(Operator):
    def __call__(
        self,
        input: Tensor,
        mask: Tensor,
        source: Tensor,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """`input` with the first elements of `source`, in row-major order, where `mask` is set."""
    def get_workspace_size(
        self,
        input: Tensor,
        mask: Tensor,
        source: Tensor,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

masked_scatter: _MaskedScatter

class _Sort(Operator):
    def __call__(
        self,
        input: Tensor,
        stable: bool = False,
        dim: int = -1,
        descending: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The elements sorted along `dim`, and their indices. The sort is always stable."""
    def get_workspace_size(
        self,
        input: Tensor,
        stable: bool = False,
        dim: int = -1,
        descending: bool = False,
        values: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

sort: _Sort

class _Argsort(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int = -1,
        descending: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The indices of `sort`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int = -1,
        descending: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

argsort: _Argsort

class _Topk(Operator):
    def __call__(
        self,
        input: Tensor,
        k: int,
        dim: int = -1,
        largest: bool = True,
        sorted: bool = True,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The `k` largest or smallest elements along `dim`, always sorted, and their indices."""
    def get_workspace_size(
        self,
        input: Tensor,
        k: int,
        dim: int = -1,
        largest: bool = True,
        sorted: bool = True,
        values: Tensor = ...,
        indices: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

topk: _Topk

class _Searchsorted(Operator):
    def __call__(
        self,
        sorted_sequence: Tensor,
        input: Tensor | float,
        out_int32: bool = False,
        right: bool = False,
        sorter: Tensor | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """Where to insert each element in its sorted row: before equal ones, or after if
        `right`.

        `sorted_sequence` is one row, or has a row for each of `input`. `sorter` puts it in
        order."""
    def get_workspace_size(
        self,
        sorted_sequence: Tensor,
        input: Tensor | float,
        out_int32: bool = False,
        right: bool = False,
        sorter: Tensor | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

searchsorted: _Searchsorted

class _Histc(Operator):
    def __call__(
        self,
        input: Tensor,
        bins: int = 100,
        min: float = 0,
        max: float = 0,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """How many elements lie in each of `bins` equal parts of [`min`, `max`].

        Where those two are equal, the range is that of the elements."""
    def get_workspace_size(
        self,
        input: Tensor,
        bins: int = 100,
        min: float = 0,
        max: float = 0,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

histc: _Histc

class _Var(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The sum of squared distances from the mean over `dim`, divided by count -
        `correction`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

var: _Var

class _VarMean(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        *,
        out: Tensor | Sequence[Tensor | None] | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`var`, and the mean."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        var: Tensor = ...,
        mean: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

var_mean: _VarMean

class _Std(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The square root of `var`."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] | None = None,
        correction: float = 1,
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

std: _Std

class _Logsumexp(Operator):
    def __call__(
        self,
        input: Tensor,
        dim: int | Sequence[int] = (),
        keepdim: bool = False,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """log(sum(exp(input))) over `dim`, or over all axes, without overflow."""
    def get_workspace_size(
        self,
        input: Tensor,
        dim: int | Sequence[int] = (),
        keepdim: bool = False,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

logsumexp: _Logsumexp

class _LinalgVectorNorm(Operator):
    def __call__(
        self,
        input: Tensor,
        ord: float = 2,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """sum(abs(input)^ord)^(1/ord) over `dim`, or over all axes, in a `dtype` no narrower.

        An `ord` of 0 counts what is not 0, and one of infinity gives the largest magnitude."""
    def get_workspace_size(
        self,
        input: Tensor,
        ord: float = 2,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

linalg_vector_norm: _LinalgVectorNorm

class _UpsampleNearest1D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        scales: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[N, C, L] resized by nearest-neighbour interpolation."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        scales: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_nearest1d: _UpsampleNearest1D

class _UpsampleNearest1DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        scales: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `upsample_nearest1d`. `input_size` is the whole shape."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        scales: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_nearest1d_backward: _UpsampleNearest1DBackward

class _UpsampleNearest2D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        scales_h: float | None = None,
        scales_w: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[N, C, H, W] resized by nearest-neighbour interpolation."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        scales_h: float | None = None,
        scales_w: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_nearest2d: _UpsampleNearest2D

class _UpsampleNearest2DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        scales_h: float | None = None,
        scales_w: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `upsample_nearest2d`. `input_size` is the whole shape."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        scales_h: float | None = None,
        scales_w: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_nearest2d_backward: _UpsampleNearest2DBackward

class _UpsampleLinear1D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        align_corners: bool = False,
        scales: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[N, C, L] resized, by linear interpolation."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        align_corners: bool = False,
        scales: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_linear1d: _UpsampleLinear1D

class _UpsampleLinear1DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        align_corners: bool = False,
        scales: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `upsample_linear1d`. `input_size` is the whole shape."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        align_corners: bool = False,
        scales: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_linear1d_backward: _UpsampleLinear1DBackward

class _UpsampleBilinear2D(Operator):
    def __call__(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        align_corners: bool = False,
        scales_h: float | None = None,
        scales_w: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """[N, C, H, W] resized, by linear interpolation along both axes."""
    def get_workspace_size(
        self,
        input: Tensor,
        output_size: int | Sequence[int],
        align_corners: bool = False,
        scales_h: float | None = None,
        scales_w: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_bilinear2d: _UpsampleBilinear2D

class _UpsampleBilinear2DBackward(Operator):
    def __call__(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        align_corners: bool = False,
        scales_h: float | None = None,
        scales_w: float | None = None,
        *,
        out: Tensor | None = None,
        stream: Any = None,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> Tensor:
        """The gradient of `upsample_bilinear2d`. `input_size` is the whole shape."""
    def get_workspace_size(
        self,
        grad_out: Tensor,
        output_size: int | Sequence[int],
        input_size: int | Sequence[int],
        align_corners: bool = False,
        scales_h: float | None = None,
        scales_w: float | None = None,
        out: Tensor = ...,
        *,
        platform: Platform = None,
        fuse: bool | None = None,
    ) -> tuple[int, Executor]: ...

upsample_bilinear2d_backward: _UpsampleBilinear2DBackward

inplace_neg: Any
inplace_floor: Any
inplace_ceil: Any
inplace_trunc: Any
inplace_reciprocal: Any
inplace_sqrt: Any
inplace_rsqrt: Any
inplace_exp: Any
inplace_exp2: Any
inplace_expm1: Any
inplace_log: Any
inplace_log2: Any
inplace_log10: Any
inplace_log1p: Any
inplace_sin: Any
inplace_cos: Any
inplace_tan: Any
inplace_asin: Any
inplace_acos: Any
inplace_atan: Any
inplace_sinh: Any
inplace_cosh: Any
inplace_erf: Any
inplace_erfc: Any
inplace_erfinv: Any
inplace_round: Any
inplace_atan2: Any
inplace_xlogy: Any
inplace_nan_to_num: Any
inplace_tanh: Any
inplace_sigmoid: Any
inplace_relu: Any
inplace_hardsigmoid: Any
inplace_hardswish: Any
inplace_add: Any
inplace_sub: Any
inplace_mul: Any
inplace_div: Any
inplace_pow: Any
inplace_eq: Any
inplace_ne: Any
inplace_lt: Any
inplace_le: Any
inplace_gt: Any
inplace_ge: Any
inplace_lerp: Any
inplace_addcmul: Any
inplace_addcdiv: Any
inplace_masked_fill: Any
inplace_floor_divide: Any
inplace_remainder: Any
inplace_fmod: Any
inplace_bitwise_and: Any
inplace_bitwise_or: Any
inplace_bitwise_xor: Any
inplace_logical_and: Any
inplace_logical_or: Any
inplace_logical_not: Any
inplace_tril: Any
inplace_triu: Any
inplace_addmm: Any
inplace_baddbmm: Any
inplace_elu: Any
inplace_selu: Any
inplace_leaky_relu: Any
inplace_mish: Any
inplace_hardtanh: Any
inplace_threshold: Any
inplace_cumprod: Any
inplace_scatter: Any
inplace_scatter_reduce: Any
inplace_index_copy: Any
inplace_index_fill: Any
inplace_index_put: Any
inplace_masked_scatter: Any
