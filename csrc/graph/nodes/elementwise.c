/* A chain of elementwise operations, run piece by piece so that its inner values stay in L1. */
#include "graph/kind.h"
#include "graph/operations.h"
#include "kernels/copy.h"

#define MAX_INPUTS ((size_t)8)
#define MAX_INSTRUCTIONS ((size_t)16)
#define MAX_VALUES (MAX_INPUTS + MAX_INSTRUCTIONS)
#define PIECE_VALUES ((size_t)1024)
/* Room for a piece of the widest type. The extra line keeps buffers in different cache sets. */
#define BUFFER_BYTES (PIECE_VALUES * sizeof(int64_t) + TACH_CACHE_LINE)

typedef struct {
    tach_operation operation;
    unsigned char condition; /* these three number values; a unary operation's b is its a */
    unsigned char a;
    unsigned char b;
    unsigned char buffer; /* for its result */
} instruction;

/* The first buffers are for inputs that must be gathered, one each. */
typedef struct {
    size_t input_count;
    size_t instruction_count;
    size_t buffer_count;
    tach_dtype dtypes[MAX_VALUES];
    instruction instructions[MAX_INSTRUCTIONS];
} chain;

typedef struct {
    const chain *chain;
    size_t work; /* for each value */
    tach_address addresses[TACH_MAX_NODE_VIEWS];
    tach_loops nest;
} elementwise_arguments;

/* Reads the instruction that starts at option `*at`. */
static tach_status read_instruction(const tach_node *node, size_t *at, chain *program) {
    const char *name = node->options[(*at)++].word;
    const size_t arity = name ? tach_operation_arity(name) : 0;
    const size_t known = program->input_count + program->instruction_count;
    TACH_EXPECT(arity > 0, "unknown operation '%.40s'", name ? name : "");
    TACH_EXPECT(program->instruction_count < MAX_INSTRUCTIONS, "it has more than 16 instructions");
    unsigned char numbers[3] = {0};
    for (size_t i = 0; i < arity; i++, (*at)++) {
        const tach_option *option = *at < node->option_count ? &node->options[*at] : NULL;
        TACH_EXPECT(option && !option->word && option->size >= 0 && (size_t)option->size < known,
                    "%s needs %zu arguments that come before it", name, arity);
        numbers[i] = (unsigned char)option->size;
    }
    instruction *added = &program->instructions[program->instruction_count++];
    *added =
        (instruction){.condition = numbers[0], .a = numbers[arity == 3], .b = numbers[arity - 1]};
    const tach_dtype dtype = program->dtypes[added->a];
    TACH_EXPECT(dtype == program->dtypes[added->b] &&
                    (arity < 3 || program->dtypes[added->condition] == TACH_DTYPE_BOOL) &&
                    tach_find_operation(name, dtype, &added->operation),
                "%s cannot take arguments of these types", name);
    program->dtypes[known] = added->operation.result;
    return TACH_OK;
}

/* A result takes the first buffer whose value no later instruction reads, nor its own. */
static void assign_buffers(chain *program) {
    size_t last_use[MAX_VALUES] = {0}, busy_until[MAX_INSTRUCTIONS] = {0};
    for (size_t i = 0; i < program->instruction_count; i++) {
        const instruction *step = &program->instructions[i];
        last_use[step->condition] = last_use[step->a] = last_use[step->b] = i + 1;
    }
    for (size_t i = 0; i < program->instruction_count; i++) {
        size_t buffer = 0;
        while (busy_until[buffer] > i) buffer++;
        busy_until[buffer] = last_use[program->input_count + i];
        program->instructions[i].buffer = (unsigned char)(program->input_count + buffer);
        program->buffer_count = tach_max(program->buffer_count, program->input_count + buffer + 1);
    }
}

