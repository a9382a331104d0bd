"""What a plan shows, and how many launches and bytes of workspace it takes."""

import inspect
import itertools
import json

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from tests.support.calling import assert_near, noise, run

DEVICES = pytest.mark.parametrize("device", ["cpu", "cuda"])


def plan_of(operator, *arguments, platform=None, fuse=None, **named):
    bound = inspect.signature(operator).bind(*arguments, **named)
    bound.apply_defaults()
    inputs = [bound.arguments[name] for name, _ in operator._inputs]
    return operator._plan_alone(inputs, operator._inferred, platform, fuse)


def glu_plan(dtype="bfloat16", strides=None, device="cpu", **options):
    grad, x = (
        TensorSpec((16, 64), dtype, None, device),
        TensorSpec((16, 128), dtype, strides, device),
    )
    return aclnn.glu_backward.get_workspace_size(grad, x, -1, x, **options)[1].plan


def test_unfused_each_working_step_is_one_launch():
    plan = glu_plan(platform="ascend910b")
    working = ["SplitV", "Sigmoid", "Mul", "Mul", "Sub", "Mul", "ConcatD"]
    assert [step.op for step in plan.steps] == ["Contiguous"] * 2 + working + ["ViewCopy"]
    assert [[step.op for step in launch.steps] for launch in plan.launches] == [
        [op] for op in working
    ]
    assert [launch.bytes_moved // 2048 for launch in plan.launches] == [4, 2, 3, 3, 3, 3, 4]
    strided = glu_plan(strides=(1, 16), platform="ascend910b")
    assert [launch.steps[0].op for launch in strided.launches] == ["Contiguous", *working]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_buffers_share_bytes_only_when_their_lifetimes_are_apart(dtype):
    plan = glu_plan(dtype, platform="ascend910b")
    for first, second in itertools.combinations(plan.buffers, 2):
        together = (
            first.lifetime[0] <= second.lifetime[1] and second.lifetime[0] <= first.lifetime[1]
        )
        share = (
            first.offset < second.offset + second.size and second.offset < first.offset + first.size
        )
        assert not (together and share)
    # At most four halves are alive at once; five in float16, while its widened input is split.
    assert plan.workspace_size == {"bfloat16": 4 * 2048, "float16": 5 * 4096}[dtype] + 63


@DEVICES
@pytest.mark.parametrize("strides", [None, (1, 16), (300, 2), (-128, -1)])
@pytest.mark.parametrize("platform", ["native", "ascend910b", "ascend950"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_fused_is_one_launch_without_workspace_for_any_strides(dtype, platform, strides, device):
    plan = glu_plan(dtype, strides, device, platform=platform, fuse=True)
    assert (len(plan.launches), plan.workspace_size, plan.buffers) == (1, 0, ())
    assert plan.launches[0].steps == plan.steps
    assert plan.launches[0].bytes_moved == 16 * 64 * 5 * plan.steps[0].inputs[0].dtype.itemsize


def test_an_empty_input_has_no_steps():
    x = np.empty((0, 8), "f4")
    size, executor = aclnn.glu_backward.get_workspace_size(x[:, :4], x, -1, x, platform="910B")
    assert (size, executor.plan.steps, executor.plan.launches) == (0, (), ())
    aclnn.glu_backward.run(None, executor)


@DEVICES
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(8, 512, 768), (1, 65000), (70000, 3), (5,)])
def test_row_operators_are_one_launch_and_norm_gradients_at_most_two(shape, dtype, fuse, device):
    x, gamma = (TensorSpec(each, dtype, None, device) for each in (shape, shape[-1:]))
    rows = TensorSpec((*shape[:-1], 1), "float32", None, device)
    for operator, *arguments in (
        (aclnn.softmax, x),
        (aclnn.log_softmax, x),
        (aclnn.softmax_backward, x, x),
        (aclnn.layer_norm, x, shape[-1:], gamma, gamma),
        (aclnn.rms_norm, x, gamma),
        (aclnn.add_rms_norm, x, x, gamma),
    ):
        plan = plan_of(operator, *arguments, fuse=fuse)
        assert (len(plan.launches), plan.workspace_size) == (1, 0), plan
    for operator, *arguments in (
        (aclnn.layer_norm_backward, x, x, shape[-1:], rows, rows, gamma, gamma),
        (aclnn.rms_norm_backward, x, x, rows, gamma),
    ):
        assert len(plan_of(operator, *arguments, fuse=fuse).launches) <= 2


def test_a_norms_gradient_reads_its_inputs_once():
    x, gamma, rows = (
        TensorSpec((4096, 768), "f32"),
        TensorSpec(768, "f32"),
        TensorSpec((4096, 1), "f32"),
    )
    for plan in (
        plan_of(aclnn.layer_norm_backward, x, x, 768, rows, rows, gamma, gamma),
        plan_of(aclnn.rms_norm_backward, x, x, rows, gamma),
    ):
        assert sum(launch.bytes_moved for launch in plan.launches) < 3.1 * 4096 * 768 * 4


@DEVICES
def test_few_long_rows_are_summed_in_parts(device):
    plan = plan_of(aclnn.reduce_sum, TensorSpec((2, 10_000_019), "f32", None, device), 1)
    assert len(plan.launches) == 2 and 0 < plan.workspace_size < 1 << 16
    assert (
        len(plan_of(aclnn.reduce_sum, TensorSpec((4096, 4096), "f32", None, device), 1).launches)
        == 1
    )


def rotary(x, cosine, sine):
    half = x.shape[-1] // 2
    return x * cosine + aclnn.cat([-x[..., half:], x[..., :half]], -1) * sine


ONE_LAUNCH = {
    "biased gate": lambda x, y, w: aclnn.gelu(x + w) * y,
    "residual norm": lambda x, y, w: aclnn.cast(aclnn.rms_norm(x + y, w)[0], "float16"),
    "residual norm and its sum": lambda x, y, w: (total := x + y, aclnn.rms_norm(total, w)[0]),
    "rotary": lambda x, y, w: rotary(x, w, w),
    "masked softmax": lambda x, y, w: aclnn.softmax(aclnn.where(y > 0, x * 0.125, -1e9)),
    "heads": lambda x, y, w: aclnn.permute(aclnn.reshape(x + w, (6, 10, 4, 16)), (0, 2, 1, 3)),
    "several outputs": lambda x, y, w: (shared := aclnn.tanh(x * y), shared + w, aclnn.exp(shared)),
    "unequal pieces": lambda x, y, w: aclnn.silu(aclnn.cat([x, y[:, :3]], 1)),
    "split": lambda x, y, w: aclnn.split_with_size(aclnn.sigmoid(x + w), [32, 16, 16], -1),
    "norm by hand": lambda x, y, w: x * aclnn.rsqrt(aclnn.mean(x**2, -1, True) + 1e-6) * w,
}


@DEVICES
@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_compositions_that_are_one_launch(name, device):
    x, w = (TensorSpec(shape, "bfloat16", None, device) for shape in ((6, 10, 64), (64,)))
    plan = plan_of(aclnn.compose(ONE_LAUNCH[name]), x, x, w)
    assert (len(plan.launches), plan.workspace_size) == (1, 0), plan


def test_the_plan_says_why_each_boundary_is_there():
    @aclnn.compose
    def both_ways(x):
        return aclnn.softmax(aclnn.softmax(x, 1), 0)

    plan = plan_of(both_ways, TensorSpec((8, 8), "f32"))
    assert [bool(launch.reason) for launch in plan.launches] == [False, True]
    assert "along other axes" in plan.launches[1].reason
    assert f"separate because {plan.launches[1].reason}" in str(plan)
    assert all("fuse=False" in launch.reason for launch in glu_plan(platform="910B").launches[1:])


def test_text_json_and_source():
    plan = glu_plan("float16", platform="310B4")
    document = json.loads(plan.to_json())
    assert (document["format"], document["platform"]) == (1, "ascend310b")
    assert document["workspace_size"] == plan.workspace_size
    assert document["notes"] == list(plan.notes) and "product table" in str(plan)
    assert document["steps"][4] == {
        "op": "SplitV",
        "inputs": [{"name": "%3", "shape": [16, 128], "dtype": "float32"}],
        "outputs": [
            {"name": f"%4.{half}", "shape": [16, 64], "dtype": "float32"} for half in (0, 1)
        ],
        "attrs": {"sizes": [64, 64], "dim": 1},
    }
    assert [each["steps"] for each in document["launches"]] == [[step] for step in range(2, 12)]
    assert [each["offset"] for each in document["buffers"]] == [
        each.offset for each in plan.buffers
    ]
    assert "%4.0: f32[16,64], %4.1: f32[16,64] = SplitV(%3, sizes=[64, 64], dim=1)" in str(plan)
    assert all("define void @kernel" in launch.source for launch in plan.launches)
    infinite = json.loads(plan_of(aclnn.add, TensorSpec(2, "f32"), -np.inf).to_json())
    assert infinite["steps"][1]["inputs"][1]["value"] == "-inf"


def launched(plan):
    idle = "Contiguous", "ViewCopy"
    return [[f"{s.op}#{s.index}" for s in each.steps if s.op not in idle] for each in plan.launches]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("LayerNorm", lambda x: aclnn.layer_norm(x, 64)[0]),
        ("Softmax", aclnn.softmax),
        ("Gelu", aclnn.gelu),
        ("MatMul", lambda x: x @ x),
    ],
)
def test_reading_a_stored_result_is_no_work_of_its_step(name, first, target):
    @aclnn.compose
    def block(x, w):
        y = first(x)
        return y @ w + y

    x = TensorSpec((64, 64), "float32", device=target)
    plan = plan_of(block, x, x)
    ops = [[each.split("#")[0] for each in steps] for steps in launched(plan)]
    assert ops == [[name], *([["MatMul", "Add"]] if target == "cpu" else [["MatMul"], ["Add"]])]


