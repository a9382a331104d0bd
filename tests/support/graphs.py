"""Random graphs of operators, with their values in PyTorch and a bound on their rounding error."""

import functools
import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

import aclnn
from aclnn.dtypes import DType, as_dtype, promote
from aclnn.selftest.comparison import unit_roundoff
from aclnn.selftest.oracles import to_torch
from aclnn.selftest.references import wide
from aclnn.selftest.table import TABLE
from tests.support.calling import array

DRAWS = 4
EXTENTS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 17, 32, 67)
LARGE_SHAPES = ((70_003,), (3, 40_001), (20_011, 6), (301, 258), (9, 130, 70))
SMOOTH = ("tanh", "sigmoid", "gelu", "silu", "hardswish", "exp", "sin", "erf")
WINDOW_SUMS = ("avg_pool2d", "adaptive_avg_pool2d", "avg_pool2d_backward", "im2col_backward")
PRODUCTS = ("matmul", "convolution")
SUMMING = (
    *("reduce_sum", "mean", "softmax", "log_softmax", "softmax_backward"),
    *("cumsum", "var", "logsumexp", "scatter_add", "index_add", "upsample_bilinear2d"),
    "prompt_flash_attention",
    *WINDOW_SUMS,
    *PRODUCTS,
)
EXACT = (
    *("slice", "permute", "reshape", "cat", "split_with_size", "neg", "relu", "amax", "where"),
    *("constant_pad_nd", "max_pool2d", "im2col", "embedding"),
    *("flip", "roll", "tril", "repeat", "stack", "sort", "topk", "gather", "index_select"),
    *("abs", "reflection_pad1d", "replication_pad1d", "upsample_nearest2d"),
)


@dataclass(eq=False)
class Value:
    """`exact` has no rounding error. Each of `noisy` has one draw of what there may be."""

    number: int
    dtype: DType
    exact: torch.Tensor
    noisy: list[torch.Tensor]

    @property
    def error(self):
        errors = [(each - self.exact).abs().max().item() for each in self.noisy if each.numel()]
        return max(errors, default=0)

    @property
    def shape(self):
        return tuple(self.exact.shape)

    def __repr__(self):
        return f"v{self.number}"


def substitute(argument, lookup):
    if isinstance(argument, list):
        return [substitute(each, lookup) for each in argument]
    return lookup(argument) if isinstance(argument, Value) else argument


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _slice_in_torch(x, index):
    """PyTorch has no negative steps."""
    return torch.from_numpy(np.array(x.numpy()[index]))


def _convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)


# Where the oracle has no entry, or wants keywords.
BY_POSITION = {
    "slice": _slice_in_torch,
    "im2col": functional.unfold,
    "im2col_backward": functional.fold,
    "convolution": _convolution,
    "flip": torch.flip,
    "roll": torch.roll,
    "tril": torch.tril,
    "repeat": torch.Tensor.repeat,
    "stack": torch.stack,
    "cumsum": lambda x, dim, dtype: x.cumsum(dim, dtype=x.dtype),
    "sort": lambda x, stable, dim, descending: x.sort(dim, descending)[0],
    "topk": lambda *given: torch.topk(*given)[0],
    "gather": lambda x, dim, index: x.gather(dim, index.long()),
    "index_select": torch.index_select,
    "scatter_add": lambda x, dim, index, source: x.scatter_add(dim, index.long(), source),
    "index_add": torch.index_add,
    "var": lambda x, dims, correction, keep: x.var(dims, correction=correction, keepdim=keep),
    "logsumexp": torch.logsumexp,
    "reflection_pad1d": functools.partial(functional.pad, mode="reflect"),
    "replication_pad1d": functools.partial(functional.pad, mode="replicate"),
    "upsample_nearest2d": torch.ops.aten.upsample_nearest2d.default,
    "upsample_bilinear2d": torch.ops.aten.upsample_bilinear2d.default,
    "prompt_flash_attention": functional.scaled_dot_product_attention,
    "avg_pool2d_backward": lambda *given: torch.ops.aten.avg_pool2d_backward(
        *given, False, True, None
    ),
}


