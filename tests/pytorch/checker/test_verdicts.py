"""Each aten op reaches the operator that torch_npu calls, and gets that operator's verdict."""

import pytest

import aclnn
from aclnn.api.definition import REGISTRY
from aclnn.platform.ascend.torch_npu import chip_for, chip_names
from aclnn.platform.loading import built_in

torch = pytest.importorskip("torch")
F = torch.nn.functional
ATTEND = F.scaled_dot_product_attention
NHWC = torch.channels_last
CHIPS = chip_names()
OLD = ("ascend910", "ascend310p", "ascend310b")


def tensor(*shape, dtype="float16"):
    return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


def verdicts(function, *args, chip="910b", backward=False):
    report = aclnn.check(function, args, chip, backward)
    assert report.error is None
    return [
        f"{each.verdict} {(each.aclnn_op or each.aten_op).removeprefix('aclnn')}"
        for each in report.findings
    ]


X, MAP, HEADS = tensor(4, 8), tensor(1, 4, 8, 8), tensor(2, 4, 16, 8)
WIDE, BRAIN, LONG = (tensor(4, 8, dtype=each) for each in ("float32", "bfloat16", "int64"))


@pytest.mark.parametrize(
    ("chip", "function", "args", "expected"),
    [
        ("910b", lambda x: x * 2, [X], ["ok Muls"]),
        ("910b", lambda x: x * torch.tensor(2.0), [X], ["ok Muls"]),
        ("910b", lambda x: x * x.sum(), [X], ["ok ReduceSum", "ok Mul"]),
        ("910b", lambda x: x.add_(x), [X], ["ok InplaceAdd"]),
        ("910b", lambda x: 1 - x, [X], ["ok Rsubs"]),
        ("910b", lambda x: 2**x, [X], ["ok PowScalarTensor"]),
        ("910b", lambda x: torch.tensor(1) + x, [X], ["ok Add"]),
        ("910b", lambda x: torch.add(0.5, x, alpha=0.5), [LONG], ["ok Add"]),
        ("950", lambda x: torch.tensor(1) + x, [X], ["ok AddV3"]),
        ("950", lambda x: torch.tensor(1) + x, [LONG], ["refused AddV3"]),
        ("910b", lambda x: x < torch.tensor(1), [X], ["ok LtScalar"]),
        ("950", lambda x: x < torch.tensor(1), [X], ["ok LtTensor"]),
        ("910b", lambda x: x.div(2, rounding_mode="floor"), [X], ["ok DivMods"]),
        ("910b", lambda x: x.t().split(2)[0].unsqueeze(0), [X], []),
        ("910b", lambda x: x.t().reshape(-1), [X], ["ok InplaceCopy"]),
        ("910b", lambda x: torch.mm(x, x.t()), [X], ["ok Mm"]),
        ("910b", lambda x: x @ x.mT, [HEADS], ["ok Matmul"]),
        ("910b", F.linear, [HEADS, X], ["ok Matmul"]),
        ("910b", F.linear, [X, X, tensor(4)], ["ok Addmm"]),
        ("910b", lambda x: x @ x.mT, [tensor(*[2] * 7)], ["refused Matmul"]),
        ("910b", lambda x: x @ x.t(), [LONG], ["refused Matmul"]),
        ("910b", lambda x: x @ x.t(), [WIDE], ["ok Matmul"]),
        ("310p", lambda x: x @ x.t(), [WIDE], ["differs Matmul"]),
        ("910b", torch.exp, [tensor(2, dtype="int32")], ["refused Exp"]),
        ("910b", torch.exp, [tensor(2, dtype="complex64")], ["ok Exp"]),
        ("910b", torch.tanh, [tensor(2, dtype="complex64")], ["refused Tanh"]),
        ("910b", torch.tanh, [tensor(2, dtype="float64")], ["refused Tanh"]),
        ("950", torch.neg, [tensor(2, dtype="float8_e5m2")], ["refused Neg"]),
        ("910b", torch.lgamma, [X], ["host aten.lgamma.default"]),
        ("910b", lambda x: x.clamp(min=x), [X], ["ok ClampTensor"]),
        ("910b", lambda x: torch.fmax(x, x), [X], ["host aten.fmax.default"]),
        ("310p", torch.logit, [X], ["host aten.logit.default"]),
        ("910b", torch.logit, [X], ["ok Logit"]),
        ("910b", lambda x: x.long().ceil().neg(), [X], ["ok InplaceCopy", "ok Neg"]),
        ("910b", torch.ceil, [X], ["ok Ceil"]),
        ("910b", F.elu, [X.double()], ["doubtful Elu"]),  # the sources differ
        ("910b", F.mish, [X.double()], ["refused Mish"]),
        ("910b", F.prelu, [tensor(2, 3, 4), tensor(3)], ["ok Prelu"]),
        ("910b", lambda x: x % 2, [X], ["ok RemainderTensorScalar"]),
        ("910b", F.relu6, [X], ["ok Hardtanh"]),
        ("910b", lambda x: F.dropout(x), [X], ["ok DropoutGenMaskV2", "ok DropoutDoMask"]),
        ("950", lambda x: F.dropout(x, inplace=True), [X], ["ok DropoutV3"]),
        ("910b", lambda x: F.dropout(x, training=False), [X], []),
        ("910b", lambda x: F.max_pool2d(x, 2), [MAP], ["ok MaxPool2dWithMask"]),
        ("310p", lambda x: F.max_pool2d(x, 2), [MAP], ["refused MaxPool2dWithMask"]),
        ("910b", lambda x: F.max_pool2d(x, 2, dilation=2), [MAP], ["refused MaxPool2dWithMask"]),
        ("950", lambda x: F.max_pool2d(x, 2, dilation=2), [MAP], ["ok MaxPool2dWithIndices"]),
        ("910b", lambda x: F.adaptive_avg_pool2d(x, 1), [MAP], ["ok Mean"]),
        ("910b", lambda x: F.adaptive_avg_pool2d(x, 2), [MAP], ["ok AdaptiveAvgPool2d"]),
        ("910b", lambda x: F.avg_pool2d(x, 2), [MAP], ["ok AvgPool2d"]),
        ("910b", F.conv2d, [MAP, tensor(2, 4, 3, 3)], ["ok Convolution"]),
        ("910b", F.conv1d, [tensor(1, 4, 8), tensor(2, 4, 3)], ["ok Convolution"]),
        ("910b", F.conv_transpose2d, [MAP, tensor(4, 2, 3, 3)], ["ok Convolution"]),
        ("910b", F.conv2d, [tensor(1, 1, 3, 3, dtype="float32")] * 2, ["differs Convolution"]),
        ("910b", lambda x: F.conv2d(x, x, padding=256), [MAP], ["refused Convolution"]),
        # The older graph operator runs there, so the ACLNN operator's limit proves nothing.
        ("310p", lambda x: F.conv2d(x, x, padding=256), [MAP], ["doubtful Convolution"]),
        ("310p", F.conv2d, [tensor(1, 1, 3, 3, dtype="bfloat16")] * 2, ["refused Convolution"]),
        ("910b", lambda x: torch.stack([x, x]), [tensor(*[1] * 8)], ["refused Stack"]),
        ("910b", lambda x: torch.stack([x, x]), [tensor()], ["ok Stack"]),
        ("910b", lambda x, m: x[m], [X, tensor(4, dtype="bool")], ["ok NonzeroV2", "ok Index"]),
        ("910b", lambda x: x.to(memory_format=NHWC), [MAP], ["refused aten._to_copy.default"]),
        ("910b", lambda x: torch.mm(x, x.t()), [BRAIN], ["ok Mm"]),  # the support list omits it
        ("910b", lambda x: x.cumsum(0), [tensor(2, dtype="bool")], ["doubtful Cumsum"]),
        ("310b", torch.relu, [X], ["doubtful Relu"]),
        ("310p", torch.tril, [X], ["doubtful Tril"]),
        ("910b", lambda x: x.double().tanh(), [X], ["differs InplaceCopy", "ok Tanh"]),
        ("910b", lambda x: x.to("cpu", float).tanh(), [X], ["refused Tanh", "ok InplaceCopy"]),
    ],
)  # fmt: skip
def test_routes_and_verdicts(chip, function, args, expected):
    assert verdicts(function, *args, chip=chip) == expected


