/* Kernels that work on whole rows give each row to a team of threads. */
#ifndef TACH_CUDA_KERNELS_ROWS_H
#define TACH_CUDA_KERNELS_ROWS_H

#include <stddef.h>

enum { TACH_ROW_THREADS = 256, TACH_ROW_SHARED_BYTES = TACH_ROW_THREADS / 32 * sizeof(double) };

typedef struct {
    size_t count, width;
    unsigned team; /* a power of two, up to the whole block */
} tach_rows;

#endif
