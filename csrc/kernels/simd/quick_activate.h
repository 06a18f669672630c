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

/* y = 1 + exp(-x). That is infinite where its reciprocal would be subnormal. */
TACH_INLINE void sigmoid_divisors(const vfloat *x, vfloat *y, size_t vectors) {
    static const float fit[] = {-0.00829032197f, 0.0418979468f, -0.166676362f,
                                0.499991494f,    -0.999999708f, 1.0f};
    const vfloat rounder = v_splat(TACH_ROUNDER + 127.0f);
    vfloat bounded[IN_STEP], rounded[IN_STEP], rest[IN_STEP];
    FOR_EACH_IN_STEP(
        bounded[v] = v_if_less(x[v], v_splat(-87.0f), v_splat(-88.7f), v_min(v_splat(20.0f), x[v])))
    /* As in v_split_exp, for -x. The polynomial is a minimax fit of exp(-r) for |r| <= ln(2) / 2.
     */
    FOR_EACH_IN_STEP(rounded[v] = v_fma(bounded[v], v_splat(-1.44269504f), rounder))
    FOR_EACH_IN_STEP(rest[v] = v_fma(rounded[v] - rounder, v_splat(0x1.62e4p-1f), bounded[v]))
    FOR_EACH_IN_STEP(rest[v] = v_fma(rounded[v] - rounder, v_splat(1.42860682e-6f), rest[v]))
    polynomials(rest, fit, 6, y, vectors);
    FOR_EACH_IN_STEP(y[v] = v_fma(y[v], (vfloat)((vuint)rounded[v] << 23), v_splat(1.0f)))
}

TACH_INLINE void quick_sigmoids(const vfloat *x, vfloat *y, size_t vectors) {
    sigmoid_divisors(x, y, vectors);
    FOR_EACH_IN_STEP(y[v] = 1.0f / y[v])
}

TACH_INLINE void quick_silus(const vfloat *x, vfloat *y, size_t vectors) {
    sigmoid_divisors(x, y, vectors);
    FOR_EACH_IN_STEP(y[v] = x[v] / y[v])
}

TACH_INLINE void quick_gelu_tanhs(const vfloat *x, vfloat *y, size_t vectors) {
    vfloat inner[IN_STEP];
    FOR_EACH_IN_STEP(inner[v] =
                         x[v] * v_fma(x[v] * x[v], v_splat(GELU_CUBIC), v_splat(GELU_LINEAR)))
    sigmoid_divisors(inner, y, vectors);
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
