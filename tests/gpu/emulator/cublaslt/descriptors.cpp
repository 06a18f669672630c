// The handle, and the descriptors with their attributes.
#include "descriptors.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

struct cublasLtContext {};

namespace {

constexpr tach_lt_status invalid = TACH_CUBLAS_STATUS_INVALID_VALUE;

std::atomic<long> live_descriptors;

template <typename T> tach_lt_status create(T **out, const T &descriptor) {
    *out = new T(descriptor);
    live_descriptors++;
    return 0;
}

template <typename T> tach_lt_status destroy(T *descriptor) {
    delete descriptor;
    live_descriptors--;
    return 0;
}

template <typename T> tach_lt_status set(T &attribute, const void *value, size_t bytes) {
    if (!value || bytes != sizeof(T)) return invalid;
    memcpy(static_cast<void *>(&attribute), value, bytes);
    return 0;
}

} // namespace

extern "C" {

long emulator_live_cublaslt_descriptors() { return live_descriptors; }

size_t cublasLtGetVersion() { return 130000; }
const char *cublasLtGetStatusString(tach_lt_status) { return "from the emulator"; }

// With EMULATED_GPU_NO_CUBLASLT set, it is like a copy that is too new for the driver.
tach_lt_status cublasLtCreate(tach_lt_handle *handle) {
    BEGIN_LT_CALL();
    emulator::spend_loading_time();
    if (getenv("EMULATED_GPU_NO_CUBLASLT")) return TACH_CUBLAS_STATUS_NOT_INITIALIZED;
    static cublasLtContext the_handle;
    *handle = &the_handle;
    return 0;
}

tach_lt_status cublasLtMatmulDescCreate(tach_lt_operation *out, unsigned compute_type,
                                        unsigned scale_type) {
    BEGIN_LT_CALL();
    return scale_type == TACH_CUDA_R_32F ? create(out, {compute_type}) : invalid;
}

tach_lt_status cublasLtMatrixLayoutCreate(tach_lt_layout *out, unsigned type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    BEGIN_LT_CALL();
    return create(out, {type, rows, columns, leading});
}

tach_lt_status cublasLtMatmulPreferenceCreate(tach_lt_preference *out) {
    BEGIN_LT_CALL();
    return create(out, {});
}

tach_lt_status cublasLtMatmulDescDestroy(tach_lt_operation operation) { return destroy(operation); }
tach_lt_status cublasLtMatrixLayoutDestroy(tach_lt_layout layout) { return destroy(layout); }
tach_lt_status cublasLtMatmulPreferenceDestroy(tach_lt_preference preference) {
    return destroy(preference);
}

tach_lt_status cublasLtMatmulDescSetAttribute(tach_lt_operation operation, unsigned attribute,
                                              const void *value, size_t bytes) {
    BEGIN_LT_CALL();
    switch (attribute) {
    case TACH_CUBLASLT_MATMUL_DESC_TRANSA: return set(operation->transpose_a, value, bytes);
    case TACH_CUBLASLT_MATMUL_DESC_TRANSB: return set(operation->transpose_b, value, bytes);
    case TACH_CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation->epilogue, value, bytes);
    case TACH_CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(operation->bias, value, bytes);
    default: return invalid;
    }
}

tach_lt_status cublasLtMatrixLayoutSetAttribute(tach_lt_layout layout, unsigned attribute,
                                                const void *value, size_t bytes) {
    BEGIN_LT_CALL();
    switch (attribute) {
    case TACH_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(layout->batch, value, bytes);
    case TACH_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return set(layout->batch_stride, value, bytes);
    default: return invalid;
    }
}

tach_lt_status cublasLtMatmulPreferenceSetAttribute(tach_lt_preference preference,
                                                    unsigned attribute, const void *value,
                                                    size_t bytes) {
    BEGIN_LT_CALL();
    uint32_t *alignments = preference->alignments;
    switch (attribute) {
    case TACH_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return set(preference->workspace_bytes, value, bytes);
    case TACH_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return set(preference->reduction_schemes, value, bytes);
    case TACH_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return set(alignments[0], value, bytes);
    case TACH_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return set(alignments[1], value, bytes);
    case TACH_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return set(alignments[2], value, bytes);
    case TACH_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return set(alignments[3], value, bytes);
    default: return invalid;
    }
}
}
