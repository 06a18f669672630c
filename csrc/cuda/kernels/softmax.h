/* The parameters of softmax.cu. */
#ifndef TACH_CUDA_KERNELS_SOFTMAX_H
#define TACH_CUDA_KERNELS_SOFTMAX_H

#include <stdbool.h>

#include "cuda/kernels/rows.h"

typedef struct {
    tach_rows rows;
    size_t stride;
    bool half;
    const void *x;
    void *y;
} tach_softmax_parameters;

typedef struct {
    tach_rows rows;
    const float *y, *grad;
    float *x_grad;
} tach_softmax_backward_parameters;

#endif
