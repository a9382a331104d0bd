"""Calling an operator on either device with NumPy arrays, between sentinels."""

import numpy as np

from aclnn.dtypes import as_dtype
from aclnn.selftest.comparison import poison
from aclnn.selftest.memory import LAYOUTS, Guarded
from aclnn.selftest.references import wide
from aclnn.selftest.rows import dtype_of


def array(values, dtype="float32"):
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(as_dtype(dtype).numpy)


def noise(shape, dtype="float32", scale=2.0, seed=0):
    return array(scale * np.random.default_rng(seed).standard_normal(shape), dtype)


def place(values, device, layout="dense", position=0):
    return Guarded(values, dtype_of(values), LAYOUTS[layout](values.shape, position), device)


def read(guarded):
    values, intact = guarded.read()
    assert intact, "a byte outside the tensor was written"
    return values


def _each(function, kind, value):
    if isinstance(value, list | tuple):
        return type(value)(_each(function, kind, item) for item in value)
    return function(value) if isinstance(value, kind) else value


def run(operator, device, *arguments, out_like=None, layout="dense", **options):
    """The one-call form. `out_like` gives the outputs' shapes and dtypes, if not the default."""
    if out_like is None:
        out_like = operator(*arguments, **options)
        if device == "cpu" and layout == "dense":
            return out_like

    def output(model):
        return place(poison(np.ones(model.shape), dtype_of(model)), device, layout)

    def tensors(value):
        return _each(lambda guarded: guarded.tensor, Guarded, value)

    def inputs(value):
        return tensors(_each(lambda each: place(each, device, layout), np.ndarray, value))

    outputs = _each(output, np.ndarray, out_like)
    named = {name: inputs(value) for name, value in options.items()}
    operator(*inputs(arguments), out=tensors(outputs), **named)
    return _each(read, Guarded, outputs)


def assert_same_bits(actual, expected, context=""):
    """NaN payloads aside."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    ours, theirs = wide(np.asarray(actual)), wide(np.asarray(expected))
    np.testing.assert_array_equal(ours, theirs, context)
    assert np.all((np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours)), f"zeros: {context}"


def assert_near(actual, expected, rtol=1e-6, atol=0.0):
    actual = wide(np.asarray(actual))
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol, atol)
