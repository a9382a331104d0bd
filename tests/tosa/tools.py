"""Arm's reference model, validator and compiler, as oracles."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.tosa.helpers import leaves, planned, values_of


def _run(program, *arguments):
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def ours_and_reference(operator, *arguments, platform, out=None):
    """Pairs of arrays, one for each output. The second is the reference model's."""
    from tosa_tools import tosa_reference_model as model

    plan, results = planned(operator, *arguments, platform=platform, out=out)
    given = [each for each in map(values_of, leaves(arguments)) if isinstance(each, np.ndarray)]
    read = {operand.name for step in plan.steps for operand in step.inputs}
    inputs = [np.array(each, order="C") for name, each in zip(plan.inputs, given) if name in read]
    outputs, status = model.run(plan.to_tosa(), inputs, tosa_level="EIGHTK")
    assert status == model.GraphStatus.TOSA_VALID, plan
    ours = [values_of(each) for each in leaves(results) if each is not None]
    assert len(ours) == len(outputs)
    return [
        (each, np.frombuffer(theirs.tobytes(), each.dtype).reshape(each.shape))
        for each, theirs in zip(ours, outputs)
    ]


def validated(plan, folder):
    """The operators in a plan's export, once Arm's validator has found them all in the profile."""
    (path := folder / "graph.tosa").write_bytes(plan.to_tosa())
    profile = "pro_fp" if plan.platform == "tosa_fp" else "pro_int extensions=int16"
    _run("tosa-translate", "--deserialize", path, "-o", text := folder / "graph.mlir")
    target = f"--tosa-attach-target=specification_version=1.0 level=8k profiles={profile}"
    _run("tosa-opt", text, target, "--tosa-validate=strict-op-spec-alignment")
    names = re.findall(r'= "?tosa\.(\w+)', text.read_text())
    return [name for name in names if not name.startswith("const")]


def compile_with_vela(plan, folder):
    """Raw output fails unless the NPU takes every operator."""
    (path := folder / "graph.tosa").write_bytes(plan.to_tosa())
    accelerator = plan.platform.replace("_", "-") + "-128"
    options = "--accelerator-config", accelerator, "--output-format", "raw", "--output-dir", folder
    _run("vela", path, *options)
    (compiled,) = folder.glob("*.npz")
    commands = np.load(compiled)["cmd_data"]
    compiled.unlink()
    return commands
