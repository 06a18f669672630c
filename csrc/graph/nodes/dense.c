/* y = activation(x * weights + bias + addend), where a row of x may be a convolution's patch. x may
 * be scaled first, and a PReLU may follow. */
#include "kernels/dense.h"

#include "graph/dense_input.h"
#include "graph/dense_node.h"
#include "graph/weights.h"
#include "kernels/activations.h"
#include "kernels/copy.h"

/* Threads take rows in multiples of every ISA's tile. */
#define SHARED_ROWS ((size_t)12)
#define NARROW_BLOCK_VALUES ((size_t)6144)

typedef struct {
    tach_packed weights;
    tach_activation activation;
    const float *slopes;
    tach_address addend;
    tach_address y;
    size_t rows;       /* for one item */
    size_t block_rows; /* the most that go to the kernels at once */
    bool gathers_y;
    bool is_x_quantized;
    bool quantizes_y;
    tach_dense_input x;
    tach_loops y_rows; /* over the addend and y */
} dense_arguments;

_Static_assert(sizeof(tach_winograd_arguments) <= sizeof(dense_arguments), "they share a step");

tach_status tach_check_dense_options(const tach_node *node, tach_dense_parameters *dense) {
    size_t activation = 0;
    TACH_TRY(
        tach_expect_word(node, 0, tach_activation_names, TACH_GRAPH_ACTIVATION_COUNT, &activation));
    dense->activation = (tach_activation)activation;
    const tach_option axes = node->options[1];
    TACH_EXPECT(!axes.word && (axes.size == 1 || axes.size == 3), "a row must have 1 or 3 axes");
    dense->depth_axes = (size_t)axes.size;
    return tach_expect_flag(node, 2, &dense->is_quantizable);
}

tach_status tach_check_dense_weights(const tach_graph *graph, const tach_node *node,
                                     size_t depth_axes, tach_size outputs) {
    const tach_view *x = &node->views[TACH_DENSE_X];
    const tach_size *row = x->shape + x->rank - depth_axes;
    size_t inputs = 0;
    TACH_EXPECT(tach_all_fixed(row, depth_axes) &&
                    tach_evaluate_shape(row, depth_axes, NULL, NULL, &inputs),
                "the rows of x must have a fixed length");
    TACH_TRY(tach_expect_matrix(graph, node, (tach_size)inputs, outputs));
    return tach_expect_weight(graph, node, TACH_BIAS, TACH_FLOATS, true, 1, &outputs);
}

static tach_status check(tach_graph *graph, const tach_node *node) {
    tach_dense_parameters *dense = node->parameters;
    const bool has_factor = node->input_count > TACH_DENSE_FACTOR;
    const size_t weights = TACH_MATRIX_WEIGHTS + (node->weight_count > TACH_MATRIX_WEIGHTS);
    TACH_TRY(tach_expect_counts(node, 2 + has_factor, 1, weights, TACH_DENSE_OPTIONS));
    TACH_TRY(tach_check_dense_options(node, dense));
    const tach_view *x = &node->views[TACH_DENSE_X], *y = &node->views[node->input_count];
    const size_t leading = tach_leading_axes(y, 1);
    TACH_TRY(
        tach_expect_view(graph, y, "y", (tach_view_rule){TACH_FLOATS, y, leading, 1, true, false}));
    TACH_TRY(tach_expect_view(graph, &node->views[TACH_DENSE_ADDEND], "the addend",
                              (tach_view_rule){TACH_FLOATS, y, leading + 1, 0, true, true}));
    TACH_TRY(tach_expect_view(
        graph, x, "x",
        (tach_view_rule){TACH_FLOATS, y, leading, dense->depth_axes, has_factor, false}));
    if (has_factor) {
        TACH_EXPECT(dense->depth_axes == 1, "with a factor, a row must have 1 axis");
        TACH_TRY(tach_expect_view(graph, &node->views[TACH_DENSE_FACTOR], "the factor",
                                  (tach_view_rule){TACH_FLOATS, x, leading + 1, 0, true, false}));
    }
    TACH_TRY(tach_expect_slopes(graph, node, TACH_MATRIX_WEIGHTS, tach_from_end(y, 1)));
    return tach_check_dense_weights(graph, node, dense->depth_axes, tach_from_end(y, 1));
}

