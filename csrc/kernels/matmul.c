#include "kernels/matmul.h"

typedef struct {
    const tach_kernels *kernels;
    const tach_matmul_job *job;
    tach_lanes lanes;
} matmul_task;

static tach_gemm_job product_at(const tach_matmul_job *job, size_t index) {
    ptrdiff_t at[3];
    tach_loop_offsets(job->nest, 0, index, 3, at);
    tach_gemm_job product = job->first;
    product.a.values += at[0];
    product.b.values += at[1];
    product.y += at[2];
    if (product.addend) product.addend = product.y;
    return product;
}

static void run_products(const void *argument, size_t first, size_t end, size_t thread) {
    const matmul_task *task = argument;
    for (size_t i = first; i < end; i++) {
        const tach_gemm_job product = product_at(task->job, i);
        tach_gemm_alone(task->kernels, &product, tach_lane(task->lanes, thread));
    }
}

/* Threads share a few large products one at a time, and take many small ones whole. */
void tach_matmul_batch(const tach_kernels *kernels, const tach_matmul_job *job, tach_lanes lanes) {
    const tach_gemm_job *first = &job->first;
    const size_t count = job->nest->iterations * job->repeats;
    const size_t threads =
        tach_lane_threads(lanes, count * first->rows * first->columns * first->depth);
    if (count >= 2 * threads) {
        tach_parallel(threads, count, run_products, &(matmul_task){kernels, job, lanes});
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const tach_gemm_job product = product_at(job, i);
        tach_gemm(kernels, &product, lanes);
    }
}
