// A stand-in for cuBLASLt, on the emulated GPU. It refuses what NVIDIA's documentation refuses, and
// where that promises nothing, it mostly does what is least convenient for us.
#ifndef TACH_EMULATOR_CUBLASLT_DESCRIPTORS_H
#define TACH_EMULATOR_CUBLASLT_DESCRIPTORS_H

#include "device.h"

extern "C" {
#include "cuda/product/cublaslt.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define DECLARE(result, name, parameters) result name parameters;
TACH_LT_FUNCTIONS(DECLARE)
}

// emulator_fail_call works on these too, with a status of cuBLASLt's.
#define BEGIN_LT_CALL()                                                                            \
    const std::lock_guard lock(emulator::one_call);                                                \
    if (const CUresult refusal = emulator::admit(__func__, true)) return tach_lt_status(refusal)

struct tach_lt_operation_st {
    unsigned compute_type;
    int32_t transpose_a = TACH_CUBLAS_OP_N, transpose_b = TACH_CUBLAS_OP_N;
    uint32_t epilogue = TACH_CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct tach_lt_layout_st {
    unsigned type;
    uint64_t rows, columns;
    int64_t leading;
    int32_t batch = 1;
    int64_t batch_stride = 0;
};

struct tach_lt_preference_st {
    uint64_t workspace_bytes = 0;
    uint32_t reduction_schemes = TACH_CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[4] = {256, 256, 256, 256};
};

#endif