static tach_status check(tach_graph *graph, const tach_node *node) {
    chain *program = node->parameters;
    const size_t inputs = program->input_count = node->input_count;
    TACH_EXPECT(inputs >= 1 && inputs <= MAX_INPUTS && node->option_count > 0,
                "it must have 1 to 8 inputs, and an instruction");
    TACH_TRY(tach_expect_counts(node, inputs, 1, 0, node->option_count));
    const tach_view *y = &node->views[inputs];
    tach_view_rule rule = {TACH_ANY_DTYPE, y, .leading = tach_leading_axes(y, 0)};
    for (size_t i = 0; i < inputs; i++) {
        TACH_TRY(tach_expect_view(graph, &node->views[i], "an input", rule));
        program->dtypes[i] = tach_view_dtype(graph, &node->views[i]);
    }
    for (size_t at = 0; at < node->option_count;) TACH_TRY(read_instruction(node, &at, program));
    assign_buffers(program);
    rule.dtypes = TACH_DTYPE_BIT(program->dtypes[inputs + program->instruction_count - 1]);
    return tach_expect_view(graph, y, "y", rule);
}

static bool is_dense(tach_map_rows rows, size_t columns) {
    return rows.stride == (rows.repeats ? 0 : (ptrdiff_t)columns);
}

static void run_instruction(const tach_elementwise_kernels *kernels, const instruction *step,
                            const tach_map_rows *values, tach_map_job job) {
    const tach_operation *operation = &step->operation;
    if (operation->method == TACH_BY_LOOP) {
        operation->loop(&job, &values[step->condition]);
        return;
    }
    /* Rows with no gaps are one long row, which has only one partial vector. */
    if (job.y_stride == (ptrdiff_t)job.columns && is_dense(job.a, job.columns) &&
        is_dense(job.b, job.columns)) {
        job.columns *= job.rows;
        job.rows = 1;
    }
    if (operation->method == TACH_BY_MAP) {
        kernels->map((tach_map_op)operation->code, &job);
        return;
    }
    const tach_activation activation = (tach_activation)operation->code;
    if (job.rows == 1 && !job.a.repeats) {
        kernels->activate_quickly(activation, job.a.values, job.y, 1, job.columns, 0);
        return;
    }
    /* That kernel has one stride for both sides, so it works in place on a copy. */
    kernels->map(TACH_OP_COPY, &job);
    kernels->activate_quickly(activation, job.y, job.y, job.rows, job.columns,
                              (size_t)job.y_stride);
}

/* `planes` has the piece of each input, and then of the output. */
static void run_piece(const tach_kernels *kernels, const chain *program, const tach_plane *planes,
                      size_t rows, size_t columns, char *buffers) {
    const size_t inputs = program->input_count, last = program->instruction_count - 1;
    tach_map_rows values[MAX_VALUES];
    for (size_t i = 0; i < inputs; i++) {
        tach_plane plane = planes[i];
        if (plane.column_stride != 0 && plane.column_stride != 1) {
            plane = (tach_plane){buffers + i * BUFFER_BYTES, (ptrdiff_t)columns, 1};
            tach_copy_plane(kernels, planes[i], plane, rows, columns,
                            tach_dtype_bytes(program->dtypes[i]));
        }
        values[i] = (tach_map_rows){plane.values, plane.row_stride, plane.column_stride == 0};
    }
    const tach_plane y = planes[inputs];
    const bool writes_y = (y.column_stride == 1 || columns == 1) && y.row_stride >= 0;
    tach_plane result = y;
    for (size_t i = 0; i <= last; i++) {
        const instruction *step = &program->instructions[i];
        const tach_plane buffer = {buffers + step->buffer * BUFFER_BYTES, (ptrdiff_t)columns, 1};
        result = i == last && writes_y ? y : buffer;
        run_instruction(kernels->elementwise, step, values,
                        (tach_map_job){values[step->a], values[step->b], result.values,
                                       result.row_stride, rows, columns});
        values[inputs + i] = (tach_map_rows){result.values, result.row_stride, false};
    }
    if (!writes_y)
        tach_copy_plane(kernels, result, y, rows, columns,
                        tach_dtype_bytes(program->dtypes[inputs + last]));
}

/* The two innermost loops form planes, which are cut into a grid of pieces. */
typedef struct {
    const elementwise_arguments *step;
    const tach_frame *frame;
    size_t rows;
    size_t columns;
    size_t piece_rows;
    size_t pieces_down;
    size_t pieces_across;
} piece_grid;

