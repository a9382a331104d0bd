"""A function of one quantised tensor is one table, filled from the exact function."""

import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn import Quantized
from aclnn.runtime.cpu.jit import compile_object
from tests.support import machines
from tests.support.interpreter import interpreting
from tests.tosa.helpers import (
    INTEGER_PROFILES,
    TABLED,
    empty,
    every_code,
    gelu,
    gelu_inputs,
    nearest_codes,
    planned,
    real,
    run_on,
    work,
)


def entries_of(plan):
    (step,) = (step for step in plan.steps if step.op == "Table")
    return np.array(step.attrs["entries"])


def interpolated(entries, codes):
    """TOSA's int16 TABLE, before its RESCALE."""
    knot, fraction = np.divmod(codes.astype(int) + 32768, 128)
    return 128 * entries[knot] + (entries[knot + 1] - entries[knot]) * fraction


def test_executorchs_check_values_for_int8():
    x = Quantized(np.arange(-128, 128).astype(np.int8), 1 / 32, 0)
    plan, result = planned(aclnn.gelu, x, platform="tosa_int", out=empty(256, "int8", 1 / 60, -118))
    assert entries_of(plan)[[0, 96, 128, 160, 192, 255]].tolist() == [
        -118,
        -128,
        -118,
        -68,
        -1,
        120,
    ]
    assert entries_of(plan).sum() == result.values.sum() == -15927


def test_executorchs_check_values_for_int16():
    x = Quantized(every_code("int16").values, 2.0**-12)
    plan, result = planned(aclnn.gelu, x, platform="tosa_int", out=empty(65536, "int16", 2.0**-12))
    entries = entries_of(plan)
    assert entries[[0, 224, 256, 288, 511, 512]].tolist() == [0, -650, 0, 3446, 32640, 32767]
    assert entries.sum() == 4145167
    assert (plan.steps[2].attrs["multiplier"], plan.steps[2].attrs["shift"]) == (1 << 30, 37)
    assert abs(result.values - nearest_codes(gelu(real(x)), result)).max() <= 1


@pytest.mark.parametrize("name", TABLED)
def test_an_int8_table_gives_the_nearest_code_over_its_whole_range(name):
    operator, others, function = TABLED[name]
    x = every_code("int8")
    plan, result = planned(operator, x, *others, platform="native")
    assert work(plan) == ["Table"] and len(plan.launches) == 1 and not plan.workspace_size
    with np.errstate(all="ignore"):
        exact = function(real(x))
    finite = np.isfinite(exact)
    assert abs(real(result) - exact)[finite].max() <= 0.5001 * result.scale
    assert result.scale <= np.ptp([0, *exact[finite]]) / 254.9
    assert (result.values[np.isnan(exact)] == result.zero_point).all()
    assert (result.values[exact == np.inf] == 127).all()
    assert (result.values[exact == -np.inf] == -128).all()


@pytest.mark.parametrize("name", [name for name in TABLED if name != "reciprocal"])
def test_an_int16_table_interpolates_the_nearest_codes(name):
    operator, others, function = TABLED[name]
    x = every_code("int16")
    plan, result = planned(operator, x, *others, platform="ethos_u55")
    assert work(plan) == ["Table", "Rescale"]
    expected = (interpolated(entries_of(plan), x.values) + 64) >> 7
    np.testing.assert_array_equal(result.values, expected)
    with np.errstate(all="ignore"):
        exact = function(real(x))
    knots = np.isfinite(exact) & (x.values % 128 == 0)
    assert abs(real(result) - exact)[knots].max() <= 0.51 * result.scale
    assert abs(exact[np.isfinite(exact)]).max() == pytest.approx(32767 * result.scale, 1e-6)


@pytest.mark.parametrize("platform", ["native", *INTEGER_PROFILES])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize(("dtype", "codes"), [("int8", 0.501), ("int16", 2)])
def test_gelu_on_executorchs_inputs(platform, approximate, dtype, codes):
    for name, values in gelu_inputs().items():
        x = aclnn.quantize(values, dtype)
        result = aclnn.gelu(x, approximate, platform=platform)
        worst = abs(real(result) - gelu(real(x), approximate)).max()
        assert worst <= codes * result.scale, name


def test_poor_interpolation_is_noted():
    x = every_code("int16")
    assert not planned(aclnn.gelu, x, platform="native")[0].notes
    (note,) = planned(aclnn.log, x, platform="native")[0].notes
    assert note.startswith("the int16 table of Log is coarser than int8 for some inputs between 0 ")


def test_a_table_of_zeros():
    x = Quantized(every_code("int16").values, 1e-30)
    assert not aclnn.erf(x, out=empty(65536, "int16", 1.0)).values.any()
    assert not aclnn.pow(x, 2).values.any()


def test_a_table_of_small_values_keeps_its_precision():
    x = every_code("int16")
    result = aclnn.tanh(x, out=empty(65536, "int16", 0.01))
    assert abs(real(result) - np.tanh(real(x))).max() <= 0.01