def test_a_step_is_in_each_launch_that_does_part_of_it():
    """A long reduction gives partial results, and then reduces those."""
    centred = aclnn.compose(lambda x: x - aclnn.amax(x))
    parts, whole, last = launched(plan_of(centred, TensorSpec((1 << 22,), "float32")))
    assert "ReduceMax#1" in parts and "ReduceMax#1" in whole
    assert last[-1] == "Sub#4" and "ReduceMax#1" not in last


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["dense", "sliced"])
def test_unfused_products_that_share_an_operand_run_in_order(dtype, layout, device):
    def layers(x, w):
        return (x - x @ w) @ w, x @ x

    x, w = (noise((64, 64), dtype, 0.25, seed) for seed in (0, 1))
    operator, exact = aclnn.compose(layers), layers(x.astype(float), w.astype(float))
    results = run(operator, device, x, w, out_like=(x, x), layout=layout, fuse=False)
    tolerance = 1e-5 if dtype == "float32" else 2e-2
    for result, expected in zip(results, exact, strict=True):
        assert_near(result, expected, tolerance, tolerance)
    spec = TensorSpec((64, 64), dtype, device=device)
    steps = launched(plan_of(operator, spec, spec, fuse=False))
    assert [each for each, _ in itertools.groupby(steps)] == [
        [each] for each in ("MatMul#2", "Sub#3", "MatMul#4", "MatMul#5")
    ]


def test_a_piece_that_nothing_reads_is_in_no_launch():
    @aclnn.compose
    def first_piece(x):
        joined = aclnn.cat([aclnn.exp(x), aclnn.sin(x)])
        return [joined[:4] * factor for factor in (2, 3, 4)]

    plan = plan_of(first_piece, TensorSpec((4, 64), "float32", device="cuda"))
    (launch,) = plan.launches
    assert "expf(" in launch.source and "sine(" not in launch.source
    assert {step.op for step in plan.steps} - {step.op for step in launch.steps} == {"Sin"}
    assert "Sin" in plan.to_html()
