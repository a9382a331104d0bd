"""PyTorch's OpInfo and ModuleInfo samples, through the back end and against eager mode.

`ACLNN_TEST_OPINFO=all` takes every op and module, and `ACLNN_TEST_OPINFO_SEED` other samples.
"""

import itertools

import pytest
import torch

from aclnn.pytorch.compiler.rules import RULES, Role
from tests.opinfo import databases
from tests.opinfo.databases import DTYPES, EVERYTHING, FLOATS, MODULES, OPS, generator, share
from tests.opinfo.trials import Variant, run_trial
from tests.opinfo.variants import LAYOUTS

pytestmark = pytest.mark.filterwarnings("ignore")

ROLES = {name.split("::")[1].split(".")[0]: rule.role for name, rule in RULES.items()}
# Their results are whatever the memory held.
UNINITIALISED = {name for name in OPS if "empty" in name} | {"resize_", "resize_as_"}
NAMES = [name for name in OPS if name not in UNINITIALISED]
# LAPACK may fail or never return on values that are not finite.
FACTORISATIONS = (
    "linalg.",
    "cholesky",
    "lu",
    "qr",
    "svd",
    "pca",
    "pinverse",
    "matrix_exp",
    "norm.nuc",
)
WITH_WEIGHTS = {"mm", "addmm", "convolution"}


def role_of(name):
    info = OPS[name]
    if name.startswith("sparse.") or name.endswith("reduction_with_dim"):
        return None  # other overloads of a name that has a rule
    return ROLES.get(info.aten_name) or ROLES.get(info.name.rpartition(".")[2])


WITH_RULE = [name for name in NAMES if role_of(name)]
WITHOUT_RULE = [name for name in NAMES if not role_of(name)]


def explore(name, cases_of, dtypes, tally, *, count, followed):
    """A few trials tell whether aclnn takes any op of the graphs. If so, `count` more follow."""
    choices, ops = generator(name), set()
    cases = {}

    def trial(dtype, layout, **options):
        if dtype not in cases:
            found = cases_of(dtype)
            cases[dtype] = itertools.cycle(choices.sample(found, len(found)) or [None])
        if (case := next(cases[dtype])) is not None:
            options = {"followed": followed, **options}
            variant = Variant(layout, refills=not name.startswith(FACTORISATIONS), **options)
            ops.update(run_trial(case, variant, choices, tally))

    first = dtypes[0]
    trial(first, "transposed", followed=True, gradients=True)
    trial(first, "channels last", followed=True, everything=True)
    if ops - {"clone"} or count > 8:
        trial(first, "", everything=True)
        for dtype in itertools.islice(itertools.cycle([*dtypes[1:], first, first]), count):
            gradients = dtype.is_floating_point and choices.random() < 0.4
            layout = choices.choice(("", "", *LAYOUTS))
            trial(dtype, layout, gradients=gradients, everything=choices.random() < 0.5)
    return ops, trial


def explore_op(name, tally, count, followed=False):
    info = OPS[name]
    dtypes = [each for each in DTYPES if each in info.supported_dtypes("cpu")]
    if count < len(dtypes):
        dtypes[1:] = generator(name, "dtypes").sample(dtypes[1:], len(dtypes) - 1)

    def cases_of(dtype):
        return databases.op_cases(info, dtype)

    return explore(name, cases_of, dtypes, tally, count=count, followed=followed)


@pytest.mark.parametrize("name", share(WITH_RULE, 14, "with"))
def test_an_op_that_has_a_rule(name, tally):
    is_free = role_of(name) is Role.FREE
    count = (9 if is_free else 21) if EVERYTHING else 9
    ops, trial = explore_op(name, tally, count, followed=is_free)
    if EVERYTHING or generator(name, "dynamo").random() < 0.25:
        trial(
            next(each for each in DTYPES if each in OPS[name].supported_dtypes("cpu")),
            "transposed",
            dynamo=True,
            gradients=True,
        )
    if ops & WITH_WEIGHTS:
        trial(torch.float32, "", dynamo=True, freeze=True)
    tally.check()
    assert ops - (set() if is_free or name == "clone" else {"clone"}), "aclnn took no op"


@pytest.mark.parametrize("name", share(WITHOUT_RULE, 10, "without"))
def test_an_op_that_has_none(name, tally):
    """Its decomposition and its gradient may use rules, and a region may follow it."""
    ops, trial = explore_op(name, tally, 5 if EVERYTHING else 2)
    if ops & WITH_WEIGHTS:
        trial(torch.float32, "", dynamo=True, freeze=True)
    tally.check()


@pytest.mark.parametrize("name", share(MODULES, 3, "modules"))
def test_a_module(name, tally):
    def cases_of(dtype):
        return databases.module_cases(MODULES[name], dtype)

    count = 5 if EVERYTHING else 2
    ops, trial = explore(name, cases_of, FLOATS, tally, count=count, followed=False)
    if EVERYTHING and ops - {"clone"}:
        trial(torch.float32, "channels last", dynamo=True, gradients=True)
    if ops & WITH_WEIGHTS:
        trial(torch.float32, "", dynamo=True, freeze=True)
    tally.check()


WITH_ERRORS = [name for name in NAMES if OPS[name].error_inputs_func]
WITH_ERRORS += [name for name, info in MODULES.items() if info.module_error_inputs_func]


@pytest.mark.parametrize("name", share(WITH_ERRORS, 12, "errors"))
def test_error_inputs(name, tally):
    if name in MODULES:
        cases = databases.module_error_cases(MODULES[name])
    else:
        cases = databases.op_error_cases(OPS[name])
    for case in share(cases, 4, name):
        run_trial(case, Variant(followed=True, everything=True), generator(name), tally)
    tally.check()
