"""Each rule that takes a Python number, at the edges of each dtype, and each mixture of dtypes."""

import functools
import itertools
import operator

import pytest
import torch

from aclnn.pytorch.compiler.adapter import compile_aten, compile_graph
from aclnn.pytorch.compiler.placement import Placer
from aclnn.pytorch.compiler.rules import RULES
from aclnn.pytorch.compiler.settings import read_options
from tests.opinfo.databases import DTYPES, EVERYTHING, FLOATS, generator, share
from tests.opinfo.trials import compiled, is_due_to_tracing, outcome, plain_backend, problem, taken
from tests.opinfo.variants import EDGE_NUMBERS, extreme_values

pytestmark = pytest.mark.filterwarnings("ignore")

aten = torch.ops.aten
# Stand for the number, for tensors of the dtype under test, and for that dtype.
N, X, Y, MASK, SQUARE, ROW, DTYPE = "N", "X", "Y", "MASK", "SQUARE", "ROW", "DTYPE"
BATCH, INDEX, SORTED = "BATCH", "INDEX", "SORTED"
NAMES = X, Y, MASK, SQUARE, BATCH, INDEX, SORTED, N  # those of `tensors_of`, and the number
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor", "__lshift__", "__rshift__"
ARITHMETIC = "add", "sub", "mul", "div"


def call(name, *args, **kwargs):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default"), args, kwargs


CALLS = [
    *(call(f"{name}.Scalar", X, N) for name in (*ARITHMETIC, "rsub", *COMPARISONS)),
    *(call(f"{name}.Tensor", *pair) for name in ARITHMETIC for pair in ((X, N), (N, X))),
    *(call(f"{name}.Tensor", X, Y, alpha=N) for name in ("add", "sub", "rsub")),
    *(call(f"{name}.Scalar", X, 3, N) for name in ("add", "sub", "rsub")),
    *(call(name, X, N) for name in ("pow.Tensor_Scalar", "clamp_min", "clamp_max", "leaky_relu")),
    *(call(name, X, *bounds) for name in ("clamp", "hardtanh") for bounds in ((N, 5), (1, N))),
    *(call("hardtanh_backward", Y, X, *bounds) for bounds in ((N, 5), (1, N))),
    *(call(name, X, Y, X, value=N) for name in ("addcmul", "addcdiv")),
    *(call("addmm", SQUARE, SQUARE, SQUARE, **{name: N}) for name in ("alpha", "beta")),
    *(call("baddbmm", SQUARE, BATCH, BATCH, **{name: N}) for name in ("alpha", "beta")),
    *(call(name, X, N) for name in ("full_like", "fill.Scalar")),
    *(call(f"{name}.Scalar", X, N) for name in ("fmod", "remainder", "floor_divide", *BITWISE)),
    *(call(f"bitwise_{side}_shift.Tensor_Scalar", X, N) for side in ("left", "right")),
    *(call(name, N, X) for name in ("remainder.Scalar_Tensor", "xlogy.Scalar_Self")),
    # With "trunc", eager mode ends the process when it divides the least integer by -1.
    call("div.Scalar_mode", X, N, rounding_mode="floor"),
    *(call(name, X, N) for name in ("xlogy.Scalar_Other", "elu", "celu", "softplus")),
    *(call("threshold", X, *numbers) for numbers in ((N, 5), (1, N))),
    call("lerp.Scalar", X, Y, N),
    call("elu_backward", Y, N, 1, 1, False, X),
    call("softplus_backward", Y, X, N, 20),
    call("pow.Scalar", N, X),
    call("masked_fill.Scalar", X, MASK, N),
    call("threshold_backward", Y, X, N),
    call("leaky_relu_backward", Y, X, N, False),
    call("native_dropout_backward", X, MASK, N),
    call("constant_pad_nd", X, [1, 2], N),
    call("new_full", X, [3], N),
    call("full", [3], N, dtype=DTYPE),
    call("scalar_tensor", N, dtype=DTYPE),
    *(
        call(f"{name}.correction", SQUARE, [1], correction=N)
        for name in ("var", "var_mean", "std", "std_mean")
    ),
    *(call(name, X, 0, INDEX, N) for name in ("scatter.value", "index_fill.int_Scalar")),
    call("scatter.value_reduce", X, 0, INDEX, N, reduce="add"),
    call("index_add", X, 0, INDEX, Y, alpha=N),
    call("searchsorted.Scalar", SORTED, N),
    call("bucketize.Scalar", N, SORTED),
    call("histc", SORTED, 4, -7, N),
    call("linalg_vector_norm", SQUARE, N, [1]),
    call("arange.start_step", N, N, 2, dtype=DTYPE),
]
PAIRS = [
    *(call(f"{name}.Tensor", X, Y) for name in (*ARITHMETIC, "rsub", *COMPARISONS)),
    *(call(name, X, Y) for name in ("maximum", "minimum", "clamp_min.Tensor", "clamp_max.Tensor")),
    *(
        call(name, X, Y)
        for name in ("pow.Tensor_Tensor", "logical_and", "bitwise_or.Tensor", "copy")
    ),
    *(call(name, X, Y, X) for name in ("addcmul", "addcdiv")),
    *(call(name, Y, X) for name in ("tanh_backward", "silu_backward", "gelu_backward")),
    *(call(name, X, Y, 0) for name in ("threshold_backward", "slice_scatter")),
    *(call(name, X, Y) for name in ("atan2", "xlogy.Tensor", "fmod.Tensor", "floor_divide")),
    call("clamp.Tensor", X, Y, X),
    call("where.self", MASK, X, Y),
    call("masked_fill.Tensor", X, MASK, Y),
    call("cat", [X, Y]),
    call("_to_copy", Y, dtype=DTYPE),
    call("sum.dim_IntList", ROW, [0], dtype=DTYPE),
]
# Whole vectors of every dtype, since PyTorch's scalar loops round some 16-bit products twice.
LENGTH = 128


