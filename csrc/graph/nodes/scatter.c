/* table[i, indices[i]] is set to updates[i], or combined with it. Updates apply in order, so the
 * node runs whole, on one thread. */
#include <math.h>
#include <string.h>

#include "graph/indexing.h"

enum { SET, ADD, MUL, MAX, MIN };

static tach_status check(tach_graph *graph, const tach_node *node) {
    static const char *const modes[] = {"set", "add", "mul", "max", "min"};
    size_t *mode = node->parameters;
    TACH_TRY(tach_expect_counts(node, tach_max(2, node->input_count), 1, 0, 1));
    TACH_TRY(tach_expect_word(node, 0, modes, TACH_COUNT(modes), mode));
    return tach_check_indexing(graph, node, node->input_count,
                               *mode == SET ? TACH_ANY_DTYPE : TACH_NUMBERS);
}

static float combine_floats(size_t mode, float old, float update) {
    if (mode == ADD || mode == MUL) return mode == ADD ? old + update : old * update;
    return isnan(update) || (mode == MAX ? update > old : update < old) ? update : old;
}

static uint64_t combine_integers(size_t mode, int64_t old, int64_t update) {
    if (mode == ADD) return (uint64_t)old + (uint64_t)update;
    if (mode == MUL) return (uint64_t)old * (uint64_t)update;
    return (uint64_t)((mode == MAX) == (update > old) ? update : old);
}

static void apply(size_t mode, tach_dtype dtype, const void *update, void *target) {
    if (mode == SET) {
        memmove(target, update, tach_dtype_bytes(dtype));
    } else if (dtype == TACH_DTYPE_FLOAT32) {
        *(float *)target = combine_floats(mode, *(float *)target, *(const float *)update);
    } else {
        const int64_t old = tach_integer_at(target, 0, dtype);
        tach_set_integer(target, 0, dtype,
                         combine_integers(mode, old, tach_integer_at(update, 0, dtype)));
    }
}

static void run(const void *arguments, const tach_frame *frame) {
    const tach_indexing *scatter = arguments;
    const tach_loops *nest = &scatter->nest;
    const size_t last = scatter->index_count + 1, mode = *(const size_t *)scatter->node->parameters;
    const ptrdiff_t bytes = (ptrdiff_t)tach_dtype_bytes(scatter->dtypes[0]);
    const char *updates = tach_locate(frame, &scatter->addresses[0]);
    char *table = tach_locate(frame, &scatter->addresses[last]);
    for (size_t row = 0, rows = tach_outer_iterations(nest, 1, 1); row < rows; row++) {
        ptrdiff_t at[TACH_MAX_NODE_VIEWS] = {0};
        tach_loop_offsets(nest, 1, row, nest->arrays, at);
        for (size_t k = 0; k < nest->loops[0].length; k++, tach_step_along(nest, at)) {
            ptrdiff_t to = at[last];
            if (!tach_follow_indices(scatter, frame, at, &to)) return;
            apply(mode, scatter->dtypes[0], updates + at[0] * bytes, table + to * bytes);
        }
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    (void)cost;
    tach_prepare_indexing(given, given->node->input_count, true, arguments);
    return run;
}

const tach_kind tach_scatter_kind = {.name = "scatter",
                                     .takes_negative_strides = true,
                                     .parameter_bytes = sizeof(size_t),
                                     .argument_bytes = sizeof(tach_indexing),
                                     .check = check,
                                     .prepare = prepare};
