/* The parameters of reduce.cu: (outer, length, inner) to (outer, pieces, inner). */
#ifndef TACH_CUDA_KERNELS_REDUCE_H
#define TACH_CUDA_KERNELS_REDUCE_H

#include "tensortach/ops.h"

/* A thread adds at most TACH_REDUCE_RUN values, which also bounds its rounding error. */
enum { TACH_REDUCE_THREADS = 256, TACH_REDUCE_RUN = 32 };

/* A team of `along` by `across` threads, both powers of two, reduces one piece of `across` columns.
 */
typedef struct {
    tach_reduction op;
    unsigned along, across;
    const float *x;
    float *y;
    size_t outer, length, inner, pieces;
} tach_reduce_parameters;

#endif
