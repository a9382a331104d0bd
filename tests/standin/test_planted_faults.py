"""The stand-in driver runs correct kernels correctly, and catches planted bugs.

Single instructions and the driver's calls are tested in `standin/test_*.py`.
"""

import struct

import numpy as np
import pytest
import torch

from tests import standin
from tests.standin import Status, kernels, spellings
from tests.standin.errors import DriverError
from tests.standin.harness import (
    ARCHITECTURES,
    DIALECTS,
    caught,
    check,
    clean_device,
    compile_cubin,
    context,
    download,
    driver,
    launch,
    load,
    run,
    upload,
)

every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)
both_dialects = pytest.mark.parametrize("architecture", DIALECTS)


@pytest.fixture(autouse=True)
def device():
    with clean_device():
        yield


@every_architecture
def test_struct_and_scalar_parameters_with_vector_accesses(architecture):
    kernel = load(
        "Arguments a, signed char c, short s, double d",
        """if (i >= a.count) return;
        float4 v = __ldcs(a.in + i), w = __ldg(a.in + a.count - 1 - i);
        __stcg(a.out + i, make_float4(v.x * a.scale[i & 1], v.y + c, w.z + s, w.w * d));""",
        architecture,
        "struct Arguments { const float4 *in; float4 *out; int count; float scale[2]; };",
    )
    values = np.random.default_rng(0).normal(size=(70, 4)).astype(np.float32)
    out = upload(np.zeros_like(values))
    arguments = struct.pack("QQiff4x", upload(values), out, 70, 2, 3)
    launch(kernel, arguments, np.int8(-5), np.int16(-300), np.float64(0.5), grid=3)
    scale = np.resize(np.float32([2, 3]), 70)
    columns = values[:, 0] * scale, values[:, 1] - 5, values[::-1, 2] - 300, values[::-1, 3] / 2
    assert np.array_equal(download(out, np.empty_like(values)), np.stack(columns, 1))
    assert standin.launches == [standin.Launch("kernel", (3, 1, 1), (32, 1, 1), 0, 0)]


@both_dialects
def test_narrow_accesses_and_three_dimensional_launch(architecture):
    kernel = load(
        "char4 *a, short2 *b, unsigned char *c, longlong2 *out",
        """i = ((blockIdx.z * gridDim.y + blockIdx.y) * blockDim.z + threadIdx.z) * blockDim.y;
        i = (i + threadIdx.y) * blockDim.x + threadIdx.x;
        char4 p = a[i]; short2 q = __ldcg(b + i);
        out[i] = make_longlong2(p.x * q.y + c[i], p.w - q.x);
        a[i] = make_char4(p.w, p.z, p.y, p.x);""",
        architecture,
    )
    random = np.random.default_rng(1)
    a = random.integers(-128, 128, (144, 4), np.int8)
    b = random.integers(-(2**15), 2**15, (144, 2), np.int16)
    c, out, wide = random.integers(0, 256, 144, np.uint8), np.zeros((144, 2), int), a.astype(int)
    run(kernel, a, b, c, out, grid=(1, 2, 3), block=(4, 3, 2))
    assert np.array_equal(out.T, [wide[:, 0] * b[:, 1] + c, wide[:, 3] - b[:, 0]])
    assert np.array_equal(a, wide[:, ::-1])


@both_dialects
def test_32_byte_accesses(architecture):
    prelude = "struct alignas(32) Eight { int items[8]; };"
    data, out = np.arange(256, dtype=np.int32).reshape(32, 8), np.zeros((32, 8), np.int32)
    run(load("Eight *data, Eight *out", "out[i] = data[31 - i];", architecture, prelude), data, out)
    assert np.array_equal(out, data[::-1])


@every_architecture
def test_block_reduction(architecture):
    kernel = load(
        "int *data, int *out",
        """__shared__ int partial[4]; extern __shared__ int total[];
        int sum = data[i];
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (i % 32 == 0) partial[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x < 32) {
            if (threadIdx.x < 2) partial[threadIdx.x] += partial[threadIdx.x + 2];
            __syncwarp();
            if (threadIdx.x == 5) total[0] = partial[0] + partial[1];
        }
        __syncthreads();
        out[i] = total[0];""",
        architecture,
    )
    data, out = np.arange(384, dtype=np.int32).reshape(3, 128) ** 2, np.zeros((3, 128), np.int32)
    run(kernel, data, out, grid=3, block=128, shared=4)
    assert (out == data.sum(1, keepdims=True)).all()


