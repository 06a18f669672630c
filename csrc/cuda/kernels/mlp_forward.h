/* The parameters of the fused forward pass, and the form of its weights. cuda/mlp/packing.c writes
 * them, and mlp_small_batch.cu and mlp_large_batch.cu read them.
 *
 * A model is a list of steps, then each step's data, all counted in units of 16 bytes. A step is a
 * layer, or a slice of a last layer that is wider than TACH_FUSED_WIDTH. Its outputs come in blocks
 * of 16 and its inputs in groups of 32, both padded with zero weights. Its data is each block's
 * float32 bias, repeated as the lanes' sums start, then a unit of weights for each (group, half of
 * it, block, lane).
 *
 * The matrix instruction does not care which input or output a slot stands for. They are numbered
 * so that a lane holds neighbouring values, which it loads and stores whole: lane l has values
 * 4 * (l % 4) to 4 * (l % 4) + 3 of each block, and of x eight such values of each group. */
#ifndef TACH_CUDA_KERNELS_MLP_FORWARD_H
#define TACH_CUDA_KERNELS_MLP_FORWARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TACH_FUSED_WIDTH = 128,
    TACH_FUSED_NARROW_WIDTH = 64, /* up to here twice the warps fit a multiprocessor */
    TACH_FUSED_BLOCK = 16,
    TACH_FUSED_GROUP = 32,
    TACH_FUSED_UNIT_BYTES = 16,
    TACH_FUSED_BIAS_UNITS = 8, /* for each block */
    TACH_FUSED_THREADS = 256,
    TACH_FUSED_NARROW_THREADS = 512,
    TACH_LARGE_BATCH_ROWS = 32, /* for each warp */
    TACH_SMALL_BATCH_ROWS = 16, /* for each block of threads */
    TACH_SMALL_BATCH_SHARED_BYTES = 12288
};

typedef enum { TACH_TO_NEXT_LAYER, TACH_TO_Y, TACH_TO_NOWHERE } tach_step_destination;

/* A softmax in slices has two rounds of steps: the first finds each row's maximum and total, and
 * the second stores the results. */
typedef struct __attribute__((aligned(TACH_FUSED_UNIT_BYTES))) {
    uint32_t data;
    uint32_t first_output;
    uint32_t groups;
    uint8_t blocks; /* 1, 2, 4, 6 or 8 */
    uint8_t activation;
    uint8_t measures;
    uint8_t destination;
} tach_fused_step;

typedef struct {
    tach_fused_step first_step; /* a copy, which saves a small batch one dependent load */
    const void *model;
    const void *x;
    void *y;
    size_t rows;
    uint32_t units, steps;
    uint32_t inputs, x_row_bytes, outputs;
    bool x_is_half, y_is_half;
    /* Whether every row is made of aligned runs: 16 bytes of x, and four values of y. */
    bool x_in_runs, y_in_runs;
} tach_fused_parameters;

#endif
