/* A product of plain float32 matrices, on any ISA. It rearranges a piece of an operand only where
 * the tile kernel cannot read it well in place. */
#ifndef TACH_KERNELS_GEMM_H
#define TACH_KERNELS_GEMM_H

#include "kernels/lanes.h"
#include "kernels/table.h"

/* Strides count values. */
typedef struct {
    const float *values;
    size_t row_stride;
    size_t column_stride;
} tach_matrix;

static inline tach_matrix tach_transposed(tach_matrix m) {
    return (tach_matrix){m.values, m.column_stride, m.row_stride};
}

/* y = activation(a * b + bias + addend), for a (rows, depth) and b (depth, columns). */
typedef struct {
    size_t rows;
    size_t columns;
    size_t depth;
    tach_matrix a;
    tach_matrix b;
    const float *bias;   /* or NULL */
    const float *addend; /* laid out as y, and may be y; or NULL */
    float *y;
    size_t y_stride;
    tach_activation activation; /* not softmax */
} tach_gemm_job;

/* The scratch values that one thread needs for this job: a multiple of 16. */
size_t tach_gemm_scratch_values(const tach_gemm_job *job);

/* Enough for any job none of whose sides is longer than `longest`. */
size_t tach_gemm_most_scratch_values(size_t longest);

/* Runs on this thread. `scratch` is aligned to a cache line. */
void tach_gemm_alone(const tach_kernels *kernels, const tach_gemm_job *job, float *scratch);

/* Runs on the threads that `lanes` has scratch for. */
void tach_gemm(const tach_kernels *kernels, const tach_gemm_job *job, tach_lanes lanes);

#endif
