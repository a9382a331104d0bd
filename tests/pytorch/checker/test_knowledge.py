"""What the checker knows beyond the plain routes: whole ops, lists, rare dtypes and limits."""

import inspect

import pytest

import aclnn
from tests.pytorch.checker.test_verdicts import ATTEND, CHIPS, OLD, tensor, verdicts

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
X, HEADS, VOLUME = tensor(4, 8), tensor(2, 4, 16, 8), tensor(1, 2, 4, 4, 4)
WIDE, DOUBLE, INT, LONG, MASK = (
    tensor(4, 8, dtype=each) for each in ("float32", "float64", "int32", "int64", "bool")
)


def gravest(function, *args, chip="910b", backward=False):
    report = aclnn.check(function, args, chip, backward)
    assert report.error is None
    return report.findings[0]


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (lambda x: x.repeat_interleave(2, 1), [X], "ok RepeatInterleaveIntWithDim"),
        (lambda x: x.repeat_interleave(2, 1), [DOUBLE], "refused RepeatInterleaveIntWithDim"),
        (lambda x: x.repeat_interleave(2), [DOUBLE], "refused RepeatInterleaveInt"),
        (F.l1_loss, [X, X], "ok L1Loss"),
        (F.l1_loss, [DOUBLE, DOUBLE], "refused L1Loss"),
        (lambda x: F.kl_div(x, x, reduction="sum"), [DOUBLE], "refused KlDiv"),
        (F.binary_cross_entropy_with_logits, [X, X], "ok BinaryCrossEntropyWithLogits"),
        (lambda x: F.one_hot(x, 5), [LONG], "ok OneHot"),
        (torch.isfinite, [X], "ok IsFinite"),
        (torch.isclose, [X, X], "ok IsClose"),
        (torch.cdist, [WIDE, WIDE], "ok Cdist"),
        (torch.inverse, [tensor(4, 4, dtype="float32")], "ok Inverse"),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_composite_op_that_torch_npu_takes_whole_is_one_call(mode, function, args, expected):
    assert verdicts(mode()(lambda *given: function(*given)), *args) == [expected]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: F.l1_loss(x, x.detach()), "aclnnL1LossBackward"),
        (lambda x: F.kl_div(x, x.detach(), reduction="sum"), "aclnnKlDivBackward"),
        (lambda x: x.repeat_interleave(2, 1), "aclnnReduceSum"),
        (
            lambda x: F.binary_cross_entropy_with_logits(x, x.detach()),
            "aclnnBinaryCrossEntropyWithLogitsBackward",
        ),
    ],
)
def test_a_whole_op_has_torch_npus_gradient(function, expected):
    findings = aclnn.check(function, [X], "910b", backward=True).findings
    called = {each.aclnn_op for each in findings if each.direction == "backward"}
    assert called - {"aclnnInplaceCopy"} == {expected}


