/* What gather and scatter share. Each has a first view, then indices, then a last view. One of the
 * two ends is the table, which has a further axis for each index. */
#ifndef TACH_GRAPH_INDEXING_H
#define TACH_GRAPH_INDEXING_H

#include "graph/kind.h"
#include "graph/scalars.h"

#define TACH_MAX_INDICES (TACH_MAX_NODE_VIEWS - 2)

typedef struct {
    const tach_node *node;
    size_t index_count;
    bool wraps; /* negative indices count from the end */
    tach_address addresses[TACH_MAX_NODE_VIEWS];
    tach_dtype dtypes[TACH_MAX_NODE_VIEWS];
    size_t lengths[TACH_MAX_INDICES]; /* of the table's indexed axes */
    ptrdiff_t strides[TACH_MAX_INDICES];
    tach_loops nest;
} tach_indexing;

/* `table` is 0 or the last view. The table's type must be among `dtypes`. */
tach_status tach_check_indexing(const tach_graph *graph, const tach_node *node, size_t table,
                                unsigned dtypes);

void tach_prepare_indexing(const tach_preparation *given, size_t table, bool wraps,
                           tach_indexing *indexing);

/* Adds to `*offset` the place in the table that the indices at `at` give. An index outside its axis
 * is reported, and gives false. */
static inline bool tach_follow_indices(const tach_indexing *indexing, const tach_frame *frame,
                                       const ptrdiff_t *at, ptrdiff_t *offset) {
    for (size_t i = 0; i < indexing->index_count; i++) {
        const void *indices = tach_locate(frame, &indexing->addresses[i + 1]);
        const int64_t given = tach_integer_at(indices, at[i + 1], indexing->dtypes[i + 1]);
        const int64_t length = (int64_t)indexing->lengths[i];
        const int64_t index = given < 0 && indexing->wraps ? given + length : given;
        if (index < 0 || index >= length) {
            tach_report_fault(frame, indexing->node, given, indexing->lengths[i]);
            return false;
        }
        *offset += index * indexing->strides[i];
    }
    return true;
}

/* Moves each view on by one iteration of the innermost loop. */
static inline void tach_step_along(const tach_loops *nest, ptrdiff_t *at) {
    for (size_t i = 0; i < nest->arrays; i++) at[i] += nest->loops[0].strides[i];
}

#endif
