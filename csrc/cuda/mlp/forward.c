/* Chooses and launches the kernels of a forward pass. */
#include "cuda/kernels/convert.h"
#include "cuda/mlp/model.h"
#include "cuda/product/product.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/region.h"

/* A plan of several stages runs the batch in pieces, so that the values between them take about
 * this. */
#define MOST_SCRATCH_BYTES ((size_t)256 << 20)

/* With more blocks than this on each multiprocessor, it pays to copy the weights to shared memory.
 */
#define MOST_SMALL_BATCH_BLOCKS ((size_t)4)

/* Rows on the GPU. The stride counts values. */
typedef struct {
    void *values;
    bool is_half;
    size_t stride;
} matrix;

static size_t value_bytes(matrix m) { return m.is_half ? 2 : 4; }

static matrix from_row(matrix m, size_t row) {
    m.values = (char *)m.values + row * m.stride * value_bytes(m);
    return m;
}

static bool comes_in_runs(matrix m, size_t width, size_t run) {
    return (uintptr_t)m.values % (run * value_bytes(m)) == 0 && (width | m.stride) % run == 0;
}

static bool is_small_batch(size_t rows) {
    return rows <= MOST_SMALL_BATCH_BLOCKS * tach_gpu.multiprocessors * TACH_SMALL_BATCH_ROWS;
}

static tach_status launch_fused(const tach_fused_parameters *p, size_t width,
                                tach_cuda_stream stream) {
    static tach_cuda_kernel small = TACH_CUDA_KERNEL("mlp_small_batch", "tach_mlp_small_batch"),
                            narrow = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_narrow"),
                            wide = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_wide"),
                            sliced = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_sliced");
    tach_cuda_grid grid = {tach_divide_up(p->rows, TACH_SMALL_BATCH_ROWS), TACH_FUSED_THREADS,
                           TACH_SMALL_BATCH_SHARED_BYTES};
    if (is_small_batch(p->rows)) return tach_cuda_launch(&small, grid, p, stream);
    /* One block takes all of a multiprocessor's registers. */
    grid.blocks = tach_gpu.multiprocessors;
    grid.shared_bytes = (size_t)p->units * TACH_FUSED_UNIT_BYTES;
    if (p->outputs > TACH_FUSED_WIDTH) return tach_cuda_launch(&sliced, grid, p, stream);
    if (width > TACH_FUSED_NARROW_WIDTH) return tach_cuda_launch(&wide, grid, p, stream);
    grid.threads = TACH_FUSED_NARROW_THREADS;
    return tach_cuda_launch(&narrow, grid, p, stream);
}

static tach_status run_fused(const tach_cuda_mlp *mlp, const tach_cuda_stage *stage, matrix x,
                             size_t rows, matrix y, tach_cuda_stream stream) {
    TACH_CUDA_REGION(stage->name, 2 * rows * stage->weight_count,
                     2 * stage->weight_count +
                         rows * (stage->inputs * value_bytes(x) + stage->outputs * value_bytes(y)),
                     stream);
    const tach_fused_parameters parameters = {
        .first_step = stage->fused.first_step,
        .model = (const char *)mlp->packed.data + stage->fused.offset,
        .x = x.values,
        .y = y.values,
        .rows = rows,
        .units = (uint32_t)stage->fused.size.units,
        .steps = (uint32_t)stage->fused.size.steps,
        .inputs = (uint32_t)stage->inputs,
        .x_row_bytes = (uint32_t)(x.stride * value_bytes(x)),
        .outputs = (uint32_t)stage->outputs,
        .x_is_half = x.is_half,
        .y_is_half = y.is_half,
        .x_in_runs = comes_in_runs(x, stage->inputs, x.is_half ? 8 : 4),
        .y_in_runs = comes_in_runs(y, stage->outputs, 4),
    };
    return launch_fused(&parameters, stage->fused.size.width, stream);
}

static tach_status run_lone(const tach_cuda_mlp *mlp, const tach_cuda_stage *stage, matrix x,
                            size_t rows, matrix y, tach_cuda_stream stream) {
    const tach_lone_layer *layer = &stage->lone;
    TACH_CUDA_REGION(stage->name, 2 * rows * stage->weight_count,
                     (stage->weight_count + rows * layer->inputs) * value_bytes(x) +
                         (rows + 1) * layer->outputs * value_bytes(y),
                     stream);
    const char *packed = mlp->packed.data;
    const tach_cuda_product product = {
        .rows = rows,
        .columns = layer->outputs,
        .depth = layer->inputs,
        .half_inputs = x.is_half,
        .half_output = y.is_half,
        .a = {x.values, x.stride, 1, 0},
        .b = {packed + layer->weights, 1, tach_padded_row(layer->inputs), 0},
        .bias = packed + (y.is_half ? layer->half_bias : layer->bias),
        .activation = layer->activation,
        .y = y.values,
        .y_stride = y.stride,
    };
    return tach_cuda_multiply(&product, stream);
}

/* Converts between float32 and half. Both matrices have the same stride, and no padding. */
static tach_status convert(matrix from, size_t rows, matrix to, tach_cuda_stream stream) {
    static tach_cuda_kernel to_half = TACH_CUDA_KERNEL("convert", "tach_to_half"),
                            to_float = TACH_CUDA_KERNEL("convert", "tach_to_float");
    const tach_convert_parameters parameters = {from.values, to.values, rows * from.stride};
    TACH_CUDA_REGION("convert", 0, 6 * parameters.count, stream);
    return tach_cuda_launch(to.is_half ? &to_half : &to_float, tach_cuda_spread(parameters.count),
                            &parameters, stream);
}