def test_whole_ops_keep_pytorchs_values_and_gradients():
    x, target = torch.randn(4, 8, requires_grad=True), torch.rand(4, 8)

    def step():
        losses = F.l1_loss(x, target) + F.binary_cross_entropy_with_logits(x, target)
        loss = losses + F.max_pool1d(x.repeat_interleave(2, 1), 3).sum()
        return loss, torch.autograd.grad(loss, x)

    with aclnn.enforce_platform("910b") as report:
        result = step()
    assert report.ok
    torch.testing.assert_close(result, step(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("layer", "dtype", "expected"),
    [
        (nn.LSTM, "float16", {"ok LSTM", "ok LstmBackward"}),
        (nn.GRU, "float32", {"ok GRU", "ok GRUBackward"}),
        (nn.LSTM, "float64", {"refused LSTM"}),
        (nn.GRU, "bfloat16", {"doubtful aten.gru.input"}),
        (nn.LSTMCell, "float16", {"doubtful aten.lstm_cell.default"}),
        (nn.RNN, "float16", {"ok Tanh", "ok TanhBackward"}),
    ],
)
def test_recurrent_layers(layer, dtype, expected):
    model = layer(8, 4, dtype=getattr(torch, dtype))
    found = verdicts(model, tensor(4, 8, dtype=dtype), backward=True)
    assert expected <= set(found)
    assert not [each for each in found if each.startswith("unknown")]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_packed_sequences_are_traced_with_eager_modes_shapes(kind):
    layer, seen = kind(8, 4, bidirectional=True), []

    def model(x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [3, 1], True)
        padded, lengths = nn.utils.rnn.pad_packed_sequence(layer(packed)[0], True, total_length=5)
        seen.append((padded.shape, lengths.tolist()))
        return padded

    model(x := torch.ones(2, 3, 8, requires_grad=True))
    found = verdicts(model, x, backward=True)
    assert seen == [((2, 5, 8), [3, 1])] * 2
    assert "host aten._pad_packed_sequence.default" in found
    assert not [each for each in found if each.startswith(("unknown", "refused"))]


@pytest.mark.parametrize(
    ("chip", "function", "dtype", "expected"),
    [
        ("910b", torch.Tensor.clone, "uint16", "ok InplaceCopy"),
        ("910b", torch.triu, "uint32", "ok Triu"),
        ("910b", torch.Tensor.float, "uint64", "ok InplaceCopy"),
        ("910b", lambda x: x + x, "uint32", "refused Add"),
        ("910b", lambda x: x**x, "uint32", "refused PowTensorTensor"),  # only its output may be
        ("910b", torch.Tensor.half, "float8_e4m3fn", "refused Cast"),
        ("950", torch.Tensor.half, "float8_e4m3fn", "doubtful Cast"),
        ("950", torch.neg, "float8_e5m2", "refused Neg"),
    ],
)
def test_unsigned_and_8_bit_float_dtypes(chip, function, dtype, expected):
    assert verdicts(function, tensor(4, 8, dtype=dtype), chip=chip) == [expected]


def stepped(optimiser, chip, **options):
    """The findings of two steps, since the first also makes the state."""
    parameters = [nn.Parameter(torch.ones(4, 8)), nn.Parameter(torch.ones(8, 8))]
    for each in parameters:
        each.grad = torch.ones_like(each)
    stepper = optimiser(parameters, **options)
    with aclnn.enforce_platform(chip) as report:
        stepper.step()
        stepper.step()
    return {f"{each.verdict} {each.aclnn_op or each.aten_op}" for each in report.findings}


OPTIMISERS = [
    each
    for each in vars(torch.optim).values()
    if isinstance(each, type) and "foreach" in inspect.signature(each).parameters
]


@pytest.mark.parametrize("chip", ["910b", "310p"])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_an_optimisers_lists_are_fused_only_on_the_newer_chips(optimiser, chip):
    found = stepped(optimiser, chip, foreach=True)
    assert not [each for each in found if each.startswith(("unknown", "host"))]
    assert any("aclnnForeach" in each for each in found) == (chip == "910b")


def test_fused_optimisers():
    assert "ok aclnnApplyAdamWV2" in stepped(torch.optim.AdamW, "910b", fused=True)
    assert "ok aclnnFusedSgd" in stepped(torch.optim.SGD, "910b", fused=True, momentum=0.9)
    with pytest.raises(aclnn.AclnnError, match="momentum above 0"):
        stepped(torch.optim.SGD, "910b", fused=True)
    assert "host aten._fused_adam_.default" in stepped(torch.optim.Adam, "910b", fused=True)
    with pytest.raises(aclnn.AclnnError, match=r"aclnnApplyAdamWV2.*lacks the operator"):
        stepped(torch.optim.AdamW, "310p", fused=True)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "Adagrad"])
