"""Tensors on the device behave as on any other, and `torch.npu` answers."""

import copy
import io
import pickle
import threading

import pytest
import torch
import torch_npu
from torch.testing import assert_close

import aclnn


def test_every_way_onto_the_device():
    x = torch.arange(6.0)
    with torch.device("npu"):
        in_block = torch.arange(6.0)
    for y in (
        x.npu(),
        x.to("npu:0"),
        x.to(0),
        x.pin_memory().to("npu", non_blocking=True),
        torch.tensor(x.tolist(), device="npu"),
        torch.arange(6.0, device="npu:0"),
        torch.empty(6, device="npu").copy_(x),
        torch.npu.FloatTensor(x.tolist()),
        torch.nn.Parameter(x.npu()),
        x.type(torch.npu.FloatTensor),
        in_block,
    ):
        assert y.is_npu and y.device == torch.device("npu:0") and y.tolist() == x.tolist()
        assert y.data_ptr() != x.data_ptr() and isinstance(y, torch.npu.FloatTensor)
    assert torch.nn.LazyLinear(2).npu()(x.npu()).is_npu
    assert repr(x[:2].npu()) == "tensor([0., 1.], device='npu:0')"


def writes_through_views(x):
    x[1:, ::2].mul_(3)
    x.T[0] += x[:, 1]
    x.view(-1)[[0, 5]] = -1.0
    x[x > 20] = 7
    x.diagonal().zero_()
    x.unsqueeze_(0).transpose_(1, 2)
    row = x[0, 1]
    torch.neg(row, out=row)
    x.view(torch.int32)[0, 0, 0] = 1
    return x


def test_writes_through_views():
    x = torch.arange(12.0).view(3, 4)
    assert_close(writes_through_views(x.npu()).cpu(), writes_through_views(x), check_stride=True)


def test_a_resized_tensor_still_shares_memory_with_its_views():
    x = torch.ones(4, device="npu")
    view = x[2:]
    x.resize_(100_000)[4:] = 0
    view.add_(1)
    assert x.sum().item() == 6
    out = torch.empty(0, device="npu")
    assert torch.cat([view, view], out=out) is out and out.tolist() == [2] * 4


@pytest.mark.skipif(not hasattr(torch.UntypedStorage, "_swap_data_ptr_"), reason="an older torch")
def test_a_storage_is_freed_and_comes_back_as_fsdp_needs():
    x = torch.ones(256, device="npu")
    view, before = x[1:], torch.npu.memory_allocated()
    x.untyped_storage().resize_(0)
    assert view.untyped_storage().nbytes() == 0 and torch.npu.memory_allocated() == before - 1024
    x.untyped_storage().resize_(1024)
    x.fill_(2)
    assert view.sum().item() == 510


@pytest.mark.parametrize(
    "mix",
    [
        lambda on, off: on + off,
        lambda on, off: off @ on,
        lambda on, off: off.add_(on),
        lambda on, off: off[0, 0].add_(on[0, 0]),
        lambda on, off: torch.cat([on, off]),
        lambda on, off: torch.exp(on, out=off),
        lambda on, off: off[on.long()],
        lambda on, off: torch.nn.Linear(2, 2)(on),
        lambda on, off: torch.nn.functional.embedding(off.long(), on),
        lambda on, off: torch.nn.functional.scaled_dot_product_attention(on, on, off),
        lambda on, off: torch_npu.npu_rms_norm(on, off[0]),
    ],
)
def test_mixing_host_and_device_tensors_raises(mix):
    off = torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="same device"):
        mix(off.npu(), off)
    assert off.tolist() == [[1, 1], [1, 1]]


def test_what_may_stay_on_the_host():
    x = torch.tensor([1.0, 2.0], device="npu")
    assert (torch.tensor(2.0) * x).tolist() == [2, 4] and x[torch.tensor([1])].tolist() == [2]
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()