@both_dialects
def test_shuffles_and_votes(architecture):
    kernel = load(
        "int (*out)[32]",
        """__shared__ int slots[32];
        out[0][i] = __shfl_down_sync(~0u, i, 3, 8); out[1][i] = __shfl_up_sync(~0u, i, 2, 16);
        out[2][i] = __shfl_sync(~0u, i, 5, 4); out[3][i] = __shfl_xor_sync(~0u, 1.0 * i, 2, 4);
        out[4][i] = __ballot_sync(0xFFu << (i & 24), i % 3 == 0) >> (i & 24);
        out[5][i] = __any_sync(~0u, i == 7) + 2 * __all_sync(~0u, i != 7);
        slots[i] = i; __syncwarp();
        int next = slots[(i + 1) % 32]; __syncwarp();
        slots[i] += next; __syncwarp();
        out[6][i] = slots[31 - i];""",
        architecture,
    )
    out, i = np.zeros((7, 32), np.int32), np.arange(32)
    run(kernel, out)
    assert np.array_equal(
        out,
        [
            np.where(i % 8 < 5, i + 3, i),
            np.where(i % 16 >= 2, i - 2, i),
            i // 4 * 4 + 1,
            i ^ 2,
            np.packbits(i % 3 == 0, bitorder="little").repeat(8),
            np.ones(32),
            (i + (i + 1) % 32)[::-1],
        ],
    )


@every_architecture
def test_tables_calls_and_local_arrays(architecture):
    prelude = """__constant__ short near[4] = {1, -2, 3}; __device__ const double far[2] = {.5, 8};
    __device__ __noinline__ double inner(int i) { return far[i & 1]; }
    __device__ __noinline__ double2 outer(int i, const int *local) {
        return make_double2(inner(i) + inner(i + 1) * 2, local[i % 5] * near[i & 3]);
    }"""
    kernel = load(
        "double2 *out",
        """int local[5]; for (int k = 0; k < 5; k++) local[k] = i + k;
        out[i] = outer(i, local);""",
        architecture,
        prelude,
    )
    out, i = np.zeros((32, 2)), np.arange(32)
    run(kernel, out)
    expected = np.where(i % 2, 9, 16.5), (i + i % 5) * np.array([1, -2, 3, 0])[i % 4]
    assert np.array_equal(out.T, expected)


