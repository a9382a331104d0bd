"""Every operator from the self-test's table, with PyTorch as a second oracle."""

import contextlib
import functools
import math

import numpy as np
import pytest
import torch

import aclnn
from aclnn.api.definition import REGISTRY
from aclnn.dtypes import ALL, FLOAT32, FLOAT64, Kind, as_dtype
from aclnn.platform.loading import ASCEND
from aclnn.selftest.cases import Case, cases_of, expected_outputs
from aclnn.selftest.families import norms, reductions
from aclnn.selftest.memory import LAYOUTS
from aclnn.selftest.oracles import to_numpy, to_torch, torch_result
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import leaves
from aclnn.selftest.runner import Outcome, Trial, run_case
from aclnn.selftest.table import TABLE
from tests.support.calling import array, assert_same_bits, noise, run
from tests.support.interpreter import interpreting
from tests.support.thinning import is_thinned, thinned

INTEGERS = [dtype for dtype in ALL if dtype.kind is Kind.INTEGER]
every_row = pytest.mark.parametrize("row", TABLE.values(), ids=TABLE)


def test_every_operator_has_a_row():
    assert set(REGISTRY) == set(TABLE)


@every_row
def test_quick_coverage_has_every_sample_dtype_and_layout(row):
    cases = cases_of(row, "quick")
    assert [case.sample.name for case in cases[: len(row.samples)]] == list(
        {sample.name: None for sample in row.samples}
    )
    assert {case.dtype for case in cases} == set(row.dtypes)
    assert {case.layout for case in cases} == set(LAYOUTS)


@every_row
def test_operator_matches_its_reference_fused_and_unfused(row, device):
    cases = thinned(row, cases_of(row, "quick"), 3 if device == "cpu" else 1, device)
    for index, case in enumerate(cases):
        # A CUDA kernel costs several times as much to compile.
        modes = (True, False) if device == "cpu" or index % 4 == 1 else (True,)
        trials = {fuse: Trial(case, device) for fuse in modes}
        for fuse, trial in trials.items():
            result = trial.run("native", fuse)
            assert result.outcome is Outcome.OK, f"{case.name} {fuse=}: {result.detail}"
        if False in trials and not row.sums:
            for label, output in trials[True].outputs.items():
                unfused = trials[False].outputs[label]
                assert_same_bits(output.read()[0], unfused.read()[0], case.name)


@every_row
def test_operator_matches_its_reference_on_the_chips(row):
    cases = cases_of(row, "quick", [as_dtype("float16"), as_dtype("bfloat16")], ["dense"])
    cases, outcomes = cases or cases_of(row, "quick", [], ["dense"]), set()
    with interpreting() if is_thinned(row) else contextlib.nullcontext():
        for index, case in enumerate(cases):
            result = run_case(case, "cpu", ASCEND[index % len(ASCEND)], False)
            assert result.outcome is not Outcome.FAILED, f"{case.name}: {result.detail}"
            outcomes.add(result.outcome)
    assert Outcome.OK in outcomes


def paired_with_pytorch(row, arguments):
    """The label, reference and PyTorch's result of each output that the call asks for."""
    theirs, expected = torch_result(row, arguments), expected_outputs(row, arguments)
    for position, name in enumerate(row.outputs):
        for index, reference in enumerate(leaves(expected.get(name, []))):
            yield name, reference, to_numpy(theirs[position + index])


