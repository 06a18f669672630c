/* One value from each row: its sum, its mean, an extreme, or the place of an extreme. */
#include <math.h>

#include "graph/rows.h"
#include "graph/scalars.h"

/* The kernel that reduces many rows side by side sums in float32, which drifts beyond this. */
#define LONGEST_SIDE_BY_SIDE (16 * TACH_SHORT_SUM)

typedef enum { SUM, MEAN, MAX, MIN, ARGMAX, ARGMIN, LAST_ARGMAX, LAST_ARGMIN } reduction;

typedef struct {
    tach_row_step rows;
    reduction op;
    tach_dtype dtype;
    size_t length;
    ptrdiff_t step; /* between the values of a row */
} reduce_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    static const char *const names[] = {"sum",    "mean",   "max",         "min",
                                        "argmax", "argmin", "last_argmax", "last_argmin"};
    size_t *op = node->parameters;
    TACH_TRY(tach_expect_counts(node, 1, 1, 0, 1));
    TACH_TRY(tach_expect_word(node, 0, names, TACH_COUNT(names), op));
    const tach_view *x = &node->views[0];
    const size_t leading = tach_leading_axes(x, 1);
    const unsigned dtypes = TACH_NUMBERS | (*op == MAX || *op == MIN ? TACH_BOOLS : 0);
    TACH_TRY(tach_expect_view(graph, x, "x", (tach_view_rule){dtypes, x, leading, .trailing = 1}));
    const tach_dtype result = *op >= ARGMAX ? TACH_DTYPE_INT64 : tach_view_dtype(graph, x);
    return tach_expect_view(graph, &node->views[1], "y",
                            (tach_view_rule){TACH_DTYPE_BIT(result), x, .leading = leading});
}

static bool seeks_largest(reduction op) { return op == MAX || op == ARGMAX || op == LAST_ARGMAX; }

/* Whether value `a` of a row is more extreme than value `b`. NaN is the most extreme of all. */
static bool beats(const reduce_arguments *reduce, const char *row, ptrdiff_t a, ptrdiff_t b) {
    const bool largest = seeks_largest(reduce->op);
    if (reduce->dtype == TACH_DTYPE_FLOAT32) {
        const float x = ((const float *)row)[a * reduce->step],
                    y = ((const float *)row)[b * reduce->step];
        return isnan(x) ? !isnan(y) : largest ? x > y : x < y;
    }
    const int64_t x = tach_integer_at(row, a * reduce->step, reduce->dtype);
    const int64_t y = tach_integer_at(row, b * reduce->step, reduce->dtype);
    return largest ? x > y : x < y;
}

static ptrdiff_t find_extreme(const reduce_arguments *reduce, const char *row) {
    const bool takes_last = reduce->op >= LAST_ARGMAX;
    ptrdiff_t best = 0;
    for (ptrdiff_t k = 1; k < (ptrdiff_t)reduce->length; k++) {
        if (takes_last ? !beats(reduce, row, best, k) : beats(reduce, row, k, best)) best = k;
    }
    return best;
}

static float reduce_floats(const reduce_arguments *reduce, const tach_elementwise_kernels *kernels,
                           const float *row) {
    const size_t length = reduce->length;
    if (reduce->op == MAX && reduce->step == 1) return kernels->reduce_run(TACH_MAX, row, length);
    if (reduce->op >= MAX) {
        if (length == 0) return reduce->op == MAX ? -INFINITY : INFINITY;
        return row[find_extreme(reduce, (const char *)row) * reduce->step];
    }
    double sum = 0;
    if (reduce->step == 1) {
        for (size_t k = 0; k < length; k += TACH_SHORT_SUM)
            sum += kernels->reduce_run(TACH_SUM, row + k, tach_min(TACH_SHORT_SUM, length - k));
    } else {
        for (ptrdiff_t k = 0; k < (ptrdiff_t)length; k++) sum += row[k * reduce->step];
    }
    return (float)(reduce->op == MEAN ? sum / (double)length : sum);
}

static int64_t reduce_integers(const reduce_arguments *reduce, const char *row) {
    const ptrdiff_t length = (ptrdiff_t)reduce->length;
    if (reduce->op >= MAX && length > 0)
        return tach_integer_at(row, find_extreme(reduce, row) * reduce->step, reduce->dtype);
    if (reduce->op >= MAX) {
        if (reduce->dtype == TACH_DTYPE_BOOL) return reduce->op == MIN;
        const int64_t largest = reduce->dtype == TACH_DTYPE_INT32 ? INT32_MAX : INT64_MAX;
        return reduce->op == MIN ? largest : -largest - 1;
    }
    uint64_t sum = 0;
    for (ptrdiff_t k = 0; k < length; k++)
        sum += (uint64_t)tach_integer_at(row, k * reduce->step, reduce->dtype);
    return reduce->op == MEAN && length > 0 ? (int64_t)sum / length : (int64_t)sum;
}

static void reduce_each_row(const tach_row_step *step, const tach_kernels *kernels,
                            tach_row_run run) {
    const reduce_arguments *reduce = (const reduce_arguments *)step;
    for (ptrdiff_t r = 0; r < (ptrdiff_t)run.rows; r++) {
        const char *row = run.x + r * run.x_stride * step->x_bytes;
        if (reduce->op >= ARGMAX) {
            ((int64_t *)run.y)[r * run.y_stride] = find_extreme(reduce, row);
        } else if (reduce->dtype == TACH_DTYPE_FLOAT32) {
            ((float *)run.y)[r * run.y_stride] =
                reduce_floats(reduce, kernels->elementwise, (const float *)row);
        } else {
            tach_set_integer(run.y, r * run.y_stride, reduce->dtype,
                             (uint64_t)reduce_integers(reduce, row));
        }
    }
}

/* Neighbouring rows lie side by side, so vectors run across them. */
static void reduce_side_by_side(const tach_row_step *step, const tach_kernels *kernels,
                                tach_row_run run) {
    const reduce_arguments *reduce = (const reduce_arguments *)step;
    float *y = (float *)run.y;
    kernels->elementwise->reduce_rows(reduce->op == MAX ? TACH_MAX : TACH_SUM, (const float *)run.x,
                                      (size_t)reduce->step, reduce->length, run.rows, y);
    if (reduce->op != MEAN) return;
    const float length = (float)reduce->length;
    kernels->elementwise->binary(TACH_DIVIDE, (tach_run){y, 1}, (tach_run){&length, 0}, y,
                                 run.rows);
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    reduce_arguments *reduce = arguments;
    const tach_operand *x = &given->operands[0];
    const size_t last = x->extent.rank - 1;
    reduce->op = (reduction) * (const size_t *)given->node->parameters;
    reduce->dtype = x->dtype;
    reduce->length = x->extent.shape[last];
    reduce->step = x->extent.strides[last];
    cost->flops = x->extent.elements;
    tach_step_function *run = tach_prepare_rows(given, last, reduce_each_row, cost, &reduce->rows);
    const ptrdiff_t *strides = reduce->rows.nest.loops[0].strides;
    if (x->dtype == TACH_DTYPE_FLOAT32 && reduce->op <= MAX && strides[0] == 1 && strides[1] == 1 &&
        reduce->step > 0 && reduce->length <= LONGEST_SIDE_BY_SIDE)
        reduce->rows.function = reduce_side_by_side;
    return run;
}

const tach_kind tach_reduce_kind = {.name = "reduce",
                                    .splits = true,
                                    .takes_negative_strides = true,
                                    .parameter_bytes = sizeof(size_t),
                                    .argument_bytes = sizeof(reduce_arguments),
                                    .check = check,
                                    .prepare = prepare};
