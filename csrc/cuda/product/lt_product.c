/* Runs a product through cuBLASLt. That library is column-major, so it computes the transpose of y,
 * with the transpose of b as its A and the transpose of a as its B. */
#include "cuda/product/lt_product.h"

#include <math.h>
#include <stdatomic.h>

#include "core/sizes.h"
#include "cuda/product/lt_plans.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/region.h"
#include "tensortach/cuda_ops.h"

/* NVIDIA recommends this size for an H100. A call takes from the pool only what its algorithm
 * needs. */
#define MOST_WORKSPACE_BYTES ((uint64_t)32 << 20)

static atomic_bool tf32_allowed;

void tach_cuda_set_tf32(bool allowed) { atomic_store(&tf32_allowed, allowed); }
bool tach_cuda_tf32(void) { return atomic_load(&tf32_allowed); }

/* Returns the alignment of every matrix in the batch. Telling apart those between 16 and 256 would
 * only add cached plans. */
static uint64_t alignment_of(const void *values, size_t batch_bytes) {
    const uintptr_t bits = (uintptr_t)values | batch_bytes;
    return bits % 256 == 0 ? 256 : bits % 16 == 0 ? 16 : bits & -bits;
}

/* Returns false for a matrix that cuBLASLt does not take. */
static bool describe(const tach_cuda_matrix *matrix, size_t rows, size_t columns, size_t batch,
                     bool half, tach_lt_matrix *described) {
    const tach_cuda_order order = tach_cuda_order_of(matrix, rows, columns);
    const bool by_rows = order == TACH_BY_ROWS;
    const size_t lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
    const size_t stride = by_rows ? matrix->row_stride : matrix->column_stride;
    const size_t batch_stride = batch > 1 ? matrix->batch_stride : 0;
    *described = (tach_lt_matrix){
        .type = half ? TACH_CUDA_R_16F : TACH_CUDA_R_32F,
        .rows = length,
        .columns = lines,
        .leading = tach_max(stride, length), /* the stride of a lone line may be anything */
        .batch_stride = batch_stride,
        .transposed = by_rows ? TACH_CUBLAS_OP_N : TACH_CUBLAS_OP_T,
        .alignment =
            alignment_of(matrix->values, batch_stride * (half ? sizeof(uint16_t) : sizeof(float))),
    };
    return order != TACH_SCATTERED && lines <= INT32_MAX && described->leading <= INT32_MAX;
}

static uint64_t epilogue_of(const tach_cuda_product *product) {
    const bool biased = product->bias;
    switch (product->activation) {
    case TACH_RELU: return biased ? TACH_CUBLASLT_EPILOGUE_RELU_BIAS : TACH_CUBLASLT_EPILOGUE_RELU;
    case TACH_GELU_TANH:
        return biased ? TACH_CUBLASLT_EPILOGUE_GELU_BIAS : TACH_CUBLASLT_EPILOGUE_GELU;
    default: return biased ? TACH_CUBLASLT_EPILOGUE_BIAS : TACH_CUBLASLT_EPILOGUE_DEFAULT;
    }
}

static const void *addend_of(const tach_cuda_product *product) {
    return product->residual ? product->residual : product->y;
}

static bool describe_problem(const tach_cuda_product *p, tach_lt_problem *problem) {
    const bool tf32 = !p->half_inputs && tach_cuda_tf32();
    problem->batch = p->batch;
    problem->compute_type = tf32 ? TACH_CUBLAS_COMPUTE_32F_FAST_TF32 : TACH_CUBLAS_COMPUTE_32F;
    problem->epilogue = epilogue_of(p);
    const tach_cuda_matrix c = {addend_of(p), p->y_stride, 1, p->rows * p->y_stride};
    const tach_cuda_matrix d = {p->y, p->y_stride, 1, p->rows * p->y_stride};
    tach_lt_matrix *matrices = problem->matrices;
    return p->depth > 0 && p->batch <= INT32_MAX &&
           describe(&p->b, p->depth, p->columns, p->batch, p->half_inputs, &matrices[TACH_LT_A]) &&
           describe(&p->a, p->rows, p->depth, p->batch, p->half_inputs, &matrices[TACH_LT_B]) &&
           describe(&c, p->rows, p->columns, p->batch, p->half_output, &matrices[TACH_LT_C]) &&
           describe(&d, p->rows, p->columns, p->batch, p->half_output, &matrices[TACH_LT_D]);
}

