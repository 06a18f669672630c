/* The transforms of Winograd's F(4x4, 3x3), channels last: vectors run along the channels.
 * kernels/winograd.h gives the points A and B at which the polynomials are evaluated. */
#ifndef TACH_KERNELS_SIMD_WINOGRAD_H
#define TACH_KERNELS_SIMD_WINOGRAD_H

#include "kernels/simd/quick_activate.h"
#include "kernels/winograd.h"

#define POINT_A ((float)TACH_WINOGRAD_A)
#define POINT_B ((float)TACH_WINOGRAD_B)

/* Six inputs to their values at 0, A, -A, B, -B and infinity. It uses A^2 = 1/2 and B^2 = 2. */
TACH_INLINE void transform_inputs(const vfloat d[6], vfloat v[6]) {
    const vfloat even_a = v_fma(v_splat(-2.0f), d[2], d[4]),
                 odd_a = v_fma(v_splat(-2.0f), d[1], d[3]);
    const vfloat even_b = v_fma(v_splat(-0.5f), d[2], d[4]),
                 odd_b = v_fma(v_splat(-0.5f), d[1], d[3]);
    v[0] = v_fma(v_splat(-2.5f), d[2], d[0] + d[4]);
    v[1] = v_fma(v_splat(POINT_A), odd_a, even_a);
    v[2] = v_fma(v_splat(-POINT_A), odd_a, even_a);
    v[3] = v_fma(v_splat(POINT_B), odd_b, even_b);
    v[4] = v_fma(v_splat(-POINT_B), odd_b, even_b);
    v[5] = v_fma(v_splat(-2.5f), d[3], d[1] + d[5]);
}

/* Six products to four outputs: output i is the sum of each product times its point to the power i.
 */
TACH_INLINE void transform_products(const vfloat m[6], vfloat y[4]) {
    const vfloat even_a = m[1] + m[2], odd_a = (m[1] - m[2]) * POINT_A;
    const vfloat even_b = m[3] + m[4], odd_b = (m[3] - m[4]) * POINT_B;
    y[0] = m[0] + even_a + even_b;
    y[1] = odd_a + odd_b;
    y[2] = v_fma(v_splat(0.5f), even_a, even_b + even_b);
    y[3] = v_fma(v_splat(0.5f), odd_a, v_fma(v_splat(2.0f), odd_b, m[5]));
}

#define FOR_EACH_OF(count, k, ...)                                                                 \
    TACH_UNROLL for (size_t k = 0; k < (count); k++) { __VA_ARGS__; }

static void line_inputs(const tach_winograd_tile *restrict tile) {
    const size_t inputs = tile->width + tile->line_taps - 1;
    for (size_t i = 0; i < tile->channels; i += LANES) {
        vfloat line[6], result[6];
        FOR_EACH_OF(6, c,
                    line[c] = c < inputs
                                  ? v_load(tile->image.values + c * tile->image.pixel_stride + i)
                                  : v_splat(0.0f))
        transform_inputs(line, result);
        FOR_EACH_OF(6, c, v_store(tile->points + c * tile->point_stride + i, result[c]))
    }
}

/* Adds the bias and the addend to row `r` of a tile, and stores it. */
TACH_INLINE void store_outputs(const tach_winograd_tile *tile, size_t r, size_t i,
                               const vfloat result[4], const float *bias, const tach_image *addend,
                               tach_activation activation) {
    const tach_image y = tile->image;
    TACH_UNROLL for (size_t c = 0; c < 4; c++) {
        if (c >= tile->width) continue;
        vfloat sum = result[c] + v_load(bias + i);
        if (addend->values)
            sum += v_load(addend->values + r * addend->row_stride + c * addend->pixel_stride + i);
        v_store(y.values + r * y.row_stride + c * y.pixel_stride + i,
                tach_is_clip(activation) ? v_clip(activation, sum) : sum);
    }
}

/* The product at infinity belongs to a whole tile's last output, wherever that is. */
TACH_INLINE void transform_line_products(const tach_winograd_tile *tile, size_t i, vfloat y[4]) {
    vfloat line[6];
    FOR_EACH_OF(6, c, line[c] = v_load(tile->points + c * tile->point_stride + i))
    transform_products(line, y);
    if (tile->line_taps == 4) y[2] += line[5];
    if (tile->line_taps == 5) y[1] += line[5];
}

/* A tile at the image's edge reads zeros beyond it. */
static void winograd_inputs(const tach_winograd_tile *restrict tile) {
    if (tile->line_taps) {
        line_inputs(tile);
        return;
    }
    const tach_image x = tile->image;
    for (size_t i = 0; i < tile->channels; i += LANES) {
        vfloat across[6][6], line[6], result[6];
        for (size_t r = 0; r < 6; r++) {
            const bool is_inside = r < tile->height + 2;
            FOR_EACH_OF(6, c,
                        line[c] = is_inside && c < tile->width + 2
                                      ? v_load(x.values + r * x.row_stride + c * x.pixel_stride + i)
                                      : v_splat(0.0f))
            transform_inputs(line, across[r]);
        }
        for (size_t c = 0; c < 6; c++) {
            FOR_EACH_OF(6, r, line[r] = across[r][c])
            transform_inputs(line, result);
            FOR_EACH_OF(6, r,
                        v_store(tile->points + (6 * r + c) * tile->point_stride + i, result[r]))
        }
    }
}

static void winograd_outputs(const tach_winograd_tile *restrict tile, const float *bias,
                             const tach_image *restrict addend, tach_activation activation) {
    const tach_image y = tile->image;
    for (size_t i = 0; i < tile->channels; i += LANES) {
        vfloat down[6][4], line[6], result[4];
        if (tile->line_taps) {
            transform_line_products(tile, i, result);
            store_outputs(tile, 0, i, result, bias, addend, activation);
            continue;
        }
        for (size_t c = 0; c < 6; c++) {
            FOR_EACH_OF(6, r, line[r] = v_load(tile->points + (6 * r + c) * tile->point_stride + i))
            transform_products(line, down[c]);
        }
        for (size_t r = 0; r < tile->height; r++) {
            FOR_EACH_OF(6, c, line[c] = down[c][r])
            transform_products(line, result);
            store_outputs(tile, r, i, result, bias, addend, activation);
        }
    }
    if (!tach_is_applied_after_storing(activation)) return;
    for (size_t r = 0; r < tile->height; r++) {
        float *row = y.values + r * y.row_stride;
        activate_quickly(activation, row, row, tile->width, tile->channels, y.pixel_stride);
    }
}

#endif
