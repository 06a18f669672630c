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

typedef void function_in_step(const vfloat *x, vfloat *y, size_t vectors);

TACH_INLINE void map_group(function_in_step *function, const float *x, float *y,
                           const size_t *places) {
    const size_t vectors = IN_STEP;
    vfloat given[IN_STEP], results[IN_STEP];
    FOR_EACH_IN_STEP(given[v] = v_load(x + places[v]))
    function(given, results, vectors);
    FOR_EACH_IN_STEP(v_store(y + places[v], results[v]))
}

/* Groups of vectors run along each row. Groups of those that are left run on from one row into the
 * next, since tiles are narrow. */
TACH_INLINE void map_rows_in_step(function_in_step *function, const float *x, float *y, size_t rows,
                                  size_t columns, size_t stride) {
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
    const size_t vectors = IN_STEP, grouped = columns - columns % (IN_STEP * LANES);
    const size_t whole = columns - columns % LANES;
    size_t places[IN_STEP];
    for (size_t r = 0; grouped > 0 && r < rows; r++) {
        for (size_t c = 0; c < grouped; c += IN_STEP * LANES) {
            FOR_EACH_IN_STEP(places[v] = r * stride + c + v * LANES)
            map_group(function, x, y, places);
        }
    }
    size_t left = rows * (whole - grouped) / LANES, row_start = 0, column = grouped;
    for (; left > 1; map_group(function, x, y, places)) {
        /* The last group repeats a vector. */
        FOR_EACH_IN_STEP({
            places[v] = row_start + column;
            if (left > 0) left--;
            if (left > 0) column += LANES;
            if (column == whole) {
                row_start += stride;
                column = grouped;
            }
        })
    }
    vfloat given, result;
    if (left == 1) {
        given = v_load(x + row_start + column);
        function(&given, &result, 1);
        v_store(y + row_start + column, result);
    }
    for (size_t r = 0; whole < columns && r < rows; r++) {
        given = v_load_first(x + r * stride + whole, columns - whole, v_splat(0.0f));
        function(&given, &result, 1);
        v_store_first(y + r * stride + whole, columns - whole, result);
    }
}

__attribute__((noinline)) static void activate(tach_activation activation, const float *x, float *y,
                                               size_t rows, size_t columns, size_t stride) {
    switch ((int)activation) {
    case TACH_IDENTITY: map_rows(v_identity, x, y, rows, columns, stride); break;
    case TACH_RELU: map_rows(v_relu, x, y, rows, columns, stride); break;
    case TACH_SIGMOID: map_rows(v_sigmoid, x, y, rows, columns, stride); break;
    case TACH_TANH: map_rows(v_tanh, x, y, rows, columns, stride); break;
    case TACH_GELU: map_rows_in_step(gelus, x, y, rows, columns, stride); break;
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
