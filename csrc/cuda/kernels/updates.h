/* The parameters of updates.cu. */
#ifndef TACH_CUDA_KERNELS_UPDATES_H
#define TACH_CUDA_KERNELS_UPDATES_H

#include "kernels/adamw.h"

typedef struct {
    tach_adamw_factors factors;
    size_t size;
    float *parameter;
    const float *grad;
    float *mean, *square;
} tach_adamw_parameters;

typedef struct {
    float learning_rate, momentum, weight_decay;
    size_t size;
    float *parameter;
    const float *grad;
    float *velocity; /* or NULL */
} tach_sgd_parameters;

#endif