@every_row
def test_reference_agrees_with_pytorch_in_float64(row):
    for case in cases_of(row, "standard", [FLOAT64], ["dense"]):
        for name, reference, theirs in paired_with_pytorch(row, case.arguments()):
            if theirs.dtype != np.float64 and row.name != "reduce_sum":
                reference = rounded(reference, as_dtype(theirs.dtype))
            assert reference.shape == theirs.shape, case.name
            tolerance = 1e-7 if row.oracle_in_float32 else 1e-11
            np.testing.assert_allclose(
                wide(reference), wide(theirs), tolerance, 1e-12, err_msg=f"{case.name} {name}"
            )


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if "int8" in row.dtypes])
def test_reference_wraps_and_promotes_integers_as_pytorch_does(name):
    row = TABLE[name]
    for case in cases_of(row, "standard", INTEGERS, ["dense"]):
        arguments = case.arguments()
        for output, reference, theirs in paired_with_pytorch(row, arguments):
            dtype = row.outputs[output](arguments)
            if "dtype" in arguments:
                theirs = rounded(theirs, dtype)
            assert theirs.dtype == dtype.numpy, case.name
            tolerance = 1e-6 if dtype.is_float else 0
            ours, theirs = wide(rounded(reference, dtype)), wide(theirs)
            assert np.array_equal(ours, theirs) or (
                tolerance and np.allclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            ), case.name


def test_rms_norm_backward_reference_is_the_gradient_of_the_forward():
    grad, x = noise((5, 7), "float64"), noise((5, 7), "float64", seed=1)
    gamma = noise(7, "float64", seed=2)
    inputs = [to_torch(each).requires_grad_() for each in (x, gamma)]
    out, rstd = TABLE["rms_norm"].oracle(*inputs)
    expected = torch.autograd.grad(out, inputs, to_torch(grad))
    for ours, theirs in zip(norms.rms_norm_backward(grad, x, to_numpy(rstd), gamma), expected):
        np.testing.assert_allclose(ours, to_numpy(theirs), 1e-11)


def error_ratios(row, arguments, device):
    """Our root-mean-square error against float64, over PyTorch's, for each large float output."""
    given = {name: value for name, value in arguments.items() if name not in row.outputs}
    # `run` has a `layout` of its own.
    own = {"layout": given.pop("layout")} if "layout" in given else {}
    operator = functools.partial(aclnn.operators[row.name], **own)
    results = run(operator, device, **given, platform="native")
    results = dict(zip(row.outputs, results if isinstance(results, tuple) else [results]))
    for name, reference, theirs in paired_with_pytorch(row, arguments):
        ours = results[name]
        # The error of a few elements is mostly luck.
        if reference.size >= 32 and as_dtype(ours.dtype).is_float:
            kept = ~np.isinf(reference)  # such as the statistics of a query that sees no key
            errors = [
                np.linalg.norm(wide(each.astype(ours.dtype))[kept] - reference[kept])
                for each in (ours, theirs)
            ]
            yield (
                name,
                float(errors[0] / errors[1]) if errors[1] else math.inf if errors[0] else 1.0,
            )


ROUNDING = [row for row in TABLE.values() if row.tolerance and row.gradients]


@pytest.mark.parametrize("row", ROUNDING, ids=lambda row: row.name)
def test_error_is_at_most_twice_pytorchs(row, device):
    in_full = device == "cpu" and not is_thinned(row)
    dtypes = [FLOAT32, as_dtype("float16"), as_dtype("bfloat16")] if in_full else [FLOAT32]
    ratios = {}
    for dtype in (each for each in dtypes if each in row.dtypes):
        for sample in row.samples:
            wanted = sample.name.startswith(("odd", "columns"))
            wanted |= in_full and dtype is FLOAT32
            if wanted and dtype in sample.dtypes and "special" not in sample.name:
                case = Case(row, sample, dtype, "dense")
                for name, ratio in error_ratios(row, case.arguments(), device):
                    ratios[f"{case.name} {name}"] = ratio
    # On small maps PyTorch sums an input's gradient over the filters, and then over the taps. Ours
    # is one sum, as its own is on large maps.
    # Likewise, the oracle of attention sums over one head's queries, and then over a group's heads.
    most = 3 if row.name in ("convolution_backward", "flash_attention_score_backward") else 2
    assert {name: ratio for name, ratio in ratios.items() if not ratio <= most} == {}


LONG_REDUCTIONS = """reduce_sum mean softmax log_softmax softmax_backward layer_norm
    layer_norm_backward rms_norm rms_norm_backward add_rms_norm"""


