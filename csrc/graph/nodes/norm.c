/* Layer normalization or RMS normalization of each row. */
#include "graph/rows.h"
#include "kernels/dense.h"

/* So many rows are still in L1 when they are quantized. The norm's kernel takes four at a time. */
#define QUANTIZED_ROWS ((size_t)4)

enum { WEIGHT, BIAS, EPSILON, WEIGHT_COUNT };

typedef struct {
    tach_row_step rows;
    const tach_norm *norm;
} norm_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    static const char *const methods[] = {"layer", "rms"};
    size_t method = 0;
    TACH_TRY(tach_expect_counts(node, 1, 1, WEIGHT_COUNT, 1));
    TACH_TRY(tach_expect_word(node, 0, methods, TACH_COUNT(methods), &method));
    TACH_TRY(tach_expect_float_rows(graph, node));
    const tach_size width = tach_from_end(&node->views[0], 1), one = 1;
    for (size_t i = 0; i < WEIGHT_COUNT; i++)
        TACH_TRY(tach_expect_weight(graph, node, i, TACH_FLOATS, false, 1,
                                    i == EPSILON ? &one : &width));
    *(tach_norm *)node->parameters = (tach_norm){.width = (size_t)width, .centers = method == 0};
    return TACH_OK;
}

static tach_status pack(tach_graph *graph, const tach_node *node, const tach_constants *constants) {
    tach_norm *norm = node->parameters;
    const void *weight = NULL, *bias = NULL;
    TACH_TRY(tach_keep_constant(graph, node->weights[WEIGHT], constants, &weight));
    TACH_TRY(tach_keep_constant(graph, node->weights[BIAS], constants, &bias));
    norm->weight = weight;
    norm->bias = bias;
    return constants->read(constants->context, node->weights[EPSILON], &norm->eps);
}

static void normalize(const tach_row_step *step, const tach_kernels *kernels, tach_row_run run) {
    const tach_norm *norm = ((const norm_arguments *)step)->norm;
    const size_t x_stride = (size_t)run.x_stride, y_stride = (size_t)run.y_stride;
    const size_t together = run.quantized ? QUANTIZED_ROWS : run.rows;
    for (size_t r = 0; r < run.rows; r += together) {
        const size_t rows = tach_min(together, run.rows - r);
        float *y = (float *)run.y + r * y_stride;
        kernels->elementwise->layer_norm(norm, (const float *)run.x + r * x_stride, x_stride, y,
                                         y_stride, rows);
        if (!run.quantized) continue;
        const size_t stride = (size_t)run.quantized_stride;
        tach_quantize_rows(kernels, y, y_stride, run.quantized + r * stride, stride, rows,
                           norm->width);
    }
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    norm_arguments *step = arguments;
    const tach_extent *y = &given->operands[1].extent;
    step->norm = given->node->parameters;
    cost->flops = 7 * y->elements;
    /* The quantized rows are part of the next product's work, which counts their floats. */
    if (given->node->view_count > 2) cost->bytes -= y->elements * sizeof(float);
    cost->weight_bytes = 2 * step->norm->width * sizeof(float);
    return tach_prepare_rows(given, y->rank - 1, normalize, cost, &step->rows);
}

const tach_kind tach_norm_kind = {.name = "norm",
                                  .splits = true,
                                  .parameter_bytes = sizeof(tach_norm),
                                  .argument_bytes = sizeof(norm_arguments),
                                  .check = check,
                                  .pack = pack,
                                  .prepare = prepare};
