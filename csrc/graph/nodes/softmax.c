/* Softmax of each row, or its logarithm. */
#include <math.h>

#include "graph/rows.h"

typedef struct {
    tach_row_step rows;
    size_t width;
} softmax_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    static const char *const methods[] = {"plain", "log"};
    TACH_TRY(tach_expect_counts(node, 1, 1, 0, 1));
    TACH_TRY(tach_expect_word(node, 0, methods, TACH_COUNT(methods), node->parameters));
    return tach_expect_float_rows(graph, node);
}

static void softmax(const tach_row_step *step, const tach_kernels *kernels, tach_row_run run) {
    const size_t width = ((const softmax_arguments *)step)->width;
    const float *x = (const float *)run.x;
    float *y = (float *)run.y;
    /* The kernel has one stride for both sides. */
    if (run.x_stride != run.y_stride) {
        const tach_map_rows from = {x, run.x_stride, false};
        kernels->elementwise->map(TACH_OP_COPY,
                                  &(tach_map_job){from, from, y, run.y_stride, run.rows, width});
        x = y;
    }
    kernels->elementwise->softmax(x, y, run.rows, width, (size_t)run.y_stride, NULL);
}

/* x - peak - log(total), in that order, so that a large peak does not swallow the logarithm. */
static void log_softmax(const tach_row_step *step, const tach_kernels *kernels, tach_row_run run) {
    const size_t width = ((const softmax_arguments *)step)->width;
    for (ptrdiff_t r = 0; r < (ptrdiff_t)run.rows; r++) {
        const float *x = (const float *)run.x + r * run.x_stride;
        float *y = (float *)run.y + r * run.y_stride;
        tach_softmax_sums sums;
        kernels->elementwise->softmax(x, y, 1, width, 0, &sums);
        const float log_total = logf(sums.total);
        kernels->elementwise->binary(TACH_SUBTRACT, (tach_run){x, 1}, (tach_run){&sums.peak, 0}, y,
                                     width);
        kernels->elementwise->binary(TACH_SUBTRACT, (tach_run){y, 1}, (tach_run){&log_total, 0}, y,
                                     width);
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    softmax_arguments *step = arguments;
    const tach_extent *y = &given->operands[1].extent;
    const bool is_log = *(const size_t *)given->node->parameters == 1;
    step->width = y->shape[y->rank - 1];
    cost->flops = 5 * y->elements;
    return tach_prepare_rows(given, y->rank - 1, is_log ? log_softmax : softmax, cost, &step->rows);
}

const tach_kind tach_softmax_kind = {.name = "softmax",
                                     .splits = true,
                                     .parameter_bytes = sizeof(size_t),
                                     .argument_bytes = sizeof(softmax_arguments),
                                     .check = check,
                                     .prepare = prepare};
