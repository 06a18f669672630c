#ifndef TACH_CUDA_OPS_REDUCE_H
#define TACH_CUDA_OPS_REDUCE_H

#include "tensortach/cuda_ops.h"

/* Reduces (outer, length, inner) to (outer, inner). It checks no argument. */
tach_status tach_cuda_reduce_axis(tach_reduction op, const float *x, size_t outer, size_t length,
                                  size_t inner, float *y, tach_cuda_stream stream);

#endif