@dataclass(repr=False)
class Graph:
    inputs: dict = field(default_factory=dict)  # each value's array
    calls: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    packed: dict = field(default_factory=dict)  # the kind of each input that is packed

    @property
    def has_float_sums(self):
        return any(
            results[0].dtype.is_float and (name in SUMMING or "norm" in name)
            for name, _, results in self.calls
        )

    @property
    def traits(self):
        values = [*self.inputs, *(each for _, _, results in self.calls for each in results)]
        held = {
            "16-bit floats": any(each.dtype.is_half for each in values),
            "packed weights": self.packed,
        }
        return frozenset(trait for trait, holds in held.items() if holds)

    def composed(self):
        def graph(tensors):
            known = dict(zip(self.inputs, tensors))
            for name, arguments, results in self.calls:
                function = (lambda x, index: x[index]) if name == "slice" else getattr(aclnn, name)
                computed = function(*substitute(arguments, known.__getitem__))
                known.update(zip(results, as_list(computed)))
            return tuple(known[value] for value in self.outputs)

        return aclnn.compose(graph)

    def __repr__(self):
        lines = [f"{value}: {value.dtype}{list(value.shape)}" for value in self.inputs]
        lines += [f"{value} is packed" for value in self.packed]
        lines += [f"{results} = {name}{tuple(given)}" for name, given, results in self.calls]
        return "\n".join([*lines, f"return {self.outputs}"])


