"""The CPU's schedules: every instruction set, streaming stores, tiles and kernel reuse."""

import mmap

import ml_dtypes
import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.schedule import Fill
from aclnn.runtime.cpu import backend, jit
from aclnn.runtime.cpu.launcher import write_launcher
from tests.support.fences import against_a_guard_page
from tests.support.machines import MACHINES, RUNNABLE, planning_for

generator = np.random.default_rng(0)


def assembly(source, machine):
    return jit.target_machine(machine).emit_assembly(jit.optimized(source, machine))


def glu_gradient(grad, x):
    a, b = np.split(x.astype(np.float64), 2, -1)
    gate, grad = 1 / (1 + np.exp(-b)), grad.astype(np.float64)
    return np.concatenate([grad * gate, grad * a * gate * (1 - gate)], -1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("name", "register"),
    [("avx2", "%ymm"), ("avx512", "%zmm"), ("avx512bf16", "%zmm"), ("neon", ".4s")],
)
def test_each_instruction_set_compiles_to_vector_code_without_calls(name, register, dtype):
    machine = MACHINES[name]
    grad, x = aclnn.TensorSpec((9, 100), dtype), aclnn.TensorSpec((9, 200), dtype)
    with planning_for(machine):
        _, executor = aclnn.glu_backward.get_workspace_size(grad, x, -1, x)
        source = executor.plan.launches[0].source
    text = assembly(source, machine)
    assert (".2d" if (name, dtype) == ("neon", "float64") else register) in text
    assert not {"callq", "bl"} & set(text.split())


@pytest.mark.parametrize("name", MACHINES)
def test_the_launcher_and_the_reductions_compile_for_each_instruction_set(name):
    machine = MACHINES[name]
    x, rows = aclnn.TensorSpec((70, 70), "bfloat16"), aclnn.TensorSpec((70, 1), "float32")
    gamma = aclnn.TensorSpec((70,), "float32")
    with planning_for(machine):
        planned = [
            aclnn.softmax.get_workspace_size(x, 0, x),
            aclnn.rms_norm_backward.get_workspace_size(x, x, rows, gamma, x, gamma),
            aclnn.permute.get_workspace_size(x, (1, 0), x),
            aclnn.cumsum.get_workspace_size(x, 1, out=x),
            aclnn.argsort.get_workspace_size(x, out=aclnn.TensorSpec((70, 70), "int64")),
        ]
        sources = [launch.source for _, each in planned for launch in each.plan.launches]
    for source in (write_launcher(machine), *sources):
        assert jit.compile_object(source, machine).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_selftest_passes_on_each_instruction_set_that_runs_here(name):
    from typer.testing import CliRunner

    from aclnn.cli import app

    operators = "glu_backward,softmax,layer_norm_backward,amax,permute,where"
    with planning_for(RUNNABLE[name]):
        result = CliRunner().invoke(app, ["selftest", "-o", operators, "--dtype", "bfloat16"])
    assert result.exit_code == 0, result.output


def test_an_unresolved_symbol_is_an_error_and_not_a_crash():
    source = """
        define void @kernel(ptr %p) {
          %wide = load double, ptr %p
          %narrow = fptrunc double %wide to bfloat
          call void @aclnn_has_no_such_function()
          store bfloat %narrow, ptr %p
          ret void
        }
        declare void @aclnn_has_no_such_function()
    """
    with pytest.raises(aclnn.AclnnError, match="cannot be loaded") as caught:
        jit.Code(source, ["kernel"], host())
    assert caught.value.status == 361001


@pytest.mark.skipif(not host().is_x86, reason="only x86 streams its stores")
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", RUNNABLE)
def test_streaming_stores_take_any_address(name, dtype):
    """A non-temporal store to an address that is 16 mod 32 is a fault."""
    grad, x = (generator.normal(size=(3, width)).astype(dtype) for width in (1028, 2056))
    memory = np.zeros(x.nbytes + 256, np.uint8)
    with planning_for(evolve(RUNNABLE[name], cache_bytes=0)):
        for offset in (0, 4, 16, 32, 48, 60):
            memory[:] = 0xA5
            start = -memory.ctypes.data % 64 + 64 + offset
            out = memory[start : start + x.nbytes].view(dtype).reshape(x.shape)
            _, executor = aclnn.glu_backward.get_workspace_size(grad, x, -1, out)
            aclnn.glu_backward.run(None, executor)
            np.testing.assert_allclose(out.astype(np.float64), glu_gradient(grad, x), rtol=5e-3)
            assert (memory[:start] == 0xA5).all() and (memory[start + x.nbytes :] == 0xA5).all()
    assert "movnt" in assembly(executor.plan.launches[0].source, RUNNABLE[name])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", RUNNABLE)
