/* The dense kind's parameters. An MLP fills them in itself, since its layers come from no file. */
#ifndef TACH_GRAPH_DENSE_NODE_H
#define TACH_GRAPH_DENSE_NODE_H

#include "graph/kind.h"
#include "kernels/winograd.h"

typedef struct {
    tach_packed weights;
    tach_activation activation;
    size_t depth_axes; /* the last axes of x, which make up a row */
    bool is_quantizable;
    const float *slopes;
    const float *winograd_bias; /* NULL unless the weights are packed for that method */
    size_t line_taps;           /* for that method: a 1-D filter's, or 0 for 3x3 */
    bool is_x_quantized;        /* tach_fuse_quantizing sets these two; see tach_dense_job */
    bool quantizes_y;
} tach_dense_parameters;

/* A node with a factor has it in the place of y, and y after it. */
enum { TACH_DENSE_X, TACH_DENSE_ADDEND, TACH_DENSE_Y, TACH_DENSE_VIEWS };
enum { TACH_DENSE_FACTOR = TACH_DENSE_Y };

enum { TACH_DENSE_OPTIONS = 3 };

extern const tach_kind tach_dense_kind;

/* For a kind whose first options, weights and view are those of a dense node. The second needs that
 * view to have been checked. */
tach_status tach_check_dense_options(const tach_node *node, tach_dense_parameters *dense);
tach_status tach_check_dense_weights(const tach_graph *graph, const tach_node *node,
                                     size_t depth_axes, tach_size outputs);

/* The rest is in graph/winograd_step.c. */

typedef struct {
    tach_winograd_job job;
    size_t images; /* for one item */
    tach_address addresses[TACH_DENSE_VIEWS];
    size_t image_strides[TACH_DENSE_VIEWS];
} tach_winograd_arguments;

bool tach_takes_winograd(const tach_graph *graph, const tach_node *node);
tach_status tach_pack_winograd_node(tach_graph *graph, const tach_node *node,
                                    const tach_constants *constants);
tach_step_function *tach_prepare_winograd(const tach_preparation *given,
                                          tach_winograd_arguments *step, tach_cost *cost);

#endif
