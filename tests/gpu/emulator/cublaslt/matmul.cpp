// The choice of an algorithm, and the product.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "descriptors.h"
#include "threads.h"

namespace {

using Layout = tach_lt_layout_st;

constexpr tach_lt_status invalid = TACH_CUBLAS_STATUS_INVALID_VALUE;
constexpr tach_lt_status unsupported = TACH_CUBLAS_STATUS_NOT_SUPPORTED;

// Deep products are split, and need a workspace.
constexpr uint64_t split_depth = 64, split_workspace_bytes = 4096;

// It takes all the alignment that the preference lets it.
struct Algorithm {
    uint32_t alignments[4];
    uint64_t workspace_bytes;
    uint32_t splits_in_output_type, relu_keeps_nan;
};
static_assert(sizeof(Algorithm) <= sizeof(tach_lt_algorithm));

bool relu_keeps_nan = true;

struct Problem {
    tach_lt_operation_st operation;
    Layout a, b, c, d;

    uint64_t depth() const { return operation.transpose_a ? a.rows : a.columns; }
    bool has(uint32_t epilogue) const { return operation.epilogue & epilogue; }
};

size_t value_bytes(const Layout &layout) { return layout.type == TACH_CUDA_R_16F ? 2 : 4; }

bool has_shape(const Layout &layout, int32_t transposed, uint64_t rows, uint64_t columns) {
    if (transposed == TACH_CUBLAS_OP_T) return layout.rows == columns && layout.columns == rows;
    return transposed == TACH_CUBLAS_OP_N && layout.rows == rows && layout.columns == columns;
}

tach_lt_status check(const Problem &problem) {
    const auto &[operation, a, b, c, d] = problem;
    for (const Layout &layout : {a, b, c, d}) {
        if (!layout.rows || !layout.columns || layout.leading < int64_t(layout.rows))
            return invalid;
        if (layout.batch < 1 || layout.batch != d.batch) return invalid;
        if (layout.type != TACH_CUDA_R_16F && layout.type != TACH_CUDA_R_32F) return unsupported;
        if (layout.leading > INT32_MAX || layout.columns > INT32_MAX) return unsupported;
    }
    if (!has_shape(a, operation.transpose_a, d.rows, problem.depth()) ||
        !has_shape(b, operation.transpose_b, problem.depth(), d.columns) ||
        !has_shape(c, TACH_CUBLAS_OP_N, d.rows, d.columns)) {
        return invalid;
    }
    if (a.type != b.type || c.type != d.type || value_bytes(a) > value_bytes(d)) return unsupported;
    const bool tf32 =
        operation.compute_type == TACH_CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == TACH_CUDA_R_32F;
    if (operation.compute_type != TACH_CUBLAS_COMPUTE_32F && !tf32) return unsupported;
    switch (operation.epilogue) {
    case TACH_CUBLASLT_EPILOGUE_DEFAULT:
    case TACH_CUBLASLT_EPILOGUE_RELU:
    case TACH_CUBLASLT_EPILOGUE_GELU:
    case TACH_CUBLASLT_EPILOGUE_BIAS:
    case TACH_CUBLASLT_EPILOGUE_RELU_BIAS:
    case TACH_CUBLASLT_EPILOGUE_GELU_BIAS: return 0;
    default: return invalid;
    }
}

// To the 11 bits of TF32, and of the tanh that a GPU has in hardware.
float shortened(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return std::isnan(value) ? value : __builtin_bit_cast(float, (bits + 0x1000U) & ~0x1fffU);
}

struct Matrix {
    Layout layout;
    char *values;
    bool transposed;

    char *at(size_t index, size_t row, size_t column) const {
        if (transposed) std::swap(row, column);
        return values + value_bytes(layout) * (index * size_t(layout.batch_stride) +
                                               column * size_t(layout.leading) + row);
    }

    bool is_reachable(uint32_t alignment) const {
        const Matrix plain = {layout, values, false};
        for (size_t index = 0; index < size_t(layout.batch); index++) {
            const char *first = plain.at(index, 0, 0),
                       *end = plain.at(index, layout.rows, layout.columns - 1);
            const auto address = reinterpret_cast<uintptr_t>(first);
            if (address % alignment || !emulator::is_allocated(address, size_t(end - first)))
                return false;
        }
        return true;
    }

    float get(size_t index, size_t row, size_t column) const {
        const void *value = at(index, row, column);
        return value_bytes(layout) == 2
                   ? emulator::half_to_float(*static_cast<const uint16_t *>(value))
                   : *static_cast<const float *>(value);
    }

    void put(size_t index, size_t row, size_t column, float number) const {
        void *value = at(index, row, column);
        if (value_bytes(layout) == 2) {
            *static_cast<uint16_t *>(value) = emulator::float_to_half(number);
        } else {
            *static_cast<float *>(value) = number;
        }
    }
};

struct Job {
    Problem problem;
    Algorithm algorithm;
    Matrix a, b, c, d, bias;
    float alpha, beta;
    void *workspace;

    bool is_reachable() const {
        const uint32_t *alignments = algorithm.alignments;
        return a.is_reachable(alignments[0]) && b.is_reachable(alignments[1]) &&
               (beta == 0 || c.is_reachable(alignments[2])) && d.is_reachable(alignments[3]) &&
               (!problem.has(TACH_CUBLASLT_EPILOGUE_BIAS) || bias.is_reachable(16)) &&
               (!algorithm.workspace_bytes ||
                emulator::is_allocated(reinterpret_cast<uintptr_t>(workspace),
                                       algorithm.workspace_bytes));
    }

    float rounded(float input) const {
        return problem.operation.compute_type == TACH_CUBLAS_COMPUTE_32F ? input : shortened(input);
    }

