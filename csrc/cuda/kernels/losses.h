/* The parameters of losses.cu. Each block leaves its own sum, and one last block takes the mean. */
#ifndef TACH_CUDA_KERNELS_LOSSES_H
#define TACH_CUDA_KERNELS_LOSSES_H

#include <stdint.h>

#include "cuda/kernels/rows.h"

typedef struct {
    tach_rows rows;
    const float *logits, *probabilities;
    const int64_t *labels;
    float *grad;
    double *block_sums;
} tach_cross_entropy_parameters;

typedef struct {
    size_t size;
    const float *outputs, *targets;
    float *grad;
    double *block_sums;
} tach_squared_error_parameters;

typedef struct {
    const double *block_sums;
    size_t blocks, terms;
    double *loss;
} tach_mean_loss_parameters;

#endif
