"""Text from a Llama or Qwen model, with one executor for all the decoding. It needs no torch.

pip install huggingface_hub safetensors tokenizers
python examples/llama.py "The capital of France is" --weights int8
python examples/llama.py --chips --weights bfloat16 --dtype bfloat16
"""

import argparse
import functools
import json
import math
import sys
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors
import tokenizers
from ml_dtypes import bfloat16

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.runtime.cuda.memory import DeviceBuffer

FLOATS = {"float32": np.float32, "bfloat16": bfloat16, "float16": np.float16}
BITS = {"int8": 8, "int4": 4}
GROUP = 32  # so many integer weights share a scale
CHUNK = 256  # a longer prompt is read in pieces, which bounds the workspace
EMBEDDINGS = "model.embed_tokens"
CHIPS = ("ascend910", "ascend910b", "ascend910_93", "ascend310p", "ascend310b", "ascend950")


def linear(x, weight, scale, bias):
    if scale is None:
        y = aclnn.cast(x @ weight, x.dtype)
    else:
        y = aclnn.weight_quant_batch_matmul(x, weight, scale, group_size=x.shape[1] // len(scale))
    return y if bias is None else y + bias


def normalized(x, gamma, eps):
    return x if gamma is None else aclnn.rms_norm(x, gamma, eps)[0]


@aclnn.compose
def transformer(x, positions, frequencies, layers, head, eps, mask=None):
    """The logits that follow the last of the embedded tokens `x`, which join the caches.

    `positions` is read when the plan runs, so one executor serves every place in the text.
    """
    tokens, size = x.shape[0], frequencies.shape[0]
    angles = aclnn.cast(positions, "float32")[None, :, None, None] * frequencies
    cos, sin = aclnn.cast(aclnn.cos(angles), x.dtype), aclnn.cast(aclnn.sin(angles), x.dtype)
    start, length = positions[:1], positions[-1:] + 1
    for norms, (qkv, output, gate_and_up, down), (keys, values) in layers:
        attention_norm, mlp_norm, query_norm, key_norm = norms
        heads = linear(normalized(x, attention_norm, eps), *qkv)
        heads, shared = aclnn.reshape(heads, (1, tokens, -1, size)), keys.shape[2]
        query = normalized(heads[:, :, : -2 * shared], query_norm, eps)
        key = normalized(heads[:, :, -2 * shared : -shared], key_norm, eps)
        aclnn.inplace_scatter_update(keys, start, aclnn.rotary_position_embedding(key, cos, sin), 1)
        aclnn.inplace_scatter_update(values, start, heads[:, :, -shared:], 1)
        attended, _ = aclnn.fused_infer_attention_score(
            aclnn.rotary_position_embedding(query, cos, sin),
            keys,
            values,
            atten_mask=mask,
            actual_seq_kvlen=length,
            layout="BSND",
            sparse_mode=3 if tokens > 1 else 0,  # causal, and a single query sees every key
        )
        x = x + linear(aclnn.reshape(attended, (tokens, -1)), *output)
        x = x + linear(aclnn.swiglu(linear(normalized(x, mlp_norm, eps), *gate_and_up)), *down)
    norm, vocabulary = head
    return aclnn.cast(linear(normalized(x[-1:], norm, eps), *vocabulary)[0], "float32")


def quantized(matrix, bits, scale_dtype):
    """Codes for [N, K], and a scale for each group along K."""
    top, group = 2 ** (bits - 1), math.gcd(matrix.shape[1], GROUP)
    codes = np.empty(matrix.shape, np.int8)
    scales = np.empty((len(matrix), matrix.shape[1] // group), scale_dtype)
    for first in range(0, len(matrix), 256):  # a few rows at a time, to save memory
        rows = slice(first, first + 256)
        x = matrix[rows].astype(np.float32).reshape(*scales[rows].shape, group)
        # The largest magnitude takes the lowest code, as there is one more negative than positive.
        peak = np.take_along_axis(x, abs(x).argmax(-1, keepdims=True), -1)
        steps = (x / np.where(peak == 0, 1, peak) * -top).round().clip(-top, top - 1)
        codes[rows] = steps.reshape(codes[rows].shape)
        scales[rows] = np.vecdot(x, steps) / np.vecdot(steps, steps).clip(1)  # by least squares
    return codes if bits == 8 else aclnn.convert_weight_to_int4_pack(codes), scales


def rotary_frequencies(config):
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
    frequencies = rope.get("rope_theta", 10000.0) ** -(np.arange(0, size, 2) / size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # it slows the pairs that turn only a few times in the original context
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        frequencies *= np.interp(turns, bounds, (1 / rope["factor"], 1))
    elif kind != "default":
        raise ValueError(f"rotary embedding of the type {kind!r} is not supported")
    return np.tile(frequencies, 2).astype(np.float32)


class Checkpoint:
    """A model's files, from a folder or from Hugging Face."""

    def __init__(self, name):
        if not Path(name).is_dir():
            name = huggingface_hub.snapshot_download(
                name, allow_patterns=["*.json", "*.safetensors"]
            )
        self.folder = Path(name)
        self.config = config = json.loads((self.folder / "config.json").read_text())
        if config.get("model_type") not in ("llama", "qwen2", "qwen3"):
            raise ValueError(f"{config.get('model_type')!r} is not llama, qwen2 or qwen3")
        if config.get("hidden_act", "silu") != "silu" or config.get("use_sliding_window"):
            raise ValueError("only models with SiLU and without a sliding window are supported")
        self.paths = {}
        for path in self.folder.glob("*.safetensors"):
            self.paths |= dict.fromkeys(safetensors.safe_open(path, "numpy").keys(), path)
        if not self.paths or config.get("quantization_config"):
            raise ValueError(f"{self.folder} must hold float weights in .safetensors files")
        key = f"{EMBEDDINGS}.weight"
        self.first_row = self.opened(key).get_slice(key)[:1]
        with self.paths[key].open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self.table = self.paths[key], file.tell() + header[key]["data_offsets"][0]
        self.words = header[key]["shape"][0]

    def opened(self, key):
        if key not in self.paths:
            raise ValueError(f"{self.folder} lacks the tensor {key}")
        return safetensors.safe_open(self.paths[key], "numpy")

    def read(self, names, kind="weight"):
        """The tensors, one after another. A file is closed at once, which frees its pages."""
        parts = [self.opened(key).get_tensor(key) for key in (f"{name}.{kind}" for name in names)]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def embedded(self, tokens):
        """From the file, as the output layer often holds the same matrix already, packed."""
        if not all(0 <= token < self.words for token in tokens):
            raise ValueError(f"a token must be one of the model's {self.words}")
        (path, start), rows = self.table, np.repeat(self.first_row, len(tokens), 0)
        with path.open("rb", buffering=0) as file:
            for token, row in zip(tokens, rows.view(np.uint8)):
                file.seek(start + int(token) * row.size)
                file.readinto(row)
        return rows

    def end_tokens(self):
        path = self.folder / "generation_config.json"
        settings = self.config | (json.loads(path.read_text()) if path.exists() else {})
        return set(np.ravel(settings.get("eos_token_id")).tolist())


class Model:
    """Packed weights, caches for `capacity` tokens, and an executor for each number of tokens."""

    def __init__(self, checkpoint, capacity, weights="float32", dtype="float32", device="cpu"):
        self.checkpoint, self.capacity = checkpoint, capacity
        self.dtype, self.device, self.steps = FLOATS[dtype], device, {}
        config, frequencies = checkpoint.config, rotary_frequencies(checkpoint.config)
        shared = config.get("num_key_value_heads") or config["num_attention_heads"]
        cache = 1, capacity, shared, len(frequencies)
        layers = [f"model.layers.{n}" for n in range(config["num_hidden_layers"])]

        def vector(*names, kind="weight"):
            return self.placed(checkpoint.read(names, kind).astype(self.dtype))

        def matrix(*names, held_as=weights):
            weight, scale = checkpoint.read(names), None
            if held_as in BITS:
                narrow = np.float16 if dtype == "float32" else self.dtype
                weight, scale = quantized(weight, BITS[held_as], narrow)
                scale = self.placed(np.ascontiguousarray(scale.T))
            else:
                weight = weight.astype(FLOATS[held_as], copy=False)
            bias = vector(*names, kind="bias") if f"{names[0]}.bias" in checkpoint.paths else None
            return aclnn.pack(self.placed(weight.T)), scale, bias

        def norms(layer):
            found = [vector(f"{layer}.{each}_layernorm") for each in ("input", "post_attention")]
            of_heads = config["model_type"] == "qwen3"
            return found + [
                vector(f"{layer}.self_attn.{x}_norm") if of_heads else None for x in "qk"
            ]

        def in_each_layer(*names):
            return [matrix(*(f"{layer}.{name}_proj" for name in names)) for layer in layers]

        # Four bits in the output layer would cost more accuracy than they do anywhere else.
        last = EMBEDDINGS if config.get("tie_word_embeddings") else "lm_head"
        vocabulary = matrix(last, held_as="int8" if weights == "int4" else weights)
        self.head = vector("model.norm"), vocabulary
        # The largest come first, so that the others fill the memory that loading those has freed.
        gate_and_up, down = in_each_layer("mlp.gate", "mlp.up"), in_each_layer("mlp.down")
        qkv = in_each_layer("self_attn.q", "self_attn.k", "self_attn.v")
        matrices = zip(qkv, in_each_layer("self_attn.o"), gate_and_up, down)
        caches = [[self.placed(np.zeros(cache, self.dtype)) for _ in range(2)] for _ in layers]
        self.layers = list(zip(map(norms, layers), matrices, caches))
        self.frequencies, self.eps = self.placed(frequencies), config["rms_norm_eps"]
        self.logits = self.placed(np.empty(vocabulary[0].shape[1], np.float32))

    def placed(self, array):
        """On the device. A tensor of CuPy or torch would do as well as the library's own."""
        if self.device == "cpu":
            return array
        buffer = DeviceBuffer(array.nbytes, self.device)
        buffer.upload(array)
        return buffer.view(array.shape, None, as_dtype(array.dtype))

    def plan(self, x, positions, layers, **options):
        arguments = x, positions, self.frequencies, layers, self.head, self.eps
        return transformer.get_workspace_size(*arguments, out=self.logits, **options)[1]

    def forward(self, tokens, start):
        """The logits after `tokens`, which follow the `start` tokens that the caches hold."""
        if not 0 < len(tokens) <= self.capacity - start:
            raise ValueError(f"between 1 and {self.capacity - start} tokens fit, not {len(tokens)}")
        x = self.checkpoint.embedded(tokens).astype(self.dtype)
        inputs = x, np.arange(start, start + len(tokens), dtype=np.int32)
        if len(tokens) not in self.steps:
            bound = [self.placed(each) for each in inputs]
            executor = self.plan(*bound, self.layers)
            self.steps[len(tokens)] = bound, aclnn.empty_workspace(executor), executor
        bound, workspace, executor = self.steps[len(tokens)]
        for tensor, values in zip(bound, inputs):
            np.copyto(tensor, values) if self.device == "cpu" else tensor.base.upload(values)
        transformer.run(workspace, executor)
        return self.logits if self.device == "cpu" else self.logits.base.download().view(np.float32)

    def generate(self, prompt, temperature=0.0, seed=None):
        """Tokens, until the caches are full. A `temperature` of 0 always takes the likeliest."""
        random = np.random.default_rng(seed)
        for start in range(0, len(prompt) or 1, CHUNK):
            logits = self.forward(prompt[start : start + CHUNK], start)
        for length in range(len(prompt), self.capacity + 1):
            noise = temperature * random.gumbel(size=len(logits)) if temperature else 0
            yield (token := int(np.argmax(logits + noise)))
            if length < self.capacity:
                logits = self.forward([token], length)

    def verdict(self, chip):
        """Phase 1 of a prompt and of decoding, without memory. One layer stands for all."""
        spec = functools.partial(aclnn.TensorSpec, device=self.device)
        causal, notes = spec((2048, 2048), "bool"), {}  # the chips demand this mask
        try:
            for tokens, mask in ((min(CHUNK, self.capacity), causal), (1, None)):
                x = spec((tokens, self.checkpoint.config["hidden_size"]), self.dtype)
                positions = spec((tokens,), "int32")
                executor = self.plan(x, positions, self.layers[:1], mask=mask, platform=chip)
                notes |= dict.fromkeys(executor.plan.notes)
        except aclnn.AclnnError as error:
            return f"refused: {error}"
        return "accepted" + "".join(f"\n{'':16}note: {note}" for note in notes)


def stream(model, tokenizer, prompt, temperature):
    decoder = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
    ends, times = model.checkpoint.end_tokens(), []
    for token in prompt:
        print(decoder.step(tokenizer, token) or "", end="")
    for token in model.generate(prompt, temperature):
        times.append(time.perf_counter())
        if token in ends:
            break
        print(decoder.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 2:  # the second token waited for its plan
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second", file=sys.stderr)


def main(arguments=None):
    parser = argparse.ArgumentParser(description="Continue a text with a Llama or Qwen model.")
    parser.add_argument("prompt", nargs="?", default="Once upon a time")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--weights", choices=[*FLOATS, *BITS], default="float32")
    parser.add_argument("--dtype", choices=FLOATS, default="float32", help="of all but the weights")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--device", default="cpu", help="or cuda")
    parser.add_argument("--chips", action="store_true", help="say which would take the model")
    options = parser.parse_args(arguments)
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")
    try:
        checkpoint = Checkpoint(options.model)
        tokenizer = tokenizers.Tokenizer.from_str(
            (checkpoint.folder / "tokenizer.json").read_text("utf-8")
        )
        prompt = tokenizer.encode(options.prompt).ids
        if not prompt:
            raise ValueError("the prompt must not be empty")
        capacity = len(prompt) + options.tokens - 1
        model = Model(checkpoint, capacity, options.weights, options.dtype, options.device)
    except (OSError, ValueError, aclnn.AclnnError) as error:
        raise SystemExit(f"{options.model}: {error}") from None
    if options.chips:
        print("\n".join(f"{chip:14}{model.verdict(chip)}" for chip in CHIPS))
    else:
        stream(model, tokenizer, prompt, options.temperature)


if __name__ == "__main__":
    main()
