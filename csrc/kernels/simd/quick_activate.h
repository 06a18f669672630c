/* Cheaper forms of the activations that need an exponential, for inference in floats. They differ
 * from activate.h's in the last digits. That one serves int8 products, whose bits are fixed, and
 * training, whose gradients must match it. */
#ifndef TACH_KERNELS_SIMD_QUICK_ACTIVATE_H
#define TACH_KERNELS_SIMD_QUICK_ACTIVATE_H

#include "kernels/simd/activate.h"

TACH_INLINE vfloat v_clip(tach_activation activation, vfloat x) {
    return v_min(v_splat(activation == TACH_RELU ? INFINITY : 6.0f), v_relu(x));
}

/* Within 1e-6 of the sigmoid, relative. It takes exp(-x) as 2^n * exp(-r), and exp(-r) as the
 * minimax fit (even - odd) / (even + odd) for |r| <= ln(2) / 2. One division then serves both that
 * quotient and the sigmoid's own. The divisor is infinite where the result would be subnormal. */
TACH_INLINE void quick_sigmoids(const vfloat *x, vfloat *y, size_t vectors) {
    /* As in v_split_exp, for -x. */
    const vfloat rounder = v_splat(TACH_ROUNDER + 127.0f);
    vfloat r[IN_STEP], rounded[IN_STEP];
    FOR_EACH_IN_STEP(r[v] = v_max(v_splat(-88.0f), v_min(v_splat(20.0f), x[v])))
    FOR_EACH_IN_STEP(rounded[v] = v_fma(r[v], v_splat(-1.44269504f), rounder))
    FOR_EACH_IN_STEP(r[v] = v_fma(rounded[v] - rounder, v_splat(0x1.62e4p-1f), r[v]))
    FOR_EACH_IN_STEP(r[v] = v_fma(rounded[v] - rounder, v_splat(1.42860682e-6f), r[v]))
    FOR_EACH_IN_STEP({
        const vfloat even = v_fma(r[v], r[v], v_splat(12.030065f)), odd = r[v] * 6.0149954f;
        const vfloat power = (vfloat)((vuint)rounded[v] << 23), below = even + odd;
        y[v] = below / v_fma(even - odd, power, below);
    })
}

/* y = x * sigmoid(argument). y may be x. */
TACH_INLINE void quick_gates(const vfloat *x, const vfloat *argument, vfloat *y, size_t vectors) {
    vfloat gate[IN_STEP];
    quick_sigmoids(argument, gate, vectors);
    FOR_EACH_IN_STEP(y[v] = x[v] * gate[v])
}

TACH_INLINE void quick_silus(const vfloat *x, vfloat *y, size_t vectors) {
    quick_gates(x, x, y, vectors);
}

TACH_INLINE void quick_gelu_tanhs(const vfloat *x, vfloat *y, size_t vectors) {
    vfloat inner[IN_STEP];
    FOR_EACH_IN_STEP(inner[v] =
                         x[v] * v_fma(x[v] * x[v], v_splat(GELU_CUBIC), v_splat(GELU_LINEAR)))
    quick_gates(x, inner, y, vectors);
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
