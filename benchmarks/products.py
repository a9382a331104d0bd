"""Layers of real models, against PyTorch and ONNX Runtime.

Each contestant takes turns among copies of the weight that together are several times the cache,
as the layers of a model are. ONNX Runtime has them as constants, so it packs them too.
"""

import functools
import itertools

import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import aclnn
from aclnn.kernels.cpu.machine import host
from benchmarks import contestants, limits, suite, timing
from examples import mobilevlm

ROWS = (1, 8, 32, 128, 512)
# The depth and the columns. BERT and ViT have the same.
LAYERS = {
    "BERT attention": (768, 768),
    "BERT up": (768, 3072),
    "BERT down": (3072, 768),
    "SmolLM2 gate and up": (576, 3072),
    "TinyLlama attention": (2048, 2048),
}
# The channels, the map's side, the filters, their side, and the stride. A batch is one image.
CONVOLUTIONS = {
    "ResNet-50 stem 7x7 / 2": (3, 224, 64, 7, 2),
    "ResNet-50 3x3 at 56": (64, 56, 64, 3, 1),
    "ResNet-50 3x3 / 2 at 56": (128, 56, 128, 3, 2),
    "ResNet-50 3x3 at 14": (256, 14, 256, 3, 1),
    "ResNet-50 3x3 at 7": (512, 7, 512, 3, 1),
    "ResNet-50 1x1 at 56": (64, 56, 256, 1, 1),
    "ResNet-50 1x1 at 14": (1024, 14, 256, 1, 1),
    "MobileNetV2 stem 3x3 / 2": (3, 224, 32, 3, 2),
    "MobileNetV2 1x1 at 56": (144, 56, 24, 1, 1),
    "MobileNetV2 1x1 at 7": (160, 7, 960, 1, 1),
    "ViT patches": (3, 224, 768, 16, 16),
}
ROTATION_BYTES = max(128 << 20, 4 * host().usable_cache_bytes)
# A tiny weight would need thousands, and is a small part of what its layer reads.
MAX_COPIES = 64
GROUP = 32
INT4 = "int4 along N", "int4 along K"  # the axis along which an int32 holds eight
PROJECTOR_WIDTH = 2048
_multiplying = functools.cache(limits.multiplying)


