/* The parameters of layer_norm.cu. */
#ifndef TACH_CUDA_KERNELS_LAYER_NORM_H
#define TACH_CUDA_KERNELS_LAYER_NORM_H

#include "cuda/kernels/rows.h"

/* The gradients of weight and bias are first summed over bands of this many rows. */
enum { TACH_NORM_BAND_ROWS = 32 };

typedef struct {
    float mean, inverse_deviation;
} tach_row_moments;

typedef struct {
    tach_rows rows;
    float eps;
    const float *x, *weight, *bias, *grad;
    float *result;                  /* y, or x's gradient */
    tach_row_moments *moments;      /* of each row, in the backward pass */
    float *weight_sums, *bias_sums; /* (bands, width) */
} tach_layer_norm_parameters;

#endif
