/* y[i] = table[i, indices[i]] */
#include <string.h>

#include "graph/indexing.h"
#include "kernels/copy.h"

static tach_status check(tach_graph *graph, const tach_node *node) {
    static const char *const modes[] = {"wrap", "strict"};
    TACH_TRY(tach_expect_counts(node, tach_max(2, node->input_count), 1, 0, 1));
    TACH_TRY(tach_expect_word(node, 0, modes, TACH_COUNT(modes), node->parameters));
    return tach_check_indexing(graph, node, 0, TACH_ANY_DTYPE);
}

/* Whether the innermost loop keeps the same indices, as a row of an embedding table does. */
static bool copies_rows(const tach_indexing *gather) {
    for (size_t i = 1; i <= gather->index_count; i++) {
        if (gather->nest.loops[0].strides[i] != 0) return false;
    }
    return true;
}

static void copy_value(char *target, const char *source, size_t bytes) {
    if (bytes == sizeof(float)) {
        memmove(target, source, sizeof(float));
    } else {
        memmove(target, source, bytes);
    }
}

static void run(const void *arguments, const tach_frame *frame) {
    const tach_indexing *gather = arguments;
    const tach_loops *nest = &gather->nest;
    const size_t last = gather->index_count + 1, bytes = tach_dtype_bytes(gather->dtypes[0]);
    const size_t length = tach_loop_length(nest, 0, frame->count);
    const size_t together = copies_rows(gather) ? length : 1;
    char *table = tach_locate(frame, &gather->addresses[0]);
    char *y = tach_locate(frame, &gather->addresses[last]);
    for (size_t row = 0, rows = tach_outer_iterations(nest, 1, frame->count); row < rows; row++) {
        ptrdiff_t at[TACH_MAX_NODE_VIEWS] = {0};
        tach_loop_offsets(nest, 1, row, nest->arrays, at);
        for (size_t k = 0; k < length; k += together, tach_step_along(nest, at)) {
            ptrdiff_t from = at[0];
            if (!tach_follow_indices(gather, frame, at, &from)) return;
            const tach_plane source = {table + from * (ptrdiff_t)bytes, 0,
                                       nest->loops[0].strides[0]};
            const tach_plane target = {y + at[last] * (ptrdiff_t)bytes, 0,
                                       nest->loops[0].strides[last]};
            if (together == 1) {
                copy_value(target.values, source.values, bytes);
            } else {
                tach_copy_plane(frame->kernels, source, target, 1, together, bytes);
            }
        }
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    tach_prepare_indexing(given, 0, *(const size_t *)given->node->parameters == 0, arguments);
    /* Most of the table is never read. */
    const tach_operand *y = &given->operands[given->node->input_count];
    cost->bytes = 2 * y->extent.elements * tach_dtype_bytes(y->dtype);
    cost->work = y->extent.elements * TACH_WORK_PER_VALUE;
    return run;
}

const tach_kind tach_gather_kind = {.name = "gather",
                                    .splits = true,
                                    .takes_negative_strides = true,
                                    .parameter_bytes = sizeof(size_t),
                                    .argument_bytes = sizeof(tach_indexing),
                                    .check = check,
                                    .prepare = prepare};