/* A product takes inputs of its weights' type, while a fused kernel takes either type. */
static bool converts_x(const tach_cuda_mlp *mlp, const tach_cuda_plan *plan, matrix x) {
    return !plan->stages[0].is_fused && x.is_half != (mlp->precision == TACH_FLOAT16);
}

/* A product of float32 inputs gives only float32. */
static bool converts_y(const tach_cuda_mlp *mlp, matrix y) {
    return y.is_half && mlp->precision == TACH_FLOAT32;
}

/* The row stride of a stage's result in scratch memory. A fused kernel cannot pad its rows. */
static size_t hidden_stride(const tach_cuda_stage *stage) {
    return stage->is_fused ? stage->outputs : tach_padded_row(stage->outputs);
}

/* Intermediate results alternate between the two `buffers`. */
static tach_status run_piece(const tach_cuda_mlp *mlp, const tach_cuda_plan *plan, matrix x,
                             size_t rows, matrix y, char *const buffers[2],
                             tach_cuda_stream stream) {
    const bool is_half = mlp->precision == TACH_FLOAT16;
    size_t turn = 0;
    if (converts_x(mlp, plan, x)) {
        const matrix converted = {buffers[turn++], is_half, x.stride};
        TACH_TRY(convert(x, rows, converted, stream));
        x = converted;
    }
    for (size_t i = 0; i < plan->count; i++) {
        const tach_cuda_stage *stage = &plan->stages[i];
        const bool is_last = i + 1 == plan->count;
        matrix result = {buffers[turn++ % 2], is_half, is_last ? y.stride : hidden_stride(stage)};
        if (is_last && !converts_y(mlp, y)) result = y;
        TACH_TRY((stage->is_fused ? run_fused : run_lone)(mlp, stage, x, rows, result, stream));
        x = result;
    }
    return converts_y(mlp, y) ? convert(x, rows, y, stream) : TACH_OK;
}

static tach_status run_in_pieces(const tach_cuda_mlp *mlp, const tach_cuda_plan *plan, matrix x,
                                 size_t rows, matrix y, tach_cuda_stream stream) {
    const bool x_converts = converts_x(mlp, plan, x), y_converts = converts_y(mlp, y);
    const size_t buffer_count = tach_min(2, plan->count - 1 + x_converts + y_converts);
    size_t widest = tach_max(x_converts ? x.stride : 0, y_converts ? y.stride : 0);
    for (size_t i = 0; i + 1 < plan->count; i++)
        widest = tach_max(widest, hidden_stride(&plan->stages[i]));
    const size_t row_bytes = widest * (mlp->precision == TACH_FLOAT16 ? 2 : 4);
    size_t piece = rows;
    if (buffer_count && row_bytes) {
        /* Pieces of eight rows keep the alignment of x and y. */
        const size_t most_rows =
            tach_round_up(tach_max(1, MOST_SCRATCH_BYTES / buffer_count / row_bytes), 8);
        piece = tach_min(rows, most_rows);
    }
    const size_t buffer_bytes = tach_round_up(piece * row_bytes, 256);
    const size_t scratch_bytes = buffer_count * buffer_bytes;
    TACH_CUDA_SCRATCH(char, scratch, scratch_bytes, stream);
    char *const buffers[] = {scratch, buffer_count > 1 ? scratch + buffer_bytes : NULL};
    for (size_t row = 0; row < rows; row += piece) {
        TACH_TRY(run_piece(mlp, plan, from_row(x, row), tach_min(piece, rows - row),
                           from_row(y, row), buffers, stream));
    }
    return TACH_OK;
}

static tach_status check_matrix(matrix m, tach_precision type, size_t rows, const char *name,
                                size_t *bytes) {
    if (type != TACH_FLOAT32 && type != TACH_FLOAT16)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s must hold float32 or float16", name);
    if (__builtin_mul_overflow(rows, m.stride * value_bytes(m), bytes) || *bytes > PTRDIFF_MAX)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "no array holds %zu rows", rows);
    if ((uintptr_t)m.values % value_bytes(m)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s is not aligned to its values' size, %zu bytes",
                         name, value_bytes(m));
    }
    return rows ? tach_cuda_check_pointer(m.values, name) : TACH_OK;
}

tach_status tach_cuda_mlp_forward(const tach_cuda_mlp *mlp, const void *x, tach_precision x_type,
                                  size_t rows, void *y, tach_precision y_type,
                                  tach_cuda_stream stream) {
    if (!mlp) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_cuda_mlp_forward: mlp is NULL");
    TACH_CUDA_ENTER();
    const matrix input = {(void *)x, x_type == TACH_FLOAT16, mlp->inputs};
    const matrix output = {y, y_type == TACH_FLOAT16, mlp->outputs};
    size_t x_bytes = 0, y_bytes = 0;
    TACH_TRY(check_matrix(input, x_type, rows, "x", &x_bytes));
    TACH_TRY(check_matrix(output, y_type, rows, "y", &y_bytes));
    if (!rows) return TACH_OK;
    if ((uintptr_t)y - (uintptr_t)x < x_bytes || (uintptr_t)x - (uintptr_t)y < y_bytes)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_cuda_mlp_forward: x and y overlap");
    const tach_cuda_plan *plan = is_small_batch(rows) ? &mlp->small_batches : &mlp->large_batches;
    if (plan->count == 1 && plan->stages[0].is_fused)
        return run_fused(mlp, plan->stages, input, rows, output, stream);
    return run_in_pieces(mlp, plan, input, rows, output, stream);
}
