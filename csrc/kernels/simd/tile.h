/* One tile of a product, held in registers from the bias to the activation. */
#ifndef TACH_KERNELS_SIMD_TILE_H
#define TACH_KERNELS_SIMD_TILE_H

#include <stdbool.h>

#include "kernels/simd/functions.h"
#include "kernels/table.h"

#define MAX_TILE_ROWS 8
#define MAX_TILE_VECTORS 8
#define PREFETCH_STEP_BYTES ((size_t)16)

/* Constant at each place where a tile is inlined. */
typedef struct {
    tach_precision precision;
    size_t rows;
    size_t vectors;
    /* Independent sums that a single row is split into; 1 for several rows. */
    size_t splits;
    /* Weights and inputs are known to be packed, so their steps are constant distances apart. */
    bool packed;
    /* Each step asks for PREFETCH_STEP_BYTES more of what the next block will read. */
    bool prefetches;
} tile_shape;

/* Sums by row, or by split. At int8 they hold integers until `dequantize`. */
typedef vfloat tile_sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];

/* Where vector `v` of a run of panels starts, for values of `value_bytes`. */
TACH_INLINE size_t vector_offset(size_t v, size_t panel_bytes, size_t value_bytes) {
    const size_t column = v * LANES;
    return column / TACH_PANEL_COLUMNS * panel_bytes + column % TACH_PANEL_COLUMNS * value_bytes;
}

TACH_INLINE vfloat header_vector(const tach_block *block, const char *headers, size_t v,
                                 size_t field_offset) {
    return v_load(headers + field_offset + vector_offset(v, block->header_stride_bytes, 4));
}

TACH_INLINE vfloat first_sum(tile_shape shape, const tach_block *block, const char *headers,
                             size_t v) {
    if (shape.precision != TACH_INT8) {
        return header_vector(block, headers, v, offsetof(tach_panel_header, bias));
    }
    const vuint sum = (vuint)header_vector(block, headers, v, offsetof(tach_panel_header, sum));
    return (vfloat)(sum * (uint32_t)-INT8_INPUT_SHIFT);
}

/* Where a tile reads its next step. A copy of the block's fields, so that they stay in registers.
 */
typedef struct {
    const char *weights;
    size_t panel_bytes;
    size_t step_bytes;
    const char *x;
    size_t x_stride_bytes;
    size_t x_step_bytes;
} tile_cursor;

/* Adds one step of `shape.rows` rows to `sums`, and moves on. */
TACH_INLINE void add_step(tile_shape shape, tile_cursor *at, vfloat (*sums)[MAX_TILE_VECTORS]) {
    vfloat weights[MAX_TILE_VECTORS];
    TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
        weights[v] = shape.precision == TACH_FLOAT16
                         ? v_load_half(at->weights + vector_offset(v, at->panel_bytes, 2))
                         : v_load(at->weights + vector_offset(v, at->panel_bytes, 4));
    }
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
        const vfloat input = v_splat_bits(at->x + r * at->x_stride_bytes);
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            sums[r][v] = shape.precision == TACH_INT8
                             ? v_dot_bytes(sums[r][v], (vuint)input, (vuint)weights[v])
                             : v_fma(input, weights[v], sums[r][v]);
        }
    }
    at->weights += at->step_bytes;
    at->x += at->x_step_bytes;
}

TACH_INLINE void add_steps(tile_shape shape, const tach_block *block, const char *panels,
                           const char *x, const char *upcoming, tile_sums sums) {
    tile_cursor at = {panels,
                      block->panel_bytes,
                      shape.packed ? tach_step_bytes(shape.precision) : block->step_bytes,
                      x,
                      block->x_stride_bytes,
                      shape.packed ? 4 : block->x_step_bytes};
    TACH_UNROLL for (size_t s = 1; s < shape.splits; s++) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) sums[s][v] = v_splat(0.0f);
    }
    const size_t rounds = block->steps / shape.splits, rest = block->steps % shape.splits;
    for (size_t k = 0; k < rounds; k++) {
        if (shape.prefetches) __builtin_prefetch(upcoming + k * PREFETCH_STEP_BYTES, 0, 2);
        TACH_UNROLL for (size_t s = 0; s < shape.splits; s++) add_step(shape, &at, sums + s);
    }
    for (size_t k = 0; k < rest; k++) add_step(shape, &at, sums);
    /* Joins the splits as a tree, from its leaves. */
    TACH_UNROLL for (size_t s = shape.splits - 1; s > 0; s--) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            vfloat *sum = &sums[s & (s - 1)][v];
            *sum = shape.precision == TACH_INT8 ? (vfloat)((vuint)*sum + (vuint)sums[s][v])
                                                : *sum + sums[s][v];
        }
    }
}

/* Not fused, so that every ISA gives the same bits. */
TACH_INLINE vfloat dequantize(const tach_block *block, const char *headers, size_t v, vfloat sum,
                              float row_scale) {
    const vfloat scale = header_vector(block, headers, v, offsetof(tach_panel_header, scale));
    const vfloat bias = header_vector(block, headers, v, offsetof(tach_panel_header, bias));
    return __builtin_convertvector((vint)sum, vfloat) * scale * row_scale + bias;
}

/* The tile of `block` at that row and column. It applies ReLU; other activations need more
 * registers than a tile leaves, so the caller applies them to the stored tile. */
TACH_INLINE void run_tile(tile_shape shape, const tach_block *block, size_t row, size_t column) {
    const char *headers = block->headers + column / TACH_PANEL_COLUMNS * block->header_stride_bytes;
    const char *panels = block->weights + column / TACH_PANEL_COLUMNS * block->panel_bytes;
    float *y = block->y + row * block->y_stride + column;
    const size_t last = shape.vectors - 1;
    const size_t last_count = tach_min(LANES, block->columns - column - last * LANES);

    tile_sums sums;
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            sums[r][v] = first_sum(shape, block, headers, v);
        }
    }
    /* With nothing left to ask for, it asks for what it is reading anyway. */
    const size_t fetched = row / shape.rows * block->steps * PREFETCH_STEP_BYTES;
    const char *upcoming = fetched < block->upcoming_bytes ? block->upcoming + fetched : panels;
    add_steps(shape, block, panels, block->x + row * block->x_stride_bytes, upcoming, sums);

    /* Added last, so that a large addend does not round each product away. */
    if (shape.precision != TACH_INT8 && block->addend) {
        TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
            const float *addend = block->addend + (row + r) * block->addend_stride + column;
            TACH_UNROLL for (size_t v = 0; v < last; v++) sums[r][v] += v_load(addend + v * LANES);
            sums[r][last] += v_load_first(addend + last * LANES, last_count, v_splat(0.0f));
        }
    }

    const vfloat lowest = v_splat(block->activation == TACH_RELU ? 0.0f : -__builtin_inff());
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            vfloat value = sums[r][v];
            if (shape.precision == TACH_INT8) {
                value = dequantize(block, headers, v, value, block->x_scales[row + r]);
            }
            value = v_max(lowest, value);
            float *target = y + r * block->y_stride + v * LANES;
            if (v < last || last_count == LANES) {
                v_store(target, value);
            } else {
                v_store_first(target, last_count, value);
            }
        }
    }
}

#endif
