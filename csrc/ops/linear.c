/* The fused linear layer, on plain or packed weights. */
#include "core/allocator.h"
#include "core/pool.h"
#include "kernels/dense.h"
#include "kernels/gemm.h"
#include "ops/arguments.h"
#include "ops/scratch.h"
#include "profiler/kernel_region.h"

struct tach_packed_linear {
    tach_packed weights;
};

#define LINEAR_REGION(x, y)                                                                        \
    TACH_KERNEL_REGION("linear", 2 * (x)->size * tach_width(y),                                    \
                       ((x)->size + (y)->size + tach_width(x) * tach_width(y)) * sizeof(float))

/* The residual is added after the activation, so a tile can add it only if there is no
 * activation. */
static const float *fused_residual(tach_activation activation, const tach_tensor *residual) {
    return residual && activation == TACH_IDENTITY ? residual->values : NULL;
}

static void add_unfused_residual(const tach_kernels *kernels, tach_activation activation,
                                 const tach_tensor *residual, tach_tensor *y) {
    if (!residual || fused_residual(activation, residual)) return;
    kernels->elementwise->binary(TACH_ADD, (tach_run){y->values, 1},
                                 (tach_run){residual->values, 1}, y->values, y->size);
}

tach_status tach_linear(const tach_tensor *x, const tach_tensor *weight, const tach_tensor *bias,
                        tach_activation activation, const tach_tensor *residual, tach_tensor *y) {
    TACH_TRY(tach_linear_arguments(__func__, x, weight, bias, activation, residual, y));
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    LINEAR_REGION(x, y);
    if (y->size == 0) return TACH_OK;
    const tach_gemm_job job = {
        .rows = x->shape[0],
        .columns = weight->shape[0],
        .depth = x->shape[1],
        .a = {x->values, x->strides[0], x->strides[1]},
        .b = {weight->values, weight->strides[1], weight->strides[0]},
        .bias = bias ? bias->values : NULL,
        .addend = fused_residual(activation, residual),
        .y = y->values,
        .y_stride = weight->shape[0],
        .activation = activation == TACH_SOFTMAX ? TACH_IDENTITY : activation,
    };
    tach_scratch scratch;
    TACH_TRY(tach_take_scratch(&scratch, y->size * job.depth, tach_gemm_scratch_values(&job)));
    tach_gemm(kernels, &job, scratch.lanes);
    tach_return_scratch(&scratch);
    if (activation == TACH_SOFTMAX) {
        kernels->elementwise->activate(activation, job.y, job.y, job.rows, job.columns,
                                       job.y_stride);
    }
    add_unfused_residual(kernels, activation, residual, y);
    return TACH_OK;
}

tach_status tach_packed_linear_create(const tach_tensor *weight, const tach_tensor *bias,
                                      tach_packed_linear **out) {
    TACH_NEED(out);
    *out = NULL;
    TACH_NEED(weight);
    TACH_NEED_RANK(weight, 2);
    if (bias) TACH_NEED_LENGTHS(bias, weight->shape[0]);
    tach_packed_linear *linear = tach_allocate(1, sizeof *linear);
    if (!linear) return TACH_OUT_OF_MEMORY;
    const tach_weights layer = {weight->shape[1],   weight->shape[0],   weight->values,
                                weight->strides[1], weight->strides[0], bias ? bias->values : NULL};
    const tach_status status = tach_pack(&layer, TACH_FLOAT32, &linear->weights);
    if (status != TACH_OK) {
        tach_release(linear);
        return status;
    }
    *out = linear;
    return TACH_OK;
}

void tach_packed_linear_free(tach_packed_linear *linear) {
    if (linear) tach_release(linear->weights.panels);
    tach_release(linear);
}

/* A layer norm that each block of rows goes through first. */
typedef struct {
    tach_norm parameters;
    float *blocks; /* one for each thread */
    size_t block_values;
} input_norm;

typedef struct {
    const tach_kernels *kernels;
    tach_dense_job whole;
    size_t row_threads;
    const input_norm *norm; /* or NULL */
} packed_job;

/* Threads take rows in multiples of this, which every ISA's tile height divides. */
#define SHARED_ROWS ((size_t)12)