@both_dialects
def test_switch(architecture):
    cases = "".join(
        f"case {k}: out[i] = out[i] * {k + 2} / (i + {k}); break;" for k in range(1, 20)
    )
    out, i = np.full(32, 1000, np.int32), np.arange(1, 20)
    run(load("int *out", f"switch (i) {{ {cases} }}", architecture), out)
    assert out.tolist() == [1000, *(1000 * (i + 2) // (2 * i)), *[1000] * 12]


def _pi_times(function):
    return lambda x: function(np.pi * np.fmod(x, 2))


_MATHS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sqrt", "rint", "floor")},
    "erf": lambda x: torch.erf(torch.from_numpy(x)).numpy(),
    "erfc": lambda x: torch.erfc(torch.from_numpy(x)).numpy(),
    "sinpi": _pi_times(np.sin),
    "cospi": _pi_times(np.cos),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow,x[i]": lambda x: x**x,
    "fmod,3": lambda x: np.fmod(x, 3),
    "copysign,-x[i]": lambda x: -x,
    "ldexp,i-9": lambda x: np.ldexp(x, np.arange(len(x)) - 9),
}


@every_architecture
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_libdevice(architecture, name, dtype):
    suffix = "f" if name == "float" else ""
    body = "".join(
        f"out[{row}][i] = {function}{suffix}(x[i]{comma}{other});"
        for row, (function, comma, other) in enumerate(call.partition(",") for call in _MATHS)
    )
    special = [0, -0.0, 1, -3, 2.5, 1e-40, 1e6 + 0.25, 3e15, 1e30, np.inf, -np.inf, np.nan]
    x = np.array([*special, *np.random.default_rng(2).normal(size=52) * 4], dtype)
    out, limits = np.zeros((len(_MATHS), 64), dtype), np.finfo(dtype)
    run(load(f"{name} *x, {name} (*out)[64]", body, architecture), x, out, block=64)
    for (call, reference), actual in zip(_MATHS.items(), out):
        with np.errstate(all="ignore"):
            expected = reference(x.astype(np.float64)).astype(dtype)
        absolute = 8 * (limits.eps if call.endswith("pi") else limits.smallest_subnormal)
        np.testing.assert_allclose(actual, expected, 8 * limits.eps, absolute, err_msg=call)


def test_offsets_past_32_bits():
    size = 2**33 + 32
    address = standin.reserve(size)
    launch(load("char *data", "data[(1ll << 33) + i] = i;"), address)
    assert bytes(standin.view(address + 2**33, 32)) == bytes(range(32))
    check(driver.cuMemFree(address))


# `data` is 64 zeros and the block has 64 threads; `zero` hides a bug from the compiler.
_PLANTED = {
    "global overrun": ("bounds", "offset 256 of a global", "data[i + 1] = 0;"),
    "global underrun": ("bounds", "offset -4 of a global", "data[i] = data[i - 1];"),
    "far overrun": ("bounds", "global", "data[i + (1ll << 32)] = 0;"),
    "null pointer": ("bounds", "not a device address", "*((int **)data)[0] = 1;"),
    "shared overrun": ("bounds", "shared variable", "s[i + 1] = i; BARRIER data[i] = s[i];"),
    "dynamic shared": ("bounds", "shared variable of 0", "extern __shared__ int d[]; d[i] = 1;"),
    "local overrun": (
        "bounds",
        "local variable",
        "int a[8]; for (int k = 0; k < 8; k++) a[k] = data[k]; data[i] = a[i + zero];",
    ),
    "const overrun": ("bounds", "const variable", "data[i] = near[i];"),
    "table overrun": ("bounds", "global variable", "data[i] = far[i];"),
    "param overrun": ("bounds", "param variable", "data[i] = extra.items[i];"),
    "global alignment": ("alignment", "16 bytes", "__stcs((int4 *)(data + 2), int4{i, i, i, i});"),
    "shared alignment": (
        "alignment",
        "4 bytes",
        "s[i] = i; BARRIER data[i] = *(int *)((char *)s + zero + 2);",
    ),
    "const alignment": ("alignment", "4 bytes", "data[i] = *(int *)((char *)near + zero + 1);"),
    "exit before barrier": ("barrier", "has exited", "if (i == 40) return; BARRIER data[i] = 1;"),
    "divergent barrier": (
        "barrier",
        "at another",
        "if (i < 32) { data[i] = 1; BARRIER s[i] = 2; } else { s[i] = 3; BARRIER data[i] = s[0]; }",
    ),
    "no barrier before read": ("race", "since thread", "s[i] = i; data[i] = s[63 - i];"),
    "no barrier before reuse": ("race", "read", "s[i] = i; BARRIER data[i] = s[i ^ 1]; s[i] = 0;"),
    "broadcast then reuse": ("race", "read", "s[i] = i; BARRIER data[i] = s[63]; s[i] = 0;"),
    "two writers": ("race", "wrote", "s[i / 2] = i; BARRIER data[i] = s[0];"),
    "warp barrier only": ("race", "since", "s[i] = i; __syncwarp(); data[i] = s[i ^ 32];"),
    "shuffle is no barrier": ("race", "wrote", "s[i] = i; data[i] = s[__shfl_sync(~0u, i, 0)];"),
    "lane not in mask": ("shuffle", "not in its mask", "data[i] = __shfl_sync(0xFFFF, i, 0);"),
    "source not in mask": (
        "shuffle",
        "reads lane 16",
        "if (i < 16) data[i] = __shfl_down_sync(0xFFFF, i, 1);",
    ),
    "exited source": ("shuffle", "reads lane", "if (i < 9) data[i] = __shfl_xor_sync(~0u, i, 1);"),
    "absent lanes": ("shuffle", "never", "if (i < 16) data[i] = __shfl_sync(~0u, i, 0); BARRIER"),
    "trap": ("trap", "trapped", "if (i == 3) __trap();"),
}
_PLANTED_PRELUDE = """#define BARRIER __syncthreads();
__constant__ int near[4] = {1, 2, 3, 4}; __device__ const int far[4] = {5, 6, 7, 8};
struct Extra { int items[4]; };"""


@both_dialects
@pytest.mark.parametrize("bug", _PLANTED)
def test_planted_bug(bug, architecture):
    kind, text, body = _PLANTED[bug]
    kernel = load(
        "int *data, int zero, const __grid_constant__ Extra extra",
        f"__shared__ volatile int s[64];\n{body}",
        architecture,
        _PLANTED_PRELUDE,
    )
    data = upload(np.zeros(64, np.int32))
    with caught(kind, text):
        launch(kernel, data, 0, bytes(16), block=64)


@every_architecture
def test_fault_names_the_line_and_thread(architecture):
    body = "data[0] = data[1] + 1;\nif (i == 37)\n    data[i] = 2;\ndata[2] *= 3;"
    kernel = load("volatile int *data", body, architecture)
    with caught("bounds", "test.cu:4, block (1, 0, 0), thread (5, 0, 0)", Status.ILLEGAL_ADDRESS):
        run(kernel, np.zeros(4, np.int32), grid=2)


def test_freed_host_and_foreign_memory():
    kernel, host = load("int *data", "data[i] = 1;"), np.zeros(32, np.int32)
    with context(1):
        foreign = upload(host)
    with caught("context", "memory of device 1"):
        launch(kernel, foreign)
    check(driver.cuMemFree(foreign))
    with caught("bounds", "freed"):
        launch(kernel, foreign)
    with caught("bounds", "not a device address"):
        launch(kernel, host.ctypes.data)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"grid": 0}, "grid"),
        ({"grid": 2**31}, "grid"),
        ({"grid": (1, 65536)}, "grid"),
        ({"block": 1025}, "block"),
        ({"block": (1, 1, 65)}, "block"),
        ({"block": (16, 16)}, "launch bounds of 128"),
        ({"shared": 48 * 1024 + 1}, "shared"),
    ],
)
def test_launch_limits(options, text):
    with caught("launch", text, Status.INVALID_VALUE):
        launch(load("", "", bounds="__launch_bounds__(128)"), **options)
    assert not standin.launches


