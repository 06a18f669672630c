/* softmax(scale * q * k^T + bias) * v for each head, in memory that is linear in the lengths. */
#include "kernels/attention.h"

#include "graph/kind.h"

enum { QUERY, KEY, VALUE, BIAS, PADDING, Y, VIEW_COUNT };
enum { SEQUENCES, HEADS, ROWS, COLUMNS };

typedef struct {
    float scale;
    bool causal;
} attention_parameters;

typedef struct {
    tach_address addresses[VIEW_COUNT];
    tach_attention_job job;
} attention_arguments;

static tach_status check(tach_graph *graph, const tach_node *node) {
    attention_parameters *attention = node->parameters;
    TACH_TRY(tach_expect_counts(node, Y, 1, 1, 1));
    TACH_TRY(tach_expect_flag(node, 0, &attention->causal));
    TACH_TRY(tach_expect_weight(graph, node, 0, TACH_FLOATS, false, 1, (tach_size[]){1}));
    const tach_view *views = node->views, *q = &views[QUERY], *k = &views[KEY], *v = &views[VALUE];
    const tach_view *bias = &views[BIAS], *padding = &views[PADDING];
    TACH_TRY(tach_expect_view(graph, q, "q", (tach_view_rule){TACH_FLOATS, q, 4, 0, true, false}));
    TACH_TRY(tach_expect_view(graph, k, "k", (tach_view_rule){TACH_FLOATS, q, 2, 2, true, false}));
    TACH_TRY(tach_expect_view(graph, v, "v", (tach_view_rule){TACH_FLOATS, k, 3, 1, true, false}));
    TACH_TRY(tach_expect_view(graph, &views[Y], "y",
                              (tach_view_rule){TACH_FLOATS, q, 3, 1, true, false}));
    TACH_TRY(tach_expect_view(graph, bias, "the bias",
                              (tach_view_rule){TACH_FLOATS, q, 3, 1, false, true}));
    TACH_TRY(tach_expect_view(graph, padding, "the padding",
                              (tach_view_rule){TACH_BOOLS, q, 1, 1, false, true}));
    const tach_size keys = k->shape[ROWS];
    TACH_EXPECT(q->shape[COLUMNS] == k->shape[COLUMNS] &&
                    v->shape[COLUMNS] == views[Y].shape[COLUMNS] &&
                    (!tach_is_present(bias) || bias->shape[COLUMNS] == keys) &&
                    (!tach_is_present(padding) || padding->shape[1] == keys),
                "its views do not fit each other");
    return TACH_OK;
}

static tach_status pack(tach_graph *graph, const tach_node *node, const tach_constants *constants) {
    (void)graph;
    attention_parameters *attention = node->parameters;
    return constants->read(constants->context, node->weights[0], &attention->scale);
}

static void run(const void *arguments, const tach_frame *frame) {
    const attention_arguments *step = arguments;
    tach_attention_job job = step->job;
    job.sequences *= frame->count;
    job.query.values = tach_locate(frame, &step->addresses[QUERY]);
    job.key.values = tach_locate(frame, &step->addresses[KEY]);
    job.value.values = tach_locate(frame, &step->addresses[VALUE]);
    job.bias.values = tach_locate_optional(frame, &step->addresses[BIAS]);
    job.padding = tach_locate_optional(frame, &step->addresses[PADDING]);
    job.y.values = tach_locate(frame, &step->addresses[Y]);
    tach_attend(frame->kernels, &job, frame->scratch);
}

static tach_heads layout_of(const tach_operand *operand) {
    const ptrdiff_t *strides = operand->extent.strides;
    return (tach_heads){NULL, (size_t)strides[SEQUENCES], (size_t)strides[HEADS],
                        (size_t)strides[ROWS]};
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    attention_arguments *step = arguments;
    const attention_parameters *attention = given->node->parameters;
    const tach_operand *operands = given->operands;
    const size_t *queries = operands[QUERY].extent.shape, *values = operands[VALUE].extent.shape;
    for (size_t i = 0; i < VIEW_COUNT; i++) step->addresses[i] = operands[i].address;
    tach_attention_job *job = &step->job;
    *job = (tach_attention_job){.sequences = queries[SEQUENCES],
                                .heads = queries[HEADS],
                                .queries = queries[ROWS],
                                .keys = values[ROWS],
                                .key_width = queries[COLUMNS],
                                .value_width = values[COLUMNS],
                                .scale = attention->scale,
                                .causal = attention->causal,
                                .query = layout_of(&operands[QUERY]),
                                .key = layout_of(&operands[KEY]),
                                .value = layout_of(&operands[VALUE]),
                                .y = layout_of(&operands[Y])};
    if (operands[BIAS].address.base != TACH_NO_BASE) {
        job->bias = layout_of(&operands[BIAS]);
        job->bias_column_stride = (size_t)operands[BIAS].extent.strides[COLUMNS];
    }
    for (size_t i = 0; operands[PADDING].address.base != TACH_NO_BASE && i < 2; i++)
        job->padding_strides[i] = (size_t)operands[PADDING].extent.strides[i];
    cost->work = tach_attention_work(job);
    cost->flops = 2 * cost->work;
    cost->fixed_scratch = tach_attention_scratch_values(job, false) * sizeof(float);
    return run;
}

const tach_kind tach_attention_kind = {.name = "attention",
                                       .splits = true,
                                       .parameter_bytes = sizeof(attention_parameters),
                                       .argument_bytes = sizeof(attention_arguments),
                                       .check = check,
                                       .pack = pack,
                                       .prepare = prepare};
