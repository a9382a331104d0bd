"""A small valid phase-1 call of each operator, without memory, for tests that then bend it."""

import functools
import inspect
import re

import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn import TensorSpec
from aclnn.api.parameters import Marker
from aclnn.dtypes import FLOAT64, as_dtype
from aclnn.selftest.cases import Case, expected_outputs
from aclnn.selftest.rows import Input, Sample
from aclnn.selftest.table import TABLE

CONVOLUTIONS = ("conv_depthwise2d", "convolution")


def spec(dtype, *shape):
    return TensorSpec(shape, dtype)


def _each(kind, function, value):
    if isinstance(value, dict):
        return {key: _each(kind, function, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_each(kind, function, each) for each in value]
    return function(value) if isinstance(value, kind) else value


def _inputs(row, shape, dtype):
    if row.call:
        return dict(row.call(shape, dtype))
    return _each(Input, lambda each: evolve(each, shape=shape), dict(row.samples[0].arguments))


@functools.cache
def _reference_outputs(name, shape):
    """None for a shape that makes no sense to the reference."""
    row = TABLE[name]
    case = Case(row, Sample("valid", _inputs(row, shape, FLOAT64)), FLOAT64, "dense")
    try:
        return expected_outputs(row, case.arguments())
    except (ArithmeticError, IndexError, ValueError):
        return None


def valid_call(name, dtype="f16", shape=(2, 64)):
    """The arguments by name, with the outputs that the row expects of them."""
    row, dtype = TABLE[name], as_dtype(dtype)
    inputs, outputs = _inputs(row, shape, dtype), _reference_outputs(name, shape)
    call = _each(Input, lambda each: spec(each.dtype_in(dtype), *each.shape), inputs)
    models = _each(TensorSpec, lambda each: np.empty(0, each.dtype.numpy), call)
    for key, rule in row.outputs.items():
        like = functools.partial(spec, rule(models))
        given = ... if outputs is None else outputs[key]
        call.setdefault(key, _each(np.ndarray, lambda each, like=like: like(*each.shape), given))
    return call


def plan(name, platform="native", of="f16", shaped=(2, 64), /, **changes):
    """With `out=...`, each output that is not among the changes is left to the operator."""
    operator, arguments = aclnn.operators[name], valid_call(name, of, shaped)
    if changes.get("out") is ...:
        arguments |= dict.fromkeys(TABLE[name].outputs, ...)
    arguments |= changes
    if not any(value is ... for value in arguments.values()):
        return operator.get_workspace_size(**arguments, platform=platform)[1].plan
    declared = inspect.signature(operator.get_workspace_size).parameters
    inputs = [arguments.get(key, declared[key].default) for key, _ in operator._inputs]
    outputs = [arguments[key] for key, _ in operator._outputs]
    inferred = [Marker.INFER if each is ... else each for each in outputs]
    return operator._plan_alone(inputs, inferred, platform, None)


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
