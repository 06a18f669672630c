/* One pass of a sum or a maximum over an axis. */
#ifndef TACH_KERNELS_REDUCE_H
#define TACH_KERNELS_REDUCE_H

#include "kernels/table.h"

/* x is (outer, length, inner), and y is (outer, tach_reduced_length, inner): each piece of
 * TACH_SHORT_SUM values along the axis becomes one value. */
typedef struct {
    tach_reduction op;
    const float *x;
    float *y;
    size_t outer;
    size_t length;
    size_t inner;
} tach_reduce_job;

static inline size_t tach_reduced_length(const tach_reduce_job *job) {
    return tach_max(1, tach_divide_up(job->length, TACH_SHORT_SUM));
}

void tach_reduce_pieces(const tach_kernels *kernels, const tach_reduce_job *job);

#endif
