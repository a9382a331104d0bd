/* A libcuda.so.1, and a cuBLAS, whose calls all succeed at once and do nothing. */
#include <stdint.h>
#include <string.h>

typedef uint64_t Word;

static __thread Word contexts[16];
static __thread int depth;
static Word next_address = 1ull << 40;
/* So that the benchmark can tell that its calls arrive. */
Word launches, graph_launches;

static int nothing(void) { return 0; }
static int handle(Word *out) { *out = next_address += 1 << 30; return 0; }
static int zero(int *out) { *out = 0; return 0; }
static int one(int *out) { *out = 1; return 0; }
static int version(int *out) { *out = 13000; return 0; }
static int primary(Word *out) { *out = 4096; return 0; }
static int context_of(Word stream, Word *out) { return primary(out); }
static int current(Word *out) { *out = contexts[depth]; return 0; }
static int push(Word context) { contexts[++depth] = context; return 0; }
static int pop(Word *out) { *out = contexts[depth--]; return 0; }
static int not_capturing(Word stream, int *out) { return zero(out); }
static int on_first_device(int *out, int attribute, Word address) { return zero(out); }
static int launch(void) { ++launches; return 0; }
static int launch_graph(void) { ++graph_launches; return 0; }
static int pinned(void **out) { static int word; *out = &word; return 0; }

/* An H100's multiprocessors and compute capability, and support for pools. */
static int attribute(int *out, int which) {
    *out = which == 16 ? 132 : which == 75 ? 9 : which == 115;
    return 0;
}

static const struct { const char *name; void *function; } calls[] = {
    {"cuDriverGetVersion", version}, {"cuDeviceGetCount", one}, {"cuDeviceGet", zero},
    {"cuDeviceGetAttribute", attribute}, {"cuDevicePrimaryCtxRetain", primary},
    {"cuCtxGetCurrent", current}, {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop},
    {"cuStreamGetCtx", context_of}, {"cuStreamIsCapturing", not_capturing},
    {"cuPointerGetAttribute", on_first_device}, {"cuMemHostAlloc", pinned},
    {"cuMemAlloc", handle}, {"cuMemPoolCreate", handle}, {"cuMemAllocFromPoolAsync", handle},
    {"cuModuleLoadData", handle}, {"cuModuleGetFunction", handle}, {"cuEventCreate", handle},
    {"cuGraphCreate", handle}, {"cuGraphAddKernelNode", handle},
    {"cuGraphInstantiateWithFlags", handle},
    {"cuLaunchKernel", launch}, {"cuGraphLaunch", launch_graph},
    {"cuGetProcAddress", 0}, /* or a CUDA build of torch would believe in the card */
};

int cuGetProcAddress_v2(const char *name, void **function, int release, Word flags, int *status) {
    *function = nothing;
    for (unsigned index = 0; index < sizeof calls / sizeof *calls; ++index)
        if (!strcmp(name, calls[index].name)) *function = calls[index].function;
    if (status) *status = !*function;
    return 0;
}

int cublasGetProperty(int which, int *out) { *out = which ? 0 : 13; return 0; }
const char *cublasGetStatusName(int status) { return "CUBLAS_STATUS_SUCCESS"; }
int cublasCreate_v2(Word *out) { return handle(out); }
int cublasDestroy_v2(void) { return 0; }
int cublasSetMathMode(void) { return 0; }
int cublasSetStream_v2(void) { return 0; }
int cublasSetWorkspace_v2(void) { return 0; }
int cublasGemmStridedBatchedEx(void) { return launch(); }