def test_a_fused_step_is_traced_to_its_end(kind):
    layer, options = nn.Linear(8, 8), {"momentum": 0.9} if kind == "SGD" else {}
    optimiser = getattr(torch.optim, kind)(layer.parameters(), fused=True, **options)

    def step(x):
        layer(x).sum().backward()
        optimiser.step()

    report = aclnn.check(step, WIDE, "910b", backward=True)
    assert report.ok and any("_fused_" in each.aten_op for each in report.findings)


def test_fused_adamw_ignores_a_grad_scaler():
    weight = nn.Parameter(torch.ones(4))
    optimiser, scaler = torch.optim.AdamW([weight], fused=True), torch.amp.GradScaler("cpu")
    with aclnn.enforce_platform("910b") as report:
        scaler.scale(weight.sum()).backward()
        scaler.step(optimiser)
        scaler.update()
    assert report.ok and report.findings[0].verdict == "differs"
    assert "`found_inf`" in report.findings[0].reason


def test_a_list_that_is_not_fused_is_judged_tensor_by_tensor():
    assert "refused Tanh" in verdicts(lambda *given: torch._foreach_tanh(given), X, DOUBLE)
    assert verdicts(lambda *given: torch._foreach_neg(given), DOUBLE, DOUBLE) == [
        "doubtful ForeachNeg",
        "ok Neg",
    ]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.lerp(x, x), "ok Lerp"),
        (lambda x: x.lerp(x, 0.5), "doubtful Lerps"),
        (lambda x: x + 1, "ok Adds"),
        (lambda x: x.add_(1), "doubtful InplaceAdds"),
    ],
)
def test_a_variant_has_its_own_product_table(function, expected):
    assert verdicts(function, X, chip="310p") == [expected]


def test_the_gradients_that_pytorch_writes_in_other_ops_are_known():
    found = verdicts(lambda x, mask: x.masked_scatter(mask, x), X, MASK, backward=True)
    assert "ok MaskedSelect" in found and not [each for each in found if "unknown" in each]


def reduced(how):
    return lambda x, index: x.scatter_reduce(0, index, x, how)


def resized(factor, **options):
    return lambda x: F.interpolate(x, scale_factor=factor, **options)


