/* The dense kind's parameters. An MLP fills them in itself, since its layers come from no file. */
#ifndef TACH_GRAPH_DENSE_NODE_H
#define TACH_GRAPH_DENSE_NODE_H

#include "graph/kind.h"

typedef struct {
    tach_packed weights;
    tach_activation activation;
    size_t depth_axes; /* the last axes of x, which make up a row */
    bool is_quantizable;
} tach_dense_parameters;

enum { TACH_DENSE_X, TACH_DENSE_ADDEND, TACH_DENSE_Y, TACH_DENSE_VIEWS };

extern const tach_kind tach_dense_kind;

#endif
