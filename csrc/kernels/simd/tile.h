/* One tile of a product, held in registers from the bias to the activation. */
#ifndef TACH_KERNELS_SIMD_TILE_H
#define TACH_KERNELS_SIMD_TILE_H

#include <stdbool.h>

#include "kernels/simd/quick_activate.h"
#include "kernels/table.h"

#define MAX_TILE_ROWS 8
#define MAX_TILE_VECTORS 8
/* At each step, a main tile prefetches a quarter of a step of the next block. */
#define TILES_TO_FETCH_A_PANEL ((size_t)4)

/* A tile's parameters, which are compile-time constants wherever it is inlined. */
typedef struct {
    tach_precision precision;
    size_t rows;
    size_t vectors;
    /* The number of partial sums that a single row is split into. It is 1 for several rows. */
    size_t splits;
    /* Weights and inputs are known to be packed, so their steps are constant distances apart. */
    bool packed;
    /* The tile that does most of the work: its vectors are all whole, and it prefetches. */
    bool is_main;
    /* int8 only: no input is negative. */
    bool is_unsigned;
    /* The block's rows may consist of several runs. Not at int8, and not with splits. */
    bool reads_runs;
} tile_shape;

/* A tile's accumulators, by row or by partial sum. At int8 they hold integers until
 * `dequantize`. */
typedef vfloat tile_sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];

/* Up to eight addresses, a stride apart. An x86 address can scale a register by 2 or 4, so
 * registers for the odd multiples of the stride are enough to reach them all. */
typedef struct {
    const char *first;
    size_t odd_strides[4];
} strided;

TACH_INLINE strided strided_from(const char *first, size_t stride) {
    return (strided){first, {stride, 3 * stride, 5 * stride, 7 * stride}};
}

TACH_INLINE const char *address_at(const strided *places, size_t index) {
    if (index == 0) return places->first;
    const int doublings = __builtin_ctzll(index);
    return places->first + (places->odd_strides[index >> doublings >> 1] << doublings);
}

/* Tells GCC that these values may have changed, so that it keeps just them in registers. Otherwise
 * it gives each multiple of the stride a register, runs out, and spills to vector registers, whose
 * reads compete with the multiply-adds. */
TACH_INLINE void pin_in_registers(strided *places, size_t count) {
#ifdef __x86_64__
    __asm__("" : "+r"(places->first));
    TACH_UNROLL for (size_t i = 0; i < count / 2; i++) __asm__("" : "+r"(places->odd_strides[i]));
#else
    (void)places;
    (void)count;
#endif
}

#define PANEL_VECTORS (TACH_PANEL_COLUMNS / LANES)

TACH_INLINE vfloat header_vector(const tach_block *block, const char *headers, size_t v,
                                 size_t field_offset) {
    return v_load(headers + field_offset + v / PANEL_VECTORS * block->header_stride_bytes +
                  v % PANEL_VECTORS * sizeof(vfloat));
}

TACH_INLINE vfloat initial_sum(tile_shape shape, const tach_block *block, const char *headers,
                               size_t row, size_t v) {
    if (shape.precision != TACH_INT8) {
        return header_vector(block, headers, v, offsetof(tach_panel_header, bias));
    }
    if (INT8_SIGNS_APART) return v_splat_bits(&block->quantized[row].negative_sizes);
    const vuint sum = (vuint)header_vector(block, headers, v, offsetof(tach_panel_header, sum));
    return (vfloat)(sum * (uint32_t)-INT8_INPUT_SHIFT);
}

/* The addresses of a tile's next step. It copies the block's fields so that they stay in
 * registers. */
typedef struct {
    strided panels;
    size_t step_bytes;
    strided rows;
    size_t x_step_bytes;
} tile_cursor;

/* Adds one step of `shape.rows` rows to `sums`, and moves on. */
TACH_INLINE void add_step(tile_shape shape, tile_cursor *at, vfloat (*sums)[MAX_TILE_VECTORS]) {
    vfloat weights[MAX_TILE_VECTORS];
    TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
        const char *panel = address_at(&at->panels, v / PANEL_VECTORS);
        weights[v] = shape.precision == TACH_FLOAT16
                         ? v_load_half(panel + v % PANEL_VECTORS * LANES * 2)
                         : v_load(panel + v % PANEL_VECTORS * LANES * 4);
#ifdef __AVX__
        /* Without this, GCC reloads the weights for each of two or three rows. */
        if (shape.rows > 1) __asm__("" : "+v"(weights[v]));
#endif
    }
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
        const char *x = address_at(&at->rows, r);
        const vfloat input = v_splat_bits(x);
        const bool flips = shape.precision == TACH_INT8 && INT8_SIGNS_APART && !shape.is_unsigned;
        const vuint signs = flips ? (vuint)v_splat_bits(x + TACH_INT8_STEP_INPUTS) : (vuint){0};
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            sums[r][v] = shape.precision == TACH_INT8
                             ? v_dot_bytes(sums[r][v], (vuint)input, (vuint)weights[v] ^ signs)
                             : v_fma(input, weights[v], sums[r][v]);
        }
    }
    at->panels.first += at->step_bytes;
    at->rows.first += at->x_step_bytes;
}