def label(entry):
    op, args, kwargs = entry
    return f"{op}({', '.join(map(str, (*args, *kwargs)))})".removeprefix("aten.")


def sample(dtype, seed):
    values = (torch.randn(LENGTH, generator=torch.Generator().manual_seed(seed)) * 9).double()
    values = values.to(dtype) if dtype.is_floating_point else values.long().to(dtype)
    edges = extreme_values(dtype) + ([0.1, -0.7, 2.5] if dtype.is_floating_point else [])
    values[seed : seed + len(edges)] = torch.tensor(edges, dtype=dtype)
    return values


def as_function(entry, dtype, names):
    """The call, of the values that `names` stand for. A region copies the result of a fill."""
    op, args, kwargs = entry

    def function(*values, apply=lambda op, args, kwargs: op(*args, **kwargs)):
        known = {DTYPE: dtype, **dict(zip(names, values))}
        given = torch.fx.node.map_aggregate((args, kwargs), lambda each: known.get(each, each))
        result = apply(op, *given)
        if len(op._schema.returns) > 1:
            result = apply(operator.getitem, (result, 0), {})
        return (apply(aten.clone.default, (result,), {}),)

    return function


def with_run_time_numbers(function, values):
    """Compiled from a graph whose numbers are inputs, as they are once Dynamo sees them vary."""
    graph, mode = torch.fx.Graph(), torch._subclasses.FakeTensorMode()

    def apply(op, args, kwargs):
        node = graph.call_function(op, tuple(args), dict(kwargs))
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
        with mode, torch._dispatch.python.enable_python_dispatcher():
            node.meta["val"] = op(*args, **kwargs)
        return node

    inputs = [graph.placeholder(f"x{at}") for at in range(len(values))]
    for node, value in zip(inputs, values):
        node.meta["val"] = mode.from_tensor(value) if isinstance(value, torch.Tensor) else value
    graph.output(function(*inputs, apply=apply))
    settings = read_options({"everything": True})
    run, report = compile_aten(
        torch.fx.GraphModule({}, graph), "inference", Placer(settings), settings
    )
    return lambda *given: run(list(given)), report


def compare(function, ours, tensors, numbers, ops, tally, traced=None):
    def result(function, tensors):
        return outcome(lambda *given: function(*given, *numbers), tensors, [False] * len(tensors))

    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    found, expected = result(ours, tensors), result(function, tensors)
    precise = functools.cache(lambda: result(function, wide))
    if text := problem(found, expected, precise, ops()):
        if traced and is_due_to_tracing(
            found, expected, result(traced, tensors), precise, ops(), tally
        ):
            return
        described = [(each.dtype, each.ndim) for each in tensors[:2]]
        tally.failures.append(f"{described} {numbers}: {text}")
    else:
        tally["errors alike" if expected.error else "calls alike"] += 1
        tally.took(() if expected.error else ops() - {"fma"})