static tach_status pack(tach_graph *graph, const tach_node *node, const tach_constants *constants) {
    tach_dense_parameters *dense = node->parameters;
    TACH_TRY(tach_keep_slopes(graph, node, TACH_MATRIX_WEIGHTS, constants, &dense->slopes));
    if (tach_takes_winograd(graph, node)) return tach_pack_winograd_node(graph, node, constants);
    const size_t outputs = (size_t)tach_from_end(&node->views[node->input_count], 1);
    return tach_pack_matrix(graph, node, constants,
                            (tach_columns){0, outputs, dense->is_quantizable}, &dense->weights);
}

/* All the rows of a block of items. */
typedef struct {
    const dense_arguments *dense;
    const tach_frame *frame;
    size_t rows;
    size_t column_threads;
} dense_task;

/* Copies rows of the addend into `gathered`, or rows of `gathered` out to y. */
static void move_results(const dense_task *task, size_t first, size_t end, tach_plane gathered,
                         bool is_addend) {
    const dense_arguments *dense = task->dense;
    const size_t array = is_addend ? 0 : 1;
    float *values = tach_locate(task->frame, is_addend ? &dense->addend : &dense->y);
    for (size_t row = first, count = 0; row < end; row += count) {
        ptrdiff_t at[2];
        count = tach_next_run(&dense->y_rows, row, end, 2, at);
        const tach_plane own = {(char *)(values + at[array]), dense->y_rows.loops[0].strides[array],
                                1};
        tach_copy_plane(task->frame->kernels, is_addend ? own : gathered,
                        is_addend ? gathered : own, count, dense->weights.outputs, sizeof(float));
        gathered.values += count * (size_t)gathered.row_stride * sizeof(float);
    }
}

/* Runs as many of rows `first` to `end` as can go to the kernels at once, and gives that number. */
static size_t run_some_rows(const dense_task *task, size_t first, size_t end, float *scratch) {
    const dense_arguments *dense = task->dense;
    const tach_frame *frame = task->frame;
    const bool is_lone = frame->items * dense->rows == 1;
    const bool gathers_x = dense->x.is_gathered || (is_lone && dense->x.patch.depth > 1);
    ptrdiff_t x_at = 0, y_at[2] = {0, 0};
    if (!gathers_x) end = first + tach_next_run(&dense->x.rows, first, end, 1, &x_at);
    if (!dense->gathers_y) end = first + tach_next_run(&dense->y_rows, first, end, 2, y_at);
    if (end - first > dense->block_rows) {
        const size_t blocks = tach_divide_up(end - first, dense->block_rows);
        end = first + tach_round_up(tach_divide_up(end - first, blocks), SHARED_ROWS);
    }
    const float *addend = tach_locate_optional(frame, &dense->addend);
    tach_dense_job job = {.weights = &dense->weights,
                          .activation = dense->activation,
                          .slopes = dense->slopes,
                          .rows = end - first,
                          .lone_row = is_lone,
                          .is_reversed = frame->is_odd_call,
                          .threads = task->column_threads,
                          .is_x_quantized = dense->is_x_quantized,
                          .quantizes_y = dense->quantizes_y,
                          .addend = addend ? addend + y_at[0] : NULL,
                          .addend_stride = (size_t)dense->y_rows.loops[0].strides[0],
                          .y = (float *)tach_locate(frame, &dense->y) + y_at[1],
                          .y_stride = (size_t)dense->y_rows.loops[0].strides[1]};
    const tach_plane results = {(char *)scratch, (ptrdiff_t)tach_odd_lines(dense->weights.outputs),
                                1};
    if (dense->gathers_y) {
        job.y = scratch;
        job.y_stride = job.addend_stride = (size_t)results.row_stride;
        job.addend = addend ? job.y : NULL;
        if (addend) move_results(task, first, end, results, true);
        scratch += job.rows * job.y_stride;
    }
    job.scratch = scratch;
    if (!gathers_x) {
        tach_read_in_place(&dense->x, frame, x_at, &job);
    } else if (dense->x.is_readable && !dense->is_x_quantized &&
               tach_dense_quantizes_first(&dense->weights)) {
        tach_quantize_dense_input(&dense->x, frame, first, &job);
    } else {
        job.x = scratch;
        job.x_stride = tach_odd_lines(dense->weights.inputs);
        tach_gather_dense_input(&dense->x, frame, first, end, scratch, job.x_stride);
        job.scratch = scratch + job.rows * job.x_stride;
    }
    tach_dense(frame->kernels, &job);
    if (dense->gathers_y) move_results(task, first, end, results, false);
    return job.rows;
}

