/* Matrix products, alone or in batches. */
#include "kernels/matmul.h"

#include "ops/arguments.h"
#include "ops/scratch.h"
#include "profiler/kernel_region.h"

static tach_matrix last_two_axes(const tach_tensor *t) {
    return (tach_matrix){t->values, t->strides[t->rank - 2], t->strides[t->rank - 1]};
}

static tach_status matmul(const char *caller, const tach_tensor *a, const tach_tensor *b,
                          tach_tensor *y, bool adds) {
    size_t strides[2][TACH_MAX_RANK];
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_matmul_arguments(caller, a, b, y, strides));
    TACH_TRY(tach_active_kernels(&kernels));
    const size_t work = y->size * tach_width(a);
    TACH_KERNEL_REGION("matmul", 2 * work, (a->size + b->size + y->size) * sizeof(float));
    if (y->size == 0) return TACH_OK;
    const ptrdiff_t *const batch_strides[] = {(const ptrdiff_t *)strides[0],
                                              (const ptrdiff_t *)strides[1],
                                              (const ptrdiff_t *)y->strides};
    tach_loops batch;
    tach_make_loops(&batch, y->rank - 2, y->shape, 3, batch_strides, false);
    const tach_matmul_job job = {{
                                     .rows = y->shape[y->rank - 2],
                                     .columns = tach_width(y),
                                     .depth = tach_width(a),
                                     .a = last_two_axes(a),
                                     .b = last_two_axes(b),
                                     .addend = adds ? y->values : NULL,
                                     .y = y->values,
                                     .y_stride = tach_width(y),
                                 },
                                 &batch,
                                 1};
    tach_scratch scratch;
    TACH_TRY(tach_take_scratch(&scratch, work, tach_gemm_scratch_values(&job.first)));
    tach_matmul_batch(kernels, &job, scratch.lanes);
    tach_return_scratch(&scratch);
    return TACH_OK;
}

tach_status tach_matmul(const tach_tensor *a, const tach_tensor *b, tach_tensor *y) {
    return matmul(__func__, a, b, y, false);
}

tach_status tach_matmul_add(const tach_tensor *a, const tach_tensor *b, tach_tensor *y) {
    return matmul(__func__, a, b, y, true);
}
