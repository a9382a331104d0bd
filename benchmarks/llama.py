"""`examples/llama.py` beside llama.cpp, on SmolLM2-135M in four formats."""

import concurrent.futures
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import tokenizers

import aclnn
from benchmarks import timing
from examples import llama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
PROMPT, DECODED = 128, 32  # tokens that are timed
JUDGED = 128  # decoded tokens over which the divergence is averaged
NEW_LENGTHS = 3, 10, 30, 60, 100  # of the prompts whose planning is timed
SETTLE_SECONDS = 0.1  # for the last contestant's threads to stop spinning
ROUNDS = 4  # of which the best counts
TEXT = Path(__file__).parent.parent / "docs" / "tutorial.md"


def write_gguf(checkpoint, path, kind):
    """Without a vocabulary. Beside Q4_0 the output layer is Q8_0, as llama.cpp's tool has it."""
    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name in sorted(key.removesuffix(".weight") for key in checkpoint.paths):
        tensor = checkpoint.read([name]).astype(np.float32)
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp turns neighbours, and not halves
            pairs = tensor.reshape(-1, 2, size // 2, tensor.shape[1])
            tensor = pairs.swapaxes(1, 2).reshape(tensor.shape)
        own = "Q8_0" if (name, kind) == (llama.EMBEDDINGS, "Q4_0") else kind
        stored = gguf.GGMLQuantizationType["F32" if tensor.ndim == 1 else own]
        data = gguf.quantize(tensor, stored)
        writer.add_tensor(f"{names.get_name(name)}.weight", data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_forward(path, threads, flash_attention):
    """A function like the example's `forward`."""
    model = llama_cpp.Llama(
        str(path),
        n_ctx=PROMPT + JUDGED,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attention,
        verbose=False,
    )

    def forward(tokens, start):
        model.n_tokens = start
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.ctypeslib.as_array(logits, (model.n_vocab(),))

    return forward


def log_probabilities(forward, text):
    """Of the token after the prompt, and after each further token of the text."""
    logits = [forward(text[:PROMPT], 0).copy()]
    logits += (forward([text[at]], at).copy() for at in range(PROMPT, len(text)))
    wide = np.array(logits, np.float64)
    wide -= wide.max(1, keepdims=True)
    return wide - np.log(np.exp(wide).sum(1, keepdims=True))


def speeds(forward, text):
    """Tokens a second for the prompt, and for decoding after it."""
    time.sleep(SETTLE_SECONDS)
    marks = [time.perf_counter()]
    for tokens, start in [
        (text[:PROMPT], 0),
        *(([text[PROMPT + n]], PROMPT + n) for n in range(DECODED)),
    ]:
        forward(tokens, start)
        marks.append(time.perf_counter())
    return PROMPT / (marks[1] - marks[0]), DECODED / (marks[-1] - marks[1])


def planning_seconds(model):
    """The median time of phase 1 for a length of prompt that the model has not met."""
    times = []
    for length in NEW_LENGTHS:
        x = model.checkpoint.embedded([0] * length).astype(model.dtype)
        start = time.perf_counter()
        model.plan(x, np.arange(length, dtype=np.int32), model.layers)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def held_bytes(tree):
    return (
        sum(map(held_bytes, tree)) if isinstance(tree, list | tuple) else getattr(tree, "nbytes", 0)
    )


def resident_bytes():
    """NaN where the system does not say."""
    path = Path("/proc/self/statm")
    return (
        int(path.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if path.exists() else np.nan
    )


def measure(folder, weights, text, exact, threads):
    """In a process of its own, which like the example has no torch, and holds only this model."""
    aclnn.neg(np.ones(4))  # it loads the compiler
    before, checkpoint = resident_bytes(), llama.Checkpoint(folder)
    model = llama.Model(checkpoint, len(text), weights)
    speeds(model.forward, text)
    held = held_bytes([model.layers, model.head])
    caches = held_bytes([each[2] for each in model.layers])
    found = {"held": held, "grown": resident_bytes() - before}
    found["read"] = held - caches * (1 - (PROMPT + DECODED / 2) / len(text))
    found["planning"] = planning_seconds(model)

    with tempfile.TemporaryDirectory() as temporary:
        write_gguf(checkpoint, path := Path(temporary) / "model.gguf", FORMATS[weights])
        field = [model.forward, *(llama_cpp_forward(path, threads, each) for each in (True, False))]
        ours, theirs = (log_probabilities(forward, text) for forward in field[:2])
        times = np.array([[speeds(forward, text) for forward in field] for _ in range(ROUNDS)])
    exact = ours if exact is None else exact
    found["divergences"] = [
        (np.exp(exact) * (exact - each)).sum(1).mean() for each in (ours, theirs)
    ]
    found["ours"], found["theirs"] = times[:, 0].max(0), times[:, 1:].max((0, 1))
    return found, exact


def rows(wanted):
    from benchmarks import limits  # here, so that the processes that measure have no torch

    formats = [weights for weights in FORMATS if wanted("SmolLM2", weights)]
    if not formats:
        return
    threads, folder = int(os.environ["ACLNN_NUM_THREADS"]), llama.Checkpoint(MODEL).folder
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text, exact = tokenizer.encode(TEXT.read_text("utf-8")).ids[: PROMPT + JUDGED], None
    # The others diverge from float32, so it comes first and always.
    for weights in dict.fromkeys(["float32", *formats]):
        spawning = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, spawning) as pool:
            found, exact = pool.submit(measure, folder, weights, text, exact, threads).result()
        read, size = limits.reading(int(found["read"]))
        bandwidth = size / timing.race({"read": read})["read"]
        dtype = f"{weights}, {FORMATS[weights]}"
        prefill, decoding = (
            {"aclnn": 1 / ours, "llama.cpp": 1 / theirs}
            for ours, theirs in zip(found["ours"], found["theirs"])
        )
        yield {"table": "llama", "job": "prefill", "dtype": dtype, "seconds": prefill}
        yield {
            "table": "llama",
            "job": "decoding",
            "dtype": dtype,
            "seconds": decoding,
            "read": found["read"],
            "bandwidth": bandwidth,
        }
        yield {
            "table": "llama costs",
            "job": dtype,
            "divergence": dict(zip(("aclnn", "llama.cpp"), found["divergences"])),
            "held": found["held"],
            "memory": found["grown"],
            "planning": found["planning"],
        }


if __name__ == "__main__":
    from benchmarks import suite

    suite.main("llama", rows, __doc__)
