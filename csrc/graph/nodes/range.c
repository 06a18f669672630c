/* Evenly spaced integers in each row, from a first value and a step that may depend on free axes.
 */
#include "graph/kind.h"

typedef struct {
    tach_address y;
    int64_t first;
    int64_t step;
    size_t shape[2];
    ptrdiff_t strides[2];
} range_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    TACH_TRY(tach_expect_counts(node, 0, 1, 0, 2));
    TACH_EXPECT(!node->options[0].word && !node->options[1].word, "its options must be sizes");
    return tach_expect_view(
        graph, node->views, "y",
        (tach_view_rule){TACH_DTYPE_BIT(TACH_DTYPE_INT64), node->views, .leading = 2});
}

static void run(const void *arguments, const tach_frame *frame) {
    const range_arguments *range = arguments;
    int64_t *y = tach_locate(frame, &range->y);
    for (ptrdiff_t row = 0; row < (ptrdiff_t)(range->shape[0] * frame->count); row++) {
        uint64_t value = (uint64_t)range->first;
        for (ptrdiff_t n = 0; n < (ptrdiff_t)range->shape[1]; n++, value += (uint64_t)range->step)
            y[row * range->strides[0] + n * range->strides[1]] = (int64_t)value;
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    (void)cost;
    const tach_option *options = given->node->options;
    const tach_extent *y = &given->operands[0].extent;
    *(range_arguments *)arguments =
        (range_arguments){given->operands[0].address,
                          tach_size_value(options[0].size, given->entries),
                          tach_size_value(options[1].size, given->entries),
                          {y->shape[0], y->shape[1]},
                          {y->strides[0], y->strides[1]}};
    return run;
}

const tach_kind tach_range_kind = {.name = "range",
                                   .splits = true,
                                   .takes_negative_strides = true,
                                   .argument_bytes = sizeof(range_arguments),
                                   .check = check,
                                   .prepare = prepare};
