"""Planning without a device, a checked run, and the driver calls that the tests make themselves."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cuda.target import CudaKernel
from aclnn.runtime.cuda import driver
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, place, read
from tests.support.machines import forget_plans

ROOT = Path(__file__).resolve().parents[2]
TOLERANCES = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 3e-6, "float64": 1e-13}
_NON_BLOCKING, _GLOBAL_CAPTURE = 1, 0


def spec(shape, dtype="float32", strides=None):
    return TensorSpec(shape, dtype, strides, device="cuda")


def launches(operator, *arguments, **options):
    return operator.get_workspace_size(*arguments, **options)[1].plan.launches


def schedules(operator, *arguments, **options):
    return schedules_of(operator.get_workspace_size(*arguments, **options)[1].plan)


def new_stream(device="cuda:0"):
    """One that the legacy stream does not order."""
    with driver.device_named(device):
        return int(driver.call("cuStreamCreate", _NON_BLOCKING))


@contextlib.contextmanager
def captured(stream):
    """Afterwards, `.replay()` launches the graph of what was enqueued inside."""
    result, device = SimpleNamespace(), driver.device_named("cuda:0")
    with device:
        mode = driver.api().CUstreamCaptureMode(_GLOBAL_CAPTURE)
        driver.call("cuStreamBeginCapture", stream, mode)
    try:
        yield result
    finally:
        with device:
            graph = driver.call("cuStreamEndCapture", stream)
            executable = driver.call("cuGraphInstantiate", graph, 0)

    def replay():
        with device:
            driver.call("cuGraphLaunch", executable, stream)

    result.replay = replay


def interface_of(tensor, **changes):
    """An object with nothing but `__cuda_array_interface__`."""
    interface = {**tensor.__cuda_array_interface__, **changes}
    return SimpleNamespace(__cuda_array_interface__=interface, memory=tensor)


def python(script, **environment):
    """What a script prints in a process of its own."""
    command, variables = [sys.executable, "-c", script], {**os.environ, **environment}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checked(function, reference, device, *inputs, layout="dense", tolerance=None):
    """Runs a composition that no plan is cached for, against PyTorch in float64. Gives its plan."""
    dtype = inputs[0].dtype
    exact = reference(*(torch.from_numpy(wide(each)) for each in inputs)).numpy()
    tensors = [place(each, device, layout).tensor for each in inputs]
    out = place(array(np.full(exact.shape, np.nan), dtype), device, layout)
    # An equal composition shares its plans, until the garbage collector has come for it.
    forget_plans()
    operator = aclnn.compose(function)
    _, executor = operator.get_workspace_size(*tensors, out=out.tensor)
    workspace = aclnn.empty_workspace(executor)
    operator.run(workspace, executor)
    tolerance = tolerance or TOLERANCES[dtype.name]
    assert_near(read(out), exact, tolerance, tolerance * np.abs(exact[np.isfinite(exact)]).mean())
    return executor.plan


def schedules_of(plan):
    kernels = (launch.kernel for launch in plan.launches)
    generated = (kernel for kernel in kernels if isinstance(kernel, CudaKernel))
    signatures = (each.signature for each in generated if isinstance(each.signature, tuple))
    return [family.schedule for signature in signatures for family in signature]
