/* One layer with packed weights, on any ISA: cuts it into blocks that fit the caches, and calls
 * the kernels. */
#ifndef TACH_KERNELS_DENSE_H
#define TACH_KERNELS_DENSE_H

#include <stdbool.h>

#include "kernels/activations.h"
#include "kernels/table.h"

/* Weights too large for L2 are fetched again for each block of rows, so a block must be this long
 * to pay for it. A multiple of every ISA's tile. */
#define TACH_STREAMED_BLOCK_ROWS ((size_t)264)
/* Weights up to this size stay in L2 from one block of rows to the next. Beside them, a short block
 * keeps its values in L1. */
#define TACH_CACHED_WEIGHT_BYTES ((size_t)512 << 10)
#define TACH_CACHED_BLOCK_ROWS ((size_t)48)
#define TACH_REVERSED_WEIGHT_BYTES ((size_t)128 << 10)
/* A lone row's columns are shared among threads, or reordered, in units that no ISA's tile
 * straddles. So that changes no sum. */
#define TACH_SHARED_COLUMNS ((size_t)128)

static inline size_t tach_block_rows_for(size_t weight_bytes) {
    return weight_bytes <= TACH_CACHED_WEIGHT_BYTES ? TACH_CACHED_BLOCK_ROWS
                                                    : TACH_STREAMED_BLOCK_ROWS;
}

/* y = activation(x * weights + bias + addend). Strides count values. */
typedef struct {
    const tach_packed *weights;
    tach_activation activation;
    const float *slopes; /* NULL, or those of a PReLU after the activation */
    size_t rows;
    /* The whole batch is one row, so the one-row kernel may take it. */
    bool lone_row;
    /* Takes a lone row's columns from the last to the first. See tach_dense_may_reverse. */
    bool is_reversed;
    /* The most threads that may share the columns. */
    size_t threads;
    const float *x;
    size_t x_stride;
    /* 0 for plain rows. Otherwise each row is `runs` equal runs of values, `run_stride` apart, as a
     * convolution's patch is. That needs tach_dense_reads_runs, and no `lone_row`. */
    size_t runs;
    size_t run_stride;
    const float *addend; /* NULL, or may be y */
    size_t addend_stride;
    float *y;
    size_t y_stride;
    void *scratch; /* tach_dense_scratch_bytes for each row */
    /* These rows are already in `scratch`, if int8 needs them there. */
    bool is_quantized;
    /* Only for weights that quantize first: the rows of x come from tach_quantize_rows, and those
     * of y are to go through it. */
    bool is_x_quantized;
    bool quantizes_y;
    /* For a layer that is run a few columns at a time: so many more follow, to be prefetched. */
    size_t later_columns;
} tach_dense_job;

size_t tach_dense_scratch_bytes(const tach_packed *weights);
bool tach_dense_reads_runs(const tach_packed *weights, size_t run_length);

static inline bool tach_dense_quantizes_first(const tach_packed *weights) {
    return weights->precision == TACH_INT8 && !weights->by_column;
}

/* For such weights, puts rows `first` to `end` of a job in its scratch, so that the job can then
 * be run with `is_quantized`. Here `job->x` is row `first`, so the rows need not be evenly spaced.
 */
void tach_dense_quantize(const tach_kernels *kernels, const tach_dense_job *job, size_t first,
                         size_t end);

/* Quantizes rows of `width` values for a later job with `is_x_quantized`. Each result takes the
 * place of a row of as many floats: its bytes at the start, and its scale at the end. y may be x.
 */
void tach_quantize_rows(const tach_kernels *kernels, const float *x, size_t x_stride, float *y,
                        size_t y_stride, size_t rows, size_t width);
/* Narrower rows have no room for that. */
#define TACH_LEAST_QUANTIZED_WIDTH (2 * TACH_PANEL_COLUMNS)

/* In the units of core/pool.h. Reading the weights once takes as long as a few rows do. */
static inline size_t tach_dense_work(size_t weight_bytes, size_t rows) {
    return weight_bytes / sizeof(float) * (rows + 3);
}

/* Columns `first` to `first + count` as a layer of their own. `first` starts a panel. */
static inline tach_packed tach_packed_columns(const tach_packed *all, size_t first, size_t count) {
    tach_packed part = *all;
    part.panels += first / TACH_PANEL_COLUMNS * all->panel_bytes;
    part.outputs = count;
    return part;
}

void tach_dense(const tach_kernels *kernels, const tach_dense_job *job);

/* Weights that do not quite fit in a cache, read in the same order each time, are evicted just
 * before their next use. So callers set `is_reversed` on every other call, which then starts with
 * the weights that are still cached. It changes no result. */
static inline bool tach_dense_may_reverse(const tach_packed *weights) {
    return weights->outputs > TACH_SHARED_COLUMNS &&
           tach_packed_bytes(weights) >= TACH_REVERSED_WEIGHT_BYTES;
}

/* Whether a lone row on one thread should go straight to the kernels' `whole_row`, which gives the
 * same bits as tach_dense. */
static inline bool tach_dense_takes_whole_row(const tach_packed *weights) {
    return (weights->precision != TACH_INT8 || weights->inputs <= TACH_INT8_WHOLE_ROW_INPUTS) &&
           !tach_dense_may_reverse(weights);
}

#endif
