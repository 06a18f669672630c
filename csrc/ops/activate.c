/* Activations and their gradients. */
#include "core/pool.h"
#include "ops/arguments.h"
#include "ops/region_names.h"
#include "profiler/kernel_region.h"

/* Items are rows for softmax, and single values for the others. */
typedef struct {
    const tach_kernels *kernels;
    tach_activation activation;
    const float *x;
    const float *grad; /* NULL in the forward pass */
    float *y;
    size_t width;
} activate_job;

static void activate_items(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const activate_job *job = argument;
    const bool by_row = job->activation == TACH_SOFTMAX;
    const size_t at = by_row ? first * job->width : first;
    const size_t rows = by_row ? end - first : 1, columns = by_row ? job->width : end - first;
    const tach_elementwise_kernels *kernels = job->kernels->elementwise;
    if (job->grad) {
        kernels->activate_backward(job->activation, job->x + at, job->grad + at, job->y + at, rows,
                                   columns);
    } else {
        kernels->activate(job->activation, job->x + at, job->y + at, rows, columns, columns);
    }
}

static tach_status run(tach_activation activation, const tach_tensor *x, const tach_tensor *grad,
                       tach_tensor *y) {
    activate_job job = {NULL,      activation,   x->values, grad ? grad->values : NULL,
                        y->values, tach_width(x)};
    TACH_TRY(tach_active_kernels(&job.kernels));
    TACH_KERNEL_REGION(tach_activation_region(activation, grad != NULL), x->size,
                       (grad ? 3 : 2) * x->size * sizeof(float));
    if (x->size == 0) return TACH_OK;
    const size_t items = activation == TACH_SOFTMAX ? x->size / job.width : x->size;
    tach_parallel(tach_threads_for(2 * x->size * TACH_WORK_PER_VALUE), items, activate_items, &job);
    return TACH_OK;
}

tach_status tach_activate(tach_activation activation, const tach_tensor *x, tach_tensor *y) {
    TACH_TRY(tach_activate_arguments(__func__, activation, x, y));
    return run(activation, x, NULL, y);
}

tach_status tach_activate_backward(tach_activation activation, const tach_tensor *saved,
                                   const tach_tensor *grad, tach_tensor *x_grad) {
    TACH_TRY(tach_activate_backward_arguments(__func__, activation, saved, grad, x_grad));
    return run(activation, saved, grad, x_grad);
}