static void run_shared_rows(const void *argument, size_t first, size_t end, size_t thread) {
    const dense_task *task = argument;
    const size_t end_row = tach_min(end * SHARED_ROWS, task->rows);
    for (size_t row = first * SHARED_ROWS; row < end_row;)
        row += run_some_rows(task, row, end_row, tach_lane(task->frame->scratch, thread));
}

/* Threads take rows of their own where that moves less memory than taking columns does. */
static void run(const void *arguments, const tach_frame *frame) {
    const dense_arguments *dense = arguments;
    const size_t rows = dense->rows * frame->count;
    const size_t work = tach_dense_work(tach_packed_bytes(&dense->weights), rows);
    const size_t row_threads =
        rows > dense->weights.outputs / 2 ? tach_lane_threads(frame->scratch, work) : 1;
    const dense_task task = {dense, frame, rows, row_threads > 1 ? 1 : frame->threads};
    tach_parallel(row_threads, tach_divide_up(rows, SHARED_ROWS), run_shared_rows, &task);
}

/* All rows are evenly spaced and read in place, so a few of them need no cutting. */
__attribute__((noinline)) static void run_even_rows(const void *arguments,
                                                    const tach_frame *frame) {
    const dense_arguments *dense = arguments;
    const size_t rows = dense->rows * frame->count;
    if (dense->rows > 1 && (rows > dense->block_rows || frame->threads > 1)) {
        run(arguments, frame);
        return;
    }
    const ptrdiff_t *result_strides = dense->y_rows.loops[0].strides;
    /* It names every field, since clearing the struct first would slow a small layer. */
    tach_dense(frame->kernels,
               &(tach_dense_job){.weights = &dense->weights,
                                 .activation = dense->activation,
                                 .slopes = dense->slopes,
                                 .rows = rows,
                                 .lone_row = frame->items * dense->rows == 1,
                                 .is_reversed = frame->is_odd_call,
                                 .threads = frame->threads,
                                 .x = tach_locate(frame, &dense->x.address),
                                 .x_stride = (size_t)dense->x.rows.loops[0].strides[0],
                                 .runs = dense->x.patch.loops[1].length,
                                 .run_stride = (size_t)dense->x.patch.loops[1].strides[0],
                                 .addend = tach_locate_optional(frame, &dense->addend),
                                 .addend_stride = (size_t)result_strides[0],
                                 .y = tach_locate(frame, &dense->y),
                                 .y_stride = (size_t)result_strides[1],
                                 .scratch = frame->scratch.start,
                                 .is_quantized = false,
                                 .is_x_quantized = dense->is_x_quantized,
                                 .quantizes_y = dense->quantizes_y,
                                 .later_columns = 0});
}

/* Each item is one row, and a lone one goes straight to its kernel. */
static void run_row_items(const void *arguments, const tach_frame *frame) {
    const dense_arguments *dense = arguments;
    if (TACH_UNLIKELY((frame->items | frame->threads) > 1)) {
        run_even_rows(arguments, frame);
        return;
    }
    /* This spares the addresses their multiplications. */
    if (frame->first != 0 || frame->block != 1) __builtin_unreachable();
    frame->kernels->products[dense->weights.precision]->whole_row(
        &dense->weights, tach_locate(frame, &dense->x.address),
        tach_locate_optional(frame, &dense->addend), tach_locate(frame, &dense->y),
        dense->activation);
}

