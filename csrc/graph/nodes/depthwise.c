/* A convolution in which each channel has its own filter. */
#include <string.h>

#include "graph/rows.h"
#include "kernels/activations.h"

enum { FILTERS, BIAS, WEIGHT_COUNT };

typedef struct {
    tach_row_step rows;
    tach_depthwise_job job;
} depthwise_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    size_t activation = 0;
    TACH_TRY(tach_expect_counts(node, 1, 1, WEIGHT_COUNT, 1));
    TACH_TRY(
        tach_expect_word(node, 0, tach_activation_names, TACH_GRAPH_ACTIVATION_COUNT, &activation));
    TACH_EXPECT(activation != TACH_SOFTMAX, "its activation cannot be softmax");
    const tach_view *x = &node->views[0], *y = &node->views[1];
    const size_t leading = tach_leading_axes(y, 1);
    TACH_TRY(
        tach_expect_view(graph, y, "y", (tach_view_rule){TACH_FLOATS, y, leading, 1, true, false}));
    TACH_TRY(
        tach_expect_view(graph, x, "x", (tach_view_rule){TACH_FLOATS, y, leading, 3, true, false}));
    const tach_size *patch = x->shape + leading;
    TACH_EXPECT(patch[2] == tach_from_end(y, 1), "x and y differ in their channels");
    TACH_TRY(tach_expect_weight(graph, node, FILTERS, TACH_FLOATS, false, 3, patch));
    *(tach_depthwise_job *)node->parameters =
        (tach_depthwise_job){.taps = {(size_t)patch[0], (size_t)patch[1]},
                             .channels = (size_t)patch[2],
                             .activation = (tach_activation)activation};
    return tach_expect_weight(graph, node, BIAS, TACH_FLOATS, true, 1, &patch[2]);
}

static tach_status pack(tach_graph *graph, const tach_node *node, const tach_constants *constants) {
    tach_depthwise_job *job = node->parameters;
    const size_t taps = job->taps[0] * job->taps[1], channels = job->channels;
    const size_t padded = tach_round_up(channels, TACH_PANEL_COLUMNS);
    float *bias = tach_graph_allocate(graph, (1 + taps) * padded, sizeof(float));
    if (!bias) return TACH_OUT_OF_MEMORY;
    job->weights = bias;
    float *filters = bias + padded;
    TACH_TRY(constants->read(constants->context, node->weights[FILTERS], filters));
    /* Spreads the taps apart in place, from the last. */
    for (size_t tap = taps; tap-- > 0;) {
        memmove(filters + tap * padded, filters + tap * channels, channels * sizeof(float));
        memset(filters + tap * padded + channels, 0, (padded - channels) * sizeof(float));
    }
    if (node->weights[BIAS] == TACH_ABSENT) return TACH_OK;
    return constants->read(constants->context, node->weights[BIAS], bias);
}

static void convolve(const tach_row_step *step, const tach_kernels *kernels, tach_row_run run) {
    tach_depthwise_job job = ((const depthwise_arguments *)step)->job;
    job.x = (const float *)run.x;
    job.x_stride = (size_t)run.x_stride;
    job.y = (float *)run.y;
    job.y_stride = (size_t)run.y_stride;
    job.rows = run.rows;
    kernels->elementwise->depthwise(&job);
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    depthwise_arguments *step = arguments;
    const tach_extent *x = &given->operands[0].extent;
    const size_t leading = x->rank - 3;
    tach_depthwise_job *job = &step->job;
    *job = *(const tach_depthwise_job *)given->node->parameters;
    job->tap_strides[0] = (size_t)x->strides[leading];
    job->tap_strides[1] = (size_t)x->strides[leading + 1];
    cost->flops = 2 * x->elements;
    cost->work += 2 * x->elements;
    cost->weight_bytes = (job->taps[0] * job->taps[1] + 1) * job->channels * sizeof(float);
    return tach_prepare_rows(given, leading, convolve, cost, &step->rows);
}

const tach_kind tach_depthwise_kind = {.name = "depthwise",
                                       .splits = true,
                                       .parameter_bytes = sizeof(tach_depthwise_job),
                                       .argument_bytes = sizeof(depthwise_arguments),
                                       .check = check,
                                       .pack = pack,
                                       .prepare = prepare};
