"""Bad calls get a clear error, and write nothing.

`tests/runtime/test_warm_refusals.py` shows for every operator that no shortcut lets one through.
"""

import contextlib
import pickle

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import aclnn
from aclnn import TensorSpec, glu_backward
from aclnn.api.definition import REGISTRY


@contextlib.contextmanager
def refused(*words, status=161002):
    with pytest.raises(aclnn.AclnnError) as caught:
        yield
    assert caught.value.status == status
    for word in (str(status), *words):
        assert word in str(caught.value)


@pytest.fixture(params=[1, 3], ids=["cold", "warm"])
def rehearse(request):
    """Makes a valid call once, or until it has a shortcut. Bad calls like it come next."""

    def repeat(function, *arguments, **options):
        for _ in range(request.param):
            function(*arguments, **options)

    return repeat


def spec(*shape, dtype="float32", **options):
    return TensorSpec(shape, dtype, **options)


def test_a_message_has_every_fact_and_survives_pickling():
    with pytest.raises(aclnn.AclnnError) as caught:
        glu_backward.get_workspace_size(spec(4, 3), spec(4, 7), -1, spec(4, 7), platform="910B4")
    message = (
        "aclnnGluBackward failed with 161002 (PARAM_INVALID) on ascend910b: "
        "`input` must have an even extent along dim 1; got shape [4, 7]"
    )
    assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == message
    assert caught.value.status is aclnn.Status.PARAM_INVALID
    with refused("aclnnMuls"):
        aclnn.mul(np.ones(2), 2, out=np.ones(3))


def test_checks_come_in_order():
    deep = (1,) * 8
    stages = [
        (("junk", spec(*deep, 3, dtype="int8"), 20, None), "`out` is required", 161001),
        ((spec(2), spec(*deep, 3, dtype="int8"), 20, spec(5)), "one of the dtypes", 161002),
        ((spec(2), spec(*deep, 3), 20, spec(5, dtype="float16")), "`out` must have dtype", 161002),
        ((spec(2), spec(*deep, 3), 20, spec(5)), "rank at most 8", 161002),
        ((spec(2), spec(3), 20, spec(5)), "`dim` must lie", 161002),
        ((spec(2), spec(3), 0, spec(5)), "even extent", 161002),
        ((spec(2), spec(6), 0, spec(5)), "`grad_out` must have shape [3]", 161002),
        ((spec(3), spec(6), 0, spec(5)), "`out` must have the result's shape, [6]", 161002),
    ]
    for arguments, words, status in stages:
        with refused(words, status=status):
            glu_backward.get_workspace_size(*arguments, platform="ascend910b")


class Dispatching(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def freed():
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


def shrunk():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(8)
    return tensor


class BrokenExport:
    def __dlpack__(self, **options):
        return "no capsule"


IMPOSTORS = {
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(4)),
    "functionalised": lambda: torch._to_functional_tensor(torch.ones(4)),
    "functionalised slice": lambda: torch._to_functional_tensor(torch.ones(8)[4:]),
    "freed": freed,
    "shrunk": shrunk,
    "zeros without storage": lambda: torch._efficientzerotensor(4),
    "dispatching": lambda: torch.Tensor._make_subclass(Dispatching, torch.ones(4)),
    "negated": lambda: torch._neg_view(torch.ones(4)),
    "sparse": lambda: torch.ones(4).to_sparse(),
    "mkldnn": lambda: torch.ones(4).to_mkldnn(),
    "complex": lambda: torch.ones(4, dtype=torch.complex64),
    "misaligned torch": lambda: torch.frombuffer(
        bytearray(32), dtype=torch.float32, offset=1, count=4
    ),
    "masked": lambda: np.ma.masked_array(np.ones(4, "f4")),
    "byte-swapped": lambda: np.ones(4, np.dtype("f4").newbyteorder()),
    "misaligned": lambda: np.zeros(17, np.uint8)[1:].view("f4"),
    "odd stride": lambda: np.zeros(4, [("a", "f4"), ("b", "u1")])["a"],
    "past its end": lambda: as_strided(np.ones(4, "f4"), (4,), (1 << 30,)),
    "past its bytes": lambda: as_strided(np.frombuffer(bytearray(16), "f4"), (4,), (8,)),
    "past its tensor": lambda: as_strided(torch.ones(4).numpy(), (4,), (8,)),
    "objects": lambda: np.ones(4, object),
    "uint16": lambda: np.ones(4, np.uint16),
    "list": lambda: [1.0] * 4,
    "number": lambda: 1.0,
    "class": lambda: np.ndarray,
    "broken export": BrokenExport,
}


@pytest.mark.parametrize("name", IMPOSTORS)
def test_what_only_looks_like_a_strided_tensor(name):
    out = torch.zeros(4)
    for _ in range(3):  # a warm call must be as careful as a cold one
        aclnn.neg(torch.ones(4)), aclnn.neg(torch.ones(8)[4:]), aclnn.neg(np.ones(4, "f4"))
    with refused("`input`", "aclnnNeg", "native"):
        aclnn.neg(IMPOSTORS[name]())
    with refused("`input`"):
        aclnn.neg.get_workspace_size(IMPOSTORS[name](), out)
    with refused("`out`"):
        aclnn.neg.get_workspace_size(out, IMPOSTORS[name]())
    assert not out.any()


