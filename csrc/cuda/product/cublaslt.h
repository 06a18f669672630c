/* The part of cuBLASLt that we use. It is declared here and loaded at run time, as the driver is.
 * .ci/slow/cublaslt checks these declarations against the headers and libraries of versions 12
 * and 13. */
#ifndef TACH_CUDA_CUBLASLT_H
#define TACH_CUDA_CUBLASLT_H

#include <stdint.h>

#include "tensortach/cuda.h"

typedef unsigned tach_lt_status;
typedef struct cublasLtContext *tach_lt_handle;

typedef struct {
    uint64_t data[8];
} tach_lt_algorithm;

typedef struct {
    tach_lt_algorithm algorithm;
    size_t workspace_bytes;
    tach_lt_status state;
    float waves;
    int reserved[4];
} tach_lt_heuristic;

typedef struct tach_lt_operation_st *tach_lt_operation;
typedef struct tach_lt_layout_st *tach_lt_layout;
typedef struct tach_lt_preference_st *tach_lt_preference;

#define TACH_LT_CONSTANTS(X)                                                                       \
    X(CUBLAS_STATUS_NOT_INITIALIZED, 1)                                                            \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                               \
    X(CUBLAS_STATUS_INVALID_VALUE, 7)                                                              \
    X(CUBLAS_STATUS_ARCH_MISMATCH, 8)                                                              \
    X(CUBLAS_STATUS_EXECUTION_FAILED, 13)                                                          \
    X(CUBLAS_STATUS_NOT_SUPPORTED, 15)                                                             \
    X(CUBLAS_COMPUTE_32F, 68)                                                                      \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                            \
    X(CUBLAS_OP_N, 0)                                                                              \
    X(CUBLAS_OP_T, 1)                                                                              \
    X(CUDA_R_32F, 0)                                                                               \
    X(CUDA_R_16F, 2)                                                                               \
    X(CUBLASLT_EPILOGUE_DEFAULT, 1)                                                                \
    X(CUBLASLT_EPILOGUE_RELU, 2)                                                                   \
    X(CUBLASLT_EPILOGUE_BIAS, 4)                                                                   \
    X(CUBLASLT_EPILOGUE_RELU_BIAS, 6)                                                              \
    X(CUBLASLT_EPILOGUE_GELU, 32)                                                                  \
    X(CUBLASLT_EPILOGUE_GELU_BIAS, 36)                                                             \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                              \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                              \
    X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                            \
    X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                                        \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                 \
    X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)                                               \
    X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                                       \
    X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                              \
    X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                                   \
    X(CUBLASLT_REDUCTION_SCHEME_MASK, 7)

/* Each function's result, name and parameters. */
// clang-format off
#define TACH_LT_FUNCTIONS(X)                                                                       \
    X(size_t, cublasLtGetVersion, (void))                                                          \
    X(const char *, cublasLtGetStatusString, (tach_lt_status))                                     \
    X(tach_lt_status, cublasLtCreate, (tach_lt_handle *))                                          \
    X(tach_lt_status, cublasLtMatmulDescCreate, (tach_lt_operation *, unsigned, unsigned))         \
    X(tach_lt_status, cublasLtMatmulDescDestroy, (tach_lt_operation))                              \
    X(tach_lt_status, cublasLtMatmulDescSetAttribute,                                              \
      (tach_lt_operation, unsigned, const void *, size_t))                                         \
    X(tach_lt_status, cublasLtMatrixLayoutCreate,                                                  \
      (tach_lt_layout *, unsigned, uint64_t, uint64_t, int64_t))                                   \
    X(tach_lt_status, cublasLtMatrixLayoutDestroy, (tach_lt_layout))                               \
    X(tach_lt_status, cublasLtMatrixLayoutSetAttribute,                                            \
      (tach_lt_layout, unsigned, const void *, size_t))                                            \
    X(tach_lt_status, cublasLtMatmulPreferenceCreate, (tach_lt_preference *))                      \
    X(tach_lt_status, cublasLtMatmulPreferenceDestroy, (tach_lt_preference))                       \
    X(tach_lt_status, cublasLtMatmulPreferenceSetAttribute,                                        \
      (tach_lt_preference, unsigned, const void *, size_t))                                        \
    X(tach_lt_status, cublasLtMatmulAlgoGetHeuristic,                                              \
      (tach_lt_handle, tach_lt_operation, tach_lt_layout, tach_lt_layout, tach_lt_layout,          \
       tach_lt_layout, tach_lt_preference, int, tach_lt_heuristic *, int *))                       \
    X(tach_lt_status, cublasLtMatmul,                                                              \
      (tach_lt_handle, tach_lt_operation, const void *, const void *, tach_lt_layout,              \
       const void *, tach_lt_layout, const void *, const void *, tach_lt_layout, void *,           \
       tach_lt_layout, const tach_lt_algorithm *, void *, size_t, tach_cuda_stream))
// clang-format on

#define TACH_LT_CONSTANT_(name, value) TACH_##name = (value),
enum { TACH_LT_CONSTANTS(TACH_LT_CONSTANT_) };

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define TACH_LT_POINTER_(result, name, parameters) result(*name) parameters;
typedef struct {
    tach_lt_handle handle; /* threads and streams may share it */
    TACH_LT_FUNCTIONS(TACH_LT_POINTER_)
} tach_lt_library;

/* Usable once tach_lt_load has found it. */
extern tach_lt_library tach_lt;

/* Loads cuBLASLt if there is one; finding none is not an error. Call it within TACH_CUDA_ENTER. */
tach_status tach_lt_load(bool *found);

tach_status tach_lt_checked(const char *what, tach_lt_status status);
#define TACH_LT(name, ...) tach_lt_checked(#name, tach_lt.name(__VA_ARGS__))

#endif
