/* Launching a kernel of cuda/kernels/FILE.cu, which takes one struct:
 *
 *     static tach_cuda_kernel fill = TACH_CUDA_KERNEL("FILE", "tach_fill");
 *     return tach_cuda_launch(&fill, tach_cuda_spread(count), &parameters, stream); */
#ifndef TACH_CUDA_LAUNCH_H
#define TACH_CUDA_LAUNCH_H

#include "cuda/runtime/device.h"

typedef struct {
    const char *file, *name;
    _Atomic(tach_cu_function) function; /* found at the first launch */
} tach_cuda_kernel;

#define TACH_CUDA_KERNEL(file, name) {file, name, NULL}

/* Grids and blocks have one axis. */
typedef struct {
    size_t blocks;
    unsigned threads;
    size_t shared_bytes;
} tach_cuda_grid;

/* Returns the grid for a kernel with a grid-stride loop over `items`. */
tach_cuda_grid tach_cuda_spread(size_t items);

/* The parameters are copied. A grid of no blocks does nothing. */
tach_status tach_cuda_launch(tach_cuda_kernel *kernel, tach_cuda_grid grid, const void *parameters,
                             tach_cuda_stream stream);

/* How many such blocks the whole GPU runs at once: the grid of a persistent kernel. */
tach_status tach_cuda_resident_blocks(tach_cuda_kernel *kernel, unsigned threads,
                                      size_t shared_bytes, size_t *blocks);

#endif
