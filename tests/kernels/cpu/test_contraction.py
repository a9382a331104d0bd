"""The CPU's kernel for products: each way to read a factor, on each instruction set.

Factors are small whole numbers, so every sum is exact and one misplaced term shows. Tensors touch
a guard page, so a load past their end shows too.
"""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
from attrs import asdict, evolve, frozen

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cpu.contraction import microkernel
from aclnn.kernels.cpu.contraction.schedule import ContractionSection, Reading
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.runtime.cpu import backend, jit
from aclnn.selftest.families.convolutions import convolution, convolution_backward
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, noise
from tests.support.fences import against_a_guard_page
from tests.support.machines import MACHINES, RUNNABLE, planning_for


@frozen(cache_hash=True)
class WideRegisters(Machine):
    """AVX-512's tiles and blocks, in vectors that LLVM splits for this processor."""

    lanes = 16
    registers = 32


# Its caches are so small that small products have several blocks.
SMALL_CACHES = evolve(host(), second_cache_bytes=64 << 10)
OTHERS = {name: each for name, each in RUNNABLE.items() if each.lanes != host().lanes}
if not host().has_avx512:
    OTHERS["wide"] = WideRegisters(**asdict(host(), recurse=False))


@contextlib.contextmanager
def running_on(machine):
    ordering = (lambda total: total) if type(machine) is WideRegisters else microkernel._in_order
    with planning_for(machine), mock.patch.object(microkernel, "_in_order", ordering):
        yield


@pytest.fixture(params=["host", *OTHERS])
def machine(request):
    with running_on(OTHERS.get(request.param, SMALL_CACHES)):
        yield


def whole(shape, dtype="float32", most=3, seed=0):
    values = np.random.default_rng([seed, *shape]).integers(-most, most, shape, endpoint=True)
    return against_a_guard_page(array(values, dtype), at_end=True)


def transposed(x):
    return against_a_guard_page(np.ascontiguousarray(x.mT), at_end=True).mT


def channels_last(x):
    moved = against_a_guard_page(np.ascontiguousarray(np.moveaxis(x, 1, -1)), at_end=True)
    return np.moveaxis(moved, -1, 1)


def as_int4(codes, axis):
    """Eight to an int32, along an axis that is then contiguous."""
    nibbles = np.moveaxis(codes, axis, -1).astype(np.uint32) & 15
    nibbles = nibbles.reshape(*nibbles.shape[:-1], -1, 8) << np.arange(0, 32, 4, dtype=np.uint32)
    words = nibbles.sum(-1, dtype=np.uint32).view(np.int32)
    return np.moveaxis(against_a_guard_page(words, at_end=True), -1, axis)


def check(operator, expected, *arguments, dtype="float32", **options):
    """Returns the schedule of each product that the contraction kernel did."""
    out = against_a_guard_page(array(np.full(expected.shape, 99), dtype), at_end=True)
    _, executor = operator.get_workspace_size(*arguments, out=out, **options)
    operator.run(aclnn.empty_workspace(executor), executor)
    np.testing.assert_array_equal(wide(out), expected, executor.plan.launches[-1].loops)
    return products_of(executor.plan)


def products_of(plan):
    sections = (each for launch in plan.launches for each in launch.kernel.sections)
    contractions = (each for each in sections if isinstance(each, ContractionSection))
    return [
        product._replace(right_reading=reading, microkernel=routine)
        for each in contractions
        for product, reading, (_, routine) in zip(
            each.schedule.products, each.right_readings, each.microkernels
        )
    ]


def readings(products):
    return {each.left_reading for each in products}, {each.right_reading for each in products}


def test_every_height_of_tile_with_every_remainder_of_columns(machine):
    for rows, columns in zip(range(1, 15), itertools.cycle((113, 128, 71, 96))):
        x, weight = whole((rows, 259)), whole((259, columns))
        assert check(aclnn.matmul, wide(x) @ wide(weight), x, aclnn.pack(weight))


