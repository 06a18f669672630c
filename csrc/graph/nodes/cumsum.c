/* The running sum along each row. */
#include "graph/rows.h"
#include "graph/scalars.h"

typedef struct {
    tach_row_step rows;
    tach_dtype dtype;
    ptrdiff_t length;
    ptrdiff_t x_step;
    ptrdiff_t y_step;
} cumsum_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    TACH_TRY(tach_expect_counts(node, 1, 1, 0, 0));
    const tach_view *x = &node->views[0];
    TACH_TRY(tach_expect_view(
        graph, x, "x", (tach_view_rule){TACH_NUMBERS, x, tach_leading_axes(x, 1), .trailing = 1}));
    const unsigned same = TACH_DTYPE_BIT(tach_view_dtype(graph, x));
    return tach_expect_view(graph, &node->views[1], "y",
                            (tach_view_rule){same, x, .leading = x->rank});
}

static void sum_rows(const tach_row_step *step, const tach_kernels *kernels, tach_row_run run) {
    (void)kernels;
    const cumsum_arguments *cumsum = (const cumsum_arguments *)step;
    for (ptrdiff_t r = 0; r < (ptrdiff_t)run.rows; r++) {
        double real = 0;
        uint64_t whole = 0;
        for (ptrdiff_t k = 0; k < cumsum->length; k++) {
            const ptrdiff_t from = r * run.x_stride + k * cumsum->x_step;
            const ptrdiff_t to = r * run.y_stride + k * cumsum->y_step;
            if (cumsum->dtype == TACH_DTYPE_FLOAT32) {
                real += ((const float *)run.x)[from];
                ((float *)run.y)[to] = (float)real;
            } else {
                whole += (uint64_t)tach_integer_at(run.x, from, cumsum->dtype);
                tach_set_integer(run.y, to, cumsum->dtype, whole);
            }
        }
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    cumsum_arguments *cumsum = arguments;
    const tach_extent *x = &given->operands[0].extent;
    const size_t last = x->rank - 1;
    cumsum->dtype = given->operands[0].dtype;
    cumsum->length = (ptrdiff_t)x->shape[last];
    cumsum->x_step = x->strides[last];
    cumsum->y_step = given->operands[1].extent.strides[last];
    cost->flops = x->elements;
    return tach_prepare_rows(given, last, sum_rows, cost, &cumsum->rows);
}

const tach_kind tach_cumsum_kind = {.name = "cumsum",
                                    .splits = true,
                                    .takes_negative_strides = true,
                                    .argument_bytes = sizeof(cumsum_arguments),
                                    .check = check,
                                    .prepare = prepare};
