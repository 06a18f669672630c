#include "core/pool.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

typedef struct {
    const tach_kernels *kernels;
    float *parameter;
    const float *grad;
    float *mean; /* SGD's velocity */
    float *square;
    tach_adamw_factors adamw;
    tach_sgd_step sgd;
} update_job;

static void adamw_values(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const update_job *job = argument;
    job->kernels->elementwise->adamw(job->adamw, job->parameter + first, job->grad + first,
                                     job->mean + first, job->square + first, end - first);
}

static void sgd_values(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const update_job *job = argument;
    job->kernels->elementwise->sgd(job->sgd, job->parameter + first, job->grad + first,
                                   job->mean ? job->mean + first : NULL, end - first);
}

tach_status tach_adamw_update(tach_adamw_step step, tach_tensor *parameter, const tach_tensor *grad,
                              tach_tensor *mean, tach_tensor *square) {
    TACH_TRY(tach_adamw_arguments(__func__, step, parameter, grad, mean, square));
    update_job job = {.parameter = parameter->values,
                      .grad = grad->values,
                      .mean = mean->values,
                      .square = square->values,
                      .adamw = tach_adamw_factors_of(step)};
    TACH_TRY(tach_active_kernels(&job.kernels));
    const size_t size = parameter->size;
    TACH_KERNEL_REGION("adamw_update", 14 * size, 7 * size * sizeof(float));
    tach_parallel(tach_threads_for(2 * size * TACH_WORK_PER_VALUE), size, adamw_values, &job);
    return TACH_OK;
}

tach_status tach_sgd_update(tach_sgd_step step, tach_tensor *parameter, const tach_tensor *grad,
                            tach_tensor *velocity) {
    TACH_TRY(tach_sgd_arguments(__func__, step, parameter, grad, velocity));
    update_job job = {.parameter = parameter->values,
                      .grad = grad->values,
                      .mean = velocity ? velocity->values : NULL,
                      .sgd = step};
    TACH_TRY(tach_active_kernels(&job.kernels));
    const size_t size = parameter->size;
    TACH_KERNEL_REGION("sgd_update", 6 * size, (velocity ? 5 : 3) * size * sizeof(float));
    tach_parallel(tach_threads_for(size * TACH_WORK_PER_VALUE), size, sgd_values, &job);
    return TACH_OK;
}
