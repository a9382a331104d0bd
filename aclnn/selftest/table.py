"""One row for each operator. `aclnn selftest` and the test suite both run from this table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import ALL, DType
from aclnn.selftest import references, samples, window_references, window_samples
from aclnn.selftest.references import gated, hardsigmoid, sigmoid, widened
from aclnn.selftest.rows import (
    FLOATS,
    NUMBERS,
    DTypeRule,
    Input,
    Row,
    Sample,
    between,
    boolean,
    floating,
    moderate,
    promoted,
    requested,
    sample,
    special,
    statistic,
    summed,
    ties,
    wrapping,
)

Formula = Callable[..., Any]

_SAME = promoted("input")
_BOTH = promoted("input", "other")
_GRAD = promoted("grad_out")
_POSITIVE = between(0.1, 100)


def _row(
    name: str,
    formula: Formula,
    dtypes: Sequence[DType],
    calls: Sequence[Sample],
    out: DTypeRule = _SAME,
    tolerance: float = 4,
    **more: DTypeRule,
) -> Row:
    """An operator whose first output is `out`."""
    return Row(name, widened(formula), dtypes, calls, {"out": out, **more}, tolerance)


def _unary(
    name: str, function: Formula, dtypes: Sequence[DType], calls: Sequence[Sample] = ()
) -> Row:
    """One that takes every dtype gives floats."""
    out = floating("input") if dtypes is ALL else _SAME
    return _row(name, lambda input: function(input), dtypes, calls or samples.unary(), out)


def _chain_rule(name: str, slope: Formula) -> Row:
    calls = samples.gradient("input")
    return _row(name, lambda grad_out, input: grad_out * slope(input), FLOATS, calls, tolerance=8)


def _from_output(name: str, slope: Formula, lowest: float) -> Row:
    calls = samples.gradient("output", between(lowest, 1), broadcasts=True)
    return _row(name, lambda grad_out, output: grad_out * slope(output), FLOATS, calls, _GRAD)


def _comparison(name: str, relation: Formula) -> Row:
    calls = samples.binary(ties, ties)
    return _row(name, lambda input, other: relation(input, other), ALL, calls, boolean)


def _windowed(
    name: str,
    calls: Sequence[Sample],
    out: DTypeRule = _SAME,
    dtypes: Sequence[DType] = FLOATS,
    tolerance: float = 8,
) -> Row:
    return _row(name, getattr(window_references, name), dtypes, calls, out, tolerance)


_ROWS = [
    # Gates and activations
    _row("glu", references.glu, FLOATS, samples.gates()),
    _row("glu_backward", references.glu_backward, FLOATS, samples.gates(backward=True)),
    _row("swiglu", references.swiglu, FLOATS, samples.gates()),
    _row("swiglu_backward", references.swiglu_backward, FLOATS, samples.gates(backward=True)),
    _row("gelu", references.gelu, FLOATS, samples.in_both_forms(samples.unary()), tolerance=16),
    _row(
        "gelu_backward",
        references.gelu_backward,
        FLOATS,
        samples.in_both_forms(samples.gradient("input", broadcasts=True)),
        tolerance=8,
    ),
    _unary("neg", np.negative, NUMBERS, samples.unary(wrapping)),
    _unary("exp", np.exp, ALL),
    _unary("log", np.log, ALL, samples.unary(_POSITIVE)),
    _unary("sqrt", np.sqrt, ALL, samples.unary(_POSITIVE)),
    _unary("rsqrt", lambda x: 1 / np.sqrt(x), ALL, samples.unary(_POSITIVE)),
    _unary("erf", references.erf, ALL),
    _unary("sin", np.sin, ALL, samples.unary(between(-100, 100))),
    _unary("cos", np.cos, ALL, samples.unary(between(-100, 100))),
    _unary("tanh", np.tanh, ALL),
    _unary("sigmoid", sigmoid, ALL),
    _unary("relu", lambda x: np.maximum(x, 0), NUMBERS, samples.unary(wrapping)),
    _unary("silu", references.silu, FLOATS),
    _unary("hardsigmoid", hardsigmoid, NUMBERS),
    _unary("hardswish", lambda x: gated(x, hardsigmoid(x)), FLOATS),
    _from_output("tanh_backward", lambda y: (1 - y) * (1 + y), lowest=-1),
    _from_output("sigmoid_backward", lambda y: y * (1 - y), lowest=0),
    _chain_rule("silu_backward", references.silu_slope),
    _chain_rule("hardsigmoid_backward", lambda x: ((x > -3) & (x < 3)) / 6),
    _chain_rule("hardswish_backward", references.hardswish_slope),
    # Arithmetic
    _row(
        "add", lambda input, other, alpha=1: input + alpha * other, ALL, samples.additive(), _BOTH
    ),
    _row(
        "sub", lambda input, other, alpha=1: input - alpha * other, ALL, samples.additive(), _BOTH
    ),
    _row("mul", lambda input, other: input * other, ALL, samples.binary(wrapping, wrapping), _BOTH),
    _row(
        "div",
        lambda input, other: np.true_divide(input, other),
        ALL,
        samples.binary(moderate, between(0.25, 9)),
        floating("input", "other"),
    ),
    _row(
        "pow",
        lambda input, exponent: np.power(input, exponent),
        NUMBERS,
        samples.powers(),
        promoted("input", "exponent"),
    ),
    _comparison("eq", np.equal),
    _comparison("ne", np.not_equal),
    _comparison("lt", np.less),
    _comparison("le", np.less_equal),
    _comparison("gt", np.greater),
    _comparison("ge", np.greater_equal),
    _row("clamp", references.clamp, NUMBERS, samples.clamps(), promoted("input", "min", "max")),
    _row(
        "where",
        lambda condition, input, other: np.where(condition, input, other),
        ALL,
        samples.selections(),
        _BOTH,
    ),
    # Layout
    _row("cast", references.cast, ALL, samples.casts(), requested, tolerance=1),
    _row("cat", references.cat, ALL, samples.joins(), promoted("tensors"), tolerance=0),
    _row("split_with_size", references.split_with_size, ALL, samples.splits(), tolerance=0),
    _row(
        "permute", lambda input, dims: input.transpose(dims), ALL, samples.permutations(), _SAME, 0
    ),
    _row("reshape", lambda input, shape: input.reshape(shape), ALL, samples.reshapes(), _SAME, 0),
    _row(
        "inplace_copy",
        lambda out, src: np.broadcast_to(src, out.shape),
        ALL,
        samples.copies(),
        promoted("out"),
        tolerance=0,
    ),
    _row(
        "inplace_fill_scalar",
        lambda out, value: np.full(out.shape, value),
        ALL,
        samples.fills(),
        promoted("out"),
        tolerance=0,
    ),
    # Reductions
    _row(
        "reduce_sum",
        references.reduce_sum,
        ALL,
        [
            *samples.sums(),
            sample("as_int8", input=Input(samples.ODD, wrapping), dims=(-1,), dtype="int8"),
            sample("as_bool", input=Input((67, 2), ties), dims=(-1,), dtype="bool"),
        ],
        summed,
        tolerance=8,
    ),
    _row("mean", references.mean, NUMBERS, samples.sums(), requested, tolerance=8),
    _row(
        "amax",
        references.amax,
        ALL,
        [
            *samples.reductions(wrapping),
            sample("negative", FLOATS, input=Input(samples.ODD, between(-9, -1)), dims=(-1,)),
            sample("special", FLOATS, input=Input((67, 5), special), dims=(-1,)),
        ],
        tolerance=0,
    ),
    _row("softmax", references.softmax, FLOATS, samples.softmaxes(input=moderate), tolerance=8),
    _row("log_softmax", references.log_softmax, FLOATS, samples.softmaxes(input=moderate)),
    _row(
        "softmax_backward",
        references.softmax_backward,
        FLOATS,
        samples.softmaxes(grad_out=between(-1, 4), output=between(0, 0.1)),
        _GRAD,
        tolerance=8,
    ),
    # Norms
    _row(
        "layer_norm",
        references.layer_norm,
        FLOATS,
        samples.layer_norms(),
        tolerance=8,
        mean=statistic,
        rstd=statistic,
    ),
    Row(
        "layer_norm_backward",
        widened(references.layer_norm_backward),
        FLOATS,
        samples.layer_norm_gradients(),
        {"grad_input": _SAME, "grad_weight": promoted("weight"), "grad_bias": promoted("bias")},
        tolerance=8,
    ),
    _row(
        "rms_norm",
        references.rms_norm,
        FLOATS,
        samples.rms_norms("input", "gamma"),
        tolerance=8,
        rstd=statistic,
    ),
    Row(
        "rms_norm_backward",
        widened(references.rms_norm_backward),
        FLOATS,
        samples.norms("grad_out", "input", "rstd", "gamma"),
        {"grad_input": _SAME, "grad_gamma": statistic},
        tolerance=8,
    ),
    Row(
        "add_rms_norm",
        references.add_rms_norm,
        FLOATS,
        [
            *samples.rms_norms("input", "other", "gamma"),
            *samples.variants(samples.norms("input", "other", "gamma")[:1], "no_rstd", rstd=None),
            *samples.variants(samples.norms("input", "other", "gamma")[:1], "no_sum", sum=None),
        ],
        {"out": _SAME, "rstd": statistic, "sum": _SAME},
        tolerance=8,
    ),
    # Windows
    _windowed("avg_pool2d", window_samples.average_pools()),
    _windowed("avg_pool2d_backward", window_samples.average_pool_gradients(), _GRAD),
    _windowed("max_pool2d", window_samples.max_pools(), dtypes=NUMBERS, tolerance=0),
    _windowed("adaptive_avg_pool2d", window_samples.adaptive_pools()),
    _windowed("im2col", window_samples.unfoldings(), dtypes=ALL, tolerance=0),
    _windowed("im2col_backward", window_samples.foldings(), _GRAD),
    _windowed("conv_depthwise2d", window_samples.depthwise_convolutions()),
    _windowed("convolution", window_samples.convolutions(), promoted("input", "weight")),
    _windowed("constant_pad_nd", window_samples.paddings(), dtypes=ALL, tolerance=0),
    # Products and indexing
    _row("matmul", lambda input, other: input @ other, FLOATS, window_samples.products(), _BOTH, 8),
    _windowed("addmm", window_samples.added_products(), promoted("input", "mat1", "mat2")),
    _row(
        "embedding",
        lambda weight, indices: weight[indices],
        ALL,
        window_samples.lookups(),
        promoted("weight"),
        tolerance=0,
    ),
]

TABLE: Mapping[str, Row] = {row.name: row for row in _ROWS}
