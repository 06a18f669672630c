/* Chooses the launch sizes of kernels that work on whole rows. */
#ifndef TACH_CUDA_OPS_ROWS_H
#define TACH_CUDA_OPS_ROWS_H

#include "cuda/kernels/rows.h"
#include "cuda/runtime/launch.h"
#include "ops/tensor.h"

/* The least power of two that reaches `wanted`, but no more than `most`. */
static inline unsigned tach_cuda_team_for(size_t wanted, unsigned most) {
    unsigned team = 1;
    while (team < wanted && team < most) team *= 2;
    return team;
}

/* A team of more than one warp needs barriers, so only wide rows get one. */
static inline tach_rows tach_cuda_rows(size_t count, size_t width) {
    const unsigned team = width <= 512 ? tach_cuda_team_for(width / 4, 32)
                                       : tach_cuda_team_for(width / 8, TACH_ROW_THREADS);
    return (tach_rows){width ? count : 0, width, team};
}

/* A tensor's rows lie along its last axis. */
static inline tach_rows tach_cuda_rows_of(const tach_tensor *tensor) {
    const size_t width = tach_width(tensor);
    return tach_cuda_rows(width ? tensor->size / width : 0, width);
}

static inline tach_cuda_grid tach_cuda_row_grid(tach_rows rows) {
    return (tach_cuda_grid){tach_divide_up(rows.count, TACH_ROW_THREADS / rows.team),
                            TACH_ROW_THREADS, TACH_ROW_SHARED_BYTES};
}

#endif
