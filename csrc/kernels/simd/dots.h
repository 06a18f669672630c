/* The matrix product for a layer with too few outputs to fill a vector. It vectorizes along the
 * inputs instead, and sums across lanes for each output. */
#ifndef TACH_KERNELS_SIMD_DOTS_H
#define TACH_KERNELS_SIMD_DOTS_H

#include "kernels/simd/product.h"

#define DOT_ROWS ((size_t)3)
#define DOT_COLUMNS ((size_t)4)

/* Adds the two halves of a, and those of b, and interleaves the results. */
TACH_INLINE vfloat v_fold_pair(vfloat a, vfloat b) { return v_zip_low(a, b) + v_zip_high(a, b); }

/* The sums of four vectors, in the first four lanes. */
TACH_INLINE vfloat v_sum_four(const vfloat *v) {
    vfloat sums = v_fold_pair(v_fold_pair(v[0], v[2]), v_fold_pair(v[1], v[3]));
    if (LANES > 8) sums += v_swap_lanes(sums, 8);
    if (LANES > 4) sums += v_swap_lanes(sums, 4);
    return sums;
}

TACH_INLINE void dot_tile(const tach_block *block, size_t row, size_t rows, size_t column,
                          size_t columns) {
    vfloat sums[DOT_ROWS][DOT_COLUMNS];
    TACH_UNROLL for (size_t r = 0; r < rows; r++) {
        TACH_UNROLL for (size_t c = 0; c < DOT_COLUMNS; c++) sums[r][c] = v_splat(0.0f);
    }
    const char *weights = block->weights + column * block->step_bytes;
    FOR_EACH_VECTOR(block->steps, {
        TACH_UNROLL for (size_t r = 0; r < rows; r++) {
            const vfloat x = V_GET((const float *)(block->x + (row + r) * block->x_stride_bytes));
            TACH_UNROLL for (size_t c = 0; c < columns; c++) {
                sums[r][c] = v_fma(x, v_load(weights + c * block->step_bytes + i * sizeof(float)),
                                   sums[r][c]);
            }
        }
    });
    const vfloat zero = v_splat(0.0f);
    const vfloat bias = v_load_first((const float *)block->headers + column, columns, zero);
    TACH_UNROLL for (size_t r = 0; r < rows; r++) {
        vfloat value = v_sum_four(sums[r]) + bias;
        if (block->addend)
            value += v_load_first(block->addend + (row + r) * block->addend_stride + column,
                                  columns, zero);
        value = tach_is_clip(block->activation) ? v_clip(block->activation, value) : value;
        v_store_first(block->y + (row + r) * block->y_stride + column, columns, value);
    }
}

TACH_INLINE void dot_rows(const tach_block *block, size_t row, size_t rows) {
    for (size_t column = 0; column < block->columns; column += DOT_COLUMNS) {
        const size_t left = tach_min(DOT_COLUMNS, block->columns - column);
        WITH_CONSTANT(columns, left, DOT_COLUMNS, dot_tile(block, row, rows, column, columns))
    }
}

TACH_INLINE void run_row_of_dots(const tach_block *block) {
    dot_rows(block, 0, 1);
    activate_stored(TACH_FLOAT32, block, 0, 1, 0, block->columns);
}

static void dots(const tach_block *restrict block) {
    for (size_t row = 0; row < block->rows;) {
        const size_t count = next_tile_rows(block->rows - row, DOT_ROWS);
        WITH_CONSTANT(rows, count, DOT_ROWS, dot_rows(block, row, rows))
        row += count;
    }
    activate_stored(TACH_FLOAT32, block, 0, block->rows, 0, block->columns);
}

#endif
