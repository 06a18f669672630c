/* A batch of products of plain matrices. */
#ifndef TACH_KERNELS_MATMUL_H
#define TACH_KERNELS_MATMUL_H

#include "kernels/gemm.h"
#include "kernels/loops.h"

/* `first` is the first product, whose addend is NULL or y. The nest leads to the others: its arrays
 * are a, b and y. */
typedef struct {
    tach_gemm_job first;
    const tach_loops *nest;
    size_t repeats;
} tach_matmul_job;

/* Each lane holds tach_gemm_scratch_values(&job->first). */
void tach_matmul_batch(const tach_kernels *kernels, const tach_matmul_job *job, tach_lanes lanes);

#endif