@pytest.mark.parametrize(
    ("chip", "function", "args", "verdict", "words"),
    [
        ("910b", lambda x: x.topk(2, sorted=False), [X], "doubtful", "`sorted`"),
        ("910b", torch.sort, [DOUBLE], "refused", "float64"),
        ("910", torch.sort, [WIDE], "differs", "as float16"),
        ("910b", torch.sort, [tensor(200_000_000, dtype="int64")], "doubtful", "time out"),
        ("910b", torch.median, [DOUBLE], "refused", "float64"),
        ("910b", torch.median, [tensor(4, 1, dtype="bfloat16")], "refused", "last axis"),
        ("910b", lambda x: x.max(0), [INT], "refused", "int32"),
        ("950", lambda x: x.max(0), [INT], "ok", "int32"),
        ("310p", lambda x: x.max(0), [LONG], "doubtful", "as float32"),
        ("910b", lambda x: x.cummin(0), [INT], "doubtful", "2^24"),
        ("910b", reduced("sum"), [WIDE, LONG], "ok", "float32"),
        ("910b", reduced("amax"), [WIDE, LONG], "host", "CPU"),
        ("950", reduced("sum"), [WIDE, LONG], "host", "CPU"),
        ("910b", lambda x: x.multinomial(1), [tensor(2**24 + 1)], "refused", "2^24"),
        ("910b", lambda x: x.multinomial(1), [tensor(2**24)], "ok", "float16"),
        ("910b", lambda x: x.repeat_interleave(2**17, 0), [X], "doubtful", "2^22"),
        ("910b", lambda x, i: F.embedding_bag(i, x, sparse=True), [X, LONG], "refused", "sparse"),
        ("910b", resized(51, mode="trilinear"), [VOLUME], "refused", "at most 50"),
        ("910b", resized(50, mode="trilinear"), [VOLUME], "ok", "float16"),
        ("310p", resized(2), [HEADS.float()], "refused", "float32"),
        ("310p", resized(2, mode="bilinear", antialias=True), [HEADS.float()], "host", "CPU"),
        ("910", lambda x: F.grid_sample(x, x[..., :2], "bicubic", align_corners=True), [HEADS],
            "refused", "bicubic"),
        ("910b", lambda x: F.conv3d(x, x, stride=64), [VOLUME], "refused", "63"),
        ("910b", lambda x: F.max_pool2d(x, 2, return_indices=True), [HEADS], "differs", "mask"),
        ("910b", lambda x: F.max_pool3d(x, 2, dilation=2), [VOLUME], "refused", "dilation"),
        ("910b", lambda x: x + (2**24 + 1), [LONG], "doubtful", "2^24"),
        ("910b", lambda x: x // x, [X], "differs", "wrong integer"),
        ("910b", torch.dot, [LONG[0], LONG[0]], "refused", "int64"),
        ("910b", lambda x: x.var(correction=0.5), [X], "host", "fractional"),
    ],
)  # fmt: skip
def test_limits_that_no_dtype_list_shows(chip, function, args, verdict, words):
    finding = gravest(function, *args, chip=chip)
    assert finding.verdict == verdict and words in finding.reason


@pytest.mark.parametrize(
    ("chip", "function", "args", "release"),
    [
        ("910b", ATTEND, [HEADS] * 3 + [tensor(2, 1, 1, 16, dtype="bool")], "26.1.0"),
        ("910b", ATTEND, [HEADS] * 3 + [tensor(1, 16, 16, dtype="bool")], "26.1.0"),
        ("310p", torch.Tensor.bfloat16, [X], "7.3.0"),
        ("910b", torch.logit, [X], "7.1.0"),
        ("950", F.gelu, [X], "26.0.0"),
    ],
)
def test_a_rule_that_depends_on_the_release_names_it(chip, function, args, release):
    finding = gravest(function, *args, chip=chip)
    assert release in finding.reason
    assert finding.verdict != "ok" or function is not ATTEND


@pytest.mark.parametrize("shape", [(16, 16), (1, 1, 16, 16), (2, 1, 16, 16), (2, 4, 16, 16)])
def test_a_full_mask_suits_every_release(shape):
    assert gravest(ATTEND, HEADS, HEADS, HEADS, tensor(*shape, dtype="bool")).verdict == "ok"


def test_the_support_list_alone_raises_no_doubt_on_950():
    assert verdicts(F.embedding, LONG, X, chip="950") == ["ok Embedding"]


def test_bfloat16_training_raises_no_doubt_where_cann_takes_it():
    model = nn.Sequential(
        *(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16), nn.BatchNorm1d(5)),
        *(nn.Conv1d(5, 5, 1), nn.Hardswish(), nn.Linear(8, 9), nn.Flatten(0, 1)),
    ).bfloat16()
    tokens, optimiser = torch.randint(9, (2, 5)), torch.optim.AdamW(model.parameters())
    with aclnn.enforce_platform("910b") as report:
        F.cross_entropy(model(tokens), tokens.flatten()).backward()
        for foreach in (False, True):
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
        optimiser.step()
    assert [each for each in report.findings if each.verdict != "ok"] == []


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "kind", ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "ConvTranspose3d"]
)
def test_no_convolution_is_plainly_ok_on_the_older_chips(kind, chip):
    layer = getattr(nn, kind)(2, 2, 3).half()
    verdict = gravest(layer, tensor(1, 2, *[4] * int(kind[-2])), chip=chip).verdict
    if (kind, chip) == ("Conv3d", "ascend310p"):
        assert verdict == "doubtful"
    assert verdict != "ok" if chip in OLD else verdict in ("ok", "doubtful")


def test_bfloat16_does_not_hide_the_doubt_about_a_convolution():
    assert verdicts(F.conv2d, *[HEADS.bfloat16()] * 2, chip="310b") == ["doubtful Convolution"]


