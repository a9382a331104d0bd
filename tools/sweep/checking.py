"""Checking one model type, and what is kept of its report."""

import random

import numpy as np

from aclnn.platform.ascend.torch_npu import chip_for
from aclnn.pytorch.checker import chosen_profiles
from aclnn.pytorch.checker.findings import conclusion
from aclnn.pytorch.checker.huggingface.building import build, configurations
from aclnn.pytorch.checker.huggingface.fitting import with_inputs
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.targets import Subject, described
from aclnn.pytorch.checker.tracing import trace
from tools.sweep import configs, diffusion

DTYPE = "float16"
TOKENS = 16
# A stack gets more layers only if fewer would lose a kind of module, or cannot be built.
_LAYERS = (2, 4, 8)


def check(name, platforms):
    """`status` is "traced", or else says at which step the model was lost, and `why`."""
    # Some models draw masks or drop layers with these.
    random.seed(0)
    np.random.seed(0)
    result = {"status": "not built"}
    try:
        if name in diffusion.BUILDERS:
            subject = Subject(*diffusion.build(name))
        else:
            config = configs.default(name)
            result["parts"] = sorted({each.model_type for each in configurations(config)} - {name})
            result["layers"], model = _shallow_model(config)
            result["status"] = "no inputs"
            subject = with_inputs(model.train(), 1, TOKENS)
    except Exception as error:
        return {**result, "why": described(error)}
    profiles = chosen_profiles(platforms)
    report = Report(name, profiles, True, subject.notes)
    trace(subject, list(map(chip_for, profiles)), report)
    return {**result, "class": type(subject.model).__name__, **_outcome(report)}


def _shallow_model(config):
    whole = build(configs.shallow(config, 10**6), DTYPE, None)
    kinds = {type(each) for each in whole.modules()}
    for layers in _LAYERS:
        try:
            model = build(configs.shallow(config, layers), DTYPE, None)
        except Exception:
            continue
        if kinds <= {type(each) for each in model.modules()}:
            return layers, model
    return None, whole


def _outcome(report):
    status, why = "traced", ""
    if report.error:
        status, why = "stopped", report.error
    elif report.coverage.not_run:
        status, why = "partial", ", ".join(report.coverage.not_run)
    causes = [
        {
            "verdict": cause.verdict,
            "reason": cause.reason,
            "ops": sorted({each.aten_op for each in cause.findings}),
            "platforms": cause.platforms,
            "call": cause.example.call,
            "source": cause.example.source,
        }
        for cause in report.causes
    ]
    return {
        "status": status,
        "why": why,
        "chips": {name: conclusion(calls)[0] for name, calls in report.summary().items()},
        "causes": causes,
        "idle": report.coverage.idle,
        "notes": list(report._notes),
    }