/* Narrow rows come in longer blocks, which still fit in L1. */
static size_t block_rows_for(const tach_packed *weights) {
    const size_t fitting = NARROW_BLOCK_VALUES / (weights->inputs + weights->outputs);
    const size_t rows = tach_min(fitting / SHARED_ROWS * SHARED_ROWS, TACH_STREAMED_BLOCK_ROWS);
    return tach_max(rows, tach_block_rows_for(tach_packed_bytes(weights)));
}

/* Whether rows are gathered depends on the sizes. The scratch must not, since a session that is
 * made for large sizes serves all smaller ones. */
static size_t scratch_for_a_row(const tach_node *node, const tach_packed *weights) {
    const tach_view *x = &node->views[TACH_DENSE_X];
    const bool may_gather =
        x->rank > 2 || x->strides[1] != 1 || node->input_count > TACH_DENSE_FACTOR;
    const size_t gathered = tach_odd_lines(weights->inputs) + tach_odd_lines(weights->outputs);
    return tach_dense_scratch_bytes(weights) + (may_gather ? gathered * sizeof(float) : 0);
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    const tach_dense_parameters *parameters = given->node->parameters;
    if (parameters->winograd_bias) return tach_prepare_winograd(given, arguments, cost);
    const tach_packed *weights = &parameters->weights;
    const tach_operand *operands = given->operands;
    const tach_operand *addend = &operands[TACH_DENSE_ADDEND],
                       *y = &operands[given->node->input_count];
    const bool has_factor = given->node->input_count > TACH_DENSE_FACTOR;
    dense_arguments *dense = arguments;
    dense->weights = *weights;
    dense->activation = parameters->activation;
    dense->slopes = parameters->slopes;
    dense->is_x_quantized = parameters->is_x_quantized;
    dense->quantizes_y = parameters->quantizes_y;
    tach_prepare_dense_input(given, parameters->depth_axes,
                             has_factor ? &operands[TACH_DENSE_FACTOR] : NULL, weights, &dense->x);
    dense->addend = addend->address;
    dense->y = y->address;
    const ptrdiff_t *const strides[] = {
        addend->address.base == TACH_NO_BASE ? NULL : addend->extent.strides, y->extent.strides};
    tach_make_loops(&dense->y_rows, y->extent.rank - 1, y->extent.shape, 2, strides,
                    given->is_repeated);
    dense->rows = dense->y_rows.iterations;
    dense->block_rows = block_rows_for(weights);
    dense->gathers_y = tach_has_short_runs(&dense->y_rows, weights);

    cost->work = 0;
    cost->rows = dense->rows;
    cost->scratch =
        tach_min(dense->rows, dense->block_rows) * scratch_for_a_row(given->node, weights);
    tach_add_product_cost(weights, dense->rows, cost);
    cost->weight_bytes += tach_slope_bytes(dense->slopes, weights->outputs);
    const bool is_even = dense->x.rows.depth == 1 && dense->y_rows.depth == 1;
    if (!is_even || dense->x.is_gathered || (dense->rows == 1 && dense->x.patch.depth > 1))
        return run;
    const bool is_plain = !dense->slopes && !dense->is_x_quantized && !dense->quantizes_y;
    return dense->rows == 1 && tach_dense_takes_whole_row(weights) && is_plain ? run_row_items
                                                                               : run_even_rows;
}

const tach_kind tach_dense_kind = {.name = "dense",
                                   .splits = true,
                                   .overwritable_inputs = 1U << TACH_DENSE_ADDEND,
                                   .parameter_bytes = sizeof(tach_dense_parameters),
                                   .argument_bytes = sizeof(dense_arguments),
                                   .check = check,
                                   .pack = pack,
                                   .prepare = prepare};
