"""PyTorch's own samples of its ops and modules, as cases, and the share that a run takes."""

import contextlib
import os
import random
import warnings
from typing import Any, NamedTuple

import hypothesis
import torch

EVERYTHING = os.environ.get("ACLNN_TEST_OPINFO") == "all"
SEED = os.environ.get("ACLNN_TEST_OPINFO_SEED", "0")
FLOATS = torch.float32, torch.bfloat16, torch.float16, torch.float64
DTYPES = *FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool


@contextlib.contextmanager
def _process_unchanged():
    """Importing the databases loads a Hypothesis profile and freezes the back ends' flags."""
    profile, freeze = (
        hypothesis.settings.get_current_profile_name(),
        torch.backends.disable_global_flags,
    )
    torch.backends.disable_global_flags = lambda: None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.backends.disable_global_flags = freeze
        hypothesis.settings.load_profile(profile)


with _process_unchanged():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

OPS = {each.full_name: each for each in op_db if set(DTYPES) & set(each.supported_dtypes("cpu"))}
MODULES = {each.name: each for each in module_db}


class Case(NamedTuple):
    function: Any
    args: tuple
    kwargs: dict


def generator(*key):
    """The same choices in every run, whichever other tests run beside it."""
    return random.Random(repr((SEED, *key)))


def share(items, count, key):
    """All of the items in the full run, and otherwise a seeded few."""
    items = list(items)
    return items if EVERYTHING else generator(key).sample(items, min(count, len(items)))


def _as_case(info, sample):
    return Case(info.op, (sample.input, *sample.args), dict(sample.kwargs))


def op_cases(info, dtype):
    torch.manual_seed(0)
    return [_as_case(info, each) for each in info.sample_inputs("cpu", dtype, set_seed=False)]


def op_error_cases(info):
    torch.manual_seed(0)
    return [_as_case(info, each.sample_input) for each in info.error_inputs("cpu", set_seed=False)]


def _module_case(info, sample, dtype, training):
    """The parameters and buffers are arguments, so that they vary and are compared as those are."""
    made, given = sample.constructor_input, sample.forward_input
    module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
    if info.is_lazy:
        module(*given.args, **given.kwargs)

    def call(state, *args, **kwargs):
        return torch.func.functional_call(module, state, args, kwargs)

    state = dict((*module.named_parameters(), *module.named_buffers()))
    return Case(call, (state, *given.args), dict(given.kwargs))


def module_cases(info, dtype):
    torch.manual_seed(0)
    return [
        _module_case(info, sample, dtype, training)
        for training in ((True, False) if info.train_and_eval_differ else (True,))
        for sample in info.module_inputs_func(info, "cpu", dtype, False, training)
        if sample.forward_input is not None
    ]


def module_error_cases(info):
    torch.manual_seed(0)
    return [
        _module_case(info, each.module_error_input, torch.float32, True)
        for each in info.module_error_inputs_func(info, "cpu", torch.float32, False, True)
        if each.error_on.name == "FORWARD_ERROR"
    ]