def test_columns_that_fill_one_to_four_registers(name, dtype):
    lanes = RUNNABLE[name].lanes
    with planning_for(RUNNABLE[name]):
        for width in (lanes, 2 * lanes - 1, 2 * lanes, 4 * lanes - 1, 4 * lanes):
            x = against_a_guard_page(generator.integers(-9, 9, (2, 21, width)).astype(dtype), True)
            exact = x.astype(np.float64)
            np.testing.assert_array_equal(aclnn.reduce_sum(x, 1), exact.sum(1))
            expected = np.exp(exact) / np.exp(exact).sum(1, keepdims=True)
            np.testing.assert_allclose(aclnn.softmax(x, 1).astype(np.float64), expected, rtol=5e-3)


@pytest.mark.parametrize("name", RUNNABLE)
def test_short_and_long_sums_past_the_cache(name):
    with planning_for(evolve(RUNNABLE[name], cache_bytes=0)):
        for width in (70, 1024, 1025, 5001):
            x = against_a_guard_page(generator.integers(-9, 9, (5, width)).astype(np.float32), True)
            np.testing.assert_array_equal(aclnn.reduce_sum(x, 1), x.sum(1, np.float64))


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("name", RUNNABLE)
def test_short_rows_beside_broadcast_rows(name, dtype, cache_bytes):
    def small(*shape):
        return against_a_guard_page(generator.integers(-9, 9, shape).astype(dtype), at_end=True)

    formula = aclnn.compose(lambda x, mean, scale, mask: aclnn.where(mask, (x - mean) * scale, x))
    with planning_for(evolve(RUNNABLE[name], cache_bytes=cache_bytes)):
        for period in (2, 3, 24, 31):
            x, out = small(3, 8300, period)[:, 5:], small(3, 8295, period)
            mean, scale, mask = small(period), small(2 * period)[::-2], small(period) > 0
            _, executor = formula.get_workspace_size(x, mean, scale, mask, out=out)
            stage, _ = executor.plan.launches[0].kernel.sections[0].schedule.statements
            assert stage.fill is Fill.REPEATED
            formula.run(None, executor)
            np.testing.assert_array_equal(out, np.where(mask, (x - mean) * scale, x))
            expected = out + mean
            np.testing.assert_array_equal(aclnn.add(out, mean, out=out), expected)


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_row_in_a_batch_gets_the_bits_that_it_gets_alone(name):
    with planning_for(RUNNABLE[name]):
        for width in (5, 16, 100, 333, 700):
            x = against_a_guard_page(generator.normal(size=(21, width)).astype("f4"), at_end=True)
            for operator in (aclnn.softmax, lambda x: aclnn.layer_norm(x, x.shape[-1])[0]):
                np.testing.assert_array_equal(operator(x), [operator(row) for row in x])
            expected = aclnn.softmax(x)
            np.testing.assert_array_equal(aclnn.softmax(x, out=x), expected)