def copies_of(weight, most=MAX_COPIES):
    return [weight.clone() for _ in range(min(most, -(-ROTATION_BYTES // weight.nbytes)))]


def in_turn(functions):
    turns = itertools.cycle(functions)
    return lambda: next(turns)()


def phase_two(operator, calls, expected, **options):
    """A function for each call's arguments. They share an output and a workspace."""
    out = torch.zeros_like(expected)
    executors = [operator.get_workspace_size(*each, out=out, **options)[1] for each in calls]
    workspace = aclnn.empty_workspace(executors[0])
    runs = [functools.partial(operator.run, workspace, each) for each in executors]
    for run in runs * 3:  # from the third on, a run is warm
        run()
    contestants.check(f"aclnn's {operator.name}", out, expected)
    return runs


@functools.cache
def _session_options():
    """One pool for all sessions, or each would leave its own threads spinning."""
    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads, options.log_severity_level = False, 4
    return options


def onnx_runtime(nodes, x, constants, expected):
    """`nodes` go from the dense `x` to a dense `y`, by the `constants` of each session."""
    out, runs = torch.zeros(expected.shape), []
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each.shape)]
        for name, each in (("x", x), ("y", out))
    ]
    for named in constants:
        values = [numpy_helper.from_array(each.numpy(), name) for name, each in named.items()]
        graph = helper.make_graph(nodes, "layer", *ends, values)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
        session = onnxruntime.InferenceSession(model.SerializeToString(), _session_options())
        binding = session.io_binding()
        for bind, name, each in ((binding.bind_input, "x", x), (binding.bind_output, "y", out)):
            bind(name, "cpu", 0, onnx.TensorProto.FLOAT, list(each.shape), each.data_ptr())
        runs.append(lambda s=session, b=binding, alive=(x, out): s.run_with_iobinding(b))
        runs[-1]()
    contestants.check("ONNX Runtime", out, expected)
    return runs


def race(field, operations):
    """The machine's peak takes its turn too, since it changes with the neighbours' load."""
    multiply, most = _multiplying()
    seconds = timing.race(
        {name: in_turn(each) for name, each in field.items()} | {"peak": multiply}
    )
    peak = most / seconds.pop("peak")
    return {"seconds": seconds, "operations": operations, "peak": peak}


def products(wanted):
    for name, (depth, columns) in LAYERS.items():
        # As `nn.Linear` holds them.
        weights = copies_of(torch.randn(columns, depth)) if wanted(name) else []
        packed = [aclnn.pack(each.T) for each in weights]
        for rows in ROWS if weights else ():
            x = torch.randn(rows, depth)
            expected = x @ weights[0].T
            constants = ({"w": each.T.contiguous()} for each in weights)
            node = helper.make_node("MatMul", ["x", "w"], ["y"])
            out = expected.clone()
            field = {
                "aclnn": phase_two(aclnn.matmul, [(x, each) for each in packed], expected),
                "aclnn, unpacked": phase_two(
                    aclnn.matmul, [(x, each.T) for each in weights], expected
                ),
                "eager": [functools.partial(torch.mm, x, each.T, out=out) for each in weights],
                "onnxruntime": onnx_runtime([node], x, constants, expected),
            }
            size = f"{rows}x{depth}x{columns}"
            yield {"job": name, "size": size, **race(field, 2 * rows * depth * columns)}


def convolutions(wanted):
    for (name, sizes), last in itertools.product(CONVOLUTIONS.items(), (False, True)):
        if not wanted(name):
            continue
        channels, side, filters, kernel, stride = sizes
        layout = torch.channels_last if last else torch.contiguous_format
        x = torch.randn(1, channels, side, side).contiguous(memory_format=layout)
        weight = torch.randn(filters, channels, kernel, kernel).contiguous(memory_format=layout)
        weights, padding = copies_of(weight), kernel // 2 * (kernel > stride)
        rest = torch.randn(filters), stride, padding
        expected = functional.conv2d(x, weight, *rest)
        packed = [aclnn.pack(each, "convolution") for each in weights]
        constants = ({"w": each.contiguous(), "b": rest[0]} for each in weights)
        sliding = {"strides": [stride] * 2, "pads": [padding] * 4}
        nodes, ends = [helper.make_node("Conv", ["x", "w", "b"], ["y"], **sliding)], (x, expected)
        if last:
            nodes = [
                helper.make_node("Transpose", ["x"], ["first"], perm=(0, 3, 1, 2)),
                helper.make_node("Conv", ["first", "w", "b"], ["last"], **sliding),
                helper.make_node("Transpose", ["last"], ["y"], perm=(0, 2, 3, 1)),
            ]
            ends = x.permute(0, 2, 3, 1), expected.permute(0, 2, 3, 1)
        field = {
            "aclnn": phase_two(aclnn.convolution, [(x, each, *rest) for each in packed], expected),
            "aclnn, unpacked": phase_two(
                aclnn.convolution, [(x, each, *rest) for each in weights], expected
            ),
            "eager": [functools.partial(functional.conv2d, x, each, *rest) for each in weights],
            "onnxruntime": onnx_runtime(nodes, ends[0], constants, ends[1]),
        }
        yield {
            "job": name,
            "input": f"channels {'last' if last else 'first'}",
            **race(field, 2 * expected.numel() * weight[0].numel()),
        }


def in_format(name, depth, columns):
    """An operator, a function from rows to its calls and their result, and the bytes of a call."""
    if not name.startswith("int"):
        weight = torch.randn(depth, columns).to(getattr(torch, name))
        packed = [aclnn.pack(each) for each in copies_of(weight, ROTATION_BYTES)]

        def calls(x):
            x = x.to(weight.dtype)
            return [(x, each) for each in packed], (x.float() @ weight.float()).to(x.dtype)

        return aclnn.matmul, calls, weight.nbytes
    weight = codes = torch.randint(-8, 8, (depth, columns), dtype=torch.int8)
    group = GROUP * name.startswith("int4")
    if name == "int4 along N":
        weight = aclnn.convert_weight_to_int4_pack(codes)
    elif name == "int4 along K":
        weight = aclnn.convert_weight_to_int4_pack(codes.T.contiguous()).T
    scale = torch.rand(depth // group if group else 1, columns).half()
    stored = [(aclnn.pack(each), scale.clone()) for each in copies_of(weight, ROTATION_BYTES)]
    plain = codes * scale.float().repeat_interleave(group or depth, 0)

    def calls(x):
        if name != "int8 by int8":
            return [(x, *each, None, None, group) for each in stored], x @ plain
        x, ones = (8 * x).to(torch.int8), torch.ones(len(x))
        return [(x, each, ones, scale[0]) for each, scale in stored], x.float() @ plain

    operator = aclnn.quant_matmul if name == "int8 by int8" else aclnn.weight_quant_batch_matmul
    return operator, calls, weight.nbytes + scale.nbytes


def formats(wanted):
    names = "float32", "float16", "bfloat16", "int8", *INT4, "int8 by int8"
    read, size = limits.reading(ROTATION_BYTES)
    for layer in filter(wanted, ("BERT up", "BERT down", "TinyLlama attention")):
        depth, columns = LAYERS[layer]
        stored = {name: in_format(name, depth, columns) for name in names}
        for rows in ROWS:
            x = torch.randn(rows, depth)
            field = {
                name: in_turn(phase_two(op, *calls(x))) for name, (op, calls, _) in stored.items()
            }
            seconds = timing.race(field | ({"read": read} if rows == 1 else {}))
            row = {"job": layer, "size": f"{rows}x{depth}x{columns}", "seconds": seconds}
            if rows == 1:
                row["bandwidth"] = size / seconds.pop("read")
                row["read"] = {name: moved for name, (*_, moved) in stored.items()}
            yield row


def projectors(wanted):
    for name in filter(wanted, mobilevlm.PROJECTORS):
        operator, module_type = mobilevlm.PROJECTORS[name]
        for dtype in ("float32", "bfloat16"):
            module, arguments = mobilevlm.random_case(
                module_type, PROJECTOR_WIDTH, getattr(torch, dtype)
            )
            eager = functools.partial(module, arguments[0])
            (run,) = phase_two(operator, [arguments], eager())
            seconds = timing.race({"aclnn": run, "eager": eager})
            yield {"job": name, "dtype": dtype, "seconds": seconds}


def rows(wanted):
    for measure in (products, convolutions, formats, projectors):
        table = measure.__name__
        for row in measure(functools.partial(wanted, table)):
            yield {"table": table, **row}


if __name__ == "__main__":
    suite.main("products", rows, __doc__)
