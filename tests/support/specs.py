"""A small valid phase-1 call of each operator, without memory, for tests that then bend it."""

import re

import pytest

import aclnn
from aclnn import TensorSpec

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FLOAT_RESULTS = ("div", "exp", "log", "sqrt", "rsqrt", "erf", "sin", "cos", "tanh", "sigmoid")
GATES = ("glu", "glu_backward", "swiglu", "swiglu_backward")
POOLS = ("avg_pool2d", "avg_pool2d_backward", "max_pool2d", "adaptive_avg_pool2d")
CONVOLUTIONS = ("conv_depthwise2d", "convolution")
# Each has its own rule for ranks.
SHAPED = (*POOLS, *CONVOLUTIONS, "im2col", "im2col_backward", "matmul", "addmm", "embedding")


def spec(dtype, *shape):
    return TensorSpec(shape, dtype)


def _shaped_call(name, dtype, shape):
    """For `shape` [N, W], maps are [N, 2, 4, W] and the left factor of a product is [N, W]."""
    *batch, width = shape or (2,)

    def tensor(*extents):
        return spec(dtype, *batch, *extents)

    maps, pooled, columns = tensor(2, 4, width), tensor(2, 2, width // 2), tensor(8, width)
    tiles = {"kernel_size": 2, "stride": 2}
    filtering = {"input": maps, "bias": spec(dtype, 2), "padding": 1, "out": maps}
    matrix, product = spec(dtype, width, 3), tensor(3)
    return {
        "avg_pool2d": {"input": maps, **tiles, "out": pooled},
        "avg_pool2d_backward": {"grad_out": pooled, "input": maps, **tiles, "out": maps},
        "max_pool2d": {"input": maps, **tiles, "out": pooled},
        "adaptive_avg_pool2d": {"input": maps, "output_size": (2, width // 2), "out": pooled},
        "im2col": {"input": maps, **tiles, "out": columns},
        "im2col_backward": {"grad_out": columns, "input_size": (4, width), **tiles, "out": maps},
        "conv_depthwise2d": {**filtering, "weight": spec(dtype, 2, 1, 3, 3), "kernel_size": 3},
        "convolution": {**filtering, "weight": spec(dtype, 2, 2, 3, 3)},
        "matmul": {"input": tensor(width), "other": matrix, "out": product},
        "addmm": {"input": spec(dtype, 3), "mat1": tensor(width), "mat2": matrix, "out": product},
        "embedding": {"weight": matrix, "indices": spec("i64", *batch), "out": product},
    }[name]


def valid_call(name, dtype="f16", shape=(2, 64)):
    """The arguments by name, outputs included. Gates and norms work on the last axis."""
    if name in SHAPED:
        return _shaped_call(name, dtype, shape)
    x, wide = TensorSpec(shape, dtype), "f64" if dtype == "f64" else "f32"
    row, statistic = TensorSpec(shape[-1:], dtype), TensorSpec((*shape[:-1], 1), wide)
    doubled = TensorSpec((*shape[:-1], 2 * shape[-1]) if shape else (), dtype)
    result = x if "f" in dtype or name not in FLOAT_RESULTS else TensorSpec(shape, "f32")
    layer = {"input": x, "normalized_shape": shape[-1:], "weight": row, "bias": row}
    layer |= {"mean": statistic, "rstd": statistic}
    reduction = {"input": x, "dims": [-1], "keep_dims": True}
    reduction["out"] = TensorSpec((*shape[:-1], 1) if shape else (), dtype)
    families = {
        "glu swiglu": {"input": doubled, "out": x},
        "glu_backward swiglu_backward": {"grad_out": x, "input": doubled, "out": doubled},
        "tanh_backward sigmoid_backward softmax_backward": {"grad_out": x, "output": x, "out": x},
        "add sub mul div": {"input": x, "other": x, "out": result},
        " ".join(COMPARISONS): {"input": x, "other": x, "out": TensorSpec(shape, "bool")},
        "pow": {
            "input": x,
            "exponent": 2,
            "out": TensorSpec(shape, "i64") if dtype == "bool" else x,
        },
        "clamp": {"input": x, "min": 0, "out": x},
        "where": {"condition": TensorSpec(shape, "bool"), "input": x, "other": x, "out": x},
        "cast": {"input": x, "dtype": dtype, "out": x},
        "cat": {"tensors": [x, x], "dim": -1, "out": doubled},
        "split_with_size": {"input": doubled, "sizes": shape[-1:] * 2, "dim": -1, "out": [x, x]},
        "permute": {"input": x, "dims": list(range(len(shape))), "out": x},
        "reshape": {"input": x, "shape": shape, "out": x},
        "constant_pad_nd": {"input": x, "pad": (1, -1) if shape else (), "out": x},
        "inplace_copy": {"out": x, "src": x},
        "inplace_fill_scalar": {"out": x, "value": 1},
        "reduce_sum mean": {**reduction, "dtype": dtype},
        "amax": reduction,
        "layer_norm": {**layer, "out": x},
        "layer_norm_backward": {
            **layer,
            **{"grad_out": x, "grad_input": x, "grad_weight": row, "grad_bias": row},
        },
        "rms_norm": {"input": x, "gamma": row, "out": x, "rstd": statistic},
        "rms_norm_backward": {
            **{"grad_out": x, "input": x, "rstd": statistic, "gamma": row},
            **{"grad_input": x, "grad_gamma": TensorSpec(shape[-1:], wide)},
        },
        "add_rms_norm": {
            "input": x,
            "other": x,
            "gamma": row,
            "out": x,
            "rstd": statistic,
            "sum": x,
        },
    }
    for names, arguments in families.items():
        if name in names.split():
            return arguments
    return ({"grad_out": x} if name.endswith("_backward") else {}) | {"input": x, "out": result}


def plan(name, platform="native", of="f16", shaped=(2, 64), /, **changes):
    arguments = valid_call(name, of, shaped) | changes
    return aclnn.operators[name].get_workspace_size(**arguments, platform=platform)[1].plan


def status(*call, **changes):
    try:
        plan(*call, **changes)
    except aclnn.AclnnError as error:
        return error.status
    return 0


def refusal(*call, **changes):
    """The message of a call that must be refused as invalid."""
    with pytest.raises(aclnn.AclnnError) as caught:
        plan(*call, **changes)
    assert caught.value.status == 161002
    return str(caught.value)


def changes_from(text):
    """ "out=f32[2,64] dim=-1" as keyword arguments."""
    tensors = re.sub(r"(\w+)\[([\d,]*)\]", r"spec('\1', \2)", text)
    return eval(f"dict({re.sub(r' (?=[a-z_12]+=)', ', ', tensors)})", {"spec": spec})
