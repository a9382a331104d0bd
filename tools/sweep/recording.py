"""Tracing one model type once, and keeping its distinct calls so that any chip can judge them."""

import random
import re
import sys

import numpy as np
import torch

from aclnn.platform.ascend.torch_npu import chip_for
from aclnn.pytorch.checker import chosen_profiles
from aclnn.pytorch.checker.attention import why_not_fused
from aclnn.pytorch.checker.calls import Spec
from aclnn.pytorch.checker.huggingface.building import build, configurations
from aclnn.pytorch.checker.huggingface.fitting import with_inputs
from aclnn.pytorch.checker.judging import Judge
from aclnn.pytorch.checker.patches import patched
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.sources import frames
from aclnn.pytorch.checker.targets import Subject, described
from aclnn.pytorch.checker.tracing import trace
from tools.sweep import configs, diffusion

DTYPE = "float16"
TOKENS = 16
# One chip with fused attention, and one without. Nothing else changes which ops run.
FUSED, UNFUSED = "ascend910b", "ascend910"
ATTENTION = "scaled_dot_product_attention"
# A stack gets more layers only if fewer would lose a kind of module, or cannot be built.
_LAYERS = (2, 4, 8)


def record(name):
    """`status` is "traced", or else says at which step the model was lost, and `why`."""
    result = _record(name, DTYPE)
    errors = " ".join([result["why"], *result.get("notes", ())])
    # Eager PyTorch cannot run some models in float16 on any device.
    if re.search(r"\bHalf\b", errors):
        return _record(name, "float32") | {"dtype": "float32"}
    # Some read the output of a layer that a shallow model lacks.
    if "IndexError" in errors:
        return _record(name, DTYPE, whole=True)
    return result


def _record(name, dtype, whole=False):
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
            model = build(config, dtype, None) if whole else _shallow_model(config, dtype)
            result["status"] = "no inputs"
            subject = with_inputs(model.train(), None, None if name == "reformer" else TOKENS)
    except Exception as error:
        return {**result, "why": described(error)}
    return result | recorded(subject)


def recorded(subject):
    report, calls = _calls(subject, FUSED)
    status, why = "traced", ""
    if report.error:
        status, why = "stopped", report.error
    elif report.coverage.not_run:
        status, why = "partial", ", ".join(report.coverage.not_run)
    # For the other chips, only attention has to be traced again.
    (chip,) = map(chip_for, chosen_profiles(FUSED))
    unfused = [each for each in calls if each[2].name != f"{ATTENTION}_backward"]
    for _, _, call, source in calls:
        if call.name == ATTENTION and not why_not_fused(chip, call):
            steps = _calls(_attention(call), UNFUSED)[1]
            unfused.extend((*each[:3], source) for each in steps)
    return {
        "status": status,
        "why": why,
        "class": type(subject.model).__name__,
        "notes": list(report._notes),
        "calls": {True: calls, False: unfused},
        # What eager PyTorch refuses, every chip does.
        "others": report.findings,
    }


def _calls(subject, platform):
    calls = {}

    def note(original, judge, op, call):
        direction = "forward" if torch._C._current_autograd_node() is None else "backward"
        if (key := (op, direction, repr(call))) not in calls:
            calls[key] = op, direction, call, judge.sources.search(frames(sys._getframe(1)))[0]

    profiles = chosen_profiles(platform)
    report = Report("", profiles, True, subject.notes)
    with patched(Judge, "judge", note):
        trace(subject, list(map(chip_for, profiles)), report)
    return report, list(calls.values())


def _attention(call):
    def argument(name, value):
        if not isinstance(value, Spec):
            return value
        tensor = torch.empty(value.shape, dtype=getattr(torch, value.dtype), device="meta")
        return tensor.requires_grad_(name != "attn_mask")

    kwargs = {name: argument(name, value) for name, value in call.arguments.items()}
    return Subject(torch.nn.functional.scaled_dot_product_attention, (), kwargs)


def _shallow_model(config, dtype):
    def kinds(model):
        return {type(each) for each in model.modules()}

    def built(layers):
        try:
            return build(configs.shallow(config, layers), dtype, None)
        except Exception:
            return None

    # Building every layer of a large model takes longer than tracing two.
    deepest = built(_LAYERS[-1]) or build(config, dtype, None)
    shallower = filter(None, map(built, _LAYERS[:-1]))
    return next((each for each in shallower if kinds(each) >= kinds(deepest)), deepest)