    float dot(const float *left, const float *right) const {
        float total = 0;
        for (size_t first = 0; first < problem.depth(); first += split_depth) {
            for (size_t k = first; k < std::min(problem.depth(), first + split_depth); k++)
                total += left[k] * right[k];
            if (algorithm.splits_in_output_type && value_bytes(d.layout) == 2) {
                total = emulator::half_to_float(emulator::float_to_half(total));
            }
        }
        return total;
    }

    float activated(float x) const {
        if (problem.has(TACH_CUBLASLT_EPILOGUE_RELU)) {
            return algorithm.relu_keeps_nan && std::isnan(x) ? x : fmaxf(x, 0);
        }
        if (!problem.has(TACH_CUBLASLT_EPILOGUE_GELU)) return x;
        return 0.5f * x * (1 + shortened(tanhf(0.79788456f * x * (1 + 0.044715f * x * x))));
    }

    void multiply(size_t index) const {
        const size_t rows = d.layout.rows, depth = problem.depth();
        std::vector<float> left(rows * depth), right(depth);
        for (size_t i = 0; i < left.size(); i++)
            left[i] = rounded(a.get(index, i / depth, i % depth));
        for (size_t column = 0; column < d.layout.columns; column++) {
            for (size_t k = 0; k < depth; k++) right[k] = rounded(b.get(index, k, column));
            for (size_t row = 0; row < rows; row++) {
                float sum = alpha * dot(&left[row * depth], right.data());
                if (beta != 0) sum += beta * c.get(index, row, column);
                if (problem.has(TACH_CUBLASLT_EPILOGUE_BIAS)) sum += bias.get(0, row, 0);
                d.put(index, row, column, activated(sum));
            }
        }
    }

    void operator()() const {
        if (emulator::context_status()) return;
        if (!is_reachable()) {
            return emulator::lose_context(
                "cublasLtMatmul has memory that is misaligned or not on the device");
        }
        if (workspace) memset(workspace, emulator::poison, algorithm.workspace_bytes);
        for (size_t index = 0; index < size_t(d.layout.batch); index++) multiply(index);
    }
};

Matrix matrix(const Layout &layout, const void *values, bool transposed = false) {
    return {layout, static_cast<char *>(const_cast<void *>(values)), transposed};
}

} // namespace

extern "C" {

// This holds for the algorithms chosen from now on. By default ReLU keeps a NaN, as NVIDIA's
// kernels do, although their documentation does not promise it.
void emulator_set_relu_keeps_nan(bool keeps) { relu_keeps_nan = keeps; }

tach_lt_status cublasLtMatmulAlgoGetHeuristic(tach_lt_handle handle, tach_lt_operation operation,
                                              tach_lt_layout a, tach_lt_layout b, tach_lt_layout c,
                                              tach_lt_layout d, tach_lt_preference preference,
                                              int wanted, tach_lt_heuristic *results, int *count) {
    BEGIN_LT_CALL();
    if (!handle) return TACH_CUBLAS_STATUS_NOT_INITIALIZED;
    emulator::spend_loading_time();
    if (wanted < 1) return invalid;
    const Problem problem = {*operation, *a, *b, *c, *d};
    if (const tach_lt_status refusal = check(problem)) return refusal;
    Algorithm algorithm = {};
    for (size_t i = 0; i < 4; i++) {
        const uint32_t alignment = algorithm.alignments[i] = preference->alignments[i];
        if (!alignment || alignment & (alignment - 1)) return invalid;
    }
    if (problem.depth() > split_depth && preference->workspace_bytes >= split_workspace_bytes) {
        algorithm.workspace_bytes = split_workspace_bytes;
        algorithm.splits_in_output_type =
            preference->reduction_schemes & ~unsigned(TACH_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    algorithm.relu_keeps_nan = relu_keeps_nan;
    *results = {};
    memcpy(&results->algorithm, &algorithm, sizeof algorithm);
    results->workspace_bytes = algorithm.workspace_bytes;
    *count = 1;
    return 0;
}

tach_lt_status cublasLtMatmul(tach_lt_handle handle, tach_lt_operation operation, const void *alpha,
                              const void *a_values, tach_lt_layout a, const void *b_values,
                              tach_lt_layout b, const void *beta, const void *c_values,
                              tach_lt_layout c, void *d_values, tach_lt_layout d,
                              const tach_lt_algorithm *chosen, void *workspace,
                              size_t workspace_bytes, tach_cuda_stream stream) {
    BEGIN_LT_CALL();
    if (!handle) return TACH_CUBLAS_STATUS_NOT_INITIALIZED;
    const Problem problem = {*operation, *a, *b, *c, *d};
    if (const tach_lt_status refusal = check(problem)) return refusal;
    if (!alpha || !beta || !a_values || !b_values || !d_values || !chosen) return invalid;
    if (problem.has(TACH_CUBLASLT_EPILOGUE_BIAS) && !operation->bias) return invalid;
    if (c_values == d_values && c != d) return invalid;
    Algorithm algorithm;
    memcpy(&algorithm, chosen, sizeof algorithm);
    if (workspace_bytes < algorithm.workspace_bytes || reinterpret_cast<uintptr_t>(workspace) % 256)
        return invalid;
    const Layout bias = {d->type, d->rows, 1, int64_t(d->rows)};
    emulator::enqueue(stream, Job{problem, algorithm, matrix(*a, a_values, operation->transpose_a),
                                  matrix(*b, b_values, operation->transpose_b),
                                  matrix(*c, c_values), matrix(*d, d_values),
                                  matrix(bias, operation->bias), *static_cast<const float *>(alpha),
                                  *static_cast<const float *>(beta), workspace});
    return 0;
}
}
