/* Products of two matrices, neither of which is a weight. */
#include "kernels/matmul.h"

#include "graph/kind.h"

enum { A, B, Y, VIEW_COUNT };

typedef struct {
    tach_address addresses[VIEW_COUNT];
    tach_gemm_job first;
    tach_loops nest;
} matmul_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    TACH_TRY(tach_expect_counts(node, 2, 1, 0, 0));
    const tach_view *a = &node->views[A], *b = &node->views[B], *y = &node->views[Y];
    tach_view_rule rule = {TACH_FLOATS, y, tach_leading_axes(y, 2), .trailing = 2};
    TACH_TRY(tach_expect_view(graph, a, "a", rule));
    TACH_TRY(tach_expect_view(graph, b, "b", rule));
    rule.has_unit_stride = true;
    TACH_TRY(tach_expect_view(graph, y, "y", rule));
    TACH_EXPECT(tach_from_end(a, 2) == tach_from_end(y, 2) &&
                    tach_from_end(b, 1) == tach_from_end(y, 1) &&
                    tach_from_end(a, 1) == tach_from_end(b, 2),
                "its matrices do not fit each other");
    return TACH_OK;
}

static void run(const void *arguments, const tach_frame *frame) {
    const matmul_arguments *step = arguments;
    tach_matmul_job job = {step->first, &step->nest, frame->count};
    job.first.a.values = tach_locate(frame, &step->addresses[A]);
    job.first.b.values = tach_locate(frame, &step->addresses[B]);
    job.first.y = tach_locate(frame, &step->addresses[Y]);
    tach_matmul_batch(frame->kernels, &job, frame->scratch);
}

static tach_matrix layout_of(const tach_extent *matrices) {
    const size_t last = matrices->rank - 1;
    return (tach_matrix){NULL, (size_t)matrices->strides[last - 1],
                         matrices->shape[last] == 1 ? 1 : (size_t)matrices->strides[last]};
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    matmul_arguments *step = arguments;
    const tach_extent *a = &given->operands[A].extent, *y = &given->operands[Y].extent;
    const size_t leading = y->rank - 2;
    for (size_t i = 0; i < VIEW_COUNT; i++) step->addresses[i] = given->operands[i].address;
    const tach_gemm_job first = {.rows = y->shape[leading],
                                 .columns = y->shape[leading + 1],
                                 .depth = a->shape[leading + 1],
                                 .a = layout_of(a),
                                 .b = layout_of(&given->operands[B].extent),
                                 .y_stride = (size_t)y->strides[leading]};
    step->first = first;
    tach_loop_over(given, 0, VIEW_COUNT, leading, &step->nest);
    const size_t longest = tach_max(first.depth, tach_max(first.rows, first.columns));
    cost->work = y->elements * first.depth;
    cost->flops = 2 * cost->work;
    cost->fixed_scratch = tach_gemm_most_scratch_values(longest) * sizeof(float);
    return run;
}

const tach_kind tach_matmul_kind = {.name = "matmul",
                                    .splits = true,
                                    .argument_bytes = sizeof(matmul_arguments),
                                    .check = check,
                                    .prepare = prepare};