static void run_packed_rows(const void *argument, size_t first, size_t end, size_t thread) {
    const packed_job *job = argument;
    const input_norm *norm = job->norm;
    const size_t end_row = tach_min(end * SHARED_ROWS, job->whole.rows);
    for (size_t row = first * SHARED_ROWS; row < end_row; row += TACH_STREAMED_BLOCK_ROWS) {
        tach_dense_job block = job->whole;
        block.rows = tach_min(TACH_STREAMED_BLOCK_ROWS, end_row - row);
        block.x += row * block.x_stride;
        block.addend = block.addend ? block.addend + row * block.y_stride : NULL;
        block.y += row * block.y_stride;
        if (norm) {
            float *normalized = norm->blocks + thread * norm->block_values;
            job->kernels->elementwise->layer_norm(&norm->parameters, block.x, block.x_stride,
                                                  normalized, block.x_stride, block.rows);
            block.x = normalized;
        }
        tach_dense(job->kernels, &block);
    }
}

static packed_job plan_packed(const tach_packed *weights, const tach_tensor *x,
                              tach_activation activation, tach_tensor *y) {
    const size_t rows = x->shape[0];
    const size_t threads = tach_threads_for(tach_dense_work(tach_packed_bytes(weights), rows));
    const bool by_rows = rows > weights->outputs / 2;
    return (packed_job){.whole =
                            {
                                .weights = weights,
                                .activation = activation,
                                .rows = rows,
                                .lone_row = rows == 1,
                                .threads = by_rows ? 1 : threads,
                                .x = x->values,
                                .x_stride = weights->inputs,
                                .addend_stride = weights->outputs,
                                .y = y->values,
                                .y_stride = weights->outputs,
                            },
                        .row_threads = by_rows ? threads : 1};
}

static void run_packed(const packed_job *job) {
    tach_parallel(job->row_threads, tach_divide_up(job->whole.rows, SHARED_ROWS), run_packed_rows,
                  job);
}

tach_status tach_packed_linear_forward(const tach_packed_linear *linear, const tach_tensor *x,
                                       tach_activation activation, const tach_tensor *residual,
                                       tach_tensor *y) {
    TACH_NEED(linear);
    TACH_NEED(x);
    const tach_packed *weights = &linear->weights;
    TACH_NEED_LENGTHS(x, x->shape[0], weights->inputs);
    TACH_TRY(tach_linear_result_arguments(__func__, x, weights->outputs, activation, residual, y));
    packed_job job = plan_packed(weights, x, activation, y);
    job.whole.addend = fused_residual(activation, residual);
    TACH_TRY(tach_active_kernels(&job.kernels));
    LINEAR_REGION(x, y);
    if (y->size == 0) return TACH_OK;
    run_packed(&job);
    add_unfused_residual(job.kernels, activation, residual, y);
    return TACH_OK;
}

tach_status tach_packed_linear_forward_normalized(const tach_packed_linear *linear,
                                                  const tach_tensor *x,
                                                  const tach_tensor *norm_weight,
                                                  const tach_tensor *norm_bias, float eps,
                                                  tach_activation activation, tach_tensor *y) {
    TACH_NEED(linear);
    TACH_NEED(x);
    const tach_packed *weights = &linear->weights;
    TACH_NEED_LENGTHS(x, x->shape[0], weights->inputs);
    TACH_NEED_LENGTHS(norm_weight, weights->inputs);
    TACH_NEED_LIKE(norm_bias, norm_weight);
    TACH_TRY(tach_linear_result_arguments(__func__, x, weights->outputs, activation, NULL, y));
    packed_job job = plan_packed(weights, x, activation, y);
    TACH_TRY(tach_active_kernels(&job.kernels));
    LINEAR_REGION(x, y);
    if (y->size == 0) return TACH_OK;
    const size_t block_rows = tach_min(x->shape[0], TACH_STREAMED_BLOCK_ROWS);
    input_norm norm = {{weights->inputs, norm_weight->values, norm_bias->values, eps, true},
                       NULL,
                       tach_round_up(block_rows * weights->inputs, TACH_PANEL_COLUMNS)};
    if (x->size > 0) {
        norm.blocks = tach_allocate_result(job.row_threads * norm.block_values, sizeof(float));
        if (!norm.blocks) return TACH_OUT_OF_MEMORY;
        job.norm = &norm;
    }
    run_packed(&job);
    tach_release(norm.blocks);
    return TACH_OK;
}
