"""torch_npu's own ops, against their formulas in float64."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

import aclnn


def npu(*tensors):
    return [each.npu() for each in tensors]


def assert_near(got, wanted):
    assert got.is_npu
    tolerance = 1e-4 if got.dtype is torch.float32 else 1e-2
    assert_close(got.cpu().double(), wanted.double(), rtol=tolerance, atol=tolerance)


def attention(q, k, v, scale=1.0, **options):
    q, k, v = (each.double() for each in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True, **options)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def causal(size):
    return torch.ones(size, size, dtype=torch.bool).triu(1).npu()


HEADS = (1, 2, 8, 16)
# The op, its formula, and the shapes of the inputs.
DIFFERENTIABLE = {
    "rms_norm": (
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma)[0],
        lambda x, gamma: F.rms_norm(x, (16,), gamma, 1e-6),
        [(3, 16), (16,)],
    ),
    "add_layer_norm": (
        lambda *inputs: torch_npu.npu_add_layer_norm(*inputs)[0],
        lambda x, y, gamma, beta: F.layer_norm(x + y, (16,), gamma, beta),
        [(3, 16), (3, 16), (16,), (16,)],
    ),
    "swiglu": (torch_npu.npu_swiglu, lambda x: F.silu(x[:, :16]) * x[:, 16:], [(3, 32)]),
    "geglu": (
        lambda x: torch_npu.npu_geglu(x)[0],
        lambda x: x[:, :16] * F.gelu(x[:, 16:], approximate="tanh"),
        [(3, 32)],
    ),
    "rotary_mul": (torch_npu.npu_rotary_mul, rotated, [HEADS, (1, 1, 8, 16), (1, 1, 8, 16)]),
    "fusion_attention": (
        lambda *inputs: torch_npu.npu_fusion_attention(*inputs, 2, "BNSD")[0],
        attention,
        [HEADS] * 3,
    ),
    "causal_attention": (
        lambda *inputs: torch_npu.npu_fusion_attention(
            *inputs, 2, "BNSD", atten_mask=causal(2048), scale=0.25, sparse_mode=2
        )[0],
        lambda *inputs: attention(*inputs, scale=0.25, is_causal=True),
        [HEADS] * 3,
    ),
    "cross_entropy_loss": (
        lambda x: torch_npu.npu_cross_entropy_loss(x, torch.tensor([1, -100, 0]).npu())[0],
        lambda x: F.cross_entropy(x, torch.tensor([1, -100, 0]))[None],
        [(3, 16)],
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_results_and_gradients(name, found):
    op, formula, shapes = DIFFERENTIABLE[name]
    exact = [torch.randn(each).double().requires_grad_() for each in shapes]
    inputs = [each.detach().float().npu().requires_grad_() for each in exact]
    result, wanted = op(*inputs), formula(*exact)
    cotangent = torch.randn(wanted.shape)
    result.backward(cotangent.npu())
    wanted.backward(cotangent.double())
    assert_near(result, wanted)
    for got, each in zip(inputs, exact):
        assert_near(got.grad, each.grad)
    ours = [each for each in found("ok", "doubtful") if each.aten_op.startswith("torch_npu.")]
    assert {each.direction for each in ours} == {"forward", "backward"}
    assert not found("refused", "unknown")


def test_a_gradient_that_torch_npu_lacks_is_computed_and_reported(found):
    x, y, gamma = torch.randn(3, 16), torch.randn(3, 16), torch.randn(16, requires_grad=True)
    out, _, total = torch_npu.npu_add_rms_norm(*npu(x, y, gamma))
    assert_near(total, x + y)
    out.sum().backward()
    assert_near(gamma.grad.npu(), F.rms_norm((x + y).double(), (16,), eps=1e-6).sum(0))
    assert ["no derivative" in each.reason for each in found("unknown")] == [True]


def test_attention_for_inference_has_torch_npus_defaults():
    q, k, v = (torch.randn(HEADS).half() / 2 for _ in range(3))
    merged = npu(*(each.transpose(1, 2).flatten(2) for each in (q, k, v)))
    out, _ = torch_npu.npu_fused_infer_attention_score(*merged, num_heads=2)
    assert_near(out, attention(q, k, v).transpose(1, 2).flatten(2))
    options = {"num_heads": 2, "input_layout": "BNSD"}
    out = torch_npu.npu_prompt_flash_attention(*npu(q, k, v), atten_mask=causal(8), **options)
    assert_near(out, attention(q, k, v, is_causal=True))
    out = torch_npu.npu_incre_flash_attention(
        *npu(q[:, :, :1], k, v), actual_seq_lengths=[5], scale_value=0.5, **options
    )
    assert_near(out, attention(q[:, :, :1], k[:, :, :5], v[:, :, :5], 0.5))


def test_writes_in_place():
    q, k, cos, sin = (torch.randn(1, 3, heads, 64) for heads in (2, 1, 1, 1))
    on_device = npu(q, k, cos, sin)
    torch_npu.npu_apply_rotary_pos_emb(*on_device)
    assert_near(on_device[0], rotated(q.double(), cos, sin))
    assert_near(on_device[1], rotated(k.double(), cos, sin))

    data = torch.zeros(2, 4, 2).npu()
    torch_npu.scatter_update_(data, *npu(torch.tensor([1, 3]), torch.ones(2, 1, 2)), -2)
    assert data[..., 0].tolist() == [[0, 1, 0, 0], [0, 0, 0, 1]]

    new, slots = torch.randn(2, 1, 16).half().npu(), torch.tensor([17, -1]).int().npu()
    keys, values = torch.zeros(2, 2, 16, 1, 16).half().npu()
    torch_npu.npu_scatter_pa_kv_cache(new, -new, keys, values, slots, cache_mode="Norm")
    torch_npu._npu_reshape_and_cache(new, -new, keys, values, slots - 1)
    assert keys[1, :2].equal(new[[0, 0]]) and values.equal(-keys) and not keys[0].any()


def test_adam_w():
    param, m, v, grad = torch.rand(4, 8)
    state = npu(param, m, v)
    torch_npu.npu_apply_adam_w(0.7, 0.99, 0.1, 0.01, 0.9, 0.999, 1e-8, grad.npu(), out=state)
    m, v = 0.9 * m.double() + 0.1 * grad, 0.999 * v.double() + 0.001 * grad**2
    update = m / (1 - 0.7 * 0.9) / ((v / (1 - 0.99 * 0.999)).sqrt() + 1e-8)
    for got, wanted in zip(state, (param * (1 - 0.1 * 0.01) - 0.1 * update, m, v)):
        assert_near(got, wanted)


def test_quantised_products():
    x, scale = torch.randn(2, 32).half(), torch.rand(16) / 8
    weight = torch.randint(-8, 8, (32, 16), dtype=torch.int8)
    packed = torch_npu.npu_convert_weight_to_int4pack(weight.int().npu())
    for codes in (weight.npu(), packed):
        out = torch_npu.npu_weight_quant_batchmatmul(x.npu(), codes, scale.half().npu())
        assert_near(out, x.double() @ (weight * scale.double()))
    codes, per_token = torch_npu.npu_dynamic_quant(x.npu())
    assert_near(per_token, x.double().abs().amax(1) / 127)
    out = torch_npu.npu_quant_matmul(
        codes, *npu(weight, scale), pertoken_scale=per_token, output_dtype=torch.float16
    )
    assert_near(out, codes.cpu().double() @ weight.double() * scale * per_token.cpu()[:, None])
    assert torch_npu.npu_quant_matmul(codes, *npu(weight, scale)).dtype is torch.int8
    values, quarter = npu(torch.tensor([[1.0, -50.0]]), torch.tensor([0.25]))
    assert torch_npu.npu_quantize(values, quarter, None, torch.qint8).tolist() == [[4, -128]]
    multiplied = torch_npu.npu_quantize(values, quarter, None, torch.qint8, -1, False)
    assert multiplied.tolist() == [[0, -12]]


def test_experts():
    x, weight = torch.randn(5, 16), torch.randn(2, 16, 8)
    gates, experts, _ = torch_npu.npu_moe_gating_top_k_softmax(x.npu(), k=2)
    wanted = x.double().softmax(1).topk(2)
    assert_near(gates, wanted.values)
    assert experts.tolist() == wanted.indices.tolist()
    (out,) = torch_npu.npu_grouped_matmul(
        npu(x), npu(weight), group_list=torch.tensor([2, 5]).npu(), split_item=2, group_type=0
    )
    assert_near(out, torch.cat([x[:2].double() @ weight[0].double(), x[2:] @ weight[1]]))


def test_the_chips_rules_hold():
    q = torch.ones(HEADS).npu()
    with pytest.raises(aclnn.AclnnError, match="float32"):
        torch_npu.npu_fused_infer_attention_score(q, q, q, num_heads=2, input_layout="BNSD")
    with aclnn.use_platform("310p"), pytest.raises(aclnn.AclnnError, match="ascend310p"):
        torch_npu.npu_fusion_attention(q, q, q, 2, "BNSD")


def test_what_is_not_simulated_is_named_and_is_not_ok(found):
    from torch_npu import npu_moe_init_routing

    q = torch.ones(HEADS).npu()
    with pytest.raises(aclnn.AclnnError, match="npu_moe_init_routing is not simulated"):
        npu_moe_init_routing(q)
    with pytest.raises(aclnn.AclnnError, match="keep_prob"):
        torch_npu.npu_fusion_attention(q, q, q, 2, "BNSD", keep_prob=0.5)
    assert len(found("unknown")) == 2
    with pytest.raises(aclnn.AclnnError, match=r"_fused_dropout.*no CPU kernel"):
        torch._fused_dropout(q, 0.5)
    with pytest.raises(AttributeError, match=r"torch_npu\.absent"):
        torch_npu.absent  # noqa: B018
