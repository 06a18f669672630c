/* A node's weight matrix: stored at any precision, and packed at the graph's. */
#ifndef TACH_GRAPH_WEIGHTS_H
#define TACH_GRAPH_WEIGHTS_H

#include "graph/kind.h"

/* The places of these in a node's weights. */
enum { TACH_MATRIX, TACH_BIAS, TACH_SCALE, TACH_MATRIX_WEIGHTS };

/* Checks the matrix, and the scale that it has if it is int8. */
tach_status tach_expect_matrix(const tach_graph *graph, const tach_node *node, tach_size inputs,
                               tach_size outputs);

static inline tach_precision tach_packed_precision(const tach_graph *graph, bool is_quantizable) {
    return graph->precision == TACH_INT8 && !is_quantizable ? TACH_FLOAT32 : graph->precision;
}

/* Widens the matrix to float32, and checks that it fits `precision`. Unless that fails, the caller
 * releases `out->values`. */
tach_status tach_read_matrix(const tach_graph *graph, const tach_node *node,
                             const tach_constants *constants, tach_precision precision,
                             tach_weights *out);

/* Which columns to pack. The node's bias, if it has one, goes to the last of them. */
typedef struct {
    size_t first;
    size_t count;
    bool is_quantizable;
} tach_columns;

/* The graph owns the packed weights. Only this one matrix is ever widened to float32. */
tach_status tach_pack_matrix(tach_graph *graph, const tach_node *node,
                             const tach_constants *constants, tach_columns columns,
                             tach_packed *out);

/* The cost of one item of `rows` rows through these weights. */
void tach_add_product_cost(const tach_packed *weights, size_t rows, tach_cost *cost);

#endif