@pytest.mark.parametrize("pool", [nn.MaxPool3d(2), nn.AdaptiveMaxPool3d(2)])
def test_a_pools_gradient_reads_the_chips_own_indices(pool):
    assert gravest(pool, VOLUME, backward=True).verdict == "ok"


def assign(x, index, values):
    x[index] = values


@pytest.mark.parametrize("size", [4, 1024])
@pytest.mark.parametrize(
    ("function", "dtypes"),
    [
        (assign, "float16 bool float32"),
        (lambda x, i, y: assign(x, i[0], y), "float32 int64 float16"),
        (torch.mm, "float16 float32"),
        (torch.matmul, "float32 bfloat16"),
        (lambda x, w: F.linear(x, w, w[0]), "float32 float16"),
        (lambda x, y: x.add_(y), "int64 float32"),
        (lambda x, i, y: x.index_add(0, i[0], y), "float32 int64 float16"),
        (lambda x, i, y: x.index_copy(0, i[0], y), "float32 int64 float16"),
        (lambda x, mask: x.masked_fill(mask, -1e9), "float16 bool"),
        (lambda x: torch.full_like(x, 1e9), "float16"),
        (lambda x: x[0].expand_as(x).add_(x), "float16"),
        (
            lambda x, y: torch.grid_sampler(x[None, None], y[None, None, :, :2], 0, 0, True),
            "float16 float32",
        ),
        (lambda x: torch.linalg.inv(x + x), "float16"),
        (lambda x: torch.special.bessel_j0(x), "float16"),
    ],
)
def test_a_call_that_eager_pytorch_refuses_is_never_ok(function, dtypes, size):
    def arguments():
        made = [torch.ones(size, size, dtype=getattr(torch, each)) for each in dtypes.split()]
        return [*made[:2], made[2].flatten()] if function is assign else made

    with pytest.raises(RuntimeError):
        function(*arguments())
    assert not aclnn.check(function, arguments(), "910b").ok


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (lambda x, i: F.embedding(i, x), [0, 3], [4, -1]),
        (lambda x, i: x.index_select(1, i), [0, 7], [8, -1]),
        (lambda x, i: x.gather(0, i[None]), [0, 3], [4, -1]),
        (lambda x, i: x.index_fill(0, i, 1), [-4, 3], [4, -5]),
        (lambda x, i: x[:, i], [-8, 7], [8, -9]),
        (lambda x, i: assign(x, (torch.arange(4) == 1, i), 1), [-8, 7], [8, -9]),
        (lambda x, i: F.cross_entropy(x[:1], i), [-100, 7], [8, -1]),
        (lambda x, i: x.take(i), [-32, 31], [32]),
    ],
)
def test_an_index_that_is_known_to_be_out_of_range_is_refused(function, valid, invalid):
    for index in valid:
        function(*(args := (torch.ones(4, 8), torch.tensor([index]))))
        assert aclnn.check(function, args, "910b").ok
    for index in invalid:
        with pytest.raises((IndexError, RuntimeError)):
            function(*(args := (torch.ones(4, 8), torch.tensor([index]))))
        finding = gravest(function, *args)
        assert finding.verdict == "refused" and f"index {index} is out" in finding.reason


def test_trying_a_call_draws_none_of_the_users_random_numbers():
    state = torch.get_rng_state()
    assert aclnn.check(lambda x: x.multinomial(2) + x.uniform_().long()[:, :2], X, "910b").ok
    assert not aclnn.check(lambda x: x.multinomial(9), X, "910b").ok
    assert torch.equal(state, torch.get_rng_state())


def test_what_only_the_cpu_lacks_is_no_refusal():
    with pytest.raises(RuntimeError, match="not implemented"):
        F.avg_pool3d(torch.ones(1, 2, 4, 4, 4).half(), 2)
    assert aclnn.check(lambda x: F.avg_pool3d(x, 2), VOLUME, "910b").ok
