"""A random transformer decoder, whose cases are successive steps, against PyTorch in float64.

It writes its caches in place, reads their lengths from a tensor, and may hold its weights packed
and narrow. The reference starts each step from the caches as they are, so errors do not add up.
"""

import random
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.selftest.comparison import bits, unit_roundoff
from aclnn.selftest.references import wide
from tests.fuzz.jobs import Checked
from tests.support.calling import array, read
from tests.support.fences import packed, place, run_with_fenced_workspace
from tests.support.machines import planning_for, random_machine

# Times the error of a reference that rounds each step's result at random.
SAFETY_FACTOR = 6
BLOCK = 16  # tokens in a page of the cache
EPS = 1e-3


@dataclass(frozen=True)
class Design:
    dtype: str
    weights: str
    holding: str  # "packed", or a layout
    group: int
    layers: int
    batch: int
    tokens: int
    hidden: int
    inner: int
    shared_heads: int
    heads_each: int
    head_size: int
    capacity: int
    cache: str
    gate: str
    rotates: bool
    calling: str
    fuse: bool

    @classmethod
    def random(cls, chooser, small):
        def pick(*options):
            """The first options are the small ones."""
            return chooser.choice(options[: 3 if small else None])

        dtype = chooser.choice(("float32", "float32", "bfloat16", "float16"))
        narrow = "bfloat16" if dtype == "float32" else dtype
        weights = chooser.choice((dtype, dtype, narrow, "int8", "int4"))
        multiple = 8 if weights == "int4" else 2
        tokens = pick(1, 1, 3, 1, 2, 7, 17, 50)
        return cls(
            dtype,
            weights,
            chooser.choice(("packed", "packed", "packed", "dense", "transposed")),
            chooser.choice((0, 32)),
            pick(1, 1, 2, 2, 5),
            pick(1, 2, 1, 3),
            tokens,
            *(multiple * -(-pick(8, 34, 64, 96, 130) // multiple) for _ in range(2)),
            pick(1, 2, 1, 3),
            pick(1, 2, 3, 4),
            multiple * -(-pick(6, 8, 16, 32, 40, 64) // multiple),
            BLOCK * (tokens // BLOCK + pick(1, 2, 3, 9, 35)),
            chooser.choice(("BSND", "BNSD", "paged")),
            chooser.choice(("swiglu", "gelu", "relu")),
            chooser.random() < 0.6,
            chooser.choice(("rebind", "two phases", "one call")),
            chooser.random() < 0.9,
        )

    @property
    def cache_shape(self):
        heads = self.shared_heads, self.head_size
        if self.cache == "paged":
            return self.batch * self.capacity // BLOCK, BLOCK, *heads
        if self.cache == "BNSD":
            return self.batch, self.shared_heads, self.capacity, self.head_size
        return self.batch, self.capacity, *heads

    @property
    def matrices(self):
        width = self.shared_heads * self.head_size
        return (
            (self.hidden, width * (self.heads_each + 2)),
            (width * self.heads_each, self.hidden),
            (self.hidden, self.inner * (2 if self.gate == "swiglu" else 1)),
            (self.inner, self.hidden),
        )


def composed(design):
    shared = design.shared_heads

    def linear(x, weight, scale, bias):
        if scale is None:
            return aclnn.cast(x @ weight, x.dtype) + bias
        size = design.group if scale.shape[0] > 1 else 0
        return aclnn.weight_quant_batch_matmul(x, weight, scale, group_size=size) + bias

    def attend(query, key, value, keys, values, starts, slots, table):
        options = {"actual_seq_kvlen": starts + design.tokens, "layout": "BSND"}
        options["sparse_mode"] = 3 if design.tokens > 1 else 0
        if design.cache == "paged":
            key, value = (aclnn.reshape(each, (-1, *each.shape[2:])) for each in (key, value))
            aclnn.scatter_pa_kv_cache(key, keys, slots, value, values)
            keys, values = (each.reshape((*each.shape[:2], -1)) for each in (keys, values))
            options |= {"block_table": table, "num_kv_heads": shared}
        elif design.cache == "BNSD":
            aclnn.inplace_scatter_update(keys, starts, key.transpose(1, 2), 2)
            aclnn.inplace_scatter_update(values, starts, value.transpose(1, 2), 2)
            keys, values = keys.transpose(1, 2), values.transpose(1, 2)
        else:
            aclnn.inplace_scatter_update(keys, starts, key, 1)
            aclnn.inplace_scatter_update(values, starts, value, 1)
        return aclnn.fused_infer_attention_score(query, keys, values, **options)[0]

    def decoder(x, cos, sin, starts, slots, table, layers, rate):
        for gamma, (qkv, output, up, down), caches in layers:
            heads = linear(aclnn.rms_norm(x, gamma, EPS)[0], *qkv)
            heads = aclnn.reshape(heads, (design.batch, design.tokens, -1, design.head_size))
            query, key = heads[:, :, : -2 * shared], heads[:, :, -2 * shared : -shared]
            if design.rotates:
                query, key = (aclnn.rotary_position_embedding(n, cos, sin) for n in (query, key))
            mixed = attend(query, key, heads[:, :, -shared:], *caches, starts, slots, table)
            x = x + linear(aclnn.reshape(mixed, (x.shape[0], -1)), *output) * rate
            inner = linear(aclnn.rms_norm(x, gamma, EPS)[0], *up)
            x = x + linear(getattr(aclnn, design.gate)(inner), *down)
        return x

    return aclnn.compose(decoder)


def reference(design, x, cos, sin, starts, layers, rate, rounded):
    """The result, and each layer's new keys and values. The caches are [B, S, N, D] here."""
    shared, tokens, written = design.shared_heads, design.tokens, []

    def linear(x, weight, bias):
        return rounded(rounded(x @ weight) + bias)

    def normalized(x, gamma):
        return rounded(functional.rms_norm(x, gamma.shape, gamma, EPS))

    def rotated(x):
        first, second = x.chunk(2, -1)
        return rounded(x * cos + torch.cat([-second, first], -1) * sin) if design.rotates else x

    for gamma, (qkv, output, up, down), caches in layers:
        heads = linear(normalized(x, gamma), *qkv).view(design.batch, tokens, -1, design.head_size)
        query, key, value = heads.split([shared * design.heads_each, shared, shared], 2)
        query, new, mixed = rotated(query), (rotated(key), value), []
        for row, start in enumerate(starts.tolist()):
            both = [torch.cat([old[row, :start], each[row]]) for old, each in zip(caches, new)]
            visible = torch.ones(tokens, start + tokens, dtype=torch.bool).tril(start)
            operands = (each.transpose(0, 1) for each in (query[row], *both))
            result = functional.scaled_dot_product_attention(*operands, visible, enable_gqa=True)
            mixed.append(result.transpose(0, 1).flatten(1))
        x = rounded(x + rounded(linear(rounded(torch.cat(mixed)), *output) * rate))
        inner = linear(normalized(x, gamma), *up)
        if design.gate == "swiglu":
            inner = functional.silu(inner[:, : design.inner]) * inner[:, design.inner :]
        else:
            inner = getattr(functional, design.gate)(inner)
        x = rounded(x + linear(rounded(inner), *down))
        written += new
    return [x, *written]


def exactly(values):
    return torch.from_numpy(np.array(wide(values), np.float64))


class Decoder:
    def __init__(self, design, device, data):
        self.design, self.device, self.data = design, device, data
        self.operator, self.executor, self.constants = composed(design), None, []
        pages = design.capacity // BLOCK
        self.table = data.permutation(design.batch * pages).reshape(-1, pages).astype(np.int32)
        self.lengths = data.integers(0, design.capacity - design.tokens + 1, design.batch)
        self.caches = [self._cache() for _ in range(2 * design.layers)]
        self.layers, self.exact_layers = [], []
        for keys, values in zip(self.caches[::2], self.caches[1::2]):
            gamma = array(data.uniform(0.5, 1.5, design.hidden), design.dtype)
            ours, exact = zip(*(self._matrix(*shape) for shape in design.matrices))
            self.layers.append((self._constant(gamma), ours, (keys.tensor, values.tensor)))
            self.exact_layers.append((exactly(gamma), exact))

    def _normal(self, shape, scale=1.0):
        return array(self.data.standard_normal(shape) * scale, self.design.dtype)

    def _constant(self, values, layout="dense"):
        self.constants.append(place(values, self.device, layout))
        return self.constants[-1].tensor

    def _matrix(self, depth, width):
        design, bias, scale = self.design, self._normal(width, 0.2), None
        layout = "transposed" if design.holding == "transposed" else "dense"
        if design.weights.startswith("int"):
            top = 128 if design.weights == "int8" else 8
            weight = self.data.integers(-top, top, (depth, width), np.int8)
            size = design.group if 0 < design.group < depth else depth
            scale = self.data.uniform(1, 2, (-(-depth // size), width)) / top / depth**0.5
            scale = array(scale, design.dtype)
            exact = exactly(weight) * exactly(scale.repeat(size, 0)[:depth])
            if design.weights == "int4":
                nibbles = (weight.astype(np.uint32) & 15).reshape(depth, -1, 8)
                weight = (nibbles << np.arange(0, 32, 4, np.uint32)).sum(-1, np.uint32)
                weight, layout = weight.view(np.int32), "dense"
            scale = self._constant(scale)
        else:
            weight = array(self.data.standard_normal((depth, width)) / depth**0.5, design.weights)
            exact = exactly(weight)
        weight = self._constant(weight, layout)
        weight = packed(weight) if design.holding == "packed" else weight
        return (weight, scale, self._constant(bias)), (exact, exactly(bias))

    def _by_sequence(self, cache):
        """As [B, S, N, D]."""
        if self.design.cache == "paged":
            return cache[self.table].reshape(self.design.batch, -1, *cache.shape[2:])
        return cache.swapaxes(1, 2) if self.design.cache == "BNSD" else cache

    def _cache(self):
        """With NaN past each sequence's length."""
        shape = self.design.cache_shape
        places = self._by_sequence(np.arange(np.prod(shape)).reshape(shape))
        values = self._normal(shape)
        for row, length in zip(places, self.lengths):
            values.reshape(-1)[row[length:]] = np.nan
        return place(values, self.device)

    def _run(self, inputs, rate):
        names = "x", "cos", "sin", "starts", "slots", "table"
        tensors = {name: place(each, self.device).tensor for name, each in zip(names, inputs)}
        out = place(np.full_like(inputs[0], np.nan), self.device)
        tensors["out"] = out.tensor
        options = {"layers": self.layers, "rate": rate, "fuse": self.design.fuse}
        if self.design.calling == "one call":
            self.operator(**tensors, **options)
            return read(out)
        if self.design.calling == "rebind" and self.executor:
            self.executor = self.executor.rebind(**tensors)
        else:
            _, self.executor = self.operator.get_workspace_size(**tensors, **options)
        run_with_fenced_workspace(self.operator, self.executor, self.device)
        return read(out)

    def _rounded(self, x):
        dtype = as_dtype(self.design.dtype)
        # A float32 sum's error goes by the size of its terms, and not of its result.
        bound = x.abs() * unit_roundoff(dtype) + 4 * unit_roundoff(dtype.compute)
        return x + bound * torch.from_numpy(self.data.uniform(-1, 1, x.shape))

    def step(self):
        design, data = self.design, self.data
        # At times a sequence goes back, as after a rejected guess, or starts again.
        starts = self.lengths - data.choice([0, 0, 0, 0, 1, 5, 40, design.capacity], design.batch)
        starts = starts.clip(0, design.capacity - design.tokens).astype(np.int32)
        self.lengths = starts + design.tokens
        rows, positions = np.arange(design.batch)[:, None], starts[:, None] + range(design.tokens)
        slots = (self.table[rows, positions // BLOCK] * BLOCK + positions % BLOCK).ravel()
        angles = positions[:, :, None, None] * np.tile(0.7 ** np.arange(design.head_size // 2), 2)
        x = self._normal((design.batch * design.tokens, design.hidden))
        floats = x, array(np.cos(angles), design.dtype), array(np.sin(angles), design.dtype)
        rate = 0.75 if design.calling == "rebind" else int(data.integers(1, 32)) / 16

        before = [self._by_sequence(read(each)) for each in self.caches]
        results = [self._run([*floats, starts, slots, self.table], rate)]
        for old, cache in zip(before, self.caches):
            new = self._by_sequence(read(cache))
            results.append(new[rows, positions])
            new[rows, positions] = old[rows, positions]
            assert np.array_equal(bits(new), bits(old)), "a cache changed outside the new tokens"

        caches = [exactly(each[:, : starts.max()]) for each in before]
        layers = [(*each, caches[2 * n : 2 * n + 2]) for n, each in enumerate(self.exact_layers)]
        given = design, *map(exactly, floats), starts, layers, rate
        exact, noisy = reference(*given, lambda x: x), reference(*given, self._rounded)
        allowed = 0.0
        # The errors of one layer reach the next, and all reach the result.
        for n in [*range(1, len(results)), 0]:
            least = unit_roundoff(as_dtype(design.dtype)) * exact[n].abs().max().item()
            allowed = max(allowed, least, (noisy[n] - exact[n]).abs().max().item())
            error = (exactly(results[n]) - exact[n]).abs().max().item()
            what = f"cache {n - 1}" if n else "the result"
            assert error <= SAFETY_FACTOR * allowed, f"{what} is off by {error}, not {allowed}"

    def check_constants(self):
        for each in self.constants:
            assert np.array_equal(bits(read(each)), bits(each.initial)), "a weight was changed"


def cases(job):
    chooser = random.Random(job.key)
    design = Design.random(chooser, small=job.device != "cpu")
    machine_name, machine = random_machine(chooser, job.device)
    plan = f"{design} for {machine_name}"
    traits = {"state", "run-time lengths"}
    traits |= {"packed weights"} if design.holding == "packed" else set()
    traits |= {"16-bit floats"} if "16" in design.dtype + design.weights else set()
    with planning_for(machine):
        decoder = Decoder(design, job.device, np.random.default_rng(chooser.getrandbits(32)))
        for draw in range(job.draws):
            try:
                decoder.step()
                if draw == job.draws - 1:
                    decoder.check_constants()
            except Exception as error:
                error.add_note(f"{plan}, {draw=}")
                raise
            yield Checked(plan, frozenset(traits))
