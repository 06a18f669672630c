/* From a graph's sizes to the numbers of one call. All arithmetic here is checked. */
#ifndef TACH_GRAPH_SIZES_H
#define TACH_GRAPH_SIZES_H

#include "graph/graph.h"

/* A view with its sizes evaluated. */
typedef struct {
    size_t rank;
    size_t shape[TACH_GRAPH_MAX_RANK];
    ptrdiff_t strides[TACH_GRAPH_MAX_RANK]; /* 0 on axes of length 1, and in an empty view */
    size_t elements;
    size_t start;
    size_t lowest; /* the first and the last value of the tensor that it touches */
    size_t highest;
} tach_extent;

static inline size_t tach_entry_count(const tach_graph *graph) {
    return graph->axis_count + graph->formula_count;
}

/* Fills `entries` from the free axes; NULL means all 1. False if a size is beyond its limit. */
bool tach_evaluate_sizes(const tach_graph *graph, const size_t *axes, int64_t *entries);

bool tach_all_fixed(const tach_size *sizes, size_t count);

/* False if an axis is negative, or the product of those that are not 0 is beyond its limit. `shape`
 * may be NULL. */
bool tach_evaluate_shape(const tach_size *sizes, size_t rank, const int64_t *entries, size_t *shape,
                         size_t *elements);

/* False unless the view is a valid one of a tensor of `length` values. */
bool tach_evaluate_view(const tach_view *view, const int64_t *entries, size_t length,
                        tach_extent *out);

/* The values of a constant, whose shape has been checked. */
size_t tach_constant_length(const tach_graph_tensor *tensor);

/* Sets the message "`cause`, at batch=2, length=7", and gives TACH_INVALID_ARGUMENT. */
tach_status tach_refuse_sizes(const tach_graph *graph, const size_t *axes, const char *cause);

#endif