@both_dialects
def test_stack_frames_are_counted(architecture):
    load("float *x", "x[i] = expf(x[i]);", architecture)
    assert standin.counters.stack_frames == 0
    body = "float a[99]; for (int k = 0; k < n; ++k) a[k] = x[k]; x[i] = a[i];"
    load("float *x, int n", body, architecture)
    assert standin.counters.stack_frames == 1


def test_parameter_limit(monkeypatch):
    monkeypatch.setattr(kernels, "PARAMETER_LIMIT", 4096)  # NVRTC itself refuses the real one
    with caught("launch", "4097 bytes of parameters"):
        launch(load("Big big", "", prelude="struct Big { char bytes[4097]; };"), bytes(4097))


@pytest.mark.parametrize(("built", "actual"), [(90, 80), (80, 90), (90, 120), (86, 80)])
def test_wrong_architecture(built, actual):
    standin.set_architecture(actual)
    with caught("architecture", f"sm_{built}", Status.NO_BINARY_FOR_GPU):
        check(driver.cuModuleLoadData(compile_cubin("__global__ void kernel() {}", built)))


def test_unreadable_images():
    with caught("image", "not a cubin"):
        check(driver.cuModuleLoadData(b".version 9.0\0"))
    with caught("image", "-lineinfo"):
        check(driver.cuModuleLoadData(compile_cubin("__global__ void kernel() {}", 90, False)))


def test_wrong_context_or_stream():
    kernel = load("", "")
    with context(1):
        foreign = check(driver.cuStreamCreate(0))
        with caught("context", "a function of device 0"):
            launch(kernel)
    with caught("context", "a stream of device 1"):
        launch(kernel, stream=foreign)
    check(driver.cuStreamDestroy(foreign))
    for stream in (foreign, 0xBAD):
        with caught("handle", "Stream", Status.INVALID_HANDLE):
            launch(kernel, stream=stream)
    assert not standin.launches


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("atomicAdd(data, i);", "add"),
        ("data[i] = clock();", "%clock"),
        ('asm("prmt.b32.f4e %0, %0, %0, %0;" : "+r"(data[i]));', "prmt.b32.f4e"),
        ("data[i] = again(i);", "recursive"),
    ],
)
def test_unknown_ptx_is_refused(body, text):
    prelude = "__device__ int again(int n) { return n < 2 ? n : again(n - 1) * again(n - 2) + 1; }"
    with caught("unsupported", text, Status.INVALID_PTX):
        load("int *data", body, prelude=prelude)


@pytest.mark.parametrize("mnemonic", ["add.rn.f16", "ld.global.mmio.u32", "mma.sync", "add.s32.x"])
def test_unknown_spelling_is_refused(mnemonic):
    with pytest.raises(DriverError, match=mnemonic):
        spellings.decode(mnemonic)


def test_unknown_driver_call_is_refused():
    with caught("unsupported", "cuMemAllocManaged", Status.NOT_SUPPORTED):
        check(driver.cuMemAllocManaged(16, 1))
