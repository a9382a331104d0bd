"""Each library's way to do a job, as a function of no arguments, checked against PyTorch's."""

import functools

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors

import aclnn
from benchmarks import timing
from benchmarks.jobs import as_list, node, tensors_of

ONNX_TYPES = {
    torch.float32: 1,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.bfloat16: 16,
}


def rows(table, make_jobs, sizes, wanted):
    """Races the jobs that `make_jobs` gives for each size, in float32 and in bfloat16."""
    for size, shape in sizes.items():
        for dtype in ("float32", "bfloat16"):
            for job in make_jobs(shape, getattr(torch, dtype)):
                labels = {"job": job.name, "dtype": dtype, "size": size}
                if wanted(*labels.values()):
                    yield {"table": table, **labels, "seconds": race(job)}


def race(job, eager=None, rounds=timing.ROUNDS):
    """The seconds of each library, and of a plain copy of as many bytes."""
    timing.release_freed_memory()
    tensors = tensors_of(job.arguments)
    expected = [each.clone() for each in as_list(job.eager(*tensors))]
    run, moved = ours(job, expected)
    field = {
        "aclnn": run,
        "eager": eager or functools.partial(job.eager, *tensors),
        "inductor": compiled(job),
    }
    if session := onnx_runtime(job, expected):
        field["onnxruntime"] = session
    seconds = timing.race(field | copies(moved), rounds)
    seconds["copy"] = min(seconds["copy"], seconds.pop("memcpy"))
    return seconds


def check(name, result, expected, is_random=False):
    """Loose, as it only guards against timing the wrong job. The tests check accuracy."""
    if is_random:
        result, expected = (each.flatten().sort().values for each in (result, expected))
    error = (result.double() - expected.double()).norm() / expected.double().norm().clamp(min=1)
    if not error < 0.05:
        raise SystemExit(f"{name} disagrees with PyTorch, by {error:.1e}")


def ours(job, expected):
    """Phase 2, and the bytes that the job has to move."""
    is_composed = not isinstance(job.operator, str)
    operator = job.operator if is_composed else aclnn.operators[job.operator]
    result = operator(*job.arguments)
    if isinstance(result, np.ndarray):  # of a job that takes no tensor
        result = torch.from_numpy(result)
    outputs = {name: each for (name, _), each in zip(operator._outputs, as_list(result))}
    if is_composed or isinstance(result, list):
        outputs = {"out": result}
    named = {} if operator.name.startswith("inplace") else outputs
    _, executor = operator.get_workspace_size(*job.arguments, **named)
    run = functools.partial(operator.run, aclnn.empty_workspace(executor), executor)
    as_list(result)[0].zero_()
    run()
    check(f"aclnn's {job.name}", as_list(result)[0], expected[0], job.is_random)
    moved = {id(each): each.nbytes for each in (*tensors_of(job.arguments), *as_list(result))}
    return run, sum(moved.values())


def compiled(job):
    torch.compiler.reset()
    tensors = tensors_of(job.arguments)
    function = torch.compile(lambda *tensors: job.eager(*tensors), dynamic=False, fullgraph=True)
    function(*tensors)
    return functools.partial(function, *tensors)


def onnx_runtime(job, expected):
    """None where it has no such operator, or no kernel for the dtype."""
    if not job.onnx:
        return None
    inputs = {f"x{index}": each for index, each in enumerate(tensors_of(job.arguments))}
    outputs = {f"y{index}": torch.zeros_like(each) for index, each in enumerate(expected)}
    result = outputs["y0"]
    if not inputs["x0"].is_contiguous():
        # It takes only dense tensors, so channels-last is spelt with transposes for it to fuse.
        inputs["x0"], outputs["y0"] = (each.permute(0, 2, 3, 1) for each in (inputs["x0"], result))
        ((op, (_, *rest), _, attributes),) = job.onnx
        nodes = (
            node("Transpose", "x0", outputs=("first",), perm=(0, 3, 1, 2)),
            node(op, "first", *rest, outputs=("last",), **attributes),
            node("Transpose", "last", perm=(0, 2, 3, 1)),
        )
        job = job._replace(onnx=nodes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(_onnx_model(job, inputs, outputs), options)
    except (onnx_errors.NotImplemented, onnx_errors.InvalidGraph):
        return None
    binding = session.io_binding()
    for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, each in tensors.items():
            bind(name, "cpu", 0, ONNX_TYPES[each.dtype], list(each.shape), each.data_ptr())

    def run(alive=(inputs, outputs)):
        session.run_with_iobinding(binding)

    run()
    check(f"ONNX Runtime's {job.name}", result, expected[0], job.is_random)
    return run


def _onnx_model(job, inputs, outputs):
    helper, constants, nodes = onnx.helper, [], []

    def name_of(operand):
        if isinstance(operand, str):
            return operand
        kind = 7 if isinstance(operand, list) else ONNX_TYPES[inputs["x0"].dtype]
        operand = operand.float().numpy() if isinstance(operand, torch.Tensor) else operand
        name = f"constant{len(constants)}"
        constants.append(helper.make_tensor(name, kind, np.shape(operand), np.ravel(operand)))
        return name

    def declare(tensors):
        pairs = tensors.items()
        return [helper.make_tensor_value_info(n, ONNX_TYPES[t.dtype], t.shape) for n, t in pairs]

    for qualified, operands, results, attributes in job.onnx:
        domain, _, op = qualified.rpartition(".")
        names = list(map(name_of, operands))
        nodes.append(helper.make_node(op, names, results, domain=domain, **attributes))
    graph = helper.make_graph(nodes, job.operator, declare(inputs), declare(outputs), constants)
    versions = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=11).SerializeToString()


def copies(moved):
    """Plain copies that read and write `moved` bytes in all: PyTorch's threads, and memcpy."""
    source, target = torch.ones(moved // 8), torch.zeros(moved // 8)
    return {
        "copy": functools.partial(target.copy_, source),
        "memcpy": functools.partial(np.copyto, target.numpy(), source.numpy()),
    }
