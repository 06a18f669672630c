/* What a kind of node provides. graph/nodes/NAME.c defines tach_NAME_kind, and the build lists it.
 */
#ifndef TACH_GRAPH_KIND_H
#define TACH_GRAPH_KIND_H

#include <string.h>

#include "core/error.h"
#include "graph/sizes.h"
#include "graph/step.h"
#include "kernels/loops.h"

/* A view of one item, ready for a step. In a split stage, axis 0 has length 1 and keeps its stride.
 */
typedef struct {
    tach_address address;
    tach_dtype dtype;
    tach_extent extent;
} tach_operand;

typedef struct {
    const tach_node *node;
    const tach_operand *operands; /* one for each view */
    const int64_t *entries;
    bool is_repeated; /* the step may be asked for several items */
} tach_preparation;

struct tach_kind {
    const char *name;
    /* Whether each index along axis 0 of its views is computed on its own. */
    bool splits;
    bool takes_negative_strides;
    /* A bit for each input that the last view may overwrite, if the two views are alike. */
    unsigned overwritable_inputs;
    size_t parameter_bytes;
    size_t argument_bytes;
    /* Checks the views' types and shapes, the weights and the options; fills in the parameters. */
    tach_status (*check)(tach_graph *graph, const tach_node *node);
    /* Reads the weights into the parameters. NULL if there are none. */
    tach_status (*pack)(tach_graph *graph, const tach_node *node, const tach_constants *constants);
    /* Fills in the arguments, and gives the function that runs them. `cost` comes with the views'
     * bytes and the work of moving them. It is not called if all outputs are empty. */
    tach_step_function *(*prepare)(const tach_preparation *given, void *arguments, tach_cost *cost);
};

/* NULL if there is none of that name. */
const tach_kind *tach_find_kind(const char *name);

/* The index of `word`, or `count` if it is not there or is NULL. */
size_t tach_find_word(const char *word, const char *const *words, size_t count);

#define TACH_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* For `check`. The caller adds the node's name to the message. */
#define TACH_EXPECT(condition, ...)                                                                \
    do {                                                                                           \
        if (!(condition)) return TACH_FAIL(TACH_INVALID_FILE, __VA_ARGS__);                        \
    } while (0)

#define TACH_DTYPE_BIT(dtype) (1U << (dtype))
#define TACH_FLOATS TACH_DTYPE_BIT(TACH_DTYPE_FLOAT32)
#define TACH_BOOLS TACH_DTYPE_BIT(TACH_DTYPE_BOOL)
#define TACH_INTEGERS (TACH_DTYPE_BIT(TACH_DTYPE_INT32) | TACH_DTYPE_BIT(TACH_DTYPE_INT64))
#define TACH_NUMBERS (TACH_FLOATS | TACH_INTEGERS)
#define TACH_ANY_DTYPE (TACH_DTYPE_BIT(TACH_DTYPE_COUNT) - 1)

static inline bool tach_is_present(const tach_view *view) { return view->tensor != TACH_ABSENT; }

static inline tach_dtype tach_view_dtype(const tach_graph *graph, const tach_view *view) {
    return graph->tensors[view->tensor].dtype;
}

/* `back` is 1 for the last axis. */
static inline tach_size tach_from_end(const tach_view *view, size_t back) {
    return view->shape[view->rank - back];
}

static inline bool tach_are_equal_sizes(const tach_size *a, const tach_size *b, size_t rank) {
    return rank == 0 || memcmp(a, b, rank * sizeof *a) == 0;
}

/* Whether two views take the same places in their tensors, in the same order. */
static inline bool tach_reach_same_places(const tach_view *a, const tach_view *b) {
    return a->start == b->start && a->rank == b->rank &&
           tach_are_equal_sizes(a->shape, b->shape, a->rank) &&
           tach_are_equal_sizes(a->strides, b->strides, a->rank);
}

tach_status tach_expect_counts(const tach_node *node, size_t inputs, size_t outputs, size_t weights,
                               size_t options);

/* What a view must be. Its first `leading` axes, of which there is at least one, are those of
 * `like`, and `trailing` more follow. */
typedef struct {
    unsigned dtypes;
    const tach_view *like;
    size_t leading;
    size_t trailing;
    bool has_unit_stride; /* on its last axis */
    bool is_optional;
} tach_view_rule;

tach_status tach_expect_view(const tach_graph *graph, const tach_view *view, const char *name,
                             tach_view_rule rule);

/* The number of `view`'s axes before its last `trailing`; 0 if it has no more, or is absent. */
size_t tach_leading_axes(const tach_view *view, size_t trailing);

/* Weight `index` must have that shape, and one of `dtypes`. */
tach_status tach_expect_weight(const tach_graph *graph, const tach_node *node, size_t index,
                               unsigned dtypes, bool is_optional, size_t rank,
                               const tach_size *shape);

/* Option `index` must be one of `words`, or for a flag 0 or 1. */
tach_status tach_expect_word(const tach_node *node, size_t index, const char *const *words,
                             size_t count, size_t *found);
tach_status tach_expect_flag(const tach_node *node, size_t index, bool *flag);

/* For `pack`: a constant's values, which last as long as the graph. NULL for an absent one. */
tach_status tach_keep_constant(tach_graph *graph, size_t tensor, const tach_constants *constants,
                               const void **values);

/* For `prepare`: loops over the first `rank` axes of `count` operands, from `first` on. */
void tach_loop_over(const tach_preparation *given, size_t first, size_t count, size_t rank,
                    tach_loops *nest);

#endif
