/* Arithmetic with broadcasting. */
#include "core/pool.h"
#include "ops/tensor.h"
#include "profiler/kernel_region.h"

/* y is walked in runs along its last axis, once the axes that need no jump are merged. */
typedef struct {
    const tach_kernels *kernels;
    tach_binary_op op;
    const float *values[2];
    float *y;
    size_t rank;
    size_t shape[TACH_MAX_RANK];
    size_t strides[2][TACH_MAX_RANK];
} binary_job;

static void merge_axes(binary_job *job, const tach_tensor *y) {
    size_t *a = job->strides[0], *b = job->strides[1];
    size_t kept = 0;
    for (size_t axis = 0; axis < y->rank; axis++) {
        const size_t length = y->shape[axis];
        if (length == 1) continue;
        const bool follows =
            kept > 0 && a[kept - 1] == a[axis] * length && b[kept - 1] == b[axis] * length;
        if (!follows) job->shape[kept++] = 1;
        job->shape[kept - 1] *= length;
        a[kept - 1] = a[axis];
        b[kept - 1] = b[axis];
    }
    if (kept == 0) job->shape[kept++] = 1;
    job->rank = kept;
}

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
    static const char *const names[] = {"add", "subtract", "multiply", "divide"};
    TACH_REQUIRE((unsigned)op <= TACH_DIVIDE, "unknown operation %d", (int)op);
    TACH_NEED(a);
    TACH_NEED(b);
    TACH_NEED_ROW_MAJOR(y);
    binary_job job = {.op = op, .values = {a->values, b->values}, .y = y->values};
    TACH_REQUIRE(tach_broadcast_strides(a, 0, y->rank, y->shape, job.strides[0]) &&
                     tach_broadcast_strides(b, 0, y->rank, y->shape, job.strides[1]),
                 "%s and %s do not broadcast to %s", TACH_SHAPE_OF(a), TACH_SHAPE_OF(b),
                 TACH_SHAPE_OF(y));
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION(names[op], y->size, (a->size + b->size + y->size) * sizeof(float));
    merge_axes(&job, y);
    tach_parallel(tach_threads_for(y->size * TACH_WORK_PER_VALUE), y->size, combine_values, &job);
    return TACH_OK;
}