/* These are made for each call, since the operation holds the bias's address. C has D's layout. */
typedef struct {
    tach_lt_operation operation;
    tach_lt_layout a, b, d;
    tach_lt_preference preference;
} descriptors;

/* These calls only free host memory. */
static void destroy(const descriptors *made) {
    if (made->operation) (void)tach_lt.cublasLtMatmulDescDestroy(made->operation);
    if (made->a) (void)tach_lt.cublasLtMatrixLayoutDestroy(made->a);
    if (made->b) (void)tach_lt.cublasLtMatrixLayoutDestroy(made->b);
    if (made->d) (void)tach_lt.cublasLtMatrixLayoutDestroy(made->d);
    if (made->preference) (void)tach_lt.cublasLtMatmulPreferenceDestroy(made->preference);
}

#define SET(Kind, descriptor, attribute, type, value)                                              \
    TACH_TRY(TACH_LT(cublasLt##Kind##SetAttribute, descriptor, TACH_CUBLASLT_##attribute,          \
                     (const void *)&(type){(type)(value)}, sizeof(type)))

static tach_status make_layout(const tach_lt_problem *problem, size_t which,
                               tach_lt_layout *layout) {
    const tach_lt_matrix *matrix = &problem->matrices[which];
    TACH_TRY(TACH_LT(cublasLtMatrixLayoutCreate, layout, (unsigned)matrix->type, matrix->rows,
                     matrix->columns, (int64_t)matrix->leading));
    if (problem->batch == 1) return TACH_OK;
    SET(MatrixLayout, *layout, MATRIX_LAYOUT_BATCH_COUNT, int32_t, problem->batch);
    SET(MatrixLayout, *layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, matrix->batch_stride);
    return TACH_OK;
}

static tach_status make_descriptors(const tach_lt_problem *problem, const void *bias,
                                    descriptors *made) {
    TACH_TRY(TACH_LT(cublasLtMatmulDescCreate, &made->operation, (unsigned)problem->compute_type,
                     TACH_CUDA_R_32F));
    SET(MatmulDesc, made->operation, MATMUL_DESC_TRANSA, int32_t,
        problem->matrices[TACH_LT_A].transposed);
    SET(MatmulDesc, made->operation, MATMUL_DESC_TRANSB, int32_t,
        problem->matrices[TACH_LT_B].transposed);
    SET(MatmulDesc, made->operation, MATMUL_DESC_EPILOGUE, uint32_t, problem->epilogue);
    if (bias) SET(MatmulDesc, made->operation, MATMUL_DESC_BIAS_POINTER, const void *, bias);
    TACH_TRY(make_layout(problem, TACH_LT_A, &made->a));
    TACH_TRY(make_layout(problem, TACH_LT_B, &made->b));
    return make_layout(problem, TACH_LT_D, &made->d);
}

