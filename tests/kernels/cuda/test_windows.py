"""Each way of scheduling windows, padding and gathers, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import aclnn
from aclnn.dtypes import BFLOAT16
from aclnn.kernels.cuda import arguments, heuristics, target, windows
from aclnn.kernels.cuda.schedule import Stride, Style
from aclnn.opcodes import Opcode
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from tests.support.calling import array, assert_near, noise, place, read
from tests.support.cuda import TOLERANCES, checked, schedules, schedules_of, spec

both_layouts = pytest.mark.parametrize("layout", ["dense", "channels_last"])
MAP, FILTERS, BIAS = (2, 16, 8, 16), (16, 1, 3, 3), (16,)


def same_call(name, *options):
    ours, theirs = aclnn.operators[name], getattr(functional, name)
    return (lambda x: ours(x, *options)), (lambda x: theirs(x, *options)), [MAP]


# Ours, PyTorch's, and the shapes of the inputs.
WINDOWS = {
    "maximum": same_call("max_pool2d", 3, 1, 1),
    "average": same_call("avg_pool2d", 3, 2, 1, False, False),
    "adaptive": same_call("adaptive_avg_pool2d", (4, 8)),
    "depthwise": (
        lambda x, weight, bias: aclnn.conv_depthwise2d(x, weight, 3, bias, 1, 1),
        lambda x, weight, bias: functional.conv2d(x, weight, bias, 1, 1, groups=16),
        [MAP, FILTERS, BIAS],
    ),
    "pad": (
        lambda x: aclnn.constant_pad_nd(x, (1, 2, 3, 1), 7),
        lambda x: functional.pad(x, (1, 2, 3, 1), value=7),
        [MAP],
    ),
    "im2col": (
        lambda x: aclnn.im2col(x, 3, 1, 1),
        lambda x: functional.unfold(x, 3, 1, 1),
        [MAP],
    ),
    "col2im": (
        lambda columns: aclnn.im2col_backward(columns, (8, 16), 3, 1, 1),
        lambda columns: functional.fold(columns, (8, 16), 3, 1, 1),
        [(2, 144, 128)],
    ),
}


def inputs_of(shapes, dtype):
    return [noise(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.fixture
def strips(monkeypatch):
    """As large tensors get them."""
    monkeypatch.setattr(windows, "MIN_STRIP_THREADS", 1)


@both_layouts
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", WINDOWS)
def test_a_thread_takes_whole_windows(name, dtype, layout, strips, cuda):
    ours, theirs, shapes = WINDOWS[name]
    plan = checked(ours, theirs, cuda, *inputs_of(shapes, dtype), layout=layout)
    assert {each.style for each in schedules_of(plan)} <= {Style.MAP, Style.TILES}


@pytest.mark.parametrize("layout", ["transposed", "sliced", "stepped", "negative", "misaligned"])
def test_strips_in_any_layout(layout, strips, cuda):
    ours, theirs, shapes = WINDOWS["depthwise"]
    checked(ours, theirs, cuda, *inputs_of(shapes, "float32"), layout=layout)


def loads_of(schedule):
    return [each for each in schedule.body.instructions if each.op is Opcode.LOAD]


@pytest.mark.parametrize("strides", [None, (64 * 56 * 56, 1, 64 * 56, 64)], ids=["first", "last"])
def test_neighbouring_windows_share_their_loads_and_one_address(strides):
    x = spec((32, 64, 56, 56), "float32", strides)
    (schedule,) = schedules(aclnn.max_pool2d, x, 3, 1, 1, out=x)
    assert len(loads_of(schedule)) <= 4.5 * len(schedule.body.stores)
    assert schedule.lanes == (4 if strides else 1)
    own = [each for each in schedule.accesses if each.follows is None and not each.is_position]
    assert len(own) == 2


def test_maps_of_many_sizes_need_a_handful_of_kernels():
    found = set()
    for side in range(20, 120):
        x = spec((8, 32, side, side))
        found.update(schedules(aclnn.max_pool2d, x, 3, 1, 1, out=x))
    assert len(found) <= 12


@both_layouts
@pytest.mark.parametrize(("size", "style"), [(7, Style.MAP), (9, Style.COLUMNS)])
def test_the_largest_window_of_one_thread_and_the_next(size, style, layout, strips, cuda):
    plan = checked(
        lambda x, weight: aclnn.conv_depthwise2d(x, weight, size, None, 1, size // 2),
        lambda x, weight: functional.conv2d(x, weight, None, 1, size // 2, groups=16),
        cuda,
        *inputs_of([(4, *MAP[1:]), (16, 1, size, size)], "float32"),
        layout=layout,
    )
    assert [each.style for each in schedules_of(plan)] == [style]


def test_a_window_as_large_as_its_map_is_a_row():
    (schedule,) = schedules(aclnn.avg_pool2d, spec((8, 512, 7, 7)), 7, out=spec((8, 512, 1, 1)))
    assert schedule.style is Style.ROWS


@pytest.mark.parametrize("shape", [(5, 61), (3, 9001), (40, 300)])
@pytest.mark.parametrize("dim", [0, 1])
def test_padding_under_a_reduction(shape, dim, cuda):
    checked(
        lambda x: aclnn.softmax(aclnn.constant_pad_nd(x, (1, 2, 30, 0), -1), dim),
        lambda x: functional.pad(x, (1, 2, 30, 0), value=-1).softmax(dim),
        cuda,
        noise(shape),
    )


def rows_or_zeros(table, indices):
    valid = (indices >= 0) & (indices < len(table))
    return table[indices * valid] * valid[..., None]


def some_indices(shape):
    """A third of them lie outside a table of 20 rows."""
    return array(np.random.default_rng(0).integers(-5, 25, shape), "int64")


def assert_an_index_was_reported():
    with pytest.raises(aclnn.AclnnError, match="GatherV2"):
        aclnn.synchronize()


# What follows the gather, in our terms and in PyTorch's.
GATHERS = {
    "alone": (lambda x: x, lambda x: x),
    "along rows": (aclnn.softmax, lambda x: x.softmax(-1)),
    "down columns": (lambda x: aclnn.reduce_sum(x, (1,)), lambda x: x.sum(1)),
    "beside another": (lambda x: aclnn.reduce_sum(x, (1,)) + x[:, 0], lambda x: x.sum(1) + x[:, 0]),
}


@pytest.mark.parametrize(
    ("width", "layout"), [(64, "dense"), (64, "sliced"), (67, "dense"), (8, "transposed")]
)
@pytest.mark.parametrize("name", GATHERS)
def test_gathered_rows(name, width, layout, cuda):
    ours, theirs = GATHERS[name]
    plan = checked(
        lambda table, indices: ours(aclnn.embedding(table, indices)),
        lambda table, indices: theirs(rows_or_zeros(table, indices.long())),
        cuda,
        noise((20, width)),
        some_indices((3, 70)),
        layout=layout,
    )
    assert_an_index_was_reported()
    schedule = schedules_of(plan)[0]
    guarded = [schedule.accesses[each.payload] for each in loads_of(schedule) if each.operands]
    assert {each.stride is Stride.VECTOR for each in guarded} == {(width, layout) == (64, "dense")}


@pytest.mark.parametrize("dim", [0, 1])
def test_an_index_that_a_reduction_gives(dim, cuda):
    checked(
        lambda table, indices: aclnn.embedding(table, aclnn.amax(indices - 5, (dim,))),
        lambda table, indices: rows_or_zeros(table, (indices.long() - 5).amax(dim)),
        cuda,
        noise((19, 1)),
        some_indices((64, 60)),
    )
    assert_an_index_was_reported()


def test_a_false_guard_reads_nothing(standin_cuda):
    """The allocation ends with the tensor, and the stand-in reports any byte outside it."""
    x = noise((1, 8, 8, 8))
    buffer = DeviceBuffer(x.nbytes, standin_cuda)
    buffer.upload(x)
    for strides in ((512, 64, 8, 1), (512, 1, 64, 8)):
        out = place(x, standin_cuda, "channels_last" if strides[1] == 1 else "dense")
        view = buffer.view(x.shape, strides, out.tensor.layout.dtype)
        aclnn.max_pool2d(view, 3, 1, 1, out=out.tensor)
        expected = functional.max_pool2d(torch.from_numpy(x).as_strided(x.shape, strides), 3, 1, 1)
        assert_near(read(out), expected.numpy(), 0)


def test_taps_and_gathered_rows_more_than_two_to_the_31_elements_apart(cuda):
    buffer = DeviceBuffer((4 << 30) + 16, cuda)
    rows = array(np.arange(24).reshape(3, 8), "bfloat16")
    with driver.device_named(cuda):
        for index, row in enumerate(rows):
            driver.call("cuMemcpyHtoD", buffer.address + (index << 31), row.ctypes.data, 16)
    out = place(np.zeros_like(rows), cuda)
    image = buffer.view((1, 3, 8), (0, 1 << 30, 1), BFLOAT16)
    aclnn.compose(lambda x: aclnn.max_pool2d(x, (3, 1), 1, (1, 0))[0])(image, out=out.tensor)
    assert_near(read(out), rows[[1, 2, 2]].astype(float), 0)
    indices = place(array([2, 0, 1], "int32"), cuda)
    aclnn.embedding(buffer.view((3, 8), (1 << 30, 1), BFLOAT16), indices.tensor, out=out.tensor)
    assert_near(read(out), rows[[2, 0, 1]].astype(float), 0)


def test_blocks_take_further_windows_when_the_grid_is_full(strips, cuda, monkeypatch):
    monkeypatch.setattr(heuristics, "MAX_BLOCKS", 1)
    ours, theirs, _ = WINDOWS["maximum"]
    (schedule,) = schedules_of(checked(ours, theirs, cuda, noise((9, 3, 12, 21))))
    assert schedule.wide


def test_windows_that_share_a_launch_keep_within_their_bound_on_arguments(monkeypatch):
    sizes = []

    def measured(nest, misaligned, card, *, alone):
        section = heuristics.schedule_nest(nest, misaligned, card, alone=alone)
        sizes.append((len(arguments.pack(section).data), arguments.size_bound(nest)))
        return section

    monkeypatch.setattr(target, "schedule_nest", measured)
    pools = aclnn.compose(lambda x: [aclnn.max_pool2d(x, size, 1, size // 2) for size in (3, 5, 7)])
    x = spec((32, 64, 56, 56))
    pools.get_workspace_size(x, out=[x] * 3)
    assert len(sizes) == 3 and all(size <= bound for size, bound in sizes)