def test_one_kernel_serves_a_packed_weight_for_any_number_of_rows():
    y = whole((301, 90), "float16")
    weight, routines = aclnn.pack(y), set()
    for rows in (70, 2, 6, 7, 48, 49, 90):
        x = whole((rows, 301), "float16")
        with mock.patch.object(backend, "write_module", wraps=backend.write_module) as compiled:
            (product,) = check(aclnn.matmul, wide(x) @ wide(y), x, weight)
        assert rows == 70 or not compiled.called
        assert product.right_reading is (Reading.WIDENED if rows > 48 else Reading.IN_PLACE)
        routines.add(product.microkernel)
    assert len(routines) == 3


def test_each_layout_of_the_factors(machine):
    products = []
    for rows, depth, columns in ((7, 37, 144), (101, 1100, 67), (128, 67, 200), (150, 41, 5)):
        x, y = whole((rows, depth)), whole((depth, columns))
        for pair in itertools.product((x, transposed(x)), (y, transposed(y))):
            products += check(aclnn.matmul, wide(x) @ wide(y), *pair)
    left, right = readings(products)
    assert left >= {Reading.IN_PLACE} and right >= {Reading.ACROSS_LINES, Reading.TRANSPOSED}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_each_float_dtype(dtype, machine):
    out_dtype = "float64" if dtype == "float64" else "float32"
    for rows in (1, 3, 9, 70):
        x, y = whole((rows, 301), dtype), whole((301, 90), dtype)
        for weight in (aclnn.pack(y), transposed(y)):
            check(aclnn.matmul, wide(x) @ wide(y), x, weight, dtype=out_dtype)


def test_batches_broadcasts_and_odd_strides():
    x, y = whole((3, 1, 40, 60)), whole((4, 30, 100))
    for left, right in (
        (x[..., ::2], y),
        (x[..., ::-1, 59:29:-1], y[:, ::-1, ::3]),
        (np.broadcast_to(x[0, 0, 0, :30], (50, 30)), y[0]),
        (x[..., :30], np.broadcast_to(y[0, :, :1], (30, 64))),
        (x[:, 0, :, :30], aclnn.pack(y[:3])),
    ):
        plain = right.unpack() if isinstance(right, aclnn.Packed) else right
        check(aclnn.matmul, wide(left) @ wide(plain), left, right)


