"""Planning without a device, and the driver calls that the tests make themselves."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from aclnn import TensorSpec
from aclnn.runtime.cuda import driver

ROOT = Path(__file__).resolve().parents[2]
_NON_BLOCKING, _GLOBAL_CAPTURE = 1, 0


def spec(shape, dtype="float32", strides=None):
    return TensorSpec(shape, dtype, strides, device="cuda")


def launches(operator, *arguments, **options):
    return operator.get_workspace_size(*arguments, **options)[1].plan.launches


def structures(operator, *arguments, **options):
    found = launches(operator, *arguments, **options)
    return [family.structure for launch in found for family in launch.kernel.signature]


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
