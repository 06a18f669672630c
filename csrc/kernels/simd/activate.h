/* Activations over rows in memory. */
#ifndef TACH_KERNELS_SIMD_ACTIVATE_H
#define TACH_KERNELS_SIMD_ACTIVATE_H

#include <math.h>

#include "kernels/elementwise.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/reduce.h"

TACH_INLINE vfloat v_identity(vfloat x) { return x; }

TACH_INLINE void map_rows(vfloat (*function)(vfloat), const float *x, float *y, size_t rows,
                          size_t columns, size_t stride) {
    for (size_t r = 0; r < rows; r++) {
        FOR_EACH_VECTOR(columns, V_PUT(y + r * stride, function(V_GET(x + r * stride))));
    }
}

/* The last vector stays in a register, so a narrow row is read and written once. */
TACH_INLINE tach_softmax_sums softmax_row(const float *x, float *y, size_t columns) {
    const size_t last = (columns - 1) / LANES * LANES;
    const vfloat tail = v_load_first(x + last, columns - last, v_splat(-INFINITY));
    vfloat peak = tail;
    for (size_t c = 0; c < last; c += LANES) peak = v_max(peak, v_load(x + c));
    peak = v_max_lanes(peak);
    const vfloat tail_powers = v_exp_nonpositive(tail - peak);
    vfloat total = tail_powers;
    for (size_t c = 0; c < last; c += LANES) {
        const vfloat powers = v_exp_nonpositive(v_load(x + c) - peak);
        v_store(y + c, powers);
        total += powers;
    }
    total = v_sum_lanes(total);
    for (size_t c = 0; c < last; c += LANES) v_store(y + c, v_load(y + c) / total);
    v_store_first(y + last, columns - last, tail_powers / total);
    return (tach_softmax_sums){peak[0], total[0]};
}

__attribute__((noinline)) static void activate(tach_activation activation, const float *x, float *y,
                                               size_t rows, size_t columns, size_t stride) {
    switch (activation) {
    case TACH_IDENTITY: map_rows(v_identity, x, y, rows, columns, stride); break;
    case TACH_RELU: map_rows(v_relu, x, y, rows, columns, stride); break;
    case TACH_SIGMOID: map_rows(v_sigmoid, x, y, rows, columns, stride); break;
    case TACH_TANH: map_rows(v_tanh, x, y, rows, columns, stride); break;
    case TACH_GELU: map_rows(v_gelu, x, y, rows, columns, stride); break;
    case TACH_GELU_TANH: map_rows(v_gelu_tanh, x, y, rows, columns, stride); break;
    case TACH_SILU: map_rows(v_silu, x, y, rows, columns, stride); break;
    case TACH_SOFTMAX:
        for (size_t r = 0; r < rows; r++) softmax_row(x + r * stride, y + r * stride, columns);
        break;
    }
}

#endif
