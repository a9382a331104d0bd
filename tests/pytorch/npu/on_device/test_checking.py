"""`aclnn.check` of code that uses the device."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn

import aclnn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(32))
        self.linear = nn.Linear(32, 32)

    def forward(self, x):
        assert x.is_npu
        x = torch_npu.npu_rms_norm(x, self.gain)[0] + torch.arange(32).npu()
        dtype = torch.bfloat16 if torch.npu.is_bf16_supported() else torch.float16
        with torch.autocast("npu", dtype):
            y = F.gelu(self.linear(x))
            y = F.scaled_dot_product_attention(*[y[None, None]] * 3).softmax(-1)
        return y * torch.tensor(2.0) + y.detach().cpu().double().exp().float().to(y.device)


def calls(findings):
    """Whether autograd copies a gradient into `.grad` depends on who else holds it."""
    findings = [each for each in findings if each.aten_op != "aten.copy_.default"]
    return {(x.verdict, x.aten_op, x.aclnn_op, x.direction, x.reason, x.source) for x in findings}


@pytest.mark.aclnn_platform("910b", "310p")
def test_a_check_finds_what_the_device_does(aclnn_platform, found):
    model, x = Block(), torch.ones(4, 32)
    checked = aclnn.check(model, x, "all", backward=True)
    assert checked.error is None and not found("ok") and model.gain.is_cpu
    y = model.npu()(x.npu())
    y.backward(torch.ones(y.shape).npu())
    own = [each for each in checked.findings if each.platform == aclnn_platform]
    assert calls(own) == calls(found("ok", "doubtful", "differs"))
    (product,) = (each for each in own if each.aclnn_op == "aclnnAddmm")
    assert ("bfloat16" in product.call) == (aclnn_platform == "ascend910b")


def test_a_check_goes_on_past_a_refused_op_of_torch_npu():
    def attend(q):
        return F.gelu(torch_npu.npu_fusion_attention(q, q, q, 2, "BNSD")[0])

    report = aclnn.check(attend, aclnn.TensorSpec((1, 2, 8, 16), "float16"), ["910b", "310p"])
    refused = [(each.platform, each.aclnn_op) for each in report.findings if each.blocks]
    assert refused == [("ascend310p", "aclnnFlashAttentionScore")]
    assert report.summary()["ascend310p"]["differs"] == 1


@pytest.mark.parametrize("backward", [False, True])
def test_a_tensor_that_was_left_on_the_host_is_not_ok(backward):
    report = aclnn.check(lambda x: x + torch.arange(4), torch.ones(4), "910b", backward)
    assert not report.ok and "same device" in report.error


def test_an_attribute_that_moving_the_model_leaves_behind_is_not_ok():
    class Masked(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.mask

    model = Masked(4, 4)
    model.mask = torch.ones(4)
    assert "same device" in aclnn.check(model, torch.ones(4), "910b").error


def test_a_training_step_with_a_scaler():
    model = nn.Sequential(nn.Embedding(8, 4), nn.LSTM(4, 4)).npu()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.npu.amp.GradScaler()

    def step(tokens):
        with torch.npu.amp.autocast():
            loss = model(tokens.npu())[0].sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    report = aclnn.check(step, torch.arange(3), "910b")
    assert report.error is None and not optimizer.state
    assert any(each.aten_op.startswith("aten._foreach_addcdiv") for each in report.findings)
    assert not any("float64" in each.reason for each in report.findings)