@pytest.mark.parametrize("form", ["int8", "int4 along columns", "int4 along depth"])
def test_weights_that_are_dequantised_in_registers_or_once_a_block(form, machine):
    codes = whole((320, 72), "int8", 7) - (whole((320, 72), "int8") == 0)
    weight = codes if form == "int8" else as_int4(codes, -1 if "columns" in form else -2)
    operator, products = aclnn.weight_quant_batch_matmul, []
    for rows, group, has_offset in ((1, 32, False), (5, 0, True), (60, 64, True)):
        x, groups = whole((rows, 320)), 320 // group if group else 1
        scale, offset = whole((groups, 72), seed=1), whole((groups, 72), seed=2) * has_offset
        each_row = (np.repeat(each, 320 // groups, 0) for each in (offset, scale))
        expected = wide(x) @ ((codes + next(each_row)) * next(each_row))
        options = {"offset": offset if has_offset else None, "group_size": group}
        products += check(operator, expected, x, aclnn.pack(weight), scale, **options)
    assert readings(products)[1] == {Reading.IN_PLACE, Reading.WIDENED}
    check(operator, expected, x, weight, scale, **options)


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize(("depth", "group"), [(2080, 32), (328, 0)])
def test_one_row_by_int4_is_accurate_for_elements_of_any_size(depth, group, axis, machine):
    """Each column picks one element or sums them all, so no large term hides a small one."""
    random = np.random.default_rng(0)
    codes = np.eye(depth, 112, dtype=np.int8) * -8
    codes[:, 96:] = random.integers(-8, 8, (depth, 16))
    weight, scale = aclnn.pack(as_int4(codes, axis)), np.ones((depth // (group or depth), 112), "f")
    plain = random.standard_normal(depth)
    rows = [plain * size for size in (1, 0, 1e-42, 2e-30, 1e-28, 1e34)]
    rows += [plain * 2.0 ** random.uniform(0, spread, depth) for spread in (6, 12, 60)]
    rows += [np.where(np.arange(depth) == 40, odd, plain) for odd in (0, 1e9, np.inf, np.nan)]
    for x in (each[None].astype("f") for each in [*rows, np.full(depth, 2 - 2**-23)]):
        found = aclnn.weight_quant_batch_matmul(x, weight, scale, group_size=group)[0]
        with np.errstate(invalid="ignore"):
            terms = wide(x).T * codes
            expected = terms.sum(0)
            is_close = abs(found - expected) <= 2**-22 * abs(terms).sum(0)
        np.testing.assert_allclose(found[:96], expected[:96], 2**-15)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert (is_close | ~finite)[96:].all()


def test_a_short_last_group_leaves_the_others_their_fast_path():
    x, codes, scale = whole((1, 576)), whole((576, 128), "int8"), whole((5, 128))
    expected = wide(x) @ (codes * np.repeat(scale, 128, 0)[:576])
    arguments = x, aclnn.pack(codes), scale
    products = check(aclnn.weight_quant_batch_matmul, expected, *arguments, group_size=128)
    assert [each.format.scaled for each in products] == [True, True]


def test_integer_sums_are_exact_at_the_ends_of_int8(machine):
    for rows, depth in ((1, 512), (7, 300), (60, 516), (60, 67)):
        x, y = (whole(shape, "int8", 127) for shape in ((rows, depth), (depth, 70)))
        x[0], y[:, 0], y[:, 1] = -128, -128, 127
        expected, ones = x.astype(int) @ y.astype(int), np.ones(1, np.float32)
        for weight in (aclnn.pack(y), transposed(y)):
            out = np.zeros(expected.shape, np.int32)
            aclnn.quant_matmul(x, weight, None, ones, out=out)
            np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("counts", [(1, 0, 2, 1), (0, 70, 3, 20), (200, 150, 0, 90)])
@pytest.mark.parametrize("form", ["plain", "packed", "transposed", "quantised"])
def test_each_run_of_rows_meets_its_own_group(form, counts):
    ends = np.cumsum(counts)
    x, weights, scale = whole((ends[-1] + 2, 130)), whole((4, 130, 80)), whole((4, 80))
    given, options = weights, {}
    if form == "quantised":
        given, options = aclnn.pack(weights.astype(np.int8)), {"antiquant_scale": scale}
        weights = weights * scale[:, None]
    elif form != "plain":
        given = aclnn.pack(weights) if form == "packed" else transposed(weights)
    pieces = [wide(rows) @ wide(each) for rows, each in zip(np.split(x, ends), weights)]
    expected = np.concatenate([*pieces, np.zeros((2, 80))])
    assert check(aclnn.grouped_matmul, expected, x, given, group_list=ends, **options)


CONVOLUTIONS = [
    ((2, 5, 13, 16), (37, 5, 3, 3), {"padding": 1}),
    ((1, 40, 9, 7), (48, 20, 3, 2), {"padding": (0, 2, 1, 0), "dilation": 2, "groups": 2}),
    ((3, 70, 6, 7), (20, 70, 1, 1), {}),
    ((1, 3, 30, 33), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 20, 5, 6), (20, 17, 3, 4), {"stride": (2, 3), "padding": 1, "transposed": True}),
]


@pytest.mark.parametrize(("shape", "kernel", "options"), CONVOLUTIONS)
@pytest.mark.parametrize("limit", [0, 1 << 20], ids=["guarded", "padded"])
def test_convolutions_in_both_layouts(shape, kernel, options, limit, monkeypatch):
    monkeypatch.setattr("aclnn.planner.products.MAX_PADDED_BYTES", limit)
    x, weight = whole(shape), whole(kernel)
    expected = convolution(wide(x), wide(weight), **options)
    with running_on(SMALL_CACHES):
        for pair in ((x, weight), (channels_last(x), aclnn.pack(weight, "convolution"))):
            assert check(aclnn.convolution, expected, *pair, **options)


def test_a_convolution_and_its_gradients_on_each_instruction_set(machine):
    x, weight, options = whole((2, 18, 11, 9)), whole((35, 18, 3, 3)), {"stride": 2, "padding": 1}
    grad = whole((2, 35, 6, 5))
    expected = convolution(wide(x), wide(weight), **options)
    check(aclnn.convolution, expected, x, aclnn.pack(weight, "convolution"), **options)
    gradients = convolution_backward(wide(grad), wide(x), wide(weight), **options)
    results = aclnn.convolution_backward(channels_last(grad), channels_last(x), weight, **options)
    for result, expected in zip(results, gradients):
        np.testing.assert_array_equal(result, expected)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FUSED = {
    "bias, activation and residual": (
        lambda x, w, b, r: aclnn.silu(x @ w + b) + r,
        lambda x, w, b, r: (x @ w + b) * sigmoid(x @ w + b) + r,
    ),
    "a gate over two halves": (
        lambda x, w, b, r: aclnn.swiglu(x @ w + b),
        lambda x, w, b, r: (y := x @ w + b)[:, :48] * sigmoid(y[:, :48]) * y[:, 48:],
    ),
    "a gate over two products": (
        lambda x, w, b, r: aclnn.sigmoid(x @ w) * ((x * 2) @ w),
        lambda x, w, b, r: sigmoid(x @ w) * (2 * x @ w),
    ),
    "work before": (
        lambda x, w, b, r: aclnn.tanh(x * 0.5) @ w,
        lambda x, w, b, r: np.tanh(x * 0.5) @ w,
    ),
    "heads": (
        lambda x, w, b, r: aclnn.permute(aclnn.reshape(x @ w + b, (-1, 4, 24)), (1, 0, 2)),
        lambda x, w, b, r: (x @ w + b).reshape(-1, 4, 24).transpose(1, 0, 2),
    ),
}


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("packs", [False, True], ids=["plain", "packed"])
def test_elementwise_work_around_a_product_is_one_launch(name, rows, packs):
    function, reference = FUSED[name]
    arrays = [noise(shape, scale=0.3) for shape in ((rows, 300), (300, 96), 96, (rows, 96))]
    expected, operator = reference(*map(wide, arrays)), aclnn.compose(function)
    arrays[1] = aclnn.pack(arrays[1]) if packs else arrays[1]
    out = np.zeros(expected.shape, np.float32)
    size, executor = operator.get_workspace_size(*arrays, out=out)
    operator.run(None, executor)
    assert (len(executor.plan.launches), size) == (1, 0)
    assert_near(out, expected, 1e-5, 1e-4)


def test_an_epilogue_rounds_where_the_steps_do():
    layer = aclnn.compose(lambda x, w, b: aclnn.relu(x @ w + b) * b)
    arrays = whole((40, 300), "bfloat16", 9), whole((300, 64), "bfloat16", 9), noise(64, "bfloat16")
    assert layer(*arrays).tobytes() == layer(*arrays, fuse=False).tobytes()


def test_a_layer_writes_straight_into_the_next_one_s_padded_map():
    @aclnn.compose
    def block(x, first, second):
        inner = aclnn.relu(aclnn.convolution(x, first))
        return aclnn.convolution(inner, second, padding=1) + x

    x, first, second = whole((2, 16, 9, 9)), whole((24, 16, 1, 1)), whole((16, 24, 3, 3))
    inner = np.maximum(convolution(wide(x), wide(first)), 0)
    check(block, convolution(inner, wide(second), padding=1) + x, x, first, second)
    size, executor = block.get_workspace_size(x, first, second, out=np.zeros_like(x))
    assert len(executor.plan.launches) == 2 and size < 2 * 24 * 11 * 11 * 4 + 64


def test_a_residual_may_be_the_output():
    layer = aclnn.compose(lambda x, w, residual: x @ w + residual)
    x, w, residual = whole((70, 1300)), whole((1300, 90)), whole((70, 90))
    expected = wide(x) @ wide(w) + residual
    size, executor = layer.get_workspace_size(x, w, residual, out=residual)
    layer.run(None, executor)
    assert size == 0 and (residual == expected).all()


def test_neither_results_nor_the_workspace_depend_on_the_threads():
    x, weight, image = noise((200, 1500)), noise((1500, 300)), noise((2, 30, 20, 20))
    filters, results, blocks = noise((40, 30, 3, 3)), set(), set()
    for threads in (1, 2, 7, 64):
        with (
            planning_for(host()),
            mock.patch.object(backend, "expected_threads", lambda n=threads: n),
        ):
            y, z = aclnn.matmul(x, weight), aclnn.convolution(image, filters, padding=1)
            size, executor = aclnn.convolution.get_workspace_size(image, filters, padding=1, out=z)
            results.add((y.tobytes(), z.tobytes(), aclnn.matmul(x[:2], weight).tobytes(), size))
            blocks.add(executor.plan.launches[-1].kernel.sections[0].blocks)
    assert len(results) == 1 < len(blocks)


def test_a_row_has_the_same_bits_in_any_batch_of_a_packed_product():
    x, weight = noise((100, 700)), aclnn.pack(noise((700, 50)))
    whole_batch = aclnn.matmul(x, weight)
    for rows in (1, 4, 13):
        assert aclnn.matmul(x[:rows], weight).tobytes() == whole_batch[:rows].tobytes()


def test_more_rows_compile_nothing():
    weight = aclnn.pack(noise((300, 200)))
    aclnn.matmul(noise((20, 300)), weight)
    before = aclnn.cache_info()
    for rows in (7, 21, 64, 131):
        aclnn.matmul(noise((rows, 300)), weight)
    assert aclnn.cache_info() == before


@pytest.mark.parametrize("cache_bytes", [1 << 14, 1 << 19, 1 << 25])
def test_the_tiles_of_any_shape_fit_a_thread_s_scratch(cache_bytes):
    """Scheduling asserts that they do."""
    extents, dtypes = (1, 12, 50, 5000), ("float64", "bfloat16")
    with planning_for(evolve(MACHINES["avx512"], second_cache_bytes=cache_bytes)):
        for rows, depth, columns, dtype in itertools.product(
            extents, extents[1:], extents[2:], dtypes
        ):
            gate = aclnn.compose(lambda x, w: aclnn.swiglu(x @ w))
            x, out = TensorSpec((rows, depth), dtype, (1, rows)), TensorSpec((rows, columns), dtype)
            weight = TensorSpec((depth, 2 * columns), dtype)
            for each in (weight, aclnn.pack(weight)):
                assert gate.get_workspace_size(x, each, out=out)[1].plan.launches


@pytest.mark.parametrize(
    ("name", "more", "instruction"),
    [("avx512", (), "vfmadd231ps"), ("avx512", (), "vpmaddwd"), ("neon", ("dotprod",), "sdot")],
)
def test_other_processors_get_their_own_instructions_and_spill_no_sums(name, more, instruction):
    machine = evolve(MACHINES[name], features=MACHINES[name].features.union(more))
    dtype = "float32" if instruction.endswith("ps") else "int8"
    x, weight = TensorSpec((128, 512), dtype), aclnn.pack(TensorSpec((512, 256), dtype))
    out, scale = TensorSpec((128, 256), "float32"), TensorSpec(256, "float32")
    with planning_for(machine):
        if dtype == "int8":
            _, executor = aclnn.quant_matmul.get_workspace_size(x, weight, None, scale, out=out)
        else:
            _, executor = aclnn.matmul.get_workspace_size(x, weight, out)
    source = products_of(executor.plan)[0].microkernel.write(machine)
    assembly = jit.target_machine(machine).emit_assembly(jit.optimized(source, machine))
    busiest = max(assembly.split("\n.LBB"), key=lambda block: block.count(instruction))
    assert busiest.count(instruction) >= 48
    spills = (line for line in busiest.splitlines() if "Spill" in line and "8-byte" not in line)
    assert not any(spills)
