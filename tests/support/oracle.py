"""Each operator in PyTorch, with the library's parameter names, in its arguments' dtypes."""

import functools

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as functional

aten = torch.ops.aten


def to_torch(value):
    if isinstance(value, list):
        return [to_torch(each) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(value.copy().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value.copy())


def to_numpy(tensor):
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.detach().numpy()


def torch_result(name, arguments):
    """A flat list with a tensor for each output, whether the call asked for it or not."""
    given = {key: to_torch(value) for key, value in arguments.items() if value is not None}
    result = ORACLE[name](**given)
    return list(result) if isinstance(result, tuple | list) else [result]


def _with_limits(function):
    """PyTorch multiplies infinity by zero where the library takes the limit."""
    return lambda input, **options: torch.where(
        input.isinf(), input.relu(), function(input, **options)
    )


def _binary(function):
    def call(input, other=None, exponent=None, **options):
        operands = input, exponent if other is None else other
        # Ranks play no part in the library's promotion, so a number becomes a rank-0 tensor.
        first = input if torch.is_tensor(input) else torch.tensor(input)
        return function(first, operands[1], **options)

    return call


def _cast(input, dtype):
    """PyTorch leaves a float that does not fit an integer undefined; the library saturates."""
    target = getattr(torch, str(dtype))
    if input.is_floating_point() and not target.is_floating_point and target is not torch.bool:
        limits, wide = torch.iinfo(target), input.double().nan_to_num(0)
        converted = torch.where(wide >= limits.max, limits.max, wide.to(target))
        return torch.where(wide <= limits.min, limits.min, converted)
    return input.to(target)


def _reduction(function):
    def call(input, dims=(), keep_dims=False, dtype=None):
        if dtype is None:
            return function(input, dims or tuple(range(input.dim())), keep_dims)
        converted = _cast(input, dtype)
        wide = converted.double() if converted.is_floating_point() else converted
        return call(wide, dims, keep_dims)

    return call


def _mean(input, dims, keep_dims):
    if input.is_floating_point():
        return input.mean(dims, keep_dims)
    return input.double().mean(dims, keep_dims).to(input.dtype)


def _swiglu(input, dim=-1):
    a, b = input.split([input.shape[dim] // 2] * 2, dim)
    return functional.silu(a) * b


def _swiglu_backward(grad_out, input, dim=-1):
    input = input.requires_grad_()
    return torch.autograd.grad(_swiglu(input, dim), input, grad_out)


def _wide(tensor, like):
    """In the dtype that PyTorch computes `like` in."""
    return None if tensor is None else tensor.to(torch.promote_types(like.dtype, torch.float32))


def _layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    # Without float32 parameters, PyTorch rounds the statistics of 16-bit inputs.
    weight = _wide(torch.ones(normalized_shape) if weight is None else weight, input)
    return aten.native_layer_norm(input, normalized_shape, weight, _wide(bias, input), eps)


def _layer_norm_backward(
    grad_out, input, normalized_shape, mean, rstd, weight=None, bias=None, output_mask=None
):
    weight = _wide(torch.ones(normalized_shape) if weight is None else weight, input)
    return aten.native_layer_norm_backward(
        grad_out, input, normalized_shape, mean, rstd, weight, weight, [True] * 3
    )


def _rms_norm(input, gamma, eps=1e-6):
    wide, axes = _wide(input, input), tuple(range(-gamma.dim(), 0))
    out = functional.rms_norm(wide, gamma.shape, _wide(gamma, input), eps).to(input.dtype)
    return out, torch.rsqrt(wide.square().mean(axes, True) + eps)


def _rms_norm_backward(grad_out, input, rstd, gamma):
    grad, normalized = _wide(grad_out, input), input * rstd
    axes = tuple(range(-gamma.dim(), 0))
    projection = (grad * gamma * normalized).mean(axes, True)
    grad_input = (grad * gamma - normalized * projection) * rstd
    return grad_input.to(input.dtype), (grad * normalized).sum_to_size(gamma.shape)


def _add_rms_norm(input, other, gamma, eps=1e-6):
    return *_rms_norm(input + other, gamma, eps), input + other


def _hardsigmoid(input):
    if input.is_floating_point():
        return functional.hardsigmoid(input)
    return functional.hardsigmoid(input.double()).to(input.dtype)


def _from_input(function):
    return lambda grad_out, input, **options: function(grad_out, input, **options)


def _from_output(function):
    return lambda grad_out, output: function(*torch.broadcast_tensors(grad_out, output))


def _pair(value):
    return np.broadcast_to(value, 2).tolist()


def _padded_here(input, padding, kernel_size, fill):
    """PyTorch's pools take neither fractional padding nor more than half the kernel."""
    pairs = zip(_pair(padding), _pair(kernel_size))
    if all(each == int(each) and 2 * each <= taps for each, taps in pairs):
        return input, [int(each) for each in _pair(padding)]
    widths = [n for each in _pair(padding)[::-1] for n in (int(each), int(2 * each) - int(each))]
    return functional.pad(input, widths, value=fill), 0


def _avg_pool2d(
    input,
    kernel_size,
    stride=(),
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=0,
):
    def pool(x, divisor):
        x, rest = _padded_here(x, padding, kernel_size, 0)
        return functional.avg_pool2d(
            x, kernel_size, stride, rest, ceil_mode, count_include_pad, divisor
        )

    if divisor_override or count_include_pad or _padded_here(input, padding, kernel_size, 0)[1]:
        return pool(input, divisor_override or None)
    return pool(input, 1) / pool(torch.ones_like(input), 1).clamp(min=1)


def _avg_pool2d_backward(grad_out, input, **options):
    input = input.to(grad_out.dtype).requires_grad_()
    return torch.autograd.grad(_avg_pool2d(input, **options), input, grad_out)


def _max_pool2d(input, kernel_size, stride=(), padding=0, dilation=1, ceil_mode=False):
    least = -torch.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    input, padding = _padded_here(input, padding, kernel_size, least)
    return functional.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode)


def _im2col(input, **options):
    """PyTorch unfolds no integers, so it unfolds their positions, with 0 for padding."""
    places = torch.arange(1.0, input.numel() + 1, dtype=torch.float64).view(input.shape)
    return functional.pad(input.flatten(), (1, 0))[functional.unfold(places, **options).long()]


def _im2col_backward(grad_out, input_size, kernel_size, **options):
    if grad_out.shape[-1] == 0:  # which PyTorch refuses
        channels = grad_out.unflatten(-2, (-1, int(np.prod(_pair(kernel_size))))).shape[-3]
        return grad_out.new_zeros(*grad_out.shape[:-2], channels, *_pair(input_size))
    return functional.fold(grad_out, input_size, kernel_size, **options)


def _promoted(*tensors):
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
    return [each.to(dtype) for each in tensors]


def _convolution(input, weight, bias=None, padding=0, **options):
    input, weight = _promoted(input, weight)
    if np.size(padding) == 4:
        input, padding = functional.pad(input, (*padding[2:], *padding[:2])), 0
    bias = None if bias is None else bias.to(input.dtype)
    return functional.conv2d(input, weight, bias, padding=padding, **options)


_UNARY = "neg exp log sqrt rsqrt erf sin cos tanh sigmoid relu"
_BINARY = "add sub mul div pow eq ne lt le gt ge"

ORACLE = {
    **{name: getattr(torch, name) for name in _UNARY.split()},
    **{name: _binary(getattr(torch, name)) for name in _BINARY.split()},
    "glu": lambda input, dim=-1: functional.glu(input, dim),
    "glu_backward": lambda grad_out, input, dim=-1: aten.glu_backward(grad_out, input, dim),
    "swiglu": _swiglu,
    "swiglu_backward": _swiglu_backward,
    "gelu": _with_limits(functional.gelu),
    "silu": _with_limits(functional.silu),
    "hardswish": _with_limits(functional.hardswish),
    "hardsigmoid": _hardsigmoid,
    "gelu_backward": lambda grad_out, input, **options: aten.gelu_backward(
        *(each.contiguous() for each in torch.broadcast_tensors(grad_out, input)), **options
    ),
    "silu_backward": _from_input(aten.silu_backward),
    "hardsigmoid_backward": _from_input(aten.hardsigmoid_backward),
    "hardswish_backward": _from_input(aten.hardswish_backward),
    "tanh_backward": _from_output(aten.tanh_backward),
    "sigmoid_backward": _from_output(aten.sigmoid_backward),
    "clamp": torch.clamp,
    "where": lambda condition, input, other: torch.where(condition.bool(), input, other),
    "cast": _cast,
    "cat": torch.cat,
    "split_with_size": lambda input, sizes, dim=0: input.split_with_sizes(sizes, dim),
    "permute": torch.permute,
    "reshape": torch.reshape,
    "inplace_copy": lambda out, src: _cast(src, str(out.dtype).removeprefix("torch.")).expand_as(
        out
    ),
    "inplace_fill_scalar": lambda out, value: out.fill_(value),
    "reduce_sum": _reduction(torch.sum),
    "mean": _reduction(_mean),
    "amax": _reduction(torch.amax),
    "softmax": lambda input, dim=-1: input.softmax(dim),
    "log_softmax": lambda input, dim=-1: input.log_softmax(dim),
    "softmax_backward": lambda grad_out, output, dim=-1: aten._softmax_backward_data(
        grad_out, output, dim, output.dtype
    ),
    "layer_norm": _layer_norm,
    "layer_norm_backward": _layer_norm_backward,
    "rms_norm": _rms_norm,
    "rms_norm_backward": _rms_norm_backward,
    "add_rms_norm": _add_rms_norm,
    "avg_pool2d": _avg_pool2d,
    "avg_pool2d_backward": _avg_pool2d_backward,
    "max_pool2d": _max_pool2d,
    "adaptive_avg_pool2d": functional.adaptive_avg_pool2d,
    "im2col": _im2col,
    "im2col_backward": _im2col_backward,
    "conv_depthwise2d": lambda input, weight, kernel_size, **options: _convolution(
        input, weight, groups=input.shape[1], **options
    ),
    "convolution": _convolution,
    "matmul": lambda input, other: torch.matmul(*_promoted(input, other)),
    "addmm": lambda input, mat1, mat2, **options: torch.addmm(
        *_promoted(input, mat1, mat2), **options
    ),
    "embedding": lambda weight, indices: functional.embedding(indices, weight),
    "constant_pad_nd": torch.constant_pad_nd,
}
