/* Matrix products, alone or in batches. */
#include "core/allocator.h"
#include "core/pool.h"
#include "kernels/gemm.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

typedef struct {
    const tach_kernels *kernels;
    tach_gemm_job first;
    const tach_tensor *y;
    size_t strides[2][TACH_MAX_RANK]; /* of a and b */
    float *scratch;
    size_t scratch_values;
} product_batch;

static tach_matrix last_two_axes(const tach_tensor *t) {
    return (tach_matrix){t->values, t->strides[t->rank - 2], t->strides[t->rank - 1]};
}

static tach_gemm_job product_at(const product_batch *batch, size_t index) {
    const tach_tensor *y = batch->y;
    tach_gemm_job job = batch->first;
    job.a.values += tach_offset_of(index, y->rank - 2, y->shape, batch->strides[0]);
    job.b.values += tach_offset_of(index, y->rank - 2, y->shape, batch->strides[1]);
    job.y += index * job.rows * job.columns;
    if (job.addend) job.addend = job.y;
    return job;
}

static void run_products(const void *argument, size_t first, size_t end, size_t thread) {
    const product_batch *batch = argument;
    for (size_t i = first; i < end; i++) {
        const tach_gemm_job job = product_at(batch, i);
        tach_gemm_alone(batch->kernels, &job, batch->scratch + thread * batch->scratch_values);
    }
}

/* Threads share a few large products one at a time, and take many small ones whole. */
static tach_status run_batch(product_batch *batch) {
    const tach_gemm_job *first = &batch->first;
    const size_t count = batch->y->size / (first->rows * first->columns);
    const size_t threads = tach_threads_for(batch->y->size * first->depth);
    if (count < 2 * threads) {
        for (size_t i = 0; i < count; i++) {
            const tach_gemm_job job = product_at(batch, i);
            TACH_TRY(tach_gemm(batch->kernels, &job));
        }
        return TACH_OK;
    }
    batch->scratch_values =
        tach_gemm_scratch_values(tach_max(first->depth, tach_max(first->rows, first->columns)));
    batch->scratch = tach_allocate_result(threads * batch->scratch_values, sizeof(float));
    if (!batch->scratch) return TACH_OUT_OF_MEMORY;
    tach_parallel(threads, count, run_products, batch);
    tach_release(batch->scratch);
    return TACH_OK;
}

static tach_status matmul(const char *caller, const tach_tensor *a, const tach_tensor *b,
                          tach_tensor *y, bool adds) {
    product_batch batch;
    batch.y = y;
    TACH_TRY(tach_matmul_arguments(caller, a, b, y, batch.strides));
    TACH_TRY(tach_active_kernels(&batch.kernels));
    TACH_KERNEL_REGION("matmul", 2 * y->size * tach_width(a),
                       (a->size + b->size + y->size) * sizeof(float));
    if (y->size == 0) return TACH_OK;
    batch.first = (tach_gemm_job){
        .rows = y->shape[y->rank - 2],
        .columns = tach_width(y),
        .depth = tach_width(a),
        .a = last_two_axes(a),
        .b = last_two_axes(b),
        .addend = adds ? y->values : NULL,
        .y = y->values,
        .y_stride = tach_width(y),
    };
    return run_batch(&batch);
}

tach_status tach_matmul(const tach_tensor *a, const tach_tensor *b, tach_tensor *y) {
    return matmul(__func__, a, b, y, false);
}

tach_status tach_matmul_add(const tach_tensor *a, const tach_tensor *b, tach_tensor *y) {
    return matmul(__func__, a, b, y, true);
}