def test_tensors_inside_torchs_transforms():
    for _ in range(3):
        aclnn.neg(torch.ones(4))
    for transform in (torch.vmap, torch.func.functionalize, torch.func.jacrev):
        with refused("`input`"):
            transform(aclnn.neg)(torch.ones(2, 4))


@pytest.mark.filterwarnings("ignore")
def test_a_call_that_torchs_graph_would_lack():
    x = torch.ones(4)
    for _ in range(3):
        aclnn.neg(x)
    with refused("torch.jit.trace"):
        torch.jit.trace(lambda x: aclnn.neg(x), x)
    with refused("make_fx"):
        make_fx(lambda x: aclnn.neg(x))(x)
    with refused("fake mode"), FakeTensorMode(allow_non_fake_inputs=True):
        aclnn.neg(x)


def test_a_composed_function_cannot_escape_its_profile(rehearse):
    @aclnn.compose
    def elsewhere(x):
        with aclnn.use_platform("310B"):
            return aclnn.swiglu(x)

    with refused("`use_platform`"):
        elsewhere(torch.ones(4))
    for function in (lambda x: x, lambda x: x[:2]):
        operator = aclnn.compose(function)
        rehearse(operator, torch.ones(4).bfloat16())
        with refused("bfloat16"):
            operator(torch.ones(4).bfloat16(), platform="310P")


def test_outputs_that_cannot_be_written():
    x = np.ones((2, 3), "f4")
    frozen = x.copy()
    frozen.flags.writeable = False
    for _ in range(3):
        aclnn.neg(x, out=x.copy())
    with refused("`out` must be writable"):
        aclnn.neg(x, out=frozen)
    for strides in ((0, 4), (8, 4), (4, 4)):
        with refused("`out` must provably not overlap itself"):
            aclnn.neg(x, out=as_strided(np.zeros(9, "f4"), (2, 3), strides))
    with refused("overlap itself"):
        aclnn.neg.get_workspace_size(spec(2, 3), spec(2, 3, strides=(0, 1)))
    interleaved = as_strided(np.zeros(9, "f4"), (2, 3), (12, 8))
    assert (aclnn.neg(x, out=interleaved) == -1).all()


def test_outputs_may_be_disjoint_slices_but_share_no_element(rehearse):
    x, memory = np.arange(8.0), np.zeros(8)
    rehearse(aclnn.split_with_size, x, [4, 4], out=[np.zeros(4), np.zeros(4)])
    with refused("`out[1]`", "`out[0]`"):
        aclnn.split_with_size(x, [4, 4], out=[memory[:4], memory[3:7]])
    assert not memory.any()
    aclnn.split_with_size(x, [4, 4], out=[memory[::2], memory[1::2]])
    assert memory.tolist() == [0, 4, 1, 5, 2, 6, 3, 7]


def test_an_undecided_overlap_stages_an_input_and_refuses_an_output(monkeypatch):
    monkeypatch.setattr("aclnn.runtime.overlap.MAX_WORK", 0)
    memory = np.zeros(8)
    assert aclnn.neg.get_workspace_size(memory[::2], memory[1::2])[0] > 0
    with refused("provably"):
        aclnn.split_with_size(np.ones(8), [4, 4], out=[memory[::2], memory[1::2]])


def test_mixed_devices():
    with refused("`out` must be on cpu", "cuda:0"):
        aclnn.neg.get_workspace_size(np.ones(2, "f4"), spec(2, device="cuda"))


def test_bad_workspaces_executors_and_streams(rehearse):
    memory = np.zeros(4096, "f4")
    grad, x, out = np.ones(4, "f4"), np.ones(8, "f4"), memory[:8]
    size, executor = glu_backward.get_workspace_size(grad, x, -1, out, platform="ascend910b")
    rehearse(glu_backward.run, np.zeros(size, np.uint8), executor)
    memory[:] = 0
    with refused("`workspace`", "aclnnGluBackward", "ascend910b", status=161001):
        glu_backward.run(None, executor)
    for workspace, words in (
        (bytearray(size - 1), f"at least {size} bytes"),
        (bytearray(), f"at least {size} bytes"),
        (bytes(size), "writable"),
        (np.zeros(2 * size, np.uint8)[::2], "contiguous"),
        (np.zeros(size - 1, np.uint8), f"at least {size} bytes"),
        (memory[7:], "overlaps `out`"),
        (memory.view(np.uint8)[24:][:size], "overlaps `out`"),
        (np.zeros(size, object), "dtypes"),
        (spec(size), "real memory"),
        (torch.empty(size, device="meta"), "real memory"),
        (size, "writable buffer"),
    ):
        with refused("`workspace`", words):
            glu_backward.run(workspace, executor)
    with refused("`stream` must be None"):
        glu_backward.run(np.zeros(size, np.uint8), executor, 0)
    with refused("aclnnGlu ", "one of aclnnGluBackward"):
        aclnn.glu.run(np.zeros(size, np.uint8), executor)
    for junk in (None, 3, (size, executor)):
        with refused("`executor`"):
            glu_backward.run(None, junk)
        with refused("`executor`"):
            aclnn.empty_workspace(junk)
    assert not memory.any()


