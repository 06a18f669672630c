#include <math.h>

#include "core/pool.h"
#include "ops/tensor.h"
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

static tach_adamw_factors factors_of(tach_adamw_step step) {
    const double count = (double)step.step;
    return (tach_adamw_factors){
        .mean_rate = (float)(1 - step.beta1),
        .square_rate = (float)(1 - step.beta2),
        .square_kept = (float)step.beta2,
        .root_correction = (float)(1 / sqrt(1 - pow(step.beta2, count))),
        .eps = (float)step.eps,
        .step_size = (float)(step.learning_rate / (1 - pow(step.beta1, count))),
        .weight_kept = (float)(1 - step.learning_rate * step.weight_decay),
    };
}

tach_status tach_adamw_update(tach_adamw_step step, tach_tensor *parameter, const tach_tensor *grad,
                              tach_tensor *mean, tach_tensor *square) {
    TACH_REQUIRE(step.step > 0, "%s", "steps count from 1");
    TACH_REQUIRE(step.beta1 >= 0 && step.beta1 < 1 && step.beta2 >= 0 && step.beta2 < 1,
                 "the betas, %g and %g, must be in [0, 1)", step.beta1, step.beta2);
    TACH_NEED_ROW_MAJOR(parameter);
    TACH_NEED_LIKE(grad, parameter);
    TACH_NEED_LIKE(mean, parameter);
    TACH_NEED_LIKE(square, parameter);
    update_job job = {.parameter = parameter->values,
                      .grad = grad->values,
                      .mean = mean->values,
                      .square = square->values,
                      .adamw = factors_of(step)};
    TACH_TRY(tach_active_kernels(&job.kernels));
    const size_t size = parameter->size;
    TACH_KERNEL_REGION("adamw_update", 14 * size, 7 * size * sizeof(float));
    tach_parallel(tach_threads_for(2 * size * TACH_WORK_PER_VALUE), size, adamw_values, &job);
    return TACH_OK;
}

tach_status tach_sgd_update(tach_sgd_step step, tach_tensor *parameter, const tach_tensor *grad,
                            tach_tensor *velocity) {
    TACH_NEED_ROW_MAJOR(parameter);
    TACH_NEED_LIKE(grad, parameter);
    if (velocity || step.momentum != 0) TACH_NEED_LIKE(velocity, parameter);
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