@pytest.mark.parametrize("chip", CHIPS)
def test_a_hidden_copy_past_rank_8_is_refused_at_its_line(chip):
    def patches(x):
        x = x.permute(0, 1, 4, 7, 5, 8, 3, 2, 6, 9)
        return x.reshape(4, -1)

    (finding,) = aclnn.check(patches, [tensor(*[2] * 10)], chip).findings
    assert (finding.verdict, finding.aclnn_op) == ("refused", "aclnnInplaceCopy")
    assert finding.source == f"{__file__}:{patches.__code__.co_firstlineno + 2}"
    assert "rank at most 8" in finding.reason and "view" in finding.fix


@pytest.mark.parametrize("chip", CHIPS)
def test_bfloat16_is_refused_on_the_older_chips(chip):
    for function in (torch.Tensor.float, torch.triu, F.silu):
        report = aclnn.check(function, [BRAIN], chip)
        assert report.ok == (chip not in OLD)
        assert all("on the host" in each.fix for each in report.findings if each.blocks)


@pytest.mark.parametrize("chip", CHIPS)
def test_gelu_silently_takes_the_tanh_form_before_950(chip):
    exact, tanh = (
        verdicts(torch.nn.GELU(form), X, chip=chip, backward=True) for form in ("none", "tanh")
    )
    expected = [] if chip == "ascend950" else ["differs Gelu", "differs GeluBackward"]
    assert [each for each in exact if "differs" in each] == expected
    assert not [each for each in tanh if "differs" in each]


