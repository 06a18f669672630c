/* Arithmetic with broadcasting. */
#include "core/pool.h"
#include "ops/arguments.h"
#include "ops/region_names.h"
#include "profiler/kernel_region.h"

/* Contiguous axes are merged first, and y is then processed in runs along its last axis. */
typedef struct {
    const tach_kernels *kernels;
    tach_binary_op op;
    const float *values[2];
    float *y;
    size_t rank;
    size_t shape[TACH_MAX_RANK];
    size_t strides[2][TACH_MAX_RANK];
} binary_job;

static tach_run run_at(const binary_job *job, size_t operand, size_t row, size_t column) {
    const size_t *strides = job->strides[operand];
    const size_t step = strides[job->rank - 1];
    const size_t offset = tach_offset_of(row, job->rank - 1, job->shape, strides);
    return (tach_run){job->values[operand] + offset + column * step, step};
}

static void combine_values(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const binary_job *job = argument;
    const size_t width = job->shape[job->rank - 1];
    for (size_t row = first / width, column = first % width; first < end; row++, column = 0) {
        const size_t count = tach_min(width - column, end - first);
        job->kernels->elementwise->binary(job->op, run_at(job, 0, row, column),
                                          run_at(job, 1, row, column), job->y + first, count);
        first += count;
    }
}

tach_status tach_binary(tach_binary_op op, const tach_tensor *a, const tach_tensor *b,
                        tach_tensor *y) {
    binary_job job = {.op = op};
    TACH_TRY(tach_binary_arguments(__func__, op, a, b, y, job.strides));
    job.values[0] = a->values;
    job.values[1] = b->values;
    job.y = y->values;
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION(tach_binary_region(op), y->size,
                       (a->size + b->size + y->size) * sizeof(float));
    job.rank = tach_merge_axes(y->rank, y->shape, 2, job.strides, job.shape);
    tach_parallel(tach_threads_for(y->size * TACH_WORK_PER_VALUE), y->size, combine_values, &job);
    return TACH_OK;
}
