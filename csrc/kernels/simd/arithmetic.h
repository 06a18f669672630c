/* Arithmetic between vectors, and reductions. */
#ifndef TACH_KERNELS_SIMD_ARITHMETIC_H
#define TACH_KERNELS_SIMD_ARITHMETIC_H

#include <math.h>

#include "kernels/elementwise.h"
#include "kernels/simd/reduce.h"

TACH_INLINE vfloat v_add(vfloat a, vfloat b) { return a + b; }
TACH_INLINE vfloat v_subtract(vfloat a, vfloat b) { return a - b; }
TACH_INLINE vfloat v_multiply(vfloat a, vfloat b) { return a * b; }
TACH_INLINE vfloat v_divide(vfloat a, vfloat b) { return a / b; }

/* The maximum, or NaN where either input is NaN. */
TACH_INLINE vfloat v_larger(vfloat a, vfloat b) {
    const vint a_is_nan = (vint)v_abs(a) > (vint)v_splat(INFINITY);
    return (vfloat)((vint)v_max(a, b) | a_is_nan);
}

static float reduce_run(tach_reduction op, const float *x, size_t count) {
    if (op == TACH_MAX) {
        vfloat peak = v_splat(-INFINITY);
        FOR_EACH_VECTOR(count, peak = v_larger(V_GET_OR(x, peak), peak));
        V_FOLD(peak, v_larger(peak, other))
        return peak[0];
    }
    vfloat sum = v_splat(0.0f);
    FOR_EACH_VECTOR(count, sum += V_GET(x));
    return v_sum_lanes(sum)[0];
}

/* Reduces groups of rows in a register, and then combines each group's result into y. */
TACH_INLINE void fold_rows(vfloat (*op)(vfloat, vfloat), float neutral, const float *x,
                           size_t stride, size_t rows, size_t columns, float *y) {
    const size_t group = 16;
    FOR_EACH_VECTOR(columns, V_PUT(y, v_splat(neutral)));
    for (size_t first = 0; first < rows; first += group) {
        const size_t end = tach_min(first + group, rows);
        FOR_EACH_VECTOR(columns, {
            vfloat folded = V_GET(x + first * stride);
            for (size_t r = first + 1; r < end; r++) folded = op(V_GET(x + r * stride), folded);
            V_PUT(y, op(V_GET(y), folded));
        });
    }
}

static void reduce_rows(tach_reduction op, const float *x, size_t stride, size_t rows,
                        size_t columns, float *y) {
    if (op == TACH_MAX) {
        fold_rows(v_larger, -INFINITY, x, stride, rows, columns, y);
    } else {
        fold_rows(v_add, 0.0f, x, stride, rows, columns, y);
    }
}

static double squared_error(const float *outputs, const float *targets, size_t count, float scale,
                            float *grad) {
    double total = 0;
    for (size_t at = 0; at < count; at += TACH_SHORT_SUM) {
        const size_t length = tach_min(TACH_SHORT_SUM, count - at);
        vfloat sum = v_splat(0.0f);
        FOR_EACH_VECTOR(length, {
            const vfloat error = V_GET(outputs + at) - V_GET(targets + at);
            sum = v_fma(error, error, sum);
            if (grad) V_PUT(grad + at, error * scale);
        });
        total += v_sum_lanes(sum)[0];
    }
    return total;
}

#endif
