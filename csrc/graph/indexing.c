#include "graph/indexing.h"

tach_status tach_check_indexing(const tach_graph *graph, const tach_node *node, size_t table,
                                unsigned dtypes) {
    const size_t indices = node->input_count - 1;
    const tach_view *values = &node->views[node->input_count - table];
    const size_t leading = tach_leading_axes(values, 0);
    TACH_TRY(tach_expect_view(graph, &node->views[table], "the table",
                              (tach_view_rule){dtypes, values, leading, .trailing = indices}));
    const unsigned same = TACH_DTYPE_BIT(tach_view_dtype(graph, &node->views[table]));
    TACH_TRY(tach_expect_view(graph, values, "the values",
                              (tach_view_rule){same, values, .leading = leading}));
    for (size_t i = 1; i <= indices; i++) {
        TACH_TRY(tach_expect_view(graph, &node->views[i], "an index",
                                  (tach_view_rule){TACH_INTEGERS, values, .leading = leading}));
    }
    return TACH_OK;
}

void tach_prepare_indexing(const tach_preparation *given, size_t table, bool wraps,
                           tach_indexing *indexing) {
    const size_t views = given->node->view_count, leading = given->operands[1].extent.rank;
    indexing->node = given->node;
    indexing->index_count = views - 2;
    indexing->wraps = wraps;
    for (size_t i = 0; i < views; i++) {
        indexing->addresses[i] = given->operands[i].address;
        indexing->dtypes[i] = given->operands[i].dtype;
    }
    for (size_t i = 0; i < indexing->index_count; i++) {
        indexing->lengths[i] = given->operands[table].extent.shape[leading + i];
        indexing->strides[i] = given->operands[table].extent.strides[leading + i];
    }
    tach_loop_over(given, 0, views, leading, &indexing->nest);
}