def long_call(name, shape, dim, dtype):
    x, grad = array(np.abs(noise(shape)) + 1, dtype), noise(shape, dtype, seed=1)
    if name in ("reduce_sum", "mean"):
        return {"input": array(wide(x) / 64, dtype), "dims": (dim,)}
    if name == "softmax_backward":
        return {
            "grad_out": x,
            "output": array(reductions.softmax(wide(grad), dim), dtype),
            "dim": dim,
        }
    if "softmax" in name:
        return {"input": grad, "dim": dim}
    gamma = noise(shape[-1:], dtype, seed=2)
    _, mean, rstd = map(array, norms.layer_norm(wide(x), shape[-1:]))
    layer = {"input": x, "normalized_shape": shape[-1:], "weight": gamma, "bias": gamma}
    return {
        "layer_norm": layer,
        "layer_norm_backward": {"grad_out": grad, **layer, "mean": mean, "rstd": rstd},
        "rms_norm": {"input": x, "gamma": gamma},
        "rms_norm_backward": {"grad_out": grad, "input": x, "rstd": rstd, "gamma": gamma},
        "add_rms_norm": {"input": x, "other": grad, "gamma": gamma},
    }[name]


@pytest.mark.parametrize("name", LONG_REDUCTIONS.split())
def test_error_of_long_reductions_is_at_most_twice_pytorchs(name, device):
    lengths = {"float32": 50_001, "float16": 9001, "bfloat16": 9001}
    ratios = {}
    for dtype, length in (lengths if device == "cpu" else {"float32": 9001}).items():
        for shape, dim in (((48, length), 1), ((length, 48), 0)):
            for output, ratio in error_ratios(
                TABLE[name], long_call(name, shape, dim, dtype), device
            ):
                ratios[f"{dtype} {shape} {output}"] = ratio
    assert {name: ratio for name, ratio in ratios.items() if not ratio <= 2} == {}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_at_the_limits(dtype, device):
    edges = array(
        [dtype.lowest, dtype.lowest + 1, 0, 1, 3, dtype.highest - 1, dtype.highest], dtype
    )
    x, y = (each.copy() for each in np.meshgrid(edges, edges))
    powers = array([0, 1, 2, 7, 8, 63, 127], dtype)

    def formulas(library, x, y, powers):
        return x + y, x - y, x * y, library.neg(x), library.add(x, y, alpha=3), x**powers, x**5

    composed = aclnn.compose(lambda x, y, powers: formulas(aclnn, x, y, powers))
    expected = formulas(torch, *map(to_torch, (x, y, powers)))
    for ours, theirs in zip(run(composed, device, x, y, powers), expected, strict=True):
        assert_same_bits(ours, to_numpy(theirs))


def test_negative_integer_powers_truncate_as_in_pytorch(device):
    bases, powers = array([[-2], [-1], [1], [2], [7]], "int32"), array([-3, -2, -1], "int32")
    expected = torch.pow(to_torch(bases), to_torch(powers))
    assert_same_bits(run(aclnn.pow, device, bases, powers), to_numpy(expected))


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_casts_from_float_to_integer_saturate(source, device):
    limits = [sign * 2.0**power for sign in (1, -1) for power in (7, 8, 15, 31, 63, 100)]
    near = [limit * factor for limit in limits for factor in (1 - 2**-8, 1 - 2**-24, 1, 1.01)]
    x = array([*near, -0.9, 0.9, -1.5, 2.5, math.inf, -math.inf, math.nan], source)
    to_each = aclnn.compose(lambda x: tuple(aclnn.cast(x, dtype) for dtype in INTEGERS))
    for dtype, result in zip(INTEGERS, run(to_each, device, x)):
        expected = [
            0 if math.isnan(number) else int(min(max(number, dtype.lowest), dtype.highest))
            for number in wide(x).tolist()
        ]
        assert result.tolist() == expected, dtype