TACH_INLINE void add_steps(tile_shape shape, const tach_block *block, const char *panels,
                           const char *x, const char *upcoming, tile_sums sums) {
    const size_t packed_x_step = shape.precision == TACH_INT8 && INT8_SIGNS_APART ? 8 : 4;
    tile_cursor at = {strided_from(panels, block->panel_bytes),
                      shape.packed ? tach_step_bytes(shape.precision) : block->step_bytes,
                      strided_from(x, block->x_stride_bytes),
                      shape.packed ? packed_x_step : block->x_step_bytes};
    TACH_UNROLL for (size_t s = 1; s < shape.splits; s++) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) sums[s][v] = v_splat(0.0f);
    }
    for (size_t runs_left = shape.reads_runs ? block->runs : 1;;) {
        for (size_t left = block->steps / shape.splits; left > 0; left--) {
            if (shape.is_main) {
                __builtin_prefetch(upcoming, 0, 2);
                upcoming += tach_step_bytes(shape.precision) / TILES_TO_FETCH_A_PANEL;
            }
            if (shape.rows > 1 || shape.vectors > 2) {
                pin_in_registers(&at.panels, tach_divide_up(shape.vectors, PANEL_VECTORS));
                pin_in_registers(&at.rows, shape.rows);
            }
            TACH_UNROLL for (size_t s = 0; s < shape.splits; s++) add_step(shape, &at, sums + s);
        }
        if (--runs_left == 0) break;
        at.rows.first = x += block->x_run_bytes;
    }
    for (size_t left = block->steps % shape.splits; left > 0; left--) add_step(shape, &at, sums);
    /* Adds up the partial sums pairwise. */
    TACH_UNROLL for (size_t s = shape.splits - 1; s > 0; s--) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            vfloat *sum = &sums[s & (s - 1)][v];
            *sum = shape.precision == TACH_INT8 ? (vfloat)((vuint)*sum + (vuint)sums[s][v])
                                                : *sum + sums[s][v];
        }
    }
}

/* It uses no fused multiply-add, so that every ISA gives identical results. */
TACH_INLINE vfloat dequantize(const tach_block *block, const char *headers, size_t v, vfloat sum,
                              float row_scale) {
    const vfloat scale = header_vector(block, headers, v, offsetof(tach_panel_header, scale));
    const vfloat bias = header_vector(block, headers, v, offsetof(tach_panel_header, bias));
    return __builtin_convertvector((vint)sum, vfloat) * scale * row_scale + bias;
}

/* As v_store_first, for a lone row, whose values the next layer reads at once. A load can take its
 * value from a plain store that is still under way, but has to wait for a masked one. */
TACH_INLINE void store_in_pieces(float *y, size_t count, vfloat v) {
    TACH_UNROLL for (size_t piece = LANES / 2; piece > 0; piece /= 2) {
        if (count < piece) continue;
        memcpy(y, &v, piece * sizeof *y);
        if (count == piece) return;
        v = v_swap_lanes(v, piece);
        y += piece;
        count -= piece;
    }
}

/* Computes the tile of `block` at that row and column. It applies ReLU itself. Other activations
 * need more registers than a tile leaves, so the caller applies them to the stored tile. */
TACH_INLINE void run_tile(tile_shape shape, const tach_block *block, size_t row, size_t column,
                          const char *upcoming) {
    const char *headers = block->headers + column / TACH_PANEL_COLUMNS * block->header_stride_bytes;
    const char *panels = block->weights + column / TACH_PANEL_COLUMNS * block->panel_bytes;
    const size_t last = shape.vectors - 1;
    const size_t last_count =
        shape.is_main ? LANES : tach_min(LANES, block->columns - column - last * LANES);

    tile_sums sums;
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
        TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            sums[r][v] = initial_sum(shape, block, headers, row + r, v);
        }
    }
    add_steps(shape, block, panels, block->x + row * block->x_stride_bytes, upcoming, sums);

    if (shape.precision == TACH_INT8) {
        TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
            TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                sums[r][v] =
                    dequantize(block, headers, v, sums[r][v], block->quantized[row + r].scale);
            }
        }
    }
    const bool is_lone_row = shape.splits > 1;
    if (is_lone_row ? TACH_UNLIKELY(block->addend) : block->addend != NULL) {
        /* Added last, so that a large addend does not cost the products their precision. */
        const float *addend = block->addend + row * block->addend_stride + column;
        TACH_UNROLL for (size_t r = 0; r < shape.rows; r++, addend += block->addend_stride) {
            TACH_UNROLL for (size_t v = 0; v < last; v++) sums[r][v] += v_load(addend + v * LANES);
            sums[r][last] += shape.is_main
                                 ? v_load(addend + last * LANES)
                                 : v_load_first(addend + last * LANES, last_count, v_splat(0.0f));
        }
    }
    const bool is_relu = block->activation == TACH_RELU;
    if (is_lone_row ? TACH_LIKELY(is_relu) : is_relu) {
        TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
            TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) sums[r][v] = v_relu(sums[r][v]);
        }
    } else if (tach_is_clip(block->activation)) {
        TACH_UNROLL for (size_t r = 0; r < shape.rows; r++) {
            TACH_UNROLL for (size_t v = 0; v < shape.vectors; v++) sums[r][v] = v_relu6(sums[r][v]);
        }
    }

    float *y = block->y + row * block->y_stride + column;
    TACH_UNROLL for (size_t r = 0; r < shape.rows; r++, y += block->y_stride) {
        TACH_UNROLL for (size_t v = 0; v < last; v++) v_store(y + v * LANES, sums[r][v]);
        if (last_count == LANES) {
            v_store(y + last * LANES, sums[r][last]);
        } else if (is_lone_row) {
            store_in_pieces(y + last * LANES, last_count, sums[r][last]);
        } else {
            v_store_first(y + last * LANES, last_count, sums[r][last]);
        }
    }
}

#endif
