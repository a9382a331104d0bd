"""The host's time for a warm call on CUDA, on a driver that does nothing. It needs no GPU.

    python -m benchmarks.cuda_host

A real driver adds its own time for each launch. torch's CUDA allocator cannot run here, so its CPU
allocator makes the results and workspaces, which costs the same Python object and C++ tensor.
"""

import ctypes
import functools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[1]
RUN_TARGET, ONE_CALL_TARGET = 2.0, 6.0
BATCHES, CALLS = 100, 100
_STREAM = 1 << 20
_MANY = 300


def measure() -> list[dict[str, str | float]]:
    """A row for each case. `host_us` is the time of one call, in the quickest of many batches.

    `launches` counts the plan's, and `driver_launches` the kernels or graphs that a call launches.
    `target_us` is there only where the project has a target.
    """
    from benchmarks.idle_cuda import build_driver

    with tempfile.TemporaryDirectory() as folder:
        build_driver(Path(folder))
        command = [sys.executable, "-m", "benchmarks.cuda_host", "--inside"]
        environment = {**os.environ, "LD_LIBRARY_PATH": folder}
        done = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True
        )
    return json.loads(done.stdout)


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
    """For each name, an operator, its inputs, and a result."""
    import aclnn

    @aclnn.compose
    def many(x):
        for _ in range(_MANY // 2):
            x = aclnn.softmax(aclnn.softmax(x, 0), 1)
        return x

    row, rows = tensor(1, 4096), tensor(64, 4096)
    return {
        "add": (aclnn.add, (row, tensor(1, 4096)), tensor(1, 4096)),
        "softmax with a workspace": (aclnn.softmax, (tensor(1, 1 << 18), -1), tensor(1, 1 << 18)),
        "matmul by cuBLAS": (aclnn.matmul, (rows, tensor(4096, 64)), tensor(64, 64)),
        "many launches": (many, (tensor(64, 64),), tensor(64, 64)),
    }


def _cases(kind, tensor):
    """The fields of each row, and its call."""
    import aclnn

    for name, (operator, inputs, out) in _operations(tensor).items():
        is_composed = name == "many launches"
        if is_composed:
            size, executor = operator.get_workspace_size(*inputs, out=out)
        elif operator is aclnn.add:
            size, executor = operator.get_workspace_size(*inputs, 1, out)
        else:
            size, executor = operator.get_workspace_size(*inputs, out)
        workspace = tensor(size // 2 + 1) if size else None
        fields = {"operation": name, "tensors": kind, "launches": len(executor.plan.launches)}
        fields["workspace_bytes"] = size
        run = functools.partial(operator.run, workspace, executor)
        target = {} if is_composed else {"target_us": RUN_TARGET}
        yield {**fields, "form": "run", **target}, run
        stream = SimpleNamespace(cuda_stream=_STREAM)
        yield {**fields, "form": "run, naming a stream", **target}, functools.partial(run, stream)
        # A composed function's one-call runs its Python again, as on the CPU.
        if not is_composed:
            options = {} if kind == "torch" else {"out": out}
            call = functools.partial(operator, *inputs, **options)
            yield {**fields, "form": "one-call", "target_us": ONE_CALL_TARGET}, call


def _rows():
    import torch

    from aclnn.dtypes import BFLOAT16
    from aclnn.layout import dense_strides
    from aclnn.runtime.cuda.memory import DeviceBuffer
    from benchmarks.idle_cuda import region_on_cuda, tensor_at
    from benchmarks.timing import keep_freed_memory

    region = region_on_cuda(lambda x, y: (x * y).tanh(), torch.ones(8), torch.ones(8))
    _pose_as_a_gpu()
    keep_freed_memory()  # as torch's CUDA allocator does
    library = ctypes.CDLL("libcuda.so.1")
    counters = [ctypes.c_uint64.in_dll(library, name) for name in ("launches", "graph_launches")]

    def own(*shape):
        return DeviceBuffer(1 << 29, "cuda:0").view(shape, None, BFLOAT16)

    def torchs(*shape):
        return tensor_at(own(*shape).address, shape, dense_strides(shape), torch.bfloat16)

    pair = [tensor_at(own(8).address, (8,), (1,), torch.float32) for _ in range(2)]
    fields = {"operation": "tanh of a product", "tensors": "torch", "launches": 1}
    fields |= {"workspace_bytes": 0, "form": "compiled region", "target_us": ONE_CALL_TARGET}
    compiled = fields, functools.partial(region, *pair)
    for fields, call in (*_cases("torch", torchs), compiled, *_cases("aclnn's buffers", own)):
        timeit.timeit(call, number=5)
        before = sum(each.value for each in counters)
        call()
        arrived = sum(each.value for each in counters) - before
        seconds = min(timeit.repeat(call, repeat=BATCHES, number=CALLS)) / CALLS
        yield {**fields, "driver_launches": arrived, "host_us": round(1e6 * seconds, 2)}


if __name__ == "__main__":
    if "--inside" in sys.argv:
        print(json.dumps(list(_rows())))
    else:
        for row in measure():
            missed = "  MISSED" * (row["host_us"] > row.get("target_us", row["host_us"]))
            name = f"{row['operation']}, {row['form']}, on {row['tensors']}"
            counts = f"{row['launches']:3} launches as {row['driver_launches']}"
            print(f"{name:68} {counts} {row['host_us']:6.2f} µs{missed}")
