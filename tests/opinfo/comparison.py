"""What it means to give eager mode's results. Every allowance that the check makes is here."""

import torch

# These round each result correctly or only move data, so every bit must agree.
EXACT = {
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "sign", "sgn", "reciprocal", "isnan"),
    *("eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "leaky_relu"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
    *("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__"),
    *("floor", "ceil", "trunc", "round", "floor_divide", "fmod", "remainder", "nan_to_num"),
    *("isinf", "isposinf", "isneginf", "threshold", "_prelu_kernel", "_prelu_kernel_backward"),
    *("clone", "copy", "_to_copy", "convert_element_type", "lift_fresh_copy", "cat", "stack"),
    *("flip", "tril", "triu", "constant_pad_nd", "im2col", "embedding"),
    *("gather", "index_select", "index", "take", "index_fill", "masked_scatter"),
    *("roll", "repeat", "pixel_shuffle", "upsample_nearest1d", "upsample_nearest2d"),
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    *("slice_scatter", "select_scatter", "slice_backward", "select_backward"),
    *("threshold_backward", "leaky_relu_backward", "hardtanh_backward", "native_dropout_backward"),
}
# Likewise, but between 0 and -0 PyTorch's vector and scalar loops choose differently.
CHOOSING = {
    *("maximum", "minimum", "clamp", "clamp_min", "clamp_max", "hardtanh", "relu"),
    *("amax", "amin", "max", "min", "max_pool2d_with_indices", "adaptive_max_pool2d"),
    *("aminmax", "argmax", "argmin", "any", "all", "sort", "topk", "searchsorted", "bucketize"),
}
# These approximate a function of one element, or may fuse a multiplication with an addition.
APPROXIMATE = {
    *("exp", "log", "sqrt", "rsqrt", "erf", "sin", "cos", "tanh", "sigmoid", "pow", "fma"),
    *("silu", "gelu", "glu", "hardsigmoid", "hardswish", "addcmul", "addcdiv"),
    *("tanh_backward", "sigmoid_backward", "silu_backward", "gelu_backward", "glu_backward"),
    *("hardsigmoid_backward", "hardswish_backward"),
    *("exp2", "expm1", "log2", "log10", "log1p", "tan", "asin", "acos", "atan", "atan2", "sinh"),
    *("cosh", "erfc", "erfinv", "logit", "logit_backward", "xlogy", "lerp", "celu"),
    *("elu", "softplus", "mish", "log_sigmoid_forward"),
    *("elu_backward", "softplus_backward", "mish_backward", "log_sigmoid_backward"),
}
ELEMENTWISE = EXACT | CHOOSING | APPROXIMATE
# Far below 0 PyTorch's formula cancels, and in float64 nothing wider tells what is right.
CANCELLING = {"gelu", "gelu_backward"}
# At a NaN, PyTorch's vector loop and its scalar loop give different gradients.
UNDECIDED_AT_NAN = {"hardtanh_backward", "hardswish_backward", "elu_backward", "logit_backward"}
# Where a quotient overflows, its vector loop gives NaN and its scalar loop the true remainder.
UNDECIDED_AT_OVERFLOW = {"fmod", "remainder"}
# PyTorch updates a running mean, or folds it into a scale and a shift. Whether an infinity then
# stays one or becomes NaN depends on where it stands, so any value that is not finite will do.
NORMS = {
    *("var_mean", "native_layer_norm", "native_layer_norm_backward", "native_batch_norm_backward"),
    *("_native_batch_norm_legit", "_native_batch_norm_legit_functional"),
    *("_native_batch_norm_legit_no_training", "native_group_norm", "native_group_norm_backward"),
    "std_mean",
}
# In units of the dtype's epsilon.
TOLERANCES = {torch.float16: 2, torch.bfloat16: 2, torch.float32: 16, torch.float64: 64}


def without_ties(outcome):
    """PyTorch leaves ties open in `topk` and an unstable sort, and `topk` need not be sorted."""
    values = tuple(each.flatten().sort()[0] for each in outcome.results[:1])
    return outcome._replace(results=values, gradients=())


def difference(found, expected, precise, ops, *, strides=True, unit=0):
    """What is wrong with a tensor, or None.

    `precise` gives eager mode's result in float64, if there is one. `ops` is what aclnn took.
    `unit` is the size of the terms, where that is known.
    """
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype} {found.shape} for {expected.dtype} {expected.shape}"
    if expected.layout is not torch.strided:
        found, expected = found.to_dense(), expected.to_dense()
    elif strides and _steps(found) != _steps(expected):
        return f"strides {found.stride()} for {expected.stride()}, of {found.shape}"
    if found.is_complex():
        found, expected = (torch.view_as_real(each.resolve_conj()) for each in (found, expected))
    wrong = ~_same(found, expected)
    if found.is_floating_point() and ops <= EXACT:
        wrong |= (found.signbit() != expected.signbit()) & (expected == 0)
    elif found.is_floating_point() and not ops <= EXACT | CHOOSING and wrong.any():
        cancels = found.dtype is torch.float64 and ops & CANCELLING
        wrong &= ~_close(found, expected, precise(), ops <= ELEMENTWISE and not cancels, unit)
    if ops & UNDECIDED_AT_OVERFLOW:
        wrong &= ~(expected.isnan() & found.isfinite())
    if "convolution_backward" in ops and not expected.isfinite().all():
        wrong &= ~found.isnan()  # we pad the gradient with zeros, which meet an infinite weight
    if ops & NORMS:
        wrong &= found.isfinite() | expected.isfinite()
    if not wrong.any():
        return None
    places = wrong.nonzero()[:4].tolist()
    values = f"{found[wrong][:4].tolist()} for {expected[wrong][:4].tolist()}"
    return f"{int(wrong.sum())} of {wrong.numel()} values differ: {values} at {places}"


def _steps(tensor):
    """A stride means nothing on an axis of one element, or in an empty tensor."""
    return [
        step for step, extent in zip(tensor.stride(), tensor.shape) if extent > 1 and tensor.numel()
    ]


def _same(found, expected):
    return (found == expected) | (found.isnan() & expected.isnan())


def _largest(tensor):
    return float(tensor.abs().nan_to_num(0, 0, 0).max())


def _close(found, expected, precise, is_elementwise, unit):
    """Near eager mode's value, or near its float64 value where eager mode has lost that itself."""
    limits = torch.finfo(found.dtype)
    tolerance, dtype = TOLERANCES[found.dtype] * limits.eps, found.dtype
    found, expected = found.double(), expected.double()
    # Terms may cancel, so an error is measured against the largest result too.
    if precise is None or precise.shape != found.shape or precise.is_complex():
        precise = expected
    scale = max(_largest(expected), min(_largest(precise), limits.max))
    slack = tolerance * (min(scale, 1) if is_elementwise else max(scale, unit)) + limits.tiny
    if not is_elementwise:
        slack += 4 * _largest(expected - precise)

    def near(target):
        bound = slack + tolerance * target.abs().nan_to_num(0, 0, 0)
        return _same(found, target) | ((found - target).abs() <= bound)

    return near(expected) | near(precise.to(dtype).double())