def test_the_encoder_layers_fast_path_runs_on_the_host():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).half()
    x = tensor(2, 4, 8)
    assert verdicts(layer.eval(), x) == ["host aten._transformer_encoder_layer_fwd.default"]
    assert "ok FlashAttentionScore" in verdicts(layer.train(), x)


@pytest.mark.parametrize(
    ("chip", "heads", "mask", "expected"),
    [
        ("910b", HEADS, None, "ok FlashAttentionScore"),
        ("910b", HEADS, "bool", "ok FlashAttentionScore"),
        ("950", HEADS, None, "doubtful FlashAttentionScoreV4"),
        ("310b", HEADS, None, "doubtful FlashAttentionScore"),
        ("910b", tensor(2049, 1, 16, 8), None, "doubtful FlashAttentionScore"),
        ("310p", HEADS, "bool", "ok Softmax"),
        ("910b", HEADS, "float16", "ok Softmax"),
        ("910b", tensor(4, 16, 8), None, "ok Softmax"),
        ("910b", tensor(1, 1, 16, 520), None, "ok Softmax"),
        ("910b", tensor(1, 1, 16, 6, dtype="float32"), None, "ok Softmax"),
        ("910b", HEADS, "float32", "refused aten.scaled_dot_product_attention.default"),
    ],
)
def test_attention_is_routed_as_torch_npu_does(chip, heads, mask, expected):
    found = verdicts(ATTEND, heads, heads, heads, mask and tensor(16, 16, dtype=mask), chip=chip)
    assert expected in found
    assert any("Flash" in each for each in found) == ("Flash" in expected)


def test_whole_ops_have_their_own_gradients():
    assert verdicts(lambda q: ATTEND(q, q, q, is_causal=True), HEADS, backward=True)[:5] == [
        *("ok InplaceOne", "ok Triu", "ok FlashAttentionScore", "ok FlashAttentionScoreGrad"),
        "ok Add",
    ]
    for frozen, count in ((False, 2), (True, 1)):
        weight = tensor(8, 3).requires_grad_(not frozen)
        report = aclnn.check(torch.matmul, (tensor(2, 4, 8).requires_grad_(), weight), "910b", True)
        products = [each for each in report.findings if each.aclnn_op != "aclnnInplaceCopy"]
        assert [(each.aclnn_op, each.direction, each.count) for each in products] == [
            ("aclnnMatmul", "forward", 1),
            ("aclnnMatmul", "backward", count),
        ]


def test_inference_mode_changes_no_route():
    def model(x):
        return F.dropout(ATTEND(x, x, x) @ x.mT.contiguous()).softmax(-1)

    assert verdicts(torch.inference_mode()(model), HEADS) == verdicts(model, HEADS)


@pytest.mark.parametrize("name", CHIPS)
def test_the_data_names_real_ops_arguments_and_dtypes(name):
    chip = chip_for(built_in(name))
    for row in chip.rows.values():
        assert (
            row.operator in REGISTRY if row.operator else row.dtypes or row.parameters or row.tested
        )
        listed = (dtype for each in row.parameters for dtype in each.dtypes)
        for dtype in (*row.dtypes, *row.tested, *row.index, *listed):
            assert isinstance(getattr(torch, dtype), torch.dtype)
    for key, steps in chip.routes.items():
        op = key.partition(".")[0]
        # Some ops only work in place, and a whole op's gradient has that op's arguments.
        names = op, f"{op}_", op.removesuffix("_backward")
        packets = [getattr(torch.ops.aten, each) for each in names if hasattr(torch.ops.aten, each)]
        declared = {
            each.name
            for packet in packets
            for overload in packet.overloads()
            for each in getattr(packet, overload)._schema.arguments
        }
        for step in steps:
            assert step.row in chip.rows
            assert {*step.arguments, *step.keywords.values()} <= {*declared, "result", "_"}, key
    assert {row for pair in chip.binary.values() for row in pair} <= set(chip.rows)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_work_after_cpu_is_on_the_host_until_it_returns(mode):
    def detour(x):
        return (x.cpu().double().tanh() * 2).to(x.device, x.dtype).neg()

    on_host = ["host aten._to_copy.default", "host aten.tanh.default", "host aten.mul.Tensor"]
    assert verdicts(mode()(detour), X) == [*on_host, "ok Neg"]
    assert aclnn.check(detour, [X], "910b", backward=True).ok
    for back in (lambda y, x: y.type_as(x), lambda y, x: y.to(x), lambda y, x: y + x):
        found = verdicts(mode()(lambda x, back=back: back(x.cpu(), x).tanh()), X.double())
        assert "refused Tanh" in found
    assert verdicts(mode()(lambda x: (x.cpu(), x.tanh())), X.double()) == ["refused Tanh"]
