/* Activations over rows in memory. */
#ifndef TACH_KERNELS_SIMD_ACTIVATE_H
#define TACH_KERNELS_SIMD_ACTIVATE_H

#include "kernels/activations.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/softmax.h"

TACH_INLINE vfloat v_identity(vfloat x) { return x; }

TACH_INLINE void map_rows(vfloat (*function)(vfloat), const float *x, float *y, size_t rows,
                          size_t columns, size_t stride) {
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
    for (size_t r = 0; r < rows; r++) {
        FOR_EACH_VECTOR(columns, V_PUT(y + r * stride, function(V_GET(x + r * stride))));
    }
}

TACH_INLINE void gelu_rows(const float *x, float *y, size_t rows, size_t columns, size_t stride) {
    const size_t vectors = IN_STEP, whole = columns - columns % LANES;
    size_t left = rows * whole / LANES, row_start = 0, column = 0;
    while (left > 0) {
        /* A group runs on into the next row, since tiles are narrow. The last repeats a vector. */
        size_t places[IN_STEP];
        FOR_EACH_IN_STEP({
            places[v] = row_start + column;
            if (left > 0) left--;
            if (left > 0) column += LANES;
            if (column == whole) {
                row_start += stride;
                column = 0;
            }
        })
        vfloat given[IN_STEP], gate[IN_STEP];
        FOR_EACH_IN_STEP(given[v] = v_load(x + places[v]))
        normal_cdfs(given, gate, vectors);
        FOR_EACH_IN_STEP(v_store(y + places[v], given[v] * gate[v]))
    }
    if (whole < columns) map_rows(v_gelu, x + whole, y + whole, rows, columns - whole, stride);
}

__attribute__((noinline, unused)) static void tanh_in_place(float *y, size_t rows, size_t columns,
                                                            size_t stride) {
    map_rows(v_rational_tanh, y, y, rows, columns, stride);
}

__attribute__((noinline)) static void activate(tach_activation activation, const float *x, float *y,
                                               size_t rows, size_t columns, size_t stride) {
    switch ((int)activation) {
    case TACH_IDENTITY: map_rows(v_identity, x, y, rows, columns, stride); break;
    case TACH_RELU: map_rows(v_relu, x, y, rows, columns, stride); break;
    case TACH_SIGMOID: map_rows(v_sigmoid, x, y, rows, columns, stride); break;
    case TACH_TANH: map_rows(v_tanh, x, y, rows, columns, stride); break;
    case TACH_GELU: gelu_rows(x, y, rows, columns, stride); break;
    case TACH_GELU_TANH: map_rows(v_gelu_tanh, x, y, rows, columns, stride); break;
    case TACH_SILU: map_rows(v_silu, x, y, rows, columns, stride); break;
    case TACH_SOFTMAX: softmax(x, y, rows, columns, stride, NULL); break;
    case TACH_ELU: map_rows(v_elu, x, y, rows, columns, stride); break;
    case TACH_LEAKY_RELU: map_rows(v_leaky_relu, x, y, rows, columns, stride); break;
    case TACH_RELU6: map_rows(v_relu6, x, y, rows, columns, stride); break;
    case TACH_HARD_SWISH: map_rows(v_hard_swish, x, y, rows, columns, stride); break;
    default: break;
    }
}

#endif
