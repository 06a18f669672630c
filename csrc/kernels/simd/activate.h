/* Activations over rows in memory. */
#ifndef TACH_KERNELS_SIMD_ACTIVATE_H
#define TACH_KERNELS_SIMD_ACTIVATE_H

#include <math.h>

#include "kernels/simd/functions.h"
#include "kernels/simd/reduce.h"

TACH_INLINE void map_rows(vfloat (*function)(vfloat), float *y, size_t rows, size_t columns,
                          size_t stride) {
    const size_t whole = columns / LANES * LANES;
    for (size_t r = 0; r < rows; r++) {
        float *row = y + r * stride;
        for (size_t c = 0; c < whole; c += LANES) v_store(row + c, function(v_load(row + c)));
        if (whole == columns) continue;
        const vfloat tail = v_load_first(row + whole, columns - whole, v_splat(0.0f));
        v_store_first(row + whole, columns - whole, function(tail));
    }
}

/* The last vector stays in a register, so a narrow row is read and written once. */
TACH_INLINE void softmax_row(float *row, size_t columns) {
    const size_t last = (columns - 1) / LANES * LANES;
    const vfloat tail = v_load_first(row + last, columns - last, v_splat(-INFINITY));
    vfloat peak = tail;
    for (size_t c = 0; c < last; c += LANES) peak = v_max(peak, v_load(row + c));
    peak = v_max_lanes(peak);
    const vfloat tail_powers = v_exp_nonpositive(tail - peak);
    vfloat total = tail_powers;
    for (size_t c = 0; c < last; c += LANES) {
        const vfloat powers = v_exp_nonpositive(v_load(row + c) - peak);
        v_store(row + c, powers);
        total += powers;
    }
    total = v_sum_lanes(total);
    for (size_t c = 0; c < last; c += LANES) v_store(row + c, v_load(row + c) / total);
    v_store_first(row + last, columns - last, tail_powers / total);
}

__attribute__((noinline)) static void activate(tach_activation activation, float *y, size_t rows,
                                               size_t columns, size_t stride) {
    switch (activation) {
    case TACH_IDENTITY: break;
    case TACH_RELU: map_rows(v_relu, y, rows, columns, stride); break;
    case TACH_SIGMOID: map_rows(v_sigmoid, y, rows, columns, stride); break;
    case TACH_TANH: map_rows(v_tanh, y, rows, columns, stride); break;
    case TACH_GELU: map_rows(v_gelu, y, rows, columns, stride); break;
    case TACH_GELU_TANH: map_rows(v_gelu_tanh, y, rows, columns, stride); break;
    case TACH_SILU: map_rows(v_silu, y, rows, columns, stride); break;
    case TACH_SOFTMAX:
        for (size_t r = 0; r < rows; r++) softmax_row(y + r * stride, columns);
        break;
    }
}

#endif
