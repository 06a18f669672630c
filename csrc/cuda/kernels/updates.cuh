// The optimizers' steps for one value, with the CPU's arithmetic. Each gives the new parameter.
#ifndef TACH_CUDA_UPDATES_CUH
#define TACH_CUDA_UPDATES_CUH

#include "cuda/kernels/common.cuh"
#include "kernels/adamw.h"

TACH_DEVICE float settled(float value) { return fabsf(value) < 0x1p-110f ? 0.0f : value; }

TACH_DEVICE float adamw_step(const tach_adamw_factors &factors, float parameter, float grad,
                             float &mean, float &square) {
    const float old_mean = mean, old_square = square;
    const float m = settled(fmaf(grad - old_mean, factors.mean_rate, old_mean));
    const float s =
        settled(fmaf(grad * factors.square_rate, grad, old_square * factors.square_kept));
    mean = m;
    square = s;
    const float spread = fmaf(sqrtf(s), factors.root_correction, factors.eps);
    return settled(parameter * factors.weight_kept - factors.step_size * m / spread);
}

// `velocity` is null without momentum.
TACH_DEVICE float sgd_step(float learning_rate, float momentum, float weight_decay, float parameter,
                           float grad, float *velocity) {
    float change = fmaf(parameter, weight_decay, grad);
    if (velocity) *velocity = change = settled(fmaf(*velocity, momentum, change));
    return settled(fmaf(change, -learning_rate, parameter));
}

#endif
