/* One dense layer on any ISA: cuts it into blocks that fit the caches, and calls the kernels. */
#ifndef TACH_KERNELS_DENSE_H
#define TACH_KERNELS_DENSE_H

#include <stdbool.h>

#include "kernels/table.h"

/* y = activation(x * weights + bias). Strides count values. */
typedef struct {
    const tach_packed *weights;
    tach_activation activation;
    size_t rows;
    /* The whole batch is one row, so the one-row kernel may take it. */
    bool lone_row;
    const float *x;
    size_t x_stride;
    float *y;
    size_t y_stride;
    void *scratch; /* tach_dense_scratch_bytes for each row */
} tach_dense_job;

size_t tach_dense_scratch_bytes(const tach_packed *weights);

void tach_dense(const tach_kernels *kernels, const tach_dense_job *job);

#endif