def test_a_refusal_raises_writes_nothing_and_stays_in_the_report(found):
    x = torch.ones(2, dtype=torch.bfloat16).npu()
    with aclnn.use_platform("310P3"), pytest.raises(aclnn.AclnnError, match="bfloat16") as caught:
        x.add_(1)
    assert caught.value.status == 161002 and x.tolist() == [1, 1]
    (finding,) = found("refused")
    assert finding.platform == "ascend310p" and finding.source.startswith(__file__)


def test_checkpoints_keep_devices_and_shared_memory():
    x = torch.arange(6.0, device="npu")
    torch.save({"whole": x, "part": x[2:], "half": x.half()}, file := io.BytesIO())
    on_device = torch.load(io.BytesIO(file.getvalue()))
    on_host = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    for state, device in ((on_device, "npu"), (on_host, "cpu"), (copy.deepcopy(on_device), "npu")):
        assert {each.device.type for each in state.values()} == {device}
        assert state["half"].dtype is torch.float16 and state["half"].tolist() == x.tolist()
        state["part"].zero_()
        assert state["whole"].tolist() == [0, 1, 0, 0, 0, 0]
    torch.save(on_host, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), map_location="npu:0")["whole"].is_npu
    assert pickle.loads(pickle.dumps(x)).equal(x)


def test_the_device_has_random_numbers_of_its_own():
    def draw():
        return torch.nn.functional.dropout(torch.randn(64, device="npu")).tolist()

    host_state, state = torch.get_rng_state(), torch.npu.get_rng_state()
    first = draw()
    assert first != draw() and torch.get_rng_state().equal(host_state)
    torch.npu.set_rng_state(state)
    assert draw() == first
    torch.manual_seed(0)
    assert draw() == first
    own = torch.Generator("npu").manual_seed(3)
    drawn = torch.rand(4, device="npu", generator=own)
    assert drawn.equal(torch.rand(4, device="npu", generator=own.manual_seed(3)))
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(4, device="npu", generator=torch.Generator())


def test_streams_and_events():
    side = torch.npu.Stream()
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    start.record()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert torch.npu.current_stream() == side
        torch.ones(2, device="npu").record_stream(side)
    end.record()
    side.synchronize()
    torch.npu.synchronize()
    assert torch.npu.current_stream() == torch.npu.default_stream() != side
    assert start.elapsed_time(end) >= 0


def test_memory_figures_follow_the_tensors():
    before = torch.npu.memory_allocated()
    torch.npu.reset_peak_memory_stats()
    view = torch.empty(1000, device="npu")[:1]
    assert torch.npu.memory_allocated() == before + 4096
    del view
    assert torch.npu.memory_allocated() == before
    assert torch.npu.max_memory_allocated() == before + 4096


def test_several_devices(monkeypatch):
    with pytest.raises(RuntimeError, match="ASCEND_RT_VISIBLE_DEVICES"):
        torch.ones(1).npu(1)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "0,1")
    with torch.npu.device(1):
        x = torch.ones(1).npu()
        assert {x.device.index, x.cpu().to("npu").device.index} == {1}
        assert torch.ones(1, device="npu").device.index == 1
    with pytest.raises(RuntimeError, match="npu:1 and npu:0"):
        x + x.to("npu:0")
    weight = x.clone().requires_grad_()
    (weight.to("npu:0") * 3).sum().backward()
    assert weight.grad.device == x.device and weight.grad.item() == 3


def test_another_thread_is_judged_too(found):
    thread = threading.Thread(target=torch.nn.functional.gelu, args=[torch.ones(2).npu()])
    thread.start()
    thread.join()
    assert [each.aclnn_op for each in found("differs")] == ["aclnnGelu"]


def test_one_chip_for_each_process():
    assert aclnn.simulate_npu("910B4") is aclnn.simulate_npu("ascend910b")
    with pytest.raises(aclnn.AclnnError, match="use_platform"):
        aclnn.simulate_npu("310p")
    with aclnn.use_platform("310p"):
        assert "310P" in torch.npu.get_device_name() and not torch.npu.is_bf16_supported()
    with aclnn.use_platform("native"):
        assert "910B" in torch.npu.get_device_name() and torch.npu.is_bf16_supported()
