#include <string.h>

#include "core/allocator.h"
#include "core/pool.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

/* Each block of rows has its own sums for weight and bias, so threads change no result. */
#define BLOCK_ROWS ((size_t)64)

typedef struct {
    const tach_kernels *kernels;
    size_t rows;
    size_t width;
    float eps;
    const float *x;
    const float *weight;
    const float *bias;
    const float *grad;
    float *result;
    float *block_sums; /* (blocks, 2, width) */
} norm_job;

static norm_job job_for(const tach_tensor *x, const tach_tensor *weight, float eps,
                        tach_tensor *result) {
    const size_t width = tach_width(x);
    return (norm_job){.rows = width ? x->size / width : 0,
                      .width = width,
                      .eps = eps,
                      .x = x->values,
                      .weight = weight->values,
                      .result = result->values};
}

static void forward_rows(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const norm_job *job = argument;
    const size_t at = first * job->width;
    const tach_norm norm = {job->width, job->weight, job->bias, job->eps, true};
    job->kernels->elementwise->layer_norm(&norm, job->x + at, job->width, job->result + at,
                                          job->width, end - first);
}

static void backward_blocks(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const norm_job *job = argument;
    const size_t width = job->width;
    memset(job->block_sums + first * 2 * width, 0, (end - first) * 2 * width * sizeof(float));
    for (size_t row = first * BLOCK_ROWS; row < tach_min(end * BLOCK_ROWS, job->rows); row++) {
        float *sums = job->block_sums + row / BLOCK_ROWS * 2 * width;
        const size_t at = row * width;
        job->kernels->elementwise->layer_norm_backward(job->x + at, job->weight, job->eps,
                                                       job->grad + at, job->result + at, sums,
                                                       sums + width, width);
    }
}

tach_status tach_layer_norm(const tach_tensor *x, const tach_tensor *weight,
                            const tach_tensor *bias, float eps, tach_tensor *y) {
    TACH_TRY(tach_layer_norm_arguments(__func__, x, weight, bias, y));
    norm_job job = job_for(x, weight, eps, y);
    job.bias = bias->values;
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION("layer_norm", 7 * x->size, 2 * x->size * sizeof(float));
    tach_parallel(tach_threads_for(2 * x->size * TACH_WORK_PER_VALUE), job.rows, forward_rows,
                  &job);
    return TACH_OK;
}

tach_status tach_layer_norm_backward(const tach_tensor *x, const tach_tensor *weight, float eps,
                                     const tach_tensor *grad, tach_tensor *x_grad,
                                     tach_tensor *weight_grad, tach_tensor *bias_grad) {
    TACH_TRY(tach_layer_norm_backward_arguments(__func__, x, weight, grad, x_grad, weight_grad,
                                                bias_grad));
    norm_job job = job_for(x, weight, eps, x_grad);
    job.grad = grad->values;
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION("layer_norm_backward", 16 * x->size, 3 * x->size * sizeof(float));
    const size_t blocks = tach_divide_up(job.rows, BLOCK_ROWS), width = job.width;
    job.block_sums = tach_allocate_result(tach_max(blocks, 1) * 2 * width, sizeof(float));
    if (!job.block_sums) return TACH_OUT_OF_MEMORY;
    tach_parallel(tach_threads_for(4 * x->size * TACH_WORK_PER_VALUE), blocks, backward_blocks,
                  &job);
    const tach_elementwise_kernels *kernels = job.kernels->elementwise;
    kernels->reduce_rows(TACH_SUM, job.block_sums, 2 * width, blocks, width, weight_grad->values);
    kernels->reduce_rows(TACH_SUM, job.block_sums + width, 2 * width, blocks, width,
                         bias_grad->values);
    tach_release(job.block_sums);
    return TACH_OK;
}
