/* Activations over rows in memory. */
#ifndef TACH_KERNELS_SIMD_ACTIVATE_H
#define TACH_KERNELS_SIMD_ACTIVATE_H

#include "kernels/simd/functions.h"
#include "kernels/simd/softmax.h"

TACH_INLINE vfloat v_identity(vfloat x) { return x; }

TACH_INLINE void map_rows(vfloat (*function)(vfloat), const float *x, float *y, size_t rows,
                          size_t columns, size_t stride) {
    for (size_t r = 0; r < rows; r++) {
        FOR_EACH_VECTOR(columns, V_PUT(y + r * stride, function(V_GET(x + r * stride))));
    }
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
    case TACH_SOFTMAX: softmax(x, y, rows, columns, stride, NULL); break;
    }
}

#endif