def tensors_of(dtype):
    return [
        sample(dtype, 0),
        sample(dtype, 5),
        sample(torch.bool, 1) ^ (sample(torch.int8, 2) > 0),
        sample(dtype, 0)[-16:].view(4, 4),
        sample(dtype, 0)[-32:].view(2, 4, 4),
        torch.arange(LENGTH) * 5 % LENGTH,
        sample(dtype, 0)[-32:].sort().values,
    ]


def judged(entry, reports):
    _, args, kwargs = entry
    scales = "alpha" in kwargs or args == (X, 3, N)
    return lambda: taken(reports) | ({"fma"} if scales else set())


def compiled_if_valid(function, values):
    """None where tracing refuses the dtypes, before there is any graph to give a back end."""
    try:
        with (
            torch._subclasses.FakeTensorMode() as mode,
            torch._dispatch.python.enable_python_dispatcher(),
        ):
            function(*(mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in values))
    except Exception:
        return None
    return with_run_time_numbers(function, values)


@pytest.mark.parametrize("entry", share(CALLS, 8, "numbers"), ids=label)
def test_numbers_at_the_edges(entry, tally):
    # Some ops take only integers.
    dtypes = dict.fromkeys([torch.float32, torch.int32, *share(DTYPES[1:], 1, label(entry))])
    for dtype, numbers in itertools.product(dtypes, EDGE_NUMBERS.values()):
        function, tensors = (
            as_function(entry, dtype, NAMES),
            tensors_of(dtype),
        )
        if made := compiled_if_valid(function, [*tensors, numbers[0]]):
            ours, report = made
            tally["graphs"] += 1
            for number in numbers:
                compare(function, ours, tensors, [number], judged(entry, [report]), tally)
    tally.check()
    assert tally["aten.clone"], "aclnn took no op"


@pytest.mark.parametrize("entry", share(PAIRS, 4, "pairs"), ids=label)
def test_mixed_dtypes_and_ranks(entry, tally):
    pairs = list(itertools.product(DTYPES, repeat=2))
    choices = generator(label(entry))
    for first, second in (torch.float32,) * 2, *choices.sample(pairs, 30 if EVERYTHING else 6):
        function = as_function(entry, first, (X, Y, MASK, ROW))
        x, y, mask = sample(first, 0), sample(second, 5), tensors_of(first)[2]
        for operands in ((x, y), choices.choice(((x[-1], y), (x, y[-1])))):
            tensors = [*operands, mask, y[None]]
            if made := compiled_if_valid(function, tensors):
                tally["graphs"] += 1
                compare(function, made[0], tensors, [], judged(entry, [made[1]]), tally)
    tally.check()
    assert tally["aten.clone"], "aclnn took no op"


@pytest.mark.parametrize("entry", share(CALLS, 3, "changing"), ids=label)
def test_numbers_that_change_under_torch_compile(entry, tally):
    """Dynamo makes an integer a symbol and a float a tensor, or else compiles for each value."""
    choices = generator(label(entry), "changing")
    for kind, dtypes in ((int, (torch.float16, *DTYPES[5:9])), (float, FLOATS[:3])):
        dtype, reports = choices.choice(dtypes), []
        function, tensors = (
            as_function(entry, dtype, NAMES),
            tensors_of(dtype),
        )
        backend = functools.partial(compile_graph, settings=read_options(None), reports=reports)
        ours, traced = (compiled(function, each, dynamo=True) for each in (backend, plain_backend))
        first, *others = EDGE_NUMBERS[kind]
        for number in (first, first + 1, *choices.sample(others, len(others))):
            compare(function, ours, tensors, [number], judged(entry, reports), tally, traced)
            if len(reports) > 3:
                break
        tally["graphs through torch.compile"] += len(reports)
    tally.check()


def test_every_rule_that_takes_a_number_is_listed():
    def takes_number(name):
        schema = torch._C._get_schema(*(*name.split("."), "")[:2])
        return any(str(each.type) in ("number", "Optional[number]") for each in schema.arguments)

    listed = {op.name() for op, _, _ in CALLS} | {"aten::arange", "aten::arange.start"}
    assert {
        name for name, rule in RULES.items() if takes_number(name) and not rule.writes
    } <= listed