static void run_pieces(const void *argument, size_t first, size_t end, size_t thread) {
    const piece_grid *grid = argument;
    const chain *program = grid->step->chain;
    const tach_loops *nest = &grid->step->nest;
    const size_t result = program->input_count + program->instruction_count - 1;
    for (size_t piece = first; piece < end; piece++) {
        size_t column = 0, row = 0, plane = 0;
        if (piece > 0) {
            column = piece % grid->pieces_across * PIECE_VALUES;
            row = piece / grid->pieces_across % grid->pieces_down * grid->piece_rows;
            plane = piece / grid->pieces_across / grid->pieces_down;
        }
        ptrdiff_t at[TACH_MAX_NODE_VIEWS];
        tach_plane planes[TACH_MAX_NODE_VIEWS];
        tach_loop_offsets(nest, 2, plane, program->input_count + 1, at);
        for (size_t i = 0; i <= program->input_count; i++) {
            const ptrdiff_t down = nest->loops[1].strides[i], across = nest->loops[0].strides[i];
            const size_t bytes =
                tach_dtype_bytes(program->dtypes[i < program->input_count ? i : result]);
            // NOLINTNEXTLINE(*UndefinedBinaryOperatorResult): the count of views cannot wrap
            const ptrdiff_t offset = at[i] + (ptrdiff_t)row * down + (ptrdiff_t)column * across;
            char *start = tach_locate(grid->frame, &grid->step->addresses[i]);
            planes[i] = (tach_plane){start + offset * (ptrdiff_t)bytes, down, across};
        }
        run_piece(grid->frame->kernels, program, planes,
                  tach_min(grid->piece_rows, grid->rows - row),
                  tach_min(PIECE_VALUES, grid->columns - column),
                  tach_lane(grid->frame->scratch, thread));
    }
}

static void run(const void *arguments, const tach_frame *frame) {
    const elementwise_arguments *step = arguments;
    const size_t rows = tach_loop_length(&step->nest, 1, frame->count);
    const size_t columns = tach_loop_length(&step->nest, 0, frame->count);
    piece_grid grid = {step, frame, rows, columns, rows, 1, 1};
    if (rows * columns > PIECE_VALUES) {
        grid.piece_rows = tach_max(1, PIECE_VALUES / columns);
        grid.pieces_down = tach_divide_up(rows, grid.piece_rows);
        grid.pieces_across = tach_divide_up(columns, PIECE_VALUES);
    }
    const size_t planes = tach_outer_iterations(&step->nest, 2, frame->count);
    tach_parallel(tach_lane_threads(frame->scratch, planes * rows * columns * step->work),
                  planes * grid.pieces_down * grid.pieces_across, run_pieces, &grid);
}

/* Vectors run along the innermost loop, so one of a few values changes places with a longer one. */
static void lengthen_rows(tach_loops *nest, bool is_repeated) {
    const size_t movable = nest->depth - is_repeated;
    if (movable < 2 || nest->loops[0].length >= 4 || nest->loops[1].length < 8) return;
    const tach_loop inner = nest->loops[0];
    nest->loops[0] = nest->loops[1];
    nest->loops[1] = inner;
}

static tach_step_function *prepare(const tach_preparation *given, void *arguments,
                                   tach_cost *cost) {
    elementwise_arguments *step = arguments;
    const chain *program = step->chain = given->node->parameters;
    const size_t views = given->node->view_count;
    for (size_t i = 0; i < views; i++) step->addresses[i] = given->operands[i].address;
    tach_loop_over(given, 0, views, given->operands[0].extent.rank, &step->nest);
    lengthen_rows(&step->nest, given->is_repeated);
    step->work = (views + program->instruction_count) * TACH_WORK_PER_VALUE / 2;
    cost->flops = step->nest.iterations * program->instruction_count;
    cost->work = step->nest.iterations * step->work;
    cost->fixed_scratch = program->buffer_count * BUFFER_BYTES;
    return run;
}

const tach_kind tach_elementwise_kind = {.name = "elementwise",
                                         .splits = true,
                                         .takes_negative_strides = true,
                                         .parameter_bytes = sizeof(chain),
                                         .argument_bytes = sizeof(elementwise_arguments),
                                         .check = check,
                                         .prepare = prepare};
