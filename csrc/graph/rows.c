#include "graph/rows.h"

typedef struct {
    const tach_row_step *step;
    const tach_frame *frame;
} rows_task;

static void run_rows(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const rows_task *task = argument;
    const tach_row_step *step = task->step;
    const ptrdiff_t *strides = step->nest.loops[0].strides;
    char *x = tach_locate(task->frame, &step->x), *y = tach_locate(task->frame, &step->y);
    float *quantized = tach_locate_optional(task->frame, &step->quantized);
    while (first < end) {
        ptrdiff_t at[3];
        const size_t rows = tach_next_run(&step->nest, first, end, 3, at);
        step->function(step, task->frame->kernels,
                       (tach_row_run){x + at[0] * step->x_bytes, strides[0],
                                      y + at[1] * step->y_bytes, strides[1], rows,
                                      quantized ? quantized + at[2] : NULL, strides[2]});
        first += rows;
    }
}

static void run(const void *arguments, const tach_frame *frame) {
    const tach_row_step *step = arguments;
    tach_parallel(tach_frame_threads(frame, step->work * frame->count),
                  step->nest.iterations * frame->count, run_rows, &(rows_task){step, frame});
}

tach_step_function *tach_prepare_rows(const tach_preparation *given, size_t leading,
                                      tach_row_function *function, const tach_cost *cost,
                                      tach_row_step *step) {
    const tach_operand *x = &given->operands[0], *y = &given->operands[1];
    step->function = function;
    step->x = x->address;
    step->y = y->address;
    const size_t views = given->node->view_count;
    step->quantized = views > 2 ? given->operands[2].address : (tach_address){.base = TACH_NO_BASE};
    step->x_bytes = (ptrdiff_t)tach_dtype_bytes(x->dtype);
    step->y_bytes = (ptrdiff_t)tach_dtype_bytes(y->dtype);
    step->work = cost->work;
    tach_loop_over(given, 0, views, leading, &step->nest);
    return run;
}

tach_status tach_expect_float_rows(const tach_graph *graph, const tach_node *node) {
    const tach_view *y = &node->views[1];
    const size_t axes = tach_leading_axes(y, 1) > 0 ? y->rank : 0;
    const tach_view_rule rule = {TACH_FLOATS, y, axes, .has_unit_stride = true};
    TACH_TRY(tach_expect_view(graph, y, "y", rule));
    return tach_expect_view(graph, &node->views[0], "x", rule);
}

tach_status tach_expect_windows(const tach_graph *graph, const tach_node *node) {
    const tach_view *x = &node->views[0], *y = &node->views[1];
    const size_t leading = tach_leading_axes(y, 1);
    TACH_TRY(
        tach_expect_view(graph, y, "y", (tach_view_rule){TACH_FLOATS, y, leading, 1, true, false}));
    TACH_TRY(
        tach_expect_view(graph, x, "x", (tach_view_rule){TACH_FLOATS, y, leading, 3, true, false}));
    TACH_EXPECT(tach_from_end(x, 1) == tach_from_end(y, 1), "x and y differ in their channels");
    return TACH_OK;
}
