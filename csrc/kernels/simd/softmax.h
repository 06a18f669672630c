/* Softmax over rows in memory. */
#ifndef TACH_KERNELS_SIMD_SOFTMAX_H
#define TACH_KERNELS_SIMD_SOFTMAX_H

#include <math.h>

#include "kernels/elementwise.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/reduce.h"

/* The last vector stays in a register, so a narrow row is read and written once. */
TACH_INLINE tach_softmax_sums softmax_row(const float *x, float *y, size_t columns) {
    const size_t last = (columns - 1) / LANES * LANES;
    const vfloat tail = v_load_first(x + last, columns - last, v_splat(-INFINITY));
    vfloat peak = tail;
    for (size_t c = 0; c < last; c += LANES) peak = v_max(peak, v_load(x + c));
    V_FOLD_FIRST(peak, columns, v_max(peak, other))
    const vfloat tail_powers = v_exp_nonpositive(tail - peak);
    vfloat total = tail_powers;
    for (size_t c = 0; c < last; c += LANES) {
        const vfloat powers = v_exp_nonpositive(v_load(x + c) - peak);
        v_store(y + c, powers);
        total += powers;
    }
    V_FOLD_FIRST(total, columns, total + other)
    for (size_t c = 0; c < last; c += LANES) v_store(y + c, v_load(y + c) / total);
    v_store_first(y + last, columns - last, tail_powers / total);
    return (tach_softmax_sums){peak[0], total[0]};
}

/* LANES rows of at most LANES columns, transposed so that no lane is idle. The total is taken in
 * v_sum_lanes's order, so a row gets the bits that softmax_row gives it. */
TACH_INLINE void softmax_square(const float *x, float *y, size_t columns, size_t stride,
                                tach_softmax_sums *sums) {
    vfloat lines[LANES], totals[LANES];
    TACH_UNROLL for (size_t r = 0; r < LANES; r++) lines[r] =
        v_load_first(x + r * stride, columns, v_splat(-INFINITY));
    v_transpose(lines);
    vfloat peak = lines[0];
    TACH_UNROLL for (size_t c = 1; c < LANES; c++) peak = v_max(peak, lines[c]);
    TACH_UNROLL for (size_t c = 0; c < LANES; c++) {
        totals[c] = lines[c] = c < columns ? v_exp_nonpositive(lines[c] - peak) : v_splat(0.0f);
    }
    TACH_UNROLL for (size_t c = LANES - 1; c > 0; c--) {
        totals[c - ((size_t)1 << (63 - __builtin_clzl(c)))] += totals[c];
    }
    TACH_UNROLL for (size_t c = 0; c < LANES; c++) {
        if (c < columns) lines[c] /= totals[0];
    }
    v_transpose(lines);
    TACH_UNROLL for (size_t r = 0; r < LANES; r++) v_store_first(y + r * stride, columns, lines[r]);
    for (size_t r = 0; sums && r < LANES; r++) sums[r] = (tach_softmax_sums){peak[r], totals[0][r]};
}

__attribute__((noinline)) static void softmax_squares(const float *x, float *y, size_t rows,
                                                      size_t columns, size_t stride,
                                                      tach_softmax_sums *sums) {
    for (size_t r = 0; r < rows; r += LANES)
        softmax_square(x + r * stride, y + r * stride, columns, stride, sums ? sums + r : NULL);
}

static void softmax(const float *x, float *y, size_t rows, size_t columns, size_t stride,
                    tach_softmax_sums *sums) {
    size_t r = columns <= LANES ? rows / LANES * LANES : 0;
    if (r > 0) softmax_squares(x, y, r, columns, stride, sums);
    for (; r < rows; r++) {
        const tach_softmax_sums row = softmax_row(x + r * stride, y + r * stride, columns);
        if (sums) sums[r] = row;
    }
}

#endif