def _short_row_formula(x, shift):
    """`shift` has an element for each row, so what follows from it cannot be folded."""
    top = aclnn.amax(x, -1, True)
    total = aclnn.reduce_sum(x - (top + shift), -1, True)
    return aclnn.where(top > 5, x * total, shift), total, top > 5


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
@pytest.mark.parametrize("name", RUNNABLE)
def test_short_rows_that_are_folded_together_each_get_their_own_result(name, cache_bytes):
    formula = aclnn.compose(_short_row_formula)
    with planning_for(evolve(RUNNABLE[name], cache_bytes=cache_bytes)):
        for width in (5, 8, 15, 16, 17, 32, 63, 64, 100, 128, 129):
            for rows in (1, 16, 37, 1000):
                x, shift = (
                    against_a_guard_page(generator.integers(-9, 7, shape).astype("f4"), True)
                    for shape in ((rows, width), (rows, 1))
                )
                x[rows // 2, width // 2] = np.nan
                top = x.max(-1, keepdims=True)
                total = (x - (top + shift)).sum(-1, np.float64, keepdims=True)
                expected = np.where(top > 5, x * total, shift), total, top > 5
                for result, each in zip(formula(x, shift), expected, strict=True):
                    np.testing.assert_array_equal(result, each)


def test_an_index_from_a_short_row_is_checked_only_in_rows_that_exist():
    formula = aclnn.compose(
        lambda x, table: aclnn.embedding(table, aclnn.cast(aclnn.reduce_sum(x, -1), "int64"))
    )
    x, table = np.eye(3, 20, dtype=np.float32), np.array([[5], [7]], np.float32)
    np.testing.assert_array_equal(formula(x, table), [[7]] * 3)
    with pytest.raises(aclnn.AclnnError):
        formula(2 * x, table)


@pytest.mark.parametrize("width", [32, 64, 65, 300])
def test_rows_that_change_places_past_the_cache(width):
    x = generator.normal(size=(2, 9, 6, width)).astype(np.float32)
    shifted = aclnn.compose(lambda x, row: aclnn.permute(x + row, (0, 2, 1, 3)))
    expected = (x + x[0, 0]).transpose(0, 2, 1, 3)
    with planning_for(evolve(RUNNABLE["host"], cache_bytes=0)):
        for offset in (0, 4):
            memory = against_a_guard_page(np.zeros(x.size + offset, np.float32), at_end=False)
            out = memory[offset:].reshape(expected.shape)
            np.testing.assert_array_equal(shifted(x, x[0, 0], out=out), expected)
            assert not memory[:offset].any()


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("name", RUNNABLE)
def test_transposed_and_masked_accesses_stay_inside_their_tensors(name, dtype):
    with planning_for(RUNNABLE[name]):
        for shape in ((2, 16, 16), (3, 131, 17), (1, 5, 300), (2, 257, 199), (2, 33, 3)):
            for at_end in (False, True):
                x = against_a_guard_page(generator.integers(-2, 99, shape).astype(dtype), at_end)
                expected = x.transpose(0, 2, 1)
                out = against_a_guard_page(np.zeros(expected.shape, dtype), at_end)
                np.testing.assert_array_equal(aclnn.permute(x, (0, 2, 1), out=out), expected)
                for dim in (1, 2):
                    np.testing.assert_array_equal(aclnn.amax(x, dim), x.max(dim))


@pytest.mark.parametrize("platform", ["native", "ascend910b"])
def test_300_new_lengths_compile_at_most_8_kernels(platform, tmp_path, monkeypatch):
    monkeypatch.setenv("ACLNN_CACHE_DIR", str(tmp_path))
    backend._KERNELS.clear()
    before = aclnn.cache_info().kernels_compiled
    with planning_for(host()):
        for length in range(1, 301):
            grad, x = (
                generator.normal(size=(3, each)).astype("f4") for each in (length, 2 * length)
            )
            result = aclnn.glu_backward(grad, x, platform=platform)
            np.testing.assert_allclose(result, glu_gradient(grad, x), rtol=1e-4, atol=1e-6)
    assert 1 <= aclnn.cache_info().kernels_compiled - before <= 8


def test_a_new_number_compiles_nothing():
    x = np.ones(50, np.float32)
    aclnn.add(x, 2.0, alpha=3)
    before = aclnn.cache_info()
    assert aclnn.add(x, 5.0, alpha=5)[0] == 26
    assert aclnn.cache_info() == before


def test_offsets_past_2_to_the_31_elements():
    """Untouched pages cost no memory."""
    memory = np.frombuffer(mmap.mmap(-1, (1 << 33) + 4096), np.float16)
    x = np.lib.stride_tricks.as_strided(memory, (3, 8), (1 << 32, 2))
    x[...] = generator.normal(size=(3, 8))
    grad, expected = np.ones((3, 4), np.float16), glu_gradient(np.ones((3, 4)), x)
    aclnn.glu_backward(grad, x, out=x)
    np.testing.assert_allclose(x, expected, rtol=1e-3)
    many = np.broadcast_to(np.int64(3), ((1 << 31) + 5,))
    assert aclnn.reduce_sum(many) == 3 * ((1 << 31) + 5)