static tach_status make_preference(const tach_lt_problem *problem, tach_lt_preference *made) {
    const tach_lt_matrix *matrices = problem->matrices;
    TACH_TRY(TACH_LT(cublasLtMatmulPreferenceCreate, made));
    SET(MatmulPreference, *made, MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, MOST_WORKSPACE_BYTES);
    SET(MatmulPreference, *made, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
        matrices[TACH_LT_A].alignment);
    SET(MatmulPreference, *made, MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
        matrices[TACH_LT_B].alignment);
    SET(MatmulPreference, *made, MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
        matrices[TACH_LT_C].alignment);
    SET(MatmulPreference, *made, MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
        matrices[TACH_LT_D].alignment);
    /* The other schemes hold partial sums in the result's type. */
    if (matrices[TACH_LT_D].type == TACH_CUDA_R_16F) {
        SET(MatmulPreference, *made, MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
            TACH_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    return TACH_OK;
}

static bool declines(tach_lt_status status) {
    return status == TACH_CUBLAS_STATUS_NOT_SUPPORTED || status == TACH_CUBLAS_STATUS_ARCH_MISMATCH;
}

/* If cuBLASLt declines the plan only now, this marks it as unusable. */
static tach_status run(const tach_cuda_product *product, const descriptors *made, float alpha,
                       tach_lt_plan *plan, tach_cuda_stream stream) {
    const float beta = product->residual ? 1.0f : 0.0f;
    TACH_CUDA_SCRATCH(char, workspace, plan->workspace_bytes, stream);
    const tach_lt_status status = tach_lt.cublasLtMatmul(
        tach_lt.handle, made->operation, &alpha, product->b.values, made->a, product->a.values,
        made->b, &beta, addend_of(product), made->d, product->y, made->d, &plan->algorithm,
        workspace, plan->workspace_bytes, stream);
    plan->usable = !declines(status);
    return plan->usable ? tach_lt_checked("cublasLtMatmul", status) : TACH_OK;
}

/* NVIDIA does not document what the fused ReLU does with a NaN, so this tries it: with NaN as
 * alpha, every sum is NaN. */
static tach_status check_relu_keeps_nan(const tach_cuda_product *product,
                                        const tach_lt_problem *problem, const descriptors *made,
                                        tach_lt_plan *plan, tach_cuda_stream stream) {
    if (tach_lt_recall_relu(problem, &plan->algorithm, &plan->usable)) return TACH_OK;
    TACH_TRY(run(product, made, NAN, plan, stream));
    if (!plan->usable) return TACH_OK;
    if (product->half_output) {
        uint16_t first = 0;
        TACH_TRY(tach_cuda_download(&first, product->y, sizeof first, stream));
        plan->usable = (first & 0x7fff) > 0x7c00;
    } else {
        float first = 0;
        TACH_TRY(tach_cuda_download(&first, product->y, sizeof first, stream));
        plan->usable = isnan(first);
    }
    tach_lt_keep_relu(problem, &plan->algorithm, plan->usable);
    return TACH_OK;
}

static tach_status choose(const tach_lt_problem *problem, descriptors *made, tach_lt_plan *plan) {
    TACH_TRY(make_preference(problem, &made->preference));
    tach_lt_heuristic best = {0};
    int count = 0;
    const tach_lt_status status = tach_lt.cublasLtMatmulAlgoGetHeuristic(
        tach_lt.handle, made->operation, made->a, made->b, made->d, made->d, made->preference, 1,
        &best, &count);
    *plan =
        (tach_lt_plan){!status && count > 0 && !best.state, best.algorithm, best.workspace_bytes};
    /* An epilogue that does not go with these types may count as an invalid value. */
    const bool lacks_epilogue = status == TACH_CUBLAS_STATUS_INVALID_VALUE &&
                                problem->epilogue != TACH_CUBLASLT_EPILOGUE_DEFAULT;
    if (declines(status) || lacks_epilogue) return TACH_OK;
    return tach_lt_checked("cublasLtMatmulAlgoGetHeuristic", status);
}

tach_status tach_lt_multiply(const tach_cuda_product *product, tach_cuda_stream stream,
                             bool *done) {
    tach_lt_problem problem;
    if (!describe_problem(product, &problem)) return TACH_OK;
    bool found = false;
    TACH_TRY(tach_lt_load(&found));
    if (!found) return TACH_OK;
    tach_lt_plan plan;
    const bool known = tach_lt_recall_plan(&problem, &plan);
    if (known && !plan.usable) return TACH_OK;

    __attribute__((cleanup(destroy))) descriptors made = {0};
    TACH_TRY(make_descriptors(&problem, product->bias, &made));
    if (!known) {
        TACH_CUDA_SETUP();
        TACH_TRY(choose(&problem, &made, &plan));
        if (plan.usable && product->activation == TACH_RELU)
            TACH_TRY(check_relu_keeps_nan(product, &problem, &made, &plan, stream));
    }
    if (plan.usable) TACH_TRY(run(product, &made, 1.0f, &plan, stream));
    if (!known || !plan.usable) tach_lt_keep_plan(&problem, &plan);
    *done = plan.usable;
    return TACH_OK;
}