@pytest.mark.parametrize("peak", [2**15, 2**16])
def test_a_peak_at_a_power_of_two_saturates_and_does_not_wrap(peak):
    x = Quantized(every_code("int16").values, 1.0)
    result = aclnn.sigmoid(x, out=empty(65536, "int16", 1 / peak))
    assert result.values[-1] == 32767 and result.values.min() == 0


def test_slopes_fit_int16_across_a_pole():
    x = every_code("int16")
    plan, result = planned(aclnn.pow, x, -1, platform="tosa_int", out=empty(65536, "int16", 1e-3))
    assert abs(np.diff(entries_of(plan))).max() <= 32767
    knots = (x.values % 128 == 0) & (x.values != 0)
    assert abs(result.values[knots] - nearest_codes(1 / real(x)[knots], result)).max() <= 2
    assert result.values[32768] >= 32766


@pytest.mark.parametrize(
    ("source", "out"),
    [("int8", empty(256, "int16", 2e-4)), ("int16", empty(65536, "int8", 0.02, -99))],
)
def test_a_table_from_one_width_to_the_other(source, out):
    x = every_code(source)
    aclnn.gelu(x, out=out)
    assert abs(real(out) - gelu(real(x))).max() <= 0.52 * out.scale


@pytest.mark.parametrize("layout", ["dense", "transposed", "stepped"])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_both_back_ends_give_tosas_codes(device, dtype, fuse, layout):
    codes = np.resize(every_code(dtype).values[:: 1 if dtype == "int8" else 37], (23, 77))
    x = Quantized(codes, every_code(dtype).scale)
    entries = entries_of(planned(aclnn.sin, x, platform="tosa_int")[0])
    result = run_on(device, aclnn.sin, x, layout=layout, platform="tosa_int", fuse=fuse)
    if dtype == "int8":
        np.testing.assert_array_equal(result.values, entries[codes.astype(int) + 128])
    else:
        np.testing.assert_array_equal(result.values, (interpolated(entries, codes) + 64) >> 7)


@pytest.mark.parametrize("name", machines.RUNNABLE)
def test_each_processors_lookup(name):
    x = Quantized(np.resize(every_code("int8").values, 256 * 3 + 21), 0.1)
    with machines.planning_for(machines.RUNNABLE[name]):
        plan, result = planned(aclnn.sin, x, platform="native")
    np.testing.assert_array_equal(result.values, entries_of(plan)[x.values.astype(int) + 128])


@pytest.mark.parametrize(
    ("name", "extra", "instruction"),
    [
        ("avx2", (), "pshuf"),
        ("avx512", (), "pshuf"),
        ("avx512", ("avx512vbmi",), "vpermi2"),
        ("neon", (), "tbl4"),
    ],
)
def test_a_table_of_bytes_stays_in_registers(name, extra, instruction):
    machine = machines.MACHINES[name]
    machine = evolve(machine, features=machine.features | set(extra))
    x = Quantized(aclnn.TensorSpec(1000, "int8"), 0.1)
    with machines.planning_for(machine):
        (launch,) = aclnn.sin.get_workspace_size(x, x)[1].plan.launches
    assert instruction in launch.source and "gather" not in launch.source
    assert compile_object(launch.source, machine)


def kernels_so_far():
    return aclnn.cache_info().kernels_compiled + aclnn.cache_info().kernels_loaded


@pytest.mark.parametrize(("dtype", "slack"), [("int8", 1), ("int16", 2)])
def test_new_scales_need_no_new_kernel(dtype, slack):
    codes, counts = every_code(dtype).values, []
    for step in range(30):
        scale = (2 + step / 16) / np.iinfo(dtype).max
        x, out = Quantized(codes, scale, step * (dtype == "int8")), empty(len(codes), dtype, scale)
        for operator, function in ((aclnn.gelu, gelu), (aclnn.sin, np.sin)):
            operator(x, out=out)
            assert abs(out.values - nearest_codes(function(real(x)), out)).max() <= slack
            counts.append(kernels_so_far())
    assert counts[0] == counts[-1]


@pytest.mark.parametrize("name", machines.RUNNABLE)
def test_tables_of_both_widths_in_one_plan_and_after_a_product(name):
    def layers(x, wide, weight):
        product = aclnn.tanh(aclnn.matmul(x, weight))
        return aclnn.sin(aclnn.gelu(x)), aclnn.tanh(aclnn.cos(wide)), product

    x = Quantized(np.resize(every_code("int8").values, (70, 67)), 0.03, -7)
    wide = Quantized(every_code("int16").values[::13], 2.0**-13)
    weight = Quantized(np.resize(np.int8([127, -128, 90, 3, -60]), (67, 48)), 1e-4)
    with machines.planning_for(machines.RUNNABLE[name]):
        results = aclnn.compose(layers)(x, wide, weight)
        with interpreting():
            expected = aclnn.compose(layers)(x, wide, weight)
    for ours, theirs in zip(results, expected):
        assert len(np.unique(theirs.values)) > 5
        np.testing.assert_array_equal(ours.values, theirs.values)
