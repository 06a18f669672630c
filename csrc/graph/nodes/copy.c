/* y = x, between any two layouts. */
#include "kernels/copy.h"

#include <string.h>

#include "graph/kind.h"

typedef struct {
    tach_address x;
    tach_address y;
    size_t value_bytes;
    tach_loops nest;
} copy_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    TACH_TRY(tach_expect_counts(node, 1, 1, 0, 0));
    const tach_view *y = &node->views[1];
    tach_view_rule rule = {TACH_ANY_DTYPE, y, .leading = tach_leading_axes(y, 0)};
    TACH_TRY(tach_expect_view(graph, y, "y", rule));
    rule.dtypes = TACH_DTYPE_BIT(tach_view_dtype(graph, y));
    return tach_expect_view(graph, &node->views[0], "x", rule);
}

static void run(const void *arguments, const tach_frame *frame) {
    const copy_arguments *copy = arguments;
    tach_copy(frame->kernels, &(tach_copy_job){&copy->nest, frame->count, copy->value_bytes,
                                               tach_locate(frame, &copy->x),
                                               tach_locate(frame, &copy->y), frame->threads});
}

static void run_contiguous(const void *arguments, const tach_frame *frame) {
    const copy_arguments *copy = arguments;
    memmove(tach_locate(frame, &copy->y), tach_locate(frame, &copy->x),
            copy->nest.iterations * frame->count * copy->value_bytes);
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    (void)cost;
    copy_arguments *copy = arguments;
    copy->x = given->operands[0].address;
    copy->y = given->operands[1].address;
    copy->value_bytes = tach_dtype_bytes(given->operands[0].dtype);
    tach_loop_over(given, 0, 2, given->operands[0].extent.rank, &copy->nest);
    tach_order_for_copy(&copy->nest);
    const ptrdiff_t *strides = copy->nest.loops[0].strides;
    const bool is_one_value = copy->nest.iterations == 1 && !given->is_repeated;
    const bool is_contiguous = copy->nest.depth == 1 && strides[0] == 1 && strides[1] == 1;
    return is_one_value || is_contiguous ? run_contiguous : run;
}

const tach_kind tach_copy_kind = {.name = "copy",
                                  .splits = true,
                                  .takes_negative_strides = true,
                                  .argument_bytes = sizeof(copy_arguments),
                                  .check = check,
                                  .prepare = prepare};
