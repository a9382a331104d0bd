"""Whole programs give what they give on the CPU."""

import copy
import signal
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import aclnn


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.convolution = nn.Sequential(nn.Conv1d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm1d(8))
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.head = nn.Linear(8, 11)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.lstm(self.convolution(self.embedding(tokens).mT).mT)[0]
        return self.head(checkpoint(self.block, x, use_reentrant=False))


def train(model, tokens, optimizer):
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_a_training_loop(monkeypatch, found):
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)
    model, tokens = Mixed(), torch.randint(11, (3, 5))
    exact = copy.deepcopy(model).double()
    optimizers = [torch.optim.AdamW(each.parameters(), 0.01, eps=1e-3) for each in (model, exact)]
    assert model.npu().head.weight is model.embedding.weight
    losses = train(model, tokens.npu(), optimizers[0])
    assert losses == pytest.approx(train(exact, tokens, optimizers[1]), rel=1e-4)
    assert_close(model.cpu().state_dict(), exact.float().state_dict(), rtol=1e-3, atol=1e-4)
    assert not found("refused")


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers_on_packed_sequences(kind):
    def run(layer, x):
        out = layer(nn.utils.rnn.pack_padded_sequence(x, [4, 2]))[0].data
        grads = torch.autograd.grad(out.sin().sum(), list(layer.parameters()))
        return [each.cpu().float() for each in (out, *grads)]

    layer, x = kind(3, 5), torch.randn(4, 2, 3)
    assert_close(run(copy.deepcopy(layer).npu(), x.npu()), run(layer.double(), x.double()))
    with torch.autocast("npu", torch.bfloat16):
        assert kind(3, 5).npu()(x.npu().bfloat16())[0].dtype is torch.bfloat16


@pytest.mark.parametrize(
    "write", [torch.Tensor.neg_, lambda x: x[0].zero_(), lambda x: torch._foreach_neg_([x])]
)
def test_autograd_sees_a_write_to_what_it_saved(write):
    x = torch.ones(2).npu()
    y = x * torch.ones(2).npu().requires_grad_()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast_and_a_scaler():
    model, x = nn.Linear(4, 4).npu(), torch.randn(3, 4).npu()
    before = model.weight.detach().clone()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 1), torch.amp.GradScaler("npu", 2.0**17)
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast("npu"):
            y = model(x)
            assert (y.dtype, y.softmax(1).dtype) == (torch.float16, torch.float32)
            assert torch.mm(*[x[:, :3].cpu()] * 2).dtype is torch.float32
            loss = y.mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    # The first two scales overflow float16, and those steps are skipped.
    assert scaler.get_scale() == 2**15
    assert_close(before - model.weight, 6 * x.mean(0).expand(4, 4) / 4, rtol=0.01, atol=0.01)


@pytest.mark.aclnn_platform("310p")
def test_autocast_to_a_dtype_that_the_chip_lacks():
    square, x = torch.autocast("npu", torch.bfloat16)(lambda x: x @ x), torch.ones(2, 2).npu()
    assert aclnn.check(square, x).findings[0].verdict == "refused"
    with pytest.raises(aclnn.AclnnError, match="bfloat16"):
        square(x)


def test_a_refusal_in_the_backward_pass_has_the_forward_line(found):
    x = torch.ones(2, dtype=torch.bfloat16).npu().requires_grad_()
    y = x.sigmoid()
    with aclnn.use_platform("310p"), pytest.raises(aclnn.AclnnError, match="SigmoidBackward"):
        y.backward(y.detach())
    (finding,) = found("refused")
    path, _, line = finding.source.rpartition(":")
    with open(path) as file:
        assert finding.direction == "backward" and "x.sigmoid()" in file.readlines()[int(line) - 1]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_in_a_hook_reaches_the_caller(kind):
    def fail(*args):
        raise kind("from the hook")

    x = torch.ones(2, 2).npu().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each, fail):
        unpacked = x.sin()
    hooked, before, after = x * 2, x @ x, x.exp()
    hooked.register_hook(fail)
    before.grad_fn.register_prehook(fail)
    after.grad_fn.register_hook(fail)
    for y in (unpacked, hooked, before, after):
        with pytest.raises(kind, match="from the hook"):
            y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [[3, 3]] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="it sets a timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_is_raised_and_leaves_the_device_usable():
    x, weight = torch.ones(4).npu(), torch.ones(4).npu().requires_grad_()

    def gradient():
        y = (x + x).relu()
        y[1:].mul_(2)
        return torch.autograd.grad((y * weight).sum(), weight)[0].tolist()

    gradient()
    before, caught = signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    try:
        for turn in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-5 * (turn + 1))
                # Python drops an interrupt that arrives in a finaliser.
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    gradient()
                time.sleep(0)
            except KeyboardInterrupt:
                caught += 1
            assert gradient() == [2, 4, 4, 4]
    finally:
        signal.signal(signal.SIGALRM, before)
    assert caught > 50


@pytest.fixture
def llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    return transformers.LlamaForCausalLM(config)


def test_generate(llama, found):
    prompt = torch.tensor([[0, 0, 5, 6], [3, 4, 5, 7]])
    options = {"max_new_tokens": 4, "pad_token_id": 0}
    expected = llama.eval().generate(prompt, attention_mask=prompt > 0, **options)
    llama, prompt = llama.npu(), prompt.npu()
    assert llama.generate(prompt, attention_mask=prompt > 0, **options).cpu().equal(expected)
    assert llama.generate(prompt[1:], do_sample=True, top_p=0.9, **options).is_npu
    assert not found("refused")


def test_trainer(llama, tmp_path):
    pytest.importorskip("accelerate")
    import transformers

    rows = [{"input_ids": each, "labels": each} for each in torch.randint(32, (4, 6))]

    def trained(model, resume=None, **options):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=3, save_steps=2, learning_rate=0.01, adam_epsilon=1e-3, **options
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train(resume)
        return model.lm_head.weight.detach()

    first, second = copy.deepcopy(llama), copy.deepcopy(llama)
    weight = trained(first)
    assert weight.is_npu and not weight.cpu().allclose(llama.lm_head.weight)
    assert_close(trained(second, str(tmp_path / "checkpoint-2")), weight)
    assert_close(weight.cpu(), trained(llama, use_cpu=True), rtol=1e-4, atol=1e-5)
