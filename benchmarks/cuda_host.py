"""The host's time for a warm call on CUDA, on a driver that does nothing. It needs no GPU.

A real driver adds its own time for each launch. torch's CUDA allocator cannot run here, so its CPU
allocator makes the results and workspaces, which costs the same Python object and C++ tensor.
"""

import ctypes
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace

from benchmarks import suite

ROOT = Path(__file__).resolve().parents[1]
BATCHES, CALLS = 100, 50
_STREAM = 1 << 20
_MANY = 300


def rows(wanted):
    """A time is that of one call, in the quickest of many batches."""
    from benchmarks.idle_cuda import build_driver

    with tempfile.TemporaryDirectory() as folder:
        build_driver(Path(folder))
        command = [sys.executable, "-m", "benchmarks.cuda_host", "--inside"]
        environment = {**os.environ, "LD_LIBRARY_PATH": folder}
        done = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True
        )
    return [row for row in json.loads(done.stdout) if wanted(row["job"], row["form"])]


def _pose_as_a_gpu():
    """Each of torch's functions gives way to one that costs about as much."""
    import torch

    from aclnn.runtime.cuda import cublas

    native = torch._C
    native._dynamo.guards._empty_strided_cuda = native._dynamo.guards._empty_strided_cpu
    native._cuda_getDevice = int
    native._cuda_getCurrentRawStream = {0: _STREAM}.get
    torch.cuda.is_initialized = lambda: True
    cublas._locate = lambda: "libcuda.so.1"


def _operations(tensor):
    """For each name: an operator, its inputs, a result, and the further arguments of phase 1."""
    import aclnn

    row, long_row = functools.partial(tensor, 1, 4096), functools.partial(tensor, 1, 1 << 18)
    factors = tensor(64, 4096), tensor(4096, 64)
    return {
        "add": (aclnn.add, (row(), row()), row(), (1,)),
        "softmax with a workspace": (aclnn.softmax, (long_row(), -1), long_row(), ()),
        "matmul by cuBLAS": (aclnn.matmul, factors, tensor(64, 64), ()),
    }


def _long_plans(tensor):
    """For each name: a composed function, and its inputs."""
    import aclnn

    @aclnn.compose
    def chain(x, weights):
        for index in range(_MANY):
            x = aclnn.softmax(x * weights[index % len(weights)], index % 2)
        return x

    weights = [tensor(64, 64) for _ in range(_MANY)]
    return {
        f"{_MANY} softmaxes, one weight": (chain, (tensor(64, 64), weights[:1])),
        f"{_MANY} softmaxes, a weight each": (chain, (tensor(64, 64), weights)),
    }


def _cases(kind, tensor):
    """The fields of each row, and its call."""
    import aclnn

    def planned(name, operator, size, executor):
        fields = {"job": name, "tensors": kind, "launches": len(executor.plan.launches)}
        make = functools.partial(tensor, size // 2 + 1) if kind == "torch" else None
        workspace = (make() if make else aclnn.empty_workspace(executor)) if size else None
        run = functools.partial(operator.run, workspace, executor)
        return {**fields, "form": "run"}, run

    for name, (operator, inputs, out, more) in _operations(tensor).items():
        fields, run = planned(name, operator, *operator.get_workspace_size(*inputs, *more, out))
        yield fields, run
        if kind == "torch":
            stream = SimpleNamespace(cuda_stream=_STREAM)
            yield {**fields, "form": "run, naming a stream"}, functools.partial(run, stream)
        call = functools.partial(operator, *inputs, **{} if kind == "torch" else {"out": out})
        yield {**fields, "form": "one-call"}, call
    # Their one-call form runs the function's Python each time, as on the CPU.
    for name, (operator, inputs) in _long_plans(tensor).items():
        yield planned(name, operator, *operator.get_workspace_size(*inputs, out=tensor(64, 64)))


def _measured():
    import torch

    from aclnn.dtypes import FLOAT16
    from aclnn.layout import dense_strides
    from aclnn.runtime.cuda.memory import DeviceBuffer
    from benchmarks.idle_cuda import region_on_cuda, tensor_at
    from benchmarks.timing import keep_freed_memory

    def own(*shape):
        return DeviceBuffer(1 << 29, "cuda:0").view(shape, None, FLOAT16)

    def torchs(*shape):
        return tensor_at(own(*shape).address, shape, dense_strides(shape), torch.float16)

    def foreign(*shape):
        interface = {**own(*shape).__cuda_array_interface__, "stream": 1}
        return SimpleNamespace(__cuda_array_interface__=interface)

    samples = [torch.ones(8, dtype=torch.float16) for _ in range(2)]
    region = region_on_cuda(lambda x, y: (x * y).tanh(), *samples)
    _pose_as_a_gpu()
    torch.empty_strided = lambda shape, strides, **options: torchs(*shape)  # to plan the region
    keep_freed_memory()  # as torch's CUDA allocator does
    fields = {"job": "tanh of a product", "tensors": "torch", "form": "compiled region"}
    fields["launches"] = 1
    cases = [*_cases("torch", torchs), (fields, functools.partial(region, torchs(8), torchs(8)))]
    cases += _cases("aclnn's buffers", own)
    cases += itertools.islice(_cases("__cuda_array_interface__", foreign), 4)

    library = ctypes.CDLL("libcuda.so.1")
    counters = [ctypes.c_uint64.in_dll(library, name) for name in ("launches", "graph_launches")]
    for fields, call in cases:
        timeit.timeit(call, number=5)
        before = sum(each.value for each in counters)
        call()
        fields["driver launches"] = sum(each.value for each in counters) - before
    # In rounds, so that a slow spell of the machine does not fall on one row alone.
    rounds = [
        [timeit.timeit(call, setup=call, number=CALLS) for _, call in cases] for _ in range(BATCHES)
    ]
    for (fields, _), seconds in zip(cases, zip(*rounds)):
        yield {"table": "cuda_host", **fields, "seconds": {"time": min(seconds) / CALLS}}


if __name__ == "__main__":
    if "--inside" in sys.argv:
        print(json.dumps(list(_measured())))
    else:
        suite.main("cuda_host", rows, __doc__)
