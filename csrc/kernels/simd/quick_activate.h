/* Cheaper forms of the activations that need an exponential, for inference in floats. They differ
 * from activate.h's in the last digits. That one serves int8 products, whose bits are fixed, and
 * training, whose gradients must match it. */
#ifndef TACH_KERNELS_SIMD_QUICK_ACTIVATE_H
#define TACH_KERNELS_SIMD_QUICK_ACTIVATE_H

#include "kernels/simd/activate.h"

/* These need no spare registers, so a kernel applies them to its sums before it stores them. */
TACH_INLINE bool is_clip(tach_activation activation) {
    return activation == TACH_RELU || (int)activation == TACH_RELU6;
}

TACH_INLINE vfloat v_clip(tach_activation activation, vfloat x) {
    return v_min(v_splat(activation == TACH_RELU ? INFINITY : 6.0f), v_relu(x));
}

TACH_INLINE bool is_applied_after_storing(tach_activation activation) {
    return activation != TACH_IDENTITY && !is_clip(activation);
}

#define LOG2_OF_E 1.44269504f

/* Turns each t into 1 + 2^t. That is infinite where its reciprocal would be subnormal. */
TACH_INLINE void one_plus_powers(vfloat *t, size_t vectors) {
    vfloat fraction[IN_STEP], power[IN_STEP];
    FOR_EACH_IN_STEP(
        t[v] = v_if_less(v_splat(125.0f), t[v], v_splat(128.0f), v_max(v_splat(-30.0f), t[v])))
    split_powers_of_two(t, fraction, power, vectors);
    FOR_EACH_IN_STEP(t[v] = v_fma(fraction[v], power[v], v_splat(1.0f)))
}

TACH_INLINE void quick_sigmoids(const vfloat *x, vfloat *y, size_t vectors) {
    FOR_EACH_IN_STEP(y[v] = x[v] * -LOG2_OF_E)
    one_plus_powers(y, vectors);
    FOR_EACH_IN_STEP(y[v] = 1.0f / y[v])
}

TACH_INLINE void quick_silus(const vfloat *x, vfloat *y, size_t vectors) {
    FOR_EACH_IN_STEP(y[v] = x[v] * -LOG2_OF_E)
    one_plus_powers(y, vectors);
    FOR_EACH_IN_STEP(y[v] = x[v] / y[v])
}

TACH_INLINE void quick_gelu_tanhs(const vfloat *x, vfloat *y, size_t vectors) {
    const vfloat cubic = v_splat(-LOG2_OF_E * GELU_CUBIC),
                 linear = v_splat(-LOG2_OF_E * GELU_LINEAR);
    FOR_EACH_IN_STEP(y[v] = x[v] * v_fma(x[v] * x[v], cubic, linear))
    one_plus_powers(y, vectors);
    FOR_EACH_IN_STEP(y[v] = x[v] / y[v])
}

__attribute__((noinline, unused)) static void activate_quickly(tach_activation activation,
                                                               const float *x, float *y,
                                                               size_t rows, size_t columns,
                                                               size_t stride) {
    switch (activation) {
    case TACH_SIGMOID: map_rows_in_step(quick_sigmoids, x, y, rows, columns, stride); break;
    case TACH_TANH: map_rows_in_step(rational_tanhs, x, y, rows, columns, stride); break;
    case TACH_GELU_TANH: map_rows_in_step(quick_gelu_tanhs, x, y, rows, columns, stride); break;
    case TACH_SILU: map_rows_in_step(quick_silus, x, y, rows, columns, stride); break;
    default: activate(activation, x, y, rows, columns, stride); break;
    }
}

#endif
