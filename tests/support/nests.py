"""Running level-0 graphs and hand-written nests, on a back end or in the interpreter.

An engine is a device, or "interpreter".
"""

import numpy as np

from aclnn.dtypes import BOOL, INT64, as_dtype
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import Access
from aclnn.kernels.ir.verifier import verify_nest
from aclnn.l0ops.graph import placeholder
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.opcodes import Opcode
from aclnn.planner.pipeline import make_plan
from aclnn.planner.plan import Launch, PlanRecord
from aclnn.planner.request import Request
from aclnn.runtime.devices import backend_for
from aclnn.runtime.intake import read_tensor
from aclnn.runtime.plan import public_plan
from aclnn.selftest.comparison import poison
from tests.support.calling import place, read
from tests.support.interpreter import interpret


def device_of(engine):
    return "cpu" if engine == "interpreter" else engine


def access(buffer, dtype, *strides, offset=0):
    return Access(buffer, as_dtype(dtype), offset, strides)


def scatter(extents, source, indices, target, limit, pitch):
    """`target[pitch * index] = source`, for each index below `limit`."""
    builder = NestBuilder()
    index = builder.load(indices)
    end, step = (builder.emit(Opcode.CONSTANT, INT64, (), each) for each in (limit, pitch))
    operands = (
        builder.emit(Opcode.WITHIN, BOOL, (index, end)),
        builder.emit(Opcode.MUL, INT64, (index, step)),
    )
    builder.store(target, builder.load(source), operands)
    return builder.finish(extents, 0)


def _names(inputs, outputs):
    return {
        "inputs": tuple(f"x{index}" for index in range(len(inputs))),
        "outputs": tuple(f"y{index}" for index in range(len(outputs))),
    }


def _tensors(placed):
    return [read_tensor(each.tensor, "tensor") for each in placed]


def _misaligned(tensors):
    return [slot for slot, tensor in enumerate(tensors) if tensor.address % 16]


def _launch(engine, plan, tensors):
    if engine == "interpreter":
        interpret(plan, tensors)
    else:
        backend_for(engine).load(plan).call(tensors, None)


def run_nest(engine, nest, inputs, outputs):
    """Buffers are numbered over both lists of arrays. Gives what the outputs then hold."""
    verify_nest(nest)
    device, names = device_of(engine), _names(inputs, outputs)
    placed = [place(each, device) for each in (*inputs, *outputs)]
    tensors = _tensors(placed)
    kernel = backend_for(device).target(device).schedule([nest], _misaligned(tensors))
    launch = Launch(
        (), nest.bytes_moved, "", kernel, (nest,), (*names["inputs"], *names["outputs"], "")
    )
    record = PlanRecord("nest", "native", device, True, 0, (), (), (launch,), ())
    _launch(engine, public_plan(record, **names), tensors)
    return [read(each) for each in placed[len(inputs) :]]


def run_graph(engine, function, *arrays, layout="dense"):
    """`function` makes a list of level-0 values. Gives their arrays, and the plan."""
    device = device_of(engine)
    inputs = [placeholder("x", each.shape, as_dtype(each.dtype)) for each in arrays]
    results = [view_copy(each) for each in function(*map(contiguous, inputs))]
    outputs = [place(poison(np.ones(each.shape), each.dtype), device) for each in results]
    placed = [*(place(each, device, layout) for each in arrays), *outputs]
    tensors = _tensors(placed)
    layouts = [tensor.layout for tensor in tensors]
    request = Request(
        "graph", "native", device, True, (), inputs, results, layouts, (), _misaligned(tensors)
    )
    record = make_plan(request, backend_for(device).target(device))
    plan = public_plan(record, **_names(inputs, results))
    _launch(engine, plan, tensors)
    return [read(each) for each in outputs], plan
