/* A cache of the algorithms that cuBLASLt has chosen, shared by all threads. New entries evict old
 * ones.
 */
#ifndef TACH_CUDA_LT_PLANS_H
#define TACH_CUDA_LT_PLANS_H

#include "cuda/product/cublaslt.h"

/* A matrix as cuBLASLt sees it, in column-major order. */
typedef struct {
    uint64_t type, rows, columns, leading, batch_stride, transposed, alignment;
} tach_lt_matrix;

enum { TACH_LT_A, TACH_LT_B, TACH_LT_C, TACH_LT_D, TACH_LT_MATRICES };

/* All that the choice of an algorithm depends on. It has no padding, so its bytes identify it. */
typedef struct {
    tach_lt_matrix matrices[TACH_LT_MATRICES];
    uint64_t batch, compute_type, epilogue;
} tach_lt_problem;

typedef struct {
    bool usable;
    tach_lt_algorithm algorithm;
    size_t workspace_bytes;
} tach_lt_plan;

bool tach_lt_recall_plan(const tach_lt_problem *problem, tach_lt_plan *plan);
void tach_lt_keep_plan(const tach_lt_problem *problem, const tach_lt_plan *plan);

/* Whether the algorithm's ReLU keeps a NaN, which holds for every size. */
bool tach_lt_recall_relu(const tach_lt_problem *problem, const tach_lt_algorithm *algorithm,
                         bool *keeps_nan);
void tach_lt_keep_relu(const tach_lt_problem *problem, const tach_lt_algorithm *algorithm,
                       bool keeps_nan);

#endif
