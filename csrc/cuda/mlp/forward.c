/* Chooses and launches the kernels of a forward pass. */
#include "cuda/kernels/convert.h"
#include "cuda/mlp/model.h"
#include "cuda/product/product.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/region.h"

/* Lone layers take the batch in pieces, so that the values between them stay near this. */
#define MOST_SCRATCH_BYTES ((size_t)256 << 20)

/* With more blocks than this on each multiprocessor, it pays to stage the weights once. */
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

static tach_status launch_fused(const tach_fused_parameters *p, size_t width,
                                tach_cuda_stream stream) {
    static tach_cuda_kernel small = TACH_CUDA_KERNEL("mlp_small_batch", "tach_mlp_small_batch"),
                            narrow = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_narrow"),
                            wide = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_wide"),
                            general = TACH_CUDA_KERNEL("mlp_large_batch", "tach_mlp_general");
    tach_cuda_grid grid = {tach_divide_up(p->rows, TACH_SMALL_BATCH_ROWS), TACH_FUSED_THREADS,
                           TACH_SMALL_BATCH_SHARED_BYTES};
    if (grid.blocks <= MOST_SMALL_BATCH_BLOCKS * tach_gpu.multiprocessors)
        return tach_cuda_launch(&small, grid, p, stream);
    /* One block takes all of a multiprocessor's registers. */
    grid.blocks = tach_gpu.multiprocessors;
    grid.shared_bytes = p->is_staged ? (size_t)p->units * TACH_FUSED_UNIT_BYTES : 0;
    if (!p->is_staged || p->outputs > TACH_FUSED_WIDTH)
        return tach_cuda_launch(&general, grid, p, stream);
    if (width > TACH_FUSED_NARROW_WIDTH) return tach_cuda_launch(&wide, grid, p, stream);
    grid.threads = TACH_FUSED_NARROW_THREADS;
    return tach_cuda_launch(&narrow, grid, p, stream);
}

static tach_status run_fused(const tach_cuda_mlp *mlp, matrix x, size_t rows, matrix y,
                             tach_cuda_stream stream) {
    const tach_fused_layers *fused = &mlp->fused;
    TACH_CUDA_REGION(fused->name, 2 * rows * fused->weights,
                     2 * fused->weights +
                         rows * (fused->inputs * value_bytes(x) + mlp->outputs * value_bytes(y)),
                     stream);
    const tach_fused_parameters parameters = {
        .first_step = fused->first_step,
        .model = mlp->packed.data,
        .x = x.values,
        .y = y.values,
        .rows = rows,
        .units = (uint32_t)fused->size.units,
        .steps = (uint32_t)fused->size.steps,
        .inputs = (uint32_t)fused->inputs,
        .x_row_bytes = (uint32_t)(x.stride * value_bytes(x)),
        .outputs = (uint32_t)mlp->outputs,
        .is_staged = fused->size.units * TACH_FUSED_UNIT_BYTES <= tach_gpu.shared_bytes,
        .x_is_half = x.is_half,
        .y_is_half = y.is_half,
        .x_in_runs = comes_in_runs(x, fused->inputs, x.is_half ? 8 : 4),
        .y_in_runs = comes_in_runs(y, mlp->outputs, 4),
    };
    return launch_fused(&parameters, fused->size.width, stream);
}

static tach_status run_lone(const tach_cuda_mlp *mlp, size_t index, matrix x, size_t rows, matrix y,
                            tach_cuda_stream stream) {
    const tach_lone_layer *layer = &mlp->lone[index].place;
    const size_t weights = layer->inputs * layer->outputs;
    TACH_CUDA_REGION(mlp->lone[index].name, 2 * rows * weights,
                     (weights + rows * layer->inputs) * value_bytes(x) +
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

/* Into the other type. Both have the same stride, and no padding. */
static tach_status convert(matrix from, size_t rows, matrix to, tach_cuda_stream stream) {
    static tach_cuda_kernel to_half = TACH_CUDA_KERNEL("convert", "tach_to_half"),
                            to_float = TACH_CUDA_KERNEL("convert", "tach_to_float");
    const tach_convert_parameters parameters = {from.values, to.values, rows * from.stride};
    TACH_CUDA_REGION("convert", 0, 6 * parameters.count, stream);
    return tach_cuda_launch(to.is_half ? &to_half : &to_float, tach_cuda_spread(parameters.count),
                            &parameters, stream);
}

/* A product takes inputs of its weights' type, and float32 ones give only float32. */
static bool converts_x(const tach_cuda_mlp *mlp, matrix x) {
    return x.is_half != (mlp->precision == TACH_FLOAT16);
}

static bool converts_y(const tach_cuda_mlp *mlp, matrix y) {
    return y.is_half && mlp->precision == TACH_FLOAT32;
}

/* Each result on the way goes into the next of the two `rooms`. */
static tach_status run_piece(const tach_cuda_mlp *mlp, matrix x, size_t rows, matrix y,
                             char *const rooms[2], tach_cuda_stream stream) {
    const bool is_half = mlp->precision == TACH_FLOAT16, has_fused = mlp->fused.size.steps > 0;
    size_t turn = 0;
    if (converts_x(mlp, x)) {
        const matrix converted = {rooms[turn++], is_half, x.stride};
        TACH_TRY(convert(x, rows, converted, stream));
        x = converted;
    }
    for (size_t i = 0; i < mlp->lone_count; i++) {
        const bool is_last = !has_fused && i + 1 == mlp->lone_count;
        if (is_last && !converts_y(mlp, y)) return run_lone(mlp, i, x, rows, y, stream);
        const matrix result = {rooms[turn++ % 2], is_half,
                               is_last ? y.stride : tach_padded_row(mlp->lone[i].place.outputs)};
        TACH_TRY(run_lone(mlp, i, x, rows, result, stream));
        x = result;
    }
    return has_fused ? run_fused(mlp, x, rows, y, stream) : convert(x, rows, y, stream);
}

static tach_status run_in_pieces(const tach_cuda_mlp *mlp, matrix x, size_t rows, matrix y,
                                 tach_cuda_stream stream) {
    const size_t hidden_count = mlp->lone_count - (mlp->fused.size.steps == 0);
    const size_t room_count = tach_min(2, hidden_count + converts_x(mlp, x) + converts_y(mlp, y));
    const size_t widest = tach_max(mlp->hidden_stride, tach_max(converts_x(mlp, x) ? x.stride : 0,
                                                                converts_y(mlp, y) ? y.stride : 0));
    const size_t row_bytes = widest * (mlp->precision == TACH_FLOAT16 ? 2 : 4);
    size_t piece = rows;
    if (room_count && row_bytes) {
        /* Pieces of eight rows keep the alignment of x and y. */
        const size_t most_rows =
            tach_round_up(tach_max(1, MOST_SCRATCH_BYTES / room_count / row_bytes), 8);
        piece = tach_min(rows, most_rows);
    }
    const size_t room_bytes = tach_round_up(piece * row_bytes, 256);
    const size_t scratch_bytes = room_count * room_bytes;
    TACH_CUDA_SCRATCH(char, scratch, scratch_bytes, stream);
    char *const rooms[] = {scratch, room_count > 1 ? scratch + room_bytes : NULL};
    for (size_t row = 0; row < rows; row += piece) {
        TACH_TRY(run_piece(mlp, from_row(x, row), tach_min(piece, rows - row), from_row(y, row),
                           rooms, stream));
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
    return mlp->lone_count ? run_in_pieces(mlp, input, rows, output, stream)
                           : run_fused(mlp, input, rows, output, stream);
}