class Builder:
    """Each method that MOVES names tries to add one call on `x`, and may decline."""

    def __init__(self, chooser: random.Random, large: bool, seed: int = 0):
        self.choose = chooser
        self.data = np.random.default_rng(seed)
        self.graph = Graph()
        self.values = []  # those that a later call may read
        self.numbers = itertools.count()
        self.max_size = 300_000 if large else 6000
        dtypes = ["float32", "int32", "float32", "float64", "int64", "bfloat16", "float16", "int8"]
        dtype = as_dtype(chooser.choice(dtypes))
        shape = [chooser.choice(EXTENTS) for _ in range(chooser.choice((2, 1, 2, 3, 3, 4, 0)))]
        while math.prod(shape) > self.max_size // 2:
            shape.pop(0)
        self.new_input(chooser.choice(LARGE_SHAPES) if large else tuple(shape), dtype)

    def build(self, length):
        for _ in range(length):
            # Mostly chains, but with enough sharing to make diamonds.
            back = self.choose.choice((0, 0, 0, 1, 2, self.choose.randrange(len(self.values))))
            x = self.values[-1 - min(back, len(self.values) - 1)]
            getattr(self, self.choose.choice(MOVES))(x)
        extra = [self.choose.choice(self.values) for _ in range(self.choose.randrange(4))]
        self.graph.outputs = [self.values[-1], *extra]
        return self.graph

    def new_input(self, shape, dtype):
        values = array(self.data.uniform(-2, 2, shape) * (1 if dtype.is_float else 50), dtype)
        tensor = to_torch(wide(values) if dtype.is_float else values)
        self.values.insert(0, Value(next(self.numbers), dtype, tensor, [tensor] * DRAWS))
        self.graph.inputs[self.values[0]] = values
        return self.values[0]

    def call(self, name, *arguments, dtypes=None):
        operands = [each for given in arguments for each in as_list(given) if type(each) is Value]
        dtypes = dtypes or [promote(*(operand.dtype for operand in operands))]
        function = BY_POSITION.get(name) or TABLE[name].oracle
        if name in ("cast", "reduce_sum") and dtypes[0].is_float:
            function = functools.partial(_in_float64, function)

        def evaluate(lookup):
            return as_list(function(*substitute(list(arguments), lookup)))

        exact = evaluate(lambda value: value.exact)
        for tensor in exact:
            too_large = tensor.is_floating_point() and not (tensor.abs() < 3e4).all()
            if too_large or tensor.numel() > self.max_size or tensor.dim() > 6:
                return None
        noisy = [evaluate(lambda value, draw=draw: value.noisy[draw]) for draw in range(DRAWS)]
        results, rounds_integers = [], not all(each.dtype.is_float for each in operands)
        for index, (clean, *rough) in enumerate(zip(exact, *noisy)):
            dtype = dtypes[min(index, len(dtypes) - 1)]
            if not dtype.is_float:
                clean = clean.to(getattr(torch, str(dtype)))
                rough = [clean] * DRAWS
            elif name not in EXACT or (name in ("cat", "stack") and rounds_integers):
                rough = [
                    each + self._rounding_error(name, clean, operands, dtype) for each in rough
                ]
            results.append(Value(next(self.numbers), dtype, clean, rough))
        self.graph.calls.append((name, list(arguments), results))
        self.values += [value for value in results if value.dtype != "bool"]
        return results[0]

    def _rounding_error(self, name, result, operands, dtype):
        """Of one rounding, and of work in the compute type on numbers as large as the operands."""
        sizes = [each.exact.abs().max().item() for each in operands if each.exact.numel()]
        scale = max(sizes, default=0) + 1
        if name in ("cumsum", "scatter_add", "index_add"):
            scale *= math.sqrt(operands[-1].exact.numel())
        if name in ("var", "prompt_flash_attention"):
            scale *= scale
        if name == "upsample_bilinear2d":  # its coordinates are rounded too
            scale *= max(operands[0].shape[2:])
        if (name == "reduce_sum" or "norm_backward" in name) and result.numel():
            scale *= math.sqrt(operands[0].exact.numel() / result.numel())
        if name in PRODUCTS:
            scale *= scale * math.sqrt(operands[1].exact.numel())
        bound = (result.abs() + 1e-4) * unit_roundoff(dtype) + scale * unit_roundoff(dtype.compute)
        # Similar values round alike, so in some draws the errors do not cancel.
        signs = self.data.choice((-1, 1), result.shape if self.data.integers(2) else ())
        factors = self.data.uniform(1, 2, result.shape) * signs
        return bound * torch.from_numpy(np.asarray(factors))

    def _axis(self, x):
        return self.choose.randrange(len(x.shape))

    def _partner(self, x, fits, shape):
        candidates = [each for each in self.values if fits(each)]
        if candidates and self.choose.randrange(4):
            return self.choose.choice(candidates)
        return self.new_input(shape, x.dtype)

    def _broadcasting_partner(self, x):
        def fits(other):
            pairs = zip(x.shape[::-1], other.shape[::-1])
            shapes_fit = all(a == b or 1 in (a, b) for a, b in pairs)
            return shapes_fit and np.broadcast(x.exact, other.exact).size <= self.max_size

        shape = tuple(self.choose.choice((extent, extent, 1)) for extent in x.shape)
        return self._partner(x, fits, shape[self.choose.randrange(len(shape) + 1) // 2 :])

    def unary(self, x):
        self.call(
            self.choose.choice(("neg", "relu", "abs", *(SMOOTH if x.dtype.is_float else ()))), x
        )

    def binary(self, x):
        operands = [x, self._broadcasting_partner(x)]
        self.choose.shuffle(operands)
        # A rank-0 integer would not widen its partner in PyTorch.
        if x.dtype.is_float or operands[0].dtype is operands[1].dtype:
            self.call(self.choose.choice(("add", "mul", "sub")), *operands)

    def with_number(self, x):
        number = self.choose.choice((2, -1, 0.5, 3) if x.dtype.is_float else (2, -1, 3))
        self.call(self.choose.choice(("add", "mul")), x, number)

    def where(self, x):
        y = self._broadcasting_partner(x)
        # A rounding error could flip a comparison.
        if x.dtype is y.dtype and x.error == y.error == 0:
            condition = self.call("gt", x, y, dtypes=[as_dtype("bool")])
            if condition:
                self.call("where", condition, x, y)

    def cast(self, x):
        kinds = ("float32", "bfloat16", "float64") if x.dtype.is_float else ("int32", "int8")
        dtype = as_dtype(self.choose.choice(kinds))
        self.call("cast", x, dtype, dtypes=[dtype])

    def slice(self, x):
        index = []
        for extent in x.shape:
            start = self.choose.randint(0, extent // 2)
            options = [slice(None), slice(None), slice(start, None), slice(None, extent - start)]
            options += [slice(start, None, 2), slice(None, None, -1), slice(start, start + 1)]
            options += [start] if extent else []
            index.append(
                self.choose.choice(options) if self.choose.randrange(60) < 59 else slice(0)
            )
        if not self.choose.randrange(5):
            index.insert(self.choose.randint(0, len(index)), None)
        self.call("slice", x, tuple(index))

    def permute(self, x):
        self.call("permute", x, tuple(self.choose.sample(range(len(x.shape)), len(x.shape))))

    def reshape(self, x):
        size, shape = math.prod(x.shape), []
        for _ in range(self.choose.randrange(4)):
            shape.append(self.choose.choice([each for each in range(1, 70) if size % each == 0]))
            size //= shape[-1]
        shape.insert(self.choose.randint(0, len(shape)), size)
        self.call("reshape", x, tuple(shape))

    def cat(self, x):
        if not x.shape:
            return
        dim = self._axis(x)

        def resized(shape, extent):
            return (*shape[:dim], extent, *shape[dim + 1 :])

        def fits(other):
            return len(other.shape) > dim and resized(other.shape, 0) == resized(x.shape, 0)

        pieces = [x]
        for _ in range(self.choose.randint(1, 2)):
            pieces.append(self._partner(x, fits, resized(x.shape, self.choose.randint(1, 5))))
        self.choose.shuffle(pieces)
        self.call("cat", pieces, dim)

    def split(self, x):
        if x.shape:
            dim = self._axis(x)
            first = self.choose.choice((x.shape[dim] // 2, self.choose.randint(0, x.shape[dim])))
            self.call("split_with_size", x, (first, x.shape[dim] - first), dim)

    def gate(self, x):
        if (
            x.dtype.is_float
            and x.exact.numel()
            and x.shape
            and x.shape[dim := self._axis(x)] % 2 == 0
        ):
            name = self.choose.choice(("glu", "swiglu"))
            half = self.call(name, x, dim)
            if half and self.choose.randrange(2):
                self.call("glu_backward", half, x, dim)

    def reduction(self, x):
        dims = tuple(axis for axis in range(len(x.shape)) if self.choose.randrange(2))
        names = ["reduce_sum"]
        if x.exact.numel():
            names += ["amax", "mean"] if x.dtype.is_float else ["amax"]
        name = self.choose.choice(names)
        dtype = [x.dtype] if name == "reduce_sum" else []
        self.call(name, x, dims, self.choose.randrange(3) < 2, *dtype, dtypes=[x.dtype])

    def softmax(self, x):
        if x.dtype.is_float and x.shape:
            dim = self._axis(x)
            weights = self.call(self.choose.choice(("softmax", "log_softmax")), x, dim)
            if weights and not self.choose.randrange(3):
                self.call("softmax_backward", x, weights, dim)

    def norm(self, x):
        if not (x.dtype.is_float and x.shape and x.exact.numel()):
            return
        tail = x.shape[-self.choose.choice((1, 1, 2)) :]
        gamma = self._partner(x, lambda each: (each.shape, each.dtype) == (tail, x.dtype), tail)
        dtypes, backward = [x.dtype, x.dtype.compute], not self.choose.randrange(3)
        if self.choose.randrange(2):
            out = self.call("rms_norm", x, gamma, 0.25, dtypes=dtypes)
            if out and backward:
                self.call("rms_norm_backward", out, x, self.values[-1], gamma, dtypes=dtypes)
        else:
            out = self.call("layer_norm", x, tail, gamma, gamma, 0.25, dtypes=dtypes)
            if out and backward:
                arguments = out, x, tail, *self.values[-2:], gamma, gamma
                self.call("layer_norm_backward", *arguments, dtypes=[x.dtype])

    def pad(self, x):
        widths = [
            self.choose.choice((0, 1, 1, 2, 5, -(extent > 2)))
            for extent in x.shape[::-1][: self.choose.randint(1, 3)]
            for _ in range(2)
        ]
        if widths and x.exact.numel():
            self.call("constant_pad_nd", x, tuple(widths), self.choose.choice((0, 3)))

    def window(self, x):
        if not (x.dtype.is_float and x.exact.numel() and len(x.shape) >= 2):
            return
        if len(x.shape) != 4:
            x = self.call("reshape", x, (1, math.prod(x.shape[:-2]), *x.shape[-2:]))
        if not x:
            return
        kernel = tuple(min(extent, self.choose.choice((1, 2, 3, 3, 9))) for extent in x.shape[2:])
        stride = tuple(self.choose.choice((1, 1, 2, 3)) for _ in kernel)
        padding = tuple(self.choose.randint(0, size // 2) for size in kernel)
        name = self.choose.choice(("avg_pool2d", "max_pool2d", "im2col", "convolution", "adaptive"))
        if name == "adaptive":
            self.call("adaptive_avg_pool2d", x, kernel)
        elif name == "im2col":
            columns = self.call(name, x, kernel, 1, padding, stride)
            if columns and self.choose.randrange(2):
                self.call("im2col_backward", columns, x.shape[2:], kernel, 1, padding, stride)
        elif name == "convolution":
            groups = self.choose.choice((1, x.shape[1]))
            shape = (groups * self.choose.choice((1, 6)), x.shape[1] // groups, *kernel)
            weight = self._weight(shape, x.dtype, "convolution")
            self.call(name, x, weight, None, stride, padding, 1, False, 0, groups)
        else:
            options = kernel, stride, padding
            pooled = self.call(name, x, *options)
            if pooled and not self.choose.randrange(3):
                self.call("avg_pool2d_backward", pooled, x, *options)

    def product(self, x):
        if x.dtype.is_float and x.shape and x.shape[-1] < 300:
            shape = x.shape[-1], self.choose.choice((1, 3, 24))

            def fits(other):
                matrix = len(other.shape) == 2 and other.shape[1] < 300
                return matrix and (other.dtype, other.shape[0]) == (x.dtype, shape[0])

            if self.choose.randrange(2):
                self.call("matmul", x, self._partner(x, fits, shape))
            else:
                shape = shape[0], self.choose.choice((3, 24, 50, 70))
                self.call("matmul", x, self._weight(shape, x.dtype, "matmul"))

    def _weight(self, shape, dtype, kind):
        weight = self.new_input(shape, dtype)
        if self.choose.randrange(2):
            self.values.remove(weight)
            self.graph.packed[weight] = kind
        return weight

    def _indices(self, shape, extent):
        indices = self.new_input(shape, as_dtype(self.choose.choice(("int32", "int64"))))
        positive = self.call("abs", indices)
        return positive and self.call("remainder", positive, extent)

    def rearrange(self, x):
        if not x.shape or not x.exact.numel():
            return
        dim, number = self._axis(x), self.choose.randint(-3, 3)
        options = [
            ("flip", x, (dim,)),
            ("roll", x, (number,), (dim,)),
            ("repeat", x, tuple(self.choose.choice((1, 1, 2)) for _ in x.shape)),
            ("stack", [x, self._partner(x, lambda other: other.shape == x.shape, x.shape)], dim),
        ]
        if len(x.shape) > 1:
            options.append(("tril", x, number))
        if len(x.shape) in (2, 3) and x.dtype.is_float:
            widths = tuple(self.choose.randrange(min(x.shape[-1], 4)) for _ in range(2))
            options += [(name, x, widths) for name in ("reflection_pad1d", "replication_pad1d")]
        self.call(*self.choose.choice(options))

    def along_rows(self, x):
        """Only the values of a sort, as a rounding error could change its indices."""
        if not x.shape or not x.exact.numel():
            return
        dim, flag = self._axis(x), bool(self.choose.randrange(2))
        options = [
            ("cumsum", x, dim, x.dtype),
            ("sort", x, True, dim, flag),
            ("topk", x, self.choose.randint(1, x.shape[dim]), dim, flag),
        ]
        if x.dtype.is_float:
            options += [("var", x, (dim,), 0, flag), ("logsumexp", x, (dim,), flag)]
        self.call(*self.choose.choice(options))

    def indexed(self, x):
        if not x.shape or not x.exact.numel():
            return
        dim, count = self._axis(x), self.choose.choice(EXTENTS)
        shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
        name = self.choose.choice(("gather", "index_select", "scatter_add", "index_add"))
        if math.prod(shape) > self.max_size:
            return
        index = self._indices((count,) if name.startswith("index") else shape, x.shape[dim])

        def fits(other):
            return (other.shape, other.dtype) == (shape, x.dtype)

        sources = [self._partner(x, fits, shape)] if name.endswith("add") else []
        self.call(name, x, dim, index, *sources, dtypes=[x.dtype])

    def upsample(self, x):
        if x.dtype.is_float and x.exact.numel() and len(x.shape) >= 2:
            x = self.call("reshape", x, (1, math.prod(x.shape[:-2]), *x.shape[-2:]))
            if x and self.choose.randrange(2):
                self.call("upsample_nearest2d", x, (2 * x.shape[2], x.shape[3]))
            elif x:
                self.call("upsample_bilinear2d", x, (x.shape[2] + 1, 2 * x.shape[3]), False)

    def attention(self, x):
        if x.dtype.is_float and x.exact.numel() and len(x.shape) >= 2 and x.shape[-2] < 300:
            x = self.call("reshape", x, (1, math.prod(x.shape[:-2]), *x.shape[-2:]))
            # Bounded scores, or the softmax would magnify errors past any useful bound.
            if x and x.shape[-1] < 300 and (key := self.call("tanh", x)):
                self.call("prompt_flash_attention", key, key, x)

    def embedding(self, x):
        if len(x.shape) == 2 and x.exact.numel():
            shape = [self.choose.choice(EXTENTS) for _ in range(self.choose.randrange(3))]
            indices = self.new_input(shape, as_dtype(self.choose.choice(("int32", "int64"))))
            indices = self.call("clamp", indices, 0, x.shape[0] - 1)
            if indices:
                self.call("embedding", x, indices, dtypes=[x.dtype])


def _in_float64(function, *arguments):
    """The last argument is a dtype."""
    return function(*arguments[:-1], "float64")


MOVES = (
    *("binary",) * 4,
    *("unary", "slice", "permute", "reshape", "cat", "reduction") * 2,
    *("with_number", "where", "cast", "split", "gate", "softmax", "norm"),
    *("pad", "pad", "window", "window", "window", "product", "embedding"),
    *("rearrange", "along_rows", "indexed") * 2,
    *("product", "upsample", "attention"),
)


def random_graph(chooser, large=False, seed=0):
    """`seed` is that of the inputs' values."""
    return Builder(chooser, large, seed).build(chooser.choice((3, 5, 8, 8, 12, 20)))
