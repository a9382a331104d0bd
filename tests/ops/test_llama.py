"""The example that generates text, on tiny random models, against transformers."""

import json

import numpy as np
import pytest
import torch

import aclnn
from aclnn.kernels.cpu.target import modules_of
from tests import standin
from tests.support.programs import run

transformers = pytest.importorskip("transformers")

import tokenizers  # noqa: E402

from examples import llama  # noqa: E402

WORDS, PROMPT, NEW_TOKENS = 96, [5, 17, 3, 80, 41], 6
SIZES = {
    **{"vocab_size": WORDS, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": None},
}
LLAMA3_ROPE = {
    **{"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0},
    **{"high_freq_factor": 4.0, "original_max_position_embeddings": 64},
}
# Between them they have a tied output layer, scaled angles, biases, and norms of each head.
KINDS = {
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For each kind, its folder, and transformers' greedy tokens with their logits."""
    found = {}
    for kind, settings in KINDS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SIZES, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
        for name, each in model.named_parameters():
            each.copy_((torch.randn_like(each) / 6 + ("norm" in name)).bfloat16())
        tokens = list(PROMPT)
        for _ in range(NEW_TOKENS):
            logits = model(torch.tensor([tokens])).logits[0, len(PROMPT) - 1 :]
            tokens.append(int(logits[-1].argmax()))
        folder = tmp_path_factory.mktemp(kind)
        model.bfloat16().save_pretrained(folder, max_shard_size="100KB")
        words = tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0")
        tokenizer = tokenizers.Tokenizer(words)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer.save(str(folder / "tokenizer.json"))
        found[kind] = folder, tokens[len(PROMPT) :], logits.numpy()
    return found


def loaded(folder, *options, **named):
    return llama.Model(llama.Checkpoint(folder), len(PROMPT) + NEW_TOKENS - 1, *options, **named)


def error_along(model, tokens, expected):
    """Relative, over the logits at each place of transformers' own text."""
    logits = [model.forward(PROMPT, 0).copy()]
    logits += (model.forward([each], at).copy() for at, each in enumerate(tokens[:-1], len(PROMPT)))
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_float32_gives_the_logits_and_tokens_of_transformers(saved, kind):
    folder, tokens, logits = saved[kind]
    model = loaded(folder)
    assert error_along(model, tokens, logits) < 1e-5
    assert list(model.generate(PROMPT)) == tokens
    assert set(model.steps) == {len(PROMPT), 1}


def test_on_cuda(saved, cuda):
    folder, tokens, logits = saved["llama"]
    assert error_along(loaded(folder, device=cuda), tokens, logits) < 1e-5


def test_a_decode_step_on_cuda_is_one_graph_launch(saved, standin_cuda):
    model = loaded(saved["llama"][0], device=standin_cuda)
    standin.launches.clear()
    for position in range(2):
        model.forward([1], position)
    first, second = standin.graph_launches
    assert (first.nodes + second.nodes, second.updates) == (len(standin.launches), 0)


@pytest.mark.parametrize(("weights", "limit"), [("int8", 0.05), ("int4", 0.4)])
def test_quantised_weights_on_cuda(saved, weights, limit, cuda):
    folder, tokens, logits = saved["llama"]
    model = loaded(folder, weights, "bfloat16", cuda)
    assert error_along(model, tokens, logits) < limit
    assert model.verdict("ascend910b") == loaded(folder, weights, "bfloat16").verdict("ascend910b")


@pytest.mark.parametrize(("weights", "limit"), [("bfloat16", 1e-5), ("int8", 0.03), ("int4", 0.4)])
def test_narrow_weights_stay_narrow_and_near(saved, weights, limit):
    folder, tokens, logits = saved["llama"]
    model = loaded(folder, weights)
    assert error_along(model, tokens, logits) < limit
    gate_and_up, _, _ = model.layers[0][1][2]
    assert gate_and_up.nbytes == 64 * 256 * {"bfloat16": 16, **llama.BITS}[weights] // 8


def plan_at_model_size(weights, tokens, layers, device="cpu"):
    """For the shapes of SmolLM2-135M, without memory."""

    def spec(shape, dtype="float32", strides=None):
        return aclnn.TensorSpec(shape, dtype, strides, device)

    def matrix(depth, columns):
        if weights not in llama.BITS:
            return aclnn.pack(spec((depth, columns), weights)), None, None
        rows, dtype = (depth // 8, "int32") if weights == "int4" else (depth, "int8")
        codes = aclnn.pack(spec((rows, columns), dtype, (1, rows)))
        return codes, spec((depth // llama.GROUP, columns), "float16"), None

    matrices = matrix(576, 960), matrix(576, 576), matrix(576, 3072), matrix(1536, 576)
    layer = [spec(576), spec(576), None, None], matrices, [spec((1, 640, 3, 64))] * 2
    inputs = spec((tokens, 576)), spec(tokens, "int32"), spec(64)
    head = spec(576), matrix(576, 49152)
    _, executor = llama.transformer.get_workspace_size(
        *inputs, [layer] * layers, head, 1e-5, out=spec(49152)
    )
    return executor._prepared.outline


def test_thirty_layers_take_nine_launches_each():
    assert len(plan_at_model_size("float32", 128, 30).kernels) == 30 * 9 + 2


def test_thirty_layers_take_ten_launches_each_beside_cublas(cuda):
    assert len(plan_at_model_size("float32", 128, 30, cuda).kernels) == 30 * 10 + 2


@pytest.mark.parametrize("weights", ["float32", "bfloat16", "int8", "int4"])
def test_a_new_length_of_prompt_needs_no_new_code(weights):
    def modules(tokens):
        kernels = plan_at_model_size(weights, tokens, 6).kernels
        sections = [each for kernel in kernels for each in kernel.sections]
        return {n for each in sections for n in (*modules_of(each), *getattr(each, "variants", ()))}

    first = modules(20)
    for tokens in (2, 7, 49, 512):
        assert modules(tokens) == first, tokens


def test_a_long_prompt_is_read_in_pieces(saved, monkeypatch):
    folder, tokens, _ = saved["llama"]
    monkeypatch.setattr(llama, "CHUNK", 2)
    assert list(loaded(folder).generate(PROMPT)) == tokens


@pytest.mark.parametrize(("tokens", "start"), [([WORDS], 0), ([-1], 0), ([], 0), (PROMPT, 6)])
def test_tokens_that_do_not_exist_or_fit_are_refused(saved, tokens, start):
    with pytest.raises(ValueError, match="token"):
        loaded(saved["llama"][0]).forward(tokens, start)


def test_it_says_which_chips_take_the_model(saved):
    folder, *_ = saved["qwen2"]
    narrow = loaded(folder, "int8", "bfloat16")
    verdicts = {chip: narrow.verdict(chip) for chip in llama.CHIPS}
    accepting = {chip for chip, verdict in verdicts.items() if verdict.startswith("accepted")}
    assert accepting == {"ascend910b", "ascend910_93", "ascend950"}, verdicts
    assert "aclnnFusedInferAttentionScore" in loaded(folder).verdict("ascend910b")


def test_the_command_streams_the_text_without_torch(saved):
    folder, tokens, _ = saved["llama"]
    prompt = " ".join(f"w{each}" for each in PROMPT)
    printed = run(
        "import sys; sys.modules['torch'] = None; from examples import llama",
        f"llama.main([{prompt!r}, '--model', {str(folder)!r}, '--tokens', '{NEW_TOKENS}'])",
    )
    assert printed.split() == [f"w{each}" for each in (*PROMPT, *tokens)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "not llama"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"use_sliding_window": True}, "sliding window"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn' is not supported"),
    ],
)
def test_a_model_that_it_would_get_wrong_is_refused(saved, tmp_path, change, message):
    folder, *_ = saved["llama"]
    for path in folder.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SystemExit, match=message):
        llama.main(["w1", "--model", str(tmp_path)])
