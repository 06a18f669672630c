/* For kinds that take each row of one input to a row of one output. */
#ifndef TACH_GRAPH_ROWS_H
#define TACH_GRAPH_ROWS_H

#include "graph/kind.h"

/* Evenly spaced rows. Strides count values. */
typedef struct {
    const char *x;
    ptrdiff_t x_stride;
    char *y;
    ptrdiff_t y_stride;
    size_t rows;
    float *quantized; /* NULL, or where the node also writes y through tach_quantize_rows */
    ptrdiff_t quantized_stride;
} tach_row_run;

typedef struct tach_row_step tach_row_step;
typedef void tach_row_function(const tach_row_step *step, const tach_kernels *kernels,
                               tach_row_run run);

/* A kind's arguments begin with this. */
struct tach_row_step {
    tach_row_function *function;
    tach_address x;
    tach_address y;
    tach_address quantized;
    ptrdiff_t x_bytes; /* of one value */
    ptrdiff_t y_bytes;
    size_t work; /* for one item */
    tach_loops nest;
};

/* Prepares a step that gives `function` every run of rows, over the first `leading` axes of the
 * node's views: x, y, and any that tach_fuse_quantizing added. It takes the work from `cost`. */
tach_step_function *tach_prepare_rows(const tach_preparation *given, size_t leading,
                                      tach_row_function *function, const tach_cost *cost,
                                      tach_row_step *step);

/* Checks that both views are float32, of one shape, with contiguous rows. */
tach_status tach_expect_float_rows(const tach_graph *graph, const tach_node *node);

/* Checks that the views are x (..., A, B, C) and y (..., C), of float32 with contiguous channels.
 */
tach_status tach_expect_windows(const tach_graph *graph, const tach_node *node);

/* The job for a run of such windows. */
static inline tach_depthwise_job tach_windows_of(tach_depthwise_job job, tach_row_run run) {
    const size_t pixel = job.tap_strides[1];
    job.x = (const float *)run.x;
    job.x_stride = (size_t)run.x_stride;
    job.stride = job.x_stride == pixel ? 1 : job.x_stride == 2 * pixel ? 2 : 0;
    job.y = (float *)run.y;
    job.y_stride = (size_t)run.y_stride;
    job.rows = run.rows;
    return job;
}

#endif
