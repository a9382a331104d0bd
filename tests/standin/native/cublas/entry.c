/* The stand-in libcublas: each call is handed to cublas_calls.py, through the stand-in driver.
 * With -DREAL_HEADER and NVIDIA's headers on the path, the compiler checks these prototypes. */
#include <stddef.h>
#include <stdint.h>

#ifdef REAL_HEADER
#include <cublas_v2.h>
#else
typedef void *cublasHandle_t, *cudaStream_t;
typedef int cublasStatus_t, cublasOperation_t, cublasMath_t, cublasComputeType_t, cublasGemmAlgo_t;
typedef int cudaDataType, libraryPropertyType;
#endif

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found);

#define FORWARD(name, parameters, ...)                            \
    cublasStatus_t name parameters {                              \
        __typeof__(name) *target;                                 \
        cuGetProcAddress_v2(#name, (void **)&target, 0, 0, NULL); \
        return target(__VA_ARGS__);                               \
    }

FORWARD(cublasCreate_v2, (cublasHandle_t *handle), handle)
FORWARD(cublasDestroy_v2, (cublasHandle_t handle), handle)
FORWARD(cublasSetMathMode, (cublasHandle_t handle, cublasMath_t mode), handle, mode)
FORWARD(cublasSetStream_v2, (cublasHandle_t handle, cudaStream_t stream), handle, stream)
FORWARD(cublasSetWorkspace_v2, (cublasHandle_t handle, void *start, size_t size),
        handle, start, size)
FORWARD(cublasGemmStridedBatchedEx,
        (cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
         const void *alpha, const void *a, cudaDataType type_a, int lda, long long stride_a,
         const void *b, cudaDataType type_b, int ldb, long long stride_b,
         const void *beta, void *c, cudaDataType type_c, int ldc, long long stride_c,
         int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm),
        handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, stride_a, b, type_b, ldb, stride_b,
        beta, c, type_c, ldc, stride_c, batch, compute, algorithm)

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
    *value = type == 0 ? 13 : 0;
    return 0;
}

const char *cublasGetStatusName(cublasStatus_t status) {
    switch (status) {
    case 3: return "CUBLAS_STATUS_ALLOC_FAILED";
    case 7: return "CUBLAS_STATUS_INVALID_VALUE";
    case 15: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_EXECUTION_FAILED";
    }
}