CHANGES = {
    "pointer": lambda tensor: tensor.set_(torch.zeros(4, 4)),
    "data": lambda tensor: setattr(tensor, "data", torch.zeros(4, 4)),
    "shape": lambda tensor: tensor.resize_(2, 4),
    "strides": lambda tensor: tensor.t_(),
    "dtype": lambda tensor: setattr(tensor, "data", tensor.data.view(torch.int32)),
    "storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "smaller storage": lambda tensor: tensor.untyped_storage().resize_(32),
    "swap": lambda tensor: torch.utils.swap_tensors(tensor, torch.zeros(4, 4)),
}


@pytest.mark.parametrize("name", ["input", "out"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_torch_tensor_that_changed_since_it_was_bound(change, name, rehearse):
    tensors = {"input": torch.ones(4, 4), "out": torch.zeros(4, 4)}
    _, executor = aclnn.neg.get_workspace_size(**tensors)
    out = tensors["out"]
    rehearse(aclnn.neg.run, None, executor)
    assert (out == -1).all()
    bound = out.zero_().untyped_storage()
    CHANGES[change](tensors[name])
    version = out._version
    for stale in (executor, executor.rebind()):
        with refused(f"`{name}`"):
            aclnn.neg.run(None, stale)
    # Neither the memory that was bound nor the one that `out` has now.
    assert not any(bound.tolist() + out.untyped_storage().tolist())
    assert out._version == version


def test_bad_rebinds():
    _, executor = aclnn.glu.get_workspace_size(np.ones((2, 4), "f4"), -1, np.ones((2, 2), "f4"))
    unlike = (
        np.ones((2, 6), "f4"),
        np.ones((2, 4)),
        np.ones((4, 2), "f4").T,
        spec(2, 4, device="cuda"),
    )
    for tensor in unlike:
        with refused("`input` must be like", "aclnnGlu"):
            executor.rebind(input=tensor)
    for name in ("dim", "self", "inptu"):
        with refused("takes the tensors input, out"):
            executor.rebind(**{name: 0})
    with refused("`out`", status=161001):
        executor.rebind(out=None)


def test_a_gradient_is_never_silently_dropped(rehearse):
    x, out = torch.ones(4, requires_grad=True), torch.zeros(4)
    with torch.no_grad():
        for _ in range(3):
            aclnn.neg(x), aclnn.neg(x, out=out)
    assert aclnn.neg(x).requires_grad
    with refused("`input` must not need a gradient"):
        aclnn.neg(x, out=out)
    with forward_ad.dual_level(), refused("gradient"):
        aclnn.neg(forward_ad.make_dual(torch.ones(4), torch.ones(4)))
    _, executor = aclnn.neg.get_workspace_size(x.detach(), out)
    rehearse(aclnn.neg.run, None, executor)
    out.requires_grad_()
    with refused("`out` must not require grad"):
        aclnn.neg.run(None, executor)


@pytest.mark.parametrize(
    "arguments",
    [
        ((-1,), "f32"),
        ((1 << 40, 1 << 40), "f32"),
        ((1 << 70,), "f32"),
        ((1,) * 17, "f32"),
        ((2.5,), "f32"),
        (None, "f32"),
        ((2,), "complex64"),
        ((2,), float),
        ((2,), "f32", (1, 1)),
        ((2,), "f32", (1 << 62,)),
        ((2,), "f32", None, "npu"),
    ],
)
def test_bad_tensor_specs(arguments):
    with refused():
        TensorSpec(*arguments)


JUNK = (
    None,
    "",
    "x",
    b"x",
    -1,
    2.5,
    10**5000,
    float("nan"),
    1j,
    True,
    [],
    [None],
    [[1]],
    {},
    object(),
    ...,
    np.ones((0, 2)),
    np.str_("x"),
    torch.int8,
)


@pytest.mark.parametrize("name", sorted(REGISTRY))
def test_junk_in_any_argument_raises_nothing_but_our_error(name):
    operator = aclnn.operators[name]
    plausible = {
        "Ints": (4,),
        "int": 0,
        "Number": 1,
        "DType": "float32",
        "str": "none",
        "bool": False,
        "Flags": [True] * 3,
    }
    tensor = spec(4)
    good = {
        parameter: [tensor] if kind.startswith("list") else plausible.get(kind.split()[0], tensor)
        for parameter, kind in operator._kinds.items()
    }
    refusals = 0
    for parameter in (*good, "platform", "fuse"):
        for junk in JUNK:
            try:
                operator.get_workspace_size(**{**good, parameter: junk})
            except aclnn.AclnnError as error:
                refusals += "; got" in str(error)
    assert refusals > len(good) * len(JUNK) // 2
